//! The poolings in one call.

use super::WriteMode::{self, Overwrite};
use super::{forward_one, run, run_new_one, run_unary};
use crate::error::Result;
use crate::ops::{AdaptiveAvgPool, AdaptiveMaxPool, AvgPool, Backward, MaxPool};
use crate::tensor::{Element, IntoOutput, IntoView, Tensor};

/// The four functions of a mean, and the four of a maximum.
macro_rules! pooling_functions {
    ($mean:ident, $max:ident) => {paste::paste! {
        #[doc = "Applies [`" $mean "`], into a new tensor."]
        pub fn [<$mean:snake>]<'x, O: Element>(x: impl IntoView<'x>, op: &$mean) -> Result<Tensor<O>> {
            forward_one(op, &[x.into_view()])
        }

        #[doc = "Applies [`" $mean "`], into `out`."]
        pub fn [<$mean:snake _into>]<'x, 'o>(
            x: impl IntoView<'x>,
            op: &$mean,
            out: impl IntoOutput<'o>,
        ) -> Result<()> {
            run_unary(op, x, out, Overwrite)
        }

        #[doc = "The gradient of [`" $mean "`] for an input of the given shape."]
        pub fn [<$mean:snake _backward>]<'g, T: Element>(
            grad: impl IntoView<'g, Element = T>,
            input_shape: impl AsRef<[usize]>,
            op: &$mean,
        ) -> Result<Tensor<T>> {
            run_new_one(&Backward::new(op.clone()), &[grad.into_view()], input_shape.as_ref())
        }

        #[doc = "The gradient of [`" $mean "`], into `dx`."]
        pub fn [<$mean:snake _backward_into>]<'g, 'o, T: Element>(
            grad: impl IntoView<'g, Element = T>,
            op: &$mean,
            dx: impl IntoOutput<'o, Element = T>,
            mode: WriteMode,
        ) -> Result<()> {
            run_unary(&Backward::new(op.clone()), grad, dx, mode)
        }

        #[doc = "Applies [`" $max "`], into a new tensor."]
        /// Indices are a second output, so they take [`Context::run`](crate::Context::run) or a plan.
        pub fn [<$max:snake>]<'x, O: Element>(x: impl IntoView<'x>, op: &$max) -> Result<Tensor<O>> {
            forward_one(op, &[x.into_view()])
        }

        #[doc = "Applies [`" $max "`], without indices, into `out`."]
        pub fn [<$max:snake _into>]<'x, 'o>(
            x: impl IntoView<'x>,
            op: &$max,
            out: impl IntoOutput<'o>,
        ) -> Result<()> {
            run_unary(op, x, out, Overwrite)
        }

        #[doc = "The gradient of [`" $max "`] for the input `x`."]
        pub fn [<$max:snake _backward>]<'g, 'x, T: Element>(
            grad: impl IntoView<'g, Element = T>,
            x: impl IntoView<'x, Element = T>,
            op: &$max,
        ) -> Result<Tensor<T>> {
            let inputs = [grad.into_view(), x.into_view()];
            run_new_one(&Backward::new(op.clone()), &inputs, inputs[1].shape())
        }

        #[doc = "The gradient of [`" $max "`] for the input `x`, into `dx`."]
        pub fn [<$max:snake _backward_into>]<'g, 'x, 'o, T: Element>(
            grad: impl IntoView<'g, Element = T>,
            x: impl IntoView<'x, Element = T>,
            op: &$max,
            dx: impl IntoOutput<'o, Element = T>,
            mode: WriteMode,
        ) -> Result<()> {
            let inputs = [grad.into_view(), x.into_view()];
            run(&Backward::new(op.clone()), &inputs, &mut [dx.into_output()], mode)
        }
    }};
}

pooling_functions!(AvgPool, MaxPool);
pooling_functions!(AdaptiveAvgPool, AdaptiveMaxPool);
