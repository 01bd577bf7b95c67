//! Memory for long windows, and for the sums of half floats, where the caller lends too little: the outputs that are still to be written.
//!
//! The first half of the outputs is computed in the memory of the second, then half of the second in the rest, and so on.
//! Only the last few are left to the stack, and so the cost follows the sum of a window's lengths and not their product.
//! An output that is added to lends nothing, nor does one with many gaps.

use super::scratch::{Arena, LEAST_STACK_BYTES, MOST_SCRATCH_BYTES};
use crate::kernels::simd::WIDEST;
use crate::kernels::window::block::Block;
use crate::kernels::window::problem::Problem;
use crate::kernels::window::region::{Region, elements};

impl<const N: usize> Problem<'_, N> {
    /// The widest output.
    fn lender(&self) -> Block<N> {
        self.indices.filter(|_| self.gradient.is_none()).unwrap_or(self.output)
    }

    /// Whether its output is large enough to lend more than the stack has.
    #[inline(never)]
    pub fn may_lend(&self) -> bool {
        let lens = self
            .axes
            .map(|axis| if self.gradient.is_some() { axis.sources as usize } else { axis.outputs });
        !self.adds && elements(&lens) > LEAST_STACK_BYTES / self.lender().ty.size()
    }

    /// A run of a region's own memory, if it has one of more than `least` bytes.
    #[inline(never)]
    pub fn memory_of(&self, region: &Region<N>, least: usize) -> Option<Arena> {
        let lender = self.lender();
        let (offset, bytes) = dense_run(&region.lens, &lender.strides, lender.ty.size());
        let first = lender.from(region.corner).first.at(&self.bases).offset(offset);
        let gap = first.gap_to(WIDEST);
        let bytes = bytes.saturating_sub(gap).min(MOST_SCRATCH_BYTES) / WIDEST * WIDEST;
        (bytes > least && !self.adds).then(|| Arena { first: first.element::<u8>(gap), bytes })
    }

    /// Takes the first half from `rest`, if the second has more than `least` bytes to compute it in. If it must stay `in_order`, the
    /// halves of a range of elements are ranges too.
    #[inline(never)]
    pub fn borrow(
        &self,
        rest: &mut Region<N>,
        least: usize,
        in_order: bool,
    ) -> Option<(Region<N>, Arena)> {
        let strides = self.lender().strides;
        let long = (0..N).filter(|&axis| rest.lens[axis] > 1).take(if in_order { 1 } else { N });
        let [first, second] = rest.halves(long.max_by_key(|&axis| strides[axis].unsigned_abs())?);
        let arena = self.memory_of(&second, least)?;
        *rest = second;
        Some((first, arena))
    }
}

/// The longest run without gaps that has a block's first element: where it starts from there, and its bytes.
#[inline(never)]
fn dense_run(lens: &[usize], strides: &[isize], size: usize) -> (isize, usize) {
    let (mut offset, mut bytes) = (0, size);
    while let Some(axis) =
        (0..lens.len()).find(|&axis| lens[axis] > 1 && strides[axis].unsigned_abs() == bytes)
    {
        offset += strides[axis].min(0) * (lens[axis] - 1) as isize;
        bytes *= lens[axis];
    }
    (offset, bytes)
}
