//! The vector loop that finds which tap of its window a saved index names.

use core::cell::Cell;

use smallvec::SmallVec;

use crate::kernels::loops::{Axis, Grid};
use crate::kernels::simd::{
    Integer, Mask, Ptr, Simd, Vector, WIDEST, keep_rolled, opaque_count, prefetch,
};

/// One for each bit in the numbers of taps, of which a window has less than 2^64.
pub const MOST_JUMPS: usize = 64 + 4;

/// The jumps that stay in registers. A search has at least so many, of which the last may go nowhere.
pub const HELD_JUMPS: usize = 4;

/// What some taps along one axis count for, in the saved numbering and in the other.
pub type Jump = [i64; 2];

/// Which half of an index is the low one.
const LOW: usize = cfg!(target_endian = "big") as usize;

/// Windows that are alike. The operands are the indices, the results, and the numbers of each window's
/// first tap in both numberings.
pub struct Search {
    pub grid: Grid<4>,
    /// From the longest down. Taking each that fits leads from the first tap to any other, and nowhere else.
    pub jumps: SmallVec<[Jump; MOST_JUMPS]>,
    pub is_empty: bool,
    pub has_stray: Cell<bool>,
}

/// Notes any stray index. If it `TRANSLATES`, it writes each index in the other numbering, or -1. If not, it is faster, but takes -1
/// for a stray one, and the windows must have taps.
///
/// # Safety
/// The grid must be valid for the indices, and for the results if there are any. On a vector tier, their rows must be
/// contiguous and hold two vectors, though the results may stand still in so many. There, no element's number may reach 2^32.
#[inline(always)]
pub unsafe fn locate<S: Simd, const TRANSLATES: bool>(simd: S, ptrs: [Ptr; 4], search: &Search) {
    // SAFETY: the contracts are the same.
    unsafe {
        match const { S::BYTES } {
            0 => locate_in::<S, u64, TRANSLATES>(simd, ptrs, search),
            _ => locate_in::<S, u32, TRANSLATES>(simd, ptrs, search),
        }
    }
}

/// Lanes of `u32` take the two halves of the indices apart, which fills twice as many.
///
/// # Safety
/// As [`locate`].
#[inline(always)]
unsafe fn locate_in<S: Simd, L: Integer, const TRANSLATES: bool>(
    simd: S,
    ptrs: [Ptr; 4],
    search: &Search,
) {
    let (columns, lanes) = (search.grid.axes[2], S::lanes::<L>());
    let number = |value: isize| L::from_word(value as i128);
    // Each lane's distance from the first in both numberings, in the order that the halves have them.
    let offsets = [2, 3].map(
        #[inline(always)]
        |operand| {
            let step = columns.strides[operand] as i64;
            let first = Vector::lane_by_lane(
                simd,
                #[inline(always)]
                |lane| step.wrapping_mul(lane as i64),
            );
            let second = first + step.wrapping_mul(lanes as i64 / 2);
            if const { L::SIZE == 8 } {
                first.cast::<L>()
            } else {
                first.cast::<L>().unzip_sections(second.cast())[LOW]
            }
        },
    );
    let zero = Vector::splat(simd, L::zero());
    let (is_empty, mut strays) = (number(search.is_empty.into()), zero);
    let Some((long, &short)) = search.jumps.split_last_chunk::<HELD_JUMPS>() else { return };
    let vectors = Axis {
        len: columns.len / lanes,
        strides: columns.strides.map(|stride| stride.wrapping_mul(lanes as isize)),
    };
    search.grid.for_each_row(
        ptrs,
        #[inline(always)]
        |row| {
            // The whole vectors, and then one that overlaps the last of them.
            for last in 0..opaque_count(1 + usize::from(columns.len % lanes > 0)) {
                let [mut from, mut to, saved, other] =
                    columns.step(row, last * (columns.len - lanes));
                let [mut saved, mut other] =
                    [offsets[0] + number(saved.position()), offsets[1] + number(other.position())];
                for _ in 0..if last == 0 { vectors.len } else { 1 } {
                    // SAFETY: the caller lends these lanes of the indices.
                    let ([indices, high], is_none) = unsafe { load_indices::<S, L>(simd, from) };
                    prefetch(from.offset(32 * WIDEST as isize));
                    let (mut rest, mut found) = (indices - saved, other);
                    for &jump in long {
                        take_jump(&mut rest, &mut found, jump);
                        keep_rolled();
                    }
                    for jump in short {
                        take_jump(&mut rest, &mut found, jump);
                    }
                    if !TRANSLATES {
                        strays = strays | (rest | high);
                    } else {
                        strays = strays | (rest | high | is_empty).without(is_none);
                        // SAFETY: the caller lends these lanes of the results.
                        unsafe { store_indices(to, found, is_none) };
                    }
                    (from, to) = (from.offset(vectors.strides[0]), to.offset(vectors.strides[1]));
                    (saved, other) =
                        (saved + number(vectors.strides[2]), other + number(vectors.strides[3]));
                    keep_rolled();
                }
            }
        },
    );
    search.has_stray.set(!strays.equals(zero).all());
}

/// Each index's low lane and what lies above that, and whether it is -1.
///
/// # Safety
/// An `i64` for each lane must be readable.
#[inline(always)]
unsafe fn load_indices<S: Simd, L: Integer>(simd: S, from: Ptr) -> ([Vector<S, L>; 2], Mask<S, L>) {
    let (zero, none) = (Vector::splat(simd, L::zero()), Vector::splat(simd, L::max_value()));
    // SAFETY: one or two vectors are those indices.
    unsafe {
        let first = Vector::<S, L>::load(simd, from);
        if const { L::SIZE == 8 } {
            return ([first, zero], first.equals(none));
        }
        let halves = first.unzip_sections(Vector::load(simd, from.element::<L>(S::lanes::<L>())));
        ([halves[LOW], halves[1 - LOW]], (halves[0] & halves[1]).equals(none))
    }
}

/// # Safety
/// An `i64` for each lane must be writable.
#[inline(always)]
unsafe fn store_indices<S: Simd, L: Integer>(to: Ptr, indices: Vector<S, L>, is_none: Mask<S, L>) {
    let (low, high) = (indices | is_none.expand(), is_none.expand());
    // SAFETY: one or two vectors are those indices.
    unsafe {
        if const { L::SIZE == 8 } {
            return low.store(to);
        }
        let [first, second] =
            if LOW == 0 { low.zip_sections(high) } else { high.zip_sections(low) };
        first.store(to);
        second.store(to.element::<L>(S::lanes::<L>()));
    }
}

/// Takes a jump in the lanes that have that far to go. In the others, subtracting wraps around to a greater number.
#[inline(always)]
fn take_jump<S: Simd, L: Integer>(rest: &mut Vector<S, L>, found: &mut Vector<S, L>, jump: Jump) {
    let (before, [jump, other]) =
        (*rest, [L::from_word(jump[0].into()), L::from_word(jump[1].into())]);
    *rest = before.min(before - jump);
    *found = *found + Vector::splat(rest.simd, other).without(rest.equals(before));
}
