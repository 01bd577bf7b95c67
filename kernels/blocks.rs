//! Cutting a nest into blocks that fit the L1 cache.

use super::simd::prefetch_bytes;
use super::{Axis, Machine, Nest, PerAxis, Ptr};

/// The contiguous bytes of an operand that make it worth fetching.
const RUN_BYTES: usize = 128;

/// How long a block is on each axis, if it takes the inner ones whole until it has `capacity` elements.
pub fn inner_extents(
    lens: impl DoubleEndedIterator<Item = usize>,
    capacity: usize,
) -> PerAxis<usize> {
    let mut room = capacity.max(1);
    let mut extents: PerAxis<usize> = lens
        .rev()
        .map(|len| {
            let extent = even_part(len, room);
            room = if extent == len { room / len } else { 1 };
            extent
        })
        .collect();
    extents.reverse();
    extents
}

/// The length of the fewest near-equal parts of `len` that are at most `most`. Long parts are whole
/// vectors, so that each starts as aligned as the first.
pub fn even_part(len: usize, most: usize) -> usize {
    if len <= most {
        return len;
    }
    let part = len.div_ceil(len.div_ceil(most));
    if most >= 64 { part.next_multiple_of(64).min(most / 64 * 64) } else { part }
}

/// The starts of the pieces of `width` that cover `0..len`. The last overlaps the one before.
#[inline(always)]
pub fn starts(len: usize, width: usize) -> impl Iterator<Item = usize> {
    (0..len.div_ceil(width)).map(move |piece| (piece * width).min(len - width))
}

impl<const N: usize> Nest<N> {
    /// As [`inner_extents`], but each operand first gets a few cache lines in its own order.
    pub fn block_extents(&self, sizes: [usize; N], capacity: usize) -> PerAxis<usize> {
        self.block_extents_with(RUN_BYTES, sizes, capacity)
    }

    /// As [`Self::block_extents`], with `run_bytes` for each operand.
    pub fn block_extents_with(
        &self,
        run_bytes: usize,
        sizes: [usize; N],
        capacity: usize,
    ) -> PerAxis<usize> {
        let mut extents = PerAxis::from_elem(1, self.axes.len());
        let mut grow = |index: usize, wanted: usize| {
            let others = extents.iter().product::<usize>() / extents[index];
            let most = wanted.min(capacity / others).max(1);
            // Parts that leave no rest need no second pass over memory.
            let len = self.axes[index].len;
            let part = len.div_ceil(len.div_ceil(most));
            let is_exact = len.is_multiple_of(part) && index + 1 < self.axes.len();
            extents[index] = if is_exact { part } else { even_part(len, most) }.max(extents[index]);
            extents[index]
        };
        for (operand, size) in sizes.into_iter().enumerate() {
            let mut run = size;
            while run < run_bytes {
                let continues = |axis: &Axis<N>| axis.strides[operand].unsigned_abs() == run;
                let Some(index) = self.axes.iter().position(continues) else { break };
                if grow(index, run_bytes.div_ceil(run)) < self.axes[index].len {
                    break;
                }
                run *= self.axes[index].len;
            }
        }
        for index in (0..self.axes.len()).rev() {
            grow(index, usize::MAX);
        }
        extents
    }

    /// Calls `visit(blocks, block)` for each shape of block: the whole ones, and those at the ends.
    /// `blocks` loops over the places of all that have that shape.
    pub fn for_each_block_shape(&self, extents: &[usize], visit: &mut dyn FnMut(&Self, &Self)) {
        let mut ragged = 0u64;
        for (index, (axis, extent)) in self.axes.iter().zip(extents).enumerate() {
            ragged |= u64::from(axis.len % extent != 0) << index;
        }
        let mut ends = 0u64;
        loop {
            let (mut blocks, mut block) =
                (Self { origin: self.origin, ..Self::new() }, Self::new());
            for (index, (axis, &extent)) in self.axes.iter().zip(extents).enumerate() {
                let jump = axis.strides.map(|stride| stride.wrapping_mul(extent as isize));
                if ends >> index & 1 == 0 {
                    blocks.push(axis.len / extent, jump);
                    block.push(extent, axis.strides);
                } else {
                    blocks.advance(axis.len / extent, jump);
                    block.push(axis.len % extent, axis.strides);
                }
            }
            visit(&blocks, &block);
            // The next subset of the ragged axes.
            ends = ends.wrapping_sub(ragged) & ragged;
            if ends == 0 {
                return;
            }
        }
    }
}

/// Asks for the next block's lines, where the hardware cannot foresee them: each block is a part of another row.
#[derive(Clone, Copy)]
pub struct Lookahead<const N: usize> {
    jumps: [isize; N],
    bytes: [isize; N],
}

impl<const N: usize> Lookahead<N> {
    /// For the operands that `is_wanted` accepts.
    pub fn new(
        machine: Machine<'_>,
        blocks: &Nest<N>,
        block: &Nest<N>,
        is_wanted: impl Fn(usize) -> bool,
    ) -> Self {
        let jumps = blocks.innermost().strides;
        let bytes = core::array::from_fn(|operand| {
            let size = block.innermost().strides[operand];
            let run = block.axes.iter().rev().try_fold(size, |run, axis| {
                (axis.strides[operand] == run).then(|| axis.reach(operand))
            });
            let is_wanted = machine.may_miss() && (1..=8).contains(&size) && is_wanted(operand);
            run.filter(|&run| is_wanted && jumps[operand] > run).unwrap_or(0)
        });
        Self { jumps, bytes }
    }

    /// `ptrs` are those of the present block.
    #[inline]
    pub fn prefetch(&self, ptrs: [Ptr; N]) {
        for (operand, ptr) in ptrs.into_iter().enumerate() {
            prefetch_bytes(ptr.offset(self.jumps[operand]), self.bytes[operand]);
        }
    }
}
