//! Planning one box: each pass asks the one before it for just what it reads.
//!
//! A long window is cut into a few parts, and those again, until one loop can fold each. Where windows
//! overlap, a part of one is a part of its neighbours too. If there is room it is folded once for all of
//! them, so that the cost grows with the logarithm of the length. If not, it is folded for each, in the
//! same order.

use super::boxes::Region;
use super::fold::Statistic;
use super::program::{Block, Full, Program, dense_strides};
use super::route::Route;
use super::{Spacing, Windows};
use crate::kernels::elementwise::Sweep;
use crate::kernels::simd::Ty;
use crate::kernels::{Isa, Machine, Nest};

/// The most parts that a window is cut into at once, if they are shared and if they are not.
const SHARED_PARTS: i64 = 5;
const PARTS: i64 = 8;

/// The windows of one box, counted from its own corner. Boxes with equal ones have one program.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Local<const N: usize> {
    pub axes: [Windows; N],
    pub counted: [Windows; N],
}

/// How a fold ends.
#[derive(Clone, Copy)]
pub struct End<const N: usize> {
    /// Where the result goes, if not to a new buffer.
    pub target: Option<Block<N>>,
    /// What a mean divides by, besides the counts of the pass's own axes. `None` for a part of a window.
    pub divisor: Option<u64>,
}

impl<const N: usize> End<N> {
    pub const PART: Self = Self { target: None, divisor: None };
}

/// What a pass reads.
#[derive(Clone, Copy)]
pub struct Input<const N: usize> {
    pub block: Block<N>,
    /// Where it starts among the box's sources, if it holds them and not folds.
    pub corner: Option<[usize; N]>,
}

pub struct Planner<'a, const N: usize> {
    pub route: &'a Route<'a, N>,
    pub local: &'a Local<N>,
    pub program: &'a mut Program,
}

/// `count` parts of `taps` taps that start `step` taps apart, and then a shorter one of `rest`.
#[derive(Clone, Copy)]
struct Parts {
    count: i64,
    taps: i64,
    step: i64,
    rest: i64,
}

impl Parts {
    fn even(whole: i64, taps: i64) -> Self {
        Self { count: whole / taps, taps, step: taps, rest: whole % taps }
    }

    /// A rest takes passes of its own. So a maximum's parts overlap, and a sum leaves out a few taps
    /// if what remains can be cut evenly all the way down to a `leaf`.
    fn shared(taps: i64, leaf: i64, may_overlap: bool) -> Self {
        if may_overlap {
            let count = SHARED_PARTS.min((taps - 1) / leaf + 1);
            return Self { count, taps: taps / count + taps % count, step: taps / count, rest: 0 };
        }
        let factor = |taps: i64| (2..=SHARED_PARTS).rev().find(|count| taps % count == 0);
        let cuts_evenly = |taps: i64| {
            let cut = |&taps: &i64| factor(taps).map(|count| taps / count);
            core::iter::successors(Some(taps), cut).any(|taps| taps <= leaf)
        };
        let rest = (0..SHARED_PARTS).find(|rest| cuts_evenly(taps - rest)).unwrap_or(taps % 4);
        let count = factor(taps - rest).unwrap_or(1);
        Self { rest, ..Self::even(taps - rest, (taps - rest) / count) }
    }
}

/// The loops that copy a box between two blocks, converting it if their types differ.
pub fn mover<const N: usize>(
    isa: Isa,
    to: &Block<N>,
    from: &Block<N>,
    lens: [usize; N],
) -> Sweep<2> {
    let (mut nest, machine) = (Nest::new(), Machine::new(isa, 0));
    (0..N).for_each(|axis| nest.push(lens[axis], [to.strides[axis], from.strides[axis]]));
    nest.follow(0);
    Sweep::block(machine, nest, [to.ty, from.ty])
}

