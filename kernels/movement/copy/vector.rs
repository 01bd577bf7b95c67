//! The loops that copy chunks, and fill rows.

use smallvec::SmallVec;

use crate::kernels::loops::formula::{Applied, Identity, NO_INPUT};
use crate::kernels::loops::{Grid, LEAST_ALIGNED_BYTES, Row, Stores, write_row};
use crate::kernels::simd::{
    Lane, Ptr, SECTION, Simd, Vector, WIDEST, keep_rolled, prefetch_target,
};

/// From this length on, the platform's `memcpy` is at least as fast as a vector loop. It may write whole
/// cache lines without reading them first.
const LONG_CHUNK_BYTES: usize = 8 << 10;

/// Up to this length, a chunk is two moves that every tier has.
pub const SHORT_CHUNK_BYTES: usize = 2 * SECTION;

/// Copies a chunk of `grid.chunk` bytes at each place in the grid.
///
/// # Safety
/// The chunks must be valid and at most [`SHORT_CHUNK_BYTES`] long, and the two sides apart.
#[inline(always)]
pub unsafe fn copy_short_chunks<S: Simd>(_: S, ptrs: [Ptr; 2], grid: &Grid<2>) {
    let Grid { axes: [_, rows, columns], chunk, .. } = *grid;
    let transposes = [columns.strides[0], rows.strides[1]] == [chunk as isize; 2];
    // SAFETY: no move is longer than the chunk, unless another follows on both sides.
    unsafe {
        match chunk {
            3 if transposes => copy_overrunning::<4, 2>(ptrs, grid),
            5..8 if transposes => copy_overrunning::<8, 4>(ptrs, grid),
            9..16 if transposes => copy_overrunning::<16, 8>(ptrs, grid),
            1 => copy_ends::<1, false>(ptrs, grid),
            2 => copy_ends::<2, false>(ptrs, grid),
            3 => copy_ends::<2, true>(ptrs, grid),
            4 => copy_ends::<4, false>(ptrs, grid),
            5..8 => copy_ends::<4, true>(ptrs, grid),
            8 => copy_ends::<8, false>(ptrs, grid),
            9..16 => copy_ends::<8, true>(ptrs, grid),
            16 => copy_ends::<16, false>(ptrs, grid),
            _ => copy_ends::<16, true>(ptrs, grid),
        }
    }
}

/// As [`copy_short_chunks`], for the longer ones.
///
/// # Safety
/// The chunks must be valid and longer than [`SHORT_CHUNK_BYTES`], and the two sides apart. If the grid streams, a
/// fence must follow.
#[inline(always)]
pub unsafe fn copy_long_chunks<S: Simd>(simd: S, ptrs: [Ptr; 2], grid: &Grid<2>) {
    let Grid { chunk, stores, .. } = *grid;
    // SAFETY: no move is longer than the chunk, or reaches past its end.
    unsafe {
        match chunk {
            ..=WIDEST => copy_ends::<SHORT_CHUNK_BYTES, true>(ptrs, grid),
            _ if S::BYTES == 0 || (chunk >= LONG_CHUNK_BYTES && stores != Stores::Streamed) => grid
                .for_each_element(
                    ptrs,
                    #[inline(always)]
                    |[to, from]| to.copy_from(from, chunk),
                ),
            _ if chunk < LEAST_ALIGNED_BYTES => grid.for_each_element(
                ptrs,
                #[inline(always)]
                |ptrs| copy_lines(ptrs, chunk, stores),
            ),
            _ => grid.for_each_element(
                ptrs,
                #[inline(always)]
                |[to, from]| {
                    let bytes = Applied::<Identity, u8, u8, u8, u8, NO_INPUT>::new::<S, 2>(
                        &[to, from],
                        &[1; 2],
                    );
                    write_row::<S, u8, u8, _>(simd, to, chunk, stores, &bytes);
                },
            ),
        }
    }
}

