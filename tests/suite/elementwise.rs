//! The elementwise operators, at the values where they go wrong.

use oplane::*;

use crate::cases::{Buffer, Random};
use crate::support::{backends, numbers, run_into};

const NAN: f64 = f64::NAN;
const INF: f64 = f64::INFINITY;

/// Repeats each input through whole vectors and a tail. Every backend must give `expected` to a relative `tolerance`,
/// with the same NaNs and signs.
#[track_caller]
fn check_typed(
    op: impl Operator,
    inputs: &[(DType, &[f64])],
    (dtype, expected): (DType, &[f64]),
    tolerance: f64,
) {
    let len = 150usize.next_multiple_of(expected.len());
    let repeated = |&(dtype, values): &(DType, &[f64])| {
        Buffer::holding(dtype, &[len], values.iter().copied().cycle())
    };
    let (inputs, expected) =
        (Vec::from_iter(inputs.iter().map(repeated)), numbers(&repeated(&(dtype, expected))));
    for context in backends() {
        let mut outputs = [Buffer::blank(dtype, &[len])];
        run_into(&context, &op, &inputs, &mut outputs, RunOptions::new()).unwrap();
        for (place, (found, &expected)) in
            numbers(&outputs[0]).into_iter().zip(&expected).enumerate()
        {
            let is_close = found == expected || (found / expected - 1.0).abs() <= tolerance;
            // The reference's gradients are sums, which lose the sign of a zero.
            let has_sign = found.is_sign_negative() == expected.is_sign_negative()
                || (found == 0.0 && !is_forward(&op));
            assert!(
                if expected.is_nan() { found.is_nan() } else { is_close && has_sign },
                "{op:?} gave {found} at {place}, expected {expected}: {context:?}"
            );
        }
    }
}

fn is_forward<O: Operator>(_: &O) -> bool {
    O::PASS == Pass::Forward
}

#[track_caller]
fn check(op: impl Operator, inputs: &[&[f64]], expected: &[f64], tolerance: f64) {
    let inputs = Vec::from_iter(inputs.iter().map(|&values| (DType::F32, values)));
    check_typed(op, &inputs, (DType::F32, expected), tolerance);
}

#[test]
fn a_nan_passes_through_bounds() {
    check(Maximum, &[&[NAN, 1.0, 2.0], &[1.0, NAN, 3.0]], &[NAN, NAN, 3.0], 0.0);
    check(Minimum, &[&[NAN, 1.0, 2.0], &[1.0, NAN, 3.0]], &[NAN, NAN, 2.0], 0.0);
    check(Clip, &[&[NAN, 9.0, -9.0], &[0.0], &[6.0]], &[NAN, 6.0, 0.0], 0.0);
}

#[test]
fn relu_keeps_a_nan_and_has_no_slope_at_zero() {
    check(Relu, &[&[-1.0, 2.0, NAN, -INF]], &[0.0, 2.0, NAN, 0.0], 0.0);
    check(
        Backward::new(Relu),
        &[&[5.0, 5.0, 5.0, NAN], &[-1.0, 0.0, 1.0, -1.0]],
        &[0.0, 0.0, 5.0, 0.0],
        0.0,
    );
}

#[test]
fn bounds_that_cross_give_the_upper() {
    check(Clip, &[&[0.0, 3.0, 9.0], &[5.0], &[1.0]], &[1.0; 3], 0.0);
}

#[test]
fn gelu_keeps_its_sign_far_from_zero() {
    let (x, y) =
        ([12.0, -12.0, 3e38, -3e38, -INF, INF, NAN], [12.0, -0.0, 3e38, -0.0, -0.0, INF, NAN]);
    for context in crate::support::tiers() {
        for op in [AnyOperator::new(Gelu), AnyOperator::new(GeluTanh)] {
            let [x, y] =
                [x, y].map(|values| Buffer::holding(DType::F32, &[70], values.into_iter().cycle()));
            let found = crate::support::run(&context, &op, &[x], &[[70]]);
            assert_eq!(format!("{:?}", numbers(&found[0])), format!("{:?}", numbers(&y)));
        }
    }
    check(Gelu, &[&[-3e38, -INF, 0.0, -0.0]], &[-0.0, -0.0, 0.0, -0.0], 0.0);
}

