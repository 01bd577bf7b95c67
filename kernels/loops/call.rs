//! A vector loop, bound to the loops that it runs.

use super::{Axis, Grid, Machine, Nest};
use crate::kernels::simd::{DetectedTier, Ptr};

/// Below this many steps, a scalar loop costs more to enter than to run.
const SHORT_LOOP: usize = 8;

/// A vector loop, compiled for one tier that the CPU has. It takes its operands' addresses, the
/// output first, and has the safety contract of the generic function that it comes from.
pub type Entry<const N: usize, Arguments> = unsafe fn([Ptr; N], &Arguments);

/// Loops whose kernel has been chosen.
pub trait Prepared<const N: usize> {
    /// # Safety
    /// The loops must be valid at `ptrs`, and any arena that they were made in be alive. A copy's two sides
    /// must be apart; other inputs may also be the output itself. If the machine streamed, a fence must follow.
    unsafe fn run(&self, ptrs: [Ptr; N]);
}

/// Up to three loops, and the kernel that runs them in one call.
#[derive(Clone, Copy, Debug)]
pub struct KernelCall<const N: usize> {
    grid: Grid<N>,
    entry: Entry<N, Grid<N>>,
}

impl<const N: usize> KernelCall<N> {
    /// Whether one call would leave nothing of the nest.
    #[inline]
    pub fn covers(nest: &Nest<N>) -> bool {
        nest.axes.len() <= 3 && nest.origin.iter().all(|&origin| origin == 0)
    }

    /// Takes the innermost loops from the nest. The kernel must suit their lengths and strides.
    #[inline(always)]
    pub(in crate::kernels) fn new(
        machine: Machine<'_>,
        nest: &mut Nest<N>,
        entry: Entry<N, Grid<N>>,
        chunk: usize,
    ) -> Self {
        let (columns, rows) = (nest.pop(), nest.pop());
        Self {
            grid: Grid { axes: [nest.pop(), rows, columns], chunk, stores: machine.stores() },
            entry,
        }
    }

    pub fn axes(&self) -> &[Axis<N>] {
        &self.grid.axes
    }
}

impl<const N: usize> Prepared<N> for KernelCall<N> {
    #[inline]
    unsafe fn run(&self, ptrs: [Ptr; N]) {
        // SAFETY: the caller lends the grid's memory, and the kernel was chosen to suit its strides.
        unsafe { (self.entry)(ptrs, &self.grid) }
    }
}

/// A kernel call, and the loops outside it.
#[derive(Debug)]
pub struct KernelLoop<const N: usize> {
    pub call: KernelCall<N>,
    pub outer: Nest<N>,
}

impl<const N: usize> Prepared<N> for KernelLoop<N> {
    #[inline]
    unsafe fn run(&self, ptrs: [Ptr; N]) {
        // SAFETY: the caller lends the whole nest, of which each call is a part.
        self.outer.for_each(ptrs, |ptrs| unsafe { self.call.run(ptrs) });
    }
}

/// Puts the longest loop innermost if the one there is short. The nest should fit the cache.
#[inline]
pub fn lengthen_rows<const N: usize>(nest: &mut Nest<N>) {
    if nest.innermost().len < SHORT_LOOP
        && let Some(longest) = (0..nest.axes.len()).max_by_key(|&axis| nest.axes[axis].len)
        && nest.axes[longest].len >= SHORT_LOOP
    {
        nest.axes[longest..].rotate_left(1);
    }
}

/// The tier for rows that vectors suit, or do not.
#[inline]
pub fn tier_for<const N: usize>(
    tier: DetectedTier,
    nest: &mut Nest<N>,
    suit: bool,
    lane_bytes: usize,
) -> DetectedTier {
    let tier =
        if suit { tier.fitting(nest.innermost().len * lane_bytes) } else { DetectedTier::SCALAR };
    if tier == DetectedTier::SCALAR {
        lengthen_rows(nest);
    }
    tier
}
