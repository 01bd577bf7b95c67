//! Functions of `f32`s. Every multiply-add is fused, on every tier.
//!
//! Where a rare argument takes a branch, the other lanes get the bits that they would without it.

use core::f32::consts::{FRAC_1_PI, LN_2, LOG2_E, PI};
use core::f64::consts as exact;

use super::coefficients::*;
use crate::kernels::simd::{Float, Simd, Vector};

pub(super) type Floats<S> = Vector<S, f32>;

#[inline(always)]
pub(super) fn splat<S: Simd>(like: Floats<S>, value: f32) -> Floats<S> {
    Vector::splat(like.simd, value)
}

#[inline(always)]
pub(super) fn polynomial<S: Simd, const N: usize>(
    x: Floats<S>,
    coefficients: [f32; N],
) -> Floats<S> {
    let (mut sum, mut power) = (splat(x, coefficients[N - 1]), N - 1);
    while power > 0 {
        power -= 1;
        sum = sum.mul_add(x, splat(x, coefficients[power]));
    }
    sum
}

/// Adding it rounds to an integer, and leaves that in the low bits as the exponent of an `f32`.
const EXPONENT_ROUNDER: f32 = f32::ROUNDER + 127.0;

/// Below this in size, the exponential is a normal number.
const ORDINARY_EXPONENT: f64 = 87.0;

/// The exponential of `sign * x`, as a factor near 1 and a power of two plus [`EXPONENT_ROUNDER`].
#[inline(always)]
fn split_exp<S: Simd>(x: Floats<S>, sign: f32) -> (Floats<S>, Floats<S>) {
    const LN_2_REST: f32 = (exact::LN_2 - LN_2 as f64) as f32;
    let biased = x.mul_add(splat(x, sign * LOG2_E), splat(x, EXPONENT_ROUNDER));
    let power = biased - EXPONENT_ROUNDER;
    let rest = power.mul_add(splat(x, -sign * LN_2_REST), power.mul_add(splat(x, -sign * LN_2), x));
    (exp_near_zero(rest, sign), biased)
}

#[inline(always)]
fn exp_near_zero<S: Simd>(x: Floats<S>, sign: f32) -> Floats<S> {
    let [a, b, c, d, e] = EXP;
    polynomial(x, [1.0, sign * a, b, sign * c, d, sign * e])
}

/// Two to a power that [`split_exp`] gave: zero for -127, and infinity for 128.
#[inline(always)]
fn power_of_two<S: Simd>(biased: Floats<S>) -> Floats<S> {
    (biased.cast::<u32>() << 23).cast()
}

#[cfg_attr(optimised, inline(always))]
pub fn exp<S: Simd>(x: Floats<S>) -> Floats<S> {
    if x.abs().is_above(ORDINARY_EXPONENT).first().is_some() {
        let (factor, biased) = split_exp(x.at_least(-110.0).at_most(90.0), 1.0);
        return factor.scale(biased - EXPONENT_ROUNDER);
    }
    let (factor, biased) = split_exp(x, 1.0);
    factor * power_of_two(biased)
}

/// For `x` of at most zero, or NaN. A result that would be near the subnormals is zero, and the others lose up to
/// 4 ULP more than [`exp`]'s on the way there.
#[cfg_attr(optimised, inline(always))]
pub fn exp_of_negative<S: Simd>(x: Floats<S>) -> Floats<S> {
    let x = x.at_least(-88.0);
    let biased = x.mul_add(splat(x, LOG2_E), splat(x, EXPONENT_ROUNDER));
    exp_near_zero((biased - EXPONENT_ROUNDER).mul_add(splat(x, -LN_2), x), 1.0)
        * power_of_two(biased)
}

/// `numerator / (1 + exp(-x))`. `x` must be at least [`LEAST_LOGIT`], which gives zero.
#[inline(always)]
fn logistic<S: Simd>(numerator: Floats<S>, x: Floats<S>) -> Floats<S> {
    let (factor, biased) = split_exp(x.at_most(ORDINARY_EXPONENT), -1.0);
    numerator / factor.mul_add(power_of_two(biased), splat(x, 1.0))
}

const LEAST_LOGIT: f64 = -88.7;

#[cfg_attr(optimised, inline(always))]
pub fn sigmoid<S: Simd>(x: Floats<S>) -> Floats<S> {
    logistic(splat(x, 1.0), x.at_least(LEAST_LOGIT))
}

#[cfg_attr(optimised, inline(always))]
pub fn silu<S: Simd>(x: Floats<S>) -> Floats<S> {
    let x = x.at_least(LEAST_LOGIT);
    logistic(x, x)
}

/// It keeps its accuracy where `s * (1 - s)` would cancel.
#[cfg_attr(optimised, inline(always))]
pub fn sigmoid_slope<S: Simd>(x: Floats<S>) -> Floats<S> {
    let odds = exp_of_negative(x | -0.0);
    odds / ((odds + 1.0) * (odds + 1.0))
}

#[cfg_attr(optimised, inline(always))]
pub fn tanh<S: Simd>(x: Floats<S>) -> Floats<S> {
    /// The least argument at which the ratio is 1. Below it, the ratio is less.
    const SATURATED: f64 = 8.0592;
    let x = x.at_least(-SATURATED).at_most(SATURATED);
    x * polynomial(x * x, TANH_ABOVE) / polynomial(x * x, TANH_BELOW)
}

