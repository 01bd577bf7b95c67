//! Any chain under any cap against its steps run one by one, and plans of extreme ones.
#![no_main]

use oplane_fuzz::{Buffer, ChainCase, Choices, check_extreme_chain};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let choices = &mut Choices::new(bytes);
    if choices.one_in(4) {
        return check_extreme_chain(choices);
    }
    let most = choices.pick(&[16, 64, 256, 1024]);
    let elements = choices.below(most);
    let mut case = ChainCase::generate(choices, elements);
    case.allocate = Buffer::EXACT;
    case.check().unwrap_or_else(|difference| panic!("{difference}\n  {case:?}"));
});
