//! Operators as trait objects, so that one harness serves them all.

use std::fmt::Debug;

use oplane::{
    AnyOperator, Context, Graph, Operator, Output, Plan, Region, Result, RunOptions, Spec, Tile,
    Value, View,
};

/// Any [`Operator`], whichever its pass.
pub trait Plannable: Debug + Send + Sync {
    fn plan(&self, context: &Context, inputs: &[Spec], outputs: &[Spec]) -> Result<Plan>;

    fn run(
        &self,
        context: &Context,
        inputs: &[View<'_>],
        outputs: &mut [Output<'_>],
        options: RunOptions<'_>,
    ) -> Result<()>;

    fn record<'g>(
        &self,
        graph: &'g Graph,
        inputs: &[Value<'g>],
        outputs: &[Spec],
    ) -> Result<Vec<Value<'g>>>;
}

impl<O: Operator> Plannable for O {
    fn plan(&self, context: &Context, inputs: &[Spec], outputs: &[Spec]) -> Result<Plan> {
        context.plan(self, inputs, outputs)
    }

    fn run(
        &self,
        context: &Context,
        inputs: &[View<'_>],
        outputs: &mut [Output<'_>],
        options: RunOptions<'_>,
    ) -> Result<()> {
        context.run_with(self, inputs, outputs, options)
    }

    fn record<'g>(
        &self,
        graph: &'g Graph,
        inputs: &[Value<'g>],
        outputs: &[Spec],
    ) -> Result<Vec<Value<'g>>> {
        graph.apply_as(self, inputs, outputs)
    }
}

/// A tile and its receptive fields.
pub fn tile(
    op: &AnyOperator,
    inputs: &[&[usize]],
    output: usize,
    region: Region,
) -> Result<(Tile<AnyOperator>, Vec<Region>)> {
    let tile = Tile::new(op.clone(), inputs, output, region)?;
    let fields = tile.fields().to_vec();
    Ok((tile, fields))
}

/// Each row of the table of elementwise operators.
pub fn elementwise() -> Vec<AnyOperator> {
    let mut all = Vec::new();
    macro_rules! row {
        ($(#[$doc:meta])* $op:ident $($rest:tt)+) => {
            all.push(AnyOperator::new(<oplane::$op>::default()));
        };
    }
    oplane::for_each_elementwise!(row);
    all
}
