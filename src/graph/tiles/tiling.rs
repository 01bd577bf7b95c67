//! The size of a stage's tiles.

use super::cost::{self, Estimate};
use super::slot::Slot;
use crate::error::Result;
use crate::graph::unit::Unit;
use crate::ops::AxisSet;
use crate::tensor::Dims;

/// What a tile's intermediates take at one time, which leaves room in most L2 caches for what passes through.
pub(in crate::graph) const TILE_BYTES: usize = 512 << 10;

/// Tiles must promise to save a tenth, since their cost is only an estimate.
const HANDICAP: f64 = 1.1;

/// What one cut keeps of an axis, at least and at most. Several cuts can share a large one between the axes.
const KEPT: [f64; 2] = [0.125, 0.875];

/// A way to run two or more units together. Neither the machine nor the number of threads has a part in it, because
/// a tile's shape decides the order of its sums.
pub(in crate::graph) struct Tiling {
    /// The size of a tile of the last unit's output.
    pub(super) size: Dims,
    pub(in crate::graph) slot: Slot,
    pub(super) estimate: Estimate,
}

impl Tiling {
    pub(in crate::graph) fn finest_size(last: &Unit) -> Dims {
        let uncut = AxisSet(last.uncut_axes().unwrap_or(0));
        last.output()
            .shape()
            .iter()
            .enumerate()
            .map(|(axis, &len)| if uncut.has(axis) { len } else { 1 })
            .collect()
    }

    /// The tiles that need the least memory.
    pub(in crate::graph) fn finest(units: &[Unit]) -> Result<Self> {
        Self::new(units, Self::finest_size(&units[units.len() - 1]), 0)
    }

    /// Cuts the axis where that adds the least work, until the tiles stay in the cache and their slot fits `room`.
    /// It does if the finest one does.
    pub(in crate::graph) fn within(units: &[Unit], room: usize) -> Result<Self> {
        let last = &units[units.len() - 1];
        let (shape, finest) = (last.output().shape(), Self::finest_size(last));
        let mut tiling = Self::new(units, shape.into(), room)?;
        loop {
            let share = (TILE_BYTES as f64 / tiling.estimate.footprint)
                .min(room as f64 / tiling.slot.bytes() as f64);
            let (is_small, mut best) = (share >= 1.0 && tiling.slot.bytes() <= room, None::<Self>);
            for axis in
                (0..shape.len()).filter(|&axis| !is_small && tiling.size[axis] > finest[axis])
            {
                let (mut size, len) = (tiling.size.clone(), shape[axis]);
                let most = ((size[axis] as f64 * share.clamp(KEPT[0], KEPT[1])) as usize).max(1);
                // As many tiles, but of like size.
                size[axis] = len.div_ceil(len.div_ceil(most));
                let cut = Self::new(units, size, room)?;
                if best.as_ref().is_none_or(|best| cut.estimate.work < best.estimate.work) {
                    best = Some(cut);
                }
            }
            let Some(best) = best else { return Ok(tiling) };
            tiling = best;
        }
    }

    pub(in crate::graph) fn pays(&self, units: &[Unit]) -> bool {
        self.estimate.total() * HANDICAP < units.iter().map(cost::whole).sum()
    }

    fn new(units: &[Unit], size: Dims, room: usize) -> Result<Self> {
        let mut sizes = alloc::vec![size.clone(); units.len()];
        for index in (1..units.len()).rev() {
            sizes[index - 1] = units[index].producer_size(&units[index - 1], &sizes[index])?;
        }
        let slot = Slot::new(units, &sizes, room);
        Ok(Self { size, estimate: cost::tiled(units, &sizes, &slot.targets)?, slot })
    }
}
