//! Cutting windows that one loop can fold into runs that are alike.

use core::ops::Range;

use super::boxes::Region;
use super::caller::Caller;
use super::divisor::is_reciprocal_exact;
use super::loops::{Folding, Loop};
use super::plan::{End, Input, Local, Planner};
use super::program::{Block, Full, Program};
use super::route::{Division, Pass, Route};
use super::vector::Loops;
use super::{Spacing, Windows};
use crate::kernels::loops::runs::{Line, Run};
use crate::kernels::loops::{Axis, Nest};
use crate::kernels::simd::DetectedTier;

const NO_TAPS: [Axis<2>; 2] = [Axis { len: 0, ..Axis::UNIT }; 2];

/// The calls that fill one block.
pub struct Leaf<'a, 'm, const N: usize> {
    pub route: &'a Route<'a>,
    local: &'a Local<N>,
    pub program: &'a mut Program<'m>,
    pub pass: &'a Pass,
    /// The axis that comes first in the buffers.
    outermost: usize,
    lens: [usize; N],
    /// The target, the input, and the input's numbers or weights.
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
        let (numbers, corner) = (self.problem.numbers, input.and_then(|input| input.corner));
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
            is_along: route.passes[pass].is_along && input.is_some_and(|input| !input.has_parts),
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
        // No buffer may be taken between a table and its calls.
        let target = self.target(pass, lens, end.target)?;
        let (end, mut weights, own) =
            (End { target: Some(&target), ..*end }, None, &self.route.passes[pass]);
        if let Some(corner) = input.corner.filter(|_| self.route.weighs()) {
            let (mut field, ty) = (Region { corner, lens: *lens }, self.problem.lanes);
            field.lens[own.axis] = windows.sources as usize;
            own.fused.inspect(|&outer| field.lens[outer] = self.local.axes[outer].sources as usize);
            weights = Some(self.divisors(pass, ty, &field, 0)?);
        }
        let mut leaf = self.leaf(pass, lens, Some(input), &end)?;
        leaf.blocks[2] = weights.unwrap_or(leaf.blocks[2]);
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

    /// Ends a fold whose parts are in one buffer or in two, which it frees.
    #[inline(never)]
    pub fn join(
        &mut self,
        pass: usize,
        lens: &[usize; N],
        total: &Block<N>,
        part: Option<&Block<N>>,
        end: &End<'_, N>,
    ) -> Result<Block<N>, Full> {
        let mut leaf = self.leaf(pass, lens, Some(&Input::parts(*total)), end)?;
        let gap =
            |part: &Block<N>| Axis { len: 2, strides: [part.first.offset - total.first.offset, 0] };
        let (axis, taps) = (leaf.pass.axis, [Axis::UNIT, part.map_or(Axis::UNIT, gap)]);
        leaf.each_run(axis, &Windows::plain(lens[axis]), 0..lens[axis], &mut |leaf, run, count| {
            leaf.fold_runs(&[(axis, run)], taps, count);
        });
        part.into_iter().chain([total]).for_each(|block| leaf.program.free(block.first));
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

    /// Gives the windows that have no taps their value, where their parts left the identity.
    #[inline(never)]
    pub fn fill_empty(
        &mut self,
        pass: usize,
        windows: &Windows,
        lens: &[usize; N],
        folded: &Block<N>,
    ) -> Result<(), Full> {
        let mut leaf =
            self.leaf(pass, lens, None, &End { target: Some(folded), divisor: Some(1) })?;
        windows.empty_runs(&mut |run| leaf.fold_runs(&[(leaf.pass.axis, &run)], NO_TAPS, 1));
        Ok(())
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
        Loops { taps, divisor, is_part: self.divisor.is_none(), ..Loops::NONE }
    }

    /// Visits the runs of some outputs, each with what it adds to the divisor.
    pub fn each_run(
        &mut self,
        axis: usize,
        windows: &Windows,
        outputs: Range<usize>,
        each: &mut dyn FnMut(&mut Self, &Run, u64),
    ) {
        if self.divisor.is_none() || self.route.divisions[axis] != Division::InPass {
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
        Caller { route, program: self.program, operands, folding, is_along }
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
