//! NumPy's dtypes and the crate's.

use numpy::npyffi::NPY_TYPES;
use numpy::{PyArrayDescr, PyArrayDescrMethods};
use oplane::DType;
use pyo3::exceptions::PyTypeError;
use pyo3::{prelude::*, sync::PyOnceLock, types::PyString, types::PyType};

pub type Descr<'py> = Bound<'py, PyArrayDescr>;

/// The dtype that `descr` holds, in either byte order.
#[inline]
pub fn dtype_of(descr: &Descr<'_>) -> PyResult<DType> {
    // Other packages' dtypes choose their kind freely, so it says nothing about them.
    let is_numpys_own = (0..=NPY_TYPES::NPY_HALF as i32).contains(&descr.num());
    Ok(match (is_numpys_own, descr.kind(), descr.itemsize()) {
        (true, b'b', 1) => DType::Bool,
        (true, b'u', 1) => DType::U8,
        (true, b'i', 1) => DType::I8,
        (true, b'u', 2) => DType::U16,
        (true, b'i', 2) => DType::I16,
        (true, b'u', 4) => DType::U32,
        (true, b'i', 4) => DType::I32,
        (true, b'u', 8) => DType::U64,
        (true, b'i', 8) => DType::I64,
        (true, b'f', 2) => DType::F16,
        (true, b'f', 4) => DType::F32,
        (true, b'f', 8) => DType::F64,
        (false, _, 2) if descr.typeobj().is(bfloat16(descr.py())?) => DType::BF16,
        _ => return Err(unsupported(descr)),
    })
}

#[cold]
pub fn unsupported(dtype: impl std::fmt::Display) -> PyErr {
    let expected = "bool, an integer of 8 to 64 bits, float16, bfloat16, float32 or float64";
    PyTypeError::new_err(format!("dtype {dtype} is not supported, expected {expected}"))
}

/// Imported on first use, which also teaches NumPy the name "bfloat16".
fn bfloat16(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static TYPE: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    TYPE.import(py, "ml_dtypes", "bfloat16")
}

/// NumPy's dtype for one of PyTorch's, or for anything that `numpy.dtype` takes, "bfloat16" included.
pub fn descr_for<'py>(dtype: &Bound<'py, PyAny>) -> PyResult<Descr<'py>> {
    let py = dtype.py();
    PyArrayDescr::new(py, dtype).or_else(|_| {
        bfloat16(py)?;
        match dtype.get_type().fully_qualified_name()? == "torch.dtype" {
            true => PyArrayDescr::new(py, dtype.str()?.to_cow()?.trim_start_matches("torch.")),
            false => PyArrayDescr::new(py, dtype),
        }
    })
}

/// NumPy's dtype for the crate's.
pub fn descr_of(py: Python<'_>, dtype: DType) -> PyResult<Descr<'_>> {
    static KNOWN: [PyOnceLock<Py<PyArrayDescr>>; DType::ALL.len()] =
        [const { PyOnceLock::new() }; DType::ALL.len()];
    let descr = KNOWN[dtype as usize].get_or_try_init(py, || {
        let name = match dtype.to_string().as_bytes() {
            b"bool" => "bool".into(),
            b"bf16" => "bfloat16".into(),
            name => format!("{}{}", name[0] as char, dtype.size()),
        };
        descr_for(&PyString::new(py, &name)).map(Bound::unbind)
    });
    Ok(descr?.bind(py).clone())
}

#[inline]
pub fn is_swapped(descr: &Descr<'_>) -> bool {
    descr.is_native_byteorder() == Some(false)
}

/// The same dtype in this machine's byte order.
pub fn native(descr: Descr<'_>) -> PyResult<Descr<'_>> {
    if is_swapped(&descr) { PyArrayDescr::new(descr.py(), descr.typeobj()) } else { Ok(descr) }
}
