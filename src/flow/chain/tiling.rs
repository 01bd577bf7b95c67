//! The size of a stage's tiles, and where a tile's intermediates are kept.

use alloc::vec::Vec;
use core::ops::Range;

use super::cost::{self, Estimate, TILE_BYTES};
use super::kernel::whole_lines;
use super::link::Link;
use crate::error::Result;
use crate::tensor::Dims;

/// A way to run two or more links together. The number of threads has no part in it, because a
/// tile's shape decides the order of its sums.
#[derive(Clone)]
pub(super) struct Tiling {
    /// The size of a tile of the last link's output.
    pub(super) size: Dims,
    /// Where each link but the last writes, in the slot that a thread has.
    pub(super) buffers: Vec<Range<usize>>,
    pub(super) slot_bytes: usize,
    pub(super) cost: f64,
}

impl Tiling {
    /// Tiles of one element, which need the least memory.
    pub(super) fn finest(links: &[Link]) -> Result<Self> {
        let rank = links[links.len() - 1].output().rank();
        Ok(Self::with_size(links, Dims::from_elem(1, rank))?.0)
    }

    /// The cheapest tiling found whose slot fits `room`. There is one if the finest fits.
    ///
    /// Starting from the whole output, it keeps halving the axis whose cut adds the least work.
    pub(super) fn cheapest(links: &[Link], room: usize) -> Result<Option<Self>> {
        let whole = links[links.len() - 1].output().shape().into();
        let (mut next, mut best) = (Some(Self::with_size(links, whole)?), None::<Self>);
        while let Some((tiling, estimate)) = next.take() {
            let fits = tiling.slot_bytes <= room;
            if fits && best.as_ref().is_none_or(|best| tiling.cost < best.cost) {
                best = Some(tiling.clone());
            }
            // Further cuts could only add work.
            let is_past_best = best.as_ref().is_some_and(|best| estimate.work > best.cost);
            if is_past_best || (fits && estimate.footprint <= TILE_BYTES) {
                break;
            }
            for axis in (0..tiling.size.len()).filter(|&axis| tiling.size[axis] > 1) {
                let mut size = tiling.size.clone();
                size[axis] = size[axis].div_ceil(2);
                let halved = Self::with_size(links, size)?;
                if next.as_ref().is_none_or(|(_, least)| halved.1.work < least.work) {
                    next = Some(halved);
                }
            }
        }
        Ok(best)
    }

    fn with_size(links: &[Link], size: Dims) -> Result<(Self, Estimate)> {
        let mut sizes = alloc::vec![size.clone(); links.len()];
        for (index, link) in links.iter().enumerate().skip(1).rev() {
            sizes[index - 1] = link.largest_field(link.position, &sizes[index])?;
        }
        let (buffers, slot_bytes) = lay_out(&links[..links.len() - 1], &sizes);
        let estimate = cost::tiled(links, &sizes)?;
        Ok((Self { size, buffers, slot_bytes, cost: estimate.total() }, estimate))
    }
}

/// The buffer for each link's output, and the slot's size. A link writes over the value that it
/// reads if it can, and otherwise to the other one of two buffers.
fn lay_out(links: &[Link], sizes: &[Dims]) -> (Vec<Range<usize>>, usize) {
    let (mut buffers, mut buffer, mut capacities) = (Vec::new(), 0, [0; 2]);
    for (index, (link, size)) in links.iter().zip(sizes).enumerate() {
        if index > 0 && !link.can_run_in_place() {
            buffer = 1 - buffer;
        }
        let bytes = size.iter().product::<usize>() * link.output().dtype().size();
        capacities[buffer] = whole_lines(bytes).max(capacities[buffer]);
        buffers.push(buffer);
    }
    let ends = [0, capacities[0], capacities[0].saturating_add(capacities[1])];
    (buffers.into_iter().map(|buffer| ends[buffer]..ends[buffer + 1]).collect(), ends[2])
}
