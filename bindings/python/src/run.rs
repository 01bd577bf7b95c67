//! Running an operator on arrays, however they lie in memory.

use oplane::{
    Context, Dynamic, Error, Operator, Output, RunOptions, View, ViewBase, ViewMut, check_disjoint,
};
use pyo3::prelude::*;

use crate::args::{List, collect, with_room};
use crate::array::{Array, assign, check_apart, copy_of, empty_like, is_plain, view};
use crate::error::raise;
use crate::threads;

/// From the time of copying this many bytes, a call releases the GIL and may use threads and scratch
/// memory. A shorter one is over in microseconds, and could wait far longer to get the GIL back.
const LARGE_CALL_BYTES: usize = 64 << 10;

/// What a tensor costs besides its bytes, and how many of an operator's steps take as long as a copy.
const BYTES_PER_TENSOR: usize = 1 << 10;
const STEPS_PER_COPY: usize = 8;

/// An operator with its type erased, so that this module is compiled once.
pub trait Runnable: Sync {
    fn run(
        &self,
        context: &Context,
        inputs: &[View<'_>],
        outputs: &mut [Output<'_>],
        options: RunOptions<'_>,
    ) -> oplane::Result<()>;
}

impl<O: Operator> Runnable for O {
    fn run(
        &self,
        context: &Context,
        inputs: &[View<'_>],
        outputs: &mut [Output<'_>],
        options: RunOptions<'_>,
    ) -> oplane::Result<()> {
        context.run_with(self, inputs, outputs, options)
    }
}

/// An operator, and what it does with the values in its outputs.
pub struct Run<'a> {
    pub op: &'a dyn Runnable,
    pub accumulate: bool,
    /// Whether there is one output, which may be written over an input.
    pub in_place: bool,
    /// What makes the work longer than its bytes say: a window's taps along its axes, or a pad's borders.
    pub steps: usize,
}

impl Run<'_> {
    /// Computes `outputs`, through copies only where the kernels cannot use an array as it is.
    ///
    /// # Safety
    /// The outputs must be writable.
    pub unsafe fn on(&self, py: Python<'_>, inputs: &[Array], outputs: &[Array]) -> PyResult<()> {
        if !inputs.iter().all(is_plain) {
            let plain = |x: &_| if is_plain(x) { Ok(x.clone()) } else { copy_of(x) };
            let inputs: List<_> = collect(inputs.iter().map(plain))?;
            // SAFETY: the caller's contract.
            return unsafe { self.on(py, &inputs, outputs) };
        }
        // SAFETY: the arrays are plain, and the outputs writable.
        if outputs.iter().all(is_plain) && unsafe { self.unless_overlapping(py, inputs, outputs) }?
        {
            return Ok(());
        }
        check_apart(outputs)?;
        let stand_in = if self.accumulate { copy_of } else { empty_like };
        let stand_ins: List<_> = collect(outputs.iter().map(stand_in))?;
        // SAFETY: new arrays are writable. They are also plain and overlap nothing, so this ends.
        unsafe { self.on(py, inputs, &stand_ins) }?;
        outputs.iter().zip(&stand_ins).try_for_each(|(output, result)| assign(output, result))
    }

    /// Returns whether it ran.
    ///
    /// # Safety
    /// All arrays must be plain, and the outputs writable.
    unsafe fn unless_overlapping(
        &self,
        py: Python<'_>,
        input_arrays: &[Array],
        output_arrays: &[Array],
    ) -> PyResult<bool> {
        let mut inputs = with_room::<[View<'_>; 3]>(input_arrays.len())?;
        let mut outputs = with_room::<[Output<'_>; 2]>(output_arrays.len())?;
        for array in input_arrays {
            // SAFETY: the caller's contract.
            inputs.push(unsafe { view(array) }?);
        }
        for array in output_arrays {
            // SAFETY: the caller's contract, and overlap is checked below.
            outputs.push(unsafe { output(array, self.accumulate) }?);
        }
        let aliased = if self.in_place { alias(&inputs, &outputs[0]) } else { None };
        if let Some(input) = aliased {
            inputs.remove(input);
            // SAFETY: as above.
            outputs[0] = unsafe { output(&output_arrays[0], true) }?;
        }
        match check_disjoint(&inputs, &outputs) {
            Err(Error::Layout { .. }) => return Ok(false),
            apart => apart.map_err(raise)?,
        }
        let passes = (self.steps / STEPS_PER_COPY).max(1);
        let moved = bytes(&inputs).saturating_add(bytes(&outputs)).saturating_mul(passes);
        let is_large = moved.saturating_add((inputs.len() + outputs.len()) * BYTES_PER_TENSOR)
            >= LARGE_CALL_BYTES;
        let mut run = |context: &Context| {
            let options = RunOptions::new().accumulate(self.accumulate).allocate_scratch(is_large);
            let options = aliased.into_iter().fold(options, RunOptions::in_place);
            self.op.run(context, &inputs, &mut outputs, options)
        };
        let result = if is_large {
            let context = threads::context(py);
            py.detach(|| run(&context))
        } else {
            run(&Context::new())
        };
        result.map(|()| true).map_err(raise)
    }
}

/// # Safety
/// As [`view`]. An output that `is_read` must hold values.
#[inline(always)]
unsafe fn output<'a>(array: &'a Array<'_>, is_read: bool) -> PyResult<Output<'a>> {
    // SAFETY: the caller's contract.
    unsafe { if is_read { view(array).map(|view: ViewMut<'_>| view.into()) } else { view(array) } }
}

/// The input that is the very same tensor as `output`.
fn alias(inputs: &[View<'_>], output: &Output<'_>) -> Option<usize> {
    inputs.iter().position(|x| x.as_ptr() == output.as_ptr() && x.spec() == output.spec())
}

fn bytes<A>(views: &[ViewBase<'_, Dynamic, A>]) -> usize {
    let sizes = views.iter().map(|v| v.shape().iter().product::<usize>() * v.dtype().size());
    sizes.fold(0, usize::saturating_add)
}
