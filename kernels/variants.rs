//! The one list of what is built: operators by dtype pair and rank, and kernels by type and tier.
//!
//! `build.rs` expands it into entry points, the built-in table and the dtype table of the docs. The
//! tests and benchmarks read it back through the registry.

/// An input type and an output type.
pub type Pair = (&'static str, &'static str);

const FLOATS: &[&str] = &["f32", "f16", "bf16", "f64"];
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

/// One operator of the built-in and the reference backend.
pub struct Operator {
    /// The name of its type in `ops`.
    pub name: &'static str,
    /// The pairs of the forward pass and of its tiles.
    pub forward: Vec<Pair>,
    pub backward: Vec<Pair>,
    /// The ranks that it is registered for; empty for any.
    pub ranks: &'static [usize],
}

pub fn operators() -> Vec<Operator> {
    let numbers = [&same(FLOATS), &same(INTEGERS), FLOAT_CONVERSIONS, INTEGER_CONVERSIONS].concat();
    let computes =
        |name| Operator { name, forward: numbers.clone(), backward: same(FLOATS), ranks: &[] };
    let moves =
        |name| Operator { forward: [&numbers[..], &same(&["bool"])].concat(), ..computes(name) };
    let pools = |name| Operator { ranks: &[1, 2, 3, 4], ..computes(name) };
    vec![
        moves("Pad"),
        moves("Concat"),
        moves("Split"),
        moves("Transpose"),
        Operator { backward: [&same(FLOATS), FLOAT_CONVERSIONS].concat(), ..moves("Cast") },
        computes("Add"),
        computes("Sub"),
        computes("Mul"),
        computes("Div"),
        pools("AvgPool"),
        pools("MaxPool"),
    ]
}
