//! A chain against its steps run one by one, and against itself.

use std::cell::LazyCell;

use oplane::{Context, DType, Output, Plan, Result, RunOptions, Scalar, Spec, Tier, View, ViewMut};

use super::chain::StepCase;
use super::tolerance::sum_tolerance;
use super::{Buffer, ChainCase, Layout, Plannable, Reversed, Verdict};

/// The least and the greatest that an element may be. NaN if an infinity or a NaN leaves it open.
type Bounds = Vec<[f64; 2]>;

impl ChainCase {
    /// Checks one plan, which it returns, against the steps, and other tiers and threads against it.
    pub fn check(&self) -> Verdict<Plan> {
        let inputs = self.input_buffers();
        let (plan, found) = self.run_on(&Context::new(), &inputs)?;
        self.check_against_steps(&inputs, &found)
            .map_err(|difference| format!("{difference} from the steps\n  {plan}"))?;
        for (&tier, threads) in Tier::available().iter().zip([3, 1, 2, 7]) {
            let context = Context::builder().tier(tier).executor(Reversed(threads)).build();
            let (plan, other) = self.run_on(&context, &inputs)?;
            self.check_same(&other, &found)
                .map_err(|difference| format!("{difference} from one thread's\n  {plan}"))?;
        }
        Ok(plan)
    }

    pub fn run_on(&self, context: &Context, inputs: &[Buffer]) -> Verdict<(Plan, Buffer)> {
        let plan = self.plan(context).map_err(|error| error.to_string())?;
        let output = self.call(inputs, plan.scratch_bytes(), |inputs, outputs, options| {
            plan.run_with(inputs, outputs, options)
        });
        Ok((plan.clone(), output.map_err(|error| format!("{error}\n  {plan}"))?))
    }

    /// Hands `run` the views and the scratch memory of one run, and returns the output.
    pub fn call(
        &self,
        inputs: &[Buffer],
        scratch_bytes: usize,
        run: impl FnOnce(&[View<'_>], &mut [Output<'_>], RunOptions<'_>) -> Result<()>,
    ) -> Result<Buffer> {
        let mut output = Buffer::poisoned(self.output(), self.allocate);
        // Just past the start of a cache line, which wastes the most.
        let layout = Layout { spec: Spec::new(DType::U8, [scratch_bytes])?, misalignment: 1 };
        let mut scratch = Buffer::poisoned(&layout, self.allocate);
        let mut lent: ViewMut<'_, u8> = scratch.view_mut().typed()?;
        let options = RunOptions::new().scratch(lent.as_mut_slice().unwrap());
        run(&Vec::from_iter(inputs.iter().map(Buffer::view)), &mut [output.view_mut()], options)?;
        assert!(scratch.margins_are_intact(), "written outside the scratch memory");
        Ok(output)
    }

    /// Checks that two runs gave the same bits.
    pub fn check_same(&self, found: &Buffer, expected: &Buffer) -> Verdict {
        compare(found, expected, |_, found, expected| self.are_alike_nans(found, expected))
    }

    fn are_alike_nans(&self, a: f64, b: f64) -> bool {
        let keeps_payloads = |step: &StepCase| {
            step.variant.only_moves() && step.variant.input == step.variant.output
        };
        a.is_nan() && b.is_nan() && !self.steps.iter().all(keeps_payloads)
    }

    fn check_against_steps(&self, inputs: &[Buffer], found: &Buffer) -> Verdict {
        let mut results = Vec::new();
        for (step, sides) in self.with_side_inputs(inputs) {
            results.push(step.run(results.last().unwrap_or(&inputs[0]), sides, &step.output));
        }
        let bounds = LazyCell::new(|| self.bounds(inputs, &results));
        // A maximum may be either zero.
        let any_zero = self.steps.iter().any(StepCase::pools_floats);
        compare(found, &results[results.len() - 1], |element, found, expected| {
            let within = |[low, high]: [f64; 2]| low.is_nan() || (low..=high).contains(&found);
            self.are_alike_nans(found, expected)
                || (any_zero && found == expected)
                || bounds.as_ref().is_some_and(|bounds| within(bounds[element]))
        })
    }

    fn with_side_inputs<'a>(
        &'a self,
        inputs: &'a [Buffer],
    ) -> impl Iterator<Item = (&'a StepCase, &'a [Buffer])> {
        let mut sides = &inputs[1..];
        self.steps
            .iter()
            .map(move |step| (step, sides.split_off(..step.side_inputs.len()).unwrap()))
    }

