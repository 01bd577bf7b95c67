//! One pass over a box: each piece's table of taps, and the loops to vectorise and unroll.

use core::iter::once;
use core::mem::MaybeUninit;
use core::ops::Range;

use super::lookahead::Lookahead;
use super::route::{Group, RowAxes};
use super::row::{Program, Row, RowTable};
use super::vector::{Combine, Ends, Taps, Walk, unrolled};
use super::{Pooling, argmax, stencil};
use crate::kernels::runs::{Run, for_each_piece, is_constant, output_loops};
use crate::kernels::simd::{SECTION, Ty};
use crate::kernels::strided::Strided;
use crate::kernels::{Axis, Isa, Machine, Nest, PerAxis, Ptr, entries};

/// The most taps that one pass combines.
pub const MAX_TAPS: usize = 1024;

/// The rows that each step of a stencil goes down before the next does. If they come from main memory,
/// short blocks keep the fetching steady.
const BLOCK_BYTES: usize = 16 << 10;
const FAR_BLOCK_BYTES: usize = 4 << 10;

pub struct Pass<'a> {
    pub pooling: &'a Pooling<'a>,
    pub isa: Isa,
    pub combine: Combine,
    pub work: Ty,
    pub ends: Ends,
    /// The axes that it pools.
    pub group: Group,
    /// The rows, if the group has their axis and a table should pool it.
    pub rows: Option<RowAxes>,
    /// What each axis counts for in a tap's number, for [`Combine::ArgMax`].
    pub numbering: &'a [isize],
    pub target: &'a Strided,
    pub source: &'a Strided,
    pub lookaheads: &'a [Lookahead; 2],
}

