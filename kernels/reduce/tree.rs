//! Combining the sums of many blocks in a tree, whose shape their number alone decides.

use core::ops::Range;

use smallvec::SmallVec;

use super::Fold;
use super::block::BlockFold;
use super::terms::{BlockTerms, Terms};
use crate::kernels::elementwise::{Op, Sink, apply_row};
use crate::kernels::{
    Arena, Axis, BLOCK_BYTES, Buffer, Demand, Isa, Lookahead, Machine, Nest, Ptr,
};

/// The most blocks that are added one after another at a leaf, and the most children of another node.
const CHAIN: usize = 32;
const CHILDREN: usize = 8;

/// The room for a sum at each level below the root.
pub const SUMS_BYTES: usize = 8 << 10;

/// The room for the root's sum and those of two or more children.
const SHARED_SUMS_BYTES: usize = 3 * BLOCK_BYTES;

/// How many sums a tree of this many blocks has in the making.
pub fn levels(blocks: usize) -> usize {
    let child = |&blocks: &usize| (blocks > CHAIN).then(|| blocks.div_ceil(CHILDREN));
    core::iter::successors(Some(blocks), child).count()
}

fn children(blocks: Range<usize>) -> impl ExactSizeIterator<Item = Range<usize>> + Clone {
    let count = blocks.len().div_ceil(CHAIN).min(CHILDREN);
    let (each, longer) = (blocks.len() / count, blocks.len() % count);
    let start = move |child: usize| blocks.start + child * each + child.min(longer);
    (0..count).map(move |child| start(child)..start(child + 1))
}

/// The blocks that make up one block of the output: whole ones, and maybe shorter ones after them.
pub(super) struct Tree<'a, const N: usize, T> {
    fold: &'a Fold,
    terms: &'a T,
    /// The loops over the blocks of the output.
    outputs: Nest<N>,
    /// For each shape, the loops over its blocks and those within one.
    pub shapes: SmallVec<[[Nest<N>; 2]; 2]>,
    blocks: usize,
    /// The elements of a sum.
    len: usize,
}

/// Is given a walker, room for the sums below the root, and the rest of the walker's arena.
type Walk<'a, const N: usize, T> = &'a mut dyn FnMut(&mut Walker<'_, N, T>, Ptr, &mut Arena);

impl<'a, const N: usize, T: Terms<N>> Tree<'a, N, T> {
    #[inline(always)]
    pub fn new(fold: &'a Fold, terms: &'a T) -> Self {
        Self { fold, terms, outputs: Nest::new(), shapes: SmallVec::new(), blocks: 0, len: 0 }
    }

    /// `blocks` loops over the places of all that have the shape of `block`.
    #[inline(never)]
    pub fn add_shape(&mut self, blocks: &Nest<N>, block: &Nest<N>) {
        let is_kept = |axis: &Axis<N>| axis.strides[0] != 0;
        let mut reduced = blocks.clone();
        reduced.axes.retain(|axis| !is_kept(axis));
        self.outputs = blocks.axes.iter().copied().filter(is_kept).collect();
        self.len = block.axes.iter().copied().filter(is_kept).map(|axis| axis.len).product();
        self.shapes.push([reduced, block.clone()]);
        self.blocks = self.shapes.iter().map(|[blocks, _]| blocks.elements()).sum();
    }

    /// Computes the tree at each block of the output.
    ///
    /// # Safety
    /// The tree must be valid at `ptrs`, and what is written be apart from everything else. A sum must fit
    /// a block, and one for each of the other [`levels`] fit [`SUMS_BYTES`].
    pub unsafe fn run(&self, machine: Machine<'_>, ptrs: [Ptr; N]) {
        let outputs = &self.outputs;
        if outputs.elements() < machine.tasks.min(children(0..self.blocks).len()) {
            // SAFETY: the caller lends each place.
            return outputs.for_each(ptrs, |ptrs| unsafe { self.run_on_threads(machine, ptrs) });
        }
        machine.share(outputs.elements(), &|alone, share| {
            self.with_walker(alone, &mut |walker, sums, arena| {
                let (mut sink, mut total) =
                    (self.sink(alone, arena), Buffer::<BLOCK_BYTES>::UNINIT);
                for ptrs in share.clone().map(|index| outputs.nth(ptrs, index)) {
                    // SAFETY: the caller lends this place, which no other task has, and the sums fit.
                    unsafe {
                        walker.fold(ptrs, 0..self.blocks, total.ptr(), sums);
                        sink.put(self.shapes[0][0].start(ptrs)[0], total.ptr());
                    }
                }
            });
        });
    }

    /// Shares the root's children between the threads, as many at a time as there is room for.
    ///
    /// # Safety
    /// As [`Self::run`], for one place.
    #[inline(never)]
    unsafe fn run_on_threads(&self, machine: Machine<'_>, ptrs: [Ptr; N]) {
        let mut buffer = Buffer::<SHARED_SUMS_BYTES>::UNINIT;
        let (total, children) = (buffer.ptr(), children(0..self.blocks));
        let at_once = 1 << (SHARED_SUMS_BYTES / self.bytes() - 1).ilog2();
        let slot = |slot: usize| total.step(1 + slot, self.bytes() as isize);
        // These sums take the stack that building a shuffle's table would.
        let machine = Machine { builds_tables: false, ..machine };
        for first in (0..children.len()).step_by(at_once) {
            let count = at_once.min(children.len() - first);
            machine.share(count, &|alone, share| {
                self.with_walker(alone, &mut |walker, sums, _| {
                    for (index, child) in
                        share.clone().zip(children.clone().skip(first + share.start))
                    {
                        // SAFETY: the child is a part of the tree, and no other task has its slot.
                        unsafe { walker.fold(ptrs, child, slot(index), sums) };
                    }
                });
            });
            // SAFETY: the tasks have filled these slots.
            (0..count).for_each(|index| unsafe {
                self.add(machine.isa, total, slot(index), first + index == 0)
            });
        }
        // SAFETY: the caller lends the output, and the total is whole.
        Arena::with(self.demand(), &mut |arena| unsafe {
            self.sink(machine, arena).put(self.shapes[0][0].start(ptrs)[0], total);
        });
    }

    fn bytes(&self) -> usize {
        self.len * self.fold.work.size()
    }

    fn demand(&self) -> Demand {
        let kernels = self.shapes.len() * T::DEMAND.kernels + Sink::KERNELS;
        Demand { kernels, axes: self.shapes[0][1].axes.len(), ..T::DEMAND }
    }

    /// Writes a sum to the output.
    #[inline(never)]
    fn sink(&self, machine: Machine<'_>, arena: &mut Arena) -> Sink {
        let (&Fold { work, output, adds }, mut block) =
            (self.fold, self.shapes[0][1].select([0, 0]));
        block.axes.retain(|axis| axis.strides[0] != 0);
        block.make_dense(1, work.size(), false);
        Sink::new(machine.cached(), block, [output, work], adds, arena)
    }

    #[inline(never)]
    fn with_walker(&self, machine: Machine<'_>, work: Walk<'_, N, T>) {
        let mut sums = Buffer::<SUMS_BYTES>::UNINIT;
        Arena::with(self.demand(), &mut |arena| {
            let [blocks, block] = &self.shapes[0];
            let ahead =
                Lookahead::new(machine, blocks, block, |operand| self.terms.touches(operand));
            let mut walker =
                Walker { tree: self, isa: machine.isa, leaves: [None, None], last_shape: 0, ahead };
            walker.prepare(machine, arena);
            work(&mut walker, sums.ptr(), arena);
        });
    }

    /// Adds `more` to `total`, or copies it there if it `is_first`.
    ///
    /// # Safety
    /// Both must have room for a sum and be apart, and what is read must hold one.
    #[inline]
    unsafe fn add(&self, isa: Isa, total: Ptr, more: Ptr, is_first: bool) {
        let row = Axis { len: self.len, strides: [self.fold.work.size() as isize; 3] };
        // SAFETY: neither goes beyond the two sums.
        unsafe {
            match is_first {
                true => total.cast::<u8>().copy_from_nonoverlapping(more.cast(), self.bytes()),
                false => apply_row(isa, Op::Add, self.fold.work, [total, more, total], row),
            }
        }
    }
}

/// One thread's means of computing a tree.
struct Walker<'a, const N: usize, T: Terms<N>> {
    tree: &'a Tree<'a, N, T>,
    isa: Isa,
    /// One for each shape of block. They share their buffers.
    leaves: [Option<(T::Block, BlockFold)>; 2],
    last_shape: usize,
    /// The bytes of each operand's next block to ask for.
    ahead: Lookahead<N>,
}

