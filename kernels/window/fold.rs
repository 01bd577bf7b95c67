//! The ways to fold taps into one.

use crate::kernels::simd::{Float, Integer, Lane, Simd, Vector};

/// A fold, as a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Statistic {
    Sum,
    /// A sum whose first pass multiplies each tap by a weight.
    WeightedSum,
    Max,
    /// The maximum of [keys](super::argmax), which the first pass makes.
    ArgMax,
}

/// A way to fold lanes of `W`. The order of the operands never matters to a result's value, but it
/// does to its rounding, and to the sign of a zero.
pub trait Fold<W: Lane> {
    /// Whether a tap may be folded in twice.
    const IS_IDEMPOTENT: bool = false;

    /// What a window with no taps gives.
    #[inline(always)]
    fn empty() -> W {
        W::zero()
    }

    /// Folding it in changes no bit.
    #[inline(always)]
    fn identity() -> W {
        W::additive_identity()
    }

    #[inline(always)]
    fn two<S: Simd>(a: Vector<S, W>, b: Vector<S, W>) -> Vector<S, W> {
        a + b
    }

    #[inline(always)]
    fn three<S: Simd>(a: Vector<S, W>, b: Vector<S, W>, c: Vector<S, W>) -> Vector<S, W> {
        a + b + c
    }

    /// Multiplies a mean's sum by `factor`, or divides it.
    #[inline(always)]
    fn scale<S: Simd>(total: Vector<S, W>, _factor: Vector<S, W>, _divides: bool) -> Vector<S, W> {
        total
    }
}

/// The exact sum of integers, which is divided later.
#[cfg_attr(not(feature = "integers"), allow(dead_code))]
pub struct Sum;

impl<W: Integer> Fold<W> for Sum {}

/// The sum of floats, over a divisor.
pub struct Mean;

impl<W: Float> Fold<W> for Mean {
    #[inline(always)]
    fn scale<S: Simd>(total: Vector<S, W>, factor: Vector<S, W>, divides: bool) -> Vector<S, W> {
        if divides { total / factor } else { total * factor }
    }
}

pub struct Max;

impl<W: Lane> Fold<W> for Max {
    const IS_IDEMPOTENT: bool = true;

    #[inline(always)]
    fn empty() -> W {
        W::lowest()
    }

    #[inline(always)]
    fn identity() -> W {
        W::lowest()
    }

    #[inline(always)]
    fn two<S: Simd>(a: Vector<S, W>, b: Vector<S, W>) -> Vector<S, W> {
        a.maximum(b)
    }

    #[inline(always)]
    fn three<S: Simd>(a: Vector<S, W>, b: Vector<S, W>, c: Vector<S, W>) -> Vector<S, W> {
        a.maximum_of_three(b, c)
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
