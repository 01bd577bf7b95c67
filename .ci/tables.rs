//! Writes the table of elementwise operators into the files that no macro can reach.

#[macro_use]
#[path = "../kernels/elementwise.rs"]
mod elementwise;

use std::{env, fs, process::ExitCode};

struct Row {
    op: &'static str,
    name: &'static str,
    /// The first paragraph of its documentation.
    summary: String,
    operands: Vec<&'static str>,
    attributes: Vec<(&'static str, &'static str)>,
    dtypes: &'static str,
    gradients: usize,
}

fn rows() -> Vec<Row> {
    let mut rows = Vec::new();
    macro_rules! row {
        ($(#[doc = $doc:literal])* $op:ident as $name:ident($($operand:ident: $role:ident),+ $(; $attribute:ident = $default:literal)*)
            -> $result:ident { for $dtypes:ident $($formula:tt)+ } $({ $($gradients:tt)+ })?
        ) => {
            rows.push(Row {
                op: stringify!($op),
                name: stringify!($name).trim_start_matches("r#"),
                summary: [$($doc),*].split(|line| line.is_empty()).next().unwrap().concat().trim().into(),
                operands: vec![$(stringify!($operand)),+],
                attributes: vec![$((stringify!($attribute), stringify!($default))),*],
                dtypes: stringify!($dtypes),
                gradients: stringify!($($($gradients)+)?).matches(';').count(),
            });
        };
    }
    for_each_elementwise!(row);
    rows
}

fn header(row: &Row) -> String {
    let Row { op, name, summary, .. } = row;
    let attributes: String =
        row.attributes.iter().map(|(name, _)| format!("double {name}, ")).collect();
    format!(
        "// Makes {op}({}), with NumPy's broadcasting.\n// {summary}\nOplaneStatus oplane_op_{name}({attributes}struct OplaneOp **result);\n\n",
        row.operands.join(", ")
    )
}

/// `by_hand` is the rest of the file, whose own functions are left alone.
fn stubs(row: &Row, by_hand: &str) -> String {
    let operands = row.operands.iter().map(|operand| format!("{operand}: _Operand"));
    let attributes =
        row.attributes.iter().map(|(name, default)| format!("{name}: float = {default}"));
    let parameters: String =
        operands.chain(attributes).map(|parameter| format!("    {parameter},\n")).collect();
    let function = |name: &str, first: &str, result: &str, last: &str| {
        let is_builtin = matches!(name, "abs" | "pow" | "round");
        let listed =
            if is_builtin { String::new() } else { format!("\n__all__ += [\"{name}\"]\n\n") };
        format!(
            "def {name}(\n{first}{parameters}    *,\n    out: {result} | None = None,\n    {last},\n) -> {result}: ...\n{listed}"
        )
    };
    if by_hand.contains(&format!("def {}(", row.name)) {
        return String::new();
    }
    let mut text =
        function(row.name, "", "_Out", "dtype: _DType | None = None,\n    order: _Order = ...");
    if let Some(result) = ["_Out", "_Pair", "_Gradients"].get(row.gradients.wrapping_sub(1)) {
        text += &function(
            &format!("{}_backward", row.name),
            "    grad: _Tensor,\n",
            result,
            "accumulate: bool = False",
        );
    }
    text
}

fn manual(row: &Row) -> String {
    let attributes = row.attributes.iter().map(|(name, default)| format!("{name}={default}"));
    let parameters: Vec<_> =
        row.operands.iter().map(|&operand| operand.into()).chain(attributes).collect();
    let dtypes = match row.dtypes {
        "Arithmetic" | "Division" | "Signless" | "Ordered" | "Rectified" | "Powers" => "numbers",
        "Floats" | "Functions" => "floats",
        "Compared" => "numbers, to bool",
        "Logical" => "bool",
        "Moved" => "any, after a bool",
        "Quantized" => "floats, to 8- and 16-bit integers",
        "Dequantized" => "those and i32, to floats",
        other => panic!("the manual has no word for {other}"),
    };
    let (Row { op, name, summary, .. }, gradient) =
        (row, if row.gradients > 0 { "yes" } else { "" });
    format!(
        "| `{op}` | `{name}({})` | {} | {dtypes} | {gradient} |\n",
        parameters.join(", "),
        summary.replace('|', "\\|")
    )
}

/// The file with `table` between the marks, which are put before `anchor` if it has none.
fn spliced(
    text: &str,
    [open, close]: [&str; 2],
    anchor: &str,
    table: impl Fn(&str) -> String,
) -> String {
    let begin = format!("{open} From the table of elementwise operators, by .ci/tables.{close}\n");
    let end = format!("{open} End of the table.{close}\n");
    let (before, after) = match text.split_once(&begin) {
        Some((before, rest)) => (before, rest.split_once(&end).expect("the table ends").1.into()),
        None => {
            let (before, after) = text.split_at(text.find(anchor).expect("the table has a place"));
            (before, format!("\n{after}"))
        }
    };
    format!("{before}{begin}\n{}{end}{after}", table(&format!("{before}{after}")))
}

fn main() -> ExitCode {
    let (rows, refreshes) = (rows(), env::args().nth(1).is_some_and(|flag| flag == "--refresh"));
    let each = |text: &dyn Fn(&Row) -> String| rows.iter().map(text).collect::<String>();
    let mut outcome = ExitCode::SUCCESS;
    let mut update = |path: &str, marks, anchor, table: &dyn Fn(&str) -> String| {
        let old = fs::read_to_string(path).expect(path);
        let new = spliced(&old, marks, anchor, table);
        if refreshes {
            fs::write(path, new).expect(path);
        } else if new != old {
            eprintln!("{path} is stale: run '.ci/tables --refresh'");
            outcome = ExitCode::FAILURE;
        }
    };
    update("bindings/c/include/oplane.h", ["//", ""], "// Frees an operator.", &|_| each(&header));
    update("bindings/python/python/oplane/_native.pyi", ["#", ""], "def tier(", &|by_hand| {
        each(&|row| stubs(row, by_hand))
    });
    update("docs/operators.md", ["<!--", " -->"], "## Calling one", &|_| {
        format!(
            "| Operator | Function | Computes | Dtypes | Gradient |\n|---|---|---|---|---|\n{}\n",
            each(&manual)
        )
    });
    outcome
}
