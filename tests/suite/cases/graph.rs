//! Valid graphs of any operators, with their layouts, values and cap.

use std::{fmt, ops::Range};

use oplane::{
    AnyOperator, ArgMax, Backward, Cast, Concat, Context, DType, Forward, Gather, Graph, GroupNorm,
    LayerNorm, LogSoftmax, MaxPool, Plan, ReduceMax, ReduceMean, ReduceMin, ReduceSum, Resize,
    Result, RmsNorm, Role, Saved, Scalar, Softmax, Spec, Split, Value,
};

use super::chain::{lay_out, operand, pad};
use super::erased::elementwise;
use super::problem::{avg_pool, pool, transpose};
use super::rows::axes;
use super::shapes::{parts, planes, rank, shape};
use super::values::Values;
use super::{Allocate, Buffer, Choices, Layout, Plannable, Random};

/// The steps that turn a small error into no large one.
const GENTLE: &[&str] = &[
    "Add",
    "Sub",
    "Mul",
    "Neg",
    "Abs",
    "Relu",
    "Maximum",
    "Minimum",
    "Tanh",
    "Sigmoid",
    "Silu",
    "Gelu",
    "Pad",
    "Concat",
    "Split",
    "Transpose",
    "ReduceSum",
    "ReduceMean",
    "ReduceMax",
    "AvgPool",
    "MaxPool",
    "Resize",
];

pub struct GraphCase {
    /// Each makes one value, or for a step as many as it has outputs.
    pub(super) actions: Vec<Action>,
    /// The values that are written, and where.
    pub outputs: Vec<(usize, Layout)>,
    /// How far the cap lies above the least that can be met. `None` for no cap.
    pub spare_bytes: Option<usize>,
    seed: u64,
    pub allocate: Allocate,
}

#[derive(Debug)]
pub(super) enum Action {
    Input(Layout, Values),
    Scalar(Scalar),
    View(usize, Change),
    Step { op: Box<dyn Plannable>, inputs: Vec<usize>, outputs: Vec<Spec>, accuracy: Accuracy },
}

#[derive(Debug)]
pub(super) enum Change {
    Slice(isize, Range<usize>),
    StepBy(isize, usize),
    Reverse(isize),
    Permute(Vec<isize>),
    Reshape(Vec<usize>),
    Broadcast(Vec<usize>),
}

/// Applies a change to a view or a value, whose methods are alike.
macro_rules! changed {
    ($source:expr, $change:expr) => {
        match $change {
            Change::Slice(axis, range) => $source.slice(*axis, range.clone()),
            Change::StepBy(axis, step) => $source.step_by(*axis, *step),
            Change::Reverse(axis) => $source.reverse(*axis),
            Change::Permute(perm) => $source.permute(perm),
            Change::Reshape(shape) => $source.reshape(shape),
            Change::Broadcast(shape) => $source.broadcast(shape),
        }
    };
}

pub(super) use changed;

/// How a step's results may differ from those that it gives alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Accuracy {
    Exact,
    /// By the order of a sum. They are outputs, so that the later steps can be checked on the graph's own.
    Shown,
    /// By that, or by what their inputs do.
    Close,
}

struct Generator {
    actions: Vec<Action>,
    /// Each value's spec, whether it is only close, and whether a step or a view reads it.
    values: Vec<(Spec, bool, bool)>,
    shown: Vec<usize>,
    most_elements: usize,
    is_plain: bool,
    strided: bool,
}

impl GraphCase {
    /// A graph whose first input has about `elements` elements.
    pub fn generate(choices: &mut Choices<'_>, elements: usize) -> Self {
        Self::of_kind(choices, elements, false)
    }

