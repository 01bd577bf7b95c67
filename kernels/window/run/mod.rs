//! Cutting the outputs into boxes, and running a program on each.

mod loans;
pub mod maxima;
pub mod recording;
pub mod scratch;

use alloc::string::ToString;
use core::ops::{ControlFlow, Range};

use smallvec::SmallVec;

use self::recording::Recorder;
use self::scratch::{Arena, MOST_SCRATCH_BYTES, Scratch};
use super::block::{Base, Bases, Block};
use super::plan::program::Program;
use super::plan::{Local, Planner};
use super::problem::Problem;
use super::region::{Region, elements};
use super::route::{Fit, Route, Way};
use super::{Survey, Windows};
use crate::kernels::loops::{LEAST_RUN_BYTES, Machine, Ranges};
use crate::kernels::simd::{DetectedTier, Ptr, SECTION, WIDEST};

/// Rows up to this long have room whichever their windows.
const SHORT_ROW: i64 = 16;

/// How many boxes in a row differ only on a plain axis, so that they share a program.
const PLANES_IN_A_ROW: usize = 16;

/// Tasks with fewer channels each would leave their vectors part empty, and write the same cache lines.
const CHANNEL_GROUP_BYTES: usize = 2 * WIDEST;

/// Is given each box, and where its keys and their gradients are.
pub type Sink<'a, const N: usize> =
    &'a mut dyn FnMut(&Region<N>, &Bases, &[Block<N>; 2]) -> ControlFlow<()>;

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
    result: Option<[Block<N>; 2]>,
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
                [if fit.is_cramped { 0 } else { (fit.bytes - fit.table_bytes) as usize }, bytes],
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
        // Boxes that are alike run one after another. But a sink needs the windows in order.
        let is_cut = |&axis: &usize| extents[axis] < region.lens[axis];
        let ends: SmallVec<[usize; 4]> =
            pooled.clone().filter(is_cut).filter(|_| !self.problem.scatters()).collect();
        let [mut rows, mut columns] = [region.lens; 2];
        columns[pooled.start..].copy_from_slice(&extents[pooled.start..]);
        if let Some(last) = pooled.start.checked_sub(1).filter(|_| columns != region.lens) {
            rows[..=last].copy_from_slice(&extents[..=last]);
            rows[last] *= PLANES_IN_A_ROW;
        }
        let mut rows = region.parts(rows);
        while let Some(row) = rows.next() {
            let pieces =
                (0..3usize.pow(ends.len() as u32)).map(|number| row.piece(number, &ends, &extents));
            for piece in pieces.filter(|piece| !piece.lens.contains(&0)) {
                let mut columns = piece.parts(columns);
                while let Some(column) = columns.next() {
                    let mut boxes = column.parts(extents);
                    while let Some(own) = boxes.next() {
                        own.visit_fitting(&mut |part| self.run_box(part, sink))?;
                    }
                }
            }
        }
        ControlFlow::Continue(())
    }

    /// Follows an axis to another range of outputs. If its windows differ, so does the program.
    #[inline(never)]
    fn move_to(&mut self, axis: usize, outputs: Range<usize>) {
        let (problem, (windows, start)) =
            (self.problem, self.route.field_of(axis, outputs.clone()));
        let phase = self.route.phase_of(axis, outputs.start);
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
        problem
            .indices
            .iter()
            .chain(&problem.gradient)
            .for_each(|block| place(block, &region.corner));
        if self.result.is_none() || !self.program.is_whole() {
            let mut plan = |strips| {
                self.program.clear();
                Planner {
                    route: self.route,
                    local: &self.local,
                    program: &mut self.program,
                    strips,
                }
                .plan()
                .ok()
            };
            // In strips of one element, a single output always has room, whatever the estimates miss.
            let shares = [self.fit.is_cramped.then_some(0.9), Some(0.45), Some(0.0)];
            let tries = if region.lens == [1; N] { shares.len() } else { 1 };
            self.result = shares.into_iter().take(tries).find_map(&mut plan);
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
        Some(sink(region, &self.program.bases, result))
    }
}

