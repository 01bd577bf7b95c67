//! The threads that large calls share.

use std::sync::{Mutex, MutexGuard, PoisonError};

use oplane::{Context, RayonExecutor};
use pyo3::prelude::*;

use crate::args::{Arg, integer};
use crate::error::raise;

/// Python forks with the GIL held, so a lock that is only taken under the GIL is free in the child.
fn lock(_gil: Python<'_>) -> MutexGuard<'static, Context> {
    static CONTEXT: Mutex<Context> = Mutex::new(Context::new());
    CONTEXT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A context on the current threads, which it keeps alive even if they are replaced.
pub fn context(py: Python<'_>) -> Context {
    lock(py).clone()
}

/// Spreads large calls over ``n`` threads (1 to 1024), the calling one included. The default is 1.
///
/// The setting is for the whole process, and does not change any result. The child of a ``fork``
/// works on its calling thread alone, until it sets a number of its own.
#[pyfunction]
pub fn set_num_threads(n: Arg<'_, '_>) -> PyResult<()> {
    let executor = RayonExecutor::new(integer(n, "n")?).map_err(raise)?;
    *lock(n.py()) = Context::builder().executor(executor).build();
    Ok(())
}
