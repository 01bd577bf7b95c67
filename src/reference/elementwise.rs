//! The operators in the table. Each formula is stated again here, on scalars, so that tests compare two statements.

use smallvec::SmallVec;

use super::values::{convert, working};
use super::{Gradients, Reference, Values};
use crate::error::Result;
use crate::ops::*;
use crate::tensor::{Dims, Scalar};

/// A value for each operand. Those that an operator does not have are zero.
type Operands<T> = [T; 3];

trait Formula {
    /// For `f32`s the result is rounded again, which for `+`, `-`, `*`, `/` and `sqrt` gives what `f32` does.
    fn real(&self, operands: Operands<f64>) -> f64;

    /// The result is wrapped. Only an operator with integer variants is asked.
    fn integer(&self, operands: Operands<i128>) -> i128 {
        self.real(operands.map(|operand| operand as f64)) as i128
    }

    /// Only an operator with a backward pass is asked.
    fn gradients(&self, _grad: f64, _operands: Operands<f64>) -> Operands<f64> {
        [0.0; 3]
    }
}

macro_rules! formulas {
    ($($op:ident($($operand:ident),+) { real: $real:expr $(, integer: $integer:expr)? $(, gradients($grad:ident): [$($gradient:expr),+])? })+) => {$(
        formulas!(@one $op [$($operand),+, ..] $real, [$($integer)?] [$($grad: $($gradient),+)?]);
    )+};
    (@one $op:ident $operands:tt $real:expr, [$($integer:expr)?] [$($grad:ident: $($gradient:expr),+)?]) => {
        #[allow(unused_variables, reason = "a gradient may not depend on an operand")]
        impl Formula for $op {
            fn real(&self, $operands: Operands<f64>) -> f64 {
                $real
            }

            $(fn integer(&self, $operands: Operands<i128>) -> i128 {
                $integer
            })?

            $(fn gradients(&self, $grad: f64, $operands: Operands<f64>) -> Operands<f64> {
                padded([$($gradient),+])
            })?
        }
    };
}

formulas! {
    Add(a, b) { real: a + b, integer: a + b, gradients(grad): [grad, grad] }
    Sub(a, b) { real: a - b, integer: a - b, gradients(grad): [grad, -grad] }
    Mul(a, b) { real: a * b, integer: a.wrapping_mul(b), gradients(grad): [grad * b, grad * a] }
    Div(a, b) { real: a / b, integer: a.checked_div(b).unwrap_or(0), gradients(grad): [grad / b, -grad * (a / b / b)] }
}

fn padded<T: Copy + Default>(values: impl IntoIterator<Item = T>) -> Operands<T> {
    let mut values = values.into_iter();
    [(); 3].map(|()| values.next().unwrap_or_default())
}

impl<O: Formula> Reference for O {
    fn forward(&self, values: &mut Values<'_>) -> Result<()> {
        forward(self, values)
    }

    fn backward(&self, gradients: &mut Gradients<'_>) -> Result<()> {
        backward(self, gradients)
    }
}

fn forward(formula: &dyn Formula, values: &mut Values<'_>) -> Result<()> {
    let dtype = values.dtype();
    values.define(0, |inputs, index| {
        let read = |(input, shape): (usize, &Dims)| inputs.read(input, &broadcast(index, shape));
        let operands = inputs
            .shapes()
            .iter()
            .enumerate()
            .map(read)
            .collect::<Result<SmallVec<[Scalar; 3]>>>()?;
        Ok(match dtype.is_float() {
            true => Scalar::rounded(
                dtype,
                formula.real(padded(operands.iter().map(|&value| working(value, dtype)))),
            ),
            false => Scalar::wrapped(
                dtype,
                formula.integer(padded(
                    operands.iter().map(|&value| convert(value, dtype).to_integer()),
                )),
            ),
        })
    })
}

fn backward(formula: &dyn Formula, gradients: &mut Gradients<'_>) -> Result<()> {
    gradients.for_each(0, |inputs, sums, index, grad| {
        let mut operands = [0.0; 3];
        for (operand, input) in operands.iter_mut().zip(&inputs[1..]) {
            *operand = input.scalar(broadcast(index, input.shape()))?.to_f64();
        }
        for (number, (input, term)) in
            inputs[1..].iter().zip(formula.gradients(grad, operands)).enumerate()
        {
            sums.add(number, &broadcast(index, input.shape()), term);
        }
        Ok(())
    })
}

/// The element of an input of shape `shape` that stands at the output's `index`.
pub(super) fn broadcast(index: &[usize], shape: &[usize]) -> Dims {
    let own = &index[index.len() - shape.len()..];
    own.iter().zip(shape).map(|(&i, &len)| if len == 1 { 0 } else { i }).collect()
}
