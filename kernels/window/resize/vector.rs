//! The vector loops: each target is a row that is a weighted sum of rows, or a copy of one.

#![cfg_attr(not(feature = "sample"), allow(dead_code))]

use core::marker::PhantomData;

use super::table::Tap;
use crate::kernels::loops::{Axis, Row, Stores, write_row};
use crate::kernels::simd::{Element, Lane, Ptr, Simd, Vector, keep_rolled};

/// The most terms that are added one after another, and the most such sums.
pub const CHAIN: usize = 32;

/// The loops of one call, over the target and the source.
pub struct Weighing {
    pub planes: Axis<2>,
    /// Where each target's taps start, and then where the last one's end.
    pub starts: *const [usize],
    pub taps: *const [Tap],
    /// From one target to the next, and from one source to the next.
    pub steps: [isize; 2],
    pub columns: Axis<2>,
    pub stores: Stores,
}

struct Weighted<'a, T, O> {
    source: Ptr,
    step: isize,
    stride: isize,
    taps: &'a [Tap],
    types: PhantomData<(T, O)>,
}

impl<T: Element, O: Element> Weighted<'_, T, O> {
    /// `u16` lanes hold a byte and eight bits of fraction.
    ///
    /// # Safety
    /// The tap's row must have a vector from `index` on.
    #[inline(always)]
    unsafe fn term<S: Simd, W: Lane>(&self, simd: S, index: usize, tap: &Tap) -> Vector<S, W> {
        let row = self.source.step(tap.source, self.step);
        let from = if const { S::BYTES == 0 } {
            row.step(index, self.stride)
        } else {
            row.element::<T>(index)
        };
        // SAFETY: the caller lends the vector, and a pattern's address is that of an element.
        let (x, weight) = unsafe {
            (
                Vector::<S, W>::load_as::<T>(simd, from),
                Vector::splat(simd, Ptr::new(&tap.weight).read::<W>()),
            )
        };
        match W::ID {
            u8::ID => x,
            u16::ID if T::SIZE == 1 => (x.cast::<u16>() << 8).mul_high(weight.cast()).cast(),
            u16::ID => x.cast::<u16>().mul_high(weight.cast()).cast(),
            _ => x * weight,
        }
    }
}

impl<T: Element, W: Lane, O: Element> Row<W> for Weighted<'_, T, O> {
    #[cfg_attr(optimised, inline(always))]
    unsafe fn at<S: Simd>(&self, simd: S, index: usize) -> Vector<S, W> {
        let (mut total, mut done) = (Vector::splat(simd, W::zero()), 0);
        // SAFETY: the caller lends these columns of every tap's row, and each tap that is read is below the length.
        unsafe {
            if const { W::ID == u8::ID } {
                return self.term(simd, index, self.taps.get_unchecked(0));
            }
            while done < self.taps.len() {
                let (mut chain, end) = (
                    self.term(simd, index, self.taps.get_unchecked(done)),
                    self.taps.len().min(done + CHAIN),
                );
                for tap in self.taps.get_unchecked(done + 1..end) {
                    chain = chain + self.term(simd, index, tap);
                    keep_rolled();
                }
                total = if done == 0 {
                    chain
                } else {
                    keep_rolled();
                    total + chain
                };
                done = end;
            }
        }
        // Each product in fixed point has lost half of its last place, on average.
        let lost = (self.taps.len() / 2) as u16;
        match (W::ID, O::SIZE) {
            (u16::ID, 1) => ((total.cast::<u16>() + (lost + 128)) >> 8).cast(),
            (u16::ID, _) => (total.cast::<u16>() + lost).cast(),
            (_, 1) => total.max(total.constant(0.0)).at_most(255.0),
            _ => total,
        }
    }
}

/// Weighs `T`s in lanes of `W`, and writes `O`s. Lanes of `u8` copy the one tap that each target must have.
///
/// # Safety
/// The lists must be alive. The columns must be valid for each target and each tap in each plane, and the two sides apart. On a vector tier
/// they must be contiguous, and hold a vector. If they are streamed, a fence must follow.
#[inline(always)]
pub unsafe fn weigh<S: Simd, T: Element, W: Lane, O: Element>(
    simd: S,
    ptrs: [Ptr; 2],
    loops: &Weighing,
) {
    let Weighing { planes, starts, taps, steps, columns, stores } = *loops;
    // SAFETY: the caller lends the lists.
    let (starts, taps) = unsafe { (&*starts, &*taps) };
    for plane in 0..planes.len {
        let [mut target, source] = planes.step(ptrs, plane);
        for ends in starts.windows(2) {
            let values = Weighted::<T, O> {
                source,
                step: steps[1],
                stride: columns.strides[1],
                taps: &taps[ends[0]..ends[1]],
                types: PhantomData,
            };
            // SAFETY: this is one target, and only the scalar tier is given strided columns.
            unsafe {
                if const { S::BYTES > 0 } {
                    write_row::<S, W, O>(simd, target, columns.len, stores, &values);
                } else {
                    (0..columns.len).for_each(|column| {
                        Row::<W>::at(&values, simd, column)
                            .store_as::<O>(target.step(column, columns.strides[0]))
                    });
                }
            }
            target = target.offset(steps[0]);
        }
    }
}
