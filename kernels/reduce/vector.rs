//! The vector loops that reduce a dense block along one axis.

use core::convert::identity;

use crate::kernels::Ptr;
use crate::kernels::simd::{Lane, Op, Simd};
use crate::kernels::transpose::vector::starts;

/// The width in which rows are reduced on every tier, so that the order of a sum is the same on all.
pub const LOGICAL_BYTES: usize = 32;

/// The independent accumulators of a long row.
const CHAINS: usize = 4;

/// One logical vector, in as many real ones as it takes.
type Logical<S> = [<S as Simd>::Vector; 8];

/// Reduces `rows` rows of `len` elements, which lie back to back, into as many elements.
///
/// # Safety
/// Both sides must be valid, and a row hold [`LOGICAL_BYTES`]. No vector may be wider than that.
#[inline(always)]
pub unsafe fn fold_rows<S: Simd, const OP: u8, T: Lane>(
    simd: S,
    [to, from]: [Ptr; 2],
    &(rows, len): &(usize, usize),
) {
    let (op, lanes, width) =
        (const { Op::from_code(OP) }, S::lanes::<T>(), LOGICAL_BYTES / size_of::<T>());
    let (parts, blank) = (width / lanes, [simd.splat(0u8); 8]);
    let combine = identity(
        #[inline(always)]
        |mut a: Logical<S>, b: Logical<S>| {
            for part in 0..parts {
                a[part] = simd.apply::<T>(op, b[part], a[part]);
            }
            a
        },
    );
    // SAFETY: the caller's contract, and each load ends within its row or within `masks`.
    unsafe {
        let load = identity(
            #[inline(always)]
            |from: Ptr, index: usize| {
                let mut vectors = blank;
                for (part, vector) in vectors[..parts].iter_mut().enumerate() {
                    *vector = simd.load::<T>(from.element::<T>(index + part * lanes));
                }
                vectors
            },
        );
        // The last load overlaps the one before, and must count only its new lanes.
        let masks: [T; 16] =
            core::array::from_fn(|lane| T::from_word(if lane < width { 0 } else { u64::MAX }));
        let (whole, new_lanes) = (len / width * width, load(Ptr::new(&masks), len % width));
        for row in 0..rows {
            let from = from.element::<T>(row * len);
            let (mut total, mut index) = (load(from, 0), width);
            if len >= CHAINS * width {
                let mut chains =
                    [total, load(from, width), load(from, 2 * width), load(from, 3 * width)];
                index = CHAINS * width;
                while index + CHAINS * width <= len {
                    for chain in &mut chains {
                        *chain = combine(*chain, load(from, index));
                        index += width;
                    }
                }
                total = combine(combine(chains[0], chains[1]), combine(chains[2], chains[3]));
            }
            while index < whole {
                total = combine(total, load(from, index));
                index += width;
            }
            if whole < len {
                let with_last = combine(total, load(from, len - width));
                for part in 0..parts {
                    total[part] = simd.select(new_lanes[part], with_last[part], total[part]);
                }
            }
            // Each round folds the upper half onto the lower.
            for round in (0..width.ilog2()).rev() {
                let half = 1 << round;
                for part in 0..(half / lanes).max(1) {
                    let upper = match half >= lanes {
                        true => total[part + half / lanes],
                        false => simd.build::<T>(
                            #[inline(always)]
                            |lane| simd.lane(total[0], lane ^ half),
                        ),
                    };
                    total[part] = simd.apply::<T>(op, upper, total[part]);
                }
            }
            to.element::<T>(row).write(simd.lane::<T>(total[0], 0));
        }
    }
}

/// The most neighbouring slices that are combined one after another.
pub const SLICES: usize = 16;

/// An axis to reduce: `outer` times, `len` slices of `inner` contiguous elements.
#[derive(Clone, Copy)]
pub struct Step {
    pub outer: usize,
    pub len: usize,
    pub inner: usize,
}

/// Makes one slice of every [`SLICES`], and one of those that are left.
///
/// # Safety
/// Both sides must be valid and apart, and a slice hold a vector.
#[inline(always)]
pub unsafe fn fold_slices<S: Simd, const OP: u8, T: Lane>(
    simd: S,
    [mut to, mut from]: [Ptr; 2],
    &Step { outer, len, inner }: &Step,
) {
    let op = const { Op::from_code(OP) };
    for _ in 0..outer {
        for first in (0..len).step_by(SLICES) {
            let count = SLICES.min(len - first);
            for column in starts(inner, S::lanes::<T>()) {
                // SAFETY: the caller's contract.
                unsafe {
                    let mut total = simd.load::<T>(from.element::<T>(column));
                    for slice in 1..count {
                        let value = simd.load::<T>(from.element::<T>(slice * inner + column));
                        total = simd.apply::<T>(op, value, total);
                    }
                    simd.store::<T>(to.element::<T>(column), total);
                }
            }
            (to, from) = (to.element::<T>(inner), from.element::<T>(count * inner));
        }
    }
}
