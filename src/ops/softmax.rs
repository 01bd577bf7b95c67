//! Softmax and its logarithm.

use super::axes::AxisSet;
use super::operator::{EachField, EachShape, forward_operator};
use super::{Rules, Saved, Signature};
use crate::error::Result;
use crate::tensor::{Region, Specs, resolve_axis};

macro_rules! softmax {
    ($(#[$doc:meta])* $op:ident) => {
        $(#[$doc])*
        ///
        /// A row with a NaN or with inf, or with only -inf, gives NaN. It runs in place. The backward pass is given the
        /// gradient and the forward output.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub struct $op {
            axis: isize,
        }

        impl $op {
            /// Along this axis.
            pub fn new(axis: isize) -> Self {
                Self { axis }
            }

            /// The axis, in an input of this rank.
            ///
            /// # Errors
            /// If it is out of range.
            pub fn axis(&self, rank: usize) -> Result<usize> {
                resolve_axis(self.axis, rank)
            }
        }

        forward_operator!($op, Signature::linear(stringify!($op)).in_place().gradient(Saved::Outputs));

        impl Rules for $op {
            fn infer(&self, inputs: Specs<'_>, each: EachShape<'_>) -> Result<()> {
                let [input] = inputs.exactly("input")?;
                self.axis(input.rank()).and_then(|_| each(input.shape()))
            }

            fn fields(&self, inputs: Specs<'_>, _: usize, region: &Region, each: EachField<'_>) -> Result<()> {
                let shape = inputs.get(0).shape();
                self.axis(shape.len()).map(|axis| AxisSet(1 << axis).widen(shape, region, each))
            }

            fn uncut_axes(&self) -> Option<u64> {
                None
            }
        }
    };
}

softmax! {
    /// `exp(x) / sum(exp(x))` along an axis, which never overflows.
    ///
    /// ```
    /// use oplane::{Softmax, Tensor, View};
    ///
    /// let x = View::new(&[1e4f32, f32::NEG_INFINITY, 1e4], [3])?;
    /// let y: Tensor<f32> = oplane::softmax(x, &Softmax::new(-1))?;
    /// assert_eq!(y.as_slice(), [0.5, 0.0, 0.5]);
    /// # Ok::<(), oplane::Error>(())
    /// ```
    Softmax
}

softmax! {
    /// `x - log(sum(exp(x)))` along an axis, which never overflows.
    LogSoftmax
}
