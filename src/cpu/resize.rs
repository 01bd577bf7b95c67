//! Resize.

use alloc::{format, string::String, vec::Vec};

use super::{strided, strided_at};
use crate::error::Result;
use crate::kernels::loops::Machine;
use crate::kernels::simd::Ptr;
use crate::kernels::window::resize::{Resizing, Route};
use crate::ops::Resize;
use crate::tensor::{Dims, Specs};
use crate::work::{Builtin, Call, EachWork, Task, Work};

#[derive(Clone)]
struct ResizeWork {
    resizing: Resizing,
    route: Route,
    /// Where a tile's output and its input start in the whole ones. Both are empty for no tile.
    corners: [Dims; 2],
}

impl ResizeWork {
    /// The output must not be empty.
    fn new(op: &Resize, task: &Task<'_>) -> Result<Self> {
        let [output, input] = [task.outputs, task.inputs].map(|specs| specs.get(0));
        let ranges = (0..output.rank()).map(|axis| {
            task.place.map_or(0..output.shape()[axis], |place| place.region.range(axis))
        });
        let resizing = Resizing::new(
            ranges.collect(),
            op.first_axis(),
            &op.resolve(task.input_shape())?,
            task.is_backward,
        );
        let route = resizing.route(
            task.machine.tier,
            &strided_at(Ptr::NULL, output),
            &strided_at(Ptr::NULL, input),
            task.accumulates,
        );
        Ok(Self { resizing, route, corners: task.corners() })
    }
}

impl Builtin for Resize {
    fn lower(&self, task: &Task<'_>, each: EachWork<'_>) -> Result<()> {
        each(&ResizeWork::new(self, task)?)
    }

    fn tile_table_entries(&self, size: &[usize]) -> usize {
        size.iter().skip(self.first_axis()).take(size.len().saturating_sub(2)).sum()
    }

    fn tile_scratch_bytes(&self, inputs: Specs<'_>, size: &[usize]) -> usize {
        self.resolve(inputs.get(0).shape()).map_or(0, |filters| {
            let ranges = size.iter().map(|&len| 0..len).collect();
            Resizing::new(ranges, self.first_axis(), &filters, false).tile_scratch_bytes()
        })
    }
}

impl Work for ResizeWork {
    unsafe fn run(&self, machine: Machine<'_>, call: &mut Call<'_>) -> Result<()> {
        let (target, source) = (
            strided(&call.outputs[0], &self.corners[0]),
            strided(&call.inputs[0], &self.corners[1]),
        );
        let (scratch, bytes) = call.aligned_scratch();
        let tasks = (2..=machine.tasks)
            .rfind(|&tasks| self.resizing.scratch_bytes(&self.route, tasks) <= bytes)
            .unwrap_or(1);
        // SAFETY: the route is for these views, the source holds the box's field, and the call lends enough for the tasks.
        unsafe {
            self.resizing.run(
                Machine { tasks, ..machine },
                &self.route,
                [&target, &source],
                scratch,
                call.accumulate,
            )
        };
        Ok(())
    }

    fn scratch_bytes(&self, threads: usize) -> usize {
        self.resizing.scratch_bytes(&self.route, threads)
    }

    fn name(&self, _: Machine<'_>) -> &'static str {
        "resize"
    }

    fn details(&self, _: &Task<'_>) -> String {
        let steps: Vec<_> =
            self.route
                .steps
                .iter()
                .map(|step| {
                    step.pass.map_or("copy", |pass| {
                        if self.route.looks_up(pass) { "look up" } else { "fold" }
                    })
                })
                .collect();
        format!("boxes {:?}, {} in {}", self.route.extents, steps.join(", "), self.route.lanes)
    }
}