impl Pass<'_> {
    /// # Safety
    /// The box must be valid in the target, its field on the group's axes be in the source and not
    /// empty, and the two apart. Rows must be contiguous in both, and `table` must have served no other kind of row.
    /// Their axis aside, a window may have [`MAX_TAPS`] taps.
    pub unsafe fn run(&self, ranges: &[Range<usize>], table: &mut RowTable<'_>) {
        let Self { pooling, isa, work, combine, .. } = *self;
        let Some((rows, windows)) =
            self.rows.and_then(|rows| Some((rows, pooling.windows[rows.axis]?)))
        else {
            // SAFETY: the caller's contract.
            return unsafe { self.run_pieces(ranges, self.group, None) };
        };
        let numbering = self.numbering.get(rows.axis).copied().unwrap_or(0);
        let sizes = [self.target, self.source].map(|tensor| tensor.ty.size());
        let row = Row { windows, cell: rows.cell, isa, work, sizes, combine, numbering };
        // SAFETY: the caller's contract.
        table.programs(&row, ranges[rows.axis].clone(), &mut |program| unsafe {
            self.run_pieces(ranges, self.group & !(1 << rows.axis), Some(program));
        });
    }

    /// # Safety
    /// As [`Self::run`]. If there is a program, it stands for the axes of the rows.
    unsafe fn run_pieces(&self, ranges: &[Range<usize>], group: Group, row: Option<Program>) {
        let Self { target, source, .. } = *self;
        let (mut offsets, mut operands) = (TapTable::EMPTY, TapTable::EMPTY);
        let line = |axis: usize| self.pooling.line(axis).filter(|_| group >> axis & 1 == 1);
        for_each_piece(&line, ranges, &mut |piece| {
            if is_constant(piece) {
                let empty = match self.combine {
                    Combine::ArgMax => target.ty.pattern(argmax::no_tap(target.ty)),
                    _ => target.ty.pattern_of(self.ends.empty),
                };
                // SAFETY: the caller's contract.
                return unsafe { target.fill(Machine::new(self.isa, 0).cached(), piece, empty) };
            }
            let offsets = offsets.fill(piece, 0isize, |offset, axis, run, tap| {
                offset + (tap * run.tap_step as usize) as isize * source.strides[axis]
            });
            let taps = Taps {
                walks: [Walk { axis: Axis::UNIT, unit: 1 }; 3],
                gap: [0; 2],
                lookaheads: Ptr::new(self.lookaheads),
                count: offsets.len(),
                offsets: Ptr::new(offsets.as_ptr()),
                operands: self.operands(&mut operands, piece, group),
                divisor: piece.iter().map(|run| run.divisor as f64).product(),
                ends: self.ends,
                row,
            };
            let mut starts = PerAxis::from_slice(piece);
            if let Some(rows) = self.rows {
                starts[rows.axis] = Run::plain(0..1);
                (0..piece.len())
                    .filter(|axis| rows.cell_axes >> axis & 1 == 1)
                    .for_each(|axis| starts[axis].len = 1);
            }
            let mut outputs = output_loops(&starts, [&target.strides, &source.strides]);
            outputs.follow(0);
            // SAFETY: the caller's contract.
            unsafe {
                match row {
                    Some(program) => self.run_rows(outputs, taps, program),
                    None => self.run_vectors(outputs, taps),
                }
            }
        });
    }

    /// Lists the weights or the numbers of a piece's taps, if they have any.
    fn operands(&self, table: &mut TapTable<f64>, piece: &[Run], group: Group) -> Ptr {
        let (pooling, work) = (self.pooling, self.work);
        let pooled = |axis: usize| pooling.windows[axis].filter(|_| group >> axis & 1 == 1);
        let source = |run: &Run, tap: usize| run.source + tap * run.tap_step as usize;
        let values = match self.combine {
            Combine::Sum | Combine::Max => return Ptr::NULL,

            Combine::Weighted => table.fill(piece, 1.0, |divisor, axis, run, tap| {
                divisor
                    * pooled(axis).map_or(1, |axis| axis.source_divisor(source(run, tap))) as f64
            }),
            Combine::ArgMax => table.fill(piece, 0.0, |number, axis, run, tap| {
                let place = |axis: &dyn super::Windows| {
                    axis.geometry().place_in_window(run.first, source(run, tap))
                };
                number + (pooled(axis).map_or(0, place) * self.numbering[axis]) as f64
            }),
        };
        for word in bytemuck::cast_slice_mut::<f64, u64>(values) {
            *word = match self.combine {
                Combine::Weighted => work.pattern_of(1.0 / f64::from_bits(*word)),
                _ => work.pattern(f64::from_bits(*word) as i64 as u64),
            };
        }
        Ptr::new(values.as_ptr())
    }

    /// Puts the lanes along the innermost loop, or uses one lane if that loop is not contiguous.
    ///
    /// # Safety
    /// The outputs and their taps must be valid.
    unsafe fn run_vectors(&self, mut outputs: Nest<2>, taps: Taps) {
        let (inner, work) = (outputs.innermost(), self.work.size());
        let sizes = [self.target, self.source].map(|tensor| tensor.ty.size() as isize);
        let isa =
            if inner.strides == sizes { self.isa.fitting(inner.len * work) } else { Isa::SCALAR };
        if isa == Isa::SCALAR
            && inner.len * work < SECTION
            && let Some(longest) =
                (0..outputs.axes.len()).max_by_key(|&axis| outputs.axes[axis].len)
        {
            outputs.axes[longest..].rotate_left(1);
        }
        // SAFETY: the caller's contract, and the tier fits the innermost loop.
        unsafe { self.call(isa, outputs, taps, isa.lanes(work)) }
    }

    /// # Safety
    /// The rows and their taps must be valid.
    unsafe fn run_rows(&self, mut rows: Nest<2>, mut taps: Taps, program: Program) {
        let Self { isa, combine, .. } = *self;
        let is_small = isa.moves_lanes()
            && self.source.ty == Ty::F32
            && entries::has_stencil(combine)
            && stencil::suits(&taps);
        // SAFETY: the caller's contract, and the repeats of a step still run in order.
        unsafe {
            if is_small {
                let is_far = self.lookaheads.iter().any(Lookahead::is_active);
                let bytes = if is_far { FAR_BLOCK_BYTES } else { BLOCK_BYTES };
                (taps.walks, taps.gap) = blocks_of_rows(&mut rows, bytes);
                let entry = entries::stencil(isa, combine);
                return rows
                    .for_each([self.target.ptr, self.source.ptr], |ptrs| entry(ptrs, &taps));
            }
            if rows.axes.iter().any(|axis| axis.len >= unrolled(isa.lanes(1)) - 2) {
                return self.call(isa, rows, taps, 1);
            }
            // With too few rows to unroll, the repeats of each step are unrolled instead.
            for mut step in (0..program.steps).map(|index| program.step(index)) {
                let mut places = rows.clone();
                places.push(core::mem::replace(&mut step.repeats, 1), step.advance);
                let steps = [step];
                self.call(isa, places, Taps { row: Some(program.with_steps(&steps)), ..taps }, 1);
            }
        }
    }

    /// # Safety
    /// The places and their taps must be valid, and the innermost loop have at least `lanes` steps.
    unsafe fn call(&self, isa: Isa, mut places: Nest<2>, mut taps: Taps, lanes: usize) {
        (taps.walks, taps.gap) = walks(&mut places, lanes, unrolled(isa.lanes(1)));
        let entry = entries::taps(isa, (self.combine, self.source.ty, self.work));
        // SAFETY: the caller's contract, and no step reaches past the end of its walk.
        places.for_each([self.target.ptr, self.source.ptr], |ptrs| unsafe { entry(ptrs, &taps) });
    }
}

