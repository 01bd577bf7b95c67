//! One call's work, and the share of the machine that it gets.

use alloc::{format, string::String};

use super::{Work, definition_of, row_of};
use crate::backend::executor::{MAX_TASKS, run_tasks};
use crate::backend::{Call, Kernel, Request, tier::Tier};
use crate::error::Result;
use crate::kernels::simd::{Ty, fence};
use crate::kernels::{Isa, Machine, cached_bytes};
use crate::ops::{Definition, OperatorId, Pass};
use crate::tensor::{DType, Region, Spec, Specs};

/// A smaller job is over before a second thread pays.
const LEAST_SHARED_BYTES: usize = 1 << 20;
const LEAST_TASK_BYTES: usize = 128 << 10;

/// A large job has several tasks for each thread, so that one that starts late does less. Each task
/// builds its own tables, so a small one has not.
const TASKS_PER_THREAD: usize = 4;

/// Where a tile of an operator with one input lies.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    /// The shape of the whole input.
    pub(crate) shape: &'a [usize],
    pub(crate) field: &'a Region,
    pub(crate) region: &'a Region,
    /// What all the tiles move between them, if their results are not read again soon; else 0.
    pub(crate) total_bytes: usize,
}

/// A valid call, without its memory.
pub(super) struct Task<'a> {
    pub(super) is_backward: bool,
    pub(super) only_gradient: Option<usize>,
    pub(super) inputs: Specs<'a>,
    pub(super) outputs: Specs<'a>,
    pub(super) place: Option<Place<'a>>,
    pub(super) machine: Machine<'a>,
}

impl Task<'_> {
    /// The shape of the operator's whole first input, whichever the pass.
    pub(super) fn input_shape(&self) -> &[usize] {
        let own = if self.is_backward { self.outputs } else { self.inputs }.get(0).shape();
        self.place.map_or(own, |place| place.shape)
    }

    /// Whether no run can stream or use threads, so that everything can be prepared now.
    #[inline]
    pub(super) fn is_small(&self) -> bool {
        self.machine.bytes < LEAST_SHARED_BYTES && !self.machine.stream
    }
}

#[inline]
pub(super) fn lane_type(spec: &Spec) -> Ty {
    match spec.dtype() {
        DType::Bool | DType::U8 => Ty::U8,
        DType::I8 => Ty::I8,
        DType::U16 => Ty::U16,
        DType::I16 => Ty::I16,
        DType::U32 => Ty::U32,
        DType::I32 => Ty::I32,
        DType::U64 => Ty::U64,
        DType::I64 => Ty::I64,
        DType::F16 => Ty::F16,
        DType::BF16 => Ty::BF16,
        DType::F32 => Ty::F32,
        DType::F64 => Ty::F64,
    }
}

/// A call that is ready to run. Making one allocates nothing.
pub(crate) struct Job {
    work: Work,
    isa: Isa,
    /// What is read and written.
    bytes: usize,
    may_stream: bool,
}

impl Job {
    /// A job that has nothing to do yet.
    #[inline]
    pub(crate) fn new(tier: Tier) -> Self {
        Self { work: Work::Nothing, isa: tier.isa(), bytes: 0, may_stream: false }
    }

    /// Readies a new job for a call that `op` has checked. `None` if there is no variant for its dtypes.
    #[inline]
    pub(crate) fn prepare(
        &mut self,
        op: &dyn Definition,
        inputs: Specs<'_>,
        outputs: Specs<'_>,
    ) -> Option<()> {
        let place = op.placement().map(|placement| Place {
            shape: placement.inputs[0].shape(),
            field: &placement.fields[0],
            region: &placement.region,
            total_bytes: 0,
        });
        self.prepare_at(op, inputs, outputs, place)
    }

