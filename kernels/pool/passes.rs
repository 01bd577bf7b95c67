//! Ordinary windows: box by box, in one pass or in one per axis.
//!
//! Windows are separable, so a large kernel costs the sum of its sides and not their product. Small
//! planes are transposed on the way in and out, so that the lanes run across planes and every border
//! is as fast as the interior.

use core::ops::Range;

use super::piece::{Kernel, MAX_TAPS, TapTable};
use super::route::{Group, LANES};
use super::{Arithmetic, Combine, Pooling, Statistic};
use crate::kernels::blocks::even_part;
use crate::kernels::reduce::Finish;
use crate::kernels::runs::{Run, for_each_piece, is_constant, output_loops};
use crate::kernels::simd::Ty;
use crate::kernels::strided::{Boxes, Strided, volume};
use crate::kernels::{Buffer, Machine, PerAxis, Ptr, entries};

/// The bytes in each of the two buffers that the passes take turns with.
const BUFFER_BYTES: usize = 32 << 10;

/// The most bytes that a box reads, so that its borders find them in the cache.
const FIELD_BYTES: usize = 128 << 10;

pub struct Passes<'a> {
    pooling: &'a Pooling<'a>,
    arithmetic: Arithmetic,
    combine: Combine,
    groups: PerAxis<Group>,
    /// The order of the axes in the tensors, and in the buffers.
    order: PerAxis<usize>,
    buffer_order: PerAxis<usize>,
    /// The type in which the source is copied to a buffer first, if it is.
    staged: Option<Ty>,
    writes_directly: bool,
    extents: PerAxis<usize>,
}

impl<'a> Passes<'a> {
    /// `None` if the windows are too large for the tables or the buffers.
    pub fn new(
        pooling: &'a Pooling<'a>,
        arithmetic: Arithmetic,
        groups: PerAxis<Group>,
        order: PerAxis<usize>,
    ) -> Option<Self> {
        let taps = |group: Group| {
            let axes = order.iter().filter(|&&axis| group >> axis & 1 == 1);
            axes.filter_map(|&axis| pooling.geometry(axis))
                .fold(1usize, |taps, axis| taps.saturating_mul(axis.taps))
        };
        groups.iter().all(|&group| taps(group) <= MAX_TAPS).then_some(())?;
        let combine = match arithmetic.statistic {
            Statistic::Mean(_) => Combine::Sum,
            Statistic::Max => Combine::Max,
            Statistic::Shares => Combine::Weighted,
        };
        let (work, source) = (arithmetic.work, pooling.source.ty);
        let inner_group = if combine == Combine::Weighted { groups[0] } else { *groups.last()? };
        let across = pooling.axis_for_lanes(&order, inner_group);
        let mut buffer_order = order.clone();
        if let Some(place) = order.iter().position(|&axis| Some(axis) == across) {
            buffer_order[place..].rotate_left(1);
        }
        let loads_source = entries::has_taps((combine, source, work));
        let staged =
            (across.is_some() || !loads_source).then_some(if loads_source { source } else { work });
        let writes_directly = across.is_none() && pooling.output.ty == work && !arithmetic.adds;
        let extents = PerAxis::from_elem(1, order.len());
        let mut passes = Self {
            pooling,
            arithmetic,
            combine,
            groups,
            order,
            buffer_order,
            staged,
            writes_directly,
            extents,
        };
        passes.choose_extents(across)?;
        Some(passes)
    }

    /// Whether a box of the current extents fits the buffers, and whether it suits the cache as well.
    fn fit(&self) -> (bool, bool) {
        let size = self.arithmetic.work.size();
        let bytes = |pooled: Group| {
            self.extents.iter().enumerate().fold(size, |bytes, (axis, &extent)| {
                let geometry = self.pooling.geometry(axis).filter(|_| pooled >> axis & 1 == 0);
                bytes.saturating_mul(geometry.map_or(extent, |axis| axis.field_len(extent)))
            })
        };
        let (field, mut pooled) = (bytes(0), 0);
        let mut fits = self.staged.is_none() || field <= BUFFER_BYTES;
        for (pass, group) in self.groups.iter().enumerate() {
            pooled |= group;
            fits &= (self.writes_directly && pass + 1 == self.groups.len())
                || bytes(pooled) <= BUFFER_BYTES;
        }
        (fits, field.max(bytes(pooled)) <= FIELD_BYTES)
    }

    fn choose_extents(&mut self, across: Option<usize>) -> Option<()> {
        let whole: PerAxis<usize> = self.pooling.ranges.iter().map(Range::len).collect();
        let ones = core::mem::replace(&mut self.extents, whole);
        if self.fit() == (true, true) {
            return Some(());
        }
        self.extents = ones;
        self.fit().0.then_some(())?;
        // First enough for whole vectors, then a few rows of a staged field, then all that fits.
        let inner = *self.buffer_order.last()?;
        self.grow(inner, if across.is_some() { 2 * LANES } else { 8 * LANES });
        let order = self.order.clone();
        for &axis in order.iter().rev() {
            if self.staged.is_some() && self.pooling.geometry(axis).is_some() {
                self.grow(axis, LANES / 2);
            }
        }
        for &axis in order.iter().rev() {
            self.grow(axis, usize::MAX);
            if Some(axis) == across && self.extents[axis] > 2 * LANES {
                self.extents[axis] -= self.extents[axis] % (2 * LANES);
            }
        }
        Some(())
    }

