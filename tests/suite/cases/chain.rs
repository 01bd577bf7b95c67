//! Valid chains of any operators, with their layouts, values and cap.

use std::{fmt, sync::LazyLock};

use oplane::{
    AdaptiveAvgPool, AdaptiveMaxPool, Add, AnyOperator, Cast, Chain, Concat, Context, DType, Div,
    Forward, MaxPool, Mul, Pad, PadMode, Pass, Plan, Result, Spec, Step, Sub,
};

use super::problem::{adaptive, avg_pool, pool, transpose};
use super::shapes::{planes, rank, shape};
use super::values::Values;
use super::{Allocate, Buffer, Choices, Layout, Random, Variant};

/// Every forward variant that has one output.
static VARIANTS: LazyLock<Vec<Variant>> = LazyLock::new(|| {
    let is_step = |variant: &Variant| variant.pass == Pass::Forward && variant.operator != "Split";
    Variant::registered().into_iter().filter(is_step).collect()
});

pub struct ChainCase {
    pub input: Layout,
    pub(super) steps: Vec<StepCase>,
    /// How far the cap lies above the least that can be met. `None` for no cap.
    pub spare_bytes: Option<usize>,
    values: Values,
    seed: u64,
    pub allocate: Allocate,
}

pub(super) struct StepCase {
    pub(super) variant: Variant,
    pub(super) op: AnyOperator,
    pub(super) side_inputs: Vec<Layout>,
    position: usize,
    pub(super) output: Layout,
}

impl ChainCase {
    /// A chain whose input has about `elements` elements.
    pub fn generate(choices: &mut Choices<'_>, elements: usize) -> Self {
        // Small tensors are tiled only under a cap.
        let spare_bytes = (!choices.one_in(5)).then(|| choices.below(2) << choices.below(14));
        let (seed, strided) = (choices.word(2), choices.one_in(2));
        let special = Values::Special { one_in: 40, subnormals: true };
        let values = choices.pick(&[Values::Ordinary, Values::Few, special, Values::Bits]);
        let count =
            if choices.one_in(32) { choices.between(30, 40) } else { choices.between(1, 6) };
        let dtype = if choices.one_in(2) { choices.pick(&VARIANTS).input } else { DType::F32 };
        let shape = if choices.one_in(3) {
            let rank = rank(choices, 0, elements);
            shape(choices, rank, elements)
        } else {
            let (pooled, channels_last) = (choices.pick(&[2, 2, 1, 3]), choices.one_in(2));
            planes(choices, pooled, channels_last, elements)
        };
        let input = lay_out(choices, strided, dtype, &shape);
        let mut steps = Vec::<StepCase>::new();
        for index in 0..count {
            // A long chain would run out of choices.
            let own = Random(seed + index as u64).bytes();
            let value = &steps.last().map_or(&input, |step| &step.output).spec;
            let limits = Limits {
                elements: 3 * elements + 64,
                may_divide_by_value: !steps.iter().any(StepCase::pools_floats),
                strided,
            };
            steps.push(match index < 6 {
                true => StepCase::generate(choices, value, limits),
                false => StepCase::generate(&mut Choices::new(&own), value, limits),
            });
        }
        if strided {
            let output = &mut steps[count - 1].output;
            *output = output.clone().strided(choices, false);
        }
        // The bound on sums holds short of overflow.
        let sums = steps.iter().any(|step| step.variant.sums_floats());
        let values = if sums { Values::Ordinary } else { values };
        Self { input, steps, spare_bytes, values, seed, allocate: Buffer::WITH_MARGINS }
    }

    pub fn output(&self) -> &Layout {
        &self.steps[self.steps.len() - 1].output
    }

