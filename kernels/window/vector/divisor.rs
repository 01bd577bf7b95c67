//! Turning sums into means: the rules, and the vector loops.

use super::{Loops, for_each_vector};
use crate::kernels::simd::{Element, Float, Integer, Lane, Ptr, Simd, Vector, WIDEST};
use crate::kernels::window::lane_type::LaneType;

pub use crate::kernels::math::Rounding;

/// Up to this divisor, a sum of ones times the reciprocal is one, in `f32` and in `f64`. Larger ones
/// take a true division.
#[inline(always)]
pub fn is_reciprocal_exact(divisor: f64) -> bool {
    divisor <= 40.0
}

/// The factor for [`Fold::scale`](super::fold::Fold::scale), and whether it divides.
#[inline(always)]
pub fn factor<S: Simd, W: Lane>(simd: S, divisor: f64, may_divide: bool) -> (Vector<S, W>, bool) {
    let divides = may_divide && !is_reciprocal_exact(divisor);
    (Vector::splat(simd, W::from_f64(if divides { divisor } else { divisor.recip() })), divides)
}

/// The bits that `lanes` have beyond those for the exact mean of `source`s, for divisors up to `divisor`.
///
/// A float quotient is a whole, a half, or at least `1 / (2 * divisor)` from both. With three bits more than the
/// sum, it can be moved by half of that before it is rounded, and the cases stay apart. With a fourth, so can a
/// product with the reciprocal, though a half is then no longer exact.
pub fn spare_bits(lanes: LaneType, source: LaneType, divisor: u64) -> i32 {
    let bits = match lanes {
        LaneType::I16 => i16::BITS - 1,
        LaneType::I32 => i32::BITS - 1,
        LaneType::F32 => f32::MANTISSA_DIGITS - 3,
        LaneType::F64 => f64::MANTISSA_DIGITS - 3,
        _ => i128::BITS,
    };
    bits as i32 - (8 * source.size() as u32 + divisor.next_power_of_two().ilog2()) as i32
}

/// Divides each source by its `W` in operand 2, and applies `formula`.
///
/// # Safety
/// The grid must be valid. On a vector tier its rows must hold a vector of `W`s and be contiguous, but
/// the divisors' may be broadcast.
#[inline(always)]
unsafe fn map<S: Simd, T: Element, W: Float, O: Element>(
    simd: S,
    ptrs: [Ptr; 3],
    &Loops { grid, has_reciprocals, .. }: &Loops,
    formula: impl Fn(Vector<S, W>) -> Vector<S, W>,
) {
    let is_broadcast = S::BYTES > 0 && grid.axes[2].strides[2] == 0;
    for_each_vector::<S, W>(
        &grid,
        ptrs,
        (O::SIZE, T::SIZE, None),
        // SAFETY: the caller lends these lanes of each operand.
        #[inline(always)]
        |[to, from, table]| unsafe {
            let divisors = if is_broadcast {
                Vector::splat(simd, table.read())
            } else {
                Vector::load(simd, table)
            };
            let sums = Vector::load_as::<T>(simd, from);
            formula(if has_reciprocals { sums * divisors } else { sums / divisors })
                .store_as::<O>(to);
        },
    );
}

/// Divides by a table, and leaves floats.
///
/// # Safety
/// As [`map`].
#[inline(always)]
pub unsafe fn scale<S: Simd, T: Element, W: Float>(simd: S, ptrs: [Ptr; 3], loops: &Loops) {
    // SAFETY: the contracts are the same.
    unsafe { map::<S, T, W, W>(simd, ptrs, loops, core::convert::identity) }
}

/// Divides exact sums of integers by a table, and rounds them to integers of `O`'s width.
///
/// # Safety
/// As [`map`].
#[cfg_attr(not(feature = "integers"), allow(dead_code))]
#[inline(always)]
pub unsafe fn round<S: Simd, T: Element, W: Float, O: Element>(
    simd: S,
    ptrs: [Ptr; 3],
    loops: &Loops,
) {
    // Moving the quotient makes rounding to the nearest, with ties to even, another rounding.
    let bias = 0.25 / loops.divisor;
    let (upward, outward) = match loops.rounding {
        Rounding::HalfAway => (0.0, bias),
        Rounding::HalfEven => (0.0, 0.0),
        Rounding::TowardZero => (0.0, bias - 0.5),
        Rounding::Down => (bias - 0.5, 0.0),
    };
    let (upward, outward) = (W::from_f64(upward), W::from_f64(outward));
    // SAFETY: the contracts are the same.
    unsafe {
        map::<S, T, W, O>(
            simd,
            ptrs,
            loops,
            #[inline(always)]
            |means| means + ((means.sign() ^ outward) + upward),
        );
    }
}

