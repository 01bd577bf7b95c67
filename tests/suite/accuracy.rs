//! The error of each `f32` function against `f64`, which must be within what its documentation states.
//!
//! `cargo test --release --test suite -- --ignored --nocapture every_input` tries all 2^32 arguments.

use oplane::*;

/// How an error is measured.
#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Ulp,
    /// Below -87, zero is right too.
    UlpOrFlushed,
    /// The size of the argument, which counts as 2 at most below -2.
    Argument,
}

fn sigmoid(x: f64) -> f64 {
    if x < 0.0 { x.exp() / (1.0 + x.exp()) } else { 1.0 / (1.0 + (-x).exp()) }
}

type Function = (AnyOperator, fn(f64) -> f64, f64, Unit);

fn functions() -> Vec<Function> {
    let tanh_form = |x: f64| {
        x.max(-1e9) * sigmoid((8.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x * x * x))
    };
    vec![
        (AnyOperator::new(Sqrt), f64::sqrt, 0.5, Unit::Ulp),
        (AnyOperator::new(Exp), f64::exp, 2.0, Unit::Ulp),
        (AnyOperator::new(Log), f64::ln, 3.4, Unit::Ulp),
        (AnyOperator::new(Sin), f64::sin, 2.0, Unit::Ulp),
        (AnyOperator::new(Cos), f64::cos, 2.0, Unit::Ulp),
        (AnyOperator::new(Tanh), f64::tanh, 5.1, Unit::Ulp),
        (AnyOperator::new(Erf), libm::erf, 2.0, Unit::Ulp),
        (
            AnyOperator::new(HardSwish),
            |x| x.max(-3.0) * (x + 3.0).clamp(0.0, 6.0) / 6.0,
            2.5,
            Unit::Ulp,
        ),
        (AnyOperator::new(Sigmoid), sigmoid, 3.5, Unit::UlpOrFlushed),
        (AnyOperator::new(Silu), |x| x.max(-1e9) * sigmoid(x), 3.6, Unit::UlpOrFlushed),
        (
            AnyOperator::new(Gelu),
            |x| x.max(-1e9) * libm::erfc(-x / 2f64.sqrt()) / 2.0,
            1e-6,
            Unit::Argument,
        ),
        (AnyOperator::new(GeluTanh), tanh_form, 1e-6, Unit::Argument),
    ]
}

fn error(x: f32, found: f32, exact: f64, unit: Unit) -> f64 {
    let least = f64::from(f32::MIN_POSITIVE);
    let distance = (f64::from(found) - exact).abs();
    match unit {
        _ if exact.is_nan() || found.is_nan() => {
            if exact.is_nan() == found.is_nan() {
                0.0
            } else {
                f64::INFINITY
            }
        }
        _ if found.is_sign_negative() != exact.is_sign_negative() => f64::INFINITY,
        _ if found.is_infinite() && found == exact as f32 => 0.0,
        Unit::UlpOrFlushed if x < -87.0 && found == 0.0 => 0.0,
        Unit::Argument => distance / f64::from(x).max(-2.0).abs().max(least),
        _ => {
            distance
                / (f64::from(f32::EPSILON)
                    * f64::from_bits(exact.abs().max(least).to_bits() & f64::INFINITY.to_bits()))
        }
    }
}

/// Tries every `step`th pattern of bits.
fn check(step: usize) {
    const BATCH: usize = 1 << 14;
    let mut failures = Vec::new();
    for (op, exact, bound, unit) in functions() {
        let is_bounded =
            op.downcast_ref::<Tanh>().is_some() || op.downcast_ref::<Sigmoid>().is_some();
        let worst_with_sign = |sign: u32| {
            let (mut worst, mut y) = ((0.0, 0.0), Tensor::<f32>::zeros([BATCH]).unwrap());
            for first in (0..1u32 << 31).step_by(step * BATCH) {
                let x = Vec::from_iter(
                    (0..BATCH).map(|index| f32::from_bits(sign | (first + (index * step) as u32))),
                );
                Context::new()
                    .run(&op, &[View::new(&x, [BATCH]).unwrap().into()], &mut [y.view_mut().into()])
                    .unwrap();
                for (&x, &found) in x.iter().zip(y.as_slice()) {
                    let error = if is_bounded && found.abs() > 1.0 {
                        f64::INFINITY
                    } else {
                        error(x, found, exact(x.into()), unit)
                    };
                    worst = if error > worst.0 { (error, x) } else { worst };
                }
            }
            worst
        };
        let [positive, negative] = std::thread::scope(|scope| {
            [0, 1 << 31]
                .map(|sign| scope.spawn(move || worst_with_sign(sign)))
                .map(|half| half.join().unwrap())
        });
        let (error, x) = if positive.0 > negative.0 { positive } else { negative };
        println!("{op:?}: {error:.3e} at {x:e}");
        failures.extend((error > bound).then_some((op, error, x)));
    }
    assert!(failures.is_empty(), "{failures:?}");
}

#[test]
fn a_sample_of_inputs_is_within_the_stated_error() {
    check(8191);
}

#[test]
#[ignore = "takes ten minutes"]
fn every_input_is_within_the_stated_error() {
    check(1);
}

fn powers(pairs: &[[f32; 2]]) -> Vec<f32> {
    let [bases, exponents] = [0, 1].map(|side| Vec::from_iter(pairs.iter().map(|pair| pair[side])));
    let view = |values| View::new(values, [pairs.len()]).unwrap();
    pow(view(&bases), view(&exponents)).unwrap().into_vec()
}

#[test]
fn powers_are_within_the_stated_error_from_underflow_to_overflow() {
    // The logarithm's series is at its worst near the square roots of 2 and of a half.
    let worst = (0..1000).flat_map(|step| [1.4 + step as f32 * 3e-5, 0.7 + step as f32 * 3e-5]);
    let bases = (1..f32::MAX.to_bits()).step_by(1_000_003).map(f32::from_bits).chain(worst);
    let pairs = Vec::from_iter(bases.flat_map(|base| {
        let spread = (-15..13).map(move |step| (step as f32 * 7.3 + 0.9) / base.ln());
        let exponents = spread.chain([0.5, 1.0, 2.0, 3.0]);
        exponents.flat_map(move |exponent| [[base, exponent], [-base, exponent.round()]])
    }));
    for (&[base, exponent], found) in pairs.iter().zip(powers(&pairs)) {
        let exact = f64::from(base).powf(exponent.into());
        assert!(
            error(base, found, exact, Unit::Ulp) <= 4.0,
            "{base:e} ^ {exponent:e} is {found:e}"
        );
    }
}

#[test]
fn integer_powers_that_a_float_can_hold_are_exact() {
    let exact = |[base, exponent]: [f32; 2]| f64::from(base).powi(exponent as i32);
    let all = (-800..=800)
        .flat_map(|eighths| (-40..=40).map(move |power| [eighths as f32 / 8.0, power as f32]));
    let pairs = Vec::from_iter(all.filter(|&pair| f64::from(exact(pair) as f32) == exact(pair)));
    for (&pair, found) in pairs.iter().zip(powers(&pairs)) {
        assert_eq!(found, exact(pair) as f32, "{pair:?}");
    }
}
