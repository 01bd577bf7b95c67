//! A pooling's kernel calls, worked out once for a plan that runs many times.

use alloc::vec::Vec;
use core::array::from_fn;
use core::fmt;
use core::mem::MaybeUninit;
use core::ops::{ControlFlow, Range};

use super::scratch::{Arena, MOST_STACK_BYTES, stack_bytes};
use super::{Runner, wanted_bytes};
use crate::kernels::loops::{Buffer, Machine, with_stack};
use crate::kernels::simd::{Ptr, WIDEST};
use crate::kernels::window::block::{Base, Bases};
use crate::kernels::window::plan::Local;
use crate::kernels::window::plan::program::Program;
use crate::kernels::window::plan::script;
use crate::kernels::window::problem::Problem;
use crate::kernels::window::region::Region;
use crate::kernels::window::route::Route;

/// Past these, planning is a small part of a run, and a recording would crowd the caches.
const MOST_JOB_BYTES: usize = 16 << 20;
const MOST_SCRIPT_BYTES: usize = 128 << 10;
const MOST_BOXES: usize = 1 << 10;

/// With fewer, the threads' shares are uneven, and they do better to cut boxes of their own.
const LEAST_BOXES_PER_TASK: usize = 4;

/// Where a box's calls are, and where its part of each tensor starts.
struct RecordedBox {
    script: Range<usize>,
    offsets: [isize; Base::Arena as usize],
}

#[derive(Default)]
pub struct Recording {
    /// The scripts are in its spare room, from the one that starts at `first`.
    memory: Vec<Buffer<WIDEST>>,
    first: usize,
    boxes: Vec<RecordedBox>,
    buffer_bytes: usize,
}

/// Takes the boxes of a [`Runner`], which then runs none.
#[derive(Default)]
pub struct Recorder<const N: usize> {
    recording: Recording,
    scripts: Vec<(Local<N>, Range<usize>)>,
}

impl<const N: usize> Recorder<N> {
    /// `None` if there is no room for it.
    #[inline(never)]
    pub fn add(&mut self, local: &Local<N>, program: &mut Program<'_>) -> Option<()> {
        let known = self.scripts.iter().rfind(|known| known.0 == *local);
        let script = match known {
            Some(known) => known.1.clone(),
            None => {
                self.scripts.try_reserve(1).ok()?;
                self.scripts.push((*local, program.keep()));
                self.scripts.last()?.1.clone()
            }
        };
        self.recording.add(script, program)
    }
}

/// `None` if the job is too large. The problem's tensors must be at address zero, and one call of
/// [`pool`](super::pool) be all of its work.
pub fn record<const N: usize>(
    problem: &mut Problem<'_, N>,
    machine: Machine<'_>,
    wants_scratch: bool,
) -> Option<Recording> {
    (machine.bytes <= MOST_JOB_BYTES).then_some(())?;
    problem.merge_planes();
    problem.merge_global_axes();
    let (stack, whole) = (stack_bytes(problem), Region::whole(problem.outputs()));
    let room = if wants_scratch {
        wanted_bytes(problem, machine.tier, whole.lens).max(stack)
    } else {
        stack
    };
    let route = Route::new(problem, machine.tier, &whole.lens, room);
    let (mut lent, mut recorder) = (lines(MOST_SCRIPT_BYTES)?, Recorder::default());
    let memory = Ptr::new(lent.as_mut_ptr());
    // SAFETY: a runner that records touches no tensor and no buffer, and the scripts have their memory.
    let outcome = unsafe {
        let mut runner = Runner::new(
            problem,
            &route,
            machine,
            whole.lens,
            Arena { first: Ptr::NULL, bytes: room },
        );
        runner.record(&mut recorder, (memory, MOST_SCRIPT_BYTES));
        runner.run(whole, &mut |_, _, _| ControlFlow::Continue(()))
    };
    outcome.continue_value()?;
    let first = recorder.scripts.last()?.1.start;
    let bytes = room + MOST_SCRIPT_BYTES - first;
    let mut kept = lines(bytes)?;
    // SAFETY: the scripts fill the end of the lent memory, and the new one has room for them.
    unsafe { Ptr::new(kept.as_mut_ptr()).copy_from(memory.element::<u8>(first - room), bytes) };
    Some(Recording { memory: kept, first, ..recorder.recording })
}

/// An empty vector with room for so many bytes.
fn lines(bytes: usize) -> Option<Vec<Buffer<WIDEST>>> {
    let mut lines = Vec::new();
    lines.try_reserve_exact(bytes.div_ceil(WIDEST)).ok().map(|()| lines)
}

impl Recording {
    fn add(&mut self, script: Range<usize>, program: &Program<'_>) -> Option<()> {
        (self.boxes.len() < MOST_BOXES && self.boxes.try_reserve(1).is_ok()).then_some(())?;
        let offsets = from_fn(|base| program.bases[base].position());
        self.boxes.push(RecordedBox { script, offsets });
        self.buffer_bytes = self.buffer_bytes.max(program.buffer_bytes());
        Some(())
    }

    /// The scratch memory that each task needs.
    pub fn scratch_bytes(&self) -> usize {
        if self.buffer_bytes > MOST_STACK_BYTES { self.buffer_bytes + WIDEST } else { 0 }
    }

    /// Whether its boxes go round the machine's tasks.
    pub fn suits(&self, machine: Machine<'_>) -> bool {
        machine.tasks == 1 || self.boxes.len() >= LEAST_BOXES_PER_TASK * machine.tasks
    }

    /// Returns whether it ran, which it does not if it has too little scratch memory.
    ///
    /// # Safety
    /// The tensors at the bases must be as the pooling that was recorded needs them.
    pub unsafe fn replay(
        &self,
        mut bases: Bases,
        machine: Machine<'_>,
        scratch: &mut [MaybeUninit<u8>],
    ) -> bool {
        let slots = scratch.len().checked_div(self.scratch_bytes()).unwrap_or(usize::MAX);
        let (tasks, scratch) = (machine.tasks.min(slots), Ptr::new(scratch.as_mut_ptr()));
        bases[Base::Script as usize] = Ptr::new(self.memory.as_ptr()).step(self.first, -1);
        let run_task = |task: usize| {
            let [start, end] = [task, task + 1].map(|task| task * self.boxes.len() / tasks);
            let run_in = &mut |arena: Ptr, _| {
                let mut own = bases;
                own[Base::Arena as usize] = arena;
                for RecordedBox { script, offsets } in &self.boxes[start..end] {
                    (0..offsets.len())
                        .for_each(|base| own[base] = bases[base].offset(offsets[base]));
                    // SAFETY: the script was planned for this box of the caller's tensors, which no other task has, and for
                    // buffers that this task's arena has room for.
                    unsafe { script::run(&machine, &own, script.clone()) };
                }
            };
            match self.scratch_bytes() {
                0 => with_stack(self.buffer_bytes, run_in),
                _ => run_in(
                    scratch.element::<u8>(scratch.gap_to(WIDEST) + task * self.buffer_bytes),
                    0,
                ),
            }
        };
        match tasks {
            0 => return false,
            1 => run_task(0),
            _ => (machine.spread)(tasks, &run_task),
        }
        true
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} boxes", self.boxes.len())
    }
}
