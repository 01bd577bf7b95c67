//! Recording a graph.

use alloc::{sync::Arc, vec::Vec};
use core::{cell::RefCell, fmt};

use super::node::{Access, Home, Node, Tensor, in_step};
use super::{Value, planner};
use crate::error::{Error, Result, ensure, error};
use crate::memory::{try_collect, try_push};
use crate::ops::{Definition, Forward, Operator, OperatorId, Pass, Role};
use crate::plan::{Context, Plan};
use crate::tensor::{DType, Scalar, Spec, Specs};

/// The most steps in a [`Graph`] or a [`Chain`](crate::Chain). Later versions may raise it.
pub const MAX_STEPS: usize = 1 << 18;

const ID: OperatorId = OperatorId { name: "Graph", pass: Pass::Forward };

/// Operators that feed one another, planned as one so that few intermediates are written to memory.
///
/// The results have the bits that the steps give one by one, except for the order within a sum. They do not depend on
/// the tier, or on the number of threads.
///
/// A step that is invalid gives a value that holds its error, and so does each step that reads that one.
/// [`Value::spec`] and [`Self::plan`] report it. Messages number the steps from 0.
///
/// ```
/// use oplane::{Context, Graph, RunOptions, Tensor, View};
///
/// let (data, bias) = (View::new(&[-4.0f32, 0.0, 4.0], [3])?, View::new(&[2.0f32], [1])?);
/// let mut result = Tensor::<f32>::zeros([3])?;
///
/// let graph = Graph::new();
/// let (x, b) = (graph.input(data.spec()), graph.input(bias.spec()));
/// let y = (x * 0.5 + b).relu() * x;
/// let plan = graph.plan(&Context::new(), &[(y, result.spec())])?;
///
/// let mut scratch = vec![0; plan.scratch_bytes()];
/// let options = RunOptions::new().scratch(&mut scratch);
/// plan.run_with(&[data.into(), bias.into()], &mut [result.view_mut().into()], options)?;
/// assert_eq!(result.as_slice(), [0.0, 0.0, 16.0]);
/// # Ok::<(), oplane::Error>(())
/// ```
#[derive(Default)]
pub struct Graph {
    pub(super) record: RefCell<Record>,
    cap: Option<usize>,
}

#[derive(Default)]
pub(super) struct Record {
    pub(super) tensors: Vec<Tensor>,
    pub(super) nodes: Vec<Node>,
    pub(super) inputs: usize,
    values: Vec<Result<Access>>,
    /// Why an input or a value is missing, which spoils the whole graph.
    lost: Option<Error>,
}

impl Graph {
    /// A graph with no inputs and no steps.
    pub fn new() -> Self {
        Self::default()
    }

    /// Caps [`Plan::scratch_bytes`]. A tighter cap costs time: first threads, then the size of tiles.
    #[must_use]
    pub fn max_scratch_bytes(self, max_scratch_bytes: usize) -> Self {
        Self { cap: Some(max_scratch_bytes), ..self }
    }