#[test]
fn functions_hold_at_the_ends_of_their_range() {
    check(Sigmoid, &[&[-20.0, -INF, INF, NAN]], &[2.061154e-9, 0.0, 1.0, NAN], 5e-7);
    check(Silu, &[&[-200.0, -INF, INF]], &[-0.0, -0.0, INF], 0.0);
    check(Tanh, &[&[1e-20, 20.0, -INF, -0.0, NAN]], &[1e-20, 1.0, -1.0, -0.0, NAN], 0.0);
    check(Erf, &[&[3e-8, -INF, -0.0, NAN]], &[3.385137e-8, -1.0, -0.0, NAN], 5e-7);
    check(
        Exp,
        &[&[-100.0, 88.625, 89.0, -INF, NAN]],
        &[3.78e-44, 3.085663e38, INF, 0.0, NAN],
        5e-7,
    );
    check(
        Log,
        &[&[2f64.powi(-140), 0.0, -0.0, -1.0, INF, 1.0]],
        &[-97.0406, -INF, -INF, NAN, INF, 0.0],
        5e-7,
    );
    check(Sin, &[&[-0.0, 1e22, INF]], &[-0.0, f64::from(1e22f32).sin(), NAN], 5e-7);
    check(HardSwish, &[&[-INF, -3.0, 3.0, 1e30]], &[-0.0, -0.0, 3.0, 1e30], 0.0);
    check(Round, &[&[0.5, 1.5, -0.5, -2.5, 1e20]], &[0.0, 2.0, -0.0, -2.0, 1e20], 0.0);
}

#[test]
fn powers_have_their_special_cases() {
    check(Pow, &[&[-3.0, -2.0, -2.0], &[2.0, 3.0, 0.5]], &[9.0, -8.0, NAN], 0.0);
    let special = [
        0.0,
        -0.0,
        1.0,
        -1.0,
        0.5,
        -0.5,
        2.0,
        -2.0,
        3.0,
        -3.0,
        INF,
        -INF,
        NAN,
        1e30,
        2f64.powi(-149),
    ];
    let (bases, exponents): (Vec<_>, Vec<_>) =
        special.iter().flat_map(|&base| special.map(|exponent| (base, exponent))).unzip();
    let single = |value: &f64| f64::from(*value as f32);
    let powers = Vec::from_iter(
        bases.iter().zip(&exponents).map(|(base, exponent)| single(base).powf(single(exponent))),
    );
    check(Pow, &[&bases, &exponents], &powers, 2e-7);
    let power = |base: i64, exponent: i64| {
        pow::<_, i64>(View::new(&[base], []).unwrap(), View::new(&[exponent], []).unwrap())
            .unwrap()
            .as_slice()[0]
    };
    assert_eq!(
        [power(7, 22), power(2, -1), power(-1, -3), power(0, -1), power(0, 0)],
        [3909821048582988049, 0, -1, 0, 1]
    );
}

#[test]
fn a_negative_bases_slope_follows_the_exponent_before_one_is_taken() {
    let (large, barely) = (2f64.powi(25), 1.0 + f64::from(f32::EPSILON));
    check(
        Backward::new(Pow).only(Operand::Left),
        &[&[1.0], &[-2.0, -2.0, -1.0, -1.0, -2.0], &[1e-10, -barely, large, -large, 3.0]],
        &[NAN, NAN, -large, large, 12.0],
        0.0,
    );
    let slopes = Backward::new(Pow).only(Operand::Left);
    check(slopes, &[&[1.0], &[-0.0], &[1e-10, -1e-10]], &[f64::INFINITY, f64::NEG_INFINITY], 0.0);
}

#[test]
fn a_kink_has_pytorchs_gradient() {
    check(Backward::new(Abs), &[&[5.0], &[-1.0, 0.0, 1.0]], &[-5.0, 0.0, 5.0], 0.0);
    check(
        Backward::new(Maximum).only(Operand::Left),
        &[&[6.0], &[1.0, 2.0, 3.0], &[2.0]],
        &[0.0, 3.0, 6.0],
        0.0,
    );
    check(
        Backward::new(Minimum).only(Operand::Right),
        &[&[6.0], &[1.0, 2.0, 3.0], &[2.0]],
        &[0.0, 3.0, 6.0],
        0.0,
    );
    check(
        Backward::new(Clip).with_respect_to([0]),
        &[&[7.0], &[0.0, 1.0, 2.0, 3.0], &[1.0], &[2.0]],
        &[0.0, 7.0, 7.0, 0.0],
        0.0,
    );
    check(Backward::new(LeakyRelu { alpha: 0.5 }), &[&[8.0], &[0.0, 1.0]], &[4.0, 8.0], 0.0);
}

#[test]
fn a_nan_gradient_reaches_only_the_chosen_side() {
    let inputs = [
        (DType::F32, &[NAN][..]),
        (DType::Bool, &[1.0, 0.0]),
        (DType::F32, &[1.0]),
        (DType::F32, &[2.0]),
    ];
    check_typed(Backward::new(Where).with_respect_to([1]), &inputs, (DType::F32, &[NAN, 0.0]), 0.0);
    check_typed(Backward::new(Where).with_respect_to([2]), &inputs, (DType::F32, &[0.0, NAN]), 0.0);
}

