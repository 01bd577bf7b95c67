//! The window engine's variants.

use std::collections::BTreeMap;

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
    /// The types that its folds may work in, from the narrowest up. A mean of integers takes the first
    /// that is exact, or else the last.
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
                let mut lanes = match bits(from) {
                    _ if !is_mean => vec![from],
                    _ if FLOATS.contains(&from) => {
                        vec![if to == "f64" { to } else { working(from) }]
                    }
                    8 => vec!["i16", "i32", "f64"],
                    16 if to == "f32" => vec![to],
                    16 => vec!["i32", "f64"],
                    32 => vec!["f64"],
                    _ => Vec::new(),
                };
                lanes.extend((is_mean && !FLOATS.contains(&to)).then_some("i128"));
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
    "Zipped",
];

/// A fold from a source's type to the lanes'.
struct Folding {
    statistic: &'static str,
    source: &'static str,
    lanes: &'static str,
    /// Whether some mean is not summed exactly in it. Exact sums are divided by a table.
    may_round: bool,
}

impl Folding {
    fn key(&self) -> String {
        format!(
            "Statistic::{}, {}, {}",
            self.statistic,
            lane_type(self.source),
            lane_type(self.lanes)
        )
    }

    fn fold(&self) -> &'static str {
        match (self.statistic, self.lanes) {
            ("Sum", _) if self.may_round => "fold::Mean",
            ("Sum", _) => "fold::Sum",
            (_, "f16") => "fold::HalfMax<0x7c00>",
            (_, "bf16") => "fold::HalfMax<0x7f80>",
            _ => "fold::Max",
        }
    }

    /// Constant counts of taps save about half of the instructions. Most are built only for the common types.
    fn is_hot(&self) -> bool {
        matches!(
            (self.source, self.lanes),
            ("f32" | "f16" | "bf16", "f32" | "f16" | "bf16") | ("u8" | "i8", "u8" | "i8" | "i16")
        )
    }

    /// Whether it reads the buffers of a common type: the sums of short integers, or the keys of floats.
    fn reads_integer_buffers(&self) -> bool {
        matches!((self.statistic, self.source), ("Sum", "i16" | "i32") | ("Max", "i64"))
            && self.source == self.lanes
    }

    /// One of its loops, for those of `tiers` on which it is worth its code.
    fn variant(
        &self,
        own: &str,
        body: &'static str,
        tiers: Tiers,
        counts: &[&str],
    ) -> Option<Variant> {
        let (&Self { statistic, source, lanes, .. }, fold) = (self, self.fold());
        let types = if statistic == "ArgMax" || own == "Weighted" {
            &[source, lanes][..]
        } else if fold.contains("HalfMax") {
            &[fold, "i16", "i16"]
        } else {
            &[fold, source, lanes]
        };
        // Only the scalar tier has 128-bit lanes, and only tensors of over 2^32 elements need wider keys.
        let is_scalar =
            lanes == "i128" || (statistic == "ArgMax" && bits(lanes) > bits(source).max(32));
        // On x86-64 the narrowest vectors serve short rows and old CPUs. But a scalar loop with constant counts must not be
        // found before a vector loop with any.
        let is_narrow = tiers == ALL
            || ON_EVERY_TIER.contains(&own)
            || matches!(source, "f32" | "u8") && self.is_hot();
        let is_wide = self.is_hot()
            || self.reads_integer_buffers()
            || source == "f64"
            || (own == "Wide" && bits(source) == 8);
        let tiers = Vec::from_iter(tiers.iter().filter_map(|&tier| match tier {
            "Scalar" => Some(tier),
            _ if is_scalar => None,
            "Portable" if !is_narrow => Some("Portable elsewhere"),
            "Avx512" if !is_wide => None,
            _ => Some(tier),
        }));
        // Keys and the bits of half floats are integers, whichever the dtypes.
        let is_bits = self.reads_integer_buffers() && source != "i32";
        let (dtypes, key) =
            (if is_bits { &[][..] } else { &[source] }, format!("({}, Loop::{own})", self.key()));
        (!tiers.is_empty()).then(|| variant(key, body, &tiers, dtypes, &[types, counts].concat()))
    }

    fn running(&self) -> Option<Variant> {
        (self.statistic != "ArgMax").then_some(())?;
        let tiers = if self.source == "f32" { ALL } else { UP_TO_AVX2 };
        let running =
            self.variant("Running", "window::vector::running::fold_running", tiers, &[])?;
        Some(Variant { key: format!("({})", self.key()), ..running })
    }

    fn loops(&self) -> Vec<Variant> {
        let (is_hot, converts) = (self.is_hot(), self.source != self.lanes);
        let is_common = is_hot || !converts || (self.lanes == "i128" && bits(self.source) == 64);
        // Windows of four or five taps are mostly the parts of longer ones, or read a buffer.
        let has_parts = (is_hot || self.source == "i32") && !converts;
        let spreads = (is_common && self.may_round)
            || (self.statistic, self.source, self.lanes) == ("Sum", "i16", "i16");
        let (across, unzipped, masked) = (
            "window::vector::across::fold_across",
            "window::vector::across::fold_unzipped",
            "window::vector::across::fold_masked",
        );
        let weighs = self.may_round && is_common && FLOATS.contains(&self.source);
        let narrow = &UP_TO_AVX2[1..];
        let loops: &[(&str, _, Tiers, &[&str], bool)] = match self.statistic {
            "ArgMax" => &[
                ("Across(0, 0)", "window::vector::argmax::argmax_across", ALL, &["0"], true),
                ("Across(1, 2)", "window::vector::argmax::argmax_across", VECTORS, &["2"], is_hot),
                ("Across(1, 3)", "window::vector::argmax::argmax_across", VECTORS, &["3"], is_hot),
                // Keys are the same in any order, so scalar code needs no loop of this kind.
                ("Along", "window::vector::argmax::argmax_along", narrow, &[], true),
            ],
            _ => &[
                ("Across(0, 0)", across, ALL, &["0", "0"], true),
                ("Across(1, 0)", across, ALL, &["1", "0"], is_common),
                ("Across(1, 1)", across, VECTORS, &["1", "1"], is_common && self.may_round),
                ("Across(1, 2)", across, ALL, &["1", "2"], is_common),
                ("Across(1, 3)", across, ALL, &["1", "3"], is_common),
                ("Across(1, 4)", across, VECTORS, &["1", "4"], has_parts),
                ("Across(1, 5)", across, VECTORS, &["1", "5"], has_parts),
                ("Across(2, 2)", across, VECTORS, &["2", "2"], is_hot),
                ("Across(3, 3)", across, VECTORS, &["3", "3"], is_hot),
                ("Unzipped(0, 0)", unzipped, narrow, &["0", "0"], is_hot),
                ("Unzipped(1, 0)", unzipped, VECTORS, &["1", "0"], is_common),
                ("Unzipped(1, 2)", unzipped, VECTORS, &["1", "2"], !converts),
                ("Unzipped(1, 3)", unzipped, VECTORS, &["1", "3"], !converts),
                ("Unzipped(1, 4)", unzipped, VECTORS, &["1", "4"], is_hot && !converts),
                ("Unzipped(2, 2)", unzipped, VECTORS, &["2", "2"], is_hot),
                ("Masked(0)", masked, if is_hot { VECTORS } else { narrow }, &["0"], is_common),
                ("Masked(3)", masked, VECTORS, &["3"], is_common),
                ("Masked(5)", masked, VECTORS, &["5"], is_hot && !converts),
                ("Zipped", "window::vector::across::fold_zipped", VECTORS, &[], spreads),
                ("Wide", "window::vector::across::fold_wide", VECTORS, &[], true),
                ("Weighted", "window::vector::across::fold_weighted", narrow, &[], weighs),
                ("Along", "window::vector::along::fold_along", UP_TO_AVX2, &[], true),
            ],
        };
        let built = loops.iter().filter(|(.., is_built)| *is_built);
        built
            .filter_map(|&(own, body, tiers, counts, _)| self.variant(own, body, tiers, counts))
            .collect()
    }
}

