//! The operator that a case names.

use oplane::*;

use super::{Case, Result};

/// An operator, whichever its pass.
pub trait Plannable {
    fn plan(&self, context: &Context, inputs: &[Spec], outputs: &[Spec]) -> Result<Plan>;
    fn run(
        &self,
        context: &Context,
        inputs: &[View<'_>],
        outputs: &mut [Output<'_>],
        scratch: bool,
    );
}

impl<O: Operator> Plannable for O {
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

/// Each row of the table of elementwise operators, by the name of its function.
pub fn elementwise() -> Vec<(&'static str, AnyOperator)> {
    let mut all = Vec::new();
    macro_rules! row {
        ($(#[$doc:meta])* $op:ident as $name:ident $($rest:tt)+) => {
            all.push((
                stringify!($name).trim_start_matches("r#"),
                AnyOperator::new(<$op>::default()),
            ));
        };
    }
    for_each_elementwise!(row);
    all
}

/// The forward operator.
pub fn operator(case: &Case) -> Result<AnyOperator> {
    let affine = (case.shapes.len() > 1, case.shapes.len() > 2);
    let axis = case.axis.unwrap_or_default();
    Ok(match case.forward_op() {
        "transpose" => AnyOperator::new(Transpose::new(&case.perm)),
        "concat" => AnyOperator::new(Concat::new(axis)),
        "split" => AnyOperator::new(Split::new(axis, &case.sizes)),
        "pad" => AnyOperator::new(Pad::new(&case.pads).mode(pad_mode(case)?)),
        "cast" => AnyOperator::new(Cast),
        "avg_pool" => {
            AnyOperator::new(AvgPool::count_include_pad(pool(case), case.count_include_pad))
        }
        "max_pool" if case.return_indices => {
            AnyOperator::new(MaxPool::indices(pool(case), IndexOrder::RowMajor))
        }
        "max_pool" => AnyOperator::new(pool(case) as MaxPool),
        "adaptive_avg_pool" => {
            AnyOperator::new(AdaptiveAvgPool::new(&case.sizes).channels_last(case.channels_last))
        }
        "adaptive_max_pool" => {
            AnyOperator::new(AdaptiveMaxPool::new(&case.sizes).channels_last(case.channels_last))
        }
        "reduce_sum" => AnyOperator::new(ReduceSum::new(&case.axes)),
        "reduce_mean" => AnyOperator::new(ReduceMean::new(&case.axes)),
        "reduce_max" => AnyOperator::new(ReduceMax::new(&case.axes)),
        "reduce_min" => AnyOperator::new(ReduceMin::new(&case.axes)),
        "arg_max" => AnyOperator::new(ArgMax::new(axis)),
        "arg_min" => AnyOperator::new(ArgMin::new(axis)),
        "softmax" => AnyOperator::new(Softmax::new(axis)),
        "log_softmax" => AnyOperator::new(LogSoftmax::new(axis)),
        "layer_norm" => AnyOperator::new(LayerNorm::new(&case.axes).affine(affine.0, affine.1)),
        "rms_norm" => AnyOperator::new(RmsNorm::new(&case.axes).affine(affine.0, affine.1)),
        "group_norm" => AnyOperator::new(
            GroupNorm::new(case.groups)
                .channels_last(case.channels_last)
                .affine(affine.0, affine.1),
        ),
        "gather" => AnyOperator::new(Gather::new(axis)),
        "resize" => AnyOperator::new(
            Resize::new(&case.sizes)
                .interpolation(interpolation(case)?)
                .antialias(case.antialias)
                .channels_last(case.channels_last),
        ),
        other => elementwise()
            .into_iter()
            .find(|row| row.0 == other)
            .map(|row| row.1)
            .ok_or_else(|| format!("there is no operator {other:?}"))?,
    })
}

fn interpolation(case: &Case) -> Result<Interpolation> {
    Ok(match case.mode.as_deref() {
        None | Some("linear") => Interpolation::Linear,
        Some("nearest") => Interpolation::Nearest(Nearest::default()),
        Some("cubic") => Interpolation::Cubic(None),
        Some(other) => return Err(format!("there is no resize mode {other:?}").into()),
    })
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
