//! Reducing one dense block, in L1.

use crate::kernels::elementwise::{Op, apply_rows};
use crate::kernels::simd::{Ty, WIDEST};
use crate::kernels::window::{LOGICAL_BYTES, sum_rows};
use crate::kernels::{Arena, Axis, BLOCK_BYTES, Isa, Nest, PerAxis, Ptr};

/// The most neighbouring slices that are combined one after another.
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
    steps: PerAxis<Step>,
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
            (groups.map(group).collect(), PerAxis::new());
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
        let blocks = (block.elements() * ty.size()).div_ceil(BLOCK_BYTES);
        let buffer = arena.long_buffer(blocks);
        Self { isa, ty, steps, halves: [buffer, buffer.step(blocks, BLOCK_BYTES as isize / 2)] }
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
        let size = ty.size() as isize;
        // SAFETY: the caller's contract, and each kernel gets rows that are long enough.
        unsafe {
            // Sums `groups` of `count` slices each, from slice `first` on, into `sums` slices of the result.
            let slice = inner as isize * size;
            let sum = |first: usize, groups: usize, count: usize, sums: usize| {
                let axes = [
                    Axis { len: outer, strides: [sums as isize * slice, len as isize * slice] },
                    Axis { len: groups, strides: [slice, count as isize * slice] },
                    Axis { len: inner, strides: [size; 2] },
                ];
                let ptrs = [result.step(first / SLICES, slice), values.step(first, slice)];
                sum_rows(isa, ty, ptrs, axes, Axis { len: count, strides: [slice] });
            };
            if inner == 1 && len * ty.size() >= LOGICAL_BYTES {
                sum(0, 1, len, 1);
                return 1;
            } else if inner * ty.size() >= WIDEST && len > 2 {
                let (whole, rest, sums) = (len / SLICES, len % SLICES, len.div_ceil(SLICES));
                sum(0, whole, SLICES, sums);
                sum(len - rest, sums - whole, rest, sums);
                return sums;
            }
            // Folding the second half onto the first keeps even narrow slices in vectors.
            let half = len / 2;
            let [before, after] = [len, half].map(|len| len as isize * slice);
            let fold = |ptrs, strides, len| {
                let (rows, columns) =
                    (Axis { len: outer, strides }, Axis { len, strides: [size; 3] });
                apply_rows(isa, Op::Add, ty, ptrs, rows, columns);
            };
            fold([result, values.offset(after), values], [after, before, before], half * inner);
            if len % 2 == 1 {
                fold([result, values.offset(2 * after), result], [after, before, after], inner);
            }
            half
        }
    }
}
