//! Cast, Transpose, Concat and Split.

use super::job::Task;
use super::{Builtin, Work};
use crate::kernels::Nest;
use crate::kernels::join::Flow;
use crate::ops::{Cast, Concat, Split, Transpose};

/// A copy in which output axis `axes(i).0` is input axis `axes(i).1`.
#[inline]
fn copy(task: &Task<'_>, axes: impl Fn(usize) -> (usize, usize)) -> Work {
    let (output, input, mut nest) = (task.outputs.get(0), task.inputs.get(0), Nest::new());
    for (to, from) in (0..output.rank()).map(axes) {
        nest.push(output.shape()[to], [output.byte_stride(to), input.byte_stride(from)]);
    }
    Work::copy(task, nest)
}

impl Builtin for Cast {
    fn work(&self, task: &Task<'_>) -> Option<Work> {
        Some(copy(task, |axis| (axis, axis)))
    }
}

impl Builtin for Transpose {
    fn work(&self, task: &Task<'_>) -> Option<Work> {
        let perm = self.resolve(task.inputs.get(0).rank()).ok()?;
        Some(copy(
            task,
            |axis| if task.is_backward { (perm[axis], axis) } else { (axis, perm[axis]) },
        ))
    }
}

impl Builtin for Concat {
    fn work(&self, task: &Task<'_>) -> Option<Work> {
        let flow = if task.is_backward { Flow::IntoParts } else { Flow::IntoWhole };
        Some(Work::Join(self.axis(task.inputs.get(0).rank()).ok()?, flow))
    }
}

impl Builtin for Split {
    fn work(&self, task: &Task<'_>) -> Option<Work> {
        let flow = if task.is_backward { Flow::IntoWhole } else { Flow::IntoParts };
        Some(Work::Join(self.axis(task.inputs.get(0).rank()).ok()?, flow))
    }
}
