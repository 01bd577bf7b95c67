//! Choosing the passes, and which way the lanes run in each.
//!
//! What shows in a result follows from the windows, the strides and the types alone. The rest follows
//! an [estimate](super::cost) of each choice.

use core::fmt;
use core::ops::Range;

use smallvec::SmallVec;

use super::along::{LOGICAL_BYTES, LONGEST_CHAIN};
use super::cost::VECTOR;
use super::divisor::is_reciprocal_exact;
use super::fold::Statistic;
use super::lane_type::LaneType;
use super::loops::{Folding, Loop};
use super::outline::{MOST_AXES, Outline};
use super::pairs::gain_from_pairs;
use super::problem::{Ending, Problem};
use super::scan::GROUP;
use super::scratch::MOST_STACK_BYTES;
use super::table::BROADCAST_ROW;
use super::vector::CHAINS;
use super::{Spacing, Windows};
use crate::kernels::loops::rows_side_by_side;
use crate::kernels::simd::DetectedTier;

/// The taps of a sliding window's smallest part. Folding more takes as long as another pass.
pub const SLIDING_LEAF: i64 = 9;

/// The taps that are added one after another, over all axes. The bound on a sum's error allows 167
/// roundings, and the rest are for the parts of long windows.
const CHAIN: i64 = 64;

/// Where two axes are folded at once, each border is a call of its own, which a row this long repays.
const LONG_ROW_BYTES: i64 = 1 << 10;

/// Prefetchers follow about this many rows at once, and only within a page.
const STREAMS: i64 = 16;
const PAGE_BYTES: usize = 4 << 10;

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
    /// Shared parts start a multiple of this many taps apart.
    pub unit: i64,
    /// Whether the windows overlap so much that neighbours should share their parts.
    pub slides: bool,
    /// Whether they do so by [running folds](super::scan).
    pub scans: bool,
    /// Whether they do so by [pairs](super::pairs).
    pub pairs: bool,
    /// Whether the lanes run along the taps.
    pub is_along: bool,
}

impl Pass {
    pub fn axes(&self) -> impl Iterator<Item = usize> {
        [self.axis].into_iter().chain(self.fused)
    }
}

/// Where an axis's share of a mean's divisor is applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Division {
    /// It is the same for all outputs, and so is part of [`Route::divisor`].
    Constant,
    InPass,
    /// By a table: after the pass with this number, or before it for a gradient.
    Table(usize),
}

pub struct Route<'a> {
    pub problem: Outline<'a>,
    pub tier: DetectedTier,
    pub passes: SmallVec<[Pass; 4]>,
    /// The passes that run on a transposed copy, with the lanes across the axes outside theirs.
    pub transposed: Range<usize>,
    /// The axis that comes first in that copy, or 0.
    pub transposed_axis: usize,
    pub divisions: [Division; MOST_AXES],
    pub divisor: u64,
    /// A bit for each pass that has a table of divisors.
    tables: u8,
    /// Whether the tables hold reciprocals.
    pub multiplies: bool,
    /// See [`Self::weighs`].
    may_weigh: bool,
}

impl<'a> Route<'a> {
    /// For tasks that have `room` bytes, which never shows in a result.
    pub fn new<const N: usize>(
        problem: &'a Problem<'_, N>,
        tier: DetectedTier,
        room: usize,
    ) -> Self {
        Self::choose(problem.outline(), tier, room)
    }

    #[inline(never)]
    fn choose(problem: Outline<'a>, tier: DetectedTier, room: usize) -> Self {
        let mut route = Self {
            tier: if problem.lanes == LaneType::I128 { DetectedTier::SCALAR } else { tier },
            problem,
            passes: SmallVec::new(),
            transposed: 0..0,
            transposed_axis: 0,
            divisions: [Division::Constant; MOST_AXES],
            divisor: 1,
            tables: 0,
            multiplies: false,
            may_weigh: false,
        };
        route.choose_passes();
        route.choose_divisions(room);
        route.choose_transposition(room);
        route
    }

