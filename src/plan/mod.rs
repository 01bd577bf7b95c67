//! Contexts, plans and the one-call functions.

pub(crate) mod calls;
mod context;
mod options;
mod planned;
#[cfg(feature = "rayon")]
mod rayon;

pub use context::{Context, ContextBuilder};
pub use options::RunOptions;
pub use planned::Plan;
#[cfg(feature = "rayon")]
pub use rayon::RayonExecutor;

pub(crate) use planned::PlanParts;
