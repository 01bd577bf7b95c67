//! Graphs: several operators as one plan.
//!
//! Each pass takes time in proportion to the number of steps.
//!
//! | File | Step |
//! |---|---|
//! | [`builder`], [`value`], [`formula`], [`chain`] | Record each step as a [`node`], which reads and writes views of tensors. |
//! | [`draft`] | Drops what no output needs, and asks the plug-in backends. |
//! | [`rewrite`] | Moves views towards the inputs, and has results written where they would be copied to. |
//! | [`group`] | Makes one program of neighbouring steps. |
//! | [`unit`], [`paths`] | Plans each program or lone step, and finds those that run together in [`tiles`]. |
//! | [`scratch`] | Gives each intermediate that is left its place. |
//! | [`planner`] | Fits that to the cap. |
//! | [`kernel`] | Runs each stage, [`whole`] or in tiles, on the run's [`memory`]. |

mod builder;
mod chain;
mod draft;
mod formula;
mod group;
mod kernel;
mod memory;
mod node;
mod paths;
mod planner;
mod rewrite;
mod scratch;
mod tiles;
mod unit;
mod value;
mod whole;

pub use builder::{Graph, MAX_STEPS};
pub use chain::{Chain, Step};
pub use formula::IntoValue;
pub use value::Value;
