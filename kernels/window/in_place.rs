//! Windows that are long on several axes, folded one axis at a time with the output between the passes.
//!
//! A box of such windows needs more sources than the caches or the stack hold. One axis needs only its own
//! lines, so the cost follows the sum of the lengths with no scratch memory.

use core::array::from_fn;
use core::mem::MaybeUninit;
use core::ops::ControlFlow;

use super::Windows;
use super::boxes::{Cuts, Region, Runner, pool};
use super::fold::Statistic;
use super::plan::copy_loop;
use super::problem::{Ending, Problem};
use super::program::{Block, dense_strides};
use super::route::Route;
use super::scratch::{LEAST_STACK_BYTES, MOST_STACK_BYTES, Scratch, stack_bytes};
use super::script::Base;
use crate::kernels::loops::{Machine, Prepared, inner_extents};

/// Scratch memory for a strip, its buffers, and the calls for the borders of long windows.
pub const USEFUL_BYTES: usize = 128 << 10;

impl<const N: usize> Problem<'_, N> {
    fn moving_axes(&self) -> impl Iterator<Item = usize> {
        self.pooled.clone().filter(|&axis| !self.axes[axis].is_plain())
    }

    /// The output that lies between the passes. Indices have the size of keys.
    pub fn holder(&self) -> Block<N> {
        self.indices.filter(|_| self.gradient.is_none()).unwrap_or(self.output)
    }

    /// The axis that is folded from the source, if the others can then be folded in place.
    #[inline(never)]
    pub fn leading_axis(&self, has_scratch: bool) -> Option<usize> {
        let holds_folds = self.holder().ty == self.folded()
            && (self.statistic != Statistic::Sum || self.lanes.is_float())
            && self.gradient.is_none()
            && !self.adds;
        // Keys are the same in any order. They are wide, so boxes are faster while they have room.
        let least_axes = match self.statistic {
            Statistic::ArgMax if has_scratch => return None,
            Statistic::ArgMax => 3,
            _ => 2,
        };
        (holds_folds && self.has_large_halo() && self.moving_axes().count() >= least_axes)
            .then_some(())?;
        let mut others = self.moving_axes().filter(|&axis| {
            let Windows { outputs, sources, .. } = self.axes[axis];
            outputs as i64 != sources || outputs > self.only(axis).strip_len()
        });
        let leading = others.next().or(self.moving_axes().next());
        leading.filter(|_| others.next().is_none())
    }

    /// The pooling along one axis, where the others have their outputs' lengths. Those that do not move keep any
    /// padding that they count in a divisor.
    #[inline(never)]
    pub fn only(&self, axis: usize) -> Self {
        let mut only = self.clone();
        for other in self.moving_axes().filter(|&other| other != axis) {
            only.axes[other] = Windows::plain(self.axes[other].outputs);
            only.counted[other] = only.axes[other];
            only.passes_elsewhere += 1;
        }
        only
    }

    /// Makes it leave any keys as they are, for a later pass.
    fn keep_folds(&mut self) -> &mut Self {
        (self.output, self.ending) = (self.holder(), Ending::Output);
        self
    }

    /// The elements that the stack holds beside the least arena. A strip's strides have a part in the order of its sums,
    /// so scratch memory makes it no longer.
    fn strip_len(&self) -> usize {
        (stack_bytes(self) - LEAST_STACK_BYTES) / self.folded().size()
    }
}

/// Computes all outputs: one axis at a time if there is a [leading](Problem::leading_axis) one, and else in boxes.
///
/// # Safety
/// As [`pool`].
#[inline(always)]
pub unsafe fn pool_any<const N: usize>(
    problem: &mut Problem<'_, N>,
    machine: Machine<'_>,
    scratch: &mut [MaybeUninit<u8>],
) {
    // SAFETY: the contracts are the same.
    unsafe {
        match problem.leading_axis(scratch.len() > MOST_STACK_BYTES) {
            Some(leading) => pool_by_axes(problem, leading, machine, scratch),
            None => pool(problem, machine, &Scratch::new(scratch, stack_bytes(problem))),
        }
    }
}

/// # Safety
/// As [`pool`].
#[inline(never)]
unsafe fn pool_by_axes<const N: usize>(
    problem: &Problem<'_, N>,
    leading: usize,
    machine: Machine<'_>,
    scratch: &mut [MaybeUninit<u8>],
) {
    let only = &mut problem.only(leading);
    let mut others = problem.moving_axes().filter(|&axis| axis != leading).peekable();
    let stack = stack_bytes(only);
    // SAFETY: no other axis changes its length, so each step stays inside the tensors. The first fills the holder.
    unsafe {
        pool(only.keep_folds(), machine, &Scratch::new(scratch, stack));
        while let Some(axis) = others.next() {
            *only = problem.only(axis);
            if others.peek().is_some() {
                only.keep_folds();
            }
            pool_in_place(only, axis, machine, &Scratch::new(scratch, stack_bytes(only)));
        }
    }
}

/// Copies each strip of whole lines from the [holder](Problem::holder) to a buffer, and pools it from there.
///
/// # Safety
/// The outputs must be writable, and the holder have folds. Only `axis` may move, and it must keep its
/// length, which fits a strip.
#[inline(never)]
unsafe fn pool_in_place<const N: usize>(
    problem: &mut Problem<'_, N>,
    axis: usize,
    machine: Machine<'_>,
    scratch: &Scratch<'_>,
) {
    let (output, len, most) = (problem.holder(), problem.axes[axis].outputs, problem.strip_len());
    let mut lines = Region::whole(problem.outputs());
    lines.lens[axis] = 1;
    let cuts: Cuts = inner_extents(&lines.lens, most / len).into_iter().enumerate().collect();
    for &(other, len) in cuts.iter().filter(|cut| cut.0 != axis) {
        (problem.axes[other], problem.counted[other]) = (Windows::plain(len), Windows::plain(len));
    }
    let largest = problem.outputs();
    let strides = dense_strides(largest, 0, output.ty.size());
    problem.source = Block { ty: output.ty, strides, ..problem.source };
    problem.numbers.strides = [0; N];
    let problem = &*problem;
    let route = Route::new(problem, machine.tier, LEAST_STACK_BYTES);
    machine.share_box(&lines.ranges(), &|machine, ranges| {
        scratch.with_arena(USEFUL_BYTES, &mut |arena| {
            let (strip, arena) = (arena.first, arena.after(most * output.ty.size()));
            // SAFETY: the arena starts where the strip ends, which is at a whole KiB.
            let mut runner = unsafe { Runner::new(problem, &route, machine, largest, arena) };
            runner.bases[Base::Source as usize] = strip;
            runner.try_extents(largest);
            _ = Region::<N>::of(ranges).cut(&cuts, &mut |part| {
                let lens = from_fn(|own| if own == axis { len } else { part.lens[own] });
                for block in [problem.output, output] {
                    let first = block.from(part.corner).first;
                    runner.bases[first.base as usize] = first.at(&problem.bases);
                }
                let first = runner.bases[output.first.base as usize];
                // SAFETY: each task has its own lines, and the strip has room for these.
                unsafe {
                    copy_loop(machine.tier, &problem.source, &output, lens).run([strip, first]);
                    runner.run(Region::whole(lens), &mut |_, _, _| ControlFlow::Continue(()))
                }
            });
        });
    });
}
