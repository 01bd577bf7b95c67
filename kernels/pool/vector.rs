//! The vector loop that combines a table of taps, for any number of pooled axes.

use core::convert::identity;
use core::mem::MaybeUninit;
use core::ops::Range;

use crate::kernels::elementwise::vector::splat_as;
use crate::kernels::simd::{Lane, Op, Simd, WIDEST, load_as};
use crate::kernels::{Axis, Ptr};

/// The vectors of outputs that share each read of the table.
pub const UNROLL: usize = 4;

/// The most taps that are added one after another.
const CHAIN: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Combine {
    /// The sum, scaled.
    Sum,
    /// The sum of each tap times its weight.
    Weighted,
    Max,
    /// The number of the first maximum's tap, as an integer as wide as a lane.
    ArgMax,
}

impl Combine {
    /// Undoes `as u8`, since an enum cannot be a const parameter.
    const fn from_code(code: u8) -> Self {
        [Self::Sum, Self::Weighted, Self::Max, Self::ArgMax][code as usize]
    }
}

/// How the lanes of one vector lie in the source. Only scattered ones may be so in the output too.
#[derive(Clone, Copy, Debug)]
pub enum Lanes {
    Contiguous,
    /// Every second element, with those between them readable.
    Alternate,
    Broadcast,
    Scattered([isize; 2]),
}

/// A loop that takes `unit` indices per step. Its last step overlaps the one before.
#[derive(Clone, Copy, Debug)]
pub struct Walk {
    pub axis: Axis<2>,
    pub unit: usize,
}

