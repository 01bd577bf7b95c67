//! Average and maximum pooling.
#![expect(clippy::too_many_arguments, reason = "they are the Python functions' parameters")]

use numpy::PyUntypedArrayMethods;
use oplane::{AdaptiveAvgPool, AdaptiveMaxPool, AdaptivePool, AvgPool, MaxPool, Pool};
use oplane::{AutoPad, Backward, DType, Forward, IndexOrder};
use pyo3::exceptions::PyTypeError;
use pyo3::{prelude::*, types::PyString};

use crate::args::{self, Arg, Optional, choice, flag, integers, per_axis, window_pads};
use crate::array::{Array, array, spatial_axes};
use crate::call::{Call, Returned, Returns, shape_of};
use crate::dtype::dtype_of;
use crate::remembered::Remembered;

/// The mean of each window, over the 1 to 4 axes that ``kernel`` has lengths for.
///
/// ``x`` is ``(batch, channels, *pooled)``, or ``(batch, *pooled, channels)`` with
/// ``channels_last``. One integer serves every pooled axis. ``strides`` and ``dilations`` default to
/// 1. ``pads`` has an amount or a ``(before, after)`` pair per pooled axis, or is "same_upper" or
/// "same_lower". ``ceil_mode`` rounds the number of windows up, and ``count_include_pad`` counts the
/// padding in each divisor. The ``rounding`` of an integer mean is "half_away_from_zero" by default,
/// or "half_to_even", "toward_zero" or "down".
#[pyfunction]
#[pyo3(signature = (
    x, kernel, strides=None, pads=None, dilations=None, ceil_mode=false, count_include_pad=false,
    channels_last=false, *, rounding="half_away_from_zero", out=None, dtype=None, order="C"
))]
pub fn avg_pool<'py>(
    x: Arg<'_, 'py>,
    kernel: Arg<'_, 'py>,
    strides: Optional<'_, 'py>,
    pads: Optional<'_, 'py>,
    dilations: Optional<'_, 'py>,
    #[pyo3(from_py_with = flag)] ceil_mode: bool,
    #[pyo3(from_py_with = flag)] count_include_pad: bool,
    #[pyo3(from_py_with = flag)] channels_last: bool,
    rounding: &str,
    out: Optional<'_, 'py>,
    dtype: Optional<'_, 'py>,
    order: &str,
) -> Returned<'py> {
    let x = array(x, "x")?;
    let (op, taps): (AvgPool, _) =
        windows(&x, kernel, strides, pads, dilations, ceil_mode, channels_last)?;
    Call::new(out, dtype, order)?.taking(taps).forward_planned(
        &op.count_include_pad(count_include_pad).rounding(args::rounding(rounding)?),
        &[x],
    )
}

/// The gradient of ``avg_pool(x, kernel, ...)``, for an ``x`` of shape ``input_shape``.
#[pyfunction]
#[pyo3(signature = (
    grad, input_shape, kernel, strides=None, pads=None, dilations=None, ceil_mode=false,
    count_include_pad=false, channels_last=false, *, out=None, accumulate=false
))]
pub fn avg_pool_backward<'py>(
    grad: Arg<'_, 'py>,
    input_shape: Arg<'_, 'py>,
    kernel: Arg<'_, 'py>,
    strides: Optional<'_, 'py>,
    pads: Optional<'_, 'py>,
    dilations: Optional<'_, 'py>,
    #[pyo3(from_py_with = flag)] ceil_mode: bool,
    #[pyo3(from_py_with = flag)] count_include_pad: bool,
    #[pyo3(from_py_with = flag)] channels_last: bool,
    out: Optional<'_, 'py>,
    #[pyo3(from_py_with = flag)] accumulate: bool,
) -> Returned<'py> {
    let grad = array(grad, "grad")?;
    let (op, taps): (AvgPool, _) =
        windows(&grad, kernel, strides, pads, dilations, ceil_mode, channels_last)?;
    mean_gradient(
        op.count_include_pad(count_include_pad),
        grad,
        input_shape,
        Call::gradient(out, accumulate).taking(taps),
    )
}

/// The mean over every axis but batch and channels. The pooled axes stay, with length 1.
#[pyfunction]
#[pyo3(signature = (x, channels_last=false, *, rounding="half_away_from_zero", out=None, dtype=None, order="C"))]
pub fn global_avg_pool<'py>(
    x: Arg<'_, 'py>,
    #[pyo3(from_py_with = flag)] channels_last: bool,
    rounding: &str,
    out: Optional<'_, 'py>,
    dtype: Optional<'_, 'py>,
    order: &str,
) -> Returned<'py> {
    Call::new(out, dtype, order)?.forward_planned(
        &AvgPool::global().channels_last(channels_last).rounding(args::rounding(rounding)?),
        &[array(x, "x")?],
    )
}