    /// Carries the bound for sums from the first one to the output. `None` if there is no sum.
    fn bounds(&self, inputs: &[Buffer], results: &[Buffer]) -> Option<Bounds> {
        let first = self.steps.iter().position(|step| step.variant.sums_floats())?;
        let exact = first.checked_sub(1).map_or(&inputs[0], |before| &results[before]);
        let mut bounds: Bounds = numbers(exact).into_iter().map(|value| [value; 2]).collect();
        let mut value = &exact.layout.spec;
        for (step, sides) in self.with_side_inputs(inputs).skip(first) {
            let ends = step.widen(value.shape(), &bounds, sides).into_iter();
            let ordered = |[a, b]: [f64; 2]| match a.is_finite() && b.is_finite() {
                true => [a.min(b), a.max(b)],
                false => [f64::NAN; 2],
            };
            (bounds, value) = (ends.map(ordered).collect(), &step.output.spec);
        }
        Some(bounds)
    }
}

impl StepCase {
    fn run(&self, value: &Buffer, sides: &[Buffer], output: &Layout) -> Buffer {
        let inputs: Vec<_> = self.arrange(value, sides).into_iter().map(Buffer::view).collect();
        let mut output = Buffer::poisoned(output, Buffer::WITH_MARGINS);
        self.op.run(&Context::new(), &inputs, &mut [output.view_mut()], RunOptions::new()).unwrap();
        output
    }

    /// The ends of each result's range, in either order. Each step is monotonic in the chained value.
    fn widen(&self, shape: &[usize], bounds: &Bounds, sides: &[Buffer]) -> Bounds {
        let (input, output, sums) =
            (self.variant.input, self.variant.output, self.variant.sums_floats());
        let (read, written) = if sums { (DType::F64, DType::F64) } else { (input, output) };
        let spec = Spec::new(written, self.output.spec.shape()).unwrap();
        let layout = Layout { spec, misalignment: 0 };
        let apply = |pick: fn(&[f64; 2]) -> f64| {
            numbers(&self.run(
                &Buffer::holding(read, shape, bounds.iter().map(pick)),
                sides,
                &layout,
            ))
        };
        let ends = apply(|ends| ends[0]).into_iter().zip(apply(|ends| ends[1]));
        if !sums {
            return ends.map(Into::into).collect();
        }
        let (relative, underflow) = sum_tolerance(input, output);
        let round = |value: f64| Scalar::from(value).cast(output).unwrap().to_f64();
        let widened = |((low, high), magnitude): ((f64, f64), f64)| {
            let error = relative * magnitude + underflow;
            [round(low - error), round(high + error)]
        };
        ends.zip(apply(|ends| ends[0].abs().max(ends[1].abs()))).map(widened).collect()
    }
}

fn numbers(buffer: &Buffer) -> Vec<f64> {
    buffer.elements().into_iter().map(|element| element.to_f64()).collect()
}

/// Checks margins, gaps and elements. `agree` judges the elements whose bits differ.
pub(super) fn compare(
    found: &Buffer,
    expected: &Buffer,
    agree: impl Fn(usize, f64, f64) -> bool,
) -> Verdict {
    if !found.margins_are_intact() {
        return Err("the output differs in a margin".into());
    }
    if found.span() == expected.span() {
        return Ok(());
    }
    let mut pairs = found.elements().into_iter().zip(expected.elements()).enumerate();
    if let Some((flat, (a, b))) =
        pairs.find(|&(flat, (a, b))| a != b && !agree(flat, a.to_f64(), b.to_f64()))
    {
        return Err(format!("{a:?} at {:?} differs from {b:?}", found.layout.index(flat)));
    }
    let gap = found.first_differing_gap(expected);
    gap.map_or(Ok(()), |byte| Err(format!("the output differs in the gap at byte {byte}")))
}