#[cfg_attr(optimised, inline(always))]
pub fn erf<S: Simd>(x: Floats<S>) -> Floats<S> {
    let size = x.abs().at_most(4.0);
    let near = size.mul_add(polynomial(size * size, ERF_NEAR), size);
    let far = splat(x, 1.0) - exp_of_negative(polynomial(size - 1.0, ERF_FAR));
    size.is_below(1.0).select(near, far) | x.sign()
}

/// For `x` from `-limit` to 0, a tail that falls like a Gaussian's to exactly zero at the limit. The eighth root of such a
/// tail is smooth enough for one polynomial.
#[inline(always)]
fn tail<S: Simd, const N: usize>(x: Floats<S>, limit: f32, coefficients: [f32; N]) -> Floats<S> {
    let root = (x + limit) * polynomial(x, coefficients);
    let square = root * root;
    let fourth = square * square;
    fourth * fourth
}

macro_rules! gelus {
    ($($name:ident),+) => {paste::paste! {$(
        #[cfg_attr(optimised, inline(always))]
        pub fn $name<S: Simd>(x: Floats<S>) -> Floats<S> {
            // An integer minimum leaves the multipliers' ports free.
            let limit = splat(x, -[<$name:upper _LIMIT>]);
            let negative = (x | -0.0).cast::<u32>().min(limit.cast()).cast();
            tail(negative, [<$name:upper _LIMIT>], [<$name:upper>]).mul_add(negative, x.at_least(-0.0))
        }

        #[cfg_attr(optimised, inline(always))]
        pub fn [<$name _slope>]<S: Simd>(x: Floats<S>) -> Floats<S> {
            let negative = (x | -0.0).at_least((-[<$name:upper _SLOPE_LIMIT>]).into());
            let share = tail(negative, [<$name:upper _SLOPE_LIMIT>], [<$name:upper _SLOPE>]);
            let slope = (negative - [<$name:upper _SLOPE_ZERO>]) * share;
            x.is_above(0.0).select(splat(x, 1.0) - slope, slope)
        }
    )+}};
}

gelus!(gelu, gelu_tanh);

/// The logarithm of a positive, normal number times two to the power of `-lowered`.
#[inline(always)]
fn ordinary_log<S: Simd>(x: Floats<S>, lowered: Floats<S>) -> Floats<S> {
    let bits = x.cast::<i32>();
    let exponent = (bits - core::f32::consts::FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let rest = (bits - (exponent << 23)).cast::<f32>() - 1.0;
    let near_one = (rest * rest).mul_add(polynomial(rest, LOG), rest);
    (exponent.to_f32() - lowered).mul_add(splat(x, LN_2), near_one)
}

#[cfg_attr(optimised, inline(always))]
pub fn log<S: Simd>(x: Floats<S>) -> Floats<S> {
    // This takes the least normal number to the least integer, and infinity to just past the greatest normal one.
    const SHIFT: i32 = f32::INFINITY.to_bits() as i32;
    let shifted = x.cast::<i32>() + SHIFT;
    if shifted.is_above((f32::MAX.to_bits() as i32).wrapping_add(SHIFT).into()).first().is_none() {
        return ordinary_log(x, splat(x, 0.0));
    }
    let is_small = x.is_below(f32::MIN_POSITIVE.into());
    let logarithm =
        ordinary_log(is_small.select(x * (1 << 23) as f32, x), is_small.then(splat(x, 23.0)));
    let logarithm = x.is_zero().select(splat(x, f32::NEG_INFINITY), logarithm);
    x.is_below(f64::INFINITY).select(logarithm, x) | x.is_below(0.0).expand()
}

/// The sine of `size + quarters * pi / 2`, where `size` is not negative and `quarters` is 0 or 1.
#[inline(always)]
fn sine<S: Simd>(size: Floats<S>, quarters: f32, exactly: fn(f32) -> f32) -> Floats<S> {
    /// Up to here, three parts of pi leave enough of a remainder.
    const ORDINARY: f64 = 262144.0;
    const PI_REST: f32 = (exact::PI - PI as f64) as f32;
    const PI_LAST: f32 = -3.430_249e-15;
    let rounded = size.mul_add(splat(size, FRAC_1_PI), splat(size, quarters / 2.0)) + f32::ROUNDER;
    let half_turns = rounded - f32::ROUNDER - quarters / 2.0;
    let rest = half_turns.mul_add(splat(size, -PI), size);
    let rest =
        half_turns.mul_add(splat(size, -PI_LAST), half_turns.mul_add(splat(size, -PI_REST), rest));
    let square = rest * rest;
    let value = (rest * square).mul_add(polynomial(square, SIN), rest).at_most(1.0).at_least(-1.0);
    let (value, is_large) = (value ^ (rounded.cast::<u32>() << 31).cast(), size.is_above(ORDINARY));
    match is_large.first() {
        None => value,
        Some(_) => {
            is_large.select(Vector::lane_by_lane(size.simd, |lane| exactly(size.lane(lane))), value)
        }
    }
}

#[cfg_attr(optimised, inline(always))]
pub fn sin<S: Simd>(x: Floats<S>) -> Floats<S> {
    sine(x.abs(), 0.0, libm::sinf) ^ x.sign()
}

#[cfg_attr(optimised, inline(always))]
pub fn cos<S: Simd>(x: Floats<S>) -> Floats<S> {
    sine(x.abs(), 1.0, libm::cosf)
}
