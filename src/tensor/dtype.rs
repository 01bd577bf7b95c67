//! The Rust types of elements.

use core::fmt;

use half::{bf16, f16};

use crate::kernels::DType;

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
