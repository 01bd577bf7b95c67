//! What a pooling's buffers hold.

use crate::kernels::DType;
use crate::kernels::loops::{KernelLoop, Machine, Nest, Prepared};
use crate::kernels::simd::{DetectedTier, Ptr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaneType {
    Of(DType),
    /// For sums and keys that no dtype has room for. Only the scalar tier computes with it.
    I128,
}

macro_rules! dtypes {
    ($($dtype:ident),+) => {$(
        #[allow(dead_code, reason = "a feature may drop every variant that names it")]
        pub const $dtype: Self = Self::Of(DType::$dtype);
    )+};
}

impl LaneType {
    dtypes!(U8, I8, U16, I16, U32, I32, U64, I64, F16, BF16, F32, F64);

    /// The dtype, or the widest that is of the same kind.
    #[inline]
    pub fn dtype(self) -> DType {
        if let Self::Of(dtype) = self { dtype } else { DType::I64 }
    }

    #[inline]
    pub fn size(self) -> usize {
        if let Self::Of(dtype) = self { dtype.size() } else { size_of::<i128>() }
    }

    #[inline]
    pub fn is_float(self) -> bool {
        self.dtype().is_float()
    }

    #[inline]
    pub fn working(self) -> Self {
        if let Self::Of(dtype) = self { Self::Of(dtype.working()) } else { self }
    }

    /// The loops that copy a block, converting it if the types differ. The nest must follow its output.
    #[inline(never)]
    pub fn copy_from(self, source: Self, machine: Machine<'_>, nest: Nest<2>) -> KernelLoop<2> {
        match [self, source] {
            [Self::Of(to), Self::Of(from)] => KernelLoop::block(machine, nest, [to, from]),
            _ => KernelLoop::bytes(machine, nest, self.size()),
        }
    }

    /// Sets each element of a nest to a [pattern](DType::pattern).
    ///
    /// # Safety
    /// It must be a dtype. Operand 0 of the nest must be writable at `first`, and operand 1 stand still.
    #[inline(never)]
    pub unsafe fn fill(self, tier: DetectedTier, mut nest: Nest<2>, first: Ptr, pattern: u64) {
        nest.follow(0);
        // SAFETY: the caller lends the elements, and the pattern holds one.
        unsafe {
            self.copy_from(self, Machine::new(tier, 0), nest).run([first, Ptr::new(&pattern)])
        };
    }
}
