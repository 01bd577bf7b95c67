//! Choosing the passes, which way the lanes run in each, and the size of a box.
//!
//! What shows in a result follows from the windows and the types alone. The rest follows an estimate
//! of the instructions that each choice takes.

use core::fmt;
use core::ops::Range;

use smallvec::SmallVec;

use super::fold::Statistic;
use super::loops::{Folding, Loop};
use super::problem::{Ending, Problem};
use super::program::Block;
use super::vector::{CHAINS, LOGICAL_BYTES, LONGEST_CHAIN};
use super::{Spacing, Windows};
use crate::kernels::Isa;
use crate::kernels::simd::{SECTION, Ty};

/// The buffers of a box should fit here, which leaves a part of L1 to the tensors.
const BOX_BYTES: usize = 20 << 10;

/// What a box reads should fit here, so that the calls for its borders find it in L2.
const FIELD_BYTES: usize = 128 << 10;

/// The taps of a sliding window's smallest part. Folding more takes as long as another pass.
const SLIDING_LEAF: i64 = 9;

/// The taps that are added one after another, over all axes. The bound on a sum's error allows 167
/// roundings, and the rest are for the parts of long windows.
const CHAIN: i64 = 64;

/// The instructions that a kernel call takes, each of its rows, and each vector besides its taps.
const CALL: f32 = 70.0;
const ROW: f32 = 6.0;
const VECTOR: f32 = 4.0;
/// The instructions that transposing a vector takes.
const TRANSPOSE: f32 = 7.0;
/// What it costs to start on another run of neighbouring elements of the source.
const JUMP: f32 = 40.0;

/// The folds along one axis, or along two at once.
#[derive(Clone, Copy, Debug)]
pub struct Pass {
    pub axis: usize,
    /// An outer axis whose few taps are folded in the same loop.
    pub fused: Option<usize>,
    /// Of this many taps in a row, at most one meets a source: 1 but for a stride's gradient.
    pub slots: i64,
    /// The most taps that one loop folds. A longer window is cut into parts.
    pub leaf: i64,
    /// Whether the windows overlap so much that neighbours should share their parts.
    pub slides: bool,
    /// Whether the lanes run along the taps.
    pub is_along: bool,
}

/// Where an axis's share of a mean's divisor is applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Division {
    /// It is the same for all outputs, and so is part of [`Route::divisor`].
    Constant,
    InPass,
    /// By a table: after the passes, or before those of a gradient.
    Table,
}

pub struct Route<'a, const N: usize> {
    pub problem: &'a Problem<'a, N>,
    pub isa: Isa,
    pub passes: SmallVec<[Pass; 4]>,
    /// The passes that run on a transposed copy, with the lanes across the axes outside theirs.
    pub transposed: Range<usize>,
    pub divisions: [Division; N],
    pub divisor: u64,
    /// Whether the divisors are applied by a pass of their own.
    pub has_table: bool,
    /// Whether the source must be copied, to be contiguous.
    pub stages_source: bool,
    /// Whether the output is contiguous where the buffers are.
    pub output_conforms: bool,
}

/// The instructions for each output, and the bytes of the buffers.
#[derive(Clone, Copy)]
struct Estimate {
    work: f32,
    bytes: f32,
    field_bytes: f32,
}

fn volume(lens: &[f32]) -> f32 {
    lens.iter().product()
}

/// Whether a block is contiguous along its innermost axes, for as long as a vector needs.
pub fn conforms<const N: usize>(block: &Block<N>, lens: [usize; N]) -> bool {
    let (mut run, mut axes) = (block.ty.size(), (0..N).rev().filter(|&axis| lens[axis] > 1));
    let mut continues = |axis: usize| {
        let is_next = block.strides[axis] == run as isize;
        run = run.saturating_mul(lens[axis]);
        is_next || run / lens[axis] >= 2 * SECTION
    };
    axes.by_ref().take(2).all(&mut continues)
}

impl<'a, const N: usize> Route<'a, N> {
    pub fn new(problem: &'a Problem<'a, N>, isa: Isa) -> Self {
        let sources = problem.axes.map(|axis| axis.sources as usize);
        let mut route = Self {
            problem,
            isa: if problem.lanes == Ty::I128 { Isa::SCALAR } else { isa },
            passes: SmallVec::new(),
            transposed: 0..0,
            divisions: [Division::Constant; N],
            divisor: 1,
            has_table: false,
            stages_source: !conforms(&problem.source, sources),
            output_conforms: conforms(&problem.output, problem.outputs()),
        };
        route.choose_passes();
        route.choose_divisions();
        route.choose_transposition();
        route
    }

