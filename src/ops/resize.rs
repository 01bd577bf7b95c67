//! Resize.

use smallvec::SmallVec;

use super::operator::{EachField, EachShape, forward_operator};
use super::{Rules, Signature};
use crate::error::{Result, ensure};
use crate::kernels::window::resize::{Filter, Mapping, Weights};
use crate::tensor::{Count, Dims, Region, Specs, per_axis};

/// The most that a resized axis has, before or after.
const MAX_LEN: u64 = 1 << 40;

/// How [`Resize`] makes a value from those around its position.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Interpolation {
    /// Copies one.
    Nearest(Nearest),
    /// Weighs two on each axis.
    #[default]
    Linear,
    /// Weighs four on each axis, with this coefficient. With none it is -0.75, or -0.5 when antialiasing.
    Cubic(Option<f64>),
}

/// Which element is the nearest to a position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Nearest {
    /// The closest, and the lower of two.
    #[default]
    RoundPreferFloor,
    /// The closest, and the higher of two.
    RoundPreferCeil,
    /// The one at or below it.
    Floor,
    /// The one at or above it.
    Ceil,
}

/// Where output `i` lies in the input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Coordinates {
    /// At `(i + 0.5) / scale - 0.5`.
    #[default]
    HalfPixel,
    /// The same, but a single output is at 0.
    PytorchHalfPixel,
    /// At `i * (inputs - 1) / (outputs - 1)` whatever the scale, and a single output at 0.
    AlignCorners,
    /// At `i / scale`.
    Asymmetric,
}

#[derive(Clone, Debug, PartialEq)]
enum Target {
    Sizes(SmallVec<[usize; 3]>),
    Scales(SmallVec<[f64; 3]>),
}

/// Resamples 1 to 3 spatial axes: ONNX's Resize.
///
/// The input is `[batch, channels, spatial...]`, or `[batch, spatial..., channels]`. A `u8` result is within 1 of the
/// exact value, saturated, and a constant image stays constant. With the defaults, the results are those of Pillow,
/// PyTorch and OpenCV. A run needs [scratch memory](crate::Plan::scratch_bytes).
///
/// Planning fails if the input's rank does not match, if a spatial length is 0 or above 2^40 on either side, if the
/// greater length of each axis would make too large a tensor, or if a scale or the coefficient is not finite.
///
/// ```
/// use oplane::{Resize, Tensor, View};
///
/// let x = View::new(&[56u8, 0, 0, 0], [1, 1, 4])?;
/// let y: Tensor<u8> = oplane::resize(x, &Resize::new([2]).antialias(true))?;
/// assert_eq!(y.as_slice(), [24, 0]);
/// # Ok::<(), oplane::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Resize {
    target: Target,
    interpolation: Interpolation,
    coordinates: Coordinates,
    antialias: bool,
    exclude_outside: Option<bool>,
    channels_last: bool,
}

impl Resize {
    /// To these lengths, linearly and with channels first. Positions are exact ratios of integers.
    pub fn new(sizes: impl AsRef<[usize]>) -> Self {
        let (target, (interpolation, coordinates)) =
            (Target::Sizes(per_axis(sizes.as_ref())), Default::default());
        Self {
            target,
            interpolation,
            coordinates,
            antialias: false,
            exclude_outside: None,
            channels_last: false,
        }
    }

    /// To the lengths `floor(length * scale)`. The scale itself gives the positions, and not the ratio of the lengths.
    pub fn by(scales: impl AsRef<[f64]>) -> Self {
        Self { target: Target::Scales(per_axis(scales.as_ref())), ..Self::new([]) }
    }

    /// Chooses how values are made.
    #[must_use]
    pub fn interpolation(self, interpolation: Interpolation) -> Self {
        Self { interpolation, ..self }
    }

    /// Chooses where the outputs lie.
    #[must_use]
    pub fn coordinates(self, coordinates: Coordinates) -> Self {
        Self { coordinates, ..self }
    }

    /// Stretches linear and cubic weights on an axis that shrinks, so that every input counts.
    #[must_use]
    pub fn antialias(self, antialias: bool) -> Self {
        Self { antialias, ..self }
    }

    /// Shares the weight of what lies outside the input among the rest, and does not give it to the edge. The default is
    /// to do so when antialiasing.
    #[must_use]
    pub fn exclude_outside(self, exclude_outside: bool) -> Self {
        Self { exclude_outside: Some(exclude_outside), ..self }
    }

    /// Takes the last axis as the channels, and resizes the axes between it and the batch.
    #[must_use]
    pub fn channels_last(self, channels_last: bool) -> Self {
        Self { channels_last, ..self }
    }

    /// The first resized axis: 1 with channels last, and else 2.
    pub fn first_axis(&self) -> usize {
        if self.channels_last { 1 } else { 2 }
    }

    /// The scales, unless it was given sizes.
    pub fn scales(&self) -> Option<&[f64]> {
        if let Target::Scales(scales) = &self.target { Some(scales) } else { None }
    }

    /// How values are made. A cubic one has its coefficient.
    pub fn interpolation_mode(&self) -> Interpolation {
        match self.interpolation {
            Interpolation::Cubic(None) => {
                Interpolation::Cubic(Some(if self.antialias { -0.5 } else { -0.75 }))
            }
            given => given,
        }
    }

    /// Where the outputs lie.
    pub fn coordinate_mode(&self) -> Coordinates {
        self.coordinates
    }

