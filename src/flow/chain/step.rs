//! One operator of a chain, as the caller describes it.

use alloc::{sync::Arc, vec::Vec};

use crate::error::{Result, ensure};
use crate::memory::try_collect;
use crate::ops::{Definition, Forward};
use crate::tensor::{DType, Spec, Specs};

/// An operator in a [`Chain`](crate::Chain). It must have one output.
///
/// ```
/// use oplane::{DType, Spec, Step, Sub};
///
/// // The side input minus the chained value.
/// let complement = Step::new(Sub).side_inputs([Spec::new(DType::F32, [])?]).position(1);
/// # Ok::<(), oplane::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Step {
    pub(super) op: Arc<dyn Definition>,
    pub(super) dtype: Option<DType>,
    /// An error if there was no memory for them.
    side_inputs: Result<Arc<Vec<Spec>>>,
    pub(super) position: usize,
}

impl Step {
    /// Applies `op` to the chained value alone.
    pub fn new(op: impl Forward) -> Self {
        Self { op: op.erase(), dtype: None, side_inputs: Ok(Arc::default()), position: 0 }
    }

    /// Sets the result's dtype. The default is the inputs', or for the last step the planned output's.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// Sets the operator's inputs other than the chained value. Each becomes an input of the plan.
    pub fn side_inputs(self, specs: impl IntoIterator<Item = Spec>) -> Self {
        Self { side_inputs: try_collect(specs.into_iter().map(Ok)).map(Arc::new), ..self }
    }

    /// Puts the chained value after this many of the side inputs. The default is 0.
    pub fn position(self, position: usize) -> Self {
        Self { position, ..self }
    }

    /// The operator's inputs, with the chained `value` in its place.
    pub(super) fn inputs(&self, value: Spec) -> Result<Vec<Spec>> {
        let sides = self.side_inputs.clone()?;
        let (position, most) = (self.position, sides.len());
        ensure!(
            position <= most,
            Argument,
            "the position is {position}, expected at most {most}, the number of side inputs"
        );
        let [before, after] = [&sides[..position], &sides[position..]];
        try_collect(before.iter().chain([&value]).chain(after).map(Spec::try_clone))
    }

    /// The result, as a contiguous tensor.
    pub(super) fn output(&self, inputs: &[Spec]) -> Result<Spec> {
        let signature = self.op.rules().declared();
        let dtype = self
            .dtype
            .or(signature.output_dtype())
            .unwrap_or(inputs.get(signature.key_input()).unwrap_or(&inputs[0]).dtype());
        let output = self.op.rules().shapes(Specs::Planned(inputs)).and_then(|shapes| {
            let found = shapes.len();
            ensure!(found == 1, Argument, "found {found} outputs, but a step must have 1");
            Spec::new(dtype, &shapes[0])
        });
        output.map_err(|error| error.within(self.op.id()))
    }
}

impl<O: Forward> From<O> for Step {
    fn from(op: O) -> Self {
        Self::new(op)
    }
}