    /// Outer axes go first, since their rows are the easy ones and a stride leaves less for the rest.
    /// A gradient's strides make more, so there they go last.
    fn choose_passes(&mut self) {
        let Problem { axes, ref pooled, .. } = *self.problem;
        let mut moving: SmallVec<[usize; 4]> =
            pooled.clone().filter(|&axis| !axes[axis].is_plain()).collect();
        let (chain, grows) = (
            CHAIN / moving.len().max(1) as i64,
            self.problem.is_backward() && axes.iter().any(|axis| axis.pace() < 1.0),
        );
        if moving.is_empty() {
            moving.push(pooled.end - 1);
        }
        while let Some(axis) = moving.pop() {
            let windows = &axes[axis];
            let cell: i64 = axes[axis + 1..].iter().map(|axis| axis.sources).product();
            let slots = windows.taps / Windows { sources: i64::MAX, ..*windows }.most_taps();
            let taps = windows.taps / slots;
            let levels = 3 * i64::from(taps.ilog2()) + 2;
            let slides = !matches!(windows.spacing, Spacing::Adaptive { .. })
                && taps as f32 > windows.pace().max(1.0) * levels as f32
                && windows.outputs as i64 > levels;
            let is_along = cell == 1
                && !slides
                && windows.dilation == 1
                && !self.problem.is_backward()
                && windows.taps
                    >= (3 * LOGICAL_BYTES / 2 / self.problem.lanes.size()).max(12) as i64;
            let leaf = match is_along {
                // These taps are read where they lie, so no buffer has to hold them.
                true if moving.is_empty() && !self.stages_source => {
                    (LONGEST_CHAIN * LONGEST_CHAIN * CHAINS * LOGICAL_BYTES
                        / self.problem.lanes.size()) as i64
                }
                true => {
                    (2 << 10) / self.problem.lanes.size().max(self.problem.folded().size()) as i64
                }
                false => slots.saturating_mul(if slides { SLIDING_LEAF } else { chain }),
            };
            let is_first = if grows { self.passes.is_empty() } else { moving.len() == 1 };
            let fuses = |&outer: &usize| self.fuses(&axes[outer], windows, cell, is_first);
            let fused = moving.last().copied().filter(fuses).and_then(|_| moving.pop());
            self.passes.push(Pass { axis, fused, slots, leaf, slides, is_along });
        }
        if !grows {
            self.passes.reverse();
        }
    }

    /// Whether one loop over both axes' taps takes fewer instructions than two passes.
    fn fuses(&self, outer: &Windows, inner: &Windows, cell: i64, is_first: bool) -> bool {
        let is_small = |windows: &Windows| {
            matches!(windows.spacing, Spacing::Stride(_))
                && windows.dilation == 1
                && windows.taps == inner.taps
        };
        let (taps, stride) = (inner.taps.min(8) as u8, inner.pace());
        let shape = if cell == 1 && stride == 2.0 {
            Loop::Unzipped(taps, taps)
        } else {
            Loop::Across(taps, taps)
        };
        let (each, taps) = (self.tap_cost(), f32::from(taps));
        let apart = stride * (taps * each + VECTOR + 2.0) + taps * each;
        is_small(outer)
            && is_small(inner)
            && (cell >= 16 || matches!(shape, Loop::Unzipped(..)))
            && taps > 1.0
            && taps * taps * each <= apart
            && self.folding(is_first).find(Isa::PORTABLE, shape).is_some()
    }

    /// The fold that reads the source, or else a buffer.
    pub fn folding(&self, reads_source: bool) -> Folding {
        let Problem { statistic, source, lanes, .. } = *self.problem;
        let folded = self.problem.folded();
        match statistic {
            _ if reads_source => Folding { statistic, source: source.ty, lanes },
            Statistic::ArgMax => {
                Folding { statistic: Statistic::Max, source: folded, lanes: folded }
            }
            Statistic::Sum | Statistic::Max => Folding { statistic, source: folded, lanes: folded },
        }
    }