    /// One that `is_plain` has no cap, and contiguous tensors of ordinary values.
    pub fn of_kind(choices: &mut Choices<'_>, elements: usize, is_plain: bool) -> Self {
        let spare_bytes =
            (choices.one_in(2) && !is_plain).then(|| choices.below(2) << choices.below(16));
        let (seed, strided) = (choices.word(2), choices.one_in(3) && !is_plain);
        let count =
            if choices.one_in(16) { choices.between(20, 60) } else { choices.between(1, 9) };
        let dtype = if choices.one_in(4) { choices.pick(DType::ALL) } else { DType::F32 };
        let shape = if choices.one_in(3) {
            let channels_last = choices.one_in(2);
            planes(choices, 2, channels_last, elements)
        } else {
            let rank = rank(choices, 0, elements);
            shape(choices, rank, elements)
        };
        let (actions, values, shown) = Default::default();
        let mut generator = Generator {
            actions,
            values,
            shown,
            most_elements: 3 * elements + 64,
            is_plain,
            strided,
        };
        generator.input(choices, dtype, &shape);
        // Long runs of formulas reach a program's limits.
        let only_formulas = choices.one_in(4);
        for index in 0..count {
            // A long graph would run out of choices.
            match index < 6 {
                true => generator.extend(choices, only_formulas),
                false => generator
                    .extend(&mut Choices::new(&Random(seed + index as u64).bytes()), only_formulas),
            }
        }
        let Generator { actions, values, shown, .. } = generator;
        let own = Random(!seed).bytes();
        let choices = &mut Choices::new(&own);
        let is_output = |value: &usize| !values[*value].2 || shown.contains(value);
        let mut written: Vec<_> = (0..values.len()).filter(is_output).collect();
        written.extend((0..choices.pick(&[0, 0, 0, 1, 2])).map(|_| choices.below(values.len())));
        let output = |value: usize| {
            let (spec, ..) = &values[value];
            let layout = Layout::contiguous(choices, spec.dtype(), spec.shape());
            (
                value,
                if strided && choices.one_in(2) { layout.strided(choices, false) } else { layout },
            )
        };
        let outputs = written.into_iter().map(output).collect();
        Self { actions, outputs, spare_bytes, seed, allocate: Buffer::WITH_MARGINS }
    }

    pub fn plan(&self, context: &Context) -> Result<Plan> {
        let (graph, mut ids) = (Graph::new(), Vec::new());
        for action in &self.actions {
            match action {
                Action::Input(layout, _) => ids.push(graph.input(layout.spec.clone()).id()),
                Action::Scalar(value) => ids.push(graph.scalar(*value).id()),
                Action::View(source, change) => {
                    ids.push(changed!(graph.value(ids[*source]), change).id())
                }
                Action::Step { op, inputs, outputs, .. } => {
                    let inputs: Vec<_> =
                        inputs.iter().map(|&input| graph.value(ids[input])).collect();
                    ids.extend(op.record(&graph, &inputs, outputs)?.into_iter().map(Value::id));
                }
            }
        }
        let Some(spare) = self.spare_bytes else {
            return graph.plan(context, &self.written(&graph, &ids));
        };
        let cap = graph.least_scratch_bytes(context, &self.written(&graph, &ids))? + spare;
        let graph = graph.max_scratch_bytes(cap);
        let plan = graph.plan(context, &self.written(&graph, &ids))?;
        assert!(plan.scratch_bytes() <= cap, "a cap of {cap} is exceeded by {plan}");
        Ok(plan)
    }

    fn written<'g>(&self, graph: &'g Graph, ids: &[usize]) -> Vec<(Value<'g>, Spec)> {
        self.outputs
            .iter()
            .map(|(value, layout)| (graph.value(ids[*value]), layout.spec.clone()))
            .collect()
    }

    /// The plan's inputs, with the same values every time.
    pub fn input_buffers(&self) -> Vec<Buffer> {
        let (mut random, mut buffers) = (Random(self.seed), Vec::new());
        for action in &self.actions {
            if let Action::Input(layout, values) = action {
                let mut buffer = Buffer::poisoned(layout, self.allocate);
                buffer.fill(*values, &mut random);
                buffers.push(buffer);
            }
        }
        buffers
    }

    /// The most axes that a step has, where a group norm has one more than its tensors.
    pub fn rank(&self) -> usize {
        let rank = |action: &Action| match action {
            Action::Input(layout, _) => layout.spec.rank(),
            Action::View(_, Change::Reshape(shape)) => shape.len(),
            Action::Step { outputs, .. } => outputs[0].rank() + 1,
            Action::Scalar(_) | Action::View(..) => 0,
        };
        self.actions.iter().map(rank).max().unwrap_or(0)
    }

    pub fn output_buffers(&self) -> Vec<Buffer> {
        self.outputs.iter().map(|(_, layout)| Buffer::poisoned(layout, self.allocate)).collect()
    }
}

impl Generator {
    fn push(&mut self, action: Action, specs: Vec<Spec>, is_close: bool) -> usize {
        self.actions.push(action);
        self.values.extend(specs.into_iter().map(|spec| (spec, is_close, false)));
        self.values.len() - 1
    }

    fn input(&mut self, choices: &mut Choices<'_>, dtype: DType, shape: &[usize]) -> usize {
        let special = Values::Special { one_in: 4000, subnormals: true };
        let values = choices.pick(&[Values::Ordinary, Values::Ordinary, Values::Few, special]);
        self.input_of(choices, dtype, shape, if self.is_plain { Values::Ordinary } else { values })
    }

