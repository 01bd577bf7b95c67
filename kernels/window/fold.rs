//! The ways to fold taps into one.

use crate::kernels::simd::{Float, Integer, Lane, Simd, Vector};

/// A fold, as a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Statistic {
    Sum,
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
