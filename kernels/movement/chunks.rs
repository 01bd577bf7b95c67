//! A copy as loops over chunks: runs of bytes that are contiguous on both sides.

use crate::kernels::loops::Nest;

/// A copy's loops, less an innermost one that is contiguous on both sides.
#[derive(Clone, Debug)]
pub struct Chunks {
    pub nest: Nest<2>,
    /// The bytes that each step copies.
    pub chunk: usize,
}

impl Chunks {
    /// `nest` must follow its output.
    #[inline]
    pub fn new(mut nest: Nest<2>, size: usize) -> Self {
        Self { chunk: Self::take_chunk(&mut nest, size), nest }
    }

    #[inline]
    pub(super) fn take_chunk(nest: &mut Nest<2>, size: usize) -> usize {
        if nest.innermost().strides == [size as isize; 2] { size * nest.pop().len } else { size }
    }
}
