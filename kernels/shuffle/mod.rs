//! Rearranging many short rows at once, by byte lookups.
//!
//! Three channels, a last axis of two, a 7 x 7 plane: such rows are too short for a vector, but they
//! lie back to back, and the same thing happens to each. A table says, for a group of rows, which
//! lookups make up each vector of the output. One mechanism serves transposes, pads, concatenations,
//! splits, reversals and broadcasts.

mod streams;
pub(super) mod vector;

use core::ops::Range;

pub use streams::{MAX_ROW_BYTES, RowCopy};
use streams::{MAX_STREAMS, Stream, Streams, Wiring};
use vector::{Program, Term, UNFINISHED, UNROLL};

use super::copy::Cells;
use super::simd::WIDEST;
use super::transpose::vector::starts;
use super::{Arena, Axis, Entry, Level, Machine, Nest, Ptr, entries};

/// A job must move this many times the bytes of a group, for building the table to pay.
const USES_PER_BUILD: usize = 128;

pub struct Shuffle {
    streams: Streams,
    table: Ptr,
    terms: usize,
    rows: usize,
    group: usize,
    entry: Entry<1, Program>,
}

impl Shuffle {
    /// A shuffle for one copy, along the axis that gives the shortest rows, and the loops outside it.
    pub fn for_copy(
        machine: Machine<'_>,
        cells: &Cells,
        arena: &mut Arena,
    ) -> Option<(Nest<2>, Self)> {
        let axes = &cells.nest.axes;
        let lies_within = |axis: &Axis<2>, rows: &Axis<2>, operand: usize| {
            (1..rows.strides[operand].unsigned_abs())
                .contains(&axis.strides[operand].unsigned_abs())
        };
        let bytes = |keep: &dyn Fn(&&Axis<2>) -> bool| {
            axes.iter().filter(keep).fold(cells.cell, |bytes, axis| bytes.saturating_mul(axis.len))
        };
        let in_row =
            |axis: &Axis<2>, rows: &Axis<2>| (0..2).any(|side| lies_within(axis, rows, side));
        let is_dense = |rows: &&Axis<2>| {
            let spans = |side| {
                bytes(&|axis| lies_within(axis, rows, side)) == rows.strides[side].unsigned_abs()
            };
            rows.len >= 2 * UNROLL && spans(0) && spans(1)
        };
        let rows =
            *axes.iter().filter(is_dense).min_by_key(|rows| bytes(&|axis| in_row(axis, rows)))?;
        let row = axes.iter().filter(|axis| in_row(axis, &rows)).copied().collect();
        let mut outer = cells.nest.clone();
        outer.axes.retain(|axis| *axis != rows && !in_row(axis, &rows));
        let cells = Cells { nest: row, cell: cells.cell };
        let copy = RowCopy { cells, strides: rows.strides, tensors: [0, 1], is_fill: false };
        Some((outer, Self::new(machine, &[copy], rows.len, arena)?))
    }

    /// `None` if the copies cannot be shuffled, or are faster one cell at a time.
    pub fn new(
        machine: Machine<'_>,
        copies: &[RowCopy],
        rows: usize,
        arena: &mut Arena,
    ) -> Option<Self> {
        let row_bytes = |copy: &RowCopy| copy.cells.nest.elements().saturating_mul(copy.cells.cell);
        let row_bytes = copies.iter().map(row_bytes).fold(0, usize::saturating_add);
        machine
            .isa
            .lookup_bytes()
            .filter(|_| machine.bytes / USES_PER_BUILD >= row_bytes.max(64))?;
        let wiring = Wiring::new(copies)?;
        let moves = |copy: &RowCopy| copy.cells.nest.elements() * copy.cells.cell.div_ceil(16);
        let moves_per_row: usize = copies.iter().map(moves).sum();
        // Narrower lookups need fewer rows.
        [machine.isa, machine.isa.capped(Level::Avx2)].into_iter().find_map(|isa| {
            let width = isa.lookup_bytes()?;
            let group = group_size(&wiring.streams, width, rows)?;
            let (table, room) = arena.table_room();
            let pitch = size_of::<Term>() + width;
            let (most, mut terms) = ((room / pitch).min(2 * moves_per_row * group), 0);
            build_table(&wiring, width, group, &mut |term, indices| {
                (terms < most).then(|| {
                    let entry = table.step(terms, pitch as isize);
                    // SAFETY: `most` entries fit the arena's room.
                    unsafe {
                        entry.write(term);
                        entry
                            .element::<Term>(1)
                            .cast::<u8>()
                            .copy_from_nonoverlapping(indices.as_ptr(), width);
                    }
                    terms += 1;
                })
            })?;
            arena.keep_table(terms * pitch);
            let (streams, entry) =
                (Streams::from_slice(&wiring.streams), entries::shuffle(isa, ()));
            Some(Self { streams, table, terms, rows, group, entry })
        })
    }

