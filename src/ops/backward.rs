//! The backward pass of any operator.

use alloc::sync::Arc;

use super::elementwise::Binary;
use super::operator::check_shape;
use super::signature::{check_roles, role};
use super::{Definition, Erase, Forward, Operator, OperatorId, Pass, Role, Rules, Saved};
use crate::error::{Result, ensure, error};
use crate::tensor::{DType, Spec, Specs};
use crate::work::Wanted;

/// The backward pass of an operator, planned and run like any other.
///
/// Its inputs are the gradient of each forward output, and then what the operator's
/// [signature](Forward::signature) says is [`Saved`]: for the elementwise operators and the max
/// poolings, the forward inputs. Its outputs are the gradient of each forward input that is
/// [data](Role::Data), and have those inputs' shapes. They are overwritten, zeros included, unless
/// the run [accumulates](crate::RunOptions::accumulate).
///
/// All data have one float dtype, except that [`Cast`](super::Cast) converts its gradient back.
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
    wanted: Wanted,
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
        Self { forward, wanted: Wanted::ALL }
    }

    /// The operator that is differentiated.
    pub fn forward(&self) -> &O {
        &self.forward
    }

    /// Leaves only the gradients of these forward inputs as outputs, in the inputs' order.
    ///
    /// Planning fails unless the operator saves [its inputs](Saved::Inputs), and these are data
    /// among the first 63.
    #[must_use]
    pub fn with_respect_to(self, inputs: impl IntoIterator<Item = usize>) -> Self {
        Self { wanted: Wanted::only(inputs), ..self }
    }

    /// Whether the gradient of forward input number `input` is an output.
    pub fn has_gradient_of(&self, input: usize) -> bool {
        self.wanted.has(input) && self.forward.signature().input_role(input) == Role::Data
    }
}

impl<O: Binary> Backward<O> {
    /// Skips the other operand's gradient, which leaves one output.
    #[must_use]
    pub fn only(self, operand: Operand) -> Self {
        self.with_respect_to([operand as usize])
    }

    /// Whether the gradient of `operand` is an output.
    pub fn computes(&self, operand: Operand) -> bool {
        self.has_gradient_of(operand as usize)
    }
}

impl<O: Forward> Operator for Backward<O> {
    const NAME: &'static str = O::NAME;
    const PASS: Pass = Pass::Backward;
}

impl<O: Forward> Definition for Backward<O> {
    fn id(&self) -> OperatorId {
        OperatorId { pass: Pass::Backward, ..self.forward.id() }
    }

    fn check(&self, inputs: Specs<'_>, outputs: Specs<'_>) -> Result<()> {
        check(self.rules(), self.wanted, inputs, outputs)
    }

    fn rules(&self) -> &dyn Rules {
        self.forward.rules()
    }

    fn wanted(&self) -> Wanted {
        self.wanted
    }
}

impl<O: Forward> Erase for Backward<O> {
    fn erase(&self) -> Arc<dyn Definition> {
        Arc::new(self.clone())
    }

    fn recover(op: &dyn Definition) -> Option<Self> {
        Some(Self { forward: O::recover(op)?, wanted: op.wanted() })
    }
}

fn check(forward: &dyn Rules, wanted: Wanted, inputs: Specs<'_>, outputs: Specs<'_>) -> Result<()> {
    let signature = forward.declared();
    let saved =
        signature.saved().ok_or_else(|| error!(Argument, "the operator has no gradient"))?;
    let (gradients, can_skip) = (signature.gradients(), saved == Saved::Inputs);
    ensure!(can_skip || wanted == Wanted::ALL, Argument, "the operator can skip no gradient");
    let is_saved =
        |indices: &Spec| indices.dtype() == DType::I64 && inputs.get(0).dtype().is_float();
    let has_indices = signature.takes_indices && inputs.len() == 2 && is_saved(inputs.get(1));
    match saved {
        // The outputs have the forward inputs' shapes, and the other way round.
        Saved::Nothing => forward.check_shapes(outputs, inputs, "gradient")?,
        Saved::Inputs if has_indices => {
            let (found, [grad, indices]) = (outputs.len(), [0, 1].map(|input| inputs.get(input)));
            ensure!(found == 1, Argument, "found {found} outputs, expected 1");
            forward.infer(outputs, &mut |shape| {
                check_shape(grad, shape, "gradient", 0)
                    .and_then(|()| check_shape(indices, shape, "input", 1))
            })?;
        }
        Saved::Inputs => {
            ensure!(
                inputs.len() > gradients,
                Argument,
                "expected the gradient, then the forward inputs"
            );
            check_gradients(forward, inputs.skip(gradients), inputs)?;
            check_wanted(forward, wanted, inputs.skip(gradients), outputs)?;
        }
        Saved::Outputs => {
            ensure!(
                inputs.len() > gradients,
                Argument,
                "expected the gradient, then the forward outputs"
            );
            forward.check_shapes(outputs, inputs.skip(gradients), "saved output")?;
            check_gradients(forward, outputs, inputs)?;
        }
    }
    let input_role = |input: usize| match (saved, input.checked_sub(gradients)) {
        (Saved::Nothing, _) | (_, None) => Role::Data,
        (Saved::Inputs, Some(_)) if has_indices => Role::Indices,
        (Saved::Inputs, Some(own)) => signature.input_role(own),
        (Saved::Outputs, Some(own)) => role(signature.outputs(), own),
    };
    check_roles(outputs, |_| Role::Data, "output", inputs.get(0).dtype())?;
    check_roles(inputs, input_role, "input", inputs.get(0).dtype())
}

/// Validates the shapes of the gradients that `given` starts with, for the forward `operands`.
fn check_gradients(forward: &dyn Rules, operands: Specs<'_>, given: Specs<'_>) -> Result<()> {
    let (mut roles, mut index) = (forward.declared().outputs().iter(), 0);
    forward.infer(operands, &mut |shape| {
        if roles.next() == Some(&Role::Data) {
            check_shape(given.get(index), shape, "gradient", index)?;
            index += 1;
        }
        Ok(())
    })
}

/// Validates the shapes of the gradients that are written.
fn check_wanted(
    forward: &dyn Rules,
    wanted: Wanted,
    operands: Specs<'_>,
    outputs: Specs<'_>,
) -> Result<()> {
    let is_data = |input: usize| forward.declared().input_role(input) == Role::Data;
    let named = || (0..operands.len()).filter(|&input| wanted.has(input) && is_data(input));
    let (found, expected) = (outputs.len(), named().count());
    let is_known = wanted
        .0
        .is_none_or(|bits| bits.count_ones() as usize == expected && !wanted.has(Wanted::LIMIT));
    ensure!(
        is_known && expected > 0,
        Argument,
        "the gradients must be those of one or more inputs that are data"
    );
    ensure!(found == expected, Argument, "found {found} outputs, expected {expected}");
    named().enumerate().try_for_each(|(index, input)| {
        check_shape(outputs.get(index), operands.get(input).shape(), "output", index)
    })
}
