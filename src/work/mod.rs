//! What lies between an operator and the engines: the work that a call comes down to, and the memory and threads
//! that it runs with.
//!
//! An operator names its own work, and no table names every engine, so a program links only those that it uses.

mod call;
mod executor;
mod fusion;
mod task;
mod variants;

use alloc::{boxed::Box, string::String};

pub use call::Call;
pub use executor::Executor;
pub(crate) use executor::{MAX_TASKS, run_tasks};
pub(crate) use fusion::{Domain, Fusable, Site, Values};
pub(crate) use task::{Place, Task, Wanted};
pub(crate) use variants::{Listed, Variants};

use crate::error::Result;
use crate::kernels::loops::Machine;
use crate::kernels::simd::Ptr;
use crate::tensor::Specs;

/// Receives each piece of a call's work in turn. Work is large, and returning it would cost more than a tiny call's
/// arithmetic.
pub(crate) type EachWork<'a> = &'a mut dyn FnMut(&dyn Work) -> Result<()>;

/// An operator as the built-in backend sees it.
pub(crate) trait Builtin: Listed {
    /// Finds the work of a valid call, whose dtype pair is listed.
    fn lower(&self, task: &Task<'_>, each: EachWork<'_>) -> Result<()>;

    /// Whether a run may refuse the inputs' values, and so has work even if the outputs are empty.
    fn checks_values(&self, _task: &Task<'_>) -> bool {
        false
    }

    fn as_fusable(&self) -> Option<&dyn Fusable> {
        None
    }

    /// How many entries of tables each tile of `size` has to work out anew.
    fn tile_table_entries(&self, _size: &[usize]) -> usize {
        0
    }

    /// Scratch memory that suits most tiles of `size`, and every tile of one element.
    fn tile_scratch_bytes(&self, _inputs: Specs<'_>, _size: &[usize]) -> usize {
        0
    }
}

/// One run of an engine, without its memory.
pub(crate) trait Work: BoxedWork + Send + Sync {
    /// Writes every element of its outputs, or none if the inputs' values are refused.
    ///
    /// # Safety
    /// The call's views must have the specs of the task that the work was made for, accumulate as that does, and
    /// lend the scratch memory that it needs. If
    /// the machine streams, a fence must follow.
    unsafe fn run(&self, machine: Machine<'_>, call: &mut Call<'_>) -> Result<()>;

    /// The work as a plan keeps it, with whatever is worth preparing for many runs.
    fn kept(&self, _task: &Task<'_>) -> Box<dyn Work> {
        self.boxed()
    }

    /// The kernel's name, for people to read.
    fn name(&self, machine: Machine<'_>) -> &'static str;

    /// Its loops or its route, for people to read.
    fn details(&self, _task: &Task<'_>) -> String {
        String::new()
    }

    /// The scratch memory that it needs to use so many threads. A call's pieces of work share theirs, and the first
    /// that needs any asks for all.
    fn scratch_bytes(&self, _threads: usize) -> usize {
        0
    }

    fn as_ready(&self) -> Option<&dyn Ready> {
        None
    }

    /// Whether an output may be the very tensor that an input is.
    fn may_overwrite(&self, _input: usize, _output: usize) -> bool {
        false
    }

    /// The scratch memory that each thread would gain from.
    fn useful_scratch_bytes(&self, _task: &Task<'_>) -> usize {
        0
    }
}

/// Small work that has chosen its kernel, and needs only its tensors' addresses.
pub(crate) trait Ready {
    /// # Safety
    /// `tensors` must have the address of each input and then of each output, as [`Work::run`] would have their views.
    unsafe fn run_at(&self, tensors: &[Ptr], inputs: usize);
}

/// Lets a plan keep work.
pub(crate) trait BoxedWork {
    fn boxed(&self) -> Box<dyn Work>;
}

impl<W: Work + Clone + 'static> BoxedWork for W {
    fn boxed(&self) -> Box<dyn Work> {
        Box::new(self.clone())
    }
}
