//! Every registered variant against the reference, on every tier and with several thread counts.

use std::cell::Cell;
use std::collections::BTreeSet;

use oplane::{Context, DType};

use crate::cases::{Case, Choices, Mode, Random, Threads, Variant};
use crate::property::{every_form, for_all, for_cases, is_full_run, small};

/// Bytes moved from which work is split between threads, and from which stores stream, with room
/// to spare.
const SPLIT: usize = 1200 << 10;
const STREAMED: usize = 34 << 20;

fn forms_of(operator: &str) -> Vec<(Variant, Mode)> {
    every_form().filter(|(variant, _)| variant.operator == operator).collect()
}

/// Favours f32 and two pooled axes, which have the most kernel strategies.
fn any_form(choices: &mut Choices<'_>, forms: &[(Variant, Mode)]) -> (Variant, Mode) {
    let is_single = |variant: &Variant| (variant.input, variant.output) == (DType::F32, DType::F32);
    let (any_pair, any_rank) =
        (choices.one_in(2) || !forms.iter().any(|form| is_single(&form.0)), !choices.one_in(3));
    let candidates = forms.iter().copied().filter(|(variant, _)| {
        (any_pair || is_single(variant)) && (any_rank || variant.rank.is_none_or(|rank| rank == 2))
    });
    choices.pick(&candidates.collect::<Vec<_>>())
}

/// Operators that share an engine need not each try all of it. Mul and Div do so for the rows of the table.
fn effort(operator: &str, count: usize) -> usize {
    match operator {
        "Mul" | "Div" | "Pad" | "Concat" | "Split" | "Transpose" | "Cast" => count,
        _ if operator.ends_with("Pool") => count,
        "ReduceSum" | "ArgMax" | "Softmax" | "LayerNorm" | "Gather" | "Resize" => count / 2,
        _ if forms_of(operator)[0].0.elementwise().is_some() => count / 20,
        _ => count / 8,
    }
}

fn against_the_reference(operator: &str, mode: Mode) {
    let forms = Vec::from_iter(forms_of(operator).into_iter().filter(|form| form.1 == mode));
    assert!(!forms.is_empty(), "{operator} has no variant for {mode:?}");
    let generate = |choices: &mut Choices<'_>, size| {
        let (variant, mode) = any_form(choices, &forms);
        Case::generate(choices, variant, mode, size)
    };
    for_all((operator, mode), effort(operator, 800), small(), generate, Case::check);
    for &form in &forms {
        let exercised = Cell::new(false);
        for_cases(
            form,
            effort(operator, 120).div_ceil(forms.len()).max(2),
            40..1500usize,
            |case| {
                exercised
                    .set(exercised.get() || case.outputs.iter().any(|out| !out.spec.is_empty()));
                case.check()
            },
        );
        assert!(exercised.get() || !is_full_run(), "{form:?} was never exercised");
    }
    // Pooling has the most axes, so it needs more elements before any of them is long.
    let medium = if operator.ends_with("Pool") { 100 } else { 24 };
    for_all(
        (operator, mode, "medium"),
        effort(operator, medium),
        5_000..20_000usize,
        generate,
        Case::check,
    );
    for_all(
        (operator, mode, "large"),
        effort(operator, 8),
        20_000..200_000usize,
        generate,
        Case::check,
    );
}

/// A case that moves at least `bytes`, and not many times more.
pub fn moving(choices: &mut Choices<'_>, forms: &[(Variant, Mode)], bytes: usize) -> Case {
    let mut random = Random(choices.word(8));
    let mut candidates = std::iter::repeat_with(|| {
        let bytes_of_choices = random.bytes();
        let choices = &mut Choices::new(&bytes_of_choices);
        let (variant, mode) = any_form(choices, forms);
        Case::generate(choices, variant, mode, bytes / variant.input.size() * 3 / 4)
    });
    candidates.find(|case| (bytes..2 * bytes).contains(&case.bytes_moved())).unwrap()
}

