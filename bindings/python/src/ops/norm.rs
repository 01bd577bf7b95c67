//! Softmax and the norms.

#![allow(clippy::too_many_arguments, reason = "they are Python's")]

use oplane::{Backward, Forward, GroupNorm, LayerNorm, LogSoftmax, RmsNorm, Softmax};
use pyo3::prelude::*;

use super::elementwise::{backward, forward};
use crate::args::{self, Arg, List, Optional, flag, integer};
use crate::array::array;
use crate::call::{Call, Returned, shape_of};
use crate::operands::{Named, is_number};

macro_rules! softmax {
    ($op:ident, $name:ident, $backward:ident, $summary:literal) => {
        #[doc = $summary]
        ///
        /// ``out`` may be ``x``, which costs no copy.
        #[pyfunction]
        #[pyo3(signature = (x, axis=-1, *, out=None, dtype=None, order="C"), text_signature = "(x, axis=-1, *, out=None, dtype=None, order='C')")]
        pub fn $name<'py>(x: Arg<'_, 'py>, #[pyo3(from_py_with = args::axis)] axis: isize, out: Optional<'_, 'py>, dtype: Optional<'_, 'py>, order: &str) -> Returned<'py> {
            Call::new(out, dtype, order)?.forward(&$op::new(axis), &[array(x, "x")?])
        }

        #[doc = concat!("The gradient of ``", stringify!($name), "``, from that of its result and the result ``y``.")]
        #[pyfunction]
        #[pyo3(signature = (grad, y, axis=-1, *, out=None, accumulate=false), text_signature = "(grad, y, axis=-1, *, out=None, accumulate=False)")]
        pub fn $backward<'py>(
            grad: Arg<'_, 'py>,
            y: Arg<'_, 'py>,
            #[pyo3(from_py_with = args::axis)] axis: isize,
            out: Optional<'_, 'py>,
            #[pyo3(from_py_with = flag)] accumulate: bool,
        ) -> Returned<'py> {
            let inputs = [array(grad, "grad")?, array(y, "y")?];
            Call::gradient(out, accumulate).backward(&Backward::new($op::new(axis)), &inputs, &[shape_of(&inputs[1])])
        }
    };
}

softmax!(
    Softmax,
    softmax,
    softmax_backward,
    "``exp(x) / sum(exp(x))`` along an axis, which never overflows."
);
softmax!(
    LogSoftmax,
    log_softmax,
    log_softmax_backward,
    "``x - log(sum(exp(x)))`` along an axis, which never overflows."
);

fn given<'a, 'py>(
    x: Arg<'a, 'py>,
    weight: Optional<'a, 'py>,
    bias: Optional<'a, 'py>,
) -> List<Named<'a, 'py>> {
    [Some(x), weight, bias]
        .into_iter()
        .zip(["x", "weight", "bias"])
        .filter_map(|(operand, name)| Some((operand?, name)))
        .collect()
}

/// Numbers have no gradient.
fn norm_backward<'py>(
    op: impl Forward,
    grad: Arg<'_, 'py>,
    given: &[Named<'_, 'py>],
    out: Optional<'_, 'py>,
    accumulate: bool,
) -> Returned<'py> {
    backward(op, grad, given, &|input| !is_number(given[input].0), out, accumulate)
}

fn last_axis() -> List<isize> {
    List::from_slice(&[-1])
}

fn group_count(groups: Arg<'_, '_>) -> PyResult<usize> {
    integer(groups, "groups")
}

/// ``(x - mean) / sqrt(variance + eps) * weight + bias``, over one axis or several.
///
/// The weight and the bias broadcast to ``x``. ``out`` may be ``x``, which costs no copy.
#[pyfunction]
#[pyo3(signature = (x, weight=None, bias=None, axis=last_axis(), eps=1e-5, *, out=None, dtype=None, order="C"))]
#[pyo3(
    text_signature = "(x, weight=None, bias=None, axis=-1, eps=1e-5, *, out=None, dtype=None, order='C')"
)]
pub fn layer_norm<'py>(
    x: Arg<'_, 'py>,
    weight: Optional<'_, 'py>,
    bias: Optional<'_, 'py>,
    #[pyo3(from_py_with = args::axes)] axis: List<isize>,
    eps: f64,
    out: Optional<'_, 'py>,
    dtype: Optional<'_, 'py>,
    order: &str,
) -> Returned<'py> {
    let given = given(x, weight, bias);
    forward(
        &LayerNorm::new(axis).epsilon(eps).affine(weight.is_some(), bias.is_some()),
        &given,
        out,
        dtype,
        order,
    )
}

