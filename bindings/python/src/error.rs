//! Python's exceptions for the crate's errors and for bad arguments.

use std::fmt::{Display, Write};

use oplane::Error;
use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;

#[cold]
pub fn raise(error: Error) -> PyErr {
    let mut message = String::new();
    if message.try_reserve(1 << 10).is_err() {
        return no_memory();
    }
    _ = write!(message, "{error}");
    match error {
        Error::DType { .. } => PyTypeError::new_err(message),
        Error::Memory { .. } => PyMemoryError::new_err(message),
        Error::Backend { .. } => PyRuntimeError::new_err(message),
        _ => PyValueError::new_err(message),
    }
}

/// Making this allocates nothing.
#[cold]
pub fn no_memory() -> PyErr {
    PyMemoryError::new_err(())
}

#[cold]
pub fn wrong_type(name: &str, found: &Bound<'_, PyAny>, expected: impl Display) -> PyErr {
    match found.get_type().name() {
        Ok(found) => PyTypeError::new_err(format!("{name}: found {found}, expected {expected}")),
        Err(error) => error,
    }
}

#[cold]
pub fn wrong_value(name: &str, found: impl Display, expected: impl Display) -> PyErr {
    PyValueError::new_err(format!("{name}: found {found}, expected {expected}"))
}
