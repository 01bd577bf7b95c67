//! Softmax and its logarithm, as programs on rows.

use smallvec::smallvec;

use super::program::{Builder, Operand};
use super::rows::{RowFormula, Rows, Statistics};
use crate::error::Result;
use crate::kernels::program::Value;
use crate::kernels::program::formulas::{
    Div, Exp, ExpBelow, ExpStrictlyBelow, LessBoth, LogOfSum, MatchedShare, Mul, ScaledDifference,
    Sub,
};
use crate::ops::{AxisSet, LogSoftmax, Softmax};
use crate::work::{Builtin, EachWork, Task};

/// The input, and each row's greatest element.
fn with_greatest(rows: &Rows<'_>, builder: &mut Builder<'_>) -> [Value; 2] {
    let x = builder.read(&rows.input(0));
    let x = builder.convert(x, rows.work);
    [x, builder.greatest_number(x)]
}

impl RowFormula for Softmax {
    fn statistics(
        &self,
        rows: &Rows<'_>,
        builder: &mut Builder<'_>,
        parking: Option<&Operand>,
    ) -> Statistics {
        let [x, greatest] = with_greatest(rows, builder);
        let powers = builder.apply(ExpBelow::KERNEL, rows.work, &[x, greatest]);
        // A long row would otherwise compute them again in its last pass.
        parking.into_iter().for_each(|output| builder.write(output, powers));
        let (sum, one) = (builder.sum(powers), builder.constant(rows.work, 1.0));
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
        // The maxima are counted apart from the rest, so that a result near zero keeps its digits.
        let ([x, greatest], one) = (with_greatest(rows, builder), builder.constant(rows.work, 1.0));
        let maxima = builder.apply(MatchedShare::KERNEL, rows.work, &[x, greatest, one]);
        let count = builder.sum(maxima);
        let powers = builder.apply(ExpStrictlyBelow::KERNEL, rows.work, &[x, greatest]);
        let rest = builder.sum(powers);
        smallvec![greatest, builder.apply(LogOfSum::KERNEL, rows.work, &[count, rest])]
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
        }
    )+};
}

softmaxes!(Softmax: softmax_gradient, LogSoftmax: log_softmax_gradient);
