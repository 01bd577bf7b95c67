//! Copying between any two layouts and types.
//!
//! Long runs are copied or converted as rows. Short ones are [transposed](super::transpose) or
//! [shuffled](super::shuffle) in registers. What is left goes cell by cell, in blocks that fit L1.

mod mover;
pub(super) mod vector;

pub use mover::Cells;
use mover::Mover;

use super::elementwise::{RowLayout, Sweep, TINY};
use super::shuffle::Shuffle;
use super::simd::{Ty, WIDEST};
use super::transpose::Tiles;
use super::{Arena, Axis, BLOCK_BYTES, Demand, Kept, Machine, Nest, Prepared, Ptr, cache_bytes};

/// The buffer of a copy that takes two steps. It is the only one, so it can be larger than a block.
const STAGED_BYTES: usize = 4 * BLOCK_BYTES;

/// Copies operand 1 to operand 0, converting from `types[1]` to `types[0]`.
///
/// # Safety
/// The nest must be valid at `ptrs`, with its two sides apart. If the machine streams, a fence must
/// follow.
pub unsafe fn copy(machine: Machine<'_>, mut nest: Nest<2>, types: [Ty; 2], ptrs: [Ptr; 2]) {
    nest.follow(0);
    // SAFETY: the caller's contract, and the tasks' slices do not overlap.
    machine.share_nest(&nest, &|machine, nest| unsafe {
        if types[0] == types[1] {
            move_cells(machine, Cells::new(nest.clone(), types[0].size()), ptrs);
        } else {
            convert(machine, nest, types, ptrs);
        }
    });
}

/// # Safety
/// As [`copy`].
unsafe fn move_cells(machine: Machine<'_>, cells: Cells, ptrs: [Ptr; 2]) {
    // SAFETY: each way copies just the cells, which the caller lends.
    unsafe {
        if cells.is_simple() {
            return cells.sweep(machine).run(ptrs);
        } else if let Some(tiles) = Tiles::new(machine, &cells) {
            return tiles.run(ptrs);
        } else if with_shuffle(machine, &cells, &mut |outer, shuffle| {
            outer.for_each(ptrs, |ptrs| shuffle.run(|_| ptrs));
        }) {
            return;
        }
        let Cells { ref nest, cell } = cells;
        if cells.transposes_pixels(machine) {
            return transpose_pixels(machine, &cells, ptrs);
        }
        // Both sides of a block stay in L1.
        let extents = nest.block_extents([cell; 2], cache_bytes(1) / 4 / cell);
        nest.for_each_block_shape(&extents, &mut |blocks, block| {
            let sweep = Sweep::cells(machine, block.clone(), cell);
            blocks.for_each(ptrs, |ptrs| sweep.run(ptrs));
        });
    }
}

/// Transposes cells that are a few lanes, such as pixels: first the lanes, which parts the channels, and then
/// a shuffle puts those together again.
///
/// # Safety
/// As [`copy`].
#[inline(never)]
unsafe fn transpose_pixels(
    machine: Machine<'_>,
    &Cells { ref nest, cell }: &Cells,
    ptrs: [Ptr; 2],
) {
    let lane = if cell % 2 == 0 { Ty::U16 } else { Ty::U8 };
    let channels = Axis { len: cell / lane.size(), strides: [lane.size() as isize; 2] };
    // Each side of a block is a tile or more.
    let extents =
        nest.block_extents_with(WIDEST / lane.size() * cell, [cell; 2], STAGED_BYTES / cell);
    nest.for_each_block_shape(&extents, &mut |blocks, block| {
        let mut block = block.clone();
        block.axes.insert(block.axes.len().saturating_sub(1), channels);
        Arena::with(staging(&block), &mut |arena| {
            let buffer = arena.buffer(block.elements() * lane.size());
            let transfer = Transfer::through(machine, block.clone(), [lane; 3], buffer, arena);
            // SAFETY: the caller lends each block.
            blocks.for_each(ptrs, |ptrs| unsafe { transfer.run(ptrs) });
        });
    });
}

/// Lends `work` a shuffle and the loops outside it. Returns whether there is one.
fn with_shuffle(
    machine: Machine<'_>,
    cells: &Cells,
    work: &mut dyn FnMut(&Nest<2>, &Shuffle),
) -> bool {
    let mut found = false;
    Arena::with(Demand::default(), &mut |arena| {
        let shuffle = Shuffle::for_copy(machine, cells, arena);
        found = shuffle.inspect(|(outer, shuffle)| work(outer, shuffle)).is_some();
    });
    found
}

