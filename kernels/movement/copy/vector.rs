//! The loops that copy chunks, and fill rows.

use crate::kernels::loops::formula::{Applied, Identity, NO_INPUT};
use crate::kernels::loops::{Axis, Grid, Row, Stores, write_row};
use crate::kernels::simd::{Lane, Ptr, Simd, Vector, keep_rolled, prefetch_bytes};

/// From this length on, the platform's `memcpy` is at least as fast as a vector loop. It may write whole
/// cache lines without reading them first.
const LONG_CHUNK_BYTES: usize = 8 << 10;

/// A copy that has a part of every row.
#[derive(Clone, Copy)]
pub struct Turn {
    pub ptrs: [Ptr; 2],
    /// The loops over planes, its chunks and rows.
    pub grid: Grid<2>,
    /// For each operand, whether to ask for all the lines of the next turn's rows.
    pub prefetches: [bool; 2],
}

pub struct Turns {
    /// Planes and rows have one length in all.
    pub parts: *const [Turn],
    /// About how many rows each copies before the next has its turn.
    pub rows: usize,
}

/// # Safety
/// As [`copy_chunks`], for each of the parts, which must be readable.
#[inline(always)]
pub unsafe fn copy_in_turns<S: Simd>(simd: S, []: [Ptr; 0], turns: &Turns) {
    // SAFETY: the caller lends the list.
    let parts = unsafe { &*turns.parts };
    let Some([planes, _, rows]) = parts.first().map(|part| part.grid.axes) else { return };
    let planes_per_turn = (turns.rows / rows.len).max(1);
    for plane in (0..planes.len).step_by(planes_per_turn) {
        for row in (0..rows.len).step_by(turns.rows) {
            let lens = [planes_per_turn.min(planes.len - plane), turns.rows.min(rows.len - row)];
            for &Turn {
                ptrs,
                grid: grid @ Grid { axes: [planes, chunks, rows], .. },
                prefetches,
            } in parts
            {
                let axes = [Axis { len: lens[0], ..planes }, chunks, Axis { len: lens[1], ..rows }];
                let ptrs = rows.step(planes.step(ptrs, plane), row);
                for operand in (0..2).filter(|&operand| prefetches[operand]) {
                    let span = axes[if lens[0] > 1 { 0 } else { 2 }].reach(operand);
                    prefetch_bytes(ptrs[operand].offset(span), span);
                }
                // SAFETY: the turn lies within the part.
                unsafe { copy_chunks(simd, ptrs, &Grid { axes, ..grid }) };
            }
        }
    }
}

/// Copies a chunk of `grid.chunk` bytes at each place in the grid.
///
/// # Safety
/// The chunks must be valid, and the two sides apart. If the grid streams, a fence must follow.
#[inline(always)]
pub unsafe fn copy_chunks<S: Simd>(simd: S, ptrs: [Ptr; 2], grid: &Grid<2>) {
    let Grid { axes: [_, rows, columns], chunk, stores } = *grid;
    let transposes = [columns.strides[0], rows.strides[1]] == [chunk as isize; 2];
    // SAFETY: the caller's contract, and no move is longer than the chunk.
    unsafe {
        match chunk {
            3 if transposes => copy_overrunning::<4, 2>(ptrs, grid),
            5..8 if transposes => copy_overrunning::<8, 4>(ptrs, grid),
            9..16 if transposes => copy_overrunning::<16, 8>(ptrs, grid),
            17..32 if transposes => copy_overrunning::<32, 16>(ptrs, grid),
            1 => copy_ends::<1, false>(ptrs, grid),
            2 => copy_ends::<2, false>(ptrs, grid),
            3 => copy_ends::<2, true>(ptrs, grid),
            4 => copy_ends::<4, false>(ptrs, grid),
            5..8 => copy_ends::<4, true>(ptrs, grid),
            8 => copy_ends::<8, false>(ptrs, grid),
            9..16 => copy_ends::<8, true>(ptrs, grid),
            16 => copy_ends::<16, false>(ptrs, grid),
            17..=32 => copy_ends::<16, true>(ptrs, grid),
            33..=64 => copy_ends::<32, true>(ptrs, grid),
            65..=128 => copy_ends::<64, true>(ptrs, grid),
            _ if S::BYTES == 0 || (chunk >= LONG_CHUNK_BYTES && stores != Stores::Streamed) => grid
                .for_each_element(
                    ptrs,
                    #[inline(always)]
                    |[to, from]| to.cast::<u8>().copy_from_nonoverlapping(from.cast(), chunk),
                ),
            _ => grid.for_each_element(
                ptrs,
                #[inline(always)]
                |[to, from]| {
                    let bytes = Applied::<Identity, u8, u8, u8, u8, NO_INPUT>::new::<S, 2>(
                        &[to, from],
                        &[1; 2],
                    );
                    write_row::<S, u8, u8>(simd, to, chunk, stores, &bytes);
                },
            ),
        }
    }
}

