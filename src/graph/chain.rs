//! Chains: graphs with one path.

use alloc::{sync::Arc, vec::Vec};

use super::node::in_step;
use super::{Graph, MAX_STEPS, Value};
use crate::error::{Result, ensure};
use crate::memory::try_collect;
use crate::ops::{Definition, Forward, OperatorId, Pass};
use crate::plan::{Context, Plan};
use crate::tensor::{DType, Spec};

const ID: OperatorId = OperatorId { name: "Chain", pass: Pass::Forward };

/// Forward operators that each feed the next: a [`Graph`] with one path, which is planned as any other.
///
/// ```
/// use oplane::{Chain, Context, DType, Mul, RunOptions, Step, Tensor, Transpose, View};
///
/// let pixels = View::new(&[1u8, 2, 3, 4, 5, 6], [1, 2, 3])?;
/// let gain = View::new(&[1.0f32, 10.0, 100.0], [3, 1, 1])?;
/// let mut planes = Tensor::<f32>::zeros([3, 1, 2])?;
/// let plan = Chain::new(pixels.spec())
///     .then(Step::new(Transpose::new([2, 0, 1])).dtype(DType::F32))
///     .then(Step::new(Mul).side_inputs([gain.spec()]))
///     .plan(&Context::new(), planes.spec())?;
///
/// let mut scratch = vec![0; plan.scratch_bytes()];
/// let options = RunOptions::new().scratch(&mut scratch);
/// plan.run_with(&[pixels.into(), gain.into()], &mut [planes.view_mut().into()], options)?;
/// assert_eq!(planes.as_slice(), [1.0, 4.0, 20.0, 50.0, 300.0, 600.0]);
/// # Ok::<(), oplane::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Chain {
    input: Spec,
    steps: Vec<Step>,
    max_scratch_bytes: usize,
}

impl Chain {
    /// A chain with no steps yet, whose first step will read a tensor of this spec.
    pub fn new(input: Spec) -> Self {
        Self { input, steps: Vec::new(), max_scratch_bytes: usize::MAX }
    }

    /// Appends a [`Step`], or an operator that needs none of a step's settings.
    pub fn then(mut self, step: impl Into<Step>) -> Self {
        self.steps.push(step.into());
        self
    }

    /// Caps [`Plan::scratch_bytes`]. A tighter cap costs time: first threads, then the size of tiles.
    pub fn max_scratch_bytes(self, max_scratch_bytes: usize) -> Self {
        Self { max_scratch_bytes, ..self }
    }

    /// The last step's result, as a contiguous tensor.
    ///
    /// # Errors
    /// If there is no step, or a step does not suit the shapes of its inputs.
    pub fn output_spec(&self) -> Result<Spec> {
        self.record(&Graph::new(), None).and_then(Value::spec).map_err(|error| error.within(ID))
    }

    /// The lowest [cap](Self::max_scratch_bytes) that [`Self::plan`] can meet.
    ///
    /// # Errors
    /// As [`Self::plan`], apart from the cap.
    pub fn least_scratch_bytes(&self, context: &Context, output: Spec) -> Result<usize> {
        let graph = Graph::new();
        let last = self.record(&graph, Some(&output));
        last.and_then(|last| graph.least(context, &[(last, output)]))
            .map_err(|error| error.within(ID))
    }

    /// Validates every step, and chooses which of them run together, and in what tiles.
    ///
    /// The plan's inputs are the chain's input, then each step's side inputs in order. Its runs must
    /// [lend](crate::RunOptions::scratch) scratch memory, which has room for the context's threads.
    ///
    /// # Errors
    /// If there is no step, or [`Context::plan`] refuses one, which the message numbers from 0. If
    /// the cap cannot be met, an [`Error::Memory`](crate::Error::Memory) gives the least one that can.
    pub fn plan(&self, context: &Context, output: Spec) -> Result<Plan> {
        let graph = Graph::new().max_scratch_bytes(self.max_scratch_bytes);
        let last = self.record(&graph, Some(&output));
        last.and_then(|last| graph.plan_as(ID, context, &[(last, output)]))
            .map_err(|error| error.within(ID))
    }

    /// Records the steps, and returns the last one's result. That must suit any `output` that is given.
    fn record<'g>(&self, graph: &'g Graph, output: Option<&Spec>) -> Result<Value<'g>> {
        let count = self.steps.len();
        ensure!(count > 0, Argument, "found no steps, expected at least one");
        ensure!(count <= MAX_STEPS, Argument, "found {count} steps, expected at most {MAX_STEPS}");
        let mut value = graph.input(self.input.try_clone()?);
        for (index, step) in self.steps.iter().enumerate() {
            let inputs = step.inputs(graph, value).map_err(in_step(index))?;
            value = match output.filter(|_| index + 1 == count) {
                None => graph.step(step.op.clone(), &inputs, step.dtype),
                Some(output) => {
                    step.check_output(output).map_err(in_step(index))?;
                    graph.step_as(step.op.clone(), &inputs, core::slice::from_ref(output))?[0]
                }
            };
            graph.access(value)?;
        }
        Ok(value)
    }
}

/// An operator in a [`Chain`]. It must have one output.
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
    op: Arc<dyn Definition>,
    dtype: Option<DType>,
    /// An error if there was no memory for them.
    side_inputs: Result<Arc<Vec<Spec>>>,
    position: usize,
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
    fn inputs<'g>(&self, graph: &'g Graph, value: Value<'g>) -> Result<Vec<Value<'g>>> {
        let sides = self.side_inputs.clone()?;
        let (position, most) = (self.position, sides.len());
        ensure!(
            position <= most,
            Argument,
            "the position is {position}, expected at most {most}, the number of side inputs"
        );
        try_collect((0..most + 1).map(|input| {
            match input == position {
                true => Ok(value),
                false => sides[input - usize::from(input > position)]
                    .try_clone()
                    .map(|spec| graph.input(spec)),
            }
        }))
    }

    fn check_output(&self, output: &Spec) -> Result<()> {
        let (found, expected) = (output.dtype(), self.dtype.unwrap_or(output.dtype()));
        ensure!(found == expected, DType, "the output is {found}, but the step gives {expected}");
        output.check_no_self_overlap()
    }
}

impl<O: Forward> From<O> for Step {
    fn from(op: O) -> Self {
        Self::new(op)
    }
}
