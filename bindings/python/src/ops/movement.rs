//! The operators that move elements: Transpose, Concat, Split, Pad and Cast.

use numpy::PyUntypedArrayMethods;
use oplane::{Backward, Cast, Concat, Pad, PadMode, Split, Transpose};
use pyo3::{prelude::*, types::PyTuple};

use crate::args::{
    self, Arg, List, Optional, choice, collect, each, flag, integer, integers, is_sequence, number,
    pad_widths,
};
use crate::array::{Array, array, arrays};
use crate::call::{Call, Returned, Returns, output_shapes, shape_of};
use crate::dtype::{descr_for, native};
use crate::error::{raise, wrong_value};
use crate::operands::{holding, is_number};

/// Reorders the axes: axis ``i`` of the result is axis ``perm[i]`` of ``x``.
///
/// No ``perm`` reverses them. Unlike NumPy's, the result is a copy and not a view.
#[pyfunction]
#[pyo3(signature = (x, perm=None, *, out=None, dtype=None, order="C"))]
pub fn transpose<'py>(
    x: Arg<'_, 'py>,
    perm: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    dtype: Optional<'_, 'py>,
    order: &str,
) -> Returned<'py> {
    Call::new(out, dtype, order)?.forward(&transpose_op(perm)?, &[array(x, "x")?])
}

/// The gradient of ``transpose(x, perm)``.
#[pyfunction]
#[pyo3(signature = (grad, perm=None, *, out=None, accumulate=false))]
pub fn transpose_backward<'py>(
    grad: Arg<'_, 'py>,
    perm: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    #[pyo3(from_py_with = flag)] accumulate: bool,
) -> Returned<'py> {
    let (op, grad) = (transpose_op(perm)?, array(grad, "grad")?);
    let mut shape = shape_of(&grad);
    for (axis, &len) in op.permutation(shape.len()).map_err(raise)?.into_iter().zip(grad.shape()) {
        shape[axis] = len;
    }
    Call::gradient(out, accumulate).backward(&Backward::new(op), &[grad], &[shape])
}

fn transpose_op(perm: Optional<'_, '_>) -> PyResult<Transpose> {
    perm.map_or(Ok(Transpose::reversed()), |perm| integers(perm, "perm").map(Transpose::new))
}

/// Joins a sequence of arrays along ``axis``.
///
/// They share a dtype, a rank and the length of every other axis, even where one is empty.
#[pyfunction]
#[pyo3(signature = (xs, axis=0, *, out=None, dtype=None, order="C"))]
pub fn concat<'py>(
    xs: Arg<'_, 'py>,
    #[pyo3(from_py_with = args::axis)] axis: isize,
    out: Optional<'_, 'py>,
    dtype: Optional<'_, 'py>,
    order: &str,
) -> Returned<'py> {
    Call::new(out, dtype, order)?.forward(&Concat::new(axis), &at_least_one(xs, "xs")?)
}

/// The gradients of ``concat(xs, axis)``, one for each of ``input_shapes``.
///
/// ``out`` is a tuple or a list with one array per input.
#[pyfunction]
#[pyo3(signature = (grad, input_shapes, axis=0, *, out=None, accumulate=false))]
pub fn concat_backward<'py>(
    grad: Arg<'_, 'py>,
    input_shapes: Arg<'_, 'py>,
    #[pyo3(from_py_with = args::axis)] axis: isize,
    out: Optional<'_, 'py>,
    #[pyo3(from_py_with = flag)] accumulate: bool,
) -> Returned<'py> {
    let shapes = each(input_shapes, "input_shapes", |shape| integers(shape, "input_shapes"))?;
    let call = Call::gradient(out, accumulate).returning(Returns::Arrays);
    call.backward(&Backward::new(Concat::new(axis)), &[array(grad, "grad")?], &shapes)
}

/// Cuts ``x`` along ``axis`` into a tuple of copies.
///
/// ``sizes`` gives the length of each part (not the indices to cut at). An integer ``n`` asks for
/// ``n`` parts of ``ceil(length / n)`` each, while the axis lasts. ``out`` is a tuple or a list
/// with one array per part.
#[pyfunction]
#[pyo3(signature = (x, sizes, axis=0, *, out=None, dtype=None, order="C"))]
pub fn split<'py>(
    x: Arg<'_, 'py>,
    sizes: Arg<'_, 'py>,
    #[pyo3(from_py_with = args::axis)] axis: isize,
    out: Optional<'_, 'py>,
    dtype: Optional<'_, 'py>,
    order: &str,
) -> Returned<'py> {
    let op = match is_sequence(sizes) {
        true => Split::new(axis, integers(sizes, "sizes")?),
        false => Split::even(axis, integer(sizes, "sizes")?),
    };
    Call::new(out, dtype, order)?.returning(Returns::Arrays).forward(&op, &[array(x, "x")?])
}

/// The gradient of ``split(x, sizes, axis)``, from the gradient of each part.
///
/// ``None`` stands for the zeros of an unused part. Its length comes from ``sizes``, or from ``out``
/// if it is the only one.
#[pyfunction]
#[pyo3(signature = (grads, axis=0, *, sizes=None, out=None, accumulate=false))]
pub fn split_backward<'py>(
    grads: Arg<'_, 'py>,
    #[pyo3(from_py_with = args::axis)] axis: isize,
    sizes: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    #[pyo3(from_py_with = flag)] accumulate: bool,
) -> Returned<'py> {
    let mut grads = grads.clone();
    if sizes.is_some() || each(&grads, "grads", |grad| Ok(grad.is_none()))?.contains(&true) {
        grads = grads
            .py()
            .import("oplane._composed")?
            .call_method1("with_zeros", (&grads, axis, sizes, out))?;
    }
    let (join, grads) = (Concat::new(axis), at_least_one(&grads, "grads")?);
    let shape = List::from_vec(output_shapes(&join, &grads)?.remove(0));
    let joined = join.axis(shape.len()).map_err(raise)?;
    let sizes: List<_> = collect(grads.iter().map(|grad| Ok(grad.shape()[joined])))?;
    Call::gradient(out, accumulate).backward(
        &Backward::new(Split::new(axis, sizes)),
        &grads,
        &[shape],
    )
}

