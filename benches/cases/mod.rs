//! Benchmark cases: what a line of a workload file says, and the buffers that it runs on.
#![allow(dead_code, reason = "each benchmark uses a part")]

mod buffer;
mod case;
mod operator;
mod workload;

pub use buffer::Buffer;
pub use case::Case;
pub use operator::elementwise;
pub use workload::Workload;

/// Any failure ends the benchmark with its message.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The headline cases: the five main operators and three of their backward passes.
pub const MAIN: &str = include_str!("../workloads.jsonl");

/// The other operators and backward passes, at their siblings' shapes.
pub const MORE: &str = include_str!("../workloads-more.jsonl");

/// Max pooling, indices, narrow types, and long windows beside short ones.
pub const POOLING: &str = include_str!("../workloads-pooling.jsonl");

/// The cases of `workloads-rows.jsonl`, after one for each pass of each elementwise operator that the other files lack.
pub fn others() -> Result<Vec<Case>> {
    use oplane::{Forward, Role};
    let mut cases = Vec::new();
    for (name, op) in elementwise() {
        let signature = op.signature();
        if matches!(name, "add" | "sub" | "mul" | "div")
            || signature.inputs().contains(&Role::Parameter)
        {
            continue;
        }
        let case = Case {
            name: "plain".into(),
            op: name.into(),
            dtype: if name.starts_with("logical") { "bool" } else { "f32" }.into(),
            out_dtype: (signature.outputs() == [Role::Condition]).then(|| "bool".into()),
            shapes: vec![vec![256, 1024]; signature.inputs().len()],
            ..Case::default()
        };
        cases.extend(
            signature.saved().map(|_| Case { op: format!("{name}_backward"), ..case.clone() }),
        );
        cases.push(case);
    }
    Ok([cases, parse(include_str!("../workloads-rows.jsonl"))?].concat())
}

/// The cases of a workload file, one per line.
pub fn parse(lines: &str) -> Result<Vec<Case>> {
    Ok(serde_json::Deserializer::from_str(lines).into_iter().collect::<serde_json::Result<_>>()?)
}
