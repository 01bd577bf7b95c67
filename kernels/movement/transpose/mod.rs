//! Copies whose two sides are contiguous along different axes.
//!
//! The axes that are contiguous in the target are one side of a matrix, and those in the source the
//! other. Tables of row offsets hide how many axes that is. The matrix is cut into blocks, and those
//! into tiles that are transposed in registers.

pub(super) mod vector;

use core::ops::Range;

use super::chunks::Chunks;
use super::entries;
use crate::kernels::loops::{
    Axis, Buffer, Entry, Grid, LEAST_ALIGNED_BYTES, Machine, Nest, Stores, lengthen_rows,
};
use crate::kernels::simd::{DetectedTier, Ptr, SECTION, WIDEST, fence};
use vector::{Block, Listed, Rows};

/// The most rows on either side of a block. A line that two tiles share is still in L1 for the second.
const BLOCK_ROWS: usize = 256;

/// The rows in a table, which is at least a block's, and as many as a matrix that is not cut may have.
const LISTED_ROWS: usize = LEAST_ALIGNED_BYTES;

/// Rows that are a multiple of these apart compete for a few sets of L1, or for just one.
const COLLIDING_BYTES: isize = 1 << 10;
const PAGE_BYTES: isize = 4 << 10;

/// The piece of a matrix that is transposed in registers.
#[derive(Clone, Copy)]
pub struct Tile {
    tier: DetectedTier,
    size: usize,
    is_lines: bool,
}

impl Tile {
    /// The fastest for rows of these lengths in the target and the source, if any fits. `needs_lines` is for rows that
    /// come from memory, or that would be gone from L1 before a line's next section is used.
    pub fn for_rows(
        tier: DetectedTier,
        size: usize,
        lens: [usize; 2],
        needs_lines: bool,
    ) -> Option<Self> {
        let tier = tier.fitting(lens[0].saturating_mul(size));
        (matches!(size, 1 | 2 | 4 | 8) && tier != DetectedTier::SCALAR).then_some(())?;
        // Beside lines. A vector of two sections is loaded cheaply, and one of four is not.
        let sections = if needs_lines || tier.lanes(1) == WIDEST { 1.4 } else { 0.8 };
        // The last tile overlaps the one before.
        let cost = |tile: Self| {
            let covered = |side: usize| lens[side].next_multiple_of(tile.lens()[side]) as f32;
            covered(0) * covered(1) * if tile.is_lines { 1.0 } else { sections }
        };
        let tiles = [true, false].map(|is_lines| Self { tier, size, is_lines }).into_iter();
        let is_built =
            |tile: &Self| entries::find_transpose_grid(tier, (size, tile.is_lines)).is_some();
        let fitting = tiles.filter(|tile| {
            tile.lens()[0] <= lens[0] && tile.lens()[1] <= lens[1] && is_built(tile)
        });
        fitting.min_by(|&a, &b| cost(a).total_cmp(&cost(b)))
    }

    /// The length of its rows in the target and in the source.
    fn lens(self) -> [usize; 2] {
        let bytes = if self.is_lines { [WIDEST; 2] } else { [self.tier.lanes(1), SECTION] };
        bytes.map(|bytes| bytes >> self.size.ilog2())
    }

    pub fn for_grid(self) -> Entry<2, Grid<2>> {
        entries::transpose_grid(self.tier, (self.size, self.is_lines))
    }
}

pub struct Tiles {
    outer: Nest<2>,
    batch: Axis<2>,
    /// For each operand, the loops over its rows, which run along the other's.
    rows: [Nest<1>; 2],
    tile: Tile,
    stores: Stores,
    source_ahead: isize,
    skews: bool,
}

