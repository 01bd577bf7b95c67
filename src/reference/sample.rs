//! Gather and Resize.

use alloc::vec::Vec;

use libm::{ceil, floor, rint};

use super::rows::{read_row, sum};
use super::values::try_each_index;
use super::{Gradients, Reference, Values};
use crate::error::Result;
use crate::memory::try_collect;
use crate::ops::{Coordinates, Forward, Gather, Interpolation, Nearest, Resize, wild_index};
use crate::tensor::{DType, Dims, Region, Scalar};

/// The place on an axis of length `len` that an index names.
fn named(index: Scalar, place: &[usize], len: usize) -> Result<usize> {
    let from_start = index.to_integer() + if index.to_integer() < 0 { len as i128 } else { 0 };
    usize::try_from(from_start)
        .ok()
        .filter(|&found| found < len)
        .ok_or_else(|| wild_index(index.to_integer() as i64, place, len))
}

/// The element of a table of `shape` that the output's `index` is a copy of.
fn picked(
    shape: &[usize],
    axis: usize,
    index: &[usize],
    read: impl Fn(&[usize]) -> Result<Scalar>,
) -> Result<Dims> {
    let end = index.len() + axis + 1 - shape.len();
    let place = named(read(&index[axis..end])?, &index[axis..end], shape[axis])?;
    Ok(index[..axis].iter().chain([&place]).chain(&index[end..]).copied().collect())
}

impl Reference for Gather {
    fn forward(&self, values: &mut Values<'_>) -> Result<()> {
        let shape = values.inputs.shapes()[0].clone();
        let axis = self.axis(shape.len())?;
        read_row(&values.inputs.field(1), |place| {
            named(values.inputs.read(1, place)?, place, shape[axis]).map(drop)
        })?;
        values.define(0, |inputs, index| {
            inputs.read(0, &picked(&shape, axis, index, |place| inputs.read(1, place))?)
        })
    }

    fn backward(&self, gradients: &mut Gradients<'_>) -> Result<()> {
        let (shape, indices) = (gradients.sums.shapes[0].clone(), gradients.inputs[2].clone());
        let axis = self.axis(shape.len())?;
        try_each_index(indices.shape(), |place| {
            named(indices.scalar(place)?, place, shape[axis]).map(drop)
        })?;
        gradients.for_each(0, |_, sums, index, grad| {
            picked(&shape, axis, index, |place| indices.scalar(place))
                .map(|source| sums.add(0, &source, grad))
        })
    }
}

impl Resize {
    /// Where an output lies on the input's axis, as a whole and a fraction.
    fn position(
        &self,
        output: usize,
        [sources, outputs]: [usize; 2],
        scale: Option<f64>,
    ) -> (i64, f64) {
        let (i, from, to) = (output as i128, sources as i128, outputs as i128);
        let exact = |over: i128, under: i128| {
            (over.div_euclid(under) as i64, over.rem_euclid(under) as f64 / under as f64)
        };
        let rounded = |position: f64| (floor(position) as i64, position - floor(position));
        match (self.coordinate_mode(), scale) {
            (Coordinates::PytorchHalfPixel | Coordinates::AlignCorners, _) if outputs == 1 => {
                (0, 0.0)
            }
            (Coordinates::AlignCorners, _) => exact(i * (from - 1), to - 1),
            (Coordinates::Asymmetric, None) => exact(i * from, to),
            (Coordinates::Asymmetric, Some(scale)) => rounded(i as f64 / scale),
            (_, None) => exact((2 * i + 1) * from - to, 2 * to),
            (_, Some(scale)) => rounded((i as f64 + 0.5) / scale - 0.5),
        }
    }

