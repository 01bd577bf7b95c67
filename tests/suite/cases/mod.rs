//! Generated calls of every operator, and the checks on their results.
//!
//! The property tests, the fuzz targets and the cross-target program all compile this module, so it
//! uses only `oplane` and `std`, and one string of bytes gives the same case on every target.

mod buffer;
mod case;
mod chain;
mod chain_check;
mod choices;
mod compare;
mod erased;
mod executors;
mod extremes;
mod graph;
mod graph_check;
mod layout;
mod problem;
mod rows;
mod shapes;
mod tolerance;
mod values;

pub use buffer::{Allocate, Buffer};
pub use case::{Case, Mode, Variant};
pub use chain::ChainCase;
pub use choices::{Choices, Random};
pub use compare::Verdict;
pub use erased::{Plannable, tile};
pub use executors::{Reversed, Threads};
pub use extremes::{check_extreme_chain, check_extreme_operator, check_extreme_view};
pub use graph::GraphCase;
#[allow(unused_imports, reason = "only the benchmark uses it")]
pub use graph_check::OneByOne;
pub use layout::Layout;
pub use problem::Problem;
