//! Where each window's first maximum is.

use core::ops::Range;

use super::lookahead::Lookahead;
use super::pass::{MAX_TAPS, Pass};
use super::route::RowAxes;
use super::row::{RowTable, Storage};
use super::vector::{Combine, Ends};
use super::{Pooling, exact};
use crate::kernels::runs::{for_each_piece, is_constant, output_loops, plain_piece, tap_loops};
use crate::kernels::simd::Ty;
use crate::kernels::strided::{Boxes, Ranges, Strided, inner_box, volume};
use crate::kernels::{Buffer, Machine, Nest, Ptr, entries};

/// The most windows that are located at once, and the bytes that a value for each takes.
pub const BATCH: usize = 4096;
pub const BATCH_BYTES: usize = BATCH * size_of::<u64>();

/// The vector loop numbers taps from the start of their window, up to this.
const MOST_RELATIVE: f64 = (1 << 27) as f64;

/// Numbers from this one up, in integers as wide as `ty`, stand for no tap. In a float's lanes it
/// leaves room to add a tap's number, or itself.
pub fn no_tap(ty: Ty) -> u64 {
    1 << (8 * ty.size() - if ty.is_float() { 3 } else { 1 })
}

/// Finds the first maxima of boxes of at most [`BATCH`] windows. A source's number is the sum of its
/// indices times `numbering`.
pub struct Locator<'a> {
    pooling: &'a Pooling<'a>,
    machine: Machine<'a>,
    order: &'a [usize],
    numbering: &'a [isize],
    /// The rows for the vector loop, if that can be used.
    vectors: Option<Option<RowAxes>>,
    table: RowTable<'a>,
    found: Ptr,
    /// A window that is larger than a box of the gradient serves many boxes, and is located once.
    holds: Ranges,
}