    /// The sources of an output on one axis, with their weights.
    fn taps(
        &self,
        output: usize,
        lens: [usize; 2],
        scale: Option<f64>,
    ) -> Result<Vec<(usize, f64)>> {
        let ((whole, fraction), last) = (self.position(output, lens, scale), lens[0] as i64 - 1);
        let shrink = if self.antialiases() {
            scale.unwrap_or(lens[1] as f64 / lens[0] as f64).min(1.0)
        } else {
            1.0
        };
        let weight = |offset: i64| match (
            self.interpolation_mode(),
            (offset as f64 - fraction).abs() * shrink,
        ) {
            (Interpolation::Nearest(Nearest::Floor), _) => (offset == 0).into(),
            (Interpolation::Nearest(Nearest::Ceil), _) => {
                (offset == i64::from(fraction > 0.0)).into()
            }
            (Interpolation::Nearest(Nearest::RoundPreferCeil), _) => {
                (offset == i64::from(fraction >= 0.5)).into()
            }
            (Interpolation::Nearest(_), _) => (offset == i64::from(fraction > 0.5)).into(),
            (Interpolation::Cubic(Some(a)), x @ ..1.0) => {
                (a + 2.0) * x * x * x - (a + 3.0) * x * x + 1.0
            }
            (Interpolation::Cubic(Some(a)), x @ ..2.0) => a * (x - 1.0) * (x - 2.0) * (x - 2.0),
            (_, x) => (1.0 - x).max(0.0),
        };
        let (reach, is_nearest) = (
            ceil(2.0 / shrink) as i64 + 1,
            matches!(self.interpolation_mode(), Interpolation::Nearest(_)),
        );
        let counts = |&offset: &i64| {
            weight(offset) != 0.0
                && (is_nearest
                    || !self.excludes_outside()
                    || (0..=last).contains(&(whole + offset)))
        };
        let total = sum((-reach..=reach).filter(counts).map(weight));
        try_collect(
            (-reach..=reach).filter(counts).map(|offset| {
                Ok(((whole + offset).clamp(0, last) as usize, weight(offset) / total))
            }),
        )
    }

    /// Each input element that an output is made of, with its weight.
    fn sources(&self, [input, output]: [&[usize]; 2], index: &[usize]) -> Result<Vec<(Dims, f64)>> {
        let axes = self.first_axis()..self.first_axis() + input.len() - 2;
        let taps = axes.clone().enumerate().map(|(number, axis)| {
            self.taps(
                index[axis],
                [input[axis], output[axis]],
                self.scales().map(|scales| scales[number]),
            )
        });
        let taps = try_collect(taps)?;
        read_row(&Region::whole(taps.iter().map(Vec::len).collect::<Dims>()), |chosen| {
            let (mut source, mut weight) = (Dims::from(index), 1.0);
            for ((axis, taps), &tap) in axes.clone().zip(&taps).zip(chosen) {
                (source[axis], weight) = (taps[tap].0, weight * taps[tap].1);
            }
            Ok((source, weight))
        })
    }
}

impl Reference for Resize {
    fn forward(&self, values: &mut Values<'_>) -> Result<()> {
        let (shape, dtype) = (values.inputs.shapes()[0].clone(), values.dtype());
        let resized = self.output_shapes(&[&shape])?.remove(0);
        values.define(0, |inputs, index| {
            let sources = self.sources([&shape, &resized], index)?;
            if let Interpolation::Nearest(_) = self.interpolation_mode() {
                return inputs.read(0, &sources[0].0);
            }
            // Rounding may leave a weight next to nothing on an element that the field does not have.
            let terms = sources
                .iter()
                .filter(|(source, _)| inputs.has(0, source))
                .map(|(source, weight)| Ok(inputs.read(0, source)?.to_f64() * weight));
            let total = sum(try_collect(terms)?);
            Ok(if dtype == DType::U8 { (rint(total) as u8).into() } else { total.into() })
        })
    }

    fn backward(&self, gradients: &mut Gradients<'_>) -> Result<()> {
        let shape = gradients.sums.shapes[0].clone();
        gradients.for_each(0, |inputs, sums, index, grad| {
            self.sources([&shape, inputs[0].shape()], index)?
                .iter()
                .for_each(|(source, weight)| sums.add(0, source, grad * weight));
            Ok(())
        })
    }
}
