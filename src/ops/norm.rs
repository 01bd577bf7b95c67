//! Layer, RMS and group normalisation.

use alloc::vec::Vec;

use super::axes::{Axes, AxisSet};
use super::operator::{EachField, EachShape, check_shape, forward_operator};
use super::{Rules, Saved, Signature, broadcast};
use crate::error::{Result, ensure};
use crate::tensor::{MAX_RANK, Region, Spec, Specs};

/// What follows the division by a row's spread.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Scaling {
    pub(crate) epsilon: f64,
    has_weight: bool,
    has_bias: bool,
}

impl Scaling {
    const DEFAULT: Self = Self { epsilon: 1e-5, has_weight: false, has_bias: false };

    /// The number of the input that is the weight.
    pub(crate) fn weight(self) -> Option<usize> {
        self.has_weight.then_some(1)
    }

    pub(crate) fn bias(self) -> Option<usize> {
        self.has_bias.then_some(1 + usize::from(self.has_weight))
    }

    /// The first input.
    fn check(self, inputs: Specs<'_>) -> Result<&Spec> {
        let (found, expected) =
            (inputs.len(), 1 + usize::from(self.has_weight) + usize::from(self.has_bias));
        ensure!(found == expected, Argument, "found {found} inputs, expected {expected}");
        ensure!(self.epsilon >= 0.0, Argument, "epsilon is {}, expected at least 0", self.epsilon);
        Ok(inputs.get(0))
    }
}

/// `(x - mean) / sqrt(variance + epsilon) * weight + bias`, with the mean and the variance over some axes.
///
/// The inputs are `x`, and then the weight and the bias if it has them. Those broadcast to `x`, so channels first
/// need no transposition. A row far from zero keeps its accuracy. It runs in place.
///
/// ```
/// use oplane::{LayerNorm, Tensor, View};
///
/// let (x, weight) = (View::new(&[30000.0f32, 30002.0], [1, 2])?, View::new(&[2.0f32, 3.0], [2])?);
/// let y: Tensor<f32> = oplane::layer_norm(x, Some(weight), None, &LayerNorm::new([-1]).epsilon(0.0))?;
/// assert_eq!(y.as_slice(), [-2.0, 3.0]);
/// # Ok::<(), oplane::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct LayerNorm {
    axes: Axes,
    pub(crate) scaling: Scaling,
}

/// `x / sqrt(mean(x * x) + epsilon) * weight + bias`, with the mean over some axes. The rest is as for [`LayerNorm`].
#[derive(Clone, Debug, PartialEq)]
pub struct RmsNorm {
    axes: Axes,
    pub(crate) scaling: Scaling,
}

/// [`LayerNorm`] over each group of channels of each sample, with all its positions.
///
/// The input is `[batch, channels, ...]` or `[batch, ..., channels]`. A weight or a bias has the shape `[channels]`.
/// Planning fails unless the groups divide the channels.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupNorm {
    groups: usize,
    channels_last: bool,
    pub(crate) scaling: Scaling,
}

macro_rules! norms {
    ($($op:ident),+) => {$(
        impl $op {
            /// Sets what is added under the root. The default is 1e-5.
            #[must_use]
            pub fn epsilon(mut self, epsilon: f64) -> Self {
                self.scaling.epsilon = epsilon;
                self
            }

            /// Says whether the inputs have a weight, and whether they have a bias. The default is neither.
            #[must_use]
            pub fn affine(mut self, has_weight: bool, has_bias: bool) -> Self {
                self.scaling = Scaling { has_weight, has_bias, ..self.scaling };
                self
            }

            /// What is added under the root.
            pub fn epsilon_value(&self) -> f64 {
                self.scaling.epsilon
            }

            /// Whether the inputs have a weight, and whether they have a bias.
            pub fn is_affine(&self) -> (bool, bool) {
                (self.scaling.has_weight, self.scaling.has_bias)
            }
        }

        forward_operator!($op, Signature::linear(stringify!($op)).variadic().in_place().gradient(Saved::Inputs));
    )+};
}

norms!(LayerNorm, RmsNorm, GroupNorm);

