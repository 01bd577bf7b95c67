//! Pad.

use alloc::vec::Vec;

use super::Signature;
use super::operator::{EachField, EachShape, forward_operator};
use super::{PadAxis, Rules};
use crate::error::{Result, ensure};
use crate::tensor::{
    Count, DType, Dims, Region, Scalar, Spec, Specs, check_rank, per_axis, resolve_axis,
};

/// Adds elements before and after each axis, or crops it where an amount is negative.
///
/// Cropping comes first, and padding longer than what is left repeats. The backward pass sums the
/// gradient of every copy of an element.
///
/// Planning fails if there is not one pair of amounts per axis, if an output length is negative, if
/// a mode other than constant must pad an empty axis, or if an integer output cannot hold the fill
/// value.
///
/// ```
/// use oplane::{Pad, PadMode, Tensor, View};
///
/// let x = View::new(&[1, 2, 3, 4], [4])?;
/// let y: Tensor<i32> = oplane::pad(x, &Pad::new([(-1, 2)]).mode(PadMode::Reflect))?;
/// assert_eq!(y.as_slice(), [2, 3, 4, 3, 2]);
/// # Ok::<(), oplane::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pad {
    pads: Dims<(isize, isize)>,
    axes: Option<Dims<isize>>,
    mode: PadMode,
    value: Scalar,
}

/// Where [`Pad`] takes the new elements from. The examples pad `[1, 2, 3]` by 2 on both sides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PadMode {
    /// The fill value: `0 0 1 2 3 0 0`.
    #[default]
    Constant,
    /// The nearest element: `1 1 1 2 3 3 3`.
    Edge,
    /// A mirror on the end element: `3 2 1 2 3 2 1`.
    Reflect,
    /// A mirror just past the end element: `2 1 1 2 3 3 2`.
    Symmetric,
    /// The other end: `2 3 1 2 3 1 2`.
    Wrap,
}

impl Pad {
    /// Pads with zeros, by one `(before, after)` pair per axis.
    pub fn new(pads: impl AsRef<[(isize, isize)]>) -> Self {
        Self {
            pads: per_axis(pads.as_ref()),
            axes: None,
            mode: PadMode::Constant,
            value: 0u8.into(),
        }
    }

    /// Applies the pairs to these axes only. A negative axis counts from the end.
    #[must_use]
    pub fn axes(self, axes: impl AsRef<[isize]>) -> Self {
        Self { axes: Some(per_axis(axes.as_ref())), ..self }
    }

    /// Chooses where the new elements come from.
    #[must_use]
    pub fn mode(self, mode: PadMode) -> Self {
        Self { mode, ..self }
    }

    /// Sets the constant mode's fill value, which is [cast](Scalar::cast) to the output's dtype.
    #[must_use]
    pub fn value(self, value: impl Into<Scalar>) -> Self {
        Self { value: value.into(), ..self }
    }

    /// Where the new elements come from.
    pub fn pad_mode(&self) -> PadMode {
        self.mode
    }

    /// The fill value, as it was given.
    pub fn fill_value(&self) -> Scalar {
        self.value
    }

    /// The `(before, after)` amounts of every axis, for tensors of the given rank.
    ///
    /// # Errors
    /// If the pairs or the axes do not suit the rank.
    pub fn amounts(&self, rank: usize) -> Result<Vec<(isize, isize)>> {
        check_rank(rank)?;
        Ok(self.all_amounts(rank)?.into_vec())
    }

    fn all_amounts(&self, rank: usize) -> Result<Dims<(isize, isize)>> {
        let (found, expected) = (self.pads.len(), self.axes.as_ref().map_or(rank, Dims::len));
        ensure!(
            found == expected,
            Argument,
            "pads has {} pairs, expected {}",
            Count(found),
            Count(expected)
        );
        let Some(axes) = &self.axes else { return Ok(Dims::from_slice(&self.pads)) };
        let (mut amounts, mut seen) = (Dims::from_elem((0, 0), rank), 0u64);
        for (&axis, &pair) in axes.iter().zip(&self.pads) {
            let axis = resolve_axis(axis, rank)?;
            ensure!(seen >> axis & 1 == 0, Argument, "axes {axes:?} repeats axis {axis}");
            seen |= 1 << axis;
            amounts[axis] = pair;
        }
        Ok(amounts)
    }

    pub(crate) fn resolve(&self, shape: &[usize]) -> Result<Dims<PadAxis>> {
        let mut axes = Dims::new();
        for (axis, (&len, amounts)) in shape.iter().zip(self.all_amounts(shape.len())?).enumerate()
        {
            let resolved = PadAxis::new(len, amounts, self.mode);
            axes.push(resolved.map_err(|error| error.within(format_args!("axis {axis}")))?);
        }
        Ok(axes)
    }
}

forward_operator!(Pad, Signature::linear("Pad"));

impl Rules for Pad {
    fn infer(&self, inputs: Specs<'_>, each: EachShape<'_>) -> Result<()> {
        let [input] = inputs.exactly("input")?;
        each(&self.resolve(input.shape())?.iter().map(|axis| axis.padded).collect::<Dims>())
    }

    fn fields(
        &self,
        inputs: Specs<'_>,
        _: usize,
        region: &Region,
        each: EachField<'_>,
    ) -> Result<()> {
        let axes = self.resolve(inputs.get(0).shape())?;
        each(
            axes.iter().enumerate().map(|(index, axis)| axis.field(region.range(index))).collect(),
        );
        Ok(())
    }

    fn largest_field(&self, inputs: Specs<'_>, _: usize, size: &[usize]) -> Result<Dims> {
        let axes = self.resolve(inputs.get(0).shape())?;
        Ok(axes.iter().zip(size).map(|(axis, &outputs)| axis.longest_field(outputs)).collect())
    }

    fn copied_box(&self, inputs: Specs<'_>, _: usize) -> Result<Option<Region>> {
        Ok(Some(self.resolve(inputs.get(0).shape())?.iter().map(PadAxis::interior).collect()))
    }

    fn check_result_dtype(&self, dtype: DType) -> Result<()> {
        if self.mode == PadMode::Constant {
            self.value.cast(dtype).map_err(|error| error.within("value"))?;
        }
        Ok(())
    }

    fn protected(&self, input: &Spec, output: &Spec) -> usize {
        output.len().saturating_sub(input.len())
    }
}
