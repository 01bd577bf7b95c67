//! Any variant, with any attributes, strides and values, against the reference and on every tier.
#![no_main]

use std::sync::LazyLock;

use oplane_fuzz::{Buffer, Case, Choices, Variant};

static VARIANTS: LazyLock<Vec<Variant>> = LazyLock::new(Variant::registered);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let choices = &mut Choices::new(bytes);
    let variant = VARIANTS[choices.word(2) as usize % VARIANTS.len()];
    let (mode, most) = (choices.pick(variant.modes()), choices.pick(&[16, 64, 256, 1024, 4096]));
    let elements = choices.below(most);
    let mut case = Case::generate(choices, variant, mode, elements);
    case.allocate = Buffer::EXACT;
    case.check().unwrap_or_else(|difference| panic!("{difference}\n  {case:?}"));
});
