//! The vector loops whose lanes run across neighbouring windows.
//!
//! They differ in how they fill the lanes. All fold the same taps in the same order, so which of them
//! runs never shows in a result. A count of taps that is a constant 0 stands for any count. Loops with constant counts
//! are only given divisors that have a reciprocal.

#![expect(
    clippy::needless_range_loop,
    reason = "an iterator may not be inlined into a tier's code"
)]

use super::divisor;
use super::fold::Fold;
use super::{CHAINS, Loops, for_each_vector};
use crate::kernels::loops::{Axis, Grid};
use crate::kernels::simd::{
    Element, Float, Lane, Ptr, SECTION, Simd, Vector, WIDEST, keep_rolled, opaque, opaque_count,
    prefetch, prefetch_target,
};

/// How many rows use a mask while it is in a register.
const ROWS_PER_MASK: usize = 32;

/// Folds `TAPS` vectors in order, or `count` of them.
#[inline(always)]
fn fold_taps<S: Simd, F: Fold<W>, W: Lane, const TAPS: usize>(
    count: usize,
    tap: impl Fn(usize) -> Vector<S, W>,
) -> Vector<S, W> {
    let mut total = tap(0);
    match TAPS {
        0 => {
            for next in 1..count {
                total = F::two(total, tap(next));
                keep_rolled();
            }
        }
        1 => {}
        2 => total = F::two(total, tap(1)),
        3 => total = F::three(total, tap(1), tap(2)),
        4 => total = F::two(F::three(total, tap(1), tap(2)), tap(3)),
        _ => total = F::three(F::three(total, tap(1), tap(2)), tap(3), tap(4)),
    }
    total
}

/// Folds `OUTER` by `INNER` taps of `T`, in lanes of `W`, which run across neighbouring windows.
///
/// # Safety
/// The grid must be valid for the target, and for the source at every tap. On a vector tier, its rows
/// must be contiguous and hold a vector of `W`s. Only `INNER` = 0 may have no taps.
#[inline(always)]
pub unsafe fn fold_across<
    S: Simd,
    F: Fold<W>,
    T: Element,
    W: Lane,
    const OUTER: usize,
    const INNER: usize,
>(
    simd: S,
    ptrs: [Ptr; 3],
    loops: &Loops,
) {
    let Loops { grid, taps: [outer, inner], .. } = *loops;
    let (factor, divides) = divisor::factor(simd, loops.divisor, INNER == 0);
    let is_empty = INNER == 0 && (inner.len == 0 || outer.len == 0);
    let empty = Vector::splat(simd, F::empty());
    for_each_vector::<S, W>(
        &grid,
        ptrs,
        (W::SIZE, T::SIZE, None),
        // SAFETY: the caller lends these lanes of the target, and of each tap.
        #[inline(always)]
        |[to, from, _]| unsafe {
            if is_empty {
                return empty.store(to);
            }
            if const { S::BYTES > SECTION } {
                prefetch_target(to);
            }
            let total = fold_taps::<S, F, W, INNER>(
                inner.len,
                #[inline(always)]
                |tap| {
                    fold_column::<S, F, T, W, OUTER>(simd, from.step(tap, inner.strides[0]), outer)
                },
            );
            F::scale(total, factor, divides).store(to);
        },
    );
}

/// # Safety
/// A `T` for each lane must be readable at each tap.
#[inline(always)]
unsafe fn fold_column<S: Simd, F: Fold<W>, T: Element, W: Lane, const TAPS: usize>(
    simd: S,
    from: Ptr,
    taps: Axis<2>,
) -> Vector<S, W> {
    fold_taps::<S, F, W, TAPS>(
        taps.len,
        // SAFETY: the caller lends each tap.
        #[inline(always)]
        |tap| unsafe { Vector::load_as::<T>(simd, from.step(tap, taps.strides[0])) },
    )
}

