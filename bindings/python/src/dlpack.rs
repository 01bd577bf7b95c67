//! DLPack tensors as NumPy arrays. `numpy.from_dlpack` would do, but for bfloat16.

use std::{ffi::c_void, slice};

use numpy::{PyArrayDescrMethods, PyUntypedArray};
use oplane::{DType, MAX_RANK};
use pyo3::exceptions::{PyBufferError, PyTypeError, PyValueError};
use pyo3::types::{IntoPyDict, PyCapsule, PyList, PyTuple};
use pyo3::{intern, prelude::*};

use crate::args::List;
use crate::array::{Array, Borrowed, owned_by};
use crate::dtype::{Descr, descr_of, unsupported};
use crate::error::{wrong_type, wrong_value};

/// The CPU, and the host memory that CUDA and ROCm pin.
const HOST_DEVICES: [i32; 3] = [1, 3, 11];
const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

/// `DLTensor`.
#[repr(C)]
struct Tensor {
    data: *mut u8,
    device_type: i32,
    device_id: i32,
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// Releases the managed tensor that it is given.
type Deleter = Option<unsafe extern "C" fn(*mut c_void)>;

/// `DLManagedTensor`.
#[repr(C)]
struct Unversioned {
    tensor: Tensor,
    manager: *mut c_void,
    deleter: Deleter,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    major: u32,
    minor: u32,
    manager: *mut c_void,
    deleter: Deleter,
    flags: u64,
    tensor: Tensor,
}

/// A tensor that has been taken out of its capsule, and is released when this is dropped.
#[pyclass(frozen, module = "oplane._native")]
struct Consumed {
    managed: *mut c_void,
    deleter: Deleter,
}

// SAFETY: DLPack lets any thread call the deleter, and nothing else is done with the pointer.
unsafe impl Send for Consumed {}
// SAFETY: as for `Send`.
unsafe impl Sync for Consumed {}

impl Drop for Consumed {
    fn drop(&mut self) {
        // SAFETY: the capsule has been renamed, so this is the tensor's only owner.
        self.deleter.inspect(|delete| unsafe { delete(self.managed) });
    }
}

/// An array over the memory of `producer`, the argument `name`.
pub fn import<'py>(producer: &Bound<'py, PyAny>, name: &str) -> PyResult<Array<'py>> {
    open(&export(producer, name)?, name, false)
}

/// An array over a tensor that PyTorch has exported, which is writable although its capsule cannot say so.
#[pyfunction]
pub fn _from_torch<'py>(capsule: &Bound<'py, PyCapsule>) -> PyResult<Array<'py>> {
    open(capsule, "tensor", true)
}

fn open<'py>(
    capsule: &Bound<'py, PyCapsule>,
    name: &str,
    is_writable: bool,
) -> PyResult<Array<'py>> {
    let (py, (owner, tensor, says_writable)) = (capsule.py(), consume(capsule, name)?);
    // SAFETY: the owner keeps the tensor alive.
    let tensor = unsafe { &*tensor };
    if !HOST_DEVICES.contains(&tensor.device_type) {
        let found = format_args!("a tensor on DLPack device type {}", tensor.device_type);
        return Err(wrong_value(name, found, "one on the CPU"));
    }
    let descr = descr(py, tensor)?;
    let malformed = || wrong_value(name, "a malformed DLPack tensor", "a valid shape and data");
    let (shape, strides) = layout(tensor, descr.itemsize()).ok_or_else(malformed)?;
    // An empty tensor may have no data, and is then given some.
    let memory = (!shape.contains(&0)).then(|| Borrowed {
        first: tensor.data.wrapping_add(tensor.byte_offset as usize),
        strides: strides.as_deref(),
        writable: is_writable || says_writable,
    });
    if memory.is_some() && tensor.data.is_null() {
        return Err(malformed());
    }
    // SAFETY: the producer promises that the tensor's memory holds its elements, for as long as it is not released.
    unsafe { owned_by(Bound::new(py, owner)?.into_any(), descr, &shape, memory) }
}

fn export<'py>(producer: &Bound<'py, PyAny>, name: &str) -> PyResult<Bound<'py, PyCapsule>> {
    let py = producer.py();
    // PyTorch negates some views lazily, and exports their memory without saying so.
    let is_negated = producer.getattr_opt(intern!(py, "is_neg"))?;
    if is_negated.map_or(Ok(false), |method| method.call0()?.is_truthy())? {
        return Err(wrong_value(name, "a lazily negated tensor", "its resolve_neg()"));
    }
    let (method, version) = (intern!(py, "__dlpack__"), [("max_version", (1, 0))]);
    let capsule = match producer.call_method(method, (), Some(&version.into_py_dict(py)?)) {
        // Producers from before DLPack 1.0 do not know the keyword.
        Err(error) if error.is_instance_of::<PyTypeError>(py) => producer.call_method0(method),
        capsule => capsule,
    };
    let capsule = capsule.map_err(|error| match error.is_instance_of::<PyBufferError>(py) {
        true => PyValueError::new_err(format!("{name}: {}", error.value(py))),
        false => error,
    })?;
    capsule.cast().cloned().map_err(|_| wrong_type(name, &capsule, "a capsule from __dlpack__"))
}

