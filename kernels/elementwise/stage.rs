//! Bringing one block of an operand into a form that the vector loops can use.

use crate::kernels::copy::Transfer;
use crate::kernels::simd::Ty;
use crate::kernels::{Arena, Machine, Nest, Prepared, Ptr};

/// Rows of fewer bytes are worth joining into longer ones, even by way of a buffer.
const SHORT_ROW_BYTES: usize = 64;

/// How an operand lies along the rows of a nest: its innermost loops, up to a worthwhile length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowLayout {
    Contiguous,
    Broadcast,
    Scattered,
}

impl<const N: usize> Nest<N> {
    /// The layout of an operand of type `ty`, for a kernel that works in `work`.
    #[inline]
    pub fn row_layout(&self, operand: usize, ty: Ty, work: Ty) -> RowLayout {
        let (mut contiguous, mut broadcast, mut len) = (true, true, 1);
        for axis in self.axes.iter().rev() {
            contiguous &= axis.strides[operand] == (len * ty.size()) as isize;
            broadcast &= axis.strides[operand] == 0;
            len *= axis.len;
            if len >= SHORT_ROW_BYTES / work.working().size() {
                break;
            }
        }
        match (contiguous, broadcast) {
            (true, _) => RowLayout::Contiguous,
            (_, true) => RowLayout::Broadcast,
            _ => RowLayout::Scattered,
        }
    }

    pub fn is_dense(&self, operand: usize, size: usize) -> bool {
        let mut expected = size as isize;
        self.axes.iter().rev().all(|axis| {
            core::mem::replace(&mut expected, axis.reach(operand)) == axis.strides[operand]
        })
    }
}

/// What a kernel needs of an input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// The whole block, contiguous.
    Dense,
    /// Contiguous rows.
    Rows,
    /// Rows that are contiguous or broadcast.
    RowsOrScalars,
}

/// An input's block, read in place if it can be, or else copied to a buffer.
pub struct Stage {
    copy: Option<(Transfer, Ptr)>,
    /// Where the buffer's contents came from. A broadcast operand is often the same for many blocks.
    holds: Option<Ptr>,
}

impl Stage {
    pub const IN_PLACE: Self = Self { copy: None, holds: None };

    /// Prepares to read an operand of type `ty` as `work`, and gives it in `block` the strides that it
    /// will then have.
    pub fn new<const N: usize>(
        machine: Machine<'_>,
        block: &mut Nest<N>,
        operand: usize,
        [work, ty]: [Ty; 2],
        need: Need,
        arena: &mut Arena,
    ) -> Self {
        let laid_out = match (need, block.row_layout(operand, ty, work)) {
            (Need::Dense, _) => block.is_dense(operand, ty.size()),
            (_, RowLayout::Broadcast) => need == Need::RowsOrScalars,
            (_, layout) => layout == RowLayout::Contiguous,
        };
        if laid_out && ty == work {
            return Self::IN_PLACE;
        }
        let mut nest = block.select([operand; 2]);
        nest.make_dense(0, work.size(), laid_out);
        nest.axes.retain(|axis| axis.strides[0] != 0);
        block.make_dense(operand, work.size(), laid_out);
        let transfer = Transfer::new(machine.cached(), nest, [work, ty], arena);
        Self { copy: Some((transfer, arena.buffer(block.elements() * work.size()))), holds: None }
    }

    /// The address at which to read the block that lies at `source`.
    ///
    /// # Safety
    /// The block must be readable at `source`, and the arena be alive.
    #[inline]
    pub unsafe fn load(&mut self, source: Ptr) -> Ptr {
        let Some((transfer, buffer)) = &self.copy else { return source };
        if self.holds.replace(source) != Some(source) {
            // SAFETY: the caller's contract, and the block fits the buffer.
            unsafe { transfer.run([*buffer, source]) };
        }
        *buffer
    }

    pub fn buffer(&self) -> Option<Ptr> {
        self.copy.as_ref().map(|copy| copy.1)
    }

    /// Notes that the buffer or the source has been overwritten.
    pub fn forget(&mut self) {
        self.holds = None;
    }
}
