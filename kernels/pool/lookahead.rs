//! Fetching the next box while this one is pooled.
//!
//! A pass reads and writes many rows at once, which the hardware does not see as one stream.

use core::cell::Cell;
use core::ops::Range;

use crate::kernels::simd::{WIDEST, prefetch_far};
use crate::kernels::strided::{Strided, volume};
use crate::kernels::{Machine, Ptr};

/// The cache lines that are asked for at once.
const BURST: usize = 4;

/// A smaller job may be in the caches, where fetching ahead costs more than it saves.
pub const LEAST_JOB_BYTES: usize = 20 << 20;

/// A longer field has widely dilated taps, so most of what follows it is not read next.
const MOST_BYTES: usize = 512 << 10;

/// The memory that follows a box, and how much of it to ask for with each vector of outputs.
#[derive(Debug)]
pub struct Lookahead {
    first: Ptr,
    bytes: usize,
    per_vector: usize,
    /// The bytes that should have been asked for by now, and those that have.
    due: Cell<usize>,
    asked: Cell<usize>,
}

impl Lookahead {
    pub const fn none() -> Self {
        Self { first: Ptr::NULL, bytes: 0, per_vector: 0, due: Cell::new(0), asked: Cell::new(0) }
    }

    /// As many bytes as the box has, from its end on, over about `vectors`. None if the box has gaps.
    pub fn after(
        machine: Machine<'_>,
        tensor: &Strided,
        ranges: &[Range<usize>],
        vectors: usize,
    ) -> Self {
        if machine.bytes < LEAST_JOB_BYTES {
            return Self::none();
        }
        let (mut last, mut bytes) = (tensor.ptr, tensor.ty.size());
        for (range, &stride) in ranges.iter().zip(&tensor.strides) {
            last = last.step(if stride < 0 { range.start } else { range.end - 1 }, stride);
            bytes = bytes.saturating_add((range.len() - 1).saturating_mul(stride.unsigned_abs()));
        }
        match bytes > MOST_BYTES || bytes / 2 / tensor.ty.size() > volume(ranges) {
            true => Self::none(),
            false => Self {
                first: last,
                bytes,
                per_vector: bytes.div_ceil(vectors.max(1)),
                ..Self::none()
            },
        }
    }

    pub fn is_active(&self) -> bool {
        self.bytes > 0
    }

    #[inline(always)]
    pub fn advance(&self, vectors: usize) {
        let mut asked = self.asked.get();
        if asked >= self.bytes {
            return;
        }
        let due =
            self.bytes.min(self.due.get().wrapping_add(vectors.wrapping_mul(self.per_vector)));
        while asked < due {
            (0..BURST)
                .for_each(|line| prefetch_far(self.first.element::<u8>(asked + line * WIDEST)));
            asked += BURST * WIDEST;
        }
        self.due.set(due);
        self.asked.set(asked);
    }
}
