//! Finding the dense arrays of short rows that a set of copies reads and writes.

use core::mem::MaybeUninit;

use smallvec::SmallVec;

use crate::kernels::copy::Cells;
use crate::kernels::{Axis, Ptr};

pub const MAX_STREAMS: usize = 32;
/// The most bytes in one row of all the targets together.
pub const MAX_ROW_BYTES: usize = 1280;

/// What one copy does within each row.
pub struct RowCopy {
    pub cells: Cells,
    /// The loops over planes and over their rows. All copies have the same lengths here.
    pub rows: [Axis<2>; 2],
    /// Copies that name the same tensor here are given the same pointer.
    pub tensors: [usize; 2],
    /// The [pattern](crate::kernels::simd::Ty::pattern) that the copy writes, if it reads no tensor.
    pub fill: Option<u64>,
}

impl RowCopy {
    pub fn bytes(&self) -> usize {
        self.cells.nest.elements().saturating_mul(self.cells.cell)
    }
}

/// One run of bytes in each row.
#[derive(Clone, Copy, Debug)]
pub struct Stream {
    /// The copy and the operand whose pointer leads here.
    pub copy: usize,
    pub operand: usize,
    /// Where the first row starts and ends, from that pointer.
    pub start: isize,
    end: isize,
    pub stride: isize,
    pub plane_stride: isize,
}

impl Stream {
    pub fn row_bytes(&self) -> usize {
        (self.end - self.start) as usize
    }

    /// Whether the rows follow one another with no gap, so that a vector may span several.
    pub fn is_dense(&self) -> bool {
        self.stride.unsigned_abs() == self.row_bytes() && (self.operand == 1 || self.stride > 0)
    }
}

pub type Streams = SmallVec<[Stream; MAX_STREAMS]>;

/// Where each byte of a row of the targets comes from.
pub struct Wiring<'a> {
    pub streams: &'a [Stream],
    /// Where each stream's row starts in `bytes`.
    firsts: [u16; MAX_STREAMS],
    /// For a target's byte, the source stream and its byte. A source's byte only tells that it is read.
    bytes: &'a [(u8, u16)],
}

const UNUSED: (u8, u16) = (u8::MAX, 0);

/// In place of a stream, for a byte whose value is given.
pub const FILL: u8 = u8::MAX - 1;

impl<'a> Wiring<'a> {
    pub const ROOM: [MaybeUninit<(u8, u16)>; 2 * MAX_ROW_BYTES] = [MaybeUninit::uninit(); _];

    /// `None` if the rows are too long, or have gaps that a vector must not touch.
    pub fn new(
        copies: &[RowCopy],
        streams: &'a [Stream],
        room: &'a mut [MaybeUninit<(u8, u16)>],
    ) -> Option<Self> {
        let (mut firsts, mut total) = ([0; MAX_STREAMS], 0usize);
        for (first, stream) in firsts.iter_mut().zip(streams) {
            *first = total as u16;
            total = total.saturating_add(stream.row_bytes());
        }
        let room = room.get_mut(..total)?;
        room.fill(MaybeUninit::new(UNUSED));
        // SAFETY: all of it has been written.
        let bytes: &mut [(u8, u16)] =
            unsafe { core::slice::from_raw_parts_mut(room.as_mut_ptr().cast(), total) };
        for (index, copy) in copies.iter().enumerate() {
            copy.cells.nest.for_each([Ptr::NULL; 2], |ptrs| {
                let locate = |operand: usize| {
                    let start = ptrs[operand].position();
                    let stream = position(streams, copies, index, operand, start).unwrap_or(0);
                    (stream, (start - streams[stream].start) as usize)
                };
                let (target, to) = locate(0);
                let targets = usize::from(firsts[target]) + to..;
                if let Some(pattern) = copy.fill {
                    let values = pattern.to_ne_bytes().into_iter().cycle().take(copy.cells.cell);
                    return targets
                        .zip(values)
                        .for_each(|(byte, value)| bytes[byte] = (FILL, value.into()));
                }
                let (source, from) = locate(1);
                for (to, from) in targets.zip(from..from + copy.cells.cell) {
                    bytes[to] = (source as u8, from as u16);
                    bytes[usize::from(firsts[source]) + from] = bytes[to];
                }
            });
        }
        (!bytes.contains(&UNUSED)).then_some(Self { streams, firsts, bytes })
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
    let RowCopy { cells, rows: [_, Axis { strides, .. }], tensors, .. } = &copies[copy];
    let end = start + cells.cell as isize;
    streams.iter().position(|stream| {
        let same = (stream.operand, stream.stride, copies[stream.copy].tensors[operand]);
        let row_bytes = end.max(stream.end).abs_diff(start.min(stream.start));
        same == (operand, strides[operand], tensors[operand])
            && row_bytes <= stream.stride.unsigned_abs()
    })
}

pub fn find_streams(copies: &[RowCopy]) -> Option<Streams> {
    let mut fits = copies.iter().all(|copy| {
        copy.fill.is_some() || copy.cells.cell <= copy.rows[1].strides[1].unsigned_abs()
    });
    let mut streams = Streams::new();
    for (copy, RowCopy { cells, rows, fill, .. }) in copies.iter().enumerate() {
        if !fits {
            break;
        }
        cells.nest.for_each([Ptr::NULL; 2], |ptrs| {
            for (operand, start) in ptrs
                .map(Ptr::position)
                .into_iter()
                .enumerate()
                .take(if fill.is_some() { 1 } else { 2 })
            {
                let (end, [plane_stride, stride]) =
                    (start + cells.cell as isize, rows.map(|axis| axis.strides[operand]));
                match position(&streams, copies, copy, operand, start) {
                    Some(index) => {
                        let stream = &mut streams[index];
                        (stream.start, stream.end) = (stream.start.min(start), stream.end.max(end));
                    }
                    None if streams.len() == MAX_STREAMS => fits = false,
                    None => {
                        streams.push(Stream { copy, operand, start, end, stride, plane_stride })
                    }
                }
            }
        });
    }
    fits.then_some(streams)
}
