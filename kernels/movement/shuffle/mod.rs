//! Rearranging many short rows at once, by byte lookups.
//!
//! Three channels, a last axis of two, a 7 x 7 plane: such rows are too short for a vector, but they
//! lie back to back, and the same thing happens to each. A table says, for a group of rows, which
//! lookups make up each vector of the output. One mechanism serves transposes, pads, concatenations,
//! splits, reversals and broadcasts.

mod streams;
mod table;
pub(super) mod vector;

pub use streams::RowCopy;
use streams::{MAX_ROW_BYTES, MAX_STREAMS, Stream, Streams, Wiring, find_streams};
use table::Widths;
use vector::{Lookups, Store};

use super::chunks::Chunks;
use super::entries;
use crate::kernels::loops::{Arena, Axis, Buffer, Entry, Machine, Nest};
use crate::kernels::simd::{Ptr, Tier, WIDEST};

/// A job must move this many times the bytes of a row, for building the table to pay.
const USES_PER_BUILD: usize = 128;

/// The fewest rows that are worth a table.
const LEAST_ROWS: usize = 16;

/// A lookup costs about this many times less than moving one chunk.
const LOOKUPS_PER_MOVE: usize = 3;

/// The table and the streams are in the arena.
#[derive(Clone, Copy)]
pub struct Shuffle {
    plan: Lookups,
    stream_count: usize,
    entry: Entry<1, Lookups>,
}

impl Shuffle {
    /// A shuffle for one copy, and the loops outside it.
    #[inline(never)]
    pub fn for_copy(
        machine: Machine<'_>,
        chunks: &Chunks,
        arena: &mut Arena,
    ) -> Option<(Nest<2>, Self)> {
        let choices = [closed_row(chunks), shortest_row(chunks), sparse_row(chunks)];
        choices.into_iter().flatten().find_map(|(row, rows)| {
            let (mut outer, mut inner) = (chunks.nest.clone(), Nest::new());
            for index in
                (0..outer.axes.len()).rev().filter(|index| (row | 1 << rows) >> index & 1 == 1)
            {
                let axis = outer.axes.remove(index);
                if index != rows {
                    inner.axes.insert(0, axis);
                }
            }
            let (chunks, rows) = (
                Chunks { nest: inner, chunk: chunks.chunk },
                [outer.pop(), chunks.nest.axes[rows]],
            );
            Some((outer, Self::new(machine, &[RowCopy::new(&chunks, rows)?], arena)?))
        })
    }

    /// Whether a table for rows of this length could be built, and would be used enough.
    pub fn pays_for_rows_of(machine: Machine<'_>, bytes: usize) -> bool {
        machine.tier.lookup_bytes().is_some()
            && bytes <= MAX_ROW_BYTES
            && machine.bytes / USES_PER_BUILD >= bytes.max(64)
    }

    /// `None` if the copies cannot be shuffled, or are faster one chunk at a time.
    #[inline(never)]
    pub fn new(machine: Machine<'_>, copies: &[RowCopy], arena: &mut Arena) -> Option<Self> {
        let bytes = copies.iter().map(RowCopy::bytes).fold(0, usize::saturating_add);
        Self::pays_for_rows_of(machine, bytes).then_some(())?;
        let (mut streams, (first, room)) = (Streams::new(), arena.table_room());
        find_streams(copies, &mut streams)?;
        // The wiring is needed only while the table is built, and lies behind it.
        let room = room.checked_sub(Wiring::bytes(&streams))? / WIDEST * WIDEST;
        // SAFETY: that part of the arena is free, and the table stays before it.
        let wiring = unsafe { Wiring::new(copies, &streams, first.element::<u8>(room)) };
        let moves = |copy: &RowCopy| copy.count() * copy.chunk.div_ceil(32);
        let lookups_per_row = LOOKUPS_PER_MOVE * copies.iter().map(moves).sum::<usize>();
        let [planes, rows] = copies[0].rows.map(|axis| axis.len);
        // Narrower vectors need fewer rows.
        [machine.tier.looking_up(), machine.tier.capped(Tier::Avx2)].into_iter().find_map(|tier| {
            let widths = Widths { vector: tier.lanes(1), window: tier.lookup_bytes()? };
            let group = table::group_size(&streams, widths, rows)?;
            let has_gaps = wiring.has_gaps(1)
                || (group > 1 && !streams.iter().all(|stream| stream.is_dense(false)));
            let entry = entries::find_shuffle(tier, has_gaps).filter(|_| !wiring.has_gaps(0))?;
            let (mut stores, mut first_store) = (0, None);
            let mut shares_loads = table::parts_channels(&streams, widths, group)
                && copies.iter().all(|copy| copy.fill.is_none());
            let start = size_of_val(&streams[..]).next_multiple_of(WIDEST) as isize;
            let (mut used, mut lookups_left) = (start, lookups_per_row * group);
            table::build(&wiring, widths, group, &mut |(store, vectors)| {
                let (entry, count) = (first.offset(used), usize::from(store.count));
                shares_loads &=
                    !store.continues && store.loads() == first_store.get_or_insert(*store).loads();
                used += Store::vector_offset(1 + count, widths.vector);
                (stores, lookups_left) = (stores + 1, lookups_left.checked_sub(count)?);
                // SAFETY: the entry fits the arena's room, even with a last vector of the widest tier.
                (used as usize + WIDEST <= room).then(|| unsafe {
                    entry.write(*store);
                    for (number, vector) in vectors[..=count].iter().enumerate() {
                        entry.offset(Store::vector_offset(number, widths.vector)).write(*vector);
                    }
                })
            })?;
            // SAFETY: the streams come before the entries, of which there is one.
            unsafe {
                first.cast::<Stream>().copy_from_nonoverlapping(streams.as_ptr(), streams.len())
            };
            arena.keep_table(used as usize);
            shares_loads &= stores == first_store?.loads().len();
            let plan = Lookups {
                table: first.offset(start),
                stores,
                shares_loads,
                planes,
                rows,
                group,
                streams: first,
            };
            Some(Self { plan, stream_count: streams.len(), entry })
        })
    }

