//! The tensors of a backward pass, and the sums that become its outputs.

use alloc::vec::Vec;

use super::values::{Sum, try_each_index};
use crate::backend::Call;
use crate::error::Result;
use crate::memory::{try_collect, try_vec};
use crate::ops::{Definition, Role};
use crate::tensor::{DType, Dims, Scalar, View, try_dims};

pub(super) struct Gradients<'a> {
    /// The gradients of the forward outputs, then any forward inputs.
    pub(super) inputs: Vec<View<'a>>,
    pub(super) sums: Sums,
}

/// One sum per element of each output.
pub(super) struct Sums {
    pub(super) shapes: Vec<Dims>,
    values: Vec<Vec<Sum>>,
    /// The forward input of each output.
    inputs: Vec<usize>,
}

impl Sums {
    /// Adds `term` to the gradient of element `index` of forward input `input`.
    pub(super) fn add(&mut self, input: usize, index: &[usize], term: f64) {
        let Ok(output) = self.inputs.binary_search(&input) else { return };
        let flat = index.iter().zip(&self.shapes[output]).fold(0, |flat, (i, len)| flat * len + i);
        self.values[output][flat].add(term);
    }
}

impl<'a> Gradients<'a> {
    pub(super) fn new(call: &mut Call<'a>, op: &dyn Definition) -> Result<Self> {
        let (mut shapes, mut values) = (try_vec(call.outputs.len())?, try_vec(call.outputs.len())?);
        for output in call.outputs {
            let mut sums = try_vec(output.spec.len())?;
            sums.resize(output.spec.len(), Sum::default());
            shapes.push(try_dims(output.spec.shape())?);
            values.push(sums);
        }
        let has_gradient = |&input: &usize| {
            op.wanted().has(input) && op.rules().declared().input_role(input) == Role::Data
        };
        let inputs = try_collect((0..).filter(has_gradient).take(shapes.len()).map(Ok))?;
        Ok(Self {
            inputs: try_collect(call.inputs().map(Ok))?,
            sums: Sums { shapes, values, inputs },
        })
    }

    /// Hands `send` each element of the gradient of forward output `output`, with its index.
    pub(super) fn for_each(
        &mut self,
        output: usize,
        mut send: impl FnMut(&[View<'a>], &mut Sums, &[usize], f64) -> Result<()>,
    ) -> Result<()> {
        let grad = &self.inputs[output];
        try_each_index(grad.shape(), |index| {
            send(&self.inputs, &mut self.sums, index, grad.scalar(index)?.to_f64())
        })
    }

    pub(super) fn store(self, call: &mut Call<'_>) -> Result<()> {
        let (accumulates, given) = (call.accumulates(), self.inputs[0].dtype());
        for ((mut view, sums), shape) in call.outputs().zip(self.sums.values).zip(&self.sums.shapes)
        {
            let mut sums = sums.into_iter();
            try_each_index(shape, |index| {
                let mut sum = sums.next().unwrap_or_default();
                if accumulates {
                    sum.add(view.scalar(index)?.to_f64());
                }
                let (total, is_double) = (sum.total(), [given, view.dtype()].contains(&DType::F64));
                let total =
                    if is_double { total } else { Scalar::rounded(DType::F32, total).to_f64() };
                view.set(index, Scalar::from(total).to_float(view.dtype()))
            })?;
        }
        Ok(())
    }
}
