//! How a context finds a kernel, and what a kernel that misbehaves can and cannot do.

use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};

use oplane::DType::*;
use oplane::backend::{CPU, Call, Kernel, Key, REFERENCE, Registry};
use oplane::{
    AvgPool, Backward, Cast, Context, ContextBuilder, Error, Mul, Output, Pass, Plan, Result,
    RunOptions, Spec, Tier, Transpose, View, ViewMut,
};

use crate::cases::{Buffer, Case, Choices, Mode, Random, Variant};
use crate::support::{assert_refused, f32_spec, numbers};

/// A kernel with a name, which does whatever its function does.
#[derive(Clone, Copy)]
struct Plugin(&'static str, fn(&mut Call<'_>) -> Result<()>);

impl Kernel for Plugin {
    fn run(&self, call: &mut Call<'_>) -> Result<()> {
        self.1(call)
    }

    fn name(&self) -> &str {
        self.0
    }
}

fn idle(name: &'static str) -> Plugin {
    Plugin(name, |_| Ok(()))
}

fn on_npu(registry: Registry) -> ContextBuilder {
    Context::builder().registry(registry).backend("npu")
}

fn with_kernel<O: oplane::Operator>(key: Key<O>, kernel: impl Kernel + Copy) -> ContextBuilder {
    let mut registry = Registry::new();
    registry.register("npu", key, move |_, _| Ok(kernel));
    on_npu(registry)
}

fn plan_cast(context: &Context) -> Result<Plan> {
    context.plan(&Cast, &[f32_spec(&[4])], &[f32_spec(&[4])])
}

#[test]
fn candidates_are_tried_in_one_total_order() {
    let any = Key::new::<Cast>;
    let best_first = [
        ("all", any().dtypes(F32, F32).rank(1).priority(-9)),
        ("pair", any().dtypes(F32, F32)),
        ("input and rank", any().input(F32).rank(1).priority(5)),
        ("input", any().input(F32)),
        ("output and rank", any().output(F32).rank(1).priority(9)),
        ("output", any().output(F32)),
        ("rank", any().rank(1)),
        ("priority", any().priority(i32::MAX)),
        ("any", any()),
    ];
    for seed in 0..40 {
        let (first, bytes) = (seed as usize % best_first.len(), Random(seed).bytes());
        let (candidates, mut registry) = (&best_first[first..], Registry::new());
        for candidate in Choices::new(&bytes).permutation(candidates.len()) {
            let (name, key) = candidates[candidate].clone();
            registry.register("npu", key, move |_, _| Ok(idle(name)));
        }
        for key in [any().dtypes(F32, F16).rank(1), any().dtypes(F32, F32).rank(2)] {
            registry.register("npu", key, |_, _| Ok(idle("no match")));
        }
        registry.register("gpu", best_first[0].1.clone(), |_, _| Ok(idle("another backend")));
        assert_eq!(plan_cast(&on_npu(registry).build()).unwrap().kernel(), candidates[0].0);
    }
}

#[test]
fn the_latest_of_equals_wins_even_over_a_built_in_kernel() {
    let mut registry = Registry::new();
    for name in ["earlier", "later"] {
        registry.register(CPU, Key::new::<Cast>().dtypes(F32, F32), move |_, _| Ok(idle(name)));
    }
    assert_eq!(
        plan_cast(&Context::builder().registry(registry).build()).unwrap().kernel(),
        "later"
    );
    assert_ne!(plan_cast(&Context::new()).unwrap().kernel(), "later");
}

#[test]
fn a_candidate_sees_the_call_and_may_decline() {
    let mut registry = Registry::new();
    registry.register("npu", Key::new::<Cast>(), |_, request| match request.device() {
        0 | 1 => Ok(idle("general")),
        _ => Err(Error::backend("no such device")),
    });
    registry.register("npu", Key::new::<Cast>().priority(1), |_, request| {
        assert_eq!([request.inputs(), request.outputs()], [[f32_spec(&[4])], [f32_spec(&[4])]]);
        if request.device() == 1 {
            Ok(idle("special"))
        } else {
            Err(Error::backend("needs device 1"))
        }
    });
    let on = |device| on_npu(registry.clone()).device(device);
    assert_eq!(plan_cast(&on(0).build()).unwrap().kernel(), "general");
    assert_eq!(plan_cast(&on(1).build()).unwrap().kernel(), "special");
    assert_eq!(plan_cast(&on(2).build()).unwrap().backend(), CPU);
    let words = ["Cast", "npu", "needs device 1", "no such device"];
    assert_refused(plan_cast(&on(2).strict(true).build()), "Backend", &words);
}