impl Tiles {
    /// `None` unless the chunks are lanes, and both sides have rows of at least a section.
    pub fn new(machine: Machine<'_>, chunks: &Chunks) -> Option<Self> {
        let (mut outer, mut rows) = (chunks.nest.clone(), [Nest::new(), Nest::new()]);
        let (size, mut run) = (chunks.chunk, [chunks.chunk; 2]);
        // The side with the shorter rows takes the next axis that continues them.
        let next = |outer: &Nest<2>, run: [usize; 2]| {
            let sides = if run[0] <= run[1] { [0, 1] } else { [1, 0] };
            sides.into_iter().find_map(|side| {
                let continues = |axis: &Axis<2>| axis.strides[side] == run[side] as isize;
                Some((side, outer.axes.iter().position(continues)?))
            })
        };
        while let Some((side, index)) = next(&outer, run).filter(|&(side, _)| run[side] < 4096) {
            // Rows that are long already are not worth a table that has to be listed for each block.
            let outgrows_table =
                (run[side] / size).saturating_mul(outer.axes[index].len) > LISTED_ROWS;
            if outgrows_table && run[side] >= LEAST_ALIGNED_BYTES {
                break;
            }
            let Axis { len, strides } = outer.axes.remove(index);
            rows[1 - side].axes.insert(0, Axis { len, strides: [strides[1 - side]] });
            run[side] *= len;
        }
        // A batch shares each block's call and tables. It does not share its alignment, which streaming needs.
        let is_near = !(machine.stream || machine.may_miss());
        let lists_again = |rows: &Nest<1>| rows.axes.len() > 1 && rows.elements() > LISTED_ROWS;
        let is_batched =
            run[0].max(run[1]) < LEAST_ALIGNED_BYTES || (is_near && rows.iter().any(lists_again));
        if is_batched && is_near {
            lengthen_rows(&mut outer);
        }
        let batch = if is_batched { outer.pop() } else { Axis::UNIT };
        let strides = rows.each_ref().map(|rows| rows.innermost().strides[0]);
        // Where a line takes several stores, the hardware's own prefetch does better for a job that L3 can hold, and
        // needs the target to be written in order.
        let stores_lines = machine.tier.lanes(1) == WIDEST;
        // A tile's stores are scattered, so they gain from streaming before a row's do. If they would push one another
        // out of the caches they gain sooner still, unless each is a part of a line.
        let is_large = match strides[0] % COLLIDING_BYTES {
            0 => machine.may_miss() && stores_lines,
            _ => machine.is_far(),
        };
        let streams = machine.stream || (is_large && !machine.is_read_again);
        let needs_lines =
            streams || machine.may_miss() || strides.iter().any(|&stride| crowds(stride, size));
        let tile = Tile::for_rows(machine.tier, size, run.map(|bytes| bytes / size), needs_lines)?;
        let stores = match machine.is_far() {
            _ if streams && tile.is_lines && are_lines_apart(&rows[0]) => Stores::Streamed,
            true => Stores::Prefetched,
            false => machine.cached().stores(),
        };
        let source_ahead = match stores_lines {
            true if machine.may_miss() => 4 * WIDEST as isize,
            false if machine.is_far() => {
                (if crowds(strides[1], size) { 1 } else { 4 }) * WIDEST as isize
            }
            _ => 0,
        };
        let skews = match strides.map(|stride| stride % PAGE_BYTES == 0) {
            [true, _] => stores_lines,
            [false, is_source_paged] => is_source_paged,
        };
        Some(Self { outer, batch, rows, tile, stores, source_ahead, skews })
    }

    /// # Safety
    /// The copy must be valid at `ptrs`.
    #[inline(never)]
    pub unsafe fn run(&self, ptrs: [Ptr; 2]) {
        let Self {
            batch,
            tile: tile @ Tile { tier, size, is_lines },
            stores,
            source_ahead,
            skews,
            ..
        } = *self;
        let (mut targets, mut sources) = (Buffer::UNINIT, Buffer::UNINIT);
        let (mut targets, mut sources) = (RowTable::new(&mut targets), RowTable::new(&mut sources));
        let needs_no_table = self.rows.iter().all(|rows| rows.axes.len() == 1)
            && !(is_lines && (skews || source_ahead != 0 || stores == Stores::Streamed));
        self.outer.for_each(ptrs, |[to, from]| {
            for (rows, rows_are_inner) in self.cuts(1, from) {
                for (columns, columns_are_inner) in self.cuts(0, to) {
                    let to = to.step(columns.start, size as isize);
                    let from = from.step(rows.start, size as isize);
                    if needs_no_table {
                        let [target, source] =
                            self.rows.each_ref().map(|rows| rows.innermost().strides[0]);
                        let axes = [
                            batch,
                            Axis { len: rows.len(), strides: [target, size as isize] },
                            Axis { len: columns.len(), strides: [size as isize, source] },
                        ];
                        let ptrs = [to.step(rows.start, target), from.step(columns.start, source)];
                        // SAFETY: the caller lends the block, and no cut is shorter than a tile.
                        unsafe { tile.for_grid()(ptrs, &Grid { stores, ..Grid::new(axes) }) };
                        continue;
                    }
                    let (target, to_base) = targets.of(&self.rows[0], rows.clone());
                    let (source, from_base) = sources.of(&self.rows[1], columns.clone());
                    let ptrs = [to.offset(to_base), from.offset(from_base)];
                    // SAFETY: the table has a first row.
                    let is_aligned = unsafe { target.row(ptrs[0], 0) }.gap_to(WIDEST) == 0;
                    let may_stream = rows_are_inner && columns_are_inner && is_aligned;
                    let stores = if stores == Stores::Streamed && !may_stream {
                        Stores::Plain
                    } else {
                        stores
                    };
                    let block = Block { target, source, batch, skews, stores, source_ahead };
                    // SAFETY: as for the grid, and the fence follows.
                    unsafe { entries::transpose_block(tier, (size, is_lines))(ptrs, &block) };
                }
            }
        });
        if stores == Stores::Streamed {
            fence();
        }
    }

