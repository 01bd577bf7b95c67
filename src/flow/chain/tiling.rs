//! The size of a stage's tiles.

use super::cost::{self, Estimate};
use super::link::Link;
use super::slot::Slot;
use crate::error::Result;
use crate::tensor::Dims;

/// A way to run two or more links together. The number of threads has no part in it, because a
/// tile's shape decides the order of its sums.
#[derive(Clone)]
pub(super) struct Tiling {
    /// The size of a tile of the last link's output.
    pub(super) size: Dims,
    pub(super) slot: Slot,
    pub(super) estimate: Estimate,
}

impl Tiling {
    /// Tiles of one element, which need the least memory.
    pub(super) fn finest(links: &[Link]) -> Result<Self> {
        let rank = links[links.len() - 1].output().rank();
        Search { links, room: 0 }.tiling(Dims::from_elem(1, rank))
    }

    /// The cheapest tiling found whose slot fits `room`. There is one if the finest fits.
    pub(super) fn cheapest(links: &[Link], room: usize) -> Result<Option<Self>> {
        let search = Search { links, room };
        let (mut next, mut best) = (Some(search.tiling(search.shape().into())?), None::<Self>);
        while let Some(tiling) = next.take() {
            let least = best.as_ref().map_or(f64::INFINITY, |best| best.estimate.total());
            // Further cuts could only add work.
            if !search.is_small(&tiling) && tiling.estimate.work <= least {
                next = search.cut(&tiling)?;
            }
            if tiling.slot.bytes() <= room && tiling.estimate.total() < least {
                best = Some(tiling);
            }
        }
        Ok(best)
    }
}

struct Search<'a> {
    links: &'a [Link],
    room: usize,
}

impl Search<'_> {
    fn shape(&self) -> &[usize] {
        self.links[self.links.len() - 1].output().shape()
    }

    fn is_small(&self, tiling: &Tiling) -> bool {
        tiling.slot.bytes() <= self.room && tiling.estimate.stays_in_l2()
    }

    /// Halves the tiles along the axis where that adds the least work. `None` if they are the finest.
    fn cut(&self, tiling: &Tiling) -> Result<Option<Tiling>> {
        let mut best = None::<(usize, Tiling)>;
        for axis in (0..tiling.size.len()).filter(|&axis| tiling.size[axis] > 1) {
            let halved = self.resized(tiling, axis, tiling.size[axis].div_ceil(2))?;
            if best.as_ref().is_none_or(|(_, best)| halved.estimate.work < best.estimate.work) {
                best = Some((axis, halved));
            }
        }
        match best {
            Some((axis, halved)) if self.is_small(&halved) => {
                self.lengthened(&halved, axis, tiling.size[axis]).map(Some)
            }
            _ => Ok(best.map(|(_, halved)| halved)),
        }
    }

    /// The fewest tiles along `axis` that are still small, since each one costs its jobs.
    fn lengthened(&self, small: &Tiling, axis: usize, mut too_long: usize) -> Result<Tiling> {
        let mut longest = small.clone();
        while longest.size[axis] + 1 < too_long {
            match self.resized(small, axis, too_long.midpoint(longest.size[axis]))? {
                longer if self.is_small(&longer) => longest = longer,
                longer => too_long = longer.size[axis],
            }
        }
        // As many tiles, but of like size.
        let len = self.shape()[axis];
        self.resized(small, axis, len.div_ceil(len.div_ceil(longest.size[axis])))
    }

    fn resized(&self, tiling: &Tiling, axis: usize, len: usize) -> Result<Tiling> {
        let mut size = tiling.size.clone();
        size[axis] = len;
        self.tiling(size)
    }

    fn tiling(&self, size: Dims) -> Result<Tiling> {
        let mut sizes = alloc::vec![size.clone(); self.links.len()];
        for (index, link) in self.links.iter().enumerate().skip(1).rev() {
            sizes[index - 1] = link.largest_field(link.position, &sizes[index])?;
        }
        let slot = Slot::new(self.links, &sizes, self.room);
        Ok(Tiling { size, estimate: cost::tiled(self.links, &sizes, &slot.targets)?, slot })
    }
}
