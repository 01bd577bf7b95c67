//! What one lane of a vector holds, and the plain Rust that defines each operation on it.

use bytemuck::Pod;
use half::{bf16, f16};

/// A lane type, as a value.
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
        }
    }

    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// The least value of the type.
    pub const fn lowest(self) -> f64 {
        match self {
            Self::U8 | Self::U16 | Self::U32 | Self::U64 => 0.0,
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => {
                -((1u64 << (8 * self.size() - 1)) as f64)
            }
            _ => f64::NEG_INFINITY,
        }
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
            Self::F16 => f16::from_f64(value).to_word(),
            Self::BF16 => bf16::from_f64(value).to_word(),
            Self::F32 => (value as f32).to_word(),
            Self::F64 => value.to_word(),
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

/// An operation on two lanes. Integers wrap, and dividing one by zero gives zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Add,
    Sub,
    Mul,
    Div,
    /// The greater, the right one if they are equal, and a NaN if either is one.
    Max,
    /// All ones if the left is greater, or is the only NaN. Else all zeros.
    Beats,
}

impl Op {
    /// Undoes `as u8`, since an enum cannot be a const parameter.
    pub const fn from_code(code: u8) -> Self {
        [Self::Add, Self::Sub, Self::Mul, Self::Div, Self::Max, Self::Beats][code as usize]
    }
}

/// An operation on the bits of two vectors.
#[derive(Clone, Copy, Debug)]
pub enum Bitwise {
    And,
    Or,
    Xor,
}

pub trait Lane: Pod + PartialOrd {
    const TY: Ty;

    fn to_word(self) -> u64;
    fn from_word(word: u64) -> Self;
    fn to_f64(self) -> f64;
    /// Rounds to nearest, ties to even. An integer type must be able to hold the result.
    fn from_f64(value: f64) -> Self;
    fn apply(op: Op, a: Self, b: Self) -> Self;

    #[inline(always)]
    fn beats(self, other: Self) -> bool {
        let is_nan = |value: Self| value.partial_cmp(&value).is_none();
        self > other || (is_nan(self) && !is_nan(other))
    }
}

/// Adding this leaves a number below 2^51 rounded to an integer, in the low bits of the sum.
const F64_ROUNDER: f64 = (3u64 << 51) as f64;

#[inline(always)]
fn mask<T: Lane>(set: bool) -> T {
    T::from_word(if set { u64::MAX } else { 0 })
}

macro_rules! lane {
    ($ty:ident: $lane:ty as $bits:ty, $to_f64:expr, $from_f64:expr, |$a:ident, $b:ident| $arithmetic:expr) => {
        impl Lane for $lane {
            const TY: Ty = Ty::$ty;

            #[inline(always)]
            fn to_word(self) -> u64 {
                bytemuck::cast::<Self, $bits>(self).into()
            }

            #[inline(always)]
            fn from_word(word: u64) -> Self {
                bytemuck::cast(word as $bits)
            }

            #[inline(always)]
            fn to_f64(self) -> f64 {
                $to_f64(self)
            }

            #[inline(always)]
            fn from_f64(value: f64) -> Self {
                $from_f64(value)
            }

            #[cfg_attr(optimised, inline(always))]
            fn apply(op: Op, $a: Self, $b: Self) -> Self {
                let (add, sub, mul, div) = $arithmetic;
                match op {
                    Op::Add => add(),
                    Op::Sub => sub(),
                    Op::Mul => mul(),
                    Op::Div => div(),
                    Op::Max if $a.beats($b) => $a,
                    Op::Max => $b,
                    Op::Beats => mask($a.beats($b)),
                }
            }
        }
    };
}

macro_rules! integer_lanes {
    ($($ty:ident: $lane:ty as $bits:ty),*) => {$(
        lane!(
            $ty: $lane as $bits,
            |lane| lane as f64,
            |value: f64| Self::from_word((value + F64_ROUNDER).to_bits()),
            |a, b| (|| a.wrapping_add(b), || a.wrapping_sub(b), || a.wrapping_mul(b), || {
                let (a, b) = (a * Self::from(b != 0), b | Self::from(b == 0));
                // A float division truncates to the same quotient, and vectorises.
                // SAFETY: the quotient is finite, and no larger than `a`.
                unsafe {
                    match size_of::<Self>() {
                        ..=4 => (a as f64 / b as f64).to_int_unchecked::<i64>() as Self,
                        _ => a.wrapping_div(b),
                    }
                }
            })
        );
    )*};
}

macro_rules! float_lanes {
    ($($ty:ident: $lane:ty as $bits:ty, $from_f64:expr;)*) => {$(
        lane!($ty: $lane as $bits, f64::from, $from_f64, |a, b| (|| a + b, || a - b, || a * b, || a / b));
    )*};
}

integer_lanes!(
    U8: u8 as u8, I8: i8 as u8, U16: u16 as u16, I16: i16 as u16,
    U32: u32 as u32, I32: i32 as u32, U64: u64 as u64, I64: i64 as u64
);

float_lanes! {
    F16: f16 as u16, |value| f16::from_f32(value as f32);
    BF16: bf16 as u16, |value| bf16::from_f32(value as f32);
    F32: f32 as u32, |value| value as f32;
    F64: f64 as u64, |value| value;
}
