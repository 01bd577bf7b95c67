//! The operators in the table. Each formula is stated again here, on scalars, so that tests compare two statements.

use core::f64::consts::{FRAC_2_SQRT_PI, PI, SQRT_2};

use libm::{ceil, cos, cosh, erf, erfc, exp, floor, log, pow, rint, sin, sqrt, tanh};
use smallvec::SmallVec;

use super::values::{convert, working};
use super::{Gradients, Reference, Values};
use crate::error::Result;
use crate::ops::*;
use crate::tensor::{DType, Dims, Scalar};

/// A value for each operand. Those that an operator does not have are zero.
type Operands<T> = [T; 3];

trait Formula {
    /// The result as a `dtype`, if it does not follow from [`Self::real`] and [`Self::integer`].
    fn special(&self, _operands: &[Scalar], _dtype: DType) -> Option<Scalar> {
        None
    }

    /// For `f32`s the result is rounded again, which for `+`, `-`, `*`, `/` and `sqrt` gives what `f32` does.
    fn real(&self, _operands: Operands<f64>) -> f64 {
        f64::NAN
    }

    /// The result is wrapped. Only an operator with integer variants is asked.
    fn integer(&self, operands: Operands<i128>) -> i128 {
        self.real(operands.map(|operand| operand as f64)) as i128
    }

    /// Only an operator with a backward pass is asked.
    fn gradients(&self, _grad: f64, _operands: Operands<f64>) -> Operands<f64> {
        [0.0; 3]
    }
}

fn value(formula: &dyn Formula, operands: &[Scalar], dtype: DType) -> Scalar {
    let work = if dtype == DType::Bool { operands[0].dtype() } else { dtype };
    if !work.is_float() {
        let operands = operands.iter().map(|&value| convert(value, work).to_integer());
        return Scalar::wrapped(dtype, formula.integer(padded(operands)));
    }
    let real = formula.real(padded(operands.iter().map(|&value| working(value, work))));
    if dtype == DType::Bool { (real != 0.0).into() } else { Scalar::rounded(dtype, real) }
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
    Neg(x) { real: -x, integer: -x, gradients(grad): [-grad] }
    Abs(x) { real: x.abs(), integer: x.abs(), gradients(grad): [grad * (f64::from(x > 0.0) - f64::from(x < 0.0))] }
    Maximum(a, b) { real: greater(a, b), integer: a.max(b), gradients(grad): [share(grad, a, b), share(grad, b, a)] }
    Minimum(a, b) { real: -greater(-a, -b), integer: a.min(b), gradients(grad): [share(grad, b, a), share(grad, a, b)] }
    Clip(x, min, max) {
        real: -greater(-greater(x, min), -max),
        integer: x.max(min).min(max),
        gradients(grad): [when(min <= x && x <= max, grad), when(x < min && min < max, grad), when(x > max || max < min, grad)]
    }
    Pow(a, b) {
        real: pow(a, b),
        integer: integer_power(a, b),
        gradients(grad): [when(b != 0.0, grad * (b * pow(a, b - 1.0))), grad * when(!(a == 0.0 && b >= 0.0), pow(a, b) * log(a))]
    }
    Sqrt(x) { real: sqrt(x), gradients(grad): [grad / (2.0 * sqrt(x))] }
    Floor(x) { real: floor(x) }
    Ceil(x) { real: ceil(x) }
    Round(x) { real: rint(x) }
    Relu(x) { real: if x < 0.0 { 0.0 } else { x }, integer: x.max(0), gradients(grad): [if x <= 0.0 { 0.0 } else { grad }] }
    HardSwish(x) {
        real: if x <= -3.0 { -0.0 } else { x * ((x + 3.0).min(6.0) / 6.0) },
        gradients(grad): [if x <= -3.0 { 0.0 } else if x < 3.0 { grad * (x / 3.0 + 0.5) } else { grad }]
    }
    Exp(x) { real: exp(x), gradients(grad): [grad * exp(x)] }
    Log(x) { real: log(x), gradients(grad): [grad / x] }
    Sin(x) { real: sin(x), gradients(grad): [grad * cos(x)] }
    Cos(x) { real: cos(x), gradients(grad): [-grad * sin(x)] }
    Tanh(x) { real: tanh(x), gradients(grad): [grad / (cosh(x) * cosh(x))] }
    Erf(x) { real: erf(x), gradients(grad): [grad * (FRAC_2_SQRT_PI * exp(-x * x))] }
    Sigmoid(x) { real: sigmoid(x), gradients(grad): [grad * (sigmoid(x) * sigmoid(-x))] }
    Silu(x) { real: gated(x, sigmoid(x)), gradients(grad): [grad * (sigmoid(x) + gated(x, sigmoid(x) * sigmoid(-x)))] }
    Gelu(x) { real: gated(x, normal(x)), gradients(grad): [grad * (normal(x) + gated(x, exp(-x * x / 2.0) / sqrt(2.0 * PI)))] }
    GeluTanh(x) {
        real: gated(x, sigmoid(logit(x))),
        gradients(grad): [grad * (sigmoid(logit(x)) + gated(sqrt(8.0 / PI) * x * (1.0 + 0.134145 * x * x), sigmoid(logit(x)) * sigmoid(-logit(x))))]
    }
    Equal(a, b) { real: (a == b).into(), integer: (a == b).into() }
    Less(a, b) { real: (a < b).into(), integer: (a < b).into() }
    LessEqual(a, b) { real: (a <= b).into(), integer: (a <= b).into() }
    Greater(a, b) { real: (a > b).into(), integer: (a > b).into() }
    GreaterEqual(a, b) { real: (a >= b).into(), integer: (a >= b).into() }
    LogicalAnd(a, b) { real: (a != 0.0 && b != 0.0).into() }
    LogicalOr(a, b) { real: (a != 0.0 || b != 0.0).into() }
    LogicalNot(x) { real: (x == 0.0).into() }
}

