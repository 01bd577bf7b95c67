//! Arithmetic that no tier has instructions for, by way of `f32`.

use super::Bitwise::{And, Or, Xor};
use super::convert::{F32_ROUNDER, F32_SIGN, is_nan, round_to_bf16};
use super::{Lane, Op, Simd, Ty};

/// Applies `op` to `T`s that are held in lanes of `W`. Integers in `f32` lanes can only be divided.
#[cfg_attr(optimised, inline(always))]
pub fn arithmetic<S: Simd, T: Lane, W: Lane>(
    simd: S,
    op: Op,
    a: S::Vector,
    b: S::Vector,
) -> S::Vector {
    if const { matches!(W::TY, Ty::BF16) } {
        on_bf16(simd, op, a, b)
    } else if const { W::TY.is_float() && !T::TY.is_float() } {
        whole_quotient(simd, a, b)
    } else {
        simd.apply::<W>(op, a, b)
    }
}

/// Takes the even lanes and the odd ones as two vectors of `f32`s, so that no lane has to move.
#[inline(always)]
fn on_bf16<S: Simd>(simd: S, op: Op, a: S::Vector, b: S::Vector) -> S::Vector {
    /// Elsewhere a NaN may get a payload that neither operand had.
    const KEEPS_PAYLOADS: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));
    let high = simd.splat(0xffff_0000u32);
    let mut halves = [
        simd.apply::<f32>(op, simd.shift(a, 16), simd.shift(b, 16)),
        simd.apply::<f32>(op, simd.bitwise(And, a, high), simd.bitwise(And, b, high)),
    ];
    for half in &mut halves {
        let nans = if KEEPS_PAYLOADS { simd.splat(0u32) } else { is_nan(simd, *half) };
        *half = simd.bitwise(Or, round_to_bf16(simd, *half), nans);
    }
    simd.select(high, halves[1], simd.shift(halves[0], -16))
}

/// Truncates the quotient of two integers of up to 16 bits, or gives zero if the divisor is zero.
#[inline(always)]
fn whole_quotient<S: Simd>(simd: S, a: S::Vector, b: S::Vector) -> S::Vector {
    let (quotient, rounder) = (simd.apply::<f32>(Op::Div, a, b), simd.splat(F32_ROUNDER));
    let sign = simd.bitwise(And, quotient, simd.splat(F32_SIGN));
    let size = simd.bitwise(Xor, quotient, sign);
    let size = simd.bitwise(And, size, simd.apply::<f32>(Op::Beats, rounder, size));
    let nearest = simd.apply::<f32>(Op::Sub, simd.apply::<f32>(Op::Add, size, rounder), rounder);
    let excess = simd.bitwise(And, simd.apply::<f32>(Op::Beats, nearest, size), simd.splat(1f32));
    simd.bitwise(Or, simd.apply::<f32>(Op::Sub, nearest, excess), sign)
}
