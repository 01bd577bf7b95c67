//! Arithmetic that no tier has an instruction for on integers.

use crate::kernels::simd::{Direction, Element, Lane, Simd, Vector};

/// Divides lanes that stand for `T`s. Integers truncate, and give zero for a divisor of zero. Those of up to 16
/// bits are held in `f32` lanes.
#[cfg_attr(optimised, inline(always))]
pub fn divide<T: Element, S: Simd, W: Lane>(a: Vector<S, W>, b: Vector<S, W>) -> Vector<S, W> {
    if const { W::ID == f64::ID } {
        return (a.cast::<f64>() / b.cast()).cast();
    }
    if const { W::ID == f32::ID } {
        let quotient = a.cast::<f32>() / b.cast();
        if const { T::IS_FLOAT } {
            return quotient.cast();
        }
        // This is false of the infinity or the NaN that a zero divisor gives.
        return quotient
            .abs()
            .is_below(f64::INFINITY)
            .then(quotient.round(Direction::TowardZero))
            .cast();
    }
    let (a, b) = (b.is_zero().select(b, a), b.is_zero().select(b.constant(1.0), b));
    Vector::lane_by_lane(
        a.simd,
        #[inline(always)]
        |lane| {
            let (a, b) = (a.lane(lane), b.lane(lane));
            if const { W::SIZE > 4 } {
                // Only the least integer over -1 overflows, and it wraps to itself.
                return if b.to_word() == -1 { W::zero().minus(a) } else { a / b };
            }
            // A float division truncates to the same quotient, and the compiler vectorises it.
            // SAFETY: the divisor is not zero, so the quotient is finite and no larger than `a`.
            W::from_word(unsafe { (a.as_() / b.as_()).to_int_unchecked::<i64>() }.into())
        },
    )
}
