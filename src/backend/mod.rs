//! Pluggable backends: a [`Kernel`] computes a planned operator, and a [`Registry`] finds one.
//!
//! ```
//! use oplane::backend::{Call, Kernel, Key, Registry};
//! use oplane::{Cast, Context, DType, Result, Spec};
//!
//! struct Widen;
//!
//! impl Kernel for Widen {
//!     fn run(&self, call: &mut Call<'_>) -> Result<()> {
//!         let x = call.input(0)?.typed::<u16>()?;
//!         let mut y = call.output(0)?;
//!         (0..x.shape()[0]).try_for_each(|i| y.set([i], u64::from(x.get([i])?)))
//!     }
//! }
//!
//! let mut registry = Registry::new();
//! let key = Key::new::<Cast>().dtypes(DType::U16, DType::U64).rank(1);
//! registry.register("mine", key, |_op, _request| Ok(Widen));
//! let context = Context::builder().registry(registry).backend("mine").build();
//! let (x, y) = (Spec::new(DType::U16, [4])?, Spec::new(DType::U64, [4])?);
//! assert_eq!(context.plan(&Cast, &[x], &[y])?.backend(), "mine");
//! # Ok::<(), oplane::Error>(())
//! ```

mod kernel;
mod key;
mod registry;

pub use crate::work::Call;
pub use kernel::{Kernel, Request};
pub use key::Key;
pub use registry::{Entry, Registry};

pub(crate) use key::Pattern;
pub(crate) use registry::{Miss, Pair, missing_pair};

/// The name of the built-in backend, which runs the SIMD kernels.
pub const CPU: &str = "cpu";

/// The name of the scalar backend that states each operator as plainly as it can be. It is slow,
/// and is there to test other backends against.
pub const REFERENCE: &str = "reference";
