//! A pooling in the engine's terms: the axes in memory order, and what each output reads.

use core::array::from_fn;
use core::ops::Range;

use super::block::{Address, Base, Bases, Block, dense_strides};
use super::lane_type::LaneType;
use super::vector::divisor::spare_bits;
use super::vector::fold::Statistic;
use super::{Kind, Operands, PooledAxis, Pooling, Spacing, Windows};
use crate::kernels::loops::{Nest, Strided};
use crate::kernels::movement::converts;
use crate::kernels::simd::Ptr;

/// Windows of no more sources do as well on the stack.
const SHORT_WINDOW: i64 = 128;

/// What becomes of the folds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Output,
    /// Keys are taken apart into the indices, and into the output too if it is `true`.
    Indices(bool),
    /// Keys stay in the arena for a scatter, which wants their gradients in this type.
    Keys(LaneType),
}

/// The pooled axes keep their order. A plain axis comes after them if the source is finer along it,
/// and else before.
pub struct Problem<'a, const N: usize> {
    pub pooling: &'a Pooling,
    /// The tensors' axis that each is.
    pub order: [usize; N],
    pub pooled: Range<usize>,
    pub axes: [Windows; N],
    /// The forward windows whose taps make the divisors. They are plain if there are none.
    pub counted: [Windows; N],
    pub statistic: Statistic,
    /// What the sources are loaded as.
    pub lanes: LaneType,
    pub ending: Ending,
    pub adds: bool,
    /// Whether it is a gradient of half floats whose windows do not overlap. It is divided and rounded first, and the passes
    /// only move its bits.
    pub copies_halves: bool,
    pub source: Block<N>,
    /// The sources' numbers, as addresses that count elements.
    pub numbers: Block<N>,
    pub output: Block<N>,
    pub indices: Option<Block<N>>,
    pub gradient: Option<Block<N>>,
    pub bases: Bases,
}

impl<const N: usize> Clone for Problem<'_, N> {
    // It is large, and a copy field by field would be too.
    #[inline(never)]
    fn clone(&self) -> Self {
        Self { pooled: self.pooled.clone(), ..*self }
    }
}

impl Operands {
    pub(super) fn bases(&self) -> Bases {
        let [indices, gradient] = [&self.indices, &self.gradient]
            .map(|own| own.as_ref().map_or(Ptr::NULL, |own| own.ptr));
        [self.source.ptr, Ptr::NULL, self.output.ptr, indices, gradient, Ptr::NULL, Ptr::NULL]
    }
}

impl Pooling {
    /// Whether there are several windows, each of which spans many sources. Its tasks may then borrow.
    pub fn has_long_windows(&self) -> bool {
        let mut axes = self.axes.iter().map(|axis| &axis.windows);
        let spans = axes.clone().map(|axis| axis.span().min(axis.sources));
        spans.fold(1, i64::saturating_mul) > SHORT_WINDOW && axes.any(|axis| axis.outputs > 1)
    }

    fn pooled_axis(&self, axis: usize) -> Option<&PooledAxis> {
        self.axes.get(axis.wrapping_sub(self.first_axis))
    }
}

/// Lists the tensors' axes in a problem's order, and returns how many come before the pooled ones.
#[inline(never)]
fn order_axes(pooling: &Pooling, operands: &Operands, order: &mut [usize]) -> usize {
    let (&Pooling { kind, first_axis, .. }, rank) = (pooling, pooling.axes.len());
    // A gradient follows its output, which is the larger tensor.
    let follows_output =
        kind == Kind::MeanGradient || (kind == Kind::MaxGradient && operands.indices.is_some());
    let leader = if follows_output { &operands.output } else { &operands.source };
    let len = |own: usize| {
        pooling
            .pooled_axis(own)
            .map_or(pooling.plain[own.min(1)] as i64, |axis| axis.windows.sources)
    };
    let pitch = |own: usize| match leader.strides[own].unsigned_abs() {
        pitch if pitch > 0 && len(own) > 1 => pitch,
        _ => usize::MAX,
    };
    let finest = (first_axis..first_axis + rank).map(pitch).min().unwrap_or(usize::MAX);
    let [a, b] = [0, if first_axis == 1 { rank + 1 } else { 1 }];
    let plain_axes = if pitch(a) >= pitch(b) { [a, b] } else { [b, a] };
    let outer = plain_axes.iter().filter(|&&own| pitch(own) >= finest).count();
    for (place, own) in order.iter_mut().enumerate() {
        *own = match place {
            _ if place < outer => plain_axes[place],
            _ if place < outer + rank => first_axis + place - outer,
            _ => plain_axes[place - rank],
        };
    }
    outer
}

