//! Expands `kernels/variants/` into entry points and tables, in `OUT_DIR`.

#[macro_use]
#[path = "kernels/elementwise.rs"]
mod elementwise;
#[macro_use]
#[path = "kernels/program/step_table.rs"]
mod step_table;
#[path = "kernels/variants/mod.rs"]
mod variants;

use std::collections::BTreeMap;
use std::{env, fs, path::Path};

use variants::program::{Fold, Formula, Map};
use variants::window::{Pooling, lane_type};
use variants::{Kernel, Operator, Pair, TIERS, Variant, bits, dtype};

fn main() {
    println!("cargo::rerun-if-changed=kernels/variants");
    println!("cargo::rerun-if-changed=kernels/elementwise.rs");
    println!("cargo::rerun-if-changed=kernels/program/step_table.rs");
    declare_optimised();
    let mut operators = variants::operators();
    for operator in &mut operators {
        let is_built = operator.feature.is_none_or(has_feature);
        operator.forward.retain(|pair| is_built && is_enabled(pair));
        operator.backward.retain(|pair| is_built && is_enabled(pair));
    }
    write("cpu_table.rs", &registrations(&operators));
    write("reference_table.rs", &references(&operators));
    write("movement.rs", &lines(variants::movement::kernels(), entries));
    write(
        "window.rs",
        &(lines(
            variants::window::kernels().into_iter().chain(variants::window::resizing()),
            entries,
        ) + &pooling_variants()),
    );
    write("program.rs", &ProgramKernels::generate(&operators));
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

/// The tiers that a variant is built for on this target, from the narrowest up.
fn built_tiers(variant: &Variant) -> Vec<(&'static str, &'static str)> {
    let is_x86 = env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "x86_64");
    let built = TIERS.into_iter().filter(|tier| {
        variant.tiers.iter().any(|&name| {
            name == tier.0 || (!is_x86 && name.strip_suffix(" elsewhere") == Some(tier.0))
        })
    });
    built.filter(|(_, features)| is_x86 || features.is_empty()).collect()
}

/// A module with a variant's entry point for each tier.
fn entry_points(signature: (usize, &str), variant: &Variant) -> String {
    let points = lines(built_tiers(variant), |tier| entry_point(signature, variant, tier));
    format!("mod {} {{ use super::*; {points} }}", module(variant))
}

/// A kernel's entry points, and the functions that look one up.
fn entries(mut kernel: Kernel) -> String {
    kernel
        .variants
        .retain(|variant| kernel.feature.is_none_or(has_feature) && has_dtypes(&variant.dtypes));
    let Kernel { name, signature: (pointers, arguments), key, ref variants, .. } = kernel;
    let modules =
        variants.iter().map(|variant| (module(variant), entry_points(kernel.signature, variant)));
    let modules = lines(modules.collect::<BTreeMap<_, _>>(), |(_, text)| text);
    let arms = lines(variants, |variant| {
        let choices = lines(built_tiers(variant).into_iter().rev(), |(simd, _)| {
            let test = if simd == "Vbmi" {
                "tier.has_vbmi()".into()
            } else {
                format!("tier.get() >= Tier::{simd}")
            };
            format!("() if {test} => {}::{},", module(variant), simd.to_lowercase())
        });
        format!("{} => match () {{ {choices} _ => return None }},", variant.key)
    });
    format!(
        "{modules}
        // A feature may drop every arm.
        #[allow(unreachable_patterns, unreachable_code, unused_variables, clippy::match_single_binding)]
        pub fn find_{name}(tier: DetectedTier, key: {key}) -> Option<Entry<{pointers}, {arguments}>> {{
            Some(match key {{ {arms} _ => return None }})
        }}
        #[inline]
        #[allow(dead_code)]
        pub fn {name}(tier: DetectedTier, key: {key}) -> Entry<{pointers}, {arguments}> {{
            find_{name}(tier, key).expect(\"a {name} kernel is built for each key that is asked for\")
        }}"
    )
}

/// A name that tells the variants apart in a profile.
fn module(variant: &Variant) -> String {
    let paths = [variant.body].into_iter().chain(variant.arguments.iter().map(String::as_str));
    let words = paths.flat_map(|path| path.split('<')).filter_map(|path| path.rsplit(':').next());
    words.collect::<Vec<_>>().join("_").replace(['>', '-'], "").to_lowercase()
}

fn entry_point(
    signature: (usize, &str),
    variant: &Variant,
    (simd, features): (&str, &str),
) -> String {
    let (attribute, token) = match features {
        "" => (String::new(), ""),
        _ => (format!("#[target_feature(enable = \"{features}\")]"), "::enabled()"),
    };
    let ((pointers, arguments), body, generics) =
        (signature, variant.body, variant.arguments.join(","));
    format!(
        "{attribute} pub unsafe fn {}(ptrs: [Ptr; {pointers}], arguments: &{arguments}) {{
            unsafe {{ crate::kernels::{body}::<_, {generics}>(simd::{simd}{token}, ptrs, arguments) }}
        }}",
        simd.to_lowercase()
    )
}

