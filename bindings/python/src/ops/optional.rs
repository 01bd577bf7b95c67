//! The elementwise functions that have a choice, or operands that may be left out.

use numpy::{PyArrayDescrMethods, PyUntypedArrayMethods};
use oplane::{Clip, Dequantize, Gelu, GeluTanh, Quantize};
use pyo3::exceptions::PyTypeError;
use pyo3::{IntoPyObjectExt, prelude::*};

use super::elementwise::{backward, forward};
use crate::args::{Arg, Optional, choice, flag};
use crate::array::array;
use crate::call::Returned;
use crate::dtype::dtype_of;
use crate::operands::is_number;

fn is_tanh(approximate: &str) -> PyResult<bool> {
    choice(approximate, "approximate", &[("none", false), ("tanh", true)])
}

/// ``x * (1 + erf(x / sqrt(2))) / 2``, or with ``approximate="tanh"`` the same as ``gelu_tanh``.
///
/// Elementwise: ``out`` may be ``x``, which costs no copy.
#[pyfunction]
#[pyo3(signature = (x, approximate="none", *, out=None, dtype=None, order="C"))]
pub fn gelu<'py>(
    x: Arg<'_, 'py>,
    approximate: &str,
    out: Optional<'_, 'py>,
    dtype: Optional<'_, 'py>,
    order: &str,
) -> Returned<'py> {
    if is_tanh(approximate)? {
        forward(&GeluTanh, &[(x, "x")], out, dtype, order)
    } else {
        forward(&Gelu, &[(x, "x")], out, dtype, order)
    }
}

/// The gradient of ``gelu``, from that of its result.
#[pyfunction]
#[pyo3(signature = (grad, x, approximate="none", *, out=None, accumulate=false))]
pub fn gelu_backward<'py>(
    grad: Arg<'_, 'py>,
    x: Arg<'_, 'py>,
    approximate: &str,
    out: Optional<'_, 'py>,
    #[pyo3(from_py_with = flag)] accumulate: bool,
) -> Returned<'py> {
    match is_tanh(approximate)? {
        true => backward(GeluTanh, grad, &[(x, "x")], &|_| true, out, accumulate),
        false => backward(Gelu, grad, &[(x, "x")], &|_| true, out, accumulate),
    }
}

/// The bounds, with the dtype's own where one is left out.
fn bounds<'py>(
    x: Arg<'_, 'py>,
    [min, max]: [Optional<'_, 'py>; 2],
) -> PyResult<[Bound<'py, PyAny>; 2]> {
    if let (Some(min), Some(max)) = (min, max) {
        return Ok([min.clone(), max.clone()]);
    }
    let tensor = [Some(x), min, max].into_iter().flatten().find(|operand| !is_number(operand));
    let (py, descr) = (x.py(), array(tensor.unwrap_or(x), "x")?.dtype());
    let unused = 64 - 8 * descr.itemsize().min(8);
    let [least, greatest] = match (dtype_of(&descr)?.is_float(), descr.kind()) {
        (true, _) => [f64::NEG_INFINITY, f64::INFINITY].map(|bound| bound.into_bound_py_any(py)),
        (_, b'i') => [i64::MIN, i64::MAX].map(|bound| (bound >> unused).into_bound_py_any(py)),
        (_, b'u') => [0, u64::MAX].map(|bound| (bound >> unused).into_bound_py_any(py)),
        _ => [false, true].map(|bound| bound.into_bound_py_any(py)),
    };
    Ok([min.cloned().map_or(least, Ok)?, max.cloned().map_or(greatest, Ok)?])
}

/// ``minimum(maximum(x, min), max)``. A bound of ``None`` clips nothing.
///
/// Elementwise: operands broadcast by NumPy's rules, and a Python number takes the arrays' dtype.
#[pyfunction]
#[pyo3(signature = (x, min=None, max=None, *, out=None, dtype=None, order="C"))]
pub fn clip<'py>(
    x: Arg<'_, 'py>,
    min: Optional<'_, 'py>,
    max: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    dtype: Optional<'_, 'py>,
    order: &str,
) -> Returned<'py> {
    let [min, max] = bounds(x, [min, max])?;
    forward(&Clip, &[(x, "x"), (&min, "min"), (&max, "max")], out, dtype, order)
}

/// The gradient of ``clip`` for ``x``. If a bound is an array, a tuple that has its gradient too.
#[pyfunction]
#[pyo3(signature = (grad, x, min=None, max=None, *, out=None, accumulate=false))]
pub fn clip_backward<'py>(
    grad: Arg<'_, 'py>,
    x: Arg<'_, 'py>,
    min: Optional<'_, 'py>,
    max: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    #[pyo3(from_py_with = flag)] accumulate: bool,
) -> Returned<'py> {
    let [min, max] = bounds(x, [min, max])?;
    let given = [(x, "x"), (&min, "min"), (&max, "max")];
    backward(Clip, grad, &given, &|input| input == 0 || !is_number(given[input].0), out, accumulate)
}

fn or_zero<'py>(py: Python<'py>, zero_point: Optional<'_, 'py>) -> Returned<'py> {
    zero_point.map_or_else(|| 0.into_bound_py_any(py), |given| Ok(given.clone()))
}

/// ``round(x / scale) + zero_point``, with ties to even, saturated to an integer ``dtype`` of 8 or 16 bits.
///
/// NaN gives the zero point, which is 0 unless given. Scale and zero point broadcast. The scale has
/// the dtype of ``x``, and the zero point that of the result.
#[pyfunction]
#[pyo3(signature = (x, scale, zero_point=None, *, out=None, dtype=None, order="C"))]
pub fn quantize<'py>(
    x: Arg<'_, 'py>,
    scale: Arg<'_, 'py>,
    zero_point: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    dtype: Optional<'_, 'py>,
    order: &str,
) -> Returned<'py> {
    if zero_point.is_none_or(is_number) && out.or(dtype).is_none() {
        return Err(PyTypeError::new_err(
            "quantize needs a dtype, an out, or a zero point that is an array",
        ));
    }
    forward(
        &Quantize,
        &[(x, "x"), (scale, "scale"), (&or_zero(x.py(), zero_point)?, "zero_point")],
        out,
        dtype,
        order,
    )
}

/// ``(q - zero_point) * scale``, in the scale's dtype, or float32 if it is a Python number.
///
/// The zero point is 0 unless given, and has the dtype of ``q``. Scale and zero point broadcast.
#[pyfunction]
#[pyo3(signature = (q, scale, zero_point=None, *, out=None, dtype=None, order="C"))]
pub fn dequantize<'py>(
    q: Arg<'_, 'py>,
    scale: Arg<'_, 'py>,
    zero_point: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
    dtype: Optional<'_, 'py>,
    order: &str,
) -> Returned<'py> {
    forward(
        &Dequantize,
        &[(q, "q"), (scale, "scale"), (&or_zero(q.py(), zero_point)?, "zero_point")],
        out,
        dtype,
        order,
    )
}
