//! Runs the five main operators at the shapes of real models, checks them against the reference
//! backend, and prints what they cost: `cargo run --release --example tour`.
//!
//! It needs only `oplane` and `std`, so it also works as the `main.rs` of another crate.

use std::hint::black_box;
use std::time::{Duration, Instant};

use oplane::{
    AvgPool, Concat, Context, Element, Forward, Mul, Pad, PadMode, Scalar, Tensor, Transpose, View,
};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result<()> {
    if cfg!(debug_assertions) {
        println!("This is a debug build. Add --release for times that mean something.\n");
    }
    row(["case", "kernel", "tier", "time", "GB/s", "x copy", "speed-up"]);

    let (to_nhwc, to_chw) = (Transpose::new([0, 2, 3, 1]), Transpose::new([2, 0, 1]));
    case::<f32, f32>("Transpose NCHW to NHWC", &to_nhwc, &[&[1, 64, 56, 56]])?;
    case::<u8, f32>("Transpose u8 HWC to f32 CHW", &to_chw, &[&[640, 640, 3]])?;

    case::<f32, f32>("Mul squeeze-excite", &Mul, &[&[1, 96, 56, 56], &[1, 96, 1, 1]])?;
    case::<f32, f32>("Mul RGB scale", &Mul, &[&[640, 640, 3], &[3]])?;

    case::<f32, f32>("Concat DenseNet", &Concat::new(1), &[&[1, 256, 28, 28], &[1, 32, 28, 28]])?;
    case::<u8, u8>("Concat RGB and alpha", &Concat::new(2), &[&[720, 1280, 3], &[720, 1280, 1]])?;

    let border = Pad::new([(1, 1), (1, 1)]).axes([2, 3]);
    case::<f32, f32>("Pad with zeros", &border, &[&[1, 64, 56, 56]])?;
    case::<f32, f32>("Pad by reflection", &border.mode(PadMode::Reflect), &[&[1, 128, 64, 64]])?;

    let (halve, blur) = (AvgPool::new([2, 2]).strides([2, 2]), AvgPool::new([3, 3]));
    case::<f32, f32>("AvgPool 2x2, stride 2", &halve, &[&[1, 128, 56, 56]])?;
    case::<f32, f32>("AvgPool 3x3, padded", &blur.pads([(1, 1); 2]), &[&[1, 192, 35, 35]])?;
    case::<f32, f32>("AvgPool global", &AvgPool::global(), &[&[8, 2048, 7, 7]])?;

    println!(
        "\nEvery result matches the scalar reference, which the speed-up is measured against."
    );
    println!("The copy is a memcpy that reads and writes as many bytes as the case does.");
    Ok(())
}

/// Plans, checks and times `op`, from inputs of type `I` to an output of type `O`.
fn case<I: Element + From<u8>, O: Element>(
    name: &str,
    op: &impl Forward,
    shapes: &[&[usize]],
) -> Result<()> {
    let tensors = shapes.iter().zip(1..).map(|(shape, seed)| noise::<I>(shape, seed));
    let tensors = tensors.collect::<Result<Vec<_>>>()?;
    let inputs: Vec<View<'_>> = tensors.iter().map(|tensor| tensor.view().into()).collect();
    let specs: Vec<_> = inputs.iter().map(View::spec).collect();
    let mut output = Tensor::<O>::zeros(&op.output_shapes(shapes)?[0])?;
    let mut expected = output.clone();

    let plan = Context::new().plan(op, &specs, &[output.spec()])?;
    let time = seconds(|| plan.run(&inputs, &mut [output.view_mut().into()]))?;
    let reference =
        seconds(|| Context::reference().run(op, &inputs, &mut [expected.view_mut().into()]))?;
    if let Some(index) = first_difference(&output, &expected) {
        return Err(format!("{name}: element {index} differs from the reference").into());
    }

    let read: usize = tensors.iter().map(|tensor| size_of_val(tensor.as_slice())).sum();
    let bytes = read + size_of_val(output.as_slice());
    let (source, mut target) = (vec![1u8; bytes / 2], vec![2u8; bytes / 2]);
    let copy = seconds(|| {
        black_box(&mut target).copy_from_slice(black_box(&source));
        Ok(())
    })?;
    row([
        name,
        plan.kernel(),
        &plan.tier().map_or("-".into(), |tier| tier.to_string()),
        &format!("{:.1} us", time * 1e6),
        &format!("{:.1}", bytes as f64 / time / 1e9),
        &format!("{:.2}", time / copy),
        &format!("{:.0}x", reference / time),
    ]);
    Ok(())
}

fn row([case, kernel, tier, time, rate, copies, speed_up]: [&str; 7]) {
    println!("{case:28} {kernel:20} {tier:8} {time:>11} {rate:>6} {copies:>7} {speed_up:>9}");
}

fn noise<T: Element + From<u8>>(shape: &[usize], mut state: u32) -> Result<Tensor<T>> {
    let values = (0..shape.iter().product()).map(|_: usize| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        T::from((state >> 24) as u8)
    });
    Ok(Tensor::new(values.collect(), shape)?)
}

/// Sums may round differently from the reference's, by up to 1e-5 of their value.
fn first_difference<T: Element>(found: &Tensor<T>, expected: &Tensor<T>) -> Option<usize> {
    found.as_slice().iter().zip(expected.as_slice()).position(|(&found, &expected)| {
        let [found, expected] = [found, expected].map(|value| Scalar::from(value).to_f64());
        found.is_nan() || (found - expected).abs() > 1e-5 * expected.abs()
    })
}

/// The median call of 50 ms.
fn seconds(mut call: impl FnMut() -> oplane::Result<()>) -> Result<f64> {
    let (end, mut times) = (Instant::now() + Duration::from_millis(50), Vec::new());
    while times.is_empty() || Instant::now() < end {
        let start = Instant::now();
        call()?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times[times.len() / 2].as_secs_f64())
}
