//! An operator's inputs, some of which may be Python numbers or lists of them.

use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use oplane::{Role, Signature, ViewMut};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyList, PyTuple};

use crate::args::{Arg, List, collect, number};
use crate::array::{Array, array, empty, freeze, view};
use crate::call::Call;
use crate::dtype::{Descr, descr_for, dtype_of, native};
use crate::error::{raise, wrong_type};

/// An argument, and its name.
pub type Named<'a, 'py> = (Arg<'a, 'py>, &'a str);

/// Whether it is a Python number or a list of them, which has no dtype. NumPy's `float64` is a float too, but has one.
#[inline]
pub fn is_number(object: Arg<'_, '_>) -> bool {
    !object.is_exact_instance_of::<PyUntypedArray>()
        && (object.is_exact_instance_of::<PyFloat>()
            || object.is_instance_of::<PyInt>()
            || is_list(object))
}

fn is_list(object: Arg<'_, '_>) -> bool {
    object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>()
}

/// The inputs as arrays. A number takes the dtype that its role gives it.
#[inline]
pub fn operands<'py>(
    signature: &Signature,
    given: &[Named<'_, 'py>],
    call: &Call<'_, 'py>,
) -> PyResult<List<Array<'py>>> {
    if given.iter().any(|(object, _)| is_number(object)) {
        return with_numbers(signature, given, call);
    }
    collect(given.iter().map(|(object, name)| array(object, name)))
}

fn with_numbers<'py>(
    signature: &Signature,
    given: &[Named<'_, 'py>],
    call: &Call<'_, 'py>,
) -> PyResult<List<Array<'py>>> {
    let (first, first_name) = given[0];
    if given.iter().all(|(object, _)| is_number(object)) {
        return Err(wrong_type(first_name, first, "a NumPy array or a CPU DLPack tensor"));
    }
    let arrays: List<_> = collect(
        given
            .iter()
            .map(|(object, name)| (!is_number(object)).then(|| array(object, name)).transpose()),
    )?;
    let (py, declared) = (first.py(), signature.inputs());
    let roles = || (0..given.len()).map(|input| &declared[input.min(declared.len() - 1)]);
    let dtype_in = |role: Role| {
        let alike = arrays.iter().zip(roles()).filter(|(_, own)| **own == role);
        alike.filter_map(|(array, _)| array.as_ref()).next().map(|array| native(array.dtype()))
    };
    let of_result = || match (call.out, call.dtype) {
        (Some(out), _) => Some(array(out, "out").and_then(|out| native(out.dtype()))),
        (None, dtype) => dtype.map(descr_for),
    };
    let as_in_numpy = |role: Role| {
        let numbers = || {
            given
                .iter()
                .zip(roles())
                .filter(|(_, own)| **own == role)
                .map(|((object, _), _)| object)
        };
        Ok(match () {
            () if numbers().all(|number| number.is_instance_of::<PyBool>()) => {
                numpy::dtype::<bool>(py)
            }
            () if numbers().all(|number| number.is_instance_of::<PyInt>()) => {
                numpy::dtype::<i64>(py)
            }
            () => numpy::dtype::<f64>(py),
        })
    };
    collect(given.iter().zip(&arrays).zip(roles()).map(|((&(object, name), array), &role)| {
        let descr = match (array, role) {
            (Some(array), _) => return Ok(array.clone()),
            (None, Role::Data) => {
                dtype_in(role).or_else(of_result).unwrap_or_else(|| as_in_numpy(role))
            }
            (None, Role::Parameter) => of_result()
                .or_else(|| dtype_in(role))
                .unwrap_or_else(|| Ok(numpy::dtype::<f32>(py))),
            (None, Role::Condition) => Ok(numpy::dtype::<bool>(py)),
            (None, _) => Ok(numpy::dtype::<i64>(py)),
        };
        holding(object, name, descr?)
    }))
}

/// A number, or nested lists of them, as a read-only array.
pub fn holding<'py>(object: Arg<'_, 'py>, name: &str, descr: Descr<'py>) -> PyResult<Array<'py>> {
    let (py, dtype) = (object.py(), dtype_of(&descr)?);
    let nested = is_list(object)
        .then(|| {
            py.import("numpy")?
                .call_method1("array", (object, "O"))?
                .cast_into::<PyUntypedArray>()
                .map_err(PyErr::from)
        })
        .transpose()?;
    let array = empty(descr, nested.as_ref().map_or(&[], |nested| nested.shape()))?;
    // SAFETY: a new array is plain, writable and apart from all else, and each element is written before it is read.
    let elements: ViewMut<'_> = unsafe { view(&array) }?;
    let mut elements = elements.reshape([array.len()]).map_err(raise)?;
    let mut set = |index: usize, item: Arg<'_, '_>| {
        let value = number(item, name)?.cast(dtype);
        let value = value.map_err(|error| oplane::Error::argument(format_args!("{name}: {error}")));
        value.and_then(|value| elements.set([index], value)).map_err(raise)
    };
    match nested {
        None => set(0, object)?,
        Some(nested) => nested
            .getattr("flat")?
            .try_iter()?
            .enumerate()
            .try_for_each(|(index, item)| set(index, &item?))?,
    }
    freeze(&array);
    Ok(array)
}
