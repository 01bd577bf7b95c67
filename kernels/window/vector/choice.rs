//! Choosing a vector loop for some taps and strides.

use super::along::LOGICAL_BYTES;
use super::divisor::is_reciprocal_exact;
use super::fold::Statistic;
use super::{CHAINS, Loops};
use crate::kernels::loops::{Axis, Entry};
use crate::kernels::simd::{DetectedTier, SECTION};
use crate::kernels::window::entries;
use crate::kernels::window::lane_type::LaneType;

/// A vector loop, with its constant counts of outer and inner taps. 0 stands for any count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loop {
    Across(u8, u8),
    Wide,
    Weighted,
    Unzipped(u8, u8),
    Zipped,
    Masked(u8),
    Along,
}

/// A fold, from a type in memory to the lanes' type. Not every loop is built for each.
#[derive(Clone, Copy)]
pub struct Folding {
    pub statistic: Statistic,
    pub source: LaneType,
    pub lanes: LaneType,
}

pub type Kernel = Entry<3, Loops>;

impl Folding {
    #[inline]
    pub fn find(self, tier: DetectedTier, own: Loop) -> Option<Kernel> {
        entries::find_fold(tier, (self.statistic, self.source, self.lanes, own))
    }

    /// The loop with constant counts if there is one, or else with as many as there are. One that runs [`CHAINS`] vectors side by side
    /// may have the tier `wide`.
    fn find_counted(
        self,
        tier: DetectedTier,
        own: fn(u8, u8) -> Loop,
        loops: &Loops,
        wide: Option<DetectedTier>,
    ) -> Option<Kernel> {
        let [outer, inner] = loops.taps.map(|taps| taps.len.min(u8::MAX.into()) as u8);
        let constant = (is_reciprocal_exact(loops.divisor) && outer.min(inner) > 0)
            .then_some(own(outer, inner));
        let single = (outer == 1 && inner > 0).then_some(own(1, 0));
        let choices = [
            Some(tier).zip(constant),
            wide.zip(single.and(Some(Loop::Wide))),
            Some(tier).zip(single),
            Some((tier, own(0, 0))),
        ];
        choices.into_iter().flatten().find_map(|(tier, own)| self.find(tier, own))
    }

    /// The fastest loop with the lanes across these columns. `None` if only scalar code can take them.
    pub fn across(self, tier: DetectedTier, columns: Axis<3>, loops: &Loops) -> Option<Kernel> {
        let ([outer, inner], size) = (loops.taps, self.source.size() as isize);
        let bytes = columns.len.saturating_mul(self.lanes.size());
        let tier = tier.fitting(bytes);
        let target = self.lanes.size() * if self.statistic == Statistic::ArgMax { 2 } else { 1 };
        if tier == DetectedTier::SCALAR || columns.strides[0] != target as isize {
            None
        } else if columns.strides[1] == size {
            // Chains of half vectors beat one chain of whole ones, which waits for each fold. A section's are too narrow for that.
            let wide = Some(tier.fitting(bytes / CHAINS));
            let wide = wide.filter(|&wide| wide == tier || wide.lanes(1) > SECTION);
            self.find_counted(tier, Loop::Across, loops, wide)
        } else if (columns.strides[1], inner.strides[0]) == (2 * size, size)
            && inner.len > 1
            && outer.len > 0
        {
            self.find_counted(tier, Loop::Unzipped, loops, None)
        } else {
            None
        }
    }

    /// The loop that weighs each tap, for contiguous rows of `len`.
    pub fn weighted(self, tier: DetectedTier, len: usize) -> Option<Kernel> {
        self.find(tier.fitting(len.saturating_mul(self.lanes.size()) / CHAINS), Loop::Weighted)
    }

    pub fn scalar(self, loops: &Loops) -> Kernel {
        self.find_counted(DetectedTier::SCALAR, Loop::Across, loops, None)
            .expect("each fold has a scalar loop")
    }

    /// The loop with the lanes along the taps, if they fill its vectors.
    pub fn along(self, tier: DetectedTier, taps: Axis<2>) -> Option<Kernel> {
        let suits = taps.len * self.lanes.size() >= LOGICAL_BYTES
            && taps.strides[0] == self.source.size() as isize;
        self.find(tier, suits.then_some(Loop::Along)?)
    }
}
