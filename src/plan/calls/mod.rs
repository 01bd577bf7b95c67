//! The typed one-call functions, which run the built-in backend on the calling thread.

mod elementwise;
mod movement;
mod norm;
mod unary;

use alloc::vec::Vec;

use smallvec::SmallVec;

pub use elementwise::*;
pub use movement::*;
pub use norm::*;
pub use unary::*;

use super::{Context, RunOptions};
use crate::error::Result;
use crate::ops::{Backward, Forward, Operator};
use crate::tensor::access::Writable;
use crate::tensor::{Element, IntoOutput, IntoView, Output, Specs, Tensor, View, ViewBase};

/// What a backward pass does with the values that its outputs hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WriteMode {
    /// Replaces them, writing every element.
    #[default]
    Overwrite,
    /// Adds to them. The outputs must be readable, so not made by
    /// [`Output::uninit`](crate::Output::uninit).
    Accumulate,
}

static BUILT_IN: Context = Context::new();

#[inline]
fn run<I, O, A: Writable>(
    op: &impl Operator,
    inputs: &[View<'_, I>],
    outputs: &mut [ViewBase<'_, O, A>],
    mode: WriteMode,
) -> Result<()> {
    run_with(op, inputs, outputs, RunOptions::new().accumulate(mode == WriteMode::Accumulate))
}

#[inline]
fn run_with<I, O, A: Writable>(
    op: &impl Operator,
    inputs: &[View<'_, I>],
    outputs: &mut [ViewBase<'_, O, A>],
    options: RunOptions<'_>,
) -> Result<()> {
    // SAFETY: the views are borrowed, and the outputs are writable and borrowed exclusively.
    unsafe { BUILT_IN.run_raw(op, View::raw_slice(inputs), ViewBase::raw_slice(outputs), options) }
}

/// Runs an operator of one input and one output.
#[inline]
fn run_unary<'i, 'o>(
    op: &impl Operator,
    input: impl IntoView<'i>,
    output: impl IntoOutput<'o>,
    mode: WriteMode,
) -> Result<()> {
    run(op, &[input.into_view()], &mut [output.into_output()], mode)
}

/// Runs an operator into new tensors of the given shapes.
fn run_new<I, O: Element>(
    op: &impl Operator,
    inputs: &[View<'_, I>],
    shapes: &[impl AsRef<[usize]>],
) -> Result<Vec<Tensor<O>>> {
    let options = RunOptions::new().allocate_scratch(true);
    // SAFETY: a run that succeeds has written every element of its outputs.
    unsafe { Tensor::written_by(shapes, |outputs| run_with(op, inputs, outputs, options)) }
}

fn run_new_one<I, O: Element>(
    op: &impl Operator,
    inputs: &[View<'_, I>],
    shape: &[usize],
) -> Result<Tensor<O>> {
    Ok(run_new(op, inputs, &[shape])?.remove(0))
}

fn forward<I, O: Element>(op: &impl Forward, inputs: &[View<'_, I>]) -> Result<Vec<Tensor<O>>> {
    let shapes = op.rules().shapes(Specs::Viewed(View::raw_slice(inputs)));
    run_new(op, inputs, &shapes.map_err(|error| error.within(op.id()))?)
}

fn forward_one<I, O: Element>(op: &impl Forward, inputs: &[View<'_, I>]) -> Result<Tensor<O>> {
    Ok(forward(op, inputs)?.remove(0))
}

/// The gradient of each of the forward inputs that are data.
fn backward<T: Element>(
    op: impl Forward,
    inputs: &[View<'_>],
) -> Result<impl FnMut() -> Tensor<T>> {
    let op = Backward::new(op);
    let data = inputs[1..].iter().enumerate().filter(|(input, _)| op.has_gradient_of(*input));
    let mut gradients =
        run_new(&op, inputs, &data.map(|(_, input)| input.shape()).collect::<SmallVec<[_; 3]>>())?;
    Ok(move || gradients.remove(0))
}

/// `outputs` has a place for each of the forward inputs that are data.
fn backward_into<T: Element, const N: usize>(
    op: impl Forward,
    inputs: &[View<'_>],
    outputs: [Option<Output<'_, T>>; N],
    mode: WriteMode,
) -> Result<()> {
    let op = Backward::new(op);
    let data = (0..inputs.len() - 1).filter(|&input| op.has_gradient_of(input));
    let (wanted, mut outputs): (SmallVec<[_; N]>, SmallVec<[_; N]>) =
        data.zip(outputs).filter_map(|(input, output)| Some((input, output?))).unzip();
    if outputs.is_empty() {
        Ok(())
    } else {
        run(&op.with_respect_to(wanted), inputs, &mut outputs, mode)
    }
}
