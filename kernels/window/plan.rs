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

/// Shared parts are folded in strips of this size, which stay in L2, but rows are kept this long.
pub const STRIP_BYTES: usize = 96 << 10;
pub const STRIP_ROW_BYTES: usize = 512;

/// The windows of one box, counted from its own corner. Boxes with equal ones have one program.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Local<const N: usize> {
    pub axes: [Windows; N],
    pub counted: [Windows; N],
    /// Where the box starts in a [group](super::scan::GROUP), if the first pass scans.
    pub phase: i64,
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

    /// The fewest levels of parts above a `leaf`.
    fn separate(taps: i64, leaf: i64) -> Self {
        let longer = |&step: &i64| (taps / step > PARTS).then(|| step * PARTS);
        Self::even(taps, core::iter::successors(Some(leaf), longer).last().unwrap_or(leaf))
    }

    /// Parts that start a multiple of `unit` taps apart, which is where other windows start.
    ///
    /// A rest takes passes of its own. So a maximum's parts overlap, and a sum leaves out a few units
    /// if what remains can be cut evenly all the way down to a `leaf`.
    fn shared(taps: i64, leaf: i64, unit: i64, may_overlap: bool) -> Self {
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

    fn has_room_for(&self, buffers: usize, lens: [usize; N]) -> bool {
        let size = self.problem.folded().size();
        lens.into_iter().fold(buffers * size, usize::saturating_mul) <= self.program.room()
    }

    /// The result of the passes up to and including this one. The region has the box's outputs on the
    /// axes that are pooled by then, and some of its sources on the others.
    pub fn pass(
        &mut self,
        pass: usize,
        region: Region<N>,
        target: Option<Block<N>>,
    ) -> Result<Block<N>, Full> {
        let route = self.route;
        let divides = route.has_table(pass) && !self.problem.is_backward();
        let is_last = pass + 1 == route.passes.len() && !route.has_table(route.main_pass());
        let end = End {
            target: target.filter(|_| !divides),
            divisor: Some(if is_last { route.divisor } else { 1 }),
        };
        let block = self.fold(pass, self.local.axes[route.passes[pass].axis], region, None, end)?;
        if divides {
            self.divide(pass, block, target, region, route.outermost(pass))
        } else {
            Ok(block)
        }
    }

    /// What a pass reads for a region, in its own order of axes.
    #[inline(never)]
    fn input(&mut self, pass: usize, region: Region<N>) -> Result<Input<N>, Full> {
        let (route, outermost) = (self.route, self.route.outermost(pass));
        let divides = route.divides_before(pass);
        let (mut block, mut order) = match pass.checked_sub(1) {
            Some(previous) => (self.pass(previous, region, None)?, route.outermost(previous)),
            None => (self.problem.source.from(region.corner), 0),
        };
        if pass == 0 && route.problem.stages_source {
            order = if divides { 0 } else { outermost };
            block = self.staged(block, region.lens, order)?;
        }
        if divides {
            block = self.divide(pass, block, None, region, order)?;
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

    /// Cuts the other axes, so that what the windows share stays in the cache.
    fn fold_strips(
        &mut self,
        pass: usize,
        windows: Windows,
        region: Region<N>,
        input: Input<N>,
        end: End<N>,
    ) -> Result<Block<N>, Full> {
        let (own, outermost) = (self.route.passes[pass], self.route.outermost(pass));
        let (folded, mut order) = (self.problem.folded(), (outermost..N).chain(0..outermost));
        let (mut row_bytes, mut line_bytes) = (folded.size(), folded.size());
        for axis in order.clone() {
            if axis == own.axis {
                row_bytes = folded.size();
            } else {
                row_bytes = row_bytes.saturating_mul(region.lens[axis]);
                line_bytes = line_bytes.saturating_mul(region.lens[axis]);
            }
        }
        let is_large = line_bytes.saturating_mul(windows.sources as usize)
            > STRIP_BYTES.min(self.program.room() / 3);
        let cuts = own.slides
            && !own.scans
            && end.divisor.is_some()
            && is_large
            && (line_bytes > row_bytes || row_bytes > STRIP_ROW_BYTES);
        let Some(axis) = order.find(|&axis| cuts && axis != own.axis && region.lens[axis] > 1)
        else {
            return self.fold(pass, windows, region, Some(input), end);
        };
        let target = end.target.map_or_else(|| self.buffer(folded, region.lens, outermost), Ok)?;
        let half = self.route.halved(axis, region.lens[axis]);
        for (start, len) in [(0, half), (half, region.lens[axis] - half)] {
            let (mut strip, mut corner, mut input) = (region, [0; N], input);
            (strip.lens[axis], corner[axis]) = (len, start);
            input.block = input.block.from(corner);
            input.corner.iter_mut().for_each(|corner| corner[axis] += start);
            self.fold_strips(
                pass,
                windows,
                strip,
                input,
                End { target: Some(target.from(corner)), ..end },
            )?;
        }
        Ok(target)
    }

    /// Folds `windows` along the pass's axis. If there is no `input` yet, it fetches one.
    pub fn fold(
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
        if input.is_none() {
            // Whole windows have the box's own field, which may be wider than they need.
            let (local, first) = if end.divisor.is_some() { (windows, 0) } else { (local, first) };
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
                let folded = planner.fold_strips(pass, local, region, input, end)?;
                planner.program.free(input.block.first);
                Ok(folded)
            });
            // Taps can be fetched one at a time only if one loop would add them one at a time.
            let is_last_way =
                !is_long && (windows.taps == 1 || own.fused.is_some() || own.is_along);
            if fetched.is_ok() || is_last_way || own.scans {
                return fetched;
            }
        }
        let folded = match input.filter(|_| own.scans && end.divisor.is_some()) {
            Some(input) => self.fold_scanned(pass, windows, region, input, end)?,
            None => self.fold_parts(pass, windows, region, input, end)?,
        };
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
        end: End<N>,
    ) -> Result<Block<N>, Full> {
        let own @ Pass { unit, .. } = self.route.passes[pass];
        let may_overlap = self.problem.statistic != Statistic::Sum;
        let parts @ Parts { count, taps, step, rest } = match windows.taps {
            taps if taps > own.leaf && own.slides && taps / 2 >= unit => {
                Parts::shared(taps, own.leaf, unit, may_overlap)
            }
            taps if taps > own.leaf => Parts::separate(taps, own.leaf),
            // Each has one tap at most, so that they are added as one loop would add them.
            taps if taps > own.slots => Parts::even(taps, own.slots),
            taps => Parts::even(taps, (taps - 1) / PARTS + 1),
        };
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

    /// Folds a part wherever a window has one, and then the parts of each window.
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
        region.lens[own.axis] = usize::try_from(positions).map_err(|_| Full)?;
        let gains = windows.taps > own.leaf
            && count > 1
            && positions <= count.saturating_mul(windows.outputs as i64);
        if !(gains && self.has_room_for(2, region.lens)) {
            return Err(Full);
        }
        let part = Windows { outputs: positions as usize, spacing, ..windows.part(0, taps) };
        let block = self.fold(pass, part, region, input, End::PART)?;
        let outer = Windows { sources: positions, ..outer };
        let folded = self.fold_leaf(pass, &outer, lens, &Input::parts(block), &end)?;
        self.program.free(block.first);
        Ok(folded)
    }
}