    fn choose_divisions(&mut self) {
        let problem = self.problem;
        let is_exact = problem.statistic == Statistic::Sum && !problem.output.ty.is_float();
        for (axis, counted) in problem.counted.iter().enumerate() {
            let is_short =
                |pass: &Pass| pass.fused == Some(axis) || (pass.axis == axis && !pass.slides);
            self.divisions[axis] = match counted.uniform_taps() {
                Some(taps) => {
                    self.divisor *= taps.max(1) as u64;
                    Division::Constant
                }
                None if is_exact || problem.is_backward() => Division::Table,
                None if self.passes.iter().any(is_short) => Division::InPass,
                None => Division::Table,
            };
        }
        // A gradient that spreads far is best divided while it is small.
        let spreads = problem.is_backward()
            && problem.axes.iter().map(Windows::pace).product::<f32>() < 0.125;
        self.has_table = is_exact || spreads || self.divisions.contains(&Division::Table);
    }

    fn choose_transposition(&mut self) {
        let (outputs, count) = (self.problem.outputs(), self.passes.len());
        let channels: usize = outputs[self.problem.pooled.end..].iter().product();
        let size = self.problem.source.ty.size().min(self.problem.folded().size());
        if channels >= self.isa.lanes(size) || self.passes.iter().any(|pass| pass.is_along) {
            return;
        }
        let mut best = (self.estimate(outputs, usize::MAX).work, 0..0);
        for inner in 1..=count {
            let is_inner_first = self.passes[0].axis > self.passes[count - 1].axis;
            self.transposed = if is_inner_first { 0..inner } else { count - inner..count };
            let work = self.estimate(outputs, usize::MAX).work;
            if work < best.0 {
                best = (work, self.transposed.clone());
            }
        }
        self.transposed = best.1;
    }

    /// The axis that comes first in the buffers of a pass.
    pub fn outermost(&self, pass: usize) -> usize {
        let axes =
            self.passes[self.transposed.clone()].iter().map(|pass| pass.fused.unwrap_or(pass.axis));
        axes.min().filter(|_| self.transposed.contains(&pass)).unwrap_or(0)
    }

    /// Whether the first pass reads the source itself.
    pub fn reads_in_place(&self) -> bool {
        !(self.stages_source
            || self.outermost(0) != 0
            || (self.has_table && self.problem.is_backward()))
    }

    /// Whether the last pass can write the output itself.
    pub fn writes_output(&self) -> bool {
        let problem = self.problem;
        (problem.ending, problem.output.ty) == (Ending::Output, problem.folded())
            && self.output_conforms
            && !problem.adds
            && (!self.has_table || problem.is_backward())
            && self.outermost(self.passes.len() - 1) == 0
    }

    /// The instructions for each tap of a vector.
    fn tap_cost(&self) -> f32 {
        match self.problem.statistic {
            Statistic::Max if matches!(self.problem.lanes, Ty::F16 | Ty::BF16) => 4.0,
            Statistic::Max if self.problem.lanes.is_float() => 2.3,
            Statistic::ArgMax => 3.0,
            _ => 1.0,
        }
    }

    /// The instructions for a contiguous row, at `each` for a vector.
    fn row_cost(&self, len: f32, each: f32) -> f32 {
        let size = self.problem.folded().size();
        let lanes = self.isa.fitting((len as usize).saturating_mul(size)).lanes(size);
        // Scalar loops put a longer axis innermost.
        if lanes == 1 {
            len * (each + 2.0)
        } else {
            (len as usize).div_ceil(lanes) as f32 * each + ROW
        }
    }

    /// The instructions for `len` outputs of `cell` elements each, and whether masks make them fewer.
    pub fn line_cost(&self, windows: &Windows, taps: f32, len: f32, cell: f32) -> (f32, bool) {
        let each = taps * self.tap_cost() + VECTOR;
        let interior = len * windows.interior().len() as f32 / windows.outputs as f32;
        let borders = (len - interior) * self.row_cost(cell, each);
        let plain = match windows.spacing {
            Spacing::Stride(1) => self.row_cost(interior * cell, each) + borders,
            Spacing::Stride(2) if cell == 1.0 && windows.dilation == 1 && windows.taps > 1 => {
                self.row_cost(interior, each + 2.0 * taps) + borders
            }
            Spacing::Fraction(2) if cell == 1.0 && windows.dilation == 1 && windows.taps > 1 => {
                self.row_cost(interior / 2.0, 2.0 * each + 6.0) + borders
            }
            Spacing::Fraction(period) if cell == 1.0 && taps <= 1.0 && period >= 8 => {
                len / period as f32 * self.row_cost(period as f32, VECTOR)
            }
            _ => len * self.row_cost(cell, each),
        };
        let keeps_len =
            windows.spacing == Spacing::Stride(1) && windows.outputs as i64 == windows.sources;
        let lanes = self.isa.lanes(self.problem.folded().size()) as f32;
        let masked = len * cell / lanes * (each + taps + 1.0);
        let masks = keeps_len
            && lanes > 1.0
            && len == windows.outputs as f32
            && windows.taps <= SLIDING_LEAF;
        if masks && masked < plain { (masked, true) } else { (plain, false) }
    }