    /// Outer axes go first, since their rows are the easy ones and a stride leaves less for the rest.
    /// A gradient's strides make more, so there they go last.
    fn choose_passes(&mut self) {
        let Outline { axes, ref pooled, .. } = self.problem;
        let mut moving: SmallVec<[usize; 4]> =
            pooled.clone().filter(|&axis| !axes[axis].is_plain()).collect();
        let (chain, grows) = (
            CHAIN / (moving.len() + self.problem.passes_elsewhere).max(1) as i64,
            self.problem.is_backward && axes.iter().any(|axis| axis.pace() < 1.0),
        );
        let divides_first = self.problem.is_backward
            && self.problem.counted.iter().any(|axis| axis.uniform_taps().is_none());
        if moving.is_empty() {
            moving.push(pooled.end - 1);
        }
        while let Some(axis) = moving.pop() {
            let windows = &axes[axis];
            let chunk: i64 = axes[axis + 1..].iter().map(|axis| axis.sources).product();
            let slots = windows.taps / Windows { sources: i64::MAX, ..*windows }.most_taps();
            let taps = windows.taps / slots;
            let slides = !matches!(windows.spacing, Spacing::Adaptive { .. })
                && taps as f32 > SLIDING_LEAF as f32 + 3.0 * windows.pace().max(1.0)
                && windows.outputs as u32 > 3 * taps.ilog2();
            // Running folds and pairs read the source where it lies.
            let slides_in_place = slides
                && (windows.spacing, windows.dilation) == (Spacing::Stride(1), 1)
                && moving.is_empty()
                && !(grows || self.problem.stages_source || divides_first);
            let Outline { statistic, source, lanes, .. } = self.problem;
            let scans = slides_in_place
                && windows.taps >= 3 * GROUP
                && chunk >= 16
                && statistic != Statistic::ArgMax;
            // A maximum's parts may overlap, so it gains nothing from pairs.
            let pairs = slides_in_place
                && chunk == 1
                && (statistic, source, lanes) == (Statistic::Sum, LaneType::F32, LaneType::F32)
                && gain_from_pairs(windows);
            let (unit, size) =
                (if scans { GROUP } else { windows.unit() }, self.problem.lanes.size());
            let is_along = chunk == 1
                && windows.dilation == 1
                && !self.problem.is_backward
                && (if slides { unit } else { windows.taps })
                    >= (3 * LOGICAL_BYTES / 2 / size).max(12) as i64;
            let leaf = match is_along {
                // These taps are read where they lie, so no buffer has to hold them.
                true if moving.is_empty() && !self.problem.stages_source => {
                    (LONGEST_CHAIN * LONGEST_CHAIN * CHAINS * LOGICAL_BYTES
                        / self.problem.lanes.size()) as i64
                }
                // One loop must have all of these taps, so earlier passes hold up to 20 such rows for one
                // output. That must fit the least arena.
                true => {
                    let bytes = if moving.is_empty() { 2 << 10 } else { 512 };
                    bytes / size.max(self.problem.folded.size()) as i64
                }
                false if taps > STREAMS && chunk >= (PAGE_BYTES / 4 / size) as i64 => {
                    let pitch = (chunk as usize).wrapping_mul(self.problem.source.size());
                    let rows = if slides { STREAMS } else { rows_side_by_side(pitch) as i64 };
                    slots.saturating_mul(STREAMS.min(rows))
                }
                false => slots.saturating_mul(chain),
            };
            let leaf = if slides {
                leaf.min(slots.saturating_mul(SLIDING_LEAF.max(2 * unit - 1)))
            } else {
                leaf
            };
            let is_first = if grows { self.passes.is_empty() } else { moving.len() == 1 };
            let fuses = |&outer: &usize| self.fuses(&axes[outer], windows, chunk, is_first);
            let fused = moving.last().copied().filter(fuses).and_then(|_| moving.pop());
            self.passes.push(Pass {
                axis,
                fused,
                slots,
                leaf,
                unit,
                slides,
                scans,
                pairs,
                is_along,
            });
        }
        if !grows {
            self.passes.reverse();
        }
    }

