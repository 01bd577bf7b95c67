//! SIMD tensor kernels that a runtime links as its CPU backend, forward and backward. The instruction set is chosen at
//! run time, with no compiler flags.
//!
//! | Kind | Operators |
//! |---|---|
//! | moves | [`Pad`], [`Concat`], [`Split`], [`Transpose`], [`Cast`] |
//! | pooling | [`AvgPool`], [`MaxPool`], [`AdaptiveAvgPool`], [`AdaptiveMaxPool`] |
//! | [elementwise](#elementwise-operators) | [`Add`], [`Mul`], [`Relu`], [`Gelu`], [`Less`], [`Where`], [`Quantize`] and more |
//! | reductions | [`ReduceSum`], [`ReduceMean`], [`ReduceMax`], [`ReduceMin`], [`ArgMax`], [`ArgMin`] |
//! | normalising | [`Softmax`], [`LogSoftmax`], [`LayerNorm`], [`RmsNorm`], [`GroupNorm`] |
//! | sampling | [`Gather`], [`Resize`] |
//!
//! There are three levels, each built on the next.
//!
//! **One call.** Every operator has a typed function, and an `_into` form that writes to the
//! caller's memory and allocates nothing but the [scratch memory](Plan::scratch_bytes) that a few need.
//!
//! ```
//! use oplane::{Tensor, View};
//!
//! let pixels = vec![128u8; 224 * 224 * 3];
//! let image = View::new(&pixels, [1, 224, 224, 3])?;
//! let planes: Tensor<f32> = oplane::transpose(image, [0, 3, 1, 2])?;
//! assert_eq!(planes.shape(), [1, 3, 224, 224]);
//! # Ok::<(), oplane::Error>(())
//! ```
//!
//! **Plans.** A [`Context`] validates a call once and makes a [`Plan`], in which dtypes are run-time
//! values. [`Backward`] and [`Tile`] wrap any operator, and a [`Graph`] fuses several into one plan.
//!
//! ```
//! use oplane::{AvgPool, Context, Tensor};
//!
//! let x = Tensor::<f32>::zeros([1, 8, 32, 32])?;
//! let mut y = Tensor::<f32>::zeros([1, 8, 16, 16])?;
//! let op = AvgPool::new([3, 3]).strides([2, 2]).pads([(1, 1), (1, 1)]);
//! let plan = Context::new().plan(&op, &[x.spec()], &[y.spec()])?;
//! plan.run(&[x.view().into()], &mut [y.view_mut().into()])?;
//! println!("{plan}");
//! # Ok::<(), oplane::Error>(())
//! ```
//!
//! **Backends.** Other crates bring kernels of their own through [`backend`], and operators through
//! [`Custom`].
//!
//! # Elementwise operators
//!
//! Their inputs broadcast against each other by NumPy's rules, and integers wrap in the output's dtype.
//! The output may be written [in place](RunOptions::in_place) over an input that has its spec. The
//! backward pass reads the forward inputs, and sums each gradient over the axes on which its operand was
//! broadcast. Planning fails if two lengths on an axis differ and neither is 1.
//!
//! # Dtype pairs
//!
//! An operator's [data](Role::Data) inputs share one dtype, and its output may have another. With a float output, work
//! is done in `f64` if either side is `f64` and otherwise in `f32`, then rounded once.
//!
#![doc = include_str!(concat!(env!("OUT_DIR"), "/dtypes.md"))]
//!
//! # Features
//!
//! | Feature | Default | Effect |
//! |---|---|---|
//! | `std` | yes | reads `OPLANE_TIER`; without it the crate is `no_std` with `alloc` |
//! | `integers`, `half`, `double` | yes | kernels for integers, for f16 and bf16, and for f64 |
//! | `elementwise` | yes | kernels for the elementwise operators other than Add, Sub, Mul and Div |
//! | `reduce`, `normalize`, `sample` | yes | kernels for the reductions, for softmax and the norms, and for Gather and Resize |
//! | `rayon` | no | `RayonExecutor` |
//! | `ndarray` | no | zero-copy conversions of views to and from `ndarray` |

#![no_std]

extern crate alloc;
#[cfg(feature = "std")]
extern crate std;

#[macro_use]
#[path = "../kernels/mod.rs"]
mod kernels;

pub mod backend;
mod cpu;
mod error;
mod graph;
mod memory;
mod ops;
mod plan;
mod reference;
mod tensor;
mod work;

pub use error::{Error, Result};
pub use graph::{Chain, Graph, IntoValue, MAX_STEPS, Step, Value};
pub use half::{bf16, f16};
pub use kernels::simd::Tier;
pub use ops::elementwise::*;
pub use ops::{
    AdaptiveAvgPool, AdaptiveMaxPool, AdaptivePool, AnyOperator, ArgMax, ArgMin, AutoPad, AvgPool,
    Backward, Cast, Concat, Coordinates, Custom, Forward, Gather, GroupNorm, IndexOrder,
    Interpolation, LayerNorm, LogSoftmax, MAX_DILATION, Max, MaxPool, Mean, Nearest, Operand,
    Operator, Pad, PadMode, Pass, Pool, ReduceMax, ReduceMean, ReduceMin, ReduceSum, Resize,
    RmsNorm, Role, Rounding, Saved, Signature, Softmax, Split, Tile, Transpose, Window,
};
#[cfg(feature = "rayon")]
pub use plan::RayonExecutor;
pub use plan::calls::*;
pub use plan::{Accounting, Context, ContextBuilder, Plan, RunOptions};
pub use tensor::{
    DType, Dynamic, Element, IntoOutput, IntoView, MAX_RANK, Output, Region, Scalar, Spec, Tensor,
    View, ViewBase, ViewMut, access, check_disjoint,
};
pub use work::Executor;

/// Runs the manual's snippets as doctests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[doc = include_str!("../docs/backends.md")]
    mod backends {}
    #[doc = include_str!("../docs/graphs.md")]
    mod graphs {}
    #[cfg(feature = "ndarray")]
    #[doc = include_str!("../docs/ndarray.md")]
    mod ndarray {}
    #[doc = include_str!("../docs/operators.md")]
    mod operators {}
}