/// The gradient of ``global_avg_pool(x, channels_last)``, for an ``x`` of shape ``input_shape``.
#[pyfunction]
#[pyo3(signature = (grad, input_shape, channels_last=false, *, out=None, accumulate=false))]
pub fn global_avg_pool_backward<'py>(
    grad: Arg<'_, 'py>,
    input_shape: Arg<'_, 'py>,
    #[pyo3(from_py_with = flag)] channels_last: bool,
    out: Optional<'_, 'py>,
    #[pyo3(from_py_with = flag)] accumulate: bool,
) -> Returned<'py> {
    let op = AvgPool::global().channels_last(channels_last);
    mean_gradient(op, array(grad, "grad")?, input_shape, Call::gradient(out, accumulate))
}

/// The maximum of each window. The windows are described as for ``avg_pool``.
///
/// NaN propagates, and padding is never picked. With ``return_indices`` the result, and ``out``, is
/// a pair ``(values, indices)``. The int64 indices are positions in the flattened ``x``; an
/// ``index_order`` of "column_major" counts as if the pooled axes were reversed.
#[pyfunction]
#[pyo3(signature = (
    x, kernel, strides=None, pads=None, dilations=None, ceil_mode=false, channels_last=false, *,
    return_indices=false, index_order="row_major", out=None, dtype=None, order="C"
))]
pub fn max_pool<'py>(
    x: Arg<'_, 'py>,
    kernel: Arg<'_, 'py>,
    strides: Optional<'_, 'py>,
    pads: Optional<'_, 'py>,
    dilations: Optional<'_, 'py>,
    #[pyo3(from_py_with = flag)] ceil_mode: bool,
    #[pyo3(from_py_with = flag)] channels_last: bool,
    #[pyo3(from_py_with = flag)] return_indices: bool,
    index_order: &str,
    out: Optional<'_, 'py>,
    dtype: Optional<'_, 'py>,
    order: &str,
) -> Returned<'py> {
    let x = array(x, "x")?;
    let (op, taps): (MaxPool, _) =
        windows(&x, kernel, strides, pads, dilations, ceil_mode, channels_last)?;
    maximum(op, x, return_indices, index_order, Call::new(out, dtype, order)?.taking(taps))
}

/// The gradient of ``max_pool(x, kernel, ...)``, which goes to the first maximum of each window.
///
/// Given the ``indices`` that the forward pass returned, and their ``index_order``, it uses only the
/// shape of ``x``. An index of -1 sends nothing, and any other outside its window is an error.
#[pyfunction]
#[pyo3(signature = (
    grad, x, kernel, strides=None, pads=None, dilations=None, ceil_mode=false, channels_last=false,
    *, indices=None, index_order="row_major", out=None, accumulate=false
))]
pub fn max_pool_backward<'py>(
    grad: Arg<'_, 'py>,
    x: Arg<'_, 'py>,
    kernel: Arg<'_, 'py>,
    strides: Optional<'_, 'py>,
    pads: Optional<'_, 'py>,
    dilations: Optional<'_, 'py>,
    #[pyo3(from_py_with = flag)] ceil_mode: bool,
    #[pyo3(from_py_with = flag)] channels_last: bool,
    indices: Optional<'_, 'py>,
    index_order: &str,
    out: Optional<'_, 'py>,
    #[pyo3(from_py_with = flag)] accumulate: bool,
) -> Returned<'py> {
    let grad = array(grad, "grad")?;
    let (op, taps): (MaxPool, _) =
        windows(&grad, kernel, strides, pads, dilations, ceil_mode, channels_last)?;
    maximum_gradient(
        op,
        grad,
        x,
        indices,
        index_order,
        Call::gradient(out, accumulate).taking(taps),
    )
}

/// The maximum over every axis but batch and channels. The pooled axes stay, with length 1.
///
/// The indices are as for ``max_pool``.
#[pyfunction]
#[pyo3(signature = (
    x, channels_last=false, *, return_indices=false, index_order="row_major", out=None, dtype=None, order="C"
))]
pub fn global_max_pool<'py>(
    x: Arg<'_, 'py>,
    #[pyo3(from_py_with = flag)] channels_last: bool,
    #[pyo3(from_py_with = flag)] return_indices: bool,
    index_order: &str,
    out: Optional<'_, 'py>,
    dtype: Optional<'_, 'py>,
    order: &str,
) -> Returned<'py> {
    let op = MaxPool::global().channels_last(channels_last);
    maximum(op, array(x, "x")?, return_indices, index_order, Call::new(out, dtype, order)?)
}

