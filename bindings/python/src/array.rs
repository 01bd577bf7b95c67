//! NumPy arrays: taking, making, copying and viewing them.

use std::{ffi::c_int, ptr};

use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API};
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use oplane::{DType, Dynamic, Output, Spec, ViewBase, access::Access};
use pyo3::{intern, prelude::*, sync::PyOnceLock, types::PyType};
use smallvec::SmallVec;

use crate::args::{List, collect, each};
use crate::dlpack;
use crate::dtype::{Descr, dtype_of, is_swapped, native};
use crate::error::{raise, wrong_type, wrong_value};

pub type Array<'py> = Bound<'py, PyUntypedArray>;

/// The argument `name` as a NumPy array over the same memory.
#[inline]
pub fn array<'py>(object: &Bound<'py, PyAny>, name: &str) -> PyResult<Array<'py>> {
    object.cast_exact().cloned().or_else(|_| foreign_array(object, name))
}

#[cold]
fn foreign_array<'py>(object: &Bound<'py, PyAny>, name: &str) -> PyResult<Array<'py>> {
    let py = object.py();
    if let Ok(subclass) = object.cast() {
        refuse_mask(object, name).map(|()| subclass.clone())
    } else if is_numpy_scalar(object) {
        let array = object.call_method0(intern!(py, "__array__"))?;
        // It is a copy, so as `out` it would lose the result.
        array.call_method1(intern!(py, "setflags"), (false,))?;
        Ok(array.cast_into()?)
    } else if object.hasattr(intern!(py, "__dlpack__"))? {
        dlpack::import(object, name)
    } else {
        Err(wrong_type(name, object, "a NumPy array or a CPU DLPack tensor"))
    }
}

fn refuse_mask(array: &Bound<'_, PyAny>, name: &str) -> PyResult<()> {
    static MASKED: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    if array.is_instance(MASKED.import(array.py(), "numpy.ma", "MaskedArray")?)? {
        let expected = "its .filled() or .data, since the mask would be lost";
        return Err(wrong_type(name, array, expected));
    }
    Ok(())
}

fn is_numpy_scalar(object: &Bound<'_, PyAny>) -> bool {
    // SAFETY: both pointers are to live objects, the second to `numpy.generic`.
    unsafe {
        let generic = npyffi::get_type_object(object.py(), NpyTypes::PyGenericArrType_Type);
        pyo3::ffi::PyObject_TypeCheck(object.as_ptr(), generic) != 0
    }
}

/// The argument `name`, a sequence of arrays.
pub fn arrays<'py>(object: &Bound<'py, PyAny>, name: &str) -> PyResult<List<Array<'py>>> {
    each(object, name, |item| array(item, name))
}

#[inline]
pub fn check_writable(out: &Array<'_>) -> PyResult<()> {
    // SAFETY: this reads the header of a live array.
    let flags = unsafe { (*npyffi::_PyArray_GET_ITEM_DATA(out.as_array_ptr())).flags };
    if flags & NPY_ARRAY_WRITEABLE == 0 {
        return Err(wrong_value("out", "a read-only array", "a writable one"));
    }
    Ok(())
}

#[inline]
fn data(array: &Array<'_>) -> *mut u8 {
    // SAFETY: this reads the header of a live array.
    unsafe { (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast() }
}

/// Memory that an array is made over.
pub struct Borrowed<'a> {
    pub first: *mut u8,
    /// In bytes, one per axis; `None` for row-major order.
    pub strides: Option<&'a [isize]>,
    pub writable: bool,
}

