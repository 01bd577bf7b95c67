//! Split.

use alloc::{sync::Arc, vec::Vec};

use super::Rules;
use super::Signature;
use super::operator::{EachField, EachShape, forward_operator};
use crate::error::{Result, ensure};
use crate::memory::{exhausted, try_copy};
use crate::tensor::{Dims, Region, Specs, resolve_axis};

/// The most parts of an even split, which shape inference must list.
const MAX_EVEN_PARTS: usize = 1 << 20;

/// Cuts the input into consecutive parts along an axis: the inverse of [`Concat`](super::Concat).
///
/// The backward pass joins the gradients. Planning fails unless there is at least one part and the
/// sizes add up to the axis's length.
///
/// ```
/// use oplane::{Split, Tensor, View};
///
/// let x = View::new(&[1, 2, 3, 4, 5], [5])?;
/// let parts: Vec<Tensor<i32>> = oplane::split(x, &Split::even(0, 2))?;
/// assert_eq!((parts[0].as_slice(), parts[1].as_slice()), (&[1, 2, 3][..], &[4, 5][..]));
/// # Ok::<(), oplane::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Split {
    axis: isize,
    parts: Parts,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Parts {
    Sizes(Dims),
    /// More than a [`Dims`] keeps off the heap, which clones share.
    ManySizes(Arc<Vec<usize>>),
    /// This many sizes, for which there was no memory.
    Lost(usize),
    Even(usize),
}

impl Split {
    /// Parts of the given sizes along `axis`, which counts from the end if it is negative.
    pub fn new(axis: isize, sizes: impl AsRef<[usize]>) -> Self {
        let (sizes, few) = (sizes.as_ref(), Dims::<usize>::new().inline_size());
        let parts = match sizes.len() <= few {
            true => Parts::Sizes(sizes.into()),
            false => try_copy(sizes)
                .map_or(Parts::Lost(sizes.len()), |many| Parts::ManySizes(many.into())),
        };
        Self { axis, parts }
    }

    /// `count` parts (at most 2^20) of `ceil(length / count)` each, while the axis lasts.
    pub fn even(axis: isize, count: usize) -> Self {
        Self { axis, parts: Parts::Even(count) }
    }

    /// The axis that is cut, for tensors of the given rank.
    ///
    /// # Errors
    /// If the axis is out of range.
    pub fn axis(&self, rank: usize) -> Result<usize> {
        resolve_axis(self.axis, rank)
    }

    /// The size of each part of an axis of length `len`.
    fn sizes(&self, len: usize) -> Result<impl Iterator<Item = usize>> {
        let (listed, count): (Option<&[usize]>, _) = match self.parts {
            Parts::Sizes(ref sizes) => (Some(sizes), sizes.len()),
            Parts::ManySizes(ref sizes) => (Some(sizes), sizes.len()),
            Parts::Lost(count) => return Err(exhausted::<usize>(count)),
            Parts::Even(count) => (None, count),
        };
        if let Some(sizes) = listed {
            let total = sizes.iter().fold(0usize, |total, &size| total.saturating_add(size));
            ensure!(total == len, Shape, "the sizes add up to {total}, expected {len}");
        } else {
            ensure!(count <= MAX_EVEN_PARTS, Argument, "{count} parts, expected at most 2^20");
        }
        ensure!(count > 0, Argument, "there are no parts, expected at least one");
        let even = len.div_ceil(count);
        Ok((0..count).map(move |part| match listed {
            Some(sizes) => sizes[part],
            None => len.saturating_sub(part * even).min(even),
        }))
    }
}

forward_operator!(Split, Signature::linear("Split"));

impl Rules for Split {
    fn infer(&self, inputs: Specs<'_>, each: EachShape<'_>) -> Result<()> {
        let [input] = inputs.exactly("input")?;
        let (axis, mut shape) = (self.axis(input.rank())?, Dims::from_slice(input.shape()));
        self.sizes(shape[axis])?.try_for_each(|size| {
            shape[axis] = size;
            each(&shape)
        })
    }

    fn fields(
        &self,
        inputs: Specs<'_>,
        output: usize,
        region: &Region,
        each: EachField<'_>,
    ) -> Result<()> {
        let axis = self.axis(region.size().len())?;
        let start: usize = self.sizes(inputs.get(0).shape()[axis])?.take(output).sum();
        let (mut field, range) = (region.clone(), region.range(axis));
        field.set_range(axis, start + range.start..start + range.end);
        each(field);
        Ok(())
    }
}
