//! NumPy arrays: taking, making, copying and viewing them.

use std::{ffi::c_int, ptr};

use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API};
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use oplane::{DType, Dynamic, Output, Spec, ViewBase, access::Access};
use pyo3::{intern, prelude::*, sync::PyOnceLock, types::PyType};
use smallvec::SmallVec;

use crate::args::{List, collect, each};
use crate::dtype::{Descr, dtype_of, is_swapped, native};
use crate::error::{raise, wrong_type, wrong_value};
use crate::{dlpack, trace};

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
        Ok(array.cast_into().inspect(freeze)?)
    } else if let Some(stand_in) = trace::stand_in(object)? {
        Ok(stand_in)
    } else if object.hasattr(intern!(py, "__dlpack__"))? {
        dlpack::import(object, name)
    } else if has_array_interface(object)? {
        let array =
            py.import(intern!(py, "numpy"))?.call_method1(intern!(py, "asarray"), (object,))?;
        // It may be a copy, so as `out` it could lose the result.
        Ok(array.call_method0(intern!(py, "view"))?.cast_into().inspect(freeze)?)
    } else {
        Err(wrong_type(name, object, "a NumPy array or a CPU DLPack tensor"))
    }
}

/// The type is asked first, since an object may compute its pixels for the answer.
fn has_array_interface(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    let (py, kind) = (object.py(), object.get_type());
    let interface = intern!(py, "__array_interface__");
    Ok(kind.hasattr(interface)?
        || kind.hasattr(intern!(py, "__array__"))?
        || object.hasattr(interface)?)
}

/// Whether [`array`] is meant for it.
pub fn is_tensor(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    let has_dlpack = || object.hasattr(intern!(object.py(), "__dlpack__"));
    Ok(!object.is_instance_of::<PyType>() && (has_dlpack()? || has_array_interface(object)?))
}

/// ``x`` as a NumPy array over the same memory.
#[pyfunction]
pub fn _as_array<'py>(x: &Bound<'py, PyAny>, name: &str) -> PyResult<Array<'py>> {
    array(x, name)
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

/// The axes besides the batch and the channels.
pub fn spatial_axes(x: &Array<'_>) -> usize {
    x.ndim().saturating_sub(2).max(1)
}

/// The argument `name`, a sequence of arrays.
pub fn arrays<'py>(object: &Bound<'py, PyAny>, name: &str) -> PyResult<List<Array<'py>>> {
    each(object, name, |item| array(item, name))
}

#[inline]
pub fn is_writable(array: &Array<'_>) -> bool {
    // SAFETY: this reads the header of a live array.
    unsafe {
        (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).flags & NPY_ARRAY_WRITEABLE != 0
    }
}

pub fn freeze(array: &Array<'_>) {
    // SAFETY: this changes the header of a live array, as `setflags` would.
    unsafe {
        (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).flags &= !NPY_ARRAY_WRITEABLE
    };
}

#[inline]
pub fn check_writable(out: &Array<'_>) -> PyResult<()> {
    if !is_writable(out) {
        return Err(wrong_value("out", "a read-only array", "a writable one"));
    }
    Ok(())
}

#[inline]
fn data(array: &Array<'_>) -> *mut u8 {
    // SAFETY: this reads the header of a live array.
    unsafe { (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast() }
}

/// The object that owns an array's memory, unless the array does.
#[inline]
pub fn base<'a, 'py>(array: &'a Array<'py>) -> Option<pyo3::Borrowed<'a, 'py, PyAny>> {
    // SAFETY: this reads the header of a live array, which keeps its base alive.
    unsafe {
        pyo3::Borrowed::from_ptr_or_opt(
            array.py(),
            (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).base,
        )
    }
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
unsafe fn new_array<'py>(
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

/// A new array whose axes lie in memory in `order`, from the outermost in.
pub fn empty_in_order<'py>(
    descr: Descr<'py>,
    shape: &[usize],
    order: &[usize],
) -> PyResult<Array<'py>> {
    let (mut strides, mut stride) = (List::from_elem(0, shape.len()), descr.itemsize() as isize);
    for &axis in order.iter().rev() {
        (strides[axis], stride) = (stride, stride.wrapping_mul(shape[axis].max(1) as isize));
    }
    // SAFETY: with no address, NumPy allocates the memory, which these strides fill without gaps.
    unsafe {
        new_array(
            descr,
            shape,
            Some(Borrowed { first: ptr::null_mut(), strides: Some(&strides), writable: false }),
        )
    }
}

/// An array over memory that `owner` keeps alive.
///
/// # Safety
/// That memory must hold every element.
pub unsafe fn owned_by<'py>(
    owner: Bound<'py, PyAny>,
    descr: Descr<'py>,
    shape: &[usize],
    memory: Option<Borrowed<'_>>,
) -> PyResult<Array<'py>> {
    let py = owner.py();
    // SAFETY: the array takes over the owner, and so its memory.
    unsafe {
        let array = new_array(descr, shape, memory)?;
        if PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_array_ptr(), owner.into_ptr()) < 0 {
            return Err(PyErr::fetch(py));
        }
        Ok(array)
    }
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

/// The array must be [plain](is_plain).
#[inline(always)]
pub fn spec_of(array: &Array<'_>) -> PyResult<Spec> {
    let dtype = dtype_of(&array.dtype())?;
    let spec = if array.is_c_contiguous() {
        Spec::new(dtype, array.shape())
    } else {
        let size = dtype.size() as isize;
        let strides: List<_> = array.strides().iter().map(|stride| stride / size).collect();
        Spec::strided(dtype, array.shape(), strides)
    };
    spec.map_err(raise)
}

/// The array, or else a copy that is plain.
#[inline]
pub fn plain<'py>(array: Array<'py>) -> PyResult<Array<'py>> {
    if is_plain(&array) { Ok(array) } else { copy_of(&array) }
}

/// A view of the elements.
///
/// # Safety
/// The array must be [plain](is_plain), and writable if `A` is. Before a writable view is used, it
/// must be known to be disjoint from the call's other views.
#[inline(always)]
pub unsafe fn view<'a, A: Access>(array: &'a Array<'_>) -> PyResult<ViewBase<'a, Dynamic, A>> {
    let spec = spec_of(array)?;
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
