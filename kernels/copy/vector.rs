//! The loop that copies cells: runs of bytes that are contiguous on both sides.

use crate::kernels::elementwise::vector::{Grid, write_row};
use crate::kernels::simd::{Simd, Vector, prefetch_bytes};
use crate::kernels::{Axis, Ptr, Stores};

/// From this length on, the platform's `memcpy` is at least as fast as a vector loop. It may write whole
/// cache lines without reading them first.
const LONG_CELL_BYTES: usize = 8 << 10;

/// A copy that has a part of every row.
#[derive(Clone, Copy)]
pub struct Turn {
    pub ptrs: [Ptr; 2],
    /// The loops over planes, its cells and rows.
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
/// As [`copy_cells`], for each of the parts, which must be readable.
#[inline(always)]
pub unsafe fn copy_in_turns<S: Simd>(simd: S, []: [Ptr; 0], turns: &Turns) {
    // SAFETY: the caller lends the list.
    let parts = unsafe { &*turns.parts };
    let Some([planes, _, rows]) = parts.first().map(|part| part.grid.axes) else { return };
    let planes_per_turn = (turns.rows / rows.len).max(1);
    for plane in (0..planes.len).step_by(planes_per_turn) {
        for row in (0..rows.len).step_by(turns.rows) {
            let lens = [planes_per_turn.min(planes.len - plane), turns.rows.min(rows.len - row)];
            for &Turn { ptrs, grid: grid @ Grid { axes: [planes, cells, rows], .. }, prefetches } in
                parts
            {
                let axes = [Axis { len: lens[0], ..planes }, cells, Axis { len: lens[1], ..rows }];
                let ptrs = rows.step(planes.step(ptrs, plane), row);
                for operand in (0..2).filter(|&operand| prefetches[operand]) {
                    let span = axes[if lens[0] > 1 { 0 } else { 2 }].reach(operand);
                    prefetch_bytes(ptrs[operand].offset(span), span);
                }
                // SAFETY: the turn lies within the part.
                unsafe { copy_cells(simd, ptrs, &Grid { axes, ..grid }) };
            }
        }
    }
}

/// Copies a cell of `grid.cell` bytes at each place in the grid.
///
/// # Safety
/// The cells must be valid, and the two sides apart. If the grid streams, a fence must follow.
#[inline(always)]
pub unsafe fn copy_cells<S: Simd>(simd: S, ptrs: [Ptr; 2], grid: &Grid<2>) {
    let Grid { axes: [_, rows, columns], cell, stores } = *grid;
    let transposes = [columns.strides[0], rows.strides[1]] == [cell as isize; 2];
    // SAFETY: the caller's contract, and no move is longer than the cell.
    unsafe {
        match cell {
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
            _ if S::BYTES == 0 || (cell >= LONG_CELL_BYTES && stores != Stores::Streamed) => grid
                .for_each_element(
                    ptrs,
                    #[inline(always)]
                    |[to, from]| to.cast::<u8>().copy_from_nonoverlapping(from.cast(), cell),
                ),
            _ => grid.for_each_element(
                ptrs,
                #[inline(always)]
                |[to, from]| {
                    write_row::<S, u8, u8>(
                        to,
                        cell,
                        stores,
                        #[inline(always)]
                        |index| Vector::load(simd, from.element::<u8>(index)),
                    )
                },
            ),
        }
    }
}

/// Copies the first `BYTES` of each cell, and the last too if `BOTH`.
///
/// # Safety
/// As [`copy_cells`], with cells of at least `BYTES`.
#[inline(always)]
unsafe fn copy_ends<const BYTES: usize, const BOTH: bool>(ptrs: [Ptr; 2], grid: &Grid<2>) {
    let cell = grid.cell;
    grid.for_each_element(
        ptrs,
        // SAFETY: the caller's contract.
        #[inline(always)]
        |[to, from]| unsafe { to.copy_ends::<BYTES, BOTH>(from, cell) },
    );
}

/// Transposes cells of `HALF` to `BYTES` with one move each. It runs over into the next cell on both
/// sides, so the last row and the last column take two.
///
/// # Safety
/// As [`copy_cells`]. The target must be contiguous along the columns, and the source along the rows.
#[inline(always)]
unsafe fn copy_overrunning<const BYTES: usize, const HALF: usize>(ptrs: [Ptr; 2], grid: &Grid<2>) {
    let Grid { axes: [planes, rows, columns], cell, .. } = *grid;
    for plane in 0..planes.len {
        for row in 0..rows.len {
            let (mut ptrs, mut column) = (rows.step(planes.step(ptrs, plane), row), 0);
            while row + 1 < rows.len && column + 4 < columns.len {
                for _ in 0..4 {
                    // SAFETY: a cell follows on each side, and the target's is written after this one.
                    unsafe { ptrs[0].copy_ends::<BYTES, false>(ptrs[1], BYTES) };
                    ptrs = columns.step(ptrs, 1);
                }
                column += 4;
            }
            for _ in column..columns.len {
                // SAFETY: both moves are inside the cell.
                unsafe { ptrs[0].copy_ends::<HALF, true>(ptrs[1], cell) };
                ptrs = columns.step(ptrs, 1);
            }
        }
    }
}
