//! The built-in backend against the reference, and against itself.

use std::{cell::LazyCell, sync::LazyLock};

use oplane::{Context, DType, Output, Pass, Plan, RunOptions, Scalar, Tensor, Tier, View};

use super::{Buffer, Case, Reversed};

/// On failure, what differed.
pub type Verdict<T = ()> = Result<T, String>;

static REFERENCE: LazyLock<Context> = LazyLock::new(Context::reference);

/// Calls that move fewer bytes than this are far from being split between threads.
const NEVER_SPLIT: usize = 128 << 10;

/// A sum's error as a share of its terms' magnitudes, and what underflow may add to that.
pub(super) fn sum_tolerance(input: DType, output: DType) -> (f64, f64) {
    // Each of up to 2^12 terms that underflow may lose half of the least subnormal.
    match [input, output].contains(&DType::F64) {
        true => (1e-13, f64::from_bits(1 << 11)),
        false => (1e-5, f32::from_bits(1 << 11).into()),
    }
}

impl Case {
    /// Checks the scalar tier against the reference, and all else against the scalar tier.
    pub fn check(&self) -> Verdict {
        let inputs = self.input_buffers();
        let (plan, scalar) = self.check_tiers(&inputs)?;
        self.check_against_reference(&inputs, &scalar)
            .map_err(|difference| format!("{difference} from the reference\n  {plan}"))
    }

    pub fn check_against_reference(&self, inputs: &[Buffer], found: &[Buffer]) -> Verdict {
        let (_, expected) = self.run_on(&REFERENCE, inputs)?;
        let bounds = LazyCell::new(|| self.sum_bounds(inputs));
        // The reference sums every gradient, and a sum or a maximum may give either zero.
        let any_zero = self.variant.pass == Pass::Backward || self.variant.is_max();
        let agree = |output: usize, element: usize, found: Scalar, expected: Scalar| {
            let (value, wanted) = (found.to_f64(), expected.to_f64());
            if self.variant.sums_floats() && wanted.is_finite() {
                return value == wanted || bounds[output][element].contains(&value);
            }
            if any_zero && found.dtype().is_float() {
                return value == wanted || (value.is_nan() && wanted.is_nan());
            }
            self.same_bits(found, expected)
        };
        self.compare(found, &expected, agree)
    }

    /// Checks that every tier and thread count, planned with scratch memory or not, gives the bits of the scalar tier,
    /// whose plan and outputs it returns.
    pub fn check_tiers(&self, inputs: &[Buffer]) -> Verdict<(Plan, Vec<Buffer>)> {
        let on = |tier| Context::builder().tier(tier);
        let (scalar_plan, scalar) = self.run_on(&on(Tier::Scalar).build(), inputs)?;
        let mut contexts: Vec<_> = Tier::available()[1..].iter().map(|&tier| on(tier)).collect();
        if self.bytes_moved() >= NEVER_SPLIT {
            let tiers = Tier::available().iter().rev().zip([2, 7]);
            contexts.extend(tiers.map(|(&tier, threads)| on(tier).executor(Reversed(threads))));
        }
        for context in contexts {
            let context = context.build();
            let (plan, found) = self.run_on(&context, inputs)?;
            self.check_same(&found, &scalar).map_err(|difference| {
                format!("{difference} from the scalar tier\n  {plan}\n  {context:?}")
            })?;
        }
        let unplanned = self.call(inputs, 0, |inputs, outputs, options| {
            self.op.run(&Context::new(), inputs, outputs, options)
        });
        self.check_same(&unplanned.map_err(|error| error.to_string())?, &scalar)
            .map_err(|difference| format!("without a plan, {difference} from the scalar tier"))?;
        Ok((scalar_plan, scalar))
    }

    pub fn run_on(&self, context: &Context, inputs: &[Buffer]) -> Verdict<(Plan, Vec<Buffer>)> {
        let failed = |error| format!("{error}\n  {context:?}");
        let plan = self.plan(context).map_err(failed)?;
        let outputs = self.run(&plan, inputs).map_err(failed)?;
        Ok((plan, outputs))
    }

    /// Checks that two runs gave the same bits.
    pub fn check_same(&self, found: &[Buffer], expected: &[Buffer]) -> Verdict {
        self.compare(found, expected, |_, _, found, expected| self.same_bits(found, expected))
    }

