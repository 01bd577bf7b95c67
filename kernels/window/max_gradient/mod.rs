//! A maximum's gradient: by [selection](disjoint) where the windows allow it, and else by a [scatter].

mod adder;
mod disjoint;
mod saved;
pub mod scatter;
mod slabs;
mod sparse;

pub use saved::StrayIndex;
