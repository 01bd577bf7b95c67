//! The one list of what is built: operators by dtype pair and rank, and kernels by type and tier.
//!
//! `build.rs` expands it into entry points, the built-in table and the dtype table of the docs. The
//! tests and benchmarks read it back through the registry.

pub mod movement;
pub mod program;
pub mod window;

use std::collections::BTreeSet;

/// An input type and an output type.
pub type Pair = (&'static str, &'static str);

pub const FLOATS: &[&str] = &["f32", "f16", "bf16", "f64"];
const INTEGERS: &[&str] = &["u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64"];
const FLOAT_CONVERSIONS: &[Pair] = &[
    ("f16", "f32"),
    ("bf16", "f32"),
    ("f64", "f32"),
    ("f32", "f16"),
    ("f32", "bf16"),
    ("f32", "f64"),
];
const INTEGER_CONVERSIONS: &[Pair] =
    &[("u8", "f32"), ("i8", "f32"), ("i16", "f32"), ("i32", "f32"), ("u8", "i32"), ("i8", "i32")];

/// The Cargo feature without which a dtype's variants are dropped.
pub fn feature_of(dtype: &str) -> Option<&'static str> {
    match dtype {
        "f16" | "bf16" => Some("half"),
        "f64" => Some("double"),
        _ if INTEGERS.contains(&dtype) => Some("integers"),
        _ => None,
    }
}

fn same(dtypes: &[&'static str]) -> Vec<Pair> {
    dtypes.iter().map(|&dtype| (dtype, dtype)).collect()
}

fn floats() -> Vec<Pair> {
    [&same(FLOATS), FLOAT_CONVERSIONS].concat()
}

fn numbers() -> Vec<Pair> {
    [&same(FLOATS), &same(INTEGERS), FLOAT_CONVERSIONS, INTEGER_CONVERSIONS].concat()
}

/// One operator of the built-in and the reference backend.
pub struct Operator {
    /// The name of its type in `ops`.
    pub name: &'static str,
    /// The pairs of the forward pass and of its tiles.
    pub forward: Vec<Pair>,
    pub backward: Vec<Pair>,
    /// The ranks that it is registered for; empty for any.
    pub ranks: &'static [usize],
    /// The Cargo feature without which it has no variants.
    pub feature: Option<&'static str>,
}

pub fn operators() -> Vec<Operator> {
    let computes = |name| Operator {
        name,
        forward: numbers(),
        backward: same(FLOATS),
        ranks: &[],
        feature: None,
    };
    let moves =
        |name| Operator { forward: [numbers(), same(&["bool"])].concat(), ..computes(name) };
    let pools = |name| Operator { ranks: &[1, 2, 3, 4], ..computes(name) };
    let all = [FLOATS, INTEGERS, &["bool"]].concat();
    let mut operators = vec![
        moves("Pad"),
        moves("Concat"),
        moves("Split"),
        moves("Transpose"),
        Operator {
            forward: product(&all, &all),
            backward: product(FLOATS, FLOATS),
            ..moves("Cast")
        },
        pools("AvgPool"),
        pools("MaxPool"),
        pools("AdaptiveAvgPool"),
        pools("AdaptiveMaxPool"),
    ];
    let group =
        |feature, name, forward| Operator { forward, feature: Some(feature), ..computes(name) };
    let wider = product(INTEGERS, INTEGERS)
        .into_iter()
        .filter(|&(from, to)| bits(to) >= 32 && bits(to) > bits(from));
    let sums = numbers()
        .into_iter()
        .chain(wider)
        .chain(product(&["bool"], &["i32", "i64"]))
        .collect::<BTreeSet<_>>();
    let extremes = [numbers(), same(&["bool"])].concat();
    operators.extend([
        group("reduce", "ReduceSum", sums.into_iter().collect()),
        group("reduce", "ReduceMean", numbers()),
    ]);
    operators
        .extend(["ReduceMax", "ReduceMin"].map(|name| group("reduce", name, extremes.clone())));
    operators.extend(["ArgMax", "ArgMin"].map(|name| Operator {
        backward: Vec::new(),
        ..group("reduce", name, product(&all, &["i64"]))
    }));
    operators.extend(
        ["Softmax", "LogSoftmax", "LayerNorm", "RmsNorm", "GroupNorm"]
            .map(|name| group("normalize", name, floats())),
    );
    operators.push(group("sample", "Gather", same(&all)));
    operators.push(group(
        "sample",
        "Resize",
        [floats(), vec![("u8", "u8"), ("u8", "f32")]].concat(),
    ));
    operators.extend(program::table().into_iter().map(|row| Operator {
        forward: row.formula.dtypes.pairs(),
        backward: if row.uses.is_empty() { Vec::new() } else { same(FLOATS) },
        feature: row.formula.dtypes.feature(),
        ..computes(row.formula.name)
    }));
    operators
}

fn product(inputs: &[&'static str], outputs: &[&'static str]) -> Vec<Pair> {
    inputs.iter().flat_map(|&from| outputs.iter().map(move |&to| (from, to))).collect()
}

/// The tiers, from the narrowest up, and the target features that each is compiled with.
pub const TIERS: [(&str, &str); 5] = [
    ("Scalar", ""),
    ("Portable", ""),
    ("Avx2", "avx2,fma,f16c"),
    ("Avx512", "avx512f,avx512bw,avx512dq,avx512vl"),
    ("Vbmi", "avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi"),
];

/// The tiers that a variant is built for. A CPU uses the widest of them that it has.
type Tiers = &'static [&'static str];

