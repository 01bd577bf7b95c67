//! A chain beside its steps run one by one: an RGB frame to normalised, padded and pooled planes.

use std::slice;

use criterion::BenchmarkId;
use oplane::{
    AvgPool, Chain, Context, DType, Forward, Mul, Pad, PadMode, Plan, RunOptions, Spec, Step, Sub,
    Tensor, Transpose, View,
};

use crate::cases::Result;
use crate::harness::{Group, Harness, summarise};

/// Heights and widths, from one that runs whole to 4K.
const FRAMES: [(usize, usize); 4] = [(32, 32), (224, 224), (1080, 1920), (2160, 3840)];

pub fn measure(harness: &mut Harness) -> Result<()> {
    let names = FRAMES.map(|(height, width)| format!("frame-{width}x{height}"));
    let mut group = harness.group("chain");
    for (name, (height, width)) in names.iter().zip(FRAMES) {
        frame(&mut group, name, [1, height, width, 3])?;
    }
    group.finish();
    let speedups = names.iter().map(|name| format!("chain/{name}")).filter_map(|case| {
        Some(harness.nanoseconds(&case, "steps")? / harness.nanoseconds(&case, "chain")?)
    });
    summarise("chain: steps / chain", speedups);
    Ok(())
}

fn frame(group: &mut Group<'_>, name: &str, shape: [usize; 4]) -> Result<()> {
    let pixels = (0..shape.iter().product()).map(|index: usize| index as u8).collect();
    let frame = Tensor::new(pixels, shape)?;
    let mean = View::new(&[123.675f32, 116.28, 103.53], [3, 1, 1])?;
    let scale = View::new(&[0.0171f32, 0.0175, 0.0174], [3, 1, 1])?;
    let Pipeline { chain, inputs, mut steps } = Pipeline::new(frame.view().into())
        .then(Transpose::new([0, 3, 1, 2]), None)?
        .then(Sub, Some(mean.into()))?
        .then(Mul, Some(scale.into()))?
        .then(Pad::new([(1, 1); 2]).axes([2, 3]).mode(PadMode::Reflect), None)?
        .then(AvgPool::new([3, 3]).strides([2, 2]), None)?;

    group.bench_function(BenchmarkId::new(name, "steps"), |bencher| {
        bencher.iter(|| {
            let mut value = inputs[0].clone();
            for (plan, side_input, result) in &mut steps {
                let output = &mut [result.view_mut().into()];
                match side_input {
                    None => plan.run(slice::from_ref(&value), output).unwrap(),
                    Some(side_input) => plan.run(&[value, side_input.clone()], output).unwrap(),
                }
                value = result.view().into();
            }
        });
    });

    let plan = chain.plan(&Context::new(), chain.output_spec()?)?;
    let mut result = Tensor::<f32>::zeros(plan.outputs()[0].shape())?;
    let (mut outputs, mut scratch) = ([result.view_mut().into()], vec![0; plan.scratch_bytes()]);
    group.bench_function(BenchmarkId::new(name, "chain"), |bencher| {
        bencher.iter(|| {
            plan.run_with(&inputs, &mut outputs, RunOptions::new().scratch(&mut scratch)).unwrap();
        });
    });
    Ok(())
}

/// The same operators as a chain, and as plans that each have a tensor for their result.
struct Pipeline<'a> {
    chain: Chain,
    inputs: Vec<View<'a>>,
    steps: Vec<(Plan, Option<View<'a>>, Tensor<f32>)>,
}

impl<'a> Pipeline<'a> {
    fn new(input: View<'a>) -> Self {
        Self { chain: Chain::new(input.spec()), inputs: vec![input], steps: Vec::new() }
    }

    fn then(mut self, op: impl Forward, side_input: Option<View<'a>>) -> Result<Self> {
        let value = self.steps.last().map_or(self.inputs[0].spec(), |(.., result)| result.spec());
        let side_spec = side_input.as_ref().map(View::spec);
        let specs: Vec<Spec> = [value].into_iter().chain(side_spec.clone()).collect();
        self.chain =
            self.chain.then(Step::new(op.clone()).dtype(DType::F32).side_inputs(side_spec));
        let result = Tensor::zeros(self.chain.output_spec()?.shape())?;
        self.inputs.extend(side_input.clone());
        self.steps.push((Context::new().plan(&op, &specs, &[result.spec()])?, side_input, result));
        Ok(self)
    }
}
