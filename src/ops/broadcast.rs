//! NumPy's broadcasting.

use super::operator::{EachField, EachShape};
use crate::error::{Result, ensure};
use crate::tensor::{Dims, Region, Specs};

/// Whether `shape` broadcasts to `target`.
#[inline]
pub(super) fn fits(shape: &[usize], target: &[usize]) -> bool {
    shape.len() <= target.len()
        && shape.iter().rev().zip(target.iter().rev()).all(|(len, to)| len == to || *len == 1)
}

/// The shape that the inputs broadcast to. They must number `count`.
#[inline]
pub(super) fn infer(inputs: Specs<'_>, count: usize, each: EachShape<'_>) -> Result<()> {
    ensure!(inputs.len() == count, Argument, "found {} inputs, expected {count}", inputs.len());
    let mut largest = inputs.get(0).shape();
    for shape in (1..count).map(|input| inputs.get(input).shape()) {
        if !fits(shape, largest) {
            if !fits(largest, shape) {
                return each(&combine(inputs)?);
            }
            largest = shape;
        }
    }
    each(largest)
}

fn combine(inputs: Specs<'_>) -> Result<Dims> {
    let mut shape = Dims::from_elem(1, inputs.iter().map(|input| input.rank()).max().unwrap_or(0));
    let mut sources = Dims::from_elem(0, shape.len());
    for (input, own) in inputs.iter().map(|input| input.shape()).enumerate() {
        for (axis, &len) in
            (shape.len() - own.len()..shape.len()).zip(own).rev().filter(|(_, len)| **len != 1)
        {
            ensure!(
                shape[axis] == len || shape[axis] == 1,
                Shape,
                "shapes {:?} and {own:?} do not broadcast: they disagree on output axis {axis}",
                inputs.get(sources[axis]).shape()
            );
            (shape[axis], sources[axis]) = (len, input);
        }
    }
    Ok(shape)
}

/// The box of each input that stands at `region` of the broadcast shape.
pub(crate) fn fields(inputs: Specs<'_>, region: &Region, each: EachField<'_>) {
    for input in inputs.iter() {
        let axes = (region.size().len() - input.rank()..).zip(input.shape());
        each(axes.map(|(axis, &len)| if len == 1 { 0..1 } else { region.range(axis) }).collect());
    }
}

/// The size of the field in an input of `shape`, for any box of `size`.
pub(crate) fn largest_field(shape: &[usize], size: &[usize]) -> Dims {
    shape.iter().zip(&size[size.len() - shape.len()..]).map(|(&len, &most)| len.min(most)).collect()
}
