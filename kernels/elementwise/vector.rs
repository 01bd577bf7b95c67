//! The vector loops that compute each output element from the inputs at the same place.

use super::arithmetic::Binary;
use crate::kernels::simd::{Element, Lane, Simd, Vector, WIDEST, prefetch_target};
use crate::kernels::{Axis, Ptr, Stores};

/// The three innermost loops of a nest, which is what one kernel call covers.
#[derive(Clone, Copy, Debug)]
pub struct Grid<const N: usize> {
    pub axes: [Axis<N>; 3],
    /// The bytes in an element, for the kernel that has no type.
    pub cell: usize,
    pub stores: Stores,
}

impl<const N: usize> Grid<N> {
    #[inline(always)]
    pub const fn new(axes: [Axis<N>; 3]) -> Self {
        Self { axes, cell: 0, stores: Stores::Plain }
    }

    /// Visits the start of each row.
    #[inline(always)]
    pub fn for_each_row(&self, ptrs: [Ptr; N], mut visit: impl FnMut([Ptr; N])) {
        let [planes, rows, _] = self.axes;
        for plane in 0..planes.len {
            let mut row = planes.step(ptrs, plane);
            for _ in 0..rows.len {
                visit(row);
                row = rows.step(row, 1);
            }
        }
    }

    #[inline(always)]
    pub fn for_each_element(&self, ptrs: [Ptr; N], mut visit: impl FnMut([Ptr; N])) {
        let columns = self.axes[2];
        self.for_each_row(
            ptrs,
            #[inline(always)]
            |mut ptrs| {
                for _ in 0..columns.len {
                    visit(ptrs);
                    ptrs = columns.step(ptrs, 1);
                }
            },
        );
    }
}

/// Rows of this many vectors gain more from aligned stores than one extra vector costs.
const VECTORS_WORTH_ALIGNING: usize = 12;

/// Writes `len` elements of type `T`, a vector of `W`s at a time.
///
/// The two ends overlap the middle. They are computed first and stored last, so `value` may read the
/// row that is being written, unless it is streamed.
///
/// # Safety
/// The row must be writable and hold at least one vector. If it is streamed, a fence must follow.
#[cfg_attr(optimised, inline(always))]
pub unsafe fn write_row<S: Simd, W: Lane, T: Element>(
    row: Ptr,
    len: usize,
    stores: Stores,
    value: impl Fn(usize) -> Vector<S, W>,
) {
    let (lanes, size) = (S::lanes::<W>(), size_of::<T>());
    let last = len - lanes;
    let (head, tail) = (value(0), value(last));
    let mut index = lanes;
    // SAFETY: no index passes `last`, and streaming stores are checked to be aligned.
    unsafe {
        if len >= VECTORS_WORTH_ALIGNING * lanes {
            index = row.gap_to(lanes * size) / size;
            if const { T::ID == W::ID } && stores == Stores::Streamed && row.gap_to(size) == 0 {
                // Nothing may touch streamed bytes before the fence, so the ends go first.
                if index > 0 {
                    head.store(row);
                }
                if !(len - index).is_multiple_of(lanes) {
                    tail.store(row.element::<T>(last));
                }
                while index <= last {
                    value(index).stream(row.element::<T>(index));
                    index += lanes;
                }
                return;
            }
            while index + 3 * lanes <= last {
                let values = [
                    value(index),
                    value(index + lanes),
                    value(index + 2 * lanes),
                    value(index + 3 * lanes),
                ];
                if stores == Stores::Prefetched {
                    for line in 0..(4 * lanes * size).div_ceil(WIDEST) {
                        prefetch_target(row.element::<T>(index).element::<u8>(line * WIDEST));
                    }
                }
                for vector in values {
                    vector.store_as::<T>(row.element::<T>(index));
                    index += lanes;
                }
            }
        }
        while index < last {
            if stores == Stores::Prefetched {
                prefetch_target(row.element::<T>(index));
            }
            value(index).store_as::<T>(row.element::<T>(index));
            index += lanes;
        }
        tail.store_as::<T>(row.element::<T>(last));
        head.store_as::<T>(row);
    }
}