/// An array over `memory`, or else over new, uninitialised memory.
///
/// # Safety
/// Borrowed memory must hold every element for as long as the array lives.
pub unsafe fn new_array<'py>(
    descr: Descr<'py>,
    shape: &[usize],
    memory: Option<Borrowed<'_>>,
) -> PyResult<Array<'py>> {
    let py = descr.py();
    // NumPy refuses the same shapes, but does not name them.
    Spec::new(dtype_of(&descr)?, shape).map_err(raise)?;
    let Borrowed { first, strides, writable } =
        memory.unwrap_or(Borrowed { first: ptr::null_mut(), strides: None, writable: false });
    // SAFETY: the lengths fit an `isize`, NumPy only reads the two lists, and it takes over `descr`.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descr.into_dtype_ptr(),
            shape.len() as c_int,
            shape.as_ptr().cast_mut().cast(),
            strides.map_or(ptr::null_mut(), |strides| strides.as_ptr().cast_mut()),
            first.cast(),
            if writable && !first.is_null() { NPY_ARRAY_WRITEABLE } else { 0 },
            ptr::null_mut(),
        );
        Ok(Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked())
    }
}

pub fn empty<'py>(descr: Descr<'py>, shape: &[usize]) -> PyResult<Array<'py>> {
    // SAFETY: no memory is borrowed.
    unsafe { new_array(descr, shape, None) }
}

/// A new array of the same shape and dtype, which [`view`] accepts.
pub fn empty_like<'py>(array: &Array<'py>) -> PyResult<Array<'py>> {
    empty(native(array.dtype())?, array.shape())
}

/// As [`empty_like`], with the same values.
pub fn copy_of<'py>(array: &Array<'py>) -> PyResult<Array<'py>> {
    let copy = empty_like(array)?;
    assign(&copy, array).map(|()| copy)
}

pub fn assign(target: &Array<'_>, source: &Array<'_>) -> PyResult<()> {
    let py = target.py();
    // SAFETY: both are live arrays.
    let status =
        unsafe { PY_ARRAY_API.PyArray_CopyInto(py, target.as_array_ptr(), source.as_array_ptr()) };
    if status < 0 { Err(PyErr::fetch(py)) } else { Ok(()) }
}

/// Whether the kernels can use the array where it is: aligned, and in this machine's byte order.
#[inline]
pub fn is_plain(array: &Array<'_>) -> bool {
    let (descr, axes) = (array.dtype(), array.shape().iter().zip(array.strides()));
    let steps = axes.filter(|&(&len, _)| len > 1).map(|(_, &stride)| stride as usize);
    let offsets = steps.fold(data(array).addr(), |offsets, step| offsets | step);
    offsets & descr.itemsize().wrapping_sub(1) == 0 && !is_swapped(&descr)
}

/// A view of the elements.
///
/// # Safety
/// The array must be [plain](is_plain), and writable if `A` is. Before a writable view is used, it
/// must be known to be disjoint from the call's other views.
#[inline(always)]
pub unsafe fn view<'a, A: Access>(array: &'a Array<'_>) -> PyResult<ViewBase<'a, Dynamic, A>> {
    let dtype = dtype_of(&array.dtype())?;
    let spec = if array.is_c_contiguous() {
        Spec::new(dtype, array.shape())
    } else {
        let size = dtype.size() as isize;
        let strides: List<_> = array.strides().iter().map(|stride| stride / size).collect();
        Spec::strided(dtype, array.shape(), strides)
    };
    let spec = spec.map_err(raise)?;
    // SAFETY: the array keeps its memory alive. As with NumPy's own functions, other threads must
    // leave it alone during a call.
    unsafe { ViewBase::from_raw_parts(data(array), spec) }.map_err(raise)
}

/// Refuses outputs that may share bytes, with each other or within one, however they are aligned.
pub fn check_apart(outputs: &[Array<'_>]) -> PyResult<()> {
    let bytes = outputs.iter().map(|array| {
        let axes = array.shape().iter().copied().zip(array.strides().iter().copied());
        let axes = axes.chain([(array.dtype().itemsize(), 1)]).filter(|&(len, _)| len != 1);
        let (shape, strides): (List<_>, List<_>) = axes.unzip();
        let spec = Spec::strided(DType::U8, shape, strides).map_err(raise)?;
        // SAFETY: the view is neither read nor written.
        unsafe { Output::from_raw_parts(data(array), spec) }.map_err(raise)
    });
    let bytes: SmallVec<[_; 2]> = collect(bytes)?;
    oplane::check_disjoint(&[], &bytes).map_err(raise)
}
