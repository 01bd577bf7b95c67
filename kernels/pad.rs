//! Filling an output from runs of an input, and summing gradients back along them.

use core::ops::Range;

use super::assemble::{MAX_PARTS, Part, SHORT_PART_BYTES, assemble, in_order};
use super::copy::copy;
use super::reduce::Fold;
use super::runs::{Line, Run, for_each_piece, is_constant, output_loops, reduction_loops};
use super::shuffle::MAX_ROW_BYTES;
use super::simd::{Ty, WIDEST};
use super::strided::{Boxes, Strided, copy_or_add, inner_box};
use super::{BLOCK_BYTES, Buffer, Machine, Ptr};

/// The bytes of gradient that are finished at a time, borders and all, while they are in the cache.
const GRADIENT_BOX_BYTES: usize = 64 << 10;

/// The most pieces that may add to an `f32` one after another, within the accuracy promised.
const LONGEST_F32_CHAIN: usize = 64;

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
        let pattern = [self.output.ty.pattern(fill); WIDEST / 8];
        let fill = Strided::constant(Ptr::new(&pattern), self.output.ty, order.len());
        let [output, source] =
            [&self.output, &self.source].map(|tensor| in_order(&tensor.strides, &order));
        let line = |place: usize| (self.line)(order[place]);
        machine.share_box(&in_order(self.ranges, &order), &|machine, ranges| {
            let split = row_start(&line, ranges, size);
            let part = |outer: &[Run], inner: &[Run]| {
                let is_fill = is_constant(outer) || is_constant(inner);
                let (ptr, source) =
                    if is_fill { (fill.ptr, &fill.strides) } else { (self.source.ptr, &source) };
                Part {
                    ptrs: [self.output.ptr, ptr],
                    rows: output_loops(outer, [&output, source]),
                    row: output_loops(inner, [&output[split..], &source[split..]]),
                    tensors: [0, 1 + usize::from(is_fill)],
                    is_fill,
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
        let work = match (0..order.len()).map(overlaps).fold(1, usize::saturating_mul) {
            // SAFETY: the caller's contract.
            1 => return unsafe { self.sum_pieces(machine, &self.output, self.ranges, adds) },
            chain if ty == Ty::F32 && chain > LONGEST_F32_CHAIN => Ty::F64,
            _ => ty.working(),
        };
        let extents = inner_box(self.ranges, &order, GRADIENT_BOX_BYTES / work.size());
        let boxes = Boxes { whole: self.ranges, extents: &extents, order: &order };
        machine.share(boxes.len(), &|machine, share| {
            let mut buffer = Buffer::<GRADIENT_BOX_BYTES>::UNINIT;
            for ranges in share.map(|index| boxes.nth(index)) {
                // SAFETY: the caller's contract; the boxes do not overlap, and each fits the buffer.
                unsafe {
                    if work == ty {
                        self.sum_pieces(machine.cached(), &self.output, &ranges, adds);
                    } else {
                        let sums = Strided::dense(buffer.ptr(), work, &ranges, &order);
                        self.sum_pieces(machine.cached(), &sums, &ranges, false);
                        self.output.assign(machine, &sums, &ranges, adds);
                    }
                }
            }
        });
    }

    /// # Safety
    /// As [`Self::backward`], with `sums` as the output.
    unsafe fn sum_pieces(
        &self,
        machine: Machine<'_>,
        sums: &Strided,
        ranges: &[Range<usize>],
        adds: bool,
    ) {
        let zero = Strided::constant(Ptr::new(&0u64), sums.ty, ranges.len());
        for_each_piece(self.line, ranges, &mut |piece| {
            let adds = adds || piece.iter().any(|run| run.adds);
            let (strides, ptrs) =
                ([&sums.strides[..], &self.source.strides], [sums.ptr, self.source.ptr]);
            let types = [sums.ty, self.source.ty];
            // SAFETY: the caller's contract, and the pieces that add come after the one that writes.
            unsafe {
                if is_constant(piece) {
                    if !adds {
                        let nest = output_loops(piece, [&sums.strides, &zero.strides]);
                        copy(machine, nest, [sums.ty; 2], [sums.ptr, zero.ptr]);
                    }
                } else if piece.iter().all(|run| run.taps == 1) {
                    copy_or_add(machine, output_loops(piece, strides), types, ptrs, adds);
                } else {
                    Fold::sum(sums.ty, adds).of_tensor(
                        machine,
                        reduction_loops(piece, strides),
                        types[1],
                        ptrs,
                    );
                }
            }
        });
    }
}

/// Where the axes of a row begin: at the innermost line, or at an outer one while rows stay small.
fn row_start<'a>(
    line: &dyn Fn(usize) -> Option<&'a dyn Line>,
    ranges: &[Range<usize>],
    size: usize,
) -> usize {
    let (mut start, mut parts, mut bytes, mut row_bytes) = (0, 1, size, None);
    for (place, range) in ranges.iter().enumerate().rev() {
        bytes *= range.len();
        let Some(line) = line(place) else { continue };
        let (mut copies, mut fills) = (0, 0);
        line.runs(range.clone(), &mut |run| {
            *if run.taps == 0 { &mut fills } else { &mut copies } += 1
        });
        let is_short = row_bytes.is_some_and(|row_bytes| row_bytes < SHORT_PART_BYTES * parts);
        parts = parts * copies + fills;
        // Short rows must stay small enough to shuffle.
        let most_bytes = if is_short { MAX_ROW_BYTES / 2 } else { BLOCK_BYTES / 2 };
        if row_bytes.is_some() && (bytes > most_bytes || parts > MAX_PARTS) {
            break;
        }
        (start, row_bytes) = (place, Some(bytes));
    }
    start
}
