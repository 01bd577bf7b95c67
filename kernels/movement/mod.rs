//! The engine that moves elements: copies, conversions, transposes, joins, pads and gathers.
//!
//! Loops that only move bytes serve every dtype of a width.

mod assemble;
mod chunks;
pub(super) mod convert;
mod copy;
mod entries;
mod gather;
mod join;
mod pad;
mod shuffle;
mod transpose;

pub use chunks::Chunks;
pub use convert::{converts, next_dtype};
pub(super) use copy::BlockCopy;
pub use copy::{copy, kernel_name};
pub use gather::{Gathering, WildIndex};
pub use join::{Flow, Join};
pub use pad::Padding;
