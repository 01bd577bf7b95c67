//! Filling an output from runs of an input, and summing gradients back along them.

use core::ops::Range;

use super::assemble::{FILL_BYTES, MAX_PARTS, Part, assemble};
use super::reduce::Fold;
use super::runs::{Line, Run, for_each_piece, is_constant, output_loops, reduction_loops};
use super::shuffle::Shuffle;
use super::simd::Ty;
use super::strided::{Boxes, Strided, copy_or_add, in_order, inner_box, volume};
use super::{Buffer, Machine, Ptr};

/// The bytes of gradient that are finished at a time, borders and all, while they are in the cache.
const GRADIENT_BOX_BYTES: usize = 256 << 10;

/// The same, for sums that are wider than the gradient, and so are made in a buffer.
const BUFFER_BYTES: usize = 128 << 10;

/// The most pieces that may add to one sum in turn, within the accuracy promised.
const LONGEST_CHAIN: usize = 64;

pub struct Padding<'a> {
    pub output: Strided,
    pub source: Strided,
    /// The box of the output to compute.
    pub ranges: &'a [Range<usize>],
    /// The line of each axis that is not plain.
    pub line: &'a (dyn Fn(usize) -> Option<&'a dyn Line> + Sync),
}

impl Padding<'_> {
    /// Copies the one source of each output, or writes `fill` (the bits of an element) if it has none.
    ///
    /// # Safety
    /// The box must be writable, and every source of its runs be readable and apart from it. If the
    /// machine streams, a fence must follow.
    pub unsafe fn forward(&self, machine: Machine<'_>, fill: u64) {
        let (order, size) = (self.output.order(), self.output.ty.size());
        let pattern = [self.output.ty.pattern(fill); FILL_BYTES / 8];
        let fill = Strided::constant(Ptr::new(&pattern), self.output.ty, order.len());
        let [output, source] =
            [&self.output, &self.source].map(|tensor| in_order(&tensor.strides, &order));
        let line = |place: usize| (self.line)(order[place]);
        machine.share_box(&in_order(self.ranges, &order), &|machine, ranges| {
            let split = row_start(machine, &line, ranges, size);
            let part = |outer: &[Run], inner: &[Run]| {
                let is_fill = is_constant(outer) || is_constant(inner);
                let (ptr, source) =
                    if is_fill { (fill.ptr, &fill.strides) } else { (self.source.ptr, &source) };
                Part {
                    ptrs: [self.output.ptr, ptr],
                    rows: output_loops(outer, [&output, source]),
                    row: output_loops(inner, [&output[split..], &source[split..]]),
                    tensors: [0, 1 + usize::from(is_fill)],
                    fill: is_fill.then_some(pattern[0]),
                }
            };
            for_each_piece(&line, &ranges[..split], &mut |outer| {
                let inner_line = |place| line(split + place).filter(|_| !is_constant(outer));
                // SAFETY: the caller's contract, and pieces do not overlap.
                unsafe {
                    assemble(machine, [self.output.ty, self.source.ty], &mut |each| {
                        for_each_piece(&inner_line, &ranges[split..], &mut |inner| {
                            each(part(outer, inner))
                        });
                    });
                }
            });
        });
    }

    /// Sums the sources of each output. Both tensors have one float type.
    ///
    /// # Safety
    /// As [`Self::forward`]. If it `adds`, the box must be initialised.
    pub unsafe fn backward(&self, machine: Machine<'_>, adds: bool) {
        let (ty, order) = (self.output.ty, self.output.order());
        let overlaps = |axis: usize| {
            let mut overlaps = 1;
            if let Some(line) = (self.line)(axis) {
                line.runs(self.ranges[axis].clone(), &mut |run| overlaps += usize::from(run.adds));
            }
            overlaps
        };
        let chain = (0..order.len()).map(overlaps).fold(1, usize::saturating_mul);
        let work = if ty == Ty::F32 && chain > LONGEST_CHAIN { Ty::F64 } else { ty.working() };
        if chain == 1 {
            // SAFETY: the caller's contract.
            return unsafe {
                self.sum_pieces(machine, &self.output, self.ranges, adds, &mut || ())
            };
        }
        let bytes = match chain {
            ..=LONGEST_CHAIN if work == ty => GRADIENT_BOX_BYTES,
            ..=LONGEST_CHAIN => BUFFER_BYTES,
            _ => BUFFER_BYTES / 2,
        };
        let extents = inner_box(self.ranges, &order, bytes / work.size());
        let boxes = Boxes { whole: self.ranges, extents: &extents, order: &order };
        machine.share(boxes.len(), &|machine, share| {
            let mut buffer = Buffer::<BUFFER_BYTES>::UNINIT;
            for ranges in share.map(|index| boxes.nth(index)) {
                // SAFETY: the caller's contract; the boxes do not overlap, and each fits its buffer.
                unsafe {
                    if bytes == GRADIENT_BOX_BYTES {
                        self.sum_pieces(machine.cached(), &self.output, &ranges, adds, &mut || ());
                    } else {
                        let sums = self.sum_in_buffer(
                            machine.cached(),
                            buffer.ptr(),
                            work,
                            &ranges,
                            chain,
                        );
                        self.output.assign(machine, &sums, &ranges, adds);
                    }
                }
            }
        });
    }

    /// A long chain of pieces is cut into short ones, whose sums are kept in the buffer's second half.
    ///
    /// # Safety
    /// As [`Self::backward`]. The buffer must have room for the box, twice if the chain is long.
    unsafe fn sum_in_buffer(
        &self,
        machine: Machine<'_>,
        buffer: Ptr,
        work: Ty,
        ranges: &[Range<usize>],
        chain: usize,
    ) -> Strided {
        let (order, bytes) = (self.output.order(), volume(ranges) * work.size());
        let second = buffer.offset(bytes as isize);
        let [totals, recent] =
            [buffer, second].map(|first| Strided::dense(first, work, ranges, &order));
        // SAFETY: the caller's contract.
        unsafe {
            if chain <= LONGEST_CHAIN {
                self.sum_pieces(machine, &totals, ranges, false, &mut || ());
                return totals;
            }
            buffer.cast::<u8>().write_bytes(0, 2 * bytes);
            let mut pieces = 0;
            self.sum_pieces(machine, &recent, ranges, true, &mut || {
                pieces += 1;
                if pieces % chain.isqrt() == 0 {
                    totals.assign(machine, &recent, ranges, true);
                    second.cast::<u8>().write_bytes(0, bytes);
                }
            });
            totals.assign(machine, &recent, ranges, true);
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
        let types = [sums.ty, self.source.ty];
        for_each_piece(self.line, ranges, &mut |piece| {
            let adds = adds || piece.iter().any(|run| run.adds);
            // SAFETY: the caller's contract, and the pieces that add come after the one that writes.
            unsafe {
                if is_constant(piece) {
                    if !adds {
                        sums.fill(machine, piece, 0);
                    }
                } else if piece.iter().all(|run| run.taps == 1) {
                    copy_or_add(machine, output_loops(piece, strides), types, ptrs, adds);
                } else {
                    let nest = reduction_loops(piece, strides);
                    Fold::sum(sums.ty, adds).of_tensor(machine, nest, types[1], ptrs);
                }
            }
            after_each();
        });
    }
}

/// Where the axes of a row begin: at the innermost line, or at an outer one if whole planes are small
/// enough to shuffle.
fn row_start<'a>(
    machine: Machine<'_>,
    line: &dyn Fn(usize) -> Option<&'a dyn Line>,
    ranges: &[Range<usize>],
    size: usize,
) -> usize {
    let (mut start, mut parts, mut bytes) = (None, 1, size);
    for (place, range) in ranges.iter().enumerate().rev() {
        bytes *= range.len();
        let Some(line) = line(place) else { continue };
        let (mut copies, mut fills) = (0, 0);
        line.runs(range.clone(), &mut |run| {
            *if run.taps == 0 { &mut fills } else { &mut copies } += 1
        });
        parts = parts * copies + fills;
        if start.is_some() && (parts > MAX_PARTS || !Shuffle::pays_for_rows_of(machine, bytes)) {
            break;
        }
        start = Some(place);
    }
    start.unwrap_or(0)
}
