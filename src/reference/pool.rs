//! AvgPool and MaxPool.

use alloc::vec::Vec;

use super::values::{Sum, try_each_index, working};
use super::{Gradients, Reference, Values};
use crate::error::Result;
use crate::ops::{AvgPool, IndexOrder, MaxPool, Rounding, Window};
use crate::tensor::{Dims, Scalar};

/// The taps of one output element's window.
struct Taps {
    /// For each axis of the tensor, the input indices that the window meets.
    inside: Vec<Vec<usize>>,
    /// How many taps lie on the input or its padding.
    padded: i128,
}

impl Taps {
    fn new(windows: &[Window], output: &[usize]) -> Self {
        let mut taps = Self { inside: output.iter().map(|&i| Vec::from([i])).collect(), padded: 1 };
        for window in windows {
            let start = output[window.axis] as i128 * window.stride as i128 - window.before as i128;
            let (len, dilation) = (window.input_len as i128, window.dilation as i128);
            // Counted, not walked: a window can have billions of taps in the padding.
            let taps_below = |end: i128| {
                ((end - start + dilation - 1) / dilation).clamp(0, window.kernel as i128)
            };
            let inside = taps_below(0)..taps_below(len);
            taps.inside[window.axis] =
                inside.map(|tap| (start + tap * dilation) as usize).collect();
            taps.padded *= taps_below(len + window.after as i128);
        }
        taps
    }

    fn divisor(&self, pool: &AvgPool) -> i128 {
        let inside = self.inside.iter().map(|indices| indices.len() as i128).product();
        if pool.counts_padding() { self.padded } else { inside }.max(1)
    }

    /// Visits the index of each input element in the window, in row-major order.
    fn visit(&self, mut visit: impl FnMut(&[usize]) -> Result<()>) -> Result<()> {
        try_each_index(&self.inside.iter().map(Vec::len).collect::<Dims>(), |tap| {
            visit(
                &tap.iter().zip(&self.inside).map(|(&tap, indices)| indices[tap]).collect::<Dims>(),
            )
        })
    }

    /// The first maximum and its index, if the window meets the input.
    fn maximum(&self, read: impl Fn(&[usize]) -> Result<Scalar>) -> Result<Option<(Scalar, Dims)>> {
        let mut best: Option<(Scalar, Dims)> = None;
        self.visit(|index| {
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

fn rounded_quotient(sum: i128, divisor: i128, rounding: Rounding) -> i128 {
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

impl Reference for AvgPool {
    fn forward(&self, values: &mut Values<'_>) -> Result<()> {
        let (windows, dtype) = (self.windows(&values.inputs.shapes()[0])?, values.dtype());
        values.define(0, |inputs, index| {
            let taps = Taps::new(&windows, index);
            let (mut float_sum, mut integer_sum) = (Sum::default(), 0);
            taps.visit(|tap| {
                let value = inputs.read(0, tap)?;
                if dtype.is_float() {
                    float_sum.add(working(value, dtype));
                } else {
                    integer_sum += value.to_integer();
                }
                Ok(())
            })?;
            let divisor = taps.divisor(self);
            Ok(if dtype.is_float() {
                (float_sum.total() / divisor as f64).into()
            } else {
                Scalar::wrapped(dtype, rounded_quotient(integer_sum, divisor, self.rounding_mode()))
            })
        })
    }

    fn backward(&self, gradients: &mut Gradients<'_>) -> Result<()> {
        let windows = self.windows(&gradients.sums.shapes[0])?;
        gradients.for_each(0, |_, sums, index, grad| {
            let taps = Taps::new(&windows, index);
            let share = grad / taps.divisor(self) as f64;
            taps.visit(|tap| {
                sums.add(0, tap, share);
                Ok(())
            })
        })
    }
}

impl Reference for MaxPool {
    fn forward(&self, values: &mut Values<'_>) -> Result<()> {
        let (shape, dtype) = (values.inputs.shapes()[0].clone(), values.inputs.dtype());
        let windows = self.windows(&shape)?;
        let lowest = if values.dtype().is_float() {
            f64::NEG_INFINITY.into()
        } else {
            Scalar::wrapped(dtype, dtype.integer_range().0)
        };
        values.define(0, |inputs, index| {
            let best = Taps::new(&windows, index).maximum(|tap| inputs.read(0, tap))?;
            Ok(best.map_or(lowest, |(value, _)| value))
        })?;
        let Some(order) = self.index_order() else { return Ok(()) };
        let mut axes: Dims = (0..shape.len()).collect();
        if order == IndexOrder::ColumnMajor {
            axes[windows[0].axis..][..windows.len()].reverse();
        }
        values.define(1, |inputs, index| {
            let best = Taps::new(&windows, index).maximum(|tap| inputs.read(0, tap))?;
            let flat =
                |tap: Dims| axes.iter().fold(0, |flat, &axis| flat * shape[axis] + tap[axis]);
            Ok(best.map_or(-1, |(_, tap)| flat(tap) as i64).into())
        })
    }

    fn backward(&self, gradients: &mut Gradients<'_>) -> Result<()> {
        let windows = self.windows(&gradients.sums.shapes[0])?;
        gradients.for_each(0, |inputs, sums, index, grad| {
            if let Some((_, tap)) =
                Taps::new(&windows, index).maximum(|tap| inputs[1].scalar(tap))?
            {
                sums.add(0, &tap, grad);
            }
            Ok(())
        })
    }
}
