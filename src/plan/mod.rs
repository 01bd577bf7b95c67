//! Contexts, plans, their accounting, and the one-call functions.

mod accounting;
pub(crate) mod calls;
mod context;
mod options;
mod planned;
#[cfg(feature = "rayon")]
mod rayon;

pub use accounting::Accounting;
pub use context::{Context, ContextBuilder};
pub use options::RunOptions;
pub use planned::Plan;
#[cfg(feature = "rayon")]
pub use rayon::RayonExecutor;

pub(crate) use planned::{PlanParts, Subject};
