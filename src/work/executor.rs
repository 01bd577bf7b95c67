//! Running tasks on the caller's threads.

use alloc::{boxed::Box, sync::Arc};
use core::sync::atomic::{AtomicUsize, Ordering};

/// A source of threads. Without one, everything runs on the calling thread.
///
/// Workers claim tasks atomically, and the caller finishes whatever is left. So an executor that
/// skips or repeats a call costs time, but cannot change a result.
///
/// ```
/// struct Scoped(usize);
///
/// impl oplane::Executor for Scoped {
///     fn threads(&self) -> usize {
///         self.0
///     }
///
///     fn execute(&self, workers: usize, work: &(dyn Fn(usize) + Sync)) {
///         std::thread::scope(|scope| {
///             for worker in 1..workers {
///                 scope.spawn(move || work(worker));
///             }
///             work(0);
///         });
///     }
/// }
/// ```
pub trait Executor: Send + Sync {
    /// How many threads can work at once, the calling one included.
    fn threads(&self) -> usize;

    /// Calls `work` with each of `0..workers`, at the same time if it can. The calling thread should
    /// be one of the workers.
    fn execute(&self, workers: usize, work: &(dyn Fn(usize) + Sync));
}

macro_rules! executors_behind {
    ($($pointer:ty),+) => {$(
        impl<E: Executor + ?Sized> Executor for $pointer {
            fn threads(&self) -> usize {
                (**self).threads()
            }

            fn execute(&self, workers: usize, work: &(dyn Fn(usize) + Sync)) {
                (**self).execute(workers, work);
            }
        }
    )+};
}

executors_behind!(&E, Box<E>, Arc<E>);

/// The most tasks in one [`run_tasks`], which keeps a bit for each.
pub(crate) const MAX_TASKS: usize = usize::BITS as usize;

/// Runs each of `0..tasks` exactly once, whatever the executor does.
pub(crate) fn run_tasks(
    executor: Option<&dyn Executor>,
    tasks: usize,
    task: &(dyn Fn(usize) + Sync),
) {
    assert!(tasks <= MAX_TASKS);
    let workers = executor.map_or(1, Executor::threads).min(tasks);
    let Some(executor) = executor.filter(|_| workers > 1) else { return (0..tasks).for_each(task) };
    let claimed = AtomicUsize::new(0);
    // Each worker starts at its own share, so that on repeated runs it finds its data in its cache.
    let work = |worker: usize| {
        let home = worker % workers * tasks / workers;
        for index in (home..tasks).chain((0..home).rev()) {
            if claimed.fetch_or(1 << index, Ordering::Relaxed) >> index & 1 == 0 {
                task(index);
            }
        }
    };
    executor.execute(workers, &work);
    work(0);
}
