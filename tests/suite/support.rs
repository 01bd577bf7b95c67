//! Short ways to run an operator on literal values.

use std::fmt::Debug;

use oplane::{Context, DType, Error, Output, Result, RunOptions, Spec, Tier, access::ReadWrite};

use crate::cases::{Buffer, Plannable};

pub const FLOATS: [DType; 4] = [DType::F16, DType::BF16, DType::F32, DType::F64];

/// The built-in backend on each tier.
pub fn tiers() -> impl Iterator<Item = Context> {
    Tier::available().iter().map(|&tier| Context::builder().tier(tier).build())
}

/// The tiers, and the reference.
pub fn backends() -> impl Iterator<Item = Context> {
    tiers().chain([Context::reference()])
}

pub fn f32_spec(shape: &[usize]) -> Spec {
    Spec::new(DType::F32, shape).unwrap()
}

pub fn numbers(buffer: &Buffer) -> Vec<f64> {
    buffer.elements().into_iter().map(|element| element.to_f64()).collect()
}

pub fn run_into(
    context: &Context,
    op: &dyn Plannable,
    inputs: &[Buffer],
    outputs: &mut [Buffer],
    options: RunOptions<'_>,
) -> Result<()> {
    let inputs: Vec<_> = inputs.iter().map(Buffer::view).collect();
    let outputs = outputs.iter_mut().map(|output| Output::from(output.view_mut::<ReadWrite>()));
    op.run(context, &inputs, &mut outputs.collect::<Vec<_>>(), options)
}

/// Runs into new outputs of the inputs' dtype.
pub fn run(
    context: &Context,
    op: &dyn Plannable,
    inputs: &[Buffer],
    shapes: &[impl AsRef<[usize]>],
) -> Vec<Buffer> {
    let blank = |shape| Buffer::blank(inputs[0].layout.spec.dtype(), shape);
    let mut outputs: Vec<_> = shapes.iter().map(AsRef::as_ref).map(blank).collect();
    run_into(context, op, inputs, &mut outputs, RunOptions::new()).unwrap();
    outputs
}

/// Checks that `result` is an error of the variant named `kind`, whose message has all of `words`.
#[track_caller]
pub fn assert_refused<T: Debug>(result: Result<T>, kind: &str, words: &[&str]) {
    let error: Error = result.expect_err("the call was accepted");
    assert!(format!("{error:?}").starts_with(kind), "expected {kind}, found {error:?}");
    for word in words {
        assert!(error.to_string().contains(word), "{word:?} is missing from: {error}");
    }
}
