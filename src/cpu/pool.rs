//! The poolings, as windows along each axis.

use alloc::{boxed::Box, string::String, vec::Vec};

use super::strided_at;
use crate::error::{Error, Result};
use crate::kernels::loops::Machine;
use crate::kernels::simd::{DetectedTier, Ptr};
use crate::kernels::window::{self, Kind, Numbering, Operands, PooledAxis, Pooling, Windows};
use crate::ops::{
    AdaptiveAvgPool, AdaptiveMaxPool, AvgPool, IndexOrder, MaxPool, Rounding, Window, stray_index,
};
use crate::tensor::{DType, Specs};
use crate::work::{Builtin, Call, EachWork, Task, Work};

/// Windows gain nothing from scratch memory, which is not worth finding out on every call, if they span no
/// more than this on each axis, and no more than this in all. A maximum's gradient has wider buffers, and
/// fewer ways to cut them.
const SHORT_SPAN: i64 = 9;
const SMALL_VOLUME: i64 = 81;
const SMALL_GRADIENT_VOLUME: i64 = 16;

/// The first pooled axis, and the windows of each over the whole input.
type Axes = (usize, smallvec::SmallVec<[PooledAxis; 4]>);

#[inline(never)]
fn sliding(windows: &[Window], counts_padding: bool) -> Axes {
    let axes = windows.iter().map(|axis| {
        let [len, taps, stride, dilation, before, after] =
            [axis.input_len, axis.kernel, axis.stride, axis.dilation, axis.before, axis.after]
                .map(|value| value as i64);
        let padded = Windows {
            dilation,
            ..Windows::sliding(axis.output_len, before + len + after, taps, stride)
        };
        let windows = Windows { sources: len, start: -before, ..padded };
        PooledAxis { windows, counted: if counts_padding { padded } else { windows } }
    });
    (windows[0].axis, axes.collect())
}

#[inline(never)]
fn adaptive(task: &Task<'_>, first_axis: usize, sizes: &[usize]) -> Axes {
    let axes = sizes.iter().zip(&task.input_shape()[first_axis..]);
    let windows = axes.map(|(&outputs, &sources)| Windows::adaptive(outputs, sources));
    (first_axis, windows.map(|windows| PooledAxis { windows, counted: windows }).collect())
}

pub(super) fn kernel_rounding(rounding: Rounding) -> window::Rounding {
    match rounding {
        Rounding::HalfAwayFromZero => window::Rounding::HalfAway,
        Rounding::HalfToEven => window::Rounding::HalfEven,
        Rounding::TowardZero => window::Rounding::TowardZero,
        Rounding::Down => window::Rounding::Down,
    }
}

// Its copies of the pooling would stay on the stack for the whole run.
#[inline(never)]
fn mean(task: &Task<'_>, axes: Axes, rounding: Rounding) -> Result<Pooling> {
    let kind = if task.is_backward { Kind::MeanGradient } else { Kind::Mean };
    Ok(Pooling { rounding: kernel_rounding(rounding), ..pooling(task, kind, axes)? })
}

fn max(task: &Task<'_>, axes: Axes, order: Option<IndexOrder>) -> Result<Pooling> {
    let (kind, tensors) =
        if task.is_backward { (Kind::MaxGradient, task.inputs) } else { (Kind::Max, task.outputs) };
    let numbering =
        tensors.iter().nth(1).filter(|second| second.dtype() == DType::I64).map(|_| Numbering {
            shape: task.input_shape().into(),
            corner: task.place.map(|place| place.field.first().into()).unwrap_or_default(),
            is_column_major: order == Some(IndexOrder::ColumnMajor),
        });
    Ok(Pooling { numbering, ..pooling(task, kind, axes)? })
}

fn pooling(task: &Task<'_>, kind: Kind, (first_axis, mut axes): Axes) -> Result<Pooling> {
    let [input, output] = [task.inputs, task.outputs].map(|specs| specs.get(0));
    if let Some(place) = task.place {
        for (axis, PooledAxis { windows, counted }) in (first_axis..).zip(&mut axes) {
            let (outputs, field) = (place.region.range(axis), place.field.range(axis));
            *counted = counted.of_outputs(outputs.clone());
            *windows = windows.within(outputs, field.start as i64..field.end as i64);
        }
    }
    Ok(Pooling {
        kind,
        first_axis,
        plain: [0, if first_axis == 1 { axes.len() + 1 } else { 1 }]
            .map(|axis| output.shape()[axis]),
        rounding: window::Rounding::HalfEven,
        numbering: None,
        recording: None,
        is_tile: task.place.is_some(),
        variant: window::variant(kind, [input.dtype(), output.dtype()], axes.len())
            .ok_or_else(|| Error::backend("an unlisted variant"))?,
        axes,
    })
}

impl Builtin for AvgPool {
    fn lower(&self, task: &Task<'_>, each: EachWork<'_>) -> Result<()> {
        each(&mean(
            task,
            sliding(&self.resolve(task.input_shape())?, self.counts_padding()),
            self.rounding_mode(),
        )?)
    }
}

impl Builtin for MaxPool {
    fn lower(&self, task: &Task<'_>, each: EachWork<'_>) -> Result<()> {
        each(&max(task, sliding(&self.resolve(task.input_shape())?, false), self.index_order())?)
    }