const ALL: Tiers = &["Scalar", "Portable", "Avx2", "Avx512"];
const VECTORS: Tiers = &["Portable", "Avx2", "Avx512"];
/// For what a CPU without AVX2 may take longer over, and short rows seldom need.
const WIDE: Tiers = &["Scalar", "Portable elsewhere", "Avx2", "Avx512"];
const UP_TO_AVX2: Tiers = &["Scalar", "Portable", "Avx2"];
/// For rarer types. On x86-64, a CPU without AVX2 makes do with the scalar kernel.
const ONE_VECTOR_TIER: Tiers = &["Scalar", "Portable elsewhere", "Avx2"];
const SCALAR: Tiers = &["Scalar"];

/// Vector loops of one signature.
pub struct Kernel {
    /// The name of its lookup function in `entries`.
    pub name: &'static str,
    /// How many addresses it takes, and the type of its other arguments.
    pub signature: (usize, &'static str),
    /// The type that chooses between the variants.
    pub key: &'static str,
    pub variants: Vec<Variant>,
    /// The Cargo feature without which it has none.
    pub feature: Option<&'static str>,
}

/// A generic vector loop, and one choice of its arguments.
#[derive(Clone)]
pub struct Variant {
    /// The pattern of the keys that it serves.
    pub key: String,
    /// The generic function, from `kernels`.
    pub body: &'static str,
    /// Its generic arguments after the tier.
    pub arguments: Vec<String>,
    pub tiers: Vec<&'static str>,
    /// The dtypes whose features it needs.
    pub dtypes: Vec<&'static str>,
}

/// The dtype with this name, in Rust.
pub fn dtype(name: &str) -> String {
    format!("DType::{}", if name == "bool" { "Bool".into() } else { name.to_uppercase() })
}

pub fn bits(dtype: &str) -> usize {
    dtype.trim_start_matches(char::is_alphabetic).parse().unwrap_or(8)
}

/// The type that arithmetic on a dtype is done in.
fn working(dtype: &'static str) -> &'static str {
    if feature_of(dtype) == Some("half") { "f32" } else { dtype }
}

/// It needs the feature of its first dtype. `f64` is also the working type of long sums, so its
/// kernels always exist.
fn variant(
    key: String,
    body: &'static str,
    tiers: &[&'static str],
    dtypes: &[&'static str],
    arguments: &[&str],
) -> Variant {
    let dtypes = dtypes.iter().copied().filter(|&dtype| dtype != "f64").collect();
    Variant {
        key,
        body,
        arguments: arguments.iter().map(|&argument| argument.into()).collect(),
        tiers: tiers.into(),
        dtypes,
    }
}

fn kernel(
    name: &'static str,
    signature: (usize, &'static str),
    key: &'static str,
    variants: Vec<Variant>,
) -> Kernel {
    Kernel { name, signature, key, variants, feature: None }
}
