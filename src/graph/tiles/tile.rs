//! Running a stage's units on one tile.

use core::{ops::Range, slice};

use smallvec::SmallVec;

use super::slot::{Slot, Target};
use super::{MAX_TILED, USUAL_MOST_TILED};
use crate::cpu;
use crate::error::{Error, Result, ensure};
use crate::graph::memory::Memory;
use crate::graph::unit::{MAX_VIEWS, Unit};
use crate::kernels::program::OPERANDS;
use crate::kernels::simd::Tier;
use crate::tensor::{Dims, RawView, Region, Specs};
use crate::work::{Call, Executor, Place};

/// A box of a tensor, and a view of just that.
type Part<'a> = (&'a RawView, &'a Region);

/// What all tiles of one run share.
pub(super) struct TileRunner<'a> {
    pub(super) units: &'a [Unit],
    pub(super) slot: &'a Slot,
    pub(super) memory: &'a Memory<'a>,
    /// The size of all that the stage reads and writes, intermediates aside.
    pub(super) outside_bytes: usize,
    pub(super) tier: Tier,
    pub(super) executor: Option<&'a dyn Executor>,
}

/// Into how many parts of `size` a box of `shape` is cut.
pub(super) fn count_parts(shape: &[usize], size: &[usize]) -> usize {
    shape.iter().zip(size).map(|(len, &size)| len.div_ceil(size)).product()
}

/// Parts are numbered in row-major order.
pub(super) fn nth_part(whole: &Region, size: &[usize], mut number: usize) -> Region {
    let mut part = whole.clone();
    for (axis, &size) in size.iter().enumerate().rev() {
        let (range, count) = (whole.range(axis), whole.size()[axis].div_ceil(size));
        let start = range.start + number % count * size;
        part.set_range(axis, start..range.end.min(start + size));
        number /= count;
    }
    part
}