/// As [`fold_across`], for any number of inner taps but none. [`CHAINS`] vectors share the loop over them.
///
/// # Safety
/// As [`fold_across`], on a vector tier, with rows of that many vectors. If it resumes, the target must be initialised.
#[inline(always)]
pub unsafe fn fold_wide<S: Simd, F: Fold<W>, T: Element, W: Lane>(
    simd: S,
    ptrs: [Ptr; 3],
    loops: &Loops,
) {
    let Loops { grid, taps: [_, taps], .. } = *loops;
    let (factor, divides) = divisor::factor(simd, loops.divisor, true);
    let (len, width) = (grid.axes[2].len, CHAINS * S::lanes::<W>());
    let strides = [taps.strides[0], (S::lanes::<W>() * T::SIZE) as isize];
    grid.for_each_row(
        ptrs,
        // SAFETY: no group of vectors passes the end of the row, which the caller lends at each tap.
        #[inline(always)]
        |[to, from, _]| unsafe {
            let (to, from, mut column) = (to.opaque(), from.opaque(), 0);
            loop {
                let (first, mut totals) = (from.element::<T>(column), [factor; CHAINS]);
                let place = |chain: usize| to.element::<W>(column + chain * S::lanes::<W>());
                if opaque(loops).resumes {
                    for chain in 0..CHAINS {
                        totals[chain] = Vector::load(simd, place(chain));
                    }
                } else {
                    for chain in 0..CHAINS {
                        totals[chain] = Vector::load_as::<T>(simd, first.step(chain, strides[1]));
                    }
                }
                fold_chains::<S, F, T, W>(
                    &mut totals,
                    first.offset(strides[0]).opaque(),
                    taps.len - 1,
                    strides,
                );
                for chain in 0..CHAINS {
                    F::scale(totals[chain], factor, divides).store(place(chain));
                }
                if column == len - width {
                    break;
                }
                column = (column + width).min(len - width);
            }
        },
    );
}

/// As [`fold_across`], for the sum of each tap times its `W` in operand 2, which is the same for a whole row. The weights hold all of
/// the divisor.
///
/// # Safety
/// As [`fold_across`], on a vector tier, with rows of [`CHAINS`] vectors and at least one tap. Each tap's weight must be readable.
#[inline(always)]
pub unsafe fn fold_weighted<S: Simd, T: Element, W: Float>(
    simd: S,
    ptrs: [Ptr; 3],
    &Loops { grid, taps: [outer, inner], .. }: &Loops,
) {
    let (len, lanes) = (grid.axes[2].len, S::lanes::<W>());
    let zeros = [Vector::splat(simd, W::additive_identity()); CHAINS];
    grid.for_each_row(
        ptrs,
        // SAFETY: no group of vectors passes the end of the row, which the caller lends at each tap, with a weight.
        #[inline(always)]
        |[to, from, weights]| unsafe {
            // A loop over `starts` takes a few percent longer.
            let mut column = 0;
            loop {
                let (mut totals, mut first) = (zeros, [from.element::<T>(column), weights]);
                for _ in 0..inner.len {
                    let (mut sums, mut tap) = (zeros, first);
                    for _ in 0..outer.len {
                        let weight = Vector::splat(simd, tap[1].read::<W>());
                        for chain in 0..CHAINS {
                            let values =
                                Vector::load_as::<T>(simd, tap[0].element::<T>(chain * lanes));
                            sums[chain] = sums[chain] + values * weight;
                        }
                        tap = outer.step(tap, 1);
                        keep_rolled();
                    }
                    for chain in 0..CHAINS {
                        totals[chain] = totals[chain] + sums[chain];
                    }
                    first = inner.step(first, 1);
                    keep_rolled();
                }
                for chain in 0..CHAINS {
                    totals[chain].store(to.element::<W>(column + chain * lanes));
                }
                if column == len - CHAINS * lanes {
                    break;
                }
                column = (column + CHAINS * lanes).min(len - CHAINS * lanes);
            }
        },
    );
}