/// Takes three loops from `places`: the innermost, which moves by `lanes`, and the one that repeats the
/// least work if it is unrolled. Also returns the gap between the unrolled `vectors`.
fn walks(places: &mut Nest<2>, lanes: usize, vectors: usize) -> ([Walk; 3], [isize; 2]) {
    let gap = |walk: Walk| walk.unit.min((walk.axis.len - walk.unit) / (vectors - 1));
    let widened = |walk: Walk| walk.unit + (vectors - 1) * gap(walk);
    let columns = Walk { axis: places.pop(), unit: lanes };
    // In eighths, so that among near-equals the innermost wins.
    let cost = |walk: Walk| {
        8 * vectors as u64 * walk.axis.len.div_ceil(widened(walk)) as u64
            / walk.axis.len.div_ceil(walk.unit) as u64
    };
    let outer = places.axes.iter().rev().map(|&axis| Walk { axis, unit: 1 });
    let best = once(columns).chain(outer).enumerate().min_by_key(|&(_, walk)| cost(walk));
    let depth = best.map_or(0, |best| best.0);
    let rows = Walk { axis: places.pop(), unit: 1 };
    let planes = match depth {
        3.. => places.axes.remove(places.axes.len() + 1 - depth),
        _ => places.pop(),
    };
    let mut walks = [Walk { axis: planes, unit: 1 }, rows, columns];
    let walk = &mut walks[2 - depth.min(2)];
    let bytes = walk.axis.strides.map(|stride| stride * gap(*walk) as isize);
    walk.unit = widened(*walk);
    (walks, bytes)
}

/// Takes three loops from `rows`, one of which moves by about `bytes` of rows. Also returns the gap between
/// those. It is the innermost, unless that is short and the next one's rows are near one another.
fn blocks_of_rows(rows: &mut Nest<2>, bytes: usize) -> ([Walk; 3], [isize; 2]) {
    let mut walks = [(); 3].map(|()| Walk { axis: rows.pop(), unit: 1 });
    let gap =
        |walk: &Walk| walk.axis.strides[0].unsigned_abs().max(walk.axis.strides[1].unsigned_abs());
    let most = |walk: &Walk| (bytes / gap(walk).max(1)).clamp(1, walk.axis.len);
    let chosen = usize::from(walks[0].axis.len < 8 && most(&walks[1]) > 2 * walks[0].axis.len);
    let (len, strides) = (walks[chosen].axis.len, walks[chosen].axis.strides);
    walks[chosen].unit = len.div_ceil(len.div_ceil(most(&walks[chosen])));
    walks.reverse();
    (walks, strides)
}

/// A value for each tap of a window, in row-major order.
struct TapTable<T>([MaybeUninit<T>; MAX_TAPS]);

impl<T: Copy> TapTable<T> {
    const EMPTY: Self = Self([MaybeUninit::uninit(); MAX_TAPS]);

    /// A tap's value starts as `first`, and `extend(value, axis, run, tap)` adds each axis's part.
    #[inline]
    fn fill(
        &mut self,
        piece: &[Run],
        first: T,
        extend: impl Fn(T, usize, &Run, usize) -> T,
    ) -> &mut [T] {
        let mut len = 1;
        self.0[0].write(first);
        for (axis, run) in piece.iter().enumerate() {
            for outer in (0..len).rev() {
                // SAFETY: the first `len` values are written, and those up to `outer` unchanged.
                let value = unsafe { self.0[outer].assume_init() };
                for (tap, slot) in self.0[outer * run.taps..][..run.taps].iter_mut().enumerate() {
                    slot.write(extend(value, axis, run, tap));
                }
            }
            len *= run.taps;
        }
        // SAFETY: the first `len` values are written.
        unsafe { core::slice::from_raw_parts_mut(self.0.as_mut_ptr().cast(), len) }
    }
}
