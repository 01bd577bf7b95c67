//! The folds that find the first element of a row that equals a given value or is the greatest, or else is NaN.
//!
//! Their operands are `i64` totals, the elements, the value, and the elements' positions. The last is no memory: its
//! addresses are the positions.

#![cfg_attr(not(feature = "reduce"), allow(dead_code))]

use core::{marker::PhantomData, mem::MaybeUninit};

use super::fold::fold_row;
use super::formulas::Flipped;
use crate::kernels::loops::fold::Max;
use crate::kernels::loops::formula::{Applied, Formula, MAX_ARITY, UNKNOWN, USUAL_INPUTS};
use crate::kernels::loops::{Axis, Grid, Row, SIDES, starts};
use crate::kernels::simd::{Integer, Lane, Mask, Ptr, Scalar, Simd, Vector, keep_rolled};

const POSITIONS: usize = 3;

#[inline(always)]
fn matches<S: Simd, W: Lane>(x: Vector<S, W>, wanted: Vector<S, W>) -> Mask<S, W> {
    if const { W::IS_FLOAT } { x.equals(wanted) | x.is_nan() } else { x.equals(wanted) }
}

/// # Safety
/// `total` must hold an `i64`.
#[inline(always)]
unsafe fn offer(total: Ptr, found: i64) {
    // SAFETY: the caller lends the total.
    unsafe { total.write(total.read::<i64>().min(found)) }
}

/// Searches each row of the grid.
///
/// # Safety
/// As [`super::fold::along`].
#[inline(always)]
#[expect(
    clippy::extra_unused_type_parameters,
    reason = "it is built with the arguments of `across`"
)]
pub unsafe fn along<S: Simd, W: Lane, U>(simd: S, ptrs: [Ptr; SIDES], grid: &Grid<SIDES>) {
    let Axis { len, strides: [_, stride, _, step, ..] } = grid.axes[2];
    grid.for_each_row(
        ptrs,
        // SAFETY: the row is one of the grid's. On a vector tier it is contiguous and holds a line.
        #[inline(always)]
        |[total, row, wanted, positions, ..]| unsafe {
            let (position, wanted) =
                (|index: usize| positions.step(index, step).position(), wanted.read::<W>());
            if total.read::<i64>() < position(0).min(position(len - 1)) as i64 {
                return;
            }
            if let Some(index) = find(simd, (row, stride, len), wanted, step > 0) {
                offer(total, position(index) as i64);
            }
        },
    );
}

/// The first match in a row, or else the last.
///
/// # Safety
/// The row's `len` elements must be readable, and on a vector tier be contiguous and fill a line.
#[inline(always)]
unsafe fn find<S: Simd, W: Lane>(
    simd: S,
    (row, stride, len): (Ptr, isize, usize),
    wanted: W,
    is_first: bool,
) -> Option<usize> {
    if const { S::BYTES > 0 } && is_first {
        for start in starts(len, S::Line::lanes::<W>()) {
            // SAFETY: the line lies within the row.
            let line = unsafe { Vector::<_, W>::load(simd.line(), row.element::<W>(start)) };
            if let Some(lane) = matches(line, Vector::splat(simd.line(), wanted)).first() {
                return Some(start + lane);
            }
        }
        return None;
    }
    let is_match = |&index: &usize| {
        // SAFETY: the index is below `len`.
        let element = unsafe { Vector::load(Scalar, row.step(index, stride)) };
        matches(element, Vector::splat(Scalar, wanted)).first().is_some()
    };
    if is_first { (0..len).find(is_match) } else { (0..len).rfind(is_match) }
}

/// It is least for the first of the greatest values, or of the NaNs. The position must fit 32 bits.
#[inline(always)]
fn key(value: f32, position: isize) -> i64 {
    let size = if value.is_nan() { i32::MAX } else { value.abs().to_bits() as i32 };
    (i64::from(if value < 0.0 { size } else { -size }) << 32) + position as i64
}

/// Finds the least [`key`] of each row, whose elements are first flipped by a mask in the value's place. Only a row
/// with a new greatest is searched, so a long one that comes in parts is read about once.
///
/// # Safety
/// As [`along`], and the mask must be broadcast.
#[inline(always)]
pub unsafe fn keys_along<S: Simd>(simd: S, ptrs: [Ptr; SIDES], grid: &Grid<SIDES>) {
    let Axis { len, strides: strides @ [_, stride, _, step, ..] } = grid.axes[2];
    grid.for_each_row(
        ptrs,
        // SAFETY: the row is one of the grid's. On a vector tier it is contiguous and holds a line.
        #[inline(always)]
        |ptrs @ [total, row, mask, positions, ..]| unsafe {
            let terms = Applied::<Flipped<f32>, f32, f32, f32, f32, USUAL_INPUTS>::new::<S, SIDES>(
                &ptrs, &strides,
            );
            let greatest = fold_row::<S, Max, f32>(simd, &terms, len);
            let key = |index: usize| key(greatest.lane(0), positions.step(index, step).position());
            if key(0).min(key(len - 1)) < total.read::<i64>() {
                let wanted = (greatest ^ mask.read::<f32>()).lane(0);
                offer(total, key(find(simd, (row, stride, len), wanted, step > 0).unwrap_or(0)));
            }
        },
    );
}

