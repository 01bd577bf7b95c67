//! Ordinary windows: box by box, in one pass or in several.
//!
//! Windows are separable, so a large kernel costs the sum of its sides and not their product.

use core::ops::Range;

use super::lookahead::{LEAST_JOB_BYTES, Lookahead};
use super::pass::{MAX_TAPS, Pass};
use super::route::{Group, RowAxes};
use super::row::{RowTable, Storage};
use super::vector::{Combine, Ends};
use super::{Arithmetic, Geometry, Pooling, Statistic};
use crate::kernels::blocks::even_part;
use crate::kernels::reduce::Finish;
use crate::kernels::runs::plain_piece;
use crate::kernels::simd::Ty;
use crate::kernels::strided::{Boxes, Strided, volume};
use crate::kernels::{Buffer, Machine, PerAxis, Ptr, entries};

/// The bytes in each of the two buffers that the passes take turns with.
const BUFFER_BYTES: usize = 64 << 10;

/// The most bytes that a box reads, so that its borders find them in the cache.
const FIELD_BYTES: usize = 512 << 10;

/// Up to this divisor, a sum of ones times the reciprocal is one, in `f32` and in `f64`.
const LARGEST_RECIPROCAL: f64 = 40.0;

/// How many times the loads of its windows a box may copy, between their dilated taps.
const MOST_WASTE: f64 = 16.0;

pub struct Passes<'a> {
    pooling: &'a Pooling<'a>,
    arithmetic: Arithmetic,
    combine: Combine,
    groups: PerAxis<Group>,
    rows: Option<RowAxes>,
    order: PerAxis<usize>,
    /// The type in which the source is copied to a buffer first, if it is.
    staged: Option<Ty>,
    writes_directly: bool,
    extents: PerAxis<usize>,
    field_bytes: usize,
}

impl<'a> Passes<'a> {
    /// `None` if the windows are too large for the tables or the buffers.
    pub fn new(
        pooling: &'a Pooling<'a>,
        mut arithmetic: Arithmetic,
        groups: PerAxis<Group>,
        rows: Option<RowAxes>,
        order: PerAxis<usize>,
        job_bytes: usize,
    ) -> Option<Self> {
        pooling.geometries().all(|axis| axis.taps <= MAX_TAPS).then_some(())?;
        let combine = match arithmetic.statistic {
            Statistic::Mean(_) => Combine::Sum,
            Statistic::Max => Combine::Max,
            Statistic::Shares => Combine::Weighted,
        };
        let (output, source) = (pooling.output.ty, pooling.source.ty);
        if rows.is_none() && output == source && entries::has_taps((combine, source, source)) {
            arithmetic.work = source;
        }
        let read = if entries::has_taps((combine, source, arithmetic.work)) {
            source
        } else {
            arithmetic.work
        };
        let is_contiguous = |tensor| pooling.is_contiguous(tensor, &order, rows);
        let staged = (read != source || !is_contiguous(&pooling.source)).then_some(read);
        let stores_output = output == arithmetic.work || (output == read && groups.len() == 1);
        let writes_directly = stores_output && !arithmetic.adds && is_contiguous(&pooling.output);
        let extents = pooling.ranges.iter().map(Range::len).collect();
        // A box that is fetched ahead shares the cache with the next.
        let field_bytes = if job_bytes < LEAST_JOB_BYTES { FIELD_BYTES } else { FIELD_BYTES / 2 };
        let mut passes = Self {
            pooling,
            arithmetic,
            combine,
            groups,
            rows,
            order,
            staged,
            writes_directly,
            extents,
            field_bytes,
        };
        if passes.fit() != (true, true) {
            passes.choose_extents()?;
        }
        Some(passes)
    }

    /// Whether a box of the current extents fits the buffers, and whether it suits the cache as well.
    fn fit(&self) -> (bool, bool) {
        let size = self.arithmetic.work.size();
        let bytes = |pooled: Group, len: fn(&Geometry, usize) -> usize| {
            self.extents.iter().enumerate().fold(size, |bytes, (axis, &extent)| {
                let geometry = self.pooling.geometry(axis).filter(|_| pooled >> axis & 1 == 0);
                bytes.saturating_mul(geometry.map_or(extent, |axis| len(&axis, extent)))
            })
        };
        let (held, mut pooled) = (|pooled| bytes(pooled, Geometry::field_len), 0);
        let mut fits = self.staged.is_none() || held(0) <= BUFFER_BYTES;
        for (pass, group) in self.groups.iter().enumerate() {
            pooled |= group;
            fits &= (self.writes_directly && pass + 1 == self.groups.len())
                || held(pooled) <= BUFFER_BYTES;
        }
        (fits, bytes(0, Geometry::read_len).max(held(pooled)) <= self.field_bytes)
    }

