//! Cast between every pair of dtypes, at the values where conversions go wrong.

use oplane::{Cast, Context, DType, Pad, Scalar, Tier};

use crate::cases::{Buffer, Plannable};
use crate::support::numbers;

/// Repeats the values through whole vectors and a tail, and casts them on every tier and in the reference.
fn cast(values: &[Scalar], to: DType) -> Vec<Scalar> {
    let len = 131usize.next_multiple_of(values.len());
    let x = Buffer::holding(values[0].dtype(), &[len], values.iter().copied().cycle());
    let tiers = Tier::available().iter().map(|&tier| Context::builder().tier(tier).build());
    let mut results = tiers.chain([Context::reference()]).map(|context| {
        let mut y = Buffer::blank(to, &[len]);
        Cast.run(&context, &[x.view()], &mut [y.view_mut()], Default::default()).unwrap();
        let plain =
            |value: Scalar| if value.to_f64().is_nan() { Scalar::from(f64::NAN) } else { value };
        Vec::from_iter(y.elements().into_iter().map(plain))
    });
    let first = results.next().unwrap();
    for other in results {
        let place = first.iter().zip(&other).position(|(a, b)| a != b);
        assert_eq!(
            place.map(|place| (values[place % values.len()], first[place], other[place])),
            None
        );
    }
    assert!(first.chunks(values.len()).all(|chunk| *chunk == first[..values.len()]));
    first[..values.len()].to_vec()
}

fn as_numbers<T: Into<Scalar> + Copy>(values: &[T], to: DType) -> Vec<f64> {
    cast(&Vec::from_iter(values.iter().map(|&value| value.into())), to)
        .into_iter()
        .map(Scalar::to_f64)
        .collect()
}

#[test]
fn a_half_float_is_rounded_once() {
    let tiny = 2f64.powi(-30);
    assert_eq!(
        as_numbers(&[2049.0 + tiny, 2049.0, -2051.0 + tiny], DType::F16),
        [2050.0, 2048.0, -2050.0]
    );
    assert_eq!(as_numbers(&[257.0 + tiny, 257.0], DType::BF16), [258.0, 256.0]);
    let [even, next] = [256.0, 258.0].map(|value| value * 2f64.powi(22));
    assert_eq!(as_numbers(&[(257i32 << 22) + 1, 257 << 22], DType::BF16), [next, even]);
    assert_eq!(as_numbers(&[(257u32 << 22) + 1], DType::BF16), [next]);
    assert_eq!(
        as_numbers(&[(257i64 << 54) + 1, -(257 << 54) - 1], DType::BF16),
        [next, -next].map(|value| value * 2f64.powi(32))
    );
    assert_eq!(
        as_numbers(&[(1u64 << 63) + (1 << 39) + 1], DType::F32),
        [2f64.powi(63) + 2f64.powi(40)]
    );
}

#[test]
fn a_fill_value_is_rounded_once() {
    for (value, dtype, expected) in [(2049.0, DType::F16, 2050.0), (257.0, DType::BF16, 258.0)] {
        let (x, mut y) = (Buffer::blank(dtype, &[0]), Buffer::blank(dtype, &[1]));
        Pad::new([(1, 0)])
            .value(value + 2f64.powi(-30))
            .run(&Context::new(), &[x.view()], &mut [y.view_mut()], Default::default())
            .unwrap();
        assert_eq!(numbers(&y), [expected]);
    }
}

#[test]
fn floats_truncate_and_saturate() {
    assert_eq!(as_numbers(&[-2.75f32, 2.75, 300.0, f32::NAN], DType::I8), [-2.0, 2.0, 127.0, 0.0]);
    assert_eq!(
        as_numbers(&[-1.0f32, 5e9, f32::INFINITY], DType::U32),
        [0.0, u32::MAX.into(), u32::MAX.into()]
    );
    assert_eq!(
        cast(&[1e19f64.into(), f64::NEG_INFINITY.into()], DType::I64),
        [i64::MAX.into(), i64::MIN.into()]
    );
}

#[test]
fn integers_keep_their_low_bits() {
    assert_eq!(as_numbers(&[200i32, -1], DType::I8), [-56.0, -1.0]);
    assert_eq!(as_numbers(&[-56i8, -1], DType::U8), [200.0, 255.0]);
}

#[test]
fn all_but_zero_is_true() {
    assert_eq!(as_numbers(&[0.0f32, -0.0, 256.0, f32::NAN], DType::Bool), [0.0, 0.0, 1.0, 1.0]);
    assert_eq!(as_numbers(&[0i64, 256, 1 << 32, i64::MIN], DType::Bool), [0.0, 1.0, 1.0, 1.0]);
}

#[test]
fn every_pair_agrees_with_the_reference_near_each_power_of_two() {
    for &from in DType::ALL {
        let powers =
            (-26..=65).flat_map(|exponent| [1.0, -1.0].map(|sign| sign * 2f64.powi(exponent)));
        let centres = powers
            .chain([0.0, f64::INFINITY, f64::NAN])
            .filter_map(|value| Scalar::from(value).cast(from).ok());
        let near = |centre: Scalar| {
            [-1, 0, 1]
                .map(|step| Scalar::from_bits(from, centre.to_bits().wrapping_add_signed(step)))
        };
        let values = Vec::from_iter(centres.flat_map(near));
        for &to in DType::ALL {
            assert_eq!(cast(&values, to).len(), values.len());
        }
    }
}