/// The function that looks up the pooling engine for a kind, a dtype pair and a rank.
fn pooling_variants() -> String {
    let poolings =
        variants::window::poolings().into_iter().filter(|pooling| is_enabled(&pooling.pair));
    let arms = lines(poolings, |Pooling { kind, pair: (from, to), rank, lanes }| {
        let dtypes = if from == to { from.into() } else { format!("{from}-{to}") };
        let name =
            format!("{}-{rank}d-{dtypes}", kind.replace("Gradient", "-gradient").to_lowercase());
        let (lanes, axes) = (lines(lanes, |lanes| lane_type(lanes) + ","), rank + 2);
        format!(
            "(Kind::{kind}, {}, {}, {rank}) =>
                &Variant {{ name: \"{name}\", lanes: &[{lanes}], engine: &Axes::<{axes}> }},",
            lane_type(from),
            lane_type(to)
        )
    });
    format!(
        "pub fn pooling_variant(key: (Kind, LaneType, LaneType, usize)) -> Option<&'static Variant> {{
            Some(match key {{ {arms} _ => return None }})
        }}"
    )
}

/// The program engine's items, each by its name, so that what several lookups share is there once.
#[derive(Default)]
struct ProgramKernels {
    formulas: Vec<Formula>,
    items: BTreeMap<String, String>,
}

impl ProgramKernels {
    /// A lookup for each formula and fold, with the kernels that the enabled operators need.
    fn generate(operators: &[Operator]) -> String {
        let (mut kernels, mut needs) = (Self::default(), BTreeMap::<_, Vec<Pair>>::new());
        for row in variants::program::table() {
            let operator = operators
                .iter()
                .find(|operator| operator.name == row.formula.name)
                .expect("each row is listed");
            needs.entry(row.formula.name).or_default().extend(&operator.forward);
            row.uses
                .iter()
                .for_each(|&name| needs.entry(name).or_default().extend(&operator.backward));
            kernels.formulas.extend([row.formula].iter().chain(&row.defines));
        }
        kernels.formulas.extend(variants::program::steps());
        for (_, names, dtypes) in
            variants::program::needs().into_iter().filter(|needs| has_feature(needs.0))
        {
            names.iter().for_each(|&name| {
                needs.entry(name).or_default().extend(
                    dtypes
                        .iter()
                        .filter(|&&dtype| {
                            variants::feature_of(dtype) != Some("half") || has_feature("half")
                        })
                        .map(|&dtype| (dtype, dtype)),
                )
            });
        }
        // Long sums of `f32`s are added up in `f64`.
        needs.entry("Add").or_default().push(("f64", "f64"));
        let maps = lines(kernels.formulas.clone(), |formula| {
            let mut pairs = needs.remove(formula.name).unwrap_or_default();
            pairs.sort_unstable();
            pairs.dedup();
            let arms = lines(pairs, |pair| {
                format!(
                    "({}, {}) => &{},",
                    dtype(pair.0),
                    dtype(pair.1),
                    kernels.map(formula, formula.kernel(pair))
                )
            });
            lookup(&(snake_case(formula.name) + "_kernel"), "(DType, DType)", "MapKernel", &arms)
        });
        let folds = lines(variants::program::folds(), |(name, feature, mut folds)| {
            folds.retain(|&(key, _)| {
                feature.is_none_or(has_feature) && (key == "f64" || has_dtypes(&[key]))
            });
            lookup(
                name,
                "DType",
                "FoldKernel",
                &lines(folds, |(key, fold)| format!("{} => &{},", dtype(key), kernels.fold(fold))),
            )
        });
        [lines(kernels.items, |(_, text)| text), maps, folds].join("\n")
    }

    /// The entry point that each tier uses: the widest that it can run, of the first variant that has one.
    fn entries(&mut self, variants: &[&Variant], is_mirrored: bool) -> String {
        self.items.insert(module(variants[0]), entry_points((7, "Grid<SIDES>"), variants[0]));
        let entries = (1..=4).map(|count| {
            let entry = variants.iter().find_map(|variant| {
                let built = built_tiers(variant).into_iter();
                let (simd, _) = built.rev().find(|tier| TIERS[..count].contains(tier))?;
                Some(format!("{}::{}", module(variant), simd.to_lowercase()))
            });
            let entry = entry.expect("each kernel has a scalar loop");
            match is_mirrored {
                true => {
                    format!("|ptrs, grid| unsafe {{ super::map::mirrored(ptrs, grid, {entry}) }}")
                }
                false => entry,
            }
        });
        format!("[{}]", entries.collect::<Vec<_>>().join(", "))
    }

