//! Chains: operators that feed one another, run a tile at a time.
//!
//! Each [`Step`] is planned whole, as a [`link`]. The [`schedule`] groups the links into stages: a
//! link that runs [`whole`], or several that run [`tiled`], in tiles that [`tiling`] sizes by their
//! [`cost`]. A [`tile`] keeps its intermediates in a [`slot`]. The [`kernel`] runs the stages in the
//! caller's scratch memory.

mod cost;
mod kernel;
mod link;
mod schedule;
mod slot;
mod step;
mod tile;
mod tiled;
mod tiling;
mod whole;

use alloc::{boxed::Box, sync::Arc, vec::Vec};

use kernel::Stages;
use link::Link;
pub use step::Step;

use crate::backend::{CPU, Kernel};
use crate::error::{Error, Result, ensure};
use crate::memory::{try_collect, try_vec};
use crate::ops::{OperatorId, Pass};
use crate::plan::{Context, Plan, PlanParts};
use crate::tensor::Spec;

const ID: OperatorId = OperatorId { name: "Chain", pass: Pass::Forward };

/// Forward operators that each feed the next, planned as one so that intermediates stay in cache.
///
/// The results are those of the steps run one by one: exactly, or within the bound for sums. They do
/// not depend on the number of threads.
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
        let next = |value, (index, step): (usize, &Step)| {
            step.inputs(value).and_then(|inputs| step.output(&inputs)).map_err(in_step(index))
        };
        self.check_has_steps()
            .and_then(|()| self.steps.iter().enumerate().try_fold(self.input.clone(), next))
            .map_err(|error| error.within(ID))
    }

    /// The lowest [cap](Self::max_scratch_bytes) that [`Self::plan`] can meet.
    ///
    /// # Errors
    /// As [`Self::plan`], apart from the cap.
    pub fn least_scratch_bytes(&self, context: &Context, output: Spec) -> Result<usize> {
        self.links(context, &output)
            .and_then(|links| schedule::least_scratch_bytes(&links))
            .map_err(|error| error.within(ID))
    }

    /// Validates every step, and chooses which of them run together, and in what tiles.
    ///
    /// The plan's inputs are the chain's input, then each step's side inputs in order. Its runs must
    /// [lend](crate::RunOptions::scratch) scratch memory, which has room for the context's threads.
    ///
    /// # Errors
    /// If there is no step, or [`Context::plan`] refuses one, which the message numbers from 0. If
    /// the cap cannot be met, an [`Error::Memory`] gives the least one that can.
    pub fn plan(&self, context: &Context, output: Spec) -> Result<Plan> {
        self.plan_parts(context, output)
            .map(|parts| Plan(Arc::new(parts)))
            .map_err(|error| error.within(ID))
    }

    fn plan_parts(&self, context: &Context, output: Spec) -> Result<PlanParts> {
        let links = self.links(context, &output)?;
        let backend = links.iter().map(|link| link.plan.backend()).find(|&name| name != CPU);
        let kernel = Stages::new(&links, context, self.max_scratch_bytes)?;
        let side_inputs = links.iter().flat_map(Link::sides);
        Ok(PlanParts {
            id: ID,
            op: None,
            inputs: try_collect([&self.input].into_iter().chain(side_inputs).map(Spec::try_clone))?,
            outputs: [output].into(),
            backend: backend.unwrap_or(CPU).into(),
            scratch_bytes: kernel.scratch_bytes(),
            kernel: Box::new(kernel),
            executor: context.executor.clone(),
        })
    }

    fn links(&self, context: &Context, output: &Spec) -> Result<Vec<Link>> {
        self.check_has_steps()?;
        let mut links = try_vec::<Link>(self.steps.len())?;
        for (index, step) in self.steps.iter().enumerate() {
            let (value, first_side_input) =
                links.last().map_or((&self.input, 1), |last| (last.output(), last.side_inputs.end));
            let output = (index + 1 == self.steps.len()).then_some(output);
            let link = Link::new(context, step, value, first_side_input, output);
            links.push(link.map_err(in_step(index))?);
        }
        Ok(links)
    }

    fn check_has_steps(&self) -> Result<()> {
        ensure!(!self.steps.is_empty(), Argument, "found no steps, expected at least one");
        Ok(())
    }
}

fn in_step(index: usize) -> impl Fn(Error) -> Error {
    move |error| error.within(format_args!("step {index}"))
}