/// As [`keys_along`], for the last block of a row, which may have just one element.
///
/// # Safety
/// As [`across`].
#[inline(always)]
pub unsafe fn keys_across<S: Simd>(_: S, ptrs: [Ptr; SIDES], grid: &Grid<SIDES>) {
    // SAFETY: each element has its total and its mask.
    grid.for_each_element(ptrs, |[total, element, mask, position, ..]| unsafe {
        let value = f32::from_bits(element.read::<u32>() ^ mask.read::<u32>());
        offer(total, key(value, position.position()));
    });
}

/// All ones where lanes that hold the bits of `W`s match.
struct Matching<W>(PhantomData<W>);

impl<W: Lane, U: Lane> Formula<U> for Matching<W> {
    const ARITY: usize = 2;

    #[inline(always)]
    fn apply<S: Simd>([x, wanted, ..]: [Vector<S, U>; MAX_ARITY]) -> Vector<S, U> {
        matches(x.cast::<W>(), wanted.cast()).expand().cast()
    }
}

/// Searches the columns of each plane. `U` is the unsigned integer as wide as `W`.
///
/// # Safety
/// As [`super::fold::across`].
#[inline(always)]
pub unsafe fn across<S: Simd, W: Lane, U: Integer>(
    simd: S,
    ptrs: [Ptr; SIDES],
    grid: &Grid<SIDES>,
) {
    let [planes, rows, columns] = grid.axes;
    for plane in 0..planes.len {
        // The narrowest lanes can number this many rows.
        for first in (0..rows.len).step_by(u8::MAX.into()) {
            let (ptrs, some) = (
                rows.step(planes.step(ptrs, plane), first),
                Axis { len: (rows.len - first).min(u8::MAX.into()), ..rows },
            );
            // SAFETY: these are some of the grid's rows, which hold a vector of the tier that is chosen.
            unsafe {
                match columns.len >= S::Group::lanes::<U>() {
                    true => search_columns::<_, _, W, U>(simd.group(), simd, ptrs, some, columns),
                    false => search_columns::<_, _, W, U>(simd, simd, ptrs, some, columns),
                }
            }
        }
    }
}

/// # Safety
/// As [`across`], for one plane of at most 255 rows that hold a vector.
#[inline(always)]
unsafe fn search_columns<S: Simd, Single: Simd, W: Lane, U: Integer>(
    simd: S,
    single: Single,
    ptrs: [Ptr; SIDES],
    rows: Axis<SIDES>,
    columns: Axis<SIDES>,
) {
    // The rows are taken from the last position to the first, so that the match with the highest number wins.
    let (ptrs, rows) = match rows.strides[POSITIONS] > 0 {
        true => (
            rows.step(ptrs, rows.len - 1),
            Axis { strides: rows.strides.map(isize::wrapping_neg), ..rows },
        ),
        false => (ptrs, rows),
    };
    for start in starts(columns.len, S::lanes::<U>()) {
        let (mut row, mut number, mut best) =
            (ptrs, Vector::splat(simd, U::zero()), Vector::splat(simd, U::zero()));
        // SAFETY: the vector lies within each row, and within the totals.
        unsafe {
            for _ in 0..rows.len {
                let matched = Applied::<Matching<W>, U, U, U, U, UNKNOWN>::new::<S, SIDES>(
                    &row,
                    &columns.strides,
                )
                .at(simd, start);
                number = number + U::one();
                (best, row) = (best.max(matched & number), rows.step(row, 1));
                keep_rolled();
            }
            let mut numbers = MaybeUninit::new(best);
            offer_rows::<_, U>(
                single,
                Ptr::new(numbers.as_mut_ptr()),
                S::lanes::<U>(),
                columns.step(ptrs, start),
                [rows, columns],
            );
        }
    }
}

/// Offers to each of `count` totals the position in the row with some number, from 1. A number of 0 offers none.
///
/// # Safety
/// The numbers must be readable, and the totals valid. They must fill whole vectors, and be contiguous on a vector tier.
#[inline(always)]
unsafe fn offer_rows<S: Simd, U: Integer>(
    simd: S,
    numbers: Ptr,
    count: usize,
    ptrs: [Ptr; SIDES],
    [rows, columns]: [Axis<SIDES>; 2],
) {
    let step = rows.strides[POSITIONS] as i64;
    for lane in (0..count).step_by(S::lanes::<i64>()) {
        let total = ptrs[0].step(lane, columns.strides[0]);
        // SAFETY: these lanes are among the numbers and the totals.
        unsafe {
            let (number, least) = (
                Vector::<S, i64>::load_as::<U>(simd, numbers.element::<U>(lane)),
                Vector::<S, i64>::load(simd, total),
            );
            let position = number * step + (ptrs[POSITIONS].position() as i64).wrapping_sub(step);
            // The compiler would store with a mask, which is slow on AMD's CPUs.
            number.is_zero().select(least, position.min(least)).store(total.opaque());
        }
        keep_rolled();
    }
}
