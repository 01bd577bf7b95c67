//! Resizing: weighted folds, one axis at a time.
//!
//! A pass makes each row of its result from a few rows of its source. An axis with too few elements inside it has its taps
//! looked up along the rows if they lie close, and is otherwise transposed outwards first. A gradient is the same with the
//! taps transposed.

mod filter;
pub(super) mod lookup;
mod route;
mod table;
pub(super) mod vector;

use core::ops::Range;

use smallvec::SmallVec;

pub use filter::{Filter, Mapping, Weights};
use lookup::Lookups;
pub use route::Route;
use table::{Pass, Table};
use vector::Weighing;

use super::entries;
use crate::kernels::DType;
use crate::kernels::loops::{Axis, Boxes, Machine, Ranges, Strided, volume};
use crate::kernels::program::copy_or_add;
use crate::kernels::simd::{DetectedTier, Ptr, WIDEST};

/// A resizing without its memory.
#[derive(Clone, Debug)]
pub struct Resizing {
    /// The box of the target to compute.
    ranges: Ranges,
    passes: SmallVec<[Pass; 3]>,
}

impl Resizing {
    /// `filters` has those of consecutive axes. A backward pass computes its whole target.
    pub fn new(ranges: Ranges, first_axis: usize, filters: &[Filter], is_backward: bool) -> Self {
        let changed = (first_axis..first_axis + filters.len())
            .zip(filters)
            .filter(|(_, filter)| !filter.is_identity());
        let passes = changed.map(|(axis, &filter)| Pass {
            axis,
            filter,
            is_backward,
            targets: ranges[axis].clone(),
        });
        // The inner axes cost most, so they are resized while the tensor is small.
        let shrinks = |pass: &Pass| (pass.filter.outputs < pass.filter.sources) != is_backward;
        Self {
            passes: passes
                .clone()
                .filter(shrinks)
                .chain(passes.rev().filter(|pass| !shrinks(pass)))
                .collect(),
            ranges,
        }
    }

    /// The scratch memory that a run needs, to use so many threads.
    pub fn scratch_bytes(&self, route: &Route, threads: usize) -> usize {
        let lookups =
            route.along.iter().flat_map(|(pass, shape)| shape.table_bytes(&self.passes[*pass]));
        self.passes
            .iter()
            .map(Pass::table_bytes)
            .chain(lookups)
            .fold(route.buffer_bytes.saturating_mul(2 * threads), usize::saturating_add)
    }

    /// Scratch memory that suits most boxes as large as this one, and every box of one element.
    pub fn tile_scratch_bytes(&self) -> usize {
        /// Lookups are usually no more than so many times their table.
        const LOOKUPS: usize = 3;
        let times = |bytes: usize, pass: &Pass| bytes.saturating_mul(pass.longest_field(1));
        let least = self.passes.iter().fold(size_of::<f64>(), times);
        let usual = volume(&self.ranges).saturating_mul(least).min(route::BUFFER_BYTES);
        let tables = self.passes.iter().map(|pass| pass.table_bytes().saturating_mul(1 + LOOKUPS));
        tables
            .fold(least.max(usual).saturating_add(WIDEST).saturating_mul(2), usize::saturating_add)
    }

