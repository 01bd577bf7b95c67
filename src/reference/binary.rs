//! Add, Sub, Mul and Div.

use super::values::{convert, working};
use super::{Gradients, Reference, Values};
use crate::error::Result;
use crate::ops::{Arithmetic, Binary};
use crate::tensor::{Dims, Scalar};

impl<O: Binary> Reference for O {
    fn forward(&self, values: &mut Values<'_>) -> Result<()> {
        let dtype = values.dtype();
        values.define(0, |inputs, index| {
            let read =
                |input: usize| inputs.read(input, &broadcast(index, &inputs.shapes()[input]));
            let (a, b) = (read(0)?, read(1)?);
            if dtype.is_float() {
                let (a, b) = (working(a, dtype), working(b, dtype));
                // Rounding an `f64` result to `f32` gives what `f32` arithmetic gives.
                return Ok(Scalar::from(match O::KIND {
                    Arithmetic::Add => a + b,
                    Arithmetic::Sub => a - b,
                    Arithmetic::Mul => a * b,
                    Arithmetic::Div => a / b,
                }));
            }
            let (a, b) = (convert(a, dtype).to_integer(), convert(b, dtype).to_integer());
            let exact = match O::KIND {
                Arithmetic::Add => a + b,
                Arithmetic::Sub => a - b,
                Arithmetic::Mul => a.wrapping_mul(b),
                Arithmetic::Div => a.checked_div(b).unwrap_or(0),
            };
            Ok(Scalar::wrapped(dtype, exact))
        })
    }

    fn backward(&self, gradients: &mut Gradients<'_>) -> Result<()> {
        gradients.for_each(0, |inputs, sums, index, grad| {
            let [in_a, in_b] = [1, 2].map(|input| broadcast(index, inputs[input].shape()));
            let (a, b) = (inputs[1].scalar(&in_a)?.to_f64(), inputs[2].scalar(&in_b)?.to_f64());
            let (da, db) = match O::KIND {
                Arithmetic::Add => (grad, grad),
                Arithmetic::Sub => (grad, -grad),
                Arithmetic::Mul => (grad * b, grad * a),
                Arithmetic::Div => (grad / b, -grad * (a / b / b)),
            };
            sums.add(0, &in_a, da);
            sums.add(1, &in_b, db);
            Ok(())
        })
    }
}

/// The element of an input of shape `shape` that stands at the output's `index`.
fn broadcast(index: &[usize], shape: &[usize]) -> Dims {
    let own = &index[index.len() - shape.len()..];
    own.iter().zip(shape).map(|(&i, &len)| if len == 1 { 0 } else { i }).collect()
}