macro_rules! over_axes {
    ($($op:ident),+) => {$(
        impl $op {
            /// Over these axes.
            pub fn new(axes: impl AsRef<[isize]>) -> Self {
                Self { axes: Axes::new(axes.as_ref()), scaling: Scaling::DEFAULT }
            }

            /// The normalised axes of an input of this rank, in order.
            ///
            /// # Errors
            /// If one is out of range, or repeated.
            pub fn axes(&self, rank: usize) -> Result<Vec<usize>> {
                self.axis_set(rank).map(AxisSet::to_vec)
            }

            pub(crate) fn axis_set(&self, rank: usize) -> Result<AxisSet> {
                self.axes.resolve(rank)
            }
        }

        impl Rules for $op {
            fn infer(&self, inputs: Specs<'_>, each: EachShape<'_>) -> Result<()> {
                infer(&self.axes, self.scaling, inputs, each)
            }

            fn fields(&self, inputs: Specs<'_>, _: usize, region: &Region, each: EachField<'_>) -> Result<()> {
                self.axis_set(inputs.get(0).rank())?.widen(inputs.get(0).shape(), region, each);
                broadcast::fields(inputs.skip(1), region, each);
                Ok(())
            }

            fn uncut_axes(&self) -> Option<u64> {
                None
            }
        }
    )+};
}

over_axes!(LayerNorm, RmsNorm);

fn infer(axes: &Axes, scaling: Scaling, inputs: Specs<'_>, each: EachShape<'_>) -> Result<()> {
    let shape = scaling.check(inputs)?.shape();
    axes.resolve(shape.len())?;
    for (input, own) in inputs.iter().map(Spec::shape).enumerate() {
        ensure!(
            broadcast::fits(own, shape),
            Shape,
            "input {input} has shape {own:?}, which does not broadcast to {shape:?}"
        );
    }
    each(shape)
}

impl GroupNorm {
    /// This many groups, with channels first.
    pub fn new(groups: usize) -> Self {
        Self { groups, channels_last: false, scaling: Scaling::DEFAULT }
    }

    /// Takes the last axis as the channels.
    #[must_use]
    pub fn channels_last(self, channels_last: bool) -> Self {
        Self { channels_last, ..self }
    }

    /// The number of groups.
    pub fn groups(&self) -> usize {
        self.groups
    }

    /// The channels' axis, in an input of this rank.
    pub fn channel_axis(&self, rank: usize) -> usize {
        if self.channels_last { rank.saturating_sub(1) } else { 1 }
    }
}

impl Rules for GroupNorm {
    fn infer(&self, inputs: Specs<'_>, each: EachShape<'_>) -> Result<()> {
        let (shape, groups) = (self.scaling.check(inputs)?.shape(), self.groups);
        // The groups take an axis of their own.
        ensure!(
            (2..MAX_RANK).contains(&shape.len()),
            Shape,
            "the input has rank {}, expected 2 to {}",
            shape.len(),
            MAX_RANK - 1
        );
        let channels = shape[self.channel_axis(shape.len())];
        ensure!(
            groups > 0 && channels % groups == 0,
            Argument,
            "{groups} groups do not divide {channels} channels"
        );
        (1..inputs.len())
            .try_for_each(|input| check_shape(inputs.get(input), &[channels], "input", input))?;
        each(shape)
    }

    fn fields(
        &self,
        inputs: Specs<'_>,
        _: usize,
        region: &Region,
        each: EachField<'_>,
    ) -> Result<()> {
        let (shape, axis) = (inputs.get(0).shape(), self.channel_axis(inputs.get(0).rank()));
        let (mut field, channels, group) =
            (Region::whole(shape), region.range(axis), shape[axis] / self.groups);
        field.set_range(0, region.range(0));
        field.set_range(axis, channels.start / group * group..channels.end.next_multiple_of(group));
        each(field);
        (1..inputs.len()).for_each(|_| each(core::iter::once(channels.clone()).collect()));
        Ok(())
    }

    fn uncut_axes(&self) -> Option<u64> {
        None
    }
}
