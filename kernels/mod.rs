//! Loops over pointers, lengths and strides. They know nothing of operators.
//!
//! Each folder imports only from those above it.
//!
//! | Folder | Holds |
//! |---|---|
//! | [`simd`] | typed vectors, and the tiers that they run on |
//! | [`math`] | functions of vectors |
//! | [`loops`] | nests of loops, blocks, stack memory and threads |
//! | [`movement`] | the engine that copies and converts |
//! | [`program`] | the engine that computes: instructions over blocks in L1 |
//! | [`window`] | the engine that folds windows |
//!
//! An engine has a driver in plain Rust, which shapes the work, and vector loops, which are written once
//! against [`simd::Simd`]. `build.rs` compiles those for each type and tier, into the engine's `entries`.
//!
//! In the safety contracts, a nest, a box or a block is *valid* if every element that it names lies in
//! memory that may be read (an input) or written (an output), and two are *apart* if they share no byte.

mod dtype;
#[macro_use]
mod elementwise;
pub mod loops;
mod math;
pub mod movement;
pub mod program;
pub mod simd;
pub mod window;

pub use dtype::DType;
