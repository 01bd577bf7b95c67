//! Pooling to a given size.

use core::ops::Range;

use super::operator::{EachField, EachShape, forward_operator};
use super::pool::{PerAxis, Reduction, check_pooled_axes, max_signature};
use super::{Declared, Signature};
use super::{IndexOrder, Max, Mean, Rounding, Rules};
use crate::error::{Result, ensure};
use crate::tensor::{Dims, Region, Specs, per_axis};
use crate::work::Builtin;

/// The mean of each of a given number of windows. See [`AdaptivePool`] for the windows, and
/// [`AvgPool`](super::AvgPool) for integers.
///
/// ```
/// use oplane::{AdaptiveAvgPool, Tensor, View};
///
/// let x = View::new(&[1.0f32, 2.0, 3.0, 4.0, 5.0], [1, 1, 5])?;
/// let y: Tensor<f32> = oplane::adaptive_avg_pool(x, &AdaptiveAvgPool::new([3]))?;
/// assert_eq!(y.as_slice(), [1.5, 3.0, 4.5]);
/// # Ok::<(), oplane::Error>(())
/// ```
pub type AdaptiveAvgPool = AdaptivePool<Mean>;

/// The maximum of each of a given number of windows. See [`AdaptivePool`] for the windows, and
/// [`MaxPool`](super::MaxPool) for NaN, ties and indices.
pub type AdaptiveMaxPool = AdaptivePool<Max>;

/// Pooling of 1 to 4 axes to given lengths. Use it through [`AdaptiveAvgPool`] and [`AdaptiveMaxPool`].
///
/// The input is `[batch, channels, pooled...]`, or `[batch, pooled..., channels]`. Window `i` of `n`
/// over a length `L` runs from `floor(i * L / n)` up to `ceil((i + 1) * L / n)`. `n` may exceed `L`.
///
/// Planning fails if the input's rank does not match the sizes, or if a size or a pooled length is 0.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AdaptivePool<R> {
    sizes: PerAxis,
    channels_last: bool,
    reduction: R,
}

impl<R: Default> AdaptivePool<R> {
    /// This many windows on each pooled axis, with channels first.
    pub fn new(sizes: impl AsRef<[usize]>) -> Self {
        Self { sizes: per_axis(sizes.as_ref()), channels_last: false, reduction: R::default() }
    }
}

impl<R> AdaptivePool<R> {
    /// Takes the last axis as the channels, and pools the axes between it and the batch.
    #[must_use]
    pub fn channels_last(self, channels_last: bool) -> Self {
        Self { channels_last, ..self }
    }

    /// The output's length on each pooled axis.
    pub fn sizes(&self) -> &[usize] {
        &self.sizes
    }

    /// The first pooled axis: 1 with channels last, and else 2.
    pub fn first_axis(&self) -> usize {
        if self.channels_last { 1 } else { 2 }
    }

    fn axes(&self) -> impl Iterator<Item = (usize, usize)> {
        (self.first_axis()..).zip(self.sizes.iter().copied())
    }
}

impl AdaptiveAvgPool {
    /// Chooses how the mean is rounded when the output is an integer.
    #[must_use]
    pub fn rounding(mut self, rounding: Rounding) -> Self {
        self.reduction.rounding = rounding;
        self
    }

    /// How the mean is rounded when the output is an integer.
    pub fn rounding_mode(&self) -> Rounding {
        self.reduction.rounding
    }
}

impl AdaptiveMaxPool {
    /// Adds a second output, of `i64`, which says where in the input each maximum is.
    #[must_use]
    pub fn indices(mut self, order: IndexOrder) -> Self {
        self.reduction.indices = Some(order);
        self
    }

    /// How the indices are numbered, if they are an output.
    pub fn index_order(&self) -> Option<IndexOrder> {
        self.reduction.indices
    }
}

forward_operator!(AdaptiveAvgPool, Signature::linear("AdaptiveAvgPool"));
forward_operator!(AdaptiveMaxPool, max_signature("AdaptiveMaxPool"));

/// What some of `count` windows cover of a length.
fn cover(windows: Range<usize>, count: usize, len: usize) -> Range<usize> {
    let [start, end] = [windows.start, windows.end].map(|window| window as u128 * len as u128);
    (start / count as u128) as usize..end.div_ceil(count as u128) as usize
}

impl<R: Reduction> Rules for AdaptivePool<R>
where
    Self: Declared + Builtin,
{
    fn infer(&self, inputs: Specs<'_>, each: EachShape<'_>) -> Result<()> {
        let [input] = inputs.exactly("input")?;
        check_pooled_axes(self.sizes.len(), input.shape())?;
        let mut shape = Dims::from_slice(input.shape());
        for (axis, size) in self.axes() {
            ensure!(size > 0, Argument, "axis {axis}: the size is 0, expected at least 1");
            ensure!(
                shape[axis] > 0,
                Shape,
                "axis {axis}: the input is empty, so no window has an element"
            );
            shape[axis] = size;
        }
        (0..self.reduction.outputs()).try_for_each(|_| each(&shape))
    }

    fn fields(
        &self,
        inputs: Specs<'_>,
        _: usize,
        region: &Region,
        each: EachField<'_>,
    ) -> Result<()> {
        let (shape, mut field) = (inputs.get(0).shape(), region.clone());
        for (axis, size) in self.axes() {
            field.set_range(axis, cover(region.range(axis), size, shape[axis]));
        }
        each(field);
        Ok(())
    }

    fn largest_field(&self, inputs: Specs<'_>, _: usize, size: &[usize]) -> Result<Dims> {
        let (shape, mut field) = (inputs.get(0).shape(), Dims::from_slice(size));
        for (axis, count) in self.axes() {
            // Away from the start, both ends may cut an element.
            field[axis] = shape[axis].min(cover(0..size[axis], count, shape[axis]).end + 1);
        }
        Ok(field)
    }

    fn outputs_per_tile(&self) -> usize {
        self.reduction.outputs()
    }

    fn key_rank(&self, rank: usize) -> usize {
        rank - 2
    }
}
