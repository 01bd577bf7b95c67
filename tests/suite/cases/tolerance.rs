//! How far a result may lie from the exact one.

use std::ops::RangeInclusive;

use oplane::{Context, DType, Output, Pass, ReduceSum, RunOptions, Scalar, Tensor, View};

use super::compare::REFERENCE;
use super::{Buffer, Case, Variant};

/// A sum's error as a share of its terms' magnitudes, and what underflow may add to that.
pub(super) fn sum_tolerance(input: DType, output: DType) -> (f64, f64) {
    // Each of up to 2^12 terms that underflow may lose half of the least subnormal.
    match [input, output].contains(&DType::F64) {
        true => (1e-13, f64::from_bits(1 << 11)),
        false => (1e-5, f32::from_bits(1 << 11).into()),
    }
}

impl Variant {
    fn is_double(self) -> bool {
        [self.input, self.output].contains(&DType::F64)
    }

    /// Whether it is an elementwise function that is not correctly rounded.
    fn is_function(self) -> bool {
        const FUNCTIONS: &[&str] = &[
            "Pow",
            "HardSwish",
            "Exp",
            "Log",
            "Sin",
            "Cos",
            "Tanh",
            "Erf",
            "Sigmoid",
            "Silu",
            "Gelu",
            "GeluTanh",
        ];
        FUNCTIONS.contains(&self.operator) && self.output.is_float()
    }

    /// Whether it may differ from the reference.
    pub(super) fn is_approximate(self) -> bool {
        self.sums_floats() || self.is_function() || self.operator == "Resize"
    }

    /// The error of a function at `x`, where it is exactly `y`.
    fn function_error(self, x: f64, y: f64) -> f64 {
        let (epsilon, least) = if self.is_double() {
            (f64::EPSILON, f64::MIN_POSITIVE)
        } else {
            (f32::EPSILON.into(), f32::MIN_POSITIVE.into())
        };
        let ulp = epsilon * f64::from_bits(y.abs().max(least).to_bits() & f64::INFINITY.to_bits());
        match self.operator {
            _ if y.is_infinite() => 0.0,
            // Far out in the tail, the reference itself loses digits.
            "Gelu" | "GeluTanh" | "Silu" if self.is_double() => 1e-12 * y.abs() + 1e3 * ulp,
            "Gelu" | "GeluTanh" => 1e-6 * x.max(-2.0).abs() + ulp,
            "Sigmoid" | "Silu" if x < -87.0 && !self.is_double() => y.abs() + 4.0 * ulp,
            "Tanh" => 8.0 * ulp,
            _ => 4.0 * ulp,
        }
    }
}

fn largest(values: &[f64]) -> f64 {
    values
        .iter()
        .filter(|value| value.is_finite())
        .fold(0.0, |largest, value| value.abs().max(largest))
}

impl Case {
    /// For each output element, the results that a value within the documented bound can round to.
    pub(super) fn bounds(&self, inputs: &[Buffer]) -> Vec<Vec<RangeInclusive<f64>>> {
        let mut all = Vec::from_iter(inputs);
        let mut before = self.output_buffers();
        self.in_place.into_iter().for_each(|input| all.insert(input, &before[0]));
        let exact = self.in_double(&all, false, |_, value| value);
        let errors = self.errors(&all, &exact);
        let (relative, _) = sum_tolerance(self.variant.input, self.variant.output);
        let round = |value: f64| match self.variant.output {
            DType::U8 => value,
            float => Scalar::from(value).cast(float).unwrap().to_f64(),
        };
        let bounds = before.drain(..).zip(exact).zip(errors).map(|((before, exact), errors)| {
            let bounds = exact.as_slice().iter().zip(errors).zip(before.elements()).map(
                |((&exact, error), before)| {
                    let before = if self.accumulate { before.to_f64() } else { 0.0 };
                    let exact = if self.variant.output == DType::U8 {
                        exact.clamp(0.0, 255.0)
                    } else {
                        exact + before
                    };
                    let error =
                        if exact.is_finite() { error + relative * before.abs() } else { 0.0 };
                    round(exact - error)..=round(exact + error)
                },
            );
            bounds.collect()
        });
        bounds.collect()
    }

