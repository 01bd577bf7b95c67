//! Gather.

use super::strided;
use crate::error::Result;
use crate::kernels::loops::Machine;
use crate::kernels::movement::{Gathering, WildIndex};
use crate::kernels::program::gather_gradient_words;
use crate::ops::{Gather, wild_index};
use crate::work::{Builtin, Call, EachWork, Task, Work};

#[derive(Clone)]
struct GatherWork {
    axis: usize,
    is_backward: bool,
}

impl Builtin for Gather {
    fn lower(&self, task: &Task<'_>, each: EachWork<'_>) -> Result<()> {
        each(&GatherWork {
            axis: self.axis(task.input_shape().len())?,
            is_backward: task.is_backward,
        })
    }

    fn scratch_bytes(&self, task: &Task<'_>, _: usize) -> usize {
        let table = task.outputs.get(0);
        if !task.is_backward || table.is_empty() {
            return 0;
        }
        let words =
            |axis: usize| gather_gradient_words(table.shape()[axis], task.inputs.get(2).len());
        self.axis(table.rank()).map_or(0, words).saturating_mul(size_of::<usize>())
    }
}

impl Work for GatherWork {
    unsafe fn run(&self, machine: Machine<'_>, call: &mut Call<'_>) -> Result<()> {
        let (input, output, indices) =
            (&call.inputs[0], &call.outputs[0], &call.inputs[call.inputs.len() - 1]);
        let (table, picked) = if self.is_backward { (output, input) } else { (input, output) };
        let gathering = Gathering {
            table: strided(table, &[]),
            picked: strided(picked, &[]),
            indices: strided(indices, &[]),
            table_shape: table.spec.shape(),
            index_shape: indices.spec.shape(),
            axis: self.axis,
        };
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

    fn name(&self, _: Machine<'_>) -> &'static str {
        "gather"
    }
}