    /// Adds an input, which may have any strides. The plan has the inputs in the order that they were added.
    pub fn input(&self, spec: Spec) -> Value<'_> {
        let home = Home::Input(self.record.borrow().inputs);
        let access = self.tensor(home, spec);
        let mut record = self.record.borrow_mut();
        match &access {
            Ok(_) => record.inputs += 1,
            Err(error) => record.lost = Some(error.clone()),
        }
        drop(record);
        self.keep(access)
    }

    /// A constant with no axes.
    pub fn scalar(&self, value: impl Into<Scalar>) -> Value<'_> {
        self.keep(self.constant(value.into()))
    }

    /// Adds a step that has one output. Its dtype is that of its data, unless the operator's
    /// [signature](Forward::signature) says otherwise.
    pub fn apply<'g>(&'g self, op: impl Forward, inputs: &[Value<'g>]) -> Value<'g> {
        self.step(op.erase(), inputs, None)
    }

    /// Adds any step: one with several outputs, with another dtype, or of a [`Backward`](crate::Backward) pass.
    /// `outputs` has their dtypes and shapes, as for [`Context::plan`]. Their strides are not looked at.
    ///
    /// # Errors
    /// If an input holds an error, or the specs do not suit the operator.
    pub fn apply_as<'g>(
        &'g self,
        op: &impl Operator,
        inputs: &[Value<'g>],
        outputs: &[Spec],
    ) -> Result<Vec<Value<'g>>> {
        self.step_as(op.erase(), inputs, outputs)
    }

    /// The value with this [id](Value::id), for a host that cannot keep a borrow of the graph.
    pub fn value(&self, id: usize) -> Value<'_> {
        Value { graph: self, id }
    }

    /// The lowest [cap](Self::max_scratch_bytes) that [`Self::plan`] can meet.
    ///
    /// # Errors
    /// As [`Self::plan`], apart from the cap.
    pub fn least_scratch_bytes(
        &self,
        context: &Context,
        outputs: &[(Value<'_>, Spec)],
    ) -> Result<usize> {
        self.least(context, outputs).map_err(|error| error.within(ID))
    }

    /// Chooses what runs together, for the steps that the outputs need. Each output is a value, and the spec of the
    /// tensor that it is written to, which has its dtype and shape and any strides.
    ///
    /// Runs must [lend](crate::RunOptions::scratch) any scratch memory that the plan asks for, which has room for the
    /// context's threads.
    ///
    /// # Errors
    /// If there is no input or no output, if an output holds an error or does not suit its spec, or if
    /// [`Context::plan`] would refuse a step. If the cap cannot be met, an [`Error::Memory`] gives the least one that can.
    pub fn plan(&self, context: &Context, outputs: &[(Value<'_>, Spec)]) -> Result<Plan> {
        self.plan_as(ID, context, outputs).map_err(|error| error.within(ID))
    }

    pub(super) fn least(&self, context: &Context, outputs: &[(Value<'_>, Spec)]) -> Result<usize> {
        planner::least_scratch_bytes(&self.record.borrow(), context, &self.outputs(outputs)?)
    }

    pub(super) fn plan_as(
        &self,
        id: OperatorId,
        context: &Context,
        outputs: &[(Value<'_>, Spec)],
    ) -> Result<Plan> {
        let (outputs, cap) = (self.outputs(outputs)?, self.cap.unwrap_or(usize::MAX));
        planner::plan(id, &self.record.borrow(), context, &outputs, cap)
    }

    fn outputs(&self, outputs: &[(Value<'_>, Spec)]) -> Result<Vec<(Access, Spec)>> {
        self.record.borrow().lost.clone().map_or(Ok(()), Err)?;
        ensure!(
            self.record.borrow().inputs > 0,
            Argument,
            "found no inputs, expected at least one"
        );
        ensure!(!outputs.is_empty(), Argument, "found no outputs, expected at least one");
        try_collect(outputs.iter().enumerate().map(|(index, (value, spec))| {
            let access = self.access(*value)?;
            let (found, expected) = (spec.dtype(), access.spec().dtype());
            ensure!(
                found == expected,
                DType,
                "output {index} is {found}, but its value is {expected}"
            );
            let (found, expected) = (spec.shape(), access.spec().shape());
            ensure!(
                found == expected,
                Shape,
                "output {index} has shape {found:?}, expected {expected:?}"
            );
            spec.check_no_self_overlap()?;
            Ok((access, spec.try_clone()?))
        }))
    }

    pub(super) fn access(&self, value: Value<'_>) -> Result<Access> {
        ensure!(core::ptr::eq(self, value.graph), Argument, "a value belongs to another graph");
        let Record { values, lost, .. } = &*self.record.borrow();
        let unknown =
            || lost.clone().unwrap_or_else(|| error!(Argument, "there is no value {}", value.id));
        values.get(value.id).cloned().unwrap_or_else(|| Err(unknown()))
    }

    pub(super) fn keep(&self, access: Result<Access>) -> Value<'_> {
        let Record { values, lost, .. } = &mut *self.record.borrow_mut();
        let id = values.len();
        if let Err(error) = try_push(values, access) {
            *lost = Some(error);
            return self.value(usize::MAX);
        }
        self.value(id)
    }

    fn tensor(&self, home: Home, spec: Spec) -> Result<Access> {
        let tensors = &mut self.record.borrow_mut().tensors;
        try_push(tensors, Tensor { home, spec: spec.try_clone()? })?;
        Ok(Access::whole(tensors.len() - 1, spec))
    }

    pub(super) fn constant(&self, value: Scalar) -> Result<Access> {
        self.tensor(Home::Constant(value), Spec::new(value.dtype(), [])?)
    }

    /// A step with one output.
    pub(super) fn step(
        &self,
        op: Arc<dyn Definition>,
        inputs: &[Value<'_>],
        dtype: Option<DType>,
    ) -> Value<'_> {
        self.keep(self.start(op, inputs, 1).and_then(|node| {
            let output = lone_output(&node, dtype).map_err(in_step(node.number))?;
            let tensor = self.finish(node, &[output.try_clone()?])?;
            Ok(Access::whole(tensor, output))
        }))
    }

    pub(super) fn step_as(
        &self,
        op: Arc<dyn Definition>,
        inputs: &[Value<'_>],
        outputs: &[Spec],
    ) -> Result<Vec<Value<'_>>> {
        let dense = try_collect(outputs.iter().map(|spec| Spec::new(spec.dtype(), spec.shape())))?;
        let first = self.finish(self.start(op, inputs, outputs.len())?, &dense)?;
        try_collect(
            (first..)
                .zip(dense)
                .map(|(tensor, spec)| Ok(self.keep(Ok(Access::whole(tensor, spec))))),
        )
    }

    /// A node that has only its inputs.
    fn start(&self, op: Arc<dyn Definition>, inputs: &[Value<'_>], outputs: usize) -> Result<Node> {
        let number = self.record.borrow().nodes.len();
        ensure!(
            number < MAX_STEPS,
            Argument,
            "found more than {MAX_STEPS} steps, which is the limit"
        );
        let mut node = Node::new(op, number, [inputs.len(), outputs])?;
        inputs.iter().try_for_each(|&input| self.access(input).map(|access| node.push(access)))?;
        Ok(node)
    }

    /// Validates and records a node. Returns the first of its new tensors.
    fn finish(&self, mut node: Node, outputs: &[Spec]) -> Result<usize> {
        let checked = node.op.check(Specs::Viewed(&node.views), Specs::Planned(outputs));
        checked.map_err(|error| in_step(node.number)(error.within(node.op.id())))?;
        let first = self.record.borrow().tensors.len();
        for spec in outputs {
            node.push(self.tensor(Home::Scratch, spec.try_clone()?)?);
        }
        try_push(&mut self.record.borrow_mut().nodes, node).map(|()| first)
    }
}

/// The result of a node that has only its inputs.
fn lone_output(node: &Node, dtype: Option<DType>) -> Result<Spec> {
    let (signature, inputs) = (node.op.rules().declared(), &node.views);
    let parameter = signature.inputs().iter().position(|&role| role == Role::Parameter);
    let like =
        inputs.get(parameter.unwrap_or(signature.key_input())).map(|input| input.spec.dtype());
    let dtype = dtype.or(signature.output_dtype()).or(like).unwrap_or(DType::F32);
    let (mut output, mut count) = (None, 0);
    let inferred = node.op.rules().infer(Specs::Viewed(inputs), &mut |shape| {
        (output, count) = (Some(Spec::new(dtype, shape)?), count + 1);
        Ok(())
    });
    let lone = || {
        output
            .filter(|_| count == 1)
            .ok_or_else(|| error!(Argument, "found {count} outputs, but a step must have 1"))
    };
    inferred.and_then(|()| lone()).map_err(|error| error.within(node.op.id()))
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Record { nodes, inputs, .. } = &*self.record.borrow();
        write!(f, "Graph({inputs} inputs, {} steps)", nodes.len())
    }
}
