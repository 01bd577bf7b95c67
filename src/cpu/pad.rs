//! Pad, as runs along each axis.

use core::ops::Range;

use super::strided;
use crate::error::Result;
use crate::kernels::loops::runs::{Line, Run};
use crate::kernels::loops::{Machine, Ranges};
use crate::kernels::movement::Padding;
use crate::ops::{Pad, PadAxis, PadMode, Segment};
use crate::tensor::Dims;
use crate::work::{Builtin, Call, EachWork, Task, Work};

#[derive(Clone)]
struct PadWork {
    axes: Dims<Option<Direction>>,
    /// Where a tile's output and its input start in the whole ones. Both are empty for no tile.
    corners: [Dims; 2],
    /// The bits of the fill value. `None` for the backward pass.
    fill: Option<u64>,
}

impl Work for PadWork {
    unsafe fn run(&self, machine: Machine<'_>, call: &mut Call<'_>) -> Result<()> {
        let (output, input) = (&call.outputs[0], &call.inputs[0]);
        let first = |axis: usize| self.corners[0].get(axis).copied().unwrap_or(0);
        let ranges: Ranges = output
            .spec
            .shape()
            .iter()
            .enumerate()
            .map(|(axis, len)| first(axis)..first(axis) + len)
            .collect();
        let padding = Padding {
            output: strided(output, &self.corners[0]),
            source: strided(input, &self.corners[1]),
            ranges: &ranges,
            line: &|axis| self.axes[axis].as_ref().map(|line| line as &dyn Line),
        };
        // SAFETY: the box is the output, whose runs read only the input, or a tile's field. The two are apart.
        unsafe {
            match self.fill {
                Some(fill) => padding.forward(machine, fill),
                None => padding.backward(machine, call.accumulate),
            }
        }
        Ok(())
    }

    fn name(&self, _: Machine<'_>) -> &'static str {
        "pad"
    }
}

impl Builtin for Pad {
    fn lower(&self, task: &Task<'_>, each: EachWork<'_>) -> Result<()> {
        let shape = task.input_shape();
        let line = |(axis, &len): (PadAxis, &usize)| {
            let is_plain = axis.kept == len && axis.padded == len;
            (!is_plain).then_some(if task.is_backward {
                Direction::Backward(axis)
            } else {
                Direction::Forward(axis)
            })
        };
        let axes = self.resolve(shape)?.into_iter().zip(shape).map(line).collect();
        let fill = match self.pad_mode() {
            _ if task.is_backward => None,
            PadMode::Constant => {
                Some(self.fill_value().cast(task.outputs.get(0).dtype())?.to_bits())
            }
            _ => Some(0),
        };
        each(&PadWork { axes, corners: task.corners(), fill })
    }
}

#[derive(Clone)]
enum Direction {
    Forward(PadAxis),
    Backward(PadAxis),
}

impl Line for Direction {
    fn runs(&self, outputs: Range<usize>, each: &mut dyn FnMut(Run)) {
        match *self {
            Self::Forward(axis) => forward_runs(axis, outputs, each),
            Self::Backward(axis) => backward_runs(axis, outputs, each),
        }
    }
}

fn forward_runs(axis: PadAxis, outputs: Range<usize>, each: &mut dyn FnMut(Run)) {
    if axis.repeats_one() {
        return each(Run { source: axis.first_kept, source_step: 0, ..Run::plain(outputs) });
    }
    for Segment { start, len, source, step, repeats } in axis.segments(outputs) {
        let period = if repeats > 1 { axis.period().unwrap_or(0) } else { 0 };
        let (taps, source) = (usize::from(source.is_some()), source.unwrap_or(0));
        each(Run {
            repeats,
            period,
            source,
            source_step: step,
            taps,
            ..Run::plain(start..start + len)
        });
    }
}

/// The interior's gradient comes first, and each border adds its own to the inputs that it copied.
fn backward_runs(axis: PadAxis, inputs: Range<usize>, each: &mut dyn FnMut(Run)) {
    let within = |range: Range<usize>| {
        Some(range.start.max(inputs.start)..range.end.min(inputs.end))
            .filter(|range| !range.is_empty())
    };
    let (kept, interior) = (axis.first_kept..axis.first_kept + axis.kept, axis.interior());
    for cropped in [0..kept.start, kept.end..inputs.end].into_iter().filter_map(within) {
        each(Run { taps: 0, ..Run::plain(cropped) });
    }
    let Some(copied) = within(kept.clone()) else { return };
    if axis.repeats_one() {
        return each(Run { source: 0, taps: axis.padded, tap_step: 1, ..Run::plain(copied) });
    }
    each(Run { source: copied.start - kept.start + interior.start, ..Run::plain(copied) });
    for segment in axis.segments(0..interior.start).chain(axis.segments(interior.end..axis.padded))
    {
        let Segment { start, len, source: Some(first), step, repeats } = segment else { continue };
        let last = first.wrapping_add_signed(step * (len - 1) as isize);
        let Some(copied) = within(first.min(last)..first.max(last) + 1) else { continue };
        let (taps, tap_step) = match step {
            0 => (len, 1),
            _ if repeats > 1 => (repeats, axis.period().unwrap_or(0) as isize),
            _ => (1, 0),
        };
        let source = start + copied.start.abs_diff(first);
        each(Run { source, source_step: step, taps, tap_step, adds: true, ..Run::plain(copied) });
    }
}