    /// # Safety
    /// Each copy must be valid, for all the rows, at the pair of pointers that its number gives. Targets
    /// and sources must be apart, and the arena be alive.
    #[inline]
    pub unsafe fn run(&self, ptrs: impl Fn(usize) -> [Ptr; 2]) {
        let mut buffer = Buffer::<{ MAX_STREAMS * size_of::<Ptr>() }>::UNINIT;
        let firsts = buffer.ptr();
        // SAFETY: the caller's contract, and the table keeps every vector inside a group's rows.
        unsafe {
            for index in 0..self.stream_count {
                let Stream { copy, operand, start, .. } = self.plan.stream(index);
                firsts.element::<Ptr>(index).write(ptrs(copy)[operand].offset(start));
            }
            (self.entry)([firsts], &self.plan)
        }
    }
}

/// The axes that make up a row, as bits, and the axis of the rows.
type Choice = (u64, usize);

/// The fewest axes that are contiguous together on both sides: a small matrix, for example.
fn closed_row(Chunks { nest, chunk }: &Chunks) -> Option<Choice> {
    let (axes, mut bytes) = (&nest.axes, *chunk);
    for first in (1..axes.len()).rev() {
        (axes[first].strides[0] == bytes as isize && bytes <= MAX_ROW_BYTES).then_some(())?;
        bytes *= axes[first].len;
        let reach = |axis: &Axis<2>| axis.strides[1].unsigned_abs().saturating_mul(axis.len - 1);
        if axes[first..].iter().map(reach).fold(*chunk, usize::saturating_add) == bytes {
            return Some((u64::MAX << first, first - 1));
        }
    }
    None
}

/// The shortest rows that lie back to back on both sides. A row may be in several parts.
fn shortest_row(Chunks { nest, chunk }: &Chunks) -> Option<Choice> {
    let axes = &nest.axes;
    let within = |rows: usize, side: usize| {
        let strides = 1..axes[rows].strides[side].unsigned_abs();
        let is_within =
            |&index: &usize| strides.contains(&axes[index].strides[side].unsigned_abs());
        (0..axes.len()).filter(is_within).fold(0u64, |row, index| row | 1 << index)
    };
    let bytes = |row: u64| {
        let members = axes.iter().enumerate().filter(|(index, _)| row >> index & 1 == 1);
        members.fold(*chunk, |bytes, (_, axis)| bytes.saturating_mul(axis.len))
    };
    let is_dense = |&rows: &usize| {
        let spans = |side| bytes(within(rows, side)) == axes[rows].strides[side].unsigned_abs();
        axes[rows].len >= LEAST_ROWS && spans(0) && spans(1)
    };
    let choices =
        (0..axes.len()).filter(is_dense).map(|rows| (within(rows, 0) | within(rows, 1), rows));
    choices.min_by_key(|&(row, _)| bytes(row))
}

/// The innermost axes, up to the first that has enough rows. The source may have gaps.
fn sparse_row(Chunks { nest, .. }: &Chunks) -> Option<Choice> {
    let rows = nest.axes.iter().rposition(|axis| axis.len >= LEAST_ROWS)?;
    Some((u64::MAX << rows << 1, rows))
}
