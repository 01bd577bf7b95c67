//! One whole call: operator, layouts, values and options.

use std::{fmt, sync::LazyLock};

use oplane::backend::{CPU, Registry};
use oplane::{
    AnyOperator, Backward, Context, DType, Forward, Gather, Output, Pass, Plan, Result, Role,
    RunOptions, Saved, Spec, View, ViewMut,
};

use super::erased::{Plannable, elementwise, tile};
use super::layout::Layout;
use super::values::Values;
use super::{Allocate, Buffer, Choices, Problem, Random};

/// One entry of the built-in backend's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Variant {
    pub operator: &'static str,
    pub pass: Pass,
    pub input: DType,
    pub output: DType,
    pub rank: Option<usize>,
}

impl Variant {
    pub fn registered() -> Vec<Self> {
        let registry = Registry::new();
        let entries = registry.entries().filter(|entry| entry.backend() == CPU);
        let variants = entries.map(|entry| Self {
            operator: entry.operator(),
            pass: entry.pass(),
            input: entry.input().unwrap(),
            output: entry.output().unwrap(),
            rank: entry.rank(),
        });
        variants.collect()
    }

    /// The operator, if it is a row of the table.
    pub fn elementwise(self) -> Option<&'static AnyOperator> {
        static ROWS: LazyLock<Vec<AnyOperator>> = LazyLock::new(elementwise);
        ROWS.iter().find(|op| op.signature().name() == self.operator)
    }

    pub fn is_max(self) -> bool {
        self.operator.ends_with("MaxPool")
    }

    /// Whether each output element is one input element, converted at most.
    pub fn only_moves(self) -> bool {
        matches!(self.operator, "Concat" | "Split" | "Transpose" | "Cast")
            || (matches!(self.operator, "Pad" | "Gather" | "Where") && self.pass != Pass::Backward)
    }

    pub fn normalizes(self) -> bool {
        self.operator.ends_with("Softmax") || self.operator.ends_with("Norm")
    }

    /// Whether results are sums of floats, whose order the backend chooses.
    pub fn sums_floats(self) -> bool {
        let sums = self.operator.ends_with("AvgPool")
            || matches!(self.operator, "ReduceSum" | "ReduceMean" | "Resize")
            || self.normalizes()
            || self.pass == Pass::Backward;
        sums && self.output.is_float() && !self.only_moves()
    }

    /// Whether it does anything in this mode that no other form does, besides putting known kernels together.
    pub fn is_distinct(self, mode: Mode) -> bool {
        let is_program = self.elementwise().is_some()
            || self.normalizes()
            || self.operator.starts_with("Reduce")
            || self.operator.starts_with("Arg");
        let converts = self.input != self.output
            && !matches!(self.output, DType::Bool | DType::I64)
            && !self.operator.ends_with("uantize");
        let is_half = |dtype| matches!(dtype, DType::F16 | DType::BF16);
        let has_own_kernels = !converts
            && !is_half(self.input)
            && !is_half(self.output)
            && matches!(mode, Mode::Forward | Mode::Overwrite);
        !is_program
            || has_own_kernels
            || matches!(self.operator, "Add" | "Mul" | "Div")
            || (self.normalizes() && self.input == self.output)
    }

    /// The ways in which the variant can run.
    pub fn modes(self) -> &'static [Mode] {
        use Mode::*;
        let inputs = self.elementwise().map_or(&[][..], |op| op.signature().inputs());
        let data = inputs.iter().filter(|&&role| role == Role::Data).count();
        match self.pass {
            Pass::Forward if (data > 0 || self.normalizes()) && self.input == self.output => {
                &[Forward, InPlace]
            }
            Pass::Forward => &[Forward],
            Pass::Backward if data > 1 || self.operator.ends_with("Norm") => {
                &[Overwrite, Accumulate, OneOperand]
            }
            Pass::Backward if self.is_max() => &[Overwrite, Accumulate, SavedIndices],
            Pass::Backward => &[Overwrite, Accumulate],
            Pass::Tile => &[Tile],
            other => panic!("no cases are generated for {other:?}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Forward,
    InPlace,
    Tile,
    Overwrite,
    Accumulate,
    /// One gradient of several, overwritten or accumulated.
    OneOperand,
    /// A max pooling's gradient from indices, overwritten or accumulated.
    SavedIndices,
}

pub struct Case {
    pub variant: Variant,
    pub op: Box<dyn Plannable>,
    /// Every planned input, even one that is in place.
    pub inputs: Vec<Layout>,
    pub outputs: Vec<Layout>,
    pub accumulate: bool,
    pub in_place: Option<usize>,
    /// Whether the outputs are handed over as uninitialised memory.
    write_only: bool,
    values: Values,
    /// Those of the last input, if it is indices.
    indices: Option<Values>,
    pub seed: u64,
    /// The forward pass that makes the saved indices.
    saved_by: Option<AnyOperator>,
    pub allocate: Allocate,
}

impl Case {
    /// A case whose main tensor has about `elements` elements.
    pub fn generate(
        choices: &mut Choices<'_>,
        variant: Variant,
        mode: Mode,
        elements: usize,
    ) -> Self {
        // An empty output has no box.
        let elements = elements.max(usize::from(mode == Mode::Tile));
        let (strided, seed) = (choices.one_in(2), choices.word(2));
        let (values, write_only) = (values(choices, variant), choices.one_in(2));
        let accumulate = mode == Mode::Accumulate
            || (matches!(mode, Mode::OneOperand | Mode::SavedIndices) && choices.one_in(2));
        let mut saved_by = None;
        let (mut roles, mut indices) = (Vec::new(), Values::Few);
        let (op, input_shapes, output_shapes) = if mode == Mode::SavedIndices {
            let Problem { op, inputs, outputs } =
                Problem::pooling(choices, variant, elements, true);
            (
                Box::new(Backward::new(saved_by.insert(op).clone())) as Box<dyn Plannable>,
                outputs,
                inputs,
            )
        } else {
            let problem = Problem::generate(choices, variant, elements);
            let gradients = vec![Role::Data; usize::from(variant.pass == Pass::Backward)];
            roles = [&gradients, problem.op.signature().inputs()].concat();
            if let Some(gather) = problem.op.downcast_ref::<Gather>() {
                indices = Values::Indices(
                    problem.inputs[0][gather.axis(problem.inputs[0].len()).unwrap()] as u64,
                );
            }
            signature(choices, variant, mode, problem)
        };
        let index_dtype = choices.pick(&[DType::I32, DType::I64]);
        let dtype = |input: usize| match roles.get(input) {
            Some(Role::Condition) => DType::Bool,
            Some(Role::Indices) => index_dtype,
            Some(Role::Parameter) => variant.output,
            _ => variant.input,
        };
        let mut lay_out = |dtype, shape: &[usize], is_input| {
            let layout = Layout::contiguous(choices, dtype, shape);
            if strided && !choices.one_in(3) { layout.strided(choices, is_input) } else { layout }
        };
        let outputs = output_shapes.iter().enumerate().map(|(output, shape)| {
            let is_indices = variant.is_max() && output == 1;
            lay_out(if is_indices { DType::I64 } else { variant.output }, shape, false)
        });
        let outputs: Vec<_> = outputs.collect();
        let mut inputs: Vec<_> = input_shapes
            .iter()
            .enumerate()
            .map(|(input, shape)| lay_out(dtype(input), shape, true))
            .collect();
        if saved_by.is_some() {
            inputs[1] = lay_out(DType::I64, &input_shapes[1], false);
        }
        let in_place = (mode == Mode::InPlace).then(|| {
            let is_data = |&input: &usize| inputs[input].spec.dtype() == variant.output;
            let whole = Vec::from_iter(
                (0..inputs.len())
                    .filter(is_data)
                    .filter(|&input| input_shapes[input] == output_shapes[0]),
            );
            let aliased = if whole.is_empty() {
                (0..inputs.len()).find(is_data).unwrap()
            } else {
                choices.pick(&whole)
            };
            inputs[aliased] = outputs[0].clone();
            aliased
        });
        let write_only = write_only && !accumulate && in_place.is_none();
        let allocate = Buffer::WITH_MARGINS;
        Self {
            variant,
            op,
            inputs,
            outputs,
            accumulate,
            in_place,
            write_only,
            values,
            indices: roles.contains(&Role::Indices).then_some(indices),
            seed,
            saved_by,
            allocate,
        }
    }

    /// The bytes that the call reads and writes.
    pub fn bytes_moved(&self) -> usize {
        let bytes = |layout: &Layout| layout.spec.len() * layout.spec.dtype().size();
        self.inputs.iter().chain(&self.outputs).map(bytes).sum()
    }

    pub fn plan(&self, context: &Context) -> Result<Plan> {
        let specs = |layouts: &[Layout]| -> Vec<Spec> {
            layouts.iter().map(|layout| layout.spec.clone()).collect()
        };
        self.op.plan(context, &specs(&self.inputs), &specs(&self.outputs))
    }

    /// The inputs that a run is given, with the same values every time.
    pub fn input_buffers(&self) -> Vec<Buffer> {
        let mut random = Random(self.seed);
        let given = self.inputs.iter().enumerate().filter(|(i, _)| Some(*i) != self.in_place);
        let mut inputs: Vec<_> =
            given.map(|(_, layout)| self.buffer(layout, Some(&mut random))).collect();
        if let Some((indices, buffer)) = self.indices.zip(inputs.last_mut()) {
            buffer.fill(indices, &mut random);
        }
        if let Some(forward) = &self.saved_by {
            let [first, second] = [(); 2].map(|()| self.indices(forward, &mut random));
            // Each index is in its window or is -1, but no one input has all of them as its maxima.
            let pairs = first.span().chunks(8).zip(second.span().chunks(8));
            let choose = |(first, second)| {
                [&[0xff; 8][..], first, first, second][random.word() as usize % 4]
            };
            inputs[1]
                .span_mut()
                .copy_from_slice(&pairs.flat_map(choose).copied().collect::<Vec<_>>());
        }
        inputs
    }

    /// The indices of a random input's maxima.
    fn indices(&self, forward: &AnyOperator, random: &mut Random) -> Buffer {
        let mut x = Buffer::blank(DType::F32, self.outputs[0].spec.shape());
        x.fill(Values::Ordinary, random);
        let (mut maxima, mut indices) = (
            Buffer::blank(DType::F32, self.inputs[1].spec.shape()),
            self.buffer(&self.inputs[1], None),
        );
        forward
            .run(
                &Context::new(),
                &[x.view()],
                &mut [maxima.view_mut(), indices.view_mut()],
                RunOptions::new(),
            )
            .unwrap();
        indices
    }

    /// The outputs before a run: poison, unless the run reads them.
    pub fn output_buffers(&self) -> Vec<Buffer> {
        let is_read = self.accumulate || self.in_place.is_some();
        let mut random = is_read.then_some(Random(!self.seed));
        self.outputs.iter().map(|layout| self.buffer(layout, random.as_mut())).collect()
    }

    fn buffer(&self, layout: &Layout, random: Option<&mut Random>) -> Buffer {
        let mut buffer = Buffer::poisoned(layout, self.allocate);
        random.into_iter().for_each(|random| buffer.fill(self.values, random));
        buffer
    }

    /// Hands `run` the views and the options of one call, and returns the outputs.
    pub fn call(
        &self,
        inputs: &[Buffer],
        scratch_bytes: usize,
        run: impl FnOnce(&[View<'_>], &mut [Output<'_>], RunOptions<'_>) -> Result<()>,
    ) -> Result<Vec<Buffer>> {
        let mut outputs = self.output_buffers();
        // Scratch has no particular alignment or contents.
        let spec = Spec::new(DType::U8, [scratch_bytes])?;
        let mut scratch = Buffer::poisoned(&Layout { spec, misalignment: 1 }, self.allocate);
        let mut scratch_view: ViewMut<'_, u8> = scratch.view_mut().typed()?;
        let options = RunOptions::new().scratch(scratch_view.as_mut_slice().unwrap());
        let options = self.in_place.into_iter().fold(options, RunOptions::in_place);
        let views = outputs.iter_mut().map(|buffer| match self.write_only {
            true => buffer.view_mut(),
            false => Output::from(buffer.view_mut::<oplane::access::ReadWrite>()),
        });
        let inputs: Vec<_> = inputs.iter().map(Buffer::view).collect();
        run(&inputs, &mut views.collect::<Vec<_>>(), options.accumulate(self.accumulate))?;
        assert!(scratch.margins_are_intact(), "written outside the scratch memory");
        Ok(outputs)
    }

    pub fn run(&self, plan: &Plan, inputs: &[Buffer]) -> Result<Vec<Buffer>> {
        self.call(inputs, plan.useful_scratch_bytes(), |inputs, outputs, options| {
            plan.run_with(inputs, outputs, options)
        })
    }
}

type Shapes = Vec<Vec<usize>>;

/// The operator that `mode` makes of a problem, and the shapes of its inputs and outputs.
fn signature(
    choices: &mut Choices<'_>,
    variant: Variant,
    mode: Mode,
    problem: Problem,
) -> (Box<dyn Plannable>, Shapes, Shapes) {
    if mode == Mode::Tile {
        let (output, region) = problem.output_box(choices);
        let outputs = if variant.is_max() { problem.outputs.len() } else { 1 };
        let outputs = vec![region.size().to_vec(); outputs];
        let (op, fields) = tile(&problem.op, &problem.input_shapes(), output, region).unwrap();
        return (Box::new(op), fields.iter().map(|field| field.size().to_vec()).collect(), outputs);
    }
    let Problem { op, inputs, outputs: mut gradients } = problem;
    if variant.pass == Pass::Forward {
        return (Box::new(op), inputs, gradients);
    }
    match op.signature().saved() {
        Some(Saved::Inputs) => gradients.extend(inputs.clone()),
        Some(Saved::Outputs) => gradients.extend(gradients.clone()),
        _ => {}
    }
    let mut op = Backward::new(op);
    let data = |op: &Backward<_>| {
        Vec::from_iter((0..inputs.len()).filter(|&input| op.has_gradient_of(input)))
    };
    if mode == Mode::OneOperand {
        let only = choices.pick(&data(&op));
        op = op.with_respect_to([only]);
    }
    let outputs = data(&op).into_iter().map(|input| inputs[input].clone()).collect();
    (Box::new(op), gradients, outputs)
}

/// The bound on sums holds short of overflow, so their terms stay within range.
fn values(choices: &mut Choices<'_>, variant: Variant) -> Values {
    let sums = variant.sums_floats();
    // Dividing by a subnormal overflows, and scaling one underflows.
    let divides = sums && matches!(variant.operator, "Div" | "Log" | "Sqrt" | "Pow");
    let subnormals = !divides && !variant.normalizes();
    // Which of inf and NaN these make of inf depends on how they are worked out.
    let is_finite =
        variant.operator == "Resize" || (variant.normalizes() && variant.pass == Pass::Backward);
    match choices.below(8) {
        0..=2 => Values::Ordinary,
        3 => Values::Few,
        _ if is_finite && variant.input.is_float() => Values::Ordinary,
        4 => Values::Special { one_in: 300, subnormals },
        5 => Values::Special { one_in: choices.pick(&[12, 3, 1]), subnormals },
        6 if !variant.input.is_float() => Values::Extremes,
        _ if sums && variant.input.is_float() => Values::Ordinary,
        _ => Values::Bits,
    }
}

impl fmt::Debug for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { op, inputs, outputs, accumulate, in_place, write_only, values, seed, .. } = self;
        write!(f, "{op:?}\n  inputs {inputs:?}\n  outputs {outputs:?}\n  ")?;
        write!(f, "accumulate {accumulate}, in place {in_place:?}, write-only {write_only}, ")?;
        write!(f, "values {values:?} from seed {seed}")
    }
}
