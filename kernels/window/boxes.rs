//! Cutting the outputs into boxes, and running a program on each.

use alloc::string::ToString;
use core::ops::{ControlFlow, Range};

use smallvec::SmallVec;

use super::Survey;
use super::extents::Fit;
use super::plan::{Local, Planner};
use super::problem::{Ending, Problem};
use super::program::{Block, Program};
use super::recording::Recorder;
use super::route::{Route, Way};
use super::scratch::{Arena, MOST_SCRATCH_BYTES, Scratch};
use super::script::{Base, Bases};
use crate::kernels::loops::{LEAST_RUN_BYTES, Machine};
use crate::kernels::simd::{DetectedTier, Ptr, WIDEST};

/// How many boxes in a row differ only on a plain axis, so that they share a program.
const PLANES_IN_A_ROW: usize = 16;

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
        self.lens.iter().position(|&len| len > 1).map(|axis| self.halves_along(axis))
    }

    #[inline(never)]
    pub fn halves_along(self, axis: usize) -> [Self; 2] {
        let (mut first, mut second) = (self, self);
        first.lens[axis] /= 2;
        second.corner[axis] += first.lens[axis];
        second.lens[axis] -= first.lens[axis];
        [first, second]
    }

    /// The first of its parts of at most `extents`.
    pub fn first_part(&self, extents: &[usize]) -> Self {
        Self {
            corner: self.corner,
            lens: core::array::from_fn(|axis| extents[axis].min(self.lens[axis])),
        }
    }

    /// Moves to the next such part in row-major order, if there is one.
    #[inline(never)]
    pub fn advance(&self, part: &mut Self, extents: &[usize]) -> bool {
        (0..N).rev().any(|axis| {
            let (next, end) = (part.range(axis).end, self.range(axis).end);
            part.corner[axis] = if next < end { next } else { self.corner[axis] };
            part.lens[axis] = extents[axis].min(end - part.corner[axis]);
            next < end
        })
    }

    /// Visits it, or ever smaller parts of it in row-major order while `visit` finds them too large and returns `None`.
    /// One element must not be.
    #[inline(never)]
    pub fn visit_fitting(
        &self,
        visit: &mut dyn FnMut(&Self) -> Option<ControlFlow<()>>,
    ) -> ControlFlow<()> {
        let (mut part, mut extents) = (*self, self.lens);
        loop {
            match visit(&part) {
                None => {
                    let axis =
                        part.lens.iter().position(|&len| len > 1).expect("one element has room");
                    extents[..axis].fill(1);
                    part.lens[axis] = part.lens[axis].div_ceil(2);
                    extents[axis] = part.lens[axis];
                }
                Some(flow) if flow.is_break() || !self.advance(&mut part, &extents) => return flow,
                Some(_) => {}
            }
        }
    }

    /// Cuts an axis into parts of some length, then each of those by the next cut, and so on.
    pub fn cut(
        &self,
        cuts: &[(usize, usize)],
        visit: &mut dyn FnMut(&Self) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let Some((&(axis, len), inner)) = cuts.split_first() else { return visit(self) };
        let (mut part, end) = (*self, self.range(axis).end);
        while part.corner[axis] < end {
            part.lens[axis] = len.min(end - part.corner[axis]);
            part.cut(inner, visit)?;
            part.corner[axis] += part.lens[axis];
        }
        ControlFlow::Continue(())
    }

    /// As [`Self::cut`], but the parts between the first and the last stay together.
    fn cut_ends(
        &self,
        cuts: &[(usize, usize)],
        visit: &mut dyn FnMut(&Self) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let Some((&(axis, len), inner)) = cuts.split_first() else { return visit(self) };
        let (whole, mut part) = (self.lens[axis], *self);
        let ends = [0, len, (whole - 1) / len * len, whole];
        ends.windows(2).filter(|ends| ends[0] < ends[1]).try_for_each(|ends| {
            (part.corner[axis], part.lens[axis]) = (self.corner[axis] + ends[0], ends[1] - ends[0]);
            part.cut_ends(inner, visit)
        })
    }
}

/// Out of line, since each use would unroll it for each rank.
#[inline(never)]
pub fn elements(lens: &[usize]) -> usize {
    lens.iter().product()
}

/// Axes, and the length of the parts that each is cut into.
pub type Cuts = SmallVec<[(usize, usize); 8]>;

/// Is given each box, and its keys.
pub type Sink<'a, const N: usize> =
    &'a mut dyn FnMut(&Region<N>, Ptr, &Block<N>) -> ControlFlow<()>;

/// One thread's means of computing boxes.
pub struct Runner<'a, const N: usize> {
    problem: &'a Problem<'a, N>,
    route: &'a Route<'a, N>,
    pub bases: Bases,
    program: Program<'a>,
    /// The box that the program is for, its windows, and where its sources start.
    last: Region<N>,
    local: Local<N>,
    field: [usize; N],
    /// Where the program leaves its result.
    result: Option<Block<N>>,
    pub fit: Fit<N>,
    /// The last size whose buffers had no room, though the estimate said so.
    too_large: [usize; N],
    recorder: Option<&'a mut Recorder<N>>,
}

