//! The vector loops: each target is a row that is a weighted sum of rows, or a copy of one.

#![cfg_attr(not(feature = "sample"), allow(dead_code))]

use super::table::Tap;
use crate::kernels::loops::Axis;
use crate::kernels::simd::{Element, Lane, Ptr, Simd, Vector, keep_rolled, prefetch_targets};

/// The most `f64` terms that are added one after another.
const LONG_CHAIN: usize = 256;

/// The loops of one call, over the target and the source.
pub struct Weighing {
    pub planes: Axis<2>,
    /// Where each target's taps start, and then where the last one's end.
    pub starts: *const [usize],
    pub taps: *const [Tap],
    /// From one target to the next, and from one source to the next.
    pub steps: [isize; 2],
    pub columns: Axis<2>,
}

/// A tap's row, and its weight.
#[derive(Clone, Copy)]
struct Source<W>(Ptr, W);

impl<W: Lane> Source<W> {
    #[inline(always)]
    fn of(tap: &Tap, first: Ptr, step: isize) -> Self {
        // SAFETY: a pattern's address is that of an element.
        Self(first.step(tap.source, step), unsafe { Ptr::new(&tap.weight).read() })
    }

    /// # Safety
    /// A vector of `T`s must be readable, so many bytes into the row.
    #[inline(always)]
    unsafe fn term<S: Simd, T: Element>(self, simd: S, bytes: isize) -> Vector<S, W> {
        // SAFETY: the caller lends the vector.
        let x = unsafe { Vector::<S, W>::load_as::<T>(simd, self.0.offset(bytes)) };
        weighted::<S, T, W>(x, Vector::splat(simd, self.1))
    }
}

/// The term for a tap that was a `T`. `u16` lanes hold a byte and eight bits of fraction.
#[inline(always)]
pub fn weighted<S: Simd, T: Element, W: Lane>(
    x: Vector<S, W>,
    weight: Vector<S, W>,
) -> Vector<S, W> {
    match W::ID {
        u8::ID => x,
        u16::ID if T::SIZE == 1 => (x.cast::<u16>() << 8).mul_high(weight.cast()).cast(),
        u16::ID => x.cast::<u16>().mul_high(weight.cast()).cast(),
        _ => x * weight,
    }
}

/// What the total of so many taps starts as. Each product in fixed point loses half of its last place, on average.
#[inline(always)]
pub fn first_total(is_float: bool, taps: usize) -> f64 {
    match (is_float, taps) {
        (true, 1..) => -0.0,
        _ => (taps as u32 / 2).into(),
    }
}

/// # Safety
/// An `O` for each lane must be writable at `to`.
#[inline(always)]
pub unsafe fn store_total<S: Simd, W: Lane, O: Element>(total: Vector<S, W>, to: Ptr) {
    let rounded = match (W::ID, O::SIZE) {
        (u16::ID, 1) => ((total.cast::<u16>() + 128) >> 8).cast(),
        (f32::ID, 1) => total.max(total.constant(0.0)).at_most(255.0),
        _ => total,
    };
    // SAFETY: the caller lends the room.
    unsafe { rounded.store_as::<O>(to) }
}

/// The taps of one target. The first `HELD` are kept in registers, and there are no others unless that is 0.
struct Target<'a, W, const HELD: usize> {
    held: [Source<W>; HELD],
    taps: &'a [Tap],
    first_total: W,
    first: Ptr,
    step: isize,
}

impl<'a, W: Lane, const HELD: usize> Target<'a, W, HELD> {
    #[inline(always)]
    fn new(taps: &'a [Tap], first: Ptr, step: isize) -> Self {
        Self {
            held: core::array::from_fn(|tap| Source::of(&taps[tap], first, step)),
            taps,
            first_total: W::from_f64(first_total(W::IS_FLOAT, taps.len())),
            first,
            step,
        }
    }

