//! Cast, Transpose, Concat and Split.

use super::job::{Task, lane_type};
use super::{Builtin, Work};
use crate::kernels::Nest;
use crate::kernels::copy::Cells;
use crate::kernels::join::Flow;
use crate::ops::{Cast, Concat, Split, Transpose};

/// A copy in which output axis `axes(i).0` is input axis `axes(i).1`.
#[inline]
fn copy(task: &Task<'_>, work: &mut Work, axes: impl Fn(usize) -> (usize, usize)) {
    let (output, input) = (task.outputs.get(0), task.inputs.get(0));
    let mut nest = Nest::new();
    for (to, from) in (0..output.rank()).map(axes) {
        nest.push(output.shape()[to], [output.byte_stride(to), input.byte_stride(from)]);
    }
    let types = [output, input].map(lane_type);
    nest.follow(0);
    if task.is_small()
        && !task.is_backward
        && types[0] == types[1]
        && let Some(stroke) = Cells::in_one_stroke(task.machine, &mut nest, types[0].size())
    {
        *work = Work::ReadyCopy(stroke);
    } else {
        *work = Work::Copy(nest, types);
    }
}

impl Builtin for Cast {
    fn prepare(&self, task: &Task<'_>, work: &mut Work) -> Option<()> {
        copy(task, work, |axis| (axis, axis));
        Some(())
    }
}

impl Builtin for Transpose {
    fn prepare(&self, task: &Task<'_>, work: &mut Work) -> Option<()> {
        let perm = self.resolve(task.inputs.get(0).rank()).ok()?;
        let axes = |axis| if task.is_backward { (perm[axis], axis) } else { (axis, perm[axis]) };
        copy(task, work, axes);
        Some(())
    }
}

impl Builtin for Concat {
    fn prepare(&self, task: &Task<'_>, work: &mut Work) -> Option<()> {
        let flow = if task.is_backward { Flow::IntoParts } else { Flow::IntoWhole };
        *work = Work::Join(self.axis(task.inputs.get(0).rank()).ok()?, flow);
        Some(())
    }
}

impl Builtin for Split {
    fn prepare(&self, task: &Task<'_>, work: &mut Work) -> Option<()> {
        let flow = if task.is_backward { Flow::IntoWhole } else { Flow::IntoParts };
        *work = Work::Join(self.axis(task.inputs.get(0).rank()).ok()?, flow);
        Some(())
    }
}
