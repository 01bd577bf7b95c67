//! Cutting windows that one loop can fold into runs that are alike.

use core::ops::Range;

use smallvec::SmallVec;

use super::program::Program;
use crate::kernels::loops::runs::{Line, Run};
use crate::kernels::loops::{Axis, Nest};
use crate::kernels::simd::DetectedTier;
use crate::kernels::window::block::Address;
use crate::kernels::window::route::Pass;
use crate::kernels::window::vector::Loops;
use crate::kernels::window::vector::choice::{Folding, Kernel, Loop};
use crate::kernels::window::vector::divisor::is_reciprocal_exact;
use crate::kernels::window::{Spacing, Windows};

const NO_TAPS: [Axis<2>; 2] = [Axis { len: 0, ..Axis::UNIT }; 2];

fn both<T: Copy>(first: T, second: Option<T>) -> SmallVec<[T; 2]> {
    SmallVec::from_buf_and_len([first, second.unwrap_or(first)], 1 + usize::from(second.is_some()))
}

/// The calls that fill one block. The operands are the target, the input, and the input's numbers or weights.
pub struct Leaf<'a, 'm> {
    pub tier: DetectedTier,
    pub program: &'a mut Program<'m>,
    pub pass: &'a Pass,
    pub operands: [Address; 3],
    /// The target's length on each axis, and the operands' strides.
    pub axes: SmallVec<[Axis<3>; 6]>,
    /// The axis that comes first in the buffers.
    pub outermost: usize,
    pub folding: Folding,
    /// The fold that reads the type that this one writes.
    pub of_folds: Folding,
    pub is_along: bool,
    /// The loop for all windows that have taps, if there are weights.
    pub weighted: Option<Kernel>,
    /// What a mean divides by: this, and the taps of these windows on the pass's axis and on the one that is fused.
    pub divisor: u64,
    pub counted: [Option<&'a Windows>; 2],
}

impl Leaf<'_, '_> {
    /// Folds `windows` along the pass's axis, and those of `axes` along the one that is fused.
    #[inline(never)]
    pub fn fold(&mut self, windows: &Windows, axes: &[Windows]) {
        if let Some(outer) = self.pass.fused {
            self.each_run(
                outer,
                &axes[outer],
                0..axes[outer].outputs,
                &mut |leaf, rows, height| {
                    leaf.fold_rows(windows, Some((outer, rows)), height);
                },
            );
        } else if self.weighted.is_some() || self.fold_masked(windows).is_none() {
            self.fold_rows(windows, None, 1);
        }
    }

    /// As [`Self::fold`], for a run of the axis that is fused, which adds `height` to the divisor.
    #[inline(never)]
    fn fold_rows(&mut self, windows: &Windows, rows: Option<(usize, &Run)>, height: u64) {
        let (axis, outer) =
            (self.pass.axis, rows.map_or(Axis::UNIT, |(outer, rows)| self.taps(outer, rows)));
        let zipped =
            (outer.len == 1).then(|| self.fold_zipped(windows, rows)).flatten().unwrap_or(0..0);
        for outputs in [0..zipped.start, zipped.end..windows.outputs]
            .into_iter()
            .filter(|rest| !rest.is_empty())
        {
            self.each_run(axis, windows, outputs, &mut |leaf, run, width| {
                leaf.fold_runs(
                    &both((axis, run), rows),
                    [outer, leaf.taps(axis, run)],
                    height * width,
                );
            });
        }
    }

    /// Writes the result of windows that have no taps.
    #[inline(never)]
    pub fn fold_nothing(&mut self) {
        self.fold_runs(&[], NO_TAPS, 1);
    }

    /// The bytes in a lane, and in an element of the input.
    pub fn sizes(&self) -> [usize; 2] {
        [self.folding.lanes.size(), self.folding.source.size()]
    }