/// Folds `count` taps into each of the totals. `strides` has the bytes between taps, and between chains.
///
/// # Safety
/// A `T` for each lane must be readable at each tap of each chain.
#[inline(always)]
pub unsafe fn fold_chains<S: Simd, F: Fold<W>, T: Element, W: Lane>(
    totals: &mut [Vector<S, W>; CHAINS],
    mut from: Ptr,
    count: usize,
    [stride, pitch]: [isize; 2],
) {
    // Unrolled, the scalar conversions of floats would be the largest of the engine's loops.
    let chains = if const { S::BYTES == 0 } { opaque_count(CHAINS) } else { CHAINS };
    let simd = totals[0].simd;
    // SAFETY: the loads are those of the `count` taps.
    unsafe {
        for _ in 0..count / 2 {
            for chain in 0..chains {
                let (first, total) = (from.step(chain, pitch), &mut totals[chain % CHAINS]);
                let second = Vector::load_as::<T>(simd, first.offset(stride));
                *total = F::three(*total, Vector::load_as::<T>(simd, first), second);
                if const { S::BYTES == 0 } {
                    keep_rolled();
                }
            }
            from = from.step(2, stride);
            keep_rolled();
        }
        if count % 2 == 1 {
            for chain in 0..chains {
                let total = &mut totals[chain % CHAINS];
                *total = F::two(*total, Vector::load_as::<T>(simd, from.step(chain, pitch)));
                if const { S::BYTES == 0 } {
                    keep_rolled();
                }
            }
        }
    }
}

/// As [`fold_across`], for windows of neighbouring taps that start at every other source.
///
/// # Safety
/// As [`fold_across`], on a vector tier, but the source's columns are two elements apart. There must
/// be two inner taps or more, one element apart.
#[inline(always)]
pub unsafe fn fold_unzipped<
    S: Simd,
    F: Fold<W>,
    T: Element,
    W: Lane,
    const OUTER: usize,
    const INNER: usize,
>(
    simd: S,
    ptrs: [Ptr; 3],
    loops: &Loops,
) {
    let Loops { grid, taps: [outer, inner], .. } = *loops;
    let (factor, divides) = divisor::factor(simd, loops.divisor, INNER == 0);
    let count = if INNER == 0 { inner.len } else { INNER };
    for_each_vector::<S, W>(
        &grid,
        ptrs,
        (W::SIZE, 2 * T::SIZE, None),
        // SAFETY: each load is of two neighbouring taps of these lanes, so an odd last tap is loaded
        // with the one before it.
        #[inline(always)]
        |[to, from, _]| unsafe {
            let [first, second] = two_taps::<S, F, T, W, OUTER>(simd, from, outer);
            let mut total = F::two(first, second);
            if const { INNER == 0 || INNER > 3 } {
                for pair in 1..count / 2 {
                    let [even, odd] =
                        two_taps::<S, F, T, W, OUTER>(simd, from.element::<T>(2 * pair), outer);
                    total = F::three(total, even, odd);
                    keep_rolled();
                }
            }
            if const { INNER != 2 } && count % 2 == 1 {
                let [_, last] =
                    two_taps::<S, F, T, W, OUTER>(simd, from.element::<T>(count - 2), outer);
                total =
                    if INNER == 3 { F::three(first, second, last) } else { F::two(total, last) };
            }
            let total = if const { holds_pairs::<T, W>() } { total } else { total.sort_unzipped() };
            F::scale(total, factor, divides).store(to);
        },
    );
}

/// Whether a lane is two `T`s, which shifts can part where they lie.
const fn holds_pairs<T: Element, W: Lane>() -> bool {
    T::SIZE == 1 && W::SIZE == 2 && cfg!(target_endian = "little")
}

/// The even and the odd elements from `from` on, each folded over the outer taps.
///
/// # Safety
/// Two `T`s for each lane must be readable at each outer tap.
#[inline(always)]
unsafe fn two_taps<S: Simd, F: Fold<W>, T: Element, W: Lane, const OUTER: usize>(
    simd: S,
    from: Ptr,
    outer: Axis<2>,
) -> [Vector<S, W>; 2] {
    if const { holds_pairs::<T, W>() } {
        let half = core::convert::identity(
            #[inline(always)]
            |unwanted: u32| {
                fold_taps::<S, F, W, OUTER>(
                    outer.len,
                    #[inline(always)]
                    |tap| {
                        // SAFETY: a lane's bytes are those of two `T`s.
                        let pairs = unsafe {
                            Vector::<S, u16>::load(simd, from.step(tap, outer.strides[0]))
                        };
                        match T::IS_UNSIGNED {
                            true => (pairs << unwanted >> 8).cast(),
                            false => (pairs.cast::<i16>() << unwanted >> 8).cast(),
                        }
                    },
                )
            },
        );
        return [half(8), half(0)];
    }
    // SAFETY: the two vectors are the elements that the caller lends.
    unsafe {
        let second =
            fold_column::<S, F, T, W, OUTER>(simd, from.element::<T>(S::lanes::<W>()), outer);
        fold_column::<S, F, T, W, OUTER>(simd, from, outer).unzip_sections(second)
    }
}

