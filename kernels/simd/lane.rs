//! What memory and the lanes of a vector hold.

use core::fmt::Debug;

use bytemuck::Pod;
use half::{bf16, f16};
use num_traits::float::FloatCore;
use num_traits::{AsPrimitive, Bounded, Num, PrimInt};

/// An element type, as a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ty {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    /// Only in buffers, and only the scalar tier computes with it.
    I128,
    F16,
    BF16,
    F32,
    F64,
}

impl Ty {
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::BF16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
            Self::I128 => 16,
        }
    }

    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    #[inline]
    pub const fn is_unsigned(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// A word full of elements with the bits `element`, so that its address is that of one.
    pub fn pattern(self, element: u64) -> u64 {
        let element = element & (u64::MAX >> (64 - 8 * self.size()));
        (0..8).step_by(self.size()).fold(0, |word, byte| word | element << (8 * byte))
    }

    /// The [`Self::pattern`] of a value that the type can hold, or round.
    #[inline]
    pub fn pattern_of(self, value: f64) -> u64 {
        self.pattern(match self {
            Self::F16 => f16::from_f64(value).to_bits().into(),
            Self::BF16 => bf16::from_f64(value).to_bits().into(),
            Self::F32 => (value as f32).to_bits().into(),
            Self::F64 => value.to_bits(),
            _ => value as i64 as u64,
        })
    }

    /// The type that arithmetic on this one is done in.
    #[inline]
    pub const fn working(self) -> Self {
        if matches!(self, Self::F16 | Self::BF16) { Self::F32 } else { self }
    }

    /// The type that arithmetic from `self` to another type `output` is done in.
    pub fn working_with(self, output: Self) -> Self {
        if self == Self::F64 { self } else { output.working() }
    }
}

/// What memory holds.
pub trait Element: Pod {
    const TY: Ty;
    /// [`Self::TY`] as an integer. The compiler builds only the arm of a `match` that this chooses,
    /// where for an enum it would build them all and then drop the rest.
    const ID: u8 = Self::TY as u8;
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

macro_rules! elements {
    ($($element:ident as $bits:ty),*) => {$(
        impl Element for $element {
            const TY: Ty = paste::paste!(Ty::[<$element:upper>]);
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
