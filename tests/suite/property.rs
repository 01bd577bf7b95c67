//! Runs a check on seeded, generated cases, and shrinks one that fails.

use std::fmt::Debug;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::{env, str::FromStr, sync::OnceLock};

use oplane::{DType, Pass};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestError, TestRunner};

use crate::cases::{Buffer, Case, Choices, Mode, Problem, Random, Variant, Verdict};

fn setting<T: FromStr<Err: Debug>>(name: &str, default: T) -> T {
    env::var(name).map_or(default, |text| text.parse().expect(name))
}

/// Whether there are enough cases to demand that they reach every kind. A short run may miss one by chance.
pub fn is_full_run() -> bool {
    setting("OPLANE_TEST_SCALE", 1.0) >= 1.0
}

/// Element counts from none to a few thousand.
pub fn small() -> impl Strategy<Value = usize> {
    prop_oneof![1 => 0..2usize, 4 => 2..70usize, 8 => 70..700usize, 5 => 700..5000usize]
}

/// Checks `count` things that `generate` makes from choices and a size. `label` varies the seed.
pub fn for_all<T: Debug>(
    label: impl Debug,
    count: usize,
    sizes: impl Strategy<Value = usize>,
    generate: impl Fn(&mut Choices<'_>, usize) -> T,
    check: impl Fn(&T) -> Verdict,
) {
    let (mut hasher, seed) = (DefaultHasher::new(), setting("OPLANE_TEST_SEED", 0u64));
    (seed, format!("{label:?}")).hash(&mut hasher);
    let mut runner = TestRunner::new(Config {
        cases: (count as f64 * setting("OPLANE_TEST_SCALE", 1.0)).ceil() as u32,
        rng_seed: RngSeed::Fixed(hasher.finish()),
        failure_persistence: None,
        max_shrink_iters: 1000,
        max_shrink_time: 3000,
        ..Config::default()
    });
    let trace = env::var_os("OPLANE_TEST_TRACE").is_some();
    let strategy = (sizes, prop::collection::vec(any::<u8>(), Choices::BYTES))
        .prop_map(|(size, bytes)| generate(&mut Choices::new(&bytes), size));
    let outcome = runner.run(&strategy, |case| {
        if trace {
            // Unlike `eprintln!`, this is not captured, and so survives a crash.
            writeln!(std::io::stderr(), "{case:?}")?;
        }
        check(&case).map_err(TestCaseError::fail)
    });
    match outcome {
        Ok(()) => {}
        Err(TestError::Fail(reason, case)) => panic!("{reason}\n  {case:?}\n  (test seed {seed})"),
        Err(TestError::Abort(reason)) => panic!("{reason}"),
    }
}

/// Checks `count` cases of one variant in one mode.
pub fn for_cases(
    (variant, mode): (Variant, Mode),
    count: usize,
    sizes: impl Strategy<Value = usize>,
    check: impl Fn(&Case) -> Verdict,
) {
    let generate = |choices: &mut Choices<'_>, size| Case::generate(choices, variant, mode, size);
    for_all((variant, mode, count), count, sizes, generate, check);
}

/// Every registered variant, in each mode that it has.
pub fn every_form() -> impl Iterator<Item = (Variant, Mode)> {
    let forms = |variant: Variant| variant.modes().iter().map(move |&mode| (variant, mode));
    static FORMS: OnceLock<Vec<(Variant, Mode)>> = OnceLock::new();
    FORMS
        .get_or_init(|| Variant::registered().into_iter().flat_map(forms).collect())
        .iter()
        .copied()
}

/// The forms that between them reach every kernel and every way to use memory.
pub fn distinct_forms() -> impl Iterator<Item = (Variant, Mode)> {
    every_form().filter(|&(variant, mode)| variant.is_distinct(mode))
}

/// Runs `count` checks that make their own choices, and panic if they fail.
pub fn for_bytes(count: usize, check: fn(&mut Choices<'_>)) {
    let bytes =
        |choices: &mut Choices<'_>, _| Vec::from_iter((0..96).map(|_| choices.word(1) as u8));
    for_all("bytes", count, Just(0), bytes, |bytes| {
        check(&mut Choices::new(bytes));
        Ok(())
    });
}

/// Checks `count` problems of each operator whose inputs are all data, with random `f64` inputs from 1 to 2.
pub fn for_problems(
    count: usize,
    check: impl Fn(&str, &Problem, &[Buffer], &mut Random) -> Verdict,
) {
    let is_chosen = |v: &Variant| {
        v.pass == Pass::Forward
            && (v.input, v.output) == (DType::F64, DType::F64)
            && !matches!(v.operator, "Where" | "Gather")
    };
    for variant in Variant::registered().into_iter().filter(is_chosen) {
        let generate = |choices: &mut Choices<'_>, size| {
            // As for a backward pass, MaxPool has no indices. Any dtype holds a fill value that was made for `u8`.
            (
                Problem::generate(
                    choices,
                    Variant { pass: Pass::Backward, output: DType::U8, ..variant },
                    size,
                ),
                choices.word(2),
            )
        };
        let shares_engine = variant.elementwise().is_some() && variant.operator != "Mul";
        for_all(
            variant,
            if shares_engine { count / 10 } else { count },
            1..1200usize,
            generate,
            |(problem, seed)| {
                let mut random = Random(*seed);
                let inputs = random_tensors(&problem.inputs, &mut random);
                check(variant.operator, problem, &inputs, &mut random)
            },
        );
    }
}

/// Tensors of `f64` from 1 to 2.
pub fn random_tensors(shapes: &[Vec<usize>], random: &mut Random) -> Vec<Buffer> {
    let mut values =
        std::iter::repeat_with(|| f64::from_bits(1f64.to_bits() | random.word() >> 12));
    shapes.iter().map(|shape| Buffer::holding(DType::F64, shape, &mut values)).collect()
}
