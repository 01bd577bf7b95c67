//! AvgPool and MaxPool in one call.

use super::WriteMode::{self, Overwrite};
use super::{forward_one, run, run_new_one, run_unary};
use crate::error::Result;
use crate::ops::{AvgPool, Backward, MaxPool};
use crate::tensor::{Element, IntoOutput, IntoView, Tensor};

/// Applies [`AvgPool`], into a new tensor.
pub fn avg_pool<'x, O: Element>(x: impl IntoView<'x>, op: &AvgPool) -> Result<Tensor<O>> {
    forward_one(op, &[x.into_view()])
}

/// Applies [`AvgPool`], into `out`.
pub fn avg_pool_into<'x, 'o>(
    x: impl IntoView<'x>,
    op: &AvgPool,
    out: impl IntoOutput<'o>,
) -> Result<()> {
    run_unary(op, x, out, Overwrite)
}

/// The gradient of [`AvgPool`] for an input of the given shape.
pub fn avg_pool_backward<'g, T: Element>(
    grad: impl IntoView<'g, Element = T>,
    input_shape: impl AsRef<[usize]>,
    op: &AvgPool,
) -> Result<Tensor<T>> {
    run_new_one(&Backward::new(op.clone()), &[grad.into_view()], input_shape.as_ref())
}

/// The gradient of [`AvgPool`], into `dx`.
pub fn avg_pool_backward_into<'g, 'o, T: Element>(
    grad: impl IntoView<'g, Element = T>,
    op: &AvgPool,
    dx: impl IntoOutput<'o, Element = T>,
    mode: WriteMode,
) -> Result<()> {
    run_unary(&Backward::new(op.clone()), grad, dx, mode)
}

/// Applies [`MaxPool`], into a new tensor. [Indices](MaxPool::indices) are a second output, so they
/// take [`Context::run`](crate::Context::run) or a plan.
pub fn max_pool<'x, O: Element>(x: impl IntoView<'x>, op: &MaxPool) -> Result<Tensor<O>> {
    forward_one(op, &[x.into_view()])
}

/// Applies [`MaxPool`], without indices, into `out`.
pub fn max_pool_into<'x, 'o>(
    x: impl IntoView<'x>,
    op: &MaxPool,
    out: impl IntoOutput<'o>,
) -> Result<()> {
    run_unary(op, x, out, Overwrite)
}

/// The gradient of [`MaxPool`] for the input `x`.
pub fn max_pool_backward<'g, 'x, T: Element>(
    grad: impl IntoView<'g, Element = T>,
    x: impl IntoView<'x, Element = T>,
    op: &MaxPool,
) -> Result<Tensor<T>> {
    let inputs = [grad.into_view(), x.into_view()];
    run_new_one(&Backward::new(op.clone()), &inputs, inputs[1].shape())
}

/// The gradient of [`MaxPool`] for the input `x`, into `dx`.
pub fn max_pool_backward_into<'g, 'x, 'o, T: Element>(
    grad: impl IntoView<'g, Element = T>,
    x: impl IntoView<'x, Element = T>,
    op: &MaxPool,
    dx: impl IntoOutput<'o, Element = T>,
    mode: WriteMode,
) -> Result<()> {
    let inputs = [grad.into_view(), x.into_view()];
    run(&Backward::new(op.clone()), &inputs, &mut [dx.into_output()], mode)
}