/// The gradient of ``global_max_pool(x, channels_last)``, which goes to the first maximum.
///
/// Saved ``indices`` are as for ``max_pool_backward``.
#[pyfunction]
#[pyo3(signature = (
    grad, x, channels_last=false, *, indices=None, index_order="row_major", out=None,
    accumulate=false
))]
pub fn global_max_pool_backward<'py>(
    grad: Arg<'_, 'py>,
    x: Arg<'_, 'py>,
    #[pyo3(from_py_with = flag)] channels_last: bool,
    indices: Optional<'_, 'py>,
    index_order: &str,
    out: Optional<'_, 'py>,
    #[pyo3(from_py_with = flag)] accumulate: bool,
) -> Returned<'py> {
    let op = MaxPool::global().channels_last(channels_last);
    maximum_gradient(
        op,
        array(grad, "grad")?,
        x,
        indices,
        index_order,
        Call::gradient(out, accumulate),
    )
}

/// The means of windows that cut 1 to 4 axes to the lengths in ``sizes``.
///
/// Window ``i`` of ``n`` over a length ``L`` runs from ``floor(i * L / n)`` up to
/// ``ceil((i + 1) * L / n)``, and ``n`` may exceed ``L``. The layouts and the rounding of integers
/// are as for ``avg_pool``.
#[pyfunction]
#[pyo3(signature = (x, sizes, channels_last=false, *, rounding="half_away_from_zero", out=None, dtype=None, order="C"))]
pub fn adaptive_avg_pool<'py>(
    x: Arg<'_, 'py>,
    sizes: Arg<'_, 'py>,
    #[pyo3(from_py_with = flag)] channels_last: bool,
    rounding: &str,
    out: Optional<'_, 'py>,
    dtype: Optional<'_, 'py>,
    order: &str,
) -> Returned<'py> {
    let x = array(x, "x")?;
    let op: AdaptiveAvgPool = adaptive(&x, sizes, channels_last)?;
    Call::new(out, dtype, order)?.forward_planned(&op.rounding(args::rounding(rounding)?), &[x])
}

/// The gradient of ``adaptive_avg_pool(x, sizes, ...)``, for an ``x`` of shape ``input_shape``.
#[pyfunction]
#[pyo3(signature = (grad, input_shape, sizes, channels_last=false, *, out=None, accumulate=false))]
pub fn adaptive_avg_pool_backward<'py>(
    grad: Arg<'_, 'py>,
    input_shape: Arg<'_, 'py>,
    sizes: Arg<'_, 'py>,
    #[pyo3(from_py_with = flag)] channels_last: bool,
    out: Optional<'_, 'py>,
    #[pyo3(from_py_with = flag)] accumulate: bool,
) -> Returned<'py> {
    let grad = array(grad, "grad")?;
    let op: AdaptiveAvgPool = adaptive(&grad, sizes, channels_last)?;
    mean_gradient(op, grad, input_shape, Call::gradient(out, accumulate))
}

/// The maximum of each window of ``adaptive_avg_pool``. NaN and the indices are as for ``max_pool``.
#[pyfunction]
#[pyo3(signature = (
    x, sizes, channels_last=false, *, return_indices=false, index_order="row_major", out=None,
    dtype=None, order="C"
))]
pub fn adaptive_max_pool<'py>(
    x: Arg<'_, 'py>,
    sizes: Arg<'_, 'py>,
    #[pyo3(from_py_with = flag)] channels_last: bool,
    #[pyo3(from_py_with = flag)] return_indices: bool,
    index_order: &str,
    out: Optional<'_, 'py>,
    dtype: Optional<'_, 'py>,
    order: &str,
) -> Returned<'py> {
    let x = array(x, "x")?;
    let op: AdaptiveMaxPool = adaptive(&x, sizes, channels_last)?;
    maximum(op, x, return_indices, index_order, Call::new(out, dtype, order)?)
}

/// The gradient of ``adaptive_max_pool(x, sizes, ...)``, which goes to each window's first maximum.
///
/// Saved ``indices`` are as for ``max_pool_backward``.
#[pyfunction]
#[pyo3(signature = (
    grad, x, sizes, channels_last=false, *, indices=None, index_order="row_major", out=None,
    accumulate=false
))]
pub fn adaptive_max_pool_backward<'py>(
    grad: Arg<'_, 'py>,
    x: Arg<'_, 'py>,
    sizes: Arg<'_, 'py>,
    #[pyo3(from_py_with = flag)] channels_last: bool,
    indices: Optional<'_, 'py>,
    index_order: &str,
    out: Optional<'_, 'py>,
    #[pyo3(from_py_with = flag)] accumulate: bool,
) -> Returned<'py> {
    let grad = array(grad, "grad")?;
    let op: AdaptiveMaxPool = adaptive(&grad, sizes, channels_last)?;
    maximum_gradient(op, grad, x, indices, index_order, Call::gradient(out, accumulate))
}

