//! The built-in backend against the reference, and against itself.

use std::{cell::LazyCell, sync::LazyLock};

use oplane::{Context, Pass, Plan, Scalar, Tier};

use super::{Buffer, Case, Reversed};

/// On failure, what differed.
pub type Verdict<T = ()> = Result<T, String>;

pub(super) static REFERENCE: LazyLock<Context> = LazyLock::new(Context::reference);

/// Calls that move fewer bytes than this are far from being split between threads.
const NEVER_SPLIT: usize = 128 << 10;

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
        let bounds = LazyCell::new(|| self.bounds(inputs));
        // The reference sums every gradient, and a sum or a maximum may give either zero.
        let any_zero = self.variant.pass == Pass::Backward
            || self.variant.is_max()
            || self.variant.operator.starts_with("Reduce");
        let agree = |output: usize, element: usize, found: Scalar, expected: Scalar| {
            let (value, wanted) = (found.to_f64(), expected.to_f64());
            if self.variant.is_approximate()
                && !wanted.is_nan()
                && (wanted.is_finite() || self.variant.elementwise().is_some())
            {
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
        // A plan of a pooling may replay its calls, where this works them out with or without scratch memory.
        let lent = scalar_plan.useful_scratch_bytes() * usize::from(self.seed.is_multiple_of(3));
        let unplanned = self.call(inputs, lent, |inputs, outputs, options| {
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
}
