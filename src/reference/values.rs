//! The tensors of a forward pass, addressed as if they were whole, and the arithmetic on them.

use alloc::vec::Vec;

use crate::backend::Call;
use crate::error::Result;
use crate::memory::{try_collect, try_zeros};
use crate::ops::Placement;
use crate::tensor::{DType, Dims, Region, Scalar, Spec, View, ViewMut, for_each_index, try_dims};

/// Reads input elements by their index in the whole input, even when only a tile's field is there.
pub(super) struct Inputs<'a> {
    views: Vec<View<'a>>,
    shapes: Vec<Dims>,
    placement: Option<&'a Placement>,
}

impl Inputs<'_> {
    pub(super) fn shapes(&self) -> &[Dims] {
        &self.shapes
    }

    pub(super) fn dtype(&self) -> DType {
        self.views[0].dtype()
    }

    /// The box of an input that is there.
    pub(super) fn field(&self, input: usize) -> Region {
        self.placement.map_or_else(
            || Region::whole(&self.shapes[input]),
            |placement| placement.fields[input].clone(),
        )
    }

    pub(super) fn has(&self, input: usize, index: &[usize]) -> bool {
        self.placement.is_none_or(|placement| {
            index
                .iter()
                .enumerate()
                .all(|(axis, i)| placement.fields[input].range(axis).contains(i))
        })
    }

    pub(super) fn read(&self, input: usize, index: &[usize]) -> Result<Scalar> {
        let view = &self.views[input];
        let Some(placement) = self.placement else { return view.scalar(index) };
        let first = placement.fields[input].first();
        view.scalar(
            index.iter().zip(first).map(|(i, first)| i.wrapping_sub(*first)).collect::<Dims>(),
        )
    }
}

pub(super) struct Values<'a> {
    pub(super) inputs: Inputs<'a>,
    pub(super) outputs: Vec<ViewMut<'a>>,
}

impl<'a> Values<'a> {
    /// `kept` receives a copy of the input that the output holds, if the run is in place.
    pub(super) fn new(
        call: &'a mut Call<'_>,
        placement: Option<&'a Placement>,
        kept: &'a mut Vec<u8>,
    ) -> Result<Self> {
        let (mut views, in_place) = (try_collect(call.inputs().map(Ok))?, call.in_place());
        let outputs = try_collect(call.outputs().map(Ok))?;
        if let Some(input) = in_place {
            let (spec, word) =
                (Spec::new(outputs[0].dtype(), outputs[0].shape())?, size_of::<u64>());
            *kept = try_zeros(spec.bytes().saturating_add(word))?;
            let gap = kept.as_ptr().addr().wrapping_neg() % word;
            let mut copy = ViewMut::from_bytes(&mut kept[gap..], spec.clone())?;
            try_each_index(spec.shape(), |index| copy.set(index, outputs[0].scalar(index)?))?;
            views.insert(input, View::from_bytes(&kept[gap..], spec)?);
        }
        let shape = |(input, view): (usize, &View<'_>)| {
            try_dims(placement.map_or(view.shape(), |placement| placement.inputs[input].shape()))
        };
        let shapes = try_collect(views.iter().enumerate().map(shape))?;
        Ok(Self { inputs: Inputs { views, shapes, placement }, outputs })
    }

    /// The dtype of the first output.
    pub(super) fn dtype(&self) -> DType {
        self.outputs[0].dtype()
    }

    /// Which of the operator's outputs comes first in this call.
    pub(super) fn first_output(&self) -> usize {
        self.inputs.placement.map_or(0, |placement| placement.output)
    }

    /// Sets each element of an output to `element` of its index in the whole output.
    pub(super) fn define(
        &mut self,
        output: usize,
        element: impl Fn(&Inputs<'_>, &[usize]) -> Result<Scalar>,
    ) -> Result<()> {
        self.define_erased(output, &element)
    }

    #[inline(never)]
    fn define_erased(&mut self, output: usize, element: Element<'_>) -> Result<()> {
        let Self { inputs, outputs } = self;
        let view = &mut outputs[output];
        try_each_index(&Dims::from(view.shape()), |index| {
            let mut whole = Dims::from(index);
            if let Some(placement) = inputs.placement {
                whole.iter_mut().zip(placement.region.first()).for_each(|(i, first)| *i += first);
            }
            view.set(index, convert(element(inputs, &whole)?, view.dtype()))
        })
    }
}

type Element<'a> = &'a dyn Fn(&Inputs<'_>, &[usize]) -> Result<Scalar>;

/// Visits every index of `shape` in row-major order, until one fails.
pub(super) fn try_each_index(
    shape: &[usize],
    mut visit: impl FnMut(&[usize]) -> Result<()>,
) -> Result<()> {
    let mut result = Ok(());
    for_each_index(shape, |index| {
        if result.is_ok() {
            result = visit(index);
        }
    });
    result
}

/// Keeps the bits if the dtype stays, rounds to a float, and wraps to an integer.
pub(super) fn convert(value: Scalar, dtype: DType) -> Scalar {
    if value.dtype() == dtype {
        value
    } else if dtype.is_float() {
        Scalar::rounded(dtype, value.to_f64())
    } else {
        Scalar::wrapped(dtype, value.to_integer())
    }
}

/// `value` in the type that work is done in when the output is the float `output`.
pub(super) fn working(value: Scalar, output: DType) -> f64 {
    let is_double = value.dtype() == DType::F64 || output == DType::F64;
    if is_double { value.to_f64() } else { f64::from(value.to_f64() as f32) }
}

/// A sum whose error does not grow with its length (Neumaier's compensation).
#[derive(Clone, Copy, Default)]
pub(super) struct Sum {
    rounded: f64,
    lost: f64,
}

impl Sum {
    pub(super) fn add(&mut self, term: f64) {
        let (large, small) = if self.rounded.abs() >= term.abs() {
            (self.rounded, term)
        } else {
            (term, self.rounded)
        };
        self.rounded = large + small;
        self.lost += large - self.rounded + small;
    }

    pub(super) fn total(self) -> f64 {
        if self.rounded.is_finite() { self.rounded + self.lost } else { self.rounded }
    }
}
