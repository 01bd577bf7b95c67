//! One call's work, and the share of the machine that it gets.

use alloc::{boxed::Box, format, string::String, vec::Vec};

use crate::backend::Kernel;
use crate::error::{Error, Result};
use crate::kernels::loops::{Machine, cached_bytes};
use crate::kernels::simd::{DetectedTier, Tier, WIDEST, fence};
use crate::memory::try_zeros;
use crate::ops::{Definition, OperatorId, Pass};
use crate::tensor::{Spec, Specs};
use crate::work::{Call, EachWork, MAX_TASKS, Place, Ready, Task, Work, run_tasks};

/// A smaller job is over before a second thread pays.
const LEAST_SHARED_BYTES: usize = 768 << 10;
const LEAST_TASK_BYTES: usize = 128 << 10;

/// A large job has several tasks for each thread, so that one that starts late does less. Each task
/// builds its own tables, so a small one has not.
const TASKS_PER_THREAD: usize = 4;
const LEAST_SPARE_TASK_BYTES: usize = 1 << 20;

/// The share of the machine that a call gets.
#[derive(Clone, Copy)]
struct Job {
    tier: DetectedTier,
    /// What is read and written.
    bytes: usize,
    may_stream: bool,
}

/// Runs a call with no plan. `inputs` include one that the output holds. It allocates only scratch memory that is
/// needed and not lent.
///
/// A graph's tile is at `place` if that is given, and the specs are then the tile's. It allocates nothing, and
/// gives an [`Error::Memory`] if too little is lent.
///
/// # Safety
/// The operator must have checked the call's specs, and have a variant for them.
#[inline]
pub(crate) unsafe fn run(
    op: &dyn Definition,
    tier: Tier,
    inputs: Specs<'_>,
    place: Option<Place<'_>>,
    call: &mut Call<'_>,
) -> Result<()> {
    let (job, task) =
        Job::new(op, tier, [inputs, Specs::Viewed(call.outputs)], place, call.accumulate);
    let mut own = Vec::new();
    job.with_machine(call, |machine, call| {
        lower(op, &task, &mut |work| {
            // SAFETY: the work is made for the specs of these views, and has the scratch memory that it needs.
            let run = |call: &mut Call<'_>| unsafe { work.run(machine, call) };
            if scratch_bytes(work, 1) <= call.scratch.len() {
                return run(call);
            }
            if place.is_some() {
                return Err(Error::Memory { message: String::new() });
            }
            if own.is_empty() {
                let threads = call.executor.map_or(1, |executor| executor.threads().max(1));
                own = try_zeros(scratch_bytes(work, machine.tasks.min(threads)))?;
            }
            run(&mut Call { scratch: &mut own, ..*call })
        })
    })
}

