//! Views, shape inference, receptive fields and plans, with values at the ends of their types.
#![no_main]

use oplane_fuzz::{Choices, check_extreme_operator, check_extreme_view};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let choices = &mut Choices::new(bytes);
    if choices.one_in(3) { check_extreme_view(choices) } else { check_extreme_operator(choices) }
});
