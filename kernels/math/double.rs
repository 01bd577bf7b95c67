//! Functions of one `f64`. They come from `libm`, so that every target gives the same bits.

use core::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

pub use libm::{cos, erf, exp, exp as exp_of_negative, log, sin, tanh};
use libm::{erfc, fma};

/// A number, and what it lacks. A tail that falls steeply needs more of its argument than one `f64` has.
type Extended = (f64, f64);

fn product((a, a_rest): Extended, (b, b_rest): Extended) -> Extended {
    (a * b, fma(a, b, -(a * b)) + (a * b_rest + a_rest * b))
}

fn sum((a, a_rest): Extended, (b, b_rest): Extended) -> Extended {
    let of_b = a + b - a;
    (a + b, (a - (a + b - of_b)) + (b - of_b) + a_rest + b_rest)
}

/// `numerator / (1 + exp(-x))`.
fn logistic(numerator: f64, (x, rest): Extended) -> f64 {
    if x < -700.0 {
        // In halves, since the exponential alone may be subnormal.
        let half = exp(x / 2.0);
        return fma(numerator, rest, numerator) * half * half;
    }
    let odds = exp(-x);
    numerator / (1.0 + (odds - odds * rest))
}

/// Further from zero than this, each function here is a straight line.
const FAR: f64 = 1000.0;

pub fn sigmoid(x: f64) -> f64 {
    logistic(1.0, (x.clamp(-FAR, FAR), 0.0))
}

pub fn silu(x: f64) -> f64 {
    logistic(x.clamp(-FAR, f64::INFINITY), (x.clamp(-FAR, FAR), 0.0))
}

pub fn sigmoid_slope(x: f64) -> f64 {
    let odds = exp(-x.abs());
    odds / ((1.0 + odds) * (1.0 + odds))
}

/// Twice the normal distribution.
fn twice_normal(x: f64) -> f64 {
    let (z, rest) = product((-x.clamp(-FAR, FAR), 0.0), (FRAC_1_SQRT_2, -4.833646656726457e-17));
    erfc(z) - rest * FRAC_2_SQRT_PI * exp(-z * z)
}

pub fn gelu(x: f64) -> f64 {
    x.clamp(-FAR, f64::INFINITY) / 2.0 * twice_normal(x)
}

pub fn gelu_slope(x: f64) -> f64 {
    let x = x.clamp(-FAR, FAR);
    (twice_normal(x) + x * FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * exp(-x * x / 2.0)) / 2.0
}

/// The tanh form is `x * sigmoid(x * (LINEAR + CUBIC * x * x))`.
const LINEAR: Extended = (1.5957691216057308, -9.96930880911092e-17);
const CUBIC: Extended = (0.07135481627260025, -6.175149918155315e-19);

fn logit(x: f64) -> Extended {
    let x = (x.clamp(-FAR, FAR), 0.0);
    product(x, sum(LINEAR, product(CUBIC, product(x, x))))
}

pub fn gelu_tanh(x: f64) -> f64 {
    logistic(x.clamp(-FAR, f64::INFINITY), logit(x))
}

pub fn gelu_tanh_slope(x: f64) -> f64 {
    let x = x.clamp(-FAR, FAR);
    logistic(1.0, logit(x)) + x * sigmoid_slope(logit(x).0) * (LINEAR.0 + 3.0 * CUBIC.0 * x * x)
}
