//! The values that tensors are filled with.

use oplane::{DType, Scalar};

use super::Random;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Values {
    /// Finite floats of like size, and integers of any size.
    Ordinary,
    /// A few small values, which makes ties, zero divisors and exact halves.
    Few,
    /// Ordinary, but one in `one_in` is NaN, infinite, a zero, subnormal or an integer's extreme.
    Special { one_in: u64, subnormals: bool },
    /// Any bits, so that float arithmetic overflows and underflows.
    Bits,
    /// Only the least and the greatest integers, whose sums overflow first.
    Extremes,
    /// Indices into an axis of this length, from either end.
    Indices(u64),
}

impl Values {
    pub fn draw(self, dtype: DType, random: &mut Random) -> u64 {
        let (word, bits) = (random.word(), 8 * dtype.size() as u32);
        let (sign, selector) = (1u64 << (bits - 1), (word >> 40) as usize);
        let float = |value: f64| Scalar::from(value).cast(dtype).unwrap().to_bits();
        match self {
            _ if dtype == DType::Bool => word & 1,
            Self::Indices(len) => (word % (2 * len)).wrapping_sub(len),
            Self::Few if dtype.is_float() => float((word % 7) as f64 - 3.0),
            Self::Few => (word % 7).wrapping_sub(3),
            Self::Extremes if !dtype.is_float() => {
                let signed = matches!(dtype, DType::I8 | DType::I16 | DType::I32 | DType::I64);
                let greatest = if signed { sign - 1 } else { u64::MAX };
                if word % 64 == 0 { !greatest } else { greatest }
            }
            Self::Special { one_in, subnormals } if word % one_in == 0 => {
                if !dtype.is_float() {
                    return [0, 1, u64::MAX, sign, sign - 1, sign + 1][selector % 6];
                }
                let infinity = float(f64::INFINITY);
                let fraction = (random.word() % (1 << infinity.trailing_zeros())).max(1);
                let magnitudes = [0, infinity, infinity | fraction, fraction, 1];
                magnitudes[selector % if subnormals { 5 } else { 3 }] | random.word() & sign
            }
            Self::Bits => word,
            _ if dtype.is_float() => float((word as i64 >> 10) as f64 / (1u64 << 51) as f64),
            // Shifting gives quotients that are not all 0 or 1.
            _ => (random.word() as i64 >> (64 - bits + selector as u32 % bits)) as u64,
        }
    }
}