fn foldings() -> Vec<Folding> {
    let mut all = BTreeMap::from([(("Max", "i128", "i128"), false)]);
    for Pooling { kind, pair: (source, target), lanes, .. } in poolings() {
        let statistic = if kind.starts_with("Mean") { "Sum" } else { "Max" };
        for lanes in lanes {
            let may_round =
                statistic == "Sum" && FLOATS.contains(&target) && FLOATS.contains(&lanes);
            for source in [source, lanes] {
                *all.entry((statistic, source, lanes)).or_default() |= may_round;
            }
        }
        let ranked = match source {
            _ if FLOATS.contains(&source) => [working(source), "f64"],
            "u32" => ["u32", "i64"],
            _ if bits(source) == 64 => [source; 2],
            _ => ["i32", "i64"],
        };
        all.extend(ranked.map(|lanes| (("ArgMax", source, lanes), false)));
    }
    let folding =
        |((statistic, source, lanes), may_round)| Folding { statistic, source, lanes, may_round };
    all.into_iter().map(folding).collect()
}

/// By the sums' type, the lanes that divide them, and the means' type.
fn divisions() -> Vec<Variant> {
    let scales = [FLOATS, &["i16", "i32"]].concat().into_iter().map(|from| {
        let to = if from == "f64" { from } else { "f32" };
        let key = format!("({})", [from, to, to].map(lane_type).join(", "));
        variant(
            key,
            "window::vector::divisor::scale",
            if from == "i32" { ONE_VECTOR_TIER } else { ALL },
            &[from],
            &[from, to],
        )
    });
    let sums = [
        ("i16", "f32", &[8, 32][..]),
        ("i32", "f32", &[8, 16, 32]),
        ("i32", "f64", &[8, 16, 32]),
        ("f64", "f64", &[8, 16, 32]),
        ("i128", "i128", &[8, 16, 32, 64]),
    ];
    let roundings = sums.into_iter().flat_map(|(from, lanes, widths)| {
        widths.iter().map(move |bits| {
            let (types, to) = ([from, lanes].map(lane_type).join(", "), format!("u{bits}"));
            let key = format!("({types}, LaneType::U{bits} | LaneType::I{bits})");
            // Narrow integers need wide lanes only for long windows, whose means take a small part of the time.
            let tiers =
                if lanes == "f64" && (from, *bits) != ("f64", 32) { ONE_VECTOR_TIER } else { ALL };
            match from {
                "i128" => {
                    variant(key, "window::vector::divisor::round_wide", SCALAR, &["u8"], &[&to])
                }
                _ => variant(
                    key,
                    "window::vector::divisor::round",
                    tiers,
                    &["u8"],
                    &[from, lanes, &to],
                ),
            }
        })
    });
    scales.chain(roundings).collect()
}

