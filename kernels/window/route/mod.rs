//! Choosing the passes.
//!
//! Whatever of this shows in a result follows from the windows, the strides and the types alone.

mod cost;
mod division;
mod extents;
mod pass;

use core::fmt;
use core::ops::Range;

use smallvec::SmallVec;

use self::cost::{Costs, VECTOR, tap_cost};
pub use self::cost::{line_cost, overrun_lanes};
pub use self::division::{BROADCAST_ROW, Division, shrink_to_table};
pub use self::extents::{Fit, SEGMENT_OUTPUTS};
use self::pass::CHAIN;
pub use self::pass::{LEAST_SLIDING_TAPS, PARTS, Pass, STREAM_BYTES, STREAMS, Way};
use super::axis::Field;
use super::lane_type::LaneType;
use super::problem::{Ending, Problem};
use super::vector::along::LOGICAL_BYTES;
use super::vector::choice::{Folding, Loop};
use super::vector::fold::Statistic;
use super::{Spacing, Windows};
use crate::kernels::simd::DetectedTier;

/// The share of the work below which the passes take their other order. The estimate is rough.
const CLEAR_GAIN: f32 = 0.87;

/// Where two axes are folded at once, each border is a call of its own, which a row this long repays.
const LONG_ROW_BYTES: i64 = 1 << 10;

/// A gradient's shorter rows may be better off transposed.
const LEAST_REPEATED_BYTES: usize = 96;

/// What the passes may hold together for a single output. The least arena has room for it.
const HALO_BYTES: usize = 16 << 10;

#[inline(never)]
fn sources(axes: &[Windows]) -> i64 {
    axes.iter().map(|axis| axis.sources).fold(1, i64::saturating_mul)
}

#[inline(never)]
fn pass_of(passes: &[Pass], axis: usize) -> Option<usize> {
    passes.iter().position(|pass| pass.axes().any(|own| own == axis))
}

/// Whether a gradient's rows of `size`-byte elements repeat, and are long and zipped. Making one again in the output is then faster than
/// copying it from a buffer.
fn repeats_rows(outer: &Windows, inner: &Windows, size: usize) -> bool {
    matches!(outer.spacing, Spacing::Fraction(period) if outer.taps <= period)
        && (outer.dilation, inner.dilation, inner.taps) == (1, 1, 2)
        && inner.spacing == Spacing::Fraction(2)
        && inner.outputs >= LEAST_REPEATED_BYTES / size
        && !inner.has_borders()
}

/// Whether one loop over both axes' taps takes fewer instructions than two passes.
#[inline(never)]
fn fuses(outer: &Windows, inner: &Windows, chunk: i64, folding: Folding) -> bool {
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
    let (each, taps) = (tap_cost(folding), f32::from(taps));
    let row_bytes =
        (inner.outputs as i64).saturating_mul(chunk.saturating_mul(folding.lanes.size() as i64));
    let is_long_row = stride == 1.0 && row_bytes >= LONG_ROW_BYTES;
    let apart = stride * (taps * each + VECTOR + 2.0) + taps * each;
    is_small(outer)
        && is_small(inner)
        && (chunk >= 16 || is_long_row || matches!(shape, Loop::Unzipped(..)))
        && taps > 1.0
        && taps * taps * each <= apart
        && folding.find(DetectedTier::PORTABLE, shape).is_some()
}

/// Whether the passes along the `moving` axes go from the innermost out.
///
/// Outer axes go first, since their rows are the easy ones and a stride leaves less for the rest. A gradient's strides make more,
/// so there they go last. But strides that differ may favour the other order, if it `may_turn`.
#[inline(never)]
fn starts_inside(axes: &[Windows], moving: &[usize], is_backward: bool, may_turn: bool) -> bool {
    let add_pass = |(work, size): (f32, f32), &axis: &usize| {
        let windows = &axes[axis];
        let size = size * windows.outputs as f32 / windows.sources.max(1) as f32;
        let taps = (windows.most_taps() as f32).min(windows.least_sliding_taps());
        (work + size * (taps + VECTOR), size)
    };
    let (outside, _) = moving.iter().fold((0.0, 1.0), add_pass);
    let (inside, _) = moving.iter().rev().fold((0.0, 1.0), add_pass);
    let grows = is_backward && axes.iter().any(|axis| axis.pace() < 1.0);
    let (usual, other) = if grows { (inside, outside) } else { (outside, inside) };
    grows != (may_turn && other < CLEAR_GAIN * usual)
}

pub struct Route<'a, const N: usize> {
    pub problem: &'a Problem<'a, N>,
    pub tier: DetectedTier,
    pub passes: SmallVec<[Pass; 4]>,
    /// The passes that run on a transposed copy, with the lanes across the axes outside theirs.
    pub transposed: Range<usize>,
    /// The axis that comes first in that copy, or 0.
    pub transposed_axis: usize,
    pub divisions: [Division; N],
    /// It is in the table if there is one, and else the last pass applies it.
    pub divisor: u64,
    /// The pass after which a table divides the sums, or before which it divides a gradient.
    pub table: Option<usize>,
    pub fields: [Field; N],
    /// For what follows the last pass.
    pub ending: Costs,
    /// Whether the source must be copied, to be contiguous.
    pub stages_source: bool,
    /// Whether the output is contiguous where the buffers are.
    pub output_conforms: bool,
}

