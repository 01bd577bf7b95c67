//! The vector loops that combine a table of taps, for any number of pooled axes.

use core::hint::assert_unchecked;
use core::marker::PhantomData;
use core::ops::Range;

use super::lookahead::Lookahead;
use super::row::{Program, Step, Window};
use crate::kernels::elementwise::Nudge;
use crate::kernels::simd::{Lane, Op, Simd, WIDEST, load_lanes, store_lanes};
use crate::kernels::{Axis, Ptr};

const MOST_UNROLLED: usize = 8;

/// The vectors of outputs that share each read of the tables, if a vector has `bytes`. Only the widest
/// tier has the registers for the most.
pub const fn unrolled(bytes: usize) -> usize {
    if bytes == WIDEST { MOST_UNROLLED } else { MOST_UNROLLED / 2 }
}

/// The most taps that are added one after another.
pub const CHAIN: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Combine {
    /// The sum, over a divisor.
    Sum,
    /// The sum of each tap times its operand.
    Weighted,
    Max,
    /// The operand of the first maximum's tap, which is an integer as wide as a lane.
    ArgMax,
}

impl Combine {
    /// Undoes `as u8`, since an enum cannot be a const parameter.
    pub const fn from_code(code: u8) -> Self {
        [Self::Sum, Self::Weighted, Self::Max, Self::ArgMax][code as usize]
    }
}

/// A loop that takes `unit` indices per step. Its last step overlaps the one before.
#[derive(Clone, Copy, Debug)]
pub struct Walk {
    pub axis: Axis<2>,
    pub unit: usize,
}

impl Walk {
    #[inline(always)]
    fn for_each(self, mut ptrs: [Ptr; 2], mut visit: impl FnMut([Ptr; 2])) {
        let mut left = self.axis.len - self.unit;
        loop {
            visit(ptrs);
            if left == 0 {
                return;
            }
            let step = left.min(self.unit);
            (ptrs, left) = (self.axis.step(ptrs, step), left - step);
        }
    }
}

/// How totals start, and how they become outputs.
#[derive(Clone, Copy, Debug)]
pub struct Ends {
    /// What a window with no taps gives.
    pub empty: f64,
    /// Whether to divide a sum, where multiplying by the reciprocal would do.
    pub divides: bool,
    /// Whether the outputs have the source's type and not the working one, and how integers round.
    pub narrows: bool,
    pub nudge: Option<Nudge>,
}

#[derive(Clone, Copy, Debug)]
pub struct Taps {
    pub walks: [Walk; 3],
    /// The bytes between the [`unrolled`] places that a step of the walks stands for.
    pub gap: [isize; 2],
    /// The target's and the source's [`Lookahead`]s.
    pub lookaheads: Ptr,
    pub count: usize,
    /// Tables with an `isize` and a [pattern](crate::kernels::simd::Ty::pattern) for each tap.
    pub offsets: Ptr,
    pub operands: Ptr,
    pub divisor: f64,
    pub ends: Ends,
    /// What makes a row at each place. Without it, a place is one vector.
    pub row: Option<Program>,
}

impl Taps {
    #[inline(always)]
    #[allow(clippy::redundant_closure, reason = "a call through `&visit` might not be inlined")]
    pub fn for_each_place(&self, ptrs: [Ptr; 2], visit: impl Fn([Ptr; 2])) {
        let [planes, rows, columns] = self.walks;
        planes.for_each(
            ptrs,
            #[inline(always)]
            |ptrs| {
                rows.for_each(
                    ptrs,
                    #[inline(always)]
                    |ptrs| {
                        columns.for_each(
                            ptrs,
                            #[inline(always)]
                            |ptrs| visit(ptrs),
                        )
                    },
                );
            },
        );
    }
}

