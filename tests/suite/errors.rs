//! Bad calls get an error that names the operator and the cause, and write nothing.

use oplane::DType::{self, *};
use oplane::{
    AdaptiveAvgPool, AdaptiveMaxPool, Add, AvgPool, Backward, Cast, Concat, Context, Forward,
    IndexOrder, MaxPool, Mul, Operator, Output, Pad, PadMode, RunOptions, Spec, Split, Tier,
    Transpose,
};

use crate::cases::{Buffer, Layout, check_extreme_operator};
use crate::property::for_bytes;
use crate::support::{assert_refused, backends, f32_spec, run_into};

type Typed<'a> = (DType, &'a [usize]);

fn blanks(tensors: &[Typed<'_>]) -> Vec<Buffer> {
    tensors.iter().map(|(dtype, shape)| Buffer::blank(*dtype, shape)).collect()
}

fn is_untouched(buffer: &Buffer) -> bool {
    buffer.span() == Buffer::poisoned(&buffer.layout, Buffer::WITH_MARGINS).span()
}

/// Checks planning and running without a plan, on both backends.
#[track_caller]
fn refuses_typed<O: Operator>(
    op: O,
    inputs: &[Typed<'_>],
    outputs: &[Typed<'_>],
    kind: &str,
    words: &[&str],
) {
    let (inputs, mut outputs) = (blanks(inputs), blanks(outputs));
    let words = [words, &[O::NAME]].concat();
    let specs = |buffers: &[Buffer]| Vec::from_iter(buffers.iter().map(|b| b.layout.spec.clone()));
    for context in [Context::new(), Context::reference()] {
        assert_refused(context.plan(&op, &specs(&inputs), &specs(&outputs)), kind, &words);
        assert_refused(
            run_into(&context, &op, &inputs, &mut outputs, RunOptions::new()),
            kind,
            &words,
        );
        assert!(outputs.iter().all(is_untouched));
    }
}

#[track_caller]
fn refuses(
    op: impl Operator,
    inputs: &[&[usize]],
    outputs: &[&[usize]],
    kind: &str,
    words: &[&str],
) {
    let [inputs, outputs] =
        [inputs, outputs].map(|shapes| Vec::from_iter(shapes.iter().map(|&shape| (F32, shape))));
    refuses_typed(op, &inputs, &outputs, kind, words);
}

#[test]
fn pad() {
    for mode in [PadMode::Edge, PadMode::Reflect, PadMode::Symmetric, PadMode::Wrap] {
        refuses(
            Pad::new([(1, 1)]).mode(mode),
            &[&[0]],
            &[&[2]],
            "Shape",
            &["axis 0", "no element"],
        );
    }
    refuses(
        Pad::new([(0, 0), (-3, -1)]),
        &[&[2, 3]],
        &[&[2, 1]],
        "Shape",
        &["axis 1", "length -1"],
    );
    refuses(Pad::new([(1, 1)]), &[&[2, 3]], &[&[4, 3]], "Argument", &["1 pairs", "expected 2"]);
    refuses(
        Pad::new([(1, 1)]).axes([2]),
        &[&[2, 3]],
        &[&[4, 3]],
        "Argument",
        &["axis 2", "rank 2"],
    );
    refuses(Pad::new([(0, 0); 2]).axes([1, -1]), &[&[2, 3]], &[&[2, 3]], "Argument", &["repeats"]);
    refuses(Pad::new([(isize::MAX, 1)]), &[&[2]], &[&[2]], "Shape", &["overflow"]);
    refuses_typed(
        Pad::new([(1, 0)]).value(256),
        &[(U8, &[1])],
        &[(U8, &[2])],
        "Argument",
        &["u8", "256"],
    );
    refuses_typed(
        Pad::new([(1, 0)]).value(0.5),
        &[(I32, &[1])],
        &[(I32, &[2])],
        "Argument",
        &["0.5"],
    );
}

#[test]
fn concat_and_split() {
    refuses(Concat::new(1), &[&[2, 3], &[5, 0]], &[&[2, 3]], "Shape", &["input 1", "axis 0"]);
    refuses(Concat::new(1), &[&[2, 3], &[0]], &[&[2, 3]], "Shape", &["input 1", "axis 1"]);
    refuses(Concat::new(-3), &[&[2, 3]], &[&[2, 3]], "Argument", &["axis -3", "rank 2"]);
    refuses(Concat::new(0), &[], &[&[2]], "Argument", &["no inputs"]);
    refuses(Split::new(0, [1, 1]), &[&[3]], &[&[1], &[1]], "Shape", &["add up to 2", "3"]);
    refuses(Split::even(0, 0), &[&[3]], &[&[3]], "Argument", &["no parts"]);
    refuses(Split::even(0, 2), &[&[4]], &[&[2]], "Argument", &["1 outputs", "expected 2"]);
    // The first output is fine, and must still not be written.
    refuses(Split::even(0, 2), &[&[4]], &[&[2], &[3]], "Shape", &["output 1", "[3]", "[2]"]);
}

#[test]
fn pooling() {
    let (x, y): (&[&[usize]], &[&[usize]]) = (&[&[1, 1, 4]], &[&[1, 1, 3]]);
    refuses(AvgPool::new([0]), x, y, "Argument", &["axis 2", "kernel is 0"]);
    refuses(AvgPool::new([2]).strides([0]), x, y, "Argument", &["stride is 0"]);
    refuses(MaxPool::new([2]).dilations([0]), x, y, "Argument", &["dilation is 0"]);
    refuses(AvgPool::new([5]), x, y, "Shape", &["axis 2", "span 5", "length 4"]);
    refuses(AvgPool::new([2, 2]), x, y, "Shape", &["[1, 1, 4]", "2 pooled axes"]);
    refuses(AvgPool::new([1; 5]), &[&[1; 7]], &[&[1; 7]], "Argument", &["5 pooled axes"]);
    refuses(AvgPool::global(), &[&[1, 4]], y, "Argument", &["0 pooled axes"]);
    refuses(AvgPool::new([2]).strides([1, 1]), x, y, "Argument", &["strides", "2 entries"]);
    refuses(
        MaxPool::new([2]).indices(IndexOrder::RowMajor),
        x,
        &[y[0]; 2],
        "DType",
        &["indices", "i64"],
    );
}

#[test]
fn adaptive_pooling() {
    let (x, y): (&[&[usize]], &[&[usize]]) = (&[&[1, 1, 4]], &[&[1, 1, 3]]);
    refuses(AdaptiveAvgPool::new([0]), x, y, "Argument", &["axis 2", "size is 0"]);
    refuses(AdaptiveMaxPool::new([3]), &[&[1, 1, 0]], y, "Shape", &["axis 2", "empty"]);
    refuses(AdaptiveAvgPool::new([3, 3]), x, y, "Shape", &["[1, 1, 4]", "2 pooled axes"]);
}

#[test]
fn a_saved_index_outside_its_window() {
    // Window 20 of the second plane has 200, 202, 280 and 282.
    let op = Backward::new(MaxPool::new([2, 2]).strides([1, 2]).dilations([1, 2]));
    let (pooled, shape) = ([1, 2, 1, 39], [1, 2, 2, 80]);
    let first_taps = || (0..2i64).flat_map(|plane| (0..39).map(move |x| 160 * plane + 2 * x));
    // One half of each of these is that of a valid index, or of -1.
    let halves = [200 + (1 << 32), 200 - (1 << 32), (1 << 32) - 1, -1 << 32];
    for stray in [199, 201, 203, 204, 240, 281, 283, 40, 320, -2, i64::MIN, i64::MAX]
        .into_iter()
        .chain(halves)
    {
        let indices = first_taps().map(|index| if index == 200 { stray } else { index });
        let inputs =
            [Buffer::holding(F32, &pooled, first_taps()), Buffer::holding(I64, &pooled, indices)];
        for context in backends() {
            let mut outputs = [Buffer::blank(F32, &shape)];
            let result = run_into(&context, &op, &inputs, &mut outputs, RunOptions::new());
            assert_refused(
                result,
                "Argument",
                &["saved index", "[0, 1, 0, 20]", &stray.to_string()],
            );
            assert!(is_untouched(&outputs[0]));
        }
    }
    let op = Backward::new(MaxPool::new([1]).pads([(1, 1)]));
    let inputs = [F32, I64].map(|dtype| Buffer::holding(dtype, &[1, 1, 2], [-1i8, 0]));
    for context in backends() {
        let mut nothing = [Buffer::blank(F32, &[1, 1, 0])];
        let result = run_into(&context, &op, &inputs, &mut nothing, RunOptions::new());
        assert_refused(result, "Argument", &["saved index", "[0, 0, 1]"]);
    }
}

#[test]
fn arithmetic_transpose_and_cast() {
    refuses(Mul, &[&[2, 3], &[2]], &[&[2, 3]], "Shape", &["[2, 3]", "[2]", "axis 1"]);
    refuses(Add, &[&[2]], &[&[2]], "Argument", &["1 inputs", "expected 2"]);
    refuses(Mul, &[&[3], &[3]], &[&[2, 3]], "Shape", &["output 0", "[2, 3]", "[3]"]);
    let x: &[&[usize]] = &[&[2, 2]];
    refuses(Transpose::new([0, -2]), x, x, "Argument", &["repeats axis 0"]);
    refuses(Transpose::new([0]), x, x, "Argument", &["1 axes", "expected 2"]);
    refuses(Transpose::new([0, 2]), x, x, "Argument", &["axis 2", "rank 2"]);
    refuses(Cast, x, &[&[4]], "Shape", &["[4]", "[2, 2]"]);
    refuses(Cast, x, &[], "Argument", &["0 outputs"]);
}

#[test]
fn backward_passes() {
    refuses(Backward::new(Pad::new([(1, 1)])), &[&[4]], &[&[3]], "Shape", &["gradient 0", "[5]"]);
    refuses(Backward::new(Mul), &[&[3], &[3], &[1]], &[&[3]], "Argument", &["expected 2"]);
    refuses(Backward::new(Mul), &[&[3], &[3], &[1]], &[&[3], &[3]], "Shape", &["output 1"]);
    refuses(
        Backward::new(MaxPool::global()),
        &[&[1; 3]],
        &[&[1; 3]],
        "Argument",
        &["forward inputs"],
    );
    let integers = [(I32, &[2][..])];
    refuses_typed(
        Backward::new(Cast),
        &integers,
        &integers,
        "DType",
        &["i32 -> i32", "f32 -> f32"],
    );
}

#[test]
fn dtypes() {
    let [single, double, flag] = [F32, F64, Bool].map(|dtype| (dtype, &[1][..]));
    refuses_typed(Mul, &[single, double], &[single], "DType", &["f32", "f64"]);
    refuses_typed(Concat::new(0), &[single, double], &[(F32, &[2])], "DType", &["f32", "f64"]);
    refuses_typed(Mul, &[flag, flag], &[flag], "DType", &["bool -> bool"]);
    refuses_typed(
        Transpose::reversed(),
        &[single],
        &[(U8, &[1])],
        "DType",
        &["f32 -> u8", "u8 -> f32", "f32 -> bf16"],
    );
}

#[test]
fn sizes_that_overflow() {
    let half = 1 << (usize::BITS / 2);
    assert_refused(Spec::new(U8, [half, half]), "Shape", &["overflows"]);
    assert_refused(Spec::new(F64, [usize::MAX / 8]), "Shape", &["overflows"]);
    assert_refused(Spec::new(U8, [1; 65]), "Shape", &["rank 65", "64"]);
    assert_refused(Mul.output_shapes(&[&[half, 1], &[half]]), "Shape", &["Mul", "overflows"]);
    let long = [usize::MAX / 2];
    assert_refused(Concat::new(0).output_shapes(&[&long[..]; 3]), "Shape", &["overflows"]);
}

#[test]
fn extreme_attributes_and_shapes_never_panic() {
    for_bytes(40_000, check_extreme_operator);
}

#[test]
fn views_that_do_not_match_their_plan() {
    let plan = Context::new().plan(&Cast, &[f32_spec(&[2, 3])], &[f32_spec(&[2, 3])]).unwrap();
    let buffer = |spec| Buffer::poisoned(&Layout { spec, misalignment: 0 }, Buffer::WITH_MARGINS);
    let (mut good, source) = (Buffer::blank(F32, &[2, 3]), Buffer::holding(F32, &[2, 3], 0..6));
    for (spec, kind, found) in [
        (Spec::new(I32, [2, 3]), "DType", "i32"),
        (Spec::new(F32, [2, 2]), "Shape", "[2, 2]"),
        (Spec::new(F32, [6]), "Shape", "[6]"),
        (Spec::strided(F32, [2, 3], [1, 2]), "Layout", "[1, 2]"),
    ] {
        let mut bad = buffer(spec.unwrap());
        assert_refused(plan.run(&[bad.view()], &mut [good.view_mut()]), kind, &["input 0", found]);
        assert_refused(
            plan.run(&[source.view()], &mut [bad.view_mut()]),
            kind,
            &["output 0", found],
        );
        assert!(is_untouched(&good) && is_untouched(&bad));
    }
    assert_refused(plan.run(&[], &mut [good.view_mut()]), "Argument", &["0 inputs"]);
    assert_refused(plan.run(&[source.view()], &mut []), "Argument", &["0 outputs"]);
}

#[test]
fn a_planned_output_cannot_overlap_itself() {
    let output = Spec::strided(F32, [2, 3], [0, 1]).unwrap();
    assert_refused(
        Context::new().plan(&Cast, &[f32_spec(&[2, 3])], &[output]),
        "Layout",
        &["overlap"],
    );
}

#[test]
fn options_that_do_not_apply() {
    fn refuses<O: Operator>(
        op: O,
        planned: &[&[usize]],
        options: fn() -> RunOptions<'static>,
        readable: bool,
        word: &str,
    ) {
        let specs: Vec<_> = planned.iter().map(|shape| f32_spec(shape)).collect();
        let plan = Context::new().plan(&op, &specs, &[f32_spec(&[3])]).unwrap();
        let (x, mut y) = (Buffer::holding(F32, &[3], 0..3), Buffer::blank(F32, &[3]));
        let mut outputs: [Output<'_>; 1] = match readable {
            true => [y.view_mut::<oplane::access::ReadWrite>().into()],
            false => [y.view_mut()],
        };
        assert_refused(plan.run_with(&[x.view()], &mut outputs, options()), "Argument", &[word]);
        let unplanned = Context::new().run_with(&op, &[x.view()], &mut outputs, options());
        assert_refused(unplanned, "Argument", &[word]);
        drop(outputs);
        assert!(is_untouched(&y));
    }
    let accumulate = || RunOptions::new().accumulate(true);
    refuses(Cast, &[&[3]], accumulate, true, "only a backward pass");
    refuses(Backward::new(Cast), &[&[3]], accumulate, false, "write-only");
    refuses(Cast, &[&[3]], || RunOptions::new().in_place(0), true, "in place");
    refuses(Mul, &[&[3], &[3]], || RunOptions::new().in_place(0), false, "write-only");
    refuses(Mul, &[&[3], &[3]], || RunOptions::new().in_place(usize::MAX), true, "in place");
}

#[test]
fn an_unknown_tier() {
    assert_refused("sse9".parse::<Tier>(), "Argument", &["sse9", "portable"]);
}

#[test]
fn a_run_in_place_names_the_input_that_it_was_given() -> oplane::Result<()> {
    let specs = [f32_spec(&[2]), f32_spec(&[2])];
    let plan = Context::new().plan(&oplane::Mul, &specs, &specs[..1])?;
    let (mut a, b) = (oplane::Tensor::<f32>::zeros([2])?, oplane::View::new(&[1f32], [1])?);
    for (in_place, given) in [(0, "input 1"), (1, "input 0")] {
        let options = oplane::RunOptions::new().in_place(in_place);
        assert_refused(
            plan.run_with(&[b.clone().into()], &mut [a.view_mut().into()], options),
            "Shape",
            &[given],
        );
    }
    Ok(())
}

#[test]
fn a_global_window_on_an_empty_axis_blames_the_input() {
    let refusal = oplane::AvgPool::global().output_shapes(&[&[1, 2, 3, 0]]);
    assert_refused(refusal, "Shape", &["axis 3", "the input is empty"]);
}
