//! The results at the edges, where libraries disagree, written out. Each runs on every tier and on
//! the reference, in every dtype that holds its values.

use std::iter::repeat;

use oplane::DType::{self, *};
use oplane::PadMode::*;
use oplane::{
    AdaptiveAvgPool, AdaptiveMaxPool, Add, AutoPad, AvgPool, Backward, Cast, Concat, Div, Forward,
    IndexOrder, MaxPool, Mul, Operand, Operator, Pad, Pass, Rounding, RunOptions, Scalar, Split,
    Sub, Transpose,
};

use crate::cases::{Buffer, Plannable};
use crate::support::{FLOATS, backends, numbers, run, run_into, tiers};

const NUMBERS: &[DType] = DType::ALL.split_at(1).1;
const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

/// A shape, and the values in row-major order.
type Literal<'a> = (&'a [usize], &'a [f64]);

fn buffer(dtype: DType, (shape, values): Literal<'_>) -> Buffer {
    assert_eq!(values.len(), shape.iter().product());
    Buffer::holding(dtype, shape, values.iter().copied())
}

/// Checks the outputs. A backward pass is also accumulated onto ones.
#[track_caller]
fn check<O: Operator>(dtypes: &[DType], op: &O, inputs: &[Literal<'_>], outputs: &[Literal<'_>]) {
    for (context, &dtype) in backends().flat_map(|context| repeat(context).zip(dtypes)) {
        let inputs: Vec<_> = inputs.iter().map(|&input| buffer(dtype, input)).collect();
        let assert_holds = |found: &[Buffer], start: f64| {
            for (found, (shape, values)) in found.iter().zip(outputs) {
                let expected = Buffer::holding(dtype, shape, values.iter().map(|v| v + start));
                // Adding zero hides the sign of a zero, and printing makes NaNs equal.
                let print =
                    |buffer| Vec::from_iter(numbers(buffer).iter().map(|v| (v + 0.0).to_string()));
                assert_eq!(print(found), print(&expected), "{op:?} in {dtype} on {context:?}");
            }
        };
        let shapes: Vec<_> = outputs.iter().map(|output| output.0).collect();
        assert_holds(&run(&context, op, &inputs, &shapes), 0.0);
        if O::PASS == Pass::Backward {
            let ones = shapes.iter().map(|shape| Buffer::holding(dtype, shape, repeat(1u8)));
            let mut sums: Vec<_> = ones.collect();
            run_into(&context, op, &inputs, &mut sums, RunOptions::new().accumulate(true)).unwrap();
            assert_holds(&sums, 1.0);
        }
    }
}

#[track_caller]
fn check_row(dtypes: &[DType], op: &impl Operator, input: &[f64], output: &[f64]) {
    check(dtypes, op, &[(&[input.len()], input)], &[(&[output.len()], output)]);
}

/// One pooled axis, which has the same elements with channels first and last.
#[track_caller]
fn check_pooled<O: Operator>(dtypes: &[DType], op: impl Fn(bool) -> O, x: &[f64], y: &[f64]) {
    check(dtypes, &op(false), &[(&[1, 1, x.len()], x)], &[(&[1, 1, y.len()], y)]);
    check(dtypes, &op(true), &[(&[1, x.len(), 1], x)], &[(&[1, y.len(), 1], y)]);
}

#[track_caller]
fn check_means(dtypes: &[DType], op: AvgPool, x: &[f64], y: &[f64]) {
    check_pooled(dtypes, |last| op.clone().channels_last(last), x, y);
}

/// Checks the bits of a call's one output.
#[track_caller]
fn check_bits(op: &impl Operator, inputs: &[Buffer], shape: &[usize], expected: &[Scalar]) {
    for context in backends() {
        let mut output = [Buffer::blank(expected[0].dtype(), shape)];
        run_into(&context, op, inputs, &mut output, RunOptions::new()).unwrap();
        assert_eq!(output[0].elements(), expected, "{op:?} on {context:?}");
    }
}

