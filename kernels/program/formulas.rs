//! The kernels' side of the table of elementwise operators: each row's formulas, and how to find their kernels.

#![allow(dead_code, reason = "a feature may drop every kernel of a formula")]

use core::marker::PhantomData;

use super::{Lookup, entries};
use crate::kernels::loops::formula::{Formula, MAX_ARITY};
use crate::kernels::math::*;
use crate::kernels::simd::{Direction::*, Element, Float, Integer, Lane, Simd, Vector};

/// How to compute the gradient of one operand.
pub struct Gradient {
    pub operand: usize,
    /// `None` if it is the result's gradient as it stands.
    pub kernel: Option<Lookup>,
    /// Places in the list of the result's gradient, the operands, the attributes and zero.
    pub arguments: &'static [usize],
}

const fn position(name: &str, names: &[&str]) -> usize {
    let mut place = 0;
    while !name.as_bytes().eq_ignore_ascii_case(names[place].as_bytes()) {
        place += 1;
    }
    place
}

/// An operator's later operands are often scalars. That is worth a loop if its formula is short, and commonly used so.
const fn scalars<T: Element>(dtypes: &str, arity: usize) -> usize {
    match dtypes.as_bytes() {
        b"Functions" | b"Powers" | b"Compared" => 0,
        b"Division" if !T::IS_FLOAT => 0,
        _ => arity - 1,
    }
}

/// `F` of the two in the other order. A row with just this as its body shares the loops of `F`.
#[inline(always)]
fn mirror<F: Formula<W>, S: Simd, W: Lane>(a: Vector<S, W>, b: Vector<S, W>) -> Vector<S, W> {
    F::apply([b, a, a, a, a, a])
}

/// Defines a formula, if it has a body. That may name the result's element `T`, the lanes `W` and the tier `S`.
macro_rules! formula {
    ($name:ident in $bound:ident($($input:ident),*), $scalars:expr) => {};
    ($name:ident in $bound:ident($($input:ident),+) = $body:expr, $scalars:expr) => {
        pub struct $name<T>(PhantomData<T>);

        impl<T: Element, W: $bound> Formula<W> for $name<T> {
            const ARITY: usize = [$(stringify!($input)),+].len();
            const SCALARS: usize = $scalars;

            #[inline(always)]
            fn apply<S: Simd>(inputs: [Vector<S, W>; MAX_ARITY]) -> Vector<S, W> {
                let [$($input,)+ ..] = inputs;
                $body
            }
        }
    };
}

macro_rules! gradient {
    ($names:ident, $operand:ident: grad) => {
        Gradient { operand: position(stringify!($operand), $names) - 1, kernel: None, arguments: &[0] }
    };
    ($names:ident, $operand:ident: $formula:ident($($argument:ident),+)) => {
        Gradient {
            kernel: Some(paste::paste!(entries::[<$formula:snake _kernel>])),
            arguments: &[$(position(stringify!($argument), $names)),+],
            ..gradient!($names, $operand: grad)
        }
    };
}

macro_rules! row {
    ($(#[$doc:meta])* $op:ident as $name:ident($($operand:ident: $role:ident),+ $(; $attribute:ident = $default:literal)*)
        -> $result:ident { for $dtypes:ident in $bound:ident: $body:expr }
        $({ $($of:ident: $formula:ident $(($($argument:ident),+))? $(= $gradient:expr)?;)+ })?
    ) => {
        formula!($op in $bound($($operand),+ $(, $attribute)*) = $body, scalars::<T>(stringify!($dtypes), <Self as Formula<W>>::ARITY));
        $($(formula!($formula in Float($($($argument),+)?) $(= $gradient)?, 0);)+)?

        impl $op<()> {
            pub const KERNEL: Lookup = paste::paste!(entries::[<$op:snake _kernel>]);
            pub const GRADIENTS: &[Gradient] = {
                const NAMES: &[&str] = &["grad", $(stringify!($operand),)+ $(stringify!($attribute),)* "zero"];
                &[$($(gradient!(NAMES, $of: $formula $(($($argument),+))?)),+)?]
            };
        }
    };
}

for_each_elementwise!(row);

macro_rules! step {
    ($(#[$doc:meta])* $name:ident($($input:ident),+ $(; $($scalar:ident),+)?) for $dtypes:ident in $bound:ident: $body:expr) => {
        formula!($name in $bound($($input),+ $($(, $scalar)+)?) = $body, 0 $($(+ [stringify!($scalar)].len())+)?);

        impl $name<()> {
            pub const KERNEL: Lookup = paste::paste!(entries::[<$name:snake _kernel>]);
        }
    };
}

for_each_step!(step);

/// [`Quantize`], for a row that has one scale.
pub struct QuantizeByInverse<T>(PhantomData<T>);

impl<T: Element> Formula<f32> for QuantizeByInverse<T> {
    const ARITY: usize = 3;
    const SCALARS: usize = 2;

    #[inline(always)]
    fn apply<S: Simd>([x, scale, zero_point, ..]: [Vector<S, f32>; MAX_ARITY]) -> Vector<S, f32> {
        quantize_by_inverse::<T, S>([x, scale, zero_point])
    }
}

/// Applies `F` to lanes that hold `bf16`s. The even ones and the odd ones are two vectors of `f32`s, so that no
/// lane has to move.
pub struct OnBf16<F>(PhantomData<F>);

impl<F: Formula<f32>> Formula<u16> for OnBf16<F> {
    const ARITY: usize = {
        assert!(F::ARITY <= 2);
        F::ARITY
    };

    #[inline(always)]
    fn apply<S: Simd>([a, b, ..]: [Vector<S, u16>; MAX_ARITY]) -> Vector<S, u16> {
        const HIGH: u32 = 0xffff_0000;
        let (a, b) = (a.cast::<u32>(), b.cast::<u32>());
        let (low, high) = (Self::on_floats(a << 16, b << 16), Self::on_floats(a & HIGH, b & HIGH));
        ((high & HIGH) | (low >> 16)).cast()
    }
}

impl<F: Formula<f32>> OnBf16<F> {
    #[inline(always)]
    fn on_floats<S: Simd>(a: Vector<S, u32>, b: Vector<S, u32>) -> Vector<S, u32> {
        let floats = F::apply([a.cast(), b.cast(), b.cast(), b.cast(), b.cast(), b.cast()]);
        // Elsewhere a NaN may get a payload that neither operand had, and round to a number.
        if cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
            floats.round_to_bf16()
        } else {
            floats.round_to_bf16() | floats.is_nan().expand().cast()
        }
    }
}
