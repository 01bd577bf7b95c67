//! Where the elements of a box are: at an address that counts from one of a few bases.

use super::lane_type::LaneType;
use crate::kernels::loops::Nest;
use crate::kernels::simd::{DetectedTier, Ptr, SECTION};

/// What an address counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    Source,
    /// The number of the first source, for an argmax.
    Numbers,
    Output,
    Indices,
    /// What a maximum's backward pass is given.
    Gradient,
    /// For the buffers.
    Arena,
    /// For the calls and their tables. It is the arena too, unless they have been [recorded](super::run::recording).
    Script,
}

/// The address of each [`Base`].
pub type Bases = [Ptr; 7];

#[derive(Clone, Copy, Debug)]
pub struct Address {
    pub base: Base,
    pub offset: isize,
}

impl Address {
    pub const NONE: Self = Self { base: Base::Arena, offset: 0 };

    #[inline]
    pub fn at(self, bases: &Bases) -> Ptr {
        bases[self.base as usize].offset(self.offset)
    }

    /// The offset as an address, which a nest can step.
    pub fn as_offset(self) -> Ptr {
        Ptr::NULL.offset(self.offset)
    }

    pub fn with_offset(self, offset: Ptr) -> Self {
        Self { offset: offset.position(), ..self }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Block<const N: usize> {
    pub first: Address,
    pub ty: LaneType,
    /// In bytes.
    pub strides: [isize; N],
}

impl<const N: usize> Block<N> {
    /// How far the element at `index` is from the first.
    #[inline]
    pub fn distance(&self, index: [usize; N]) -> isize {
        let steps = index.into_iter().zip(self.strides);
        steps.fold(0, |sum, (count, stride)| sum.wrapping_add(stride.wrapping_mul(count as isize)))
    }

    /// The block that starts at a slice of an axis.
    pub fn along(mut self, axis: usize, first: i64) -> Self {
        self.first.offset += self.strides[axis] * first as isize;
        self
    }

    /// Whether it is contiguous along its innermost axes, for as long as a vector needs.
    #[inline(never)]
    pub fn conforms(&self, lens: [usize; N]) -> bool {
        let mut run = self.ty.size();
        (0..N).rev().filter(|&axis| lens[axis] > 1).take(2).all(|axis| {
            let continues = self.strides[axis] == run as isize || run >= 2 * SECTION;
            run = run.saturating_mul(lens[axis]);
            continues
        })
    }

    /// Sets a box of it to a [pattern](crate::kernels::DType::pattern).
    ///
    /// # Safety
    /// It must hold a dtype, and a box of these lengths be writable at `first`.
    #[inline(never)]
    pub unsafe fn fill(&self, tier: DetectedTier, first: Ptr, lens: [usize; N], pattern: u64) {
        // SAFETY: the contracts are the same.
        unsafe { self.ty.fill(tier, Nest::over(&lens, [&self.strides, &[0; N]]), first, pattern) };
    }

    /// The block that starts at `index`.
    #[inline]
    pub fn from(mut self, index: [usize; N]) -> Self {
        self.first.offset = self.first.offset.wrapping_add(self.distance(index));
        self
    }
}

/// The strides of a dense block whose axis `outermost` comes first, with the others in turn after it.
#[inline(never)]
pub fn dense_strides<const N: usize>(
    lens: [usize; N],
    outermost: usize,
    size: usize,
) -> [isize; N] {
    let (mut strides, mut stride) = ([0; N], size as isize);
    for axis in (outermost..N).chain(0..outermost).rev() {
        strides[axis] = stride;
        stride = stride.wrapping_mul(lens[axis] as isize);
    }
    strides
}
