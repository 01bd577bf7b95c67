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
        pools("AdaptiveAvgPool"),
        pools("AdaptiveMaxPool"),
    ]
}

/// The tiers, from the narrowest up, and the target features that each is compiled with.
pub const TIERS: [(&str, &str); 5] = [
    ("Scalar", ""),
    ("Portable", ""),
    ("Avx2", "avx2,f16c"),
    ("Avx512", "avx512f,avx512bw,avx512dq,avx512vl"),
    ("Vbmi", "avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi"),
];

/// The tiers that a variant is built for. A CPU uses the widest of them that it has.
type Tiers = &'static [&'static str];

const ALL: Tiers = &["Scalar", "Portable", "Avx2", "Avx512"];
const VECTORS: Tiers = &["Portable", "Avx2", "Avx512"];
const UP_TO_AVX2: Tiers = &["Scalar", "Portable", "Avx2"];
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
}

/// A generic vector loop, and one choice of its arguments.
pub struct Variant {
    /// The pattern of the keys that it serves.
    pub key: String,
    /// The generic function, from `kernels`.
    pub body: &'static str,
    /// Its generic arguments after the tier.
    pub arguments: Vec<String>,
    pub tiers: Tiers,
    /// The dtypes whose features it needs.
    pub dtypes: Vec<&'static str>,
}

pub fn ty(dtype: &str) -> String {
    format!("Ty::{}", dtype.to_uppercase())
}

