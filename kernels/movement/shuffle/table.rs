//! Working out which lookups make each vector of a group of rows.

use core::ops::Range;

use super::streams::{FILL, Stream, Wiring};
use super::vector::{Lookup, MOST_LOOKUPS, Store};
use crate::kernels::loops::starts;
use crate::kernels::simd::{IS_READ, WIDEST};

/// The index that a lookup answers with zero.
const NO_BYTE: u8 = 128;

/// A byte that needs no more lookups. It sorts after all others.
const DONE: u32 = u32::MAX;

/// A wanted byte is its stream above this bit, and its offset in the group's span below.
const STREAM_SHIFT: u32 = 24;

/// The bytes in a vector, and those that one lookup chooses from.
#[derive(Clone, Copy)]
pub struct Widths {
    pub vector: usize,
    pub window: usize,
}

impl Widths {
    /// Whether a lookup reads only the bytes that it needs.
    pub fn skips_gaps(self) -> bool {
        self.window == WIDEST
    }
}

/// A store, and its vectors: the constant bytes, and the indices of each lookup.
pub type Entry = (Store, [[u8; WIDEST]; 1 + MOST_LOOKUPS]);

/// How many rows to take at once: enough for every load and store, and whole vectors if that is few.
pub fn group_size(streams: &[Stream], widths: Widths, rows: usize) -> Option<usize> {
    let needs = |stream: &Stream| {
        if stream.operand == 0 { widths.vector } else { widths.window }.div_ceil(stream.row_bytes())
    };
    let least = streams.iter().map(needs).max()?;
    if !streams.iter().all(|stream| stream.is_dense(widths.skips_gaps())) {
        return (least == 1).then_some(1);
    }
    let targets = streams.iter().filter(|stream| stream.operand == 0).map(Stream::row_bytes);
    let whole = widths.vector
        >> targets.clone().map(usize::trailing_zeros).min()?.min(widths.vector.ilog2());
    let whole = least.next_multiple_of(whole);
    let is_small = whole * targets.max()? <= 16 * widths.vector;
    if is_small && 4 * whole <= rows { Some(whole) } else { (least <= rows).then_some(least) }
}

/// The bytes of a group's rows, counted from the first row.
fn span(stream: &Stream, group: usize) -> Range<isize> {
    let last = stream.stride * (group as isize - 1);
    last.min(0)..last.max(0) + stream.row_bytes() as isize
}

/// Whether each target takes one vector from the rows of one source. With aligned windows, they may all have the same.
pub fn parts_channels(streams: &[Stream], widths: Widths, group: usize) -> bool {
    let takes_vector = |stream: &&Stream| {
        stream.operand == 0 && stream.stride * group as isize == widths.vector as isize
    };
    widths.window < widths.vector
        && (3..=1 + MOST_LOOKUPS).contains(&streams.len())
        && streams.iter().filter(takes_vector).count() + 1 == streams.len()
        && streams.iter().any(|stream| stream.operand == 1)
}

/// Emits the table's entries, until `emit` has no room.
pub fn build(
    wiring: &Wiring<'_>,
    widths: Widths,
    group: usize,
    emit: &mut dyn FnMut(&Entry) -> Option<()>,
) -> Option<()> {
    let targets = wiring.streams.iter().enumerate().filter(|(_, stream)| stream.operand == 0);
    let alignment =
        if parts_channels(wiring.streams, widths, group) { widths.window as u32 } else { 1 };
    for (target, stream) in targets {
        let (sources, row_bytes) = (wiring.sources(target), stream.row_bytes());
        for start in starts(group * row_bytes, widths.vector) {
            let lookups = [Lookup { stream: 0, windows: [0; 2] }; MOST_LOOKUPS];
            let store = Store {
                stream: target as u32,
                offset: start as i32,
                continues: false,
                count: 0,
                lookups,
            };
            let (mut entry, mut wanted): (Entry, _) =
                ((store, [[0; WIDEST]; 1 + MOST_LOOKUPS]), [DONE; WIDEST]);
            let (wanted, mut row, mut column) =
                (&mut wanted[..widths.vector], start / row_bytes, start % row_bytes);
            for (slot, constant) in wanted.iter_mut().zip(&mut entry.1[0]) {
                match sources[column] {
                    (FILL, byte) => *constant = byte as u8,
                    (source, byte) => {
                        let stream = &wiring.streams[usize::from(source)];
                        let offset = stream.stride * row as isize + byte as isize
                            - span(stream, group).start;
                        *slot = u32::from(source) << STREAM_SHIFT | offset as u32;
                    }
                }
                (row, column) =
                    if column + 1 == row_bytes { (row + 1, 0) } else { (row, column + 1) };
            }
            while let Some((lookup, indices)) =
                next_lookup(wiring.streams, widths, group, alignment, wanted)
            {
                if usize::from(entry.0.count) == MOST_LOOKUPS {
                    emit(&entry)?;
                    (entry.0.count, entry.0.continues) = (0, true);
                }
                entry.0.lookups[usize::from(entry.0.count)] = lookup;
                entry.0.count += 1;
                entry.1[usize::from(entry.0.count)] = indices;
            }
            emit(&entry)?;
        }
    }
    Some(())
}

/// Each window starts at the lowest byte that it still wants from the stream, rounded down to the `alignment`, and
/// takes all it can.
fn next_lookup(
    streams: &[Stream],
    widths: Widths,
    group: usize,
    alignment: u32,
    wanted: &mut [u32],
) -> Option<(Lookup, [u8; WIDEST])> {
    let lowest = |wanted: &[u32]| wanted.iter().fold(DONE, |lowest, &byte| lowest.min(byte));
    let stream = Some(lowest(wanted)).filter(|&byte| byte != DONE)? >> STREAM_SHIFT;
    let (span, mut indices) = (span(&streams[stream as usize], group), [NO_BYTE; WIDEST]);
    let (last_start, mut windows) =
        (stream << STREAM_SHIFT | (span.len() - widths.window) as u32, [0; 2]);
    let parts = wanted.chunks_mut(widths.window).zip(indices.chunks_mut(widths.window));
    for ((wanted, indices), window) in parts.zip(&mut windows) {
        let first = (lowest(wanted) & !(alignment - 1)).min(last_start);
        *window = (first - (stream << STREAM_SHIFT)) as i32 + span.start as i32;
        for (byte, index) in wanted.iter_mut().zip(indices) {
            if *byte - first < widths.window as u32 {
                (*index, *byte) = ((*byte - first) as u8, DONE);
            }
        }
    }
    if widths.skips_gaps() {
        let read = indices.into_iter().filter(|&index| index != NO_BYTE);
        read.for_each(|index| indices[usize::from(index)] |= IS_READ);
    }
    Some((Lookup { stream, windows }, indices))
}
