//! Reducing one dense block, in L1.

use super::vector::LOGICAL_BYTES;
use crate::kernels::elementwise::apply_rows;
use crate::kernels::simd::{Op, Ty};
use crate::kernels::{Arena, Axis, BLOCK_BYTES, Isa, Nest, PerAxis, Ptr, entries};

/// An axis to reduce: `outer` times, `len` slices of `inner` contiguous elements become one.
#[derive(Clone, Copy)]
struct Step {
    outer: usize,
    len: usize,
    inner: usize,
}

pub struct BlockFold {
    isa: Isa,
    op: Op,
    ty: Ty,
    steps: PerAxis<Step>,
    /// Each step at least halves the data, so the two halves of one buffer can take turns.
    halves: [Ptr; 2],
}

impl BlockFold {
    /// The axes on which operand 0 stands still are the reduced ones.
    pub fn new<const N: usize>(
        isa: Isa,
        op: Op,
        ty: Ty,
        block: &Nest<N>,
        arena: &mut Arena,
    ) -> Self {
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
        let buffer = arena.buffer();
        Self { isa, op, ty, steps, halves: [buffer, buffer.offset(BLOCK_BYTES as isize / 2)] }
    }

    /// Reduces the block at `values`, and returns where the dense result is.
    ///
    /// # Safety
    /// The block must be readable and fit [`BLOCK_BYTES`], and the arena be alive.
    #[inline]
    pub unsafe fn run(&self, mut values: Ptr) -> Ptr {
        let Self { isa, op, ty, .. } = *self;
        let (size, mut turn) = (ty.size() as isize, 0);
        for &Step { outer, mut len, inner } in &self.steps {
            while len > 1 {
                let result = self.halves[turn];
                // SAFETY: the caller's contract, and the result is at most half of the block.
                unsafe {
                    if inner == 1 && len * ty.size() >= LOGICAL_BYTES {
                        entries::fold_rows(isa, (op, ty))([result, values], &(outer, len));
                        len = 1;
                    } else {
                        // Folding the second half onto the first keeps even narrow slices in vectors.
                        let (half, slice) = (len / 2, inner as isize * size);
                        let [before, after] = [len, half].map(|len| len as isize * slice);
                        let rows = |strides| Axis { len: outer, strides };
                        let columns = |len| Axis { len, strides: [size; 3] };
                        let ptrs = [result, values.offset(after), values];
                        apply_rows(
                            isa,
                            op,
                            ty,
                            ptrs,
                            rows([after, before, before]),
                            columns(half * inner),
                        );
                        if len % 2 == 1 {
                            let ptrs = [result, values.offset(2 * after), result];
                            apply_rows(
                                isa,
                                op,
                                ty,
                                ptrs,
                                rows([after, before, after]),
                                columns(inner),
                            );
                        }
                        len = half;
                    }
                }
                (values, turn) = (result, 1 - turn);
            }
        }
        values
    }
}