fn bits(dtype: &str) -> usize {
    dtype.trim_start_matches(char::is_alphabetic).parse().expect("a dtype's name ends in its width")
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
    tiers: Tiers,
    dtypes: &[&'static str],
    arguments: &[&str],
) -> Variant {
    let dtypes = dtypes.iter().copied().filter(|&dtype| dtype != "f64").collect();
    Variant {
        key,
        body,
        arguments: arguments.iter().map(|&argument| argument.into()).collect(),
        tiers,
        dtypes,
    }
}

/// Loops that only move bytes serve all dtypes of a width.
const WIDTHS: [&str; 4] = ["u8", "u16", "u32", "u64"];

fn fills() -> Vec<Variant> {
    let of = |lane| {
        variant((bits(lane) / 8).to_string(), "elementwise::vector::convert", ALL, &[], &[lane; 3])
    };
    WIDTHS.map(of).into()
}

/// By width, and by whether the tiles are cache lines.
fn transposes(body: &'static str) -> Vec<Variant> {
    let of = |lane, lines| {
        variant(format!("({}, {lines})", bits(lane) / 8), body, VECTORS, &[], &[lane, lines])
    };
    WIDTHS.into_iter().flat_map(|lane| [of(lane, "true"), of(lane, "false")]).collect()
}

fn conversions() -> Vec<Variant> {
    let conversion = |(from, to): Pair| {
        let is_wider = bits(to) > bits(from) || (bits(to), to) == (bits(from), "f32");
        let (key, lanes) =
            (format!("({}, {})", ty(from), ty(to)), if is_wider { to } else { from });
        variant(key, "elementwise::vector::convert", ALL, &[from, to], &[from, lanes, to])
    };
    [FLOAT_CONVERSIONS, INTEGER_CONVERSIONS].concat().into_iter().map(conversion).collect()
}

fn arithmetic() -> Vec<Variant> {
    let mut variants = Vec::new();
    for op in ["Add", "Sub", "Mul", "Div"] {
        // Only division minds the sign.
        for dtypes in FLOATS.chunks(1).chain(INTEGERS.chunks(if op == "Div" { 1 } else { 2 })) {
            let (dtype, own) = (dtypes[0], format!("arithmetic::{op}"));
            let (formula, element, lanes) = match dtype {
                "bf16" => (format!("arithmetic::OnBf16<{own}>"), "u16", "u16"),
                _ if op != "Div" || FLOATS.contains(&dtype) => (own, dtype, working(dtype)),
                _ if bits(dtype) <= 16 => ("arithmetic::NarrowDiv".into(), dtype, "f32"),
                _ => ("arithmetic::WideDiv".into(), dtype, dtype),
            };
            // No tier can divide 64-bit integers.
            let tiers =
                if formula.ends_with("WideDiv") && bits(dtype) == 64 { SCALAR } else { ALL };
            let keys: Vec<_> = dtypes.iter().map(|dtype| ty(dtype)).collect();
            let key = format!("(Op::{op}, {})", keys.join(" | "));
            variants.push(variant(
                key,
                "elementwise::vector::binary",
                tiers,
                &[dtype],
                &[&formula, element, lanes],
            ));
        }
    }
    variants
}

/// The engine for one kind of pooling, dtype pair and rank.
pub struct Pooling {
    /// Its `window::Kind`.
    pub kind: &'static str,
    pub pair: Pair,
    pub rank: usize,
    /// The types that its folds may work in, from the narrowest up. An integer mean takes the first
    /// that is exact.
    pub lanes: Vec<&'static str>,
}

pub fn poolings() -> Vec<Pooling> {
    let mut poolings = Vec::new();
    for Operator { name, forward, backward, ranks } in operators() {
        let is_mean = name.ends_with("AvgPool");
        let kinds = if is_mean { ["Mean", "MeanGradient"] } else { ["Max", "MaxGradient"] };
        // An adaptive pooling has the engine of the plain one.
        let ranks = if name.starts_with("Adaptive") { &[] } else { ranks };
        for (kind, pairs) in kinds.into_iter().zip([forward, backward]) {
            for (pair @ (from, to), &rank) in
                pairs.into_iter().flat_map(|pair| ranks.iter().map(move |rank| (pair, rank)))
            {
                let lanes = match (is_mean, FLOATS.contains(&to), bits(from)) {
                    (false, ..) => vec![from],
                    (true, true, _) if [from, to].contains(&"f64") || from == "i32" => vec!["f64"],
                    (true, true, _) => vec!["f32"],
                    (true, false, 8) => vec!["i16", "f32", "f64", "i128"],
                    (true, false, 16) => vec!["f32", "f64", "i128"],
                    (true, false, 32) => vec!["f64", "i128"],
                    (true, false, _) => vec!["i128"],
                };
                poolings.push(Pooling { kind, pair, rank, lanes });
            }
        }
    }
    poolings
}

/// The loops of one fold, from a source's type to the lanes'.
fn fold_loops(statistic: &str, (source, lanes): Pair) -> Vec<Variant> {
    let fold = match statistic {
        "Sum" if FLOATS.contains(&lanes) => "fold::Mean",
        "Sum" => "fold::Sum",
        _ if lanes == "f16" => "fold::HalfMax<0x7c00>",
        _ if lanes == "bf16" => "fold::HalfMax<0x7f80>",
        _ => "fold::Max",
    };
    let mut variants = Vec::new();
    let mut add = |own: &str, body, tiers: Tiers, counts: &[&str]| {
        // Only the scalar tier has 128-bit lanes, and only tensors of over 2^32 elements need wider keys.
        let is_scalar =
            lanes == "i128" || (statistic == "ArgMax" && bits(lanes) > bits(source).max(32));
        let key = format!("(Statistic::{statistic}, {}, {}, Loop::{own})", ty(source), ty(lanes));
        let types = match statistic {
            "ArgMax" | "WeightedSum" => &[source, lanes][..],
            _ if fold.contains("HalfMax") => &[fold, "i16", "i16"],
            _ => &[fold, source, lanes],
        };
        // Keys are 64-bit and 128-bit integers, whichever the dtypes.
        let dtypes = if (statistic, source) == ("Max", "i64") { &[][..] } else { &[source] };
        if !is_scalar || tiers.contains(&"Scalar") {
            variants.push(variant(
                key,
                body,
                if is_scalar { SCALAR } else { tiers },
                dtypes,
                &[types, counts].concat(),
            ));
        }
    };
    // Constant counts of taps save about half of the instructions. They are built for the buffers' types
    // and for the common sources.
    let is_hot = matches!(
        (source, lanes),
        ("f32" | "f16" | "bf16", "f32" | "f16" | "bf16") | ("u8" | "i8", "u8" | "i8" | "i16")
    );
    let is_common = is_hot || source == lanes || (lanes == "i128" && bits(source) == 64);
    if statistic == "ArgMax" {
        add("Across(0, 0)", "window::argmax::argmax_across", ALL, &["0"]);
        add("Along", "window::argmax::argmax_along", UP_TO_AVX2, &[]);
        for taps in ["2", "3"].into_iter().filter(|_| is_hot) {
            add(&format!("Across(1, {taps})"), "window::argmax::argmax_across", VECTORS, &[taps]);
        }
        return variants;
    }
    if statistic == "WeightedSum" {
        let counts = [("0", "0", ALL), ("1", "3", VECTORS), ("3", "3", VECTORS)];
        for (outer, inner, tiers) in counts.into_iter().take(if is_hot { 3 } else { 1 }) {
            add(
                &format!("Across({outer}, {inner})"),
                "window::vector::fold_weighted",
                tiers,
                &[outer, inner],
            );
        }
        return variants;
    }
    let is_mean = fold == "fold::Mean";
    for (outer, inner, tiers, is_built) in [
        ("0", "0", ALL, true),
        ("1", "0", ALL, is_common),
        ("1", "1", VECTORS, is_common && is_mean),
        ("1", "2", ALL, is_common),
        ("1", "3", ALL, is_common),
        ("1", "4", VECTORS, is_hot && source == lanes),
        ("1", "5", VECTORS, is_hot && source == lanes),
        ("2", "2", VECTORS, is_hot),
        ("3", "3", VECTORS, is_hot),
    ] {
        if is_built {
            add(
                &format!("Across({outer}, {inner})"),
                "window::vector::fold_across",
                tiers,
                &[outer, inner],
            );
        }
    }
    for (outer, inner, is_built) in [
        ("0", "0", is_hot),
        ("1", "0", is_common),
        ("1", "2", source == lanes),
        ("1", "3", source == lanes),
        ("1", "4", is_hot && source == lanes),
        ("2", "2", is_hot),
    ] {
        if is_built {
            add(
                &format!("Unzipped({outer}, {inner})"),
                "window::vector::fold_unzipped",
                VECTORS,
                &[outer, inner],
            );
        }
    }
    if is_hot {
        add("Neighbours", "window::vector::fold_neighbours", VECTORS, &[]);
    }
    for (taps, is_built) in [("0", is_common), ("3", is_common), ("5", is_hot && source == lanes)] {
        if is_built {
            add(&format!("Masked({taps})"), "window::vector::fold_masked", VECTORS, &[taps]);
        }
    }
    if is_common && is_mean {
        add("Zipped", "window::vector::fold_zipped", VECTORS, &[]);
    }
    add("Running", "window::scan::fold_running", ALL, &[]);
    add("Wide", "window::vector::fold_wide", VECTORS, &[]);
    add("Along", "window::along::fold_along", UP_TO_AVX2, &[]);
    variants
}

fn folds() -> Vec<Variant> {
    let mut folds = vec![("Max", ("i128", "i128"))];
    for Pooling { kind, pair: (source, _), lanes, .. } in poolings() {
        let statistic = if kind.starts_with("Mean") { "Sum" } else { "Max" };
        folds.extend(
            lanes
                .iter()
                .flat_map(|&lanes| [(statistic, (source, lanes)), (statistic, (lanes, lanes))]),
        );
        let ranked = match source {
            _ if FLOATS.contains(&source) => [working(source), "f64"],
            "u32" => ["u32", "i64"],
            _ if bits(source) == 64 => [source; 2],
            _ => ["i32", "i64"],
        };
        folds.extend(ranked.map(|lanes| ("ArgMax", (source, lanes))));
    }
    folds.extend(FLOATS.iter().map(|&source| ("WeightedSum", (source, working(source)))));
    folds.sort_unstable();
    folds.dedup();
    folds.into_iter().flat_map(|(statistic, pair)| fold_loops(statistic, pair)).collect()
}

/// From the sums' type to the means', and whether the table holds divisors or their reciprocals.
fn divisions() -> Vec<Variant> {
    let scales = FLOATS.iter().flat_map(|&from| {
        ["true", "false"].map(|divides| {
            let key = format!("({}, {}, {divides})", ty(from), ty(working(from)));
            variant(key, "window::divisor::scale", ALL, &[from], &[from, working(from), divides])
        })
    });
    let sums = [
        ("i16", &[8, 32][..]),
        ("f32", &[8, 16, 32]),
        ("f64", &[8, 16, 32]),
        ("i128", &[8, 16, 32, 64]),
    ];
    let roundings = sums.into_iter().flat_map(|(from, widths)| {
        widths.iter().map(move |bits| {
            let (key, to) =
                (format!("({}, Ty::U{bits} | Ty::I{bits}, true)", ty(from)), format!("u{bits}"));
            match from {
                "i128" => variant(key, "window::divisor::round_wide", SCALAR, &["u8"], &[&to]),
                "i16" => variant(key, "window::divisor::round", ALL, &["u8"], &[from, "f32", &to]),
                _ => variant(key, "window::divisor::round", ALL, &["u8"], &[from, from, &to]),
            }
        })
    });
    scales.chain(roundings).collect()
}

pub fn kernels() -> Vec<Kernel> {
    let kernel = |name, signature, key, variants| Kernel { name, signature, key, variants };
    let only = |body, tiers| vec![variant("()".into(), body, tiers, &[], &[])];
    let unpack = |lanes| variant(ty(lanes), "window::argmax::unpack", ALL, &[lanes], &[lanes]);
    let by_inverse = |&dtype: &&'static str| {
        let types = [dtype, &dtype.replace('i', "u")];
        variant(ty(dtype), "elementwise::inverse::divide_by_inverse", VECTORS, &[dtype], &types)
    };
    let round_bytes =
        |byte| variant(ty(byte), "window::divisor::round_bytes", ALL, &[byte], &[byte]);
    let shuffle =
        |gaps: &str, tiers| variant(gaps.into(), "shuffle::vector::shuffle", tiers, &[], &[gaps]);
    let locate = |translates: &str| {
        variant(translates.into(), "window::locate::locate", ALL, &[], &[translates])
    };
    vec![
        kernel("copy_cells", (2, "Grid<2>"), "()", only("copy::vector::copy_cells", ALL)),
        kernel("fill", (2, "Grid<2>"), "usize", fills()),
        kernel("convert", (2, "Grid<2>"), "(Ty, Ty)", conversions()),
        kernel(
            "divide_by_inverse",
            (3, "Grid<3>"),
            "Ty",
            INTEGERS.iter().map(by_inverse).collect(),
        ),
        kernel("binary", (3, "Grid<3>"), "(Op, Ty)", arithmetic()),
        kernel("copy_in_turns", (0, "Turns"), "()", only("copy::vector::copy_in_turns", ALL)),
        kernel(
            "transpose_block",
            (2, "Block"),
            "(usize, bool)",
            transposes("transpose::vector::transpose_block"),
        ),
        kernel(
            "transpose_grid",
            (2, "Grid<2>"),
            "(usize, bool)",
            transposes("transpose::vector::transpose_grid"),
        ),
        // Only VBMI's lookups can leave out the gaps in a source.
        kernel(
            "shuffle",
            (1, "Program"),
            "bool",
            vec![shuffle("false", &["Portable", "Avx2", "Vbmi"]), shuffle("true", &["Vbmi"])],
        ),
        kernel("fold", (3, "Loops"), "(Statistic, Ty, Ty, Loop)", folds()),
        kernel("round_bytes", (3, "Loops"), "Ty", ["u8", "i8"].map(round_bytes).into()),
        kernel("divide", (3, "Loops"), "(Ty, Ty, bool)", divisions()),
        kernel(
            "unpack",
            (3, "Loops"),
            "Ty",
            ["f32", "f64", "i32", "u32", "i64", "u64"].map(unpack).into(),
        ),
        kernel("locate", (4, "Search"), "bool", ["true", "false"].map(locate).into()),
    ]
}