    /// Where to cut the rows of an operand, the first of which is at `first`. Long rows have a tile at
    /// each end, and then inner cuts of whole tiles that start at cache lines and do not overlap.
    fn cuts(&self, operand: usize, first: Ptr) -> impl Iterator<Item = (Range<usize>, bool)> {
        let (len, tile) = (self.rows[1 - operand].elements(), self.tile.lens()[operand]);
        let is_long = len * self.tile.size >= LEAST_ALIGNED_BYTES;
        let aligns = is_long && are_lines_apart(&self.rows[operand]);
        let start = if aligns { first.gap_to(WIDEST) / self.tile.size } else { 0 };
        let end = if is_long { len - (len - start) % tile } else { 0 };
        let head = (start > 0).then_some(0..start.max(tile));
        let tail = (end < len).then_some(end.min(len - tile)..len);
        let inner = (start..end)
            .step_by(BLOCK_ROWS)
            .map(move |start| (start..end.min(start + BLOCK_ROWS), true));
        head.into_iter().chain(tail).map(|cut| (cut, false)).chain(inner)
    }
}

/// Whether more rows of a tile than L1 has ways fall into one of its sets.
pub(super) fn crowds(stride: isize, size: usize) -> bool {
    stride % (COLLIDING_BYTES * size as isize) == 0
}

fn are_lines_apart(rows: &Nest<1>) -> bool {
    rows.axes.iter().all(|axis| axis.strides[0] % WIDEST as isize == 0)
}

/// The offsets of a range of rows, kept until another range is asked for.
struct RowTable<'a> {
    offsets: &'a mut Buffer<{ LISTED_ROWS * size_of::<isize>() }>,
    rows: Range<usize>,
}

impl<'a> RowTable<'a> {
    fn new(offsets: &'a mut Buffer<{ LISTED_ROWS * size_of::<isize>() }>) -> Self {
        Self { offsets, rows: 0..0 }
    }

    /// The table, and the bytes that its offsets count from.
    fn of(&mut self, loops: &Nest<1>, mut rows: Range<usize>) -> (Listed, isize) {
        assert!(rows.len() <= LISTED_ROWS);
        let (offsets, count, mut base, mut skipped) = (self.offsets.ptr(), rows.len(), 0, 0);
        // Evenly spaced rows all share one table, and so do all that fit it.
        if let [axis] = loops.axes[..] {
            base = axis.strides[0].wrapping_mul(rows.start as isize);
            rows = 0..count.max(self.rows.end);
        } else if loops.elements() <= LISTED_ROWS {
            (skipped, rows) = (rows.start, 0..loops.elements());
        }
        if self.rows != rows {
            let mut slot = offsets;
            list_offsets(&loops.axes, 0, rows.clone(), &mut |first, count, stride| {
                for index in 0..count {
                    // SAFETY: the table has room for the rows.
                    unsafe { slot.element::<isize>(index).write(first + index as isize * stride) };
                }
                slot = slot.element::<isize>(count);
            });
            self.rows = rows;
        }
        (Listed { offsets: offsets.element::<isize>(skipped), count }, base)
    }
}

/// Gives the offsets of a range of the steps of `loops`, as the first, count and stride of each run.
fn list_offsets(
    loops: &[Axis<1>],
    first: isize,
    mut steps: Range<usize>,
    each: &mut impl FnMut(isize, usize, isize),
) {
    let Some((&Axis { strides: [stride], .. }, inner)) = loops.split_first() else { return };
    if inner.is_empty() {
        return each(first + steps.start as isize * stride, steps.len(), stride);
    }
    let len: usize = inner.iter().map(|axis| axis.len).product();
    let mut index = if steps.start == 0 { 0 } else { steps.start / len };
    while !steps.is_empty() {
        let (start, first) = (index * len, first + index as isize * stride);
        let within = steps.start - start..len.min(steps.end - start);
        match *inner {
            // Its runs may be too short to repay a call.
            [Axis { strides: [stride], .. }] => {
                each(first + within.start as isize * stride, within.len(), stride)
            }
            _ => list_offsets(inner, first, within, each),
        }
        (steps.start, index) = (start + len, index + 1);
    }
}
