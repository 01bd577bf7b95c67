//! Sums over any axes.
//!
//! The terms are made and reduced one block at a time, in memory order. The blocks' results are
//! combined in a binary tree, so the error grows with the logarithm of the length. Shapes and strides
//! alone fix the blocks and the tree, so neither tiers nor threads change a bit.

mod block;
mod gradients;

use core::ops::Range;

use block::BlockFold;
pub use gradients::{Factor, Formula, Gradient, Gradients};

use super::blocks::inner_extents;
use super::elementwise::{Need, Op, Sink, Stage, apply_rows};
use super::simd::Ty;
use super::{Arena, Axis, BLOCK_BYTES, Buffer, Isa, Machine, Nest, PerAxis, Ptr};

/// The most blocks that are combined one after another, at a leaf of the tree.
const CHAIN: usize = 16;

/// How many times as long a block may be if its terms need no buffer.
const IN_PLACE_BLOCKS: usize = 4;

/// The most subtrees that threads work on at once.
const MAX_SUBTREES: usize = 8;

/// What makes the terms. Operand 0 is the output, and operand 1 sets the order.
trait Terms<const N: usize>: Sync {
    type Block: BlockTerms<N>;

    /// Whether operand 1 holds the terms as they are needed.
    fn are_ready(&self, _nest: &Nest<N>, _work: Ty) -> bool {
        false
    }

    fn prepare(
        &self,
        machine: Machine<'_>,
        block: Nest<N>,
        work: Ty,
        arena: &mut Arena,
    ) -> Self::Block;
}

trait BlockTerms<const N: usize> {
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

    fn are_ready(&self, nest: &Nest<2>, work: Ty) -> bool {
        *self == work && nest.is_dense(1, work.size())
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

#[derive(Clone, Copy, Debug)]
pub(super) struct Fold {
    /// `f32` or `f64`.
    pub work: Ty,
    pub output: Ty,
    pub adds: bool,
}

/// The blocks that make up one block of the output: whole ones, and maybe shorter ones after them.
struct Tree<const N: usize> {
    /// For each shape, the loops over its blocks and those within one.
    shapes: smallvec::SmallVec<[(Nest<N>, Nest<N>); 2]>,
    blocks: usize,
    /// The elements of the result.
    len: usize,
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
        let extents = self.block_extents(&nest, terms.are_ready(&nest, self.work));
        let cuts_terms = nest
            .axes
            .iter()
            .zip(&extents)
            .any(|(axis, extent)| axis.strides[0] == 0 && axis.len % extent != 0);
        let mut tree = Tree { shapes: smallvec::SmallVec::new(), blocks: 0, len: 0 };
        nest.for_each_block_shape(&extents, &mut |blocks, block| {
            let (mut outputs, mut reduced) = (blocks.clone(), blocks.clone());
            outputs.axes.retain(|axis| axis.strides[0] != 0);
            outputs.origin = [0; N];
            reduced.axes.retain(|axis| axis.strides[0] == 0);
            tree.blocks += reduced.elements();
            tree.len = block
                .axes
                .iter()
                .filter(|axis| axis.strides[0] != 0)
                .map(|axis| axis.len)
                .product();
            tree.shapes.push((reduced, block));
            if !cuts_terms || tree.shapes.len() == 2 {
                // SAFETY: the caller's contract.
                unsafe { self.run_trees(machine, &tree, &outputs, terms, ptrs) };
                tree.shapes.clear();
                tree.blocks = 0;
            }
        });
    }

    /// Long blocks if the terms are ready and come to few results. A reduced row stays short,
    /// since its error grows with its length.
    fn block_extents<const N: usize>(&self, nest: &Nest<N>, are_ready: bool) -> PerAxis<usize> {
        let capacity = BLOCK_BYTES / self.work.size();
        let extents = |capacity| inner_extents(nest.axes.iter().map(|axis| axis.len), capacity);
        let fits = |extents: &PerAxis<usize>| {
            let kept = nest.axes.iter().zip(extents).filter(|(axis, _)| axis.strides[0] != 0);
            kept.map(|(_, extent)| extent).product::<usize>() <= capacity / IN_PLACE_BLOCKS
        };
        let has_long_rows = nest.innermost().strides[0] == 0 && nest.innermost().len > capacity;
        let long = (are_ready && !has_long_rows).then(|| extents(IN_PLACE_BLOCKS * capacity));
        long.filter(fits).unwrap_or_else(|| extents(capacity))
    }

    /// Computes the tree at each place in `outputs`.
    ///
    /// # Safety
    /// As [`Self::run`].
    unsafe fn run_trees<const N: usize>(
        &self,
        machine: Machine<'_>,
        tree: &Tree<N>,
        outputs: &Nest<N>,
        terms: &impl Terms<N>,
        ptrs: [Ptr; N],
    ) {
        let most = machine.tasks.min(MAX_SUBTREES).min(tree.blocks / CHAIN);
        let subtrees = if outputs.elements() < most { 1 << most.ilog2() } else { 1 };
        let by_outputs = if subtrees > 1 { Machine { tasks: 1, ..machine } } else { machine };
        by_outputs.share(outputs.elements(), &|alone, share| {
            Arena::with(&mut |arena| {
                let mut walker = Walker::new(self, alone, tree, terms, arena);
                let mut block = tree.shapes[0].1.select([0, 0]);
                block.axes.retain(|axis| axis.strides[0] != 0);
                block.make_dense(1, self.work.size(), false);
                let mut sink =
                    Sink::new(alone.cached(), block, [self.output, self.work], self.adds, arena);
                let result = arena.buffer();
                for ptrs in share.clone().map(|index| outputs.nth(ptrs, index)) {
                    // SAFETY: the caller's contract, and the result fits its buffer.
                    unsafe {
                        match subtrees {
                            1 => walker.fold(ptrs, 0..tree.blocks, result),
                            _ => self.fold_on_threads(
                                Machine { tasks: subtrees, ..machine },
                                tree,
                                terms,
                                ptrs,
                                result,
                            ),
                        }
                        sink.put(tree.shapes[0].0.start(ptrs)[0], result);
                    }
                }
            });
        });
    }

    /// Gives each task, of which there are a power of two, one of the subtrees at that depth.
    ///
    /// # Safety
    /// As [`Walker::fold`].
    #[inline(never)]
    unsafe fn fold_on_threads<const N: usize>(
        &self,
        machine: Machine<'_>,
        tree: &Tree<N>,
        terms: &impl Terms<N>,
        ptrs: [Ptr; N],
        result: Ptr,
    ) {
        let mut buffer = Buffer::<{ (MAX_SUBTREES - 1) * BLOCK_BYTES }>::UNINIT;
        let (others, depth) = (buffer.ptr(), machine.tasks.ilog2());
        let slot = |subtree: usize| {
            subtree.checked_sub(1).map_or(result, |other| others.step(other, BLOCK_BYTES as isize))
        };
        machine.share(machine.tasks, &|alone, share| {
            let blocks = (0..depth).rev().fold(0..tree.blocks, |blocks, level| {
                halves(blocks)[share.start >> level & 1].clone()
            });
            Arena::with(&mut |arena| {
                // SAFETY: the caller's contract, and each task has its own slot.
                unsafe {
                    Walker::new(self, alone, tree, terms, arena).fold(
                        ptrs,
                        blocks.clone(),
                        slot(share.start),
                    )
                };
            });
        });
        for level in 0..depth {
            for left in (0..machine.tasks).step_by(2 << level) {
                // SAFETY: the slots hold results.
                unsafe {
                    self.combine(machine.isa, slot(left), slot(left + (1 << level)), tree.len)
                };
            }
        }
    }

    /// # Safety
    /// Both must hold `len` elements of the working type, and `total` be writable.
    #[inline]
    unsafe fn combine(&self, isa: Isa, total: Ptr, more: Ptr, len: usize) {
        let row = Axis { len, strides: [self.work.size() as isize; 3] };
        // SAFETY: the caller's contract.
        unsafe { apply_rows(isa, Op::Add, self.work, [total, more, total], Axis::UNIT, row) }
    }
}

fn halves(blocks: Range<usize>) -> [Range<usize>; 2] {
    let middle = blocks.start + blocks.len() / 2;
    [blocks.start..middle, middle..blocks.end]
}

/// One thread's means of computing a tree.
struct Walker<'a, const N: usize, B> {
    fold: &'a Fold,
    isa: Isa,
    tree: &'a Tree<N>,
    /// One for each shape of block. They share their buffers.
    leaves: [Option<(B, BlockFold)>; 2],
    last_shape: usize,
}

