//! Where each window's first maximum is, and sending gradients there.

use core::ops::Range;

use super::lookahead::Lookahead;
use super::pass::{MAX_TAPS, Pass};
use super::route::RowAxes;
use super::row::{RowTable, Storage};
use super::vector::{Combine, Ends};
use super::{Pooling, WindowsOf, exact};
use crate::kernels::runs::{for_each_piece, is_constant, output_loops, plain_piece, tap_loops};
use crate::kernels::simd::{Lane, Op, Ty};
use crate::kernels::strided::{Boxes, Ranges, Strided, inner_box, volume};
use crate::kernels::{Buffer, Isa, Machine, Nest, PerAxis, Ptr, entries};

/// The most windows that are located at once, and the bytes that a value for each takes.
const BATCH: usize = 4096;
const BATCH_BYTES: usize = BATCH * size_of::<u64>();

/// The bytes of sums in one box of the input's gradient, and the most inner channels that it has.
const SUMS_BYTES: usize = 128 << 10;
const MOST_CHANNELS: usize = 64;

/// The most gradients that may be added one after another, within the accuracy promised.
const LONGEST_F32_CHAIN: usize = 128;
const LONGEST_F64_CHAIN: usize = 512;

/// The vector loop numbers taps from the start of their window, up to this.
const MOST_RELATIVE: f64 = (1 << 27) as f64;

/// Numbers from this one up, in integers as wide as `ty`, stand for no tap. In a float's lanes it
/// leaves room to add a tap's number, or itself.
pub fn no_tap(ty: Ty) -> u64 {
    1 << (8 * ty.size() - if ty.is_float() { 3 } else { 1 })
}

