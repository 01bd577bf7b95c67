//! Reductions, softmax, the norms, Gather and Resize, at the values where they go wrong.

use std::iter::repeat;

use oplane::*;

use crate::cases::Buffer;
use crate::support::{assert_refused, backends, f32_spec, numbers, run, run_into, tiers};

const NAN: f64 = f64::NAN;
const INF: f64 = f64::INFINITY;

/// Runs a row alone, and among others with its axis first and last, on every backend. `op` is given that axis.
#[track_caller]
fn check<O: Forward>(
    op: impl Fn(isize) -> O,
    [from, to]: [DType; 2],
    row: &[f64],
    expected: &[f64],
    tolerance: f64,
) {
    for (context, (others, axis)) in
        backends().flat_map(|context| repeat(context).zip([(1, 1), (37, 0), (37, 1)]))
    {
        let lay = |values: &[f64]| match axis {
            0 => Vec::from_iter(values.iter().flat_map(|&value| vec![value; others])),
            _ => values.repeat(others),
        };
        let (op, shape) =
            (op(axis), if axis == 0 { [row.len(), others] } else { [others, row.len()] });
        let mut outputs = [Buffer::blank(to, &op.output_shapes(&[&shape]).unwrap()[0])];
        run_into(
            &context,
            &op,
            &[Buffer::holding(from, &shape, lay(row))],
            &mut outputs,
            RunOptions::new(),
        )
        .unwrap();
        let (found, expected) = (numbers(&outputs[0]), lay(expected));
        let agree = |(a, b): (&f64, &f64)| {
            a == b || (a - b).abs() <= tolerance || (a.is_nan() && b.is_nan())
        };
        assert!(
            found.len() == expected.len() && found.iter().zip(&expected).all(agree),
            "{op:?} gave {found:?}, expected {expected:?}: {context:?}"
        );
    }
}

const F32: [DType; 2] = [DType::F32; 2];
const INDEX: [DType; 2] = [DType::F32, DType::I64];

#[test]
fn the_mean_of_twenty_million_ones_is_one() -> Result<()> {
    let ones = vec![1.0f32; 40_000_002];
    for (shape, axis) in [([1, 20_000_000], 1), ([20_000_000, 2], 0), ([2, 20_000_000], 1)] {
        let x = View::new(&ones[..shape[0] * shape[1]], shape)?;
        assert!(
            reduce_mean::<f32>(x, &ReduceMean::new([axis]))?
                .as_slice()
                .iter()
                .all(|&mean| mean == 1.0)
        );
    }
    let columns = View::new(&ones[..20], [20])?.broadcast([20_000_000, 20])?;
    assert_eq!(reduce_mean::<f32>(columns, &ReduceMean::new([0]))?.as_slice(), [1.0; 20]);
    Ok(())
}

#[test]
fn an_empty_axis_has_each_reductions_identity() {
    check(|axis| ReduceSum::new([axis]), F32, &[], &[0.0], 0.0);
    check(|axis| ReduceMean::new([axis]), F32, &[], &[NAN], 0.0);
    check(|axis| ReduceMax::new([axis]), F32, &[], &[-INF], 0.0);
    check(|axis| ReduceMax::new([axis]), [DType::I8; 2], &[], &[-128.0], 0.0);
    check(|axis| ReduceMin::new([axis]), [DType::Bool; 2], &[], &[1.0], 0.0);
    let none = View::new(&[0i32; 0], [2, 0]).unwrap();
    assert_refused(
        reduce_mean::<i32>(&none, &ReduceMean::new([1])),
        "Shape",
        &["ReduceMean", "empty"],
    );
    assert_refused(arg_max(&none, &ArgMax::new(1)), "Shape", &["ArgMax", "empty"]);
}

#[test]
fn the_first_nan_or_else_the_first_extreme_wins() {
    for padding in [0, 90, 9000] {
        let row =
            |values: &[f64]| [vec![2.0; padding], values.to_vec(), vec![2.0; padding]].concat();
        check(|axis| ReduceMax::new([axis]), F32, &row(&[1.0, NAN, 7.0, NAN]), &[NAN], 0.0);
        check(ArgMax::new, INDEX, &row(&[1.0, NAN, 7.0, NAN]), &[padding as f64 + 1.0], 0.0);
        check(ArgMax::new, INDEX, &row(&[3.0, 7.0, 7.0]), &[padding as f64 + 1.0], 0.0);
        check(ArgMin::new, INDEX, &row(&[0.0, -0.0]), &[padding as f64], 0.0);
        check(ArgMax::new, INDEX, &vec![-INF; padding + 1], &[0.0], 0.0);
    }
}

