//! Dtypes, shapes and the memory that they describe.

mod dtype;
#[cfg(feature = "ndarray")]
mod ndarray;
mod overlap;
mod owned;
mod region;
mod scalar;
mod spec;
mod view;

pub use crate::kernels::DType;
pub use dtype::{Dynamic, Element};
pub use overlap::check_disjoint;
pub use owned::Tensor;
pub use region::Region;
pub use scalar::Scalar;
pub use spec::{MAX_RANK, Spec};
pub use view::{IntoOutput, IntoView, Output, View, ViewBase, ViewMut, access};

pub(crate) use spec::{Count, Dims, Specs, check_rank, for_each_index, per_axis, try_dims};
pub(crate) use spec::{resolve_axis, resolve_permutation};
pub(crate) use view::RawView;
