//! The vector loop for a maximum's gradient where windows do not overlap: one tap of each gets its gradient, and the others zero.

use super::argmax::rank_of_bits;
use super::for_each_vector;
use crate::kernels::loops::Grid;
use crate::kernels::simd::{Lane, Ptr, Simd, Vector, keep_rolled};

/// Past this, a [scatter](crate::kernels::window::max_gradient::scatter) has so few windows that it costs no more.
pub const MOST_TAPS: usize = 16;

/// What [`select`] does. The operands are the input's gradient, the input, and the windows' gradient.
#[derive(Clone, Copy)]
pub struct Selection {
    pub grid: Grid<3>,
    /// The bytes from a window's first tap to each one, in both of the large operands.
    pub offsets: [i32; MOST_TAPS],
    pub taps: u8,
    /// The bits of infinity, if the lanes hold those of half floats.
    pub infinity: i16,
}

/// Floats as they are, and half floats as integers in the same order, with all NaNs last.
#[inline(always)]
fn ordered<S: Simd, W: Lane>(values: Vector<S, W>, infinity: i16) -> Vector<S, W> {
    if const { W::IS_FLOAT } {
        return values;
    }
    let bits = values.cast::<i16>();
    rank_of_bits(bits, (bits & i16::MAX).exceeds(Vector::splat(bits.simd, infinity))).cast()
}

/// The lanes run across windows, and count their taps in `I`s of the same width. If there are `PAIRS`, each listed tap is two
/// neighbours, and the windows start at every other element.
///
/// # Safety
/// The grid must be valid for the windows' gradient, and for the others at every tap, of which there is at least one. On a vector tier, its
/// rows must hold a vector and be contiguous, or be so many pairs. The scalar tier has no pairs.
#[inline(always)]
pub unsafe fn select<S: Simd, W: Lane, I: Lane, const PAIRS: bool>(
    simd: S,
    ptrs: [Ptr; 3],
    &Selection { ref grid, ref offsets, taps, infinity }: &Selection,
) {
    let (offsets, zero) = (&offsets[..MOST_TAPS.min(taps.into())], Vector::splat(simd, I::zero()));
    let (pitch, lanes) = (if PAIRS { 2 * W::SIZE } else { W::SIZE }, S::lanes::<W>());
    for_each_vector::<S, W>(
        grid,
        ptrs,
        (pitch, pitch, Some(W::SIZE)),
        // SAFETY: the caller lends these lanes of the gradient, and of each tap on both sides.
        #[inline(always)]
        |[to, from, given]| unsafe {
            // No value is less than the lowest, so the first tap wins unless another beats it.
            let (mut best, mut winner, mut tap) = (Vector::splat(simd, W::lowest()), zero, zero);
            for &offset in offsets {
                let from = from.offset(offset as isize);
                let mut pair = [Vector::<S, W>::load(simd, from); 2];
                if PAIRS {
                    pair = pair[0].unzip_sections(Vector::load(simd, from.element::<W>(lanes)));
                }
                for &values in &pair[..1 + usize::from(PAIRS)] {
                    let values = ordered(values, infinity);
                    let wins = values.beats(best);
                    (best, winner) = (wins.select(values, best), wins.select(tap, winner));
                    tap = tap + I::one();
                }
                keep_rolled();
            }
            // A sum that starts at zero is never -0.
            let given = Vector::<S, W>::load(simd, given);
            let given = given.without(ordered(given, infinity).is_zero()).cast::<I>();
            let mut rest = if PAIRS { winner.sort_unzipped() } else { winner };
            for &offset in offsets {
                let (to, share) = (to.offset(offset as isize), rest.equals(zero).then(given));
                rest = rest - I::one();
                if PAIRS {
                    let [first, second] = share.interleave(rest.equals(zero).then(given));
                    first.store(to);
                    second.store(to.element::<W>(lanes));
                    rest = rest - I::one();
                } else {
                    share.store(to);
                }
                keep_rolled();
            }
        },
    );
}
