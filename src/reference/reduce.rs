//! The reductions.

use alloc::vec::Vec;

use super::pool::rounded_quotient;
use super::rows::{read_row, row_at, sum};
use super::values::working;
use super::{Gradients, Reference, Values};
use crate::error::{Result, ensure};
use crate::ops::{ArgMax, ArgMin, ReduceMax, ReduceMean, ReduceMin, ReduceSum};
use crate::tensor::{DType, Dims, Region, Scalar};

/// The elements of the input that the output's `index` stands for.
fn row(shape: &[usize], axes: &[usize], index: &[usize]) -> Region {
    let mut whole = Dims::from(index);
    axes.iter().filter(|_| index.len() < shape.len()).for_each(|&axis| whole.insert(axis, 0));
    row_at(shape, axes, &whole)
}

/// Whether `a` comes strictly before `b` as a maximum, or as a minimum.
fn beats(a: Scalar, b: Scalar, is_least: bool) -> bool {
    let order = if a.dtype().is_float() {
        a.to_f64().partial_cmp(&b.to_f64())
    } else {
        Some(a.to_integer().cmp(&b.to_integer()))
    };
    order.map_or(!b.to_f64().is_nan(), |order| if is_least { order.is_lt() } else { order.is_gt() })
}

fn first_extreme(row: &[Scalar], is_least: bool) -> Option<usize> {
    (0..row.len())
        .reduce(|best, other| if beats(row[other], row[best], is_least) { other } else { best })
}

fn extreme(row: &[Scalar], dtype: DType, is_least: bool) -> Result<Scalar> {
    Ok(match (first_extreme(row, is_least), dtype.integer_range()) {
        (Some(place), _) => row[place],
        _ if dtype.is_float() => if is_least { f64::INFINITY } else { f64::NEG_INFINITY }.into(),
        (None, (least, greatest)) => {
            Scalar::wrapped(dtype, if is_least { greatest } else { least })
        }
    })
}

fn position(row: &[Scalar], is_least: bool) -> Result<Scalar> {
    Ok((first_extreme(row, is_least).unwrap_or(0) as i64).into())
}

fn real_sum(row: &[Scalar], dtype: DType) -> f64 {
    sum(row.iter().map(|&value| working(value, dtype)))
}

fn integer_sum(row: &[Scalar]) -> i128 {
    row.iter().map(|value| value.to_integer()).sum()
}

/// Whether each element is the extreme.
fn extremes(row: &[Scalar], is_least: bool) -> Vec<bool> {
    let best = first_extreme(row, is_least).unwrap_or(0);
    row.iter().map(|&value| !beats(row[best], value, is_least)).collect()
}

fn forward(
    values: &mut Values<'_>,
    axes: &[usize],
    result: &dyn Fn(&[Scalar], DType) -> Result<Scalar>,
) -> Result<()> {
    let dtype = values.dtype();
    values.define(0, |inputs, index| {
        result(
            &read_row(&row(&inputs.shapes()[0], axes, index), |index| inputs.read(0, index))?,
            dtype,
        )
    })
}

/// The gradient goes to the extremes if `is_least` is given, and otherwise to all. It may be shared among them.
fn backward(
    gradients: &mut Gradients<'_>,
    axes: &[usize],
    is_least: Option<bool>,
    is_shared: bool,
) -> Result<()> {
    let shape = gradients.sums.shapes[0].clone();
    gradients.for_each(0, |inputs, sums, index, grad| {
        let row = row(&shape, axes, index);
        let mut places = read_row(&row, |index| Ok(Dims::from(index)))?;
        if let Some(is_least) = is_least {
            let mut chosen =
                extremes(&read_row(&row, |index| inputs[1].scalar(index))?, is_least).into_iter();
            places.retain(|_| chosen.next() == Some(true));
        }
        places.iter().for_each(|place| {
            sums.add(0, place, if is_shared { grad / places.len() as f64 } else { grad })
        });
        Ok(())
    })
}

macro_rules! reductions {
    ($($op:ident: $is_least:expr, $is_shared:literal, |$self:ident, $row:ident, $dtype:pat_param| $result:expr;)+) => {$(
        impl Reference for $op {
            fn forward(&$self, values: &mut Values<'_>) -> Result<()> {
                forward(values, &$self.axes(values.inputs.shapes()[0].len())?, &|$row, $dtype| $result)
            }

            fn backward(&self, gradients: &mut Gradients<'_>) -> Result<()> {
                backward(gradients, &self.axes(gradients.sums.shapes[0].len())?, $is_least, $is_shared)
            }
        }
    )+};
}

reductions! {
    ReduceSum: None, false, |self, row, dtype| Ok(if dtype.is_float() { real_sum(row, dtype).into() } else { Scalar::wrapped(dtype, integer_sum(row)) });
    ReduceMean: None, true, |self, row, dtype| {
        ensure!(dtype.is_float() || !row.is_empty(), Shape, "a reduced axis is empty, and integers have no NaN");
        Ok(match dtype.is_float() {
            true => (real_sum(row, dtype) / row.len() as f64).into(),
            false => Scalar::wrapped(dtype, rounded_quotient(integer_sum(row), row.len() as _, self.rounding_mode())),
        })
    };
    ReduceMax: Some(false), true, |self, row, dtype| extreme(row, dtype, false);
    ReduceMin: Some(true), true, |self, row, dtype| extreme(row, dtype, true);
    ArgMax: None, false, |self, row, _| position(row, false);
    ArgMin: None, false, |self, row, _| position(row, true);
}
