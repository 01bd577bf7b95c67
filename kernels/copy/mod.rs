//! Copying between any two layouts and types.
//!
//! Long runs are copied or converted as rows. Short ones are [transposed](super::transpose) or
//! [shuffled](super::shuffle) in registers. What is left goes cell by cell, in blocks that fit L1.

mod mover;
pub(super) mod vector;

pub use mover::Cells;
pub(super) use mover::Mover;

use super::elementwise::{RowLayout, Sweep, TINY};
use super::simd::Ty;
use super::{Arena, BLOCK_BYTES, Kept, Machine, Nest, Ptr};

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
    if cells.is_simple() {
        // SAFETY: the caller's contract.
        return unsafe { cells.sweep(machine).run(ptrs) };
    }
    Arena::with(&mut |arena| {
        if let Some(mover) = Mover::rearranging(machine, &cells, arena) {
            // SAFETY: the caller's contract.
            return unsafe { mover.run(ptrs) };
        }
        let Cells { ref nest, cell } = cells;
        let extents = nest.block_extents([cell; 2], BLOCK_BYTES / cell);
        nest.for_each_block_shape(&extents, &mut |blocks, block| {
            let sweep = Sweep::cells(machine, block, cell);
            // SAFETY: the caller's contract.
            blocks.for_each(ptrs, |ptrs| unsafe { sweep.run(ptrs) });
        });
    });
}

/// # Safety
/// As [`copy`], for a nest that follows its output.
unsafe fn convert(machine: Machine<'_>, nest: &Nest<2>, types: [Ty; 2], ptrs: [Ptr; 2]) {
    if converts_directly(nest, types) {
        // SAFETY: the caller's contract.
        return unsafe { Sweep::convert(machine, nest.clone(), types).run(ptrs) };
    }
    let sizes = types.map(Ty::size);
    let extents =
        nest.block_extents(sizes, BLOCK_BYTES / sizes[usize::from(has_rows(nest, 0, types))]);
    nest.for_each_block_shape(&extents, &mut |blocks, block| {
        Arena::with(&mut |arena| {
            let transfer = Transfer::new(machine, block.clone(), types, arena);
            // SAFETY: the caller's contract.
            blocks.for_each(ptrs, |ptrs| unsafe { transfer.run(ptrs) });
        });
    });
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
    first: Kept<Mover>,
    second: Option<(Kept<Mover>, Ptr)>,
}

impl Transfer {
    /// The block must fit [`BLOCK_BYTES`] in the narrower type.
    pub fn new(
        machine: Machine<'_>,
        mut block: Nest<2>,
        types: [Ty; 2],
        arena: &mut Arena,
    ) -> Self {
        block.follow(0);
        if types[0] == types[1] || converts_directly(&block, types) {
            return Self { first: Mover::new(machine, block, types, arena), second: None };
        }
        // The conversion happens on the side that has rows, and the buffer is in that side's order.
        let fits = |side: usize| block.elements() * types[side].size() <= BLOCK_BYTES;
        let converts_last = !fits(0) || (fits(1) && has_rows(&block, 0, types));
        block.follow(usize::from(!converts_last));
        let between = types[usize::from(converts_last)];
        let (mut first, mut second) = (block.clone(), block);
        first.make_dense(0, between.size(), false);
        second.make_dense(1, between.size(), false);
        Self {
            first: Mover::new(machine.cached(), first, [between, types[1]], arena),
            second: Some((
                Mover::new(machine, second, [types[0], between], arena),
                arena.temporary(),
            )),
        }
    }

    /// # Safety
    /// As [`Mover::run`].
    #[inline]
    pub unsafe fn run(&self, [to, from]: [Ptr; 2]) {
        // SAFETY: the caller's contract, and the block fits the buffer.
        unsafe {
            let Some((second, buffer)) = &self.second else {
                return self.first.get().run([to, from]);
            };
            self.first.get().run([*buffer, from]);
            second.get().run([to, *buffer]);
        }
    }
}

/// What [`copy`] will mostly run, for people to read.
pub fn kernel_name(machine: Machine<'_>, nest: &Nest<2>, types: [Ty; 2]) -> &'static str {
    if types[0] != types[1] {
        return if converts_directly(nest, types) { "convert" } else { "staged-convert" };
    }
    let (cells, mut name) = (Cells::new(nest.clone(), types[0].size()), "");
    Arena::with(&mut |arena| {
        name = match Mover::rearranging(machine, &cells, arena) {
            Some(Mover::Tiles(_)) => "tiles",
            Some(_) => "shuffle",
            None if cells.is_simple() => "rows",
            None => "cells",
        };
    });
    name
}
