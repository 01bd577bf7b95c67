//! A host may have the CPU flush subnormals, as `torch.set_flush_denormal` does.

#![cfg(target_arch = "x86_64")]

use std::arch::asm;
use std::hint::black_box;

use oplane::DType::{self, BF16, F16, F32, F64};
use oplane::{Add, Cast, RunOptions, Scalar, Spec};

use crate::cases::{Buffer, Plannable};
use crate::support::{run_into, tiers};

/// Runs `work` with subnormal results flushed, and subnormal operands taken as zeros.
fn flushing<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: Rust assumes the default mode, as does any library in such a host. That is what is tested.
    let set = |mode: u32| unsafe { asm!("ldmxcsr [{}]", in(reg) &mode) };
    set(0x1f80 | 0x8040);
    assert_eq!(black_box(black_box(f32::MIN_POSITIVE) / black_box(2.0)).to_bits(), 0);
    let result = black_box(black_box(work)());
    set(0x1f80);
    result
}

/// Both signs of values that are subnormal in `f16` or in `f32`, or about to be, and ties between them.
fn small_values() -> impl Iterator<Item = f64> + Clone {
    let steps = [0.0, 0.5, 1.0, 1.5, 2.5, 503.0, 1023.5, 65536.0, 8_388_607.5, 8_388_608.0];
    let scaled = [2f64.powi(-24), 2f64.powi(-149)].map(|least| steps.map(|step| step * least));
    scaled.into_iter().flatten().flat_map(|value| [value, -value])
}

fn is_unchanged(op: &dyn Plannable, inputs: usize, [from, to]: [DType; 2]) {
    for (len, stride) in [(3, 1), (200, 1), (100, 2)] {
        let input = |_| {
            let mut input = Buffer::holding(from, &[len * stride], small_values().cycle().skip(4));
            input.layout.spec = Spec::strided(from, [len], [stride as isize]).unwrap();
            input
        };
        let inputs = Vec::from_iter((0..inputs).map(input));
        for context in tiers() {
            let run = || {
                let mut outputs = [Buffer::blank(to, &[len])];
                run_into(&context, op, &inputs, &mut outputs, RunOptions::new()).unwrap();
                outputs[0].elements()
            };
            assert_eq!(
                flushing(run),
                run(),
                "{op:?} of {from} to {to}, {len} by {stride}, {context:?}"
            );
        }
    }
}

#[test]
fn no_conversion_depends_on_it() {
    for pair in [F16, BF16, F64].into_iter().flat_map(|other| [[other, F32], [F32, other]]) {
        is_unchanged(&Cast, 1, pair);
        for value in small_values().map(|value| Scalar::from(value).cast(pair[0]).unwrap()) {
            assert_eq!(flushing(|| black_box(value).cast(pair[1])), value.cast(pair[1]));
        }
    }
}

#[test]
fn nor_does_arithmetic_on_f16() {
    is_unchanged(&Add, 2, [F16, F16]);
    is_unchanged(&Add, 2, [F16, F32]);
}

#[test]
fn subnormals_convert_as_the_cpu_converts_them() {
    for value in small_values() {
        let narrow = Scalar::from(value).cast(F32).unwrap();
        assert_eq!(narrow, Scalar::from(value as f32));
        assert_eq!(narrow.cast(F64).unwrap(), Scalar::from(f64::from(value as f32)));
    }
}
