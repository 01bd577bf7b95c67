//! Prepares a 4K frame for a network, step by step and as one chain, and compares time and memory.
//!
//! `cargo run --release --example chain`

use std::error::Error;
use std::time::{Duration, Instant};

use oplane::{
    AvgPool, Chain, Context, DType, Mul, Pad, PadMode, Plan, RunOptions, Step, Sub, Tensor,
    Transpose, View,
};

const HEIGHT: usize = 2160;
const WIDTH: usize = 3840;
const ROUNDS: usize = 15;

/// Each of the two means is within 1e-5 of its terms' mean magnitude, and no term is above 2.7.
const TOLERANCE: f32 = 2.0 * 1e-5 * 2.7;

fn main() -> Result<(), Box<dyn Error>> {
    let mut random = fastrand::Rng::with_seed(0);
    let pixels = (0..HEIGHT * WIDTH * 3).map(|_| random.u8(..)).collect();
    let frame = Tensor::new(pixels, [1, HEIGHT, WIDTH, 3])?;
    let mean = View::new(&[123.675f32, 116.28, 103.53], [3, 1, 1])?;
    let scale = View::new(&[1.0f32 / 58.395, 1.0 / 57.12, 1.0 / 57.375], [3, 1, 1])?;

    let to_planes = Transpose::new([0, 3, 1, 2]);
    let pad = Pad::new([(1, 1), (1, 1)]).axes([2, 3]).mode(PadMode::Reflect);
    let pool = AvgPool::new([3, 3]).strides([2, 2]);
    let context = Context::new();

    // Step by step: a plan and a tensor for each.
    let planes = || Tensor::<f32>::zeros([1, 3, HEIGHT, WIDTH]);
    let mut results = [
        planes()?,
        planes()?,
        planes()?,
        Tensor::zeros([1, 3, HEIGHT + 2, WIDTH + 2])?,
        Tensor::zeros([1, 3, HEIGHT / 2, WIDTH / 2])?,
    ];
    let spec = |step: usize| results[step].spec();
    let steps: [(Plan, Option<&View<'_, f32>>); 5] = [
        (context.plan(&to_planes, &[frame.spec()], &[spec(0)])?, None),
        (context.plan(&Sub, &[spec(0), mean.spec()], &[spec(1)])?, Some(&mean)),
        (context.plan(&Mul, &[spec(1), scale.spec()], &[spec(2)])?, Some(&scale)),
        (context.plan(&pad, &[spec(2)], &[spec(3)])?, None),
        (context.plan(&pool, &[spec(3)], &[spec(4)])?, None),
    ];
    let pooled = spec(4);
    let steps_bytes: usize = results[..4].iter().map(|result| size_of_val(result.as_slice())).sum();
    let mut run_steps = || {
        let mut value: View<'_> = frame.view().into();
        for ((plan, side_input), result) in steps.iter().zip(&mut results) {
            let output = &mut [result.view_mut().into()];
            match *side_input {
                None => plan.run(&[value], output)?,
                Some(side_input) => plan.run(&[value, side_input.clone().into()], output)?,
            }
            value = result.view().into();
        }
        Ok(())
    };

    // As a chain: one plan, and scratch memory for one tile.
    let chain = Chain::new(frame.spec())
        .then(Step::new(to_planes).dtype(DType::F32))
        .then(Step::new(Sub).side_inputs([mean.spec()]))
        .then(Step::new(Mul).side_inputs([scale.spec()]))
        .then(pad)
        .then(pool)
        .plan(&context, pooled.clone())?;
    let chain_bytes = chain.accounting().scratch_bytes();
    let (mut scratch, mut chained) = (vec![0; chain_bytes], Tensor::<f32>::zeros(pooled.shape())?);
    let inputs = [frame.view().into(), mean.clone().into(), scale.clone().into()];
    let mut run_chain = || {
        let options = RunOptions::new().scratch(&mut scratch);
        chain.run_with(&inputs, &mut [chained.view_mut().into()], options)
    };

    // The best of several rounds leaves out page faults, and taking turns shares any disturbance.
    let (mut steps_time, mut chain_time) = (Duration::MAX, Duration::MAX);
    for _ in 0..ROUNDS {
        steps_time = steps_time.min(time(&mut run_steps)?);
        chain_time = chain_time.min(time(&mut run_chain)?);
    }

    let mut pairs = results[4].as_slice().iter().zip(chained.as_slice());
    if !pairs.all(|(a, b)| (a - b).abs() <= TOLERANCE) {
        return Err("the chain and its steps disagree".into());
    }
    println!("{chain}");
    println!("steps: {steps_time:.1?}, {steps_bytes} bytes of intermediates");
    println!(
        "chain: {chain_time:.1?}, {chain_bytes} bytes of intermediates, and the results agree"
    );
    let speedup = steps_time.div_duration_f64(chain_time);
    println!("speedup {speedup:.2} memory {:.1}", steps_bytes as f64 / chain_bytes as f64);
    Ok(())
}

fn time(run: &mut impl FnMut() -> oplane::Result<()>) -> oplane::Result<Duration> {
    let start = Instant::now();
    run()?;
    Ok(start.elapsed())
}
