//! The backward pass of any operator.

use super::operator::{check_one_dtype, check_shape};
use super::{Binary, Definition, Forward, Operator, OperatorId, Pass, Rules};
use crate::error::{Result, ensure};
use crate::tensor::{DType, Spec, Specs};

/// The backward pass of an operator, planned and run like any other.
///
/// Its inputs are the gradient of each forward output. For the [`Binary`] operators and
/// the max poolings they are the one gradient followed by the forward inputs. Its outputs
/// are the gradient of each forward input, and have those inputs' shapes. They are overwritten,
/// zeros included, unless the run [accumulates](crate::RunOptions::accumulate).
///
/// All tensors have one float dtype, except that [`Cast`](super::Cast) converts its gradient back.
///
/// A max pooling may be given the `i64` indices of its forward pass in place of its input, in the
/// operator's [order](super::MaxPool::indices) or else row-major. An index of -1 sends nothing. Any
/// other outside its own window is an error when the plan runs, with nothing written.
///
/// ```
/// use oplane::{Backward, Context, Mul, Operand, Tensor, View};
///
/// let (a, b) = (View::new(&[1.0f32, 2.0], [2, 1])?, View::new(&[10.0f32, 20.0, 30.0], [3])?);
/// let grad = View::new(&[1.0f32; 6], [2, 3])?;
/// let mut db = Tensor::<f32>::zeros([3])?;
/// let op = Backward::new(Mul).only(Operand::Right);
/// Context::new().run(&op, &[grad.into(), a.into(), b.into()], &mut [db.view_mut().into()])?;
/// assert_eq!(db.as_slice(), [3.0, 3.0, 3.0]);
/// # Ok::<(), oplane::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Backward<O> {
    forward: O,
    only: Option<Operand>,
}

/// One side of a [`Binary`] operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    /// The first input.
    Left,
    /// The second input.
    Right,
}

impl<O: Forward> Backward<O> {
    /// The backward pass of `forward`, with every gradient.
    pub fn new(forward: O) -> Self {
        Self { forward, only: None }
    }

    /// The operator that is differentiated.
    pub fn forward(&self) -> &O {
        &self.forward
    }
}

impl<O: Binary> Backward<O> {
    /// Skips the other operand's gradient, which leaves one output.
    #[must_use]
    pub fn only(self, operand: Operand) -> Self {
        Self { only: Some(operand), ..self }
    }

    /// Whether the gradient of `operand` is an output.
    pub fn computes(&self, operand: Operand) -> bool {
        self.only.is_none_or(|only| only == operand)
    }
}

impl<O: Forward> Operator for Backward<O> {
    const NAME: &'static str = O::NAME;
    const PASS: Pass = Pass::Backward;
}

impl<O: Forward> Definition for Backward<O> {
    fn id(&self) -> OperatorId {
        OperatorId::of::<Self>()
    }

    fn check(&self, inputs: Specs<'_>, outputs: Specs<'_>) -> Result<()> {
        check_one_dtype(outputs, "output")?;
        let is_saved =
            |indices: &Spec| indices.dtype() == DType::I64 && inputs.get(0).dtype().is_float();
        if self.forward.backward_takes_indices() && inputs.len() == 2 && is_saved(inputs.get(1)) {
            let (found, [grad, indices]) = (outputs.len(), [0, 1].map(|input| inputs.get(input)));
            ensure!(found == 1, Argument, "found {found} outputs, expected 1");
            return self.forward.infer(outputs, &mut |shape| {
                check_shape(grad, shape, "gradient", 0)
                    .and_then(|()| check_shape(indices, shape, "input", 1))
            });
        }
        check_one_dtype(inputs, "input")?;
        if self.forward.backward_reads_inputs() {
            check_with_inputs(&self.forward, self.only_gradient(), inputs, outputs)
        } else {
            // The outputs have the forward inputs' shapes, and the other way round.
            self.forward.check_shapes(outputs, inputs, "gradient")
        }
    }

    fn rules(&self) -> &dyn Rules {
        &self.forward
    }

    fn only_gradient(&self) -> Option<usize> {
        self.only.map(|operand| operand as usize)
    }
}

fn check_with_inputs(
    forward: &dyn Rules,
    only: Option<usize>,
    inputs: Specs<'_>,
    outputs: Specs<'_>,
) -> Result<()> {
    ensure!(inputs.len() > 1, Argument, "expected the gradient, then the forward inputs");
    let (grad, operands): (&Spec, _) = (inputs.get(0), inputs.skip(1));
    forward.infer(operands, &mut |shape| check_shape(grad, shape, "gradient", 0))?;
    let (found, expected) = (outputs.len(), if only.is_some() { 1 } else { operands.len() });
    ensure!(found == expected, Argument, "found {found} outputs, expected {expected}");
    outputs.iter().enumerate().try_for_each(|(index, output)| {
        check_shape(output, operands.get(only.unwrap_or(index)).shape(), "output", index)
    })
}