impl Walk {
    #[inline(always)]
    fn for_each(self, ptrs: [Ptr; 2], mut visit: impl FnMut([Ptr; 2])) {
        let (last, mut index) = (self.axis.len - self.unit, 0);
        loop {
            visit(self.axis.step(ptrs, index.min(last)));
            if index >= last {
                return;
            }
            index += self.unit;
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Taps {
    pub walks: [Walk; 3],
    /// The bytes between the [`UNROLL`] vectors of a step.
    pub gap: [isize; 2],
    pub lanes: Lanes,
    pub count: usize,
    /// Tables with an `isize` and a `W` for each tap.
    pub offsets: Ptr,
    pub weights: Ptr,
    /// What a sum is divided by, or else multiplied by.
    pub scale: f64,
    pub divides: bool,
}

/// Combines `T`s into `W`s.
///
/// # Safety
/// The tables, every output and each of its taps must be valid, and the outputs apart from the taps.
#[inline(always)]
pub unsafe fn taps<S: Simd, const COMBINE: u8, T: Lane, W: Lane>(
    simd: S,
    ptrs: [Ptr; 2],
    taps: &Taps,
) {
    let (combine, taps) = (const { Combine::from_code(COMBINE) }, *taps);
    let (body, lanes) =
        (Body::<S, W> { simd, combine, taps, work: core::marker::PhantomData }, S::lanes::<W>());
    // SAFETY: the caller's contract, which `taps.lanes` refines.
    unsafe {
        let load = identity(
            #[inline(always)]
            |from| load_as::<S, T, W>(simd, from),
        );
        let store = identity(
            #[inline(always)]
            |to, vector| simd.store::<W>(to, vector),
        );
        match taps.lanes {
            _ if S::BYTES == 0 => body.run::<1>(ptrs, 0, load, store),
            Lanes::Contiguous => body.run::<1>(ptrs, 0, load, store),
            // The second load starts one element early, so that it ends at the last one needed.
            Lanes::Alternate => {
                body.run::<2>(ptrs, ((lanes - 1) * size_of::<T>()) as isize, load, store)
            }
            Lanes::Broadcast if combine == Combine::Weighted => {
                body.run::<1>(
                    ptrs,
                    0,
                    #[inline(always)]
                    |from| splat_as::<S, T, W>(simd, from),
                    store,
                );
            }
            Lanes::Broadcast | Lanes::Scattered(_) => {
                let [to_step, from_step] = match taps.lanes {
                    Lanes::Scattered(steps) => steps,
                    _ => [size_of::<W>() as isize, 0],
                };
                let gather = identity(
                    #[inline(always)]
                    |from: Ptr| {
                        let mut buffer = MaybeUninit::<[u8; WIDEST]>::uninit();
                        let gathered = Ptr::new(buffer.as_mut_ptr());
                        for lane in 0..lanes {
                            gathered
                                .element::<T>(lane)
                                .write(from.step(lane, from_step).read::<T>());
                        }
                        load(gathered)
                    },
                );
                body.run::<1>(
                    ptrs,
                    0,
                    gather,
                    #[inline(always)]
                    |to, vector| {
                        if to_step == size_of::<W>() as isize {
                            return store(to, vector);
                        }
                        for lane in 0..lanes {
                            to.step(lane, to_step).write(simd.lane::<W>(vector, lane));
                        }
                    },
                );
            }
        }
    }
}

struct Body<S, W> {
    simd: S,
    combine: Combine,
    taps: Taps,
    work: core::marker::PhantomData<W>,
}

impl<S: Simd, W: Lane> Body<S, W> {
    /// Each vector of outputs comes from `LOADS` vectors of each tap, `second` bytes apart.
    ///
    /// # Safety
    /// As [`taps`], for what `load` and `store` touch.
    #[inline(always)]
    unsafe fn run<const LOADS: usize>(
        &self,
        ptrs: [Ptr; 2],
        second: isize,
        load: impl Fn(Ptr) -> S::Vector + Copy,
        store: impl Fn(Ptr, S::Vector),
    ) {
        let Self { simd, combine, taps: Taps { walks, gap, count, scale, divides, .. }, .. } =
            *self;
        let scale = simd.splat(W::from_f64(scale));
        let chain = if matches!(combine, Combine::Sum | Combine::Weighted) { CHAIN } else { count };
        let step = identity(
            #[inline(always)]
            |[to, from]: [Ptr; 2]| {
                let (mut totals, mut first) = ([scale; UNROLL], 0);
                loop {
                    // SAFETY: the caller's contract.
                    let more = unsafe {
                        self.chain::<LOADS>(from, second, first..count.min(first + chain), load)
                    };
                    for (total, more) in totals.iter_mut().zip(more) {
                        *total =
                            if first == 0 { more } else { simd.apply::<W>(Op::Add, *total, more) };
                    }
                    first += chain;
                    if first >= count {
                        break;
                    }
                }
                for (index, total) in totals.into_iter().enumerate() {
                    store(
                        to.step(index, gap[0]),
                        match combine {
                            Combine::Sum if divides => simd.apply::<W>(Op::Div, total, scale),
                            Combine::Sum => simd.apply::<W>(Op::Mul, total, scale),
                            _ => total,
                        },
                    );
                }
            },
        );
        walks[0].for_each(
            ptrs,
            #[inline(always)]
            |ptrs| {
                walks[1].for_each(
                    ptrs,
                    #[inline(always)]
                    |ptrs| {
                        walks[2].for_each(
                            ptrs,
                            #[inline(always)]
                            |ptrs| step(ptrs),
                        )
                    },
                );
            },
        );
    }

    /// Combines a non-empty range of the taps.
    ///
    /// # Safety
    /// As [`Self::run`].
    #[inline(always)]
    unsafe fn chain<const LOADS: usize>(
        &self,
        from: Ptr,
        second: isize,
        range: Range<usize>,
        load: impl Fn(Ptr) -> S::Vector,
    ) -> [S::Vector; UNROLL] {
        let Self { simd, combine, taps: Taps { gap, offsets, weights, .. }, .. } = *self;
        let zeros = [[simd.splat(0u8); LOADS]; UNROLL];
        let read = identity(
            #[inline(always)]
            |tap: usize| {
                // SAFETY: the caller's contract.
                let (from, mut values) =
                    (from.offset(unsafe { offsets.element::<isize>(tap).read() }), zeros);
                for (index, parts) in values.iter_mut().enumerate() {
                    for (part, value) in parts.iter_mut().enumerate() {
                        *value = load(from.step(index, gap[1]).step(part, second));
                        if combine == Combine::Weighted {
                            // SAFETY: the caller's contract.
                            let weight =
                                simd.splat::<W>(unsafe { weights.element::<W>(tap).read() });
                            *value = simd.apply::<W>(Op::Mul, *value, weight);
                        }
                    }
                }
                values
            },
        );
        let (mut totals, mut winners) = (read(range.start), zeros);
        for tap in range.start + 1..range.end {
            let values = read(tap);
            for index in 0..UNROLL {
                for part in 0..LOADS {
                    let (value, total, winner) =
                        (values[index][part], &mut totals[index][part], &mut winners[index][part]);
                    if combine == Combine::ArgMax {
                        let number = simd.splat(W::from_word(tap as u64));
                        *winner =
                            simd.select(simd.apply::<W>(Op::Beats, value, *total), number, *winner);
                    }
                    let is_sum = matches!(combine, Combine::Sum | Combine::Weighted);
                    *total = simd.apply::<W>(if is_sum { Op::Add } else { Op::Max }, value, *total);
                }
            }
        }
        let mut results = [simd.splat(0u8); UNROLL];
        for (result, parts) in
            results.iter_mut().zip(if combine == Combine::ArgMax { winners } else { totals })
        {
            *result =
                if LOADS == 1 { parts[0] } else { simd.alternate::<W>(parts[0], parts[LOADS - 1]) };
        }
        results
    }
}
