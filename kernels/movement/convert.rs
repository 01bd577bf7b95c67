//! Conversions between dtypes. One that has no kernel of its own goes by way of a wider dtype, and still
//! rounds only once.

#![cfg_attr(not(all(feature = "integers", feature = "half")), allow(dead_code))]

use core::marker::PhantomData;

use num_traits::AsPrimitive;

use super::entries;
use crate::kernels::DType;
use crate::kernels::loops::Grid;
use crate::kernels::loops::formula::{Formula, MAX_ARITY};
use crate::kernels::simd::{
    DetectedTier, Direction, Float, Integer, Lane, Ptr, Scalar, Simd, Vector,
};

/// Whether one kernel does it.
pub fn converts(from: DType, to: DType) -> bool {
    entries::find_convert(DetectedTier::SCALAR, (from, to)).is_some()
}

/// What to convert a value to next, on its way to another dtype.
pub fn next_dtype(from: DType, to: DType) -> DType {
    use DType::*;
    match (from, to) {
        _ if converts(from, to) => to,
        (Bool, _) if !to.is_float() => U8,
        // An `f32` would round these. An `f16` is infinite by the time that it does.
        (U32 | I32, BF16) | (F32, U32) => F64,
        (U8 | I8 | U16 | I16, F64) => I32,
        _ => F32,
    }
}

/// 1 where any of the bits in `MASK` is set, which leaves out a float's sign.
pub struct AnyBit<const MASK: i128>;

impl<W: Lane, const MASK: i128> Formula<W> for AnyBit<MASK> {
    const ARITY: usize = 1;

    #[inline(always)]
    fn apply<S: Simd>([x, ..]: [Vector<S, W>; MAX_ARITY]) -> Vector<S, W> {
        (x & W::from_word(MASK)).is_zero().select(x.constant(0.0), x.constant(1.0))
    }
}

/// The float within the range of the integer `T`, and 0 for NaN.
#[inline(always)]
pub fn saturate<T: Lane, S: Simd, W: Float>(x: Vector<S, W>) -> Vector<S, W> {
    x.is_nan()
        .select(x.constant(0.0), x)
        .at_least(T::min_value().as_())
        .at_most(T::max_value().as_())
}

/// Rounds toward zero, into the range of a `T` that the floats hold exactly.
pub struct Truncate<T>(PhantomData<T>);

impl<W: Float, T: Integer> Formula<W> for Truncate<T> {
    const ARITY: usize = 1;

    #[inline(always)]
    fn apply<S: Simd>([x, ..]: [Vector<S, W>; MAX_ARITY]) -> Vector<S, W> {
        saturate::<T, S, W>(x).round(Direction::TowardZero)
    }
}

/// As [`Truncate`], for lanes that hold the bits of `f32`s.
pub struct TruncateToI32;

impl Formula<i32> for TruncateToI32 {
    const ARITY: usize = 1;

    #[inline(always)]
    fn apply<S: Simd>([bits, ..]: [Vector<S, i32>; MAX_ARITY]) -> Vector<S, i32> {
        /// The greatest `f32` that fits.
        const MOST: f64 = (i32::MAX - 127) as f64;
        let x = bits.cast::<f32>();
        let within = x.is_nan().select(x.constant(0.0), x).at_least(i32::MIN.into()).at_most(MOST);
        x.is_above(MOST).select(Vector::splat(x.simd, i32::MAX), within.to_i32())
    }
}

/// Rounds lanes that hold the bits of `f64`s to a 16-bit float.
pub struct ToHalf<const MANTISSA: u32>;

impl<const MANTISSA: u32> Formula<i64> for ToHalf<MANTISSA> {
    const ARITY: usize = 1;

    #[inline(always)]
    fn apply<S: Simd>([bits, ..]: [Vector<S, i64>; MAX_ARITY]) -> Vector<S, i64> {
        bits.cast::<f64>().to_half::<MANTISSA>()
    }
}

/// Rounds 64-bit integers to `bf16`.
pub struct ToBf16;

impl<W: Integer> Formula<W> for ToBf16 {
    const ARITY: usize = 1;

    #[inline(always)]
    fn apply<S: Simd>([x, ..]: [Vector<S, W>; MAX_ARITY]) -> Vector<S, W> {
        Vector::lane_by_lane(x.simd, |lane| {
            // Of the bits that an `f64` has no room for, it matters only whether any is set.
            let value = x.lane(lane).to_word();
            let lost = if value.abs() >> f64::MANTISSA_DIGITS == 0 { 0 } else { value & 0xfff };
            let exact = W::from_word((value - lost) | i128::from(lost != 0) << 11);
            Vector::splat(Scalar, exact.as_()).to_half::<7>().cast().lane(0)
        })
    }
}

/// Converts as `as` does, in plain loops. For 64-bit integers, which only AVX-512 has instructions for.
///
/// # Safety
/// The grid must be valid, and its two sides apart.
#[inline(always)]
pub unsafe fn convert_each<S: Simd, I: Lane + AsPrimitive<O>, O: Lane>(
    _: S,
    ptrs: [Ptr; 2],
    grid: &Grid<2>,
) {
    let columns = grid.axes[2];
    let strides = if const { S::BYTES == 0 } {
        columns.strides
    } else {
        [O::SIZE as isize, I::SIZE as isize]
    };
    grid.for_each_row(
        ptrs,
        #[inline(always)]
        |[to, from]| {
            for column in 0..columns.len {
                // SAFETY: the place is one of the grid's, whose rows are contiguous on a vector tier.
                unsafe {
                    to.step(column, strides[0])
                        .write::<O>(from.step(column, strides[1]).read::<I>().as_())
                };
            }
        },
    );
}
