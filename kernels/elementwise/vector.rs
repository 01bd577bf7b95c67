//! The vector loops that compute each output element from the inputs at the same place.

use crate::kernels::simd::{Bitwise, Lane, Op, Scalar, Simd, arithmetic, load_as, store_as};
use crate::kernels::{Axis, Ptr};

/// The three innermost loops of a nest, which is what one kernel call covers.
#[derive(Clone, Copy, Debug)]
pub struct Grid<const N: usize> {
    pub axes: [Axis<N>; 3],
    /// The bytes in an element, for the kernel that has no type.
    pub cell: usize,
    pub stream: bool,
}

impl<const N: usize> Grid<N> {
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
}

/// Rows of this many vectors gain more from aligned stores than one extra vector costs.
const VECTORS_WORTH_ALIGNING: usize = 12;

/// Writes `len` elements of type `T`, a vector of `W`s at a time.
///
/// The two ends overlap the middle. They are computed first and stored last, so `value` may read the
/// row that is being written, unless it is streamed.
///
/// # Safety
/// The row must be writable and hold at least one vector. If `stream`, a fence must follow.
#[cfg_attr(optimised, inline(always))]
pub unsafe fn write_row<S: Simd, W: Lane, T: Lane>(
    simd: S,
    row: Ptr,
    len: usize,
    stream: bool,
    value: impl Fn(usize) -> S::Vector,
) {
    let (lanes, size) = (S::lanes::<W>(), size_of::<T>());
    let last = len - lanes;
    let (head, tail) = (value(0), value(last));
    let mut index = lanes;
    // SAFETY: no index passes `last`, and streaming stores are checked to be aligned.
    unsafe {
        if len >= VECTORS_WORTH_ALIGNING * lanes {
            index = row.gap_to(lanes * size) / size;
            if stream && T::TY == W::TY && row.gap_to(size) == 0 {
                // Nothing may touch streamed bytes before the fence, so the ends go first.
                if index > 0 {
                    simd.store::<T>(row, head);
                }
                if !(len - index).is_multiple_of(lanes) {
                    simd.store::<T>(row.element::<T>(last), tail);
                }
                while index <= last {
                    simd.stream::<T>(row.element::<T>(index), value(index));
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
                for vector in values {
                    store_as::<S, W, T>(simd, row.element::<T>(index), vector);
                    index += lanes;
                }
            }
        }
        while index < last {
            store_as::<S, W, T>(simd, row.element::<T>(index), value(index));
            index += lanes;
        }
        store_as::<S, W, T>(simd, row.element::<T>(last), tail);
        store_as::<S, W, T>(simd, row, head);
    }
}

/// One `T` in every lane, as a `W`.
///
/// # Safety
/// A `T` must be readable at `from`.
#[inline(always)]
pub unsafe fn splat_as<S: Simd, T: Lane, W: Lane>(simd: S, from: Ptr) -> S::Vector {
    // SAFETY: the caller's contract, and `copies` holds as many `T`s as any vector has lanes.
    unsafe {
        let copies = [from.read::<T>(); 64];
        load_as::<S, T, W>(simd, Ptr::new(&copies))
    }
}

/// Converts `I`s to `O`s by way of `W`. If they are one type, it repeats an `I` along each row.
///
/// # Safety
/// The grid must be valid for its operands. On a vector tier the output's rows must be contiguous
/// and hold a vector of `W`s, and the input's be contiguous, or broadcast if the types are one.
#[inline(always)]
pub unsafe fn convert<S: Simd, I: Lane, W: Lane, O: Lane>(simd: S, ptrs: [Ptr; 2], grid: &Grid<2>) {
    let Grid { axes: [.., columns], stream, .. } = *grid;
    grid.for_each_row(
        ptrs,
        // SAFETY: the caller's contract.
        #[inline(always)]
        |[to, from]| unsafe {
            if const { S::BYTES == 0 } {
                for column in 0..columns.len {
                    let [to, from] = columns.step([to, from], column);
                    store_as::<S, W, O>(simd, to, load_as::<S, I, W>(simd, from));
                }
            } else if const { I::TY as u8 == O::TY as u8 } {
                let repeated = splat_as::<S, I, W>(simd, from);
                write_row::<S, W, O>(
                    simd,
                    to,
                    columns.len,
                    stream,
                    #[inline(always)]
                    |_| repeated,
                );
            } else {
                write_row::<S, W, O>(
                    simd,
                    to,
                    columns.len,
                    stream,
                    #[inline(always)]
                    |index| load_as::<S, I, W>(simd, from.element::<I>(index)),
                );
            }
        },
    );
}

/// Applies `OP` to `T`s, working in `W`.
///
/// # Safety
/// The grid must be valid for its operands, and an input be either the output or apart from it. On a
/// vector tier, rows must hold a vector of `W`s and be contiguous, but for one input's that may be
/// broadcast.
#[inline(always)]
pub unsafe fn binary<S: Simd, const OP: u8, T: Lane, W: Lane>(
    simd: S,
    ptrs: [Ptr; 3],
    grid: &Grid<3>,
) {
    // SAFETY: the caller's contract.
    unsafe {
        // No tier can divide 64-bit integers.
        if const { OP == Op::Div as u8 && !T::TY.is_float() && size_of::<T>() == 8 } {
            return binary_rows::<Scalar, OP, T, W, false, false>(Scalar, ptrs, grid);
        }
        match grid.axes[2].strides {
            [_, 0, _] if const { S::BYTES > 0 } => {
                binary_rows::<S, OP, T, W, true, false>(simd, ptrs, grid)
            }
            [_, _, 0] if const { S::BYTES > 0 } => {
                binary_rows::<S, OP, T, W, false, true>(simd, ptrs, grid)
            }
            _ => binary_rows::<S, OP, T, W, false, false>(simd, ptrs, grid),
        }
    }
}

/// # Safety
/// As [`binary`], with the flags telling which input is broadcast.
#[cfg_attr(optimised, inline(always))]
unsafe fn binary_rows<
    S: Simd,
    const OP: u8,
    T: Lane,
    W: Lane,
    const ONE_A: bool,
    const ONE_B: bool,
>(
    simd: S,
    ptrs: [Ptr; 3],
    grid: &Grid<3>,
) {
    let (Grid { axes: [.., columns], stream, .. }, op) = (*grid, const { Op::from_code(OP) });
    grid.for_each_row(
        ptrs,
        // SAFETY: the caller's contract.
        #[inline(always)]
        |[to, a, b]| unsafe {
            if const { S::BYTES == 0 } {
                for column in 0..columns.len {
                    let [to, a, b] = columns.step([to, a, b], column);
                    let (a, b) = (load_as::<S, T, W>(simd, a), load_as::<S, T, W>(simd, b));
                    store_as::<S, W, T>(simd, to, arithmetic::<S, T, W>(simd, op, a, b));
                }
                return;
            }
            let one = splat_as::<S, T, W>(simd, if ONE_A { a } else { b });
            write_row::<S, W, T>(
                simd,
                to,
                columns.len,
                stream,
                #[inline(always)]
                |index| {
                    let a =
                        if ONE_A { one } else { load_as::<S, T, W>(simd, a.element::<T>(index)) };
                    let b =
                        if ONE_B { one } else { load_as::<S, T, W>(simd, b.element::<T>(index)) };
                    arithmetic::<S, T, W>(simd, op, a, b)
                },
            );
        },
    );
}

/// Moves approximate quotients of integers so that rounding them to nearest gives another rounding
/// of the exact ones.
#[derive(Clone, Copy, Debug)]
pub struct Nudge {
    /// Adding and subtracting this snaps a quotient to a grid, which makes wholes and halves exact.
    pub snap: f64,
    pub upward: f64,
    pub outward: f64,
}

impl Nudge {
    #[inline(always)]
    pub fn apply<S: Simd, W: Lane>(self, simd: S, value: S::Vector) -> S::Vector {
        let (snap, upward) = (W::from_f64(self.snap), W::from_f64(self.upward));
        let value = simd.apply::<W>(Op::Add, value, simd.splat(snap));
        let value = simd.apply::<W>(Op::Sub, value, simd.splat(snap));
        let sign = simd.bitwise(Bitwise::And, value, simd.splat(W::from_f64(-0.0)));
        let outward = simd.bitwise(Bitwise::Xor, sign, simd.splat(W::from_f64(self.outward)));
        simd.apply::<W>(Op::Add, value, simd.apply::<W>(Op::Add, outward, simd.splat(upward)))
    }
}

/// Nudges a row of floats in place.
///
/// # Safety
/// The row must be readable and writable, and hold at least one vector.
#[inline(always)]
pub unsafe fn nudge<S: Simd, W: Lane>(simd: S, [row]: [Ptr; 1], &(len, by): &(usize, Nudge)) {
    // SAFETY: the caller's contract.
    unsafe {
        write_row::<S, W, W>(
            simd,
            row,
            len,
            false,
            #[inline(always)]
            |index| by.apply::<S, W>(simd, simd.load::<W>(row.element::<W>(index))),
        );
    }
}
