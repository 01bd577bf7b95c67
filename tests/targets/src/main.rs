//! Prints the tier that was chosen, then a digest of each variant's results on fixed cases, on
//! which all tiers must agree. `.ci/targets` compares the digests between machines.

use cases::{
    Case, Choices, Mode, Random, Variant, check_extreme_chain, check_extreme_operator,
    check_extreme_view,
};
use oplane::{Context, DType};

fn main() {
    std::panic::set_hook(Box::new(|panic| print(&panic.to_string())));
    print(&format!("tier {}", Context::new().tier().unwrap()));
    for variant in Variant::registered() {
        for &mode in variant.modes().iter().filter(|&&mode| variant.is_distinct(mode)) {
            print(&digest_line(variant, mode));
        }
    }
    // What counts as extreme depends on the width of a pointer.
    let mut random = Random(0);
    for check in [check_extreme_view, check_extreme_operator, check_extreme_chain] {
        (0..5000).for_each(|_| check(&mut Choices::new(&random.bytes())));
    }
}

fn digest_line(variant: Variant, mode: Mode) -> String {
    let Variant { operator, input, output, rank, .. } = variant;
    let name = format!("{operator} {mode:?} {input} -> {output} rank {rank:?}");
    // Seeded by name, so that leaving out a dtype group does not change the other variants' cases.
    let mut random = Random(name.bytes().map(u64::from).fold(0, mix));
    let shares_engine = variant.elementwise().is_some() && !matches!(operator, "Mul" | "Div");
    let sizes: &[usize] = match (input, output) {
        _ if shares_engine => &[30, 1000],
        (DType::F32, DType::F32) => &[30, 100, 300, 600, 1000, 2000, 5000, 20_000, 150_000],
        // The ranks of a pooling share their loops.
        _ if rank.is_some_and(|rank| rank != 2) => &[600],
        _ => &[100, 600, 2000],
    };
    let mut digest = 0;
    for &size in sizes {
        let case = Case::generate(&mut Choices::new(&random.bytes()), variant, mode, size);
        let outcome = case.check_tiers(&case.input_buffers());
        let (_, outputs) = outcome.unwrap_or_else(|difference| panic!("{difference}\n  {case:?}"));
        for element in outputs.iter().flat_map(|output| output.elements()) {
            let is_any_nan = !case.keeps_payloads() && element.to_f64().is_nan();
            digest = mix(digest, if is_any_nan { u64::MAX } else { element.to_bits() });
        }
    }
    format!("{name}: {digest:016x}")
}

fn mix(digest: u64, word: u64) -> u64 {
    Random(digest ^ word).word()
}

#[cfg(not(target_family = "wasm"))]
fn print(line: &str) {
    println!("{line}");
}

/// This target has no standard output, so `run.mjs` lends one.
#[cfg(target_family = "wasm")]
fn print(line: &str) {
    #[link(wasm_import_module = "host")]
    unsafe extern "C" {
        fn print_line(text: *const u8, len: usize);
    }
    // SAFETY: the host only reads the text.
    unsafe { print_line(line.as_ptr(), line.len()) }
}
