//! Lending borrowed work to other threads, without waiting for one that has not started.
//!
//! A scope would wait, and waking a thread can take ten times as long as the work.

use std::any::Any;
use std::boxed::Box;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, RwLock, TryLockError};

type Work<'a> = &'a (dyn Fn(usize) + Sync);

pub struct SharedWork {
    /// Helpers hold the lock while they work. The lender takes the work back before it returns.
    work: RwLock<Option<Work<'static>>>,
    calls: usize,
    next: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl SharedWork {
    /// Calls `work` once with each of `0..calls`. The calling thread takes 0, and all that the threads
    /// which `announce` tells have not taken by then.
    pub fn run(calls: usize, work: Work<'_>, announce: impl FnOnce(&Arc<Self>)) {
        // SAFETY: `recall` ends every use of the reference before this function returns or unwinds.
        let lent = unsafe { core::mem::transmute::<Work<'_>, Work<'static>>(work) };
        let (next, panic) = (AtomicUsize::new(1), Mutex::new(None));
        let shared = Arc::new(Self { work: RwLock::new(Some(lent)), calls, next, panic });
        let recall = Recall(&shared);
        announce(&shared);
        (0..calls.min(1)).chain(shared.unclaimed()).for_each(work);
        drop(recall);
        if let Some(panic) = shared.panic.lock().ok().and_then(|mut panic| panic.take()) {
            resume_unwind(panic);
        }
    }

    /// Makes the calls that are left, if any are. A panic goes to the lender.
    pub fn help(&self) {
        let Ok(lent) = self.work.try_read() else { return };
        let Some(work) = *lent else { return };
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| self.unclaimed().for_each(work)))
            && let Ok(mut first) = self.panic.lock()
        {
            first.get_or_insert(panic);
        }
    }

    fn unclaimed(&self) -> impl Iterator<Item = usize> {
        let claim = |next: usize| (next < self.calls).then(|| next + 1);
        core::iter::from_fn(move || self.next.fetch_update(Relaxed, Relaxed, claim).ok())
    }
}

struct Recall<'a>(&'a SharedWork);

impl Drop for Recall<'_> {
    /// It does not sleep, since a helper's last task ends sooner than a thread wakes.
    fn drop(&mut self) {
        wait_until(|| {
            let mut work = match self.0.work.try_write() {
                Ok(work) => work,
                Err(TryLockError::Poisoned(work)) => work.into_inner(),
                Err(TryLockError::WouldBlock) => return false,
            };
            *work = None;
            true
        });
    }
}

/// Waits without sleeping. It spins between yields, since a yield takes as long as a small task does.
pub fn wait_until(mut is_over: impl FnMut() -> bool) {
    const SPINS: usize = 128;
    loop {
        for _ in 0..SPINS {
            if is_over() {
                return;
            }
            core::hint::spin_loop();
        }
        std::thread::yield_now();
    }
}
