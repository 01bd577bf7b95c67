//! What memory and the lanes of a vector hold.

use core::fmt::Debug;

use bytemuck::Pod;
use half::{bf16, f16};
use num_traits::float::FloatCore;
use num_traits::{AsPrimitive, Bounded, Num, PrimInt};

/// What memory holds.
pub trait Element: Pod {
    /// Tells the types apart. The compiler builds only the arm of a `match` that an integer chooses, where
    /// for an enum it would build them all and then drop the rest.
    const ID: u8;
    const IS_FLOAT: bool = matches!(Self::ID, f16::ID | bf16::ID | f32::ID | f64::ID);
    const IS_UNSIGNED: bool = matches!(Self::ID, u8::ID | u16::ID | u32::ID | u64::ID);
    const SIZE: usize = size_of::<Self>();
    /// The lane with the same bits. Only the half floats are not lanes themselves.
    type Bits: Lane;
}

/// What a vector holds. Integers wrap.
pub trait Lane: Element + Debug + PartialOrd + Num + Bounded + AsPrimitive<f64> {
    /// No value is less.
    fn lowest() -> Self;
    /// Adding it changes no bit: -0 for floats.
    fn additive_identity() -> Self;

    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;

    /// The bits, with the sign extended if it is an integer's.
    fn to_word(self) -> i128;
    /// The lane with the low bits of `word`.
    fn from_word(word: i128) -> Self;
    /// As `as` converts.
    fn from_f64(value: f64) -> Self;
}

/// `f32` and `f64`.
pub trait Float: Lane + FloatCore {
    /// The signed integer of the same width.
    type Int: Integer;
    /// Adding this rounds a number of up to a third of its size to an integer, and leaves that in the
    /// low bits of the sum.
    const ROUNDER: Self;
}

pub trait Integer: Lane + PrimInt {}

impl Float for f32 {
    type Int = i32;
    const ROUNDER: Self = (3 << 22) as Self;
}

impl Float for f64 {
    type Int = i64;
    const ROUNDER: Self = (3u64 << 51) as Self;
}

#[rustfmt::skip]
enum Id { U8, I8, U16, I16, U32, I32, U64, I64, I128, F16, BF16, F32, F64 }

macro_rules! elements {
    ($($element:ident as $bits:ty),*) => {$(
        impl Element for $element {
            const ID: u8 = paste::paste!(Id::[<$element:upper>]) as u8;
            type Bits = $bits;
        }
    )*};
}

macro_rules! lane {
    ($lane:ident as $word:ty: $lowest:expr, $zero:expr, $plus:path, $minus:path, $times:path) => {
        elements!($lane as $lane);

        impl Lane for $lane {
            #[inline(always)]
            fn lowest() -> Self {
                $lowest
            }

            #[inline(always)]
            fn additive_identity() -> Self {
                $zero
            }

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            #[inline(always)]
            fn minus(self, other: Self) -> Self {
                $minus(self, other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }

            #[inline(always)]
            fn to_word(self) -> i128 {
                bytemuck::must_cast::<Self, $word>(self).as_()
            }

            #[inline(always)]
            fn from_word(word: i128) -> Self {
                bytemuck::must_cast::<$word, Self>(word.as_())
            }

            #[inline(always)]
            fn from_f64(value: f64) -> Self {
                value.as_()
            }
        }
    };
}

macro_rules! integers {
    ($($lane:ident),*) => {$(
        lane!($lane as $lane: Bounded::min_value(), 0, Self::wrapping_add, Self::wrapping_sub, Self::wrapping_mul);
        impl Integer for $lane {}
    )*};
}

macro_rules! floats {
    ($($lane:ident as $word:ty),*) => {$(
        lane!($lane as $word: FloatCore::neg_infinity(), FloatCore::neg_zero(), core::ops::Add::add, core::ops::Sub::sub, core::ops::Mul::mul);
    )*};
}

elements!(f16 as u16, bf16 as u16);
integers!(u8, i8, u16, i16, u32, i32, u64, i64, i128);
floats!(f32 as u32, f64 as u64);
