//! A graph against its steps run one by one, and against itself.

use oplane::{
    Cast, Context, DType, Output, Plan, Result, RunOptions, Spec, Tensor, Tier, View, ViewMut,
};

use super::chain_check::compare;
use super::graph::{Accuracy, Action, Change, changed};
use super::{Buffer, GraphCase, Layout, Plannable, Reversed, Verdict};

/// A graph's steps as plans of their own, each with contiguous tensors for its results.
pub struct OneByOne<'a> {
    steps: Vec<Step<'a>>,
    values: Vec<View<'a>>,
    scratch: Vec<u8>,
    /// What the views of results and of constants point into.
    memory: Vec<Buffer>,
}

struct Step<'a> {
    plan: Plan,
    inputs: Vec<View<'a>>,
    outputs: Vec<Output<'a>>,
}

impl<'a> OneByOne<'a> {
    pub fn new(case: &GraphCase, inputs: &'a [Buffer]) -> Self {
        let mut own =
            Self { steps: Vec::new(), values: Vec::new(), scratch: Vec::new(), memory: Vec::new() };
        let mut inputs = inputs.iter();
        for action in &case.actions {
            let made = match action {
                Action::Input(..) => vec![inputs.next().unwrap().view()],
                Action::Scalar(value) => {
                    vec![own.keep(Buffer::holding(value.dtype(), &[], [*value])).0]
                }
                Action::View(source, change) => vec![
                    changed!(own.values[*source].clone(), change)
                        .unwrap_or_else(|_| changed!(own.copy(*source), change).unwrap()),
                ],
                Action::Step { op, inputs, outputs, .. } => own.add(&**op, inputs, outputs),
            };
            own.values.extend(made);
        }
        own
    }

    /// Adds the copies that give each output a tensor of its own, where no step's result is that.
    #[allow(dead_code, reason = "only the benchmark uses it")]
    pub fn with_outputs(mut self, case: &GraphCase) -> Self {
        let mut results: Vec<_> = self
            .steps
            .iter()
            .flat_map(|step| &step.outputs)
            .map(|output| (output.as_ptr(), output.spec().len()))
            .collect();
        for (value, _) in &case.outputs {
            let view = &self.values[*value];
            match results.iter().position(|&result| {
                result == (view.as_ptr(), view.spec().len()) && view.spec().is_contiguous()
            }) {
                Some(result) => _ = results.swap_remove(result),
                None => _ = self.copy(*value),
            }
        }
        self
    }

    fn keep(&mut self, mut buffer: Buffer) -> (View<'a>, Output<'a>) {
        let (first, spec) = (buffer.span_mut().as_mut_ptr(), buffer.layout.spec.clone());
        self.memory.push(buffer);
        // SAFETY: the contiguous buffer lives as long as the views do. One step writes it, before any reads it.
        unsafe {
            (
                View::from_raw_parts(first, spec.clone()).unwrap(),
                Output::from_raw_parts(first, spec).unwrap(),
            )
        }
    }

