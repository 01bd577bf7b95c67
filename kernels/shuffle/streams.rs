//! Finding the dense arrays of short rows that a set of copies reads and writes.

use smallvec::SmallVec;

use crate::kernels::Ptr;
use crate::kernels::copy::Cells;

pub const MAX_STREAMS: usize = 32;
/// The most bytes in one row of all the streams together.
pub const MAX_ROW_BYTES: usize = 2048;

/// What one copy does within each row.
pub struct RowCopy {
    pub cells: Cells,
    /// The bytes from one row to the next, in the target and the source.
    pub strides: [isize; 2],
    /// Copies that name the same tensor here are given the same pointer.
    pub tensors: [usize; 2],
    /// Whether the source is one cell, followed by enough readable bytes for any vector.
    pub is_fill: bool,
}

/// Rows that follow one another with no gap, so that a vector may span several.
#[derive(Clone, Copy, Debug)]
pub struct Stream {
    /// The copy and the operand whose pointer leads here.
    pub copy: usize,
    pub operand: usize,
    /// Where the first row starts and ends, from that pointer.
    pub start: isize,
    end: isize,
    pub stride: isize,
}

impl Stream {
    pub fn row_bytes(&self) -> usize {
        (self.end - self.start) as usize
    }
}

pub type Streams = SmallVec<[Stream; MAX_STREAMS]>;

/// Where each byte of a row of the targets comes from.
pub struct Wiring {
    pub streams: Streams,
    /// Where each stream's row starts in `bytes`.
    firsts: [u16; MAX_STREAMS],
    /// For a target's byte, the source stream and its byte. A source's byte only tells that it is read.
    bytes: [(u8, u16); MAX_ROW_BYTES],
}

const UNUSED: (u8, u16) = (u8::MAX, 0);

impl Wiring {
    /// `None` if the rows are too long, or have gaps that a vector must not touch.
    pub fn new(copies: &[RowCopy]) -> Option<Self> {
        let streams = find_streams(copies)?;
        let (mut firsts, mut total) = ([0; MAX_STREAMS], 0);
        for (first, stream) in firsts.iter_mut().zip(&streams) {
            *first = total as u16;
            total += stream.row_bytes();
            let is_dense = stream.stride.unsigned_abs() == stream.row_bytes();
            let is_usable = match stream.operand {
                0 => is_dense && stream.stride > 0,
                _ => is_dense || copies[stream.copy].is_fill,
            };
            if !is_usable || total > MAX_ROW_BYTES {
                return None;
            }
        }
        let mut bytes = [UNUSED; MAX_ROW_BYTES];
        for (index, copy) in copies.iter().enumerate() {
            copy.cells.nest.for_each([Ptr::NULL; 2], |ptrs| {
                let [(target, to), (source, from)] = [0, 1].map(|operand| {
                    let start = ptrs[operand].position();
                    let stream = position(&streams, copies, index, operand, start).unwrap_or(0);
                    (stream, (start - streams[stream].start) as usize)
                });
                for byte in 0..copy.cells.cell {
                    let wire = (source as u8, (from + byte) as u16);
                    bytes[usize::from(firsts[target]) + to + byte] = wire;
                    bytes[usize::from(firsts[source]) + from + byte] = wire;
                }
            });
        }
        (!bytes[..total].contains(&UNUSED)).then_some(Self { streams, firsts, bytes })
    }

    /// The source stream and its byte, for each byte in a row of a target.
    pub fn sources(&self, target: usize) -> &[(u8, u16)] {
        &self.bytes[self.firsts[target].into()..][..self.streams[target].row_bytes()]
    }
}

/// The stream whose row has, or could be stretched to have, a copy's cell at `start`.
fn position(
    streams: &[Stream],
    copies: &[RowCopy],
    copy: usize,
    operand: usize,
    start: isize,
) -> Option<usize> {
    let RowCopy { cells, strides, tensors, is_fill } = &copies[copy];
    let end = start + cells.cell as isize;
    streams.iter().position(|stream| {
        let same = (stream.operand, stream.stride, copies[stream.copy].tensors[operand]);
        let row_bytes = end.max(stream.end).abs_diff(start.min(stream.start));
        same == (operand, strides[operand], tensors[operand])
            && (row_bytes <= stream.stride.unsigned_abs() || (*is_fill && operand == 1))
    })
}

fn find_streams(copies: &[RowCopy]) -> Option<Streams> {
    let bytes = |copy: &RowCopy| copy.cells.nest.elements().saturating_mul(copy.cells.cell);
    let mut fits = copies.iter().map(bytes).fold(0, usize::saturating_add) <= MAX_ROW_BYTES
        && copies
            .iter()
            .all(|copy| copy.is_fill || copy.cells.cell <= copy.strides[1].unsigned_abs());
    let mut streams = Streams::new();
    for (copy, RowCopy { cells, strides, .. }) in copies.iter().enumerate() {
        if !fits {
            break;
        }
        cells.nest.for_each([Ptr::NULL; 2], |ptrs| {
            for (operand, start) in ptrs.map(Ptr::position).into_iter().enumerate() {
                let (end, stride) = (start + cells.cell as isize, strides[operand]);
                match position(&streams, copies, copy, operand, start) {
                    Some(index) => {
                        let stream = &mut streams[index];
                        (stream.start, stream.end) = (stream.start.min(start), stream.end.max(end));
                    }
                    None if streams.len() == MAX_STREAMS => fits = false,
                    None => streams.push(Stream { copy, operand, start, end, stride }),
                }
            }
        });
    }
    fits.then_some(streams)
}
