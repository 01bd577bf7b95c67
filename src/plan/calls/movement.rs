//! Cast, Transpose, Concat, Split and Pad in one call.

use alloc::vec::Vec;

use super::WriteMode::{self, Overwrite};
use super::{forward, forward_one, run, run_new, run_new_one, run_unary};
use crate::error::Result;
use crate::ops::{Backward, Cast, Concat, Gather, Operator, Pad, Split, Transpose};
use crate::tensor::access::Writable;
use crate::tensor::{Dims, Element, IntoOutput, IntoView, Tensor, View, ViewBase};

/// Applies [`Cast`], into a new tensor.
pub fn cast<'x, O: Element>(x: impl IntoView<'x>) -> Result<Tensor<O>> {
    forward_one(&Cast, &[x.into_view()])
}

/// Applies [`Cast`], into `out`.
pub fn cast_into<'x, 'o>(x: impl IntoView<'x>, out: impl IntoOutput<'o>) -> Result<()> {
    run_unary(&Cast, x, out, Overwrite)
}

/// The gradient of [`Cast`] for an input of floats `O`.
pub fn cast_backward<'g, O: Element>(grad: impl IntoView<'g>) -> Result<Tensor<O>> {
    let inputs = [grad.into_view()];
    run_new_one(&Backward::new(Cast), &inputs, inputs[0].shape())
}

/// The gradient of [`Cast`], into `dx`.
pub fn cast_backward_into<'g, 'o>(
    grad: impl IntoView<'g>,
    dx: impl IntoOutput<'o>,
    mode: WriteMode,
) -> Result<()> {
    run_unary(&Backward::new(Cast), grad, dx, mode)
}

/// Applies [`Transpose`], into a new tensor.
pub fn transpose<'x, O: Element>(
    x: impl IntoView<'x>,
    perm: impl AsRef<[isize]>,
) -> Result<Tensor<O>> {
    forward_one(&Transpose::new(perm), &[x.into_view()])
}

/// Applies [`Transpose`], into `out`.
#[inline]
pub fn transpose_into<'x, 'o>(
    x: impl IntoView<'x>,
    perm: impl AsRef<[isize]>,
    out: impl IntoOutput<'o>,
) -> Result<()> {
    run_unary(&Transpose::new(perm), x, out, Overwrite)
}

/// The gradient of [`Transpose`] with the forward pass's `perm`.
pub fn transpose_backward<'g, T: Element>(
    grad: impl IntoView<'g, Element = T>,
    perm: impl AsRef<[isize]>,
) -> Result<Tensor<T>> {
    let (op, grad) = (Transpose::new(perm), grad.into_view());
    let mut shape = Dims::from(grad.shape());
    let perm = op.resolve(shape.len()).map_err(|error| error.within(Transpose::NAME))?;
    for (axis, &len) in perm.into_iter().zip(grad.shape()) {
        shape[axis] = len;
    }
    run_new_one(&Backward::new(op), &[grad], &shape)
}

/// The gradient of [`Transpose`] with the forward pass's `perm`, into `dx`.
pub fn transpose_backward_into<'g, 'o, T: Element>(
    grad: impl IntoView<'g, Element = T>,
    perm: impl AsRef<[isize]>,
    dx: impl IntoOutput<'o, Element = T>,
    mode: WriteMode,
) -> Result<()> {
    run_unary(&Backward::new(Transpose::new(perm)), grad, dx, mode)
}

/// Applies [`Concat`], into a new tensor.
pub fn concat<I: Element, O: Element>(xs: &[View<'_, I>], axis: isize) -> Result<Tensor<O>> {
    forward_one(&Concat::new(axis), xs)
}

/// Applies [`Concat`], into `out`.
pub fn concat_into<'o, I: Element>(
    xs: &[View<'_, I>],
    axis: isize,
    out: impl IntoOutput<'o>,
) -> Result<()> {
    run(&Concat::new(axis), xs, &mut [out.into_output()], Overwrite)
}

/// The gradients of [`Concat`] for inputs of the given shapes.
pub fn concat_backward<'g, T: Element>(
    grad: impl IntoView<'g, Element = T>,
    input_shapes: &[&[usize]],
    axis: isize,
) -> Result<Vec<Tensor<T>>> {
    run_new(&Backward::new(Concat::new(axis)), &[grad.into_view()], input_shapes)
}

/// The gradients of [`Concat`], into `dxs`.
pub fn concat_backward_into<'g, T: Element>(
    grad: impl IntoView<'g, Element = T>,
    axis: isize,
    dxs: &mut [ViewBase<'_, T, impl Writable>],
    mode: WriteMode,
) -> Result<()> {
    run(&Backward::new(Concat::new(axis)), &[grad.into_view()], dxs, mode)
}

