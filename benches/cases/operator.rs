//! The operator that a case names.

use oplane::{
    AdaptiveAvgPool, AdaptiveMaxPool, Add, AvgPool, Backward, Cast, Concat, Context, Div, Forward,
    IndexOrder, MaxPool, Mul, Operator, Output, Pad, PadMode, Plan, Pool, RunOptions, Spec, Split,
    Sub, Transpose, View,
};

use super::{Case, Result};

/// An operator whose type is known only at run time.
pub trait AnyOperator {
    fn plan(&self, context: &Context, inputs: &[Spec], outputs: &[Spec]) -> Result<Plan>;
    fn run(
        &self,
        context: &Context,
        inputs: &[View<'_>],
        outputs: &mut [Output<'_>],
        scratch: bool,
    );
}

impl<O: Operator> AnyOperator for O {
    fn plan(&self, context: &Context, inputs: &[Spec], outputs: &[Spec]) -> Result<Plan> {
        Ok(context.plan(self, inputs, outputs)?)
    }

    fn run(
        &self,
        context: &Context,
        inputs: &[View<'_>],
        outputs: &mut [Output<'_>],
        scratch: bool,
    ) {
        let options = RunOptions::new().allocate_scratch(scratch);
        context
            .run_with(self, inputs, outputs, options)
            .expect("the case was planned without an error");
    }
}

/// The operator in the case's direction, and the shapes of its forward outputs.
pub type Shaped = (Box<dyn AnyOperator>, Vec<Vec<usize>>);

pub fn operator(case: &Case) -> Result<Shaped> {
    let axis = case.axis.unwrap_or_default();
    match case.forward_op() {
        "transpose" => shaped(Transpose::new(&case.perm), case),
        "concat" => shaped(Concat::new(axis), case),
        "split" => shaped(Split::new(axis, &case.sizes), case),
        "pad" => shaped(Pad::new(&case.pads).mode(pad_mode(case)?), case),
        "cast" => shaped(Cast, case),
        "add" => shaped(Add, case),
        "sub" => shaped(Sub, case),
        "mul" => shaped(Mul, case),
        "div" => shaped(Div, case),
        "avg_pool" => shaped(AvgPool::count_include_pad(pool(case), case.count_include_pad), case),
        "max_pool" if case.return_indices => {
            shaped(MaxPool::indices(pool(case), IndexOrder::RowMajor), case)
        }
        "max_pool" => shaped::<MaxPool>(pool(case), case),
        "adaptive_avg_pool" => {
            shaped(AdaptiveAvgPool::new(&case.sizes).channels_last(case.channels_last), case)
        }
        "adaptive_max_pool" => {
            shaped(AdaptiveMaxPool::new(&case.sizes).channels_last(case.channels_last), case)
        }
        other => Err(format!("there is no operator {other:?}").into()),
    }
}

fn shaped<O: Forward>(op: O, case: &Case) -> Result<Shaped> {
    let shapes = op.output_shapes(&case.shapes.iter().map(Vec::as_slice).collect::<Vec<_>>())?;
    Ok((if case.is_backward() { Box::new(Backward::new(op)) } else { Box::new(op) }, shapes))
}

fn pad_mode(case: &Case) -> Result<PadMode> {
    Ok(match case.mode.as_deref() {
        None | Some("constant") => PadMode::Constant,
        Some("edge") => PadMode::Edge,
        Some("reflect") => PadMode::Reflect,
        Some("symmetric") => PadMode::Symmetric,
        Some("wrap") => PadMode::Wrap,
        Some(other) => return Err(format!("there is no pad mode {other:?}").into()),
    })
}

fn pool<R: Default>(case: &Case) -> Pool<R> {
    let pads: Vec<_> =
        case.pads.iter().map(|&(before, after)| (before as usize, after as usize)).collect();
    let pool = Pool::new(&case.kernel).strides(&case.strides).pads(pads);
    let pool = pool.ceil_mode(case.ceil_mode).channels_last(case.channels_last);
    if case.dilations.is_empty() { pool } else { pool.dilations(&case.dilations) }
}