/// # Safety
/// `len` bytes, which are at least a cache line, must be valid on both sides, and apart.
#[inline(always)]
unsafe fn copy_lines([to, from]: [Ptr; 2], len: usize, stores: Stores) {
    let copy_line = core::convert::identity(
        #[inline(always)]
        |start: usize| {
            if stores == Stores::Prefetched {
                prefetch_target(to.element::<u8>(start));
            }
            // SAFETY: no line starts after the last one does.
            unsafe { to.element::<u8>(start).copy_from(from.element::<u8>(start), WIDEST) };
        },
    );
    let mut start = 0;
    while start < len - WIDEST {
        copy_line(start);
        start += WIDEST;
        keep_rolled();
    }
    copy_line(len - WIDEST);
}

/// The most short chunks that are copied along with a long one.
pub const MOST_BORDERS: usize = 8;

/// Rows of one long chunk, and a few short ones. The operands are the target, and the source of each kind.
pub struct Bordered {
    /// Its chunk is the long one, and it has no columns.
    pub grid: Grid<3>,
    /// Where each short one is from operands 0 and 2.
    pub borders: SmallVec<[[isize; 2]; MOST_BORDERS]>,
    pub border_bytes: usize,
}

/// Writes each row whole, while its lines are on their way to the cache.
///
/// # Safety
/// All chunks must be valid, with the targets apart from the sources. The long one must be at least a cache line, and
/// the others from 4 bytes to [`SHORT_CHUNK_BYTES`].
#[inline(always)]
pub unsafe fn copy_bordered<S: Simd>(_: S, ptrs: [Ptr; 3], rows: &Bordered) {
    // SAFETY: no move is longer than a border.
    unsafe {
        match rows.border_bytes {
            ..8 => copy_rows::<4>(ptrs, rows),
            8..16 => copy_rows::<8>(ptrs, rows),
            16.. => copy_rows::<16>(ptrs, rows),
        }
    }
}

/// # Safety
/// As [`copy_bordered`], for borders of `BYTES` to twice as many.
#[inline(always)]
unsafe fn copy_rows<const BYTES: usize>(ptrs: [Ptr; 3], rows: &Bordered) {
    let &Bordered { ref grid, ref borders, border_bytes } = rows;
    let (Grid { chunk, stores, .. }, Some(&first)) = (*grid, borders.first()) else { return };
    let (last, between) =
        (borders[borders.len() - 1], borders.get(1..borders.len() - 1).unwrap_or(&[]));
    grid.for_each_row(
        ptrs,
        // SAFETY: these are one row's chunks.
        #[inline(always)]
        |[to, from, beside]| unsafe {
            let copy_border = |[target, source]: [isize; 2]| {
                let (to, from) = (to.offset(target), beside.offset(source));
                match border_bytes == BYTES {
                    true => to.copy_ends::<BYTES, false>(from, BYTES),
                    false => to.copy_ends::<BYTES, true>(from, border_bytes),
                }
            };
            copy_border(first);
            copy_lines([to, from], chunk, stores);
            for &border in between {
                copy_border(border);
                keep_rolled();
            }
            copy_border(last);
        },
    );
}

/// Copies the first `BYTES` of each chunk, and the last too if `BOTH`.
///
/// # Safety
/// The chunks must be valid and at least `BYTES` long, and the two sides apart.
#[inline(always)]
unsafe fn copy_ends<const BYTES: usize, const BOTH: bool>(ptrs: [Ptr; 2], grid: &Grid<2>) {
    let chunk = grid.chunk;
    grid.for_each_element(
        ptrs,
        // SAFETY: this is one of the chunks.
        #[inline(always)]
        |[to, from]| unsafe {
            to.copy_ends::<BYTES, BOTH>(from, chunk);
            if const { BYTES > SECTION } {
                keep_rolled();
            }
        },
    );
}

/// Transposes chunks of `HALF` to `BYTES` with one move each. It runs over into the next chunk on both
/// sides, so the last row and the last column take two.
///
/// # Safety
/// As [`copy_short_chunks`]. The target must be contiguous along the columns, and the source along the rows.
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
            write_row::<S, T, T, _>(simd, to, columns.len, stores, &Repeated(from.read()))
        },
    );
}