#[inline(never)]
fn list_windows(pooling: &Pooling, order: &[usize], axes: &mut [Windows], counted: &mut [Windows]) {
    for ((&own, windows), counted) in order.iter().zip(axes).zip(counted) {
        let axis = pooling.pooled_axis(own);
        *windows =
            axis.map_or(Windows::plain(pooling.plain[own.min(1)]), |axis| axis.windows.trimmed());
        *counted = match (pooling.kind, axis) {
            (Kind::Mean | Kind::MeanGradient, Some(axis)) => axis.counted.trimmed(),
            _ => Windows::plain(windows.outputs),
        };
        if pooling.kind == Kind::MeanGradient {
            *windows = windows.transposed();
        }
    }
}

/// Whether each output is one source or none, and some source goes to several.
#[inline(never)]
fn only_spread(axes: &[Windows]) -> bool {
    axes.iter().all(|axis| axis.most_taps() <= 1) && axes.iter().any(|axis| axis.pace() < 1.0)
}

/// Whether each output has one tap, which meets a source.
#[inline(never)]
fn only_pick(axes: &[Windows]) -> bool {
    let has_stride = |axis: &Windows| matches!(axis.spacing, Spacing::Stride(_));
    axes.iter().all(|axis| has_stride(axis) && axis.taps == 1 && !axis.has_borders())
}

/// The loops over the outputs and the sources of a [copy](Problem::is_copy).
#[inline(never)]
pub fn picked_sources(axes: &[Windows], [output, source]: [&[isize]; 2]) -> Nest<2> {
    let mut nest = Nest::new();
    for (axis, windows) in axes.iter().enumerate() {
        let Spacing::Stride(stride) = windows.spacing else { unreachable!("a copy has strides") };
        nest.advance(windows.start as usize, [0, source[axis]]);
        nest.push(windows.outputs, [output[axis], source[axis].wrapping_mul(stride as isize)]);
    }
    nest
}

#[inline(never)]
fn pick(strides: &[isize], order: &[usize], picked: &mut [isize]) {
    picked.iter_mut().zip(order).for_each(|(stride, &own)| *stride = strides[own]);
}

