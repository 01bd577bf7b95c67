//! Concat.

use super::Rules;
use super::Signature;
use super::operator::{EachField, EachShape, forward_operator};
use crate::error::{Result, ensure, error};
use crate::tensor::{Dims, Region, Specs, resolve_axis};

/// Joins one or more inputs along an axis.
///
/// The backward pass splits the gradient. Planning fails if the inputs differ in dtype, in rank or
/// on any other axis, even where one is empty.
///
/// ```
/// use oplane::{Tensor, View};
///
/// let (left, right) = (View::new(&[1, 2, 4, 5], [2, 2])?, View::new(&[3, 6], [2, 1])?);
/// let joined: Tensor<i32> = oplane::concat(&[left, right], -1)?;
/// assert_eq!(joined.as_slice(), [1, 2, 3, 4, 5, 6]);
/// # Ok::<(), oplane::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Concat {
    axis: isize,
}

impl Concat {
    /// Joins along `axis`, which counts from the end if it is negative.
    pub fn new(axis: isize) -> Self {
        Self { axis }
    }

    /// The joined axis, for tensors of the given rank.
    ///
    /// # Errors
    /// If the axis is out of range.
    pub fn axis(&self, rank: usize) -> Result<usize> {
        resolve_axis(self.axis, rank)
    }
}

forward_operator!(Concat, Signature::linear("Concat").variadic());

impl Rules for Concat {
    fn infer(&self, inputs: Specs<'_>, each: EachShape<'_>) -> Result<()> {
        ensure!(inputs.len() > 0, Argument, "found no inputs, expected at least one");
        let first = inputs.get(0).shape();
        let (joined, mut shape) = (self.axis(first.len())?, Dims::from_slice(first));
        for (index, input) in inputs.iter().enumerate().skip(1) {
            let (found, rank) = (input.shape(), first.len());
            ensure!(
                found.len() == rank,
                Shape,
                "input {index} has shape {found:?}, expected rank {rank} to join on axis {joined}"
            );
            for axis in (0..rank).filter(|&axis| axis != joined) {
                let (len, expected) = (found[axis], first[axis]);
                ensure!(
                    len == expected,
                    Shape,
                    "input {index} has length {len} on axis {axis}, expected {expected} as in input 0"
                );
            }
            shape[joined] = shape[joined]
                .checked_add(found[joined])
                .ok_or_else(|| error!(Shape, "the joined length of axis {joined} overflows"))?;
        }
        each(&shape)
    }

    fn fields(
        &self,
        inputs: Specs<'_>,
        _: usize,
        region: &Region,
        each: EachField<'_>,
    ) -> Result<()> {
        let axis = self.axis(region.size().len())?;
        let (wanted, mut start) = (region.range(axis), 0);
        for input in inputs.iter() {
            let len = input.shape()[axis];
            let inside = |index: usize| index.saturating_sub(start).min(len);
            let mut field = region.try_clone()?;
            field.set_range(axis, inside(wanted.start)..inside(wanted.end));
            each(field);
            start += len;
        }
        Ok(())
    }

    fn largest_field(&self, inputs: Specs<'_>, input: usize, size: &[usize]) -> Result<Dims> {
        Ok(inputs.get(input).shape().iter().zip(size).map(|(&a, &b)| a.min(b)).collect())
    }

    fn copied_box(&self, inputs: Specs<'_>, input: usize) -> Result<Option<Region>> {
        let shape = inputs.get(input).shape();
        let (axis, mut copied) = (self.axis(shape.len())?, Region::whole(shape));
        let start: usize = inputs.iter().take(input).map(|before| before.shape()[axis]).sum();
        copied.set_range(axis, start..start + shape[axis]);
        Ok(Some(copied))
    }
}
