//! Gather.

use super::strided;
use crate::error::Result;
use crate::kernels::loops::Machine;
use crate::kernels::movement::{Gathering, WildIndex};
use crate::kernels::program::gather_gradient_bytes;
use crate::ops::{Gather, wild_index};
use crate::work::{Builtin, Call, EachWork, Task, Work};

#[derive(Clone)]
struct GatherWork {
    axis: usize,
    is_backward: bool,
    scratch_bytes: usize,
}

impl Builtin for Gather {
    fn lower(&self, task: &Task<'_>, each: EachWork<'_>) -> Result<()> {
        let (axis, table) = (self.axis(task.input_shape().len())?, task.outputs.get(0));
        let scratch_bytes = match task.is_backward && !table.is_empty() {
            true => gather_gradient_bytes(table.shape()[axis], task.inputs.get(2).len()),
            false => 0,
        };
        each(&GatherWork { axis, is_backward: task.is_backward, scratch_bytes })
    }

    fn checks_values(&self, _: &Task<'_>) -> bool {
        true
    }
}

impl Work for GatherWork {
    unsafe fn run(&self, machine: Machine<'_>, call: &mut Call<'_>) -> Result<()> {
        let (input, output, indices) =
            (&call.inputs[0], &call.outputs[0], &call.inputs[call.inputs.len() - 1]);
        let (table, picked) = if self.is_backward { (output, input) } else { (input, output) };
        let gathering = Gathering::new(
            [strided(table, &[]), strided(picked, &[]), strided(indices, &[])],
            [table.spec.shape(), indices.spec.shape()],
            self.axis,
        );
        // SAFETY: the tensors are a call's views, whose output is apart from the rest. If the picked one has elements and the
        // indices are in range, so has the table.
        unsafe {
            gathering.check().map_err(|WildIndex { index, place }| {
                wild_index(index, &place, table.spec.shape()[self.axis])
            })?;
            match self.is_backward {
                _ if output.spec.is_empty() => {}
                true => gathering.backward(machine, call.aligned_scratch().0, call.accumulate),
                false => gathering.forward(machine),
            }
        }
        Ok(())
    }

    fn scratch_bytes(&self, _: usize) -> usize {
        self.scratch_bytes
    }

    fn name(&self, _: Machine<'_>) -> &'static str {
        "gather"
    }
}