    /// Lengthens the boxes on one axis, as far as `most` and the room allow.
    fn grow(&mut self, axis: usize, most: usize) {
        let (len, least) = (self.pooling.ranges[axis].len(), self.extents[axis]);
        let (mut fits, mut too_long) = (least, len.min(most).min(FIELD_BYTES) + 1);
        // A field that is too large for the cache anyway should not cost the vectors too.
        let minds_cache = most == usize::MAX;
        let mut trial = too_long - 1;
        while trial > fits {
            self.extents[axis] = trial;
            match self.fit() {
                (true, suits) if suits || !minds_cache => fits = trial,
                _ => too_long = trial,
            }
            trial = fits.midpoint(too_long);
        }
        self.extents[axis] =
            if most == usize::MAX && fits > 2 * least { even_part(len, fits) } else { fits };
    }

    /// # Safety
    /// As [`Pooling::run`].
    pub unsafe fn run(&self, machine: Machine<'_>) {
        let boxes =
            Boxes { whole: self.pooling.ranges, extents: &self.extents, order: &self.order };
        machine.share(boxes.len(), &|machine, share| {
            let (mut first, mut second) =
                (Buffer::<BUFFER_BYTES>::UNINIT, Buffer::<BUFFER_BYTES>::UNINIT);
            for index in share {
                // SAFETY: the caller's contract; the boxes do not overlap, and each fits the buffers.
                unsafe { self.run_box(machine, &boxes.nth(index), [first.ptr(), second.ptr()]) };
            }
        });
    }

    /// # Safety
    /// As [`Pooling::run`], and the box must have at most the chosen extents.
    unsafe fn run_box(&self, machine: Machine<'_>, ranges: &[Range<usize>], mut buffers: [Ptr; 2]) {
        let Self { pooling, arithmetic: Arithmetic { statistic, work, nudge, adds }, .. } = *self;
        let mut held = pooling.field(ranges);
        let mut next_buffer = |ty, ranges: &[Range<usize>]| {
            buffers.swap(0, 1);
            (Strided::dense(buffers[0], ty, ranges, &self.buffer_order), buffers[0])
        };
        // If no window meets the source, one pass of fills is all there is.
        let is_empty = volume(&held) == 0;
        let groups = if is_empty { &[Group::MAX][..] } else { &self.groups };
        let mut values = None;
        // SAFETY: the caller's contract.
        unsafe {
            if let Some(ty) = self.staged.filter(|_| !is_empty) {
                let (staged, _) = values.insert(next_buffer(ty, &held));
                staged.assign(machine.cached(), &pooling.source, &held, false);
            }
            for (pass, &group) in groups.iter().enumerate() {
                let pools = |axis: usize| group >> axis & 1 == 1;
                (0..held.len())
                    .filter(|&axis| pools(axis))
                    .for_each(|axis| held[axis] = ranges[axis].clone());
                let is_direct = self.writes_directly && pass + 1 == groups.len();
                let results = (!is_direct).then(|| next_buffer(work, &held));
                let target = results.as_ref().map_or(&pooling.output, |results| &results.0);
                let source = values.as_ref().map_or(&pooling.source, |values| &values.0);
                for_each_piece(
                    &|axis| pooling.line(axis).filter(|_| pools(axis)),
                    &held,
                    &mut |piece| match is_constant(piece) {
                        true => pooling.fill(machine.cached(), piece, target, statistic),
                        false => self.run_piece(machine, piece, group, target, source),
                    },
                );
                values = results;
            }
            if let Some((values, first)) = values {
                Finish { divisor: 1.0, nudge }.apply(machine.isa, work, first, volume(ranges));
                pooling.output.assign(machine, &values, ranges, adds);
            }
        }
    }

    /// # Safety
    /// The piece must be valid in both, and have taps.
    unsafe fn run_piece(
        &self,
        machine: Machine<'_>,
        piece: &[Run],
        group: Group,
        target: &Strided,
        source: &Strided,
    ) {
        let (mut table, mut weights) = (TapTable::EMPTY, Ptr::NULL);
        if self.combine == Combine::Weighted {
            let divisors = table.fill(piece, 1.0, |divisor, axis, tap| match group >> axis & 1 {
                1 => divisor * self.pooling.tap_divisor(axis, &piece[axis], tap),
                _ => divisor,
            });
            weights = reciprocals(divisors, target.ty);
        }
        let kernel = Kernel {
            combine: self.combine,
            types: [target.ty, source.ty],
            piece,
            source_strides: &source.strides,
            weights,
            divides_exactly: self.arithmetic.nudge.is_none(),
        };
        let outputs = output_loops(piece, [&target.strides, &source.strides]);
        // SAFETY: the caller's contract, and `new` has limited the taps.
        unsafe { kernel.run(machine.isa, outputs, [target.ptr, source.ptr]) }
    }
}

/// Overwrites the divisors with a dense table of their reciprocals, as `ty`.
fn reciprocals(divisors: &mut [f64], ty: Ty) -> Ptr {
    for index in 0..divisors.len() {
        let weight = 1.0 / divisors[index];
        match ty {
            Ty::F32 => bytemuck::cast_slice_mut(divisors)[index] = weight as f32,
            _ => divisors[index] = weight,
        }
    }
    Ptr::new(divisors.as_ptr())
}
