//! Element types, as values.

use core::fmt;

use half::{bf16, f16};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum DType {
    /// `bool`, which is one byte.
    Bool,
    /// `u8`.
    U8,
    /// `i8`.
    I8,
    /// `u16`.
    U16,
    /// `i16`.
    I16,
    /// `u32`.
    U32,
    /// `i32`.
    I32,
    /// `u64`.
    U64,
    /// `i64`.
    I64,
    /// IEEE 754 half precision: [`struct@f16`].
    F16,
    /// The upper half of an `f32`: [`bf16`].
    BF16,
    /// `f32`.
    F32,
    /// `f64`.
    F64,
}

impl DType {
    /// Every dtype.
    pub const ALL: &[Self] = {
        use DType::*;
        &[Bool, U8, I8, U16, I16, U32, I32, U64, I64, F16, BF16, F32, F64]
    };

    /// The bytes in one element, which is also the alignment that a view needs.
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::BF16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    /// Whether this is one of the four floating-point dtypes.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// The least and the greatest value of a dtype that is not a float.
    pub(crate) const fn integer_range(self) -> (i128, i128) {
        let bits = 8 * self.size();
        match self {
            Self::Bool => (0, 1),
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => {
                (-(1 << (bits - 1)), (1 << (bits - 1)) - 1)
            }
            _ => (0, (1 << bits) - 1),
        }
    }

    /// The unsigned integer of the same size.
    pub(crate) const fn unsigned(self) -> Self {
        [Self::U8, Self::U16, Self::U32, Self::U64][self.size().ilog2() as usize]
    }

    /// Whether a cast between the two changes no bit.
    #[inline]
    pub(crate) fn shares_bits_with(self, other: Self) -> bool {
        let is_integer = |dtype: Self| !dtype.is_float() && dtype != Self::Bool;
        self == other || (is_integer(self) && is_integer(other) && self.size() == other.size())
    }

    /// The dtype that arithmetic on this one is done in.
    #[inline]
    pub(crate) const fn working(self) -> Self {
        if matches!(self, Self::F16 | Self::BF16) { Self::F32 } else { self }
    }

    /// A word full of elements with the bits `element`, so that its address is that of one.
    #[inline]
    pub(crate) fn pattern(self, element: u64) -> u64 {
        let element = element & (u64::MAX >> (64 - 8 * self.size()));
        element
            * [u64::MAX / 0xff, u64::MAX / 0xffff, u64::MAX / 0xffff_ffff, 1]
                [self.size().ilog2() as usize]
    }

    /// The [`Self::pattern`] of a value that the dtype can hold, or round.
    #[inline]
    pub(crate) fn pattern_of(self, value: f64) -> u64 {
        self.pattern(match self {
            Self::F16 => f16::from_f64(value).to_bits().into(),
            Self::BF16 => bf16::from_f64(value).to_bits().into(),
            Self::F32 => (value as f32).to_bits().into(),
            Self::F64 => value.to_bits(),
            _ => value as i64 as u64,
        })
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&alloc::format!("{self:?}").to_ascii_lowercase())
    }
}
