//! The in-register transposes, for any element width.

use crate::kernels::loops::{Axis, Buffer, Grid, Stores, starts};
use crate::kernels::simd::{
    Lane, Ptr, SECTION, Simd, Vector, WIDEST, keep_rolled, opaque_count, prefetch,
};

const SECTIONS_PER_LINE: usize = WIDEST / SECTION;

/// How far along its row a store asks for a line, if it does.
const TARGET_AHEAD: isize = 2 * WIDEST as isize;

/// The target's rows whose last lines, which the next tiles finish, stay in L1 meanwhile.
const BAND_ROWS: usize = 64;

/// One side of a matrix.
pub trait Rows: Copy {
    fn count(self) -> usize;

    /// The rows from `first` on, and the address that they count from.
    fn skip(self, base: Ptr, first: usize) -> (Self, Ptr);

    /// # Safety
    /// There must be such a row.
    unsafe fn row(self, base: Ptr, index: usize) -> Ptr;
}

impl Rows for Axis<1> {
    #[inline(always)]
    fn count(self) -> usize {
        self.len
    }

    #[inline(always)]
    fn skip(self, base: Ptr, first: usize) -> (Self, Ptr) {
        (self, base.step(first, self.strides[0]).opaque())
    }

    #[inline(always)]
    unsafe fn row(self, base: Ptr, index: usize) -> Ptr {
        base.step(index, self.strides[0])
    }
}

/// Rows that may lie anywhere, so that several tensor axes can make up one side of a matrix.
#[derive(Clone, Copy)]
pub struct Listed {
    /// A table of `isize`s: where each row starts.
    pub offsets: Ptr,
    pub count: usize,
}

impl Rows for Listed {
    #[inline(always)]
    fn count(self) -> usize {
        self.count
    }

    #[inline(always)]
    fn skip(self, base: Ptr, first: usize) -> (Self, Ptr) {
        (Self { offsets: self.offsets.element::<isize>(first), ..self }, base)
    }

    #[inline(always)]
    unsafe fn row(self, base: Ptr, index: usize) -> Ptr {
        // SAFETY: the table has an offset for each row.
        base.offset(unsafe { self.offsets.element::<isize>(index).read() })
    }
}

/// A block of a matrix. The source has one row for each column of the target.
#[derive(Clone, Copy)]
pub struct Block<R = Listed> {
    pub target: R,
    pub source: R,
    /// The loop over matrices.
    pub batch: Axis<2>,
    /// Whether to visit the tiles along diagonals, so that neighbours use different cache sets.
    pub skews: bool,
    /// If they are streamed, the target's rows must be whole cache lines.
    pub stores: Stores,
    /// How far along its row a load asks for a line, or 0.
    pub source_ahead: isize,
}

/// Transposes a block in tiles that are a cache line long on both sides, if `LINES`. If not, the source's
/// rows are a section long, and the target's a vector.
///
/// # Safety
/// The rows must be valid, and each hold a tile's. If the block streams, a fence must follow.
#[inline(always)]
pub unsafe fn transpose_block<S: Simd, T: Lane, const LINES: bool>(
    simd: S,
    ptrs: [Ptr; 2],
    block: &Block<impl Rows>,
) {
    for matrix in 0..block.batch.len {
        let ptrs = block.batch.step(ptrs, matrix);
        // SAFETY: the caller lends each matrix.
        unsafe {
            if LINES {
                by_lines::<S, T>(simd, ptrs, block)
            } else {
                by_sections::<S, T>(simd, ptrs, block)
            }
        }
    }
}

/// As [`transpose_block`], for evenly spaced rows, through the caches. The grid's columns are contiguous in
/// the target, and its rows in the source.
///
/// # Safety
/// The grid must be valid, and hold a tile.
#[inline(always)]
pub unsafe fn transpose_grid<S: Simd, T: Lane, const LINES: bool>(
    simd: S,
    ptrs: [Ptr; 2],
    &Grid { axes: [batch, rows, columns], stores, .. }: &Grid<2>,
) {
    let block = Block {
        target: Axis { len: rows.len, strides: [rows.strides[0]] },
        source: Axis { len: columns.len, strides: [columns.strides[1]] },
        batch,
        skews: false,
        stores: if stores == Stores::Prefetched { stores } else { Stores::Plain },
        source_ahead: 0,
    };
    // SAFETY: the block is the grid.
    unsafe { transpose_block::<S, T, LINES>(simd, ptrs, &block) }
}