    fn copy(&mut self, value: usize) -> View<'a> {
        let dense = Spec::new(self.values[value].dtype(), self.values[value].shape()).unwrap();
        self.add(&Cast, &[value], &[dense]).remove(0)
    }

    fn add(&mut self, op: &dyn Plannable, inputs: &[usize], outputs: &[Spec]) -> Vec<View<'a>> {
        let inputs: Vec<_> = inputs.iter().map(|&input| self.values[input].clone()).collect();
        let plan = op
            .plan(&Context::new(), &Vec::from_iter(inputs.iter().map(View::spec)), outputs)
            .unwrap();
        self.scratch.resize(self.scratch.len().max(plan.scratch_bytes()), 0);
        let (results, outputs) =
            outputs.iter().map(|spec| self.keep(Buffer::blank(spec.dtype(), spec.shape()))).unzip();
        self.steps.push(Step { plan, inputs, outputs });
        results
    }

    #[allow(dead_code, reason = "only the benchmark uses it")]
    pub fn run(&mut self) {
        (0..self.steps.len()).for_each(|step| self.run_step(step));
    }

    fn run_step(&mut self, step: usize) {
        let Step { plan, inputs, outputs } = &mut self.steps[step];
        plan.run_with(inputs, outputs, RunOptions::new().scratch(&mut self.scratch)).unwrap();
    }

    /// A value, laid out as an output is.
    fn written(&self, value: usize, layout: &Layout) -> Buffer {
        let mut buffer = Buffer::poisoned(layout, Buffer::WITH_MARGINS);
        Context::new().run(&Cast, &[self.values[value].clone()], &mut [buffer.view_mut()]).unwrap();
        buffer
    }

    /// The size of a value's greatest finite element.
    fn size(&self, value: usize) -> f64 {
        let mut numbers = Tensor::<f64>::zeros(self.values[value].shape()).unwrap();
        Context::new()
            .run(&Cast, &[self.values[value].clone()], &mut [numbers.view_mut().into()])
            .unwrap();
        numbers
            .as_slice()
            .iter()
            .filter(|number| number.is_finite())
            .fold(0.0, |most, number| number.abs().max(most))
    }
}

impl GraphCase {
    /// Checks one plan, which it returns, against the steps. Other tiers, threads and a run in place must give its bits.
    pub fn check(&self) -> Verdict<Plan> {
        let inputs = self.input_buffers();
        let (plan, found) = self.run_on(&Context::new(), &inputs)?;
        let with_plan = |difference: String, whose: &str| format!("{difference} {whose}\n  {plan}");
        self.check_against_steps(&inputs, &found)
            .map_err(|difference| with_plan(difference, "from the steps"))?;
        check_same(&self.run_in_place(&plan, &inputs)?, &found)
            .map_err(|difference| with_plan(difference, "in place"))?;
        for (&tier, threads) in Tier::available().iter().zip([1, 3, 2, 7]) {
            let context = Context::builder().tier(tier).executor(Reversed(threads)).build();
            check_same(&self.run_on(&context, &inputs)?.1, &found)
                .map_err(|difference| with_plan(difference, &format!("on {tier}")))?;
        }
        Ok(plan)
    }

    pub fn run_on(&self, context: &Context, inputs: &[Buffer]) -> Verdict<(Plan, Vec<Buffer>)> {
        let (plan, mut outputs) =
            (self.plan(context).map_err(|error| error.to_string())?, self.output_buffers());
        let views: Vec<_> = inputs.iter().map(Buffer::view).collect();
        let outcome = self.call(&mut outputs, plan.scratch_bytes(), |outputs, options| {
            plan.run_with(&views, outputs, options)
        });
        outcome.map_err(|error| format!("{error}\n  {plan}")).map(|()| (plan, outputs))
    }