#[test]
fn a_long_row_has_the_same_first_extreme_whichever_part_holds_it() -> Result<()> {
    let kinds = [
        [-1.0, 2.0, 2.0],
        [-1.0, -0.0, 0.0],
        [f32::INFINITY, f32::NAN, -f32::NAN],
        [-9.0, -3.0, -3.0],
    ];
    for (context, len) in tiers().flat_map(|context| repeat(context).zip([4096, 9001, 70_001])) {
        for ([rest, first, later], place) in
            kinds.into_iter().flat_map(|kind| repeat(kind).zip([0, 4095, len / 2, len - 1]))
        {
            let mut row = vec![rest; len];
            row[place..].iter_mut().step_by(1500).for_each(|element| *element = later);
            row[place] = first;
            let (last, opposite) =
                (place + (len - 1 - place) / 1500 * 1500, Vec::from_iter(row.iter().map(|x| -x)));
            let search = |op: AnyOperator, x: View<'_, f32>| {
                let mut found = [-1i64];
                context
                    .run(&op, &[x.into()], &mut [ViewMut::new(&mut found, [0; 0])?.into()])
                    .map(|()| found[0] as usize)
            };
            let (x, least) = (View::new(&row, [len])?, View::new(&opposite, [len])?);
            assert_eq!(search(AnyOperator::new(ArgMax::new(0)), x.clone())?, place);
            assert_eq!(search(AnyOperator::new(ArgMin::new(0)), least)?, place);
            assert_eq!(search(AnyOperator::new(ArgMax::new(0)), x.reverse(0)?)?, len - 1 - last);
        }
    }
    Ok(())
}

#[test]
fn integer_means_are_exact() -> Result<()> {
    check(|axis| ReduceMean::new([axis]), [DType::I8; 2], &[-128.0, -127.0], &[-128.0], 0.0);
    check(
        |axis| ReduceMean::new([axis]).rounding(Rounding::TowardZero),
        [DType::I8; 2],
        &[-128.0, -127.0],
        &[-127.0],
        0.0,
    );
    assert_eq!(
        reduce_mean::<u64>(View::new(&[u64::MAX, u64::MAX - 3], [2])?, &ReduceMean::all())?
            .as_slice(),
        [u64::MAX - 1]
    );
    assert_eq!(
        reduce_mean::<i64>(View::new(&[i64::MIN, i64::MIN + 1], [2])?, &ReduceMean::all())?
            .as_slice(),
        [i64::MIN]
    );
    Ok(())
}

#[test]
fn softmax_neither_overflows_nor_cancels() {
    check(Softmax::new, F32, &[-INF, 3.0], &[0.0, 1.0], 0.0);
    check(Softmax::new, F32, &[1e4, 1e4], &[0.5, 0.5], 0.0);
    check(Softmax::new, F32, &[-INF, -INF], &[NAN, NAN], 0.0);
    check(Softmax::new, F32, &[1.0, NAN, 2.0], &[NAN; 3], 0.0);
    check(LogSoftmax::new, F32, &[3e8, 3e8], &[-std::f64::consts::LN_2; 2], 1e-7);
    check(LogSoftmax::new, F32, &[0.0, -200.0], &[0.0, -200.0], 0.0);
    check(LogSoftmax::new, F32, &[INF, 1.0], &[NAN, NAN], 0.0);
    check(LogSoftmax::new, F32, &[0.0, -40.0], &[-(-40f64).exp(), -40.0], 1e-23);
}

#[test]
fn norms_neither_cancel_nor_overflow() {
    for copies in [1, 40, 5000] {
        let (row, normal) = (
            [30000.0, 30001.0, 30002.0].repeat(copies),
            [-1.2247357, 0.0, 1.2247357].repeat(copies),
        );
        check(|axis| LayerNorm::new([axis]), F32, &row, &normal, 1e-6);
    }
    // The mean lies between two `f32`s.
    check(
        |axis| LayerNorm::new([axis]).epsilon(0.0),
        F32,
        &[1e7, 1e7 + 1.0, 1e7, 1e7, 1e7],
        &[-0.5, 2.0, -0.5, -0.5, -0.5],
        1e-6,
    );
    check(|axis| RmsNorm::new([axis]), [DType::F16; 2], &[300.0, 400.0], &[0.8486, 1.132], 3e-4);
}