impl Formula for LeakyRelu {
    fn special(&self, operands: &[Scalar], dtype: DType) -> Option<Scalar> {
        let is_double = [operands[0].dtype(), dtype].contains(&DType::F64);
        let (x, alpha) =
            (operands[0].to_f64(), if is_double { self.alpha } else { (self.alpha as f32).into() });
        Some(Scalar::rounded(dtype, if x > 0.0 { x } else { x * alpha }))
    }

    fn gradients(&self, grad: f64, [x, ..]: Operands<f64>) -> Operands<f64> {
        padded([if x > 0.0 { grad } else { grad * self.alpha }])
    }
}

impl Formula for Where {
    fn special(&self, operands: &[Scalar], _: DType) -> Option<Scalar> {
        Some(operands[if operands[0].to_bits() != 0 { 1 } else { 2 }])
    }

    fn gradients(&self, grad: f64, [condition, ..]: Operands<f64>) -> Operands<f64> {
        [0.0, when(condition != 0.0, grad), when(condition == 0.0, grad)]
    }
}

impl Formula for Quantize {
    fn special(&self, operands: &[Scalar], dtype: DType) -> Option<Scalar> {
        let quotient = Scalar::rounded(
            operands[0].dtype().working(),
            operands[0].to_f64() / operands[1].to_f64(),
        );
        let (least, greatest) = dtype.integer_range();
        let moved = (rint(quotient.to_f64()) as i128).saturating_add(operands[2].to_integer());
        Some(Scalar::wrapped(dtype, moved.clamp(least, greatest)))
    }
}

impl Formula for Dequantize {
    fn special(&self, operands: &[Scalar], dtype: DType) -> Option<Scalar> {
        Some(Scalar::rounded(
            dtype,
            (operands[0].to_f64() - operands[2].to_f64()) * operands[1].to_f64(),
        ))
    }
}

fn when(holds: bool, value: f64) -> f64 {
    if holds { value } else { 0.0 }
}

fn greater(a: f64, b: f64) -> f64 {
    if a > b || a.is_nan() { a } else { b }
}

/// What `a` gets of the gradient of a maximum.
fn share(grad: f64, a: f64, b: f64) -> f64 {
    if a < b {
        0.0
    } else if a == b {
        grad / 2.0
    } else {
        grad
    }
}

fn integer_power(base: i128, exponent: i128) -> i128 {
    match exponent {
        ..0 if base.abs() == 1 => integer_power(base, -exponent),
        ..0 => 0,
        0 => 1,
        _ => integer_power(base.wrapping_mul(base), exponent / 2)
            .wrapping_mul(if exponent % 2 == 1 { base } else { 1 }),
    }
}

fn sigmoid(x: f64) -> f64 {
    if x < 0.0 { exp(x) / (1.0 + exp(x)) } else { 1.0 / (1.0 + exp(-x)) }
}

fn normal(x: f64) -> f64 {
    erfc(-x / SQRT_2) / 2.0
}

fn logit(x: f64) -> f64 {
    sqrt(8.0 / PI) * (x + 0.044715 * x * x * x)
}

/// A product whose `gate` vanishes faster than `x` grows.
fn gated(x: f64, gate: f64) -> f64 {
    if gate == 0.0 { 0f64.copysign(x) } else { x * gate }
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

#[inline(never)]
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
        Ok(formula.special(&operands, dtype).unwrap_or_else(|| value(formula, &operands, dtype)))
    })
}

#[inline(never)]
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