/// As [`round`], for `i16` sums of bytes and one divisor from 2 to 128, which becomes a multiplication.
/// It cannot round ties to even.
///
/// # Safety
/// As [`map`], but there is no table.
#[cfg_attr(not(feature = "integers"), allow(dead_code))]
#[inline(always)]
pub unsafe fn round_bytes<S: Simd, O: Integer>(simd: S, ptrs: [Ptr; 3], loops: &Loops) {
    let divisor = loops.divisor as i16;
    let (bias, if_negative) = match loops.rounding {
        Rounding::HalfAway | Rounding::HalfEven => (divisor / 2, divisor % 2 - 1),
        Rounding::TowardZero => (0, divisor - 1),
        Rounding::Down => (0, 0),
    };
    // This is exact for numerators below 2^15 (Granlund and Montgomery).
    let shift = (divisor - 1).ilog2();
    let factors = [(1u32 << (16 + shift)).div_ceil(divisor as u32) as u16; WIDEST / 2];
    // Loaded once, outside the loop, it would be widened there and multiplied in 32 bits.
    let factors = Ptr::new(core::hint::black_box(&factors));
    for_each_vector::<S, i16>(
        &loops.grid,
        ptrs,
        (1, 2, None),
        // SAFETY: the caller lends these lanes of both operands, and the factors fill any vector.
        #[inline(always)]
        |[to, from, _]| unsafe {
            let sums = Vector::<S, i16>::load(simd, from);
            let numerators = match O::IS_UNSIGNED {
                true => sums + bias,
                false => sums + (bias + 128 * divisor) + ((sums >> 15) & if_negative),
            };
            let means = numerators.cast::<u16>().mul_high(Vector::load(simd, factors)) >> shift;
            (if O::IS_UNSIGNED { means } else { means - 128 }).store_as::<u8>(to);
        },
    );
}

/// As [`round`], for sums and divisors that are `i128`s.
///
/// # Safety
/// The grid must be valid.
#[cfg_attr(not(feature = "integers"), allow(dead_code))]
#[inline(always)]
pub unsafe fn round_wide<S: Simd, O: Lane>(_: S, ptrs: [Ptr; 3], loops: &Loops) {
    // What is added to a magnitude before it is rounded down: half of the divisor, or all but one if the sum is negative.
    let ties_to_even = loops.rounding == Rounding::HalfEven;
    let [half, all] =
        [ties_to_even || loops.rounding == Rounding::HalfAway, loops.rounding == Rounding::Down]
            .map(|is_added| u64::from(is_added).wrapping_neg());
    loops.grid.for_each_element(ptrs, |[to, from, table]| {
        // SAFETY: the caller lends this element of each operand.
        let (sum, divisor): (i128, i128) = unsafe { (from.read(), table.read()) };
        // No branch depends on the sign, which the CPU could not foresee.
        let (sign, divisor) = (sum >> 127, divisor as u64);
        let bias = ((divisor / 2) & half) | ((divisor - 1) & all & sign as u64);
        let moved = ((sum ^ sign) - sign) as u128 + u128::from(bias);
        let mut whole = match u64::try_from(moved) {
            Ok(moved) if divisor.is_power_of_two() => moved >> divisor.trailing_zeros(),
            Ok(moved) => moved / divisor,
            Err(_) => (moved / u128::from(divisor)) as u64,
        };
        if ties_to_even {
            whole &= !u64::from(whole.wrapping_mul(divisor) == moved as u64 && divisor % 2 == 0);
        }
        // SAFETY: as for the reads.
        unsafe { to.write(O::from_word((whole ^ sign as u64).wrapping_sub(sign as u64).into())) };
    });
}