/// One `T` in every lane, as a `W`.
///
/// # Safety
/// A `T` must be readable at `from`.
#[inline(always)]
pub unsafe fn splat_as<S: Simd, T: Element, W: Lane>(simd: S, from: Ptr) -> Vector<S, W> {
    // SAFETY: the caller's contract, and `copies` holds as many `T`s as any vector has lanes.
    unsafe {
        let copies = [from.read::<T>(); 64];
        Vector::load_as::<T>(simd, Ptr::new(&copies))
    }
}

/// Converts `I`s to `O`s by way of `W`. If they are one type, it repeats an `I` along each row.
///
/// # Safety
/// The grid must be valid for its operands. On a vector tier the output's rows must be contiguous
/// and hold a vector of `W`s, and the input's be contiguous, or broadcast if the types are one.
#[inline(always)]
pub unsafe fn convert<S: Simd, I: Element, W: Lane, O: Element>(
    simd: S,
    ptrs: [Ptr; 2],
    grid: &Grid<2>,
) {
    let Grid { axes: [.., columns], stores, .. } = *grid;
    grid.for_each_row(
        ptrs,
        // SAFETY: the caller's contract.
        #[inline(always)]
        |[to, from]| unsafe {
            if const { S::BYTES == 0 } {
                for column in 0..columns.len {
                    let [to, from] = columns.step([to, from], column);
                    Vector::<S, W>::load_as::<I>(simd, from).store_as::<O>(to);
                }
            } else if const { I::ID == O::ID } {
                let repeated = splat_as::<S, I, W>(simd, from);
                write_row::<S, W, O>(
                    to,
                    columns.len,
                    stores,
                    #[inline(always)]
                    |_| repeated,
                );
            } else {
                write_row::<S, W, O>(
                    to,
                    columns.len,
                    stores,
                    #[inline(always)]
                    |index| Vector::load_as::<I>(simd, from.element::<I>(index)),
                );
            }
        },
    );
}

/// Applies `B` to `T`s, working in `W`.
///
/// # Safety
/// The grid must be valid for its operands, and an input be either the output or apart from it. On a
/// vector tier, rows must hold a vector of `W`s and be contiguous, but for one input's that may be
/// broadcast.
#[inline(always)]
pub unsafe fn binary<S: Simd, B: Binary<W>, T: Element, W: Lane>(
    simd: S,
    ptrs: [Ptr; 3],
    grid: &Grid<3>,
) {
    // SAFETY: the caller's contract.
    unsafe {
        match grid.axes[2].strides {
            [_, 0, _] if const { S::BYTES > 0 } => {
                binary_rows::<S, B, T, W, true, false>(simd, ptrs, grid)
            }
            [_, _, 0] if const { S::BYTES > 0 } => {
                binary_rows::<S, B, T, W, false, true>(simd, ptrs, grid)
            }
            _ => binary_rows::<S, B, T, W, false, false>(simd, ptrs, grid),
        }
    }
}

/// # Safety
/// As [`binary`], with the flags telling which input is broadcast.
#[cfg_attr(optimised, inline(always))]
unsafe fn binary_rows<
    S: Simd,
    B: Binary<W>,
    T: Element,
    W: Lane,
    const ONE_A: bool,
    const ONE_B: bool,
>(
    simd: S,
    ptrs: [Ptr; 3],
    grid: &Grid<3>,
) {
    let Grid { axes: [.., columns], stores, .. } = *grid;
    grid.for_each_row(
        ptrs,
        // SAFETY: the caller's contract.
        #[inline(always)]
        |[to, a, b]| unsafe {
            if const { S::BYTES == 0 } {
                for column in 0..columns.len {
                    let [to, a, b] = columns.step([to, a, b], column);
                    let (a, b) = (Vector::load_as::<T>(simd, a), Vector::load_as::<T>(simd, b));
                    B::apply(a, b).store_as::<T>(to);
                }
                return;
            }
            let one = splat_as::<S, T, W>(simd, if ONE_A { a } else { b });
            write_row::<S, W, T>(
                to,
                columns.len,
                stores,
                #[inline(always)]
                |index| {
                    let a =
                        if ONE_A { one } else { Vector::load_as::<T>(simd, a.element::<T>(index)) };
                    let b =
                        if ONE_B { one } else { Vector::load_as::<T>(simd, b.element::<T>(index)) };
                    B::apply(a, b)
                },
            );
        },
    );
}
