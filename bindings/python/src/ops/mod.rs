//! The package's functions. Their doc comments are the Python docstrings.

pub mod elementwise;
pub mod movement;
pub mod norm;
mod optional;
pub mod pool;
pub mod reduce;
pub mod sample;

use pyo3::prelude::*;
use pyo3::types::{PyCFunction, PyString};

/// Adds a function to the module. One with a builtin's name stays out of `__all__`, so that `import *` hides none.
pub fn export(module: &Bound<'_, PyModule>, function: Bound<'_, PyCFunction>) -> PyResult<()> {
    let name = function.getattr("__name__")?.cast_into::<PyString>()?;
    match module.py().import("builtins")?.hasattr(&name)? {
        true => module.setattr(name, function),
        false => module.add_function(function),
    }
}