    /// # Safety
    /// Each copy must be valid, for all the rows, at its pair of pointers. Targets and sources must be
    /// apart, and the arena be alive.
    pub unsafe fn run(&self, ptrs: &[[Ptr; 2]]) {
        let mut streams = [(Ptr::NULL, 0); MAX_STREAMS];
        for (slot, stream) in streams.iter_mut().zip(&self.streams) {
            *slot = (ptrs[stream.copy][stream.operand].offset(stream.start), stream.stride);
        }
        let Self { terms, rows, group, .. } = *self;
        // SAFETY: the caller's contract, and the table keeps every vector inside a group's rows.
        unsafe { (self.entry)([self.table], &Program { terms, rows, group, streams }) }
    }
}

/// How many rows to take at once: enough for a vector in each stream, and whole vectors if that is few.
fn group_size(streams: &[Stream], width: usize, rows: usize) -> Option<usize> {
    let strides =
        streams.iter().map(|stream| stream.stride.unsigned_abs()).filter(|&stride| stride > 0);
    let least = width.div_ceil(strides.clone().min()?);
    let whole = width >> strides.clone().map(usize::trailing_zeros).min()?.min(width.ilog2());
    let is_small = whole * strides.max()? <= 16 * width;
    [if is_small { whole } else { least }, least]
        .into_iter()
        .find(|group| group * UNROLL / 2 <= rows)
}

/// The bytes of a group's rows, counted from the first row.
fn group_span(stream: &Stream, group: usize) -> Range<isize> {
    let last = stream.stride * (group as isize - 1);
    match stream.stride {
        0 => 0..WIDEST as isize,
        stride => last.min(0)..last.max(0) + stride.abs(),
    }
}

/// Emits each term with its indices, until `emit` has no room.
fn build_table(
    wiring: &Wiring,
    width: usize,
    group: usize,
    emit: &mut dyn FnMut(Term, &[u8; WIDEST]) -> Option<()>,
) -> Option<()> {
    const DONE: (u8, isize) = (u8::MAX, 0);
    let targets = wiring.streams.iter().enumerate().filter(|(_, stream)| stream.operand == 0);
    for (target, stream) in targets {
        let (sources, row_bytes) = (wiring.sources(target), stream.row_bytes());
        for start in starts(group * row_bytes, width) {
            let (mut wanted, mut row, mut column) =
                ([DONE; WIDEST], start / row_bytes, start % row_bytes);
            let wanted = &mut wanted[..width];
            for slot in wanted.iter_mut() {
                let (source, byte) = sources[column];
                *slot = (
                    source,
                    wiring.streams[usize::from(source)].stride * row as isize + byte as isize,
                );
                (row, column) =
                    if column + 1 == row_bytes { (row + 1, 0) } else { (row, column + 1) };
            }
            // Each lookup starts at the lowest byte that is still wanted, and takes all that it can.
            let mut missing = width;
            while let Some(&(source, lowest)) = wanted.iter().min().filter(|_| missing > 0) {
                let first = lowest.min(
                    group_span(&wiring.streams[usize::from(source)], group).end - width as isize,
                );
                let mut indices = [128; WIDEST];
                for (slot, index) in wanted.iter_mut().zip(&mut indices) {
                    if slot.0 == source && slot.1 < first + width as isize {
                        (*index, *slot) = ((slot.1 - first) as u8, DONE);
                        missing -= 1;
                    }
                }
                let target = (if missing == 0 { target as u32 } else { UNFINISHED }, start as i32);
                emit(Term { source: (source.into(), first as i32), target }, &indices)?;
            }
        }
    }
    Some(())
}