/// Takes the tensor, and says whether writing to it is allowed and reaches the producer. The new name keeps
/// the capsule from releasing it, and anyone from taking it again.
fn consume(
    capsule: &Bound<'_, PyCapsule>,
    name: &str,
) -> PyResult<(Consumed, *const Tensor, bool)> {
    let (managed, used, deleter, tensor, writable);
    if let Ok(pointer) = capsule.pointer_checked(Some(c"dltensor_versioned")) {
        // SAFETY: every version starts with its major number.
        let major: u32 = unsafe { pointer.cast().read() };
        if major != 1 {
            return Err(wrong_value(name, format_args!("DLPack version {major}"), "version 1"));
        }
        // SAFETY: this is the layout of version 1.
        let own: &Versioned = unsafe { pointer.cast().as_ref() };
        (managed, used, deleter, tensor) =
            (pointer, c"used_dltensor_versioned", own.deleter, &own.tensor);
        writable = own.flags & (READ_ONLY | IS_COPIED) == 0;
    } else {
        let spent = |_| wrong_value(name, "a capsule that is used or not DLPack's", "a new one");
        managed = capsule.pointer_checked(Some(c"dltensor")).map_err(spent)?;
        // SAFETY: a capsule of this name holds a `DLManagedTensor`.
        let own: &Unversioned = unsafe { managed.cast().as_ref() };
        (used, deleter, tensor, writable) = (c"used_dltensor", own.deleter, &own.tensor, false);
    }
    // SAFETY: the capsule is live, and the name is static.
    if unsafe { pyo3::ffi::PyCapsule_SetName(capsule.as_ptr(), used.as_ptr()) } != 0 {
        return Err(PyErr::fetch(capsule.py()));
    }
    Ok((Consumed { managed: managed.as_ptr(), deleter }, tensor, writable))
}

/// Tells PyTorch of a write to its tensors among `out`. Autograd then refuses a
/// gradient that needs their old values.
#[inline]
pub fn note_written(out: &Bound<'_, PyAny>) -> PyResult<()> {
    if out.is_exact_instance_of::<PyUntypedArray>() { Ok(()) } else { count_versions(out) }
}

#[cold]
fn count_versions(out: &Bound<'_, PyAny>) -> PyResult<()> {
    let py = out.py();
    let modules = py.import(intern!(py, "sys"))?.getattr(intern!(py, "modules"))?;
    let Ok(torch) = modules.get_item(intern!(py, "torch")) else { return Ok(()) };
    let Some(tensor_type) = torch.getattr_opt(intern!(py, "Tensor"))? else { return Ok(()) };
    let count = |item: &Bound<'_, PyAny>| {
        if item.is_instance(&tensor_type)? {
            let graph = torch.getattr(intern!(py, "autograd"))?.getattr(intern!(py, "graph"))?;
            graph.call_method1(intern!(py, "increment_version"), (item,))?;
        }
        Ok(())
    };
    match out.is_instance_of::<PyTuple>() || out.is_instance_of::<PyList>() {
        true => out.try_iter()?.try_for_each(|item| count(&item?)),
        false => count(out),
    }
}

fn descr<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Descr<'py>> {
    use DType::*;
    let candidates: &[DType] = match (tensor.code, tensor.lanes) {
        (0, 1) => &[I8, I16, I32, I64],
        (1, 1) => &[U8, U16, U32, U64],
        (2, 1) => &[F16, F32, F64],
        (4, 1) => &[BF16],
        (6, 1) => &[Bool],
        _ => &[],
    };
    let described = (tensor.code, tensor.bits, tensor.lanes);
    let dtype = candidates.iter().find(|dtype| 8 * dtype.size() == usize::from(tensor.bits));
    descr_of(
        py,
        *dtype
            .ok_or_else(|| unsupported(format_args!("{described:?} (DLPack code, bits, lanes)")))?,
    )
}

/// The shape, and the strides in bytes unless they are left out as row-major.
fn layout(tensor: &Tensor, size: usize) -> Option<(List<usize>, Option<List<isize>>)> {
    let rank = usize::try_from(tensor.rank).ok().filter(|&rank| rank <= MAX_RANK)?;
    let list = |values: *const i64| match rank {
        0 => Some(&[][..]),
        // SAFETY: a list that is there has one value per axis.
        _ => (!values.is_null()).then(|| unsafe { slice::from_raw_parts(values, rank) }),
    };
    let shape = list(tensor.shape)?.iter().map(|&len| len.try_into().ok());
    let in_bytes = |&stride| isize::try_from(stride).ok()?.checked_mul(size as isize);
    let strides = match list(tensor.strides) {
        Some(strides) => Some(strides.iter().map(in_bytes).collect::<Option<_>>()?),
        None => None,
    };
    Some((shape.collect::<Option<_>>()?, strides))
}