    /// # Safety
    /// The route must be for these tensors and `adds`. The box must be valid in the target, which must be apart from all
    /// else and initialised if it is added to, and its field in the source. `scratch` must be aligned to a cache line and
    /// initialised, and hold what the machine's tasks need. If the machine streams, a fence must follow.
    pub unsafe fn run(
        &self,
        machine: Machine<'_>,
        route: &Route,
        tensors: [&Strided; 2],
        scratch: Ptr,
        adds: bool,
    ) {
        let (mut tables, mut memory) = (
            SmallVec::<[Table<'_>; 3]>::new(),
            scratch.element::<u8>(2 * machine.tasks * route.buffer_bytes),
        );
        let room = memory;
        memory = route
            .along
            .iter()
            .flat_map(|(pass, shape)| shape.table_bytes(&self.passes[*pass]))
            .fold(memory, Ptr::element::<u8>);
        for pass in &self.passes {
            // SAFETY: each table has its own part of the scratch memory, after the buffers and the lookups.
            tables.push(unsafe { pass.table(memory, route.lanes) });
            memory = memory.element::<u8>(pass.table_bytes());
        }
        // SAFETY: that room is theirs.
        let lookups = route
            .along
            .map(|(pass, shape)| unsafe { shape.lookups(&self.passes[pass], &tables[pass], room) });
        let boxes =
            Boxes { whole: &self.ranges, extents: &route.extents, order: &tensors[0].order() };
        let tasks = machine.tasks.min(boxes.len());
        machine.share(tasks, &|alone, share| {
            let buffers = [0, 1].map(|buffer| {
                scratch.element::<u8>((2 * share.start + buffer) * route.buffer_bytes)
            });
            let start = |task: usize| boxes.len() / tasks * task + task.min(boxes.len() % tasks);
            for index in start(share.start)..start(share.end) {
                // SAFETY: only this task has the box and the buffers.
                unsafe {
                    self.run_box(
                        alone,
                        (route, &tables, lookups),
                        tensors,
                        (boxes.nth(index), buffers),
                        adds,
                    )
                };
            }
        });
    }

    /// # Safety
    /// As [`Self::run`], for one of the route's boxes, and two of its buffers.
    unsafe fn run_box(
        &self,
        machine: Machine<'_>,
        (route, tables, lookups): (&Route, &[Table<'_>], Option<Lookups>),
        [target, source]: [&Strided; 2],
        (targets, buffers): (Ranges, [Ptr; 2]),
        adds: bool,
    ) {
        let (mut ranges, mut now) = (targets.clone(), source.clone());
        for (number, (pass, table)) in self.passes.iter().zip(tables).enumerate() {
            ranges[pass.axis] = if route.looks_up(number) {
                pass.whole_field()
            } else {
                table.field(targets[pass.axis].clone())
            };
        }
        for (number, step) in route.steps.iter().enumerate() {
            let (is_last, axis) =
                (number + 1 == route.steps.len(), step.pass.map(|pass| self.passes[pass].axis));
            axis.into_iter().for_each(|axis| ranges[axis] = targets[axis].clone());
            assert!(
                is_last || volume(&ranges) * step.dtype.size() <= route.buffer_bytes,
                "a field is within its bound"
            );
            let next = if is_last {
                target.clone()
            } else {
                Strided::dense(buffers[number % 2], step.dtype, &ranges, &step.order)
            };
            // A box is too small to pay for a shuffle's table, whatever the job's size.
            let machine = Machine {
                bytes: volume(&ranges) * step.dtype.size(),
                ..if is_last { machine } else { machine.cached() }
            };
            // SAFETY: the ranges lie in the tensors or fit the buffers, and consecutive steps use different ones.
            unsafe {
                match (step.pass, lookups) {
                    (Some(pass), Some(lookups)) if route.looks_up(pass) => look_up(
                        machine.tier,
                        route,
                        (&self.passes[pass], lookups),
                        [&next, &now],
                        &ranges,
                    ),
                    (Some(pass), _) => fold(
                        machine,
                        route.lanes,
                        (&tables[pass], self.passes[pass].axis),
                        [&next, &now],
                        &ranges,
                    ),
                    (None, _) => copy_or_add(
                        machine,
                        next.loops_with(&now, &ranges),
                        [next.dtype, now.dtype],
                        [next.ptr, now.ptr],
                        adds && is_last,
                    ),
                }
            }
            now = next;
        }
    }
}

/// Runs one pass on a box of its result.
///
/// # Safety
/// The box must be valid in the target, its taps in the source, and the two apart. A kernel must have their dtypes.
unsafe fn fold(
    machine: Machine<'_>,
    lanes: DType,
    (table, axis): (&Table<'_>, usize),
    [target, source]: [&Strided; 2],
    ranges: &[Range<usize>],
) {
    let (mut others, mut dtypes) = (Ranges::from(ranges), [target.dtype, source.dtype]);
    others[axis] = 0..1;
    let mut nest = target.loops_with(source, &others);
    if lanes == DType::U8 {
        nest.push(target.dtype.size(), [1, 1]);
        dtypes = [DType::U8; 2];
    }
    nest.follow(0);
    let (columns, planes, steps): (Axis<2>, _, _) =
        (nest.pop(), nest.pop(), [target, source].map(|tensor| tensor.strides[axis]));
    let tier = match columns.strides == dtypes.map(|dtype| dtype.size() as isize) {
        true => machine.tier.fitting(columns.len * lanes.size()),
        false => DetectedTier::SCALAR,
    };
    let (kernel, (starts, taps)) =
        (entries::weigh(tier, (dtypes[1], lanes, dtypes[0])), table.of(ranges[axis].clone()));
    let loops = Weighing { planes, starts, taps, steps, columns };
    // SAFETY: each call is a part of the box, on a tier that fits its columns.
    nest.for_each([target.ptr.step(ranges[axis].start, steps[0]), source.ptr], |ptrs| unsafe {
        kernel(ptrs, &loops)
    });
}

/// As [`fold`], along the rows.
///
/// # Safety
/// As [`fold`], for the pass that the route looks up. The source must hold its whole field.
unsafe fn look_up(
    tier: DetectedTier,
    route: &Route,
    (pass, lookups): (&Pass, Lookups),
    [target, source]: [&Strided; 2],
    ranges: &[Range<usize>],
) {
    let mut outer = Ranges::from(ranges);
    for (axis, range) in
        outer.iter_mut().enumerate().filter(|(axis, _)| route.row_axes >> axis & 1 == 1)
    {
        *range = if axis == pass.axis { 0..1 } else { range.start..range.start + 1 };
    }
    let mut nest = target.loops_with(source, &outer);
    nest.follow(0);
    let [to, from] = [target, source]
        .map(|tensor| if route.lanes == DType::U8 { DType::U8 } else { tensor.dtype });
    let (kernel, lookups) =
        (entries::weigh_along(tier, (from, route.lanes, to)), lookups.of_rows(nest.pop()));
    let ptrs = [
        target.ptr.step(pass.targets.start, target.strides[pass.axis]),
        source.ptr.step(pass.whole_field().start, source.strides[pass.axis]),
    ];
    // SAFETY: each call has some of the box's rows, which the route has found to be dense.
    nest.for_each(ptrs, |ptrs| unsafe { kernel(ptrs, &lookups) });
}
