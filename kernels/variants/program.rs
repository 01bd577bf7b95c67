//! The program engine's variants, most of which follow from the table of elementwise operators.

use super::*;

/// A row of the table says which dtypes it has, and so how they are held in lanes, with one of these.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dtypes {
    /// Numbers, whose sign makes no difference. Half floats have kernels of their own.
    Arithmetic,
    Division,
    /// Numbers, whose sign makes no difference.
    Signless,
    /// Numbers, each in lanes of its own type.
    Ordered,
    /// The same, with `bool` results.
    Compared,
    /// As `Ordered`, but half floats have kernels of their own.
    Rectified,
    /// Numbers, of which all but `f32` have only scalar kernels.
    Powers,
    Floats,
    /// Floats, in a formula that is long.
    Functions,
    /// Floats. Half floats have kernels of their own, whose last input is an `f32`.
    Scaled,
    Logical,
    /// A condition, and then any dtype as its bits.
    Moved,
    /// Floats to narrow integers, and back.
    Quantized,
    Dequantized,
}

use Dtypes::*;

impl Dtypes {
    pub fn pairs(self) -> Vec<Pair> {
        let (all, narrow) = ([FLOATS, INTEGERS].concat(), &INTEGERS[..4]);
        match self {
            Arithmetic | Division | Signless | Ordered | Rectified | Powers => numbers(),
            Compared => product(&all, &["bool"]),
            Floats | Functions | Scaled => floats(),
            Logical => same(&["bool"]),
            Moved => same(&[&all[..], &["bool"]].concat()),
            Quantized => product(FLOATS, narrow),
            Dequantized => product(&[narrow, &["i32"]].concat(), FLOATS),
        }
    }

    /// The Cargo feature without which such a row has no variants.
    pub fn feature(self) -> Option<&'static str> {
        (!matches!(self, Arithmetic | Division)).then_some("elementwise")
    }

    /// Whether such a formula takes longer than moving its operands does.
    pub fn is_costly(self) -> bool {
        matches!(self, Division | Powers | Functions | Quantized)
    }

    fn of_gradients(self) -> Self {
        if matches!(self, Powers | Functions) { self } else { Floats }
    }
}

/// A vector formula, by the name of its type in `formulas`.
#[derive(Clone, Copy)]
pub struct Formula {
    pub name: &'static str,
    pub arity: usize,
    pub dtypes: Dtypes,
    /// Whether only gradients use it.
    pub is_gradient: bool,
    /// The formula that this is with its two inputs swapped.
    pub mirror: Option<&'static str>,
}

pub struct Elementwise {
    pub formula: Formula,
    /// The names of those that its gradients use, and those of them that it defines.
    pub uses: Vec<&'static str>,
    pub defines: Vec<Formula>,
}

