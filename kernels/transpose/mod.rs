//! Copies whose two sides are contiguous along different axes.
//!
//! The axes that are contiguous in the target are one side of a matrix, and those in the source the
//! other. Tables of row offsets hide how many axes that is. The matrix is cut into blocks, and those
//! into tiles that are transposed in registers.

pub(super) mod vector;

use core::ops::Range;

use super::copy::Cells;
use super::simd::{SECTION, WIDEST, fence};
use super::{Axis, Buffer, Entry, Isa, Machine, Nest, Ptr, entries};
use vector::{Block, Rows};

/// The rows on either side of a block, and the most: a streamed block need not fit the cache.
const BLOCK_ROWS: usize = 128;
const MOST_ROWS: usize = 1024;

/// Rows that are a multiple of these apart compete for a few sets of L1, or for just one.
const COLLIDING_BYTES: isize = 1 << 10;
const PAGE_BYTES: isize = 4 << 10;

/// From this size of job on, colliding rows push one another out of L2, and are better streamed.
const LEAST_STREAMED_BYTES: usize = 8 << 20;

/// A row this long gains more from starting its tiles at cache lines than one more tile costs.
const LEAST_ALIGNED_BYTES: usize = 8 * WIDEST;

pub struct Tiles {
    outer: Nest<2>,
    batch: Axis<2>,
    /// For each operand, the loops over its rows, which run along the other's.
    rows: [Nest<1>; 2],
    size: usize,
    /// The length of a tile's rows in each operand.
    tile: [usize; 2],
    streams: bool,
    entry: Entry<2, Block>,
}

impl Tiles {
    /// `None` unless the cells are lanes, and both sides have rows of at least a section.
    pub fn new(machine: Machine<'_>, cells: &Cells) -> Option<Self> {
        let size = Some(cells.cell).filter(|cell| matches!(cell, 1 | 2 | 4 | 8))?;
        let (mut outer, mut rows) = (cells.nest.clone(), [Nest::new(), Nest::new()]);
        let mut run = [size; 2];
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
                (run[side] / size).saturating_mul(outer.axes[index].len) > MOST_ROWS;
            if outgrows_table && run[side] >= LEAST_ALIGNED_BYTES {
                break;
            }
            let Axis { len, strides } = outer.axes.remove(index);
            rows[1 - side].axes.insert(0, Axis { len, strides: [strides[1 - side]] });
            run[side] *= len;
        }
        let isa = machine.isa.fitting(run[0]);
        if isa == Isa::SCALAR || run[1] < SECTION {
            return None;
        }
        let (tile, entry) = if run[0].min(run[1]) >= WIDEST {
            ([WIDEST / size; 2], entries::transpose_lines(isa, size))
        } else {
            ([isa.lanes(size), SECTION / size], entries::transpose_sections(isa, size))
        };
        let batch = if run[0].max(run[1]) < LEAST_ALIGNED_BYTES { outer.pop() } else { Axis::UNIT };
        let overflows_l2 = machine.bytes >= LEAST_STREAMED_BYTES && !machine.is_read_again;
        let streams =
            (machine.stream || (overflows_l2 && collide(&rows[0]))) && are_lines_apart(&rows[0]);
        Some(Self { outer, batch, rows, size, tile, streams, entry })
    }

    /// Whether the target's rows fill only the narrowest vectors.
    pub fn has_short_rows(&self) -> bool {
        self.rows[1].elements() * self.size < 2 * SECTION
    }

    /// # Safety
    /// The copy must be valid at `ptrs`.
    pub unsafe fn run(&self, ptrs: [Ptr; 2]) {
        let Self { batch, size, streams, .. } = *self;
        let (mut targets, mut sources) = (Buffer::UNINIT, Buffer::UNINIT);
        let (mut targets, mut sources) = (RowTable::new(&mut targets), RowTable::new(&mut sources));
        let skews = self.rows.iter().any(|rows| rows.innermost().strides[0] % PAGE_BYTES == 0);
        self.outer.for_each(ptrs, |[to, from]| {
            for (rows, rows_are_inner) in self.cuts(1, from) {
                for (columns, columns_are_inner) in self.cuts(0, to) {
                    let (target, to_base) = targets.of(&self.rows[0], rows.clone());
                    let (source, from_base) = sources.of(&self.rows[1], columns.clone());
                    let ptrs = [
                        to.offset(to_base).step(columns.start, size as isize),
                        from.offset(from_base).step(rows.start, size as isize),
                    ];
                    // SAFETY: the table has a first row.
                    let is_aligned = unsafe { target.row(ptrs[0], 0) }.gap_to(WIDEST) == 0;
                    let streams = streams && rows_are_inner && columns_are_inner && is_aligned;
                    // SAFETY: the caller's contract; no cut is shorter than a tile, and the fence follows.
                    unsafe { (self.entry)(ptrs, &Block { target, source, batch, skews, streams }) };
                }
            }
        });
        if streams {
            fence();
        }
    }

    /// Where to cut the rows of an operand, the first of which is at `first`. Long rows have a tile at
    /// each end, and then inner cuts of whole tiles that start at cache lines and do not overlap.
    fn cuts(&self, operand: usize, first: Ptr) -> impl Iterator<Item = (Range<usize>, bool)> {
        let (len, tile) = (self.rows[1 - operand].elements(), self.tile[operand]);
        let is_long = len * self.size >= LEAST_ALIGNED_BYTES;
        let aligns = is_long && are_lines_apart(&self.rows[operand]);
        let start = if aligns { first.gap_to(WIDEST) / self.size } else { 0 };
        let end = if is_long { len - (len - start) % tile } else { 0 };
        let head = (start > 0).then_some(0..start.max(tile));
        let tail = (end < len).then_some(end.min(len - tile)..len);
        let part = if self.streams || len <= 2 * BLOCK_ROWS { MOST_ROWS } else { BLOCK_ROWS };
        let inner =
            (start..end).step_by(part).map(move |start| (start..end.min(start + part), true));
        head.into_iter().chain(tail).map(|cut| (cut, false)).chain(inner)
    }
}

fn collide(rows: &Nest<1>) -> bool {
    rows.innermost().strides[0] % COLLIDING_BYTES == 0
}

fn are_lines_apart(rows: &Nest<1>) -> bool {
    rows.axes.iter().all(|axis| axis.strides[0] % WIDEST as isize == 0)
}

/// The offsets of a range of rows, kept until another range is asked for.
struct RowTable<'a> {
    offsets: &'a mut Buffer<{ MOST_ROWS * size_of::<isize>() }>,
    rows: Range<usize>,
}

impl<'a> RowTable<'a> {
    fn new(offsets: &'a mut Buffer<{ MOST_ROWS * size_of::<isize>() }>) -> Self {
        Self { offsets, rows: 0..0 }
    }

    /// The table, and the bytes that its offsets count from.
    fn of(&mut self, loops: &Nest<1>, mut rows: Range<usize>) -> (Rows, isize) {
        assert!(rows.len() <= MOST_ROWS);
        let (offsets, count, mut base, mut skipped) = (self.offsets.ptr(), rows.len(), 0, 0);
        // Evenly spaced rows all share one table, and so do all that fit it.
        if let [axis] = loops.axes[..] {
            base = axis.strides[0].wrapping_mul(rows.start as isize);
            rows = 0..count.max(self.rows.end);
        } else if loops.elements() <= MOST_ROWS {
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
        (Rows { offsets: offsets.element::<isize>(skipped), count }, base)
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
        list_offsets(inner, first, steps.start - start..len.min(steps.end - start), each);
        (steps.start, index) = (start + len, index + 1);
    }
}
