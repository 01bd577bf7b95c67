//! The operators that only move elements: Cast, Transpose, Concat, Split and Pad.

use alloc::vec::Vec;

use super::{Gradients, Reference, Values};
use crate::error::Result;
use crate::memory::try_collect;
use crate::ops::{Cast, Concat, Definition, Pad, PadMode, Split, Transpose};
use crate::tensor::{DType, Dims, Scalar, Spec, Specs};

impl Reference for Cast {
    fn forward(&self, values: &mut Values<'_>) -> Result<()> {
        let dtype = values.dtype();
        values.define(0, |inputs, index| {
            let value = inputs.read(0, index)?;
            Ok(match dtype {
                _ if dtype == value.dtype() => value,
                DType::Bool => (value.to_f64() != 0.0).into(),
                _ if dtype.is_float() => value.to_float(dtype),
                _ if value.dtype().is_float() => {
                    let (least, greatest) = dtype.integer_range();
                    Scalar::wrapped(dtype, value.to_integer().clamp(least, greatest))
                }
                _ => Scalar::wrapped(dtype, value.to_integer()),
            })
        })
    }

    fn backward(&self, gradients: &mut Gradients<'_>) -> Result<()> {
        gradients.for_each(0, |_, sums, index, grad| {
            sums.add(0, index, grad);
            Ok(())
        })
    }
}

impl Reference for Transpose {
    fn forward(&self, values: &mut Values<'_>) -> Result<()> {
        let perm = self.permutation(values.inputs.shapes()[0].len())?;
        values.define(0, |inputs, index| inputs.read(0, &unpermute(index, &perm)))
    }

    fn backward(&self, gradients: &mut Gradients<'_>) -> Result<()> {
        let perm = self.permutation(gradients.sums.shapes[0].len())?;
        gradients.for_each(0, |_, sums, index, grad| {
            sums.add(0, &unpermute(index, &perm), grad);
            Ok(())
        })
    }
}

fn unpermute(index: &[usize], perm: &[usize]) -> Dims {
    let mut source = Dims::from(index);
    for (&i, &axis) in index.iter().zip(perm) {
        source[axis] = i;
    }
    source
}

/// Tensors laid end to end along an axis.
struct Parts {
    axis: usize,
    starts: Vec<usize>,
}

impl Parts {
    fn new(axis: usize, shapes: &[impl AsRef<[usize]>]) -> Result<Self> {
        let lens = shapes.iter().map(|shape| shape.as_ref()[axis]);
        let starts = lens.scan(0, |end, len| Some(Ok(core::mem::replace(end, *end + len))));
        Ok(Self { axis, starts: try_collect(starts)? })
    }

    fn of_split(split: &Split, input: &[usize]) -> Result<Self> {
        let shapes = split.rules().shapes(Specs::Planned(&[Spec::new(DType::U8, input)?]))?;
        Self::new(split.axis(input.len())?, &shapes)
    }

    /// The part that holds an element of the whole, and the element's index in it.
    fn locate(&self, index: &[usize]) -> (usize, Dims) {
        let part = self.starts.partition_point(|&start| start <= index[self.axis]) - 1;
        let mut inside = Dims::from(index);
        inside[self.axis] -= self.starts[part];
        (part, inside)
    }

    fn index_in_whole(&self, part: usize, index: &[usize]) -> Dims {
        let mut whole = Dims::from(index);
        whole[self.axis] += self.starts[part];
        whole
    }
}

impl Reference for Concat {
    fn forward(&self, values: &mut Values<'_>) -> Result<()> {
        let shapes = values.inputs.shapes();
        let parts = Parts::new(self.axis(shapes[0].len())?, shapes)?;
        values.define(0, |inputs, index| {
            let (part, inside) = parts.locate(index);
            inputs.read(part, &inside)
        })
    }

    fn backward(&self, gradients: &mut Gradients<'_>) -> Result<()> {
        let shapes = &gradients.sums.shapes;
        let parts = Parts::new(self.axis(shapes[0].len())?, shapes)?;
        gradients.for_each(0, |_, sums, index, grad| {
            let (part, inside) = parts.locate(index);
            sums.add(part, &inside, grad);
            Ok(())
        })
    }
}

impl Reference for Split {
    fn forward(&self, values: &mut Values<'_>) -> Result<()> {
        let parts = Parts::of_split(self, &values.inputs.shapes()[0])?;
        (0..values.outputs.len()).try_for_each(|output| {
            let part = values.first_output() + output;
            values
                .define(output, |inputs, index| inputs.read(0, &parts.index_in_whole(part, index)))
        })
    }

    fn backward(&self, gradients: &mut Gradients<'_>) -> Result<()> {
        let parts = Parts::of_split(self, &gradients.sums.shapes[0])?;
        (0..gradients.inputs.len()).try_for_each(|part| {
            gradients.for_each(part, |_, sums, index, grad| {
                sums.add(0, &parts.index_in_whole(part, index), grad);
                Ok(())
            })
        })
    }
}

impl Reference for Pad {
    fn forward(&self, values: &mut Values<'_>) -> Result<()> {
        let shape = values.inputs.shapes()[0].clone();
        let (amounts, dtype) = (self.amounts(shape.len())?, values.dtype());
        values.define(0, |inputs, index| {
            match pad_source(index, &shape, &amounts, self.pad_mode()) {
                Some(source) => inputs.read(0, &source),
                None => self.fill_value().cast(dtype),
            }
        })
    }

    fn backward(&self, gradients: &mut Gradients<'_>) -> Result<()> {
        let shape = gradients.sums.shapes[0].clone();
        let amounts = self.amounts(shape.len())?;
        gradients.for_each(0, |_, sums, index, grad| {
            if let Some(source) = pad_source(index, &shape, &amounts, self.pad_mode()) {
                sums.add(0, &source, grad);
            }
            Ok(())
        })
    }
}

/// The input element that the output's `index` copies, or `None` for the fill value.
fn pad_source(
    index: &[usize],
    shape: &[usize],
    amounts: &[(isize, isize)],
    mode: PadMode,
) -> Option<Dims> {
    let source = |((&index, &len), &(before, after)): ((&usize, &usize), &(isize, isize))| {
        let (len, before, after) = (len as i128, before as i128, after as i128);
        let cropped = (-before).max(0);
        let kept = len - cropped + after.min(0);
        let position = index as i128 - before.max(0);
        let inside = match mode {
            _ if (0..kept).contains(&position) => position,
            PadMode::Constant => return None,
            PadMode::Edge => position.clamp(0, kept - 1),
            PadMode::Wrap => position.rem_euclid(kept),
            PadMode::Reflect => {
                let phase = position.rem_euclid((2 * kept - 2).max(1));
                phase.min(2 * kept - 2 - phase)
            }
            PadMode::Symmetric => {
                let phase = position.rem_euclid(2 * kept);
                phase.min(2 * kept - 1 - phase)
            }
        };
        Some((cropped + inside) as usize)
    };
    index.iter().zip(shape).zip(amounts).map(source).collect()
}