    /// The instructions for moving a block between the two orders of its axes.
    fn transposition_cost(&self, lens: &[f32; N], size: usize) -> f32 {
        let (rows, columns) = lens.split_at(self.outermost(self.transposed.start));
        let (rows, columns) = (volume(rows), volume(columns));
        let vectors = |len: f32, lanes: usize| (len as usize).div_ceil(lanes) as f32 * lanes as f32;
        let (lanes, side) =
            (self.isa.fitting(rows as usize * size).lanes(size), (SECTION / size).max(1));
        match rows.min(columns) * size as f32 >= SECTION as f32 && size < SECTION {
            true => {
                vectors(rows, lanes) * vectors(columns, side) / lanes as f32
                    * (TRANSPOSE + 4.0 / size as f32 - 1.0)
                    + CALL
            }
            false => rows * columns * VECTOR + CALL,
        }
    }

    /// What a box takes, with `room` bytes for its buffers.
    fn estimate(&self, extents: [usize; N], room: usize) -> Estimate {
        let Problem { axes, source, output, .. } = self.problem;
        let (size, room) = (self.problem.folded().size() as f32, room as f32);
        // Taps that are too far apart to share a buffer are fetched one at a time.
        let halo = |axis: usize| ((axes[axis].span() - 1) as f32).min(room / 8.0 / size);
        let mut lens: [f32; N] = core::array::from_fn(|axis| {
            let (pace, extent) = (axes[axis].pace(), extents[axis] as f32);
            ((extent - 1.0) * pace + halo(axis) * pace.min(1.0) + 1.0)
                .min(axes[axis].sources as f32)
                .max(1.0)
        });
        let cut = (0..N).rposition(|axis| extents[axis] < axes[axis].outputs).unwrap_or(0);
        let field_bytes = volume(&lens) * source.ty.size() as f32;
        let (mut work, mut held, mut bytes) = (volume(&lens[..cut]) * JUMP + 2.0 * CALL, 0.0, 0f32);
        let mut step = |instructions: f32, made: f32, temporary: f32| {
            (work, bytes, held) = (work + instructions, bytes.max(held + made + temporary), made);
        };
        let lanes = self.isa.lanes(size as usize) as f32;
        if self.has_table && self.problem.is_backward() {
            step(
                volume(&lens) / lanes * (VECTOR + 2.0) + CALL,
                volume(&lens) * size,
                volume(&lens) * size / 2.0,
            );
        } else if self.stages_source && self.outermost(0) == 0 {
            step(volume(&lens) * 2.0, field_bytes, 0.0);
        }
        let mut outermost = 0;
        for (index, pass) in self.passes.iter().enumerate() {
            if core::mem::replace(&mut outermost, self.outermost(index)) != outermost {
                let size = if index == 0 { source.ty.size() } else { size as usize };
                step(self.transposition_cost(&lens, size), volume(&lens) * size as f32, 0.0);
            }
            let (windows, extent) = (&axes[pass.axis], extents[pass.axis] as f32);
            let mut taps = windows.most_taps() as f32;
            if let Some(outer) = pass.fused {
                (lens[outer], taps) = (extents[outer] as f32, taps * taps);
            }
            lens[pass.axis] = extent;
            let cell = volume(&lens[pass.axis + 1..]) * volume(&lens[..outermost]);
            let (lines, made) = (volume(&lens) / extent / cell, volume(&lens) * size);
            let is_output = index + 1 == self.passes.len() && self.writes_output();
            let kept = if is_output { 0.0 } else { made };
            let runs = match windows.spacing {
                Spacing::Adaptive { .. } => extent,
                _ => {
                    ((windows.outputs - windows.interior().len()) as f32 * extent
                        / windows.outputs as f32)
                        .min(taps)
                        + 1.0
                }
            };
            let parts = (windows.taps as f32 / pass.leaf as f32).max(1.0);
            let levels = (parts as u64).ilog(4) as f32 + 1.0;
            let shared = made / extent * (extent * windows.pace().max(1.0) + windows.span() as f32);
            if pass.is_along {
                step(
                    lines * extent * (taps / lanes * self.tap_cost() + 20.0) + parts * CALL,
                    kept,
                    (parts.min(2.0) - 1.0) * levels * made,
                );
            } else if parts <= 1.0 {
                step(
                    lines * self.line_cost(windows, taps, extent, cell).0 + runs * CALL,
                    kept,
                    0.0,
                );
            } else if pass.slides && 3.0 * shared <= room {
                let line = self.row_cost(shared / size / lines, 5.0 * self.tap_cost() + VECTOR);
                let borders =
                    2.0 * SLIDING_LEAF as f32 * self.row_cost(cell, 5.0 + VECTOR) * extent
                        / windows.outputs as f32;
                step(
                    lines * ((levels + 1.0) * line + borders) + levels * 10.0 * CALL,
                    kept,
                    2.0 * shared,
                );
            } else {
                let line = self.line_cost(windows, taps + 8.0 * parts, extent, cell).0;
                step(lines * line + parts * 6.0 * CALL, kept, (levels + 2.0) * made);
            }
        }
        if outermost != 0 {
            let size = output.ty.size().min(size as usize);
            step(self.transposition_cost(&lens, size), 0.0, 0.0);
        }
        if !self.writes_output() {
            let table =
                if self.divisions.contains(&Division::Table) { volume(&lens) * size } else { 0.0 };
            step(volume(&lens) / lanes * VECTOR + CALL, 0.0, volume(&lens) * size + table);
        }
        Estimate { work: work / volume(&lens), bytes, field_bytes }
    }

