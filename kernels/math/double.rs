//! Functions of `f64`s. No multiply-add is fused, since a tier without that instruction would take many times as long.
//! Where a product must be exact, its factors have few bits.

#![allow(clippy::approx_constant, reason = "some are cut short on purpose")]

use core::f64::consts::{FRAC_1_PI, FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};

use super::coefficients::*;
use crate::kernels::simd::{Float, Simd, Vector};

type Doubles<S> = Vector<S, f64>;

/// The even and the odd powers are two chains, which run side by side.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(x: Doubles<S>, coefficients: [f64; N]) -> Doubles<S> {
    let (square, mut power) = (x * x, N - 2);
    let (mut upper, mut lower) = (x.constant(coefficients[N - 1]), x.constant(coefficients[power]));
    while power > 1 {
        power -= 1;
        (upper, lower) = (lower, upper * square + coefficients[power]);
    }
    (upper * x + lower) * x + coefficients[0]
}

/// The nearest multiple of two to the power of `-bits`.
#[inline(always)]
fn coarse<S: Simd>(x: Doubles<S>, bits: u32) -> Doubles<S> {
    let rounder = f64::ROUNDER / f64::from(1 << bits);
    x + rounder - rounder
}

/// Adding it to an integer leaves that in the low bits as the exponent of an `f64`.
const EXPONENT_ROUNDER: f64 = f64::ROUNDER + 1023.0;

/// For an integer of at most 1022 either way.
#[inline(always)]
fn power_of_two<S: Simd>(power: Doubles<S>) -> Doubles<S> {
    ((power + EXPONENT_ROUNDER).cast::<u64>() << 52).cast()
}

/// Times two to an integer power, in halves, so that it may overflow or be subnormal.
#[inline(always)]
fn scale<S: Simd>(x: Doubles<S>, power: Doubles<S>) -> Doubles<S> {
    let half = coarse(power * 0.5, 0);
    x * power_of_two(half) * power_of_two(power - half)
}

/// The first has 32 bits.
const LN_2: [f64; 2] = [0.6931471806019545, -4.2009150726810846e-11];

/// Further from zero than this, an exponential is zero or infinite, even times its argument.
const FAR: f64 = 800.0;

/// The exponential of `high + low`, as `1 + excess` times two to a `power`. `low` is small, and its rounding counts.
#[inline(always)]
fn split_exp_of_sum<S: Simd>(high: Doubles<S>, low: Doubles<S>) -> [Doubles<S>; 2] {
    let power = coarse((high + low) * LOG2_E, 0);
    let rest = (high - power * LN_2[0]) + (low - power * LN_2[1]);
    [rest + rest * rest * polynomial(rest, DOUBLE_EXP), power]
}

#[inline(always)]
fn split_exp<S: Simd>(x: Doubles<S>) -> [Doubles<S>; 2] {
    split_exp_of_sum(x, x.constant(-0.0))
}

#[cfg_attr(optimised, inline(always))]
pub fn exp<S: Simd>(x: Doubles<S>) -> Doubles<S> {
    let [excess, power] = split_exp(x.at_least(-FAR).at_most(FAR));
    scale(excess + 1.0, power)
}

pub use exp as exp_of_negative;

/// `numerator / (1 + exp(-x))`, from the [parts](split_exp) of that exponential.
#[inline(always)]
fn logistic<S: Simd>(numerator: Doubles<S>, [excess, power]: [Doubles<S>; 2]) -> Doubles<S> {
    // The larger term's power of two is divided out of both.
    let shrink = (-power).at_most(0.0);
    let (one, odds) =
        (power_of_two(shrink.at_least(-99.0)), power_of_two((power + shrink).at_least(-99.0)));
    scale(numerator / ((one + odds) + excess * odds), shrink)
}

#[cfg_attr(optimised, inline(always))]
pub fn sigmoid<S: Simd>(x: Doubles<S>) -> Doubles<S> {
    logistic(x.constant(1.0), split_exp(-x.at_least(-FAR).at_most(FAR)))
}

