//! The in-register transpose, for any element width.

use crate::kernels::simd::{Lane, SECTION, Simd};
use crate::kernels::{Axis, Ptr};

/// A block of a matrix. Its rows lie anywhere, so several tensor axes can make up each side.
pub struct Block {
    /// A table of `isize`s: where each row of the source starts. There is one per target column.
    pub source_rows: (Ptr, usize),
    /// The same for the target.
    pub target_rows: (Ptr, usize),
    /// The loop over matrices.
    pub batch: Axis<2>,
    pub stream: bool,
}

/// The starts of the pieces of `width` that cover `0..len`. The last overlaps the one before.
#[inline(always)]
pub fn starts(len: usize, width: usize) -> impl Iterator<Item = usize> {
    (0..len.div_ceil(width)).map(move |piece| (piece * width).min(len - width))
}

/// # Safety
/// The tables and all rows must be valid. The source's rows must hold a section, and the target's a
/// vector. If the block streams, those must be whole aligned vectors, and a fence must follow.
#[inline(always)]
pub unsafe fn transpose<S: Simd, T: Lane>(simd: S, ptrs: [Ptr; 2], block: &Block) {
    let Block { source_rows: (sources, width), target_rows: (targets, height), batch, stream } =
        *block;
    let (side, lanes) = (SECTION / size_of::<T>(), S::lanes::<T>());
    // SAFETY: the caller's contract, and `starts` keeps each tile inside the block.
    unsafe {
        let row =
            |base: Ptr, table: Ptr, index: usize| base.offset(table.element::<isize>(index).read());
        for matrix in 0..batch.len {
            let [to, from] = batch.step(ptrs, matrix);
            for top in starts(height, side) {
                let (from, targets) = (from.element::<T>(top), targets.element::<isize>(top));
                for left in starts(width, lanes) {
                    let sources = sources.element::<isize>(left);
                    let tile = tile::<S, T>(
                        simd,
                        #[inline(always)]
                        |index| row(from, sources, index),
                    );
                    for (index, &vector) in tile[..side].iter().enumerate() {
                        let to = row(to.element::<T>(left), targets, index);
                        if stream {
                            simd.stream::<T>(to, vector)
                        } else {
                            simd.store::<T>(to, vector)
                        }
                    }
                }
            }
        }
    }
}

/// Loads a section from as many rows as a vector has lanes, and returns the columns.
///
/// The loads put the sections in their final place, so no shuffle has to cross one. Interleaving the
/// first half of the vectors with the second, once per bit of an index, transposes each square.
///
/// # Safety
/// A section must be readable at each row.
#[inline(always)]
unsafe fn tile<S: Simd, T: Lane>(simd: S, row: impl Fn(usize) -> Ptr) -> [S::Vector; SECTION] {
    let side = SECTION / size_of::<T>();
    let mut vectors = [simd.splat(0u8); SECTION];
    for (index, vector) in vectors[..side].iter_mut().enumerate() {
        // SAFETY: the caller's contract.
        *vector = unsafe {
            simd.load_sections(
                #[inline(always)]
                |section| row(section * side + index),
            )
        };
    }
    for _ in 0..side.ilog2() {
        let before = vectors;
        for pair in 0..side / 2 {
            [vectors[2 * pair], vectors[2 * pair + 1]] =
                simd.zip::<T>(before[pair], before[pair + side / 2]);
        }
    }
    vectors
}
