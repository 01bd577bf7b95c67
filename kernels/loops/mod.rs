//! What the engines share: nests of loops and their blocks, stack memory, caches and threads.

mod arena;
mod blocks;
mod caches;
mod call;
pub(super) mod fold;
pub(super) mod formula;
mod grid;
mod machine;
mod nest;
pub mod runs;
#[cfg(feature = "rayon")]
mod shared_work;
mod strided;

pub(super) use arena::{Arena, BLOCK_BYTES, Buffer, Demand, Kept, with_stack};
pub(super) use blocks::{Lookahead, RowLayout, TINY, even_part, inner_extents, starts, subsets};
pub use caches::cached_bytes;
pub(super) use caches::{cache_bytes, prefetches_stores, rows_side_by_side};
pub(super) use call::{Entry, lengthen_rows, tier_for};
pub use call::{KernelCall, KernelLoop, Prepared};
pub use formula::SIDES;
pub(super) use grid::{Grid, Row, write_row};
pub use machine::Machine;
pub(super) use machine::{LEAST_ALIGNED_BYTES, LEAST_RUN_BYTES, Stores};
pub(super) use nest::for_each;
pub use nest::{Axis, Nest, PerAxis};
#[cfg(feature = "rayon")]
pub use shared_work::{SharedWork, wait_until};
pub(super) use strided::{Boxes, in_order, inner_box, volume};
pub use strided::{Ranges, Strided};
