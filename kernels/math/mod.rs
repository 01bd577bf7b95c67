//! Functions of vectors, each written once for every tier.

#![allow(dead_code, reason = "a feature may drop every kernel that uses one")]

mod coefficients;
mod double;
mod integer;
mod power;
mod single;

pub use integer::{Rounding, divide, quantize, quantize_by_inverse, rounded, wide_mean};
pub use power::{power, power_base_slope, power_exponent_slope};

use crate::kernels::simd::{Element, Float, Simd, Vector};

/// Each has a form for `f32`, and one for `f64`.
macro_rules! functions {
    ($($name:ident),+) => {$(
        #[inline(always)]
        pub fn $name<S: Simd, W: Float>(x: Vector<S, W>) -> Vector<S, W> {
            if const { W::ID == f32::ID } {
                single::$name(x.cast()).cast()
            } else {
                double::$name(x.cast()).cast()
            }
        }
    )+};
}

functions!(exp, exp_of_negative, log, sin, cos, tanh, erf, sigmoid, sigmoid_slope, silu);
functions!(gelu, gelu_slope, gelu_tanh, gelu_tanh_slope);
