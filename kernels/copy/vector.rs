//! The loop that copies cells: runs of bytes that are contiguous on both sides.

use crate::kernels::Ptr;
use crate::kernels::elementwise::vector::{Grid, write_row};
use crate::kernels::simd::{Simd, Vector};

/// Copies a cell of `grid.cell` bytes at each place in the grid.
///
/// # Safety
/// The cells must be valid, and the two sides apart. If the grid streams, a fence must follow.
#[inline(always)]
pub unsafe fn copy_cells<S: Simd>(simd: S, ptrs: [Ptr; 2], grid: &Grid<2>) {
    let Grid { cell, stream, .. } = *grid;
    // SAFETY: the caller's contract, and no move is longer than the cell.
    unsafe {
        match cell {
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
            _ => grid.for_each_element(
                ptrs,
                #[inline(always)]
                |[to, from]| match S::BYTES {
                    0 => to.cast::<u8>().copy_from_nonoverlapping(from.cast(), cell),
                    _ => write_row::<S, u8, u8>(
                        to,
                        cell,
                        stream,
                        #[inline(always)]
                        |index| Vector::load(simd, from.element::<u8>(index)),
                    ),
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
