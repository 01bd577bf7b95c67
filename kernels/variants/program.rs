//! The program engine's variants, most of which follow from the table of elementwise operators.

use super::*;

/// A row of the table says which dtypes it has, and so how they are held in lanes, with one of these.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dtypes {
    /// Numbers, whose sign makes no difference. Half floats have kernels of their own.
    Arithmetic,
    Division,
    Floats,
}

use Dtypes::*;

impl Dtypes {
    pub fn pairs(self) -> Vec<Pair> {
        match self {
            Arithmetic | Division => numbers(),
            Floats => [&same(FLOATS), FLOAT_CONVERSIONS].concat(),
        }
    }
}

/// A vector formula, by the name of its type in `formulas`.
#[derive(Clone, Copy)]
pub struct Formula {
    pub name: &'static str,
    pub arity: usize,
    pub dtypes: Dtypes,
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
            };
            let gradients: &[(_, &[&str], &str)] =
                &[$($((stringify!($formula), &[$($(stringify!($argument)),+)?], stringify!($($gradient)?))),+)?];
            let defined = gradients.iter().filter(|(.., body)| !body.is_empty());
            rows.push(Elementwise {
                formula,
                uses: gradients.iter().map(|gradient| gradient.0).collect(),
                defines: defined.map(|&(name, arguments, _)| Formula { name, arity: arguments.len(), dtypes: Floats }).collect(),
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
        let Self { name, arity, dtypes } = self;
        let is_native = from == to && matches!(dtypes, Arithmetic | Division);
        let work = if is_native || from == "f64" { from } else { working(to) };
        let is_integer = INTEGERS.contains(&work);
        let (element, lanes) = match dtypes {
            _ if work == "bf16" => ("u16", "u16"),
            Arithmetic if is_integer => (unsigned(work), unsigned(work)),
            Division if is_integer && bits(work) <= 16 => (work, "f32"),
            _ => (work, working(work)),
        };
        let formula = match work {
            "bf16" => format!("formulas::OnBf16<formulas::{name}<f32>>"),
            _ => format!("formulas::{name}<{element}>"),
        };
        let tiers = match dtypes {
            // No tier can divide 64-bit integers.
            Division if is_integer && bits(work) == 64 => SCALAR,
            Arithmetic | Division => ALL,
            _ if work == "f32" => ALL,
            _ => UP_TO_AVX2,
        };
        let by_inverse = || {
            variant(
                String::new(),
                "program::inverse::divide_by_inverse",
                VECTORS,
                &[],
                &[work, unsigned(work)],
            )
        };
        Map {
            output: work,
            inputs: vec![work; arity],
            lanes,
            variant: variant(
                String::new(),
                "loops::formula::map",
                tiers,
                &[],
                &[&formula, lanes, element, element, element, element, "5"],
            ),
            for_one_divisor: (dtypes == Division && is_integer).then(by_inverse),
            summed: (name == "Mul" && matches!(work, "f32" | "f64"))
                .then(|| sum(&formula, arity, work)),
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

fn sum(terms: &str, arity: usize, dtype: &'static str) -> Fold {
    let tiers = if dtype == "f32" { ALL } else { UP_TO_AVX2 };
    let [along, across] = ["program::fold::along", "program::fold::across"]
        .map(|body| variant(String::new(), body, tiers, &[], &["fold::Sum", terms, dtype]));
    Fold { inputs: vec![dtype; arity], along, across, combine: ("Add", dtype), identity: "-0.0" }
}

/// The name of each lookup, and the kernel for each dtype that it has.
pub fn folds() -> Vec<(&'static str, Vec<(&'static str, Fold)>)> {
    vec![("sum", FLOATS.iter().map(|&dtype| (dtype, sum("Identity", 1, working(dtype)))).collect())]
}