/// Combines `T`s, working in `W`.
///
/// # Safety
/// The tables, every output and each of its taps must be valid, and the outputs apart from the taps.
/// There must be a tap. A row's program must have been built for this tier and these types.
#[inline(always)]
pub unsafe fn taps<S: Simd, const COMBINE: u8, T: Lane, W: Lane>(
    simd: S,
    ptrs: [Ptr; 2],
    taps: &Taps,
) {
    let (combine, taps) = (const { Combine::from_code(COMBINE) }, *taps);
    let empty = simd.splat(W::from_f64(taps.ends.empty));
    let body = Body::<S, T, W> { simd, combine, taps, empty, types: PhantomData };
    // SAFETY: the caller's contract.
    unsafe {
        match taps.row {
            Some(row) if const { size_of::<W>() >= 4 } => taps.for_each_place(
                ptrs,
                #[inline(always)]
                |ptrs| {
                    for step in 0..row.steps {
                        body.row_step(ptrs, &row, row.step(step));
                    }
                },
            ),
            _ => {
                let scale = body.scale(simd.splat(W::from_f64(1.0)));
                taps.for_each_place(
                    ptrs,
                    #[inline(always)]
                    |[to, from]| body.store(to, body.whole_window(from), scale, S::lanes::<W>()),
                );
            }
        }
    }
}

type Vectors<S> = [<S as Simd>::Vector; MOST_UNROLLED];

/// What the taps so far come to, and for [`Combine::ArgMax`] whose they are.
struct Totals<S: Simd> {
    values: Vectors<S>,
    winners: Vectors<S>,
}

/// # Safety of its methods
/// As [`taps`], for the addresses that they are given.
struct Body<S: Simd, T, W> {
    simd: S,
    combine: Combine,
    taps: Taps,
    empty: S::Vector,
    types: PhantomData<(T, W)>,
}

impl<S: Simd, T: Lane, W: Lane> Body<S, T, W> {
    const UNROLLED: usize = unrolled(S::BYTES);

    /// Combines all the taps. A long sum is made of short chains.
    ///
    /// # Safety
    /// See the type.
    #[cfg_attr(optimised, inline(always))]
    unsafe fn whole_window(&self, from: Ptr) -> Vectors<S> {
        let Self { simd, combine, taps: Taps { count, .. }, .. } = *self;
        let is_sum = matches!(combine, Combine::Sum | Combine::Weighted);
        let (chain, lanes) = (if is_sum { CHAIN } else { count }, S::lanes::<W>());
        // SAFETY: the caller's contract.
        unsafe {
            let mut totals = self.chain(from, 0..count.min(chain), lanes);
            let mut done = chain;
            while done < count {
                let more = self.chain(from, done..count.min(done + chain), lanes).values;
                for (total, value) in totals.values[..Self::UNROLLED].iter_mut().zip(more) {
                    *total = simd.apply::<W>(Op::Add, *total, value);
                }
                done += chain;
            }
            self.results(totals)
        }
    }

    /// Makes one vector of the row, again and again along it. Each window of the source is first
    /// combined over the table's taps, and its lanes are then moved to the outputs that they serve.
    ///
    /// # Safety
    /// See the type.
    #[cfg_attr(optimised, inline(always))]
    unsafe fn row_step(&self, [to, from]: [Ptr; 2], row: &Program, step: Step) {
        let Self { simd, combine, taps: Taps { count, .. }, .. } = *self;
        let (mut to, mut from) = (to.offset(step.output), from);
        // The first maximum is the first in row-major order, so it cannot be found column by column.
        let rounds = if combine == Combine::ArgMax { count } else { 1 };
        // SAFETY: the caller's contract.
        unsafe {
            // Loops that may run no times would need their totals set up twice.
            assert_unchecked(count > 0 && step.repeats > 0 && step.window_count > 0);
            let own = simd.load::<W>(step.vectors);
            let scale = self.scale(own);
            for _ in 0..step.repeats {
                let mut totals = self.start(self.sum_of_numbers(own, self.operand(0)));
                for round in 0..rounds {
                    let mut vectors = step.vectors.offset(Program::pitch(S::BYTES));
                    for window in 0..step.window_count {
                        let Window { first, lookups, is_plain } = step.window(window);
                        let from = from.element::<T>(first);
                        let values = match (combine, row.loaded == S::lanes::<W>()) {
                            (Combine::ArgMax, _) => self.read(from, round, row.loaded),
                            (_, true) => self.chain(from, 0..count, S::lanes::<W>()).values,
                            (_, false) => self.chain(from, 0..count, row.loaded).values,
                        };
                        assert_unchecked(lookups > 0);
                        for _ in 0..lookups {
                            self.look_up(&mut totals, values, vectors, is_plain, round);
                            vectors = vectors.step(2, Program::pitch(S::BYTES));
                        }
                    }
                }
                self.store(to, self.results(totals), scale, step.stored);
                (to, from) = (to.offset(step.advance[0]), from.offset(step.advance[1]));
            }
        }
    }

