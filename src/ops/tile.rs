//! One box of an operator's output.

use alloc::{sync::Arc, vec::Vec};

use super::operator::{check_shape, specs_of};
use super::{Definition, Erase, Forward, Operator, OperatorId, Pass, Rules};
use crate::error::{Result, ensure};
use crate::tensor::{Region, Spec, Specs};

/// Computes one box of an operator's output from only its receptive fields.
///
/// It is planned and run like any operator. Its inputs have the sizes of [`Tile::fields`], and its
/// output has the size of the box. A [`MaxPool`](super::MaxPool) with indices writes that box of
/// both outputs, and the indices refer to the whole input.
///
/// ```
/// use oplane::{Context, Pad, PadMode, Region, Tensor, Tile, View};
///
/// let x = View::new(&[1.0f32, 2.0, 3.0, 4.0], [4])?;
/// let pad = Pad::new([(2, 2)]).mode(PadMode::Reflect);
/// let tile = Tile::new(pad, &[x.shape()], 0, Region::new([5], [3])?)?;
/// let field = x.region(&tile.fields()[0])?;
/// let mut y = Tensor::<f32>::zeros([3])?;
/// Context::new().run(&tile, &[field.into()], &mut [y.view_mut().into()])?;
/// assert_eq!(y.as_slice(), [4.0, 3.0, 2.0]);
/// # Ok::<(), oplane::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tile<O> {
    op: O,
    placement: Arc<Placement>,
}

/// Where a tile lies in the whole computation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Placement {
    /// The whole inputs. Only their shapes mean anything.
    pub(crate) inputs: Vec<Spec>,
    pub(crate) fields: Vec<Region>,
    pub(crate) output: usize,
    pub(crate) region: Region,
}

impl<O: Forward> Tile<O> {
    /// The box `region` of output number `output`, when `op` is applied to inputs of these shapes.
    ///
    /// # Errors
    /// As [`Forward::receptive_fields`].
    pub fn new(op: O, inputs: &[&[usize]], output: usize, region: Region) -> Result<Self> {
        let fields = op.receptive_fields(inputs, output, &region)?;
        let placement = Placement { inputs: specs_of(inputs)?, fields, output, region };
        Ok(Self { op, placement: Arc::new(placement) })
    }

    /// The operator that the tile is part of.
    pub fn operator(&self) -> &O {
        &self.op
    }

    /// The shape of each whole input.
    pub fn input_shapes(&self) -> impl Iterator<Item = &[usize]> {
        self.placement.inputs.iter().map(Spec::shape)
    }

    /// The box of each whole input that the tile reads.
    pub fn fields(&self) -> &[Region] {
        &self.placement.fields
    }

    /// Which output the box belongs to.
    pub fn output(&self) -> usize {
        self.placement.output
    }

    /// The box of the whole output that the tile writes.
    pub fn region(&self) -> &Region {
        &self.placement.region
    }
}

impl<O: Forward> Operator for Tile<O> {
    const NAME: &'static str = O::NAME;
    const PASS: Pass = Pass::Tile;
}

impl<O: Forward> Definition for Tile<O> {
    fn id(&self) -> OperatorId {
        OperatorId { pass: Pass::Tile, ..self.op.id() }
    }

    fn check(&self, inputs: Specs<'_>, outputs: Specs<'_>) -> Result<()> {
        let (found, expected) = (inputs.len(), self.fields().len());
        ensure!(found == expected, Argument, "found {found} inputs, expected {expected}");
        let (found, expected) = (outputs.len(), self.rules().outputs_per_tile());
        ensure!(found == expected, Argument, "found {found} outputs, expected {expected}");
        for (index, (input, field)) in inputs.iter().zip(self.fields()).enumerate() {
            check_shape(input, field.size(), "input", index)?;
        }
        for (index, output) in outputs.iter().enumerate() {
            check_shape(output, self.region().size(), "output", index)?;
        }
        self.op.signature().check_dtypes(inputs, outputs)?;
        self.rules().check_result_dtype(outputs.get(0).dtype())
    }

    fn rules(&self) -> &dyn Rules {
        self.op.rules()
    }

    fn placement(&self) -> Option<&Arc<Placement>> {
        Some(&self.placement)
    }
}

impl<O: Forward> Erase for Tile<O> {
    fn erase(&self) -> Arc<dyn Definition> {
        Arc::new(self.clone())
    }

    fn recover(op: &dyn Definition) -> Option<Self> {
        Some(Self { op: O::recover(op)?, placement: op.placement()?.clone() })
    }
}
