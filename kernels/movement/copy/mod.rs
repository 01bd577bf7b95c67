//! Copying between any two layouts and types.
//!
//! Long runs are copied or converted as rows. Short ones are [transposed](super::transpose) or
//! [shuffled](super::shuffle) in registers. What is left goes chunk by chunk, in blocks that fit L1.

mod kernel;
pub(super) mod vector;

use kernel::CopyKernel;
pub(super) use kernel::chunk_kernel;

use super::chunks::Chunks;
use super::shuffle::Shuffle;
use super::transpose::Tiles;
use crate::kernels::DType;
use crate::kernels::loops::{
    Arena, Axis, BLOCK_BYTES, Demand, Kept, KernelLoop, Machine, Nest, Prepared, RowLayout, TINY,
    cache_bytes,
};
use crate::kernels::simd::{Ptr, WIDEST};

/// The buffer of a copy that takes two steps. It is the only one, so it can be larger than a block.
const STAGED_BYTES: usize = 4 * BLOCK_BYTES;

/// Copies operand 1 to operand 0, converting from `dtypes[1]` to `dtypes[0]`.
///
/// # Safety
/// The nest must be valid at `ptrs`, with its two sides apart. If the machine streams, a fence must
/// follow.
pub unsafe fn copy(machine: Machine<'_>, mut nest: Nest<2>, dtypes: [DType; 2], ptrs: [Ptr; 2]) {
    nest.follow(0);
    // SAFETY: the caller's contract, and the tasks' slices do not overlap.
    machine.share_nest(&nest, &|machine, nest| unsafe {
        if dtypes[0] == dtypes[1] {
            move_chunks(machine, Chunks::new(nest.clone(), dtypes[0].size()), ptrs);
        } else {
            convert(machine, nest, dtypes, ptrs);
        }
    });
}

/// # Safety
/// As [`copy`].
unsafe fn move_chunks(machine: Machine<'_>, chunks: Chunks, ptrs: [Ptr; 2]) {
    // SAFETY: each way copies just the chunks, which the caller lends.
    unsafe {
        if chunks.is_simple() {
            return chunks.calls(machine).run(ptrs);
        } else if let Some(tiles) = Tiles::new(machine, &chunks) {
            return tiles.run(ptrs);
        } else if with_shuffle(machine, &chunks, &mut |outer, shuffle| {
            outer.for_each(ptrs, |ptrs| shuffle.run(|_| ptrs));
        }) {
            return;
        }
        let Chunks { ref nest, chunk } = chunks;
        if chunks.transposes_pixels(machine) {
            return transpose_pixels(machine, &chunks, ptrs);
        }
        // Both sides of a block stay in L1.
        let extents = nest.block_extents([chunk; 2], cache_bytes(1) / 4 / chunk);
        nest.for_each_block_shape(&extents, &mut |blocks, block| {
            let calls = KernelLoop::chunks(machine, block.clone(), chunk);
            blocks.for_each(ptrs, |ptrs| calls.run(ptrs));
        });
    }
}

/// Transposes chunks that are a few lanes, such as pixels: first the lanes, which parts the channels, and then
/// a shuffle puts those together again.
///
/// # Safety
/// As [`copy`].
#[inline(never)]
unsafe fn transpose_pixels(
    machine: Machine<'_>,
    &Chunks { ref nest, chunk }: &Chunks,
    ptrs: [Ptr; 2],
) {
    let lane = if chunk % 2 == 0 { DType::U16 } else { DType::U8 };
    let channels = Axis { len: chunk / lane.size(), strides: [lane.size() as isize; 2] };
    // Each side of a block is a tile or more.
    let extents =
        nest.block_extents_with(WIDEST / lane.size() * chunk, [chunk; 2], STAGED_BYTES / chunk);
    nest.for_each_block_shape(&extents, &mut |blocks, block| {
        let mut block = block.clone();
        block.axes.insert(block.axes.len().saturating_sub(1), channels);
        Arena::with(machine, staging(&block), &mut |arena| {
            let buffer = arena.buffers();
            let copy = BlockCopy::through(machine, block.clone(), [lane; 3], buffer, arena);
            // SAFETY: the caller lends each block.
            blocks.for_each(ptrs, |ptrs| unsafe { copy.run(ptrs) });
        });
    });
}

/// Lends `work` a shuffle and the loops outside it. Returns whether there is one.
fn with_shuffle(
    machine: Machine<'_>,
    chunks: &Chunks,
    work: &mut dyn FnMut(&Nest<2>, &Shuffle),
) -> bool {
    let mut found = false;
    Arena::with(machine, Demand::default(), &mut |arena| {
        let shuffle = Shuffle::for_copy(machine, chunks, arena);
        found = shuffle.inspect(|(outer, shuffle)| work(outer, shuffle)).is_some();
    });
    found
}