/// Applies [`Split`], into new tensors.
pub fn split<'x, O: Element>(x: impl IntoView<'x>, op: &Split) -> Result<Vec<Tensor<O>>> {
    forward(op, &[x.into_view()])
}

/// Applies [`Split`], into `outs`.
pub fn split_into<'x, O: Element>(
    x: impl IntoView<'x>,
    op: &Split,
    outs: &mut [ViewBase<'_, O, impl Writable>],
) -> Result<()> {
    run(op, &[x.into_view()], outs, Overwrite)
}

/// The gradient of [`Split`] for an input of the given shape.
pub fn split_backward<T: Element>(
    grads: &[View<'_, T>],
    input_shape: impl AsRef<[usize]>,
    op: &Split,
) -> Result<Tensor<T>> {
    run_new_one(&Backward::new(op.clone()), grads, input_shape.as_ref())
}

/// The gradient of [`Split`], into `dx`.
pub fn split_backward_into<'o, T: Element>(
    grads: &[View<'_, T>],
    op: &Split,
    dx: impl IntoOutput<'o, Element = T>,
    mode: WriteMode,
) -> Result<()> {
    run(&Backward::new(op.clone()), grads, &mut [dx.into_output()], mode)
}

/// Applies [`Pad`], into a new tensor.
pub fn pad<'x, O: Element>(x: impl IntoView<'x>, op: &Pad) -> Result<Tensor<O>> {
    forward_one(op, &[x.into_view()])
}

/// Applies [`Pad`], into `out`.
pub fn pad_into<'x, 'o>(x: impl IntoView<'x>, op: &Pad, out: impl IntoOutput<'o>) -> Result<()> {
    run_unary(op, x, out, Overwrite)
}

/// The gradient of [`Pad`] for an input of the given shape.
pub fn pad_backward<'g, T: Element>(
    grad: impl IntoView<'g, Element = T>,
    input_shape: impl AsRef<[usize]>,
    op: &Pad,
) -> Result<Tensor<T>> {
    run_new_one(&Backward::new(op.clone()), &[grad.into_view()], input_shape.as_ref())
}

/// The gradient of [`Pad`], into `dx`.
pub fn pad_backward_into<'g, 'o, T: Element>(
    grad: impl IntoView<'g, Element = T>,
    op: &Pad,
    dx: impl IntoOutput<'o, Element = T>,
    mode: WriteMode,
) -> Result<()> {
    run_unary(&Backward::new(op.clone()), grad, dx, mode)
}

/// Applies [`Gather`] along `axis`, into a new tensor. The indices are `i32` or `i64`.
pub fn gather<'t, 'i, T: Element>(
    table: impl IntoView<'t, Element = T>,
    indices: impl IntoView<'i>,
    axis: isize,
) -> Result<Tensor<T>> {
    forward_one(
        &Gather::new(axis),
        &[table.into_view().into_dynamic(), indices.into_view().into_dynamic()],
    )
}

/// Applies [`Gather`] along `axis`, into `out`.
pub fn gather_into<'t, 'i, 'o, T: Element>(
    table: impl IntoView<'t, Element = T>,
    indices: impl IntoView<'i>,
    axis: isize,
    out: impl IntoOutput<'o, Element = T>,
) -> Result<()> {
    let inputs = [table.into_view().into_dynamic(), indices.into_view().into_dynamic()];
    run(&Gather::new(axis), &inputs, &mut [out.into_output()], WriteMode::Overwrite)
}

/// The gradient of [`Gather`] for the table, of which only the shape is used.
pub fn gather_backward<'g, 't, 'i, T: Element>(
    grad: impl IntoView<'g, Element = T>,
    table: impl IntoView<'t, Element = T>,
    indices: impl IntoView<'i>,
    axis: isize,
) -> Result<Tensor<T>> {
    let inputs = [
        grad.into_view().into_dynamic(),
        table.into_view().into_dynamic(),
        indices.into_view().into_dynamic(),
    ];
    run_new_one(&Backward::new(Gather::new(axis)), &inputs, inputs[1].shape())
}

/// The gradient of [`Gather`] for the table, into `dtable`.
pub fn gather_backward_into<'g, 't, 'i, 'o, T: Element>(
    grad: impl IntoView<'g, Element = T>,
    table: impl IntoView<'t, Element = T>,
    indices: impl IntoView<'i>,
    axis: isize,
    dtable: impl IntoOutput<'o, Element = T>,
    mode: WriteMode,
) -> Result<()> {
    let inputs = [
        grad.into_view().into_dynamic(),
        table.into_view().into_dynamic(),
        indices.into_view().into_dynamic(),
    ];
    run(&Backward::new(Gather::new(axis)), &inputs, &mut [dtable.into_output()], mode)
}
