//! The memory that a task computes its boxes in: a slot of the caller's scratch, or else some stack.
//! It may also [borrow](super::loans) some.

use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicUsize, Ordering};

use crate::kernels::loops::with_stack;
use crate::kernels::simd::{Ptr, WIDEST};
use crate::kernels::window::Kind;
use crate::kernels::window::problem::Problem;
use crate::kernels::window::route::{LEAST_SLIDING_TAPS, PARTS};

pub const LEAST_STACK_BYTES: usize = 24 << 10;
pub const MOST_STACK_BYTES: usize = 48 << 10;

/// No task asks for more scratch than this. Windows that need more share only their shorter parts.
pub const MOST_SCRATCH_BYTES: usize = 64 << 20;

/// What the frames leave of 96 KiB, by their measured sizes in KiB. The planner recurses for each pass,
/// and for each level of parts.
#[inline(never)]
pub fn stack_bytes<const N: usize>(problem: &Problem<'_, N>) -> usize {
    let drivers = if problem.pooling.kind == Kind::MaxGradient { 37 } else { 31 };
    let drivers = drivers + if problem.pooling.is_tile { 11 } else { 0 };
    let moving = problem.axes.iter().filter(|axis| !axis.is_plain());
    let may_slide = moving.clone().any(|axis| axis.taps > LEAST_SLIDING_TAPS);
    // Even if no axis moves, there is a pass.
    let frames = moving.map(|axis| 3 + 2 * axis.taps.ilog(PARTS)).sum::<u32>().max(3)
        + 7 * u32::from(may_slide);
    (((96u32.saturating_sub(drivers + frames) / 8 * 8) as usize) << 10)
        .clamp(LEAST_STACK_BYTES, MOST_STACK_BYTES)
}

/// Whole cache lines that one task works in.
#[derive(Clone, Copy)]
pub struct Arena {
    pub first: Ptr,
    pub bytes: usize,
}

impl Arena {
    /// What follows its first `bytes`.
    pub fn after(self, bytes: usize) -> Self {
        Self { first: self.first.element::<u8>(bytes), bytes: self.bytes - bytes }
    }
}

/// Memory that the caller lends, which the tasks take turns with.
pub struct Scratch<'a> {
    first: Ptr,
    bytes: usize,
    /// What a task has without it.
    stack_bytes: usize,
    /// A bit for each slot that is in use.
    claimed: AtomicUsize,
    memory: PhantomData<&'a mut [u8]>,
}

impl<'a> Scratch<'a> {
    pub fn new(memory: &'a mut [MaybeUninit<u8>], stack_bytes: usize) -> Self {
        let first = Ptr::new(memory.as_mut_ptr());
        let gap = first.gap_to(WIDEST);
        let (first, bytes) = (first.element::<u8>(gap), memory.len().saturating_sub(gap));
        Self { first, bytes, stack_bytes, claimed: AtomicUsize::new(0), memory: PhantomData }
    }

    /// Whether it is more than the stack.
    pub fn is_lent(&self) -> bool {
        self.bytes > self.stack_bytes
    }

    /// Lends `work` a free slot, or else some stack. All calls must want as much.
    pub fn with_arena(&self, wanted: usize, work: &mut dyn FnMut(Arena)) {
        let slot_bytes = wanted.min(self.bytes) / WIDEST * WIDEST;
        let slots = if slot_bytes > self.stack_bytes { self.bytes / slot_bytes } else { 0 };
        let claim =
            |&slot: &usize| self.claimed.fetch_or(1 << slot, Ordering::Acquire) >> slot & 1 == 0;
        if let Some(slot) = (0..slots.min(usize::BITS as usize)).find(claim) {
            work(Arena { first: self.first.element::<u8>(slot * slot_bytes), bytes: slot_bytes });
            self.claimed.fetch_and(!(1 << slot), Ordering::Release);
            return;
        }
        with_stack(self.stack_bytes, &mut |first, bytes| work(Arena { first, bytes }));
    }
}
