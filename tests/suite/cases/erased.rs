//! Operators as trait objects, so that one harness serves them all.

use std::fmt::Debug;

use oplane::{
    Backward, Context, Forward, Operator, Output, Plan, Region, Result, RunOptions, Spec, Step,
    Tile, View,
};

/// Any [`Operator`].
pub trait AnyOperator: Debug + Send + Sync {
    fn plan(&self, context: &Context, inputs: &[Spec], outputs: &[Spec]) -> Result<Plan>;

    fn run(
        &self,
        context: &Context,
        inputs: &[View<'_>],
        outputs: &mut [Output<'_>],
        options: RunOptions<'_>,
    ) -> Result<()>;
}

impl<O: Operator> AnyOperator for O {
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
}

/// Any [`Forward`] operator.
pub trait AnyForward: AnyOperator {
    fn shapes_for(&self, inputs: &[&[usize]]) -> Result<Vec<Vec<usize>>>;

    fn backward(&self) -> Box<dyn AnyOperator>;

    fn step(&self) -> Step;

    /// A tile and its receptive fields.
    fn tile(
        &self,
        inputs: &[&[usize]],
        output: usize,
        region: Region,
    ) -> Result<(Box<dyn AnyOperator>, Vec<Region>)>;
}

impl<O: Forward> AnyForward for O {
    fn shapes_for(&self, inputs: &[&[usize]]) -> Result<Vec<Vec<usize>>> {
        self.output_shapes(inputs)
    }

    fn backward(&self) -> Box<dyn AnyOperator> {
        Box::new(Backward::new(self.clone()))
    }

    fn step(&self) -> Step {
        Step::new(self.clone())
    }

    fn tile(
        &self,
        inputs: &[&[usize]],
        output: usize,
        region: Region,
    ) -> Result<(Box<dyn AnyOperator>, Vec<Region>)> {
        let tile = Tile::new(self.clone(), inputs, output, region)?;
        let fields = tile.fields().to_vec();
        Ok((Box::new(tile), fields))
    }
}
