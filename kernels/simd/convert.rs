//! Loads and stores that convert between the type in memory and the type of the lanes.

use super::Bitwise::{And, Or, Xor};
use super::{Lane, Op, Ptr, Simd, Ty};

/// Adding this leaves a number below 2^22 rounded to an integer, in the low bits of the sum.
pub(super) const F32_ROUNDER: f32 = (3 << 22) as f32;
pub(super) const F32_SIGN: u32 = 1 << 31;
const F32_EXPONENT: u32 = 0xff << 23;
/// How many more bits of mantissa an `f32` has than an `f16`.
const SPARE_BITS: i32 = 13;

/// Loads lanes of `W` from as many `T`s.
///
/// # Safety
/// That many `T`s must be readable at `from`.
#[cfg_attr(optimised, inline(always))]
pub unsafe fn load_as<S: Simd, T: Lane, W: Lane>(simd: S, from: Ptr) -> S::Vector {
    // SAFETY: the caller's contract; each arm reads one `T` per lane.
    unsafe {
        match (T::TY, W::TY) {
            _ if T::TY == W::TY => simd.load::<T>(from),
            (Ty::F16, Ty::F32) => simd.load_f16(from),
            (Ty::BF16, Ty::F32) => simd.shift(simd.load_widened::<u16>(from), 16),
            (Ty::I32, Ty::F32) => simd.i32_to_f32(simd.load::<T>(from)),
            (_, Ty::F32) if size_of::<T>() < 4 => simd.i32_to_f32(simd.load_widened::<T>(from)),
            (_, Ty::I32) if size_of::<T>() < 4 => simd.load_widened::<T>(from),
            _ => simd.build(
                #[inline(always)]
                |lane| W::from_f64(from.element::<T>(lane).read::<T>().to_f64()),
            ),
        }
    }
}

/// Stores lanes of `W` as `T`s, rounding to nearest with ties to even.
///
/// # Safety
/// As many `T`s as there are lanes must be writable at `to`.
#[cfg_attr(optimised, inline(always))]
pub unsafe fn store_as<S: Simd, W: Lane, T: Lane>(simd: S, to: Ptr, vector: S::Vector) {
    // SAFETY: the caller's contract; each arm writes one `T` per lane.
    unsafe {
        match (W::TY, T::TY) {
            _ if T::TY == W::TY => simd.store::<T>(to, vector),
            (Ty::F32, Ty::F16) => simd.store_f16(to, vector),
            (Ty::F32, Ty::BF16) => simd.store_narrowed::<u16>(to, f32_to_bf16(simd, vector)),
            (Ty::F32, _) if size_of::<T>() < 4 => {
                let rounded = simd.apply::<f32>(Op::Add, vector, simd.splat(F32_ROUNDER));
                simd.store_narrowed::<T>(to, rounded);
            }
            _ => {
                for lane in 0..S::lanes::<W>() {
                    to.element::<T>(lane).write(T::from_f64(simd.lane::<W>(vector, lane).to_f64()));
                }
            }
        }
    }
}

/// As [`load_as`], for the first `lanes`, of which there must be one. The others are zero.
///
/// # Safety
/// That many `T`s must be readable at `from`.
#[cfg_attr(optimised, inline(always))]
pub unsafe fn load_lanes<S: Simd, T: Lane, W: Lane>(simd: S, from: Ptr, lanes: usize) -> S::Vector {
    // SAFETY: the caller's contract, and a vector has room for as many `T`s as it has lanes.
    unsafe {
        if S::BYTES == 0 || lanes == S::lanes::<W>() {
            return load_as::<S, T, W>(simd, from);
        }
        let first = simd.load_first(from, lanes * size_of::<T>());
        load_as::<S, T, W>(simd, Ptr::new(&first))
    }
}

