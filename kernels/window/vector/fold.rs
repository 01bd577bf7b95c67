//! The ways to fold taps into one.

pub use crate::kernels::loops::fold::{Fold, Max, Sum};
use crate::kernels::simd::{Float, Simd, Vector};

/// A fold, as a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Statistic {
    Sum,
    Max,
    /// The maximum of [keys](super::argmax), which the first pass makes.
    ArgMax,
}

/// The sum of floats, over a divisor.
pub struct Mean;

impl<W: Float> Fold<W> for Mean {
    const ROUNDS: bool = true;

    #[inline(always)]
    fn scale<S: Simd>(total: Vector<S, W>, factor: Vector<S, W>, divides: bool) -> Vector<S, W> {
        if divides { total / factor } else { total * factor }
    }
}

/// The maximum of half floats, on their bits. `INFINITY` has those of the positive one.
///
/// As integers, the positive floats are in order, and the negative ones in reverse order.
#[cfg_attr(not(feature = "half"), allow(dead_code))]
pub struct HalfMax<const INFINITY: i16>;

#[cfg_attr(not(feature = "half"), allow(dead_code))]
impl<const INFINITY: i16> HalfMax<INFINITY> {
    /// From the greatest and the least as signed integers, and the greatest as unsigned ones.
    #[inline(always)]
    fn choose<S: Simd>(
        greatest: Vector<S, i16>,
        least: Vector<S, i16>,
        last: Vector<S, u16>,
    ) -> Vector<S, i16> {
        // A positive NaN is the greatest by itself, and a negative one is the last.
        let first_nan = Vector::splat(last.simd, Self::empty() as u16 + 1);
        let has_nan = last.max(first_nan).equals(last).expand().cast::<i16>();
        Vector::splat(last.simd, 0).exceeds(greatest).select(least, greatest) | has_nan
    }
}

impl<const INFINITY: i16> Fold<i16> for HalfMax<INFINITY> {
    const IS_IDEMPOTENT: bool = true;

    #[inline(always)]
    fn empty() -> i16 {
        INFINITY | i16::MIN
    }

    #[inline(always)]
    fn identity() -> i16 {
        Self::empty()
    }

    #[inline(always)]
    fn two<S: Simd>(a: Vector<S, i16>, b: Vector<S, i16>) -> Vector<S, i16> {
        Self::choose(a.max(b), a.min(b), a.cast().max(b.cast()))
    }

    #[inline(always)]
    fn three<S: Simd>(a: Vector<S, i16>, b: Vector<S, i16>, c: Vector<S, i16>) -> Vector<S, i16> {
        Self::choose(a.max(b).max(c), a.min(b).min(c), a.cast().max(b.cast()).max(c.cast()))
    }
}
