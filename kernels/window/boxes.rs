//! Cutting the outputs into boxes, and running a program on each.

use alloc::string::ToString;
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ops::{ControlFlow, Range};
use core::sync::atomic::{AtomicUsize, Ordering};

use smallvec::SmallVec;

use super::Survey;
use super::plan::{Local, Planner};
use super::problem::{Ending, Problem};
use super::program::{Base, Bases, Block, Program};
use super::route::Route;
use crate::kernels::simd::WIDEST;
use crate::kernels::{Buffer, Isa, Machine, Ptr};

/// The memory that a task has without scratch.
pub const STACK_BYTES: usize = 56 << 10;

/// No task asks for more scratch than this. Windows that need more share only their shorter parts.
pub const MOST_SCRATCH_BYTES: usize = 64 << 20;

/// How many boxes in a row differ only on a plain axis, so that they share a program.
const PLANES_IN_A_ROW: usize = 8;

/// Memory that the caller lends, which the tasks take turns with.
pub struct Scratch<'a> {
    first: Ptr,
    bytes: usize,
    /// A bit for each slot that is in use.
    claimed: AtomicUsize,
    memory: PhantomData<&'a mut [u8]>,
}

impl<'a> Scratch<'a> {
    pub fn new(memory: &'a mut [MaybeUninit<u8>]) -> Self {
        let first = Ptr::new(memory.as_mut_ptr());
        let gap = first.gap_to(WIDEST);
        let (first, bytes) = (first.element::<u8>(gap), memory.len().saturating_sub(gap));
        Self { first, bytes, claimed: AtomicUsize::new(0), memory: PhantomData }
    }

    /// The size of a slot, if the tasks would gain from what `wanted` returns; else 0.
    pub fn slot_bytes(&self, wanted: impl FnOnce() -> usize) -> usize {
        if self.bytes <= STACK_BYTES { 0 } else { wanted().min(self.bytes) / WIDEST * WIDEST }
    }

    /// Lends `work` a free slot, or else some stack. All calls must give the same `slot_bytes`.
    #[inline(never)]
    pub fn with_arena(&self, slot_bytes: usize, work: &mut dyn FnMut(Ptr, usize)) {
        let mut stack = Buffer::<STACK_BYTES>::UNINIT;
        let slots = if slot_bytes > STACK_BYTES { self.bytes / slot_bytes } else { 0 };
        let claim =
            |&slot: &usize| self.claimed.fetch_or(1 << slot, Ordering::Acquire) >> slot & 1 == 0;
        match (0..slots.min(usize::BITS as usize)).find(claim) {
            None => work(stack.ptr(), STACK_BYTES),
            Some(slot) => {
                work(self.first.element::<u8>(slot * slot_bytes), slot_bytes);
                self.claimed.fetch_and(!(1 << slot), Ordering::Release);
            }
        }
    }
}

/// A box of indices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region<const N: usize> {
    pub corner: [usize; N],
    pub lens: [usize; N],
}

impl<const N: usize> Region<N> {
    pub fn whole(lens: [usize; N]) -> Self {
        Self { corner: [0; N], lens }
    }

    pub fn of(ranges: &[Range<usize>]) -> Self {
        use core::array::from_fn;
        Self {
            corner: from_fn(|axis| ranges[axis].start),
            lens: from_fn(|axis| ranges[axis].len()),
        }
    }

    #[inline]
    pub fn range(&self, axis: usize) -> Range<usize> {
        self.corner[axis]..self.corner[axis] + self.lens[axis]
    }

    pub fn ranges(&self) -> [Range<usize>; N] {
        core::array::from_fn(|axis| self.range(axis))
    }

    /// The two halves along the outermost axis that has two, which keeps the row-major order.
    pub fn halves(self) -> Option<[Self; 2]> {
        let axis = self.lens.iter().position(|&len| len > 1)?;
        let (mut first, mut second) = (self, self);
        first.lens[axis] /= 2;
        second.corner[axis] += first.lens[axis];
        second.lens[axis] -= first.lens[axis];
        Some([first, second])
    }

    /// Cuts an axis into parts of some length, then each of those by the next cut, and so on.
    pub fn cut(
        self,
        cuts: &[(usize, usize)],
        visit: &mut dyn FnMut(Self) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let Some((&(axis, len), inner)) = cuts.split_first() else { return visit(self) };
        let (mut part, end) = (self, self.range(axis).end);
        while part.corner[axis] < end {
            part.lens[axis] = len.min(end - part.corner[axis]);
            part.cut(inner, visit)?;
            part.corner[axis] += part.lens[axis];
        }
        ControlFlow::Continue(())
    }
}

/// Is given each box, and its keys.
pub type Sink<'a, const N: usize> = &'a mut dyn FnMut(Region<N>, Ptr, &Block<N>) -> ControlFlow<()>;

/// One thread's means of computing boxes.
pub struct Runner<'a, const N: usize> {
    route: &'a Route<'a, N>,
    pub bases: Bases,
    program: Program,
    /// The last box, its windows, and where its sources start.
    last: (Region<N>, Local<N>, [usize; N]),
    /// Where the program leaves that box's result, if it can be run again.
    result: Option<Block<N>>,
    cuts: SmallVec<[(usize, usize); 8]>,
}

