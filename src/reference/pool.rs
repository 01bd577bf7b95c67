//! The poolings.

use alloc::boxed::Box;

use super::values::{Sum, try_each_index, working};
use super::{Gradients, Reference, Values};
use crate::error::Result;
use crate::ops::{
    AdaptiveAvgPool, AdaptiveMaxPool, AdaptivePool, AvgPool, IndexOrder, MaxPool, Pool, Rounding,
    Window, stray_index,
};
use crate::tensor::{Dims, Scalar};

/// Evenly spaced indices on one axis.
#[derive(Clone, Copy)]
struct Indices {
    first: usize,
    step: usize,
    count: usize,
}

/// The output's own index on each axis.
fn own_indices(output: &[usize]) -> Dims<Indices> {
    output.iter().map(|&first| Indices { first, step: 1, count: 1 }).collect()
}

/// The taps of one output element's window.
struct Taps {
    /// For each axis of the tensor, the input indices that the window meets.
    inside: Dims<Indices>,
    /// What a mean divides by.
    divisor: i128,
}

impl Taps {
    fn counting_inside(inside: Dims<Indices>) -> Self {
        let count: i128 = inside.iter().map(|indices| indices.count as i128).product();
        Self { inside, divisor: count.max(1) }
    }

    fn sliding(windows: &[Window], output: &[usize], counts_padding: bool) -> Self {
        let (mut inside, mut padded) = (own_indices(output), 1);
        for window in windows {
            let start = output[window.axis] as i128 * window.stride as i128 - window.before as i128;
            let (len, dilation) = (window.input_len as i128, window.dilation as i128);
            // Counted, not walked: a window can have billions of taps in the padding.
            let taps_below = |end: i128| {
                ((end - start + dilation - 1) / dilation).clamp(0, window.kernel as i128)
            };
            let taps = taps_below(0)..taps_below(len);
            inside[window.axis] = Indices {
                first: (start + taps.start * dilation) as usize,
                step: window.dilation,
                count: (taps.end - taps.start) as usize,
            };
            padded *= taps_below(len + window.after as i128);
        }
        if counts_padding {
            Self { inside, divisor: padded.max(1) }
        } else {
            Self::counting_inside(inside)
        }
    }

    /// Visits the index of each input element in the window, in row-major order.
    #[inline(never)]
    fn visit(&self, visit: &mut dyn FnMut(&[usize]) -> Result<()>) -> Result<()> {
        try_each_index(&self.inside.iter().map(|indices| indices.count).collect::<Dims>(), |tap| {
            visit(
                &tap.iter()
                    .zip(&self.inside)
                    .map(|(&tap, indices)| indices.first + tap * indices.step)
                    .collect::<Dims>(),
            )
        })
    }

    /// The first maximum and its index, if the window meets the input.
    fn maximum(&self, read: impl Fn(&[usize]) -> Result<Scalar>) -> Result<Option<(Scalar, Dims)>> {
        let mut best: Option<(Scalar, Dims)> = None;
        self.visit(&mut |index| {
            let value = read(index)?;
            if best.as_ref().is_none_or(|&(best, _)| beats(value, best)) {
                best = Some((value, index.into()));
            }
            Ok(())
        })?;
        Ok(best)
    }
}

fn beats(value: Scalar, best: Scalar) -> bool {
    if !value.dtype().is_float() {
        return value.to_integer() > best.to_integer();
    }
    let (value, best) = (value.to_f64(), best.to_f64());
    value > best || (value.is_nan() && !best.is_nan())
}

pub(super) fn rounded_quotient(sum: i128, divisor: i128, rounding: Rounding) -> i128 {
    let (floor, remainder) = (sum.div_euclid(divisor), sum.rem_euclid(divisor));
    let (above_half, tie) = (2 * remainder > divisor, 2 * remainder == divisor);
    let up = match rounding {
        Rounding::HalfAwayFromZero => above_half || (tie && sum > 0),
        Rounding::HalfToEven => above_half || (tie && floor % 2 != 0),
        Rounding::TowardZero => sum < 0 && remainder != 0,
        Rounding::Down => false,
    };
    floor + i128::from(up)
}

/// A pooling's first pooled axis, and the window of each output.
type Windows<'a> = (usize, Box<dyn Fn(&[usize]) -> Taps + 'a>);

fn sliding<R>(pool: &Pool<R>, shape: &[usize], counts_padding: bool) -> Result<Windows<'static>> {
    let windows = pool.windows(shape)?;
    Ok((windows[0].axis, Box::new(move |output| Taps::sliding(&windows, output, counts_padding))))
}

fn adaptive<'a, R>(pool: &'a AdaptivePool<R>, shape: &[usize]) -> Windows<'a> {
    let (shape, first) = (Dims::from(shape), pool.first_axis());
    let taps = move |output: &[usize]| {
        let mut inside = own_indices(output);
        for (axis, &count) in (first..).zip(pool.sizes()) {
            let [i, len, n] = [output[axis], shape[axis], count].map(|value| value as u128);
            let [first, end] =
                [i * len / n, ((i + 1) * len).div_ceil(n)].map(|index| index as usize);
            inside[axis] = Indices { first, step: 1, count: end - first };
        }
        Taps::counting_inside(inside)
    };
    (first, Box::new(taps))
}

