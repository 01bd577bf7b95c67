//! Filling an output from runs of an input.

use core::ops::Range;

use super::assemble::{FILL_BYTES, MAX_PARTS, Part, assemble};
use super::shuffle::Shuffle;
use crate::kernels::loops::runs::{Line, Run, for_each_piece, is_constant, output_loops};
use crate::kernels::loops::{Machine, Nest, Strided, in_order};
use crate::kernels::simd::Ptr;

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
        let (order, size) = (self.output.order(), self.output.dtype.size());
        let pattern = [self.output.dtype.pattern(fill); FILL_BYTES / 8];
        let fill = Strided::constant(Ptr::new(&pattern), self.output.dtype, order.len());
        let [output, source] =
            [&self.output, &self.source].map(|tensor| in_order(&tensor.strides, &order));
        let line = |place: usize| (self.line)(order[place]);
        machine.share_box(&in_order(self.ranges, &order), &|machine, ranges| {
            let split = row_start(machine, &line, ranges, size);
            let part = |rows: &Nest<2>, is_fill: bool, inner: &[Run]| {
                let (ptr, source) =
                    if is_fill { (fill.ptr, &fill.strides) } else { (self.source.ptr, &source) };
                let mut rows = rows.clone();
                if is_fill {
                    rows.origin[1] = 0;
                    rows.axes.iter_mut().for_each(|axis| axis.strides[1] = 0);
                }
                Part {
                    ptrs: [self.output.ptr, ptr],
                    rows,
                    row: output_loops(inner, [&output[split..], &source[split..]]),
                    tensors: [0, 1 + usize::from(is_fill)],
                    fill: is_fill.then_some(pattern[0]),
                }
            };
            for_each_piece(&line, &ranges[..split], &mut |outer| {
                let mut rows = output_loops(outer, [&output, &source]);
                rows.merge();
                let inner_line = |place| line(split + place).filter(|_| !is_constant(outer));
                // SAFETY: the caller's contract, and pieces do not overlap.
                unsafe {
                    assemble(machine, [self.output.dtype, self.source.dtype], &mut |each| {
                        for_each_piece(&inner_line, &ranges[split..], &mut |inner| {
                            each(&mut part(&rows, is_constant(outer) || is_constant(inner), inner))
                        });
                    });
                }
            });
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
