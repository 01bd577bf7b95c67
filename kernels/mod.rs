//! Loops over pointers, lengths and strides. They know nothing of operators.
//!
//! Each engine has a driver in plain Rust, which shapes the work, and a `vector` module, whose loops
//! are written once against [`simd::Simd`]. `build.rs` compiles those for each type and tier in
//! `variants.rs`, as the functions in [`entries`].
//!
//! In the safety contracts, a nest, a box or a block is *valid* if every element that it names lies in
//! memory that may be read (an input) or written (an output), and two are *apart* if they share no byte.

mod arena;
mod assemble;
mod blocks;
mod caches;
pub mod copy;
pub mod elementwise;
pub mod join;
#[cfg(feature = "rayon")]
pub mod loan;
mod machine;
mod nest;
pub mod pad;
mod ptr;
pub mod reduce;
pub mod runs;
mod shuffle;
pub mod simd;
pub mod strided;
mod transpose;
pub mod window;

pub use arena::Prepared;
use arena::{Arena, BLOCK_BYTES, Buffer, Demand, Kept};
use blocks::Lookahead;
use caches::cache_bytes;
pub use caches::cached_bytes;
use machine::Stores;
pub use machine::{Isa, Level, Machine};
pub use nest::{Axis, Nest, PerAxis};
pub use ptr::Ptr;

/// A vector loop, compiled for one tier that the CPU has. It takes its operands' addresses, the
/// output first, and has the safety contract of the generic function that it comes from.
type Entry<const N: usize, Arguments> = unsafe fn([Ptr; N], &Arguments);

/// For each kernel, a function from a tier and a key to its [`Entry`].
#[allow(clippy::missing_safety_doc, clippy::undocumented_unsafe_blocks, reason = "see `Entry`")]
mod entries {
    #[allow(unused_imports, reason = "a feature may drop every variant that uses them")]
    use half::{bf16, f16};

    use super::copy::vector::Turns;
    use super::elementwise::vector::Grid;
    use super::elementwise::{Op, arithmetic};
    use super::shuffle::vector::Program;
    use super::simd::{self, Ty};
    use super::transpose::vector::Block;
    use super::window::fold::{self, Statistic};
    use super::window::locate::Search;
    use super::window::vector::Loops;
    use super::window::{Axes, Kind, Loop, Variant};
    use super::{Entry, Isa, Level, Ptr};

    include!(concat!(env!("OUT_DIR"), "/entries.rs"));
}