impl<const N: usize> Route<'_, N> {
    /// As [`Windows::local`], but a few sources too many cost less than rows that do not lie end to end.
    fn field_of(&self, axis: usize, outputs: Range<usize>) -> (Windows, usize) {
        let whole = &self.problem.axes[axis];
        let own = whole.local(outputs);
        // Nor are short planes transposed in vectors unless they do.
        let inside = self.problem.axes[axis + 1..].iter().map(|axis| axis.sources);
        let is_short = self.transposed_axis > 0
            && inside.fold(own.0.sources, i64::saturating_mul)
                < (SECTION / self.problem.source.ty.size()) as i64;
        let widens = (axis > self.problem.pooled.start || is_short)
            && own.0.outputs == whole.outputs
            && own.0.sources >= whole.sources - whole.sources / 3
            // A single output may have room for no more.
            && (whole.outputs > 1 || whole.sources <= SHORT_ROW)
            && !self.passes.iter().any(|pass| matches!(pass.way, Way::Along | Way::Interleaved(_)));
        if widens { (*whole, 0) } else { own }
    }

    /// See [`Local::phases`].
    fn phase_of(&self, axis: usize, output: usize) -> usize {
        let windows = &self.problem.axes[axis];
        match self.sliding_pass(axis) {
            None => 0,
            // The parts of a window have cycles of their own.
            Some(pass) if windows.taps > pass.leaf => output,
            Some(_) => output % windows.cycle(),
        }
    }
}

/// The memory that a task would gain from, for regions of at most `largest`.
#[inline(never)]
pub fn wanted_bytes<const N: usize>(
    problem: &Problem<'_, N>,
    tier: DetectedTier,
    largest: [usize; N],
) -> usize {
    let route = Route::new(problem, tier, &largest, MOST_SCRATCH_BYTES);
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
    let wants = scratch.is_lent() || (problem.pooling.has_long_windows() && problem.may_lend());
    let wanted = if wants { wanted_bytes(problem, machine.tier, whole.lens) } else { 0 };
    let run = |machine: Machine<'_>, mut rest: Region<N>| {
        // SAFETY: the caller lends the tensors, and each task has its own region. Its arena is its alone, and so is a loan, which is a part of that region with no
        // results yet.
        scratch.with_arena(wanted, &mut |arena| unsafe {
            while wanted > arena.bytes
                && let Some((region, loan)) = problem.borrow(&mut rest, arena.bytes, false)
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
        let run = |machine: Machine<'_>, ranges: &[Range<usize>]| run(machine, Region::of(ranges));
        share_outputs(machine, &problem.axes, problem.source.ty.size(), &run);
    }
}

/// Gives each task a slice of the outputs of `axes`, whose elements have `size` bytes. Channels that come last stay in groups.
#[inline(never)]
pub fn share_outputs(
    machine: Machine<'_>,
    axes: &[Windows],
    size: usize,
    work: &(dyn Fn(Machine<'_>, &[Range<usize>]) + Sync),
) {
    let (last, mut groups) =
        (axes.len() - 1, Ranges::from_iter(axes.iter().map(|axis| 0..axis.outputs)));
    let group = if axes[last].is_plain() { CHANNEL_GROUP_BYTES / size } else { 1 };
    groups[last].end = groups[last].end.div_ceil(group);
    machine.share_box(&groups, &|machine, groups| {
        let mut ranges = Ranges::from(groups);
        ranges[last] = groups[last].start * group..axes[last].outputs.min(groups[last].end * group);
        work(machine, &ranges);
    });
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
        let route = &Route::new(problem, machine.tier, &region.lens, arena.bytes);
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
        describes
            .then(|| Route::new(problem, tier, &problem.outputs(), MOST_SCRATCH_BYTES).to_string()),
    )
}