#[test]
fn groups_of_interleaved_channels_match_the_reference_far_from_zero() {
    for (shape, groups, centre) in
        [([2, 40, 12], 4, 0.0), ([1, 33, 70], 7, 30000.0), ([3, 700, 64], 2, -500.0)]
    {
        let wave = |shape: &[usize], centre: f64, pace: f64| {
            Buffer::holding(DType::F32, shape, (0..).map(|at| centre + (at as f64 * pace).sin()))
        };
        let op = GroupNorm::new(groups).channels_last(true).affine(true, true);
        let inputs = [
            wave(&shape, 0.0, 0.61),
            wave(&shape, centre, 1.0),
            wave(&shape[2..], 1.0, 0.37),
            wave(&shape[2..], 0.0, 2.0),
        ];
        let mut results = backends().map(|context| {
            let mut outputs = [&shape[..], &shape, &shape[2..], &shape[2..]]
                .map(|shape| Buffer::blank(DType::F32, shape));
            let (y, gradients) = outputs.split_at_mut(1);
            run_into(&context, &op, &inputs[1..], y, RunOptions::new()).unwrap();
            run_into(&context, &Backward::new(op.clone()), &inputs, gradients, RunOptions::new())
                .unwrap();
            outputs.each_ref().map(numbers)
        });
        let first = results.next().unwrap();
        for (first, found) in results.flat_map(|found| first.iter().zip(found)) {
            let bound = 1e-5 * first.iter().fold(0.0, |most, x| x.abs().max(most));
            assert!(first.iter().zip(found).all(|(a, b)| (a - b).abs() <= bound), "{shape:?}");
        }
    }
}

#[test]
fn an_index_out_of_range_is_named_and_nothing_is_written() {
    let table = || Buffer::holding(DType::F32, &[3], [1.0, 2.0, 3.0]);
    for (context, wild) in
        backends().flat_map(|context| repeat(context).zip([3, -4, i64::MIN, i64::MAX]))
    {
        let indices = || Buffer::holding(DType::I64, &[2, 2], [0, -3, wild, 9]);
        let sevens = |shape: &[usize]| Buffer::holding(DType::F32, shape, repeat(7.0));
        let (mut y, mut dx, words) =
            ([sevens(&[2, 2])], [sevens(&[3])], ["Gather", "[1, 0]", &wild.to_string()]);
        assert_refused(
            run_into(&context, &Gather::new(0), &[table(), indices()], &mut y, RunOptions::new()),
            "Argument",
            &words,
        );
        let inputs = [sevens(&[2, 2]), table(), indices()];
        assert_refused(
            run_into(&context, &Backward::new(Gather::new(0)), &inputs, &mut dx, RunOptions::new()),
            "Argument",
            &words,
        );
        assert_eq!([numbers(&y[0]), numbers(&dx[0])].concat(), [7.0; 7]);
    }
    let longest = View::new(&[5u8], [1]).unwrap().broadcast([isize::MAX as usize]).unwrap();
    let far = View::new(&[1i64, -2, isize::MAX as i64 - 1], [3]).unwrap();
    assert_eq!(gather(&longest, far, 0).unwrap().as_slice(), [5; 3]);
    let nothing = View::new(&[0u8; 0], [2, 0]).unwrap();
    assert_refused(gather(&nothing, View::new(&[2i32], [1]).unwrap(), 0), "Argument", &["is 2"]);
}

#[test]
fn a_much_repeated_index_is_summed_within_the_bound() -> Result<()> {
    let (tenth, zero) = (View::new(&[0.1f32], [])?, View::new(&[0i32], [])?);
    let sums = gather_backward(
        tenth.clone().broadcast([3_000_000])?,
        tenth.broadcast([2])?,
        zero.broadcast([3_000_000])?,
        0,
    )?;
    assert!((sums.as_slice()[0] / 3e5 - 1.0).abs() < 1e-5 && sums.as_slice()[1] == 0.0);
    Ok(())
}