/// Finds the first maxima of boxes of at most [`BATCH`] windows. A source's number is the sum of its
/// indices times `numbering`.
struct Locator<'a> {
    pooling: &'a Pooling<'a>,
    isa: Isa,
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
    fn with(
        pooling: &Pooling<'_>,
        isa: Isa,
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
        work(&mut Locator { pooling, isa, order, numbering, vectors, table, found, holds });
    }

    /// Visits each window that has a tap, with its place in `other` and its maximum's number.
    ///
    /// # Safety
    /// The windows' field must be readable.
    #[inline]
    unsafe fn for_each(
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
        let Self { pooling: pooling @ Pooling { source, .. }, isa, numbering, .. } = *self;
        if let Some(rows) = self.vectors {
            if volume(&pooling.field(windows)) == 0 {
                let none = target.ty.pattern(no_tap(target.ty));
                // SAFETY: the caller's contract.
                return unsafe {
                    target.fill(Machine::new(isa, 0).cached(), &plain_piece(windows), none)
                };
            }
            let ends =
                Ends { empty: f64::NEG_INFINITY, divides: false, narrows: false, nudge: None };
            let lookaheads = &[Lookahead::none(), Lookahead::none()];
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
            Locator::with(self, machine.isa, &order, numbering, &mut |locator| {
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

    /// Adds `gradient`, which is indexed as the windows are, at each window's first maximum.
    ///
    /// Here the box is all of the source, and the output is the source's gradient. `reaching` tells
    /// which windows meet a range of it. Each box of the output is summed on its own, from the windows
    /// that reach it, so that no scratch memory is needed and threads share nothing.
    ///
    /// # Safety
    /// All three tensors must be valid and of one float type, and the output be apart from the others.
    /// If it `adds`, the output must be initialised. If the machine streams, a fence must follow.
    pub unsafe fn send_to_maxima(
        &self,
        machine: Machine<'_>,
        gradient: &Strided,
        reaching: WindowsOf<'_>,
        adds: bool,
    ) {
        let (output, ranges) = (self.output.clone(), self.ranges);
        let backward = Pooling { output, source: gradient.clone(), ranges, windows: reaching };
        let chain =
            backward.geometries().fold(1usize, |chain, axis| chain.saturating_mul(axis.taps));
        let work = self.output.ty.working();
        let compensates =
            chain > if work == Ty::F32 { LONGEST_F32_CHAIN } else { LONGEST_F64_CHAIN };
        let (order, bytes) = (self.order(), work.size() * (1 + usize::from(compensates)));
        // Taking few of the inner channels leaves room for many rows, so that fewer windows are shared.
        let mut wanted = Ranges::from(ranges);
        if let Some(&inner) = order.last().filter(|&&axis| self.geometry(axis).is_none()) {
            wanted[inner].end = wanted[inner].end.min(MOST_CHANNELS);
        }
        let extents = inner_box(&wanted, &order, SUMS_BYTES / bytes);
        // Numbered within its whole planes, a box is one range of numbers.
        let is_pooled = |axis: &usize| self.geometry(*axis).is_some();
        let plane =
            |axis: usize| 0..if is_pooled(&axis) { ranges[axis].end } else { extents[axis] };
        let planes: Ranges = (0..order.len()).map(plane).collect();
        let numbering = Strided::dense(Ptr::NULL, Ty::U8, &planes, &order).strides;
        // The boxes of a plane follow one another, since they may share windows.
        let plain = order.iter().copied().filter(|axis| !is_pooled(axis));
        let visiting: PerAxis<usize> =
            plain.chain(order.iter().copied().filter(is_pooled)).collect();
        let boxes = Boxes { whole: ranges, extents: &extents, order: &visiting };
        machine.share(boxes.len(), &|machine, share| {
            let (mut sums, mut staged) =
                (Buffer::<SUMS_BYTES>::UNINIT, Buffer::<BATCH_BYTES>::UNINIT);
            let (sums, staged) = (sums.ptr(), staged.ptr());
            Locator::with(self, machine.isa, &order, &numbering, &mut |locator| {
                for ranges in share.clone().map(|index| boxes.nth(index)) {
                    // The sums are laid out by number, and a shorter box leaves gaps between them.
                    let number = |index: &dyn Fn(&Range<usize>) -> usize| {
                        let parts = ranges
                            .iter()
                            .zip(&numbering)
                            .map(|(range, &step)| step.wrapping_mul(index(range) as isize));
                        parts.fold(0, isize::wrapping_add)
                    };
                    let (first, len) = (
                        number(&|range| range.start),
                        number(&|range| range.len() - 1) as usize + 1,
                    );
                    let (windows, size) = (backward.field(&ranges), work.size() as isize);
                    let (strides, ptr) = (
                        numbering.iter().map(|step| step.wrapping_mul(size)).collect(),
                        sums.step(first as usize, -size),
                    );
                    let sums = Sums { ptr: sums, first, len };
                    // SAFETY: the caller's contract, and each box and batch fits its buffer.
                    unsafe {
                        sums.ptr.cast::<u8>().write_bytes(0, len * bytes);
                        for_each_batch(&windows, &order, |windows| {
                            let converted = (gradient.ty != work)
                                .then(|| Strided::dense(staged, work, windows, &order));
                            converted.iter().for_each(|to| {
                                to.assign(machine.cached(), gradient, windows, false)
                            });
                            let terms = converted.as_ref().unwrap_or(gradient);
                            match (work, compensates) {
                                (Ty::F32, false) => sums.add::<f32, false>(locator, windows, terms),
                                (Ty::F32, true) => sums.add::<f32, true>(locator, windows, terms),
                                (_, false) => sums.add::<f64, false>(locator, windows, terms),
                                (_, true) => sums.add::<f64, true>(locator, windows, terms),
                            }
                        });
                        self.output.assign(
                            machine,
                            &Strided { ptr, ty: work, strides },
                            &ranges,
                            adds,
                        );
                    }
                }
            });
        });
    }
}

fn for_each_batch(
    windows: &[Range<usize>],
    order: &[usize],
    mut visit: impl FnMut(&[Range<usize>]),
) {
    if volume(windows) > 0 {
        let batches = Boxes { whole: windows, extents: &inner_box(windows, order, BATCH), order };
        (0..batches.len()).for_each(|index| visit(&batches.nth(index)));
    }
}

/// The gradients of the sources that have the `len` numbers from `first`.
#[derive(Clone, Copy)]
struct Sums {
    ptr: Ptr,
    first: isize,
    len: usize,
}

impl Sums {
    /// Adds the terms whose maxima are here. If it `COMPENSATES`, what each sum has lost to rounding is
    /// kept after the sums, and made up for by the next term.
    ///
    /// # Safety
    /// The windows and their terms must be readable `T`s, and there be `len` sums, or twice that.
    unsafe fn add<T: Lane, const COMPENSATES: bool>(
        self,
        locator: &mut Locator<'_>,
        windows: &[Range<usize>],
        terms: &Strided,
    ) {
        let Self { ptr, first, len } = self;
        // SAFETY: the caller's contract, and the place is checked.
        unsafe {
            locator.for_each(windows, terms, move |term, number| {
                let place = number.wrapping_sub(first) as usize;
                if place >= len {
                    return;
                }
                let (sum, lost) = (ptr.element::<T>(place), ptr.element::<T>(len + place));
                let (before, mut term) = (sum.read::<T>(), term.read::<T>());
                if COMPENSATES {
                    term = T::apply(Op::Add, term, lost.read());
                    let added = T::apply(Op::Sub, T::apply(Op::Add, before, term), before);
                    let error = T::apply(Op::Sub, term, added);
                    lost.write(if error.to_f64().is_finite() { error } else { T::zeroed() });
                }
                sum.write(T::apply(Op::Add, before, term));
            });
        }
    }
}
