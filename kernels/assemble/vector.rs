//! The loop that copies several parts of each row before it goes on to the next row.

use smallvec::SmallVec;

use super::MAX_PARTS;
use crate::kernels::copy::vector::copy_cell;
use crate::kernels::simd::Simd;
use crate::kernels::{Axis, Ptr};

/// A loop of cells within each row.
#[derive(Clone, Copy)]
pub struct RowPart {
    pub ptrs: [Ptr; 2],
    pub cells: Axis<2>,
    pub cell: usize,
    /// The two innermost loops over the rows. All parts have the same lengths here.
    pub rows: [Axis<2>; 2],
}

pub type RowParts = SmallVec<[RowPart; MAX_PARTS]>;

/// # Safety
/// There must be a part, each must be valid, and no target overlap a source.
#[inline(always)]
pub unsafe fn copy_rows<S: Simd>(simd: S, _: [Ptr; 0], parts: &RowParts) {
    let (parts, [planes, rows]) = (&parts[..], parts[0].rows);
    let mut next = [[Ptr::NULL; 2]; MAX_PARTS];
    for plane in 0..planes.len {
        for (part, next) in parts.iter().zip(&mut next) {
            *next = part.rows[0].step(part.ptrs, plane);
        }
        for _ in 0..rows.len {
            for (part, next) in parts.iter().zip(&mut next) {
                let (mut ptrs, mut cells_left) = (*next, part.cells.len);
                *next = part.rows[1].step(ptrs, 1);
                loop {
                    // SAFETY: the caller's contract.
                    unsafe { copy_cell(simd, ptrs, part.cell) };
                    cells_left -= 1;
                    if cells_left == 0 {
                        break;
                    }
                    ptrs = part.cells.step(ptrs, 1);
                }
            }
        }
    }
}
