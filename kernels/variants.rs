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

/// The tiers, from the narrowest up, and the target features that each is compiled with.
pub const TIERS: [(&str, &str); 4] = [
    ("Scalar", ""),
    ("Portable", ""),
    ("Avx2", "avx2,f16c"),
    ("Avx512", "avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi"),
];

/// One generic vector loop.
pub struct Kernel {
    /// The name of its lookup function in `entries`.
    pub name: &'static str,
    /// The generic function, from `kernels`.
    pub body: &'static str,
    /// How many addresses it takes, and the type of its other arguments.
    pub signature: (usize, &'static str),
    /// The type that chooses between the variants.
    pub key: &'static str,
    /// The tiers that it is built for. A wider one uses the last of these.
    pub tiers: std::ops::Range<usize>,
    pub variants: Vec<Variant>,
}

/// One choice of a kernel's generic arguments.
pub struct Variant {
    /// The pattern of the keys that it serves.
    pub key: String,
    /// The enum constant that it takes first, if any.
    pub constant: Option<String>,
    pub types: Vec<&'static str>,
    /// The dtypes whose features it needs.
    pub dtypes: Vec<&'static str>,
}

fn ty(dtype: &str) -> String {
    format!("Ty::{}", dtype.to_uppercase())
}

fn bits(dtype: &str) -> usize {
    dtype.trim_start_matches(char::is_alphabetic).parse().expect("a dtype's name ends in its width")
}

/// One body serves all dtypes of a width.
fn by_width() -> Vec<Variant> {
    let variant = |lane| Variant {
        key: (bits(lane) / 8).to_string(),
        constant: None,
        types: vec![lane],
        dtypes: vec![],
    };
    ["u8", "u16", "u32", "u64"].map(variant).into()
}

fn only() -> Vec<Variant> {
    vec![Variant { key: "()".into(), constant: None, types: vec![], dtypes: vec![] }]
}

/// `f64` is also the working type of long sums and of integer means, so its kernels always exist.
fn variant(key: String, constant: Option<String>, types: &[&'static str]) -> Variant {
    let dtypes = types.iter().copied().filter(|&dtype| dtype != "f64").collect();
    Variant { key, constant, types: types.into(), dtypes }
}

fn conversions() -> Vec<Variant> {
    // Integers are pooled in floats, and converted back.
    let narrow = ["u8", "i8", "u16", "i16", "i32"].map(|integer| (integer, "f32"));
    let wide = ["u8", "i8", "u16", "i16", "u32", "i32"].map(|integer| (integer, "f64"));
    let pooled = narrow
        .into_iter()
        .chain(wide)
        .flat_map(|(integer, float)| [(integer, float), (float, integer)]);
    let mut pairs: Vec<Pair> =
        [FLOAT_CONVERSIONS, INTEGER_CONVERSIONS].concat().into_iter().chain(pooled).collect();
    pairs.sort_unstable();
    pairs.dedup();
    let conversion = |(from, to): Pair| {
        let lanes =
            if bits(to) > bits(from) || (bits(to), to) == (bits(from), "f32") { to } else { from };
        variant(format!("({}, {})", ty(from), ty(to)), None, &[from, lanes, to])
    };
    pairs.into_iter().map(conversion).collect()
}

fn arithmetic() -> Vec<Variant> {
    let mut variants = Vec::new();
    let mut add = |op: &str, dtypes: &[&'static str]| {
        let keys: Vec<_> = dtypes.iter().map(|dtype| ty(dtype)).collect();
        let key = format!("(Op::{op}, {})", keys.join(" | "));
        let widens = dtypes == ["f16"] || (op == "Div" && INTEGERS[..4].contains(&dtypes[0]));
        let lanes = if widens { "f32" } else { dtypes[0] };
        variants.push(variant(key, Some(format!("Op::{op}")), &[dtypes[0], lanes]));
    };
    for op in ["Add", "Sub", "Mul", "Div"] {
        FLOATS.chunks(1).for_each(|float| add(op, float));
        // Only division minds the sign.
        INTEGERS.chunks(if op == "Div" { 1 } else { 2 }).for_each(|integers| add(op, integers));
    }
    add("Max", &["f32"]);
    add("Max", &["f64"]);
    variants
}

fn row_folds() -> Vec<Variant> {
    let fold =
        |op, work| variant(format!("(Op::{op}, {})", ty(work)), Some(format!("Op::{op}")), &[work]);
    vec![fold("Add", "f32"), fold("Add", "f64"), fold("Max", "f32"), fold("Max", "f64")]
}

/// The sources that pooling reads in place. Others are converted first, a box at a time.
fn window_folds() -> Vec<Variant> {
    let sources: [(&str, &[&str]); 4] = [
        ("Sum", &["f32", "f64", "f16", "bf16", "u8", "i8"]),
        ("Max", &["f32", "f64", "f16", "bf16", "u8", "i8"]),
        ("Weighted", FLOATS),
        ("ArgMax", FLOATS),
    ];
    let fold = |combine: &str, source, work| {
        let key = format!("(Combine::{combine}, {}, {})", ty(source), ty(work));
        variant(key, Some(format!("Combine::{combine}")), &[source, work])
    };
    let in_floats = sources.into_iter().flat_map(|(combine, sources)| {
        let work = |source| if source == "f64" { "f64" } else { "f32" };
        sources.iter().map(move |&source| fold(combine, source, work(source)))
    });
    in_floats.chain(["u8", "i8"].map(|byte| fold("Max", byte, byte))).collect()
}

fn stencils() -> Vec<Variant> {
    let stencil = |combine: String| variant(combine.clone(), Some(combine), &[]);
    ["Sum", "Max", "Weighted"].map(|combine| stencil(format!("Combine::{combine}"))).into()
}

pub fn kernels() -> Vec<Kernel> {
    let kernel = |name, body, signature, key, tiers, variants| Kernel {
        name,
        body,
        signature,
        key,
        tiers,
        variants,
    };
    let fills = by_width().into_iter().map(|fill| Variant { types: fill.types.repeat(3), ..fill });
    let transpose = |name, body| kernel(name, body, (2, "Block"), "usize", 1..4, by_width());
    let nudges = ["f32", "f64"].map(|work| variant(ty(work), None, &[work]));
    vec![
        kernel("copy_cells", "copy::vector::copy_cells", (2, "Grid<2>"), "()", 0..4, only()),
        kernel(
            "fill",
            "elementwise::vector::convert",
            (2, "Grid<2>"),
            "usize",
            0..4,
            fills.collect(),
        ),
        kernel(
            "convert",
            "elementwise::vector::convert",
            (2, "Grid<2>"),
            "(Ty, Ty)",
            0..4,
            conversions(),
        ),
        kernel(
            "binary",
            "elementwise::vector::binary",
            (3, "Grid<3>"),
            "(Op, Ty)",
            0..4,
            arithmetic(),
        ),
        kernel(
            "nudge",
            "elementwise::vector::nudge",
            (1, "(usize, Nudge)"),
            "Ty",
            0..4,
            nudges.into(),
        ),
        transpose("transpose_lines", "transpose::vector::transpose_lines"),
        transpose("transpose_sections", "transpose::vector::transpose_sections"),
        kernel("shuffle", "shuffle::vector::shuffle", (1, "Program"), "()", 1..4, only()),
        kernel(
            "fold_rows",
            "reduce::vector::fold_rows",
            (2, "(usize, usize)"),
            "(Op, Ty)",
            0..3,
            row_folds(),
        ),
        kernel(
            "fold_slices",
            "reduce::vector::fold_slices",
            (2, "Step"),
            "(Op, Ty)",
            0..4,
            row_folds(),
        ),
        kernel(
            "taps",
            "pool::vector::taps",
            (2, "Taps"),
            "(Combine, Ty, Ty)",
            0..4,
            window_folds(),
        ),
        kernel("stencil", "pool::stencil::stencil", (2, "Taps"), "Combine", 1..4, stencils()),
    ]
}