    /// The size of a box of at most `whole`, whose buffers fit `room`, and the bytes that they take.
    ///
    /// It halves the axis that costs least, until the box suits the caches or more halving would cost
    /// too much. If the windows are `in_order`, a pooled axis is cut only after the ones outside it.
    pub fn extents(&self, whole: [usize; N], room: usize, in_order: bool) -> ([usize; N], usize) {
        let (mut extents, mut now) = (whole, self.estimate(whole, room));
        let pooled = &self.problem.pooled;
        let lanes = self.isa.lanes(self.problem.source.ty.size().min(self.problem.folded().size()));
        while now.bytes > BOX_BYTES.min(room) as f32 || now.field_bytes > FIELD_BYTES as f32 {
            let mut best: Option<([usize; N], Estimate)> = None;
            for axis in (0..N).filter(|&axis| extents[axis] > 1) {
                if in_order
                    && pooled.contains(&axis)
                    && extents[pooled.start..axis].iter().any(|&len| len > 1)
                {
                    continue;
                }
                let grain = match self.problem.axes[axis].spacing {
                    Spacing::Fraction(period) => period as usize,
                    _ => lanes,
                };
                let mut halved = extents;
                halved[axis] = extents[axis].div_ceil(2);
                if halved[axis] > grain {
                    halved[axis] = halved[axis].next_multiple_of(grain);
                }
                let then = self.estimate(halved, room);
                if best.is_none_or(|(_, best)| then.work < 0.98 * best.work) {
                    best = Some((halved, then));
                }
                if then.work < 1.02 * now.work {
                    break;
                }
            }
            match best {
                Some(best) if now.bytes > room as f32 || best.1.work < 1.1 * now.work => {
                    (extents, now) = best
                }
                _ => break,
            }
        }
        (extents, now.bytes as usize)
    }
}

/// The passes in order, by the tensors' axes.
impl<const N: usize> fmt::Display for Route<'_, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.stages_source { "staged, " } else { "" })?;
        for (index, pass) in self.passes.iter().enumerate() {
            f.write_str(if index > 0 { ", then " } else { "" })?;
            match pass.fused {
                Some(outer) => write!(f, "axes {} and ", self.problem.order[outer])?,
                None => f.write_str("axis ")?,
            }
            write!(f, "{}", self.problem.order[pass.axis])?;
            let is_long = self.problem.axes[pass.axis].taps > pass.leaf;
            let ways = [
                (self.transposed.contains(&index), " transposed"),
                (pass.is_along, " along the taps"),
                (is_long && pass.slides, " in shared parts"),
                (is_long && !pass.slides, " in parts"),
            ];
            ways.into_iter().filter(|way| way.0).try_for_each(|way| f.write_str(way.1))?;
        }
        f.write_str(if self.has_table { ", divided by a table" } else { "" })
    }
}
