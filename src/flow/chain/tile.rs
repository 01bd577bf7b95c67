//! Running a stage's links on one tile.

use core::{ops::Range, slice};

use smallvec::SmallVec;

use super::link::{Gathered, Link};
use super::schedule::MAX_TILED;
use super::slot::{Slot, Target};
use crate::cpu;
use crate::error::{Result, ensure};
use crate::kernels::simd::Tier;
use crate::tensor::{RawView, Region, Spec, Specs};
use crate::work::{Call, Executor, Place};

/// What all tiles of one run share.
pub(super) struct TileRunner<'a> {
    pub(super) links: &'a [Link],
    pub(super) slot: &'a Slot,
    pub(super) chain_inputs: &'a [RawView],
    pub(super) value: RawView,
    pub(super) output: RawView,
    /// The size of all that the stage reads and writes, intermediates aside.
    pub(super) outside_bytes: usize,
    pub(super) tier: Tier,
    pub(super) executor: Option<&'a dyn Executor>,
}

impl TileRunner<'_> {
    /// Computes the box `tile` of the output.
    ///
    /// # Safety
    /// The views must be valid as [`Operands`](super::kernel::Operands), and `memory` hold a slot.
    /// Nothing else may use that, nor the box.
    pub(super) unsafe fn run(&self, tile: Region, memory: *mut u8) -> Result<()> {
        // The box of the stage's input that the tile needs, then the box of each link's output.
        let mut regions = SmallVec::<[Region; MAX_TILED + 1]>::new();
        regions.resize(self.links.len(), Region::default());
        regions.push(tile);
        let first = self.find_fields(&mut regions)?;
        let in_slot = |link: usize, buffer: Range<usize>| {
            let spec = Spec::new(self.links[link].output().dtype(), regions[link + 1].size())?;
            ensure!(spec.bytes() <= buffer.len(), Backend, "a field is larger than its bound");
            Ok(RawView { ptr: memory.wrapping_add(buffer.start), spec, initialised: true })
        };
        let mut value = match first {
            0 => self.value.region(&regions[0])?,
            _ => in_slot(first - 1, 0..0)?,
        };
        // The output of a later link, and the box of it that the value is written to.
        let (mut surroundings, mut missed_turns) = (None, 0);
        for index in first..self.links.len() {
            let (field, region) = (&regions[index], &regions[index + 1]);
            let target = self.slot.targets[index];
            if let Some((output, filled)) = surroundings.take_if(|_| target == Target::Around) {
                // SAFETY: the caller's contract, and the value is the box `filled` of the output.
                unsafe { self.run_around(index, (&value, field), (&output, region), &filled)? };
                (value, missed_turns) = (output, missed_turns + 1);
                continue;
            }
            let output = if index + 1 == self.links.len() {
                self.output.region(region)?
            } else if target == Target::InPlace {
                value.clone()
            } else if let Some((later, filled)) = self.place_in_later_output(index, &regions) {
                let output = in_slot(later, self.slot.buffer(index, missed_turns))?;
                let place = output.region(&filled.relative_to(&regions[later + 1]))?;
                surroundings = Some((output, filled));
                place
            } else {
                in_slot(index, self.slot.buffer(index, missed_turns))?
            };
            // SAFETY: the caller's contract. Views in the slot fit their buffers, and share one only
            // if the link runs in place.
            unsafe { self.run_link(index, (value, field), (&output, region))? };
            value = output;
        }
        Ok(())
    }

    /// Walks back from the last region, and returns the first link that it depends on.
    fn find_fields(&self, regions: &mut [Region]) -> Result<usize> {
        for (index, link) in self.links.iter().enumerate().rev() {
            regions[index] = link.field(&regions[index + 1])?;
            // The tile lies in constant padding, or in the side inputs of a Concat.
            if regions[index].is_empty() {
                return Ok(index);
            }
        }
        Ok(0)
    }

    /// A later link that would only copy this one's result, and the box that it would copy it to.
    fn place_in_later_output(&self, link: usize, regions: &[Region]) -> Option<(usize, Region)> {
        let later = self.slot.surrounding(link)?;
        let filled = regions[later + 1].intersection(self.links[later].copied_box.as_ref()?);
        (filled.size() == regions[later].size()).then_some((later, filled))
    }

    /// Computes what lies outside `filled`, as two slabs for each axis.
    ///
    /// # Safety
    /// As [`Self::run_link`], but the value is the box `filled` of the output.
    unsafe fn run_around(
        &self,
        index: usize,
        (value, field): (&RawView, &Region),
        (output, region): (&RawView, &Region),
        filled: &Region,
    ) -> Result<()> {
        let mut slab = region.clone();
        for axis in 0..region.size().len() {
            let (outer, inner) = (region.range(axis), filled.range(axis));
            for side in [outer.start..inner.start, inner.end..outer.end] {
                slab.set_range(axis, side);
                if !slab.is_empty() {
                    let own_field = self.links[index].field(&slab)?;
                    let read = value.region(&own_field.relative_to(field))?;
                    let written = output.region(&slab.relative_to(region))?;
                    // SAFETY: the caller's contract, and the slab shares no element with the value.
                    unsafe { self.run_link(index, (read, &own_field), (&written, &slab))? };
                }
            }
            slab.set_range(axis, inner);
        }
        Ok(())
    }

    /// Computes `region` of a link's output from its `field` in the chained value.
    ///
    /// # Safety
    /// Each view must have its box's size and the planned dtype. The value must be readable, and the
    /// output writable and apart from all else, unless the link runs in place and it is the value.
    unsafe fn run_link(
        &self,
        index: usize,
        (value, field): (RawView, &Region),
        output: (&RawView, &Region),
    ) -> Result<()> {
        let link = &self.links[index];
        // SAFETY: these are the link's inputs, which the caller lends with its output.
        let run = |inputs: &[RawView]| unsafe { self.run_gathered(index, (inputs, field), output) };
        if link.side_inputs.is_empty() {
            run(slice::from_ref(&value))
        } else {
            gather(link, value, self.chain_inputs, output.1, &run)
        }
    }

    /// # Safety
    /// As [`Self::run_link`], for all of the link's inputs.
    unsafe fn run_gathered(
        &self,
        index: usize,
        (inputs, field): (&[RawView], &Region),
        (output, region): (&RawView, &Region),
    ) -> Result<()> {
        let link = &self.links[index];
        let total_bytes = if index + 1 == self.links.len() { self.outside_bytes } else { 0 };
        let place = Place { shape: link.value().shape(), field, region, total_bytes };
        let outputs = slice::from_ref(output);
        let in_place = (self.slot.targets[index] == Target::InPlace).then_some(link.position);
        let others: SmallVec<[RawView; 2]>;
        let mut call = Call {
            inputs: match in_place {
                None => inputs,
                Some(0) => &inputs[1..],
                Some(aliased) => {
                    others =
                        inputs[..aliased].iter().chain(&inputs[aliased + 1..]).cloned().collect();
                    &others
                }
            },
            outputs,
            accumulate: false,
            in_place,
            scratch: &mut [],
            allocates_scratch: false,
            executor: self.executor,
            covered: false,
        };
        // SAFETY: the link was planned by the built-in backend, and these views are the fields of a box of it.
        unsafe { cpu::run(&*link.op, self.tier, Specs::Viewed(inputs), Some(place), &mut call) }
    }
}

/// Hands `run` what a link reads for `region` of its output: the side inputs' fields, and `value`.
#[inline(never)]
fn gather(
    link: &Link,
    value: RawView,
    chain_inputs: &[RawView],
    region: &Region,
    run: &dyn Fn(&[RawView]) -> Result<()>,
) -> Result<()> {
    let mut gathered = Gathered::new();
    let (mut value, mut side_inputs) = (Some(value), chain_inputs[link.side_inputs.clone()].iter());
    link.op.rules().fields(link.inputs(), 0, region, &mut |field| {
        let is_value = gathered.len() == link.position;
        gathered.extend(match is_value {
            true => value.take(),
            false => side_inputs.next().and_then(|input| input.region(&field).ok()),
        });
    })?;
    ensure!(gathered.len() == link.inputs().len(), Backend, "a field lies outside its input");
    run(&gathered)
}
