//! Python values as attributes.

use oplane::{Rounding, Scalar, View};
use pyo3::exceptions::PyOverflowError;
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt, PyList, PyTuple};
use smallvec::{Array, SmallVec};

use crate::array::{array, copy_of, view};
use crate::error::{no_memory, wrong_type, wrong_value};
use crate::trace::Tracer;

/// Off the heap for any usual rank or number of tensors.
pub type List<T> = SmallVec<[T; 8]>;

/// An empty list with room for as many items as the caller asks for, or else a `MemoryError`.
#[inline]
pub fn with_room<A: Array>(count: usize) -> PyResult<SmallVec<A>> {
    let mut list = SmallVec::new();
    list.try_reserve_exact(count).map_err(|_| no_memory())?;
    Ok(list)
}

/// The items, or the first error.
#[inline]
pub fn collect<A: Array>(
    items: impl ExactSizeIterator<Item = PyResult<A::Item>>,
) -> PyResult<SmallVec<A>> {
    let mut list = with_room(items.len())?;
    for item in items {
        list.push(item?);
    }
    Ok(list)
}

/// A required argument.
pub type Arg<'a, 'py> = &'a Bound<'py, PyAny>;

/// An argument that may be `None`.
pub type Optional<'a, 'py> = Option<Arg<'a, 'py>>;

/// Visits the items of the sequence `name`.
#[inline]
fn for_each<'py>(
    object: Arg<'_, 'py>,
    name: &str,
    mut visit: impl FnMut(Arg<'_, 'py>) -> PyResult<()>,
) -> PyResult<()> {
    if let Ok(list) = object.cast::<PyList>() {
        return list.iter().try_for_each(|item| visit(&item));
    }
    let tuple = object.cast::<PyTuple>().cloned().or_else(|_| to_tuple(object, name))?;
    tuple.iter_borrowed().try_for_each(|item| visit(&item))
}

#[cold]
fn to_tuple<'py>(object: Arg<'_, 'py>, name: &str) -> PyResult<Bound<'py, PyTuple>> {
    if !is_sequence(object) {
        return Err(wrong_type(name, object, "a sequence"));
    }
    Ok(object.py().get_type::<PyTuple>().call1((object,))?.cast_into()?)
}

/// Unlike `collections.abc.Sequence`, this counts arrays, except those of rank 0.
pub fn is_sequence(object: Arg<'_, '_>) -> bool {
    if object.is_exact_instance_of::<PyTuple>() || object.is_exact_instance_of::<PyList>() {
        return true;
    }
    // SAFETY: the object is live, and the check cannot fail.
    let indexable = unsafe { pyo3::ffi::PySequence_Check(object.as_ptr()) } != 0;
    indexable && object.len().is_ok()
}

/// Converts each item of the sequence `name`.
#[inline]
pub fn each<'py, T>(
    object: Arg<'_, 'py>,
    name: &str,
    mut convert: impl FnMut(Arg<'_, 'py>) -> PyResult<T>,
) -> PyResult<List<T>> {
    let mut items = List::new();
    for_each(object, name, |item| {
        items.try_reserve(1).map_err(|_| no_memory())?;
        convert(item).map(|item| items.push(item))
    })?;
    Ok(items)
}

/// An integer, for which being out of range is a `ValueError` like any other bad value.
#[inline]
pub fn integer<T: TryFrom<i64>>(object: Arg<'_, '_>, name: &str) -> PyResult<T> {
    let value = match object.extract::<i64>() {
        Ok(value) => T::try_from(value).ok(),
        Err(error) if error.is_instance_of::<PyOverflowError>(object.py()) => None,
        Err(_) => return Err(wrong_type(name, object, "an integer")),
    };
    value.ok_or_else(|| {
        let kind = if T::try_from(-1).is_ok() { "an" } else { "a non-negative" };
        wrong_value(name, object, format_args!("{kind} integer that fits {} bits", isize::BITS))
    })
}

#[inline]
pub fn integers<T: TryFrom<i64>>(object: Arg<'_, '_>, name: &str) -> PyResult<List<T>> {
    each(object, name, |item| integer(item, name))
}

