//! Gather and Resize.

#![allow(clippy::too_many_arguments, reason = "they are Python's")]

use oplane::{Backward, Coordinates, Gather, Interpolation, Nearest, Resize};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::elementwise::{backward, forward};
use crate::args::{self, Arg, List, Optional, choice, each, flag, is_sequence, per_axis};
use crate::array::{array, spatial_axes};
use crate::call::{Call, Returned, input_shape};
use crate::error::wrong_type;

/// The slices of ``x`` that int32 or int64 ``indices`` name along an axis, as ``numpy.take`` gives.
///
/// A negative index counts from the end, and one that is out of range is a ``ValueError``.
#[pyfunction]
#[pyo3(signature = (x, indices, axis=0, *, out=None, dtype=None, order="C"))]
pub fn gather<'py>(
    x: Arg<'_, 'py>,
    indices: Arg<'_, 'py>,
    #[pyo3(from_py_with = args::axis)] axis: isize,
    out: Optional<'_, 'py>,
    dtype: Optional<'_, 'py>,
    order: &str,
) -> Returned<'py> {
    forward(&Gather::new(axis), &[(x, "x"), (indices, "indices")], out, dtype, order)
}

/// The gradient of ``gather`` for ``x``, in which those of repeated indices add up.
#[pyfunction]
#[pyo3(signature = (grad, x, indices, axis=0, *, out=None, accumulate=false))]
pub fn gather_backward<'py>(
    grad: Arg<'_, 'py>,
    x: Arg<'_, 'py>,
    indices: Arg<'_, 'py>,
    #[pyo3(from_py_with = args::axis)] axis: isize,
    out: Optional<'_, 'py>,
    #[pyo3(from_py_with = flag)] accumulate: bool,
) -> Returned<'py> {
    backward(Gather::new(axis), grad, &[(x, "x"), (indices, "indices")], &|_| true, out, accumulate)
}

fn resizing(
    count: usize,
    target: [Optional<'_, '_>; 2],
    [mode, coordinates, nearest]: [&str; 3],
    exclude_outside: Optional<'_, '_>,
    cubic_coefficient: Option<f64>,
    [antialias, channels_last]: [bool; 2],
) -> PyResult<Resize> {
    let scale = |scale: Arg<'_, '_>| {
        scale.extract::<f64>().map_err(|_| wrong_type("scales", scale, "a number"))
    };
    let op = match target {
        [Some(sizes), None] => Resize::new(per_axis(sizes, "sizes", count)?),
        [None, Some(scales)] if is_sequence(scales) => Resize::by(each(scales, "scales", scale)?),
        [None, Some(all)] => Resize::by(List::from_elem(scale(all)?, count)),
        _ => return Err(PyValueError::new_err("expected either sizes or scales")),
    };
    let ways = [
        ("round_prefer_floor", Nearest::RoundPreferFloor),
        ("round_prefer_ceil", Nearest::RoundPreferCeil),
        ("floor", Nearest::Floor),
        ("ceil", Nearest::Ceil),
    ];
    let modes = [
        ("nearest", Interpolation::Nearest(choice(nearest, "nearest", &ways)?)),
        ("linear", Interpolation::Linear),
        ("cubic", Interpolation::Cubic(cubic_coefficient)),
    ];
    let mappings = [
        ("half_pixel", Coordinates::HalfPixel),
        ("pytorch_half_pixel", Coordinates::PytorchHalfPixel),
        ("align_corners", Coordinates::AlignCorners),
        ("asymmetric", Coordinates::Asymmetric),
    ];
    let op = op.interpolation(choice(mode, "mode", &modes)?).coordinates(choice(
        coordinates,
        "coordinates",
        &mappings,
    )?);
    let op = op.antialias(antialias).channels_last(channels_last);
    Ok(exclude_outside.map(flag).transpose()?.into_iter().fold(op, Resize::exclude_outside))
}

/// Resamples 1 to 3 spatial axes, as ONNX's Resize does, to ``sizes`` or by ``scales``.
///
/// ``x`` is ``(batch, channels, spatial...)``, or has its channels last. ``mode`` is "nearest",
/// "linear" or "cubic". ``coordinates`` is "half_pixel", "pytorch_half_pixel", "align_corners" or
/// "asymmetric". ``nearest`` is "round_prefer_floor", "round_prefer_ceil", "floor" or "ceil".
/// ``exclude_outside`` defaults to ``antialias``, and the cubic coefficient to -0.5 with that and
/// -0.75 without.
#[pyfunction]
#[pyo3(signature = (x, sizes=None, scales=None, mode="linear", coordinates="half_pixel", nearest="round_prefer_floor", antialias=false, exclude_outside=None, cubic_coefficient=None, channels_last=false, *, out=None, dtype=None, order="C"))]
pub fn resize<'py>(
    x: Arg<'_, 'py>,
    sizes: Optional<'_, 'py>,
    scales: Optional<'_, 'py>,
    mode: &str,
    coordinates: &str,
    nearest: &str,
    #[pyo3(from_py_with = flag)] antialias: bool,
    exclude_outside: Optional<'_, 'py>,
    cubic_coefficient: Option<f64>,
    #[pyo3(from_py_with = flag)] channels_last: bool,
    out: Optional<'_, 'py>,
    dtype: Optional<'_, 'py>,
    order: &str,
) -> Returned<'py> {
    let x = array(x, "x")?;
    let op = resizing(
        spatial_axes(&x),
        [sizes, scales],
        [mode, coordinates, nearest],
        exclude_outside,
        cubic_coefficient,
        [antialias, channels_last],
    )?;
    Call::new(out, dtype, order)?.forward(&op, &[x])
}

/// The gradient of ``resize``, from that of its result. ``x`` may be given as its shape.
#[pyfunction]
#[pyo3(signature = (grad, x, sizes=None, scales=None, mode="linear", coordinates="half_pixel", nearest="round_prefer_floor", antialias=false, exclude_outside=None, cubic_coefficient=None, channels_last=false, *, out=None, accumulate=false))]
pub fn resize_backward<'py>(
    grad: Arg<'_, 'py>,
    x: Arg<'_, 'py>,
    sizes: Optional<'_, 'py>,
    scales: Optional<'_, 'py>,
    mode: &str,
    coordinates: &str,
    nearest: &str,
    #[pyo3(from_py_with = flag)] antialias: bool,
    exclude_outside: Optional<'_, 'py>,
    cubic_coefficient: Option<f64>,
    #[pyo3(from_py_with = flag)] channels_last: bool,
    out: Optional<'_, 'py>,
    #[pyo3(from_py_with = flag)] accumulate: bool,
) -> Returned<'py> {
    let grad = array(grad, "grad")?;
    let op = resizing(
        spatial_axes(&grad),
        [sizes, scales],
        [mode, coordinates, nearest],
        exclude_outside,
        cubic_coefficient,
        [antialias, channels_last],
    )?;
    Call::gradient(out, accumulate).backward(&Backward::new(op), &[grad], &[input_shape(x)?])
}
