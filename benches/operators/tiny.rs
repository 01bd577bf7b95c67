//! The cost of a call: tensors of a few elements, beside ndarray's dynamic-rank equivalents.
//!
//! The `into` and `ndarray` entrants make their views on every call. A planned run keeps its own.

use std::hint::black_box;

use criterion::BenchmarkId;
use ndarray::{ArrayD, IxDyn, Zip};
use oplane::{Context, Mul, Operator, Tensor, Transpose, View};

use crate::cases::Result;
use crate::harness::{Group, Harness};

pub fn measure(harness: &mut Harness) -> Result<()> {
    let mut group = harness.group("tiny");
    mul(&mut group)?;
    transpose(&mut group)
}

fn mul(group: &mut Group<'_>) -> Result<()> {
    let (case, (a, a_array), (b, b_array)) = ("mul-4", counting(&[4])?, counting(&[4])?);
    let (mut y, mut y_array) = counting(&[4])?;
    time(group, case, "into", || {
        oplane::mul_into(black_box(&a), black_box(&b), black_box(&mut y)).unwrap();
    });
    planned(group, case, &Mul, &[a.view().into(), b.view().into()], &mut y)?;
    time(group, case, "ndarray", || {
        Zip::from(black_box(&mut y_array))
            .and_broadcast(black_box(&a_array))
            .and_broadcast(black_box(&b_array))
            .for_each(|y, a, b| *y = a * b);
    });
    Ok(())
}

fn transpose(group: &mut Group<'_>) -> Result<()> {
    let (case, (x, x_array)) = ("transpose-2x3", counting(&[2, 3])?);
    let (mut y, mut y_array) = counting(&[3, 2])?;
    time(group, case, "into", || {
        oplane::transpose_into(black_box(&x), black_box(&[1, 0][..]), black_box(&mut y)).unwrap();
    });
    planned(group, case, &Transpose::new([1, 0]), &[x.view().into()], &mut y)?;
    time(group, case, "ndarray", || {
        let permuted = black_box(&x_array).view().permuted_axes(IxDyn(black_box(&[1, 0][..])));
        black_box(&mut y_array).assign(&permuted);
    });
    Ok(())
}

fn planned(
    group: &mut Group<'_>,
    case: &str,
    op: &impl Operator,
    inputs: &[View<'_>],
    output: &mut Tensor<f32>,
) -> Result<()> {
    let specs: Vec<_> = inputs.iter().map(View::spec).collect();
    let plan = Context::new().plan(op, &specs, &[output.spec()])?;
    let mut outputs = [output.view_mut().into()];
    time(group, case, "planned", || plan.run(black_box(inputs), black_box(&mut outputs)).unwrap());
    Ok(())
}

fn time(group: &mut Group<'_>, case: &str, entrant: &str, mut call: impl FnMut()) {
    group.bench_function(BenchmarkId::new(case, entrant), |bencher| bencher.iter(&mut call));
}

/// The same values as a tensor and as an array.
fn counting(shape: &[usize]) -> Result<(Tensor<f32>, ArrayD<f32>)> {
    let values: Vec<_> = (0..shape.iter().product()).map(|index: usize| index as f32).collect();
    let array = ArrayD::from_shape_vec(shape, values.clone()).map_err(|error| error.to_string())?;
    Ok((Tensor::new(values, shape)?, array))
}
