//! Honest executors.

use oplane::Executor;

/// Real threads.
pub struct Threads(pub usize);

impl Executor for Threads {
    fn threads(&self) -> usize {
        self.0
    }

    fn execute(&self, workers: usize, work: &(dyn Fn(usize) + Sync)) {
        std::thread::scope(|scope| {
            for worker in 0..workers {
                scope.spawn(move || work(worker));
            }
        });
    }
}

/// Claims this many threads, and runs the last worker first on the calling one. Tasks then run out
/// of order, and the same way every time.
pub struct Reversed(pub usize);

impl Executor for Reversed {
    fn threads(&self) -> usize {
        self.0
    }

    fn execute(&self, workers: usize, work: &(dyn Fn(usize) + Sync)) {
        (0..workers).rev().for_each(work);
    }
}