    /// Whether one loop over both axes' taps takes fewer instructions than two passes.
    fn fuses(&self, outer: &Windows, inner: &Windows, chunk: i64, is_first: bool) -> bool {
        let is_small = |windows: &Windows| {
            matches!(windows.spacing, Spacing::Stride(_))
                && windows.dilation == 1
                && windows.taps == inner.taps
        };
        let (taps, stride) = (inner.taps.min(8) as u8, inner.pace());
        let shape = if chunk == 1 && stride == 2.0 {
            Loop::Unzipped(taps, taps)
        } else {
            Loop::Across(taps, taps)
        };
        let (each, taps) = (self.tap_cost(), f32::from(taps));
        let row_bytes = (inner.outputs as i64)
            .saturating_mul(chunk.saturating_mul(self.problem.lanes.size() as i64));
        let is_long_row = stride == 1.0 && row_bytes >= LONG_ROW_BYTES;
        let apart = stride * (taps * each + VECTOR + 2.0) + taps * each;
        is_small(outer)
            && is_small(inner)
            && (chunk >= 16 || is_long_row || matches!(shape, Loop::Unzipped(..)))
            && taps > 1.0
            && taps * taps * each <= apart
            && self.folding(is_first).find(DetectedTier::PORTABLE, shape).is_some()
    }

    /// The fold that reads the source, or else a buffer.
    #[inline(never)]
    pub fn folding(&self, reads_source: bool) -> Folding {
        let Outline { statistic, source, lanes, .. } = self.problem;
        let folded = self.problem.folded;
        match statistic {
            _ if reads_source && self.weighs() => {
                Folding { statistic: Statistic::WeightedSum, source, lanes }
            }
            Statistic::ArgMax if !reads_source => {
                Folding { statistic: Statistic::Max, source: folded, lanes: folded }
            }
            _ if reads_source => Folding { statistic, source, lanes },
            _ => Folding { statistic, source: folded, lanes: folded },
        }
    }

    fn choose_divisions(&mut self, room: usize) {
        let problem = &self.problem;
        let is_exact = problem.statistic == Statistic::Sum && !problem.output.is_float();
        let is_small = is_reciprocal_exact(problem.greatest_divisor as f64);
        let overlaps = problem.is_backward
            && problem.axes.iter().all(|axis| axis.spacing == Spacing::Stride(1));
        // To divide all of such a gradient first, a box would need its whole halo in a buffer.
        let is_deep = overlaps && !is_small && self.passes.len() > 1;
        // One table for all axes would be as large as a long window, and be made for each of its parts.
        let has_own_tables =
            is_deep || self.passes.iter().any(|pass| problem.axes[pass.axis].taps > pass.leaf);
        for (axis, counted) in problem.counted.iter().enumerate() {
            let own =
                self.passes.iter().position(|pass| pass.axis == axis || pass.fused == Some(axis));
            let division = match (counted.uniform_taps(), own.filter(|_| !is_exact)) {
                (Some(taps), _) => {
                    self.divisor *= taps.max(1) as u64;
                    Division::Constant
                }
                (None, Some(own)) if !problem.is_backward && !self.passes[own].slides => {
                    Division::InPass
                }
                (None, own) => {
                    Division::Table(own.filter(|_| has_own_tables).unwrap_or(self.main_pass()))
                }
            };
            self.divisions[axis] = division;
            if let Division::Table(pass) = division {
                self.tables |= 1 << pass;
            }
        }
        // A gradient that spreads far is best divided while it is small.
        let spreads =
            problem.is_backward && problem.axes.iter().map(Windows::pace).product::<f32>() < 0.125;
        self.tables |= u8::from(is_exact || spreads) << self.main_pass();
        let (Pass { axis, leaf, .. }, outputs) = (self.passes[0], problem.outputs);
        let channels = outputs[problem.pooled.end..].iter().product();
        self.multiplies = is_deep || (problem.is_backward && is_small);
        // Weighing each tap is slower than dividing once, unless that has no room. Longer windows have too many parts.
        let is_cramped = is_deep && room <= MOST_STACK_BYTES;
        self.may_weigh = overlaps
            && self.multiplies
            && self.has_table(0)
            && !problem.stages_source
            && problem.axes[axis].taps <= if is_cramped { CHAIN } else { leaf.min(SLIDING_LEAF) }
            && outputs[axis + 1..].iter().product::<usize>() >= 16
            && (is_deep || !(2..BROADCAST_ROW).contains(&channels));
    }

