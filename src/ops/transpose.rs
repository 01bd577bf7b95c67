//! Transpose.

use super::Rules;
use super::Signature;
use super::operator::{EachField, EachShape, forward_operator};
use crate::error::Result;
use crate::tensor::{Dims, Region, Specs, per_axis, resolve_permutation};

/// Reorders the axes: axis `i` of the output is axis `perm[i]` of the input.
///
/// The backward pass applies the inverse. Planning fails if `perm` repeats or misses an axis, or
/// names one that is out of range.
///
/// ```
/// use oplane::{Tensor, View};
///
/// let pixels = View::new(&[1u8, 2, 3, 4, 5, 6], [1, 2, 3])?;
/// let planes: Tensor<f32> = oplane::transpose(pixels, [2, 0, 1])?;
/// assert_eq!(planes.as_slice(), [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
/// # Ok::<(), oplane::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Transpose {
    perm: Option<Dims<isize>>,
}

impl Transpose {
    /// Applies `perm`, in which a negative axis counts from the end.
    #[inline]
    pub fn new(perm: impl AsRef<[isize]>) -> Self {
        Self { perm: Some(per_axis(perm.as_ref())) }
    }

    /// Reverses the axes, whatever the rank.
    pub fn reversed() -> Self {
        Self::default()
    }

    /// The input axis behind each output axis, for tensors of the given rank.
    ///
    /// # Errors
    /// If the permutation does not suit the rank.
    pub fn permutation(&self, rank: usize) -> Result<alloc::vec::Vec<usize>> {
        crate::tensor::check_rank(rank)?;
        Ok(self.resolve(rank)?.into_vec())
    }

    #[inline(always)]
    pub(crate) fn resolve(&self, rank: usize) -> Result<Dims> {
        match &self.perm {
            Some(perm) => resolve_permutation(perm, rank),
            None => Ok((0..rank).rev().collect()),
        }
    }
}

forward_operator!(Transpose, Signature::linear("Transpose"));

impl Rules for Transpose {
    #[inline]
    fn infer(&self, inputs: Specs<'_>, each: EachShape<'_>) -> Result<()> {
        let [input] = inputs.exactly("input")?;
        let mut shape = self.resolve(input.rank())?;
        shape.iter_mut().for_each(|axis| *axis = input.shape()[*axis]);
        each(&shape)
    }

    fn fields(&self, _: Specs<'_>, _: usize, region: &Region, each: EachField<'_>) -> Result<()> {
        let mut field = region.clone();
        for (axis, source) in self.resolve(region.size().len())?.into_iter().enumerate() {
            field.set_range(source, region.range(axis));
        }
        each(field);
        Ok(())
    }

    fn largest_field(&self, _: Specs<'_>, _: usize, size: &[usize]) -> Result<Dims> {
        let mut field = Dims::from_slice(size);
        for (source, &len) in self.resolve(size.len())?.into_iter().zip(size) {
            field[source] = len;
        }
        Ok(field)
    }
}