#[cfg_attr(optimised, inline(always))]
pub fn silu<S: Simd>(x: Doubles<S>) -> Doubles<S> {
    let x = x.at_least(-FAR);
    logistic(x, split_exp(-x.at_most(FAR)))
}

/// It keeps its accuracy where `s * (1 - s)` would cancel.
#[cfg_attr(optimised, inline(always))]
pub fn sigmoid_slope<S: Simd>(x: Doubles<S>) -> Doubles<S> {
    let odds = exp(x | -0.0);
    odds / ((odds + 1.0) * (odds + 1.0))
}

#[cfg_attr(optimised, inline(always))]
pub fn tanh<S: Simd>(x: Doubles<S>) -> Doubles<S> {
    let [excess, power] = split_exp(x.abs().at_most(20.0) * -2.0);
    let (unit, one) = (power_of_two(power), x.constant(1.0));
    (((one - unit) - excess * unit) / ((one + unit) + excess * unit)) | x.sign()
}

#[cfg_attr(optimised, inline(always))]
pub fn erf<S: Simd>(x: Doubles<S>) -> Doubles<S> {
    let size = x.abs().at_most(6.0);
    let near = size + size * polynomial(size * size, DOUBLE_ERF_NEAR);
    let [excess, power] = split_exp(polynomial(size - 1.0, DOUBLE_ERF_FAR));
    let far = x.constant(1.0) - (excess + 1.0) * power_of_two(power);
    size.is_below(1.0).select(near, far) | x.sign()
}

/// It keeps the correction small.
const TAIL_OFFSET: f64 = 0.875;

/// The normal distribution at `-size` is `(1 + correction) / divisor / 2` times a Gaussian.
struct Tail<S: Simd> {
    size: Doubles<S>,
    correction: Doubles<S>,
    divisor: Doubles<S>,
    /// As [`split_exp`] gives it.
    gaussian: [Doubles<S>; 2],
}

#[inline(always)]
fn tail<S: Simd>(x: Doubles<S>) -> Tail<S> {
    let size = x.abs().at_most(39.0);
    let (head, divisor) = (coarse(size, 20), size + TAIL_OFFSET);
    Tail {
        size,
        correction: polynomial((size - 4.5) / (size + 4.5), DOUBLE_TAIL),
        divisor,
        gaussian: split_exp_of_sum(head * head * -0.5, (head - size) * (head + size) * 0.5),
    }
}

#[cfg_attr(optimised, inline(always))]
pub fn gelu<S: Simd>(x: Doubles<S>) -> Doubles<S> {
    let Tail { size, correction, divisor, gaussian: [excess, power] } = tail(x);
    let (share, lost) = (size / divisor, size - (divisor - TAIL_OFFSET));
    let correction = correction + lost * (share - 1.0) * TAIL_OFFSET.recip();
    let excess = correction + excess + correction * excess;
    x.at_least(-0.0) - scale(share + share * excess, power - 1.0)
}

#[cfg_attr(optimised, inline(always))]
pub fn gelu_slope<S: Simd>(x: Doubles<S>) -> Doubles<S> {
    let Tail { size, correction, divisor, gaussian: [excess, power] } = tail(x);
    let factor = (correction + 1.0) / divisor - size * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2);
    let slope = scale(factor + factor * excess, power - 1.0);
    x.is_above(0.0).select(x.constant(1.0) - slope, slope)
}

/// The tanh form is `x * sigmoid(x * (LINEAR + CUBIC * x * x))`. The first parts are short enough to make that exact
/// for 8 bits after the point.
const LINEAR: [f64; 2] = [1.5957691216026433, 3.0874305383944692e-12];
const CUBIC: [f64; 2] = [0.07135391235351562, 9.039190846237764e-07];

/// Further from zero than this, the tanh form is a straight line.
const STRAIGHT: f64 = 22.0;