/// As [`transpose_grid`], for rows that are shorter than a section and lie end to end: the source's if it `PARTS` them, and else
/// the target's. The grid's rows run along them. Each is moved as a whole section, which runs over into the next ones.
///
/// # Safety
/// The grid must be valid. Its columns must be contiguous on the other side, and hold a vector besides their [`last_rows`]. Unless it
/// `PARTS`, a vector must be one section.
#[inline(always)]
pub unsafe fn transpose_short<S: Simd, T: Lane, const PARTS: bool>(
    simd: S,
    ptrs: [Ptr; 2],
    &Grid { axes: [batch, rows, columns], .. }: &Grid<2>,
) {
    let (whole, side) = (columns.len - last_rows(rows.len * T::SIZE), SECTION / T::SIZE);
    let (lanes, pitch) = (S::lanes::<T>(), rows.len as isize * T::SIZE as isize);
    for matrix in 0..batch.len {
        let ptrs = batch.step(ptrs, matrix);
        for first in starts(whole, lanes) {
            let [to, from] = columns.step(ptrs, first);
            let (to, from, count) = (to.opaque(), from.opaque(), opaque_count(rows.len));
            // SAFETY: the section of a row before the last ones ends inside the matrix. Those that are stored go in order, so each
            // mends what the one before ran over.
            unsafe {
                transpose_squares::<S, T>(
                    simd,
                    #[inline(always)]
                    |index| match PARTS {
                        true => Vector::load_sections(
                            simd,
                            #[inline(always)]
                            |section| from.step(section * side + index, pitch),
                        ),
                        false => {
                            Vector::load(simd, from.step(index.min(count - 1), rows.strides[1]))
                        }
                    },
                    #[inline(always)]
                    |index, row| match PARTS {
                        true if index < count => row.store(to.step(index, rows.strides[0])),
                        true => {}
                        false => row.store(to.step(index, pitch)),
                    },
                );
            }
        }
        let rest = Grid::new([Axis::UNIT, Axis { len: columns.len - whole, ..columns }, rows]);
        rest.for_each_element(
            columns.step(ptrs, whole),
            #[inline(always)]
            |[to, from]| {
                // SAFETY: this is an element of the grid.
                unsafe { to.write(from.read::<T>()) };
                keep_rolled();
            },
        );
    }
}

/// Of rows of so many bytes that lie end to end, the last ones, whose sections would run over the end.
#[inline(always)]
pub fn last_rows(bytes: usize) -> usize {
    (SECTION - 1) / bytes
}

/// Asks for a line further along each of `count` rows. Hardware prefetchers cannot follow that many.
///
/// # Safety
/// There must be that many rows.
#[inline(always)]
unsafe fn prefetch_rows(rows: impl Rows, base: Ptr, count: usize, ahead: isize) {
    for index in 0..count {
        // SAFETY: the caller has this row.
        prefetch(unsafe { rows.row(base.offset(ahead), index) });
    }
}

