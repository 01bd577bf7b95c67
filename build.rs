//! Expands `kernels/variants.rs` into entry points and tables, in `OUT_DIR`.

#[path = "kernels/variants.rs"]
mod variants;

use std::{env, fs, path::Path};

use variants::{Operator, Pair};

fn main() {
    println!("cargo::rerun-if-changed=kernels/variants.rs");
    let mut operators = variants::operators();
    for operator in &mut operators {
        operator.forward.retain(is_enabled);
        operator.backward.retain(is_enabled);
    }
    write("cpu_table.rs", &(definitions(&operators, "Builtin") + &registrations(&operators)));
    write("reference_table.rs", &definitions(&operators, "Reference"));
    write("dtypes.md", &dtype_table(&operators));
}

fn write(name: &str, text: &str) {
    let out_dir = env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR");
    fs::write(Path::new(&out_dir).join(name), text).expect("OUT_DIR is writable");
}

fn has_feature(feature: &str) -> bool {
    env::var_os(format!("CARGO_FEATURE_{}", feature.to_uppercase())).is_some()
}

fn is_enabled(&(input, output): &Pair) -> bool {
    [input, output].into_iter().filter_map(variants::feature_of).all(has_feature)
}

fn lines<T>(items: impl IntoIterator<Item = T>, line: impl FnMut(T) -> String) -> String {
    items.into_iter().map(line).collect::<Vec<_>>().join("\n")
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