/// Sizes at which the reference is too slow, so the scalar tier on one thread stands in for it.
fn against_the_scalar_tier(operator: &str, bytes: usize, count: usize) {
    let forms = forms_of(operator);
    let generate = |choices: &mut Choices<'_>, bytes| moving(choices, &forms, bytes);
    for_all((operator, bytes), count, bytes..bytes + (2 << 20), generate, |case| {
        let inputs = case.input_buffers();
        let (_, scalar) = case.check_tiers(&inputs)?;
        let threaded = Context::builder().executor(Threads(3)).build();
        let (plan, found) = case.run_on(&threaded, &inputs)?;
        case.check_same(&found, &scalar).map_err(|difference| {
            format!("on threads, {difference} from the scalar tier\n  {plan}")
        })
    });
}

fn has_mode(operator: &str, modes: &[Mode]) -> Vec<Mode> {
    let forms = forms_of(operator);
    modes.iter().copied().filter(|&mode| forms.iter().any(|form| form.1 == mode)).collect()
}

macro_rules! operator {
    ($module:ident: $operator:expr $(, $test:ident: $modes:expr)*) => {
        mod $module {
            use super::Mode::*;
            use super::*;

            $(#[test]
            fn $test() {
                let modes = has_mode($operator, &$modes);
                assert!(!modes.is_empty());
                modes.into_iter().for_each(|mode| against_the_reference($operator, mode));
            })*

            #[test]
            fn split_and_streamed() {
                against_the_scalar_tier($operator, SPLIT, effort($operator, 16));
                // Pooling never streams, so only the size is new to it.
                against_the_scalar_tier($operator, STREAMED, if $operator.ends_with("Pool") { 1 } else { effort($operator, 2) });
            }
        }
    };
}

macro_rules! operators {
    ($($module:ident: $operator:literal $(, $test:ident: $mode:ident)*;)+) => {
        const OPERATORS: &[&str] = &[$($operator),+];
        $(operator!($module: $operator, forward: [Forward], tile: [Tile], backward: [Overwrite], backward_accumulating: [Accumulate] $(, $test: [$mode])*);)+
    };
}

operators! {
    pad: "Pad";
    concat: "Concat";
    split: "Split";
    transpose: "Transpose";
    cast: "Cast";
    avg_pool: "AvgPool";
    max_pool: "MaxPool", backward_from_indices: SavedIndices;
    adaptive_avg_pool: "AdaptiveAvgPool";
    adaptive_max_pool: "AdaptiveMaxPool", backward_from_indices: SavedIndices;
    reduce_sum: "ReduceSum";
    reduce_mean: "ReduceMean";
    reduce_max: "ReduceMax";
    reduce_min: "ReduceMin";
    softmax: "Softmax", in_place: InPlace;
    log_softmax: "LogSoftmax", in_place: InPlace;
    layer_norm: "LayerNorm", in_place: InPlace, backward_of_one_operand: OneOperand;
    rms_norm: "RmsNorm", in_place: InPlace, backward_of_one_operand: OneOperand;
    group_norm: "GroupNorm", in_place: InPlace, backward_of_one_operand: OneOperand;
    gather: "Gather";
    resize: "Resize";
}

operator!(arg_max: "ArgMax", forward: [Forward, Tile]);
operator!(arg_min: "ArgMin", forward: [Forward, Tile]);

macro_rules! row {
    ($(#[$doc:meta])* $op:ident as $name:ident $operands:tt -> $result:ident $formula:tt) => {
        operator!($name: stringify!($op), forward: [Forward, InPlace, Tile]);
    };
    ($(#[$doc:meta])* $op:ident as $name:ident $operands:tt -> $result:ident $formula:tt $gradients:tt) => {
        operator!($name: stringify!($op), forward: [Forward, InPlace, Tile], backward: [Overwrite, Accumulate, OneOperand]);
    };
}

oplane::for_each_elementwise!(row);

#[test]
fn every_registered_operator_has_its_tests() {
    let by_hand = every_form().filter(|(variant, _)| variant.elementwise().is_none());
    let registered: BTreeSet<_> = by_hand.map(|(variant, _)| variant.operator).collect();
    assert_eq!(registered, OPERATORS.iter().copied().chain(["ArgMax", "ArgMin"]).collect());
}