impl<'a, const N: usize> Problem<'a, N> {
    pub fn new(pooling: &'a Pooling, operands: &Operands) -> Self {
        let (kind, mut order) = (pooling.kind, [0; N]);
        let outer = order_axes(pooling, operands, &mut order);
        let block = |base, tensor: &Strided| {
            let mut strides = [0; N];
            pick(&tensor.strides, &order, &mut strides);
            Block { first: Address { base, offset: 0 }, ty: LaneType::Of(tensor.dtype), strides }
        };
        let is_mean = matches!(kind, Kind::Mean | Kind::MeanGradient);
        let indices = operands.indices.as_ref();
        let mut problem = Self {
            pooling,
            order,
            pooled: outer..outer + N - 2,
            axes: [Windows::plain(1); N],
            counted: [Windows::plain(1); N],
            statistic: if is_mean { Statistic::Sum } else { Statistic::Max },
            lanes: pooling.variant.lanes[0],
            ending: Ending::Output,
            adds: operands.adds,
            copies_halves: false,
            source: block(Base::Source, &operands.source),
            numbers: Block {
                first: Address { base: Base::Numbers, offset: 0 },
                ty: LaneType::U8,
                strides: [0; N],
            },
            output: block(Base::Output, &operands.output),
            indices: indices.map(|indices| block(Base::Indices, indices)),
            gradient: operands.gradient.as_ref().map(|given| block(Base::Gradient, given)),
            bases: operands.bases(),
        };
        list_windows(pooling, &order, &mut problem.axes, &mut problem.counted);
        problem.copies_halves = problem.is_backward()
            && problem.output.ty != problem.lanes
            && !problem.adds
            && only_spread(&problem.axes);
        if kind == Kind::Mean && !problem.source.ty.is_float() {
            let is_exact = |&lanes: &LaneType| {
                spare_bits(lanes, problem.source.ty, problem.greatest_divisor()) >= 0
            };
            let lanes = pooling.variant.lanes;
            problem.lanes = lanes.iter().copied().find(is_exact).unwrap_or(lanes[lanes.len() - 1]);
        }
        problem
    }

    pub fn scatters(&self) -> bool {
        self.gradient.is_some()
    }

    /// Whether each output is just one source.
    pub fn is_copy(&self) -> bool {
        let is_plain = self.gradient.is_none() && self.indices.is_none() && !self.adds;
        is_plain && self.greatest_divisor() == 1 && only_pick(&self.axes)
    }

    pub fn is_backward(&self) -> bool {
        self.pooling.kind == Kind::MeanGradient
    }

    /// Whether the caller's indices count the pooled axes in reverse order.
    pub fn is_column_major(&self) -> bool {
        self.pooling.numbering.as_ref().is_some_and(|numbering| numbering.is_column_major)
    }

    pub fn converts_integers(&self) -> bool {
        !self.source.ty.is_float() && self.source.ty != self.output.ty
    }

    /// Whether it is a mean whose sums are exact. A table then divides them, into the output's type.
    pub fn sums_exactly(&self) -> bool {
        self.statistic == Statistic::Sum && !(self.lanes.is_float() && self.output.ty.is_float())
    }

    /// The lanes in which the sums are divided.
    pub fn dividing_lanes(&self) -> LaneType {
        let is_exact = || spare_bits(LaneType::F32, self.source.ty, self.greatest_divisor()) >= 0;
        match self.lanes {
            LaneType::I32 if !self.output.ty.is_float() && !is_exact() => LaneType::F64,
            LaneType::I16 | LaneType::I32 => LaneType::F32,
            lanes => lanes,
        }
    }

    pub fn outputs(&self) -> [usize; N] {
        self.axes.map(|axis| axis.outputs)
    }

    pub fn sources(&self) -> [usize; N] {
        self.axes.map(|axis| axis.sources as usize)
    }

    #[inline(never)]
    pub fn greatest_divisor(&self) -> u64 {
        self.counted.iter().map(|axis| axis.most_taps().max(1) as u64).product()
    }

    /// What the folds leave in their buffers.
    pub fn folded(&self) -> LaneType {
        match self.statistic {
            Statistic::ArgMax if self.lanes.size() == 4 => LaneType::I64,
            Statistic::ArgMax => LaneType::I128,
            _ if self.copies_halves => self.output.ty,
            _ => self.lanes,
        }
    }

    /// What each axis's index counts for in the caller's numbers, if the pooled ones are in order.
    #[inline(never)]
    pub fn numbering(&self, is_column_major: bool) -> [isize; N] {
        let Some(numbering) = &self.pooling.numbering else { return [0; N] };
        let (first, mut axes): (_, [usize; N]) = (self.pooling.first_axis, from_fn(|axis| axis));
        if is_column_major {
            axes[first..first + N - 2].reverse();
        }
        // Reversing is its own inverse.
        let strides = dense_strides(axes.map(|axis| numbering.shape[axis]), 0, 1);
        self.order.map(|axis| strides[axes[axis]])
    }