impl<const N: usize, T: Terms<N>> Walker<'_, N, T> {
    #[inline(never)]
    fn prepare(&mut self, machine: Machine<'_>, arena: &mut Arena) {
        let (Tree { fold, terms, shapes, .. }, free) = (self.tree, arena.free.clone());
        for (leaf, [_, block]) in self.leaves.iter_mut().zip(shapes) {
            arena.free = free.clone();
            let reducer = BlockFold::new(machine.isa, fold.work, block, arena);
            *leaf = Some((terms.prepare(machine, block.clone(), fold.work, arena), reducer));
        }
        arena.free = 0..0;
    }

    /// Sums a range of the tree's blocks into `total`.
    ///
    /// # Safety
    /// The tree must be valid at `ptrs`, and the arena be alive. `total` must have room for a sum, and `sums`
    /// for one at each of the range's other [`levels`].
    unsafe fn fold(&mut self, ptrs: [Ptr; N], blocks: Range<usize>, total: Ptr, sums: Ptr) {
        let tree = self.tree;
        if blocks.len() > CHAIN {
            for (index, child) in children(blocks).enumerate() {
                // SAFETY: a child has a level less.
                unsafe {
                    self.fold(ptrs, child, sums, sums.element::<u8>(tree.bytes()));
                    tree.add(self.isa, total, sums, index == 0);
                }
            }
            return;
        }
        let whole_blocks = tree.shapes[0][0].elements();
        for index in blocks.clone() {
            let shape = usize::from(index >= whole_blocks);
            let Some((terms, reducer)) = &mut self.leaves[shape] else { continue };
            if core::mem::replace(&mut self.last_shape, shape) != shape {
                terms.forget();
            }
            let places = &tree.shapes[shape][0];
            let ptrs = places.nth(ptrs, index - shape * whole_blocks);
            self.ahead.prefetch(ptrs);
            // SAFETY: the block is one of the tree's, and has the shape that these were prepared for.
            unsafe {
                tree.add(self.isa, total, reducer.run(terms.produce(ptrs)), index == blocks.start)
            };
        }
    }
}