#[test]
fn a_miss_falls_back_unless_the_context_is_strict() {
    let narrow = || with_kernel(Key::new::<Cast>().dtypes(I8, I8), idle("narrow"));
    assert_eq!(plan_cast(&narrow().build()).unwrap().backend(), CPU);
    assert_refused(plan_cast(&narrow().strict(true).build()), "DType", &["f32 -> f32", "i8 -> i8"]);
    let matrices = with_kernel(Key::new::<Cast>().rank(2), idle("matrices")).strict(true);
    assert_refused(plan_cast(&matrices.build()), "Backend", &["rank 1"]);
    assert_refused(plan_cast(&Context::builder().backend("tpu").build()), "Backend", &["\"tpu\""]);
}

#[test]
fn keys_tell_passes_apart_and_count_pooled_axes() {
    let context = with_kernel(Key::new::<Backward<AvgPool>>().rank(2), idle("planes")).build();
    let backend = |op: &dyn crate::cases::Plannable, rank| {
        let specs = [f32_spec(&vec![1; rank])];
        op.plan(&context, &specs, &specs).unwrap().backend().to_owned()
    };
    assert_eq!(backend(&Backward::new(AvgPool::global()), 4), "npu");
    assert_eq!(backend(&Backward::new(AvgPool::global()), 3), CPU);
    assert_eq!(backend(&AvgPool::global(), 4), CPU);
}

#[test]
fn clones_keep_their_backend() {
    let context = with_kernel(Key::new::<Cast>(), idle("mine")).device(3).build();
    let clone = context.clone();
    drop(context);
    let plan = plan_cast(&clone).unwrap();
    assert_eq!((clone.backend(), clone.device()), ("npu", 3));
    assert_eq!(Plan::clone(&plan).to_string(), "Cast: backend npu, kernel mine, f32 -> f32");
}

#[test]
fn entries_list_what_is_registered() {
    let mut registry = Registry::new();
    registry
        .register("npu", Key::new::<Backward<Mul>>().input(F16).priority(2), |_, _| Ok(idle("")));
    let of = |backend| registry.entries().filter(move |entry| entry.backend() == backend);
    let listed: Vec<_> = of("npu").map(ToString::to_string).collect();
    assert_eq!(listed, ["npu: Mul backward, f16 -> any, rank any, priority 2"]);
    assert_eq!(of(CPU).count(), of(REFERENCE).count());
}

/// The table is checked against a second statement of it, since all other tests read it back.
#[test]
fn every_documented_dtype_pair_is_registered() {
    let mut pairs: Vec<_> = oplane::DType::ALL.iter().map(|&dtype| (dtype, dtype)).collect();
    pairs.extend([U8, I8, I16, I32, F16, BF16, F64].map(|input| (input, F32)));
    pairs.extend([(F32, F16), (F32, BF16), (F32, F64), (U8, I32), (I8, I32)]);
    let registered = Variant::registered();
    let is_general = |v: &&Variant| (v.pass, v.input, v.output) == (Pass::Forward, U8, I32);
    assert!(registered.iter().filter(is_general).count() > 30);
    for variant in registered.iter().filter(is_general) {
        let moves = variant.only_moves();
        for (input, output) in pairs.iter().copied().filter(|pair| moves || pair.0 != Bool) {
            let has = |pass| registered.contains(&Variant { pass, input, output, ..*variant });
            let is_differentiable =
                input.is_float() && (input == output || variant.operator == "Cast");
            assert!(has(Pass::Forward) && has(Pass::Tile), "{variant:?} for {input} -> {output}");
            assert_eq!(
                has(Pass::Backward),
                is_differentiable,
                "{variant:?} for {input} -> {output}"
            );
        }
    }
}

#[test]
fn a_plan_tells_its_kernel_and_keeps_to_its_tier() {
    let specs = [f32_spec(&[256, 256])];
    let best = Context::new().tier().unwrap();
    for &cap in Tier::available() {
        let context = Context::builder().tier(cap).build();
        let plan = context.plan(&Transpose::reversed(), &specs, &specs).unwrap();
        assert_eq!(plan.tier(), Some(cap.min(best)));
        for word in ["Transpose", CPU, plan.kernel(), "f32 -> f32", &cap.min(best).to_string()] {
            assert!(plan.to_string().contains(word), "{word:?} is missing from: {plan}");
        }
    }
}

fn cast_bools(kernel: Plugin, output: &mut [MaybeUninit<bool>; 4]) -> Result<()> {
    let (x, y) = (View::new(&[true; 4], [4])?, Output::uninit(output, [4])?);
    with_kernel(Key::new::<Cast>(), kernel).build().run(&Cast, &[x.into()], &mut [y.into()])
}