#[test]
fn pad_modes() {
    for (mode, expected) in [
        (Constant, [0., 0., 1., 2., 3., 0., 0.]),
        (Edge, [1., 1., 1., 2., 3., 3., 3.]),
        (Reflect, [3., 2., 1., 2., 3., 2., 1.]),
        (Symmetric, [2., 1., 1., 2., 3., 3., 2.]),
        (Wrap, [2., 3., 1., 2., 3., 1., 2.]),
    ] {
        let op = Pad::new([(2, 2)]).mode(mode);
        check_row(NUMBERS, &op, &[1., 2., 3.], &expected);
        let copies = [1., 2., 3.].map(|x| expected.iter().filter(|&&y| y == x).count() as f64);
        check_row(&FLOATS, &Backward::new(op), &[1.; 7], &copies);
    }
}

#[test]
fn padding_longer_than_the_axis_repeats() {
    for (mode, expected) in [
        (Wrap, [3., 1., 2., 3., 1., 2., 3., 1., 2., 3., 1., 2.]),
        (Reflect, [1., 2., 3., 2., 1., 2., 3., 2., 1., 2., 3., 2.]),
        (Symmetric, [3., 3., 2., 1., 1., 2., 3., 3., 2., 1., 1., 2.]),
    ] {
        check_row(NUMBERS, &Pad::new([(4, 5)]).mode(mode), &[1., 2., 3.], &expected);
    }
    check_row(DType::ALL, &Pad::new([(1, 1)]).mode(Reflect), &[1.], &[1., 1., 1.]);
}

#[test]
fn pad_crops_first() {
    let (op, x) = (|mode| Pad::new([(-1, 2)]).mode(mode), [1., 2., 3., 4.]);
    check_row(NUMBERS, &op(Constant), &x, &[2., 3., 4., 0., 0.]);
    check_row(NUMBERS, &op(Reflect), &x, &[2., 3., 4., 3., 2.]);
    check_row(NUMBERS, &op(Wrap), &x, &[2., 3., 4., 2., 3.]);
    check_row(NUMBERS, &Pad::new([(-4, 3)]).value(9), &[1., 2., 3.], &[9., 9.]);
    check_row(&FLOATS, &Backward::new(op(Edge)), &[1.; 5], &[0., 1., 1., 3.]);
}

#[test]
fn pad_fills_an_empty_axis() {
    check_row(DType::ALL, &Pad::new([(1, 1)]).value(1), &[], &[1., 1.]);
}

#[test]
fn the_fill_value_has_the_outputs_type() {
    let fill = (1i64 << 53) + 1;
    let (op, x) = (Pad::new([(1, 0)]).value(fill), buffer(I64, (&[1], &[7.])));
    check_bits(&op, &[x], &[2], &[fill.into(), 7i64.into()]);
    let (op, x) = (Pad::new([(1, 0)]).value(-0.5), buffer(U8, (&[1], &[7.])));
    check_bits(&op, &[x], &[2], &[(-0.5f32).into(), 7f32.into()]);
}