impl<'a, const N: usize> Runner<'a, N> {
    /// For regions of at most `largest`.
    ///
    /// # Safety
    /// The problem's tensors must be valid, and `bytes` at `arena` be this runner's alone while it lives.
    #[inline(always)]
    pub unsafe fn new(
        route: &'a Route<'a, N>,
        largest: [usize; N],
        arena: Ptr,
        bytes: usize,
    ) -> Self {
        let problem = route.problem;
        let is_ordered = problem.ending == Ending::Keys;
        // A box that suits scratch memory cannot be found by starting from what fits it.
        let roomy =
            (bytes > STACK_BYTES).then(|| route.extents(largest, MOST_SCRATCH_BYTES, is_ordered));
        let roomy = roomy.filter(|&(_, needed)| needed <= bytes);
        let (extents, _) =
            roomy.unwrap_or_else(|| route.extents(largest, bytes * 7 / 8, is_ordered));
        let is_cut = |&axis: &usize| extents[axis] < largest[axis];
        let (planes, channels) =
            ((0..problem.pooled.start).filter(is_cut), (problem.pooled.end..N).filter(is_cut));
        let innermost = planes.clone().next_back();
        let rows = |axis| {
            (axis, extents[axis] * if Some(axis) == innermost { PLANES_IN_A_ROW } else { 1 })
        };
        let inner = problem.pooled.clone().filter(is_cut).chain(innermost).chain(channels);
        let cuts = planes.map(rows).chain(inner.map(|axis| (axis, extents[axis]))).collect();
        let mut bases = problem.bases;
        bases[Base::Arena as usize] = arena;
        let local = Local { axes: problem.axes, counted: problem.counted };
        // SAFETY: the caller lends the arena, and the planner adds only calls within a box and its buffers.
        let program = unsafe { Program::new(arena, bytes) };
        Self {
            route,
            bases,
            program,
            last: (Region::whole([0; N]), local, [0; N]),
            result: None,
            cuts,
        }
    }

    /// Computes a region of the outputs, until `sink` breaks.
    ///
    /// # Safety
    /// No other thread may use that region.
    pub unsafe fn run(&mut self, region: Region<N>, sink: Sink<'_, N>) -> ControlFlow<()> {
        region.cut(&self.cuts.clone(), &mut |part| self.run_box(part, sink))
    }

    fn run_box(&mut self, region: Region<N>, sink: Sink<'_, N>) -> ControlFlow<()> {
        let (problem, (last, local, field)) = (self.route.problem, &mut self.last);
        for axis in (0..N).filter(|&axis| region.range(axis) != last.range(axis)) {
            let (windows, start) = problem.axes[axis].local(region.range(axis));
            let divided = if problem.is_backward() {
                start..start + windows.sources as usize
            } else {
                region.range(axis)
            };
            let counted =
                if divided.is_empty() { windows } else { problem.counted[axis].local(divided).0 };
            if (windows, counted) != (local.axes[axis], local.counted[axis]) {
                (local.axes[axis], local.counted[axis], self.result) = (windows, counted, None);
            }
            field[axis] = start;
        }
        *last = region;
        self.program.bases = self.bases;
        let outputs =
            [problem.output].into_iter().chain(problem.indices).map(|block| (block, region.corner));
        for (block, corner) in outputs.chain([(problem.source, *field), (problem.numbers, *field)])
        {
            self.program.bases[block.first.base as usize] =
                block.from(corner).first.at(&self.bases);
        }
        let result = self.result.map_or_else(
            || {
                self.program.clear();
                Planner { route: self.route, local, program: &mut self.program }.plan()
            },
            Ok,
        );
        let Ok(result) = result else {
            let halves = region.halves().expect("the buffers of one output fit the stack");
            return halves.into_iter().try_for_each(|half| self.run_box(half, sink));
        };
        self.program.run();
        self.result = self.program.is_whole().then_some(result);
        sink(region, result.first.at(&self.bases), &result)
    }
}

/// The memory that a task would gain from, for regions of at most `largest`.
pub fn wanted_bytes<const N: usize>(route: &Route<'_, N>, largest: [usize; N]) -> usize {
    let (_, bytes) =
        route.extents(largest, MOST_SCRATCH_BYTES, route.problem.ending == Ending::Keys);
    // The estimate leaves out gaps between buffers, and small tables.
    (bytes + bytes / 2).next_multiple_of(WIDEST)
}

/// Computes all outputs.
///
/// # Safety
/// The problem's tensors must be valid, and those that it writes be apart from all others.
pub unsafe fn pool<const N: usize>(
    problem: &Problem<'_, N>,
    machine: Machine<'_>,
    scratch: &Scratch<'_>,
) {
    let problem = problem.merged();
    let (route, whole) = (Route::new(&problem, machine.isa), Region::whole(problem.outputs()));
    let slot_bytes = scratch.slot_bytes(|| wanted_bytes(&route, whole.lens));
    machine.share_box(&whole.ranges(), &|_, ranges| {
        let region = Region::of(ranges);
        // SAFETY: the caller lends the tensors, each task has its own region, and the arena is its alone.
        scratch.with_arena(slot_bytes, &mut |arena, bytes| unsafe {
            _ = Runner::new(&route, region.lens, arena, bytes)
                .run(region, &mut |_, _, _| ControlFlow::Continue(()));
        });
    });
}

pub fn survey<const N: usize>(problem: &Problem<'_, N>, isa: Isa, describes: bool) -> Survey {
    let problem = problem.with_indices().unwrap_or_else(|| problem.clone()).merged();
    let route = Route::new(&problem, isa);
    Survey::new(wanted_bytes(&route, problem.outputs()), describes.then(|| route.to_string()))
}
