//! Chains give their steps' results, within the memory that they report.

use std::cell::Cell;

use oplane::backend::{CPU, Call, Kernel, Key, Registry};
use oplane::{
    Add, AvgPool, Cast, Chain, Concat, Context, DType, Error, IndexOrder, MaxPool, Mul, Pad,
    PadMode, Plan, Relu, Result, RunOptions, Spec, Split, Step, Sub, Tensor, Transpose, View,
    ViewMut,
};
use proptest::strategy::Strategy;

use crate::allocation::allocated_by;
use crate::cases::{ChainCase, Choices, Random, Reversed, Threads, Verdict, check_extreme_chain};
use crate::property::{for_all, for_bytes, is_full_run, small};
use crate::support::{assert_refused, f32_spec};

fn is_tiled(plan: &Plan) -> bool {
    plan.kernel() == "tiled-steps"
}

/// Checks generated chains, of which at least one in five must run in tiles.
fn for_chains(
    count: usize,
    sizes: impl Strategy<Value = usize>,
    generate: impl Fn(&mut Choices<'_>, usize) -> ChainCase,
    check: impl Fn(&ChainCase) -> Verdict<Plan>,
) {
    let (all, tiled) = (Cell::new(0), Cell::new(0));
    for_all(("chains", count), count, sizes, generate, |case| {
        tiled.set(tiled.get() + usize::from(is_tiled(&check(case)?)));
        all.set(all.get() + 1);
        Ok(())
    });
    let are_enough = tiled.get() >= all.get() / 5 || !is_full_run();
    assert!(are_enough, "only {tiled:?} of {all:?} chains ran in tiles");
}

#[test]
fn small_chains_match_their_steps() {
    for_chains(500, small(), ChainCase::generate, ChainCase::check);
}

/// A chain whose printed plan has these words.
fn chain_with(words: &str, capped: bool, choices: &mut Choices<'_>, size: usize) -> ChainCase {
    let mut random = Random(choices.word(8));
    let candidates = std::iter::repeat_with(|| {
        let mut case = ChainCase::generate(&mut Choices::new(&random.bytes()), size);
        case.spare_bytes = case.spare_bytes.filter(|_| capped);
        case
    });
    let suits = |case: &ChainCase| case.plan(&Context::new()).unwrap().to_string().contains(words);
    candidates.take(10_000).find(suits).expect(words)
}

#[test]
fn large_chains_match_their_steps_without_a_cap_and_on_real_threads() {
    let generate = |choices: &mut Choices<'_>, size| chain_with("tiles", false, choices, size);
    for_chains(10, 200_000..600_000usize, generate, |case| {
        let inputs = case.input_buffers();
        let (_, alone) = case.run_on(&Context::new(), &inputs)?;
        let (_, shared) = case.run_on(&Context::builder().executor(Threads(3)).build(), &inputs)?;
        case.check_same(&shared, &alone)?;
        case.check()
    });
}

#[test]
fn pads_and_joins_that_skip_their_copy_match_their_steps() {
    let generate = |choices: &mut Choices<'_>, size| chain_with("no copy", true, choices, size);
    for_chains(50, 3000..20_000usize, generate, ChainCase::check);
}

#[test]
fn a_chain_allocates_nothing_while_it_runs() {
    for_chains(500, small(), ChainCase::generate, |case| {
        let plan = case.plan(&Context::builder().executor(Reversed(2)).build()).unwrap();
        let mut bytes = 0;
        let output =
            case.call(&case.input_buffers(), plan.scratch_bytes(), |inputs, outputs, options| {
                bytes = allocated_by(|| plan.run_with(inputs, outputs, options));
                Ok(())
            });
        // Only shapes up to rank 8 stay off the heap.
        let may_allocate = case.output().spec.rank() > 8;
        match output.is_ok() && (bytes == 0 || may_allocate) {
            true => Ok(plan),
            false => Err(format!("allocated {bytes} bytes\n  {plan}")),
        }
    });
}

#[test]
fn extreme_chains_meet_exactly_the_caps_that_they_can() {
    for_bytes(5000, check_extreme_chain);
}

/// From interleaved bytes to normalised, padded and pooled planes.
fn frame(height: usize, width: usize) -> Chain {
    let per_channel = || [f32_spec(&[3, 1, 1])];
    Chain::new(Spec::new(DType::U8, [1, height, width, 3]).unwrap())
        .then(Step::new(Transpose::new([0, 3, 1, 2])).dtype(DType::F32))
        .then(Step::new(Sub).side_inputs(per_channel()))
        .then(Step::new(Mul).side_inputs(per_channel()))
        .then(Pad::new([(1, 1); 2]).axes([2, 3]).mode(PadMode::Reflect))
        .then(AvgPool::new([3, 3]).strides([2, 2]))
}

fn plan_on(context: &Context, chain: &Chain) -> Result<Plan> {
    chain.plan(context, chain.output_spec()?)
}

fn plan(chain: &Chain) -> Result<Plan> {
    plan_on(&Context::new(), chain)
}

#[test]
fn large_tensors_run_in_tiles_and_small_ones_whole() -> Result<()> {
    let large = plan(&frame(2160, 3840))?;
    assert!(is_tiled(&large) && large.scratch_bytes() < 4 << 20, "{large}");
    assert!(large.to_string().contains("Pad (no copy)"), "{large}");
    assert_eq!(large.accounting().scratch_bytes(), large.scratch_bytes());
    assert_eq!(large.accounting().required_memory(0)?, 3 * 1080 * 1920);
    assert_eq!(large.accounting().required_data(2)?, 3);
    assert!(!is_tiled(&plan(&frame(16, 16))?));

    let planes = f32_spec(&[1, 1, 2048, 2048]);
    let gate = Step::new(Mul).side_inputs([planes.clone()]);
    let covers_everything = Chain::new(planes).then(AvgPool::global()).then(gate);
    assert!(!is_tiled(&plan(&covers_everything)?));
    Ok(())
}

#[test]
fn a_registry_of_its_own_does_not_stop_a_context_from_tiling() -> Result<()> {
    let context = Context::builder().registry(Registry::new()).build();
    assert!(is_tiled(&plan_on(&context, &frame(2160, 3840))?));
    Ok(())
}

#[test]
fn each_thread_gets_scratch_memory_as_far_as_the_cap_allows() -> Result<()> {
    let (chain, threaded) = (frame(2160, 3840), Context::builder().executor(Threads(4)).build());
    let one = plan(&chain)?.scratch_bytes();
    assert!((3 * one..=4 * one).contains(&plan_on(&threaded, &chain)?.scratch_bytes()));
    let capped = plan_on(&threaded, &chain.max_scratch_bytes(2 * one))?;
    assert!((one + 1..=2 * one).contains(&capped.scratch_bytes()), "{capped}");
    Ok(())
}

#[test]
fn a_cap_that_cannot_be_met_gives_the_least_that_can() -> Result<()> {
    let chain = frame(480, 640);
    let least = chain.least_scratch_bytes(&Context::new(), chain.output_spec()?)?;
    let under = |cap| plan(&chain.clone().max_scratch_bytes(cap));
    assert_eq!(under(least)?.scratch_bytes(), least);
    assert_refused(under(least - 1), "Memory", &["Chain", &least.to_string()]);
    let lone = Chain::new(f32_spec(&[1000])).then(Cast).max_scratch_bytes(0);
    assert_eq!(plan(&lone)?.scratch_bytes(), 0);
    Ok(())
}

#[test]
fn an_invalid_step_is_refused_by_its_number() {
    let after_cast = |step: Step| plan(&Chain::new(f32_spec(&[1, 2, 4])).then(Cast).then(step));
    let times = |side| Step::new(Mul).side_inputs([side]);
    let bytes = Spec::new(DType::U8, [4]).unwrap();
    let with_indices = MaxPool::new([2]).indices(IndexOrder::RowMajor);
    assert_refused(plan(&Chain::new(f32_spec(&[4]))), "Argument", &["Chain", "no steps"]);
    assert_refused(after_cast(Mul.into()), "Argument", &["step 1", "Mul", "1 inputs"]);
    assert_refused(after_cast(times(f32_spec(&[3]))), "Shape", &["step 1", "Mul"]);
    assert_refused(after_cast(times(bytes)), "DType", &["step 1", "u8", "f32"]);
    assert_refused(after_cast(times(f32_spec(&[4])).position(2)), "Argument", &["position is 2"]);
    assert_refused(after_cast(Split::even(2, 2).into()), "Argument", &["step 1", "2 outputs"]);
    assert_refused(after_cast(with_indices.into()), "Argument", &["step 1", "2 outputs"]);
    assert_refused(
        after_cast(Step::new(oplane::Transpose::reversed()).dtype(DType::U8)),
        "DType",
        &["f32 -> u8"],
    );
}

#[test]
fn the_output_must_suit_the_last_step() -> Result<()> {
    let into =
        |step: Step, output| Chain::new(f32_spec(&[4])).then(step).plan(&Context::new(), output);
    let halves = Spec::new(DType::F16, [4])?;
    assert_eq!(into(Cast.into(), halves.clone())?.outputs()[0], halves);
    assert_refused(into(Step::new(Cast).dtype(DType::F64), halves), "DType", &["f16", "f64"]);
    assert_refused(into(Cast.into(), f32_spec(&[5])), "Shape", &["[5]", "[4]"]);
    assert_refused(into(Cast.into(), Spec::strided(DType::F32, [4], [0])?), "Layout", &["step 0"]);
    Ok(())
}

#[test]
fn a_refused_run_writes_nothing() -> Result<()> {
    let (x, mut y) = (View::new(&[1f32; 4], [4])?, Tensor::<f32>::zeros([4])?);
    let plan = plan(&Chain::new(x.spec()).then(Relu).then(Step::new(Add).side_inputs([x.spec()])))?;
    let (inputs, mut scratch) = ([x.clone().into(), x.into()], vec![0; plan.scratch_bytes()]);
    let mut run = |inputs, options: RunOptions<'_>| {
        plan.run_with(inputs, &mut [y.view_mut().into()], options)
    };
    let lend = |scratch| RunOptions::new().scratch(scratch);
    assert_refused(run(&inputs, lend(&mut scratch[1..])), "Memory", &["scratch"]);
    assert_refused(run(&inputs[..1], RunOptions::new()), "Argument", &["1 inputs, expected 2"]);
    assert_refused(run(&inputs[..1], RunOptions::new().in_place(2)), "Argument", &["in place"]);
    assert_eq!(y.as_slice(), [0.0; 4]);
    Ok(())
}