/// The gradient of ``layer_norm`` for ``x``, or a tuple that also has that of each array after it.
///
/// In a tuple ``out``, ``None`` skips a gradient.
#[pyfunction]
#[pyo3(signature = (grad, x, weight=None, bias=None, axis=last_axis(), eps=1e-5, *, out=None, accumulate=false))]
#[pyo3(
    text_signature = "(grad, x, weight=None, bias=None, axis=-1, eps=1e-5, *, out=None, accumulate=False)"
)]
pub fn layer_norm_backward<'py>(
    grad: Arg<'_, 'py>,
    x: Arg<'_, 'py>,
    weight: Optional<'_, 'py>,
    bias: Optional<'_, 'py>,
    #[pyo3(from_py_with = args::axes)] axis: List<isize>,
    eps: f64,
    out: Optional<'_, 'py>,
    #[pyo3(from_py_with = flag)] accumulate: bool,
) -> Returned<'py> {
    norm_backward(
        LayerNorm::new(axis).epsilon(eps).affine(weight.is_some(), bias.is_some()),
        grad,
        &given(x, weight, bias),
        out,
        accumulate,
    )
}

/// ``x / sqrt(mean(x * x) + eps) * weight``, over one axis or several.
///
/// The weight broadcasts to ``x``. ``out`` may be ``x``, which costs no copy.
#[pyfunction]
#[pyo3(signature = (x, weight=None, axis=last_axis(), eps=1e-5, *, out=None, dtype=None, order="C"))]
#[pyo3(text_signature = "(x, weight=None, axis=-1, eps=1e-5, *, out=None, dtype=None, order='C')")]
pub fn rms_norm<'py>(
    x: Arg<'_, 'py>,
    weight: Optional<'_, 'py>,
    #[pyo3(from_py_with = args::axes)] axis: List<isize>,
    eps: f64,
    out: Optional<'_, 'py>,
    dtype: Optional<'_, 'py>,
    order: &str,
) -> Returned<'py> {
    let given = given(x, weight, None);
    forward(
        &RmsNorm::new(axis).epsilon(eps).affine(weight.is_some(), false),
        &given,
        out,
        dtype,
        order,
    )
}

/// The gradient of ``rms_norm`` for ``x``, or a tuple that also has that of each array after it.
///
/// In a tuple ``out``, ``None`` skips a gradient.
#[pyfunction]
#[pyo3(signature = (grad, x, weight=None, axis=last_axis(), eps=1e-5, *, out=None, accumulate=false))]
#[pyo3(text_signature = "(grad, x, weight=None, axis=-1, eps=1e-5, *, out=None, accumulate=False)")]
pub fn rms_norm_backward<'py>(
    grad: Arg<'_, 'py>,
    x: Arg<'_, 'py>,
    weight: Optional<'_, 'py>,
    #[pyo3(from_py_with = args::axes)] axis: List<isize>,
    eps: f64,
    out: Optional<'_, 'py>,
    #[pyo3(from_py_with = flag)] accumulate: bool,
) -> Returned<'py> {
    norm_backward(
        RmsNorm::new(axis).epsilon(eps).affine(weight.is_some(), false),
        grad,
        &given(x, weight, None),
        out,
        accumulate,
    )
}

/// ``layer_norm`` over each group of channels of each sample, with all its positions.
///
/// The weight and the bias have one value for each channel. ``out`` may be ``x``.
#[pyfunction]
#[pyo3(signature = (x, weight=None, bias=None, *, groups, eps=1e-5, channels_last=false, out=None, dtype=None, order="C"))]
pub fn group_norm<'py>(
    x: Arg<'_, 'py>,
    weight: Optional<'_, 'py>,
    bias: Optional<'_, 'py>,
    #[pyo3(from_py_with = group_count)] groups: usize,
    eps: f64,
    #[pyo3(from_py_with = flag)] channels_last: bool,
    out: Optional<'_, 'py>,
    dtype: Optional<'_, 'py>,
    order: &str,
) -> Returned<'py> {
    let given = given(x, weight, bias);
    forward(
        &GroupNorm::new(groups)
            .channels_last(channels_last)
            .epsilon(eps)
            .affine(weight.is_some(), bias.is_some()),
        &given,
        out,
        dtype,
        order,
    )
}

/// The gradient of ``group_norm`` for ``x``, or a tuple that also has that of each array after it.
///
/// In a tuple ``out``, ``None`` skips a gradient.
#[pyfunction]
#[pyo3(signature = (grad, x, weight=None, bias=None, *, groups, eps=1e-5, channels_last=false, out=None, accumulate=false))]
pub fn group_norm_backward<'py>(
    grad: Arg<'_, 'py>,
    x: Arg<'_, 'py>,
    weight: Optional<'_, 'py>,
    bias: Optional<'_, 'py>,
    #[pyo3(from_py_with = group_count)] groups: usize,
    eps: f64,
    #[pyo3(from_py_with = flag)] channels_last: bool,
    out: Optional<'_, 'py>,
    #[pyo3(from_py_with = flag)] accumulate: bool,
) -> Returned<'py> {
    norm_backward(
        GroupNorm::new(groups)
            .channels_last(channels_last)
            .epsilon(eps)
            .affine(weight.is_some(), bias.is_some()),
        grad,
        &given(x, weight, bias),
        out,
        accumulate,
    )
}
