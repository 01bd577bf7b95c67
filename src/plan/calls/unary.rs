//! The operators that have one input and a value for their attributes, in one call.

use paste::paste;

use super::WriteMode::{self, Overwrite};
use super::{forward_one, run, run_new_one, run_unary};
use crate::error::Result;
use crate::ops::*;
use crate::tensor::{Element, IntoOutput, IntoView, Tensor};

macro_rules! forward_functions {
    ($op:ident $(<$generic:ident>)? -> $result:ident $(, $note:literal)?) => {paste! {
        #[doc = "Applies [`" $op "`], into a new tensor."]
        $(#[doc = $note])?
        pub fn [<$op:snake>]<'x $(, $generic: Element)?>(x: impl IntoView<'x>, op: &$op) -> Result<Tensor<$result>> {
            forward_one(op, &[x.into_view()])
        }

        #[doc = "Applies [`" $op "`], into `out`."]
        pub fn [<$op:snake _into>]<'x, 'o>(x: impl IntoView<'x>, op: &$op, out: impl IntoOutput<'o>) -> Result<()> {
            run_unary(op, x, out, Overwrite)
        }
    }};
}

/// For operators whose gradient needs only the input's shape.
macro_rules! linear_functions {
    ($($op:ident),+) => {paste! {$(
        forward_functions!($op<O> -> O);

        #[doc = "The gradient of [`" $op "`] for an input of the given shape."]
        pub fn [<$op:snake _backward>]<'g, T: Element>(
            grad: impl IntoView<'g, Element = T>,
            input_shape: impl AsRef<[usize]>,
            op: &$op,
        ) -> Result<Tensor<T>> {
            run_new_one(&Backward::new(op.clone()), &[grad.into_view()], input_shape.as_ref())
        }

        #[doc = "The gradient of [`" $op "`], into `dx`."]
        pub fn [<$op:snake _backward_into>]<'g, 'o, T: Element>(
            grad: impl IntoView<'g, Element = T>,
            op: &$op,
            dx: impl IntoOutput<'o, Element = T>,
            mode: WriteMode,
        ) -> Result<()> {
            run_unary(&Backward::new(op.clone()), grad, dx, mode)
        }
    )+}};
}

/// For operators whose gradient reads a tensor of the input's shape: the input `x`, or the output `y`.
macro_rules! saving_functions {
    ($($op:ident($saved:ident: $what:literal) $($note:literal)?),+) => {paste! {$(
        forward_functions!($op<O> -> O $(, $note)?);

        #[doc = "The gradient of [`" $op "`] for the " $what " `" $saved "`."]
        pub fn [<$op:snake _backward>]<'g, 'x, T: Element>(
            grad: impl IntoView<'g, Element = T>,
            $saved: impl IntoView<'x, Element = T>,
            op: &$op,
        ) -> Result<Tensor<T>> {
            let inputs = [grad.into_view(), $saved.into_view()];
            run_new_one(&Backward::new(Clone::clone(op)), &inputs, inputs[1].shape())
        }

        #[doc = "The gradient of [`" $op "`] for the " $what " `" $saved "`, into `dx`."]
        pub fn [<$op:snake _backward_into>]<'g, 'x, 'o, T: Element>(
            grad: impl IntoView<'g, Element = T>,
            $saved: impl IntoView<'x, Element = T>,
            op: &$op,
            dx: impl IntoOutput<'o, Element = T>,
            mode: WriteMode,
        ) -> Result<()> {
            let inputs = [grad.into_view(), $saved.into_view()];
            run(&Backward::new(Clone::clone(op)), &inputs, &mut [dx.into_output()], mode)
        }
    )+}};
}

linear_functions!(AvgPool, AdaptiveAvgPool, ReduceSum, ReduceMean, Resize);
saving_functions!(
    MaxPool(x: "input") "Indices are a second output, so they take [`Context::run`](crate::Context::run) or a plan.",
    AdaptiveMaxPool(x: "input") "Indices are a second output, so they take [`Context::run`](crate::Context::run) or a plan.",
    ReduceMax(x: "input"),
    ReduceMin(x: "input"),
    Softmax(y: "output"),
    LogSoftmax(y: "output")
);
forward_functions!(ArgMax -> i64);
forward_functions!(ArgMin -> i64);