impl<'a, const N: usize> Runner<'a, N> {
    /// For regions of at most `largest`.
    ///
    /// # Safety
    /// Unless it [records](Self::record), the problem's tensors must be valid, and the arena be this runner's
    /// alone while it lives.
    #[inline(never)]
    pub unsafe fn new(
        problem: &'a Problem<'a, N>,
        route: &'a Route<'a, N>,
        machine: Machine<'a>,
        largest: [usize; N],
        Arena { first: arena, bytes }: Arena,
    ) -> Self {
        let (fit, mut bases) = (route.fit(largest, bytes), problem.bases);
        bases[Base::Arena as usize] = arena;
        let local = Local { axes: problem.axes, counted: problem.counted, phases: [0; N] };
        // SAFETY: the caller lends the arena, and the planner adds only calls within a box and its buffers.
        let program = unsafe {
            Program::new(
                machine,
                arena,
                [if fit.is_cramped { 0 } else { fit.bytes as usize }, bytes],
            )
        };
        Self {
            problem,
            route,
            bases,
            program,
            last: Region::whole([0; N]),
            local,
            field: [0; N],
            result: None,
            fit,
            too_large: [0; N],
            recorder: None,
        }
    }

    /// Makes it give each box to `recorder` in place of running it. It then breaks if that has no room.
    ///
    /// # Safety
    /// As [`Program::move_script`].
    pub unsafe fn record(&mut self, recorder: &'a mut Recorder<N>, (memory, bytes): (Ptr, usize)) {
        // SAFETY: the contracts are the same.
        unsafe { self.program.move_script(memory, bytes) };
        (self.recorder, self.program.is_trial) = (Some(recorder), true);
    }

    /// Computes a region of the outputs, until `sink` breaks.
    ///
    /// # Safety
    /// The region must be inside the outputs, and no other thread may use it.
    pub unsafe fn run(&mut self, region: Region<N>, sink: Sink<'_, N>) -> ControlFlow<()> {
        let (extents, pooled) = (self.fit.extents, self.problem.pooled.clone());
        let cuts = |axes: Range<usize>| {
            axes.filter(|&axis| extents[axis] < region.lens[axis]).map(|axis| (axis, extents[axis]))
        };
        let (mut planes, mut inner): (Cuts, Cuts) =
            (cuts(0..pooled.start).collect(), cuts(pooled.start..N).collect());
        // A sink needs the windows in order.
        let kinds = if self.problem.ending == Ending::Keys { 0 } else { cuts(pooled).count() };
        if let Some(last) = planes.last_mut().filter(|_| !inner.is_empty()) {
            inner.push(*last);
            last.1 *= PLANES_IN_A_ROW;
        }
        region.cut(&planes, &mut |row| {
            row.cut_ends(&inner[..kinds], &mut |alike| {
                alike.cut(&inner, &mut |part| {
                    part.visit_fitting(&mut |part| self.run_box(part, sink))
                })
            })
        })
    }

    /// Follows an axis to another range of outputs. If its windows differ, so does the program.
    #[inline(never)]
    fn move_to(&mut self, axis: usize, outputs: Range<usize>) {
        let (problem, whole) = (self.problem, &self.problem.axes[axis]);
        let (mut windows, mut start) = whole.local(outputs.clone());
        // A few sources too many cost less than rows that do not lie end to end.
        let is_nearly_whole = windows.outputs == whole.outputs
            && windows.sources >= whole.sources - whole.sources / 3;
        if axis > problem.pooled.start
            && is_nearly_whole
            && !self.route.passes.iter().any(|pass| pass.way == Way::Along)
        {
            (windows, start) = (*whole, 0);
        }
        // The parts of a window have groups of their own.
        let slides =
            self.route.passes.iter().find(|pass| (pass.axis, pass.way) == (axis, Way::Sliding));
        let phase = slides.map_or(0, |pass| {
            outputs.start % if whole.taps > pass.leaf { usize::MAX } else { whole.cycle() }
        });
        let divided =
            if problem.is_backward() { start..start + windows.sources as usize } else { outputs };
        let counted =
            if divided.is_empty() { windows } else { problem.counted[axis].local(divided).0 };
        let local = &mut self.local;
        if windows != local.axes[axis]
            || counted != local.counted[axis]
            || phase != local.phases[axis]
        {
            (local.axes[axis], local.counted[axis], local.phases[axis]) = (windows, counted, phase);
            self.result = None;
        }
        self.field[axis] = start;
    }