fn adaptive<R: Default>(
    x: &Array<'_>,
    sizes: Arg<'_, '_>,
    channels_last: bool,
) -> PyResult<AdaptivePool<R>> {
    Ok(AdaptivePool::new(per_axis(sizes, "sizes", spatial_axes(x))?).channels_last(channels_last))
}

/// The operator, and the sum of its window's lengths.
fn windows<R: Default>(
    x: &Array<'_>,
    kernel: Arg<'_, '_>,
    strides: Optional<'_, '_>,
    pads: Optional<'_, '_>,
    dilations: Optional<'_, '_>,
    ceil_mode: bool,
    channels_last: bool,
) -> PyResult<(Pool<R>, usize)> {
    const SAME: &[(&str, AutoPad)] =
        &[("same_upper", AutoPad::SameUpper), ("same_lower", AutoPad::SameLower)];
    let kernel = per_axis(kernel, "kernel", spatial_axes(x))?;
    let count = kernel.len();
    let (mut op, taps) = (Pool::new(&kernel), kernel.into_iter().fold(0, usize::saturating_add));
    if let Some(strides) = strides {
        op = op.strides(per_axis(strides, "strides", count)?);
    }
    if let Some(dilations) = dilations {
        op = op.dilations(per_axis(dilations, "dilations", count)?);
    }
    if let Some(pads) = pads {
        op = match pads.cast::<PyString>() {
            Ok(name) => op.auto_pad(choice(name.to_str()?, "pads", SAME)?),
            Err(_) => op.pads(window_pads(pads, count)?),
        };
    }
    Ok((op.ceil_mode(ceil_mode).channels_last(channels_last), taps))
}

fn mean_gradient<'py>(
    op: impl Forward + Eq,
    grad: Array<'py>,
    input_shape: Arg<'_, 'py>,
    call: Call<'_, 'py>,
) -> Returned<'py> {
    let (op, shape) = (&Backward::new(op), integers(input_shape, "input_shape")?);
    call.backward_by(op, &Remembered(op), &[grad], &[shape])
}

/// A max pooling, with either kind of window.
trait Maximum: Forward + Eq {
    const WITH_INDICES: fn(Self, IndexOrder) -> Self;
}

impl Maximum for MaxPool {
    const WITH_INDICES: fn(Self, IndexOrder) -> Self = Self::indices;
}

impl Maximum for AdaptiveMaxPool {
    const WITH_INDICES: fn(Self, IndexOrder) -> Self = Self::indices;
}

fn order(index_order: &str) -> PyResult<IndexOrder> {
    const ORDERS: &[(&str, IndexOrder)] =
        &[("row_major", IndexOrder::RowMajor), ("column_major", IndexOrder::ColumnMajor)];
    choice(index_order, "index_order", ORDERS)
}

fn maximum<'py, O: Maximum>(
    op: O,
    x: Array<'py>,
    return_indices: bool,
    index_order: &str,
    call: Call<'_, 'py>,
) -> Returned<'py> {
    let (order, inputs) = (order(index_order)?, [x]);
    if return_indices {
        call.returning(Returns::WithIndices).forward_planned(&O::WITH_INDICES(op, order), &inputs)
    } else {
        call.forward_planned(&op, &inputs)
    }
}

fn maximum_gradient<'py, O: Maximum>(
    op: O,
    grad: Array<'py>,
    x: Arg<'_, 'py>,
    indices: Optional<'_, 'py>,
    index_order: &str,
    call: Call<'_, 'py>,
) -> Returned<'py> {
    let op = Backward::new(O::WITH_INDICES(op, order(index_order)?));
    let x = array(x, "x")?;
    let shape = shape_of(&x);
    let (second, name, expected) = match indices {
        Some(indices) => (array(indices, "indices")?, "indices", "i64"),
        None => (x, "x", "a float dtype"),
    };
    // The operator tells the two apart by dtype alone, so neither may pass for the other.
    let found = dtype_of(&second.dtype())?;
    if (found == DType::I64) != indices.is_some() {
        return Err(PyTypeError::new_err(format!("{name}: found {found}, expected {expected}")));
    }
    call.backward(&op, &[grad, second], &[shape])
}