    /// Finds the first maxima in place of the maxima. No number that `strides` give reaches `end`.
    pub fn find_maxima(&mut self, strides: [isize; N], end: usize, ending: Ending) {
        let source = self.source.ty;
        let is_narrow = source.size() <= 4 && end < u32::MAX as usize;
        self.lanes = match source {
            _ if source.is_float() => [LaneType::F64, LaneType::F32][usize::from(is_narrow)],
            LaneType::U32 if is_narrow => LaneType::U32,
            LaneType::U64 => LaneType::U64,
            _ => [LaneType::I64, LaneType::I32][usize::from(is_narrow)],
        };
        (self.statistic, self.numbers.strides, self.ending) = (Statistic::ArgMax, strides, ending);
    }

    /// Makes it write the indices, if there are any. It then writes the maxima too if it can.
    pub fn find_indices(&mut self) {
        let Some(numbering) = &self.pooling.numbering else { return };
        self.find_maxima(self.numbering(false), numbering.shape.iter().product(), Ending::Output);
        let (lanes, output) = (self.lanes, self.output.ty);
        self.ending = Ending::Indices(
            lanes == output || (output.is_float() && converts(lanes.dtype(), output.dtype())),
        );
        let corner = self.order.map(|axis| numbering.corner.get(axis).copied().unwrap_or(0));
        self.bases[Base::Numbers as usize] = Ptr::NULL.offset(self.numbers.distance(corner));
    }

    /// Makes one axis of the batch and the channels, if they come first and every tensor has them as one.
    pub fn merge_planes(&mut self) {
        let blocks = [self.source, self.numbers, self.output].into_iter().chain(self.indices);
        let [batch, channels] = [self.axes[0].outputs, self.axes[1].outputs];
        let continues =
            |block: Block<N>| block.strides[0] == block.strides[1].wrapping_mul(channels as isize);
        // Saved indices are looked up by the tensors' own axes.
        let is_saved = self.gradient.is_some() && self.indices.is_some();
        if self.pooled.start == 2 && !is_saved && blocks.chain(self.gradient).all(continues) {
            let planes = [1, batch * channels].map(Windows::plain);
            self.axes[..2].copy_from_slice(&planes);
            self.counted[..2].copy_from_slice(&planes);
        }
    }

    /// Makes one axis of neighbours that are pooled whole, if the large tensor has them as one. Short
    /// channels stay apart, since the rows between them are what fills a vector.
    pub fn merge_global_axes(&mut self) {
        let is_backward = self.is_backward();
        let channels: usize =
            self.axes[self.pooled.end..].iter().map(|axis| axis.outputs).product();
        for inner in self.pooled.start + 1..self.pooled.end {
            let forward =
                |axis: usize| if is_backward { self.counted[axis] } else { self.axes[axis] };
            let is_global = |axis: usize| {
                let whole = if is_backward { forward(axis).transposed() } else { forward(axis) };
                let counts =
                    self.counted[axis] == forward(axis) || self.statistic != Statistic::Sum;
                forward(axis).is_global() && counts && whole == self.axes[axis]
            };
            let large = if is_backward { &self.output } else { &self.source };
            let (outer, len) = (inner - 1, forward(inner).sources);
            let continues = |block: &Block<N>| {
                block.strides[outer] == block.strides[inner].wrapping_mul(len as isize)
            };
            if is_global(outer)
                && is_global(inner)
                && continues(large)
                && continues(&self.numbers)
                && !(2..16).contains(&channels)
            {
                let len = len * forward(outer).sources;
                let whole = Windows::sliding(1, len, len, 1);
                self.axes[inner] = if is_backward { whole.transposed() } else { whole };
                if self.statistic == Statistic::Sum {
                    self.counted[inner] = whole;
                }
                (self.axes[outer], self.counted[outer]) = (Windows::plain(1), Windows::plain(1));
            }
        }
    }
}
