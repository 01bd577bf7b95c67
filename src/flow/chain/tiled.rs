//! A stage of several links, which the built-in backend runs a tile at a time.

use alloc::{format, vec::Vec};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::Relaxed};
use core::{fmt, iter};

use super::kernel::{Operands, view};
use super::link::Link;
use super::slot::Target;
use super::tile::TileRunner;
use super::tiling::Tiling;
use crate::error::{Result, ensure};
use crate::kernels::simd::Tier;
use crate::plan::Context;
use crate::tensor::{RawView, Region, Spec};
use crate::work::{MAX_TASKS, run_tasks};

pub(super) struct Tiled {
    links: Vec<Link>,
    tiling: Tiling,
    tiles: usize,
    /// Each has a slot of the scratch memory, and takes tiles until none is left.
    tasks: usize,
    tier: Tier,
}

impl Tiled {
    /// `room` holds at least one slot.
    pub(super) fn new(
        links: &[Link],
        tiling: Tiling,
        context: &Context,
        room: usize,
    ) -> Result<Self> {
        let output = links[links.len() - 1].output();
        let axes = output.shape().iter().zip(&tiling.size);
        let tiles = axes.map(|(len, &size)| len.div_ceil(size)).product();
        let tasks = context.threads().min(tiles).min(MAX_TASKS).min(room / tiling.slot.bytes());
        Ok(Self { links: links.into(), tiling, tiles, tasks, tier: context.tier()? })
    }

    pub(super) fn scratch_bytes(&self) -> usize {
        self.tasks * self.tiling.slot.bytes()
    }

    /// # Safety
    /// See [`Operands`].
    pub(super) unsafe fn run(&self, operands: Operands<'_>) -> Result<()> {
        let (value, output) = (self.links[0].value(), self.links[self.links.len() - 1].output());
        let outside = [value, output].into_iter().chain(self.links.iter().flat_map(Link::sides));
        let initialised = operands.output_is_initialised;
        let runner = TileRunner {
            links: &self.links,
            slot: &self.tiling.slot,
            chain_inputs: operands.inputs,
            value: view(operands.value, value),
            output: RawView { initialised, ..view(operands.output, output) },
            outside_bytes: outside.map(Spec::bytes).fold(0, usize::saturating_add),
            tier: self.tier,
            // A lone task leaves the threads to its jobs.
            executor: operands.executor.filter(|_| self.tasks == 1),
        };
        let slots = AtomicPtr::new(operands.scratch.as_mut_ptr());
        let (next, failed) = (AtomicUsize::new(0), AtomicBool::new(false));
        run_tasks(operands.executor, self.tasks, &|task| {
            let slot = slots.load(Relaxed).wrapping_add(task * self.tiling.slot.bytes());
            let claim = || Some(next.fetch_add(1, Relaxed)).filter(|&tile| tile < self.tiles);
            for tile in iter::from_fn(claim) {
                // SAFETY: the caller's contract. Each task runs once, so the slot is its own, and
                // each tile is claimed once, so no box of the output is written twice.
                if unsafe { runner.run(self.nth_tile(tile, output.shape()), slot) }.is_err() {
                    failed.store(true, Relaxed);
                }
            }
        });
        ensure!(!failed.into_inner(), Backend, "a tile of a chain could not be prepared");
        Ok(())
    }

    /// Tiles are numbered in row-major order.
    fn nth_tile(&self, mut tile: usize, shape: &[usize]) -> Region {
        let mut region = Region::whole(shape);
        for (axis, (&len, &size)) in shape.iter().zip(&self.tiling.size).enumerate().rev() {
            let count = len.div_ceil(size);
            let start = tile % count * size;
            region.set_range(axis, start..len.min(start + size));
            tile /= count;
        }
        region
    }
}

impl fmt::Display for Tiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |(link, target): (&Link, &Target)| match target {
            Target::Around => format!("{} (no copy)", link.op.id()),
            Target::Apart | Target::InPlace => format!("{}", link.op.id()),
        };
        let names: Vec<_> = self.links.iter().zip(&self.tiling.slot.targets).map(name).collect();
        let Self { tiles, tasks, tiling, .. } = self;
        let plural = |count: &usize| if *count == 1 { "" } else { "s" };
        write!(f, "{} in {tiles} tile{} of {:?}", names.join(" + "), plural(tiles), tiling.size)?;
        write!(f, " over {tasks} task{}", plural(tasks))
    }
}
