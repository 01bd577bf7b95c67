//! Softmax and the norms.

use alloc::vec::Vec;

use libm::{exp, log1p, sqrt};

use super::elementwise::broadcast;
use super::rows::{Known, read_row, row_at, sum};
use super::{Gradients, Reference, Values};
use crate::error::Result;
use crate::ops::{GroupNorm, LayerNorm, LogSoftmax, RmsNorm, Softmax};
use crate::tensor::{Dims, Region};

/// `result` is given an element less the greatest, and the sum of those differences' exponentials, less 1.
fn softmax(values: &mut Values<'_>, axis: usize, result: fn(f64, f64) -> f64) -> Result<()> {
    let known = Known::new();
    values.define(0, |inputs, index| {
        let (row, read) = (row_at(&inputs.shapes()[0], &[axis], index), |index: &[usize]| {
            Ok(inputs.read(0, index)?.to_f64())
        });
        let (greatest, excess) = known.of(&row, || {
            let row = read_row(&row, read)?;
            let greatest = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let first = row.iter().position(|x| x - greatest == 0.0);
            let others = row.iter().enumerate().filter(|&(place, _)| Some(place) != first);
            Ok((greatest, sum(others.map(|(_, x)| exp(x - greatest)))))
        })?;
        Ok(result(read(index)? - greatest, excess).into())
    })
}

/// `term` is summed over the row, and `result` is given the gradient, the output and that sum.
fn softmax_gradient(
    gradients: &mut Gradients<'_>,
    axis: usize,
    term: fn(f64, f64) -> f64,
    result: fn(f64, f64, f64) -> f64,
) -> Result<()> {
    let known = Known::new();
    gradients.for_each(0, |inputs, sums, index, grad| {
        let row = row_at(inputs[0].shape(), &[axis], index);
        let terms = || {
            read_row(&row, |index| {
                Ok(term(inputs[0].scalar(index)?.to_f64(), inputs[1].scalar(index)?.to_f64()))
            })
        };
        sums.add(
            0,
            index,
            result(grad, inputs[1].scalar(index)?.to_f64(), known.of(&row, || terms().map(sum))?),
        );
        Ok(())
    })
}

impl Reference for Softmax {
    fn forward(&self, values: &mut Values<'_>) -> Result<()> {
        softmax(values, self.axis(values.inputs.shapes()[0].len())?, |below, excess| {
            exp(below) / (1.0 + excess)
        })
    }

    fn backward(&self, gradients: &mut Gradients<'_>) -> Result<()> {
        softmax_gradient(
            gradients,
            self.axis(gradients.inputs[0].shape().len())?,
            |grad, y| grad * y,
            |grad, y, dot| y * (grad - dot),
        )
    }
}

impl Reference for LogSoftmax {
    fn forward(&self, values: &mut Values<'_>) -> Result<()> {
        softmax(values, self.axis(values.inputs.shapes()[0].len())?, |below, excess| {
            below - log1p(excess)
        })
    }

    fn backward(&self, gradients: &mut Gradients<'_>) -> Result<()> {
        softmax_gradient(
            gradients,
            self.axis(gradients.inputs[0].shape().len())?,
            |grad, _| grad,
            |grad, y, total| grad - exp(y) * total,
        )
    }
}

struct Norm {
    is_centred: bool,
    epsilon: f64,
    /// The numbers of the weight and the bias among the inputs.
    affine: [Option<usize>; 2],
    /// The axes on which a row is whole.
    axes: Vec<usize>,
    /// The channels' axis, and the number of groups.
    groups: Option<(usize, usize)>,
}

/// A row's first element, the mean's distance from that, and the divisor.
#[derive(Clone, Copy)]
struct Spread(f64, f64, f64);

impl Spread {
    fn normalized(self, x: f64) -> f64 {
        (x - self.0 - self.1) / self.2
    }
}

impl Norm {
    fn row(&self, shape: &[usize], index: &[usize]) -> Region {
        let mut row = row_at(shape, &self.axes, index);
        if let Some((axis, groups)) = self.groups {
            let channels = shape[axis] / groups;
            row.set_range(
                axis,
                index[axis] / channels * channels..(index[axis] / channels + 1) * channels,
            );
        }
        row
    }

