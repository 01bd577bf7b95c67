//! Copies whose two sides are contiguous along different axes.
//!
//! The axes that are contiguous in the target are one side of a matrix, and those in the source the
//! other. Tables of row offsets hide how many axes that is. The matrix is cut into blocks that fit L1.

pub(super) mod vector;

use core::mem::MaybeUninit;
use core::ops::Range;

use super::blocks::even_part;
use super::copy::Cells;
use super::simd::SECTION;
use super::{Axis, Entry, Isa, Machine, Nest, Ptr, entries};
use vector::Block;

/// The most rows on either side of a block.
const MOST_ROWS: usize = 512;

pub struct Tiles {
    outer: Nest<2>,
    batch: Axis<2>,
    /// For each operand, the loops over its rows, which run along the other's.
    rows: [Nest<1>; 2],
    size: usize,
    lanes: usize,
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
            let Axis { len, strides } = outer.axes.remove(index);
            rows[1 - side].axes.insert(0, Axis { len, strides: [strides[1 - side]] });
            run[side] *= len;
        }
        let isa = machine.isa.fitting(run[0]);
        if isa == Isa::SCALAR || run[1] < SECTION {
            return None;
        }
        let is_one_block =
            run[0] * run[1] / size <= 16 << 10 && run[0].max(run[1]) / size <= MOST_ROWS;
        let batch = if is_one_block { outer.pop() } else { Axis::UNIT };
        let (lanes, entry) = (isa.lanes(size), entries::transpose(isa, size));
        Some(Self { outer, batch, rows, size, lanes, entry })
    }

    /// # Safety
    /// The copy must be valid at `ptrs`. If the machine streamed, a fence must follow.
    pub unsafe fn run(&self, ptrs: [Ptr; 2]) {
        let [height, width] = [0, 1].map(|side| self.rows[side].elements());
        let side = [128, 128, 0, 64, 0, 0, 0, 32][self.size - 1];
        let block_height = even_part(height, (side * side / width).clamp(side, MOST_ROWS));
        let block_width = even_part(width, (side * side / block_height).clamp(side, MOST_ROWS));
        let (mut targets, mut sources) = (RowTable::new(), RowTable::new());
        self.outer.for_each(ptrs, |[to, from]| {
            for rows in cover(height, block_height, SECTION / self.size) {
                for columns in cover(width, block_width, self.lanes) {
                    let size = self.size as isize;
                    let ptrs = [to.step(columns.start, size), from.step(rows.start, size)];
                    let block = Block {
                        target_rows: targets.of(&self.rows[0], rows.clone()),
                        source_rows: sources.of(&self.rows[1], columns),
                        batch: self.batch,
                        stream: false,
                    };
                    // SAFETY: the caller's contract, and `cover` leaves no side too short.
                    unsafe { (self.entry)(ptrs, &block) };
                }
            }
        });
    }
}

/// Ranges of `part` that cover `0..len`. The last reaches back if it would be shorter than `least`.
fn cover(len: usize, part: usize, least: usize) -> impl Iterator<Item = Range<usize>> {
    let part = part.max(least);
    (0..len.div_ceil(part))
        .map(move |index| (index * part).min(len - least)..len.min((index + 1) * part))
}

/// The offsets of a range of rows, kept until another range is asked for.
struct RowTable {
    offsets: [MaybeUninit<isize>; MOST_ROWS],
    rows: Range<usize>,
}

impl RowTable {
    fn new() -> Self {
        Self { offsets: [MaybeUninit::uninit(); MOST_ROWS], rows: 0..0 }
    }

    fn of(&mut self, loops: &Nest<1>, rows: Range<usize>) -> (Ptr, usize) {
        if self.rows != rows {
            let (inner, mut row) = (loops.innermost(), rows.start);
            while row < rows.end {
                let first = loops.nth([Ptr::NULL], row)[0].position();
                let len = (inner.len - row % inner.len).min(rows.end - row);
                for (step, offset) in self.offsets[row - rows.start..][..len].iter_mut().enumerate()
                {
                    offset.write(first + step as isize * inner.strides[0]);
                }
                row += len;
            }
            self.rows = rows;
        }
        (Ptr::new(self.offsets.as_ptr()), self.rows.len())
    }
}
