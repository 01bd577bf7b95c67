//! Exact means of integers, from float arithmetic where that is provably enough.

use crate::kernels::elementwise::Nudge;
use crate::kernels::simd::Ty;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    HalfAway,
    HalfEven,
    TowardZero,
    Down,
}

impl Rounding {
    /// The narrowest float type that gives exact means of `source`s, and how to round them.
    ///
    /// A quotient by at most `divisor` is a whole, a half, or at least `1 / (2 * divisor)` from both.
    /// On a grid twice as fine, these cases stay apart as long as the error of the float arithmetic,
    /// which rounds `roundings` times, is under half a step.
    pub fn in_floats(self, source: Ty, divisor: u64, roundings: u64) -> Option<(Ty, Nudge)> {
        let bits_for = |count: u64| count.next_power_of_two().ilog2();
        let grid_bits = bits_for(divisor) + 2;
        let needed = 8 * source.size() as u32 + grid_bits + bits_for(roundings.max(2));
        let (work, mantissa) =
            [(Ty::F32, 23), (Ty::F64, 52)].into_iter().find(|&(_, bits)| needed <= bits)?;
        let half_step = 0.5 / (1u64 << grid_bits) as f64;
        let (upward, outward) = match self {
            Self::HalfAway => (0.0, half_step),
            Self::HalfEven => (0.0, 0.0),
            Self::TowardZero => (0.0, half_step - 0.5),
            Self::Down => (half_step - 0.5, 0.0),
        };
        Some((work, Nudge { snap: 1.5 * (1u64 << (mantissa - grid_bits)) as f64, upward, outward }))
    }

    pub fn divide(self, sum: i128, divisor: u64) -> i128 {
        let (magnitude, divisor) = (sum.unsigned_abs(), u128::from(divisor));
        let (whole, rest) = (magnitude / divisor, magnitude % divisor);
        let grows = match self {
            Self::HalfAway => 2 * rest >= divisor,
            Self::HalfEven => 2 * rest + whole % 2 > divisor,
            Self::TowardZero => false,
            Self::Down => sum < 0 && rest > 0,
        };
        (whole + u128::from(grows)) as i128 * sum.signum()
    }
}
