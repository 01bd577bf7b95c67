//! What may differ between runs of one plan.

use core::fmt;

use crate::error::{Result, ensure};
use crate::tensor::RawView;
use crate::work::{Call, Executor};

/// Options for one run. The default overwrites, lends no scratch, and uses the context's executor.
#[derive(Default)]
pub struct RunOptions<'a> {
    accumulate: bool,
    pub(super) in_place: Option<usize>,
    pub(super) in_place_pairs: &'a [(usize, usize)],
    pub(super) scratch: &'a mut [u8],
    allocates_scratch: bool,
    executor: Option<&'a dyn Executor>,
}

impl<'a> RunOptions<'a> {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes a backward pass add to its outputs, which must come from [`ViewMut`](crate::ViewMut)s.
    #[must_use]
    pub fn accumulate(self, accumulate: bool) -> Self {
        Self { accumulate, ..self }
    }

    /// Says that the output, which must come from a [`ViewMut`](crate::ViewMut), holds input number
    /// `input`. That input is then left out of the list. See
    /// [`Plan::in_place_inputs`](crate::Plan::in_place_inputs).
    #[must_use]
    pub fn in_place(self, input: usize) -> Self {
        Self { in_place: Some(input), in_place_pairs: &[], ..self }
    }

    /// As [`Self::in_place`], for a [graph](crate::Graph) with several outputs. Each pair is an input and the output
    /// that holds it, in the inputs' order. See [`Plan::may_overwrite`](crate::Plan::may_overwrite).
    #[must_use]
    pub fn in_place_pairs(self, pairs: &'a [(usize, usize)]) -> Self {
        match *pairs {
            [(input, 0)] => self.in_place(input),
            _ => Self { in_place: None, in_place_pairs: pairs, ..self },
        }
    }

    /// Lends the memory that [`Plan::scratch_bytes`](crate::Plan::scratch_bytes) asks for, or up to
    /// [`Plan::useful_scratch_bytes`](crate::Plan::useful_scratch_bytes).
    #[must_use]
    pub fn scratch(self, scratch: &'a mut [u8]) -> Self {
        Self { scratch, ..self }
    }

    /// Lets the built-in backend allocate the scratch memory that would make this run faster. If there
    /// is none to be had, it runs without.
    #[must_use]
    pub fn allocate_scratch(self, allocates_scratch: bool) -> Self {
        Self { allocates_scratch, ..self }
    }

    /// Uses these threads in place of the context's.
    #[must_use]
    pub fn executor(self, executor: &'a dyn Executor) -> Self {
        Self { executor: Some(executor), ..self }
    }

    /// Checks the options against the views, and bundles them for a kernel.
    ///
    /// # Safety
    /// For `'a`, the inputs must be readable, and the outputs writable and not otherwise in use.
    #[inline]
    pub(super) unsafe fn into_call(
        self,
        is_backward: bool,
        inputs: &'a [RawView],
        outputs: &'a [RawView],
        executor: Option<&'a dyn Executor>,
    ) -> Result<Call<'a>> {
        let Self { accumulate, in_place, in_place_pairs, scratch, allocates_scratch, .. } = self;
        ensure!(is_backward || !accumulate, Argument, "only a backward pass can accumulate");
        if accumulate || in_place.is_some() || !in_place_pairs.is_empty() {
            let read = if accumulate { outputs.len() } else { in_place.is_some().into() };
            for index in (0..read).chain(in_place_pairs.iter().map(|pair| pair.1)) {
                let readable = outputs.get(index).is_none_or(|output| output.initialised);
                ensure!(
                    readable,
                    Argument,
                    "output {index} is write-only, but the run must read it"
                );
            }
        }
        let executor = self.executor.or(executor);
        Ok(Call {
            inputs,
            outputs,
            accumulate,
            in_place,
            in_place_pairs,
            scratch,
            allocates_scratch,
            executor,
            covered: false,
        })
    }
}

impl fmt::Debug for RunOptions<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunOptions")
            .field("accumulate", &self.accumulate)
            .field("in_place", &self.in_place)
            .field("in_place_pairs", &self.in_place_pairs)
            .field("scratch_bytes", &self.scratch.len())
            .field("allocates_scratch", &self.allocates_scratch)
            .field("threads", &self.executor.map(Executor::threads))
            .finish()
    }
}