    fn errors(&self, inputs: &[&Buffer], exact: &[Tensor<f64>]) -> Vec<Vec<f64>> {
        let (variant, first) =
            (self.variant, Vec::from_iter(inputs[0].elements().into_iter().map(Scalar::to_f64)));
        let (relative, underflow) = sum_tolerance(variant.input, variant.output);
        let each = |tensors: &[Tensor<f64>], error: &dyn Fn(&Tensor<f64>, usize, f64) -> f64| {
            let errors = |tensor: &Tensor<f64>| {
                tensor
                    .as_slice()
                    .iter()
                    .enumerate()
                    .map(|(flat, &value)| error(tensor, flat, value))
                    .collect()
            };
            tensors.iter().map(errors).collect()
        };
        let of_sums = |magnitudes: &[Tensor<f64>]| {
            each(magnitudes, &|_, _, magnitude| relative * magnitude.abs() + underflow)
        };
        let uniform = |error: &dyn Fn(&Tensor<f64>) -> f64| {
            exact.iter().map(|tensor| vec![error(tensor); tensor.as_slice().len()]).collect()
        };
        match (variant.operator, variant.pass == Pass::Backward) {
            ("Resize", _) if variant.output == DType::U8 => uniform(&|_| 0.999),
            ("Resize", is_backward) => uniform(&|output| {
                let shares = inputs[0]
                    .layout
                    .spec
                    .shape()
                    .iter()
                    .zip(output.shape())
                    .map(|(from, to)| from.div_ceil(*to.max(&1)));
                relative
                    * largest(&first)
                    * if is_backward { shares.product::<usize>() as f64 } else { 1.0 }
            }),
            ("Softmax", false) => each(exact, &|_, _, y| 2.0 * relative * y + 1e-30),
            // Inputs are below 4 in size, and so are most of a norm's factors.
            _ if variant.normalizes() => uniform(&|output| {
                let terms = first.len() as f64 / output.as_slice().len() as f64;
                relative * (largest(output.as_slice()) + 4.0 * terms.sqrt())
            }),
            (_, false) if variant.is_function() => each(exact, &|_, flat, y| {
                variant.function_error(first.get(flat).copied().unwrap_or(0.0), y)
            }),
            (_, true) if variant.elementwise().is_some() => {
                of_sums(&self.magnitudes_of_terms(inputs, &first))
            }
            // After the gradient come inputs that choose the terms, and are not among them.
            _ => {
                let chooses = |input| {
                    input > 0 && (variant.is_max() || variant.operator.starts_with("Reduce"))
                };
                of_sums(&self.in_double(inputs, false, |input, value| {
                    if chooses(input) { value } else { value.abs() }
                }))
            }
        }
    }

    /// For an elementwise gradient, the sums of its terms' magnitudes. A function's slope may cancel, and counts as at least a quarter.
    fn magnitudes_of_terms(&self, inputs: &[&Buffer], grad: &[f64]) -> Vec<Tensor<f64>> {
        let slack = if self.variant.is_function() { 0.25 } else { 0.0 };
        let sums =
            self.in_double(inputs, true, |_, value| value).into_iter().zip(&self.outputs).map(
                |(terms, output)| {
                    let sizes = terms
                        .as_slice()
                        .iter()
                        .zip(grad)
                        .map(|(term, grad)| term.abs().max(slack * grad.abs()));
                    let sizes = Tensor::new(sizes.collect(), terms.shape()).unwrap();
                    let own = output.spec.shape().iter().rev().chain(std::iter::repeat(&1));
                    let axes = (0..terms.shape().len() as isize)
                        .rev()
                        .zip(own)
                        .filter(|(_, len)| **len == 1)
                        .map(|(axis, _)| axis);
                    let op = ReduceSum::new(Vec::from_iter(axes));
                    let mut sums = Tensor::zeros(
                        &oplane::Forward::output_shapes(&op, &[terms.shape()]).unwrap()[0],
                    )
                    .unwrap();
                    Context::run(
                        &REFERENCE,
                        &op,
                        &[sizes.view().into()],
                        &mut [sums.view_mut().into()],
                    )
                    .unwrap();
                    sums
                },
            );
        sums.collect()
    }

    /// The reference's results in `f64`, after `change` has mapped the elements of each input that is data. If they are
    /// `unsummed`, all tensors are first broadcast to the gradient's shape.
    fn in_double(
        &self,
        inputs: &[&Buffer],
        unsummed: bool,
        change: impl Fn(usize, f64) -> f64,
    ) -> Vec<Tensor<f64>> {
        let working = |value: Scalar| {
            if self.variant.is_double() {
                value.to_f64()
            } else {
                value.cast(DType::F32).unwrap().to_f64()
            }
        };
        let doubles = Vec::from_iter(inputs.iter().enumerate().map(|(input, buffer)| {
            let values = buffer.elements().into_iter().map(|value| change(input, working(value)));
            Tensor::new(values.collect(), buffer.layout.spec.shape()).unwrap()
        }));
        let shape =
            |own: &[usize]| if unsummed { inputs[0].layout.spec.shape() } else { own }.to_vec();
        let read = Vec::from_iter(inputs.iter().zip(&doubles).map(|(given, double)| {
            let view: View<'_> = if given.layout.spec.dtype() == self.variant.input {
                double.view().into()
            } else {
                given.view()
            };
            view.broadcast(shape(double.shape())).unwrap()
        }));
        let mut outputs = Vec::from_iter(
            self.outputs.iter().map(|layout| Tensor::zeros(shape(layout.spec.shape())).unwrap()),
        );
        let mut written: Vec<Output<'_>> =
            outputs.iter_mut().map(|output| output.view_mut().into()).collect();
        self.op.run(&REFERENCE, &read, &mut written, RunOptions::new()).unwrap();
        drop(written);
        outputs
    }
}