    /// Sets `nest` to the loops over the outputs of some runs, and over all of each other axis. Runs on one axis nest.
    #[inline(never)]
    pub fn list_loops(&self, runs: &[(usize, &Run)], nest: &mut Nest<3>) {
        nest.clear();
        for axis in (self.outermost..self.axes.len()).chain(0..self.outermost) {
            let Axis { len, strides: [to, from, numbers] } = self.axes[axis];
            let scaled = |outputs: usize, sources: isize| {
                [
                    to.wrapping_mul(outputs as isize),
                    from.wrapping_mul(sources),
                    numbers.wrapping_mul(sources),
                ]
            };
            let mut own = runs.iter().filter(|run| run.0 == axis).peekable();
            if own.peek().is_none() {
                nest.push_merging(len, [to, from, numbers]);
            }
            for (_, run) in own {
                nest.advance(1, scaled(run.first, run.source as isize));
                nest.push_merging(run.len, scaled(run.step, run.source_step));
                nest.push_merging(run.repeats, scaled(run.period, 0));
            }
        }
    }

    pub fn taps(&self, axis: usize, run: &Run) -> Axis<2> {
        let stride = |operand: usize| self.axes[axis].strides[operand].wrapping_mul(run.tap_step);
        Axis { len: run.taps, strides: [stride(1), stride(2)] }
    }

    /// `count` is what the pass's own axes add to the divisor.
    #[inline]
    pub fn loops(&self, taps: [Axis<2>; 2], count: u64) -> Loops {
        Loops { taps, divisor: (self.divisor * count) as f64, ..Loops::NONE }
    }

    /// Visits the runs of some outputs, each with what it adds to the divisor.
    pub fn each_run(
        &mut self,
        axis: usize,
        windows: &Windows,
        outputs: Range<usize>,
        each: &mut dyn FnMut(&mut Self, &Run, u64),
    ) {
        let Some(counted) = self.counted[usize::from(axis != self.pass.axis)] else {
            return windows.runs(outputs, &mut |run| each(self, &run, 1));
        };
        if counted == windows {
            return windows.runs(outputs, &mut |run| each(self, &run, run.taps.max(1) as u64));
        }
        counted.runs(outputs, &mut |counted| {
            for outputs in counted.ranges() {
                windows.runs(outputs, &mut |run| each(self, &run, counted.taps.max(1) as u64));
            }
        });
    }

    pub fn fold_runs(&mut self, runs: &[(usize, &Run)], taps: [Axis<2>; 2], count: u64) {
        let mut nest = Nest::new();
        self.list_loops(runs, &mut nest);
        self.call(&mut nest, &self.loops(taps, count));
    }

    /// For the gradient of a stride of 2 along the rows, folds the even and the odd outputs of the
    /// interior together. Returns which outputs those are. No axis adds to a gradient's divisor here.
    fn fold_zipped(
        &mut self,
        windows: &Windows,
        rows: Option<(usize, &Run)>,
    ) -> Option<Range<usize>> {
        let (axis, sizes) = (self.pass.axis, self.sizes().map(|size| size as isize));
        let are_rows = self.axes[axis].strides[..2] == sizes;
        (windows.spacing == Spacing::Fraction(2)
            && are_rows
            && windows.dilation == 1
            && windows.taps > 1)
            .then_some(())?;
        let interior = windows.interior();
        let outputs = interior.start..interior.end - interior.len() % 2;
        (outputs.len() >= 4).then_some(())?;
        let (mut phases, mut nest) = ([Run::plain(0..0); 2], Nest::new());
        windows.runs(outputs.clone(), &mut |run| {
            phases[run.first - outputs.start..][..run.repeats].fill(Run { repeats: 1, ..run });
        });
        self.list_loops(&both((axis, &phases[0]), rows), &mut nest);
        let loops = self.loops(phases.each_ref().map(|run| self.taps(axis, run)), 1);
        let tier = self.tier.fitting(nest.innermost().len * sizes[0] as usize);
        (tier != DetectedTier::SCALAR
            && is_reciprocal_exact(loops.divisor)
            && nest.innermost().strides[..2] == [2 * sizes[0], sizes[1]])
        .then_some(())?;
        // The odd outputs' source takes the place of the numbers.
        nest.axes.iter_mut().for_each(|axis| axis.strides[2] = axis.strides[1]);
        nest.origin[2] = nest.origin[1] + (phases[1].source - phases[0].source) as isize * sizes[1];
        let operands = [0, 1, 1].map(|operand| self.operands[operand]);
        self.program.call(self.folding.find(tier, Loop::Zipped)?, &mut nest, operands, &loops);
        Some(outputs)
    }
}
