//! The host's parallel-for, as an executor.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Mutex, PoisonError};
use std::{any::Any, ptr};

/// One worker's share of a run.
pub type OplaneWork = Option<unsafe extern "C" fn(closure: *mut c_void, worker: usize)>;

/// Calls `work(closure, i)` for each i below `workers`, at the same time if it can, and returns once
/// every call that it made has. It must not throw or jump out. Skipping or repeating a call costs
/// time, but cannot change a result.
pub type OplaneParallelFor = Option<
    unsafe extern "C" fn(pool: *mut c_void, workers: usize, work: OplaneWork, closure: *mut c_void),
>;

pub(crate) struct HostExecutor {
    threads: usize,
    parallel_for: OplaneParallelFor,
    pool: *mut c_void,
}

impl HostExecutor {
    /// # Safety
    /// While the executor lives, any thread may call `parallel_for` with `pool`, and it must keep the
    /// contract of [`OplaneParallelFor`].
    pub(crate) unsafe fn new(
        threads: usize,
        parallel_for: OplaneParallelFor,
        pool: *mut c_void,
    ) -> Self {
        Self { threads, parallel_for, pool }
    }
}

// SAFETY: the contract of `new`.
unsafe impl Send for HostExecutor {}
// SAFETY: the contract of `new`.
unsafe impl Sync for HostExecutor {}

struct Closure<'a> {
    work: &'a (dyn Fn(usize) + Sync),
    /// Carries a worker's panic around the host's frames, which it must not unwind.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// # Safety
/// `closure` must point to a live [`Closure`].
unsafe extern "C" fn run_worker(closure: *mut c_void, worker: usize) {
    // SAFETY: the caller's contract.
    let closure = unsafe { &*closure.cast::<Closure<'_>>() };
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| (closure.work)(worker))) {
        *closure.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
    }
}

impl oplane::Executor for HostExecutor {
    fn threads(&self) -> usize {
        self.threads
    }

    fn execute(&self, workers: usize, work: &(dyn Fn(usize) + Sync)) {
        let Some(parallel_for) = self.parallel_for else { return };
        let closure = Closure { work, panic: Mutex::new(None) };
        let opaque = ptr::from_ref(&closure).cast_mut().cast();
        // SAFETY: the contract of `new`, by which no call outlives `closure`.
        unsafe { parallel_for(self.pool, workers, Some(run_worker), opaque) };
        if let Ok(Some(panic)) = closure.panic.into_inner() {
            resume_unwind(panic);
        }
    }
}

#[cfg(test)]
mod tests {
    use oplane::Executor;

    use super::*;
    use crate::status::{OPLANE_ERROR_INTERNAL, guard};

    /// # Safety
    /// `work` must accept `closure`.
    unsafe extern "C" fn serial(_: *mut c_void, n: usize, work: OplaneWork, closure: *mut c_void) {
        // SAFETY: the caller's contract.
        (0..n).for_each(|worker| unsafe { work.unwrap()(closure, worker) });
    }

    #[test]
    fn a_workers_panic_goes_around_the_host() {
        // SAFETY: `serial` uses no pool, and returns after its calls.
        let executor = unsafe { HostExecutor::new(2, Some(serial), ptr::null_mut()) };
        let status = guard(|| {
            executor.execute(2, &|worker| assert_eq!(worker, 0));
            Ok(())
        });
        assert_eq!(status, OPLANE_ERROR_INTERNAL);
    }
}
