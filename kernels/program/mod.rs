//! The engine that computes: short programs of vector loops, run on one block at a time while it is in L1.
//!
//! | File | Step |
//! |---|---|
//! | [`instructions`] | A [`Program`] says what is computed, with no shapes. |
//! | [`merge`] | Makes one instruction of two, in a fused program. |
//! | [`layout`] | Orders the axes so that the lanes run along a long one. |
//! | [`places`] | Says where each value lives: in a tensor, or in a buffer. |
//! | [`schedule`] | Chooses the blocks, and lays the buffers out. |
//! | [`ahead`] | Has kernels with time to spare ask for the next block. |
//! | [`binding`] | Binds each instruction to a kernel, for one shape of block. |
//! | [`interpreter`] | Runs those kernels on every block, and adds up the blocks' folds in a tree. |
//!
//! Some of the axes may be *folded*. The elements that differ only on those are a *row*, of which a fold makes
//! one value. Shapes and strides alone fix the blocks and the tree, so neither tiers nor threads change a bit.

#[macro_use]
mod step_table;

mod accumulate;
mod ahead;
mod binding;
mod entries;
mod fold;
pub mod formulas;
mod gather_gradient;
mod instructions;
mod interpreter;
mod inverse;
mod layout;
mod map;
mod merge;
mod pad_gradient;
mod places;
mod schedule;
mod search;

pub use accumulate::{add, copy_or_add, needs_program};
use fold::FoldKernel;
pub use gather_gradient::gather_gradient_bytes;
pub use instructions::{MAX_INSTRUCTIONS, OPERANDS, Program, Value};
pub use map::{Lookup, MapKernel, sides};
pub use schedule::Schedule;