/// # Safety
/// As [`copy`], for a nest that follows its output.
unsafe fn convert(machine: Machine<'_>, nest: &Nest<2>, types: [Ty; 2], ptrs: [Ptr; 2]) {
    if converts_directly(nest, types) {
        // SAFETY: the caller's contract.
        return unsafe { Sweep::convert(machine, nest.clone(), types).run(ptrs) };
    }
    let sizes = types.map(Ty::size);
    let capacity = STAGED_BYTES / sizes[usize::from(has_rows(nest, 0, types))];
    nest.for_each_block_shape(&nest.block_extents(sizes, capacity), &mut |blocks, block| {
        Arena::with(staging(block), &mut |arena| {
            let buffer = (arena.buffer(STAGED_BYTES), STAGED_BYTES);
            let transfer = Transfer::within(machine, block.clone(), types, |_| buffer, arena);
            // SAFETY: the caller's contract.
            blocks.for_each(ptrs, |ptrs| unsafe { transfer.run(ptrs) });
        });
    });
}

fn staging(block: &Nest<2>) -> Demand {
    Demand {
        temporaries: 0,
        buffers: STAGED_BYTES / BLOCK_BYTES,
        kernels: 2,
        axes: block.axes.len(),
    }
}

fn has_rows(nest: &Nest<2>, operand: usize, types: [Ty; 2]) -> bool {
    nest.row_layout(operand, types[operand], Ty::F32) == RowLayout::Contiguous
}

fn converts_directly(nest: &Nest<2>, types: [Ty; 2]) -> bool {
    let contiguous = nest.innermost().strides == types.map(|ty| ty.size() as isize);
    (contiguous && nest.innermost().len >= 8) || nest.elements() <= TINY / 2
}

/// A copy of one block. If it both rearranges and converts, it does one after the other in L1.
pub struct Transfer {
    first: Kept<Mover, 2>,
    second: Option<(Kept<Mover, 2>, Ptr)>,
}

impl Transfer {
    /// The block must fit [`BLOCK_BYTES`] in the narrower type.
    pub fn new(machine: Machine<'_>, block: Nest<2>, types: [Ty; 2], arena: &mut Arena) -> Self {
        Self::within(machine, block, types, |arena| (arena.temporary(), BLOCK_BYTES), arena)
    }

    /// As [`Self::new`], with the buffer and its size that `buffer` gives if one is needed.
    fn within(
        machine: Machine<'_>,
        mut block: Nest<2>,
        types: [Ty; 2],
        buffer: impl FnOnce(&Arena) -> (Ptr, usize),
        arena: &mut Arena,
    ) -> Self {
        block.follow(0);
        if types[0] == types[1] || converts_directly(&block, types) {
            return Self { first: Mover::new(machine, block, types, arena), second: None };
        }
        // The conversion happens on the side that has rows, and the buffer is in that side's order.
        let (buffer, bytes) = buffer(arena);
        let fits = |side: usize| block.elements() * types[side].size() <= bytes;
        let converts_last = !fits(0) || (fits(1) && has_rows(&block, 0, types));
        block.follow(usize::from(!converts_last));
        let between = types[usize::from(converts_last)];
        Self::through(machine, block, [types[0], between, types[1]], buffer, arena)
    }

    /// Two copies, by way of a buffer that has the block's order and the middle type.
    fn through(
        machine: Machine<'_>,
        block: Nest<2>,
        [to, between, from]: [Ty; 3],
        buffer: Ptr,
        arena: &mut Arena,
    ) -> Self {
        let (mut first, mut second) = (block.clone(), block);
        first.make_dense(0, between.size(), false);
        second.make_dense(1, between.size(), false);
        Self {
            first: Mover::new(machine.cached(), first, [between, from], arena),
            second: Some((Mover::new(machine, second, [to, between], arena), buffer)),
        }
    }
}

impl Prepared<2> for Transfer {
    #[inline]
    unsafe fn run(&self, [to, from]: [Ptr; 2]) {
        // SAFETY: the caller's contract, and the block fits the buffer.
        unsafe {
            let Some((second, buffer)) = &self.second else {
                return self.first.run([to, from]);
            };
            self.first.run([*buffer, from]);
            second.run([to, *buffer]);
        }
    }
}

/// What [`copy`] will mostly run, for people to read.
pub fn kernel_name(machine: Machine<'_>, nest: &Nest<2>, types: [Ty; 2]) -> &'static str {
    if types[0] != types[1] {
        return if converts_directly(nest, types) { "convert" } else { "staged-convert" };
    }
    match Cells::new(nest.clone(), types[0].size()) {
        cells if cells.is_simple() => "rows",
        cells if Tiles::new(machine, &cells).is_some() => "tiles",
        cells if with_shuffle(machine, &cells, &mut |_, _| ()) => "shuffle",
        _ => "cells",
    }
}