    fn choose_extents(&mut self) -> Option<()> {
        let (order, cell_axes) = (self.order.clone(), self.rows.map_or(0, |rows| rows.cell_axes));
        for axis in (0..order.len()).filter(|axis| cell_axes >> axis & 1 == 0) {
            self.extents[axis] = 1;
        }
        self.fit().0.then_some(())?;
        // First enough for whole vectors, then a few windows' worth of a copied field, then all that fits.
        let is_buffered = self.staged.is_some() || self.groups.len() > 1;
        self.grow(self.rows.map_or(*order.last()?, |rows| rows.axis), 64);
        for &axis in order.iter().rev() {
            if let Some(geometry) = self.pooling.geometry(axis).filter(|_| is_buffered) {
                self.grow(axis, geometry.field_len(1).min(8) * 2);
            }
        }
        order.iter().rev().for_each(|&axis| self.grow(axis, usize::MAX));
        let waste = order.iter().filter_map(|&axis| {
            let (geometry, extent) = (self.pooling.geometry(axis)?, self.extents[axis]);
            let needed = geometry.taps.max(geometry.period()[1]);
            Some(geometry.field_len(extent) as f64 / extent as f64 / needed as f64)
        });
        (!is_buffered || waste.product::<f64>() <= MOST_WASTE).then_some(())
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
            let ([mut first, mut second], mut storage) =
                ([Buffer::<BUFFER_BYTES>::UNINIT; 2], Storage::UNINIT);
            let (buffers, mut table) = ([first.ptr(), second.ptr()], RowTable::new(&mut storage));
            for index in share {
                // SAFETY: the caller's contract; the boxes do not overlap, and each fits the buffers.
                unsafe { self.run_box(machine, &boxes.nth(index), buffers, &mut table) };
            }
        });
    }

    /// # Safety
    /// As [`Pooling::run`], and the box must have at most the chosen extents.
    unsafe fn run_box(
        &self,
        machine: Machine<'_>,
        ranges: &[Range<usize>],
        mut buffers: [Ptr; 2],
        table: &mut RowTable<'_>,
    ) {
        let Self {
            pooling, combine, arithmetic: Arithmetic { statistic, work, nudge, adds }, ..
        } = *self;
        let (mut held, mut values) = (pooling.field(ranges), None);
        let mut next_buffer = |ty, ranges: &[Range<usize>]| {
            buffers.swap(0, 1);
            (Strided::dense(buffers[0], ty, ranges, &self.order), buffers[0])
        };
        // SAFETY: the caller's contract, and `new` has checked the rows and the taps.
        unsafe {
            if volume(&held) == 0 {
                return pooling.fill(machine, &plain_piece(ranges), statistic, adds);
            }
            let vectors = volume(ranges) / machine.isa.lanes(work.size());
            let lookaheads = &[(&pooling.output, ranges), (&pooling.source, &held)]
                .map(|(tensor, ranges)| Lookahead::after(machine, tensor, ranges, vectors));
            if let Some(ty) = self.staged {
                let (staged, _) = values.insert(next_buffer(ty, &held));
                staged.assign(machine.cached(), &pooling.source, &held, false);
            }
            for (number, &group) in self.groups.iter().enumerate() {
                let mut divisor = 1.0;
                for axis in (0..held.len()).filter(|axis| group >> axis & 1 == 1) {
                    held[axis] = ranges[axis].clone();
                    divisor *= pooling.geometry(axis).map_or(1.0, |axis| axis.divisor as f64);
                }
                let is_direct = self.writes_directly && number + 1 == self.groups.len();
                let results = (!is_direct).then(|| next_buffer(work, &held));
                let target = results.as_ref().map_or(&pooling.output, |results| &results.0);
                let source = values.as_ref().map_or(&pooling.source, |values| &values.0);
                let ends = Ends {
                    empty: pooling.empty_value(statistic),
                    divides: divisor > LARGEST_RECIPROCAL && nudge.is_none(),
                    narrows: target.ty != work,
                    nudge: nudge.filter(|_| is_direct),
                };
                let (isa, rows) =
                    (machine.isa, self.rows.filter(|rows| group >> rows.axis & 1 == 1));
                Pass {
                    pooling,
                    isa,
                    combine,
                    work,
                    ends,
                    group,
                    rows,
                    numbering: &[],
                    target,
                    source,
                    lookaheads,
                }
                .run(&held, table);
                values = results;
            }
            if let Some((values, first)) = values {
                Finish { divisor: 1.0, nudge }.apply(machine.isa, work, first, volume(ranges));
                pooling.output.assign(machine, &values, ranges, adds);
            }
        }
    }
}
