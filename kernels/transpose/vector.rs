//! The in-register transposes, for any element width.

use crate::kernels::blocks::starts;
use crate::kernels::elementwise::vector::Grid;
use crate::kernels::simd::{Lane, SECTION, Simd, Vector, WIDEST, prefetch};
use crate::kernels::{Axis, Buffer, Ptr};

const SECTIONS_PER_LINE: usize = WIDEST / SECTION;

/// Rows that may lie anywhere, so that several tensor axes can make up one side of a matrix.
#[derive(Clone, Copy)]
pub struct Rows {
    /// A table of `isize`s: where each row starts.
    pub offsets: Ptr,
    pub count: usize,
}

impl Rows {
    /// # Safety
    /// The table must have this row.
    #[inline(always)]
    pub unsafe fn row(&self, base: Ptr, index: usize) -> Ptr {
        // SAFETY: the caller's contract.
        base.offset(unsafe { self.offsets.element::<isize>(index).read() })
    }
}

/// A block of a matrix. The source has one row for each column of the target.
#[derive(Clone, Copy)]
pub struct Block {
    pub target: Rows,
    pub source: Rows,
    /// The loop over matrices.
    pub batch: Axis<2>,
    /// Whether to visit the tiles along diagonals, so that neighbours use different cache sets.
    pub skews: bool,
    /// Whether to stream the target, whose rows must then be whole cache lines.
    pub streams: bool,
}

/// Transposes tiles that are a cache line long on both sides, so that no line is needed twice.
///
/// # Safety
/// The tables and all rows must be valid, and each row hold a cache line. If the block streams, a
/// fence must follow.
#[inline(always)]
pub unsafe fn transpose_lines<S: Simd, T: Lane>(simd: S, ptrs: [Ptr; 2], block: &Block) {
    let Block { target, source, batch, skews, streams } = *block;
    let side = WIDEST / size_of::<T>();
    let [strips, tiles] = [target.count, source.count].map(|len| len.div_ceil(side));
    for matrix in 0..batch.len {
        let [to, from] = batch.step(ptrs, matrix);
        for mut strip in 0..strips {
            for tile in 0..tiles {
                let top = (strip * side).min(target.count - side);
                let left = (tile * side).min(source.count - side);
                let (to, from) = (to.element::<T>(left), from.element::<T>(top));
                // SAFETY: the caller's contract, and the tile lies inside the block.
                unsafe {
                    line_tile::<S, T>(
                        simd,
                        #[inline(always)]
                        |index| {
                            let row = source.row(from, left + index);
                            prefetch(row.offset(WIDEST as isize));
                            row
                        },
                        #[inline(always)]
                        |index, part, vector| {
                            let to = target.row(to, top + index).step(part, S::BYTES as isize);
                            if streams {
                                return vector.stream(to);
                            }
                            if part == 0 {
                                prefetch(to.offset(2 * WIDEST as isize));
                            }
                            vector.store(to);
                        },
                    );
                }
                if skews {
                    strip = if strip + 1 == strips { 0 } else { strip + 1 };
                }
            }
        }
    }
}

/// Transposes the squares within the sections, and then the sections. `store` takes a row of the
/// result, and the number of a vector within it.
///
/// # Safety
/// A cache line must be readable at each row.
#[inline(always)]
unsafe fn line_tile<S: Simd, T: Lane>(
    simd: S,
    row: impl Fn(usize) -> Ptr,
    store: impl Fn(usize, usize, Vector<S, T>),
) {
    let (side, parts) = (SECTION / size_of::<T>(), WIDEST / S::BYTES);
    let mut buffer = Buffer::<{ WIDEST * WIDEST }>::UNINIT;
    let (held, blank) = (buffer.ptr(), Vector::splat(simd, T::zero()));
    let slot = |part: usize, column: usize, group: usize| {
        held.step((part * side + column) * SECTIONS_PER_LINE + group, S::BYTES as isize)
    };
    // SAFETY: the caller's contract. The buffer holds a tile, and is filled before it is read.
    unsafe {
        for group in 0..SECTIONS_PER_LINE {
            let mut rows = [Ptr::NULL; SECTION];
            for (index, start) in rows[..side].iter_mut().enumerate() {
                *start = row(group * side + index);
            }
            for part in 0..parts {
                let columns = transpose_squares::<S, T>(
                    simd,
                    #[inline(always)]
                    |index| Vector::load(simd, rows[index].step(part, S::BYTES as isize)),
                );
                for (column, &vector) in columns[..side].iter().enumerate() {
                    vector.store(slot(part, column, group));
                }
            }
        }
        for part in 0..parts {
            for column in 0..side {
                let mut groups = [blank; SECTIONS_PER_LINE];
                for (group, vector) in groups.iter_mut().enumerate() {
                    *vector = Vector::load(simd, slot(part, column, group));
                }
                for (index, vector) in Vector::sections_to_lines(groups).into_iter().enumerate() {
                    let section = (part * SECTIONS_PER_LINE + index) / parts;
                    store(section * side + column, index % parts, vector);
                }
            }
        }
    }
}

