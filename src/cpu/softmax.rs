//! Softmax and its logarithm, as programs on rows.

use smallvec::smallvec;

use super::program::Builder;
use super::rows::{RowFormula, Rows, Statistics};
use crate::error::Result;
use crate::kernels::program::formulas::{
    Div, Exp, ExpBelow, ExpStrictlyBelow, LessBoth, LogOfSum, MatchedShare, Mul, ScaledDifference,
    Sub,
};
use crate::kernels::program::{Program, Value};
use crate::ops::{AxisSet, LogSoftmax, Softmax};
use crate::work::{Builtin, Domain, EachWork, Fusable, Site, Task, Values};

/// The input, and each row's greatest element.
fn with_greatest(site: &Site, program: &mut Program, x: Value) -> [Value; 2] {
    let x = program.convert(x, site.work);
    [x, program.greatest_number(x)]
}

impl RowFormula for Softmax {
    fn statistics(&self, site: &Site, program: &mut Program, x: Value) -> Statistics {
        let [x, greatest] = with_greatest(site, program, x);
        let powers = program.apply(ExpBelow::KERNEL, site.work, &[x, greatest]);
        // A long row would otherwise compute them again in its last pass.
        site.parking.into_iter().for_each(|output| program.store(output, site.work, powers));
        let (sum, one) = (program.sum(powers), program.constant(site.work, 1.0));
        smallvec![greatest, program.apply(Div::KERNEL, site.work, &[one, sum])]
    }

    fn element(
        &self,
        site: &Site,
        program: &mut Program,
        inputs: &[Value],
        statistics: &[Value],
    ) -> Value {
        let power = program.apply(ExpBelow::KERNEL, site.work, &[inputs[0], statistics[0]]);
        program.apply(Mul::KERNEL, site.work, &[power, statistics[1]])
    }
}

impl RowFormula for LogSoftmax {
    fn statistics(&self, site: &Site, program: &mut Program, x: Value) -> Statistics {
        // The maxima are counted apart from the rest, so that a result near zero keeps its digits.
        let ([x, greatest], one) =
            (with_greatest(site, program, x), program.constant(site.work, 1.0));
        let maxima = program.apply(MatchedShare::KERNEL, site.work, &[x, greatest, one]);
        let count = program.sum(maxima);
        let powers = program.apply(ExpStrictlyBelow::KERNEL, site.work, &[x, greatest]);
        let rest = program.sum(powers);
        smallvec![greatest, program.apply(LogOfSum::KERNEL, site.work, &[count, rest])]
    }

    fn element(
        &self,
        site: &Site,
        program: &mut Program,
        inputs: &[Value],
        statistics: &[Value],
    ) -> Value {
        program.apply(LessBoth::KERNEL, site.work, &[inputs[0], statistics[0], statistics[1]])
    }
}

fn softmax_gradient(site: &Site, program: &mut Program, grad: Value, y: Value) -> Value {
    let products = program.apply(Mul::KERNEL, site.work, &[grad, y]);
    let dot = program.sum(products);
    program.apply(ScaledDifference::KERNEL, site.work, &[grad, y, dot])
}

fn log_softmax_gradient(site: &Site, program: &mut Program, grad: Value, y: Value) -> Value {
    let (sum, shares) = (program.sum(grad), program.apply(Exp::KERNEL, site.work, &[y]));
    let taken = program.apply(Mul::KERNEL, site.work, &[shares, sum]);
    program.apply(Sub::KERNEL, site.work, &[grad, taken])
}

macro_rules! softmaxes {
    ($($op:ident: $gradient:ident),+) => {$(
        impl $op {
            fn rows<'a>(&self, task: &'a Task<'a>) -> Result<Rows<'a>> {
                Ok(Rows::new(task, AxisSet(1 << self.axis(task.inputs.get(0).rank())?)))
            }
        }

        impl Builtin for $op {
            fn lower(&self, task: &Task<'_>, each: EachWork<'_>) -> Result<()> {
                let rows = self.rows(task)?;
                let backward = |builder: &mut Builder<'_>| {
                    let inputs = rows.read(builder, &[]);
                    let gradient = $gradient(&Site::new(task), builder, inputs[0], inputs[1]);
                    builder.write(&rows.output(0), gradient);
                };
                if task.is_backward { rows.fold(&rows.input(0), &backward, each) } else { rows.forward(self, each) }
            }

            fn as_fusable(&self) -> Option<&dyn Fusable> {
                Some(self)
            }
        }

        impl Fusable for $op {
            fn domain(&self, task: &Task<'_>) -> Option<Domain> {
                self.rows(task).ok()?.domain()
            }

            fn emit(&self, site: &Site, program: &mut Program, inputs: &[Value]) -> Values {
                smallvec![match site.is_backward {
                    true => $gradient(site, program, inputs[0], inputs[1]),
                    false => self.forward(site, program, inputs),
                }]
            }
        }
    )+};
}

softmaxes!(Softmax: softmax_gradient, LogSoftmax: log_softmax_gradient);