impl<const N: usize> Planner<'_, N> {
    /// A new buffer, with its axes in the order that the pass with this number has them.
    pub fn buffer(&mut self, ty: Ty, lens: [usize; N], outermost: usize) -> Result<Block<N>, Full> {
        let first = self.program.take(lens.into_iter().fold(ty.size(), usize::saturating_mul))?;
        Ok(Block { first, ty, strides: dense_strides(lens, outermost, ty.size()) })
    }

    /// Copies a block, and frees it.
    pub fn copy(&mut self, to: Block<N>, from: Block<N>, lens: [usize; N]) -> Block<N> {
        self.program.copy(&mover(self.route.isa, &to, &from, lens), [to.first, from.first]);
        self.program.free(from.first);
        to
    }

    /// Plans `work`, or nothing if it has no room.
    fn attempt(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<Block<N>, Full>,
    ) -> Result<Block<N>, Full> {
        let mark = self.program.mark();
        work(self).inspect_err(|_| self.program.undo(mark))
    }

    fn has_room_for(&self, buffers: usize, lens: [usize; N]) -> bool {
        let size = self.route.problem.folded().size();
        lens.into_iter().fold(buffers * size, usize::saturating_mul) <= self.program.room()
    }

    /// The result of the passes up to and including this one. The region has the box's outputs on the
    /// axes that are pooled by then, and some of its sources on the others.
    pub fn pass(&mut self, pass: usize, region: Region<N>, end: End<N>) -> Result<Block<N>, Full> {
        self.fold(pass, self.local.axes[self.route.passes[pass].axis], region, None, end)
    }

    /// What a pass reads for a region, in its own order of axes.
    #[inline(never)]
    fn input(&mut self, pass: usize, region: Region<N>) -> Result<Input<N>, Full> {
        let (route, outermost) = (self.route, self.route.outermost(pass));
        let Some(previous) = pass.checked_sub(1) else {
            let mut block = route.problem.source.from(region.corner);
            let is_divided = route.has_table && route.problem.is_backward();
            if route.stages_source || (outermost != 0 && !is_divided) {
                let staged =
                    self.buffer(block.ty, region.lens, if is_divided { 0 } else { outermost })?;
                block = self.copy(staged, block, region.lens);
            }
            if is_divided {
                block = self.divide(block, None, region, 0)?;
                return self.reordered(block, region.lens, 0, outermost);
            }
            return Ok(Input { block, corner: Some(region.corner) });
        };
        let block = self.pass(previous, region, End { target: None, divisor: Some(1) })?;
        self.reordered(block, region.lens, route.outermost(previous), outermost)
    }

    fn reordered(
        &mut self,
        mut block: Block<N>,
        lens: [usize; N],
        from: usize,
        to: usize,
    ) -> Result<Input<N>, Full> {
        if from != to {
            let transposed = self.buffer(block.ty, lens, to)?;
            block = self.copy(transposed, block, lens);
        }
        Ok(Input { block, corner: None })
    }

    /// Folds `windows` along the pass's axis. If there is no `input` yet, it fetches one.
    fn fold(
        &mut self,
        pass: usize,
        windows: Windows,
        mut region: Region<N>,
        input: Option<Input<N>>,
        end: End<N>,
    ) -> Result<Block<N>, Full> {
        let own = self.route.passes[pass];
        region.lens[own.axis] = windows.outputs;
        let is_long = windows.taps > own.leaf;
        if let Some(input) = input.filter(|_| !is_long) {
            return self.fold_leaf(pass, &windows, region.lens, &input, &end);
        }
        let (local, first) = windows.local(0..windows.outputs);
        if local.sources == 0 || own.fused.is_some_and(|outer| self.local.axes[outer].sources == 0)
        {
            return self.fold_nothing(pass, region.lens, &end);
        }
        let parts = match own.slides {
            // Each has one tap at most, so that they are added as one loop would add them.
            _ if !is_long && windows.taps > own.slots => Parts::even(windows.taps, own.slots),
            _ if !is_long => Parts::even(windows.taps, (windows.taps - 1) / PARTS + 1),
            true => Parts::shared(
                windows.taps,
                own.leaf,
                self.route.problem.statistic != Statistic::Sum,
            ),
            false => Parts::even(windows.taps, own.leaf.max((windows.taps - 1) / PARTS + 1)),
        };
        if input.is_none() {
            let mut field = region;
            (field.corner[own.axis], field.lens[own.axis]) = (first, local.sources as usize);
            own.fused
                .into_iter()
                .for_each(|outer| field.lens[outer] = self.local.axes[outer].sources as usize);
            let fetched = self.attempt(|planner| {
                let is_in_place = pass == 0 && planner.route.reads_in_place();
                (is_in_place || !is_long || planner.has_room_for(2, field.lens))
                    .then_some(())
                    .ok_or(Full)?;
                let input = planner.input(pass, field)?;
                let folded = planner.fold(pass, local, region, Some(input), end)?;
                planner.program.free(input.block.first);
                Ok(folded)
            });
            // Taps can be fetched one at a time only if one loop would add them one at a time.
            let is_last_way =
                !is_long && (windows.taps == 1 || own.fused.is_some() || own.is_along);
            if fetched.is_ok() || is_last_way {
                return fetched;
            }
        }
        let folded = self.fold_parts(pass, windows, region, input, parts, end)?;
        if end.divisor.is_some() {
            self.fill_empty(pass, &windows, region.lens, folded)?;
        }
        Ok(folded)
    }

    fn fold_parts(
        &mut self,
        pass: usize,
        windows: Windows,
        region: Region<N>,
        input: Option<Input<N>>,
        parts: Parts,
        end: End<N>,
    ) -> Result<Block<N>, Full> {
        let Parts { count, taps, step, rest } = parts;
        let ends = rest == 0;
        let shared = self.attempt(|planner| {
            planner.fold_shared(
                pass,
                windows,
                region,
                input,
                parts,
                if ends { end } else { End::PART },
            )
        });
        if ends && shared.is_ok() {
            return shared;
        }
        let whole =
            (0..count).filter(|_| shared.is_err()).map(|part| windows.part(part * step, taps));
        let rest = (rest > 0).then(|| windows.part(count * step, rest));
        let is_met = |part: &Windows| !part.field(0..part.outputs).is_empty();
        let (mut total, mut parts) = (shared.ok(), whole.chain(rest).filter(is_met).peekable());
        while let Some(part) = parts.next() {
            let part = self.fold(pass, part, region, input, End::PART)?;
            total = Some(match total {
                None => part,
                Some(total) if parts.peek().is_none() => {
                    return self.join(pass, region.lens, total, Some(part), &end);
                }
                Some(total) => self.join(pass, region.lens, total, Some(part), &End::PART)?,
            });
        }
        match total {
            Some(total) if end.divisor.is_none() => Ok(total),
            Some(total) => self.join(pass, region.lens, total, None, &end),
            None => self.fold_nothing(pass, region.lens, &end),
        }
    }

    /// Folds one part at every position, and then the parts of each window.
    fn fold_shared(
        &mut self,
        pass: usize,
        windows: Windows,
        mut region: Region<N>,
        input: Option<Input<N>>,
        Parts { count, taps, step, .. }: Parts,
        end: End<N>,
    ) -> Result<Block<N>, Full> {
        let (own, lens) = (self.route.passes[pass], region.lens);
        let (stride, spacing) = match windows.spacing {
            Spacing::Stride(stride) => (stride, Spacing::Stride(1)),
            spacing => (1, spacing),
        };
        let outer = Windows {
            dilation: step * windows.dilation,
            ..Windows::sliding(windows.outputs, 0, count, stride)
        };
        let positions = (windows.outputs as i64 - 1) * stride + outer.span();
        region.lens[own.axis] = usize::try_from(positions).map_err(|_| Full)?;
        let gains =
            windows.taps > own.leaf && positions < count.saturating_mul(windows.outputs as i64);
        if !(own.slides && gains && self.has_room_for(2, region.lens)) {
            return Err(Full);
        }
        let part = Windows { outputs: positions as usize, spacing, ..windows.part(0, taps) };
        let block = self.fold(pass, part, region, input, End::PART)?;
        let outer = Windows { sources: positions, ..outer };
        let folded = self.fold_leaf(pass, &outer, lens, &Input { block, corner: None }, &end)?;
        self.program.free(block.first);
        Ok(folded)
    }
}