/// # Safety
/// As [`copy`], for a nest that follows its output.
unsafe fn convert(machine: Machine<'_>, nest: &Nest<2>, dtypes: [DType; 2], ptrs: [Ptr; 2]) {
    if converts_directly(nest, dtypes) {
        // SAFETY: the caller's contract.
        return unsafe { KernelLoop::convert(machine, nest.clone(), dtypes).run(ptrs) };
    }
    let sizes = dtypes.map(DType::size);
    let capacity = STAGED_BYTES / sizes[usize::from(has_rows(nest, 0, dtypes))];
    nest.for_each_block_shape(&nest.block_extents(sizes, capacity), &mut |blocks, block| {
        Arena::with(machine, staging(block), &mut |arena| {
            let buffer = (arena.buffers(), STAGED_BYTES);
            let copy = BlockCopy::new(machine, block.clone(), dtypes, buffer, arena);
            // SAFETY: the caller's contract.
            blocks.for_each(ptrs, |ptrs| unsafe { copy.run(ptrs) });
        });
    });
}

fn staging(block: &Nest<2>) -> Demand {
    Demand { buffers: STAGED_BYTES, kernels: BlockCopy::demand(block.axes.len()) }
}

fn has_rows(nest: &Nest<2>, operand: usize, dtypes: [DType; 2]) -> bool {
    nest.row_layout(operand, dtypes[operand].size(), WIDEST / 4) == RowLayout::Contiguous
}

fn converts_directly(nest: &Nest<2>, dtypes: [DType; 2]) -> bool {
    let contiguous = nest.innermost().strides == dtypes.map(|dtype| dtype.size() as isize);
    (contiguous && nest.innermost().len >= 8) || nest.elements() <= TINY / 2
}

/// A copy of one block. If it both rearranges and converts, it does one after the other in L1.
pub struct BlockCopy {
    first: Kept<CopyKernel, 2>,
    second: Option<(Kept<CopyKernel, 2>, Ptr)>,
}

impl BlockCopy {
    /// The most that it keeps in an arena, for a block with so many axes.
    pub const fn demand(axes: usize) -> usize {
        2 * Demand::of_kernel(2, axes)
    }

    /// It is slow to both rearrange and convert, unless the block fits `buffer` in the narrower dtype.
    pub fn new(
        machine: Machine<'_>,
        mut block: Nest<2>,
        dtypes: [DType; 2],
        (buffer, bytes): (Ptr, usize),
        arena: &mut Arena,
    ) -> Self {
        block.follow(0);
        let fits = |side: usize| block.elements() * dtypes[side].size() <= bytes;
        if dtypes[0] == dtypes[1] || converts_directly(&block, dtypes) || !(fits(0) || fits(1)) {
            return Self { first: CopyKernel::new(machine, block, dtypes, arena), second: None };
        }
        // The conversion happens on the side that has rows, and the buffer is in that side's order.
        let converts_last = !fits(0) || (fits(1) && has_rows(&block, 0, dtypes));
        block.follow(usize::from(!converts_last));
        let between = dtypes[usize::from(converts_last)];
        Self::through(machine, block, [dtypes[0], between, dtypes[1]], buffer, arena)
    }

    /// Two copies, by way of a buffer that has the block's order and the middle type.
    fn through(
        machine: Machine<'_>,
        block: Nest<2>,
        [to, between, from]: [DType; 3],
        buffer: Ptr,
        arena: &mut Arena,
    ) -> Self {
        let (mut first, mut second) = (block.clone(), block);
        first.make_dense(0, between.size(), false);
        second.make_dense(1, between.size(), false);
        Self {
            first: CopyKernel::new(machine.cached(), first, [between, from], arena),
            second: Some((CopyKernel::new(machine, second, [to, between], arena), buffer)),
        }
    }
}

impl Prepared<2> for BlockCopy {
    #[inline]
    unsafe fn run(&self, [to, from]: [Ptr; 2]) {
        // SAFETY: the caller's contract, and the block fits the buffer.
        unsafe {
            let Some((second, buffer)) = &self.second else {
                return self.first.run([to, from]);
            };
            self.first.run([*buffer, from]);
            second.run([to, *buffer]);
        }
    }
}

/// What [`copy`] will mostly run, for people to read.
pub fn kernel_name(machine: Machine<'_>, nest: &Nest<2>, dtypes: [DType; 2]) -> &'static str {
    if dtypes[0] != dtypes[1] {
        return if converts_directly(nest, dtypes) { "convert" } else { "staged-convert" };
    }
    match Chunks::new(nest.clone(), dtypes[0].size()) {
        chunks if chunks.is_simple() => "rows",
        chunks if Tiles::new(machine, &chunks).is_some() => "tiles",
        chunks if with_shuffle(machine, &chunks, &mut |_, _| ()) => "shuffle",
        _ => "chunks",
    }
}
