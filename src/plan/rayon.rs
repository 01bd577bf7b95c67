//! An executor on rayon's threads.

use std::process;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::error::{Result, ensure, error};
use crate::kernels::loops::{SharedWork, wait_until};
use crate::work::Executor;

/// More than any machine that this crate can keep busy.
const MAX_THREADS: usize = 1024;

/// The stack of the executor's own threads, whatever `RUST_MIN_STACK` says. An unoptimised build needs most of it.
const STACK_BYTES: usize = 2 << 20;

/// How long a thread of the executor's own stays awake for another call.
const LINGER: Duration = Duration::from_micros(500);

/// An [`Executor`] on rayon's threads, beside which the calling thread works too.
///
/// A call never waits for a thread to wake. Threads of the executor's own stay awake for half a
/// millisecond after each call, so that a network's next operator finds them ready.
///
/// Threads do not survive a `fork`. In a child process the executor stays usable, and runs
/// everything on the calling thread.
#[derive(Debug)]
pub struct RayonExecutor {
    pool: Option<ThreadPool>,
    /// `None` for those of rayon's current pool.
    threads: Option<usize>,
    process: u32,
    board: Arc<Board>,
}

/// Where helpers look for work.
#[derive(Debug, Default)]
struct Board {
    latest: Mutex<Weak<SharedWork>>,
    posts: AtomicUsize,
    /// The helpers that are queued or running.
    helpers: AtomicUsize,
}

impl Board {
    fn post(&self, shared: &Arc<SharedWork>) {
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = Arc::downgrade(shared);
        self.posts.fetch_add(1, Relaxed);
    }

    /// Helps with all work that is posted, until none has come for `linger`.
    fn watch(&self, linger: Duration) {
        loop {
            let seen = self.posts.load(Relaxed);
            let latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner).upgrade();
            latest.inspect(|shared| shared.help());
            let idle = Instant::now();
            wait_until(|| self.posts.load(Relaxed) != seen || idle.elapsed() >= linger);
            if idle.elapsed() >= linger {
                self.helpers.fetch_sub(1, Relaxed);
                return;
            }
        }
    }
}

impl RayonExecutor {
    /// Works with `threads` threads: the calling one, and a pool of its own for the rest.
    ///
    /// # Errors
    /// If `threads` is not from 1 to 1024, or the threads cannot be started.
    pub fn new(threads: usize) -> Result<Self> {
        let allowed = (1..=MAX_THREADS).contains(&threads);
        ensure!(allowed, Argument, "found {threads} threads, expected 1 to {MAX_THREADS}");
        let builder = ThreadPoolBuilder::new()
            .thread_name(|index| std::format!("oplane-{index}"))
            .stack_size(STACK_BYTES);
        let pool = (threads > 1).then(|| builder.num_threads(threads - 1).build()).transpose();
        let pool =
            pool.map_err(|cause| error!(Backend, "cannot start {threads} threads: {cause}"))?;
        Ok(Self { pool, threads: Some(threads), process: process::id(), board: Arc::default() })
    }

    /// Works on the pool that the thread of each call belongs to, or else on rayon's global one, which it
    /// leaves alone until it plans or runs.
    ///
    /// ```
    /// use oplane::{Executor, RayonExecutor};
    ///
    /// let executor = RayonExecutor::global();
    /// rayon::ThreadPoolBuilder::new().num_threads(3).build_global()?;
    /// assert_eq!(executor.threads(), 3);
    /// # Ok::<(), rayon::ThreadPoolBuildError>(())
    /// ```
    pub fn global() -> Self {
        Self { pool: None, threads: None, process: process::id(), board: Arc::default() }
    }
}

impl Executor for RayonExecutor {
    fn threads(&self) -> usize {
        let current =
            || if process::id() == self.process { rayon::current_num_threads() } else { 1 };
        self.threads.unwrap_or_else(current)
    }

    fn execute(&self, workers: usize, work: &(dyn Fn(usize) + Sync)) {
        let threads = self.threads();
        if threads == 1 || process::id() != self.process {
            return (0..workers).for_each(work);
        }
        let hire = |helpers: usize| (helpers + 1 < workers.min(threads)).then(|| helpers + 1);
        SharedWork::run(workers, work, |shared| {
            self.board.post(shared);
            while self.board.helpers.fetch_update(Relaxed, Relaxed, hire).is_ok() {
                let board = Arc::clone(&self.board);
                match &self.pool {
                    Some(pool) => pool.spawn(move || board.watch(LINGER)),
                    // A shared pool may have other work.
                    None => rayon::spawn(move || board.watch(Duration::ZERO)),
                }
            }
        });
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
