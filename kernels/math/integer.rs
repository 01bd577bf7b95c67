//! Arithmetic that no tier has an instruction for on integers.

use num_traits::{AsPrimitive, Bounded};

use crate::kernels::simd::{Direction, Element, Float, Integer, Lane, Simd, Vector};

/// Divides lanes that stand for `T`s. Integers truncate, and give zero for a divisor of zero. Those of up to 16
/// bits are held in `f32` lanes.
#[cfg_attr(optimised, inline(always))]
pub fn divide<T: Element, S: Simd, W: Lane>(a: Vector<S, W>, b: Vector<S, W>) -> Vector<S, W> {
    if const { W::ID == f64::ID } {
        return (a.cast::<f64>() / b.cast()).cast();
    }
    if const { W::ID == f32::ID } {
        let quotient = a.cast::<f32>() / b.cast();
        if const { T::IS_FLOAT } {
            return quotient.cast();
        }
        // This is false of the infinity or the NaN that a zero divisor gives.
        return quotient
            .abs()
            .is_below(f64::INFINITY)
            .then(quotient.round(Direction::TowardZero))
            .cast();
    }
    let (a, b) = (b.is_zero().select(b, a), b.is_zero().select(b.constant(1.0), b));
    Vector::lane_by_lane(
        a.simd,
        #[inline(always)]
        |lane| {
            let (a, b) = (a.lane(lane), b.lane(lane));
            if const { W::SIZE > 4 } {
                // Only the least integer over -1 overflows, and it wraps to itself.
                return if b.to_word() == -1 { W::zero().minus(a) } else { a / b };
            }
            // A float division truncates to the same quotient, and the compiler vectorises it.
            // SAFETY: the divisor is not zero, so the quotient is finite and no larger than `a`.
            W::from_word(unsafe { (a.as_() / b.as_()).to_int_unchecked::<i64>() }.into())
        },
    )
}

/// How a quotient becomes an integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    HalfAway,
    HalfEven,
    TowardZero,
    Down,
}

/// Rounds as each lane of `rounding` says, by number. Adding a half to `x` must be exact enough.
#[inline(always)]
pub fn rounded<S: Simd, W: Float>(x: Vector<S, W>, rounding: Vector<S, W>) -> Vector<S, W> {
    let nudge = rounding
        .equals(x.constant((Rounding::HalfAway as u8).into()))
        .then(x.constant(0.5) | x.sign());
    let is_even = rounding.equals(x.constant((Rounding::HalfEven as u8).into()));
    let is_down = rounding.equals(x.constant((Rounding::Down as u8).into()));
    is_even.select(
        x.round(Direction::Nearest),
        is_down.select(x.round(Direction::Down), (x + nudge).round(Direction::TowardZero)),
    )
}

/// The low bits of a mean of at most 2^31 integers, from their sum that wraps and the sum of their high halves.
#[inline(always)]
pub fn wide_mean<S: Simd, W: Integer>(
    [wrapped, high]: [Vector<S, W>; 2],
    count: Vector<S, W>,
    rounding: Vector<S, W>,
) -> Vector<S, W> {
    Vector::lane_by_lane(count.simd, |lane| {
        let [wrapped, high, count, rounding] =
            [wrapped, high, count, rounding].map(|vector| vector.lane(lane).to_word());
        let sum = (high << 32) + i128::from((wrapped - (high << 32)) as u64);
        let (down, twice_rest) = (sum.div_euclid(count), 2 * sum.rem_euclid(count));
        let is_up = match () {
            () if rounding == Rounding::Down as i128 => false,
            () if rounding == Rounding::TowardZero as i128 => sum < 0 && twice_rest > 0,
            () if twice_rest != count => twice_rest > count,
            () if rounding == Rounding::HalfAway as i128 => sum > 0,
            () => down & 1 == 1,
        };
        W::from_word(down + i128::from(is_up))
    })
}

/// The nearest integer to `x`, plus `zero_point`, within the range of `T`. NaN counts as zero.
#[inline(always)]
pub fn quantize<T: Element, S: Simd, W: Float>(
    x: Vector<S, W>,
    zero_point: Vector<S, W>,
) -> Vector<S, W> {
    let moved = x.is_nan().select(x.constant(0.0), x).round(Direction::Nearest) + zero_point;
    moved.at_least(T::Bits::min_value().as_()).at_most(T::Bits::max_value().as_())
}

/// [`quantize`] of `x / scale`, for a loop that finds the inverse of its one scale once. A single correction then gives the
/// division's own bits (Brisebarre, Muller and Raina).
#[inline(always)]
pub fn quantize_by_inverse<T: Element, S: Simd>(
    [x, scale, zero_point]: [Vector<S, f32>; 3],
) -> Vector<S, f32> {
    // Outside this range the remainder may underflow, or the inverse overflow.
    if (scale.abs().is_below(1e-20) | scale.abs().is_above(1e20) | scale.is_nan()).first().is_some()
    {
        return quantize::<T, S, f32>(x / scale, zero_point);
    }
    let first = (x.constant(T::Bits::min_value().as_()) - zero_point) * scale;
    let last = (x.constant(T::Bits::max_value().as_()) - zero_point) * scale;
    let x = x.equals(x).then(x.max(first.min(last)).min(first.max(last)));
    let inverse = x.constant(1.0) / scale;
    let quotient = (x * inverse).mul_add(-scale, x).mul_add(inverse, x * inverse);
    quotient + f32::ROUNDER + (zero_point - f32::ROUNDER)
}