    fn map(&mut self, formula: Formula, map: Map) -> String {
        let Map { output, inputs, lanes, variant, for_one_divisor, summed, of_bytes } = map;
        let name =
            format!("{}_{}_{output}", snake_case(formula.name), inputs.join("_")).to_uppercase();
        let divisor = for_one_divisor.map_or("None".into(), |faster| {
            format!("Some({})", self.entries(&[&faster, &variant], false))
        });
        let summed = summed.map_or("None".into(), |fold| format!("Some(&{})", self.fold(fold)));
        let of_bytes = of_bytes
            .filter(|_| has_feature("integers"))
            .map_or("None".into(), |map| format!("Some(&{})", self.map(formula, *map)));
        let text = format!(
            "static {name}: MapKernel = MapKernel {{ entries: {}, lane_bytes: {}, output: {}, inputs: &[{}],
                for_one_divisor: {divisor}, summed: {summed}, of_bytes: {of_bytes}, is_costly: {} }};",
            self.entries(&[&variant], formula.mirror.is_some()),
            bits(lanes) / 8,
            dtype(output),
            lines(inputs, |input| dtype(input) + ","),
            formula.dtypes.is_costly(),
        );
        self.items.insert(name.clone(), text);
        name
    }

    fn fold(
        &mut self,
        Fold { inputs, along, across, combine: (formula, totals), identity }: Fold,
    ) -> String {
        let name = format!("{}_{}", module(&along), inputs[0]).to_uppercase();
        let formula = *self
            .formulas
            .iter()
            .find(|known| known.name == formula)
            .expect("a fold combines with a formula");
        let text = format!(
            "static {name}: FoldKernel = FoldKernel {{ along: {}, across: {}, inputs: &[{}], combine: &{}, identity: {identity} }};",
            self.entries(&[&along], false),
            self.entries(&[&across], false),
            lines(inputs, |input| dtype(input) + ","),
            self.map(formula, formula.kernel((totals, totals)))
        );
        self.items.insert(name.clone(), text);
        name
    }
}

fn lookup(name: &str, key: &str, kernel: &str, arms: &str) -> String {
    format!(
        "// A feature may drop every arm.
        #[allow(unreachable_code, unreachable_patterns, dead_code, clippy::match_single_binding)]
        pub fn {name}(key: {key}) -> Option<&'static {kernel}> {{ Some(match key {{ {arms} _ => return None }}) }}"
    )
}

fn snake_case(name: &str) -> String {
    let words = name
        .chars()
        .flat_map(|letter| letter.is_uppercase().then_some('_').into_iter().chain([letter]));
    words.skip(1).collect::<String>().to_lowercase()
}

/// A function from any built-in operator to its reference.
fn references(operators: &[Operator]) -> String {
    let arms = lines(operators, |Operator { name, .. }| {
        format!("\"{name}\" => Some(rules.downcast_ref::<ops::{name}>()?),")
    });
    format!(
        "fn definition_of(op: &dyn Definition) -> Option<&dyn Reference> {{
            let rules: &dyn core::any::Any = op.rules();
            match op.id().name {{ {arms} _ => None }}
        }}\n"
    )
}

/// The dtype pairs and ranks under which each operator is registered.
fn registrations(operators: &[Operator]) -> String {
    let pairs =
        |pairs: &[Pair]| lines(pairs, |&(from, to)| format!("({}, {}),", dtype(from), dtype(to)));
    let listings = lines(operators, |Operator { name, forward, backward, ranks, .. }| {
        let (forward, backward, constant) = (pairs(forward), pairs(backward), name.to_uppercase());
        format!(
            "static {constant}: Variants = Variants::new(\"{name}\", &[{forward}], &[{backward}], &{ranks:?});
            impl Listed for ops::{name} {{ fn variants(&self) -> &'static Variants {{ &{constant} }} }}"
        )
    });
    let all = lines(operators, |operator| format!("&{},", operator.name.to_uppercase()));
    format!("{listings}\nstatic ALL: &[&Variants] = &[{all}];\n")
}

fn dtype_table(operators: &[Operator]) -> String {
    let cell = |pairs: &[Pair]| {
        let name =
            |&(from, to): &Pair| if from == to { from.into() } else { format!("{from}→{to}") };
        if pairs.len() > 100 {
            return "every pair".into();
        }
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