    pub fn plan(&self, context: &Context) -> Result<Plan> {
        let append = |chain: Chain, step: &StepCase| {
            let sides = step.side_inputs.iter().map(|side| side.spec.clone());
            let unplaced = Step::new(step.op.clone()).dtype(step.variant.output).side_inputs(sides);
            chain.then(unplaced.position(step.position))
        };
        let chain = self.steps.iter().fold(Chain::new(self.input.spec.clone()), append);
        let output = self.output().spec.clone();
        let Some(spare) = self.spare_bytes else { return chain.plan(context, output) };
        let cap = chain.least_scratch_bytes(context, output.clone())? + spare;
        let plan = chain.max_scratch_bytes(cap).plan(context, output)?;
        assert!(plan.scratch_bytes() <= cap, "a cap of {cap} is exceeded by {plan}");
        Ok(plan)
    }

    /// The plan's inputs, with the same values every time.
    pub fn input_buffers(&self) -> Vec<Buffer> {
        let mut random = Random(self.seed);
        let sides = self.steps.iter().flat_map(|step| &step.side_inputs);
        let filled = |layout| {
            let mut buffer = Buffer::poisoned(layout, self.allocate);
            buffer.fill(self.values, &mut random);
            buffer
        };
        [&self.input].into_iter().chain(sides).map(filled).collect()
    }
}

#[derive(Clone, Copy)]
struct Limits {
    /// The most in a step's result.
    elements: usize,
    /// A pool leaves open a sum's last bits and a zero's sign, which a division would amplify
    /// beyond any bound.
    may_divide_by_value: bool,
    strided: bool,
}

impl StepCase {
    /// A Cast stands in for a step that does not suit the value.
    fn generate(choices: &mut Choices<'_>, value: &Spec, limits: Limits) -> Self {
        let operator = choices.pick(&[
            "Cast",
            "Transpose",
            "Transpose",
            "Pad",
            "Pad",
            "Pad",
            "Concat",
            "Concat",
            "AvgPool",
            "AvgPool",
            "AdaptiveAvgPool",
            "AdaptiveMaxPool",
            "MaxPool",
            "MaxPool",
            "Add",
            "Sub",
            "Mul",
            "Div",
        ]);
        [operator, "Cast"]
            .into_iter()
            .find_map(|operator| Self::attempt(choices, operator, value, limits))
            .unwrap()
    }

    fn attempt(
        choices: &mut Choices<'_>,
        operator: &str,
        value: &Spec,
        limits: Limits,
    ) -> Option<Self> {
        let (shape, converts) = (value.shape(), choices.one_in(4));
        let suits = |variant: &&Variant| {
            (variant.operator, variant.input) == (operator, value.dtype())
                // Truncating would turn a mean's rounding into a whole step.
                && (variant.output.is_float() || !variant.input.is_float())
                && (converts || variant.output == variant.input)
                && variant.rank.is_none_or(|pooled| pooled + 2 == shape.len())
        };
        let variants: Vec<_> = VARIANTS.iter().filter(suits).collect();
        let variant = **variants.get(choices.below(variants.len()))?;
        let channels_last = choices.one_in(2);
        let mut sides =
            Vec::from_iter(variant.elementwise().is_some().then(|| operand(choices, shape)));
        let op: AnyOperator = match operator {
            "Cast" => AnyOperator::new(Cast),
            "Transpose" => AnyOperator::new(transpose(choices, shape.len())),
            "Pad" => AnyOperator::new(pad(choices, shape)),
            "Concat" => AnyOperator::new(concat(choices, shape, &mut sides)?),
            "AvgPool" => AnyOperator::new(avg_pool(choices, shape, channels_last)),
            "MaxPool" => AnyOperator::new(pool(choices, shape, channels_last) as MaxPool),
            "AdaptiveAvgPool" | "AdaptiveMaxPool" if shape.contains(&0) => return None,
            "AdaptiveAvgPool" => {
                AnyOperator::new(adaptive(choices, shape, channels_last) as AdaptiveAvgPool)
            }
            "AdaptiveMaxPool" => {
                AnyOperator::new(adaptive(choices, shape, channels_last) as AdaptiveMaxPool)
            }
            "Add" => AnyOperator::new(Add),
            "Sub" => AnyOperator::new(Sub),
            "Mul" => AnyOperator::new(Mul),
            _ => AnyOperator::new(Div),
        };
        let comes_first = operator == "Div" && !limits.may_divide_by_value;
        let position = if comes_first { 0 } else { choices.below(sides.len() + 1) };
        let mut shapes: Vec<_> = sides.iter().map(Vec::as_slice).collect();
        shapes.insert(position, shape);
        let output =
            Layout::contiguous(choices, variant.output, &op.output_shapes(&shapes).ok()?[0]);
        let side = |shape: &Vec<usize>| lay_out(choices, limits.strided, variant.input, shape);
        let side_inputs = sides.iter().map(side).collect();
        let fits = output.spec.len() <= limits.elements.max(value.len());
        fits.then_some(Self { variant, op, side_inputs, position, output })
    }