    pub fn scans(&self, axis: usize) -> bool {
        self.passes[0].scans && self.passes[0].axis == axis
    }

    pub fn has_table(&self, pass: usize) -> bool {
        self.tables >> pass & 1 == 1
    }

    /// The pass next to the means. If it has a table, that holds [`Self::divisor`] too.
    pub fn main_pass(&self) -> usize {
        if self.problem.is_backward { 0 } else { self.passes.len() - 1 }
    }

    fn choose_transposition(&mut self, room: usize) {
        let (outputs, count) = (self.problem.outputs, self.passes.len());
        let channels: usize = outputs[self.problem.pooled.end..].iter().product();
        let size = self.problem.source.size().min(self.problem.folded.size());
        // Lanes that are over half full gain less from transposing than it costs.
        if 2 * channels > self.tier.lanes(size)
            || self.passes.iter().any(|pass| pass.is_along || pass.pairs)
        {
            return;
        }
        let most = count - usize::from(self.passes[0].scans);
        let is_inner_first = self.passes[0].axis > self.passes[count - 1].axis;
        let innermost = |inner| if is_inner_first { 0..inner } else { count - inner..count };
        // The work for each count of transposed passes, and whether it is that of a box. All outputs at
        // once take less, so only a choice that is ahead needs its box found.
        let mut choices = SmallVec::<[(f32, bool); 5]>::new();
        for inner in 0..=most {
            self.transpose(innermost(inner));
            let work = self.estimate(&outputs, usize::MAX, usize::MAX).work;
            choices.push((work, inner == 0 && !self.problem.has_large_halo));
        }
        loop {
            let ahead =
                (0..=most).min_by(|&a, &b| choices[a].0.total_cmp(&choices[b].0)).unwrap_or(0);
            self.transpose(innermost(ahead));
            if choices[ahead].1 {
                return;
            }
            choices[ahead] = (self.fit(outputs, room, false).estimate.work, true);
        }
    }

    #[inline(never)]
    fn transpose(&mut self, passes: Range<usize>) {
        let axes = self.passes[passes.clone()].iter().map(|pass| pass.fused.unwrap_or(pass.axis));
        (self.transposed_axis, self.transposed) = (axes.min().unwrap_or(0), passes);
    }

    /// The axis that comes first in the buffers of a pass.
    pub fn outermost(&self, pass: usize) -> usize {
        if self.transposed.contains(&pass) { self.transposed_axis } else { 0 }
    }

    /// Whether the first pass reads the source itself.
    pub fn reads_in_place(&self) -> bool {
        !self.problem.stages_source && self.outermost(0) == 0 && !self.divides_before(0)
    }

    /// Whether a gradient is divided by a table into a buffer, which this pass then reads.
    pub fn divides_before(&self, pass: usize) -> bool {
        self.has_table(pass) && self.problem.is_backward && !(pass == 0 && self.weighs())
    }

    /// Whether the first pass of a gradient applies the table itself, as it reads the source.
    pub fn weighs(&self) -> bool {
        self.may_weigh && self.outermost(0) == 0
    }

    /// Whether the last pass can write the output itself.
    #[inline(never)]
    pub fn writes_output(&self) -> bool {
        let problem = &self.problem;
        let is_rounded = problem.statistic == Statistic::Sum && !problem.output.is_float();
        problem.ending == Ending::Output
            && (problem.output == problem.folded || is_rounded)
            && self.problem.output_conforms
            && !problem.adds
            && self.outermost(self.passes.len() - 1) == 0
    }
}

/// The passes in order, by the tensors' axes.
impl fmt::Display for Route<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.problem.stages_source { "staged, " } else { "" })?;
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
                (pass.scans, " by running folds"),
                (pass.pairs, " from pairs"),
                (is_long && pass.slides && !pass.scans, " in shared parts"),
                (is_long && !pass.slides, " in parts"),
            ];
            ways.into_iter().filter(|way| way.0).try_for_each(|way| f.write_str(way.1))?;
        }
        f.write_str(if self.tables != 0 { ", divided by a table" } else { "" })
    }
}