    /// Gives each output one more of its taps. `vectors` has their indices, and then their operands.
    ///
    /// # Safety
    /// See the type.
    #[cfg_attr(optimised, inline(always))]
    unsafe fn look_up(
        &self,
        totals: &mut Totals<S>,
        mut values: Vectors<S>,
        vectors: Ptr,
        is_plain: bool,
        tap: usize,
    ) {
        let simd = self.simd;
        // SAFETY: the caller's contract.
        let (indices, operand) = unsafe {
            let operand = simd.load::<W>(vectors.offset(Program::pitch(S::BYTES)));
            (simd.load::<W>(vectors), self.sum_of_numbers(operand, self.operand(tap)))
        };
        // Only a tier that has no instruction for it gains by not moving the lanes.
        if S::MOVES_LANES || !is_plain {
            for value in &mut values[..Self::UNROLLED] {
                *value = match self.combine {
                    Combine::Sum | Combine::Weighted => simd.pick(*value, indices),
                    Combine::Max | Combine::ArgMax => simd.pick_or(*value, indices, self.empty),
                };
            }
        }
        self.absorb(totals, values, operand);
    }

    /// Combines the first `lanes` of each of a non-empty range of the taps.
    ///
    /// # Safety
    /// See the type.
    #[cfg_attr(optimised, inline(always))]
    unsafe fn chain(&self, from: Ptr, range: Range<usize>, lanes: usize) -> Totals<S> {
        // SAFETY: the caller's contract.
        unsafe {
            let (mut totals, first) = (self.start(self.operand(0)), range.start);
            totals.values = self.read(from, first, lanes);
            if self.combine == Combine::Weighted {
                for value in &mut totals.values[..Self::UNROLLED] {
                    *value = self.simd.apply::<W>(Op::Mul, *value, self.operand(first));
                }
            }
            for tap in first + 1..range.end {
                self.absorb(&mut totals, self.read(from, tap, lanes), self.operand(tap));
            }
            totals
        }
    }

    /// # Safety
    /// See the type.
    #[cfg_attr(optimised, inline(always))]
    unsafe fn read(&self, from: Ptr, tap: usize, lanes: usize) -> Vectors<S> {
        let Self { simd, taps: Taps { gap, offsets, .. }, .. } = *self;
        let mut values = [self.empty; MOST_UNROLLED];
        // SAFETY: the caller's contract.
        unsafe {
            let from = from.offset(offsets.element::<isize>(tap).read());
            for (index, value) in values[..Self::UNROLLED].iter_mut().enumerate() {
                *value = load_lanes::<S, T, W>(simd, from.step(index, gap[1]), lanes);
            }
        }
        values
    }

    /// # Safety
    /// The table must have this tap.
    #[inline(always)]
    unsafe fn operand(&self, tap: usize) -> S::Vector {
        match self.combine {
            Combine::Sum | Combine::Max => self.empty,
            // SAFETY: the caller's contract.
            _ => self.simd.splat::<W>(unsafe { self.taps.operands.element::<u64>(tap).read() }),
        }
    }

