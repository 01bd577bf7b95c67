//! Cutting a nest into blocks that fit the L1 cache.

use super::{Axis, Nest, PerAxis};
use crate::kernels::simd::{Ptr, WIDEST, prefetch_bytes};

/// Up to this many elements, a scalar loop is done before blocks could be set up.
pub const TINY: usize = 128;

/// The contiguous bytes of an operand that make it worth fetching.
const RUN_BYTES: usize = 128;

/// Starting and ending a shorter row costs more than reading one more operand from L1.
const SHORT_ROW_BYTES: usize = 384;

/// So many short rows repay a program, and so many bytes with one row a block of its copies.
const LEAST_SHORT_ROWS: usize = 1 << 10;
const LEAST_REPEATED_BYTES: usize = 32 << 10;

/// How long a block is on each axis, if it takes the inner ones whole until it has `capacity` elements.
pub fn inner_extents(lens: &[usize], capacity: usize) -> PerAxis<usize> {
    let (mut extents, mut room) = (PerAxis::from_slice(lens), capacity.max(1));
    for extent in extents.iter_mut().rev() {
        let len = core::mem::replace(extent, even_part(*extent, room));
        room = if *extent == len { room / len } else { 1 };
    }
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

    /// A bit for each axis whose last block is shorter than the others.
    pub fn ragged_axes(&self, extents: &[usize]) -> u64 {
        let axes = self.axes.iter().zip(extents).enumerate();
        axes.fold(0, |ragged, (index, (axis, extent))| {
            ragged | u64::from(axis.len % extent != 0) << index
        })
    }

    /// The loops along some `axes` over the places of the blocks that are short on just those in `ends`. They
    /// count from the nest's origin.
    pub fn block_places(&self, extents: &[usize], axes: u64, ends: u64) -> Self {
        let mut places = Self::new();
        for (index, (axis, &extent)) in self.axes.iter().zip(extents).enumerate() {
            let jump = axis.strides.map(|stride| stride.wrapping_mul(extent as isize));
            if ends >> index & 1 == 1 {
                places.advance(axis.len / extent, jump);
            } else if axes >> index & 1 == 1 {
                places.push(axis.len / extent, jump);
            }
        }
        places
    }

    /// The lengths of those blocks.
    pub fn block_lens(&self, extents: &[usize], ends: u64) -> PerAxis<usize> {
        let axes = self.axes.iter().zip(extents).enumerate();
        axes.map(
            |(index, (axis, &extent))| {
                if ends >> index & 1 == 1 { axis.len % extent } else { extent }
            },
        )
        .collect()
    }

    /// Calls `visit(blocks, block)` for each shape of block: the whole ones, and those at the ends.
    /// `blocks` loops over the places of all that have that shape.
    pub fn for_each_block_shape(&self, extents: &[usize], visit: &mut dyn FnMut(&Self, &Self)) {
        for ends in subsets(self.ragged_axes(extents)) {
            let (mut blocks, lens) =
                (self.block_places(extents, u64::MAX, ends), self.block_lens(extents, ends));
            blocks.advance(1, self.origin);
            visit(
                &blocks,
                &self.axes.iter().zip(lens).map(|(&axis, len)| Axis { len, ..axis }).collect(),
            );
        }
    }

    /// The elements in a row that is worth a vector loop, for lanes of `size` bytes: a cache line's. If a short row is
    /// only kept from running on by operands that repeat it many times, it is more, so that those are copied end to end.
    pub fn least_row(&self, size: usize) -> usize {
        let repeats = |[outer, inner]: &[Axis<N>; 2]| {
            let bytes =
                (0..N).map(|operand| inner.reach(operand).unsigned_abs()).fold(0, usize::max);
            bytes < SHORT_ROW_BYTES
                && outer.len.saturating_mul(bytes) >= LEAST_REPEATED_BYTES
                && self.elements() / inner.len >= LEAST_SHORT_ROWS
                && (0..N).all(|operand| [0, inner.reach(operand)].contains(&outer.strides[operand]))
        };
        match self.axes.last_chunk().filter(|axes| repeats(axes)) {
            Some([_, inner]) => (inner.len + 1).max(WIDEST / size),
            None => WIDEST / size,
        }
    }

    /// The layout of an operand whose elements have `size` bytes, over rows of `least` elements.
    #[inline]
    pub fn row_layout(&self, operand: usize, size: usize, least: usize) -> RowLayout {
        let (mut contiguous, mut broadcast, mut len) = (true, true, 1);
        for axis in self.axes.iter().rev() {
            contiguous &= axis.strides[operand] == (len * size) as isize;
            broadcast &= axis.strides[operand] == 0;
            len *= axis.len;
            if len >= least {
                break;
            }
        }
        match (contiguous, broadcast) {
            (true, _) => RowLayout::Contiguous,
            (_, true) => RowLayout::Broadcast,
            _ => RowLayout::Scattered,
        }
    }
}

/// How an operand lies along the rows of a nest: its innermost loops, up to a worthwhile length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowLayout {
    Contiguous,
    Broadcast,
    Scattered,
}

/// Every choice of some of these bits, starting with none.
pub fn subsets(bits: u64) -> impl Iterator<Item = u64> {
    core::iter::successors(Some(0), move |&last: &u64| {
        Some(last.wrapping_sub(bits) & bits).filter(|&next| next != 0)
    })
}

/// Asks for the next block's lines, where the hardware cannot foresee them: each block is a part of another row.
#[derive(Clone, Copy)]
pub struct Lookahead<const N: usize> {
    jumps: [isize; N],
    bytes: [isize; N],
    /// No later one has anything to ask for.
    operands: usize,
}

impl<const N: usize> Lookahead<N> {
    pub const NONE: Self = Self { jumps: [0; N], bytes: [0; N], operands: 0 };

    /// For the operands that `is_wanted` accepts.
    pub fn new(blocks: &Nest<N>, block: &Nest<N>, is_wanted: impl Fn(usize) -> bool) -> Self {
        let jumps = blocks.innermost().strides;
        let bytes: [isize; N] = core::array::from_fn(|operand| {
            let size = block.innermost().strides[operand];
            let run = block.axes.iter().rev().try_fold(size, |run, axis| {
                (axis.strides[operand] == run).then(|| axis.reach(operand))
            });
            let is_wanted = (1..=8).contains(&size) && is_wanted(operand);
            run.filter(|&run| is_wanted && jumps[operand] > run).unwrap_or(0)
        });
        Self {
            jumps,
            bytes,
            operands: bytes.iter().rposition(|&bytes| bytes > 0).map_or(0, |last| last + 1),
        }
    }

    /// `ptrs` are those of the present block.
    #[inline]
    pub fn prefetch(&self, ptrs: [Ptr; N]) {
        for (operand, ptr) in ptrs.into_iter().enumerate().take(self.operands) {
            prefetch_bytes(ptr.offset(self.jumps[operand]), self.bytes[operand]);
        }
    }
}
