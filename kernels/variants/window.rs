//! The window engine's variants.

use super::*;

pub fn lane_type(dtype: &str) -> String {
    format!("LaneType::{}", dtype.to_uppercase())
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
    for Operator { name, forward, backward, ranks, .. } in
        operators().into_iter().filter(|op| op.name.ends_with("Pool"))
    {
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

/// The loops that take any taps, and those whose presence decides a route, which must not depend on the target.
const ON_EVERY_TIER: &[&str] = &[
    "Across(0, 0)",
    "Across(1, 0)",
    "Unzipped(1, 0)",
    "Across(2, 2)",
    "Across(3, 3)",
    "Unzipped(2, 2)",
];

/// Of some counts of outer and inner taps, those that are built: each one's `Loop`, its tiers and the counts.
fn across(
    loops: &[(&'static str, &'static str, Tiers, bool)],
) -> impl Iterator<Item = (String, Tiers, [&'static str; 2])> {
    let built = loops.iter().filter(|(.., is_built)| *is_built);
    built.map(|&(outer, inner, tiers, _)| {
        (format!("Across({outer}, {inner})"), tiers, [outer, inner])
    })
}

/// The loops of one fold, from a source's type to the lanes'.
fn fold_loops(statistic: &str, (source, lanes): Pair) -> Vec<Variant> {
    // The sums for an integer mean are exact, and a table divides them.
    let may_round = poolings().iter().any(|own| {
        own.kind == "Mean"
            && FLOATS.contains(&own.pair.1)
            && own.lanes == [lanes]
            && [own.pair.0, lanes].contains(&source)
    });
    let fold = match statistic {
        "Sum" if may_round => "fold::Mean",
        "Sum" => "fold::Sum",
        _ if lanes == "f16" => "fold::HalfMax<0x7c00>",
        _ if lanes == "bf16" => "fold::HalfMax<0x7f80>",
        _ => "fold::Max",
    };
    // Constant counts of taps save about half of the instructions. They are built for the buffers' types
    // and for the common sources.
    let is_hot = matches!(
        (source, lanes),
        ("f32" | "f16" | "bf16", "f32" | "f16" | "bf16") | ("u8" | "i8", "u8" | "i8" | "i16")
    );
    // Sums of bytes and the keys of floats go through buffers of `i16` and `i64`.
    let is_rare = !is_hot
        && !matches!(
            (statistic, source, lanes),
            ("Sum", "i16", "i16") | ("Max", "i64", _) | (_, "f64", "f64")
        );
    let mut variants = Vec::new();
    let mut add = |own: &str, body, tiers: Tiers, counts: &[&str]| {
        // Only the scalar tier has 128-bit lanes, and only tensors of over 2^32 elements need wider keys.
        let is_scalar =
            lanes == "i128" || (statistic == "ArgMax" && bits(lanes) > bits(source).max(32));
        let key = format!(
            "(Statistic::{statistic}, {}, {}, Loop::{own})",
            lane_type(source),
            lane_type(lanes)
        );
        let types = match statistic {
            "ArgMax" => &[source, lanes][..],
            _ if fold.contains("HalfMax") => &[fold, "i16", "i16"],
            _ => &[fold, source, lanes],
        };
        // On x86-64 the narrowest vectors serve short rows and old CPUs, and few loops are worth their code there. But
        // a scalar loop with constant counts must not be found before a vector loop with any.
        let is_needed = tiers == ALL
            || ON_EVERY_TIER.contains(&own)
            || matches!(source, "f32" | "u8") && is_hot;
        let tiers: Vec<_> = tiers
            .iter()
            .filter_map(|&tier| match tier {
                "Portable" if !is_needed => Some("Portable elsewhere"),
                "Avx512" if is_rare && !(own == "Wide" && bits(source) == 8) => None,
                _ => Some(tier),
            })
            .collect();
        // Keys and the bits of half floats are integers, whichever the dtypes.
        let is_bits =
            matches!((statistic, source, lanes), ("Max", "i64", _) | ("Sum", "i16", "i16"));
        let dtypes = if is_bits { &[][..] } else { &[source] };
        if !is_scalar || tiers.contains(&"Scalar") {
            variants.push(variant(
                key,
                body,
                if is_scalar { SCALAR } else { &tiers },
                dtypes,
                &[types, counts].concat(),
            ));
        }
    };
    let is_common = is_hot || source == lanes || (lanes == "i128" && bits(source) == 64);
    if statistic == "ArgMax" {
        add("Across(0, 0)", "window::argmax::argmax_across", ALL, &["0"]);
        // Keys are the same in any order, so scalar code needs no loop of this kind.
        add("Along", "window::argmax::argmax_along", &UP_TO_AVX2[1..], &[]);
        for taps in ["2", "3"].into_iter().filter(|_| is_hot) {
            add(&format!("Across(1, {taps})"), "window::argmax::argmax_across", VECTORS, &[taps]);
        }
        return variants;
    }
    let is_mean = fold == "fold::Mean";
    for (own, tiers, counts) in across(&[
        ("0", "0", ALL, true),
        ("1", "0", ALL, is_common),
        ("1", "1", VECTORS, is_common && (is_mean || (statistic, source) == ("Sum", "i16"))),
        ("1", "2", ALL, is_common),
        ("1", "3", ALL, is_common),
        ("1", "4", VECTORS, is_hot && source == lanes),
        ("1", "5", VECTORS, is_hot && source == lanes),
        ("2", "2", VECTORS, is_hot),
        ("3", "3", VECTORS, is_hot),
    ]) {
        add(&own, "window::vector::fold_across", tiers, &counts);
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
    for (taps, is_built) in [("0", is_common), ("3", is_common), ("5", is_hot && source == lanes)] {
        if is_built {
            add(&format!("Masked({taps})"), "window::vector::fold_masked", VECTORS, &[taps]);
        }
    }
    if (is_common && is_mean) || (statistic, source) == ("Sum", "i16") && source == lanes {
        add("Zipped", "window::vector::fold_zipped", VECTORS, &[]);
    }
    add("Running", "window::running::fold_running", UP_TO_AVX2, &[]);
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
    folds.sort_unstable();
    folds.dedup();
    folds.into_iter().flat_map(|(statistic, pair)| fold_loops(statistic, pair)).collect()
}

/// From the sums' type to the means'.
fn divisions() -> Vec<Variant> {
    let scales = FLOATS.iter().map(|&from| {
        let key = format!("({}, {})", lane_type(from), lane_type(working(from)));
        variant(key, "window::divisor::scale", ALL, &[from], &[from, working(from)])
    });
    let sums = [
        ("i16", &[8, 32][..]),
        ("f32", &[8, 16, 32]),
        ("f64", &[8, 16, 32]),
        ("i128", &[8, 16, 32, 64]),
    ];
    let roundings = sums.into_iter().flat_map(|(from, widths)| {
        widths.iter().map(move |bits| {
            let (key, to) = (
                format!("({}, LaneType::U{bits} | LaneType::I{bits})", lane_type(from)),
                format!("u{bits}"),
            );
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
    let unpack =
        |lanes| variant(lane_type(lanes), "window::argmax::unpack", ALL, &[lanes], &[lanes]);
    let round_bytes =
        |byte| variant(lane_type(byte), "window::divisor::round_bytes", ALL, &[byte], &[byte]);
    let locate = |translates: &str| {
        variant(translates.into(), "window::locate::locate", ALL, &[], &[translates])
    };
    let (mut running, folds): (Vec<_>, _) =
        folds().into_iter().partition(|variant| variant.key.contains("Running"));
    running.iter_mut().for_each(|variant| variant.key = variant.key.replace(", Loop::Running", ""));
    vec![
        kernel("fold", (3, "Loops"), "(Statistic, LaneType, LaneType, Loop)", folds),
        kernel("running", (2, "Running"), "(Statistic, LaneType, LaneType)", running),
        kernel("round_bytes", (3, "Loops"), "LaneType", ["u8", "i8"].map(round_bytes).into()),
        kernel("divide", (3, "Loops"), "(LaneType, LaneType)", divisions()),
        kernel(
            "unpack",
            (3, "Loops"),
            "LaneType",
            ["f32", "f64", "i32", "u32", "i64", "u64"].map(unpack).into(),
        ),
        kernel("locate", (4, "Search"), "bool", ["true", "false"].map(locate).into()),
    ]
}

/// By the source's dtype, the lanes and the target's dtype. Lanes of `u8` only copy.
pub fn resizing() -> [Kernel; 2] {
    let with_bytes =
        |lanes| [["u8", lanes, lanes], [lanes; 3], [lanes, lanes, "u8"], ["u8", lanes, "u8"]];
    let all = [&with_bytes("f32")[..], &with_bytes("u16"), &[["u8"; 3], ["f64"; 3]]].concat();
    let loops = [
        ("weigh", "Weighing", "window::resize::vector::weigh"),
        ("weigh_along", "Lookups", "window::resize::lookup::weigh_along"),
    ];
    loops.map(|(name, arguments, body)| {
        let variants = all.iter().map(|types| {
            let key = format!("({})", types.map(dtype).join(", "));
            let needs: &[_] = if types[1] != "u8" && (types.contains(&"u8") || types[1] == "u16") {
                &["u8"]
            } else {
                &[]
            };
            let tiers = match name {
                "weigh_along" => &["Portable elsewhere", "Avx2"],
                _ if types[1] == "f64" => UP_TO_AVX2,
                _ => ALL,
            };
            variant(key, body, tiers, needs, types)
        });
        Kernel {
            feature: Some("sample"),
            ..kernel(name, (2, arguments), "(DType, DType, DType)", variants.collect())
        }
    })
}