    /// Whether the weights are stretched on an axis that shrinks.
    pub fn antialiases(&self) -> bool {
        self.antialias && !matches!(self.interpolation, Interpolation::Nearest(_))
    }

    /// Whether what lies outside the input has no weight.
    pub fn excludes_outside(&self) -> bool {
        self.exclude_outside.unwrap_or(self.antialias)
    }

    /// The filter of each spatial axis.
    pub(crate) fn resolve(&self, shape: &[usize]) -> Result<SmallVec<[Filter; 3]>> {
        let count = match &self.target {
            Target::Sizes(sizes) => sizes.len(),
            Target::Scales(scales) => scales.len(),
        };
        ensure!(
            (1..=3).contains(&count),
            Argument,
            "found {} spatial axes, expected 1 to 3",
            Count(count)
        );
        ensure!(
            shape.len() == count + 2,
            Shape,
            "the input has rank {}, expected {}",
            shape.len(),
            count + 2
        );
        let axes = (self.first_axis()..).take(count).enumerate();
        axes.map(|(number, axis)| {
            self.filter(number, shape[axis])
                .map_err(|error| error.within(format_args!("axis {axis}")))
        })
        .collect()
    }

    fn filter(&self, number: usize, sources: usize) -> Result<Filter> {
        let (outputs, scale) = match &self.target {
            Target::Sizes(sizes) => (sizes[number], sizes[number] as f64 / sources as f64),
            Target::Scales(scales) => ((sources as f64 * scales[number]) as usize, scales[number]),
        };
        ensure!(
            (1..=MAX_LEN).contains(&(sources as u64)),
            Shape,
            "the input has length {sources}, expected 1 to 2^40"
        );
        ensure!(
            (1..=MAX_LEN).contains(&(outputs as u64)),
            Argument,
            "the output would have length {outputs}, expected 1 to 2^40"
        );
        let (from, to) = (sources as i128, outputs as i128);
        let mapping = match (self.coordinates, &self.target) {
            (Coordinates::PytorchHalfPixel | Coordinates::AlignCorners, _) if outputs == 1 => {
                Mapping::Ratio { times: 0, plus: 0, over: 1 }
            }
            (Coordinates::AlignCorners, _) => {
                Mapping::Ratio { times: from - 1, plus: 0, over: to - 1 }
            }
            (Coordinates::Asymmetric, Target::Sizes(_)) => {
                Mapping::Ratio { times: from, plus: 0, over: to }
            }
            (_, Target::Sizes(_)) => {
                Mapping::Ratio { times: 2 * from, plus: from - to, over: 2 * to }
            }
            (Coordinates::Asymmetric, _) => Mapping::Scaled { shift: 0.0, scale },
            (_, _) => Mapping::Scaled { shift: 0.5, scale },
        };
        let weights = match self.interpolation_mode() {
            Interpolation::Nearest(Nearest::RoundPreferFloor) => {
                Weights::Nearest { limit: 0.5, is_inclusive: false }
            }
            Interpolation::Nearest(Nearest::RoundPreferCeil) => {
                Weights::Nearest { limit: 0.5, is_inclusive: true }
            }
            Interpolation::Nearest(Nearest::Floor) => {
                Weights::Nearest { limit: 1.0, is_inclusive: false }
            }
            Interpolation::Nearest(Nearest::Ceil) => {
                Weights::Nearest { limit: 0.0, is_inclusive: false }
            }
            Interpolation::Linear => Weights::Linear,
            Interpolation::Cubic(coefficient) => {
                let coefficient = coefficient.unwrap_or_default();
                ensure!(
                    coefficient.is_finite(),
                    Argument,
                    "the cubic coefficient is {coefficient}, expected a finite one"
                );
                Weights::Cubic(coefficient)
            }
        };
        let stretch = if self.antialiases() { scale.recip().max(1.0) } else { 1.0 };
        Ok(Filter {
            sources,
            outputs,
            mapping,
            weights,
            stretch,
            excludes_outside: self.excludes_outside(),
        })
    }
}

forward_operator!(Resize, Signature::linear("Resize"));

impl Rules for Resize {
    fn infer(&self, inputs: Specs<'_>, each: EachShape<'_>) -> Result<()> {
        let [input] = inputs.exactly("input")?;
        let mut shape = Dims::from(input.shape());
        (self.first_axis()..)
            .zip(self.resolve(input.shape())?)
            .for_each(|(axis, filter)| shape[axis] = filter.outputs);
        // What lies between two passes has some lengths of each.
        let greater = shape.iter().zip(input.shape()).map(|(output, input)| *output.max(input));
        ensure!(
            greater.fold(size_of::<f64>(), usize::saturating_mul) <= isize::MAX as usize,
            Shape,
            "resizing {:?} to {shape:?} is too large",
            input.shape()
        );
        each(&shape)
    }

    fn fields(
        &self,
        inputs: Specs<'_>,
        _: usize,
        region: &Region,
        each: EachField<'_>,
    ) -> Result<()> {
        let mut field = region.clone();
        for (axis, filter) in (self.first_axis()..).zip(self.resolve(inputs.get(0).shape())?) {
            field.set_range(axis, filter.field(region.range(axis)));
        }
        each(field);
        Ok(())
    }

    fn largest_field(&self, inputs: Specs<'_>, _: usize, size: &[usize]) -> Result<Dims> {
        let mut field = Dims::from_slice(size);
        for (axis, filter) in (self.first_axis()..).zip(self.resolve(inputs.get(0).shape())?) {
            field[axis] = filter.longest_field(size[axis]);
        }
        Ok(field)
    }
}
