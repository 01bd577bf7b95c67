//! A case with its buffers allocated.

use std::hint::black_box;

use oplane::{Backward, Context, DType, Forward, Output, Plan, Role, Saved, Spec, View};

use super::operator::{Plannable, operator};
use super::{Buffer, Case, Result};

/// The operators whose backward pass is given the forward inputs, and needs none of their data.
const UNREAD_INPUTS: [&str; 5] = ["add", "sub", "neg", "where", "gather"];

pub struct Workload {
    op: Box<dyn Plannable>,
    pub inputs: Vec<Buffer>,
    pub outputs: Vec<Buffer>,
    /// What one call must read and write.
    pub bytes_moved: usize,
    cancels: bool,
    offset: usize,
    scratch: bool,
}

impl Workload {
    pub fn new(case: &Case) -> Result<Self> {
        let (op, (dtype, out_dtype)) = (operator(case)?, case.dtypes()?);
        let output_shapes =
            op.output_shapes(&case.shapes.iter().map(Vec::as_slice).collect::<Vec<_>>())?;
        let mut seeds = 0..;
        let mut buffers = |dtype, shapes: &[Vec<usize>]| -> Result<Vec<Buffer>> {
            let buffer = |(shape, seed)| Buffer::new(Spec::new(dtype, shape)?, case.offset, seed);
            shapes.iter().zip(&mut seeds).map(buffer).collect()
        };
        let bytes = |buffers: &[Buffer]| buffers.iter().map(|b| b.bytes().len()).sum::<usize>();
        let role = |input: usize| op.signature().inputs().get(input).copied().unwrap_or(Role::Data);
        let mut inputs = Vec::new();
        for (input, shape) in case.shapes.chunks(1).enumerate() {
            inputs.push(match role(input) {
                Role::Indices => {
                    Buffer::indices(&shape[0], case.shapes[0][case.axis.unwrap_or(0) as usize])?
                }
                Role::Condition => buffers(DType::Bool, shape)?.remove(0),
                Role::Parameter => buffers(out_dtype, shape)?.remove(0),
                _ => buffers(dtype, shape)?.remove(0),
            });
        }
        let mut outputs = buffers(out_dtype, &output_shapes)?;
        if case.return_indices {
            outputs[1] = buffers(DType::I64, &output_shapes[1..])?.remove(0);
        }
        if case.reversed {
            inputs[0].reversed = true;
        }
        let mut bytes_moved = bytes(&inputs) + bytes(&outputs);
        if case.op == "gather" {
            bytes_moved = bytes(&inputs[1..]) + 2 * bytes(&outputs);
        }
        if case.saved_indices {
            let mut forward = Self::new(&Case {
                op: case.forward_op().into(),
                saved_indices: false,
                return_indices: true,
                ..case.clone()
            })?;
            forward.call(&Context::new())();
            bytes_moved = forward.bytes_moved;
            (inputs, outputs) = (forward.outputs, inputs);
        } else if case.is_backward() {
            let data = Vec::from_iter(
                case.shapes
                    .iter()
                    .enumerate()
                    .filter(|(input, _)| role(*input) == Role::Data)
                    .map(|(_, shape)| shape.clone()),
            );
            let saved = match op.signature().saved() {
                Some(Saved::Inputs) => inputs,
                Some(Saved::Outputs) => buffers(out_dtype, &output_shapes)?,
                _ => Vec::new(),
            };
            bytes_moved +=
                if UNREAD_INPUTS.contains(&case.forward_op()) { 0 } else { bytes(&saved) };
            (inputs, outputs) = (outputs, buffers(dtype, &data)?);
            inputs.extend(saved);
        }
        let op: Box<dyn Plannable> =
            if case.is_backward() { Box::new(Backward::new(op)) } else { Box::new(op) };
        let cancels = ["softmax", "norm", "resize", "gelu_b", "pow_b"]
            .iter()
            .any(|part| case.op.contains(part));
        Ok(Self {
            op,
            inputs,
            outputs,
            bytes_moved,
            cancels,
            offset: case.offset,
            scratch: case.scratch,
        })
    }

    pub fn plan(&self, context: &Context) -> Result<Plan> {
        let specs = |buffers: &[Buffer]| {
            buffers.iter().map(|buffer| buffer.view().spec().clone()).collect::<Vec<_>>()
        };
        self.op.plan(context, &specs(&self.inputs), &specs(&self.outputs))
    }

    /// One [`Context::run`], which plans on every call, for each of `contexts` by number.
    pub fn calls<'a>(&'a mut self, contexts: &'a [Context]) -> impl FnMut(usize) + 'a {
        let inputs: Vec<View<'_>> = self.inputs.iter().map(Buffer::view).collect();
        let mut outputs: Vec<Output<'_>> =
            self.outputs.iter_mut().map(|buffer| buffer.view_mut().into()).collect();
        let (op, scratch) = (&*self.op, self.scratch);
        move |context| {
            op.run(&contexts[context], black_box(&inputs), black_box(&mut outputs), scratch)
        }
    }

    /// One [`Context::run`], which plans on every call.
    pub fn call<'a>(&'a mut self, context: &'a Context) -> impl FnMut() + 'a {
        let mut calls = self.calls(std::slice::from_ref(context));
        move || calls(0)
    }

    /// The yardstick: a `memcpy` that reads and writes as many bytes in all as the case does.
    pub fn copy(&self) -> Result<impl FnMut() + use<>> {
        let buffer = || Buffer::new(Spec::new(DType::U8, [self.bytes_moved / 2])?, self.offset, 0);
        let (source, mut target) = (buffer()?, buffer()?);
        Ok(move || black_box(&mut target).copy_from(black_box(&source)))
    }

    /// Fails unless `context` and the reference agree, but for the rounding of sums.
    pub fn check(&mut self, context: &Context) -> Result<()> {
        let values =
            |outputs: &[Buffer]| -> Vec<_> { outputs.iter().flat_map(Buffer::values).collect() };
        self.call(context)();
        let found = values(&self.outputs);
        self.call(&Context::reference())();
        let expected = values(&self.outputs);
        // Terms of either sign may cancel, and an image's last bit may differ.
        let floor = if self.cancels {
            expected.iter().map(|value| value.to_f64().abs()).fold(1.0, f64::max)
        } else {
            0.0
        };
        for (index, (found, expected)) in found.into_iter().zip(expected).enumerate() {
            let tolerance = match found.dtype() {
                DType::BF16 => 1e-2,
                DType::F16 => 2e-3,
                DType::F32 => 2e-5,
                DType::F64 => 2e-13,
                DType::U8 if self.cancels => 1.5 / floor,
                _ => 0.0,
            };
            let error =
                (found.to_f64() - expected.to_f64()).abs() / expected.to_f64().abs().max(floor);
            if !(found == expected || error < tolerance) {
                return Err(format!("element {index} is {found:?}, expected {expected:?}").into());
            }
        }
        Ok(())
    }
}