    /// # Safety
    /// A vector of `T`s must be readable, so many bytes into each tap's row, and one of `O`s writable at `to`.
    #[cfg_attr(optimised, inline(always))]
    unsafe fn write<S: Simd, T: Element, O: Element>(&self, simd: S, to: Ptr, bytes: isize) {
        let mut total = Vector::splat(simd, self.first_total);
        // SAFETY: the caller lends the vectors.
        unsafe {
            if let Some((first, rest)) = self.held.split_first() {
                let term = first.term::<S, T>(simd, bytes);
                total = if const { W::ID == u16::ID } { total + term } else { term };
                for source in rest {
                    total = total + source.term::<S, T>(simd, bytes);
                }
            } else {
                // Only `f64` lanes are given more taps than may be added one after another.
                for taps in self.taps.chunks(if W::SIZE == 8 { LONG_CHAIN } else { usize::MAX }) {
                    let mut chain = if W::SIZE == 8 {
                        Vector::splat(simd, W::additive_identity())
                    } else {
                        total
                    };
                    for tap in taps {
                        chain = chain
                            + Source::of(tap, self.first, self.step).term::<S, T>(simd, bytes);
                        keep_rolled();
                    }
                    total = if W::SIZE == 8 { total + chain } else { chain };
                    if W::SIZE < 8 {
                        break;
                    }
                }
            }
            if const { S::BYTES > 0 } {
                prefetch_targets(to, S::lanes::<W>() * O::SIZE);
            }
            store_total::<S, W, O>(total, to);
        }
    }

    /// # Safety
    /// As [`weigh`], for one target.
    #[inline(always)]
    unsafe fn write_row<S: Simd, T: Element, O: Element>(
        &self,
        simd: S,
        to: Ptr,
        columns: Axis<2>,
    ) {
        let (lanes, group, len) = (S::lanes::<W>(), S::Group::lanes::<W>(), columns.len);
        let [to_stride, from_stride] = if const { S::BYTES == 0 } {
            columns.strides
        } else {
            [O::SIZE as isize, T::SIZE as isize]
        };
        let mut index = 0;
        // SAFETY: no vector reaches past `len`. The last overlaps the one before.
        unsafe {
            while const { S::BYTES > 0 } && index < len / group * group {
                self.write::<_, T, O>(
                    simd.group(),
                    to.step(index, to_stride),
                    index as isize * from_stride,
                );
                index += group;
                keep_rolled();
            }
            while index < len {
                let start = index.min(len - lanes);
                self.write::<_, T, O>(
                    simd,
                    to.step(start, to_stride),
                    start as isize * from_stride,
                );
                index += lanes;
                keep_rolled();
            }
        }
    }
}

/// Weighs `T`s in lanes of `W`, and writes `O`s. Lanes of `u8` copy the one tap that each target must have.
///
/// # Safety
/// The lists must be alive. The columns must be valid for each target and each tap in each plane, and the two sides
/// apart. On a vector tier they must be contiguous, and hold a vector.
#[inline(always)]
pub unsafe fn weigh<S: Simd, T: Element, W: Lane, O: Element>(
    simd: S,
    ptrs: [Ptr; 2],
    loops: &Weighing,
) {
    let Weighing { planes, starts, taps, steps, columns } = *loops;
    // SAFETY: the caller lends the lists, and each target in each plane.
    unsafe {
        let (starts, taps) = (&*starts, &*taps);
        for plane in 0..planes.len {
            let [mut to, first] = planes.step(ptrs, plane);
            for ends in starts.windows(2) {
                let taps = &taps[ends[0]..ends[1]];
                if const { W::ID == u8::ID } {
                    Target::<W, 1>::new(taps, first, steps[1])
                        .write_row::<S, T, O>(simd, to, columns);
                } else if taps.len() == 2 {
                    Target::<W, 2>::new(taps, first, steps[1])
                        .write_row::<S, T, O>(simd, to, columns);
                } else {
                    Target::<W, 0>::new(taps, first, steps[1])
                        .write_row::<S, T, O>(simd, to, columns);
                }
                to = to.offset(steps[0]);
            }
        }
    }
}
