//! What a scheduler needs: producer/consumer accounting, and chains that run in cache.

mod accounting;
mod chain;

pub use accounting::Accounting;
pub use chain::{Chain, Step};