    fn checks_values(&self, task: &Task<'_>) -> bool {
        has_saved_indices(task)
    }
}

impl Builtin for AdaptiveAvgPool {
    fn lower(&self, task: &Task<'_>, each: EachWork<'_>) -> Result<()> {
        each(&mean(task, adaptive(task, self.first_axis(), self.sizes()), self.rounding_mode())?)
    }
}

impl Builtin for AdaptiveMaxPool {
    fn lower(&self, task: &Task<'_>, each: EachWork<'_>) -> Result<()> {
        each(&max(task, adaptive(task, self.first_axis(), self.sizes()), self.index_order())?)
    }

    fn checks_values(&self, task: &Task<'_>) -> bool {
        has_saved_indices(task)
    }
}

fn has_saved_indices(task: &Task<'_>) -> bool {
    task.is_backward && task.inputs.get(1).dtype() == DType::I64 && !task.inputs.get(1).is_empty()
}

/// `addresses` has those of the first two inputs and outputs, where there are that many.
fn operands(
    pooling: &Pooling,
    specs: [Specs<'_>; 2],
    addresses: [[Ptr; 2]; 2],
    adds: bool,
) -> Operands {
    let tensor =
        |side: usize, index: usize| strided_at(addresses[side][index], specs[side].get(index));
    let (is_gradient, has_indices) =
        (pooling.kind == Kind::MaxGradient, pooling.numbering.is_some());
    Operands {
        // With saved indices there is no input, and its gradient stands in for its layout.
        source: if is_gradient && has_indices {
            tensor(1, 0)
        } else {
            tensor(0, is_gradient.into())
        },
        output: tensor(1, 0),
        gradient: is_gradient.then(|| tensor(0, 0)),
        indices: has_indices.then(|| tensor((!is_gradient).into(), 1)),
        adds,
    }
}

fn scratch_bytes(pooling: &Pooling, operands: &Operands, tier: DetectedTier) -> usize {
    let spans = pooling.axes.iter().map(|axis| axis.windows.span());
    let small =
        if pooling.kind == Kind::MaxGradient { SMALL_GRADIENT_VOLUME } else { SMALL_VOLUME };
    let is_short = spans.clone().all(|span| span <= SHORT_SPAN) && spans.product::<i64>() <= small;
    let is_buffered = pooling.kind == Kind::MaxGradient && operands.output.dtype.size() < 4;
    if is_short && !is_buffered { 0 } else { pooling.survey(operands, tier, false).scratch_bytes }
}

/// The operands of a task, at no address.
fn planned_operands(pooling: &Pooling, task: &Task<'_>) -> Operands {
    operands(pooling, [task.inputs, task.outputs], [[Ptr::NULL; 2]; 2], task.accumulates)
}

impl Work for Pooling {
    fn kept(&self, task: &Task<'_>) -> Box<dyn Work> {
        let (mut kept, wants_scratch) =
            (Box::new(self.clone()), self.useful_scratch_bytes(task) > 0);
        kept.record(&planned_operands(self, task), task.machine, wants_scratch);
        kept
    }

    fn name(&self, _: Machine<'_>) -> &'static str {
        self.variant.name
    }

    fn details(&self, task: &Task<'_>) -> String {
        self.survey(&planned_operands(self, task), task.machine.tier, true).route
    }

    fn useful_scratch_bytes(&self, task: &Task<'_>) -> usize {
        scratch_bytes(self, &planned_operands(self, task), task.machine.tier)
    }

    unsafe fn run(&self, machine: Machine<'_>, call: &mut Call<'_>) -> Result<()> {
        let views = [call.inputs, call.outputs];
        let addresses =
            views.map(|views| [0, views.len() - 1].map(|index| Ptr::new(views[index].ptr)));
        let (operands, lent) = (
            operands(self, views.map(Specs::Viewed), addresses, call.accumulate),
            call.take_scratch(),
        );
        let mut allocated = Vec::<u8>::new();
        let threads = || machine.tasks.min(call.executor.map_or(1, |executor| executor.threads()));
        // With long windows, each task repeats a wide halo, and if it borrows leaves its last outputs to the stack.
        let is_capped = machine.tasks > 1 && self.has_long_windows();
        let machine = if is_capped { Machine { tasks: threads(), ..machine } } else { machine };
        if call.allocates_scratch {
            let each = self.recording_for(machine).map(window::Recording::scratch_bytes);
            let each = each.unwrap_or_else(|| scratch_bytes(self, &operands, machine.tier));
            let wanted = each.saturating_mul(threads());
            // Without it the run is only slower.
            _ = allocated.try_reserve_exact(if wanted > lent.len() { wanted } else { 0 });
        }
        let scratch = match allocated.capacity() {
            0 => (lent.as_mut_ptr(), lent.len()),
            capacity => (allocated.as_mut_ptr(), capacity),
        };
        // SAFETY: the views are a call's, and so valid and apart. The scratch is borrowed or owned until the
        // end, and the kernels leave no byte of it uninitialised that was not. The caller fences.
        let outcome = unsafe {
            self.run(
                &operands,
                machine,
                core::slice::from_raw_parts_mut(scratch.0.cast(), scratch.1),
            )
        };
        outcome.map_err(|window::StrayIndex { index, place }| stray_index(index, &place))
    }
}