    pub(super) fn pools_floats(&self) -> bool {
        self.variant.rank.is_some() && self.variant.output.is_float()
    }

    /// The operator's inputs.
    pub(super) fn arrange<'a>(&self, value: &'a Buffer, sides: &'a [Buffer]) -> Vec<&'a Buffer> {
        let (before, after) = sides.split_at(self.position);
        before.iter().chain([value]).chain(after).collect()
    }
}

pub(super) fn lay_out(
    choices: &mut Choices<'_>,
    strided: bool,
    dtype: DType,
    shape: &[usize],
) -> Layout {
    let layout = Layout::contiguous(choices, dtype, shape);
    if strided && choices.one_in(2) { layout.strided(choices, true) } else { layout }
}

/// A shape that broadcasts with `value`, and may be the larger one.
pub(super) fn operand(choices: &mut Choices<'_>, value: &[usize]) -> Vec<usize> {
    let (broadcasts, grows) = (!choices.one_in(3), choices.one_in(4));
    let leading = (grows && value.len() < 6).then_some(&1);
    let mut shape = Vec::from_iter(leading.into_iter().chain(value).map(|&len| match len {
        1 if grows => choices.between(1, 3),
        _ if broadcasts && choices.one_in(2) => 1,
        _ => len,
    }));
    shape.drain(..shape.iter().take_while(|&&len| len == 1).count());
    shape
}

pub(super) fn pad(choices: &mut Choices<'_>, value: &[usize]) -> Pad {
    use PadMode::*;
    let mode = choices.pick(&[Constant, Edge, Reflect, Symmetric, Wrap]);
    let pads = value.iter().map(|&len| {
        let most = choices.pick(&[0, 0, 1, 2, len / 2, len + 2]);
        [0; 2].map(|_| choices.between(0, most) as isize * choices.pick(&[1, 1, 1, 1, -1])).into()
    });
    let pads: Vec<(isize, isize)> = pads.collect();
    Pad::new(pads).mode(mode).value(choices.below(2) as u8)
}

/// Lists the shapes of the other inputs in `sides`.
fn concat(
    choices: &mut Choices<'_>,
    value: &[usize],
    sides: &mut Vec<Vec<usize>>,
) -> Option<Concat> {
    let axis = choices.below(value.len());
    let count = if choices.one_in(12) { choices.between(30, 36) } else { choices.below(4) };
    let most = value.get(axis)? / count.max(1) + 1;
    for _ in 0..count {
        sides.push([&value[..axis], &[choices.between(0, most)], &value[axis + 1..]].concat());
    }
    Some(Concat::new(choices.signed_axis(axis, value.len())))
}

impl fmt::Debug for ChainCase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { input, spare_bytes, values, seed, .. } = self;
        write!(f, "{input:?}, spare bytes {spare_bytes:?}, values {values:?} from seed {seed}")?;
        for StepCase { op, side_inputs, position, output, .. } in &self.steps {
            write!(f, "\n  {op:?} at {position} among {side_inputs:?} -> {output:?}")?;
        }
        Ok(())
    }
}
