//! Planning one box: each pass asks the one before it for just what it reads.
//!
//! A long window is cut into a few parts, and those again, until one loop can fold each. Where windows
//! overlap, a part of one is a part of its neighbours too. If there is room it is folded once for all of
//! them, so that the cost grows with the logarithm of the length. If not, it is folded for each, in the
//! same order.

use super::axis::bezout;
use super::boxes::Region;
use super::fold::Statistic;
use super::lane_type::LaneType;
use super::problem::Problem;
use super::program::{Block, Full, Program, dense_strides};
use super::route::{Pass, Route};
use super::{Spacing, Windows};
use crate::kernels::loops::{KernelLoop, Machine, Nest};
use crate::kernels::simd::DetectedTier;

/// The most parts that a window is cut into at once, if they are shared and if they are not.
const SHARED_PARTS: i64 = 5;
const PARTS: i64 = 8;

/// The windows of one box, counted from its own corner. Boxes with equal ones have one program.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Local<const N: usize> {
    pub axes: [Windows; N],
    pub counted: [Windows; N],
    /// Where the box starts in a [group](super::scan::GROUP), if the first pass scans or pairs.
    pub phase: i64,
}

/// How a fold ends.
#[derive(Clone, Copy)]
pub struct End<'a, const N: usize> {
    /// Where the result goes, if not to a new buffer.
    pub target: Option<&'a Block<N>>,
    /// What a mean divides by, besides the counts of the pass's own axes. `None` for a part of a window.
    pub divisor: Option<u64>,
}

impl<const N: usize> End<'_, N> {
    pub const PART: Self = Self { target: None, divisor: None };
}

/// What a pass reads.
#[derive(Clone, Copy)]
pub struct Input<const N: usize> {
    pub block: Block<N>,
    /// Where it starts among the box's sources, if it holds them and not folds.
    pub corner: Option<[usize; N]>,
    /// Whether it holds the folds of this pass's own parts.
    pub has_parts: bool,
}

impl<const N: usize> Input<N> {
    pub fn parts(block: Block<N>) -> Self {
        Self { block, corner: None, has_parts: true }
    }
}

pub struct Planner<'a, 'm, const N: usize> {
    pub problem: &'a Problem<'a, N>,
    pub route: &'a Route<'a>,
    pub local: &'a Local<N>,
    pub program: &'a mut Program<'m>,
    /// See [`Fit::most`](super::extents::Fit::most).
    pub most: usize,
}

/// `count` parts of `taps` taps that start `step` taps apart, and then a shorter one of `rest`.
#[derive(Clone, Copy)]
pub struct Parts {
    count: i64,
    taps: i64,
    step: i64,
    pub rest: i64,
}

impl Parts {
    #[inline(never)]
    fn of(taps: i64, pass: &Pass, statistic: Statistic) -> Self {
        match taps {
            _ if taps > pass.leaf && pass.slides && taps / 2 >= pass.unit => {
                Self::shared(taps, pass.leaf, pass.unit, statistic != Statistic::Sum)
            }
            _ if taps > pass.leaf => Self::separate(taps, pass.leaf),
            // Each has one tap at most, so that they are added as one loop would add them.
            _ if taps > pass.slots => Self::even(taps, pass.slots),
            _ => Self::even(taps, (taps - 1) / PARTS + 1),
        }
    }

    fn even(whole: i64, taps: i64) -> Self {
        Self { count: whole / taps, taps, step: taps, rest: whole % taps }
    }

    /// The fewest levels of parts above a `leaf`.
    fn separate(taps: i64, leaf: i64) -> Self {
        let longer = |&step: &i64| (taps / step > PARTS).then(|| step * PARTS);
        Self::even(taps, core::iter::successors(Some(leaf), longer).last().unwrap_or(leaf))
    }

