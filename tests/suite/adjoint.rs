//! Gradients checked without the reference: `<f(x), g> = <x, backward(g)>`.

use oplane::{Context, DType};

use crate::cases::Buffer;
use crate::property::{for_problems, random_tensors};
use crate::support::{numbers, run};

/// Leaves out the negative infinity of a MaxPool window that meets no input.
fn dot(a: &[Buffer], b: &[Buffer]) -> f64 {
    let products = a.iter().flat_map(numbers).zip(b.iter().flat_map(numbers)).map(|(a, b)| a * b);
    products.filter(|&product| product != f64::NEG_INFINITY).sum()
}

#[test]
fn every_backward_pass_is_the_adjoint_of_its_forward_pass() {
    for_problems(150, |operator, problem, inputs, random| {
        let context = Context::new();
        let forward = |inputs: &[Buffer]| run(&context, &*problem.op, inputs, &problem.outputs);
        let mut read = random_tensors(&problem.outputs, random);
        let mut expected = dot(&forward(inputs), &read);
        // The terms are near 1, and a fill value is below 256.
        let tolerance = 1e-10
            * problem.outputs.iter().map(|s| s.iter().product::<usize>()).sum::<usize>() as f64;
        if operator == "Pad" {
            let zeros = Buffer::holding(DType::F64, &problem.inputs[0], std::iter::repeat(0));
            expected -= dot(&forward(&[zeros]), &read);
        }
        if matches!(operator, "Add" | "Sub" | "Mul" | "Div" | "MaxPool" | "AdaptiveMaxPool") {
            let copy =
                |x: &Buffer| Buffer::holding(DType::F64, x.layout.spec.shape(), x.elements());
            read.extend(inputs.iter().map(copy));
        }
        let gradients = run(&context, &*problem.op.backward(), &read, &problem.inputs);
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
