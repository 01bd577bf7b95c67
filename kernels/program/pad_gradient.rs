//! Summing a pad's gradient: the interior's is copied, and each border adds its own.

use core::ops::Range;

use super::copy_or_add;
use crate::kernels::DType;
use crate::kernels::loops::runs::{for_each_piece, is_constant, output_loops, reduction_loops};
use crate::kernels::loops::{Boxes, Buffer, Machine, PerAxis, Ranges, Strided, inner_box, volume};
use crate::kernels::movement::{Padding, copy};
use crate::kernels::simd::Ptr;

/// The gradient that is finished at a time, borders and all, while it is in L2. Boxes choose the width of a
/// sum, so this cannot follow the CPU.
const BOX_BYTES: usize = 256 << 10;

/// The room for sums that are wider than the gradient.
const BUFFER_BYTES: usize = 12 << 10;

/// The most pieces that may add to one sum in turn, within the accuracy promised.
const LONGEST_CHAIN: usize = 64;

/// How the runs of one axis lie over one another.
struct Overlap {
    /// How many pieces the axis makes.
    runs: usize,
    /// The most runs that one output is in. A run that rounds a sum of its own counts for two.
    depth: usize,
    /// The longest range that no run adds to.
    middle: Range<usize>,
}

impl Padding<'_> {
    /// Sums the sources of each output. Both tensors have one float type.
    ///
    /// # Safety
    /// As [`Self::forward`]. If it `adds`, the box must be initialised.
    pub unsafe fn backward(&self, machine: Machine<'_>, adds: bool) {
        if self.product(self.ranges, |overlap| overlap.runs) == 1 {
            // SAFETY: the caller lends the box, and each output is written once.
            return unsafe {
                self.sum_pieces(machine, &self.output, self.ranges, adds, &mut || ())
            };
        }
        let order = self.output.order();
        let extents = inner_box(self.ranges, &order, BOX_BYTES / self.output.dtype.size());
        let boxes = Boxes { whole: self.ranges, extents: &extents, order: &order };
        machine.share(boxes.len(), &|machine, share| {
            // SAFETY: the boxes are parts of the caller's, and do not overlap.
            share.for_each(|index| unsafe {
                self.sum_box(machine.cached(), boxes.nth(index), adds)
            });
        });
    }

    fn overlap(&self, axis: usize, range: &Range<usize>) -> Overlap {
        let mut overlap = Overlap { runs: 1, depth: 1, middle: range.clone() };
        let Some(line) = (self.line)(axis) else { return overlap };
        let each_border = |visit: &mut dyn FnMut(Range<usize>)| {
            line.runs(range.clone(), &mut |run| {
                if run.adds {
                    visit(run.first..run.first + run.len);
                }
            });
        };
        line.runs(range.clone(), &mut |run| overlap.depth = overlap.depth.max(run.taps.min(2)));
        each_border(&mut |border| {
            let mut depth = 1;
            each_border(&mut |other| depth += usize::from(other.contains(&border.start)));
            let Range { start, end } = overlap.middle;
            let (before, after) = (start..border.start.min(end), border.end.max(start)..end);
            overlap.middle = if before.len() > after.len() { before } else { after };
            (overlap.runs, overlap.depth) = (overlap.runs + 1, overlap.depth.max(depth));
        });
        overlap
    }

    fn product(&self, ranges: &[Range<usize>], factor: fn(Overlap) -> usize) -> usize {
        let factors =
            ranges.iter().enumerate().map(|(axis, range)| factor(self.overlap(axis, range)));
        factors.fold(1, usize::saturating_mul)
    }

    /// A half float may round only once, so where it has more than two terms they meet in a buffer.
    ///
    /// # Safety
    /// As [`Self::backward`], for a part of the box that no other thread has.
    unsafe fn sum_box(&self, machine: Machine<'_>, mut ranges: Ranges, adds: bool) {
        let dtype = self.output.dtype;
        let longest = if dtype == dtype.working() { LONGEST_CHAIN } else { 2 - usize::from(adds) };
        // SAFETY: each element of the box is summed by exactly one of these calls.
        unsafe {
            for axis in self.output.order() {
                if self.product(&ranges, |overlap| overlap.depth) <= longest {
                    break;
                }
                let (whole, middle) =
                    (ranges[axis].clone(), self.overlap(axis, &ranges[axis]).middle);
                if 2 * middle.len() > whole.len() && volume(&ranges) * dtype.size() > BUFFER_BYTES {
                    for border in [whole.start..middle.start, middle.end..whole.end] {
                        ranges[axis] = border;
                        self.sum_buffered(machine, &ranges, adds);
                    }
                    ranges[axis] = middle;
                }
            }
            if self.product(&ranges, |overlap| overlap.depth) <= longest {
                self.sum_pieces(machine, &self.output, &ranges, adds, &mut || ());
            } else {
                self.sum_buffered(machine, &ranges, adds);
            }
        }
    }

    /// # Safety
    /// As [`Self::sum_box`], but the box may be empty.
    #[inline(never)]
    unsafe fn sum_buffered(&self, machine: Machine<'_>, ranges: &[Range<usize>], adds: bool) {
        if volume(ranges) == 0 {
            return;
        }
        let (dtype, pieces) = (self.output.dtype, self.product(ranges, |overlap| overlap.runs));
        let work = if dtype == DType::F32 && pieces > LONGEST_CHAIN {
            DType::F64
        } else {
            dtype.working()
        };
        let bytes = if pieces > LONGEST_CHAIN { BUFFER_BYTES / 2 } else { BUFFER_BYTES };
        // The buffer takes the stack that building a shuffle's table would.
        let machine = Machine { builds_tables: false, ..machine };
        let (order, mut buffer) = (self.output.order(), Buffer::<BUFFER_BYTES>::UNINIT);
        let extents = inner_box(ranges, &order, bytes / work.size());
        let boxes = Boxes { whole: ranges, extents: &extents, order: &order };
        for ranges in (0..boxes.len()).map(|index| boxes.nth(index)) {
            // SAFETY: this is a part of the caller's box, and fits the buffer.
            unsafe {
                let sums = self.sum_in_buffer(machine, buffer.ptr(), work, &ranges, pieces);
                assign(machine, &self.output, &sums, &ranges, adds);
            }
        }
    }

    /// A long chain of pieces is cut into short ones, whose sums are kept in the buffer's second half.
    ///
    /// # Safety
    /// As [`Self::backward`]. The buffer must have room for the box, twice if there are many pieces.
    unsafe fn sum_in_buffer(
        &self,
        machine: Machine<'_>,
        buffer: Ptr,
        work: DType,
        ranges: &[Range<usize>],
        pieces: usize,
    ) -> Strided {
        let (order, bytes) = (self.output.order(), volume(ranges) * work.size());
        let second = buffer.offset(bytes as isize);
        let [totals, recent] =
            [buffer, second].map(|first| Strided::dense(first, work, ranges, &order));
        // SAFETY: the caller's contract.
        unsafe {
            if pieces <= LONGEST_CHAIN {
                self.sum_pieces(machine, &totals, ranges, false, &mut || ());
                return totals;
            }
            buffer.cast::<u8>().write_bytes(0, 2 * bytes);
            let mut done = 0;
            self.sum_pieces(machine, &recent, ranges, true, &mut || {
                done += 1;
                if done % pieces.isqrt() == 0 {
                    assign(machine, &totals, &recent, ranges, true);
                    second.cast::<u8>().write_bytes(0, bytes);
                }
            });
            assign(machine, &totals, &recent, ranges, true);
        }
        totals
    }

    /// # Safety
    /// As [`Self::backward`], with `sums` as the output.
    unsafe fn sum_pieces(
        &self,
        machine: Machine<'_>,
        sums: &Strided,
        ranges: &[Range<usize>],
        adds: bool,
        after_each: &mut dyn FnMut(),
    ) {
        let (strides, ptrs) =
            ([&sums.strides[..], &self.source.strides], [sums.ptr, self.source.ptr]);
        let dtypes = [sums.dtype, self.source.dtype];
        for_each_piece(self.line, ranges, &mut |piece| {
            let adds = adds || piece.iter().any(|run| run.adds);
            // SAFETY: the caller's contract, and the pieces that add come after the one that writes.
            unsafe {
                if is_constant(piece) {
                    if !adds {
                        let (zero, still) = (0u64, PerAxis::from_elem(0, piece.len()));
                        let nest = output_loops(piece, [&sums.strides, &still]);
                        copy(machine, nest, [sums.dtype; 2], [sums.ptr, Ptr::new(&zero)]);
                    }
                } else {
                    copy_or_add(machine, reduction_loops(piece, strides), dtypes, ptrs, adds);
                }
            }
            after_each();
        });
    }
}

/// Copies or adds a box of `source` to the same box of `target`.
///
/// # Safety
/// As [`copy_or_add`].
unsafe fn assign(
    machine: Machine<'_>,
    target: &Strided,
    source: &Strided,
    ranges: &[Range<usize>],
    adds: bool,
) {
    let (dtypes, ptrs) = ([target.dtype, source.dtype], [target.ptr, source.ptr]);
    // SAFETY: the nest is the box, which the caller lends on both sides.
    unsafe { copy_or_add(machine, target.loops_with(source, ranges), dtypes, ptrs, adds) }
}
