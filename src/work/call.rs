//! The memory and the options of one run, as a kernel sees them.

use core::fmt;

use super::executor::Executor;
use crate::error::{Result, error};
use crate::kernels::simd::{Ptr, WIDEST};
use crate::tensor::{Output, RawView, View, ViewMut};

/// One run of a [`Kernel`](crate::backend::Kernel).
///
/// Safe code never sees uninitialised memory: such outputs are zeroed first, unless the kernel takes
/// them through [`Call::uninit_outputs`].
pub struct Call<'a> {
    /// Readable for `'a`.
    pub(crate) inputs: &'a [RawView],
    /// Writable for `'a`, and apart from the inputs and from each other.
    pub(crate) outputs: &'a [RawView],
    pub(crate) accumulate: bool,
    pub(crate) in_place: Option<usize>,
    /// In a graph's run, the inputs that outputs hold, each with that output. Its steps have all their inputs, and
    /// learn from any pair here that an output may be one of them.
    pub(crate) in_place_pairs: &'a [(usize, usize)],
    pub(crate) scratch: &'a mut [u8],
    pub(crate) allocates_scratch: bool,
    pub(crate) executor: Option<&'a dyn Executor>,
    /// Whether every output is initialised by now, or will be by the kernel's promise.
    pub(crate) covered: bool,
}

impl<'a> Call<'a> {
    /// A run that overwrites, with no scratch memory and no threads. The views must be as the fields say.
    #[inline]
    pub(crate) fn new(inputs: &'a [RawView], outputs: &'a [RawView]) -> Self {
        Self {
            inputs,
            outputs,
            accumulate: false,
            in_place: None,
            in_place_pairs: &[],
            scratch: &mut [],
            allocates_scratch: false,
            executor: None,
            covered: false,
        }
    }

    /// The inputs, less one that is [in place](Self::in_place).
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = View<'a>> + use<'a> {
        // SAFETY: the inputs are readable for `'a`.
        self.inputs.iter().map(|raw| unsafe { View::from_raw(raw.clone()) })
    }

    /// One of [`Self::inputs`].
    ///
    /// # Errors
    /// If there is no such input.
    pub fn input(&self, index: usize) -> Result<View<'a>> {
        let raw =
            self.inputs.get(index).ok_or_else(|| error!(Argument, "there is no input {index}"))?;
        // SAFETY: the inputs are readable for `'a`.
        Ok(unsafe { View::from_raw(raw.clone()) })
    }

    /// The outputs. They hold the caller's values, or zeros if the caller's memory had none.
    pub fn outputs(&mut self) -> impl ExactSizeIterator<Item = ViewMut<'_>> {
        self.initialise_outputs();
        // SAFETY: the outputs are initialised and disjoint, and `self` stays borrowed.
        self.outputs.iter().map(|raw| unsafe { lend(raw) })
    }

    /// One of [`Self::outputs`].
    ///
    /// # Errors
    /// If there is no such output.
    pub fn output(&mut self, index: usize) -> Result<ViewMut<'_>> {
        self.initialise_outputs();
        let raw = self
            .outputs
            .get(index)
            .ok_or_else(|| error!(Argument, "there is no output {index}"))?;
        // SAFETY: the output is initialised, and `self` stays borrowed.
        Ok(unsafe { lend(raw) })
    }

    /// The outputs, without the cost of zeroing them.
    ///
    /// # Safety
    /// Every element of every output must be written before the kernel returns `Ok`, and before it
    /// calls [`Self::outputs`] or [`Self::output`].
    pub unsafe fn uninit_outputs(&mut self) -> impl ExactSizeIterator<Item = Output<'_>> {
        self.covered = true;
        // SAFETY: the outputs are writable and disjoint, and `self` stays borrowed.
        self.outputs.iter().map(|raw| unsafe { Output::from_raw(raw.clone()) })
    }

    /// Whether a backward pass must add to its outputs, not overwrite them.
    pub fn accumulates(&self) -> bool {
        self.accumulate
    }

    /// The input whose values the output holds on entry, if the run is in place.
    pub fn in_place(&self) -> Option<usize> {
        self.in_place
    }

    /// Takes the scratch memory: at least [`Kernel::scratch_bytes`](crate::backend::Kernel::scratch_bytes)
    /// bytes, with any contents. A second call gets none.
    pub fn take_scratch(&mut self) -> &'a mut [u8] {
        core::mem::take(&mut self.scratch)
    }

    /// The threads that the kernel may use.
    pub fn executor(&self) -> Option<&'a dyn Executor> {
        self.executor
    }

    /// The scratch memory from its first cache line on, and its size.
    pub(crate) fn aligned_scratch(&mut self) -> (Ptr, usize) {
        let first = Ptr::new(self.scratch.as_mut_ptr());
        let gap = first.gap_to(WIDEST);
        (first.element::<u8>(gap), self.scratch.len().saturating_sub(gap))
    }

    /// The operator's input number `index`, which the output may hold.
    #[inline]
    pub(crate) fn operand(&self, index: usize) -> &RawView {
        match self.in_place {
            Some(aliased) if index == aliased => &self.outputs[0],
            Some(aliased) if index > aliased => &self.inputs[index - 1],
            Some(_) | None => &self.inputs[index],
        }
    }

    #[inline]
    pub(crate) fn initialise_outputs(&mut self) {
        if !core::mem::replace(&mut self.covered, true) {
            for output in self.outputs.iter().filter(|output| !output.initialised) {
                // SAFETY: the output is writable, and `self` is borrowed exclusively.
                unsafe { output.zero() };
            }
        }
    }
}

/// # Safety
/// `raw` must be initialised, and be writable and unused elsewhere for the chosen lifetime.
unsafe fn lend<'a>(raw: &RawView) -> ViewMut<'a> {
    // SAFETY: the caller's contract.
    unsafe { ViewMut::from_raw(RawView { initialised: true, ..raw.clone() }) }
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("inputs", &self.inputs)
            .field("outputs", &self.outputs)
            .field("accumulate", &self.accumulate)
            .field("in_place", &self.in_place)
            .finish_non_exhaustive()
    }
}
