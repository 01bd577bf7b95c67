//! Planning one box: each pass asks the one before it for just what it reads.
//!
//! Where the halos have no room, the earlier passes run on one strip at a time.

mod calls;
mod finish;
mod leaf;
mod masks;
mod parts;
pub mod program;
pub mod script;
mod sliding;
mod table;

use core::array::from_fn;

use smallvec::SmallVec;

use self::leaf::Leaf;
use self::program::{Full, Program};
use super::Windows;
use super::block::{Block, dense_strides};
use super::lane_type::LaneType;
use super::region::Region;
use super::route::{Division, Pass, Route, Way};
use crate::kernels::loops::{Axis, KernelLoop, Machine, Nest, rows_side_by_side};
use crate::kernels::simd::{DetectedTier, WIDEST};

/// Rows of which L1 holds no more side by side are at least 16 cache lines long, so one more line costs little room.
const CROWDED_ROWS: usize = 32;

/// The windows of one box, counted from its own corner. Boxes with equal ones have one program.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Local<const N: usize> {
    pub axes: [Windows; N],
    pub counted: [Windows; N],
    /// Where the box starts in a [cycle](Windows::cycle), on the axes that slide.
    pub phases: [usize; N],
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
    /// Where it starts in the box.
    pub corner: [usize; N],
    pub holds: Holds,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holds {
    Sources,
    Folds,
    /// The folds of the pass's own parts.
    Parts,
}