#[test]
fn concat_and_split_take_empty_parts() {
    let (whole, none): (Literal<'_>, Literal<'_>) =
        ((&[2, 3], &[1., 2., 3., 4., 5., 6.]), (&[2, 0], &[]));
    check(NUMBERS, &Concat::new(1), &[whole, none], &[whole]);
    check(NUMBERS, &Split::new(1, [0, 3]), &[whole], &[none, whole]);
    let parts: [Literal<'_>; 3] = [(&[2, 2], &[1., 2., 4., 5.]), none, (&[2, 1], &[3., 6.])];
    check(&FLOATS, &Backward::new(Concat::new(-1)), &[whole], &parts);
    check(&FLOATS, &Backward::new(Split::new(-1, [2, 0, 1])), &parts, &[whole]);
}

#[test]
fn ten_thousand_inputs_are_ordinary() {
    let parts = (0..10_000).map(|i| Buffer::holding(F32, &[2, 1], [i, 10_000 + i]));
    let (parts, expected): (Vec<_>, Vec<_>) =
        (parts.collect(), (0..20_000).map(f64::from).collect());
    for context in backends() {
        let whole = run(&context, &Concat::new(1), &parts, &[[2, 10_000]]);
        assert!(numbers(&whole[0]) == expected, "{context:?}");
        let gradients = run(&context, &Backward::new(Concat::new(1)), &whole, &[[2, 1]; 10_000]);
        assert!(gradients.iter().map(numbers).eq(parts.iter().map(numbers)), "{context:?}");
    }
}

#[test]
fn ceil_mode() {
    let op = |kernel, stride| AvgPool::new([kernel]).strides([stride]).ceil_mode(true);
    check_means(NUMBERS, op(1, 2), &[1., 2., 3., 4.], &[1., 3.]);
    check_means(&FLOATS, op(4, 4), &[1., 2., 3., 4., 5., 6.], &[2.5, 5.5]);
    let padded = op(3, 2).pads([(1, 1)]).count_include_pad(true);
    check_means(NUMBERS, padded, &[1., 2., 3., 4.], &[1., 3., 2.]);
    let backward = |last| Backward::new(op(2, 2).count_include_pad(true).channels_last(last));
    check_pooled(&FLOATS, backward, &[1.; 3], &[0.5, 0.5, 0.5, 0.5, 1.]);
}

#[test]
fn same_padding_counts_the_dilation_and_is_never_negative() {
    let x = [1., 2., 3., 4., 5.];
    let dilated = AvgPool::new([3]).dilations([2]).auto_pad(AutoPad::SameUpper);
    check_means(NUMBERS, dilated, &x, &[2., 3., 3., 3., 4.]);
    let same = |kernel, padding| AvgPool::new([kernel]).auto_pad(padding);
    check_means(&FLOATS, same(2, AutoPad::SameUpper), &x, &[1.5, 2.5, 3.5, 4.5, 5.]);
    check_means(&FLOATS, same(2, AutoPad::SameLower), &x, &[1., 1.5, 2.5, 3.5, 4.5]);
    check_means(NUMBERS, same(1, AutoPad::SameLower).strides([3]), &x, &[1., 4.]);
}

#[test]
fn a_window_that_meets_no_input_gives_zero() {
    let op = AvgPool::new([2]).dilations([3]).pads([(1, 1)]);
    check_means(NUMBERS, op.clone(), &[1., 2.], &[0.]);
    check_pooled(&FLOATS, |last| Backward::new(op.clone().channels_last(last)), &[1.], &[0., 0.]);
}

#[test]
fn an_infinity_stays_in_its_windows() {
    check_means(&FLOATS, AvgPool::new([2]), &[INF, 1., 2., 3.], &[INF, 1.5, 2.5]);
}

#[test]
fn half_floats_are_summed_in_f32() {
    check_means(&[F16, BF16], AvgPool::global(), &[1.; 4096], &[1.]);
    let ones: Literal<'_> = (&[4096], &[1.; 4096]);
    for context in backends() {
        for dtype in [F16, BF16] {
            let inputs = [ones, ones, (&[], &[1.])].map(|input| buffer(dtype, input));
            let db = run(&context, &Backward::new(Mul).only(Operand::Right), &inputs, &[[0; 0]]);
            let dx = run(
                &context,
                &Backward::new(Pad::new([(4095, 0)]).mode(Edge)),
                &inputs[..1],
                &[[1]],
            );
            assert_eq!([numbers(&db[0]), numbers(&dx[0])], [[4096.], [4096.]], "{context:?}");
        }
    }
}

#[test]
fn the_error_of_a_sum_does_not_grow_with_its_length() {
    const N: usize = 1 << 20;
    for (dtype, bound) in [(F32, 1e-5), (F64, 1e-13)] {
        let tenth = Scalar::from(0.1).cast(dtype).unwrap().to_f64();
        let tenths = |shape: &[usize]| Buffer::holding(dtype, shape, repeat(tenth));
        let ones = |shape: &[usize]| Buffer::holding(dtype, shape, repeat(1u8));
        let check = |op: &dyn Plannable, inputs: &[Buffer], shape: &[usize], sum: f64| {
            for context in tiers() {
                for found in numbers(&run(&context, op, inputs, &[shape])[0]) {
                    let error = (found / sum - 1.0).abs();
                    assert!(error <= bound, "{op:?} in {dtype} is off by {error} on {context:?}");
                }
            }
        };
        check(&AvgPool::global(), &[tenths(&[1, 1, 1024, 1024])], &[1; 4], tenth);
        let channels_last = AvgPool::global().channels_last(true);
        check(&channels_last, &[tenths(&[1, N / 4, 4])], &[1, 1, 4], tenth);
        let db = Backward::new(Mul).only(Operand::Right);
        for (long, short) in [([1, N], [1, 1]), ([N / 4, 4], [1, 4]), ([N / 32, 32], [1, 32])] {
            let sum = tenth * (N / short[1]) as f64;
            let grad = [tenths(&long)];
            for mode in [Edge, Wrap] {
                let pads = [0, 1].map(|axis| (0, (long[axis] - short[axis]) as isize));
                check(&Backward::new(Pad::new(pads).mode(mode)), &grad, &short, sum);
            }
            let [grad] = grad;
            check(&db, &[grad, ones(&long), ones(&short)], &short, sum);
        }
        // Every window holds the one input element.
        let (windows, pads) = (N / 32, [(N / 32 - 1, N / 32 - 1)]);
        let (inputs, sum) = ([tenths(&[1, 1, windows]), ones(&[1; 3])], tenth * windows as f64);
        check(&Backward::new(AvgPool::new([windows]).pads(pads)), &inputs[..1], &[1; 3], sum);
        check(&Backward::new(MaxPool::new([windows]).pads(pads)), &inputs, &[1; 3], sum);
    }
}

#[test]
fn integer_means_round_as_asked() {
    let (op, x) = (AvgPool::new([2]).strides([2]), [2., 3., -2., -3., 3., 4., -3., -4.]);
    let signed = [I8, I16, I32, I64];
    check_means(&signed, op.clone(), &x, &[3., -3., 4., -4.]);
    check_means(&signed, op.clone().rounding(Rounding::HalfToEven), &x, &[2., -2., 4., -4.]);
    check_means(&signed, op.clone().rounding(Rounding::TowardZero), &x, &[2., -2., 3., -3.]);
    check_means(&signed, op.rounding(Rounding::Down), &x, &[2., -3., 3., -4.]);
}

#[test]
fn integer_sums_never_overflow() {
    let extremes: [Scalar; 7] = [
        u8::MAX.into(),
        i16::MIN.into(),
        u16::MAX.into(),
        i32::MIN.into(),
        u32::MAX.into(),
        i64::MIN.into(),
        u64::MAX.into(),
    ];
    for extreme in extremes {
        let x = Buffer::holding(extreme.dtype(), &[1, 1, 70_000], repeat(extreme));
        check_bits(&AvgPool::global(), &[x], &[1; 3], &[extreme]);
    }
}

#[test]
fn sizes_are_computed_in_integers() {
    let shapes = AvgPool::new([1]).ceil_mode(true).output_shapes(&[&[1, 1, 16_777_218]]);
    assert_eq!(shapes.unwrap(), [[1, 1, 16_777_218]]);
}

#[test]
fn max_pool_propagates_nan_and_never_picks_padding() {
    let op = |last| MaxPool::new([2]).pads([(1, 1)]).channels_last(last);
    check_pooled(&[I8, I16, I32, I64, F32], op, &[-3., -5.], &[-3., -3., -5.]);
    check_pooled(&FLOATS, op, &[1., NAN, 2., -INF, -INF], &[1., NAN, NAN, 2., -INF, -INF]);
}

#[test]
fn max_pool_sends_the_gradient_to_the_first_maximum() {
    let (grad, x) = ([1., 2., 4., 8.], [1., 5., 5., -INF, -INF]);
    let inputs: [Literal<'_>; 2] = [(&[1, 1, 4], &grad), (&[1, 1, 5], &x)];
    check(
        &FLOATS,
        &Backward::new(MaxPool::new([2])),
        &inputs,
        &[(&[1, 1, 5], &[0., 3., 4., 8., 0.])],
    );
}

#[test]
fn a_saved_index_chooses_where_the_gradient_goes() {
    let op = Backward::new(MaxPool::new([2]));
    for (context, dtype) in backends().flat_map(|context| repeat(context).zip(FLOATS)) {
        let (grad, indices) = (&[1., 2., 4., 8.], &[1., 1., -1., 4.]);
        let inputs = [buffer(dtype, (&[1, 1, 4], grad)), buffer(I64, (&[1, 1, 4], indices))];
        let found = run(&context, &op, &inputs, &[[1, 1, 5]]);
        assert_eq!(numbers(&found[0]), [0., 3., 0., 0., 8.], "{dtype} on {context:?}");
    }
}

#[test]
fn adaptive_windows_overlap_and_may_outnumber_the_inputs() {
    let (x, mean) = ([1., 2., 3., 4., 5.], AdaptiveAvgPool::new([3]));
    check_pooled(&FLOATS, |last| mean.clone().channels_last(last), &x, &[1.5, 3., 4.5]);
    let max = |size| move |last| AdaptiveMaxPool::new([size]).channels_last(last);
    check_pooled(NUMBERS, max(3), &x, &[2., 4., 5.]);
    check_pooled(NUMBERS, max(5), &[7., 3.], &[7., 7., 7., 3., 3.]);
    let backward = |last| Backward::new(mean.clone().channels_last(last));
    check_pooled(&FLOATS, backward, &[2., 6., 8.], &[1., 3., 2., 6., 4.]);
}

#[test]
fn max_pool_indices_number_the_whole_input() {
    let x = [buffer(F32, (&[1, 2, 2, 3], &[0., 9., 0., 0., 0., 0., 0., 0., 0., 7., 7., 0.]))];
    for (order, expected) in [(IndexOrder::RowMajor, [1., 9.]), (IndexOrder::ColumnMajor, [2., 7.])]
    {
        for context in backends() {
            let mut outputs = [F32, I64].map(|dtype| Buffer::blank(dtype, &[1, 2, 1, 1]));
            let op = MaxPool::global().indices(order);
            run_into(&context, &op, &x, &mut outputs, RunOptions::new()).unwrap();
            assert_eq!(outputs.each_ref().map(numbers), [[9., 7.], expected], "{context:?}");
        }
    }
}

#[test]
fn both_operands_broadcast() {
    let (a, b): (Literal<'_>, Literal<'_>) = ((&[2, 1], &[1., 2.]), (&[3], &[10., 20., 30.]));
    check(NUMBERS, &Mul, &[a, b], &[(&[2, 3], &[10., 20., 30., 20., 40., 60.])]);
    check(NUMBERS, &Add, &[a, b], &[(&[2, 3], &[11., 21., 31., 12., 22., 32.])]);
    check(NUMBERS, &Sub, &[b, a], &[(&[2, 3], &[9., 19., 29., 8., 18., 28.])]);
    check(NUMBERS, &Div, &[b, a], &[(&[2, 3], &[10., 20., 30., 5., 10., 15.])]);
    let inputs = [(&[2, 3][..], &[1.; 6][..]), a, b];
    let (da, db): (Literal<'_>, Literal<'_>) = ((a.0, &[60., 60.]), (b.0, &[3., 3., 3.]));
    check(&FLOATS, &Backward::new(Mul), &inputs, &[da, db]);
    check(&FLOATS, &Backward::new(Mul).only(Operand::Left), &inputs, &[da]);
    check(&FLOATS, &Backward::new(Mul).only(Operand::Right), &inputs, &[db]);
    check(&FLOATS, &Backward::new(Sub), &inputs, &[(a.0, &[3., 3.]), (b.0, &[-2., -2., -2.])]);
}

#[test]
fn an_empty_operand_broadcasts() {
    let (none, row): (Literal<'_>, Literal<'_>) = ((&[0, 3], &[]), (&[1, 3], &[1., 2., 3.]));
    check(NUMBERS, &Mul, &[none, row], &[none]);
    check(&FLOATS, &Backward::new(Mul), &[none, none, row], &[none, (row.0, &[0.; 3])]);
}

#[test]
fn integer_products_wrap_in_the_output_type() {
    let inputs: [Literal<'_>; 2] = [(&[2], &[100., -128.]), (&[2], &[2., -1.])];
    check(&[I8], &Mul, &inputs, &[(&[2], &[-56., -128.])]);
    check_bits(&Mul, &inputs.map(|input| buffer(I8, input)), &[2], &[200.into(), 128.into()]);
}

#[test]
fn integer_division_truncates_and_never_traps() {
    for dtype in [I8, I16, I32, I64] {
        let min = -(2f64.powi(8 * dtype.size() as i32 - 1));
        let inputs: [Literal<'_>; 2] = [(&[4], &[7., -7., min, 5.]), (&[4], &[-2., 2., -1., 0.])];
        check(&[dtype], &Div, &inputs, &[(&[4], &[-3., -3., min, 0.])]);
    }
}

#[test]
fn dividing_a_row_by_one_integer_is_exact() {
    for dtype in [U8, I8, U16, I16, U32, I32, U64, I64] {
        // Every byte, and the neighbours of each power of two and of its negative.
        let powers =
            (8..8 * dtype.size()).flat_map(|bit| [1u64 << bit, (1u64 << bit).wrapping_neg()]);
        let near = powers.flat_map(|power| [power - 1, power, power + 1, power / 7 * 5]);
        let mask = u64::MAX >> (64 - 8 * dtype.size());
        let words = (-128..128i64).map(|small| small as u64).chain(near);
        let values = Vec::from_iter(words.map(|word| Scalar::from_bits(dtype, word & mask)));
        let len = values.len();
        let inputs =
            [[1, len], [len, 1]].map(|shape| Buffer::holding(dtype, &shape, values.clone()));
        let expected = run(&oplane::Context::reference(), &Div, &inputs, &[[len, len]]);
        for context in tiers() {
            let found = run(&context, &Div, &inputs, &[[len, len]]);
            assert!(found[0].span() == expected[0].span(), "{dtype} on {context:?}");
        }
    }
}

#[test]
fn the_gradient_of_div_does_not_square_the_divisor() {
    let inputs = [1., 1e20, 1e20].map(|value| buffer(F32, (&[], &[value])));
    for context in backends() {
        let db = numbers(&run(&context, &Backward::new(Div), &inputs, &[[0; 0]; 2])[1])[0];
        assert!((db / -1e-20 - 1.0).abs() < 1e-6, "{db} on {context:?}");
    }
}

#[test]
fn transpose_takes_each_output_axis_from_perm() {
    let x: Literal<'_> = (&[1, 2, 3], &[1., 2., 3., 4., 5., 6.]);
    let columns = [1., 4., 2., 5., 3., 6.];
    check(NUMBERS, &Transpose::new([-1, 0, 1]), &[x], &[(&[3, 1, 2], &columns)]);
    check(NUMBERS, &Transpose::reversed(), &[x], &[(&[3, 2, 1], &columns)]);
    check(&FLOATS, &Backward::new(Transpose::new([2, 0, 1])), &[(&[3, 1, 2], &columns)], &[x]);
}

#[test]
fn ranks_0_and_64_work() {
    let one: Literal<'_> = (&[], &[1.]);
    check(DType::ALL, &Transpose::reversed(), &[one], &[one]);
    check(DType::ALL, &Pad::new([]), &[one], &[one]);
    check(NUMBERS, &Add, &[one, one], &[(&[], &[2.])]);
    let mut shape = [1; 64];
    (shape[0], shape[63]) = (2, 2);
    let x: Literal<'_> = (&shape, &[1., 2., 3., 4.]);
    check(NUMBERS, &Transpose::reversed(), &[x], &[(&shape, &[1., 3., 2., 4.])]);
    check(NUMBERS, &Pad::new([(1, -1)]).axes([63]), &[x], &[(&shape, &[0., 1., 0., 3.])]);
    check(NUMBERS, &Mul, &[x, (&[2], &[1., 2.])], &[(&shape, &[1., 4., 3., 8.])]);
}

#[test]
fn moving_data_keeps_its_bits() {
    for dtype in FLOATS {
        let infinity = Scalar::from(INF).cast(dtype).unwrap().to_bits();
        let sign = 1 << (8 * dtype.size() - 1);
        // A signalling NaN, a NaN with every bit set, and -0.
        let bits = [infinity | 1, u64::MAX, sign].map(|bits| Scalar::from_bits(dtype, bits));
        let x = [Buffer::holding(dtype, &[1, 3], bits)];
        check_bits(&Cast, &x, &[1, 3], &bits);
        check_bits(&Transpose::reversed(), &x, &[3, 1], &bits);
        check_bits(&Concat::new(0), &x, &[1, 3], &bits);
        check_bits(&Split::even(0, 1), &x, &[1, 3], &bits);
        let padded = [bits[0], bits[0], bits[1], bits[2]];
        check_bits(&Pad::new([(0, 0), (1, 0)]).value(bits[0]), &x, &[1, 4], &padded);
    }
}

#[test]
fn narrowing_rounds_ties_to_even() {
    for (dtype, even) in [(F16, 2048.), (BF16, 256.)] {
        let x = buffer(F32, (&[3], &[even + 1., even + 3., f32::MAX.into()]));
        let expected = [even, even + 4., INF].map(|y| Scalar::from(y).cast(dtype).unwrap());
        check_bits(&Cast, &[x], &[3], &expected);
    }
}

#[test]
fn every_half_float_converts_both_ways() {
    for dtype in [F16, BF16] {
        let halves = (0..1 << 16).map(|bits| Scalar::from_bits(dtype, bits));
        let halves: Vec<_> = halves.filter(|half| !half.to_f64().is_nan()).collect();
        let singles: Vec<_> = halves.iter().map(|half| half.cast(F32).unwrap()).collect();
        // Halfway to the next value and either side of that, where rounding changes its mind.
        let ties = singles.windows(2).flat_map(|pair| {
            let tie = ((pair[0].to_f64() + pair[1].to_f64()) / 2.0) as f32;
            [tie.next_down(), tie, tie.next_up()].map(Scalar::from)
        });
        let ties: Vec<_> = ties.chain(singles.iter().copied()).collect();
        for (from, to) in [(&halves, F32), (&ties, dtype)] {
            let x = [Buffer::holding(from[0].dtype(), &[from.len()], from.iter().copied())];
            for context in tiers() {
                let mut y = [Buffer::blank(to, &[from.len()])];
                run_into(&context, &Cast, &x, &mut y, RunOptions::new()).unwrap();
                for (x, y) in from.iter().zip(y[0].elements()) {
                    assert_eq!(y, x.cast(to).unwrap(), "from {x:?} on {context:?}");
                }
            }
        }
    }
}

/// Up to four channels share their loads, and the last group of rows overlaps the one before.
#[test]
fn the_channels_of_pixels_part_into_planes() {
    const PIXELS: usize = 1501;
    for (dtype, channels) in [DType::U8, DType::F16, DType::F32]
        .into_iter()
        .flat_map(|dtype| (2..=5).map(move |channels| (dtype, channels)))
    {
        let value = |index: usize| (index % 251) as f64;
        let x = [Buffer::holding(dtype, &[3, PIXELS, channels], (0..).map(value))];
        let source = |index: usize| {
            let (plane, pixel) = (index / PIXELS, index % PIXELS);
            (plane / channels * PIXELS + pixel) * channels + plane % channels
        };
        for context in backends() {
            let mut y = [Buffer::blank(dtype, &[3, channels, PIXELS])];
            run_into(&context, &Transpose::new([0, 2, 1]), &x, &mut y, RunOptions::new()).unwrap();
            let expected = (0..3 * channels * PIXELS).map(source).map(value);
            assert!(numbers(&y[0]).into_iter().eq(expected), "{channels} of {dtype}");
        }
    }
}
