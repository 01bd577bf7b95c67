//! The kernels that fold a formula's values into totals.
//!
//! Where the folded axis is the innermost, the lanes run *along* it, and are folded at the end. Otherwise they run
//! *across* it, and each has a total of its own.

use core::marker::PhantomData;

use super::MapKernel;
use super::map::{Entries, suits_vectors};
use crate::kernels::DType;
use crate::kernels::loops::fold::Fold;
use crate::kernels::loops::formula::{Applied, Broadcast, Formula, by_broadcast};
use crate::kernels::loops::{
    Axis, Grid, KernelCall, KernelLoop, Machine, Nest, Row, SIDES, Stores, write_row,
};
use crate::kernels::simd::{
    DetectedTier, Element, Lane, Ptr, Scalar, Simd, Vector, WIDEST, keep_rolled,
};

/// The most terms that are added one after another.
pub const CHAIN: usize = 32;

/// The longest axis that one call may fold, along it and across it, within the bound for sums.
pub const LONGEST_ALONG: usize = 4096;
pub const LONGEST_ACROSS: usize = CHAIN * CHAIN;

/// Along a row, so many `f32`s are added to the total with one rounding.
pub const TERMS_PER_STEP: usize = 4 * WIDEST / size_of::<f32>();

/// A fold of a formula, on certain dtypes. Its nests have the totals, and then room for the inputs.
#[derive(Debug)]
pub struct FoldKernel {
    pub(super) along: Entries,
    pub(super) across: Entries,
    pub(super) inputs: &'static [DType],
    /// Makes one total of two.
    pub(super) combine: &'static MapKernel,
    /// The total of no terms.
    pub(super) identity: f64,
}

impl FoldKernel {
    /// The folded axes are those on which the totals stand still.
    pub(super) fn calls(&self, machine: Machine<'_>, mut nest: Nest<SIDES>) -> KernelLoop<SIDES> {
        let (mut columns, size) = (nest.pop(), self.inputs[0].working().size());
        let is_along = columns.len > 1 && columns.strides[0] == 0;
        if is_along {
            columns = first_part(&mut nest, columns, LONGEST_ALONG);
        } else {
            let rows = nest.axes.iter().rposition(|axis| axis.strides[0] == 0);
            let rows = rows.map_or(Axis::UNIT, |rows| nest.axes.remove(rows));
            let rows = first_part(&mut nest, rows, LONGEST_ACROSS);
            nest.axes.push(rows);
        }
        nest.axes.push(columns);
        let suit = suits_vectors(self.inputs, &columns.strides)
            && if is_along {
                columns.len * size >= WIDEST
            } else {
                columns.strides[0] == self.combine.output.size() as isize
            };
        let tier =
            if suit { machine.tier.fitting(columns.len * size) } else { DetectedTier::SCALAR };
        let entry = if is_along { self.along } else { self.across }[tier.get() as usize];
        KernelLoop { call: KernelCall::new(machine, &mut nest, entry, 0), outer: nest }
    }
}

/// Axes of a block may have merged into one that is too long to fold. The loop over its equal parts then joins the nest.
#[inline(never)]
fn first_part(nest: &mut Nest<SIDES>, axis: Axis<SIDES>, longest: usize) -> Axis<SIDES> {
    let mut parts = axis.len.div_ceil(longest);
    while parts > 1 && !axis.len.is_multiple_of(parts) {
        parts += 1;
    }
    let len = axis.len / parts;
    nest.push(parts, axis.strides.map(|stride| stride.wrapping_mul(len as isize)));
    Axis { len, ..axis }
}

/// Folds each row of the grid into its total. The first input holds `T`s.
///
/// # Safety
/// The grid must be valid, with initialised totals that are apart from the inputs. On a vector tier the rows must
/// fill a cache line, and suit a [map](crate::kernels::loops::formula::map).
#[inline(always)]
pub unsafe fn along<S: Simd, R: Fold<W>, F: Formula<W>, W: Lane, T: Element>(
    simd: S,
    ptrs: [Ptr; SIDES],
    grid: &Grid<SIDES>,
) {
    // SAFETY: the contracts are the same, and what is known comes from the strides.
    unsafe { by_broadcast!(fold_rows::<S, F, W, R, T>(simd, ptrs, grid), grid.axes[2].strides) }
}