    /// As [`Self::prepare`], for the tile at `place` if there is one. The specs are then the tile's.
    pub(crate) fn prepare_at(
        &mut self,
        op: &dyn Definition,
        inputs: Specs<'_>,
        outputs: Specs<'_>,
        place: Option<Place<'_>>,
    ) -> Option<()> {
        let (id, pair) = (op.id(), (inputs.get(0).dtype(), outputs.get(0).dtype()));
        row_of(id.name)?.pairs(id.pass).contains(&pair).then_some(())?;
        let bytes = |specs: Specs<'_>| specs.iter().map(Spec::bytes).fold(0, usize::saturating_add);
        let written = bytes(outputs);
        let (is_backward, bytes) =
            (id.pass == Pass::Backward, written.saturating_add(bytes(inputs)));
        let may_stream = bytes.max(place.map_or(0, |place| place.total_bytes)) > cached_bytes();
        let machine = Machine { stream: may_stream, ..Machine::new(self.isa, bytes) };
        let only_gradient = op.only_gradient();
        let task = Task { is_backward, only_gradient, inputs, outputs, place, machine };
        (self.bytes, self.may_stream) = (bytes, may_stream);
        let has_saved_indices = || {
            let is_indices = |spec: &Spec| spec.dtype() == DType::I64 && !spec.is_empty();
            is_backward && inputs.iter().any(is_indices)
        };
        // Saved indices are checked even if there is nothing to write.
        if written == 0 && !has_saved_indices() {
            Some(())
        } else {
            definition_of(op)?.prepare(&task, &mut self.work)
        }
    }

    #[inline]
    fn tasks(&self, threads: impl FnOnce() -> usize) -> usize {
        match (self.bytes >= LEAST_SHARED_BYTES).then(threads) {
            None | Some(..2) => 1,
            Some(threads) => {
                let each = (self.bytes / threads / LEAST_SHARED_BYTES).clamp(1, TASKS_PER_THREAD);
                (threads.min(self.bytes / LEAST_TASK_BYTES) * each).min(MAX_TASKS)
            }
        }
    }

    /// Writes every element of the outputs, or none if the inputs' values are refused.
    ///
    /// # Safety
    /// The call's views must have the specs that the job was prepared for.
    #[inline]
    pub(crate) unsafe fn run(&self, call: &mut Call<'_>) -> Result<()> {
        call.covered = true;
        let executor = call.executor;
        let machine = Machine {
            stream: self.may_stream && !call.accumulate && call.in_place.is_none(),
            tasks: self.tasks(|| executor.map_or(1, |executor| executor.threads())),
            is_read_again: call.accumulate,
            spread: &|tasks, task| run_tasks(executor, tasks, task),
            ..Machine::new(self.isa, self.bytes)
        };
        // SAFETY: the caller's contract, and the fence follows.
        let outcome = unsafe { self.work.run(machine, call) };
        if machine.stream {
            fence();
        }
        outcome
    }
}

/// A job as the kernel of a plan.
pub(super) struct Planned {
    job: Job,
    id: OperatorId,
    tier: Tier,
    tasks: usize,
    useful_scratch_bytes: usize,
    /// How the work is done, for people to read.
    route: String,
}

impl Planned {
    pub(super) fn new(job: Job, request: &Request<'_>) -> Self {
        let (tasks, specs) =
            (job.tasks(|| request.threads), [request.inputs, request.outputs].map(Specs::Planned));
        let (useful_scratch_bytes, route) = match &job.work {
            Work::Pool(pooling) => {
                super::pool::survey(pooling, specs, job.isa, tasks.min(request.threads))
            }
            _ => (0, String::new()),
        };
        Self { job, id: request.op.id(), tier: request.tier, tasks, useful_scratch_bytes, route }
    }
}

impl Kernel for Planned {
    fn run(&self, call: &mut Call<'_>) -> Result<()> {
        // SAFETY: only the plan that owns this kernel can reach it, and that checks the views.
        unsafe { self.job.run(call) }.map_err(|error| error.within(self.id))
    }

    fn name(&self) -> &str {
        self.job.work.name(Machine::new(self.job.isa, self.job.bytes))
    }

    fn details(&self) -> String {
        let (Self { tasks, route, .. }, shape) = (self, self.job.work.shape());
        let (separator, plural) =
            (if route.is_empty() { "" } else { ", " }, if *tasks == 1 { "" } else { "s" });
        format!("{shape}{route}{separator}{tasks} task{plural}")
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