/// Copies the first `BYTES` of each chunk, and the last too if `BOTH`.
///
/// # Safety
/// As [`copy_chunks`], with chunks of at least `BYTES`.
#[inline(always)]
unsafe fn copy_ends<const BYTES: usize, const BOTH: bool>(ptrs: [Ptr; 2], grid: &Grid<2>) {
    let chunk = grid.chunk;
    grid.for_each_element(
        ptrs,
        // SAFETY: the caller's contract.
        #[inline(always)]
        |[to, from]| unsafe { to.copy_ends::<BYTES, BOTH>(from, chunk) },
    );
}

/// Transposes chunks of `HALF` to `BYTES` with one move each. It runs over into the next chunk on both
/// sides, so the last row and the last column take two.
///
/// # Safety
/// As [`copy_chunks`]. The target must be contiguous along the columns, and the source along the rows.
#[inline(always)]
unsafe fn copy_overrunning<const BYTES: usize, const HALF: usize>(ptrs: [Ptr; 2], grid: &Grid<2>) {
    let Grid { axes: [planes, rows, columns], chunk, .. } = *grid;
    for plane in 0..planes.len {
        for row in 0..rows.len {
            let (mut ptrs, mut column) = (rows.step(planes.step(ptrs, plane), row), 0);
            while row + 1 < rows.len && column + 4 < columns.len {
                for _ in 0..4 {
                    // SAFETY: a chunk follows on each side, and the target's is written after this one.
                    unsafe { ptrs[0].copy_ends::<BYTES, false>(ptrs[1], BYTES) };
                    ptrs = columns.step(ptrs, 1);
                }
                column += 4;
            }
            for _ in column..columns.len {
                // SAFETY: both moves are inside the chunk.
                unsafe { ptrs[0].copy_ends::<HALF, true>(ptrs[1], chunk) };
                ptrs = columns.step(ptrs, 1);
            }
        }
    }
}

struct Repeated<T>(T);

impl<T: Lane> Row<T> for Repeated<T> {
    #[inline(always)]
    unsafe fn at<S: Simd>(&self, simd: S, _: usize) -> Vector<S, T> {
        Vector::splat(simd, self.0)
    }
}

/// Repeats one element of the source along each row.
///
/// # Safety
/// The grid must be valid, with its source broadcast along the rows. On a vector tier the target's rows must be
/// contiguous and hold a vector.
#[inline(always)]
pub unsafe fn fill<S: Simd, T: Lane>(simd: S, ptrs: [Ptr; 2], grid: &Grid<2>) {
    let Grid { axes: [.., columns], stores, .. } = *grid;
    if const { S::BYTES == 0 } {
        // SAFETY: each place is one of the grid's.
        return grid.for_each_element(ptrs, |[to, from]| unsafe {
            to.write(from.read::<T>());
            keep_rolled();
        });
    }
    grid.for_each_row(
        ptrs,
        // SAFETY: the row is one of the grid's, and holds a vector.
        #[inline(always)]
        |[to, from]| unsafe {
            write_row::<S, T, T>(simd, to, columns.len, stores, &Repeated(from.read()))
        },
    );
}