/// # Safety
/// As [`along`], and the inputs must be broadcast as `KNOWN` says.
#[inline(always)]
unsafe fn fold_rows<
    S: Simd,
    F: Formula<W>,
    W: Lane,
    R: Fold<W>,
    T: Element,
    const KNOWN: Broadcast,
>(
    simd: S,
    ptrs: [Ptr; SIDES],
    grid: &Grid<SIDES>,
) {
    let Axis { len, strides } = grid.axes[2];
    grid.for_each_row(
        ptrs,
        // SAFETY: the row is one of the grid's, and each way keeps within its length.
        #[inline(always)]
        |ptrs| unsafe {
            let terms = Applied::<F, W, T, W, W, KNOWN>::new::<S, SIDES>(&ptrs, &strides);
            let total = fold_row::<S, R, W>(simd, &terms, len);
            R::two(total, Vector::load(Scalar, ptrs[0])).store(ptrs[0]);
        },
    );
}

/// # Safety
/// The terms must be computable up to `len`, and on a vector tier fill a line.
#[inline(always)]
pub(super) unsafe fn fold_row<S: Simd, R: Fold<W>, W: Lane>(
    simd: S,
    terms: &impl Row<W>,
    len: usize,
) -> Vector<Scalar, W> {
    // SAFETY: the contracts are the same.
    unsafe {
        if const { S::BYTES == 0 } {
            fold_by_lanes::<R, W>(terms, len)
        } else {
            fold_lanes::<_, R, W>(fold_lines::<_, R, W>(simd.line(), terms, len, 0))
        }
    }
}

/// Folds a row's cache lines into one, of which this gives a vector from lane `first` on. That order is the same on
/// every tier.
///
/// # Safety
/// The terms must be computable up to `len`, and fill a line. The vector must lie within a line.
#[inline(always)]
unsafe fn fold_lines<S: Simd, R: Fold<W>, W: Lane>(
    simd: S,
    terms: &impl Row<W>,
    len: usize,
    first: usize,
) -> Vector<S, W> {
    static LATER: [[u8; WIDEST]; 2] = [[0; WIDEST], [u8::MAX; WIDEST]];
    let (line, mut total, mut done) = (WIDEST / W::SIZE, Vector::splat(simd, R::identity()), 0);
    // SAFETY: no line reaches past `len`, and the mask is a part of `LATER`.
    unsafe {
        while done < len / (4 * line) * (4 * line) {
            let index = done + first;

            let three = R::three(
                terms.at(simd, index),
                terms.at(simd, index + line),
                terms.at(simd, index + 2 * line),
            );
            total = R::three(three, terms.at(simd, index + 3 * line), total);
            done += 4 * line;
            keep_rolled();
        }
        while done < len / line * line {
            total = R::two(terms.at(simd, done + first), total);
            done += line;
            keep_rolled();
        }
        if done == len {
            return total;
        }
        // The last line overlaps the one before, and counts only its new lanes.
        let last = terms.at(simd, len - line + first);
        let is_new = Vector::load(simd, Ptr::new(&LATER).element::<W>(len - done + first));
        R::two(if R::IS_IDEMPOTENT { last } else { last & is_new }, total)
    }
}

/// Each round folds the upper half of a line onto the lower.
#[inline(always)]
fn fold_lanes<S: Simd, R: Fold<W>, W: Lane>(mut line: Vector<S, W>) -> Vector<Scalar, W> {
    // One test here is cheaper than one in each round.
    if const { R::TESTS_FOR_NAN && W::IS_FLOAT } && line.is_nan().first().is_some() {
        return Vector::splat(Scalar, W::from_word(-1));
    }
    macro_rules! rounds {
        ($($bytes:literal),+) => {$(if const { $bytes >= W::SIZE } {
            let upper = line.shifted_down($bytes);
            line = if const { R::IS_IDEMPOTENT } { line.max(upper) } else { R::two(line, upper) };
        })+};
    }
    rounds!(32, 16, 8, 4, 2, 1);
    Vector::splat(Scalar, line.first_lane())
}