    fn input_of(
        &mut self,
        choices: &mut Choices<'_>,
        dtype: DType,
        shape: &[usize],
        values: Values,
    ) -> usize {
        let layout = lay_out(choices, self.strided, dtype, shape);
        self.push(Action::Input(layout, values), vec![Spec::new(dtype, shape).unwrap()], false)
    }

    /// Mostly the latest value that `suits`.
    fn existing(&self, choices: &mut Choices<'_>, suits: &dyn Fn(&Spec) -> bool) -> Option<usize> {
        let suiting: Vec<_> =
            (0..self.values.len()).rev().filter(|&value| suits(&self.values[value].0)).collect();
        let among = choices.pick(&[1, 1, 1, 1, 3, suiting.len()]).min(suiting.len());
        suiting.get(choices.below(among)).copied()
    }

    /// A value of exactly this dtype and shape.
    fn alike(&mut self, choices: &mut Choices<'_>, spec: &Spec) -> usize {
        let existing = self.existing(choices, &|own| own == spec).filter(|_| !choices.one_in(3));
        existing.unwrap_or_else(|| self.input(choices, spec.dtype(), spec.shape()))
    }

    /// A value that broadcasts with `x`.
    fn partner(&mut self, choices: &mut Choices<'_>, dtype: DType, x: usize) -> usize {
        let own = self.values[x].0.clone();
        let broadcasts = |spec: &Spec| {
            let mut lens = spec.shape().iter().rev().zip(own.shape().iter().rev());
            spec.dtype() == dtype && lens.all(|(a, b)| a == b || *a == 1 || *b == 1)
        };
        let earlier: Vec<_> =
            (0..self.values.len()).filter(|&value| broadcasts(&self.values[value].0)).collect();
        match choices.below(5) {
            0 | 1 if !earlier.is_empty() => {
                earlier[earlier.len() - 1 - choices.below(earlier.len().min(6))]
            }
            2 => {
                let value =
                    Scalar::from(if dtype.is_float() { 0.75 } else { 1.0 }).cast(dtype).unwrap();
                self.push(Action::Scalar(value), vec![Spec::new(dtype, []).unwrap()], false)
            }
            _ => {
                let shape = operand(choices, own.shape());
                self.input(choices, dtype, &shape)
            }
        }
    }

    /// Adds a view or a step, if the one that is chosen suits.
    fn extend(&mut self, choices: &mut Choices<'_>, only_formulas: bool) {
        let (actions, values) = (self.actions.len(), self.values.len());
        let kind = choices.below(if only_formulas { 14 } else { 32 });
        let x = self.existing(choices, &|spec| spec.rank() > 0).unwrap_or(0);
        let added = if (12..16).contains(&kind) {
            self.view(choices, x)
        } else {
            self.step(choices, kind, x)
        };
        if added.is_none() {
            self.actions.truncate(actions);
            self.values.truncate(values);
        }
    }

    fn view(&mut self, choices: &mut Choices<'_>, x: usize) -> Option<()> {
        let (spec, is_close, _) = self.values[x].clone();
        let (mut shape, axis) = (spec.shape().to_vec(), choices.below(spec.rank()));
        let len = *shape.get(axis)?;
        let change = match choices.below(10) {
            0 | 1 => {
                let start = choices.pick(&[0, 0, 1, len / 2]).min(len);
                Change::Slice(axis as isize, start..choices.pick(&[len / 2, len, len]).max(start))
            }
            2 => Change::StepBy(axis as isize, 2),
            3 => Change::Reverse(axis as isize),
            4 | 5 => Change::Permute(
                choices.permutation(shape.len()).into_iter().map(|axis| axis as isize).collect(),
            ),
            6 | 7 => {
                let outer = (choices.between(1, 8)..len).find(|part| len % part == 0).unwrap_or(1);
                shape.splice(axis..=axis, [outer, len / outer]);
                Change::Reshape(shape)
            }
            8 if axis > 0 => {
                shape.remove(axis);
                shape[axis - 1] *= len;
                Change::Reshape(shape)
            }
            _ => Change::Broadcast(
                shape
                    .iter()
                    .map(|&len| if len == 1 { choices.between(1, 3) } else { len })
                    .collect(),
            ),
        };
        let graph = Graph::new();
        let result = changed!(graph.input(spec), &change).spec().ok()?;
        (result.len() <= self.most_elements).then_some(())?;
        self.values[x].2 = true;
        self.push(Action::View(x, change), vec![result], is_close);
        Some(())
    }