    /// Moves the program to a box, or plans another. This runs between the kernels, so it copies no struct: a wide
    /// load of narrow stores would wait for all of theirs.
    #[inline(never)]
    fn prepare(&mut self, region: &Region<N>) {
        let problem = self.problem;
        for axis in 0..N {
            let (start, len) = (region.corner[axis], region.lens[axis]);
            if len == self.last.lens[axis] && !problem.pooled.contains(&axis) {
                self.field[axis] = start;
            } else if len != self.last.lens[axis] || start != self.last.corner[axis] {
                (self.last.corner[axis], self.last.lens[axis]) = (start, len);
                self.move_to(axis, start..start + len);
            }
        }
        let mut place = |block: &Block<N>, corner: &[usize; N]| {
            let base = block.first.base as usize;
            self.program.bases[base] = self.bases[base].offset(block.distance(*corner));
        };
        place(&problem.source, &self.field);
        place(&problem.numbers, &self.field);
        place(&problem.output, &region.corner);
        problem.indices.iter().for_each(|indices| place(indices, &region.corner));
        if self.result.is_none() || !self.program.is_whole() {
            self.program.clear();
            self.result = Planner {
                problem,
                route: self.route,
                local: &self.local,
                program: &mut self.program,
                is_cramped: self.fit.is_cramped,
            }
            .plan()
            .ok();
        }
    }

    /// `None` if its buffers have no room.
    fn run_box(&mut self, region: &Region<N>, sink: Sink<'_, N>) -> Option<ControlFlow<()>> {
        (0..N).any(|axis| region.lens[axis] != self.too_large[axis]).then_some(())?;
        self.prepare(region);
        if self.recorder.is_some() && !self.program.is_whole() {
            return Some(ControlFlow::Break(()));
        }
        let Some(result) = &self.result else {
            self.too_large = region.lens;
            return None;
        };
        if let Some(recorder) = &mut self.recorder {
            let added = recorder.add(&self.local, &mut self.program);
            return Some(added.map_or(ControlFlow::Break(()), ControlFlow::Continue));
        }
        self.program.run();
        Some(sink(region, result.first.at(&self.bases), result))
    }
}

/// The memory that a task would gain from, for regions of at most `largest`.
#[inline(never)]
pub fn wanted_bytes<const N: usize>(
    problem: &Problem<'_, N>,
    tier: DetectedTier,
    largest: [usize; N],
) -> usize {
    let route = Route::new(problem, tier, MOST_SCRATCH_BYTES);
    let bytes =
        (route.fit(largest, MOST_SCRATCH_BYTES).wanted_bytes as usize).min(MOST_SCRATCH_BYTES);
    // The estimate leaves out gaps between buffers, and small tables.
    (bytes + bytes / 2).next_multiple_of(WIDEST).min(MOST_SCRATCH_BYTES)
}

/// Computes all outputs. It first merges what axes it can.
///
/// # Safety
/// The problem's tensors must be valid, and those that it writes be apart from all others.
pub unsafe fn pool<const N: usize>(
    problem: &mut Problem<'_, N>,
    machine: Machine<'_>,
    scratch: &Scratch<'_>,
) {
    problem.merge_planes();
    problem.merge_global_axes();
    let problem = &*problem;
    let whole = Region::whole(problem.outputs());
    let wants = scratch.is_lent() || problem.may_borrow();
    let wanted = if wants { wanted_bytes(problem, machine.tier, whole.lens) } else { 0 };
    let run = |machine: Machine<'_>, mut rest: Region<N>| {
        // SAFETY: the caller lends the tensors, and each task has its own region. Its arena is its alone, and so is a loan, which is a part of that region with no
        // results yet.
        scratch.with_arena(wanted, &mut |arena| unsafe {
            while wanted > arena.bytes
                && let Some((region, loan)) = problem.borrow(&mut rest, arena.bytes)
            {
                pool_region(problem, machine, &region, loan);
            }
            pool_region(problem, machine, &rest, arena);
        });
    };
    // With one window, and too few channels to go round, the threads share its parts.
    let (windows, channels) = whole.lens.split_at(problem.pooled.end);
    let channel_bytes = elements(channels) * problem.source.ty.size();
    if windows.iter().all(|&len| len == 1) && channel_bytes < 2 * LEAST_RUN_BYTES {
        run(machine, whole);
    } else {
        machine.share_box(&whole.ranges(), &|machine, ranges| run(machine, Region::of(ranges)));
    }
}

/// # Safety
/// As [`Runner::new`] and [`Runner::run`].
#[inline(never)]
unsafe fn pool_region<const N: usize>(
    problem: &Problem<'_, N>,
    machine: Machine<'_>,
    region: &Region<N>,
    arena: Arena,
) {
    // SAFETY: the contracts are the same.
    unsafe {
        let route = &Route::new(problem, machine.tier, arena.bytes);
        let mut runner = Runner::new(problem, route, machine, region.lens, arena);
        _ = runner.run(*region, &mut |_, _, _| ControlFlow::Continue(()));
    }
}

pub fn survey<const N: usize>(
    problem: &mut Problem<'_, N>,
    tier: DetectedTier,
    describes: bool,
) -> Survey {
    problem.merge_planes();
    problem.merge_global_axes();
    Survey::new(
        problem,
        wanted_bytes(problem, tier, problem.outputs()),
        describes.then(|| Route::new(problem, tier, MOST_SCRATCH_BYTES).to_string()),
    )
}
