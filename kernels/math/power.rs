//! Powers. Those of `f32`s are found in `f64` lanes, since the exponent multiplies the logarithm's error.

use core::f64::consts::{FRAC_1_SQRT_2, LN_2};

use crate::kernels::simd::{Direction, Element, Float, Lane, Simd, Vector};

type Doubles<S> = Vector<S, f64>;

/// The sum of `x` to each power times its coefficient.
#[inline(always)]
fn series<S: Simd, const N: usize>(x: Doubles<S>, coefficients: [f64; N]) -> Doubles<S> {
    let (mut sum, mut power) = (x.constant(coefficients[N - 1]), N - 1);
    while power > 0 {
        power -= 1;
        sum = sum * x + coefficients[power];
    }
    sum
}

/// To ten digits, for the size of an `f32` that is finite and not zero.
#[inline(always)]
fn ln<S: Simd>(size: Doubles<S>) -> Doubles<S> {
    let (bits, one) = (size.cast::<u64>(), 1f64.to_bits());
    let biased = (bits + (one - FRAC_1_SQRT_2.to_bits())) >> 52;
    let near_one = (bits + one - (biased << 52)).cast::<f64>();
    let ratio = (near_one - 1.0) / (near_one + 1.0);
    let of_mantissa = ratio
        * series(ratio * ratio, [2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0, 2.0 / 11.0]);
    (biased.cast::<i64>().small_to_f64() - 1023.0) * LN_2 + of_mantissa
}

/// To eight digits, until it is zero or infinite.
#[inline(always)]
fn exp<S: Simd>(x: Doubles<S>) -> Doubles<S> {
    const ROUNDER: f64 = f64::ROUNDER + 1023.0;
    let x = x.at_least(-709.0).at_most(710.0);
    let biased = x * (1.0 / LN_2) + ROUNDER;
    let factorials =
        [1.0, 1.0, 1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0];
    series(x - (biased - ROUNDER) * LN_2, factorials) * (biased.cast::<u64>() << 52).cast()
}

/// With IEEE 754's special cases, for values of `f32`s.
#[cfg_attr(optimised, inline(always))]
fn single_power<S: Simd>(base: Doubles<S>, exponent: Doubles<S>) -> Doubles<S> {
    let is_square = exponent.equals(base.constant(2.0));
    if is_square.expand().is_zero().first().is_none() {
        return base * base;
    }
    let is_ordinary =
        base.is_above(0.0).then((base + exponent.abs()).is_below(f64::INFINITY).expand());
    if is_ordinary.cast::<u64>().is_zero().first().is_none() {
        return is_square.select(base * base, exp(ln(base) * exponent));
    }
    // An infinite exponent acts as a large, even one.
    let (size, exponent) = (base.abs(), exponent.at_least(-1e39).at_most(1e39));
    let is_extreme = size.is_zero() | size.equals(size.constant(f64::INFINITY));
    let logarithm = is_extreme.select(size.constant(1e200) | (size - 1.0).sign(), ln(size))
        | size.is_nan().expand();
    let is_one = base.equals(base.constant(1.0)) | exponent.is_zero();
    let magnitude = is_one.select(base.constant(1.0), exp(logarithm * exponent));
    let half = exponent * 0.5;
    let fraction = (half - half.round(Direction::TowardZero)).abs();
    let is_odd = fraction.equals(half.constant(0.5));
    let is_undefined = base.is_below(0.0).unless(is_extreme | is_odd | fraction.is_zero());
    is_square.select(base * base, magnitude | is_odd.then(base.sign()) | is_undefined.expand())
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

/// The lanes stand for `T`s.
#[inline(always)]
pub fn power<T: Element, S: Simd, W: Lane>(
    base: Vector<S, W>,
    exponent: Vector<S, W>,
) -> Vector<S, W> {
    if const { T::ID == f32::ID } {
        return single_power(base.cast(), exponent.cast()).cast();
    }
    Vector::lane_by_lane(base.simd, |lane| match (base.lane(lane), exponent.lane(lane)) {
        (base, exponent) if T::IS_FLOAT => W::from_f64(libm::pow(base.as_(), exponent.as_())),
        (base, exponent) => integer_power(base, exponent),
    })
}

#[inline(always)]
pub fn power_base_slope<T: Element, S: Simd, W: Float>(
    base: Vector<S, W>,
    exponent: Vector<S, W>,
) -> Vector<S, W> {
    exponent
        .is_zero()
        .select(base.constant(0.0), exponent * power::<T, S, W>(base, exponent - W::one()))
}

#[inline(always)]
pub fn power_exponent_slope<T: Element, S: Simd, W: Float>(
    base: Vector<S, W>,
    exponent: Vector<S, W>,
) -> Vector<S, W> {
    let logarithm = if const { T::ID == f32::ID } {
        let logarithm =
            base.is_zero().select(base.constant(f64::NEG_INFINITY), ln(base.cast()).cast());
        base.is_below(f64::INFINITY).select(logarithm, base) | base.is_below(0.0).expand()
    } else {
        super::log(base)
    };
    let is_flat = base.is_zero().unless(exponent.is_below(0.0) | exponent.is_nan());
    is_flat.select(base.constant(0.0), power::<T, S, W>(base, exponent) * logarithm)
}