    /// The element of a weight or a bias of `shape` that stands at `index`.
    fn place(&self, shape: &[usize], index: &[usize]) -> Dims {
        self.groups.map_or_else(|| broadcast(index, shape), |(axis, _)| index[axis..=axis].into())
    }

    fn spread(&self, row: &[f64]) -> Spread {
        let first = if self.is_centred { row[0] } else { 0.0 };
        let mean = if self.is_centred {
            sum(row.iter().map(|x| x - first)) / row.len() as f64
        } else {
            0.0
        };
        Spread(
            first,
            mean,
            sqrt(
                sum(row.iter().map(|x| (x - first - mean) * (x - first - mean))) / row.len() as f64
                    + self.epsilon,
            ),
        )
    }

    fn forward(&self, values: &mut Values<'_>) -> Result<()> {
        let known = Known::new();
        values.define(0, |inputs, index| {
            let (row, x) = (self.row(&inputs.shapes()[0], index), |index: &[usize]| {
                Ok(inputs.read(0, index)?.to_f64())
            });
            let spread = known.of(&row, || Ok(self.spread(&read_row(&row, x)?)))?;
            let read = |input: usize| {
                Ok(inputs.read(input, &self.place(&inputs.shapes()[input], index))?.to_f64())
            };
            Ok((spread.normalized(x(index)?) * self.affine[0].map_or(Ok(1.0), read)?
                + self.affine[1].map_or(Ok(-0.0), read)?)
            .into())
        })
    }

    fn backward(&self, gradients: &mut Gradients<'_>) -> Result<()> {
        let known = Known::new();
        gradients.for_each(0, |inputs, sums, index, grad| {
            let (row, x) = (self.row(inputs[1].shape(), index), |index: &[usize]| {
                Ok(inputs[1].scalar(index)?.to_f64())
            });
            let place =
                |input: usize, index: &[usize]| self.place(inputs[1 + input].shape(), index);
            let weighted = |index: &[usize]| {
                let weight = self.affine[0]
                    .map_or(Ok(1.0.into()), |input| inputs[1 + input].scalar(place(input, index)));
                Ok(inputs[0].scalar(index)?.to_f64() * weight?.to_f64())
            };
            let (spread, mean, along) = known.of(&row, || {
                let (xs, grads) = (read_row(&row, x)?, read_row(&row, weighted)?);
                let (spread, count) = (self.spread(&xs), xs.len() as f64);
                let along =
                    sum(grads.iter().zip(xs).map(|(grad, x)| grad * spread.normalized(x))) / count;
                Ok((spread, if self.is_centred { sum(grads) / count } else { 0.0 }, along))
            })?;
            let normal = spread.normalized(x(index)?);
            sums.add(0, index, (weighted(index)? - mean - normal * along) / spread.2);
            for (input, term) in self.affine.into_iter().zip([grad * normal, grad]) {
                input.into_iter().for_each(|input| sums.add(input, &place(input, index), term));
            }
            Ok(())
        })
    }
}

macro_rules! norms {
    ($($op:ident: $is_centred:literal, |$self:ident, $rank:ident| $axes:expr, $groups:expr;)+) => {$(
        impl $op {
            fn definition(&$self, $rank: usize) -> Result<Norm> {
                let (has_weight, has_bias) = $self.is_affine();
                let affine = [has_weight.then_some(1), has_bias.then_some(1 + usize::from(has_weight))];
                Ok(Norm { is_centred: $is_centred, epsilon: $self.epsilon_value(), affine, axes: $axes, groups: $groups })
            }
        }

        impl Reference for $op {
            fn forward(&self, values: &mut Values<'_>) -> Result<()> {
                self.definition(values.inputs.shapes()[0].len())?.forward(values)
            }

            fn backward(&self, gradients: &mut Gradients<'_>) -> Result<()> {
                self.definition(gradients.inputs[0].shape().len())?.backward(gradients)
            }
        }
    )+};
}

norms! {
    LayerNorm: true, |self, rank| self.axes(rank)?, None;
    RmsNorm: false, |self, rank| self.axes(rank)?, None;
    GroupNorm: true, |self, rank| (1..rank).collect(), Some((self.channel_axis(rank), self.groups()));
}