/// By the width of the floats, and by whether the taps come in pairs. One loop serves both half floats.
fn selections() -> Vec<Variant> {
    let types = [
        ("f16", ["i16"; 2], ALL),
        ("f32", ["f32", "i32"], ALL),
        ("f64", ["f64", "i64"], UP_TO_AVX2),
    ];
    let variants = types.into_iter().flat_map(|(dtype, [lanes, counts], tiers)| {
        [("false", tiers), ("true", &tiers[1..])].map(|(pairs, tiers)| {
            let key = format!("({}, {pairs})", bits(dtype) / 8);
            variant(key, "window::vector::select::select", tiers, &[dtype], &[lanes, counts, pairs])
        })
    });
    variants.collect()
}

pub fn kernels() -> Vec<Kernel> {
    let unpack = |lanes| {
        variant(lane_type(lanes), "window::vector::argmax::unpack", ALL, &[lanes], &[lanes])
    };
    let round_bytes = |byte| {
        variant(lane_type(byte), "window::vector::divisor::round_bytes", ALL, &[byte], &[byte])
    };
    let locate = |translates: &str| {
        variant(translates.into(), "window::vector::locate::locate", ALL, &[], &[translates])
    };
    let foldings = foldings();
    let folds = foldings.iter().flat_map(Folding::loops).collect();
    let running = foldings.iter().filter_map(Folding::running).collect();
    vec![
        kernel("fold", (3, "Loops"), "(Statistic, LaneType, LaneType, Loop)", folds),
        kernel("running", (2, "Running"), "(Statistic, LaneType, LaneType)", running),
        kernel("round_bytes", (3, "Loops"), "LaneType", ["u8", "i8"].map(round_bytes).into()),
        kernel("divide", (3, "Loops"), "(LaneType, LaneType, LaneType)", divisions()),
        kernel(
            "unpack",
            (3, "Loops"),
            "LaneType",
            ["f32", "f64", "i32", "u32", "i64", "u64"].map(unpack).into(),
        ),
        kernel("select", (3, "Selection"), "(usize, bool)", selections()),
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
