//! Element types, as values and as Rust types.

use core::fmt;

use half::{bf16, f16};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum DType {
    /// `bool`, which is moved but never computed on.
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
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&alloc::format!("{self:?}").to_ascii_lowercase())
    }
}

/// A Rust type that a tensor can hold. The trait is sealed.
#[expect(private_bounds, reason = "seals the trait, and keeps the methods behind it private")]
pub trait Element: Copy + Default + PartialEq + fmt::Debug + Send + Sync + 'static + Bits {
    /// This type as a value.
    const DTYPE: DType;
}

/// Stands for the element type of a view whose dtype is known only at run time.
#[derive(Clone, Copy, Debug)]
pub enum Dynamic {}

/// An element's bits, in the low end of a word.
pub(super) trait Bits {
    fn to_word(self) -> u64;
    fn from_word(word: u64) -> Self;
}

macro_rules! elements {
    ($($dtype:ident: $element:ty as $bits:ty),*) => {$(
        impl Element for $element {
            const DTYPE: DType = DType::$dtype;
        }

        impl Bits for $element {
            fn to_word(self) -> u64 {
                bytemuck::cast::<Self, $bits>(self).into()
            }

            fn from_word(word: u64) -> Self {
                bytemuck::checked::cast(word as $bits)
            }
        }
    )*};
}

elements!(
    Bool: bool as u8, U8: u8 as u8, I8: i8 as u8, U16: u16 as u16, I16: i16 as u16,
    U32: u32 as u32, I32: i32 as u32, U64: u64 as u64, I64: i64 as u64,
    F16: f16 as u16, BF16: bf16 as u16, F32: f32 as u32, F64: f64 as u64
);
