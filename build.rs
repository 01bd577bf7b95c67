//! Expands `kernels/variants.rs` into entry points and tables, in `OUT_DIR`.

#[path = "kernels/variants.rs"]
mod variants;

use std::{env, fs, path::Path};

use variants::{Kernel, Operator, Pair, TIERS, Variant};

fn main() {
    println!("cargo::rerun-if-changed=kernels/variants.rs");
    declare_optimised();
    let mut operators = variants::operators();
    for operator in &mut operators {
        operator.forward.retain(is_enabled);
        operator.backward.retain(is_enabled);
    }
    write("cpu_table.rs", &(definitions(&operators, "Builtin") + &registrations(&operators)));
    write("reference_table.rs", &definitions(&operators, "Reference"));
    write("entries.rs", &lines(variants::kernels(), entries));
    write("dtypes.md", &dtype_table(&operators));
}

/// The larger parts of a vector loop are inlined only if this `cfg` is set. With no optimiser to drop the
/// unused arms of each `match`, frames would take megabytes. A fuzzer's build would take minutes.
fn declare_optimised() {
    println!("cargo::rustc-check-cfg=cfg(optimised)");
    let optimises = env::var("OPT_LEVEL").is_ok_and(|level| level != "0");
    if optimises && env::var_os("CARGO_CFG_FUZZING").is_none() {
        println!("cargo::rustc-cfg=optimised");
    }
}

fn write(name: &str, text: &str) {
    let out_dir = env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR");
    fs::write(Path::new(&out_dir).join(name), text).expect("OUT_DIR is writable");
}

fn has_feature(feature: &str) -> bool {
    env::var_os(format!("CARGO_FEATURE_{}", feature.to_uppercase())).is_some()
}

fn has_dtypes(dtypes: &[&str]) -> bool {
    dtypes.iter().copied().filter_map(variants::feature_of).all(has_feature)
}

fn is_enabled(&(input, output): &Pair) -> bool {
    has_dtypes(&[input, output])
}

fn lines<T>(items: impl IntoIterator<Item = T>, line: impl FnMut(T) -> String) -> String {
    items.into_iter().map(line).collect::<Vec<_>>().join("\n")
}

/// A kernel's entry points, and the functions that look one up.
fn entries(mut kernel: Kernel) -> String {
    let is_x86 = env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "x86_64");
    kernel.tiers.end = kernel.tiers.end.min(if is_x86 { TIERS.len() } else { 2 });
    kernel.variants.retain(|variant| has_dtypes(&variant.dtypes));
    let Kernel { name, signature: (pointers, arguments), key, ref variants, .. } = kernel;
    // A module for each variant lets the compiler work on several at once.
    let modules = lines(variants, |variant| {
        let points = lines(kernel.tiers.clone(), |tier| entry_point(&kernel, variant, tier));
        format!("mod {} {{ use super::*; {points} }}", module(name, variant))
    });
    let arms = lines(variants, |variant| {
        let choices = lines(kernel.tiers.clone(), |tier| {
            let (simd, is_last) = (TIERS[tier].0, tier + 1 == kernel.tiers.end);
            let level =
                if is_last { "_".into() } else { format!("level if level <= Level::{simd}") };
            format!("{level} => {}::{},", module(name, variant), simd.to_lowercase())
        });
        format!("{} => match isa.level() {{ {choices} }},", variant.key)
    });
    let keys: Vec<_> = variants.iter().map(|variant| &variant.key[..]).collect();
    format!(
        "{modules}
        #[inline]
        #[allow(unreachable_patterns, unused_variables, clippy::match_single_binding)]
        pub fn {name}(isa: Isa, key: {key}) -> Entry<{pointers}, {arguments}> {{
            match key {{ {arms} _ => unreachable!(\"no {name} kernel for {{key:?}}\") }}
        }}
        #[allow(dead_code)]
        pub fn has_{name}(key: {key}) -> bool {{ matches!(key, {}) }}",
        keys.join(" | ")
    )
}

/// A name that tells the variants apart in a profile.
fn module(kernel: &str, variant: &Variant) -> String {
    let constant = variant.constant.iter().filter_map(|constant| constant.rsplit(':').next());
    let parts: Vec<_> = [kernel].into_iter().chain(constant).chain(variant.types.clone()).collect();
    parts.join("_").to_lowercase()
}

fn entry_point(kernel: &Kernel, variant: &Variant, tier: usize) -> String {
    let (Kernel { body, signature: (pointers, arguments), .. }, (simd, features)) =
        (kernel, TIERS[tier]);
    let (attribute, token) = match features {
        "" => (String::new(), ""),
        _ => (format!("#[target_feature(enable = \"{features}\")]"), "::enabled()"),
    };
    let constant = variant.constant.iter().map(|constant| format!("{{ {constant} as u8 }},"));
    let generics = constant.collect::<String>() + &variant.types.join(",");
    format!(
        "{attribute} pub unsafe fn {}(ptrs: [Ptr; {pointers}], arguments: &{arguments}) {{
            unsafe {{ crate::kernels::{body}::<_, {generics}>(simd::{simd}{token}, ptrs, arguments) }}
        }}",
        simd.to_lowercase()
    )
}

/// A function from any operator to its implementation of a backend's trait.
fn definitions(operators: &[Operator], backend_trait: &str) -> String {
    let arms = lines(operators, |Operator { name, .. }| {
        format!("\"{name}\" => Some(rules.downcast_ref::<ops::{name}>()?),")
    });
    format!(
        "#[inline]
        fn definition_of(op: &dyn Definition) -> Option<&dyn {backend_trait}> {{
            let rules: &dyn core::any::Any = op.rules();
            match op.id().name {{ {arms} _ => None }}
        }}\n"
    )
}

/// The dtype pairs and ranks under which each operator is registered.
fn registrations(operators: &[Operator]) -> String {
    let pairs = |pairs: &[Pair]| {
        let dtype = |name: &str| if name == "bool" { "Bool".into() } else { name.to_uppercase() };
        lines(pairs, |&(from, to)| format!("(DType::{}, DType::{}),", dtype(from), dtype(to)))
    };
    let rows = lines(operators, |Operator { name, forward, backward, ranks }| {
        let (forward, backward) = (pairs(forward), pairs(backward));
        format!(
            "Row {{ name: \"{name}\", forward: &[{forward}], backward: &[{backward}], ranks: &{ranks:?} }},"
        )
    });
    let arms = lines(operators.iter().enumerate(), |(index, Operator { name, .. })| {
        format!("\"{name}\" => Some(&ROWS[{index}]),")
    });
    format!(
        "static ROWS: &[Row] = &[{rows}];
        #[inline]
        fn row_of(name: &str) -> Option<&'static Row> {{ match name {{ {arms} _ => None }} }}\n"
    )
}

fn dtype_table(operators: &[Operator]) -> String {
    let cell = |pairs: &[Pair]| {
        let name =
            |&(from, to): &Pair| if from == to { from.into() } else { format!("{from}→{to}") };
        pairs.iter().map(name).collect::<Vec<String>>().join(", ")
    };
    let groups = operators.chunk_by(|a, b| (&a.forward, &a.backward) == (&b.forward, &b.backward));
    let rows = lines(groups, |group| {
        let names: Vec<_> = group.iter().map(|operator| operator.name).collect();
        format!(
            "| {} | {} | {} |",
            names.join(", "),
            cell(&group[0].forward),
            cell(&group[0].backward)
        )
    });
    format!("| Operators | Forward | Backward |\n|---|---|---|\n{rows}\n")
}
