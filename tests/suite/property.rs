//! Runs a check on seeded, generated cases, and shrinks one that fails.

use std::fmt::Debug;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::{env, str::FromStr};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestError, TestRunner};

use crate::cases::{Case, Choices, Mode, Variant, Verdict};

fn setting<T: FromStr<Err: Debug>>(name: &str, default: T) -> T {
    env::var(name).map_or(default, |text| text.parse().expect(name))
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
    Variant::registered().into_iter().flat_map(forms)
}
