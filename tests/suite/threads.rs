//! Executors that break their promises, and one plan on many threads.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier};

use oplane::{Context, Executor};

use crate::cases::{Case, Choices, Threads, Verdict};
use crate::differential::moving;
use crate::property::{every_form, for_all};

type Execute = fn(usize, &(dyn Fn(usize) + Sync));

struct Unruly {
    threads: usize,
    execute: Execute,
    calls: AtomicUsize,
}

impl Executor for Unruly {
    fn threads(&self) -> usize {
        self.threads
    }

    fn execute(&self, workers: usize, work: &(dyn Fn(usize) + Sync)) {
        self.calls.fetch_add(1, Relaxed);
        (self.execute)(workers, work);
    }
}

/// Checks cases that are large enough to be split. Many accumulate or run in place, where a task
/// that ran twice would show.
fn for_large_cases(label: &str, check: impl Fn(&Case) -> Verdict) {
    let forms: Vec<_> = every_form().collect();
    let generate = |choices: &mut Choices<'_>, bytes| moving(choices, &forms, bytes);
    for_all(label, 24, 1usize << 20..2 << 20, generate, check);
}

fn unruly(threads: usize, execute: Execute) -> (Arc<Unruly>, Context) {
    let executor = Arc::new(Unruly { threads, execute, calls: AtomicUsize::new(0) });
    (executor.clone(), Context::builder().executor(executor).build())
}

fn cannot_change_a_result(label: &str, threads: usize, execute: Execute) {
    let (executor, context) = unruly(threads, execute);
    for_large_cases(label, |case| {
        let inputs = case.input_buffers();
        case.check_same(
            &case.run_on(&context, &inputs)?.1,
            &case.run_on(&Context::new(), &inputs)?.1,
        )
    });
    assert_eq!(executor.calls.load(Relaxed) > 0, threads > 1, "whether the executor was used");
}

#[test]
fn an_executor_that_skips() {
    cannot_change_a_result("skips", 4, |_, _| {});
}

#[test]
fn an_executor_that_repeats() {
    cannot_change_a_result("repeats", 4, |workers, work| {
        Threads(6).execute(6, &|worker| (0..2).for_each(|_| work(worker / 2 % workers)));
    });
}

#[test]
fn an_executor_that_invents_workers_and_threads() {
    cannot_change_a_result("invents", usize::MAX, |workers, work| {
        [usize::MAX, workers, usize::MAX / 2].into_iter().for_each(work);
    });
}

#[test]
fn an_executor_without_threads() {
    cannot_change_a_result("none", 0, |_, _| {});
}

#[test]
fn an_executor_that_panics_leaves_the_plan_usable() {
    let (executor, context) = unruly(4, |_, _| resume_unwind(Box::new("out of threads")));
    for_large_cases("panics", |case| {
        let (plan, inputs) = (case.plan(&context).unwrap(), case.input_buffers());
        let calls = executor.calls.load(Relaxed);
        let panicked = catch_unwind(AssertUnwindSafe(|| case.run(&plan, &inputs))).is_err();
        assert_eq!(panicked, executor.calls.load(Relaxed) > calls);
        let again = case.call(&inputs, plan.scratch_bytes(), |inputs, outputs, options| {
            plan.run_with(inputs, outputs, options.executor(&Threads(2)))
        });
        case.check_same(&again.unwrap(), &case.run_on(&Context::new(), &inputs)?.1)
    });
    assert!(executor.calls.load(Relaxed) > 0, "the executor was never used");
}

#[test]
fn one_plan_runs_on_many_threads_at_once() {
    for_large_cases("shared", |case| {
        let inputs = case.input_buffers();
        let (plan, expected) =
            case.run_on(&Context::builder().executor(Threads(2)).build(), &inputs)?;
        let start = Barrier::new(4);
        let run = || {
            start.wait();
            case.check_same(&case.run(&plan, &inputs).unwrap(), &expected)
        };
        std::thread::scope(|scope| {
            [(); 4].map(|()| scope.spawn(run)).into_iter().try_for_each(|run| run.join().unwrap())
        })
    });
}

#[cfg(feature = "rayon")]
#[test]
fn rayon_gives_the_same_bits() {
    use oplane::RayonExecutor;

    let executors = [RayonExecutor::new(3).unwrap(), RayonExecutor::global()];
    let contexts = executors.map(|executor| Context::builder().executor(executor).build());
    for_large_cases("rayon", |case| {
        let inputs = case.input_buffers();
        let (_, expected) = case.run_on(&Context::new(), &inputs)?;
        let same = |context| case.check_same(&case.run_on(context, &inputs)?.1, &expected);
        contexts.iter().try_for_each(same)
    });
    crate::support::assert_refused(RayonExecutor::new(0), "Argument", &["0 threads"]);
}

#[cfg(feature = "rayon")]
#[test]
fn rayon_has_the_width_of_the_pool_that_calls() {
    let executor = oplane::RayonExecutor::global();
    for threads in [3, 5] {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        assert_eq!(pool.install(|| executor.threads()), threads);
    }
}

#[cfg(feature = "rayon")]
#[test]
fn rayon_makes_each_call_once_and_passes_on_a_helpers_panic() {
    use std::sync::Barrier;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use oplane::RayonExecutor;

    let executor = RayonExecutor::new(3).unwrap();
    let count_calls = || {
        for workers in (0..6).cycle().take(600) {
            let calls: Vec<_> = (0..workers).map(|_| AtomicUsize::new(0)).collect();
            executor.execute(workers, &|worker| _ = calls[worker].fetch_add(1, Relaxed));
            assert!(calls.iter().all(|calls| calls.load(Relaxed) == 1));
        }
    };
    // The caller waits here, so a helper must take the second call.
    let both = Barrier::new(2);
    let panics = |worker| {
        both.wait();
        assert_eq!(worker, 0, "as the test asks");
    };
    let call = std::panic::AssertUnwindSafe(|| executor.execute(2, &panics));
    assert!(std::panic::catch_unwind(call).is_err());
    std::thread::scope(|scope| {
        scope.spawn(count_calls);
        count_calls();
    });
}
