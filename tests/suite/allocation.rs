//! Runs allocate nothing, plans stay small, and an allocation that fails is an error.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::LazyLock;

use oplane::WriteMode::{Accumulate, Overwrite};
use oplane::backend::{Kernel, Key, Registry};
use oplane::{
    AvgPool, Backward, Chain, Concat, Context, ContextBuilder, DType, Error, Forward, MaxPool, Mul,
    Output, Pad, PadMode, Region, Result, Spec, Split, Step, Tensor, Transpose, View,
};

use crate::cases::{Case, Reversed};
use crate::property::{distinct_forms, for_cases, small};
use crate::support::{assert_refused, f32_spec};

// Per thread, since tests run side by side.
thread_local! {
    static ALLOCATED: Cell<usize> = const { Cell::new(0) };
    static CAP: Cell<usize> = const { Cell::new(usize::MAX) };
}

struct Metered;

// SAFETY: every request goes to the system allocator, or fails.
unsafe impl GlobalAlloc for Metered {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > CAP.get() {
            return std::ptr::null_mut();
        }
        ALLOCATED.set(ALLOCATED.get().wrapping_add(layout.size()));
        // SAFETY: the caller's contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the memory came from `alloc`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Metered = Metered;

/// How many bytes `work` allocates on this thread.
pub fn allocated_by<T>(work: impl FnOnce() -> Result<T>) -> usize {
    // The first look at the environment allocates, once per process.
    Context::new().tier().unwrap();
    let before = ALLOCATED.get();
    work().unwrap();
    ALLOCATED.get().wrapping_sub(before)
}

fn runs_without_allocating(case: &Case) -> crate::cases::Verdict {
    // Only shapes up to rank 8 stay off the heap.
    if case.inputs.iter().chain(&case.outputs).any(|layout| layout.spec.rank() > 8) {
        return Ok(());
    }
    static CONTEXTS: LazyLock<[Context; 3]> = LazyLock::new(|| {
        // One that has a registry, and one that falls back from a backend with another operator.
        let mut registry = Registry::new();
        let key = Key::new::<Transpose>().rank(60);
        registry.register("other", key, |_, _| {
            Err::<Box<dyn Kernel>, _>(Error::backend("never asked"))
        });
        let plain = || Context::builder().executor(Reversed(2));
        let listed = || plain().registry(registry.clone());
        [plain(), listed(), listed().backend("other")].map(ContextBuilder::build)
    });
    let context = &CONTEXTS[case.seed as usize % 3];
    let (plan, inputs) = (case.plan(context).unwrap(), case.input_buffers());
    for planned in [true, false] {
        let mut bytes = 0;
        let outputs = case.call(&inputs, plan.scratch_bytes(), |inputs, outputs, options| {
            bytes = allocated_by(|| match planned {
                true => plan.run_with(inputs, outputs, options),
                false => case.op.run(context, inputs, outputs, options),
            });
            Ok(())
        });
        if outputs.is_err() || bytes > 0 {
            return Err(format!("allocated {bytes} bytes (planned: {planned})\n  {plan}"));
        }
    }
    Ok(())
}

#[test]
fn no_variant_allocates_while_it_runs() {
    for form in distinct_forms() {
        for_cases(form, 4, small(), runs_without_allocating);
        if form.0.input == DType::F32 {
            for_cases(form, 1, 100_000..200_000usize, runs_without_allocating);
        }
    }
}

#[test]
fn the_into_forms_allocate_nothing() -> Result<()> {
    let zeros = |shape: [usize; 3]| Tensor::<f32>::zeros(shape);
    let (x, gain, both) = (zeros([2, 8, 8])?, zeros([1, 8, 1])?, zeros([4, 8, 8])?);
    let (mut y, mut z, mut joined, mut dgain) = (x.clone(), x.clone(), both.clone(), gain.clone());
    let bytes = allocated_by(|| {
        let pad = Pad::new([(0, 0), (1, -1), (-2, 2)]).mode(PadMode::Reflect);
        let (mean, max) = (AvgPool::new([3]).pads([(1, 1)]), MaxPool::new([3]).pads([(1, 1)]));
        let (halves, pair) = (Split::even(0, 2), [x.view(), x.view()]);
        oplane::cast_into(&x, &mut y)?;
        oplane::transpose_into(&x, [0, 2, 1], &mut y)?;
        oplane::pad_into(&x, &pad, &mut y)?;
        oplane::concat_into(&pair, 0, &mut joined)?;
        oplane::split_into(&both, &halves, &mut [y.view_mut(), z.view_mut()])?;
        oplane::avg_pool_into(&x, &mean, &mut y)?;
        oplane::max_pool_into(&x, &max, &mut y)?;
        oplane::add_into(&x, &gain, &mut y)?;
        oplane::sub_into(&x, &gain, &mut y)?;
        oplane::mul_into(&x, &gain, &mut y)?;
        oplane::div_into(&x, &gain, &mut y)?;
        oplane::mul_in_place(y.view_mut(), &gain)?;
        [Overwrite, Accumulate].into_iter().try_for_each(|mode| {
            oplane::cast_backward_into(&x, &mut y, mode)?;
            oplane::transpose_backward_into(&x, [0, 2, 1], &mut y, mode)?;
            oplane::pad_backward_into(&x, &pad, &mut y, mode)?;
            oplane::concat_backward_into(&both, 0, &mut [y.view_mut(), z.view_mut()], mode)?;
            oplane::split_backward_into(&pair, &halves, &mut joined, mode)?;
            oplane::avg_pool_backward_into(&x, &mean, &mut y, mode)?;
            oplane::max_pool_backward_into(&x, &x, &max, &mut y, mode)?;
            let (da, db) = (y.view_mut().into(), dgain.view_mut().into());
            oplane::mul_backward_into(&x, &x, &gain, Some(da), Some(db), mode)?;
            oplane::div_backward_into(&x, &x, &gain, None, Some(dgain.view_mut().into()), mode)
        })
    });
    assert_eq!(bytes, 0);
    Ok(())
}

#[test]
fn a_plan_does_not_grow_with_its_tensors() {
    fn check(op: impl Forward) {
        let bytes = |len| {
            let shape = [2, 3, len, len];
            let (x, y) = ([f32_spec(&shape)], [f32_spec(&op.output_shapes(&[&shape]).unwrap()[0])]);
            allocated_by(|| Context::new().plan(&op, &x, &y))
        };
        let (small, large) = (bytes(100), bytes(8000));
        assert!(large <= small + 4096, "{op:?} grows from {small} to {large} bytes");
    }
    check(Pad::new([(0, 0), (0, 0), (3, 3), (900, 900)]).mode(PadMode::Reflect));
    check(AvgPool::new([3, 3]).pads([(1, 1); 2]));
    check(MaxPool::global());
    check(Transpose::reversed());
}

#[test]
fn a_poolings_plan_has_a_bound_at_every_size_and_does_without_memory() -> Result<()> {
    let op = AvgPool::new([5, 5]).pads([(2, 2); 2]);
    for len in [4, 30, 200, 700, 3000] {
        let x = [f32_spec(&[1, 4, len, len])];
        let bytes = allocated_by(|| Context::new().plan(&op, &x, &x));
        assert!(bytes < 400 << 10, "{bytes} bytes at {len}");
    }
    let x = Tensor::<f32>::new((0..900u16).map(f32::from).collect(), [1, 1, 30, 30])?;
    let (specs, mut y) = ([f32_spec(x.shape())], Tensor::<f32>::zeros(x.shape())?);
    CAP.set(4 << 10);
    let plan = Context::new().plan(&op, &specs, &specs);
    CAP.set(usize::MAX);
    plan?.run(&[x.view().into()], &mut [y.view_mut().into()])?;
    let unplanned: Tensor<f32> = oplane::avg_pool(&x, &op)?;
    assert_eq!(y.as_slice(), unplanned.as_slice());
    Ok(())
}

#[test]
fn an_impossible_size_is_an_error() -> Result<()> {
    const LONG: usize = 1 << 14;
    let one = View::new(&[1f32], [1, 1, 1])?;
    let (column, row) =
        (one.clone().broadcast([1, LONG, 1])?, one.clone().broadcast([1, 1, LONG])?);
    let plane = one.clone().broadcast([1, LONG, LONG])?;
    let pad = Pad::new([(0, 0), (0, LONG as isize), (0, LONG as isize)]);
    let mut sums = Tensor::<f32>::zeros([1, LONG * 8, 1])?;
    let gradient = one.clone().broadcast(sums.shape())?;
    CAP.set(1 << 20);
    let results: [Result<Tensor<f32>>; 9] = [
        Tensor::zeros(plane.shape()),
        oplane::cast(&plane),
        oplane::transpose(&plane, [2, 1, 0]),
        oplane::concat(&[plane.clone(), plane.clone()], 0),
        oplane::pad(&one, &pad),
        oplane::mul(&column, &row),
        oplane::avg_pool(&plane, &AvgPool::new([2])),
        oplane::avg_pool_backward(&column, plane.shape(), &AvgPool::global()),
        oplane::split(&plane, &Split::even(1, 2)).map(|mut parts| parts.remove(0)),
    ];
    let copy = plane.to_vec();
    let inputs = [gradient.clone().into(), gradient.into(), one.into()];
    let da = Backward::new(Mul).only(oplane::Operand::Left);
    let reference = Context::reference().run(&da, &inputs, &mut [sums.view_mut().into()]);
    CAP.set(usize::MAX);
    for result in
        results.map(|result| result.map(drop)).into_iter().chain([copy.map(drop), reference])
    {
        assert_refused(result, "Memory", &["cannot allocate"]);
    }
    Ok(())
}

#[test]
fn a_refused_dtype_pair_costs_little() -> Result<()> {
    let (x, y) = ([f32_spec(&[2])], [Spec::new(DType::Bool, [2])?]);
    for context in [Context::new(), Context::builder().registry(Registry::new()).build()] {
        assert_refused(
            context.plan(&oplane::Transpose::reversed(), &x, &y),
            "DType",
            &["f32 -> bool", "it has bool -> bool, u8 -> u8"],
        );
        let bytes =
            allocated_by(|| Ok(context.plan(&oplane::Transpose::reversed(), &x, &y).is_err()));
        assert!(bytes < 4 << 10, "{bytes} bytes");
    }
    Ok(())
}

/// Runs `work` while no allocation may take more than a few pages.
fn short_of_memory<T>(work: impl FnOnce() -> Result<T>) -> Result<()> {
    CAP.set(16 << 10);
    let result = work().map(drop);
    CAP.set(usize::MAX);
    result
}

#[test]
fn too_many_tensors_for_memory_are_an_error() -> Result<()> {
    const MANY: usize = 10_000;
    let (one, mut whole) = (View::new(&[1f32], [1])?, Tensor::<f32>::zeros([MANY])?);
    let (views, specs) = (vec![one.clone(); MANY], vec![one.spec(); MANY]);
    let (shapes, sizes, joined) = (vec![&[1usize][..]; MANY], vec![1; MANY], [whole.spec()]);
    let (concat, region, reference) = (Concat::new(0), Region::whole([1]), Context::reference());
    let (erased, mut parts) =
        (Vec::from_iter(views.iter().cloned().map(View::from)), whole.clone());
    let outputs =
        parts.as_mut_slice().chunks_mut(1).map(|part| Ok(oplane::ViewMut::new(part, [1])?.into()));
    let outputs: Vec<Output<'_>> = outputs.collect::<Result<_>>()?;
    let side_inputs = || Step::new(Concat::new(0)).side_inputs(specs[1..].iter().cloned());
    let chain = Chain::new(one.spec()).then(side_inputs());
    for result in [
        short_of_memory(|| oplane::split::<f32>(&whole, &Split::even(0, MANY))),
        short_of_memory(|| Split::new(0, &sizes).output_shapes(&[&[MANY]])),
        short_of_memory(|| oplane::concat_backward(&whole, &shapes, 0)),
        short_of_memory(|| concat.output_shapes(&shapes)),
        short_of_memory(|| concat.receptive_fields(&shapes, 0, &region)),
        short_of_memory(|| Context::new().plan(&concat, &specs, &joined)),
        short_of_memory(|| reference.run(&concat, &erased, &mut [whole.view_mut().into()])),
        short_of_memory(|| oplane::check_disjoint(&[], &outputs)),
        short_of_memory(|| chain.plan(&Context::new(), whole.spec())),
        short_of_memory(|| Chain::new(one.spec()).then(side_inputs()).output_spec()),
    ] {
        assert_refused(result, "Memory", &["cannot allocate"]);
    }
    short_of_memory(|| oplane::concat_into(&views, 0, &mut whole))
}

#[test]
fn a_list_that_is_far_too_long_is_not_copied() -> Result<()> {
    let (axes, lens, pairs) = (vec![0isize; 10_000], vec![1usize; 10_000], vec![(0, 0); 10_000]);
    let inputs: &[&[usize]] = &[&[1, 1, 1]];
    for result in [
        short_of_memory(|| Transpose::new(&axes).output_shapes(inputs)),
        short_of_memory(|| Pad::new(&pairs).output_shapes(inputs)),
        short_of_memory(|| AvgPool::new(&lens).output_shapes(inputs)),
        short_of_memory(|| MaxPool::new([1]).strides(&lens).output_shapes(inputs)),
        short_of_memory(|| View::new(&[1f32], [1])?.region(&Region::new(&lens, &lens)?)),
    ] {
        assert_refused(result, "Argument", &["more than 64"]);
    }
    Ok(())
}