/// As [`store_as`], for the first `lanes`, of which there must be one.
///
/// # Safety
/// That many `T`s must be writable at `to`.
#[cfg_attr(optimised, inline(always))]
pub unsafe fn store_lanes<S: Simd, W: Lane, T: Lane>(
    simd: S,
    to: Ptr,
    vector: S::Vector,
    lanes: usize,
) {
    // SAFETY: the caller's contract, and a vector has room for as many `T`s as it has lanes.
    unsafe {
        if S::BYTES == 0 || lanes == S::lanes::<W>() {
            return store_as::<S, W, T>(simd, to, vector);
        }
        let mut converted = vector;
        store_as::<S, W, T>(simd, Ptr::new(&raw mut converted), vector);
        simd.store_first(to, converted, lanes * size_of::<T>());
    }
}

#[inline(always)]
pub(super) fn is_nan<S: Simd>(simd: S, vector: S::Vector) -> S::Vector {
    simd.apply::<f32>(Op::Beats, vector, simd.splat(f32::INFINITY))
}

/// Leaves the `bf16` in the high half of each lane, unless the lane is a NaN with bits in its low half.
/// It rounds with integer operations, because AVX-512's instruction flushes subnormals.
#[inline(always)]
pub(super) fn round_to_bf16<S: Simd>(simd: S, vector: S::Vector) -> S::Vector {
    let is_odd = simd.bitwise(And, simd.shift(vector, -16), simd.splat(1u32));
    let nearly_half = simd.apply::<u32>(Op::Add, vector, simd.splat(0x7fffu32));
    simd.apply::<u32>(Op::Add, nearly_half, is_odd)
}

#[inline(always)]
fn f32_to_bf16<S: Simd>(simd: S, vector: S::Vector) -> S::Vector {
    simd.shift(simd.bitwise(Or, round_to_bf16(simd, vector), is_nan(simd, vector)), -16)
}

#[inline(always)]
pub(super) fn f16_to_f32<S: Simd>(simd: S, halves: S::Vector) -> S::Vector {
    let magnitude = simd.bitwise(And, halves, simd.splat(0x7fffu32));
    let sign = simd.shift(simd.bitwise(Xor, halves, magnitude), 16);
    // The exponents' biases differ by 112. Multiplying also normalises subnormals.
    let rebias = simd.splat(f32::from_bits((127 + 112) << 23));
    let finite = simd.apply::<f32>(Op::Mul, simd.shift(magnitude, SPARE_BITS), rebias);
    let is_special =
        simd.apply::<f32>(Op::Beats, finite, simd.splat(half::f16::MAX.to_f32_const()));
    let top_exponent = simd.bitwise(And, is_special, simd.splat(F32_EXPONENT));
    simd.bitwise(Or, simd.bitwise(Or, finite, top_exponent), sign)
}

#[inline(always)]
pub(super) fn f32_to_f16<S: Simd>(simd: S, vector: S::Vector) -> S::Vector {
    let (overflow, least_normal) = (simd.splat(65536f32), simd.splat(1f32 / 16384.0));
    let sign = simd.bitwise(And, vector, simd.splat(F32_SIGN));
    let magnitude = simd.bitwise(Xor, vector, sign);
    let magnitude =
        simd.select(simd.apply::<f32>(Op::Beats, magnitude, overflow), overflow, magnitude);
    let exponent = simd.bitwise(And, magnitude, simd.splat(F32_EXPONENT));
    let exponent = simd.apply::<f32>(Op::Max, exponent, least_normal);
    // Adding a number whose last place is the `f16`'s rounds, and leaves the mantissa in the low bits.
    let rounder = simd.apply::<u32>(Op::Add, exponent, simd.splat(SPARE_BITS << 23));
    let mantissa =
        simd.apply::<u32>(Op::Sub, simd.apply::<f32>(Op::Add, magnitude, rounder), rounder);
    let exponent = simd.shift(simd.apply::<u32>(Op::Sub, exponent, least_normal), -SPARE_BITS);
    let quiet_nan = simd.bitwise(And, is_nan(simd, vector), simd.splat(0x200u32));
    let extras = simd.bitwise(Or, quiet_nan, simd.shift(sign, -16));
    simd.bitwise(Or, simd.apply::<u32>(Op::Add, exponent, mantissa), extras)
}
