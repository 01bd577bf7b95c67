//! Making the terms of a sum, one block at a time.

use crate::kernels::elementwise::{Need, Stage};
use crate::kernels::simd::Ty;
use crate::kernels::{Arena, BLOCK_BYTES, Demand, Machine, Nest, Ptr};

/// How many times as long a block may be if its terms need no buffer.
const IN_PLACE_BLOCKS: usize = 4;

/// What makes the terms. Operand 0 is the output, and operand 1 sets the order.
pub(super) trait Terms<const N: usize>: Sync {
    type Block: BlockTerms<N>;

    /// What one shape of block takes from an arena, its reduction included.
    const DEMAND: Demand;

    fn touches(&self, _operand: usize) -> bool {
        true
    }

    /// How much of the terms to make at a time, which the demand must cover.
    fn block_bytes(&self, nest: &Nest<N>, work: Ty) -> usize;

    fn prepare(
        &self,
        machine: Machine<'_>,
        block: Nest<N>,
        work: Ty,
        arena: &mut Arena,
    ) -> Self::Block;
}

pub(super) trait BlockTerms<const N: usize> {
    /// Returns where the block's terms are, dense and in the working type.
    ///
    /// # Safety
    /// The block must be valid at `ptrs`, and the arena be alive.
    unsafe fn produce(&mut self, ptrs: [Ptr; N]) -> Ptr;

    /// Notes that the buffers have been used for something else.
    fn forget(&mut self);
}

/// The terms are the elements of a tensor of this type.
impl Terms<2> for Ty {
    type Block = Stage;

    const DEMAND: Demand =
        Demand { temporaries: 1 + IN_PLACE_BLOCKS, buffers: 1, kernels: 2, axes: 0 };

    fn block_bytes(&self, nest: &Nest<2>, work: Ty) -> usize {
        let are_ready = *self == work && nest.is_dense(1, work.size());
        BLOCK_BYTES * if are_ready { IN_PLACE_BLOCKS } else { 1 }
    }

    fn prepare(
        &self,
        machine: Machine<'_>,
        mut block: Nest<2>,
        work: Ty,
        arena: &mut Arena,
    ) -> Stage {
        Stage::new(machine, &mut block, 1, [work, *self], Need::Dense, arena)
    }
}

impl BlockTerms<2> for Stage {
    unsafe fn produce(&mut self, [_, source]: [Ptr; 2]) -> Ptr {
        // SAFETY: the caller's contract.
        unsafe { self.load(source) }
    }

    fn forget(&mut self) {
        Stage::forget(self);
    }
}