impl<'a> Locator<'a> {
    pub fn with(
        pooling: &Pooling<'_>,
        machine: Machine<'_>,
        order: &[usize],
        numbering: &[isize],
        work: &mut dyn FnMut(&mut Locator<'_>),
    ) {
        let (mut storage, mut found) = (Storage::UNINIT, Buffer::<BATCH_BYTES>::UNINIT);
        let (source, mut taps, mut reach) = (&pooling.source, 1usize, 0.0);
        for (axis, geometry) in
            (0..order.len()).filter_map(|axis| Some((axis, pooling.geometry(axis)?)))
        {
            taps = taps.saturating_mul(geometry.taps);
            reach += geometry.span as f64 * numbering[axis] as f64;
        }
        // The table's axis must be the last in row-major order, which decides between equal maxima.
        let is_last = |rows: &RowAxes| pooling.windows[rows.axis + 1..].iter().all(Option::is_none);
        let rows = pooling.rows(order, source.ty.working()).filter(is_last);
        let rows = rows.filter(|_| pooling.is_contiguous(source, order, rows));
        let has_loop = entries::has_taps((Combine::ArgMax, source.ty, source.ty.working()));
        let vectors = (has_loop && taps <= MAX_TAPS && reach < MOST_RELATIVE).then_some(rows);
        let (table, found, holds) = (RowTable::new(&mut storage), found.ptr(), Ranges::new());
        work(&mut Locator {
            pooling,
            machine: machine.cached(),
            order,
            numbering,
            vectors,
            table,
            found,
            holds,
        });
    }

    /// Visits each window that has a tap, with its place in `other` and its maximum's number.
    ///
    /// # Safety
    /// The windows' field must be readable.
    #[inline]
    pub unsafe fn for_each(
        &mut self,
        windows: &[Range<usize>],
        other: &Strided,
        mut visit: impl FnMut(Ptr, isize),
    ) {
        let ty = if self.vectors.is_some() { self.pooling.source.ty.working() } else { Ty::I64 };
        let found = Strided::dense(self.found, ty, windows, self.order);
        if *self.holds != *windows {
            // SAFETY: the caller's contract, and the box fits the buffer.
            unsafe { self.locate(windows, &found) };
            self.holds = windows.into();
        }
        // The third operand counts what the vector loop leaves out: the number of each window's start.
        let mut nest = Nest::new();
        for &axis in self.order {
            let number = if self.vectors.is_some() { self.numbering[axis] } else { 0 };
            let (stride, before) =
                self.pooling.geometry(axis).map_or((1, 0), |axis| (axis.stride, axis.before));
            let step = number.wrapping_mul(stride as isize);
            nest.push_range(
                windows[axis].clone(),
                [other.strides[axis], found.strides[axis], step],
            );
            nest.advance(before, [0, 0, -number]);
        }
        nest.merge();
        let none = no_tap(ty);
        let mut visit = move |place, start: Ptr, number: u64| {
            if number < none {
                visit(place, start.position().wrapping_add(number as isize));
            }
        };
        let ptrs = [other.ptr, found.ptr, Ptr::NULL];
        // SAFETY: `locate` has written a number for each window.
        unsafe {
            match ty.size() {
                4 => nest.for_each_element(ptrs, move |[place, found, start]| {
                    visit(place, start, found.read::<u32>().into())
                }),
                _ => nest.for_each_element(ptrs, move |[place, found, start]| {
                    visit(place, start, found.read())
                }),
            }
        }
    }

    /// # Safety
    /// The windows must be writable in `target`, and their field be readable.
    unsafe fn locate(&mut self, windows: &[Range<usize>], target: &Strided) {
        let Self { pooling: pooling @ Pooling { source, .. }, machine, numbering, .. } = *self;
        if let Some(rows) = self.vectors {
            let (isa, field) = (machine.isa, pooling.field(windows));
            if volume(&field) == 0 {
                let none = target.ty.pattern(no_tap(target.ty));
                // SAFETY: the caller's contract.
                return unsafe { target.fill(machine, &plain_piece(windows), none) };
            }
            let ends =
                Ends { empty: f64::NEG_INFINITY, divides: false, narrows: false, nudge: None };
            let vectors = volume(windows) / isa.lanes(target.ty.size());
            let lookaheads =
                &[Lookahead::none(), Lookahead::after(machine, source, &field, vectors)];
            let (combine, work, group) = (Combine::ArgMax, target.ty, !0);
            let pass = Pass {
                pooling,
                isa,
                combine,
                work,
                ends,
                group,
                rows,
                numbering,
                target,
                source,
                lookaheads,
            };
            // SAFETY: the caller's contract, and `with` has checked the rows and the taps.
            return unsafe { pass.run(windows, &mut self.table) };
        }
        for_each_piece(&|axis| pooling.line(axis), windows, &mut |piece| {
            let outputs = output_loops(piece, [&target.strides, &source.strides, numbering]);
            let taps =
                (!is_constant(piece)).then(|| tap_loops(piece, [&source.strides, numbering]));
            // SAFETY: the caller's contract.
            outputs.for_each_element(
                [target.ptr, source.ptr, Ptr::NULL],
                |[to, from, number]| unsafe {
                    let first = |taps| exact::first_maximum(source.ty, taps, [from, number])[1];
                    to.write(
                        taps.as_ref().map_or(no_tap(Ty::I64), |taps| first(taps).position() as u64),
                    );
                },
            );
        });
    }
}

impl Pooling<'_> {
    /// Writes to the `i64` output the number of each first maximum, or -1 for an empty window. Each
    /// source's number is the sum of its indices times `numbering`.
    ///
    /// # Safety
    /// See the type.
    pub unsafe fn indices(&self, machine: Machine<'_>, numbering: &[isize]) {
        let order = self.order();
        let extents = inner_box(self.ranges, &order, BATCH);
        let boxes = Boxes { whole: self.ranges, extents: &extents, order: &order };
        let none = Strided::constant(Ptr::new(&-1i64), Ty::I64, order.len());
        machine.share(boxes.len(), &|machine, share| {
            Locator::with(self, machine, &order, numbering, &mut |locator| {
                for windows in share.clone().map(|index| boxes.nth(index)) {
                    // SAFETY: the caller's contract, and the boxes do not overlap.
                    unsafe {
                        self.output.assign(machine.cached(), &none, &windows, false);
                        locator
                            .for_each(&windows, &self.output, |to, number| to.write(number as i64));
                    }
                }
            });
        });
    }
}
