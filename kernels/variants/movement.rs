//! The movement engine's variants.

use std::cmp::Ordering;

use super::*;

/// Loops that only move bytes serve all dtypes of a width.
const WIDTHS: [&str; 4] = ["u8", "u16", "u32", "u64"];

/// By width, and by whether the tiles are cache lines.
fn transposes(body: &'static str) -> Vec<Variant> {
    let of = |lane, lines| {
        let tiers = if lines == "true" { &WIDE[1..] } else { VECTORS };
        variant(format!("({}, {lines})", bits(lane) / 8), body, tiers, &[], &[lane, lines])
    };
    WIDTHS.into_iter().flat_map(|lane| [of(lane, "true"), of(lane, "false")]).collect()
}

/// By width, and by whether the short rows are parted. To join them takes a store for each, whichever the tier.
fn short_transposes() -> Vec<Variant> {
    let of = |lane, parts, tiers| {
        let key = format!("({}, {parts})", bits(lane) / 8);
        variant(key, "movement::transpose::vector::transpose_short", tiers, &[], &[lane, parts])
    };
    let both = |lane| [of(lane, "true", &ONE_VECTOR_TIER[1..]), of(lane, "false", &["Portable"])];
    WIDTHS[..3].iter().copied().flat_map(both).collect()
}

/// The kernel that converts any of `from` to any of `to`. Other pairs take several.
fn conversion(from: &[&'static str], to: &[&'static str]) -> Variant {
    let (source, target) = (from[0], to[0]);
    let (is_float, is_long) =
        (|dtype| FLOATS.contains(&dtype), |dtype| matches!(dtype, "u64" | "i64"));
    let (wider, own) = (if bits(target) > bits(source) { target } else { source }, |dtype| {
        format!("u{}", bits(dtype))
    });
    let identity =
        |lanes: &str| ("Identity".to_string(), [lanes, target, source].map(String::from));
    let (formula, [lanes, output, input]) = match (source, target) {
        ("f32" | "f64", "bool") => (
            format!("convert::AnyBit<{}>", u64::MAX >> (65 - bits(source))),
            [own(source), own(target), own(source)],
        ),
        (_, "bool") | ("bool", "u8") => {
            ("convert::AnyBit<-1>".into(), [own(source), own(target), own(source)])
        }
        ("bool", _) => ("convert::AnyBit<-1>".into(), [target.into(), target.into(), own(source)]),
        ("f64", "f16" | "bf16") => (
            format!("convert::ToHalf<{}>", if target == "f16" { 10 } else { 7 }),
            ["i64", "u16", "i64"].map(String::from),
        ),
        (_, "bf16") if is_long(source) => {
            ("convert::ToBf16".into(), [source, "u16", source].map(String::from))
        }
        ("f32", "i32") => ("convert::TruncateToI32".into(), ["i32"; 3].map(String::from)),
        _ if is_float(source) != is_float(target) && (is_long(source) || is_long(target)) => {
            let tiers: Tiers = if is_long(source) { &["Scalar", "Avx512"] } else { SCALAR };
            return variant(
                key(from, to),
                "movement::convert::convert_each",
                tiers,
                &[source, target],
                &[source, target],
            );
        }
        _ if is_float(source) && !is_float(target) => {
            (format!("convert::Truncate<{target}>"), [source, target, source].map(String::from))
        }
        ("u32", "f32") => identity("f64"),
        ("i32", "f32") => identity("f32"),
        _ => identity(wider),
    };
    let is_common =
        [FLOAT_CONVERSIONS, INTEGER_CONVERSIONS].concat().iter().any(|(first, second)| {
            (from.contains(first) && to.contains(second))
                || (from.contains(second) && to.contains(first))
        });
    let tiers = if formula.ends_with("ToBf16") {
        SCALAR
    } else if is_common {
        ALL
    } else {
        ONE_VECTOR_TIER
    };
    let arguments = [&formula[..], &lanes, &output, &input, &input, &input, "2"];
    // Masks are bools, whichever the features.
    let dtypes = if target == "bool" && !is_float(source) { &[][..] } else { &[source, target] };
    variant(key(from, to), "loops::formula::map", tiers, dtypes, &arguments)
}

fn key(from: &[&str], to: &[&str]) -> String {
    let any =
        |dtypes: &[&str]| dtypes.iter().map(|name| dtype(name)).collect::<Vec<_>>().join(" | ");
    format!("({}, {})", any(from), any(to))
}

fn conversions() -> Vec<Variant> {
    let mut variants = Vec::new();
    for from in INTEGERS.chunks(2) {
        variants.push(conversion(from, &["bool"]));
        for to in INTEGERS.chunks(2) {
            // Only widening minds the sign.
            match bits(from[0]).cmp(&bits(to[0])) {
                Ordering::Less => variants.extend(from.chunks(1).map(|from| conversion(from, to))),
                Ordering::Equal => {}
                Ordering::Greater => variants.push(conversion(from, to)),
            }
        }
    }
    let wide = ["u32", "i32", "u64", "i64"];
    let others = [INTEGERS, FLOATS, &["bool"]].concat();
    let mut pairs = vec![("bool", "u8"), ("u64", "bf16"), ("i64", "bf16")];
    pairs.extend(
        others
            .iter()
            .filter(|&&other| other != "f32")
            .flat_map(|&other| [(other, "f32"), ("f32", other)]),
    );
    pairs.extend(
        others
            .iter()
            .filter(|other| !matches!(**other, "f32" | "f64"))
            .map(|&other| ("f64", other)),
    );
    pairs.extend(wide.map(|integer| (integer, "f64")));
    pairs.retain(|&pair| pair != ("f32", "u32"));
    variants.extend(pairs.into_iter().map(|(from, to)| conversion(&[from], &[to])));
    variants
}

pub fn kernels() -> Vec<Kernel> {
    let chunks = |is_long: &str, body, tiers| variant(is_long.into(), body, tiers, &[], &[]);
    let fill = |lane| {
        variant((bits(lane) / 8).to_string(), "movement::copy::vector::fill", ALL, &[], &[lane])
    };
    let shuffle = |gaps: &str, tiers| {
        variant(gaps.into(), "movement::shuffle::vector::shuffle", tiers, &[], &[gaps])
    };
    vec![
        kernel(
            "copy_chunks",
            (2, "Grid<2>"),
            "bool",
            vec![
                chunks("false", "movement::copy::vector::copy_short_chunks", SCALAR),
                chunks("true", "movement::copy::vector::copy_long_chunks", ALL),
            ],
        ),
        kernel(
            "copy_bordered",
            (3, "Bordered"),
            "()",
            vec![chunks("()", "movement::copy::vector::copy_bordered", VECTORS)],
        ),
        kernel("fill", (2, "Grid<2>"), "usize", WIDTHS.map(fill).into()),
        kernel("convert", (2, "Grid<2>"), "(DType, DType)", conversions()),
        kernel(
            "transpose_block",
            (2, "Block"),
            "(usize, bool)",
            transposes("movement::transpose::vector::transpose_block"),
        ),
        kernel(
            "transpose_grid",
            (2, "Grid<2>"),
            "(usize, bool)",
            transposes("movement::transpose::vector::transpose_grid"),
        ),
        kernel("transpose_short", (2, "Grid<2>"), "(usize, bool)", short_transposes()),
        // Only VBMI's lookups can leave out the gaps in a source.
        kernel(
            "shuffle",
            (1, "Lookups"),
            "bool",
            vec![shuffle("false", &["Portable", "Avx2", "Vbmi"]), shuffle("true", &["Vbmi"])],
        ),
    ]
}