impl<'a, const N: usize, B: BlockTerms<N>> Walker<'a, N, B> {
    fn new(
        fold: &'a Fold,
        machine: Machine<'_>,
        tree: &'a Tree<N>,
        terms: &impl Terms<N, Block = B>,
        arena: &mut Arena,
    ) -> Self {
        let (first_free, mut most_taken) = (arena.taken, arena.taken);
        let mut leaves = [None, None];
        for (leaf, (_, block)) in leaves.iter_mut().zip(&tree.shapes) {
            arena.taken = first_free;
            let reducer = BlockFold::new(machine.isa, fold.work, block, arena);
            *leaf = Some((terms.prepare(machine, block.clone(), fold.work, arena), reducer));
            most_taken = most_taken.max(arena.taken);
        }
        arena.taken = most_taken;
        Self { fold, isa: machine.isa, tree, leaves, last_shape: 0 }
    }

    /// Reduces a range of the tree's blocks into `result`.
    ///
    /// # Safety
    /// The tree must be valid at `ptrs`, `result` have room for a block, and the arena be alive.
    unsafe fn fold(&mut self, ptrs: [Ptr; N], blocks: Range<usize>, result: Ptr) {
        // SAFETY: the caller's contract.
        unsafe {
            if blocks.len() > CHAIN {
                return self.fold_halves(ptrs, blocks, result);
            }
            let whole_blocks = self.tree.shapes[0].0.elements();
            for index in blocks.clone() {
                let shape = usize::from(index >= whole_blocks);
                let Some((terms, reducer)) = &mut self.leaves[shape] else { continue };
                if core::mem::replace(&mut self.last_shape, shape) != shape {
                    terms.forget();
                }
                let part = reducer
                    .run(terms.produce(
                        self.tree.shapes[shape].0.nth(ptrs, index - shape * whole_blocks),
                    ));
                if index == blocks.start {
                    result.cast::<u8>().copy_from_nonoverlapping(
                        part.cast(),
                        self.tree.len * self.fold.work.size(),
                    );
                } else {
                    self.fold.combine(self.isa, result, part, self.tree.len);
                }
            }
        }
    }

    /// # Safety
    /// As [`Self::fold`].
    #[inline(never)]
    unsafe fn fold_halves(&mut self, ptrs: [Ptr; N], blocks: Range<usize>, result: Ptr) {
        let ([first, second], mut buffer) = (halves(blocks), Buffer::<BLOCK_BYTES>::UNINIT);
        let more = buffer.ptr();
        // SAFETY: the caller's contract.
        unsafe {
            self.fold(ptrs, first, result);
            self.fold(ptrs, second, more);
            self.fold.combine(self.isa, result, more, self.tree.len);
        }
    }
}
