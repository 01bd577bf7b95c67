//! The ways to fold many values into one.

use crate::kernels::simd::{Lane, Simd, Vector};

/// A way to fold lanes of `W`. The order of the operands never matters to a result's value, but it
/// does to its rounding, and to the sign of a zero.
pub trait Fold<W: Lane> {
    /// Whether it is a maximum, into which a value may be folded twice.
    const IS_IDEMPOTENT: bool = false;
    /// Whether it is a mean of floats, whose sum may be rounded.
    const ROUNDS: bool = false;
    /// Whether each step must look for a NaN, to keep it.
    const TESTS_FOR_NAN: bool = false;

    /// What no values give.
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

pub struct Sum;

impl<W: Lane> Fold<W> for Sum {}

pub struct Max;

impl<W: Lane> Fold<W> for Max {
    const IS_IDEMPOTENT: bool = true;
    const TESTS_FOR_NAN: bool = true;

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

/// A maximum that may miss a NaN, for those who meet it anyway.
#[cfg_attr(not(feature = "normalize"), allow(dead_code))]
pub struct MaxOfNumbers;

impl<W: Lane> Fold<W> for MaxOfNumbers {
    const IS_IDEMPOTENT: bool = true;

    #[inline(always)]
    fn identity() -> W {
        W::lowest()
    }

    #[inline(always)]
    fn two<S: Simd>(a: Vector<S, W>, b: Vector<S, W>) -> Vector<S, W> {
        a.max(b)
    }

    #[inline(always)]
    fn three<S: Simd>(a: Vector<S, W>, b: Vector<S, W>, c: Vector<S, W>) -> Vector<S, W> {
        a.max(b).max(c)
    }
}
