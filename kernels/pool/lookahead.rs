//! Fetching the next box while this one is pooled.
//!
//! A pass reads and writes many rows at once, which the hardware does not see as one stream.

use core::cell::Cell;
use core::ops::Range;

use crate::kernels::Ptr;
use crate::kernels::simd::{WIDEST, prefetch_far};
use crate::kernels::strided::{Strided, volume};

/// The cache lines that are asked for at once.
const BURST: usize = 4;
const BURST_BYTES: usize = BURST * WIDEST;

/// The memory that follows a box, and how much of it to ask for with each vector of outputs.
#[derive(Debug)]
pub struct Lookahead {
    next: Cell<Ptr>,
    bursts_left: Cell<usize>,
    bursts_per_step: usize,
}

impl Lookahead {
    pub const fn none() -> Self {
        Self { next: Cell::new(Ptr::NULL), bursts_left: Cell::new(0), bursts_per_step: 0 }
    }

    /// As many bytes as the box has, from its end on, over about `steps`. None if the box has gaps.
    pub fn after(tensor: &Strided, ranges: &[Range<usize>], steps: usize) -> Self {
        let (mut last, mut span) = (tensor.ptr, tensor.ty.size());
        for (range, &stride) in ranges.iter().zip(&tensor.strides) {
            last = last.step(if stride < 0 { range.start } else { range.end - 1 }, stride);
            span = span.saturating_add((range.len() - 1).saturating_mul(stride.unsigned_abs()));
        }
        if span / 2 / tensor.ty.size() > volume(ranges) {
            return Self::none();
        }
        let bursts = span.div_ceil(BURST_BYTES);
        Self {
            next: last.into(),
            bursts_left: bursts.into(),
            bursts_per_step: bursts.div_ceil(steps.max(1)),
        }
    }

    #[inline(always)]
    pub fn step(&self) {
        let (bursts, mut next) =
            (self.bursts_per_step.min(self.bursts_left.get()), self.next.get());
        if bursts == 0 {
            return;
        }
        for _ in 0..bursts {
            (0..BURST).for_each(|line| prefetch_far(next.step(line, WIDEST as isize)));
            next = next.offset(BURST_BYTES as isize);
        }
        self.next.set(next);
        self.bursts_left.set(self.bursts_left.get() - bursts);
    }
}