#[test]
fn quantizing_divides_and_rounds_to_even() {
    let quantize = |x, scale, zero_point, expected| {
        check_typed(
            Quantize,
            &[(DType::F32, x), (DType::F32, &[scale]), (DType::U8, &[zero_point])],
            (DType::U8, expected),
            0.0,
        );
    };
    quantize(&[1.0, 3.0, 5.0, -1.0], 2.0, 1.0, &[1.0, 3.0, 3.0, 1.0]);
    quantize(&[45.5], 7.0, 0.0, &[6.0]);
    quantize(&[NAN, INF, -1e30], 1.0, 9.0, &[9.0, 255.0, 0.0]);
    check_typed(
        Dequantize,
        &[(DType::I8, &[-128.0]), (DType::F32, &[0.5]), (DType::I8, &[100.0])],
        (DType::F32, &[-114.0]),
        0.0,
    );
}

/// One scale for a whole row may become its inverse, which differs from a division only beside the ties.
#[test]
fn quantizing_by_one_scale_rounds_as_a_division_does() {
    let mut random = Random(1);
    let odd =
        [0.0, f32::INFINITY, f32::NAN, 1e-20, 9e-21, 1e20, 1e-38, 1e-44, 3e38, 2f32.next_down()];
    let any = Vec::from_iter((0..200).map(|_| f32::from_bits(random.word() as u32)));
    for (number, scale) in odd.into_iter().chain(any).enumerate() {
        let ties = (-256..256).map(|whole| (whole as f32 + 0.5) * scale);
        let near = ties.flat_map(|tie| [tie.next_down(), tie, tie.next_up()]);
        let x = Vec::from_iter(near.chain(odd).chain(odd.map(|x| -x)));
        let (dtype, least) = [(DType::U8, 0.0), (DType::I8, -128.0)][number % 2];
        let zero_point = least + number as f32;
        let quantized = |x: &f32| {
            let whole = if (x / scale).is_nan() { 0.0 } else { (x / scale).round_ties_even() };
            f64::from((whole + zero_point).clamp(least, least + 255.0))
        };
        let inputs = [
            Buffer::holding(DType::F32, &[x.len()], x.iter().copied()),
            Buffer::holding(DType::F32, &[], [scale]),
            Buffer::holding(dtype, &[], [zero_point]),
        ];
        for context in backends() {
            let mut outputs = [Buffer::blank(dtype, &[x.len()])];
            run_into(&context, &Quantize, &inputs, &mut outputs, RunOptions::new()).unwrap();
            assert!(
                numbers(&outputs[0]).into_iter().eq(x.iter().map(quantized)),
                "scale {scale:e}"
            );
        }
    }
}

/// The repeated row is copied end to end, anew for each plane.
#[test]
fn many_short_rows_run_as_one() {
    let (shape, row) = ([3, 1001, 42], [3, 1, 42]);
    let factor = |index: usize| (index / (1001 * 42) * 42 + index % 42) as f64;
    let inputs = [
        Buffer::holding(DType::F32, &shape, (0..3 * 1001 * 42).map(|index| index as f32)),
        Buffer::holding(DType::F32, &row, (0..3 * 42).map(|index| index as f32)),
    ];
    let specs = inputs.each_ref().map(|input| input.view().spec().clone());
    assert_eq!(Context::new().plan(&Mul, &specs, &specs[..1]).unwrap().kernel(), "program");
    for context in backends() {
        let mut outputs = [Buffer::blank(DType::F32, &shape)];
        run_into(&context, &Mul, &inputs, &mut outputs, RunOptions::new()).unwrap();
        let expected = (0..3 * 1001 * 42).map(|index| index as f64 * factor(index));
        assert!(numbers(&outputs[0]).into_iter().eq(expected));
    }
}

#[test]
fn each_family_of_functions_reaches_its_operator() -> Result<()> {
    let (x, keep) = (View::new(&[-2.0f32, 4.0], [2])?, View::new(&[true, false], [2])?);
    let (half, zero) = (View::new(&[0.5f32], [])?, View::new(&[0i8], [])?);
    assert_eq!(less(&x, &half)?.as_slice(), [true, false]);
    assert_eq!(logical_not::<_, bool>(&keep)?.as_slice(), [false, true]);
    assert_eq!(r#where::<_, f32>(&keep, &x, &half)?.as_slice(), [-2.0, 0.5]);
    assert_eq!(dequantize(&quantize(&x, &half, &zero)?, &half, &zero)?.as_slice(), [-2.0, 4.0]);
    let (da, db) = where_backward(&x, &keep, &x, &half)?;
    assert_eq!((da.as_slice(), db.as_slice()), (&[-2.0, 0.0][..], &[4.0][..]));
    let mut y = leaky_relu::<_, f32>(&x, 0.5)?;
    neg_in_place(y.view_mut())?;
    abs_backward_into(&x, &x, &mut y, WriteMode::Accumulate)?;
    assert_eq!(y.as_slice(), [3.0, 0.0]);
    Ok(())
}
