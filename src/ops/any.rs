//! An operator whose type is a run-time value.

use alloc::sync::Arc;
use core::{any::Any, fmt};

use super::{Definition, Erase, Forward, Operator, OperatorId, Pass, Rules};
use crate::error::Result;
use crate::tensor::Specs;

/// Any forward operator, so that a host can keep different ones in one list. It is cheap to clone.
///
/// It plans, runs and joins a chain as the operator inside does, and so do its [`Backward`](super::Backward) pass
/// and its [`Tile`](super::Tile)s. Kernels are registered for the operator inside, never for this type.
///
/// ```
/// use oplane::{AnyOperator, Forward, Pad, Transpose};
///
/// let layers = [AnyOperator::new(Pad::new([(0, 0), (1, 1)])), AnyOperator::new(Transpose::new([1, 0]))];
/// let mut shape = vec![2, 3];
/// for layer in &layers {
///     shape = layer.output_shapes(&[&shape])?.remove(0);
/// }
/// assert_eq!((shape, layers[0].signature().name()), (vec![5, 2], "Pad"));
/// # Ok::<(), oplane::Error>(())
/// ```
#[derive(Clone)]
pub struct AnyOperator(Arc<dyn Definition>);

impl AnyOperator {
    /// Forgets the type of `op`.
    pub fn new(op: impl Forward) -> Self {
        Self(op.erase())
    }

    /// The operator inside, if it is an `O`.
    pub fn downcast_ref<O: Forward>(&self) -> Option<&O> {
        (self.rules() as &dyn Any).downcast_ref()
    }
}

impl Operator for AnyOperator {
    /// The name of the operator inside is in its [signature](Forward::signature).
    const NAME: &'static str = "AnyOperator";
    const PASS: Pass = Pass::Forward;
}

impl Forward for AnyOperator {}

impl Definition for AnyOperator {
    fn id(&self) -> OperatorId {
        self.0.id()
    }

    fn check(&self, inputs: Specs<'_>, outputs: Specs<'_>) -> Result<()> {
        self.0.check(inputs, outputs)
    }

    fn rules(&self) -> &dyn Rules {
        self.0.rules()
    }
}

impl Erase for AnyOperator {
    fn erase(&self) -> Arc<dyn Definition> {
        self.0.clone()
    }

    fn recover(_: &dyn Definition) -> Option<Self> {
        None
    }
}

impl fmt::Debug for AnyOperator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
