//! Where each window's first maximum is, and sending gradients there.

use core::ops::Range;

use super::piece::{Kernel, MAX_TAPS, TapTable};
use super::route::LANES;
use super::{Combine, Pooling, WindowsOf, exact};
use crate::kernels::runs::{Run, for_each_piece, is_constant, output_loops, tap_loops};
use crate::kernels::simd::{Lane, Op, Ty};
use crate::kernels::strided::{Boxes, Ranges, Strided, inner_box, volume};
use crate::kernels::{Buffer, Machine, PerAxis, Ptr, entries};

/// The most windows that are located at once, and the bytes that a value for each takes.
const BATCH: usize = 2048;
const BATCH_BYTES: usize = BATCH * size_of::<u64>();

/// The bytes of sums in one box of the input's gradient.
const SUMS_BYTES: usize = 32 << 10;

/// The most gradients that may be added one after another, within the accuracy promised.
const LONGEST_F32_CHAIN: usize = 128;
const LONGEST_F64_CHAIN: usize = 512;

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
        machine.share(boxes.len(), &|machine, share| {
            // SAFETY: the caller's contract, and the boxes do not overlap.
            share.for_each(|index| unsafe {
                self.locate(machine, &self.output, &boxes.nth(index), numbering)
            });
        });
    }

    /// As [`Self::indices`], into `numbers`, for a box of at most [`BATCH`] windows.
    ///
    /// # Safety
    /// The box must be writable in `numbers`, and its field be readable.
    unsafe fn locate(
        &self,
        machine: Machine<'_>,
        numbers: &Strided,
        ranges: &[Range<usize>],
        numbering: &[isize],
    ) {
        let (source, work) = (&self.source, self.source.ty.working());
        let (mut winners, mut table) = (Buffer::<BATCH_BYTES>::UNINIT, TapTable::EMPTY);
        let ptrs = [numbers.ptr, source.ptr, Ptr::NULL];
        // SAFETY: the caller's contract, and the kernel writes one tap's number for each window.
        for_each_piece(&|axis| self.line(axis), ranges, &mut |piece: &[Run]| unsafe {
            let mut outputs = output_loops(piece, [&numbers.strides, &source.strides, numbering]);
            outputs.follow(0);
            if is_constant(piece) {
                return outputs.for_each_element(ptrs, |[to, ..]| to.write(-1i64));
            }
            let taps = tap_loops(piece, [&source.strides, numbering]);
            if taps.elements() > MAX_TAPS || !entries::has_taps((Combine::ArgMax, source.ty, work))
            {
                return outputs.for_each_element(ptrs, |[to, from, number]| {
                    to.write(
                        exact::first_maximum(source.ty, &taps, [from, number])[1].position() as i64
                    );
                });
            }
            let (mut finding, mut numbering_loops) = (outputs.select([0, 1]), outputs);
            finding.make_dense(0, work.size(), false);
            numbering_loops.make_dense(1, work.size(), false);
            numbering_loops.merge();
            let (combine, types, source_strides) =
                (Combine::ArgMax, [work, source.ty], &source.strides);
            let kernel = Kernel {
                combine,
                types,
                piece,
                source_strides,
                weights: Ptr::NULL,
                divides_exactly: false,
            };
            kernel.run(machine.isa, finding, [winners.ptr(), source.ptr]);
            let offsets = table.offsets(piece, numbering);
            numbering_loops.for_each_element(
                [numbers.ptr, winners.ptr(), Ptr::NULL],
                |[to, winner, first]| {
                    let tap = if work == Ty::F32 {
                        winner.read::<u32>() as usize
                    } else {
                        winner.read::<u64>() as usize
                    };
                    to.write(first.offset(offsets[tap]).position() as i64);
                },
            );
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
        let backward = Pooling {
            output: self.output.clone(),
            source: gradient.clone(),
            ranges: self.ranges,
            windows: reaching,
        };
        let chain =
            backward.geometries().fold(1usize, |chain, axis| chain.saturating_mul(axis.taps));
        let work = if self.output.ty == Ty::F32 && chain > LONGEST_F32_CHAIN {
            Ty::F64
        } else {
            self.output.ty.working()
        };
        let compensates = work == Ty::F64 && chain > LONGEST_F64_CHAIN;
        let order = backward.order();
        // Taking few of the inner channels leaves room for many rows, so that fewer windows are shared.
        let mut wanted = Ranges::from(self.ranges);
        if let Some(&inner) = order.last().filter(|&&axis| self.geometry(axis).is_none()) {
            wanted[inner].end = wanted[inner].end.min(4 * LANES);
        }
        let extents =
            inner_box(&wanted, &order, SUMS_BYTES / work.size() / (1 + usize::from(compensates)));
        let boxes = Boxes { whole: self.ranges, extents: &extents, order: &order };
        machine.share(boxes.len(), &|machine, share| {
            let (mut sums, mut batch) = (Buffer::<SUMS_BYTES>::UNINIT, Batch::EMPTY);
            for ranges in share.map(|index| boxes.nth(index)) {
                // Numbered within its whole planes, a box is one range of numbers.
                let plane = |(axis, range): (usize, &Range<usize>)| {
                    self.geometry(axis).map_or(range, |_| &self.ranges[axis]).clone()
                };
                let planes: Ranges = ranges.iter().enumerate().map(plane).collect();
                let numbering = Strided::dense(Ptr::NULL, Ty::U8, &planes, &order).strides;
                let first = ranges
                    .iter()
                    .zip(&numbering)
                    .map(|(range, stride)| range.start as i64 * *stride as i64)
                    .sum();
                let (sums, len) = (sums.ptr(), volume(&ranges));
                let windows = backward.field(&ranges);
                // SAFETY: the caller's contract, and each box and batch fits its buffer.
                unsafe {
                    sums.cast::<u8>()
                        .write_bytes(0, len * work.size() * (1 + usize::from(compensates)));
                    if volume(&windows) > 0 {
                        let extents = inner_box(&windows, &order, BATCH);
                        let batches = Boxes { whole: &windows, extents: &extents, order: &order };
                        for windows in (0..batches.len()).map(|index| batches.nth(index)) {
                            batch.load(
                                machine.cached(),
                                self,
                                gradient,
                                work,
                                windows,
                                &numbering,
                                &order,
                            );
                            match (work, compensates) {
                                (Ty::F32, _) => batch.add_to::<f32, false>(sums, first, len),
                                (_, false) => batch.add_to::<f64, false>(sums, first, len),
                                (_, true) => batch.add_to::<f64, true>(sums, first, len),
                            }
                        }
                    }
                    self.output.assign(
                        machine,
                        &Strided::dense(sums, work, &ranges, &order),
                        &ranges,
                        adds,
                    );
                }
            }
        });
    }
}

/// The number of each window's maximum, and its gradient, for some windows.
struct Batch {
    numbers: Buffer<BATCH_BYTES>,
    gradients: Buffer<BATCH_BYTES>,
    /// A window that is larger than a box serves many boxes, and is located once.
    holds: Option<(Ranges, PerAxis<isize>)>,
}

impl Batch {
    const EMPTY: Self = Self { numbers: Buffer::UNINIT, gradients: Buffer::UNINIT, holds: None };

    /// # Safety
    /// There must be at most [`BATCH`] windows, valid in the source and the gradient.
    #[allow(clippy::too_many_arguments, reason = "they are one caller's locals")]
    unsafe fn load(
        &mut self,
        machine: Machine<'_>,
        pooling: &Pooling<'_>,
        gradient: &Strided,
        work: Ty,
        windows: Ranges,
        numbering: &[isize],
        order: &[usize],
    ) {
        if self.holds.as_ref().is_some_and(|held| held.0 == windows && held.1[..] == *numbering) {
            return;
        }
        // SAFETY: the caller's contract.
        unsafe {
            pooling.locate(
                machine,
                &Strided::dense(self.numbers.ptr(), Ty::I64, &windows, order),
                &windows,
                numbering,
            );
            Strided::dense(self.gradients.ptr(), work, &windows, order)
                .assign(machine, gradient, &windows, false);
        }
        self.holds = Some((windows, numbering.into()));
    }

    /// Adds the gradients whose maxima have the `len` numbers from `first`. If it `COMPENSATES`, what
    /// each sum has lost to rounding is kept after the sums, and made up for by the next term.
    ///
    /// # Safety
    /// The gradients must be `T`s, and `sums` hold `len` of them, or twice that.
    unsafe fn add_to<T: Lane, const COMPENSATES: bool>(
        &mut self,
        sums: Ptr,
        first: i64,
        len: usize,
    ) {
        let count = self.holds.as_ref().map_or(0, |held| volume(&held.0));
        for window in 0..count {
            // SAFETY: `load` wrote both for each window, and the place is checked.
            unsafe {
                let place =
                    (self.numbers.ptr().element::<i64>(window).read::<i64>() - first) as u64;
                if place >= len as u64 {
                    continue;
                }
                let (sum, lost) =
                    (sums.element::<T>(place as usize), sums.element::<T>(len + place as usize));
                let (before, mut term) =
                    (sum.read::<T>(), self.gradients.ptr().element::<T>(window).read());
                if COMPENSATES {
                    term = T::apply(Op::Add, term, lost.read());
                    let error = T::apply(
                        Op::Sub,
                        term,
                        T::apply(Op::Sub, T::apply(Op::Add, before, term), before),
                    );
                    lost.write(if error.to_f64().is_finite() { error } else { T::zeroed() });
                }
                sum.write(T::apply(Op::Add, before, term));
            }
        }
    }
}
