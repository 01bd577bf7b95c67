//! The threads that large calls share.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use oplane::{Executor, RayonExecutor};
use pyo3::prelude::*;

use crate::args::{Arg, integer};
use crate::error::raise;

pub type Threads = Option<Arc<dyn Executor>>;

/// Python forks with the GIL held, so a lock that is only taken under the GIL is free in the child.
fn lock(_gil: Python<'_>) -> MutexGuard<'static, Threads> {
    static THREADS: Mutex<Threads> = Mutex::new(None);
    THREADS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The current threads, which this keeps alive even if they are replaced.
pub fn current(py: Python<'_>) -> Threads {
    lock(py).clone()
}

/// Spreads large calls over ``n`` threads (1 to 1024), the calling one included. The default is 1.
///
/// The setting is for the whole process, and does not change any result. The child of a ``fork``
/// works on its calling thread alone, until it sets a number of its own.
#[pyfunction]
pub fn set_num_threads(n: Arg<'_, '_>) -> PyResult<()> {
    let executor = RayonExecutor::new(integer(n, "n")?).map_err(raise)?;
    *lock(n.py()) = Some(Arc::new(executor));
    Ok(())
}

/// How many threads large calls are spread over: see ``set_num_threads``.
#[pyfunction]
pub fn get_num_threads(py: Python<'_>) -> usize {
    lock(py).as_ref().map_or(1, |threads| threads.threads())
}

/// Stands for so many threads while a plan is made, so that the plan keeps none alive.
pub struct Counted(pub usize);

impl Executor for Counted {
    fn threads(&self) -> usize {
        self.0
    }

    fn execute(&self, _: usize, work: &(dyn Fn(usize) + Sync)) {
        work(0);
    }
}
