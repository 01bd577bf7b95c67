//! A stage of several links, which the built-in backend runs a tile at a time.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::Relaxed};
use core::{fmt, slice};

use smallvec::SmallVec;

use super::kernel::Operands;
use super::link::{Gathered, Link};
use super::schedule::MAX_TILED;
use super::tiling::Tiling;
use crate::backend::executor::{MAX_TASKS, run_tasks};
use crate::backend::{Call, tier::Tier};
use crate::cpu::{Job, Place};
use crate::error::{Error, Result, ensure};
use crate::plan::Context;
use crate::tensor::{RawView, Region, Spec, Specs};

pub(super) struct Tiled {
    links: Vec<Link>,
    tiling: Tiling,
    tiles: usize,
    /// Each has a slot of the scratch memory, and takes tiles until none is left.
    tasks: usize,
    /// The size of all that the stage reads and writes, intermediates aside.
    outside_bytes: usize,
    tier: Tier,
}

/// The box of the stage's input that a tile needs, then the box of each link's output.
type Regions = SmallVec<[Region; MAX_TILED + 1]>;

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
        let tasks = context.threads().min(tiles).min(MAX_TASKS).min(room / tiling.slot_bytes);
        let outside =
            [links[0].value(), output].into_iter().chain(links.iter().flat_map(Link::sides));
        let outside_bytes = outside.map(Spec::bytes).fold(0, usize::saturating_add);
        Ok(Self { links: links.into(), tiling, tiles, tasks, outside_bytes, tier: context.tier()? })
    }

    pub(super) fn scratch_bytes(&self) -> usize {
        self.tasks * self.tiling.slot_bytes
    }

    /// # Safety
    /// See [`Operands`].
    pub(super) unsafe fn run(&self, mut operands: Operands<'_>) -> Result<()> {
        let slots = AtomicPtr::new(core::mem::take(&mut operands.scratch).as_mut_ptr());
        let (next, failed) = (AtomicUsize::new(0), AtomicBool::new(false));
        run_tasks(operands.executor, self.tasks, &|task| {
            let slot = slots.load(Relaxed).wrapping_add(task * self.tiling.slot_bytes);
            let mut regions = Regions::new();
            regions.resize(self.links.len() + 1, Region::default());
            let claim = || Some(next.fetch_add(1, Relaxed)).filter(|&tile| tile < self.tiles);
            for tile in core::iter::from_fn(claim) {
                // SAFETY: the caller's contract. Each task runs once, so the slot is its own, and
                // each tile is claimed once, so no box of the output is written twice.
                if unsafe { self.run_tile(tile, &mut regions, &operands, slot) }.is_err() {
                    failed.store(true, Relaxed);
                }
            }
        });
        ensure!(!failed.into_inner(), Backend, "a tile of a chain could not be prepared");
        Ok(())
    }

    /// # Safety
    /// As [`Self::run`]. Nothing else may use the slot, nor the tile's box of the output.
    unsafe fn run_tile(
        &self,
        tile: usize,
        regions: &mut [Region],
        operands: &Operands<'_>,
        slot: *mut u8,
    ) -> Result<()> {
        let first = self.find_regions(tile, regions)?;
        let in_slot = |link: usize| {
            let spec = Spec::new(self.links[link].output().dtype(), regions[link + 1].size())?;
            let buffer = &self.tiling.buffers[link];
            ensure!(spec.bytes() <= buffer.len(), Backend, "a field is larger than its bound");
            Ok(RawView { ptr: slot.wrapping_add(buffer.start), spec, initialised: true })
        };
        let mut value =
            if first == 0 { operands.value.region(&regions[0]) } else { in_slot(first - 1) }?;
        for (index, link) in self.links.iter().enumerate().skip(first) {
            let (field, region) = (&regions[index], &regions[index + 1]);
            let is_last = index + 1 == self.links.len();
            let output = if is_last { operands.output.region(region) } else { in_slot(index) }?;
            let in_place = index > 0 && !is_last && value.ptr == output.ptr;
            let mut inputs = Gathered::new();
            gather(link, value, operands.inputs, region, &mut inputs)?;
            let total_bytes = if is_last { self.outside_bytes } else { 0 };
            let place = Place { shape: link.value().shape(), field, region, total_bytes };
            let outputs = slice::from_ref(&output);
            let (read, written) = (Specs::Viewed(&inputs), Specs::Viewed(outputs));
            let job = Job::placed(&*link.op, read, written, Some(place), self.tier);
            let job = job.as_ref().ok_or_else(|| Error::backend("no kernel for a tile"))?;
            let mut call = Call {
                inputs: if in_place {
                    slice::from_ref(&inputs[1 - link.position])
                } else {
                    &inputs
                },
                outputs,
                accumulate: false,
                in_place: in_place.then_some(link.position),
                scratch: &mut [],
                // A lone task leaves the threads to its jobs.
                executor: operands.executor.filter(|_| self.tasks == 1),
                covered: false,
            };
            // SAFETY: the job was made for these views. Those in the slot fit their buffers, and
            // share one only if the link runs in place.
            unsafe { job.run(&mut call) };
            value = output;
        }
        Ok(())
    }

    /// Walks back from a tile of the output, and returns the first link that it depends on.
    fn find_regions(&self, mut tile: usize, regions: &mut [Region]) -> Result<usize> {
        let shape = self.links[self.links.len() - 1].output().shape();
        let mut region = Region::whole(shape);
        for (axis, (&len, &size)) in shape.iter().zip(&self.tiling.size).enumerate().rev() {
            let count = len.div_ceil(size);
            let start = tile % count * size;
            region.set_range(axis, start..len.min(start + size));
            tile /= count;
        }
        regions[self.links.len()] = region;
        for (index, link) in self.links.iter().enumerate().rev() {
            let (before, after) = regions.split_at_mut(index + 1);
            let mut inputs = 0..;
            link.op.rules().fields(link.inputs(), 0, &after[0], &mut |field| {
                if inputs.next() == Some(link.position) {
                    before[index] = field;
                }
            })?;
            // The tile lies in constant padding, or in the side inputs of a Concat.
            if before[index].is_empty() {
                return Ok(index);
            }
        }
        Ok(0)
    }
}

/// Lists what a link reads for `region` of its output: the side inputs' fields, and `value`.
fn gather(
    link: &Link,
    value: RawView,
    chain_inputs: &[RawView],
    region: &Region,
    gathered: &mut Gathered,
) -> Result<()> {
    if link.side_inputs.is_empty() {
        gathered.push(value);
        return Ok(());
    }
    let (mut value, mut side_inputs) = (Some(value), chain_inputs[link.side_inputs.clone()].iter());
    link.op.rules().fields(link.inputs(), 0, region, &mut |field| {
        let is_value = gathered.len() == link.position;
        gathered.extend(match is_value {
            true => value.take(),
            false => side_inputs.next().and_then(|input| input.region(&field).ok()),
        });
    })?;
    ensure!(gathered.len() == link.inputs().len(), Backend, "a field lies outside its input");
    Ok(())
}

impl fmt::Display for Tiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.links.iter().map(|link| link.op.id().name).collect();
        let Self { tiles, tasks, tiling, .. } = self;
        write!(f, "{} in {tiles} tiles of {:?}", names.join(" + "), tiling.size)?;
        write!(f, " over {tasks} task{}", if *tasks == 1 { "" } else { "s" })
    }
}
