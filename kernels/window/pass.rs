//! Cutting windows that one loop can fold into runs that are alike.

use core::ops::Range;

use super::caller::Caller;
use super::divisor::is_reciprocal_exact;
use super::loops::{Folding, Loop};
use super::plan::{End, Holds, Input, Local, Planner};
use super::program::{Block, Full, Program};
use super::route::{Division, Pass, Route, Way};
use super::sliding::Sliding;
use super::vector::Loops;
use super::{Spacing, Windows};
use crate::kernels::loops::runs::{Line, Run};
use crate::kernels::loops::{Axis, Nest};
use crate::kernels::simd::DetectedTier;

const NO_TAPS: [Axis<2>; 2] = [Axis { len: 0, ..Axis::UNIT }; 2];

/// The calls that fill one block.
pub struct Leaf<'a, 'm, const N: usize> {
    pub route: &'a Route<'a, N>,
    local: &'a Local<N>,
    pub program: &'a mut Program<'m>,
    pub pass: &'a Pass,
    /// The axis that comes first in the buffers.
    outermost: usize,
    lens: [usize; N],
    /// The target, the input, and the input's numbers.
    pub blocks: [Block<N>; 3],
    pub folding: Folding,
    is_along: bool,
    /// See [`End::divisor`].
    divisor: Option<u64>,
}

impl<'m, const N: usize> Planner<'_, 'm, N> {
    #[inline(never)]
    pub fn leaf(
        &mut self,
        pass: usize,
        lens: &[usize; N],
        input: Option<&Input<N>>,
        end: &End<'_, N>,
    ) -> Result<Leaf<'_, 'm, N>, Full> {
        let (route, outermost) = (self.route, self.route.outermost(pass));
        let target = self.target(pass, lens, end.target)?;
        let (numbers, holds) = (self.problem.numbers, input.map(|input| input.holds));
        let corner = input.filter(|_| holds == Some(Holds::Sources)).map(|input| input.corner);
        let numbers =
            corner.map_or(Block { strides: [0; N], ..numbers }, |corner| numbers.from(corner));
        Ok(Leaf {
            route,
            local: self.local,
            program: self.program,
            pass: &route.passes[pass],
            outermost,
            lens: *lens,
            blocks: [target, input.map_or(target, |input| input.block), numbers],
            folding: route.folding(corner.is_some()),
            is_along: route.passes[pass].way == Way::Along && holds != Some(Holds::Parts),
            divisor: end.divisor,
        })
    }

    /// Folds windows that one loop can take.
    #[inline(never)]
    pub fn fold_leaf(
        &mut self,
        pass: usize,
        windows: &Windows,
        lens: &[usize; N],
        input: &Input<N>,
        end: &End<'_, N>,
    ) -> Result<Block<N>, Full> {
        let mut leaf = self.leaf(pass, lens, Some(input), end)?;
        let (axis, all) = (leaf.pass.axis, 0..windows.outputs);
        if let Some(outer) = leaf.pass.fused {
            let rows = &leaf.local.axes[outer];
            leaf.each_run(outer, rows, 0..rows.outputs, &mut |leaf, row, height| {
                leaf.each_run(axis, windows, all.clone(), &mut |leaf, run, width| {
                    let taps = [leaf.taps(outer, row), leaf.taps(axis, run)];
                    leaf.fold_runs(&[(outer, row), (axis, run)], taps, height * width);
                });
            });
        } else if leaf.fold_masked(windows).is_none() {
            let zipped = leaf.fold_zipped(windows).unwrap_or(0..0);
            for outputs in
                [0..zipped.start, zipped.end..all.end].into_iter().filter(|rest| !rest.is_empty())
            {
                leaf.each_run(axis, windows, outputs, &mut |leaf, run, count| {
                    leaf.fold_runs(&[(axis, run)], [Axis::UNIT, leaf.taps(axis, run)], count);
                });
            }
        }
        Ok(leaf.blocks[0])
    }

    /// Folds windows that slide.
    #[inline(never)]
    pub fn fold_sliding(
        &mut self,
        pass: usize,
        windows: &Windows,
        lens: &[usize; N],
        input: &Input<N>,
        end: &End<'_, N>,
    ) -> Result<Block<N>, Full> {
        let mut leaf = self.leaf(pass, lens, Some(input), end)?;
        let (axis, mut lines) = (leaf.pass.axis, Nest::new());
        leaf.list_loops(&[(axis, &Run::plain(0..1))], &mut lines);
        // A gradient is divided as it is read, and a mean when it is whole.
        let (counted, is_backward) = (&leaf.local.counted[axis], leaf.route.problem.is_backward());
        let first = if is_backward { input.corner[axis] } else { 0 };
        let divides = leaf.route.divisions[axis] == Division::InPass
            && (is_backward || end.divisor.is_some());
        let sliding = Sliding {
            lines: lines.select([0, 1]),
            steps: [0, 1].map(|operand| leaf.blocks[operand].strides[axis]),
            windows: *windows,
            phase: leaf.local.phases[axis],
            counted: divides.then(|| counted.within(first..counted.outputs, 0..counted.sources)),
            weighs: divides && is_backward,
            divisor: end.divisor.unwrap_or(1) as f64,
        };
        leaf.caller().slide(&sliding);
        Ok(leaf.blocks[0])
    }

    /// The result of windows that all have no taps.
    #[inline(never)]
    pub fn fold_nothing(
        &mut self,
        pass: usize,
        lens: &[usize; N],
        end: &End<'_, N>,
    ) -> Result<Block<N>, Full> {
        let mut leaf = self.leaf(pass, lens, None, end)?;
        leaf.fold_runs(&[], NO_TAPS, 1);
        Ok(leaf.blocks[0])
    }
}