#[test]
fn antialiasing_leaves_out_what_is_outside_unless_told() {
    for (context, dtype) in
        backends().flat_map(|context| repeat(context).zip([DType::U8, DType::F32]))
    {
        let (x, op) = (
            [Buffer::holding(dtype, &[1, 1, 4], [56.0, 0.0, 0.0, 0.0])],
            Resize::new([2]).antialias(true),
        );
        assert_eq!(numbers(&run(&context, &op, &x, &[[1, 1, 2]])[0]), [24.0, 0.0]);
        assert_eq!(
            numbers(&run(&context, &op.exclude_outside(false), &x, &[[1, 1, 2]])[0]),
            [28.0, 0.0]
        );
    }
}

#[test]
fn a_constant_image_stays_constant() {
    for (context, value) in tiers().flat_map(|context| repeat(context).zip([1.0, 127.0, 255.0])) {
        let x = [Buffer::holding(DType::U8, &[1, 97, 61, 3], repeat(value))];
        for (sizes, mode) in [[11, 7], [3, 200], [130, 60]].into_iter().flat_map(|sizes| {
            repeat(sizes).zip([Interpolation::Linear, Interpolation::Cubic(None)])
        }) {
            let op = Resize::new(sizes).interpolation(mode).antialias(true).channels_last(true);
            assert!(
                numbers(&run(&context, &op, &x, &[[1, sizes[0], sizes[1], 3]])[0])
                    .iter()
                    .all(|&found| found == value),
                "{op:?}"
            );
        }
    }
}

#[test]
fn taps_that_repeat_along_an_axis_are_right_up_to_its_ends() {
    let x = [Buffer::holding(DType::F64, &[1, 1, 60], (0..60u32).map(|place| place * place % 17))];
    let modes =
        [Interpolation::Nearest(Nearest::Floor), Interpolation::Linear, Interpolation::Cubic(None)];
    for (mode, len) in modes.into_iter().flat_map(|mode| repeat(mode).zip([12, 45, 90, 119, 240])) {
        let (op, smooths) = (Resize::new([len]).interpolation(mode), mode != modes[0]);
        let corners = op.clone().coordinates(Coordinates::AlignCorners);
        for op in
            [corners, op.clone().antialias(smooths), op.antialias(smooths).exclude_outside(false)]
        {
            let [found, expected] = [Context::new(), Context::reference()]
                .map(|context| numbers(&run(&context, &op, &x, &[[1, 1, len]])[0]));
            assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-12), "{op:?}");
        }
    }
}

#[test]
fn sizes_give_exact_positions_and_scales_their_own() -> Result<()> {
    let ramp = Vec::from_iter((0..14u8).map(f32::from));
    let x = View::new(&ramp, [1, 1, 14])?;
    // In floats, 23 * (14 / 46) falls short of 7.
    let floor = Resize::new([46])
        .interpolation(Interpolation::Nearest(Nearest::Floor))
        .coordinates(Coordinates::Asymmetric);
    assert_eq!(resize::<f32>(&x, &floor)?.as_slice()[23], 7.0);
    assert_eq!(resize::<f32>(&x, &Resize::by([0.25]))?.as_slice(), [1.5, 5.5, 9.5]);
    Ok(())
}