fn mean(values: &mut Values<'_>, (_, window): Windows<'_>, rounding: Rounding) -> Result<()> {
    let dtype = values.dtype();
    values.define(0, |inputs, index| {
        let taps = window(index);
        let (mut float_sum, mut integer_sum) = (Sum::default(), 0);
        taps.visit(&mut |tap| {
            let value = inputs.read(0, tap)?;
            if dtype.is_float() {
                float_sum.add(working(value, dtype));
            } else {
                integer_sum += value.to_integer();
            }
            Ok(())
        })?;
        Ok(if dtype.is_float() {
            (float_sum.total() / taps.divisor as f64).into()
        } else {
            Scalar::wrapped(dtype, rounded_quotient(integer_sum, taps.divisor, rounding))
        })
    })
}

fn mean_gradient(gradients: &mut Gradients<'_>, (_, window): Windows<'_>) -> Result<()> {
    gradients.for_each(0, |_, sums, index, grad| {
        let taps = window(index);
        taps.visit(&mut |tap| {
            sums.add(0, tap, grad / taps.divisor as f64);
            Ok(())
        })
    })
}

/// The index that names an element of the input.
fn number(element: &[usize], shape: &[usize], first_axis: usize, order: Option<IndexOrder>) -> i64 {
    let mut axes: Dims = (0..shape.len()).collect();
    if order == Some(IndexOrder::ColumnMajor) {
        axes[first_axis..][..shape.len() - 2].reverse();
    }
    axes.iter().fold(0, |flat, &axis| flat * shape[axis] + element[axis]) as i64
}

fn max(
    values: &mut Values<'_>,
    (first_axis, window): Windows<'_>,
    order: Option<IndexOrder>,
) -> Result<()> {
    let (shape, dtype) = (values.inputs.shapes()[0].clone(), values.inputs.dtype());
    let lowest = if values.dtype().is_float() {
        f64::NEG_INFINITY.into()
    } else {
        Scalar::wrapped(dtype, dtype.integer_range().0)
    };
    values.define(0, |inputs, index| {
        let best = window(index).maximum(|tap| inputs.read(0, tap))?;
        Ok(best.map_or(lowest, |(value, _)| value))
    })?;
    if order.is_none() {
        return Ok(());
    }
    values.define(1, |inputs, index| {
        let best = window(index).maximum(|tap| inputs.read(0, tap))?;
        Ok(best.map_or(-1, |(_, tap)| number(&tap, &shape, first_axis, order)).into())
    })
}

fn max_gradient(
    gradients: &mut Gradients<'_>,
    (first_axis, window): Windows<'_>,
    order: Option<IndexOrder>,
) -> Result<()> {
    let shape = gradients.sums.shapes[0].clone();
    gradients.for_each(0, |inputs, sums, index, grad| {
        let mut winner = None;
        if inputs[1].dtype().is_float() {
            winner = window(index).maximum(|tap| inputs[1].scalar(tap))?.map(|(_, tap)| tap);
        } else if let saved = inputs[1].scalar(index)?.to_integer() as i64
            && saved != -1
        {
            window(index).visit(&mut |tap| {
                winner = winner.take().or_else(|| {
                    (number(tap, &shape, first_axis, order) == saved).then(|| tap.into())
                });
                Ok(())
            })?;
            winner.as_ref().ok_or_else(|| stray_index(saved, index))?;
        }
        winner.into_iter().for_each(|tap: Dims| sums.add(0, &tap, grad));
        Ok(())
    })
}

impl Reference for AvgPool {
    fn forward(&self, values: &mut Values<'_>) -> Result<()> {
        mean(
            values,
            sliding(self, &values.inputs.shapes()[0], self.counts_padding())?,
            self.rounding_mode(),
        )
    }

    fn backward(&self, gradients: &mut Gradients<'_>) -> Result<()> {
        mean_gradient(gradients, sliding(self, &gradients.sums.shapes[0], self.counts_padding())?)
    }
}

impl Reference for MaxPool {
    fn forward(&self, values: &mut Values<'_>) -> Result<()> {
        max(values, sliding(self, &values.inputs.shapes()[0], false)?, self.index_order())
    }

    fn backward(&self, gradients: &mut Gradients<'_>) -> Result<()> {
        max_gradient(
            gradients,
            sliding(self, &gradients.sums.shapes[0], false)?,
            self.index_order(),
        )
    }
}

impl Reference for AdaptiveAvgPool {
    fn forward(&self, values: &mut Values<'_>) -> Result<()> {
        mean(values, adaptive(self, &values.inputs.shapes()[0]), self.rounding_mode())
    }

    fn backward(&self, gradients: &mut Gradients<'_>) -> Result<()> {
        mean_gradient(gradients, adaptive(self, &gradients.sums.shapes[0]))
    }
}

impl Reference for AdaptiveMaxPool {
    fn forward(&self, values: &mut Values<'_>) -> Result<()> {
        max(values, adaptive(self, &values.inputs.shapes()[0]), self.index_order())
    }

    fn backward(&self, gradients: &mut Gradients<'_>) -> Result<()> {
        max_gradient(gradients, adaptive(self, &gradients.sums.shapes[0]), self.index_order())
    }
}
