//! Cast.

use super::Rules;
use super::Signature;
use super::operator::{EachField, EachShape, forward_operator};
use crate::error::Result;
use crate::tensor::{Dims, Region, Specs};

/// Converts each element to the output's dtype, which may be any.
///
/// | To | Result |
/// |---|---|
/// | a float | the nearest, with ties to even, after one rounding |
/// | an integer, from a float | toward zero, saturating, and 0 for NaN |
/// | an integer, from an integer | the low bits |
/// | `bool` | whether it is not zero, so NaN is `true` |
///
/// With one dtype on both sides it copies the bits, which makes any view contiguous. Planning fails
/// if the shapes differ.
///
/// ```
/// let y: oplane::Tensor<f32> = oplane::cast(oplane::View::new(&[1u8, 255], [2])?)?;
/// assert_eq!(y.as_slice(), [1.0, 255.0]);
/// # Ok::<(), oplane::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cast;

forward_operator!(Cast, Signature::linear("Cast"));

impl Rules for Cast {
    fn infer(&self, inputs: Specs<'_>, each: EachShape<'_>) -> Result<()> {
        let [input] = inputs.exactly("input")?;
        each(input.shape())
    }

    fn fields(&self, _: Specs<'_>, _: usize, region: &Region, each: EachField<'_>) -> Result<()> {
        each(region.clone());
        Ok(())
    }

    fn largest_field(&self, _: Specs<'_>, _: usize, size: &[usize]) -> Result<Dims> {
        Ok(size.into())
    }
}
