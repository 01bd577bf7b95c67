//! Running an operator on arrays, however they lie in memory.

use oplane::{
    Context, Dynamic, Error, Executor, Operator, Output, RunOptions, View, ViewBase, ViewMut,
    check_disjoint,
};
use pyo3::prelude::*;

use crate::args::{List, collect, with_room};
use crate::array::{Array, assign, check_apart, copy_of, empty_like, is_plain, plain, view};
use crate::error::raise;
use crate::threads;

/// From the time of copying this many bytes, a call releases the GIL and may use threads and scratch
/// memory. A shorter one is over in microseconds, and could wait far longer to get the GIL back.
const LARGE_CALL_BYTES: usize = 64 << 10;

/// What a tensor costs besides its bytes, and how many of an operator's steps take as long as a copy.
const BYTES_PER_TENSOR: usize = 1 << 10;
const STEPS_PER_COPY: usize = 8;

/// An operator or a plan with its type erased, so that this module is compiled once.
pub trait Runnable: Sync {
    fn run(
        &self,
        inputs: &[View<'_>],
        outputs: &mut [Output<'_>],
        options: RunOptions<'_>,
    ) -> oplane::Result<()>;

    /// Whether an output may be written over an input that is the very same tensor.
    fn may_overwrite(&self, input: usize, output: usize) -> bool;
}

pub struct Unplanned<'a, O> {
    pub op: &'a O,
    pub runs_in_place: bool,
}

impl<O: Operator> Runnable for Unplanned<'_, O> {
    fn run(
        &self,
        inputs: &[View<'_>],
        outputs: &mut [Output<'_>],
        options: RunOptions<'_>,
    ) -> oplane::Result<()> {
        Context::new().run_with(self.op, inputs, outputs, options)
    }

    fn may_overwrite(&self, _: usize, _: usize) -> bool {
        self.runs_in_place
    }
}

/// An operator, and what it does with the values in its outputs.
pub struct Run<'a> {
    pub op: &'a dyn Runnable,
    pub accumulate: bool,
    /// What makes the work longer than its bytes say: a window's taps along its axes, or a pad's borders.
    pub steps: usize,
    /// In place of the package's own.
    pub threads: Option<&'a dyn Executor>,
}

impl Run<'_> {
    /// Computes `outputs`, through copies only where the kernels cannot use an array as it is.
    ///
    /// # Safety
    /// The outputs must be writable.
    pub unsafe fn on(&self, py: Python<'_>, inputs: &[Array], outputs: &[Array]) -> PyResult<()> {
        if !inputs.iter().all(is_plain) {
            let inputs: List<_> = collect(inputs.iter().cloned().map(plain))?;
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
    pub unsafe fn unless_overlapping(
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
        let pairs = self.aliases(&inputs, &outputs);
        for &(input, held) in pairs.iter().rev() {
            inputs.remove(input);
            // SAFETY: as above, and the output holds that input's values.
            outputs[held] = unsafe { output(&output_arrays[held], true) }?;
        }
        match check_disjoint(&inputs, &outputs) {
            Err(Error::Layout { .. }) => return Ok(false),
            apart => apart.map_err(raise)?,
        }
        let passes = (self.steps / STEPS_PER_COPY).max(1);
        let moved = bytes(&inputs).saturating_add(bytes(&outputs)).saturating_mul(passes);
        let is_large = moved.saturating_add((inputs.len() + outputs.len()) * BYTES_PER_TENSOR)
            >= LARGE_CALL_BYTES;
        let mut run = |threads: Option<&dyn Executor>| {
            let options = RunOptions::new().accumulate(self.accumulate).allocate_scratch(is_large);
            let options =
                threads.into_iter().fold(options.in_place_pairs(&pairs), RunOptions::executor);
            self.op.run(&inputs, &mut outputs, options)
        };
        let result = if is_large {
            let own = threads::current(py);
            py.detach(|| run(self.threads.or(own.as_deref())))
        } else {
            run(None)
        };
        result.map(|()| true).map_err(raise)
    }

    /// Each input that is the very same tensor as an output that may be written over it, with that output.
    fn aliases(&self, inputs: &[View<'_>], outputs: &[Output<'_>]) -> List<(usize, usize)> {
        let mut pairs = List::new();
        for (output, y) in outputs.iter().enumerate() {
            let is_it = |(input, x): &(usize, &View<'_>)| {
                x.as_ptr() == y.as_ptr()
                    && x.spec() == y.spec()
                    && self.op.may_overwrite(*input, output)
            };
            pairs.extend(inputs.iter().enumerate().find(is_it).map(|(input, _)| (input, output)));
        }
        if pairs.len() > 1 {
            pairs.sort_unstable();
            pairs.dedup_by_key(|pair| pair.0);
        }
        pairs
    }
}

/// # Safety
/// As [`view`]. An output that `is_read` must hold values.
#[inline(always)]
unsafe fn output<'a>(array: &'a Array<'_>, is_read: bool) -> PyResult<Output<'a>> {
    // SAFETY: the caller's contract.
    unsafe { if is_read { view(array).map(|view: ViewMut<'_>| view.into()) } else { view(array) } }
}

fn bytes<A>(views: &[ViewBase<'_, Dynamic, A>]) -> usize {
    let sizes = views.iter().map(|v| v.shape().iter().product::<usize>() * v.dtype().size());
    sizes.fold(0, usize::saturating_add)
}