    /// Hands `run` the outputs and the scratch memory of one run.
    pub fn call(
        &self,
        outputs: &mut [Buffer],
        scratch_bytes: usize,
        run: impl FnOnce(&mut [Output<'_>], RunOptions<'_>) -> Result<()>,
    ) -> Result<()> {
        // Just past the start of a cache line, which wastes the most.
        let layout = Layout { spec: Spec::new(DType::U8, [scratch_bytes])?, misalignment: 1 };
        let mut scratch = Buffer::poisoned(&layout, self.allocate);
        let outputs =
            outputs.iter_mut().map(|output| Output::from(output.view_mut() as ViewMut<'_>));
        run(&mut Vec::from_iter(outputs), RunOptions::new().scratch(scratch.span_mut()))?;
        assert!(scratch.margins_are_intact(), "written outside the scratch memory");
        Ok(())
    }

    /// Runs with each output over an input, where the plan allows one.
    fn run_in_place(&self, plan: &Plan, inputs: &[Buffer]) -> Verdict<Vec<Buffer>> {
        let (mut outputs, mut pairs, mut views) =
            (self.output_buffers(), Vec::<(usize, usize)>::new(), Vec::new());
        for (input, buffer) in inputs.iter().enumerate() {
            let is_free = |output: &usize| pairs.iter().all(|pair| pair.1 != *output);
            match (0..outputs.len())
                .filter(is_free)
                .find(|&output| plan.may_overwrite(input, output))
            {
                Some(output) => {
                    Context::new()
                        .run(&Cast, &[buffer.view()], &mut [outputs[output].view_mut()])
                        .unwrap();
                    pairs.push((input, output));
                }
                None => views.push(buffer.view()),
            }
        }
        let run = |outputs: &mut [Output<'_>], options: RunOptions<'_>| {
            plan.run_with(&views, outputs, options.in_place_pairs(&pairs))
        };
        self.call(&mut outputs, plan.scratch_bytes(), run)
            .map(|()| outputs)
            .map_err(|error| error.to_string())
    }

    fn check_against_steps(&self, inputs: &[Buffer], found: &[Buffer]) -> Verdict {
        let (mut steps, mut next_step) = (OneByOne::new(self, inputs), 0);
        // How far each value may be from the steps'.
        let mut slacks = Vec::<Option<f64>>::new();
        for action in &self.actions {
            let first = slacks.len();
            let count = if let Action::Step { outputs, .. } = action { outputs.len() } else { 1 };
            let is_copied = |source: usize, change: &Change| {
                changed!(steps.values[source].clone(), change).is_err()
            };
            if matches!(action, Action::Step { .. })
                || matches!(action, Action::View(source, change) if is_copied(*source, change))
            {
                steps.run_step(next_step);
                next_step += 1;
            }
            slacks.extend(
                (first..first + count)
                    .map(|value| slack(action, value, &steps, &slacks))
                    .collect::<Vec<_>>(),
            );
            for ((value, layout), found) in self
                .outputs
                .iter()
                .zip(found)
                .filter(|((value, _), _)| (first..slacks.len()).contains(value))
            {
                let agree = |_, a: f64, b: f64| {
                    let is_close = |slack: f64| a == b || (a - b).abs() <= slack || slack > 1e25;
                    (a.is_nan() && b.is_nan()) || slacks[*value].is_some_and(is_close)
                };
                compare(found, &steps.written(*value, layout), agree)
                    .map_err(|difference| format!("value {value}: {difference}"))?;
            }
            if let Action::Step { accuracy: Accuracy::Shown, .. } = action {
                for (value, output) in (first..).zip(&mut steps.steps[next_step - 1].outputs) {
                    let shown = self.outputs.iter().position(|(own, _)| *own == value).unwrap();
                    Context::new()
                        .run(&Cast, &[found[shown].view()], std::slice::from_mut(output))
                        .unwrap();
                    slacks[value] = None;
                }
            }
        }
        Ok(())
    }
}

/// How far a value that has just been made may be from the steps'. `None` if it must have their bits.
fn slack(
    action: &Action,
    value: usize,
    steps: &OneByOne<'_>,
    earlier: &[Option<f64>],
) -> Option<f64> {
    let inputs = match action {
        Action::View(source, _) => return earlier[*source],
        Action::Step { inputs, accuracy: Accuracy::Shown | Accuracy::Close, .. } => inputs,
        _ => return None,
    };
    let len = |value: usize| steps.values[value].spec().len().max(1) as f64;
    let terms = (inputs.iter().map(|&input| len(input)).fold(0.0, f64::max) / len(value)).max(1.0);
    let largest = inputs.iter().map(|&input| steps.size(input)).fold(1.0, f64::max);
    let inherited: f64 = inputs.iter().filter_map(|&input| earlier[input]).sum();
    let rounding = if steps.values[value].dtype().size() == 2 { 1e-2 } else { 2e-5 };
    Some((2.0 * inherited + 1e-6) * largest * terms + rounding * steps.size(value))
}

fn check_same(found: &[Buffer], expected: &[Buffer]) -> Verdict {
    found.iter().zip(expected).try_for_each(|(found, expected)| {
        compare(found, expected, |_, a, b| a.is_nan() && b.is_nan())
    })
}
