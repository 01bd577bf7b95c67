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
use super::scratch::{LEAST_STACK_BYTES, Scratch, stack_bytes};
use super::script::Base;
use crate::kernels::loops::{Machine, Prepared, inner_extents};

/// Scratch memory for a strip, its buffers, and the calls for the borders of long windows.
pub const USEFUL_BYTES: usize = 128 << 10;

impl<const N: usize> Problem<'_, N> {
    fn moving_axes(&self) -> impl Iterator<Item = usize> {
        self.pooled.clone().filter(|&axis| !self.axes[axis].is_plain())
    }

    /// The axis that is folded from the source, if the others can then be folded in place.
    #[inline(never)]
    pub fn leading_axis(&self) -> Option<usize> {
        let holds_folds = self.output.ty == self.lanes
            && (self.statistic == Statistic::Max || self.lanes.is_float())
            && self.ending == Ending::Output
            && !self.adds;
        (holds_folds && self.has_large_halo() && self.moving_axes().count() > 1).then_some(())?;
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

    /// The elements that the stack holds beside the least arena. A strip's strides have a part in the order of its sums,
    /// so scratch memory makes it no longer.
    fn strip_len(&self) -> usize {
        (stack_bytes(self) - LEAST_STACK_BYTES) / self.lanes.size()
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
        match problem.leading_axis() {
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
    let stack = stack_bytes(only);
    // SAFETY: no other axis changes its length, so each step stays inside the tensors. The first fills the output.
    unsafe {
        pool(only, machine, &Scratch::new(scratch, stack));
        for axis in problem.moving_axes().filter(|&axis| axis != leading) {
            *only = problem.only(axis);
            pool_in_place(only, axis, machine, &Scratch::new(scratch, stack_bytes(only)));
        }
    }
}

/// Copies each strip of whole lines from the output to a buffer, and pools it from there.
///
/// # Safety
/// The output must be writable, and hold folds. Only `axis` may move, and it must keep its
/// length, which fits a strip.
#[inline(never)]
unsafe fn pool_in_place<const N: usize>(
    problem: &mut Problem<'_, N>,
    axis: usize,
    machine: Machine<'_>,
    scratch: &Scratch<'_>,
) {
    let (output, len, most) = (problem.output, problem.axes[axis].outputs, problem.strip_len());
    let mut lines = Region::whole(problem.outputs());
    lines.lens[axis] = 1;
    let cuts: Cuts = inner_extents(&lines.lens, most / len).into_iter().enumerate().collect();
    for &(other, len) in cuts.iter().filter(|cut| cut.0 != axis) {
        (problem.axes[other], problem.counted[other]) = (Windows::plain(len), Windows::plain(len));
    }
    let largest = problem.outputs();
    let strides = dense_strides(largest, 0, output.ty.size());
    problem.source = Block { ty: output.ty, strides, ..problem.source };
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
                let first = output.from(part.corner).first.at(&problem.bases);
                runner.bases[Base::Output as usize] = first;
                // SAFETY: each task has its own lines, and the strip has room for these.
                unsafe {
                    copy_loop(machine.tier, &problem.source, &output, lens).run([strip, first]);
                    runner.run(Region::whole(lens), &mut |_, _, _| ControlFlow::Continue(()))
                }
            });
        });
    });
}