impl<'m, const N: usize> Leaf<'_, 'm, N> {
    /// Sets `nest` to the loops over the outputs of some runs, and over all of each other axis.
    #[inline(never)]
    pub fn list_loops(&self, runs: &[(usize, &Run)], nest: &mut Nest<3>) {
        nest.clear();
        for axis in (self.outermost..N).chain(0..self.outermost) {
            let [to, from, numbers] = [0, 1, 2].map(|operand| self.blocks[operand].strides[axis]);
            let scaled = |outputs: usize, sources: isize| {
                [
                    to.wrapping_mul(outputs as isize),
                    from.wrapping_mul(sources),
                    numbers.wrapping_mul(sources),
                ]
            };
            let Some((_, run)) = runs.iter().find(|run| run.0 == axis) else {
                nest.push_merging(self.lens[axis], [to, from, numbers]);
                continue;
            };
            nest.advance(1, scaled(run.first, run.source as isize));
            nest.push_merging(run.len, scaled(run.step, run.source_step));
            nest.push_merging(run.repeats, scaled(run.period, 0));
        }
    }

    pub fn taps(&self, axis: usize, run: &Run) -> Axis<2> {
        let stride = |operand: usize| self.blocks[operand].strides[axis].wrapping_mul(run.tap_step);
        Axis { len: run.taps, strides: [stride(1), stride(2)] }
    }

    /// `count` is what the pass's own axes add to the divisor.
    #[inline]
    pub fn loops(&self, taps: [Axis<2>; 2], count: u64) -> Loops {
        let divisor = (self.divisor.unwrap_or(1) * count) as f64;
        Loops { taps, divisor, ..Loops::NONE }
    }

    /// Visits the runs of some outputs, each with what it adds to the divisor.
    pub fn each_run(
        &mut self,
        axis: usize,
        windows: &Windows,
        outputs: Range<usize>,
        each: &mut dyn FnMut(&mut Self, &Run, u64),
    ) {
        if self.divisor.is_none()
            || self.route.divisions[axis] != Division::InPass
            || self.route.problem.is_backward()
        {
            return windows.runs(outputs, &mut |run| each(self, &run, 1));
        }
        self.local.counted[axis].runs(outputs, &mut |counted| {
            let outputs = counted.first..counted.first + counted.len;
            windows.runs(outputs, &mut |run| each(self, &run, counted.taps.max(1) as u64));
        });
    }

    fn fold_runs(&mut self, runs: &[(usize, &Run)], taps: [Axis<2>; 2], count: u64) {
        let mut nest = Nest::new();
        self.list_loops(runs, &mut nest);
        self.call(&mut nest, &self.loops(taps, count));
    }

    #[inline]
    pub fn caller(&mut self) -> Caller<'_, 'm> {
        let Self { route, folding, is_along, .. } = *self;
        let operands = self.blocks.map(|block| block.first);
        Caller {
            tier: route.tier,
            program: self.program,
            operands,
            folding,
            of_folds: route.folding(false),
            is_along,
        }
    }

    /// Adds the calls that fold `loops.taps` for each step of `nest`.
    pub fn call(&mut self, nest: &mut Nest<3>, loops: &Loops) {
        self.caller().call(nest, loops);
    }

    /// For the gradient of a stride of 2 along the rows, folds the even and the odd outputs of the
    /// interior together. Returns which outputs those are.
    fn fold_zipped(&mut self, windows: &Windows) -> Option<Range<usize>> {
        let (axis, [target, input, _]) = (self.pass.axis, &self.blocks);
        let sizes = [target.ty.size(), input.ty.size()].map(|size| size as isize);
        let are_rows = [target.strides[axis], input.strides[axis]] == sizes;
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
        self.list_loops(&[(axis, &phases[0])], &mut nest);
        let loops = self.loops(phases.each_ref().map(|run| self.taps(axis, run)), 1);
        let tier = self.route.tier.fitting(nest.innermost().len * target.ty.size());
        (tier != DetectedTier::SCALAR
            && is_reciprocal_exact(loops.divisor)
            && nest.innermost().strides[..2] == [2 * sizes[0], sizes[1]])
        .then_some(())?;
        // The odd outputs' source takes the place of the numbers.
        nest.axes.iter_mut().for_each(|axis| axis.strides[2] = axis.strides[1]);
        nest.origin[2] = nest.origin[1] + (phases[1].source - phases[0].source) as isize * sizes[1];
        let operands = [target.first, input.first, input.first];
        self.program.call(self.folding.find(tier, Loop::Zipped)?, &mut nest, operands, &loops);
        Some(outputs)
    }
}
