//! The vector loop for rows of `f32`s with small windows, which are the common ones.
//!
//! It gives the same results as the general loop. Its counts are constants, so a step's tables stay in
//! registers while it goes down a few rows.

use super::lookahead::Lookahead;
use super::row::{Program, Step};
use super::vector::{Combine, Taps};
use crate::kernels::simd::{Op, Simd, load_lanes, store_lanes};
use crate::kernels::{Axis, Ptr};

/// Whether there is a loop for these taps.
pub fn suits(taps: &Taps) -> bool {
    let fits = |row: Program| row.most_windows <= 2 && row.most_lookups <= 4;
    taps.count <= 4 && !taps.ends.divides && taps.row.is_some_and(fits)
}

/// Each step of the walks stands for as many rows as their units come to, `taps.gap` apart.
///
/// # Safety
/// As [`taps`](super::vector::taps), for taps that [`suits`] accepts and a tier that moves lanes.
#[inline(always)]
pub unsafe fn stencil<S: Simd, const COMBINE: u8>(simd: S, ptrs: [Ptr; 2], taps: &Taps) {
    let Some(row) = taps.row.filter(|_| S::MOVES_LANES) else { return };
    let rows = Axis { len: taps.walks.iter().map(|walk| walk.unit).product(), strides: taps.gap };
    taps.for_each_place(
        ptrs,
        #[inline(always)]
        |ptrs| {
            for index in 0..row.steps {
                // SAFETY: the caller's contract.
                unsafe {
                    let step = row.step(index);
                    for lookahead in &*taps.lookaheads.cast::<[Lookahead; 2]>() {
                        lookahead.advance(rows.len * step.repeats);
                    }
                    let body =
                        Body::<S, COMBINE> { simd, taps, step, ptrs, rows, loaded: row.loaded };
                    match (step.window_count, row.most_lookups) {
                        (1, 1) => body.with_taps::<1, 1>(),
                        (1, 2) => body.with_taps::<1, 2>(),
                        (1, 3) => body.with_taps::<1, 3>(),
                        (1, _) => body.with_taps::<1, 4>(),
                        (_, ..=2) => body.with_taps::<2, 2>(),
                        (_, 3) => body.with_taps::<2, 3>(),
                        _ => body.with_taps::<2, 4>(),
                    }
                }
            }
        },
    );
}

struct Body<'a, S, const COMBINE: u8> {
    simd: S,
    taps: &'a Taps,
    step: Step,
    ptrs: [Ptr; 2],
    rows: Axis<2>,
    loaded: usize,
}

/// Where a window is, in bytes, and the indices and operands of its lookups.
type Window<S, const LOOKUPS: usize> = (isize, [[<S as Simd>::Vector; 2]; LOOKUPS]);

impl<S: Simd, const COMBINE: u8> Body<'_, S, COMBINE> {
    const COMBINE: Combine = Combine::from_code(COMBINE);
    const OP: Op = if COMBINE == Combine::Max as u8 { Op::Max } else { Op::Add };

    /// Reads the step's tables. A window with too few lookups gets some that give nothing.
    ///
    /// # Safety
    /// As [`stencil`], for a step with this many windows and at most this many lookups in each.
    #[cfg_attr(optimised, inline(always))]
    unsafe fn with_taps<const WINDOWS: usize, const LOOKUPS: usize>(&self) {
        let Self { simd, step, taps, .. } = *self;
        let (pitch, nothing) = (Program::pitch(S::BYTES), [simd.splat(u32::MAX), simd.splat(0f32)]);
        let (mut windows, mut vectors) =
            ([(0, [nothing; LOOKUPS]); WINDOWS], step.vectors.offset(pitch));
        // SAFETY: the caller's contract.
        unsafe {
            for (index, (first, lookups)) in windows.iter_mut().enumerate() {
                let window = step.window(index);
                *first = window.first.wrapping_mul(size_of::<f32>()) as isize;
                for (number, lookup) in lookups.iter_mut().enumerate() {
                    if number < window.lookups as usize {
                        *lookup =
                            [simd.load::<f32>(vectors), simd.load::<f32>(vectors.offset(pitch))];
                        vectors = vectors.step(2, pitch);
                    }
                }
            }
            match taps.count {
                1 => self.run::<1, WINDOWS, LOOKUPS>(windows),
                2 => self.run::<2, WINDOWS, LOOKUPS>(windows),
                3 => self.run::<3, WINDOWS, LOOKUPS>(windows),
                _ => self.run::<4, WINDOWS, LOOKUPS>(windows),
            }
        }
    }

    /// # Safety
    /// As [`Self::with_taps`], with this many taps.
    #[cfg_attr(optimised, inline(always))]
    unsafe fn run<const TAPS: usize, const WINDOWS: usize, const LOOKUPS: usize>(
        &self,
        windows: [Window<S, LOOKUPS>; WINDOWS],
    ) {
        let Self { simd, step, taps, ptrs: [to, from], rows, .. } = *self;
        let empty = simd.splat(taps.ends.empty as f32);
        // Rows that are shorter than a vector have one window.
        let loaded = if WINDOWS == 1 { self.loaded } else { S::lanes::<f32>() };
        let repeats = Axis { len: step.repeats, strides: step.advance };
        let [outer, inner] = if repeats.len > rows.len { [rows, repeats] } else { [repeats, rows] };
        // SAFETY: the caller's contract, and the repeats of each row run in order.
        unsafe {
            let divisors = simd.apply::<f32>(
                Op::Mul,
                simd.load::<f32>(step.vectors),
                simd.splat(taps.divisor as f32),
            );
            let scale = simd.apply::<f32>(Op::Div, simd.splat(1f32), divisors);
            let (offsets, mut weights) = (taps.offsets.read::<[isize; TAPS]>(), [empty; TAPS]);
            if Self::COMBINE == Combine::Weighted {
                for (tap, weight) in weights.iter_mut().enumerate() {
                    *weight = simd.splat::<f32>(taps.operands.element::<u64>(tap).read());
                }
            }
            for index in 0..outer.len {
                let mut ptrs = outer.step([to.offset(step.output), from], index);
                for _ in 0..inner.len {
                    let mut total = empty;
                    for (first, lookups) in windows {
                        let mut column = empty;
                        for tap in 0..TAPS {
                            let from = ptrs[1].offset(first.wrapping_add(offsets[tap]));
                            let value = self.weighed(
                                load_lanes::<S, f32, f32>(simd, from, loaded),
                                weights[tap],
                            );
                            column = if tap == 0 {
                                value
                            } else {
                                simd.apply::<f32>(Self::OP, value, column)
                            };
                        }
                        for [indices, operand] in lookups {
                            let value = match Self::COMBINE {
                                Combine::Max => simd.pick_or(column, indices, empty),
                                _ => self.weighed(simd.pick(column, indices), operand),
                            };
                            total = simd.apply::<f32>(Self::OP, value, total);
                        }
                    }
                    if Self::COMBINE == Combine::Sum {
                        total = simd.apply::<f32>(Op::Mul, total, scale);
                    }
                    store_lanes::<S, f32, f32>(simd, ptrs[0], total, step.stored);
                    ptrs = inner.step(ptrs, 1);
                }
            }
        }
    }

    #[inline(always)]
    fn weighed(&self, value: S::Vector, weight: S::Vector) -> S::Vector {
        match Self::COMBINE {
            Combine::Weighted => self.simd.apply::<f32>(Op::Mul, value, weight),
            _ => value,
        }
    }
}
