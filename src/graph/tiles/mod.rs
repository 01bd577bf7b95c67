//! A stage of several units that feed one another, which the built-in backend runs a tile at a time.
//!
//! [`tiling`] sizes the tiles by their [`cost`]. A [`tile`] keeps its intermediates in a [`slot`].

mod cost;
mod slot;
mod tile;
mod tiling;

use alloc::{format, vec::Vec};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use core::{fmt, iter};

pub(super) use slot::LEAST_ROW_BYTES;
use slot::Target;
use tile::{TileRunner, count_parts, nth_part};
pub(super) use tiling::{TILE_BYTES, Tiling};

use super::memory::Memory;
use super::unit::Unit;
use crate::error::{Result, ensure};
use crate::kernels::simd::{Ptr, Tier};
use crate::tensor::{Region, Spec};
use crate::work::{Call, MAX_TASKS, run_tasks};

/// The most units in one stage. A run keeps a region for each on the stack.
pub(super) const MAX_TILED: usize = 32;

/// Longer stages save little more, and take longer to plan.
pub(super) const USUAL_MOST_TILED: usize = 8;

pub(super) struct Tiled {
    pub(super) units: Vec<Unit>,
    pub(super) tiling: Tiling,
    /// Each has a slot of the scratch memory, and takes tiles until none is left.
    tasks: usize,
}

impl Tiled {
    pub(super) fn new(units: Vec<Unit>, tiling: Tiling) -> Self {
        Self { units, tiling, tasks: 1 }
    }

    fn output(&self) -> &Spec {
        self.units[self.units.len() - 1].output()
    }

    fn tiles(&self) -> usize {
        count_parts(self.output().shape(), &self.tiling.size)
    }

    /// Gives as many threads a slot as `room` allows, and at least one.
    pub(super) fn share(&mut self, room: usize, threads: usize) {
        self.tasks =
            threads.min(self.tiles()).min(MAX_TASKS).min(room / self.tiling.slot.bytes()).max(1);
    }

    pub(super) fn scratch_bytes(&self) -> usize {
        self.tasks * self.tiling.slot.bytes()
    }

    /// # Safety
    /// See [`Memory`]. The call must lend [`Self::scratch_bytes`], from a line on.
    pub(super) unsafe fn run(&self, memory: &Memory<'_>, tier: Tier, call: Call<'_>) -> Result<()> {
        let runner = TileRunner {
            units: &self.units,
            slot: &self.tiling.slot,
            memory,
            outside_bytes: self.tiling.estimate.outside_bytes as usize,
            tier,
            // A lone task leaves the threads to its jobs.
            executor: call.executor.filter(|_| self.tasks == 1),
        };
        let (slots, whole, tiles) = (
            Ptr::new(call.scratch.as_mut_ptr()),
            Region::whole(self.output().shape()),
            self.tiles(),
        );
        let (next, failed) = (AtomicUsize::new(0), AtomicBool::new(false));
        run_tasks(call.executor, self.tasks, &|task| {
            let slot = slots.element::<u8>(task * self.tiling.slot.bytes());
            let claim = || Some(next.fetch_add(1, Relaxed)).filter(|&tile| tile < tiles);
            for tile in iter::from_fn(claim) {
                // SAFETY: each task runs once, so the slot is its own, and each tile is claimed once, so no box of the
                // output is written twice.
                if unsafe { runner.run(nth_part(&whole, &self.tiling.size, tile), slot.cast()) }
                    .is_err()
                {
                    failed.store(true, Relaxed);
                }
            }
        });
        ensure!(!failed.into_inner(), Backend, "a tile of a graph could not be prepared");
        Ok(())
    }
}

impl fmt::Display for Tiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |(unit, target): (&Unit, &Target)| match target {
            Target::Around => format!("{unit} (no copy)"),
            Target::Apart | Target::InPlace => format!("{unit}"),
        };
        let names: Vec<_> = self.units.iter().zip(&self.tiling.slot.targets).map(name).collect();
        let (tiles, tasks) = (self.tiles(), self.tasks);
        let plural = |count: usize| if count == 1 { "" } else { "s" };
        write!(
            f,
            "{} in {tiles} tile{} of {:?}",
            names.join(" + "),
            plural(tiles),
            self.tiling.size
        )?;
        write!(f, " over {tasks} task{}", plural(tasks))
    }
}
