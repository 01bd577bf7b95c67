//! Several copies that each handle a part of every row, run together so that memory is passed once.

use smallvec::SmallVec;

use super::copy::{Cells, copy};
use super::elementwise::vector::Grid;
use super::shuffle::{RowCopy, Shuffle};
use super::simd::Ty;
use super::{Arena, Axis, Isa, Machine, Nest, Ptr, entries};

/// The most parts that are run together.
pub const MAX_PARTS: usize = 27;

/// Cells shorter than this, on average, are worth a shuffle.
const SHORT_CELL_BYTES: usize = 48;

/// A part this long is as fast on its own.
pub const LONG_PART_BYTES: usize = 4 << 10;

/// The bytes of the rows that all parts finish before they go on, while those are in L1.
const TURN_BYTES: usize = 16 << 10;

/// What a part should copy in one turn, on average, to be worth the call.
const LEAST_CALL_BYTES: usize = 2 << 10;

/// The bytes of the repeated element that a fill's source points to.
pub const FILL_BYTES: usize = 256;

pub struct Part {
    pub ptrs: [Ptr; 2],
    /// The loops over the rows. All parts have the same lengths here.
    pub rows: Nest<2>,
    /// The loops within a row.
    pub row: Nest<2>,
    /// Parts that name the same tensor have the same pointer and the same `rows` for it.
    pub tensors: [usize; 2],
    /// The [pattern](Ty::pattern) of a fill, which the source repeats for [`FILL_BYTES`].
    pub fill: Option<u64>,
}

impl Part {
    /// # Safety
    /// As [`assemble`].
    unsafe fn run_alone(&self, machine: Machine<'_>, types: [Ty; 2]) {
        let mut nest = self.rows.clone();
        nest.append(&self.row);
        // SAFETY: the caller's contract.
        unsafe {
            copy(machine, nest, if self.fill.is_some() { [types[0]; 2] } else { types }, self.ptrs)
        }
    }

    fn cells(&self, ty: Ty) -> Cells {
        let mut row = self.row.clone();
        row.follow(0);
        // A short fill is one cell, copied from the repeated element.
        if let Some(inner) = row
            .axes
            .last_mut()
            .filter(|inner| self.fill.is_some() && inner.len * ty.size() <= FILL_BYTES)
        {
            inner.strides[1] =
                if inner.strides[0] == ty.size() as isize { inner.strides[0] } else { 0 };
        }
        Cells::new(row, ty.size())
    }
}

pub type EachPart<'a> = &'a mut dyn FnMut(Part);

/// Runs the parts that `list` gives. Fills have the target's type, and the other sources `types[1]`.
///
/// # Safety
/// Each part must be a valid copy, and no target overlap another or a source. If the machine streams,
/// a fence must follow.
pub unsafe fn assemble(machine: Machine<'_>, types: [Ty; 2], list: &mut dyn FnMut(EachPart<'_>)) {
    let mut waiting = SmallVec::<[Part; MAX_PARTS]>::new();
    // SAFETY: the caller's contract.
    unsafe {
        list(&mut |part| {
            let is_long = part.row.elements() * types[0].size() >= LONG_PART_BYTES;
            if is_long || types[0] != types[1] || part.rows.elements() < 4 {
                return part.run_alone(machine, types);
            }
            waiting.push(part);
            if waiting.len() == MAX_PARTS {
                run_together(machine, types[0], &mut waiting);
                waiting.clear();
            }
        });
        match &mut waiting[..] {
            [] => {}
            [only] => only.run_alone(machine, types),
            parts => run_together(machine, types[0], parts),
        }
    }
}

/// # Safety
/// As [`assemble`].
unsafe fn run_together(machine: Machine<'_>, ty: Ty, parts: &mut [Part]) {
    merge_rows(parts);
    let mut copies = SmallVec::<[RowCopy; MAX_PARTS]>::new();
    for part in parts.iter_mut() {
        let (tensors, fill, inner) = (part.tensors, part.fill, part.rows.pop());
        copies.push(RowCopy {
            cells: part.cells(ty),
            rows: [part.rows.pop(), inner],
            tensors,
            fill,
        });
    }
    let cells: usize = copies.iter().map(|copy| copy.cells.nest.elements()).sum();
    let (bytes, mut shuffled) = (copies.iter().map(RowCopy::bytes).sum(), false);
    if bytes < SHORT_CELL_BYTES * cells && Shuffle::pays_for_rows_of(machine, bytes) {
        Arena::with(&mut |arena| {
            let Some(shuffle) = Shuffle::new(machine, &copies, arena) else { return };
            for index in 0..parts[0].rows.elements() {
                // SAFETY: the caller's contract.
                unsafe { shuffle.run(|part| parts[part].rows.nth(parts[part].ptrs, index)) };
            }
            shuffled = true;
        });
    }
    if shuffled {
        return;
    }
    let mut grids = SmallVec::<[(&Part, Grid<2>); MAX_PARTS]>::new();
    for (part, &RowCopy { cells: Cells { ref nest, cell }, rows, .. }) in
        parts.iter_mut().zip(&copies)
    {
        // Many cells in a row are faster through a kernel that takes several at once.
        if nest.axes.len() > 1 || (nest.elements() > 16 && cell < SHORT_CELL_BYTES) {
            rows.iter().for_each(|axis| part.rows.push(axis.len, axis.strides));
            // SAFETY: the caller's contract.
            unsafe { part.run_alone(machine, [ty; 2]) };
            continue;
        }
        part.rows.advance(1, nest.origin);
        let axes = [rows[0], nest.innermost(), rows[1]];
        grids.push((part, Grid { axes, cell, stream: false }));
    }
    // SAFETY: the caller's contract.
    unsafe {
        take_turns(
            machine.isa,
            &grids,
            (TURN_BYTES.max(grids.len() * LEAST_CALL_BYTES) / bytes).max(1),
        )
    }
}

/// Copies about `block` rows of each part in turn. A grid's loops are over planes, cells and rows, and
/// its part has the loops outside those.
///
/// # Safety
/// As [`assemble`].
unsafe fn take_turns(isa: Isa, grids: &[(&Part, Grid<2>)], block: usize) {
    let Some(&(first, Grid { axes: [planes, _, rows], .. })) = grids.first() else { return };
    let (entry, planes_per_block) = (entries::copy_cells(isa, ()), (block / rows.len).max(1));
    for index in 0..first.rows.elements() {
        let starts: SmallVec<[_; MAX_PARTS]> =
            grids.iter().map(|(part, _)| part.rows.nth(part.ptrs, index)).collect();
        for plane in (0..planes.len).step_by(planes_per_block) {
            for row in (0..rows.len).step_by(block) {
                for (&(_, grid), &start) in grids.iter().zip(&starts) {
                    let [planes, cells, rows] = grid.axes;
                    let axes = [
                        Axis { len: planes_per_block.min(planes.len - plane), ..planes },
                        cells,
                        Axis { len: block.min(rows.len - row), ..rows },
                    ];
                    let ptrs = rows.step(planes.step(start, plane), row);
                    // SAFETY: the caller's contract, and the block lies within the part's rows.
                    unsafe { entry(ptrs, &Grid { axes, ..grid }) };
                }
            }
        }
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
