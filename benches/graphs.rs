//! Generated graphs beside their steps run one by one, and the time that planning takes.
//!
//! `cargo bench --bench graphs -- [--count N] [--seed N] [--show CASE]`

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/suite/cases/mod.rs"]
mod cases;

use std::error::Error;
use std::time::{Duration, Instant};

use cases::{Buffer, Choices, GraphCase, OneByOne, Random};
use oplane::{AvgPool, Context, DType, Graph, LayerNorm, Output, Pad, RunOptions, Spec, Value};

const SIZES: [usize; 7] = [8, 200, 4000, 20_000, 100_000, 500_000, 3_000_000];
const ROUNDS: usize = 9;
const ROUND: Duration = Duration::from_micros(500);

/// A graph may take this many times as long as its steps.
const ALLOWED: f64 = 1.1;

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = pico_args::Arguments::from_env();
    let count: u64 = arguments.opt_value_from_str("--count")?.unwrap_or(100);
    let seed: u64 = arguments.opt_value_from_str("--seed")?.unwrap_or(0);
    let shown: Option<u64> = arguments.opt_value_from_str("--show")?;
    for (band, elements) in (0..).zip(SIZES) {
        let numbers = (band * 1000..).take(count.min(1000) as usize);
        let chosen = numbers.filter(|&number| shown.is_none_or(|shown| shown == number));
        let mut ratios = Vec::new();
        for number in chosen {
            let bytes = Random(seed << 32 | number).bytes();
            let case = GraphCase::of_kind(&mut Choices::new(&bytes), elements, true);
            let (printed, [graph, steps]) = measure(&case)?;
            if shown.is_some() || graph > ALLOWED * steps {
                println!("case {number}: {:.2} of {:.2} us, {printed}", graph / steps, steps * 1e6);
            }
            shown.inspect(|_| println!("{case:?}"));
            ratios.push(graph / steps);
        }
        let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
        let slower = ratios.iter().filter(|&&ratio| ratio > ALLOWED).count();
        if let Some(worst) = ratios.iter().copied().reduce(f64::max) {
            println!(
                "{elements:>8} elements: graph / steps {mean:.2}, worst {worst:.2}, {slower} of {count} over {ALLOWED}"
            );
        }
    }
    shown.map_or_else(time_planning, |_| Ok(()))
}

/// The printed plan, and the seconds that the graph and its steps take.
fn measure(case: &GraphCase) -> oplane::Result<(String, [f64; 2])> {
    let (plan, inputs, mut outputs) =
        (case.plan(&Context::new())?, case.input_buffers(), case.output_buffers());
    let (mut steps, mut scratch) =
        (OneByOne::new(case, &inputs).with_outputs(case), vec![0; plan.scratch_bytes()]);
    let views: Vec<_> = inputs.iter().map(Buffer::view).collect();
    let mut outputs: Vec<Output<'_>> = outputs.iter_mut().map(Buffer::view_mut).collect();
    let mut graph =
        || plan.run_with(&views, &mut outputs, RunOptions::new().scratch(&mut scratch)).unwrap();
    let mut best = [f64::INFINITY; 2];
    for _ in 0..ROUNDS {
        best = [best[0].min(seconds(&mut graph)), best[1].min(seconds(&mut || steps.run()))];
    }
    Ok((plan.to_string(), best))
}

/// The first call warms the caches, and tells how many fill a round.
fn seconds(run: &mut dyn FnMut()) -> f64 {
    let start = Instant::now();
    run();
    let calls = ROUND.div_duration_f64(start.elapsed()).clamp(1.0, 1e4) as u32;
    let start = Instant::now();
    (0..calls).for_each(|_| run());
    start.elapsed().as_secs_f64() / f64::from(calls)
}

fn time_planning() -> Result<(), Box<dyn Error>> {
    type FiveSteps = fn(Value<'_>) -> Value<'_>;
    let kinds: [(&str, FiveSteps); 3] = [
        ("formulas", |x| (x * x + 1.0).tanh() * 0.5 - x),
        ("rows", |x| (x.then(LayerNorm::new([-1])) * 2.0 + 1.0).gelu() + x),
        ("windows", |x| {
            (x.relu().then(Pad::new([(1, 1); 2]).axes([2, 3])).then(AvgPool::new([3, 3])) * 2.0)
                .abs()
        }),
    ];
    for (name, extend) in kinds {
        for side in [4, 256] {
            let spec = Spec::new(DType::F32, [1, 32, side, side])?;
            let each = [10, 1000, 10_000].map(|steps| {
                let mut plan = || {
                    let graph = Graph::new();
                    let last =
                        (0..steps / 5).fold(graph.input(spec.clone()), |value, _| extend(value));
                    graph.plan(&Context::new(), &[(last, spec.clone())]).unwrap();
                };
                (0..3).map(|_| seconds(&mut plan)).fold(f64::INFINITY, f64::min) * 1e6
                    / f64::from(steps)
            });
            println!(
                "planning {name} on {spec:?}: {each:.1?} us a step, for 10, 1000 and 10000 steps"
            );
        }
    }
    Ok(())
}