/// A whole call that overwrites.
pub(crate) fn task<'a>(op: &'a dyn Definition, tier: Tier, specs: [Specs<'a>; 2]) -> Task<'a> {
    Job::new(op, tier, specs, None, false).1
}

/// With room to align it.
#[inline]
fn scratch_bytes(work: &dyn Work, threads: usize) -> usize {
    match work.scratch_bytes(threads) {
        0 => 0,
        bytes => bytes.saturating_add(WIDEST),
    }
}

#[inline]
fn lower(op: &dyn Definition, task: &Task<'_>, each: EachWork<'_>) -> Result<()> {
    if task.outputs.iter().all(Spec::is_empty) && !op.rules().checks_values(task) {
        Ok(())
    } else {
        op.rules().lower(task, each)
    }
}

impl Job {
    #[inline]
    fn new<'a>(
        op: &'a dyn Definition,
        tier: Tier,
        [inputs, outputs]: [Specs<'a>; 2],
        place: Option<Place<'a>>,
        accumulates: bool,
    ) -> (Self, Task<'a>) {
        let place = place.or_else(|| {
            let placement = op.placement()?;
            Some(Place {
                shape: placement.inputs[0].shape(),
                field: &placement.fields[0],
                region: &placement.region,
                total_bytes: 0,
            })
        });
        let bytes = |specs: Specs<'_>| specs.iter().map(Spec::bytes).fold(0, usize::saturating_add);
        let (tier, bytes) =
            (DetectedTier::detect().capped(tier), bytes(outputs).saturating_add(bytes(inputs)));
        let may_stream = bytes.max(place.map_or(0, |place| place.total_bytes)) > cached_bytes();
        let task = Task {
            is_backward: op.id().pass == Pass::Backward,
            accumulates,
            wanted: op.wanted(),
            inputs,
            outputs,
            place,
            machine: Machine { stream: may_stream, ..Machine::new(tier, bytes) },
            is_small: bytes < LEAST_SHARED_BYTES && !may_stream,
        };
        (Self { tier, bytes, may_stream }, task)
    }

    #[inline]
    fn tasks(&self, threads: impl FnOnce() -> usize) -> usize {
        match (self.bytes >= LEAST_SHARED_BYTES).then(threads) {
            None | Some(..2) => 1,
            Some(threads) => {
                let each =
                    (self.bytes / threads / LEAST_SPARE_TASK_BYTES).clamp(1, TASKS_PER_THREAD);
                (threads.min(self.bytes / LEAST_TASK_BYTES) * each).min(MAX_TASKS)
            }
        }
    }

    /// Lends `run` the machine, and ends its streaming stores. It must write every output, or fail.
    #[inline]
    fn with_machine(
        &self,
        call: &mut Call<'_>,
        run: impl FnOnce(Machine<'_>, &mut Call<'_>) -> Result<()>,
    ) -> Result<()> {
        call.covered = true;
        let executor = call.executor;
        let is_in_place = call.in_place.is_some() || !call.in_place_pairs.is_empty();
        let machine = Machine {
            stream: self.may_stream && !call.accumulate && !is_in_place,
            tasks: self.tasks(|| executor.map_or(1, |executor| executor.threads())),
            is_read_again: call.accumulate,
            spread: &|tasks, task| run_tasks(executor, tasks, task),
            ..Machine::new(self.tier, self.bytes)
        };
        let outcome = run(machine, call);
        if machine.stream {
            fence();
        }
        outcome
    }
}

/// A call's work, as the kernel of a plan.
pub(crate) struct Planned {
    job: Job,
    /// For a run that overwrites, and for one that accumulates.
    works: [Vec<Box<dyn Work>>; 2],
    id: OperatorId,
    tier: Tier,
    scratch_bytes: usize,
    useful_scratch_bytes: usize,
    name: &'static str,
    details: String,
}

impl Planned {
    /// The operator must have checked the specs, and have a variant for them.
    pub(crate) fn new(
        op: &dyn Definition,
        specs: [Specs<'_>; 2],
        tier: Tier,
        threads: usize,
    ) -> Result<Self> {
        let ((job, task), mut works) =
            (Job::new(op, tier, specs, None, false), [Vec::new(), Vec::new()]);
        for (accumulates, works) in
            [false, true].into_iter().zip(&mut works).take(1 + usize::from(task.is_backward))
        {
            let task = &Task { accumulates, ..task };
            lower(op, task, &mut |work| {
                works.push(work.kept(task));
                Ok(())
            })?;
        }
        let each_thread =
            works[0].iter().map(|work| work.useful_scratch_bytes(&task)).max().unwrap_or(0);
        let threads = job.tasks(|| threads).min(threads);
        let needed = |threads| {
            works.iter().flatten().map(|work| scratch_bytes(&**work, threads)).max().unwrap_or(0)
        };
        Ok(Self {
            job,
            id: op.id(),
            tier,
            scratch_bytes: needed(1),
            useful_scratch_bytes: each_thread.saturating_mul(threads).max(needed(threads)),
            name: "",
            details: String::new(),
            works,
        })
    }

    /// Finds the words for a printed plan, which takes as long as planning does.
    pub(super) fn describe(&mut self, task: &Task<'_>, threads: usize) {
        let (Job { tier, bytes, .. }, first) = (self.job, self.works[0].first());
        let (how, tasks) = (first.map(|work| work.details(task)), self.job.tasks(|| threads));
        let how = how.filter(|how| !how.is_empty()).map(|how| how + ", ").unwrap_or_default();
        self.name = first.map_or("nothing", |work| work.name(Machine::new(tier, bytes)));
        self.details = format!("{how}{tasks} task{}", if tasks == 1 { "" } else { "s" });
    }

    pub(crate) fn does_nothing(&self) -> bool {
        self.works[0].is_empty()
    }

    /// The work of a run that overwrites, if it is one piece that needs only addresses.
    #[inline]
    pub(crate) fn ready(&self) -> Option<&dyn Ready> {
        if let [work] = &self.works[0][..] { work.as_ready() } else { None }
    }

    /// Whether an output may be the very tensor that an input is.
    pub(crate) fn may_overwrite(&self, input: usize, output: usize) -> bool {
        matches!(&self.works[0][..], [work] if work.may_overwrite(input, output))
    }
}

impl Kernel for Planned {
    fn run(&self, call: &mut Call<'_>) -> Result<()> {
        let works = &self.works[usize::from(call.accumulate)];
        let outcome = self.job.with_machine(call, |machine, call| {
            // SAFETY: only the plan that owns this kernel can reach it, and that checks the views and the scratch memory.
            works.iter().try_for_each(|work| unsafe { work.run(machine, call) })
        });
        outcome.map_err(|error| error.within(self.id))
    }

    fn name(&self) -> &str {
        self.name
    }

    fn details(&self) -> String {
        self.details.clone()
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    fn useful_scratch_bytes(&self) -> usize {
        self.useful_scratch_bytes
    }

    fn tier(&self) -> Option<Tier> {
        Some(self.tier)
    }

    fn runs_in_place(&self) -> bool {
        true
    }
}