    /// Parts that start a multiple of `unit` taps apart, which is where other windows start.
    ///
    /// A rest takes passes of its own. So a maximum's parts overlap, and a sum leaves out a few units
    /// if what remains can be cut evenly all the way down to a `leaf`.
    pub fn shared(taps: i64, leaf: i64, unit: i64, may_overlap: bool) -> Self {
        let units = taps / unit;
        if may_overlap {
            let count = SHARED_PARTS.min((taps - 1) / leaf + 1).min(units);
            let step = units / count * unit;
            return Self { count, taps: taps - (count - 1) * step, step, rest: 0 };
        }
        let factor = |units: i64| (2..=SHARED_PARTS).rev().find(|count| units % count == 0);
        let cuts_evenly = |units: i64| {
            let cut = |&units: &i64| factor(units).map(|count| units / count);
            core::iter::successors(Some(units), cut).any(|units| units <= (leaf / unit).max(1))
        };
        let mut choices = (1..=units).rev().take(SHARED_PARTS as usize);
        let kept = choices.find(|&kept| cuts_evenly(kept)).unwrap_or(units - units % 4);
        let count = factor(kept).unwrap_or(1);
        let step = kept / count * unit;
        Self { count, taps: step, step, rest: taps - count * step }
    }
}

/// The loops that copy a box between two blocks, converting it if their types differ.
pub fn copy_loop<const N: usize>(
    tier: DetectedTier,
    to: &Block<N>,
    from: &Block<N>,
    lens: [usize; N],
) -> KernelLoop<2> {
    to.ty.copy_from(from.ty, Machine::new(tier, 0), Nest::over(&lens, [&to.strides, &from.strides]))
}

impl<const N: usize> Planner<'_, '_, N> {
    /// A new buffer, with its axes in the order that the pass with this number has them.
    #[inline(never)]
    pub fn buffer(
        &mut self,
        ty: LaneType,
        lens: [usize; N],
        outermost: usize,
    ) -> Result<Block<N>, Full> {
        let first = self.program.take(lens.into_iter().fold(ty.size(), usize::saturating_mul))?;
        Ok(Block { first, ty, strides: dense_strides(lens, outermost, ty.size()) })
    }

    /// The target if there is one, and else a new buffer for the folds of a pass.
    #[inline(never)]
    pub fn target(
        &mut self,
        pass: usize,
        lens: &[usize; N],
        target: Option<&Block<N>>,
    ) -> Result<Block<N>, Full> {
        match target {
            Some(&target) => Ok(target),
            None => self.buffer(self.problem.folded(), *lens, self.route.outermost(pass)),
        }
    }

