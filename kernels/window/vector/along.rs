//! The vector loop whose lanes run along a window's taps, as global pooling needs.

use super::across::fold_chains;
use super::divisor;
use super::fold::Fold;
use super::{CHAINS, Loops};
use crate::kernels::simd::{
    Element, Lane, Ptr, Scalar, Simd, Vector, keep_rolled, opaque_count, prefetch,
};

/// The width in which floats are folded along their taps on every tier, which fixes a sum's order.
pub const LOGICAL_BYTES: usize = 32;

/// The most terms that a chain of [`fold_along`] adds one after another.
pub const LONGEST_CHAIN: usize = 32;

/// Folds long windows one at a time, with the lanes along their taps.
///
/// # Safety
/// The grid must be valid for the target, and for the source at every inner tap. Those must be
/// contiguous, and fill [`LOGICAL_BYTES`] of `W`s. No vector may be wider than that.
#[inline(always)]
pub unsafe fn fold_along<S: Simd, F: Fold<W>, T: Element, W: Lane>(
    simd: S,
    ptrs: [Ptr; 3],
    loops: &Loops,
) {
    let Loops { grid, taps: [_, taps], .. } = *loops;
    let (factor, divides) = divisor::factor(Scalar, loops.divisor, true);
    grid.for_each_element(
        ptrs,
        // SAFETY: the caller lends the taps, and the element of the target.
        #[inline(always)]
        |[to, from, _]| unsafe {
            let total = Vector::splat(Scalar, fold_row::<S, F, T, W>(simd, from, taps.len));
            F::scale(total, factor, divides).store(to);
        },
    );
}

/// Folds `len` neighbouring elements.
///
/// # Safety
/// They must be readable, and fill [`LOGICAL_BYTES`] of `W`s. No vector may be wider than that.
#[inline(always)]
pub unsafe fn fold_row<S: Simd, F: Fold<W>, T: Element, W: Lane>(
    simd: S,
    from: Ptr,
    len: usize,
) -> W {
    /// Bytes with their top bits set from the middle on.
    static LATER: [[i8; LOGICAL_BYTES]; 2] = [[0; LOGICAL_BYTES], [-1; LOGICAL_BYTES]];
    let (lanes, identity) = (S::lanes::<W>(), Vector::splat(simd, F::identity()));
    // The order shows in a mean's rounding, and in the sign of a maximum that is zero.
    if const { S::BYTES == 0 && !(W::IS_FLOAT && (F::ROUNDS || F::IS_IDEMPOTENT)) } {
        let mut total = identity;
        for index in 0..len {
            // SAFETY: the index is below `len`.
            total = F::two(total, unsafe { Vector::load_as::<T>(simd, from.element::<T>(index)) });
            keep_rolled();
        }
        return total.lane(0);
    }
    // A narrower tier takes the logical vector in parts. The order of integers does not matter.
    let width = if W::IS_FLOAT { LOGICAL_BYTES / W::SIZE } else { lanes };
    let (mut parts, group) = ([identity; LOGICAL_BYTES / 4], CHAINS * width);
    // Unrolled for each scalar lane, this would be very large.
    let count = if const { S::BYTES == 0 } { opaque_count(width) } else { width / lanes };
    for (part, total) in parts.iter_mut().take(count).enumerate() {
        let (from, mut done) = (from.element::<T>(part * lanes), 0);
        // SAFETY: no logical vector reaches past `len`, and the mask is inside `LATER`.
        unsafe {
            while len - done >= 2 * group {
                let count = ((len - done) / group).min(LONGEST_CHAIN);
                let strides = [(group * T::SIZE) as isize, (width * T::SIZE) as isize];
                let mut chains = [identity; CHAINS];
                fold_chains::<S, F, T, W>(&mut chains, from.element::<T>(done), count, strides);
                let [a, b, c, d] = chains;
                *total = F::three(*total, F::two(a, b), F::two(c, d));
                done += count * group;
                keep_rolled();
            }
            while len - done > width {
                // Short windows lie end to end, and their many branches keep the loads from running ahead.
                prefetch(from.element::<T>(done).offset(2048));
                *total = F::two(*total, Vector::load_as::<T>(simd, from.element::<T>(done)));
                done += width;
                keep_rolled();
            }
            if done < len {
                // The last vector overlaps the one before, and counts only its new lanes.
                let mut last = Vector::<S, W>::load_as::<T>(simd, from.element::<T>(len - width));
                if !F::IS_IDEMPOTENT {
                    let old = (done + width - len) as isize - (part * lanes) as isize;
                    let mask =
                        Ptr::new(&LATER).offset(LOGICAL_BYTES as isize - old * W::SIZE as isize);
                    let is_new = Vector::<S, W>::load(simd, mask).cast::<i8>();
                    last = match S::BYTES {
                        0 if old > 0 => identity,
                        0 => last,
                        _ => Vector::splat(simd, 0)
                            .exceeds(is_new)
                            .select(last.cast(), identity.cast::<i8>())
                            .cast(),
                    };
                }
                *total = F::two(*total, last);
            }
        }
    }
    // Each round folds the upper half onto the lower.
    for round in (0..(count * lanes).ilog2()).rev() {
        let half = 1 << round;
        for part in 0..(half / lanes).max(1) {
            let upper = match half >= lanes {
                true => parts[part + half / lanes],
                false => parts[0].shifted_down(half * W::SIZE),
            };
            parts[part] = F::two(parts[part], upper);
            if const { S::BYTES == 0 } {
                keep_rolled();
            }
        }
    }
    parts[0].lane(0)
}
