//! One element whose dtype is a run-time value.

use core::fmt;

use half::{bf16, f16};

use super::{DType, Element};
use crate::error::{Result, ensure};

/// One element of any dtype, such as [`Pad`](crate::Pad)'s fill value.
///
/// Two scalars are equal if they have the same dtype and the same bits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Scalar {
    dtype: DType,
    bits: u64,
}

impl Scalar {
    /// The element of `dtype` whose bits are the low end of `bits`. For a bool, any non-zero byte
    /// is `true`.
    pub fn from_bits(dtype: DType, bits: u64) -> Self {
        let bits = bits & (u64::MAX >> (64 - 8 * dtype.size()));
        Self { dtype, bits: if dtype == DType::Bool { bits.min(1) } else { bits } }
    }

    /// The element's bits, zero-extended.
    pub fn to_bits(self) -> u64 {
        self.bits
    }

    /// The element's dtype.
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// The element, if `T` is its type.
    pub fn get<T: Element>(self) -> Option<T> {
        (self.dtype == T::DTYPE).then(|| T::from_word(self.bits))
    }

    /// The nearest `f64`.
    pub fn to_f64(self) -> f64 {
        match self.dtype {
            DType::F16 => f16::from_bits(self.bits as u16).to_f64(),
            DType::BF16 => bf16::from_bits(self.bits as u16).to_f64(),
            DType::F32 => widen(self.bits as u32),
            DType::F64 => f64::from_bits(self.bits),
            _ => self.to_integer() as f64,
        }
    }

    /// The same value in another dtype: rounded once for a float, exact for an integer or a bool.
    ///
    /// # Errors
    /// If `dtype` is not a float and cannot hold the value.
    pub fn cast(self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype {
            return Ok(self);
        }
        if dtype.is_float() {
            return Ok(self.to_float(dtype));
        }
        let (value, (least, greatest)) = (self.to_integer(), dtype.integer_range());
        let fits = value as f64 == self.to_f64() && (least..=greatest).contains(&value);
        ensure!(fits, Argument, "{dtype} cannot hold {self:?}");
        Ok(Self::wrapped(dtype, value))
    }

    /// The value, truncated if it is a float.
    pub(crate) fn to_integer(self) -> i128 {
        let unused = 64 - 8 * self.dtype.size();
        match self.dtype {
            float if float.is_float() => self.to_f64() as i128,
            signed if signed.integer_range().0 < 0 => {
                ((self.bits << unused) as i64 >> unused).into()
            }
            _ => self.bits.into(),
        }
    }

    /// The nearest value of a float dtype, after one rounding.
    pub(crate) fn to_float(self, dtype: DType) -> Self {
        // A step that rounds to an odd number leaves the next to round as if it were the only one.
        let to_odd = |bits: u64, is_past: bool| (bits - u64::from(is_past)) | 1;
        let mut wide = self.to_f64();
        if !self.dtype.is_float() && dtype != DType::F64 && wide as i128 != self.to_integer() {
            wide = f64::from_bits(to_odd(
                wide.to_bits(),
                (wide as i128).abs() > self.to_integer().abs(),
            ));
        }
        let single = narrow(wide).to_bits();
        if dtype.size() == 2 && widen(single) != wide && !wide.is_nan() {
            wide = widen(to_odd(single.into(), widen(single).abs() > wide.abs()) as u32);
        }
        Self::rounded(dtype, wide)
    }

    /// `value` in a float dtype. The 16-bit floats are reached through `f32`, their working type.
    pub(crate) fn rounded(dtype: DType, value: f64) -> Self {
        match dtype {
            DType::F16 => f16::from_f32(narrow(value)).into(),
            DType::BF16 => bf16::from_f32(narrow(value)).into(),
            DType::F32 => narrow(value).into(),
            _ => value.into(),
        }
    }

    /// The low bits of `value` in an integer dtype.
    pub(crate) fn wrapped(dtype: DType, value: i128) -> Self {
        Self::from_bits(dtype, value as u64)
    }
}

/// The last place of a subnormal `f32`.
const LEAST_F32: f64 = f32::MIN_POSITIVE as f64 * f32::EPSILON as f64;
const F32_SIGN: u32 = 1 << 31;

/// An `f32` as an `f64`, even if the host flushes subnormals.
fn widen(bits: u32) -> f64 {
    match bits & !F32_SIGN {
        subnormal @ ..0x80_0000 if bits == subnormal => f64::from(subnormal) * LEAST_F32,
        subnormal @ ..0x80_0000 => f64::from(subnormal) * -LEAST_F32,
        _ => f32::from_bits(bits).into(),
    }
}

/// The nearest `f32`, even if the host flushes subnormals.
fn narrow(value: f64) -> f32 {
    if value.abs() < f32::MIN_POSITIVE.into() {
        // In this sum the last place is that of the result.
        let places = (value.abs() + LEAST_F32 / f64::EPSILON).to_bits() as u32;
        f32::from_bits(places | if value.is_sign_negative() { F32_SIGN } else { 0 })
    } else {
        value as f32
    }
}

impl<T: Element> From<T> for Scalar {
    fn from(value: T) -> Self {
        Self { dtype: T::DTYPE, bits: value.to_word() }
    }
}

impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.dtype.is_float() {
            write!(f, "{:?}_{}", self.to_f64(), self.dtype)
        } else {
            write!(f, "{}_{}", self.to_integer(), self.dtype)
        }
    }
}
