//! The operators in the crate's table of elementwise operators.

use oplane::{Backward, Forward, Signature};
use paste::paste;
use pyo3::prelude::*;

use super::export;
use super::optional::{clip, clip_backward, dequantize, gelu, gelu_backward, quantize};
use crate::args::{Arg, List, Optional, flag};
use crate::array::array;
use crate::call::{Call, Returned, shape_of};
use crate::operands::{Named, operands};

pub fn forward<'py>(
    op: &impl Forward,
    given: &[Named<'_, 'py>],
    out: Optional<'_, 'py>,
    dtype: Optional<'_, 'py>,
    order: &str,
) -> Returned<'py> {
    let call = Call::new(out, dtype, order)?;
    call.forward(op, &operands(op.signature(), given, &call)?)
}

/// The gradient of each operand that is data, and that `is_wanted` by its number.
pub fn backward<'py>(
    op: impl Forward,
    grad: Arg<'_, 'py>,
    given: &[Named<'_, 'py>],
    is_wanted: &dyn Fn(usize) -> bool,
    out: Optional<'_, 'py>,
    accumulate: bool,
) -> Returned<'py> {
    let (op, grad) = (Backward::new(op), array(grad, "grad")?);
    let signature: &Signature = op.forward().signature();
    let mut inputs = operands(signature, given, &Call::gradient(Some(grad.as_any()), false))?;
    let wanted: List<_> = (0..inputs.len())
        .filter(|&input| op.has_gradient_of(input) && is_wanted(input))
        .map(|input| (input, shape_of(&inputs[input])))
        .collect();
    inputs.insert(0, grad);
    Call::gradient(out, accumulate).some_gradients(op, &inputs, &wanted)
}

macro_rules! backward_function {
    ($op:ident $name:ident $operands:tt $attributes:tt) => {};
    ($op:ident $name:ident($($operand:ident)+) [$($attribute:ident = $default:tt)*] $gradients:tt) => {paste! {
        #[doc = "The gradients of ``" $name "``, from that of its result."]
        ///
        /// Each is summed over the axes on which its operand was broadcast. Several are a tuple, and
        /// so is their ``out``, in which ``None`` skips a gradient.
        #[pyfunction]
        #[pyo3(signature = (grad, $($operand,)+ $($attribute=$default,)* *, out=None, accumulate=false))]
        fn [<$name _backward>]<'py>(
            grad: Arg<'_, 'py>,
            $($operand: Arg<'_, 'py>,)+
            $($attribute: f64,)*
            out: Optional<'_, 'py>,
            #[pyo3(from_py_with = flag)] accumulate: bool,
        ) -> Returned<'py> {
            backward(oplane::$op { $($attribute),* }, grad, &[$(($operand, stringify!($operand))),+], &|_| true, out, accumulate)
        }
    }};
}

macro_rules! row {
    // These have arguments that a row cannot describe, and are in `optional.rs`.
    ($(#[$doc:meta])* Gelu $($rest:tt)+) => {};
    ($(#[$doc:meta])* Clip $($rest:tt)+) => {};
    ($(#[$doc:meta])* Quantize $($rest:tt)+) => {};
    ($(#[$doc:meta])* Dequantize $($rest:tt)+) => {};
    ($(#[doc = $doc:literal])* $op:ident as $name:ident($($operand:ident: $role:ident),+ $(; $attribute:ident = $default:tt)*)
        -> $result:ident $formula:tt $($gradients:tt)?
    ) => {
        $(#[doc = $doc])*
        ///
        /// Elementwise: operands broadcast by NumPy's rules, and a Python number takes the arrays'
        /// dtype. ``out`` may be an operand, which costs no copy.
        #[pyfunction]
        #[pyo3(signature = ($($operand,)+ $($attribute=$default,)* *, out=None, dtype=None, order="C"))]
        fn $name<'py>($($operand: Arg<'_, 'py>,)+ $($attribute: f64,)* out: Optional<'_, 'py>, dtype: Optional<'_, 'py>, order: &str) -> Returned<'py> {
            forward(&oplane::$op { $($attribute),* }, &[$(($operand, stringify!($operand))),+], out, dtype, order)
        }

        backward_function!($op $name($($operand)+) [$($attribute = $default)*] $($gradients)?);
    };
}

oplane::for_each_elementwise!(row);

pub fn add_functions(module: &Bound<'_, PyModule>) -> PyResult<()> {
    macro_rules! add_row {
        ($(#[$doc:meta])* $op:ident as $name:ident $operands:tt -> $result:ident $formula:tt $({ $($gradients:tt)+ })?) => {
            export(module, wrap_pyfunction!($name, module)?)?;
            add_row!($name $({ $($gradients)+ })?);
        };
        ($name:ident) => {};
        ($name:ident $gradients:tt) => {
            paste!(module.add_function(wrap_pyfunction!([<$name _backward>], module)?)?);
        };
    }
    oplane::for_each_elementwise!(add_row);
    Ok(())
}