impl<'a, const N: usize> Route<'a, N> {
    /// For regions of at most `largest`, and tasks that have `room` bytes. Neither shows in a result.
    #[inline(never)]
    pub fn new(
        problem: &'a Problem<'_, N>,
        tier: DetectedTier,
        largest: &[usize; N],
        room: usize,
    ) -> Self {
        let mut route = Self {
            problem,
            tier: if problem.lanes == LaneType::I128 { DetectedTier::SCALAR } else { tier },
            passes: SmallVec::new(),
            transposed: 0..0,
            transposed_axis: 0,
            divisions: [Division::Constant; N],
            divisor: 1,
            table: None,
            fields: problem.axes.each_ref().map(Windows::rough_field),
            ending: Costs::default(),
            stages_source: !problem.source.conforms(problem.sources()),
            output_conforms: problem.output.conforms(problem.outputs()),
        };
        route.choose_passes();
        route.choose_divisions();
        route.limit_leaves(room);
        route.choose_weighting();
        route.set_costs(largest);
        route
    }

    #[inline(never)]
    fn choose_passes(&mut self) {
        let Problem { axes, pooled, .. } = self.problem;
        let mut moving: SmallVec<[usize; 4]> =
            pooled.clone().filter(|&axis| !axes[axis].is_plain()).collect();
        if moving.is_empty() {
            moving.push(pooled.end - 1);
        }
        let chain = CHAIN / moving.len() as i64;
        let (is_backward, channels) = (self.problem.is_backward(), sources(&axes[pooled.end..]));
        // A first pass along the rows needs channels to fill its lanes, and one that makes keys is slow.
        let may_turn = is_backward
            || (channels >= (LOGICAL_BYTES / self.problem.lanes.size()) as i64
                && self.problem.statistic != Statistic::ArgMax);
        let starts_inside = starts_inside(axes, &moving, is_backward, may_turn);
        while let Some(axis) = moving.pop() {
            let [lines, chunk] = [&axes[..axis], &axes[axis + 1..]].map(sources);
            let is_first = if starts_inside { self.passes.is_empty() } else { moving.len() == 1 };
            let is_plane = chunk == 1 && moving.len() == 1;
            let joins = |&outer: &usize| {
                fuses(&axes[outer], &axes[axis], chunk, self.folding(is_first))
                    || (is_plane
                        && repeats_rows(&axes[outer], &axes[axis], self.problem.folded().size()))
            };
            let fused = moving.last().copied().filter(joins).and_then(|_| moving.pop());
            self.passes.push(Pass {
                fused,
                ..Pass::new(
                    axis,
                    &axes[axis],
                    [lines, chunk, chain],
                    self.folding(true),
                    is_backward,
                )
            });
        }
        if !starts_inside {
            self.passes.reverse();
        }
        // Running folds gather what they read.
        self.stages_source &= self.passes[0].way != Way::Sliding;
    }

    /// Shortens the leaves that read a buffer, so that a single output always has room.
    fn limit_leaves(&mut self, room: usize) {
        let buffers = |pass: usize| {
            usize::from(pass > 0 || self.stages_source || self.makes_keys())
                + 2 * usize::from(self.divides_before(pass))
        };
        let counts: SmallVec<[usize; 4]> = (0..self.passes.len()).map(buffers).collect();
        // The parts of a fold of integers change no bit.
        let folded = self.problem.folded();
        let bytes = if folded.is_float() { HALO_BYTES } else { room / 2 };
        let sources = bytes
            / counts.iter().sum::<usize>().max(1)
            / folded.size().max(self.problem.lanes.size()).max(self.problem.source.ty.size());
        for (pass, _) in self.passes.iter_mut().zip(counts).filter(|(_, buffers)| *buffers > 0) {
            let windows = &self.problem.axes[pass.axis];
            let positions = (sources as f32 / windows.pace().min(1.0)) as i64;
            let most = (positions / windows.dilation).max(1);
            (pass.leaf, pass.step) =
                (pass.leaf.min(most), pass.step.filter(|_| windows.taps <= most));
        }
    }

    /// The fold that reads the source, or else a buffer.
    #[inline(never)]
    pub fn folding(&self, reads_source: bool) -> Folding {
        let (&Problem { statistic, source, lanes, .. }, folded) =
            (self.problem, self.problem.folded());
        match statistic {
            _ if reads_source => Folding { statistic, source: source.ty, lanes },
            Statistic::ArgMax => {
                Folding { statistic: Statistic::Max, source: folded, lanes: folded }
            }
            _ if self.problem.copies_halves => {
                Folding { statistic, source: LaneType::I16, lanes: LaneType::I16 }
            }
            _ => Folding { statistic, source: folded, lanes: folded },
        }
    }

    pub fn sliding_pass(&self, axis: usize) -> Option<&Pass> {
        pass_of(&self.passes, axis)
            .map(|pass| &self.passes[pass])
            .filter(|pass| pass.way == Way::Sliding)
    }

    /// The axis that comes first in the buffers of a pass.
    pub fn outermost(&self, pass: usize) -> usize {
        if self.transposed.contains(&pass) { self.transposed_axis } else { 0 }
    }

    /// Whether the keys of all sources are made before the first pass.
    pub fn makes_keys(&self) -> bool {
        self.problem.statistic == Statistic::ArgMax && self.passes[0].way == Way::Sliding
    }

    /// Whether the last pass can write the output itself.
    #[inline(never)]
    pub fn writes_output(&self) -> bool {
        let problem = self.problem;
        problem.ending == Ending::Output
            && (problem.output.ty == problem.folded() || problem.sums_exactly())
            && self.output_conforms
            && !problem.adds
            && self.outermost(self.passes.len() - 1) == 0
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
            f.write_str(if self.transposed.contains(&index) { " transposed" } else { "" })?;
            pass.describe(self.problem.axes[pass.axis].taps, f)?;
        }
        f.write_str(if self.table.is_some() { ", divided by a table" } else { "" })
    }
}