#[cfg_attr(optimised, inline(always))]
pub fn gelu_tanh<S: Simd>(x: Doubles<S>) -> Doubles<S> {
    let x = x.at_least(-STRAIGHT);
    let opposite = -x.at_most(STRAIGHT);
    let head = coarse(opposite, 8);
    let square = head * head;
    let secant =
        (opposite * (opposite + head) + square) * (CUBIC[0] + CUBIC[1]) + (LINEAR[0] + LINEAR[1]);
    let low = (opposite - head) * secant + head * (square * CUBIC[1] + LINEAR[1]);
    logistic(x, split_exp_of_sum(head * (square * CUBIC[0] + LINEAR[0]), low))
}

#[cfg_attr(optimised, inline(always))]
pub fn gelu_tanh_slope<S: Simd>(x: Doubles<S>) -> Doubles<S> {
    let (size, linear) = (x.abs().at_most(STRAIGHT), LINEAR[0] + LINEAR[1]);
    let quadratic = size * size * (CUBIC[0] + CUBIC[1]);
    let odds = exp(-size * (quadratic + linear));
    let sum = odds + 1.0;
    let slope = odds * (sum - size * (quadratic * 3.0 + linear)) / (sum * sum);
    x.is_above(0.0).select(x.constant(1.0) - slope, slope)
}

#[cfg_attr(optimised, inline(always))]
pub fn log<S: Simd>(x: Doubles<S>) -> Doubles<S> {
    const ONE: u64 = 1f64.to_bits();
    let is_small = x.is_below(f64::MIN_POSITIVE);
    let bits = is_small.select(x * (1u64 << 52) as f64, x).cast::<u64>();
    let biased = (bits + (ONE - FRAC_1_SQRT_2.to_bits())) >> 52;
    let rest = (bits - (biased << 52) + ONE).cast::<f64>() - 1.0;
    let power = (biased | f64::ROUNDER.to_bits()).cast::<f64>()
        - EXPONENT_ROUNDER
        - is_small.then(x.constant(52.0));
    // log(1 + rest) = 2 atanh(ratio), and 2 ratio = rest - ratio * rest.
    let ratio = rest / (rest + 2.0);
    let less = ratio * (rest - ratio * ratio * polynomial(ratio * ratio, DOUBLE_LOG));
    let logarithm = power * LN_2[0] + (rest - (less - power * LN_2[1]));
    let logarithm = x.is_zero().select(x.constant(f64::NEG_INFINITY), logarithm);
    x.is_below(f64::INFINITY).select(logarithm, x) | x.is_below(0.0).expand()
}

/// The sine of `size + quarters * pi / 2`, where `size` is not negative and `quarters` is 0 or 1.
#[inline(always)]
fn sine<S: Simd>(size: Doubles<S>, quarters: f64, exactly: fn(f64) -> f64) -> Doubles<S> {
    /// Up to here, the products with all but the last part of pi are exact.
    const ORDINARY: f64 = 1e6;
    const PI: [f64; 4] = [
        3.1415926534682512,
        1.2154201018028943e-10,
        -5.016557610160934e-20,
        -2.5073980413864998e-29,
    ];
    let rounded = size * FRAC_1_PI + quarters / 2.0 + f64::ROUNDER;
    let turns = rounded - f64::ROUNDER - quarters / 2.0;
    let rest = size - turns * PI[0] - turns * PI[1] - turns * PI[2] - turns * PI[3];
    let square = rest * rest;
    let value = (rest + rest * square * polynomial(square, DOUBLE_SIN)).at_most(1.0).at_least(-1.0);
    let (value, is_large) = (value ^ (rounded.cast::<u64>() << 63).cast(), size.is_above(ORDINARY));
    match is_large.first() {
        None => value,
        Some(_) => {
            is_large.select(Vector::lane_by_lane(size.simd, |lane| exactly(size.lane(lane))), value)
        }
    }
}

#[cfg_attr(optimised, inline(always))]
pub fn sin<S: Simd>(x: Doubles<S>) -> Doubles<S> {
    sine(x.abs(), 0.0, libm::sin) ^ x.sign()
}

#[cfg_attr(optimised, inline(always))]
pub fn cos<S: Simd>(x: Doubles<S>) -> Doubles<S> {
    sine(x.abs(), 1.0, libm::cos)
}