/// The scalar tier's way to the same bits. A row that fills no line is folded in order.
///
/// # Safety
/// The terms must be computable up to `len`.
#[inline(always)]
unsafe fn fold_by_lanes<R: Fold<W>, W: Lane>(terms: &impl Row<W>, len: usize) -> Vector<Scalar, W> {
    let (line, mut lanes) = (WIDEST / W::SIZE, [Vector::splat(Scalar, R::identity()); WIDEST]);
    if len < line || !W::IS_FLOAT {
        for index in 0..len {
            // SAFETY: the index is below `len`.
            lanes[0] = R::two(unsafe { terms.at(Scalar, index) }, lanes[0]);
            keep_rolled();
        }
        return lanes[0];
    }
    for (first, lane) in lanes[..line].iter_mut().enumerate() {
        // SAFETY: the terms fill a line, of which this is a lane.
        *lane = unsafe { fold_lines::<Scalar, R, W>(Scalar, terms, len, first) };
    }
    for half in (0..line.ilog2()).rev().map(|round| 1 << round) {
        (0..half).for_each(|lane| lanes[lane] = R::two(lanes[lane], lanes[lane + half]));
    }
    lanes[0]
}

/// The totals of a plane's columns, with its rows folded in.
struct Columns<R, F, T, const KNOWN: Broadcast> {
    ptrs: [Ptr; SIDES],
    rows: Axis<SIDES>,
    strides: [isize; SIDES],
    fold: PhantomData<(R, F, T)>,
}

impl<R: Fold<W>, F: Formula<W>, W: Lane, T: Element, const KNOWN: Broadcast> Row<W>
    for Columns<R, F, T, KNOWN>
{
    // Each sum of floats waits for the last.
    const NEEDS_GROUPS: bool = W::IS_FLOAT;
    #[cfg_attr(optimised, inline(always))]
    unsafe fn at<S: Simd>(&self, simd: S, index: usize) -> Vector<S, W> {
        let (mut ptrs, mut left) = (self.ptrs, self.rows.len);
        // SAFETY: the caller lends these columns of the totals, and of every row.
        unsafe {
            let mut total = Vector::splat(simd, R::identity());
            while left > 0 {
                let (mut chain, stop) =
                    (Vector::splat(simd, R::identity()), left.saturating_sub(CHAIN));
                while left > stop {
                    chain = R::two(
                        Applied::<F, W, T, W, W, KNOWN>::new::<S, SIDES>(&ptrs, &self.strides)
                            .at(simd, index),
                        chain,
                    );
                    (ptrs, left) = (self.rows.step(ptrs, 1), left - 1);
                    keep_rolled();
                }
                total = R::two(chain, total);
            }
            // The earlier blocks' total comes last, so that each block rounds it once.
            R::two(total, Vector::load(simd, self.ptrs[0].step(index, self.strides[0])))
        }
    }
}

/// Folds the rows of each plane into a row of totals.
///
/// # Safety
/// The grid must be valid, with initialised totals that are apart from the inputs. On a vector tier the totals'
/// rows must be contiguous and hold a vector, and the inputs' suit a [map](crate::kernels::loops::formula::map).
#[inline(always)]
pub unsafe fn across<S: Simd, R: Fold<W>, F: Formula<W>, W: Lane, T: Element>(
    simd: S,
    ptrs: [Ptr; SIDES],
    grid: &Grid<SIDES>,
) {
    // SAFETY: the contracts are the same, and what is known comes from the strides.
    unsafe { by_broadcast!(fold_columns::<S, F, W, R, T>(simd, ptrs, grid), grid.axes[2].strides) }
}

/// # Safety
/// As [`across`], and the inputs must be broadcast as `KNOWN` says.
#[inline(always)]
unsafe fn fold_columns<
    S: Simd,
    F: Formula<W>,
    W: Lane,
    R: Fold<W>,
    T: Element,
    const KNOWN: Broadcast,
>(
    simd: S,
    ptrs: [Ptr; SIDES],
    grid: &Grid<SIDES>,
) {
    let [planes, rows, Axis { len, strides }] = grid.axes;
    for plane in 0..planes.len {
        let ptrs = planes.step(ptrs, plane);
        let totals = Columns::<R, F, T, KNOWN> { ptrs, rows, strides, fold: PhantomData };
        // SAFETY: the plane is one of the grid's, and only the scalar tier is given strided rows.
        unsafe {
            if const { S::BYTES > 0 } {
                write_row::<S, W, W, _>(simd, ptrs[0], len, Stores::Plain, &totals);
            } else {
                (0..len).for_each(|column| {
                    totals.at(simd, column).store(ptrs[0].step(column, strides[0]))
                });
            }
        }
    }
}
