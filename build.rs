//! Expands `kernels/variants.rs` into entry points and tables, in `OUT_DIR`.

#[path = "kernels/variants.rs"]
mod variants;

use std::{env, fs, path::Path};

use variants::{Kernel, Operator, Pair, Pooling, TIERS, Variant, ty};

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
    write("entries.rs", &(lines(variants::kernels(), entries) + &pooling_variants()));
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
    kernel.variants.retain(|variant| has_dtypes(&variant.dtypes));
    let Kernel { name, signature: (pointers, arguments), key, ref variants } = kernel;
    let tiers = |variant: &Variant| -> Vec<_> {
        let built = TIERS.into_iter().filter(|tier| variant.tiers.contains(&tier.0));
        built.filter(|(_, features)| is_x86 || features.is_empty()).collect()
    };
    let modules = lines(variants, |variant| {
        let points = lines(tiers(variant), |tier| entry_point(&kernel, variant, tier));
        format!("mod {} {{ use super::*; {points} }}", module(variant))
    });
    let arms = lines(variants, |variant| {
        let choices = lines(tiers(variant).into_iter().rev(), |(simd, _)| {
            format!(
                "level if level >= Level::{simd} => {}::{},",
                module(variant),
                simd.to_lowercase()
            )
        });
        format!("{} => match isa.level() {{ {choices} _ => return None }},", variant.key)
    });
    format!(
        "{modules}
        // A feature may drop every arm.
        #[allow(unreachable_patterns, unreachable_code, unused_variables, clippy::match_single_binding)]
        pub fn find_{name}(isa: Isa, key: {key}) -> Option<Entry<{pointers}, {arguments}>> {{
            Some(match key {{ {arms} _ => return None }})
        }}
        #[inline]
        #[allow(dead_code)]
        pub fn {name}(isa: Isa, key: {key}) -> Entry<{pointers}, {arguments}> {{
            find_{name}(isa, key).expect(\"a {name} kernel is built for each key that is asked for\")
        }}"
    )
}

/// A name that tells the variants apart in a profile.
fn module(variant: &Variant) -> String {
    let paths = [variant.body].into_iter().chain(variant.arguments.iter().map(String::as_str));
    let words = paths.flat_map(|path| path.split('<')).filter_map(|path| path.rsplit(':').next());
    words.collect::<Vec<_>>().join("_").replace('>', "").to_lowercase()
}

fn entry_point(kernel: &Kernel, variant: &Variant, (simd, features): (&str, &str)) -> String {
    let (attribute, token) = match features {
        "" => (String::new(), ""),
        _ => (format!("#[target_feature(enable = \"{features}\")]"), "::enabled()"),
    };
    let ((pointers, arguments), body, generics) =
        (kernel.signature, variant.body, variant.arguments.join(","));
    format!(
        "{attribute} pub unsafe fn {}(ptrs: [Ptr; {pointers}], arguments: &{arguments}) {{
            unsafe {{ crate::kernels::{body}::<_, {generics}>(simd::{simd}{token}, ptrs, arguments) }}
        }}",
        simd.to_lowercase()
    )
}

/// The function that looks up the pooling engine for a kind, a dtype pair and a rank.
fn pooling_variants() -> String {
    let poolings = variants::poolings().into_iter().filter(|pooling| is_enabled(&pooling.pair));
    let arms = lines(poolings, |Pooling { kind, pair: (from, to), rank, lanes }| {
        let dtypes = if from == to { from.into() } else { format!("{from}-{to}") };
        let name =
            format!("{}-{rank}d-{dtypes}", kind.replace("Gradient", "-gradient").to_lowercase());
        let (lanes, axes) = (lines(lanes, |lanes| ty(lanes) + ","), rank + 2);
        format!(
            "(Kind::{kind}, {}, {}, {rank}) =>
                &Variant {{ name: \"{name}\", lanes: &[{lanes}], engine: &Axes::<{axes}> }},",
            ty(from),
            ty(to)
        )
    });
    format!(
        "pub fn pooling_variant(key: (Kind, Ty, Ty, usize)) -> Option<&'static Variant> {{
            Some(match key {{ {arms} _ => return None }})
        }}"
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
