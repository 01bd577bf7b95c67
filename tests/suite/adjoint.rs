//! Gradients checked without the reference: by `<f(x), g> = <x, backward(g)>`, and by finite differences.

use oplane::{Backward, Context, DType, Forward, Saved};

use crate::cases::{Buffer, Problem};
use crate::property::{for_problems, random_tensors};
use crate::support::{numbers, run};

/// Leaves out the negative infinity of a MaxPool window that meets no input.
fn dot(a: &[Buffer], b: &[Buffer]) -> f64 {
    let products = a.iter().flat_map(numbers).zip(b.iter().flat_map(numbers)).map(|(a, b)| a * b);
    products.filter(|&product| product != f64::NEG_INFINITY).sum()
}

fn reads_its_inputs(problem: &Problem) -> bool {
    problem.op.signature().saved() == Some(Saved::Inputs)
}

#[test]
fn every_backward_pass_is_the_adjoint_of_its_forward_pass() {
    for_problems(150, |operator, problem, inputs, random| {
        let is_homogeneous = problem.op.signature().saved() == Some(Saved::Nothing)
            || operator.ends_with("MaxPool")
            || matches!(
                operator,
                "Add"
                    | "Sub"
                    | "Mul"
                    | "Div"
                    | "ReduceMax"
                    | "ReduceMin"
                    | "Maximum"
                    | "Minimum"
                    | "Clip"
            );
        if !is_homogeneous {
            return Ok(());
        }
        let context = Context::new();
        let forward = |inputs: &[Buffer]| run(&context, &problem.op, inputs, &problem.outputs);
        let mut read = random_tensors(&problem.outputs, random);
        let mut expected = dot(&forward(inputs), &read);
        // The terms are near 1, and a fill value is below 256.
        let tolerance = 1e-10
            * problem.outputs.iter().map(|s| s.iter().product::<usize>()).sum::<usize>() as f64;
        if operator == "Pad" {
            let zeros = Buffer::holding(DType::F64, &problem.inputs[0], std::iter::repeat(0));
            expected -= dot(&forward(&[zeros]), &read);
        }
        if reads_its_inputs(problem) {
            let copy =
                |x: &Buffer| Buffer::holding(DType::F64, x.layout.spec.shape(), x.elements());
            read.extend(inputs.iter().map(copy));
        }
        let gradients = run(&context, &Backward::new(problem.op.clone()), &read, &problem.inputs);
        // A product is linear in each operand alone, and a quotient has degree -1 in its divisor.
        let found = match operator {
            "Mul" => vec![dot(&inputs[..1], &gradients), dot(&inputs[1..], &gradients[1..])],
            "Div" => vec![dot(&inputs[..1], &gradients), -dot(&inputs[1..], &gradients[1..])],
            _ => vec![dot(inputs, &gradients)],
        };
        let holds = found.iter().all(|found| (found - expected).abs() <= tolerance);
        holds.then_some(()).ok_or(format!("<f(x), g> is {expected}, <x, backward(g)> {found:?}"))
    });
}

/// The slope of `<f(x), g>` along a random direction in each input, by central differences.
#[test]
fn every_gradient_agrees_with_finite_differences() {
    const STEP: f64 = 1e-6;
    for_problems(60, |operator, problem, inputs, random| {
        // Operands that tie are at a kink.
        if problem.op.signature().saved().is_none()
            || matches!(operator, "Maximum" | "Minimum" | "Clip")
        {
            return Ok(());
        }
        let context = Context::new();
        let moved = |input: usize, by: f64, direction: &Buffer| {
            // Distinct values that are many steps apart, so that no maximum changes its place.
            let (values, shape) = (numbers(&inputs[input]), &problem.inputs[input]);
            let mut order = Vec::from_iter(0..values.len());
            order.sort_by(|&a, &b| values[a].total_cmp(&values[b]));
            let mut spread = numbers(direction);
            for (rank, index) in order.into_iter().enumerate() {
                spread[index] = 1.0 + rank as f64 / values.len() as f64 + by * spread[index];
            }
            Buffer::holding(DType::F64, shape, spread)
        };
        let directions = random_tensors(&problem.inputs, random);
        let point = |along: usize, by: f64| {
            let step = |input| if input == along { by } else { 0.0 };
            Vec::from_iter(
                (0..inputs.len()).map(|input| moved(input, step(input), &directions[input])),
            )
        };
        let mut read = random_tensors(&problem.outputs, random);
        let given = read.len();
        if reads_its_inputs(problem) {
            read.extend(point(0, 0.0));
        } else if problem.op.signature().saved() == Some(Saved::Outputs) {
            read.extend(run(&context, &problem.op, &point(0, 0.0), &problem.outputs));
        }
        let gradients = run(&context, &Backward::new(problem.op.clone()), &read, &problem.inputs);
        let weights = Vec::from_iter(read[..given].iter().flat_map(numbers));
        (0..inputs.len().min(3)).try_for_each(|input| {
            let [ahead, behind] = [STEP, -STEP].map(|by| {
                let outputs = run(&context, &problem.op, &point(input, by), &problem.outputs);
                Vec::from_iter(outputs.iter().flat_map(numbers))
            });
            let changes = ahead.iter().zip(&behind).zip(&weights).filter(|((a, b), _)| a != b);
            let terms = changes.map(|((a, b), weight)| (a - b) * weight / (2.0 * STEP));
            // Where terms cancel, or are small, each still has the rounding of a difference.
            let (slope, size) = terms
                .fold((0.0, 0.0), |(sum, size), term| (sum + term, size + term.abs().max(0.1)));
            let found = dot(&directions[input..=input], &gradients[input..=input]);
            let holds = (found - slope).abs() <= 1e-7 * size + 1e-12;
            holds
                .then_some(())
                .ok_or(format!("input {input}: the slope is {slope}, the gradient's {found}"))
        })
    });
}