    /// A row's operand, with the other axes' added if they are numbers.
    #[inline(always)]
    fn sum_of_numbers(&self, own: S::Vector, others: S::Vector) -> S::Vector {
        match (self.combine, size_of::<W>()) {
            (Combine::ArgMax, 4) => self.simd.apply::<u32>(Op::Add, own, others),
            (Combine::ArgMax, _) => self.simd.apply::<u64>(Op::Add, own, others),
            _ => own,
        }
    }

    #[inline(always)]
    fn start(&self, first_number: S::Vector) -> Totals<S> {
        Totals { values: [self.empty; MOST_UNROLLED], winners: [first_number; MOST_UNROLLED] }
    }

    #[cfg_attr(optimised, inline(always))]
    fn absorb(&self, totals: &mut Totals<S>, values: Vectors<S>, operand: S::Vector) {
        let simd = self.simd;
        for (index, &value) in values[..Self::UNROLLED].iter().enumerate() {
            let (total, winner) = (&mut totals.values[index], &mut totals.winners[index]);
            *total = match self.combine {
                Combine::Sum => simd.apply::<W>(Op::Add, value, *total),
                Combine::Weighted => {
                    simd.apply::<W>(Op::Add, simd.apply::<W>(Op::Mul, value, operand), *total)
                }
                Combine::Max => simd.apply::<W>(Op::Max, value, *total),
                Combine::ArgMax => {
                    let beats = simd.apply::<W>(Op::Beats, value, *total);
                    *winner = simd.select(beats, operand, *winner);
                    simd.select(beats, value, *total)
                }
            };
        }
    }

    #[inline(always)]
    fn results(&self, totals: Totals<S>) -> Vectors<S> {
        if self.combine == Combine::ArgMax { totals.winners } else { totals.values }
    }

    /// What to divide or multiply a sum by, given the row's part of each lane's divisor.
    #[inline(always)]
    fn scale(&self, divisors: S::Vector) -> S::Vector {
        let Self { simd, taps: Taps { divisor, ends, .. }, .. } = *self;
        if self.combine != Combine::Sum {
            return divisors;
        }
        let divisors = simd.apply::<W>(Op::Mul, divisors, simd.splat(W::from_f64(divisor)));
        match ends.divides {
            true => divisors,
            false => simd.apply::<W>(Op::Div, simd.splat(W::from_f64(1.0)), divisors),
        }
    }

    #[inline(always)]
    fn narrows(&self) -> bool {
        T::TY != W::TY && self.combine != Combine::ArgMax && self.taps.ends.narrows
    }

    /// Finishes the totals, and stores the first `lanes` of each.
    ///
    /// # Safety
    /// See the type.
    #[cfg_attr(optimised, inline(always))]
    unsafe fn store(&self, to: Ptr, mut totals: Vectors<S>, scale: S::Vector, lanes: usize) {
        let Self { simd, taps: Taps { ends, .. }, .. } = *self;
        if self.combine == Combine::Sum {
            for total in &mut totals[..Self::UNROLLED] {
                *total = match ends.divides {
                    true => simd.apply::<W>(Op::Div, *total, scale),
                    false => simd.apply::<W>(Op::Mul, *total, scale),
                };
            }
            if !T::TY.is_float()
                && let Some(nudge) = ends.nudge
            {
                for total in &mut totals[..Self::UNROLLED] {
                    *total = nudge.apply::<S, W>(simd, *total);
                }
            }
        }
        // SAFETY: the caller's contract.
        unsafe {
            for lookahead in &*self.taps.lookaheads.cast::<[Lookahead; 2]>() {
                lookahead.advance(Self::UNROLLED);
            }
            let gap = self.taps.gap[0];
            for (index, &total) in totals[..Self::UNROLLED].iter().enumerate() {
                match self.narrows() {
                    true => store_lanes::<S, W, T>(simd, to.step(index, gap), total, lanes),
                    false => store_lanes::<S, W, W>(simd, to.step(index, gap), total, lanes),
                }
            }
        }
    }
}