/// Runs a chain whose output is `f32`.
fn run(plan: &Plan, inputs: &[View<'_>]) -> Result<Vec<f32>> {
    let mut output = Tensor::<f32>::zeros(plan.outputs()[0].shape())?;
    let mut scratch = vec![0xff; plan.scratch_bytes()];
    let options = RunOptions::new().scratch(&mut scratch);
    plan.run_with(inputs, &mut [output.view_mut().into()], options)?;
    Ok(output.as_slice().to_vec())
}

#[test]
fn tiles_of_an_output_too_large_for_the_caches_are_all_written() -> Result<()> {
    let (shape, gain) = ([3, 1500, 1201], View::new(&[2f32, 3.0, 5.0], [3, 1, 1])?);
    let x = Tensor::new((0..shape.iter().product()).map(|i: usize| i as f32).collect(), shape)?;
    let scaled: Tensor<f32> = oplane::mul(&x, &gain)?;
    let pad = Pad::new([(0, 0), (1, 2), (3, 0)]).mode(PadMode::Edge);
    let per_channel = |step: Step| step.side_inputs([gain.spec()]);
    let cases: [(Step, Tensor<f32>); 3] = [
        (per_channel(Add.into()), oplane::add(&scaled, &gain)?),
        (pad.clone().into(), oplane::pad(&scaled, &pad)?),
        (Transpose::new([0, 2, 1]).into(), oplane::transpose(&scaled, [0, 2, 1])?),
    ];
    let inputs = [x.view().into(), gain.clone().into(), gain.clone().into()];
    for (last, expected) in cases {
        let chain = Chain::new(x.spec()).then(per_channel(Mul.into())).then(last);
        let context = Context::builder().executor(Threads(2)).build();
        let plan = plan_on(&context, &chain.max_scratch_bytes(4 << 20))?;
        assert!(run(&plan, &inputs[..plan.inputs().len()])? == expected.as_slice(), "{plan}");
    }
    Ok(())
}

#[test]
fn a_step_may_join_thousands_of_inputs() -> Result<()> {
    let values: Vec<_> = (0..3000u16).map(f32::from).collect();
    let mut inputs: Vec<View<'_>> =
        values.chunks(3).map(|part| View::new(part, [3]).unwrap().into()).collect();
    inputs[..=400].rotate_right(1);
    let sides = inputs[1..].iter().map(View::spec);
    let join = Step::new(Concat::new(0)).side_inputs(sides).position(400);
    assert_eq!(run(&plan(&Chain::new(inputs[0].spec()).then(Cast).then(join))?, &inputs)?, values);
    Ok(())
}

/// A Cast that negates, and writes over all of its scratch memory first.
struct Negate;

impl Kernel for Negate {
    fn run(&self, call: &mut Call<'_>) -> Result<()> {
        call.take_scratch()[..self.scratch_bytes()].fill(0x7f);
        let values = call.input(0)?.typed::<f32>()?.to_vec()?;
        if values[0] == 0.0 {
            return Err(Error::backend("found a zero"));
        }
        let mut output: ViewMut<'_, f32> = call.output(0)?.typed()?;
        output.as_mut_slice().unwrap().iter_mut().zip(values).for_each(|(y, x)| *y = -x);
        Ok(())
    }

    fn scratch_bytes(&self) -> usize {
        1000
    }
}

#[test]
fn a_plug_in_step_runs_whole_between_fused_ones() -> Result<()> {
    const LEN: usize = 1 << 22;
    // Under the built-in backend's name too, the plug-in's kernel is the one that runs.
    for backend in ["npu", CPU] {
        let mut registry = Registry::new();
        let key = Key::new::<Cast>().dtypes(DType::F32, DType::F32);
        registry.register(backend, key, |_, _| Ok(Negate));
        let context = Context::builder().registry(registry).backend(backend).build();
        let add = || Step::new(Add).side_inputs([f32_spec(&[])]);
        let steps = [add(), add(), Cast.into(), add(), add()];
        let chain = steps.into_iter().fold(Chain::new(f32_spec(&[LEN])), Chain::then);
        let plan = plan_on(&context, &chain)?;
        let stages =
            format!("(Add + Add fused), then Cast whole on {backend}, then (Add + Add fused)");
        assert!(plan.to_string().contains(&stages), "{plan}");
        assert_eq!(plan.backend(), backend);
        let run_on = |value: f32| {
            let x = Tensor::new(vec![value; LEN], [LEN])?;
            let mut inputs = vec![View::new(&[1f32], [])?.into(); 5];
            inputs[0] = x.view().into();
            run(&plan, &inputs)
        };
        assert!(run_on(5.0)? == vec![-5.0; LEN]);
        assert_refused(run_on(-2.0).map(drop), "Backend", &["found a zero"]);
    }
    Ok(())
}