#[test]
fn bad_attributes_are_named() {
    let shapes = |op: AnyOperator, inputs: &[&[usize]]| op.output_shapes(inputs);
    let any = |op: Resize| AnyOperator::new(op);
    assert_refused(
        shapes(AnyOperator::new(ReduceSum::new([1, -1])), &[&[2, 3]]),
        "Argument",
        &["repeat axis 1"],
    );
    assert_refused(shapes(AnyOperator::new(Softmax::new(0)), &[&[]]), "Argument", &["axis 0"]);
    assert_refused(
        shapes(AnyOperator::new(LayerNorm::new([1]).affine(true, false)), &[&[1, 3], &[2, 3]]),
        "Shape",
        &["input 1"],
    );
    assert_refused(
        shapes(AnyOperator::new(RmsNorm::new([1]).epsilon(NAN)), &[&[1, 3]]),
        "Argument",
        &["epsilon"],
    );
    assert_refused(
        shapes(AnyOperator::new(GroupNorm::new(0)), &[&[1, 0]]),
        "Argument",
        &["0 groups"],
    );
    assert_refused(
        shapes(AnyOperator::new(GroupNorm::new(2)), &[&[1, 3]]),
        "Argument",
        &["3 channels"],
    );
    assert_refused(shapes(any(Resize::new([4, 4])), &[&[1, 1, 4]]), "Shape", &["rank 3"]);
    assert_refused(shapes(any(Resize::new([4])), &[&[1, 1, 0]]), "Shape", &["axis 2", "length 0"]);
    for scale in [NAN, INF, -1.0, 0.1] {
        assert_refused(
            shapes(any(Resize::by([scale])), &[&[1, 1, 4]]),
            "Argument",
            &["axis 2", "length"],
        );
    }
    let (x, floats) = (f32_spec(&[3]), [f32_spec(&[3]), f32_spec(&[3])]);
    assert_refused(Context::new().plan(&Gather::new(0), &floats, &[x]), "DType", &["i32 or i64"]);
}

#[test]
fn a_chain_of_them_gives_the_results_of_its_steps() -> Result<()> {
    let pixels = Vec::from_iter((0..700 * 900 * 3).map(|index: usize| (index * 7 % 251) as u8));
    let (x, op) =
        (View::new(&pixels, [1, 700, 900, 3])?, Resize::new([500, 800]).channels_last(true));
    let steps = [
        Step::new(op.clone()).dtype(DType::F32),
        Softmax::new(-1).into(),
        Sqrt.into(),
        ReduceMax::new([-1]).into(),
        Tanh.into(),
        ArgMax::new(-1).into(),
    ];
    let chain = steps.into_iter().fold(Chain::new(x.spec()), Chain::then);
    let plan = chain.plan(&Context::new(), chain.output_spec()?)?;
    let (mut found, mut scratch) = (Tensor::<i64>::zeros([1, 500])?, vec![0; plan.scratch_bytes()]);
    plan.run_with(
        &[x.clone().into()],
        &mut [found.view_mut().into()],
        RunOptions::new().scratch(&mut scratch),
    )?;
    let roots = sqrt::<f32, f32>(&softmax(&resize::<f32>(x, &op)?, &Softmax::new(-1))?)?;
    assert_eq!(
        found,
        arg_max(&tanh::<f32, f32>(&reduce_max(&roots, &ReduceMax::new([-1]))?)?, &ArgMax::new(-1))?
    );
    Ok(())
}

#[test]
fn small_terms_after_a_large_one_are_not_lost() {
    for (shape, axis) in [([32768, 16], 0), ([8192, 64], 0), ([2, 1 << 18], 1)] {
        // So many terms together are just too small to change a sum of one.
        for lost in [1, 32, 1024] {
            let small = f64::from(0.48 * f32::EPSILON / lost as f32);
            let is_first = |index: usize| [index / shape[1], index % shape[1]][axis] == 0;
            let terms = (0..).map(|index| if is_first(index) { 1.0 } else { small });
            let (op, x) =
                (ReduceSum::new([axis as isize]), [Buffer::holding(DType::F32, &shape, terms)]);
            let sum = 1.0 + small * (shape[axis] - 1) as f64;
            for context in tiers() {
                for found in numbers(&run(&context, &op, &x, &[&[shape[1 - axis]]])[0]) {
                    assert!((found / sum - 1.0).abs() <= 1e-5, "{shape:?}: {found} for {sum}");
                }
            }
        }
    }
}

#[test]
fn small_terms_are_not_lost_across_many_short_rows() {
    let (shape, count) = ([4000, 2, 64], 4000 * 64);
    for lost in [1, 64, 6400] {
        let small = f64::from(0.48 * f32::EPSILON / lost as f32);
        let terms = (0..).map(|index| if index == 0 || index == 64 { 1.0 } else { small });
        let (op, x) = (ReduceSum::new([0, 2]), [Buffer::holding(DType::F32, &shape, terms)]);
        let sum = 1.0 + small * (count - 1) as f64;
        for context in tiers() {
            for found in numbers(&run(&context, &op, &x, &[&[2]])[0]) {
                assert!((found / sum - 1.0).abs() <= 1e-5, "{found} for {sum}");
            }
        }
    }
}