/// No line is needed twice, and the target is written along its rows.
///
/// # Safety
/// As [`transpose_block`], for one matrix.
#[inline(always)]
unsafe fn by_lines<S: Simd, T: Lane>(simd: S, [to, from]: [Ptr; 2], block: &Block<impl Rows>) {
    let (&Block { target, source, skews, stores, source_ahead, .. }, side) =
        (block, WIDEST / T::SIZE);
    let [strips, tiles] = [target.count().div_ceil(side), source.count().div_ceil(side)];
    for mut strip in 0..strips {
        for tile in 0..tiles {
            let top = (strip * side).min(target.count() - side);
            let left = (tile * side).min(source.count() - side);
            let (target, to) = target.skip(to.element::<T>(left), top);
            let (source, from) = source.skip(from.element::<T>(top), left);
            // SAFETY: the tile lies inside the block.
            unsafe {
                if source_ahead != 0 {
                    prefetch_rows(source, from, side, source_ahead);
                }
                if stores == Stores::Prefetched {
                    prefetch_rows(target, to, side, TARGET_AHEAD);
                }
                line_tile::<S, T>(
                    simd,
                    #[inline(always)]
                    |index| source.row(from, index),
                    #[inline(always)]
                    |index, part, vector| {
                        let to = target.row(to, index).step(part, S::BYTES as isize);
                        if stores == Stores::Streamed {
                            vector.stream(to)
                        } else {
                            vector.store(to)
                        }
                    },
                );
            }
            if skews {
                strip = if strip + 1 == strips { 0 } else { strip + 1 };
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
            for part in 0..parts {
                transpose_squares::<S, T>(
                    simd,
                    #[inline(always)]
                    |index| {
                        Vector::load(simd, row(group * side + index).step(part, S::BYTES as isize))
                    },
                    #[inline(always)]
                    |column, vector| vector.store(slot(part, column, group)),
                );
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

/// The loads put the sections in their final place, so no shuffle has to cross one. The source is read along its rows,
/// for a band of the target's rows at a time.
///
/// # Safety
/// As [`transpose_block`], for one matrix.
#[inline(always)]
unsafe fn by_sections<S: Simd, T: Lane>(simd: S, [to, from]: [Ptr; 2], block: &Block<impl Rows>) {
    let (&Block { target, source, stores, .. }, side) = (block, SECTION / T::SIZE);
    let lanes = S::lanes::<T>();
    let width = if const { pairs_tiles::<S, T>() } { 2 * lanes } else { lanes };
    let mut band = 0;
    while band < target.count() {
        let (last_top, mut first) = ((band + BAND_ROWS).min(target.count()) - side, 0);
        while first < source.count() {
            let left = first.min(source.count() - lanes);
            let right = (first + width).min(source.count()) - lanes;
            let (sources, mut top) =
                ([source.skip(from, left), source.skip(from, right)], band.min(last_top));
            loop {
                let (target, to) = target.skip(to, top);
                let tile = core::convert::identity(
                    // SAFETY: `last_top` and the source's count keep the tile inside the block.
                    #[inline(always)]
                    |(source, from), left| unsafe {
                        let ptrs =
                            [to.element::<T>(left).opaque(), Ptr::element::<T>(from, top).opaque()];
                        section_tile::<S, T>(simd, ptrs, [target, source]);
                    },
                );
                if stores == Stores::Prefetched {
                    // SAFETY: these are the tiles' rows.
                    unsafe { prefetch_rows(target, to.element::<T>(left), side, TARGET_AHEAD) };
                }
                tile(sources[0], left);
                if const { pairs_tiles::<S, T>() } && right != left {
                    tile(sources[1], right);
                }
                if top == last_top {
                    break;
                }
                top = last_top.min(top + side);
            }
            first += width;
        }
        band += BAND_ROWS;
    }
}

/// Whether two tiles that make a line of the target follow one another. Those of bytes gain nothing by it.
const fn pairs_tiles<S: Simd, T: Lane>() -> bool {
    2 * S::BYTES == WIDEST && T::SIZE > 1
}

/// # Safety
/// The source must have a section in as many rows as a vector has lanes, and the target room for them.
#[inline(always)]
unsafe fn section_tile<S: Simd, T: Lane>(
    simd: S,
    [to, from]: [Ptr; 2],
    [target, source]: [impl Rows; 2],
) {
    // SAFETY: those are the rows that are read and written.
    unsafe {
        transpose_squares::<S, T>(
            simd,
            #[inline(always)]
            |index| {
                Vector::load_sections(
                    simd,
                    #[inline(always)]
                    |section| source.row(from, section * (SECTION / T::SIZE) + index),
                )
            },
            #[inline(always)]
            |index, row| row.store(target.row(to, index)),
        );
    }
}

/// Visits each lane of a section. The compiler may leave a loop rolled, and its vectors in memory.
#[cfg_attr(optimised, inline(always))]
fn each_lane<T: Lane>(mut visit: impl FnMut(usize)) {
    macro_rules! unrolled {
        ($($lane:literal)+) => {$(
            if const { $lane < SECTION / T::SIZE } {
                visit($lane);
            }
        )+};
    }
    unrolled!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
}

/// Takes as many vectors as a section has lanes, and transposes the square that each section makes:
/// once per bit of an index, it interleaves the first half of the vectors with the second.
#[cfg_attr(optimised, inline(always))]
fn transpose_squares<S: Simd, T: Lane>(
    simd: S,
    row: impl Fn(usize) -> Vector<S, T>,
    put: impl Fn(usize, Vector<S, T>),
) {
    let (half, mut vectors) = (SECTION / T::SIZE / 2, [Vector::splat(simd, T::zero()); SECTION]);
    each_lane::<T>(
        #[inline(always)]
        |index| vectors[index] = row(index),
    );
    for _ in 0..=half.ilog2() {
        let before = vectors;
        each_lane::<T>(
            #[inline(always)]
            |index| {
                vectors[index] = before[index / 2].zip_sections(before[index / 2 + half])[index % 2]
            },
        );
    }
    each_lane::<T>(
        #[inline(always)]
        |index| put(index, vectors[index]),
    );
}