pub struct Planner<'a, 'm, const N: usize> {
    pub route: &'a Route<'a, N>,
    pub local: &'a Local<N>,
    pub program: &'a mut Program<'m>,
    /// If the box is [cramped](super::route::Fit::is_cramped), the share of the room that its strips aim for.
    pub strips: Option<f32>,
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

/// Running folds walk along the last of these axes. If its rows would crowd a few sets of each cache, this leaves a line after
/// each, and returns the bytes that those take.
#[inline(never)]
fn space_rows(lens: &[usize], strides: &mut [isize]) -> usize {
    let (len, pitch) = (lens[lens.len() - 1], strides[lens.len() - 1]);
    if pitch <= 0 || rows_side_by_side(pitch as usize) > len.min(CROWDED_ROWS) {
        return 0;
    }
    let mut gaps = WIDEST;
    for (stride, &len) in strides.iter_mut().zip(lens).rev() {
        *stride = stride.wrapping_add_unsigned(gaps);
        gaps = gaps.saturating_mul(len);
    }
    gaps
}

impl<'m, const N: usize> Planner<'_, 'm, N> {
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
        if let Some(&target) = target {
            return Ok(target);
        }
        let (ty, Pass { axis, way, .. }) = (self.route.problem.folded(), self.route.passes[pass]);
        let mut strides = dense_strides(*lens, self.route.outermost(pass), ty.size());
        let gaps =
            if way == Way::Sliding { space_rows(&lens[..=axis], &mut strides[..=axis]) } else { 0 };
        let bytes = lens.iter().copied().fold(ty.size(), usize::saturating_mul);
        Ok(Block { first: self.program.take(bytes.saturating_add(gaps))?, ty, strides })
    }

    /// Copies a block, and frees it.
    #[inline(never)]
    pub fn copy(&mut self, to: Block<N>, from: Block<N>, lens: [usize; N]) -> Block<N> {
        self.program.copy(&copy_loop(self.route.tier, &to, &from, lens), [to.first, from.first]);
        self.program.free(from.first);
        to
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
        let divides = route.table == Some(pass) && !self.route.problem.is_backward();
        let end =
            End { target: target.filter(|_| !divides), divisor: Some(route.divisor_of(pass)) };
        let folded = self.fold(pass, &local.axes[route.passes[pass].axis], region, None, &end);
        if divides { self.divide(&folded?, target, region, route.outermost(pass)) } else { folded }
    }

    /// As [`Self::pass`], on as much of the region at a time as has room.
    #[inline(never)]
    fn pass_in_strips(&mut self, pass: usize, region: &Region<N>) -> Result<Block<N>, Full> {
        let target = self.target(pass, &region.lens, None)?;
        let lens = region.lens.map(|len| len as f32);
        let strip = self.route.strip(pass, lens, self.share_of_room(pass));
        // An axis that is not cut keeps its length, which a float may have rounded.
        let mut strips = region.parts(from_fn(|axis| {
            if strip[axis] < lens[axis] { strip[axis] as usize } else { region.lens[axis] }
        }));
        while let Some(strip) = strips.next() {
            let offset = from_fn(|axis| strip.corner[axis] - region.corner[axis]);
            self.pass(pass, strip, Some(&target.from(offset)))?;
        }
        Ok(target)
    }

    /// The bytes that a pass may be estimated to hold, and leave as many to each earlier one. The box's field may be wider than
    /// the estimate's.
    #[inline(never)]
    fn share_of_room(&self, pass: usize) -> f32 {
        let widening = self.route.passes[pass].axes().map(|axis| {
            let Windows { outputs, sources, .. } = self.local.axes[axis];
            (sources as f32 / self.route.fields[axis].len(outputs as f32)).max(1.0)
        });
        self.program.room() as f32 * self.strips.unwrap_or(1.0)
            / ((pass + 1) as f32 * widening.product::<f32>())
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
        let has_no_rows = own.fused.is_some_and(|outer| self.local.axes[outer].sources == 0);
        let is_long = windows.taps > own.leaf;
        match input {
            _ if has_no_rows || windows.meet_nothing() => {
                self.fold_leaf(pass, windows, &region.lens, None, end)
            }
            None if !is_long || own.step.is_some() || self.has_room_for_all_taps(pass, region) => {
                self.fold_fetched(pass, windows, region, end)
            }
            Some(input) if !is_long => match own.way {
                Way::Interleaved(count) if windows.taps >= 2 * count as i64 => {
                    self.fold_interleaved(pass, (windows, count), region, input, end)
                }
                _ => self.fold_leaf(pass, windows, &region.lens, Some(input), end),
            },
            _ => self.fold_parts(pass, windows, region, input, end),
        }
    }

    /// Folds windows that one loop can take. With no `input`, they have no taps.
    #[inline(never)]
    pub fn fold_leaf(
        &mut self,
        pass: usize,
        windows: &Windows,
        lens: &[usize; N],
        input: Option<&Input<N>>,
        end: &End<'_, N>,
    ) -> Result<Block<N>, Full> {
        let (route, local, target) = (self.route, self.local, self.target(pass, lens, end.target)?);
        let (Pass { axis, way, .. }, mut leaf) =
            (route.passes[pass], self.leaf(pass, lens, &target, input, end.divisor));
        // The parts of a window never slide, and keys are made before it does.
        let slides =
            |holds| holds == Holds::Folds || (holds == Holds::Sources && !route.makes_keys());
        match input {
            None => leaf.fold_nothing(),
            Some(input) if way == Way::Sliding && slides(input.holds) => {
                let weighs =
                    route.problem.is_backward() && route.divisions[axis] == Division::InPass;
                let all = &local.counted[axis];
                let weights = weighs.then(|| all.of_outputs(input.corner[axis]..all.outputs));
                leaf.slide(windows, local.phases[axis], weights);
            }
            Some(_) => leaf.fold(windows, &local.axes),
        }
        Ok(target)
    }

    /// The means to fill `target`. See [`End`] for the divisor.
    #[inline(never)]
    pub fn leaf(
        &mut self,
        pass: usize,
        lens: &[usize; N],
        target: &Block<N>,
        input: Option<&Input<N>>,
        divisor: Option<u64>,
    ) -> Leaf<'_, 'm> {
        let (route, local) = (self.route, self.local);
        let (own, numbers) = (&route.passes[pass], route.problem.numbers);
        let sources = input.filter(|input| input.holds == Holds::Sources);
        let numbers = sources
            .map_or(Block { strides: [0; N], ..numbers }, |input| numbers.from(input.corner));
        let blocks = [target, input.map_or(target, |input| &input.block), &numbers];
        let divides = divisor.is_some() && !route.problem.is_backward();
        Leaf {
            tier: route.tier,
            program: self.program,
            pass: own,
            operands: blocks.map(|block| block.first),
            axes: SmallVec::from_slice(&from_fn::<_, N, _>(|axis| Axis {
                len: lens[axis],
                strides: blocks.map(|block| block.strides[axis]),
            })),
            outermost: route.outermost(pass),
            folding: route.folding(sources.is_some()),
            of_folds: route.folding(false),
            is_along: own.way == Way::Along
                && input.is_none_or(|input| input.holds != Holds::Parts),
            weighted: None,
            divisor: divisor.unwrap_or(1),
            counted: [Some(own.axis), own.fused].map(|axis| {
                axis.filter(|&axis| divides && route.divisions[axis] == Division::InPass)
                    .map(|axis| &local.counted[axis])
            }),
        }
    }

    #[inline(never)]
    fn has_room_for_all_taps(&self, pass: usize, region: &Region<N>) -> bool {
        let lens = &mut region.lens.map(|len| len as f32);
        self.strips.is_none()
            || self.route.passes[pass].costs.input_size == 0.0
            || self.route.step_back(pass, lens, false) <= self.share_of_room(pass)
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
        let block = match pass.checked_sub(1) {
            Some(previous) if self.strips.is_some() => self.pass_in_strips(previous, &field)?,
            Some(previous) => self.pass(previous, &field, None)?,
            None => self.route.problem.source.from(field.corner),
        };
        if own.is_weighted
            && let Some(folded) = self.fold_weighted(pass, &local, [region, &field], &block, end)?
        {
            return Ok(folded);
        }
        let input = self.input(pass, &field, block)?;
        let folded = self.fold(pass, &local, region, Some(&input), end);
        self.program.free(input.block.first);
        folded
    }

    /// Makes what a pass reads from the results of the last one, or else from the source.
    #[inline(never)]
    fn input(&mut self, pass: usize, field: &Region<N>, block: Block<N>) -> Result<Input<N>, Full> {
        let (route, outermost) = (self.route, self.route.outermost(pass));
        let divides = route.divides_before(pass);
        let (holds, mut order) = pass
            .checked_sub(1)
            .map_or((Holds::Sources, 0), |previous| (Holds::Folds, route.outermost(previous)));
        let mut input = Input { block, corner: field.corner, holds };
        if pass == 0 && route.stages_source {
            order = if divides { 0 } else { outermost };
            input.block = self.staged(block, field.lens, order)?;
        }
        if divides {
            (input.block, input.holds) =
                (self.divide(&input.block, None, field, order)?, Holds::Folds);
            if self.route.problem.copies_halves {
                input.block =
                    self.converted(input.block, route.problem.folded(), field.lens, order)?;
            }
        } else if pass == 0 && route.makes_keys() {
            let windows = Windows::plain(field.lens[route.passes[0].axis]);
            (input.block, input.holds) =
                (self.fold_leaf(0, &windows, &field.lens, Some(&input), &End::PART)?, Holds::Folds);
        }
        if order != outermost {
            input.block = self.staged(input.block, field.lens, outermost)?;
        }
        Ok(input)
    }

    /// Copies a block to a new buffer, and frees it.
    pub fn staged(
        &mut self,
        block: Block<N>,
        lens: [usize; N],
        outermost: usize,
    ) -> Result<Block<N>, Full> {
        self.converted(block, block.ty, lens, outermost)
    }

    /// As [`Self::staged`], into another type.
    #[inline(never)]
    pub fn converted(
        &mut self,
        block: Block<N>,
        ty: LaneType,
        lens: [usize; N],
        outermost: usize,
    ) -> Result<Block<N>, Full> {
        let buffer = self.buffer(ty, lens, outermost)?;
        Ok(self.copy(buffer, block, lens))
    }
}
