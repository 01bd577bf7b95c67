//! The four operations, on each kind of lane. Integers wrap, and dividing one by zero gives zero.

use core::marker::PhantomData;

use crate::kernels::simd::{Float, Integer, Lane, Simd, Vector};

/// An operation, as a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Add,
    Sub,
    Mul,
    Div,
}

/// An operation on lanes of `W`.
pub trait Binary<W: Lane> {
    fn apply<S: Simd>(a: Vector<S, W>, b: Vector<S, W>) -> Vector<S, W>;
}

macro_rules! operations {
    ($($name:ident for $bound:ident: $operator:tt;)*) => {$(
        pub struct $name;

        impl<W: $bound> Binary<W> for $name {
            #[inline(always)]
            fn apply<S: Simd>(a: Vector<S, W>, b: Vector<S, W>) -> Vector<S, W> {
                a $operator b
            }
        }
    )*};
}

operations! {
    Add for Lane: +;
    Sub for Lane: -;
    Mul for Lane: *;
    Div for Float: /;
}

/// Divides integers of up to 16 bits that are held in `f32` lanes.
#[cfg_attr(not(feature = "integers"), allow(dead_code))]
pub struct NarrowDiv;

impl Binary<f32> for NarrowDiv {
    #[inline(always)]
    fn apply<S: Simd>(a: Vector<S, f32>, b: Vector<S, f32>) -> Vector<S, f32> {
        let (quotient, rounder) = (a / b, Vector::splat(a.simd, f32::ROUNDER));
        let size = quotient ^ quotient.sign();
        // This is false of the infinity or the NaN that a zero divisor gives.
        let size = size & rounder.exceeds(size).expand();
        let nearest = size + rounder - rounder;
        (nearest - (nearest.exceeds(size).expand() & 1.0)) | quotient.sign()
    }
}

/// Divides integers of 32 or 64 bits, which no tier has an instruction for.
#[cfg_attr(not(feature = "integers"), allow(dead_code))]
pub struct WideDiv;

impl<W: Integer> Binary<W> for WideDiv {
    #[cfg_attr(optimised, inline(always))]
    fn apply<S: Simd>(a: Vector<S, W>, b: Vector<S, W>) -> Vector<S, W> {
        let [zero, one] = [Vector::splat(a.simd, W::zero()), Vector::splat(a.simd, W::one())];
        let (a, b) = (b.equals(zero).select(zero, a), b.equals(zero).select(one, b));
        Vector::lane_by_lane(
            a.simd,
            #[inline(always)]
            |lane| {
                let (a, b) = (a.lane(lane), b.lane(lane));
                if const { W::SIZE > 4 } {
                    // Only the least integer over -1 overflows, and it wraps to itself.
                    return a.checked_div(&b).unwrap_or(a);
                }
                // A float division truncates to the same quotient, and the compiler vectorises it.
                // SAFETY: the quotient is finite, and no larger than `a`.
                W::from_word(unsafe { (a.as_() / b.as_()).to_int_unchecked::<i64>() }.into())
            },
        )
    }
}

/// Applies `B` to lanes that hold `bf16`s. The even ones and the odd ones are two vectors of `f32`s,
/// so that no lane has to move.
#[cfg_attr(not(feature = "half"), allow(dead_code))]
pub struct OnBf16<B>(PhantomData<B>);

impl<B: Binary<f32>> Binary<u16> for OnBf16<B> {
    #[inline(always)]
    fn apply<S: Simd>(a: Vector<S, u16>, b: Vector<S, u16>) -> Vector<S, u16> {
        const HIGH: u32 = 0xffff_0000;
        let (a, b) = (a.cast::<u32>(), b.cast::<u32>());
        let low = rounded(B::apply((a << 16).cast(), (b << 16).cast()));
        let high = rounded(B::apply((a & HIGH).cast(), (b & HIGH).cast()));
        ((high & HIGH) | (low >> 16)).cast()
    }
}

#[cfg_attr(not(feature = "half"), allow(dead_code))]
#[inline(always)]
fn rounded<S: Simd>(floats: Vector<S, f32>) -> Vector<S, u32> {
    // Elsewhere a NaN may get a payload that neither operand had, and round to a number.
    if cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
        floats.round_to_bf16()
    } else {
        floats.round_to_bf16() | floats.is_nan().expand().cast()
    }
}