    fn step(&mut self, choices: &mut Choices<'_>, kind: usize, x: usize) -> Option<()> {
        let (spec, mut inputs) = (self.values[x].0.clone(), vec![x]);
        let (shape, rank, mut dtype) = (spec.shape(), spec.rank(), spec.dtype());
        let (axis, flag) = (choices.below(rank), choices.one_in(2));
        let rows = if choices.one_in(2) { vec![-1] } else { axes(choices, rank) };
        let mut affine = |choices: &mut Choices<'_>, shape: &[usize]| {
            let given = choices.pick(&[
                (true, true),
                (true, true),
                (true, false),
                (false, true),
                (false, false),
            ]);
            for _ in 0..usize::from(given.0) + usize::from(given.1) {
                inputs.push(self.alike(choices, &Spec::new(dtype, shape).unwrap()));
            }
            given
        };
        let is_image = (3..=5).contains(&rank);
        let op = match kind {
            0..12 => {
                let all = elementwise();
                let usual =
                    ["Add", "Mul", "Sub", "Add", "Mul", "Relu", "Silu", "Div", "Tanh", "Maximum"];
                let name = usual.get(kind).copied();
                let op = all
                    .iter()
                    .find(|op| Some(op.signature().name()) == name)
                    .unwrap_or(&all[choices.below(all.len())]);
                let data =
                    op.signature().inputs().iter().filter(|&&role| role == Role::Data).count();
                let (mut before_x, other) = (
                    choices.below(data) as isize,
                    if dtype.is_float() { DType::I8 } else { DType::F32 },
                );
                inputs.clear();
                for &role in op.signature().inputs() {
                    before_x -= isize::from(role == Role::Data);
                    inputs.push(match role {
                        Role::Data if before_x == -1 => x,
                        Role::Data => self.partner(choices, spec.dtype(), x),
                        Role::Condition => self.partner(choices, DType::Bool, x),
                        _ => self.partner(choices, other, x),
                    });
                }
                if op.signature().inputs().contains(&Role::Parameter) {
                    dtype = other;
                }
                op.clone()
            }
            16 => {
                dtype = if flag { DType::F32 } else { choices.pick(DType::ALL) };
                AnyOperator::new(Cast)
            }
            17 | 18 => AnyOperator::new(transpose(choices, rank)),
            19 => AnyOperator::new(ReduceSum::new(rows).keep_dims(flag)),
            20 => AnyOperator::new(ReduceMean::new(rows).keep_dims(true)),
            21 => match choices.below(3) {
                0 => AnyOperator::new(ReduceMax::new(rows).keep_dims(flag)),
                1 => AnyOperator::new(ReduceMin::new(rows).keep_dims(flag)),
                _ => AnyOperator::new(ArgMax::new(axis as isize)),
            },
            22 if choices.one_in(3) => AnyOperator::new(LogSoftmax::new(*rows.first()?)),
            22 => AnyOperator::new(Softmax::new(*rows.first()?)),
            23 => {
                let (weight, bias) = affine(choices, &shape[rank.checked_sub(1)?..]);
                match flag {
                    true => AnyOperator::new(LayerNorm::new(rows).affine(weight, bias)),
                    false => AnyOperator::new(RmsNorm::new(rows).affine(weight, bias)),
                }
            }
            24 if rank > 1 => {
                let channels = shape[if flag { rank - 1 } else { 1 }];
                let groups = (choices.between(1, 4)..channels)
                    .find(|groups| channels % groups == 0)
                    .unwrap_or(1);
                let (weight, bias) = affine(choices, &[channels]);
                AnyOperator::new(GroupNorm::new(groups).channels_last(flag).affine(weight, bias))
            }
            25 => AnyOperator::new(pad(choices, shape)),
            26 if rank > 0 => {
                for _ in 0..if choices.one_in(16) { 34 } else { choices.between(1, 2) } {
                    let mut part = shape.to_vec();
                    part[axis] =
                        if flag && inputs.len() < 3 { part[axis] } else { choices.below(3) };
                    inputs.push(self.alike(choices, &Spec::new(dtype, part).ok()?));
                }
                inputs.rotate_right(choices.below(2));
                AnyOperator::new(Concat::new(axis as isize))
            }
            27 if flag => AnyOperator::new(Split::even(axis as isize, 2)),
            27 => AnyOperator::new(Split::new(axis as isize, parts(choices, *shape.get(axis)?))),
            28 if is_image => AnyOperator::new(avg_pool(choices, shape, flag)),
            29 if is_image => AnyOperator::new(pool(choices, shape, flag) as MaxPool),
            30 if is_image => {
                let sides = shape[if flag { 1 } else { 2 }..].iter().take(rank - 2);
                let sizes: Vec<_> = sides
                    .map(|&len| choices.pick(&[len / 3 + 1, len, len + len / 2, 2 * len]))
                    .collect();
                AnyOperator::new(
                    Resize::new(sizes).channels_last(flag).antialias(choices.one_in(3)),
                )
            }
            31 if shape.get(axis) > Some(&0) => {
                let (count, len) = (choices.between(1, shape[axis]), shape[axis] as u64);
                inputs.push(self.input_of(choices, DType::I64, &[count], Values::Indices(len)));
                AnyOperator::new(Gather::new(axis as isize))
            }
            _ => return None,
        };
        let shapes: Vec<_> = inputs.iter().map(|&input| self.values[input].0.shape()).collect();
        let dtype = match op.signature().outputs()[0] {
            Role::Condition => DType::Bool,
            Role::Indices => DType::I64,
            _ if choices.one_in(16) => {
                choices.pick(&[DType::F32, DType::F16, DType::F64, DType::I32])
            }
            _ => dtype,
        };
        let outputs =
            op.output_shapes(&shapes).ok()?.into_iter().map(|shape| Spec::new(dtype, shape).ok());
        let outputs: Vec<_> = outputs.collect::<Option<_>>()?;
        outputs.iter().all(|output| output.len() <= self.most_elements).then_some(())?;
        if choices.one_in(6) {
            self.backward(choices, op, inputs, outputs)
        } else {
            self.add(choices, (op.signature().name(), false), Box::new(op), inputs, outputs)
        }
    }

    fn backward(
        &mut self,
        choices: &mut Choices<'_>,
        op: AnyOperator,
        forward: Vec<usize>,
        results: Vec<Spec>,
    ) -> Option<()> {
        let mut inputs: Vec<_> = results.iter().map(|result| self.alike(choices, result)).collect();
        match op.signature().saved()? {
            Saved::Inputs => inputs.extend(&forward),
            Saved::Outputs => inputs.push(self.alike(choices, &results[0])),
            _ => {}
        }
        let (name, op) = (op.signature().name(), Backward::new(op));
        let data = forward.iter().enumerate().filter(|(input, _)| op.has_gradient_of(*input));
        let outputs = data.map(|(_, &value)| self.values[value].0.clone()).collect();
        self.add(choices, (name, true), Box::new(op), inputs, outputs)
    }

    fn add(
        &mut self,
        choices: &mut Choices<'_>,
        (name, is_backward): (&str, bool),
        op: Box<dyn Plannable>,
        inputs: Vec<usize>,
        outputs: Vec<Spec>,
    ) -> Option<()> {
        let specs: Vec<_> = inputs.iter().map(|&input| self.values[input].0.clone()).collect();
        op.plan(&Context::new(), &specs, &outputs).ok()?;
        let folds =
            ["Reduce", "Pool", "oftmax", "Norm", "Resize"].iter().any(|part| name.contains(part));
        let sums = is_backward
            && (matches!(name, "Pad" | "Gather")
                || outputs.iter().any(|output| output.len() < specs[0].len()));
        let is_wide = matches!(outputs[0].dtype(), DType::F32 | DType::F64);
        let accuracy = match inputs.iter().any(|&input| self.values[input].1) {
            true => {
                (GENTLE.contains(&name) && is_wide && !is_backward).then_some(Accuracy::Close)?
            }
            false if !(folds || sums) || !outputs[0].dtype().is_float() => Accuracy::Exact,
            false if is_wide && (self.is_plain || choices.one_in(2)) => Accuracy::Close,
            false => Accuracy::Shown,
        };
        inputs.iter().for_each(|&input| self.values[input].2 = true);
        if accuracy == Accuracy::Shown {
            self.shown.extend((self.values.len()..).take(outputs.len()));
        }
        // A benchmark compares no results.
        let is_close = accuracy == Accuracy::Close && !self.is_plain;
        self.push(
            Action::Step { op, inputs, outputs: outputs.clone(), accuracy },
            outputs,
            is_close,
        );
        Some(())
    }
}

impl fmt::Debug for GraphCase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "spare bytes {:?}, seed {}", self.spare_bytes, self.seed)?;
        let mut value = 0;
        for action in &self.actions {
            write!(f, "\n  {value}: {action:?}")?;
            value += if let Action::Step { outputs, .. } = action { outputs.len() } else { 1 };
        }
        write!(f, "\n  outputs {:?}", self.outputs)
    }
}
