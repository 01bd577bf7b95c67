//! The vector loops that make and take apart *keys*, which turn an argmax into a maximum.
//!
//! A key is an integer twice as wide as a lane: the value's rank above, and the element's number below,
//! with its bits inverted. So the greatest key of a window is its first maximum, in whichever order
//! the keys are compared. The least key stands for a window with no taps.

use core::hint::select_unpredictable;

use super::along::fold_row;
use super::fold::Max;
use super::{Loops, for_each_vector};
use crate::kernels::simd::{
    Element, Float, Integer, Lane, Mask, Ptr, Scalar, Simd, Vector, keep_rolled, prefetch,
};

/// A lane that can be ranked by a signed integer of its width.
pub trait Ordered: Lane {
    type Rank: Integer;

    /// Equal values have equal ranks, and all NaNs the greatest.
    fn rank<S: Simd>(values: Vector<S, Self>) -> Vector<S, Self::Rank>;
    /// The least rank gives the lowest value.
    fn from_rank<S: Simd>(ranks: Vector<S, Self::Rank>) -> Vector<S, Self>;
}

/// The rank of each float, from its bits.
#[inline(always)]
pub fn rank_of_bits<S: Simd, R: Integer, M: Lane>(
    bits: Vector<S, R>,
    is_nan: Mask<S, M>,
) -> Vector<S, R> {
    let negative = bits >> (8 * R::SIZE as u32 - 1);
    let ranks = ((bits & R::max_value()) ^ negative) - negative;
    is_nan.select(Vector::splat(bits.simd, R::max_value()), ranks)
}

macro_rules! ordered {
    (floats: $($lane:ty),+; integers: $($integer:ty as $rank:ty),+) => {
        $(impl Ordered for $lane {
            type Rank = <$lane as Float>::Int;

            #[inline(always)]
            fn rank<S: Simd>(values: Vector<S, Self>) -> Vector<S, Self::Rank> {
                rank_of_bits(values.cast::<Self::Rank>(), values.is_nan())
            }

            #[inline(always)]
            fn from_rank<S: Simd>(ranks: Vector<S, Self::Rank>) -> Vector<S, Self> {
                let least = Self::rank(Vector::splat(ranks.simd, Self::NEG_INFINITY));
                let ranks = ranks.max(least);
                let negative = ranks >> (Self::Rank::BITS - 1);
                (((ranks ^ negative) - negative) | (ranks & Self::Rank::MIN)).cast()
            }
        })+
        $(impl Ordered for $integer {
            type Rank = $rank;

            #[inline(always)]
            fn rank<S: Simd>(values: Vector<S, Self>) -> Vector<S, $rank> {
                values.cast::<$rank>() ^ (<$rank>::MIN ^ Self::MIN as $rank)
            }

            #[inline(always)]
            fn from_rank<S: Simd>(ranks: Vector<S, $rank>) -> Vector<S, Self> {
                Self::rank(ranks.cast()).cast()
            }
        })+
    };
}

ordered!(floats: f32, f64; integers: i32 as i32, u32 as i32, i64 as i64, u64 as i64);

/// Stores the key of each lane. `inverted` holds the elements' numbers, with their bits inverted.
///
/// # Safety
/// Two vectors must be writable at `to`.
#[inline(always)]
unsafe fn store_keys<S: Simd, W: Ordered>(
    to: Ptr,
    values: Vector<S, W>,
    inverted: Vector<S, W::Rank>,
) {
    let ranks = W::rank(values);
    let [first, second] = match cfg!(target_endian = "big") {
        true => ranks.interleave(inverted),
        false => inverted.interleave(ranks),
    };
    // SAFETY: the caller lends room for both.
    unsafe {
        first.store(to);
        second.store(to.element::<W>(S::lanes::<W>()));
    }
}

/// A number is carried as an address, so that the loops count it along with the others.
#[inline(always)]
fn number<S: Simd, R: Lane>(simd: S, number: isize) -> Vector<S, R> {
    Vector::splat(simd, R::from_word(number as i128))
}

/// The key of each window of `TAPS` taps, or of any number but none if that is 0. The operands are the
/// keys, the sources and their numbers.
///
/// # Safety
/// As [`fold_across`](super::across::fold_across).
#[inline(always)]
pub unsafe fn argmax_across<S: Simd, T: Element, W: Ordered, const TAPS: usize>(
    simd: S,
    ptrs: [Ptr; 3],
    &Loops { grid, taps: [_, taps], .. }: &Loops,
) {
    let (count, [tap_bytes, tap_numbers]) = (if TAPS == 0 { taps.len } else { TAPS }, taps.strides);
    let lane_numbers = grid.axes[2].strides[2];
    let lane_numbers = Vector::<S, W::Rank>::lane_by_lane(
        simd,
        #[inline(always)]
        |lane| Lane::from_word(lane_numbers as i128 * lane as i128),
    );
    let step = number::<S, W::Rank>(simd, tap_numbers);
    for_each_vector::<S, W>(
        &grid,
        ptrs,
        (2 * W::SIZE, T::SIZE, None),
        // SAFETY: the caller lends the taps of these lanes, and room for their keys.
        #[inline(always)]
        |[to, from, first]| unsafe {
            let mut best = Vector::<S, W>::load_as::<T>(simd, from);
            let mut inverted = number(simd, !first.position()) - lane_numbers;
            let mut winner = inverted;
            for tap in 1..count {
                let values = Vector::load_as::<T>(simd, from.step(tap, tap_bytes));
                let wins = values.beats(best);
                inverted = inverted - step;
                (best, winner) = (wins.select(values, best), wins.select(inverted, winner));
                if TAPS == 0 {
                    keep_rolled();
                }
            }
            store_keys(to, best, winner);
        },
    );
}

