//! Dividing a row of integers by one of them, exactly, with a multiplication by its inverse.

#![cfg_attr(not(feature = "integers"), allow(dead_code))]

use core::marker::PhantomData;

use crate::kernels::loops::{Grid, Row, SIDES, write_row};
use crate::kernels::simd::{Integer, Ptr, Simd, Vector, WIDEST};

/// A row this long repays the division that finds the inverse.
pub const LEAST_ROW: usize = 32;

/// What divides unsigned integers, after Granlund and Montgomery.
struct Inverse {
    factor: u64,
    shifts: [u32; 2],
}

impl Inverse {
    fn new(divisor: u64, bits: u32) -> Self {
        let (log, wide) =
            (u64::BITS - divisor.saturating_sub(1).leading_zeros(), u128::from(divisor));
        let factor = match bits {
            // A byte with eight ones below it, times this, has the quotient as its top byte.
            8 => u64::from(u16::MAX).checked_div(divisor),
            _ => (((1 << log) - wide) << bits).checked_div(wide).map(|factor| factor as u64 + 1),
        };
        Self { factor: factor.unwrap_or(0), shifts: [log.min(1), log.saturating_sub(1)] }
    }

    /// `factors` holds the factor in each 16-bit lane.
    #[inline(always)]
    fn divide<S: Simd, U: Integer>(
        &self,
        values: Vector<S, U>,
        factors: Vector<S, u16>,
    ) -> Vector<S, U> {
        let high: Vector<S, U> = match U::SIZE {
            1 => {
                let pairs = values.cast::<u16>();
                let [even, odd] =
                    [(pairs << 8 | 0xff).mul_high(factors), (pairs | 0xff).mul_high(factors)];
                return (even >> 8 | odd & 0xff00).cast();
            }
            2 => values.cast::<u16>().mul_high(factors).cast(),
            4 => {
                let (pairs, factor) = (values.cast::<u64>(), u64::from(self.factor as u32));
                let [even, odd] = [(pairs & 0xffff_ffff) * factor, (pairs >> 32) * factor];
                ((even >> 32) | (odd & 0xffff_ffff_0000_0000)).cast()
            }
            _ => Vector::lane_by_lane(
                values.simd,
                #[inline(always)]
                |lane| {
                    let product = values.lane(lane).to_word() as u128 * u128::from(self.factor);
                    U::from_word((product >> 64) as i128)
                },
            ),
        };
        (high + ((values - high) >> self.shifts[0])) >> self.shifts[1]
    }
}

/// A row of `T`s over one of them. `U` is `T` without a sign.
struct Quotients<'a, T, U> {
    dividends: Ptr,
    divisor: T,
    inverse: &'a Inverse,
    /// The inverse's factor, in enough 16-bit lanes for any vector.
    factors: Ptr,
    unsigned: PhantomData<U>,
}

impl<T: Integer, U: Integer> Row<T> for Quotients<'_, T, U> {
    #[inline(always)]
    unsafe fn at<S: Simd>(&self, simd: S, index: usize) -> Vector<S, T> {
        // SAFETY: the caller lends the dividends, and the factors fill any vector.
        let (values, factors) = unsafe {
            (
                Vector::<S, T>::load(simd, self.dividends.element::<T>(index)),
                Vector::load(simd, self.factors),
            )
        };
        if const { T::IS_UNSIGNED } {
            let quotients = self.inverse.divide(values, factors);
            return quotients & if self.divisor.is_zero() { T::zero() } else { T::max_value() };
        }
        let (signs, divisor) = (values.is_below(0.0).expand(), Vector::splat(simd, self.divisor));
        let quotients = self.inverse.divide(((values ^ signs) - signs).cast::<U>(), factors).cast();
        let signs = signs ^ divisor.is_below(0.0).expand();
        divisor.is_zero().select(divisor, (quotients ^ signs) - signs)
    }
}

/// Divides each row of operand 1 by its one element of operand 2.
///
/// # Safety
/// As [`map`](crate::kernels::loops::formula::map), on a vector tier, with operand 2 broadcast.
#[inline(always)]
pub unsafe fn divide_by_inverse<S: Simd, T: Integer, U: Integer>(
    simd: S,
    ptrs: [Ptr; SIDES],
    grid: &Grid<SIDES>,
) {
    let Grid { axes: [.., columns], stores, .. } = *grid;
    let (mut known, mut inverse) = (T::zero(), Inverse::new(0, 8));
    grid.for_each_row(
        ptrs,
        // SAFETY: the row is one of the grid's, and holds a vector.
        #[inline(always)]
        |[to, dividends, divisor, ..]| unsafe {
            let divisor: T = divisor.read();
            if divisor != known {
                let magnitude = divisor.to_word().unsigned_abs() as u64;
                (known, inverse) = (divisor, Inverse::new(magnitude, 8 * T::SIZE as u32));
            }
            // Splatted outside the loop, they would be widened there and multiplied in 32 bits.
            let factors = [inverse.factor as u16; 4 * WIDEST / 2];
            let factors = Ptr::new(core::hint::black_box(&factors));
            let quotients = Quotients::<T, U> {
                dividends,
                divisor,
                inverse: &inverse,
                factors,
                unsigned: PhantomData,
            };
            write_row::<S, T, T, _>(simd, to, columns.len, stores, &quotients);
        },
    );
}
