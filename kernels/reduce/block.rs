//! Reducing one dense block, in L1.

use smallvec::SmallVec;

use crate::kernels::simd::{SECTION, Ty, WIDEST};
use crate::kernels::window::{LOGICAL_BYTES, sum_rows};
use crate::kernels::{Arena, Axis, Isa, Nest, PerAxis, Ptr};

/// The most slices that are combined one after another.
const SLICES: usize = 16;

/// An axis to reduce: `outer` times, `len` slices of `inner` contiguous elements.
#[derive(Clone, Copy)]
struct Step {
    outer: usize,
    len: usize,
    inner: usize,
}

pub struct BlockFold {
    isa: Isa,
    ty: Ty,
    /// A kept axis lies between any two.
    steps: SmallVec<[Step; super::MOST_BLOCK_AXES / 2]>,
    /// Each step at least halves the data, so the two halves of one buffer can take turns.
    halves: [Ptr; 2],
}

impl BlockFold {
    /// The axes on which operand 0 stands still are the reduced ones.
    pub fn new<const N: usize>(isa: Isa, ty: Ty, block: &Nest<N>, arena: &mut Arena) -> Self {
        let is_reduced = |axis: &Axis<N>| axis.strides[0] == 0;
        let groups = block.axes.chunk_by(|a, b| is_reduced(a) == is_reduced(b));
        let group =
            |axes: &[Axis<N>]| (axes.iter().map(|axis| axis.len).product(), is_reduced(&axes[0]));
        let (mut groups, mut steps): (PerAxis<(usize, bool)>, _) =
            (groups.map(group).collect(), SmallVec::new());
        // Rows go first if they are long enough. Otherwise the outermost axis has the longest slices.
        let has_rows = groups
            .last()
            .is_some_and(|&(len, reduced)| reduced && len * ty.size() >= LOGICAL_BYTES);
        let mut next = if has_rows { Some(groups.len() - 1) } else { None };
        while let Some(index) = next.take().or_else(|| groups.iter().position(|group| group.1)) {
            let elements = |groups: &[(usize, bool)]| groups.iter().map(|group| group.0).product();
            let len = groups.remove(index).0;
            steps.push(Step {
                outer: elements(&groups[..index]),
                len,
                inner: elements(&groups[index..]),
            });
        }
        let half = (block.elements() * ty.size()).div_ceil(2).next_multiple_of(WIDEST);
        let buffer = arena.with_temporaries(|arena| arena.buffer(2 * half));
        Self { isa, ty, steps, halves: [buffer, buffer.element::<u8>(half)] }
    }

    /// Reduces the block at `values`, and returns where the dense result is.
    ///
    /// # Safety
    /// The block must be readable, and the arena be alive.
    #[inline]
    pub unsafe fn run(&self, mut values: Ptr) -> Ptr {
        let mut turn = 0;
        for mut step in self.steps.iter().copied() {
            while step.len > 1 {
                // SAFETY: the caller's contract, and the result is at most half of the block.
                step.len = unsafe { self.shorten(step, self.halves[turn], values) };
                (values, turn) = (self.halves[turn], 1 - turn);
            }
        }
        values
    }

    /// Combines some of the slices, and returns how many are left.
    ///
    /// # Safety
    /// The step's values must be readable, and `result` have room for half of them.
    #[inline]
    unsafe fn shorten(&self, step: Step, result: Ptr, values: Ptr) -> usize {
        let (&Self { isa, ty, .. }, Step { outer, len, inner }) = (self, step);
        let (size, slice) = (ty.size() as isize, inner * ty.size());
        let is_row = inner == 1 && len * ty.size() >= LOGICAL_BYTES;
        // Folding later slices onto the first few keeps even narrow ones in vectors.
        let sums =
            if is_row { 1 } else { len.div_ceil(SLICES).max(WIDEST.div_ceil(slice).min(len / 2)) };
        let planes =
            Axis { len: outer, strides: [sums, len].map(|count| (count * slice) as isize) };
        let longer = len % sums;
        for (slices, taps) in [(0..longer, len / sums + 1), (longer..sums, len / sums)] {
            let row = Axis { len: slices.len() * inner, strides: [size; 2] };
            let is_narrow = row.len * ty.size() < SECTION;
            let axes =
                if is_narrow { [Axis::UNIT, row, planes] } else { [Axis::UNIT, planes, row] };
            let ptrs = [result, values].map(|first| first.element::<u8>(slices.start * slice));
            if row.len > 0 {
                // SAFETY: the caller lends the slices, and room for the sums.
                unsafe {
                    sum_rows(isa, ty, ptrs, axes, Axis { len: taps, strides: [planes.strides[0]] })
                };
            }
        }
        sums
    }
}
