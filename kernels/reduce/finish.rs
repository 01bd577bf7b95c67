//! Turning sums into means.

use crate::kernels::elementwise::{Nudge, apply_rows};
use crate::kernels::simd::{Op, Ty};
use crate::kernels::{Axis, Isa, Ptr, entries};

#[derive(Clone, Copy, Debug)]
pub struct Finish {
    pub divisor: f64,
    /// For an integer output.
    pub nudge: Option<Nudge>,
}

impl Finish {
    pub const NONE: Self = Self { divisor: 1.0, nudge: None };

    /// # Safety
    /// `len` elements of the working type `ty` must be readable and writable at `values`.
    #[inline]
    pub unsafe fn apply(&self, isa: Isa, ty: Ty, values: Ptr, len: usize) {
        let size = ty.size() as isize;
        // SAFETY: the caller's contract, and the tier fits the row.
        unsafe {
            if self.divisor != 1.0 {
                let (divisor, row) =
                    (ty.pattern_of(self.divisor), Axis { len, strides: [size, size, 0] });
                apply_rows(isa, Op::Div, ty, [values, values, Ptr::new(&divisor)], Axis::UNIT, row);
            }
            if let Some(nudge) = self.nudge {
                entries::nudge(isa.fitting(len * ty.size()), ty)([values], &(len, nudge));
            }
        }
    }
}
