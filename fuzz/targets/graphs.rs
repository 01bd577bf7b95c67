//! Any graph or chain under any cap against its steps run one by one, and plans of extreme chains.
#![no_main]

use oplane_fuzz::{Buffer, ChainCase, Choices, GraphCase, check_extreme_chain};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let choices = &mut Choices::new(bytes);
    let (kind, most) = (choices.below(6), choices.pick(&[16, 64, 256, 1024]));
    let elements = choices.below(most);
    match kind {
        5 => check_extreme_chain(choices),
        4 => {
            let mut case = ChainCase::generate(choices, elements);
            case.allocate = Buffer::EXACT;
            case.check().unwrap_or_else(|difference| panic!("{difference}\n  {case:?}"));
        }
        _ => {
            let mut case = GraphCase::generate(choices, elements);
            case.allocate = Buffer::EXACT;
            case.check().unwrap_or_else(|difference| panic!("{difference}\n  {case:?}"));
        }
    }
});
