//! Powers. The exponent multiplies the logarithm's error, so for `f32`s each step keeps what its rounding lost.
//!
//! Where a rare argument takes a branch, the other lanes get the bits that they would without it.

use core::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use super::single::{Floats, polynomial, splat};
use crate::kernels::simd::{Direction, Element, Float, Lane, Mask, Simd, Vector};

/// So short that its product with any exponent of an `f32` is exact.
const LN_2_HIGH: f32 = f32::from_bits(0x3f31_7200);
const LN_2_LOW: f32 = (core::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;

/// A sum, and what it lacks. `large` must be zero, or at least as large as `small`.
#[inline(always)]
fn exact_sum<S: Simd>(large: Floats<S>, small: Floats<S>) -> [Floats<S>; 2] {
    let sum = large + small;
    [sum, small - (sum - large)]
}

/// The logarithm of a positive number, and what it lacks. The exponent in the `bits` may be negative.
#[inline(always)]
fn log_in_parts<S: Simd>(bits: Vector<S, i32>) -> [Floats<S>; 2] {
    let exponent = (bits - FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let (rest, exponent) = ((bits - (exponent << 23)).cast::<f32>() - 1.0, exponent.to_f32());
    // log(1 + rest) = 2 atanh(ratio / 2)
    let less_half = rest * -0.5;
    let ratio = rest / (splat(rest, 1.0) - less_half);
    let (remainder, square) = (ratio.mul_add(less_half, rest - ratio), ratio * ratio);
    let small = remainder.mul_add(polynomial(ratio, [1.0, -0.5, 0.25]), exponent * LN_2_LOW);
    let series = [1.0 / 12.0, 1.0 / 80.0, 1.0 / 448.0, 1.0 / 2304.0, 1.0 / 11264.0];
    let tail = (ratio * square).mul_add(polynomial(square, series), small);
    let [head, lost] = exact_sum(exponent * LN_2_HIGH, ratio);
    exact_sum(head, lost + tail)
}

/// The exponential of a sum. Before the last rounding it errs by under half an ULP, so that exact powers stay exact.
#[inline(always)]
fn exp_of_parts<S: Simd>(high: Floats<S>, low: Floats<S>) -> Floats<S> {
    let (high, low) = (high.at_least(-110.0).at_most(90.0), high.abs().is_below(110.0).then(low));
    let power = high.mul_add(splat(high, LOG2_E), splat(high, f32::ROUNDER)) - f32::ROUNDER;
    let high = power.mul_add(splat(high, -LN_2_HIGH), high);
    let low = power.mul_add(splat(high, -LN_2_LOW), low);
    let series = [1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0];
    let rest = high + low;
    ((rest * rest).mul_add(polynomial(rest, series), low) + high + 1.0).scale(power)
}

/// Where the base is finite and negative, and the exponent no integer.
#[inline(always)]
fn is_undefined<S: Simd, W: Float>(base: Vector<S, W>, exponent: Vector<S, W>) -> Mask<S, W> {
    let is_integer = exponent.equals(exponent.round(Direction::TowardZero));
    base.is_below(0.0).unless(base.equals(base.constant(f64::NEG_INFINITY)) | is_integer)
}

/// With IEEE 754's special cases.
#[cfg_attr(optimised, inline(always))]
fn any_power<S: Simd>(base: Floats<S>, exponent: Floats<S>) -> Floats<S> {
    let is_unusual = base.is_below(f32::MIN_POSITIVE.into());
    let is_ordinary = (base + exponent.abs()).is_below(f64::INFINITY).unless(is_unusual).all();
    let (size, mut bits) = (base.abs(), base.cast::<i32>());
    if !is_ordinary {
        let raised = (size * (1 << 23) as f32).cast::<i32>() - (23 << 23);
        bits = size.is_below(f32::MIN_POSITIVE.into()).select(raised, size.cast());
    }
    let [mut high, low] = log_in_parts(bits);
    if !is_ordinary {
        high = size.is_zero().select(splat(size, f32::NEG_INFINITY), high);
        high = size.is_below(f64::INFINITY).select(high, size);
    }
    let product = exponent * high;
    let magnitude = exp_of_parts(product, exponent.mul_add(low, exponent.mul_add(high, -product)));
    if is_ordinary {
        return magnitude;
    }
    // An infinite exponent acts as a large, even one.
    let (half, one) = (exponent.abs().at_most(1e30) * 0.5, splat(size, 1.0));
    let is_odd = (half - half.round(Direction::TowardZero)).equals(one * 0.5);
    let magnitude = (size.equals(one) | exponent.is_zero()).select(one, magnitude);
    magnitude | is_odd.then(base.sign()) | is_undefined(base, exponent).expand()
}

/// The exponents that formulas usually have, and their gradients, need no logarithm.
#[cfg_attr(optimised, inline(always))]
fn single_power<S: Simd>(base: Floats<S>, exponent: Floats<S>) -> Floats<S> {
    let is_root = exponent.equals(splat(base, 0.5));
    let (is_square, is_cube) =
        (exponent.equals(splat(base, 2.0)), exponent.equals(splat(base, 3.0)));
    let is_short = is_root | exponent.equals(splat(base, 1.0)) | is_square | is_cube;
    let mut power = base;
    if !is_short.all() {
        power = any_power(base, exponent);
        if is_short.first().is_none() {
            return power;
        }
    }
    power = is_square.select(base * base, is_short.select(base, power));
    power = is_cube.select(base * base * base, power);
    if is_root.first().is_some() {
        // Unlike a square root, it is positive at -0 and at -infinity.
        let root = base.is_below(f32::MIN.into()).select(-base, base).sqrt().abs();
        power = is_root.select(root, power);
    }
    power
}

/// It wraps, and a negative exponent truncates as a division does.
fn integer_power<W: Lane>(mut base: W, exponent: W) -> W {
    let (mut result, exponent) = (W::one(), exponent.to_word());
    if exponent < 0 && base.to_word().abs() != 1 {
        return W::zero();
    }
    let mut bits = exponent.unsigned_abs() as u64;
    while bits > 0 {
        result = if bits & 1 == 1 { result.times(base) } else { result };
        (base, bits) = (base.times(base), bits >> 1);
    }
    result
}

#[inline(always)]
pub fn power<S: Simd, W: Lane>(base: Vector<S, W>, exponent: Vector<S, W>) -> Vector<S, W> {
    if const { W::ID == f32::ID } {
        return single_power(base.cast(), exponent.cast()).cast();
    }
    Vector::lane_by_lane(base.simd, |lane| match (base.lane(lane), exponent.lane(lane)) {
        (base, exponent) if W::IS_FLOAT => W::from_f64(libm::pow(base.as_(), exponent.as_())),
        (base, exponent) => integer_power(base, exponent),
    })
}

/// For an exponent that is not zero.
#[inline(always)]
pub fn power_base_slope<S: Simd, W: Float>(
    base: Vector<S, W>,
    exponent: Vector<S, W>,
) -> Vector<S, W> {
    // Taking 1 may round a fraction to an integer, or leave a large integer even.
    let stays_even = exponent
        .abs()
        .is_below(f64::INFINITY)
        .unless((exponent.abs() * W::epsilon()).is_below(2.0));
    let lowered = power(base, exponent - W::one()) | stays_even.then(base.sign());
    let is_integer = exponent.equals(exponent.round(Direction::TowardZero));
    let lowered = is_integer.select(lowered, lowered.abs());
    (exponent * lowered) | is_undefined(base, exponent).expand()
}

#[inline(always)]
pub fn power_exponent_slope<S: Simd, W: Float>(
    base: Vector<S, W>,
    exponent: Vector<S, W>,
) -> Vector<S, W> {
    let is_flat = base.is_zero().unless(exponent.is_below(0.0) | exponent.is_nan());
    is_flat.select(base.constant(0.0), power(base, exponent) * super::log(base))
}