/// One integer for each of `count` axes, or one for them all.
#[inline]
pub fn per_axis<T: TryFrom<i64> + Copy>(
    object: Arg<'_, '_>,
    name: &str,
    count: usize,
) -> PyResult<List<T>> {
    match is_sequence(object) {
        true => integers(object, name),
        false => Ok(List::from_elem(integer(object, name)?, count)),
    }
}

/// An item of the argument `pads`: a `(before, after)` pair, or one amount for both.
fn amounts<T: TryFrom<i64> + Copy>(item: Arg<'_, '_>) -> PyResult<(T, T)> {
    match per_axis(item, "pads", 1)?[..] {
        [both] => Ok((both, both)),
        [before, after] => Ok((before, after)),
        _ => Err(wrong_value("pads", item, "one (before, after) pair per axis")),
    }
}

/// The padding of `count` pooled axes: a pair or an amount for each, or one amount for all.
pub fn window_pads(pads: Arg<'_, '_>, count: usize) -> PyResult<List<(usize, usize)>> {
    if is_sequence(pads) {
        each(pads, "pads", amounts)
    } else {
        Ok(List::from_elem(amounts(pads)?, count))
    }
}

/// The widths of `rank` axes, in any of the forms that `numpy.pad` takes.
pub fn pad_widths(pads: Arg<'_, '_>, rank: usize) -> PyResult<List<(isize, isize)>> {
    let is_nested = is_sequence(pads) && pads.get_item(0).map_or(true, |first| is_sequence(&first));
    let widths =
        if is_nested { each(pads, "pads", amounts)? } else { List::from_elem(amounts(pads)?, 1) };
    Ok(if let [all] = widths[..] { List::from_elem(all, rank) } else { widths })
}

pub fn rounding(name: &str) -> PyResult<Rounding> {
    const ROUNDINGS: &[(&str, Rounding)] = &[
        ("half_away_from_zero", Rounding::HalfAwayFromZero),
        ("half_to_even", Rounding::HalfToEven),
        ("toward_zero", Rounding::TowardZero),
        ("down", Rounding::Down),
    ];
    choice(name, "rounding", ROUNDINGS)
}

pub fn axis(object: Arg<'_, '_>) -> PyResult<isize> {
    integer(object, "axis")
}

/// Takes ONNX's 0 and 1 as well as bools.
pub fn flag(object: Arg<'_, '_>) -> PyResult<bool> {
    object.is_truthy()
}

/// The value that `options` gives to the string `found`, the argument `name`.
pub fn choice<T: Copy>(found: &str, name: &str, options: &[(&str, T)]) -> PyResult<T> {
    options.iter().find(|(option, _)| *option == found).map(|&(_, value)| value).ok_or_else(|| {
        let names: Vec<_> = options.iter().map(|(option, _)| option).collect();
        wrong_value(name, format_args!("{found:?}"), format_args!("one of {names:?}"))
    })
}

/// A number, without rounding: integers stay integers, and NumPy scalars keep their bits.
pub fn number(object: Arg<'_, '_>, name: &str) -> PyResult<Scalar> {
    if object.is_instance_of::<PyInt>() {
        let signed = object.extract::<i64>().map(Scalar::from);
        return signed
            .or_else(|_| object.extract::<u64>().map(Scalar::from))
            .map_err(|_| wrong_value(name, object, "a float, or an integer that fits 64 bits"));
    }
    if let Ok(float) = object.cast::<PyFloat>() {
        return Ok(float.value().into());
    }
    let not_a_number = || wrong_type(name, object, "one number");
    let given = array(object, name).ok().filter(|array| Tracer::of(array).is_none());
    let copy = copy_of(&given.ok_or_else(not_a_number)?)?;
    // SAFETY: a copy is plain.
    let view: View<'_> = unsafe { view(&copy) }?;
    view.scalar([]).map_err(|_| wrong_value(name, "an array with axes", "one number"))
}

/// The argument `axis`, which is one axis or several.
pub fn axes(object: Arg<'_, '_>) -> PyResult<List<isize>> {
    if is_sequence(object) {
        integers(object, "axis")
    } else {
        Ok(List::from_slice(&[axis(object)?]))
    }
}