impl TileRunner<'_> {
    /// Computes the box `tile` of the output.
    ///
    /// # Safety
    /// See [`Memory`]. `slot` must point to one, and nothing else may use that, nor the box.
    pub(super) unsafe fn run(&self, tile: Region, slot: *mut u8) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe {
            match self.units.len() {
                ..=USUAL_MOST_TILED => self.run_units::<{ USUAL_MOST_TILED + 1 }>(tile, slot),
                _ => self.run_units::<{ MAX_TILED + 1 }>(tile, slot),
            }
        }
    }

    /// The kernels may need the stack that more `ROOM` would take.
    ///
    /// # Safety
    /// As [`Self::run`].
    #[inline(never)]
    unsafe fn run_units<const ROOM: usize>(&self, tile: Region, slot: *mut u8) -> Result<()> {
        // The box of the stage's input that the tile needs, then the box of each unit's output.
        let mut regions = SmallVec::<[Region; ROOM]>::new();
        regions.resize(self.units.len(), Region::default());
        regions.push(tile);
        let first = self.find_fields(&mut regions)?;
        let in_slot = |unit: usize, buffer: Range<usize>| {
            let whole = self.units[unit].output();
            let spec = whole.dense_like(whole.dtype(), regions[unit + 1].size())?;
            ensure!(spec.bytes() <= buffer.len(), Backend, "a field is larger than its bound");
            Ok(RawView { ptr: slot.wrapping_add(buffer.start), spec, initialised: true })
        };
        let mut value = match first {
            0 => self
                .memory
                .view(&self.units[0].node, self.units[0].fed_input())
                .region(&regions[0])?,
            _ => in_slot(first - 1, 0..0)?,
        };
        // The output of a later unit, and the box of it that the value is written to.
        let (mut surroundings, mut missed_turns) = (None, 0);
        for (index, unit) in self.units.iter().enumerate().skip(first) {
            let (field, region) = (&regions[index], &regions[index + 1]);
            let target = self.slot.targets[index];
            if let Some((output, filled)) = surroundings.take_if(|_| target == Target::Around) {
                // SAFETY: the output is in the slot, and the value is its box `filled`.
                unsafe {
                    self.run_around(index, (&value, field), (&output, region), &filled, slot)?
                };
                (value, missed_turns) = (output, missed_turns + 1);
                continue;
            }
            let output = if index + 1 == self.units.len() {
                self.memory.view(&unit.node, unit.node.inputs).region(region)?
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
            let fed = if index == 0 { value } else { unit.as_fed(value)? };
            // SAFETY: views in the slot fit their buffers, and share one only if the unit runs in place. The others
            // are boxes of the run's tensors.
            unsafe {
                match self.run_unit(index, (&fed, field), (&output, region), slot) {
                    Err(Error::Memory { .. }) => {
                        self.run_in_parts(index, (&fed, field), (&output, region), slot)?
                    }
                    outcome => outcome?,
                }
            }
            value = output;
        }
        Ok(())
    }

    /// Walks back from the last region, and returns the first unit that it depends on.
    fn find_fields(&self, regions: &mut [Region]) -> Result<usize> {
        for (index, unit) in self.units.iter().enumerate().rev() {
            let field = unit.field(&regions[index + 1])?;
            regions[index] =
                if index == 0 { field } else { unit.in_producer(&self.units[index - 1], field) };
            // The tile lies in constant padding, or in the other inputs of a Concat.
            if regions[index].is_empty() {
                return Ok(index);
            }
        }
        Ok(0)
    }

    /// A later unit that would only copy this one's result, and the box that it would copy it to.
    fn place_in_later_output(&self, unit: usize, regions: &[Region]) -> Option<(usize, Region)> {
        let later = self.slot.surrounding(unit)?;
        let filled = regions[later + 1].intersection(self.units[later].copied_box()?);
        (filled.size() == regions[later].size()).then_some((later, filled))
    }

    /// Computes what lies outside `filled`, as two slabs for each axis.
    ///
    /// # Safety
    /// As [`Self::run_unit`], but the value is the box `filled` of the output.
    unsafe fn run_around(
        &self,
        index: usize,
        value: Part<'_>,
        output: Part<'_>,
        filled: &Region,
        slot: *mut u8,
    ) -> Result<()> {
        let mut slab = output.1.clone();
        for axis in 0..filled.size().len() {
            let (outer, inner) = (output.1.range(axis), filled.range(axis));
            for side in [outer.start..inner.start, inner.end..outer.end] {
                slab.set_range(axis, side);
                if !slab.is_empty() {
                    // SAFETY: the slab is a box of the output, and shares no element with the value.
                    unsafe { self.run_part(index, value, output, &slab, slot)? };
                }
            }
            slab.set_range(axis, inner);
        }
        Ok(())
    }

    /// Halves the box until the slot has the scratch memory that the unit needs for each part.
    ///
    /// # Safety
    /// As [`Self::run_unit`], with the value apart from the output.
    #[inline(never)]
    unsafe fn run_in_parts(
        &self,
        index: usize,
        value: Part<'_>,
        output: Part<'_>,
        slot: *mut u8,
    ) -> Result<()> {
        let mut size = Dims::from_slice(output.1.size());
        loop {
            let longest = size.iter_mut().filter(|len| **len > 1).max();
            let Some(longest) = longest else {
                return Err(Error::backend("a tile has too little scratch memory"));
            };
            *longest = longest.div_ceil(2);
            let mut parts = (0..count_parts(output.1.size(), &size))
                .map(|number| nth_part(output.1, &size, number));
            // SAFETY: each part is a box of the output.
            let run = |part| unsafe { self.run_part(index, value, output, &part, slot) };
            match parts.try_for_each(run) {
                Err(Error::Memory { .. }) => {}
                outcome => return outcome,
            }
        }
    }

    /// # Safety
    /// As [`Self::run_unit`], for a box of the output, of a unit that has the axes of its producer.
    unsafe fn run_part(
        &self,
        index: usize,
        (value, field): Part<'_>,
        (output, region): Part<'_>,
        part: &Region,
        slot: *mut u8,
    ) -> Result<()> {
        let own_field = self.units[index].field(part)?;
        let read = value.region(&own_field.relative_to(field))?;
        let written = output.region(&part.relative_to(region))?;
        // SAFETY: both views are boxes of the caller's.
        unsafe { self.run_unit(index, (&read, &own_field), (&written, part), slot) }
    }

    /// Computes a box of a unit's output from its field in the value that it is fed.
    ///
    /// # Safety
    /// Each view must have its box's size and the planned dtype. The value must be readable, and the
    /// output writable and apart from all else, unless the unit runs in place and it is the value. The slot must be the caller's.
    unsafe fn run_unit(
        &self,
        index: usize,
        (value, field): Part<'_>,
        (output, region): Part<'_>,
        slot: *mut u8,
    ) -> Result<()> {
        let (unit, lent) = (&self.units[index], self.slot.lent());
        let is_in_place = self.slot.targets[index] == Target::InPlace;
        let total_bytes = if index + 1 == self.units.len() { self.outside_bytes } else { 0 };
        let place = Place {
            shape: unit.inputs().get(unit.fed_input()).shape(),
            field,
            region,
            total_bytes,
        };
        // SAFETY: these bytes of the slot are apart from its buffers. The unit was planned by the built-in backend, and
        // the views are a box of its output and the fields of that.
        let run = |inputs: &[RawView]| unsafe {
            let mut call = Call {
                in_place_pairs: if is_in_place { &[(0, 0)] } else { self.memory.in_place_pairs },
                scratch: slice::from_raw_parts_mut(slot.wrapping_add(lent.start), lent.len()),
                executor: self.executor,
                ..Call::new(inputs, slice::from_ref(output))
            };
            cpu::run(&*unit.node.op, self.tier, Specs::Viewed(inputs), Some(place), &mut call)
        };
        match unit.node.inputs {
            1 => run(slice::from_ref(value)),
            ..OPERANDS => self.gather::<{ OPERANDS - 1 }>(unit, value, region, &run),
            _ => self.gather::<{ MAX_VIEWS - 1 }>(unit, value, region, &run),
        }
    }

    /// Hands `run` what a unit reads for `region` of its output: the `value` that it is fed, and the other inputs' fields.
    #[inline(never)]
    fn gather<const ROOM: usize>(
        &self,
        unit: &Unit,
        value: &RawView,
        region: &Region,
        run: &dyn Fn(&[RawView]) -> Result<()>,
    ) -> Result<()> {
        let mut gathered = SmallVec::<[RawView; ROOM]>::new();
        unit.node.op.rules().fields(unit.inputs(), 0, region, &mut |field| {
            let input = gathered.len();
            let view = if input == unit.fed_input() {
                Ok(value.clone())
            } else {
                self.memory.view(&unit.node, input).region(&field)
            };
            if let Ok(view) = view {
                gathered.push(view);
            }
        })?;
        ensure!(gathered.len() == unit.node.inputs, Backend, "a field lies outside its input");
        run(&gathered)
    }
}