#[test]
fn a_kernel_cannot_expose_uninitialised_memory_or_an_invalid_bool() {
    let peeks = Plugin("peeks", |call| {
        assert_eq!(call.output(0)?.typed::<bool>()?.to_vec()?, [false; 4]);
        assert_refused(call.output(0)?.typed::<u8>(), "DType", &["bool"]);
        assert_refused(call.output(0)?.set([0], 7u8), "DType", &["bool"]);
        assert_refused(call.output(0)?.set([4], true), "Argument", &["[4]"]);
        assert_refused(call.output(1), "Argument", &["output 1"]);
        assert_refused(call.input(1), "Argument", &["input 1"]);
        Ok(())
    });
    for kernel in [idle("writes nothing"), peeks] {
        let mut output = [MaybeUninit::<bool>::uninit(); 4];
        // SAFETY: any bytes may be written to uninitialised memory.
        unsafe { output.as_mut_ptr().write_bytes(0xa5, 4) };
        cast_bools(kernel, &mut output).unwrap();
        // SAFETY: the bytes were written above, if not by the call.
        assert_eq!(unsafe { output.as_ptr().cast::<[u8; 4]>().read() }, [0; 4]);
    }
}

#[test]
fn zeroing_for_a_kernel_spares_the_gaps() {
    let (mut y, x) = (Buffer::holding(F32, &[4], 1..5), Buffer::holding(F32, &[2], 1..3));
    let every_other: Output<'_> = y.view_mut().step_by(0, 2).unwrap();
    let context = with_kernel(Key::new::<Cast>(), idle("")).build();
    context.run(&Cast, &[x.view()], &mut [every_other]).unwrap();
    assert_eq!(numbers(&y), [0., 2., 0., 4.]);
}

#[test]
fn a_kernels_failure_or_panic_reaches_the_caller() {
    let mut output = [MaybeUninit::uninit(); 4];
    let fails = Plugin("fails", |_| Err(Error::backend("device lost")));
    assert_eq!(cast_bools(fails, &mut output), Err(Error::backend("device lost")));
    let panics = Plugin("panics", |_| panic!("device on fire"));
    assert!(catch_unwind(AssertUnwindSafe(|| cast_bools(panics, &mut output))).is_err());
}

#[test]
fn a_kernel_gets_the_scratch_that_it_asks_for_or_does_not_run() {
    #[derive(Clone, Copy)]
    struct Greedy(usize);
    impl Kernel for Greedy {
        fn run(&self, call: &mut Call<'_>) -> Result<()> {
            assert!(call.take_scratch().len() >= self.0 && call.take_scratch().is_empty());
            Ok(())
        }

        fn scratch_bytes(&self) -> usize {
            self.0
        }
    }
    let (x, mut y) = (Buffer::blank(F32, &[4]), Buffer::blank(F32, &[4]));
    let context = |bytes| with_kernel(Key::new::<Cast>(), Greedy(bytes)).build();
    let plan = plan_cast(&context(100)).unwrap();
    let mut lend = |scratch| {
        plan.run_with(&[x.view()], &mut [y.view_mut()], RunOptions::new().scratch(scratch))
    };
    let (mut too_little, mut enough) = ([0; 99], [0; 100]);
    assert_refused(lend(&mut too_little), "Memory", &["99", "100"]);
    lend(&mut enough).unwrap();
    context(100).run(&Cast, &[x.view()], &mut [y.view_mut()]).unwrap();
    let impossible = context(usize::MAX).run(&Cast, &[x.view()], &mut [y.view_mut()]);
    assert_refused(impossible, "Memory", &["cannot allocate"]);
}

#[test]
fn a_kernel_runs_in_place_only_if_it_says_so() {
    let context = with_kernel(Key::new::<Mul>(), idle("")).build();
    let spec = || Spec::new(F32, [1]).unwrap();
    let plan = context.plan(&Mul, &[spec(), spec()], &[spec()]).unwrap();
    let (b, mut a) = (View::new(&[2f32], [1]).unwrap(), [3f32]);
    let a = ViewMut::new(&mut a, [1]).unwrap();
    let result = plan.run_with(&[b.into()], &mut [a.into()], RunOptions::new().in_place(0));
    assert_refused(result, "Argument", &["in place"]);
}

/// The generated tests would notice a kernel that is only slightly wrong.
#[test]
fn a_wrong_last_element_fails_the_comparison() {
    for variant in Variant::registered().into_iter().filter(|v| v.output == F32 && v.input == F32) {
        // No choices give ordinary values, in contiguous tensors that are not empty.
        let mode: Mode = variant.modes()[0];
        let case = Case::generate(&mut Choices::new(&[]), variant, mode, 40);
        let inputs = case.input_buffers();
        let (_, mut outputs) = case.run_on(&Context::new(), &inputs).unwrap();
        assert_eq!(case.check_against_reference(&inputs, &outputs), Ok(()));
        let mut output: ViewMut<'_, f32> = outputs[0].view_mut().typed().unwrap();
        let last = output.as_mut_slice().unwrap().last_mut().unwrap();
        *last = if last.is_nan() { 0.0 } else { *last + 1e-3 * last.abs().max(1.0) };
        assert!(case.check_against_reference(&inputs, &outputs).is_err(), "{case:?}");
    }
}