    /// Copies a block, and frees it.
    #[inline(never)]
    pub fn copy(&mut self, to: Block<N>, from: Block<N>, lens: [usize; N]) -> Block<N> {
        self.program.copy(&copy_loop(self.route.tier, &to, &from, lens), [to.first, from.first]);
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

    fn has_room_for(&self, buffers: usize, lens: &[usize; N]) -> bool {
        let size = self.problem.folded().size();
        lens.iter().copied().fold(buffers * size, usize::saturating_mul) <= self.program.room()
    }

    /// The result of the passes up to and including this one. The region has the box's outputs on the
    /// axes that are pooled by then, and some of its sources on the others.
    pub fn pass(
        &mut self,
        pass: usize,
        region: &Region<N>,
        target: Option<&Block<N>>,
    ) -> Result<Block<N>, Full> {
        let (route, local) = (self.route, self.local);
        let divides = route.has_table(pass) && !self.problem.is_backward();
        let is_last = pass + 1 == route.passes.len() && !route.has_table(route.main_pass());
        let end = End {
            target: target.filter(|_| !divides),
            divisor: Some(if is_last { route.divisor } else { 1 }),
        };
        let folded = self.fold(pass, &local.axes[route.passes[pass].axis], region, None, &end);
        if divides {
            self.divide(pass, &folded?, target, region, route.outermost(pass))
        } else {
            folded
        }
    }

    /// Makes what a pass reads from the results of the last one, or else from the source.
    #[inline(never)]
    fn input(
        &mut self,
        pass: usize,
        region: &Region<N>,
        folded: Option<&Block<N>>,
    ) -> Result<Input<N>, Full> {
        let (route, outermost) = (self.route, self.route.outermost(pass));
        let divides = route.divides_before(pass);
        let (mut block, mut order) = match folded {
            Some(&folded) => (folded, route.outermost(pass - 1)),
            None => (self.problem.source.from(region.corner), 0),
        };
        if pass == 0 && route.problem.stages_source {
            order = if divides { 0 } else { outermost };
            block = self.staged(block, region.lens, order)?;
        }
        if divides {
            block = self.divide(pass, &block, None, region, order)?;
        }
        if order != outermost {
            block = self.staged(block, region.lens, outermost)?;
        }
        Ok(Input {
            block,
            corner: (pass == 0 && !divides).then_some(region.corner),
            has_parts: false,
        })
    }

    /// Copies a block to a new buffer, and frees it.
    pub fn staged(
        &mut self,
        block: Block<N>,
        lens: [usize; N],
        outermost: usize,
    ) -> Result<Block<N>, Full> {
        let buffer = self.buffer(block.ty, lens, outermost)?;
        Ok(self.copy(buffer, block, lens))
    }

    /// Folds `windows` along the pass's axis, on which the region has their outputs. If there is no `input` yet, it fetches
    /// one. This recurses for each pass and each level of parts, so its steps keep their frames to themselves.
    pub fn fold(
        &mut self,
        pass: usize,
        windows: &Windows,
        region: &Region<N>,
        input: Option<&Input<N>>,
        end: &End<'_, N>,
    ) -> Result<Block<N>, Full> {
        let own = &self.route.passes[pass];
        let is_long = windows.taps > own.leaf;
        if let Some(input) = input.filter(|_| !is_long) {
            return self.fold_leaf(pass, windows, &region.lens, input, end);
        }
        let has_no_rows = own.fused.is_some_and(|outer| self.local.axes[outer].sources == 0);
        if has_no_rows || windows.field(0..windows.outputs).is_empty() {
            return self.fold_nothing(pass, &region.lens, end);
        }
        if input.is_none() {
            let fetched = self.attempt(|planner| planner.fold_fetched(pass, windows, region, end));
            // Taps can be fetched one at a time only if one loop would add them one at a time.
            let is_last_way =
                !is_long && (windows.taps == 1 || own.fused.is_some() || own.is_along);
            if fetched.is_ok() || is_last_way || own.scans || own.pairs {
                return fetched;
            }
        }
        let folded = match input.filter(|_| end.divisor.is_some()) {
            Some(input) if own.scans => self.fold_scanned(pass, windows, *region, input, end),
            Some(input) if own.pairs => self.fold_paired(pass, windows, *region, input, end),
            _ => self.fold_parts(pass, windows, region, input, end),
        };
        if let (Ok(folded), Some(_)) = (&folded, end.divisor) {
            self.fill_empty(pass, windows, &region.lens, folded)?;
        }
        folded
    }

    /// Fetches all that the windows read, and folds it.
    #[inline(never)]
    fn fold_fetched(
        &mut self,
        pass: usize,
        windows: &Windows,
        region: &Region<N>,
        end: &End<'_, N>,
    ) -> Result<Block<N>, Full> {
        let (own, mut field) = (&self.route.passes[pass], *region);
        // Whole windows have the box's own field, which may be wider than they need.
        let (local, first) =
            if end.divisor.is_some() { (*windows, 0) } else { windows.local(0..windows.outputs) };
        (field.corner[own.axis], field.lens[own.axis]) = (first, local.sources as usize);
        own.fused.inspect(|&outer| field.lens[outer] = self.local.axes[outer].sources as usize);
        let is_in_place = pass == 0 && self.route.reads_in_place();
        (is_in_place || windows.taps <= own.leaf || self.has_room_for(2, &field.lens))
            .then_some(())
            .ok_or(Full)?;
        let folded = pass
            .checked_sub(1)
            .map(|previous| self.pass_in_strips(previous, &field))
            .transpose()?;
        let input = self.input(pass, &field, folded.as_ref())?;
        let folded = self.fold_strips(pass, &local, region, &input, end);
        self.program.free(input.block.first);
        folded
    }

    #[inline(never)]
    fn fold_parts(
        &mut self,
        pass: usize,
        windows: &Windows,
        region: &Region<N>,
        input: Option<&Input<N>>,
        end: &End<'_, N>,
    ) -> Result<Block<N>, Full> {
        let parts @ Parts { count, taps, step, rest } =
            Parts::of(windows.taps, &self.route.passes[pass], self.problem.statistic);
        let shared_end = if rest == 0 { end } else { &End::PART };
        let mut total = self.attempt(|planner| {
            planner.fold_shared(pass, windows, region, input, &parts, shared_end)
        });
        if rest == 0 && total.is_ok() {
            return total;
        }
        let part = |index: i64| windows.part(index * step, if index < count { taps } else { rest });
        let indices = if total.is_ok() { count } else { 0 }..count + i64::from(rest > 0);
        let mut indices =
            indices.filter(|&index| !part(index).field(0..windows.outputs).is_empty()).peekable();
        while let Some(index) = indices.next() {
            let part = self.fold(pass, &part(index), region, input, &End::PART)?;
            total = Ok(match &total {
                Err(Full) => part,
                Ok(total) if indices.peek().is_none() => {
                    return self.join(pass, &region.lens, total, Some(&part), end);
                }
                Ok(total) => self.join(pass, &region.lens, total, Some(&part), &End::PART)?,
            });
        }
        match &total {
            Ok(_) if end.divisor.is_none() => total,
            Ok(total) => self.join(pass, &region.lens, total, None, end),
            Err(Full) => self.fold_nothing(pass, &region.lens, end),
        }
    }

    /// Folds a part wherever a window has one, and then the parts of each window.
    #[inline(never)]
    fn fold_shared(
        &mut self,
        pass: usize,
        windows: &Windows,
        region: &Region<N>,
        input: Option<&Input<N>>,
        &Parts { count, taps, step, .. }: &Parts,
        end: &End<'_, N>,
    ) -> Result<Block<N>, Full> {
        let (own, mut shared) = (&self.route.passes[pass], *region);
        let apart = step * windows.dilation;
        let (stride, common, spacing) = match windows.spacing {
            Spacing::Stride(stride) => {
                let common = if windows.outputs == 1 { apart } else { bezout(apart, stride).0 };
                ((stride / common).max(1), common, Spacing::Stride(common))
            }
            Spacing::Fraction(_) => (1, 1, windows.spacing),
            Spacing::Adaptive { .. } => return Err(Full),
        };
        let outer = Windows {
            dilation: apart / common,
            ..Windows::sliding(windows.outputs, 0, count, stride)
        };
        let positions = (windows.outputs as i64 - 1) * stride + outer.span();
        shared.lens[own.axis] = usize::try_from(positions).map_err(|_| Full)?;
        let gains = windows.taps > own.leaf
            && count > 1
            && positions <= count.saturating_mul(windows.outputs as i64);
        if !(gains && self.has_room_for(2, &shared.lens)) {
            return Err(Full);
        }
        let part = Windows { outputs: positions as usize, spacing, ..windows.part(0, taps) };
        let block = self.fold(pass, &part, &shared, input, &End::PART)?;
        let outer = Windows { sources: positions, ..outer };
        let folded = self.fold_leaf(pass, &outer, &region.lens, &Input::parts(block), end);
        self.program.free(block.first);
        folded
    }
}