/// Transposes a block with a short side. The loads put the sections in their final place, so no
/// shuffle has to cross one.
///
/// # Safety
/// The tables and all rows must be valid. The source's rows must hold a section, and the target's a
/// vector.
#[inline(always)]
pub unsafe fn transpose_sections<S: Simd, T: Lane>(simd: S, ptrs: [Ptr; 2], block: &Block) {
    let Block { target, source, batch, .. } = *block;
    let side = SECTION / size_of::<T>();
    // SAFETY: the caller's contract, and `starts` keeps each tile inside the block.
    unsafe {
        for matrix in 0..batch.len {
            let [to, from] = batch.step(ptrs, matrix);
            for left in starts(source.count, S::lanes::<T>()) {
                let mut rows = [Ptr::NULL; WIDEST];
                for (index, row) in rows[..S::lanes::<T>()].iter_mut().enumerate() {
                    *row = source.row(from, left + index);
                }
                for top in starts(target.count, side) {
                    let columns = transpose_squares::<S, T>(
                        simd,
                        #[inline(always)]
                        |index| {
                            Vector::load_sections(
                                simd,
                                #[inline(always)]
                                |section| rows[section * side + index].element::<T>(top),
                            )
                        },
                    );
                    for (index, &column) in columns[..side].iter().enumerate() {
                        column.store(target.row(to, top + index).element::<T>(left));
                    }
                }
            }
        }
    }
}

/// As [`transpose_sections`], for evenly spaced rows. The grid's columns are contiguous in the
/// target, and its rows in the source.
///
/// # Safety
/// The grid must be valid, its columns fill a vector, and its rows a section.
#[inline(always)]
pub unsafe fn transpose_grid<S: Simd, T: Lane>(simd: S, ptrs: [Ptr; 2], grid: &Grid<2>) {
    let ([batch, rows, columns], side) = (grid.axes, SECTION / size_of::<T>());
    let (target_pitch, source_pitch) = (rows.strides[0], columns.strides[1]);
    for matrix in 0..batch.len {
        for left in starts(columns.len, S::lanes::<T>()) {
            let [to, from] = columns.step(batch.step(ptrs, matrix), left);
            for top in starts(rows.len, side) {
                let (to, from) = (to.step(top, target_pitch), from.element::<T>(top));
                // Hardware prefetchers cannot follow this many rows.
                for row in 0..side {
                    prefetch(to.step(row, target_pitch).offset(2 * WIDEST as isize));
                }
                let square = transpose_squares::<S, T>(
                    simd,
                    // SAFETY: `starts` keeps the tile inside the grid.
                    #[inline(always)]
                    |index| unsafe {
                        Vector::load_sections(
                            simd,
                            #[inline(always)]
                            |section| from.step(section * side + index, source_pitch),
                        )
                    },
                );
                for (index, &row) in square[..side].iter().enumerate() {
                    // SAFETY: as for the loads.
                    unsafe { row.store(to.step(index, target_pitch)) };
                }
            }
        }
    }
}

/// Takes as many vectors as a section has lanes, and transposes the square that each section makes:
/// once per bit of an index, it interleaves the first half of the vectors with the second.
#[cfg_attr(optimised, inline(always))]
fn transpose_squares<S: Simd, T: Lane>(
    simd: S,
    row: impl Fn(usize) -> Vector<S, T>,
) -> [Vector<S, T>; SECTION] {
    let side = SECTION / size_of::<T>();
    let mut vectors = [Vector::splat(simd, T::zero()); SECTION];
    for (index, vector) in vectors[..side].iter_mut().enumerate() {
        *vector = row(index);
    }
    for _ in 0..side.ilog2() {
        let before = vectors;
        for pair in 0..side / 2 {
            [vectors[2 * pair], vectors[2 * pair + 1]] =
                before[pair].zip_sections(before[pair + side / 2]);
        }
    }
    vectors
}