fn at_least_one<'py>(object: Arg<'_, 'py>, name: &str) -> PyResult<List<Array<'py>>> {
    let arrays = arrays(object, name)?;
    if arrays.is_empty() { Err(wrong_value(name, "no arrays", "at least one")) } else { Ok(arrays) }
}

/// Pads each axis by its ``(before, after)`` pair in ``pads``. A negative amount crops first.
///
/// As in ``numpy.pad``, one pair or one amount serves every axis, and ``mode`` is "constant", "edge",
/// "reflect", "symmetric" or "wrap". The constant ``value`` is one number, or one for each index of the
/// result's last axis. It is rounded to a float output, and must be exact in any other.
#[pyfunction]
#[pyo3(signature = (x, pads, mode="constant", value=None, *, out=None, dtype=None, order="C"))]
#[pyo3(text_signature = "(x, pads, mode='constant', value=0, *, out=None, dtype=None, order='C')")]
pub fn pad<'py>(
    x: Arg<'_, 'py>,
    pads: Arg<'_, 'py>,
    mode: &str,
    value: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    dtype: Optional<'_, 'py>,
    order: &str,
) -> Returned<'py> {
    let (py, input) = (x.py(), array(x, "x")?);
    let (op, borders) = pad_op(pads, mode, input.ndim())?;
    let call = Call::new(out, dtype, order)?.taking(borders);
    match value {
        Some(channels) if is_sequence(channels) && op.pad_mode() == PadMode::Constant => {
            let shapes = output_shapes(&op, std::slice::from_ref(&input))?;
            let result = call.lone_output(&input, &shapes[0])?;
            let descr = match &result {
                Some(result) => native(result.dtype()),
                None => dtype.map_or_else(|| native(input.dtype()), descr_for),
            }?;
            let fill = if is_number(channels) {
                holding(channels, "value", descr.clone())?.into_any()
            } else {
                channels.clone()
            };
            let amounts = PyTuple::new(py, op.amounts(input.ndim()).map_err(raise)?)?;
            let written = out.cloned().or(result.map(Bound::into_any));
            py.import("oplane._composed")?
                .call_method1("pad_channels", (x, fill, amounts, descr, written))
        }
        Some(value) if !is_sequence(value) => {
            call.forward(&op.value(number(value, "value")?), &[input])
        }
        _ => call.forward(&op, &[input]),
    }
}

/// The gradient of ``pad(x, pads, mode)``, for an ``x`` of shape ``input_shape``.
#[pyfunction]
#[pyo3(signature = (grad, input_shape, pads, mode="constant", *, out=None, accumulate=false))]
pub fn pad_backward<'py>(
    grad: Arg<'_, 'py>,
    input_shape: Arg<'_, 'py>,
    pads: Arg<'_, 'py>,
    mode: &str,
    out: Optional<'_, 'py>,
    #[pyo3(from_py_with = flag)] accumulate: bool,
) -> Returned<'py> {
    let shape = integers(input_shape, "input_shape")?;
    let (op, borders) = pad_op(pads, mode, shape.len())?;
    Call::gradient(out, accumulate).taking(borders).backward(
        &Backward::new(op),
        &[array(grad, "grad")?],
        &[shape],
    )
}

/// The operator, and how many faces, edges and corners it may have to copy.
fn pad_op(pads: Arg<'_, '_>, mode: &str, rank: usize) -> PyResult<(Pad, usize)> {
    const MODES: &[(&str, PadMode)] = &[
        ("constant", PadMode::Constant),
        ("edge", PadMode::Edge),
        ("reflect", PadMode::Reflect),
        ("symmetric", PadMode::Symmetric),
        ("wrap", PadMode::Wrap),
    ];
    let (pads, mode) = (pad_widths(pads, rank)?, choice(mode, "mode", MODES)?);
    let pieces =
        pads.iter().map(|&(before, after)| 1 + usize::from(before > 0) + usize::from(after > 0));
    let borders = pieces.fold(1, usize::saturating_mul) - 1;
    Ok((Pad::new(pads).mode(mode), borders))
}

/// Converts each element to the output's dtype, rounding floats to nearest with ties to even.
///
/// With one dtype on both sides it copies the bits.
#[pyfunction]
#[pyo3(signature = (x, dtype=None, *, out=None, order="C"))]
pub fn cast<'py>(
    x: Arg<'_, 'py>,
    dtype: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    order: &str,
) -> Returned<'py> {
    Call::new(out, dtype, order)?.forward(&Cast, &[array(x, "x")?])
}

/// The gradient of ``cast(x, ...)``, for an ``x`` of the float dtype ``dtype``, or else ``out``'s.
#[pyfunction]
#[pyo3(signature = (grad, dtype=None, *, out=None, accumulate=false))]
pub fn cast_backward<'py>(
    grad: Arg<'_, 'py>,
    dtype: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    #[pyo3(from_py_with = flag)] accumulate: bool,
) -> Returned<'py> {
    let grad = array(grad, "grad")?;
    let shape = shape_of(&grad);
    Call { dtype, ..Call::gradient(out, accumulate) }.backward(
        &Backward::new(Cast),
        &[grad],
        &[shape],
    )
}