    /// Whether NaN payloads are part of the result.
    pub fn keeps_payloads(&self) -> bool {
        self.variant.only_moves() && self.variant.input == self.variant.output && !self.accumulate
    }

    fn same_bits(&self, a: Scalar, b: Scalar) -> bool {
        a == b || (!self.keeps_payloads() && a.to_f64().is_nan() && b.to_f64().is_nan())
    }

    /// Checks margins, gaps and elements. `agree` judges the elements whose bits differ.
    fn compare(
        &self,
        found: &[Buffer],
        expected: &[Buffer],
        agree: impl Fn(usize, usize, Scalar, Scalar) -> bool,
    ) -> Verdict {
        for (output, (found, expected)) in found.iter().zip(expected).enumerate() {
            if !found.margins_are_intact() {
                return Err(format!("output {output} differs in a margin"));
            }
            if found.span() == expected.span() {
                continue;
            }
            let pairs = found.elements().into_iter().zip(expected.elements()).enumerate();
            let mut wrong = pairs.filter(|&(flat, (a, b))| a != b && !agree(output, flat, a, b));
            if let Some((flat, (a, b))) = wrong.next() {
                let (index, more) = (found.layout.index(flat), wrong.count());
                return Err(format!(
                    "output {output} has {a:?} ({:#x}) at {index:?} and {more} more wrong, \
                     expected {b:?} ({:#x})",
                    a.to_bits(),
                    b.to_bits()
                ));
            }
            if let Some(byte) = found.first_differing_gap(expected) {
                return Err(format!("output {output} differs in the gap at byte {byte}"));
            }
        }
        Ok(())
    }

    /// For each output element, the results that a sum within the documented bound can round to.
    fn sum_bounds(&self, inputs: &[Buffer]) -> Vec<Vec<std::ops::RangeInclusive<f64>>> {
        let (relative, underflow) = sum_tolerance(self.variant.input, self.variant.output);
        let exact = self.in_double(inputs, |_, value| value);
        // The second input of MaxPool's backward pass chooses the terms, and is not one of them.
        let chooses = |input| self.variant.is_max() && input == 1;
        let magnitudes =
            self.in_double(inputs, |input, value| if chooses(input) { value } else { value.abs() });
        let round = |value: f64| Scalar::from(value).cast(self.variant.output).unwrap().to_f64();
        let bounds = self.output_buffers().into_iter().enumerate().map(|(output, before)| {
            let sums = exact[output].as_slice().iter().zip(magnitudes[output].as_slice());
            let bounds = sums.zip(before.elements()).map(|((sum, magnitude), before)| {
                let before = if self.accumulate { before.to_f64() } else { 0.0 };
                let error = relative * (magnitude.abs() + before.abs()) + underflow;
                round(sum + before - error)..=round(sum + before + error)
            });
            bounds.collect()
        });
        bounds.collect()
    }

    /// The reference's results in `f64`, after `change` has mapped each input's elements.
    fn in_double(&self, inputs: &[Buffer], change: impl Fn(usize, f64) -> f64) -> Vec<Tensor<f64>> {
        let doubles = inputs.iter().enumerate().map(|(input, buffer)| {
            let values = buffer.elements().into_iter().map(|value| change(input, value.to_f64()));
            Tensor::new(values.collect(), buffer.layout.spec.shape()).unwrap()
        });
        let (given, inputs): (_, Vec<_>) = (inputs, doubles.collect());
        let mut outputs: Vec<_> =
            self.outputs.iter().map(|layout| Tensor::zeros(layout.spec.shape()).unwrap()).collect();
        let mut read: Vec<View<'_>> = inputs.iter().map(|input| input.view().into()).collect();
        if let [gradient, indices] = given
            && indices.layout.spec.dtype() != gradient.layout.spec.dtype()
        {
            read[1] = indices.view();
        }
        let mut written: Vec<Output<'_>> =
            outputs.iter_mut().map(|output| output.view_mut().into()).collect();
        self.op.run(&REFERENCE, &read, &mut written, RunOptions::new()).unwrap();
        drop(written);
        outputs
    }
}
