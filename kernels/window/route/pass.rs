//! One pass: which way its lanes run, and how its windows are cut.

use core::fmt;

use super::cost::Costs;
use crate::kernels::loops::rows_side_by_side;
use crate::kernels::window::axis::bezout;
use crate::kernels::window::lane_type::LaneType;
use crate::kernels::window::vector::CHAINS;
use crate::kernels::window::vector::along::{LOGICAL_BYTES, LONGEST_CHAIN};
use crate::kernels::window::vector::choice::Folding;
use crate::kernels::window::vector::fold::Statistic;
use crate::kernels::window::{Spacing, Windows};

/// Besides three for each step of its stride, a window needs this many taps to gain from running folds.
pub const LEAST_SLIDING_TAPS: i64 = 9;

/// The taps that are added one after another, over all axes. The bound on a sum's error allows 167
/// roundings, and the rest are for the parts of long windows, and the 31 at most that are interleaved.
pub const CHAIN: i64 = 64;

/// The most parts that a window is cut into at once.
pub const PARTS: i64 = 8;

/// Rows of so many bytes of lanes that lie apart are streams, of which the prefetchers and the ways of L1 serve about so many at once.
pub const STREAM_BYTES: usize = 1 << 10;
pub const STREAMS: usize = 8;

/// The folds along one axis, or along two at once.
#[derive(Clone, Copy, Debug)]
pub struct Pass {
    pub axis: usize,
    /// An outer axis whose few taps are folded in the same loop.
    pub fused: Option<usize>,
    /// The most taps that one loop folds. A longer window is cut into parts.
    pub leaf: i64,
    /// How many taps apart the parts start, if they are leaves that neighbouring windows share.
    pub step: Option<i64>,
    pub way: Way,
    /// Whether it multiplies each tap of a gradient by the table as it loads it. A box with too few channels divides them into a buffer
    /// even so, to the same bits.
    pub is_weighted: bool,
    pub costs: Costs,
}

/// Which way the lanes run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Across,
    Along,
    /// Across the few channels of so many neighbouring taps, which start as many parts.
    Interleaved(usize),
    /// Across the lines, with [running folds](crate::kernels::window::vector::running).
    Sliding,
}

impl Windows {
    pub fn least_sliding_taps(&self) -> f32 {
        LEAST_SLIDING_TAPS as f32 + 3.0 * self.pace().max(1.0)
    }
}

impl Pass {
    /// A pass along an axis of some `lines`, whose taps are `chunk` elements each. A sum may add `chain` of them in turn.
    #[inline(never)]
    pub fn new(
        axis: usize,
        windows: &Windows,
        [lines, chunk, chain]: [i64; 3],
        folding: Folding,
        is_backward: bool,
    ) -> Self {
        // Of this many taps in a row, at most one meets a source: 1 but for a stride's gradient.
        let slots = windows.taps / Windows { sources: i64::MAX, ..*windows }.most_taps();
        let (mut taps, size) = (windows.taps / slots, folding.lanes.size());
        let slides = taps as f32 > windows.least_sliding_taps()
            && windows.outputs > 4
            && !matches!(windows.spacing, Spacing::Adaptive { .. });
        // Running folds would first have to gather short rows, or to make each source's key.
        let may_share = slides && (chunk < 8 || folding.statistic == Statistic::ArgMax);
        let step = may_share.then(|| Self::shared_step(windows, folding.statistic)).flatten();
        if let Some(step) = step {
            taps = step + taps % step;
        }
        // Along the taps, each window ends with a fold of its lanes, which for keys and half floats is slow.
        let ends_slowly = folding.statistic == Statistic::ArgMax
            || matches!(folding.lanes, LaneType::F16 | LaneType::BF16);
        let least = if ends_slowly && lines >= 16 {
            CHAIN
        } else {
            (3 * LOGICAL_BYTES / 2 / size).max(12) as i64
        };
        let are_dense = windows.pace() <= 2.0 && windows.outputs >= 8;
        let are_runs = windows.dilation == 1 && !is_backward;
        let along = match chunk {
            1 if are_runs && taps >= least && !are_dense => Some((
                Way::Along,
                (LONGEST_CHAIN * LONGEST_CHAIN * CHAINS * LOGICAL_BYTES / size) as i64,
            )),
            2..CHAIN if are_runs && !are_dense => {
                Self::interleaved(windows, [taps, chunk, chain], folding)
            }
            _ => None,
        };
        let are_sparse = windows.pace() >= 16.0 && taps as f32 <= 12.0 * windows.pace();
        let (way, leaf) = if step.is_some() {
            (along.map_or(Way::Across, |(way, _)| way), taps)
        } else if slides && !(along.is_some() && are_sparse) {
            (Way::Sliding, i64::MAX)
        } else if let Some(along) = along {
            along
        } else if folding.statistic == Statistic::ArgMax && chunk >= (STREAM_BYTES / size) as i64 {
            // Keys cannot be folded in turns.
            (
                Way::Across,
                rows_side_by_side((chunk as usize).wrapping_mul(folding.source.size()))
                    .min(2 * STREAMS) as i64,
            )
        } else {
            (
                Way::Across,
                slots.saturating_mul(if folding.statistic == Statistic::Sum {
                    chain
                } else {
                    CHAIN
                }),
            )
        };
        Self { axis, fused: None, leaf, step, way, is_weighted: false, costs: Costs::default() }
    }

