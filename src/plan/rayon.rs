//! An executor on rayon's threads.

use std::process;

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::backend::executor::Executor;
use crate::error::{Result, ensure, error};

/// More than any machine that this crate can keep busy.
const MAX_THREADS: usize = 1024;

/// An [`Executor`] on rayon's threads, beside which the calling thread works too.
///
/// Threads do not survive a `fork`. In a child process the executor stays usable, and runs
/// everything on the calling thread.
#[derive(Debug)]
pub struct RayonExecutor {
    /// `None` for rayon's current pool.
    pool: Option<ThreadPool>,
    threads: usize,
    process: u32,
}

impl RayonExecutor {
    /// Works with `threads` threads: the calling one, and a pool of its own for the rest.
    ///
    /// # Errors
    /// If `threads` is not from 1 to 1024, or the threads cannot be started.
    pub fn new(threads: usize) -> Result<Self> {
        let allowed = (1..=MAX_THREADS).contains(&threads);
        ensure!(allowed, Argument, "found {threads} threads, expected 1 to {MAX_THREADS}");
        let builder = ThreadPoolBuilder::new().thread_name(|index| std::format!("oplane-{index}"));
        let pool = (threads > 1).then(|| builder.num_threads(threads - 1).build()).transpose();
        let pool =
            pool.map_err(|cause| error!(Backend, "cannot start {threads} threads: {cause}"))?;
        Ok(Self { pool, threads, process: process::id() })
    }

    /// Works on the pool that the calling thread belongs to, or else on rayon's global one.
    pub fn global() -> Self {
        Self { pool: None, threads: rayon::current_num_threads(), process: process::id() }
    }
}

impl Executor for RayonExecutor {
    fn threads(&self) -> usize {
        self.threads
    }

    fn execute(&self, workers: usize, work: &(dyn Fn(usize) + Sync)) {
        if self.threads == 1 || process::id() != self.process {
            return (0..workers).for_each(work);
        }
        match &self.pool {
            Some(pool) => pool.in_place_scope(|scope| share(scope, workers, work)),
            None => rayon::in_place_scope(|scope| share(scope, workers, work)),
        }
    }
}

fn share<'a>(scope: &rayon::Scope<'a>, workers: usize, work: &'a (dyn Fn(usize) + Sync)) {
    for worker in 1..workers {
        scope.spawn(move |_| work(worker));
    }
    if workers > 0 {
        work(0);
    }
}

impl Drop for RayonExecutor {
    fn drop(&mut self) {
        // Stopping a pool takes locks that the parent's threads may have held at the fork.
        if process::id() != self.process {
            core::mem::forget(self.pool.take());
        }
    }
}
