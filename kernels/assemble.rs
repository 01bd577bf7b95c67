//! Several copies that each handle a part of every row, run together so that memory is passed once.

use smallvec::SmallVec;

use super::blocks::inner_extents;
use super::copy::{Cells, Mover, copy};
use super::shuffle::{RowCopy, Shuffle};
use super::simd::Ty;
use super::{Arena, BLOCK_BYTES, Machine, Nest, PerAxis, Ptr};

/// The most parts that are run together.
pub const MAX_PARTS: usize = 27;

/// Parts shorter than this, on average, are worth a shuffle.
pub const SHORT_PART_BYTES: usize = 32;

pub struct Part {
    pub ptrs: [Ptr; 2],
    /// The loops over the rows. All parts have the same lengths here.
    pub rows: Nest<2>,
    /// The loops within a row.
    pub row: Nest<2>,
    /// Parts that name the same tensor have the same pointer and the same `rows` for it.
    pub tensors: [usize; 2],
    /// Whether the source is one element, repeated for the length of any vector.
    pub is_fill: bool,
}

/// Runs the parts that `list` gives. Fills have the target's type, and the other sources `types[1]`.
///
/// # Safety
/// Each part must be a valid copy, and no target overlap another or a source. If the machine streams,
/// a fence must follow.
pub unsafe fn assemble(
    machine: Machine<'_>,
    types: [Ty; 2],
    list: &mut dyn FnMut(&mut dyn FnMut(Part)),
) {
    let mut waiting = SmallVec::<[Part; MAX_PARTS]>::new();
    list(&mut |mut part| {
        let row_bytes = part.row.elements() * types[0].size();
        // SAFETY: the caller's contract.
        unsafe {
            if part.rows.axes.is_empty()
                || row_bytes >= BLOCK_BYTES
                || machine.bytes <= 2 * BLOCK_BYTES
            {
                part.rows.append(&part.row);
                let types = part_types(&part, types);
                return copy(machine, part.rows, types, part.ptrs);
            }
            waiting.push(part);
            if waiting.len() == MAX_PARTS {
                run_together(machine, types, &mut waiting);
                waiting.clear();
            }
        }
    });
    if !waiting.is_empty() {
        // SAFETY: the caller's contract.
        unsafe { run_together(machine, types, &mut waiting) };
    }
}

fn part_types(part: &Part, types: [Ty; 2]) -> [Ty; 2] {
    if part.is_fill { [types[0]; 2] } else { types }
}

/// # Safety
/// As [`assemble`].
unsafe fn run_together(machine: Machine<'_>, types: [Ty; 2], parts: &mut [Part]) {
    merge_rows(parts);
    parts.iter_mut().for_each(|part| part.row.follow(0));
    let mut shuffled = false;
    if types[0] == types[1] {
        // SAFETY: the caller's contract.
        Arena::with(&mut |arena| {
            shuffled = unsafe { try_shuffle(machine, types[0], parts, arena) }.is_some()
        });
    }
    if shuffled {
        return;
    }
    let row_bytes: usize = parts.iter().map(|part| part.row.elements() * types[0].size()).sum();
    let extents =
        inner_extents(parts[0].rows.axes.iter().map(|axis| axis.len), BLOCK_BYTES / row_bytes);
    // Only one axis is cut, so there are whole blocks and maybe one shape more.
    for shape in 0..2 {
        Arena::with(&mut |arena| {
            let mut movers = SmallVec::<[(Nest<2>, Mover); MAX_PARTS]>::new();
            for part in parts.iter() {
                let mut shapes = 0..;
                part.rows.for_each_block_shape(&extents, &mut |blocks, mut block| {
                    if shapes.next() == Some(shape) {
                        block.append(&part.row);
                        movers.push((
                            blocks.clone(),
                            Mover::new(machine, block, part_types(part, types), arena),
                        ));
                    }
                });
            }
            for index in 0..movers.first().map_or(0, |(blocks, _)| blocks.elements()) {
                for (part, (blocks, mover)) in parts.iter().zip(&movers) {
                    // SAFETY: the caller's contract.
                    unsafe { mover.run(blocks.nth(part.ptrs, index)) };
                }
            }
        });
    }
}

/// Joins the loops over rows that are one loop in every part.
fn merge_rows(parts: &mut [Part]) {
    for inner in (1..parts[0].rows.axes.len()).rev() {
        if parts.iter().all(|part| part.rows.axes[inner - 1].continues(&part.rows.axes[inner])) {
            for Part { rows, .. } in parts.iter_mut() {
                let outer = rows.axes.remove(inner - 1);
                rows.axes[inner - 1].len *= outer.len;
            }
        }
    }
}

/// # Safety
/// As [`assemble`].
unsafe fn try_shuffle(
    machine: Machine<'_>,
    ty: Ty,
    parts: &mut [Part],
    arena: &mut Arena,
) -> Option<()> {
    let row_copy = |part: &Part| RowCopy {
        cells: Cells::new(part.row.clone(), ty.size()),
        strides: part.rows.innermost().strides,
        tensors: part.tensors,
        is_fill: part.is_fill,
    };
    let copies: SmallVec<[RowCopy; MAX_PARTS]> = parts.iter().map(row_copy).collect();
    let cells: usize = copies.iter().map(|copy| copy.cells.nest.elements()).sum();
    let bytes: usize = parts.iter().map(|part| part.row.elements() * ty.size()).sum();
    (bytes < SHORT_PART_BYTES * cells).then_some(())?;
    let shuffle = Shuffle::new(machine, &copies, parts[0].rows.innermost().len, arena)?;
    parts.iter_mut().for_each(|part| _ = part.rows.pop());
    for index in 0..parts[0].rows.elements() {
        let ptrs: SmallVec<[_; MAX_PARTS]> =
            parts.iter().map(|part| part.rows.nth(part.ptrs, index)).collect();
        // SAFETY: the caller's contract.
        unsafe { shuffle.run(&ptrs) };
    }
    Some(())
}

/// Lists the values of `items` in `order`.
pub fn in_order<T: Clone>(items: &[T], order: &[usize]) -> PerAxis<T> {
    order.iter().map(|&axis| items[axis].clone()).collect()
}
