//! Sums over any axes.
//!
//! The terms are made and reduced one block at a time, in memory order. The blocks' results are
//! combined in a tree, so the error grows with the logarithm of the length. Shapes and strides
//! alone fix the blocks and the tree, so neither tiers nor threads change a bit.

mod block;
mod gradients;
mod terms;
mod tree;

pub use gradients::{Factor, Formula, Gradient, Gradients};
use terms::{BlockTerms, Terms};
use tree::{SUMS_BYTES, Tree, levels};

use super::blocks::inner_extents;
use super::simd::Ty;
use super::{BLOCK_BYTES, Machine, Nest, PerAxis, Ptr};

/// The loops of a block with more axes might not fit an arena.
const MOST_BLOCK_AXES: usize = 6;

#[derive(Clone, Copy, Debug)]
pub(super) struct Fold {
    /// `f32` or `f64`.
    pub work: Ty,
    pub output: Ty,
    pub adds: bool,
}

impl Fold {
    pub fn sum(output: Ty, adds: bool) -> Self {
        Self { work: output.working(), output, adds }
    }

    /// Reduces operand 1, of type `source`, over the axes on which operand 0 stands still.
    ///
    /// # Safety
    /// The nest must be valid at `ptrs`, with its two sides apart.
    pub unsafe fn of_tensor(
        &self,
        machine: Machine<'_>,
        nest: Nest<2>,
        source: Ty,
        ptrs: [Ptr; 2],
    ) {
        // SAFETY: the caller's contract.
        unsafe { self.run(machine, nest, &source, ptrs) }
    }

    /// # Safety
    /// The nest must be valid at `ptrs`, and what is written be apart from everything else.
    unsafe fn run<const N: usize>(
        &self,
        machine: Machine<'_>,
        mut nest: Nest<N>,
        terms: &impl Terms<N>,
        ptrs: [Ptr; N],
    ) {
        nest.follow(1);
        let extents = self.block_extents(&nest, terms.block_bytes(&nest, self.work));
        let cuts_terms = nest
            .axes
            .iter()
            .zip(&extents)
            .any(|(axis, extent)| axis.strides[0] == 0 && axis.len % extent != 0);
        let mut tree = Tree::new(self, terms);
        nest.for_each_block_shape(&extents, &mut |blocks, block| {
            tree.add_shape(blocks, block);
            if !cuts_terms || tree.shapes.len() == 2 {
                // SAFETY: the caller lends the nest, and the extents leave room for the sums.
                unsafe { tree.run(machine, ptrs) };
                tree.shapes.clear();
            }
        });
    }

    /// The longest blocks of up to `bytes` whose sums and kernels have room.
    fn block_extents<const N: usize>(&self, nest: &Nest<N>, mut bytes: usize) -> PerAxis<usize> {
        loop {
            let extents =
                inner_extents(nest.axes.iter().map(|axis| axis.len), bytes / self.work.size());
            let (mut sum_bytes, mut blocks) = (self.work.size(), 1);
            for (axis, &extent) in nest.axes.iter().zip(&extents) {
                match axis.strides[0] {
                    0 => blocks *= axis.len.div_ceil(extent),
                    _ => sum_bytes *= extent,
                }
            }
            let axes = extents.iter().filter(|&&extent| extent > 1).count();
            if sum_bytes <= BLOCK_BYTES
                && sum_bytes * (levels(blocks) - 1) <= SUMS_BYTES
                && axes <= MOST_BLOCK_AXES
            {
                return extents;
            }
            bytes /= 2;
        }
    }
}
