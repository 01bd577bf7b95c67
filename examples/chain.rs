//! Prepares a photo for a detector: resize, letterbox, normalise and transpose. It runs them step by step and as
//! one chain, and compares time and memory.
//!
//! `cargo run --release --example chain -- [PHOTO]`, with a PNG or a JPEG. Without one it takes a 4K frame of noise.

#[path = "common/photo.rs"]
mod photo;

use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use oplane::{
    AnyOperator, Cast, Chain, Context, DType, Mul, Pad, Plan, Resize, RunOptions, Spec, Step, Sub,
    Tensor, Transpose, View, ViewMut,
};
use photo::Result;

/// Of the square that the network takes.
const SIDE: usize = 1280;
const GREY: u8 = 114;
const MEAN: [f32; 3] = [123.675, 116.28, 103.53];
const SCALE: [f32; 3] = [1.0 / 58.395, 1.0 / 57.12, 1.0 / 57.375];
const ROUNDS: usize = 15;

/// An operator, its result's dtype, and any second input.
type Stage<'a> = (AnyOperator, DType, Option<View<'a>>);

fn main() -> ExitCode {
    let outcome = match std::env::args_os().nth(1) {
        Some(path) => photo::read(Path::new(&path)).and_then(|photo| compare(photo.upright_rgb()?)),
        None => noise().and_then(|frame| compare(frame.view())),
    };
    outcome
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn noise() -> Result<Tensor<u8>> {
    let mut frame = Tensor::zeros([1, 2160, 3840, 3])?;
    fastrand::Rng::with_seed(0).fill(frame.as_mut_slice());
    Ok(frame)
}

/// From `[1, height, width, 3]` bytes to `[1, 3, SIDE, SIDE]` floats.
fn stages(height: usize, width: usize) -> Result<[Stage<'static>; 6]> {
    let sizes = [height, width].map(|len| (len * SIDE).div_ceil(height.max(width)));
    let borders = sizes.map(|len| (SIDE - len) as isize).map(|rest| (rest / 2, rest - rest / 2));
    Ok([
        (AnyOperator::new(Resize::new(sizes).channels_last(true)), DType::U8, None),
        (AnyOperator::new(Pad::new(borders).axes([1, 2]).value(GREY)), DType::U8, None),
        (AnyOperator::new(Cast), DType::F32, None),
        (AnyOperator::new(Sub), DType::F32, Some(View::new(&MEAN, [3])?.into())),
        (AnyOperator::new(Mul), DType::F32, Some(View::new(&SCALE, [3])?.into())),
        (AnyOperator::new(Transpose::new([0, 3, 1, 2])), DType::F32, None),
    ])
}

/// A plan, and memory for its result and its scratch.
struct Runner {
    plan: Plan,
    result: Vec<u32>,
    scratch: Vec<u8>,
}

impl Runner {
    fn new(plan: Plan) -> Self {
        let (result, scratch) =
            (vec![0; bytes(&plan.outputs()[0]).div_ceil(4)], vec![0; plan.scratch_bytes()]);
        Self { plan, result, scratch }
    }

    fn run(&mut self, inputs: &[View<'_>]) -> Result<View<'_>> {
        let (spec, options) =
            (&self.plan.outputs()[0], RunOptions::new().scratch(&mut self.scratch));
        let output = ViewMut::from_bytes(bytemuck::cast_slice_mut(&mut self.result), spec.clone())?;
        self.plan.run_with(inputs, &mut [output.into()], options)?;
        Ok(View::from_bytes(bytemuck::cast_slice(&self.result), spec.clone())?)
    }
}

fn bytes(spec: &Spec) -> usize {
    spec.len() * spec.dtype().size()
}

fn compare(pixels: View<'_, u8>) -> Result<()> {
    let (context, stages) = (Context::new(), stages(pixels.shape()[1], pixels.shape()[2])?);
    let (mut chain, mut inputs, mut steps) =
        (Chain::new(pixels.spec()), vec![pixels.into()], Vec::new());
    let mut value = View::spec(&inputs[0]);
    for (op, dtype, side) in &stages {
        chain = chain
            .then(Step::new(op.clone()).dtype(*dtype).side_inputs(side.iter().map(View::spec)));
        let operands: Vec<_> = [value].into_iter().chain(side.iter().map(View::spec)).collect();
        value = chain.output_spec()?;
        steps.push(Runner::new(context.plan(op, &operands, std::slice::from_ref(&value))?));
        inputs.extend(side.clone());
    }
    let mut chain = Runner::new(chain.plan(&context, value)?);

    // The best of several rounds leaves out page faults, and taking turns shares any disturbance.
    let (mut steps_time, mut chain_time) = (Duration::MAX, Duration::MAX);
    for _ in 0..ROUNDS {
        let (start, mut value) = (Instant::now(), inputs[0].clone());
        for (step, (.., side)) in steps.iter_mut().zip(&stages) {
            value = step.run(&Vec::from_iter([value].into_iter().chain(side.clone())))?;
        }
        let middle = Instant::now();
        chain.run(&inputs)?;
        (steps_time, chain_time) =
            (steps_time.min(middle - start), chain_time.min(middle.elapsed()));
    }

    let (last, earlier) = steps.split_last().ok_or("there are no steps")?;
    if last.result != chain.result {
        return Err("the chain and its steps disagree".into());
    }
    let steps_bytes: usize = earlier.iter().map(|step| bytes(&step.plan.outputs()[0])).sum();
    let chain_bytes = chain.plan.accounting().scratch_bytes();
    println!("{}", chain.plan);
    println!("steps: {steps_time:.1?}, {steps_bytes} bytes of intermediates");
    println!("chain: {chain_time:.1?}, {chain_bytes} bytes of intermediates, and the same bits");
    let speedup = steps_time.div_duration_f64(chain_time);
    println!("speedup {speedup:.2} memory {:.1}", steps_bytes as f64 / chain_bytes as f64);
    Ok(())
}
