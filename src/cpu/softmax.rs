//! Softmax and its logarithm, as programs on rows.

use smallvec::smallvec;

use super::program::{Builder, Operand};
use super::rows::{RowFormula, Rows, Statistics};
use crate::error::Result;
use crate::kernels::program::Value;
use crate::kernels::program::formulas::{
    Div, Exp, ExpBelow, LessBoth, Log, Mul, ScaledDifference, Sub,
};
use crate::ops::{AxisSet, LogSoftmax, Softmax};
use crate::work::{Builtin, EachWork, Task};

/// Each row's greatest element, and the sum of the exponentials that lie below that.
fn greatest_and_sum(
    rows: &Rows<'_>,
    builder: &mut Builder<'_>,
    parking: Option<&Operand>,
) -> [Value; 2] {
    let x = builder.read(&rows.input(0));
    let x = builder.convert(x, rows.work);
    let greatest = builder.greatest_number(x);
    let powers = builder.apply(ExpBelow::KERNEL, rows.work, &[x, greatest]);
    // A long row would otherwise compute them again in its last pass.
    parking.into_iter().for_each(|output| builder.write(output, powers));
    [greatest, builder.sum(powers)]
}

impl RowFormula for Softmax {
    fn statistics(
        &self,
        rows: &Rows<'_>,
        builder: &mut Builder<'_>,
        parking: Option<&Operand>,
    ) -> Statistics {
        let ([greatest, sum], one) =
            (greatest_and_sum(rows, builder, parking), builder.constant(rows.work, 1.0));
        smallvec![greatest, builder.apply(Div::KERNEL, rows.work, &[one, sum])]
    }

    fn element(
        &self,
        rows: &Rows<'_>,
        builder: &mut Builder<'_>,
        read: &dyn Fn(&mut Builder<'_>, usize) -> Value,
        statistics: &[Value],
    ) -> Value {
        let x = read(builder, 0);
        let power = builder.apply(ExpBelow::KERNEL, rows.work, &[x, statistics[0]]);
        builder.apply(Mul::KERNEL, rows.work, &[power, statistics[1]])
    }
}

impl RowFormula for LogSoftmax {
    fn statistics(
        &self,
        rows: &Rows<'_>,
        builder: &mut Builder<'_>,
        _: Option<&Operand>,
    ) -> Statistics {
        let [greatest, sum] = greatest_and_sum(rows, builder, None);
        smallvec![greatest, builder.apply(Log::KERNEL, rows.work, &[sum])]
    }

    fn element(
        &self,
        rows: &Rows<'_>,
        builder: &mut Builder<'_>,
        read: &dyn Fn(&mut Builder<'_>, usize) -> Value,
        statistics: &[Value],
    ) -> Value {
        let x = read(builder, 0);
        builder.apply(LessBoth::KERNEL, rows.work, &[x, statistics[0], statistics[1]])
    }
}

fn softmax_gradient(rows: &Rows<'_>, builder: &mut Builder<'_>, [grad, y]: [Value; 2]) -> Value {
    let products = builder.apply(Mul::KERNEL, rows.work, &[grad, y]);
    let dot = builder.sum(products);
    builder.apply(ScaledDifference::KERNEL, rows.work, &[grad, y, dot])
}

fn log_softmax_gradient(
    rows: &Rows<'_>,
    builder: &mut Builder<'_>,
    [grad, y]: [Value; 2],
) -> Value {
    let (sum, shares) = (builder.sum(grad), builder.apply(Exp::KERNEL, rows.work, &[y]));
    let taken = builder.apply(Mul::KERNEL, rows.work, &[shares, sum]);
    builder.apply(Sub::KERNEL, rows.work, &[grad, taken])
}

macro_rules! softmaxes {
    ($($op:ident: $gradient:ident),+) => {$(
        impl Builtin for $op {
            fn lower(&self, task: &Task<'_>, each: EachWork<'_>) -> Result<()> {
                let rows = Rows::new(task, AxisSet(1 << self.axis(task.inputs.get(0).rank())?));
                let backward = |builder: &mut Builder<'_>| {
                    let inputs = [0, 1].map(|input| builder.read(&rows.input(input)));
                    let gradient = $gradient(&rows, builder, inputs);
                    builder.write(&rows.output(0), gradient);
                };
                if task.is_backward { rows.fold(&rows.input(0), &backward, each) } else { rows.forward(self, each) }
            }

            fn scratch_bytes(&self, task: &Task<'_>, _: usize) -> usize {
                self.axis(task.inputs.get(0).rank()).map_or(0, |axis| Rows::new(task, AxisSet(1 << axis)).forward_scratch_bytes())
            }
        }
    )+};
}

softmaxes!(Softmax: softmax_gradient, LogSoftmax: log_softmax_gradient);
