//! Benchmark cases: what a line of a workload file says, and the buffers that it runs on.
#![allow(dead_code, reason = "each benchmark uses a part")]

mod buffer;
mod case;
mod operator;
mod workload;

pub use buffer::Buffer;
pub use case::Case;
pub use workload::Workload;

/// Any failure ends the benchmark with its message.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The headline cases: the five main operators and three of their backward passes.
pub const MAIN: &str = include_str!("../workloads.jsonl");

/// The other operators and backward passes, at their siblings' shapes.
pub const MORE: &str = include_str!("../workloads-more.jsonl");

/// Max pooling, indices, narrow types, and long windows beside short ones.
pub const POOLING: &str = include_str!("../workloads-pooling.jsonl");

/// The cases of a workload file, one per line.
pub fn parse(lines: &str) -> Result<Vec<Case>> {
    Ok(serde_json::Deserializer::from_str(lines).into_iter().collect::<serde_json::Result<_>>()?)
}