/// As [`argmax_across`], with the lanes along the taps: it finds the maximum, and then looks for it.
///
/// # Safety
/// As [`fold_along`](super::along::fold_along).
#[inline(always)]
pub unsafe fn argmax_along<S: Simd, T: Element, W: Ordered>(
    simd: S,
    ptrs: [Ptr; 3],
    &Loops { grid, taps: [_, taps], .. }: &Loops,
) {
    grid.for_each_element(
        ptrs,
        // SAFETY: the caller lends the taps, which fill a vector, and room for the key.
        #[inline(always)]
        |[to, from, first]| unsafe {
            let best = fold_row::<S, Max, T, W>(simd, from, taps.len);
            let winner = match best.partial_cmp(&best) {
                Some(_) => find::<S, T, W>(
                    simd,
                    from,
                    taps.len,
                    #[inline(always)]
                    |values| values.equals(Vector::splat(simd, best)),
                ),
                None => find::<_, T, W>(Scalar, from, taps.len, Vector::is_nan),
            };
            let inverted = number(Scalar, !first.step(winner, taps.strides[1]).position());
            store_keys(to, Vector::splat(Scalar, best), inverted);
        },
    );
}

/// The first of `len` neighbouring elements that passes a test, or 0. It asks for what follows them
/// meanwhile, which is most often the next window.
///
/// # Safety
/// They must be readable, and fill a vector.
#[inline(always)]
unsafe fn find<S: Simd, T: Element, W: Lane>(
    simd: S,
    from: Ptr,
    len: usize,
    test: impl Fn(Vector<S, W>) -> Mask<S, W>,
) -> usize {
    let (lanes, mut start) = (S::lanes::<W>(), 0);
    let test = core::convert::identity(
        // SAFETY: both loops keep their vectors inside `len`.
        #[inline(always)]
        |start: usize| test(unsafe { Vector::load_as::<T>(simd, from.element::<T>(start)) }),
    );
    if const { S::BYTES == 0 } {
        return (0..len).find(|&index| test(index).first().is_some()).unwrap_or(0);
    }
    while start + 4 * lanes < len {
        let group =
            test(start) | test(start + lanes) | test(start + 2 * lanes) | test(start + 3 * lanes);
        prefetch(from.element::<T>(len + start));
        prefetch(from.element::<T>(len + start + 2 * lanes));
        if group.first().is_some() {
            break;
        }
        start += 4 * lanes;
    }
    // Going backwards takes no branch that depends on the values.
    let mut winner = 0;
    for start in [start + 3 * lanes, start + 2 * lanes, start + lanes, start] {
        let start = start.min(len - lanes);
        let lane = test(start).first();
        winner = select_unpredictable(lane.is_some(), start + lane.unwrap_or(0), winner);
    }
    winner
}

/// Takes keys apart. The operands are the values, the keys and the `i64` numbers, which are -1 for
/// the least key.
///
/// # Safety
/// The grid must be valid, and on a vector tier its rows be contiguous and hold a vector.
#[inline(always)]
pub unsafe fn unpack<S: Simd, W: Ordered>(simd: S, ptrs: [Ptr; 3], &Loops { grid, .. }: &Loops) {
    let lanes = S::lanes::<W>();
    for_each_vector::<S, W>(
        &grid,
        ptrs,
        (W::SIZE, 2 * W::SIZE, Some(8)),
        // SAFETY: the caller lends a key, a value and a number for each lane.
        #[inline(always)]
        |[values, keys, numbers]| unsafe {
            let first = Vector::<S, W::Rank>::load(simd, keys);
            let mut halves = first.unzip_sections(Vector::load(simd, keys.element::<W>(lanes)));
            if cfg!(target_endian = "big") {
                halves.reverse();
            }
            let [inverted, ranks] = halves;
            W::from_rank(ranks.sort_unzipped()).store(values);
            if const { W::SIZE == 8 } {
                return (inverted.sort_unzipped().cast::<i64>() ^ -1).store(numbers);
            }
            for lane in (0..lanes).step_by(S::lanes::<i64>()) {
                let keys = Vector::<S, i64>::load(simd, keys.element::<i64>(lane));
                let successors = (Vector::splat(simd, 0) - keys) & 0xffff_ffff;
                (successors - 1).store(numbers.element::<i64>(lane));
            }
        },
    );
}