/// Folds two windows for each column, and stores them side by side: the gradient of a stride of 2.
/// The first has `taps[0]` of operand 1, and the second `taps[1]` of operand 2.
///
/// # Safety
/// As [`fold_across`], on a vector tier, but the target's columns are two elements apart, and both are
/// written. Each window must have a tap.
#[inline(always)]
pub unsafe fn fold_zipped<S: Simd, F: Fold<W>, T: Element, W: Lane>(
    simd: S,
    ptrs: [Ptr; 3],
    loops: &Loops,
) {
    let Loops { grid, taps, .. } = *loops;
    let (factor, _) = divisor::factor(simd, loops.divisor, false);
    for_each_vector::<S, W>(
        &grid,
        ptrs,
        (2 * W::SIZE, T::SIZE, Some(T::SIZE)),
        // SAFETY: the caller lends these lanes of each tap, and twice as many of the target.
        #[inline(always)]
        |[to, even, odd]| unsafe {
            let even = F::scale(fold_column::<S, F, T, W, 0>(simd, even, taps[0]), factor, false);
            let odd = F::scale(fold_column::<S, F, T, W, 0>(simd, odd, taps[1]), factor, false);
            let [first, second] = even.interleave(odd);
            first.store(to);
            second.store(to.element::<W>(S::lanes::<W>()));
        },
    );
}

/// Folds many short rows as one long one, and leaves out the taps that cross into a neighbour.
///
/// Operand 2 is a table. It has a row of `W`s for each tap, with all bits set where the tap counts, and
/// then a row of the divisors' reciprocals. If `TAPS` is not 0, the middle tap always counts.
///
/// # Safety
/// As [`fold_across`], on a vector tier, and the table must be readable, and the same for each row of
/// the grid. The taps that are left out are read too.
#[inline(always)]
pub unsafe fn fold_masked<S: Simd, F: Fold<W>, T: Element, W: Lane, const TAPS: usize>(
    simd: S,
    ptrs: [Ptr; 3],
    &Loops { grid: Grid { axes: [planes, rows, columns], .. }, taps: [_, taps], .. }: &Loops,
) {
    let (identity, zero) =
        (Vector::splat(simd, F::identity()).cast::<i8>(), Vector::splat(simd, 0i8));
    let count = if TAPS == 0 { taps.len } else { TAPS };
    for first in (0..rows.len).step_by(ROWS_PER_MASK) {
        let grid = Grid::new([Axis::UNIT, planes, columns]);
        for_each_vector::<S, W>(
            &grid,
            rows.step(ptrs, first),
            (W::SIZE, T::SIZE, Some(W::SIZE)),
            // SAFETY: the caller lends these lanes of the target, of each tap and of the table's rows.
            #[inline(always)]
            |[mut to, mut from, table]| unsafe {
                let mask = core::convert::identity(
                    #[inline(always)]
                    |tap: usize| zero.exceeds(Vector::load(simd, table.step(tap, taps.strides[1]))),
                );
                let mut masks = [mask(0); TAPS];
                for tap in 1..TAPS {
                    masks[tap] = mask(tap);
                }
                let factors = Vector::load(simd, table.step(count, taps.strides[1]));
                for _ in first..rows.len.min(first + ROWS_PER_MASK) {
                    let total = fold_taps::<S, F, W, TAPS>(
                        count,
                        #[inline(always)]
                        |tap| {
                            let values =
                                Vector::<S, W>::load_as::<T>(simd, from.step(tap, taps.strides[0]));
                            match TAPS {
                                0 => mask(tap).select(values.cast(), identity).cast(),
                                _ if tap == TAPS / 2 => values,
                                _ => masks[tap].select(values.cast(), identity).cast(),
                            }
                        },
                    );
                    // The hardware would not see that the columns walk along each row.
                    prefetch(to.offset(2 * WIDEST as isize));
                    F::scale(total, factors, false).store(to);
                    (to, from) = (to.offset(rows.strides[0]), from.offset(rows.strides[1]));
                    keep_rolled();
                }
            },
        );
    }
}