pub fn table() -> Vec<Elementwise> {
    let mut rows = Vec::new();
    macro_rules! row {
        ($(#[$doc:meta])* $op:ident as $name:ident($($operand:ident: $role:ident),+ $(; $attribute:ident = $default:literal)*)
            -> $result:ident { for $dtypes:ident in $bound:ident: $body:expr }
            $({ $($of:ident: $formula:ident $(($($argument:ident),+))? $(= $gradient:expr)?;)+ })?
        ) => {
            let formula = Formula {
                name: stringify!($op),
                arity: [$(stringify!($operand),)+ $(stringify!($attribute)),*].len(),
                dtypes: $dtypes,
                is_gradient: false,
                mirror: stringify!($body).strip_prefix("mirror").and_then(|call| call.split('<').nth(1)).map(str::trim),
            };
            let gradients: &[(_, &[&str], &str)] =
                &[$($((stringify!($formula), &[$($(stringify!($argument)),+)?], stringify!($($gradient)?))),+)?];
            let defined = gradients.iter().filter(|(.., body)| !body.is_empty());
            rows.push(Elementwise {
                formula,
                uses: gradients.iter().map(|gradient| gradient.0).collect(),
                defines: defined.map(|&(name, arguments, _)| Formula { name, arity: arguments.len(), dtypes: $dtypes.of_gradients(), is_gradient: true, mirror: None }).collect(),
            });
        };
    }
    for_each_elementwise!(row);
    rows
}

/// A formula's kernel: the dtypes that a program sees, and the vector loop behind them.
pub struct Map {
    pub output: &'static str,
    pub inputs: Vec<&'static str>,
    pub lanes: &'static str,
    pub variant: Variant,
    pub for_one_divisor: Option<Variant>,
    pub summed: Option<Fold>,
    pub of_bytes: Option<Box<Self>>,
}

fn unsigned(dtype: &'static str) -> &'static str {
    INTEGERS
        .iter()
        .find(|other| bits(other) == bits(dtype))
        .expect("there is an integer of each width")
}

impl Formula {
    /// The kernel that serves a pair.
    pub fn kernel(self, (from, to): Pair) -> Map {
        let Self { name, arity, dtypes, is_gradient, mirror } = self;
        let name = mirror.unwrap_or(name);
        let work = match dtypes {
            Arithmetic | Division | Rectified | Scaled | Logical | Moved if from == to => from,
            Compared | Quantized => working(from),
            Dequantized => working(to),
            _ if from == "f64" => from,
            _ => working(to),
        };
        let (output, inputs) = match dtypes {
            Compared => (to, vec![work; 2]),
            Moved => (work, vec!["bool", work, work]),
            Scaled => (work, vec![work, work, working(work)]),
            Quantized => (to, vec![work, work, to]),
            Dequantized => (work, vec![from, work, from]),
            _ => (work, vec![work; arity]),
        };
        let is_integer = INTEGERS.contains(&work);
        let stored = |dtype: &'static str| match dtypes {
            Scaled => dtype,
            _ if dtypes == Moved || matches!(dtype, "bool" | "bf16") => unsigned(dtype),
            Arithmetic | Signless if is_integer => unsigned(dtype),
            _ => dtype,
        };
        let lanes = match dtypes {
            Division if is_integer && bits(work) <= 16 => "f32",
            Dequantized if from == "i32" => "f64",
            _ => working(stored(work)),
        };
        let formula = match stored(output) {
            "u16" if output == "bf16" && dtypes != Moved => {
                format!("formulas::OnBf16<formulas::{name}<f32>>")
            }
            element => format!("formulas::{name}<{element}>"),
        };
        let tiers = match dtypes {
            // No tier can divide 64-bit integers.
            Division if is_integer && bits(work) == 64 => SCALAR,
            Powers if work != "f32" => SCALAR,
            // The first is seldom stored, and the second has one result for each row.
            _ if name == "NormalizedProduct" && work == "f64" => SCALAR,
            _ if matches!(name, "NormalizedProduct" | "LogOfSum") => ONE_VECTOR_TIER,
            Powers if is_gradient => ONE_VECTOR_TIER,
            Powers => WIDE,
            _ if is_gradient && work == "f32" => WIDE,
            Arithmetic | Division => ALL,
            Scaled if work == "f64" => ONE_VECTOR_TIER,
            Scaled => WIDE,
            Rectified if working(work) != work => WIDE,
            Quantized | Dequantized if work == "f64" => SCALAR,
            Quantized | Dequantized if bits(from).min(bits(to)) > 8 => ONE_VECTOR_TIER,
            _ if work == "f32" || (dtypes == Moved && bits(work) == 32) => ALL,
            _ => ONE_VECTOR_TIER,
        };
        let [o, a, b, c] =
            [output, inputs[0], inputs[1.min(arity - 1)], inputs[arity - 1]].map(stored);
        let map_from = |a, formula: &str, tiers| {
            variant(
                String::new(),
                "loops::formula::map",
                tiers,
                &[],
                &[formula, lanes, o, a, b, c, "SIDES"],
            )
        };
        let map = |formula: &str, tiers| map_from(a, formula, tiers);
        let scales = matches!(name, "Sub" | "Mul" | "Div" | "Affine" | "ScaledDifference");
        let of_bytes = (scales && work == "f32").then(|| Map {
            variant: map_from("u8", &formula, WIDE),
            inputs: [&["u8"], &inputs[1..]].concat(),
            for_one_divisor: None,
            summed: None,
            of_bytes: None,
            output,
            lanes,
        });
        let for_one_divisor = match dtypes {
            Division if is_integer => Some(variant(
                String::new(),
                "program::inverse::divide_by_inverse",
                VECTORS,
                &[],
                &[work, unsigned(work)],
            )),
            // Narrower vectors are divided about as fast as the rest is done.
            Quantized if tiers == ALL => {
                Some(map(&format!("formulas::QuantizeByInverse<{output}>"), &["Avx512"]))
            }
            _ => None,
        };
        let is_summed = matches!(
            name,
            "Mul" | "MatchedShare" | "Deviation" | "SquaredDeviation" | "NormalizedProduct"
        ) && matches!(work, "f32" | "f64");
        Map {
            variant: map(&formula, tiers),
            for_one_divisor,
            of_bytes: of_bytes.map(Box::new),
            summed: is_summed.then(|| fold("Sum", &formula, vec![work; arity], ("Add", "-0.0"))),
            output,
            inputs,
            lanes,
        }
    }
}

/// The kernel of a fold.
pub struct Fold {
    pub inputs: Vec<&'static str>,
    pub along: Variant,
    pub across: Variant,
    /// The formula that makes one total of two, and their dtype.
    pub combine: (&'static str, &'static str),
    pub identity: &'static str,
}

fn fold_variants(module: [&'static str; 2], dtype: &str, arguments: &[&str]) -> [Variant; 2] {
    let tiers = match dtype {
        // Only gradients use it.
        "f32" if arguments[1].contains("NormalizedProduct") => WIDE,
        "f32" => ALL,
        _ => ONE_VECTOR_TIER,
    };
    module.map(|body| variant(String::new(), body, tiers, &[], arguments))
}

fn fold(
    kind: &str,
    terms: &str,
    inputs: Vec<&'static str>,
    (combine, identity): (&'static str, &'static str),
) -> Fold {
    let [along, across] = fold_variants(
        ["program::fold::along", "program::fold::across"],
        working(inputs[0]),
        &[&format!("fold::{kind}"), terms, working(inputs[0]), inputs[0]],
    );
    Fold { combine: (combine, working(inputs[0])), inputs, along, across, identity }
}

/// The lanes that fold a dtype.
fn folded(dtype: &'static str) -> &'static str {
    if FLOATS.contains(&dtype) { working(dtype) } else { unsigned(dtype) }
}

/// A lookup of folds: its name, the feature that it needs, and its kernel for each dtype.
pub type Folds = (&'static str, Option<&'static str>, Vec<(&'static str, Fold)>);

pub fn folds() -> Vec<Folds> {
    let all = [FLOATS, INTEGERS, &["bool"]].concat();
    let each = |dtypes: &[&'static str], kernel: &dyn Fn(&'static str) -> Fold| {
        dtypes.iter().map(|&dtype| (dtype, kernel(folded(dtype)))).collect()
    };
    let sum = |lanes| fold("Sum", "Identity", vec![lanes], ("Add", "-0.0"));
    let squares = |dtype| {
        fold("Sum", &format!("formulas::Square<{}>", working(dtype)), vec![dtype], ("Add", "-0.0"))
    };
    // For an unsigned integer, that is 0.
    let least = |lanes| if FLOATS.contains(&lanes) { "f64::NEG_INFINITY" } else { "0.0" };
    let greatest = |lanes| {
        fold(
            "Max",
            &format!("formulas::Flipped<{lanes}>"),
            vec![lanes; 2],
            ("Maximum", least(lanes)),
        )
    };
    let greatest_number =
        |lanes| fold("MaxOfNumbers", "Identity", vec![lanes], ("Maximum", least(lanes)));
    let first_match = |lanes| {
        let [along, across] = fold_variants(
            ["program::search::along", "program::search::across"],
            lanes,
            &[lanes, unsigned(lanes)],
        );
        Fold {
            inputs: vec![lanes; 2],
            along,
            across,
            combine: ("Minimum", "i64"),
            identity: "f64::INFINITY",
        }
    };
    let keyed = |body, tiers| variant(String::new(), body, tiers, &[], &[]);
    let least_key = Fold {
        inputs: vec!["f32"; 2],
        along: keyed("program::search::keys_along", WIDE),
        across: keyed("program::search::keys_across", SCALAR),
        combine: ("Minimum", "i64"),
        identity: "f64::INFINITY",
    };
    vec![
        ("least_key", Some("reduce"), vec![("f32", least_key)]),
        ("sum", None, FLOATS.iter().map(|&dtype| (dtype, sum(dtype))).collect()),
        (
            "sum_of_squares",
            Some("normalize"),
            FLOATS.iter().map(|&dtype| (dtype, squares(dtype))).collect(),
        ),
        ("wrapping_sum", Some("reduce"), each(INTEGERS, &sum)),
        ("greatest", Some("reduce"), each(&all, &greatest)),
        ("first_match", Some("reduce"), each(&all, &first_match)),
        ("greatest_number", Some("normalize"), each(FLOATS, &greatest_number)),
    ]
}

/// The formulas that only the programs of other operators use.
pub fn steps() -> Vec<Formula> {
    let mut formulas = Vec::new();
    macro_rules! step {
        ($(#[$doc:meta])* $name:ident($($input:ident),+ $(; $($scalar:ident),+)?) for $dtypes:ident $($rest:tt)+) => {
            formulas.push(Formula { name: stringify!($name), arity: [$(stringify!($input),)+ $($(stringify!($scalar)),+)?].len(), dtypes: $dtypes, is_gradient: false, mirror: None });
        };
    }
    for_each_step!(step);
    formulas
}

/// By feature: the formulas that its operators use, and on which dtypes.
pub fn needs() -> Vec<(&'static str, &'static [&'static str], &'static [&'static str])> {
    const NORMALIZING: &[&str] = &[
        "ExpBelow",
        "ExpStrictlyBelow",
        "MatchedShare",
        "LogOfSum",
        "LessBoth",
        "ScaledDifference",
        "Exp",
        "Deviation",
        "SquaredDeviation",
        "MeanHigh",
        "MeanLow",
        "InverseRoot",
        "Normalized",
        "Affine",
        "NormalizedAffine",
        "ShiftedAffine",
        "LessProduct",
        "Product",
        "NormalizedProduct",
        "NormGradient",
    ];
    vec![
        ("reduce", &["Flipped"], &["f32", "f64", "u8", "u16", "u32", "u64"]),
        ("reduce", &["MatchedShare", "RoundedQuotient"], &["f32", "f64"]),
        ("reduce", &["HighHalf"], &["i64", "u64"]),
        ("reduce", &["WideMean", "LowHalf"], &["i64"]),
        (
            "elementwise",
            &["RectifiedSum", "RectifiedAffine", "SumOfProducts", "LessQuotient"],
            &["f32"],
        ),
        ("normalize", NORMALIZING, &["f32", "f64"]),
        ("normalize", &["Product"], &["f16", "bf16"]),
    ]
}
