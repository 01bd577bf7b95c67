//! Finding the dense arrays of short rows that a set of copies reads and writes.

use smallvec::SmallVec;

use crate::kernels::loops::{Axis, for_each};
use crate::kernels::movement::chunks::Chunks;
use crate::kernels::simd::Ptr;

pub const MAX_STREAMS: usize = 32;
/// The most bytes in one row of all the targets together.
pub const MAX_ROW_BYTES: usize = 1280;

/// What one copy does within each row.
#[derive(Clone, Copy)]
pub struct RowCopy {
    /// Where the first chunk is, the loops over the chunks, and the bytes in each.
    pub origin: [isize; 2],
    pub chunks: [Axis<2>; 5],
    pub chunk: usize,
    /// The loops over planes and over their rows. All copies have the same lengths here.
    pub rows: [Axis<2>; 2],
    /// Copies that name the same tensor here are given the same pointer.
    pub tensors: [usize; 2],
    /// The [pattern](crate::kernels::simd::DType::pattern) that the copy writes, if it reads no tensor.
    pub fill: Option<u64>,
}

impl RowCopy {
    /// `None` if the row has too many loops.
    #[inline]
    pub fn new(&Chunks { ref nest, chunk }: &Chunks, rows: [Axis<2>; 2]) -> Option<Self> {
        Some(Self {
            origin: nest.origin,
            chunks: nest.padded()?,
            chunk,
            rows,
            tensors: [0, 1],
            fill: None,
        })
    }

    pub fn count(&self) -> usize {
        self.chunks.iter().fold(1, |count, axis| count.saturating_mul(axis.len))
    }

    pub fn bytes(&self) -> usize {
        self.count().saturating_mul(self.chunk)
    }

    /// Visits where each chunk starts on both sides.
    pub fn for_each_chunk(&self, mut visit: impl FnMut([isize; 2])) {
        let units = self.chunks.iter().take_while(|axis| axis.len == 1).count();
        let first = self.origin.map(|start| Ptr::NULL.offset(start));
        for_each(&self.chunks[units..], first, |ptrs| visit(ptrs.map(Ptr::position)));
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

    /// Whether a vector may span several rows. They must follow one another with no gap, or with a short
    /// one for a load that `skips_gaps`.
    pub fn is_dense(&self, skips_gaps: bool) -> bool {
        match self.operand {
            0 => self.stride == self.row_bytes() as isize,
            _ => self.stride.unsigned_abs() <= self.row_bytes() * if skips_gaps { 4 } else { 1 },
        }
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
    /// The memory that a wiring of these streams takes.
    pub fn bytes(streams: &[Stream]) -> usize {
        let bytes = streams.iter().map(Stream::row_bytes).fold(0, usize::saturating_add);
        bytes.saturating_mul(size_of::<(u8, u16)>())
    }

    /// # Safety
    /// [`Self::bytes`] at `room`, which is aligned, must be the wiring's alone while it lives.
    pub unsafe fn new(copies: &[RowCopy], streams: &'a [Stream], room: Ptr) -> Self {
        let (mut firsts, mut total) = ([0; MAX_STREAMS], 0usize);
        for (first, stream) in firsts.iter_mut().zip(streams) {
            *first = total as u16;
            total = total.saturating_add(stream.row_bytes());
        }
        // SAFETY: the caller lends the room, all of which is written before it is borrowed.
        let bytes: &mut [(u8, u16)] = unsafe {
            (0..total).for_each(|byte| room.element::<(u8, u16)>(byte).write(UNUSED));
            core::slice::from_raw_parts_mut(room.cast(), total)
        };
        for (index, copy) in copies.iter().enumerate() {
            copy.for_each_chunk(|starts| {
                let locate = |operand: usize| {
                    let start = starts[operand];
                    let stream = position(streams, copies, index, operand, start).unwrap_or(0);
                    (stream, (start - streams[stream].start) as usize)
                };
                let (target, to) = locate(0);
                let targets = usize::from(firsts[target]) + to..;
                if let Some(pattern) = copy.fill {
                    let values = pattern.to_ne_bytes().into_iter().cycle().take(copy.chunk);
                    return targets
                        .zip(values)
                        .for_each(|(byte, value)| bytes[byte] = (FILL, value.into()));
                }
                let (source, from) = locate(1);
                for (to, from) in targets.zip(from..from + copy.chunk) {
                    bytes[to] = (source as u8, from as u16);
                    bytes[usize::from(firsts[source]) + from] = bytes[to];
                }
            });
        }
        Self { streams, firsts, bytes }
    }

    /// Whether a row of the targets, or else of the sources, has bytes that a vector must not touch.
    pub fn has_gaps(&self, operand: usize) -> bool {
        let has_gap = |stream: usize| {
            self.streams[stream].operand == operand && self.sources(stream).contains(&UNUSED)
        };
        (0..self.streams.len()).any(has_gap)
    }

    /// The source stream and its byte, for each byte in a row of a target.
    pub fn sources(&self, target: usize) -> &[(u8, u16)] {
        &self.bytes[self.firsts[target].into()..][..self.streams[target].row_bytes()]
    }
}

/// The stream whose row has, or could be stretched to have, a copy's chunk at `start`.
fn position(
    streams: &[Stream],
    copies: &[RowCopy],
    copy: usize,
    operand: usize,
    start: isize,
) -> Option<usize> {
    let RowCopy { chunk, rows: [_, Axis { strides, .. }], tensors, .. } = &copies[copy];
    let end = start + *chunk as isize;
    streams.iter().position(|stream| {
        let same = (stream.operand, stream.stride, copies[stream.copy].tensors[operand]);
        let row_bytes = end.max(stream.end).abs_diff(start.min(stream.start));
        same == (operand, strides[operand], tensors[operand])
            && row_bytes <= stream.stride.unsigned_abs()
    })
}

pub fn find_streams(copies: &[RowCopy], streams: &mut Streams) -> Option<()> {
    let mut fits = copies
        .iter()
        .all(|copy| copy.fill.is_some() || copy.chunk <= copy.rows[1].strides[1].unsigned_abs());
    for (copy, own @ RowCopy { chunk, rows, fill, .. }) in copies.iter().enumerate() {
        if !fits {
            break;
        }
        own.for_each_chunk(|starts| {
            for (operand, start) in
                starts.into_iter().enumerate().take(if fill.is_some() { 1 } else { 2 })
            {
                let (end, [plane_stride, stride]) =
                    (start + *chunk as isize, rows.map(|axis| axis.strides[operand]));
                match position(streams, copies, copy, operand, start) {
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
    fits.then_some(())
}