    /// The way and the leaf for long windows whose channels leave much of a vector empty. About as many parts as each has taps take
    /// the fewest folds.
    fn interleaved(
        windows: &Windows,
        [taps, chunk, chain]: [i64; 3],
        folding: Folding,
    ) -> Option<(Way, i64)> {
        let bytes = chunk as usize * folding.lanes.size();
        // Joining the parts takes longer with borders, and half a vector of channels has less to gain.
        let least =
            if bytes <= LOGICAL_BYTES / 2 && !windows.has_borders() { CHAIN / 2 } else { CHAIN };
        (taps >= least && bytes <= LOGICAL_BYTES * 3 / 4).then_some(())?;
        let parts = (taps as u64)
            .isqrt()
            .next_power_of_two()
            .min(1 << (CHAINS * LOGICAL_BYTES / bytes).ilog2());
        let rounds = folding.statistic == Statistic::Sum && folding.lanes.is_float();
        let each = if rounds { chain.min(LONGEST_CHAIN as i64) } else { 2 * CHAIN };
        Some((Way::Interleaved(parts as usize), parts as i64 * each))
    }

    /// The [step](Pass::step) that takes the fewest folds, if the windows are a few short parts and have few borders.
    fn shared_step(windows: &Windows, statistic: Statistic) -> Option<i64> {
        let (Spacing::Stride(stride), taps) = (windows.spacing, windows.taps) else { return None };
        let unit = stride / bezout(windows.dilation, stride).0;
        // A maximum's parts may overlap.
        let is_sum = statistic == Statistic::Sum;
        let steps = (1..=(PARTS / unit).max(1)).map(|units| units * unit);
        let steps = steps.filter(|step| {
            (2..=PARTS).contains(&(taps / step))
                && !(is_sum && (taps % step > 0 || *step > CHAIN / 2))
        });
        steps
            .min_by_key(|step| step + taps % step + taps / step)
            .filter(|_| windows.sources / 4 > windows.span())
    }

    /// Names its way and its parts, for windows of so many taps.
    #[inline(never)]
    pub fn describe(&self, taps: i64, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.way {
            Way::Across if self.is_weighted => " weighted",
            Way::Across => "",
            Way::Along => " along the taps",
            Way::Interleaved(_) => " interleaved",
            Way::Sliding => " by running folds",
        })?;
        f.write_str(match self.step {
            Some(_) => " in shared parts",
            None if taps > self.leaf => " in parts",
            None => "",
        })
    }

    pub fn axes(&self) -> impl Iterator<Item = usize> {
        [self.axis].into_iter().chain(self.fused)
    }
}
