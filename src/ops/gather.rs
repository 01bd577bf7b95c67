//! Gather.

use super::operator::{EachField, EachShape, forward_operator};
use super::{Role, Rules, Saved, Signature};
use crate::error::{Error, Result, error};
use crate::tensor::{Dims, Region, Specs, check_rank, resolve_axis};

/// The slices of a table that indices name along an axis: ONNX's Gather, and NumPy's `take`.
///
/// The inputs are the table and the `i32` or `i64` indices, whose axes take the place of that one in the output. A
/// negative index counts from the end. One that is out of range is an error when the plan runs, with nothing written.
///
/// The backward pass adds up the gradients of repeated indices, and needs [scratch memory](crate::Plan::scratch_bytes).
/// It reads no value of the table.
///
/// ```
/// use oplane::View;
///
/// let table = View::new(&[0.0f32, 0.1, 1.0, 1.1, 2.0, 2.1], [3, 2])?;
/// let rows = oplane::gather(table, View::new(&[-1i64, 0], [2])?, 0)?;
/// assert_eq!(rows.as_slice(), [2.0, 2.1, 0.0, 0.1]);
/// # Ok::<(), oplane::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Gather {
    axis: isize,
}

impl Gather {
    /// Along this axis of the table.
    pub fn new(axis: isize) -> Self {
        Self { axis }
    }

    /// The axis, in a table of this rank.
    ///
    /// # Errors
    /// If it is out of range.
    pub fn axis(&self, rank: usize) -> Result<usize> {
        resolve_axis(self.axis, rank)
    }
}

forward_operator!(
    Gather,
    Signature::new("Gather", &[Role::Data, Role::Indices], &[Role::Data]).gradient(Saved::Inputs)
);

/// The error for an index that an axis of length `len` does not have.
pub(crate) fn wild_index(index: i64, place: &[usize], len: usize) -> Error {
    error!(Argument, "the index at {place:?} is {index}, which is out of range for length {len}")
}

impl Rules for Gather {
    fn infer(&self, inputs: Specs<'_>, each: EachShape<'_>) -> Result<()> {
        let [table, indices] = inputs.exactly("input")?.map(|input| input.shape());
        let axis = self.axis(table.len())?;
        check_rank(table.len() - 1 + indices.len())?;
        each(
            &table[..axis]
                .iter()
                .chain(indices)
                .chain(&table[axis + 1..])
                .copied()
                .collect::<Dims>(),
        )
    }

    fn fields(
        &self,
        inputs: Specs<'_>,
        _: usize,
        region: &Region,
        each: EachField<'_>,
    ) -> Result<()> {
        let (table, axis) = (inputs.get(0).shape(), self.axis(inputs.get(0).rank())?);
        let (end, range) = (axis + inputs.get(1).rank(), |axis| region.range(axis));
        each(
            (0..axis)
                .map(range)
                .chain(core::iter::once(0..table[axis]))
                .chain((end..region.size().len()).map(range))
                .collect(),
        );
        each((axis..end).map(range).collect());
        Ok(())
    }

    fn uncut_axes(&self) -> Option<u64> {
        None
    }
}
