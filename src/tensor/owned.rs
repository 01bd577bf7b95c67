//! Tensors that own their memory.

use alloc::vec::Vec;

use super::{Element, IntoOutput, IntoView, Output, RawView, Spec, View, ViewMut};
use crate::error::Result;
use crate::memory::{try_collect, try_vec};

/// A contiguous, row-major tensor that owns its elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tensor<T> {
    spec: Spec,
    data: Vec<T>,
}

impl<T: Element> Tensor<T> {
    /// Takes `data` as the elements in row-major order.
    ///
    /// # Errors
    /// If `shape` does not have exactly `data.len()` elements.
    pub fn new(data: Vec<T>, shape: impl AsRef<[usize]>) -> Result<Self> {
        Ok(Self { spec: View::new(&data, shape)?.spec(), data })
    }

    /// A tensor of zeros.
    ///
    /// # Errors
    /// If the size overflows or the allocation fails.
    pub fn zeros(shape: impl AsRef<[usize]>) -> Result<Self> {
        let spec = Spec::new(T::DTYPE, shape)?;
        let mut data = try_vec(spec.len())?;
        data.resize(spec.len(), T::default());
        Ok(Self { spec, data })
    }

    /// The dtype, shape and strides, to plan with.
    pub fn spec(&self) -> Spec {
        self.spec.clone()
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.spec.shape()
    }

    /// The elements in row-major order.
    pub fn as_slice(&self) -> &[T] {
        &self.data
    }

    /// The elements in row-major order.
    pub fn as_mut_slice(&mut self) -> &mut [T] {
        &mut self.data
    }

    /// Gives up the elements, in row-major order.
    pub fn into_vec(self) -> Vec<T> {
        self.data
    }

    /// Borrows the tensor for reading.
    pub fn view(&self) -> View<'_, T> {
        let ptr = self.data.as_ptr().cast_mut().cast();
        // SAFETY: the spec covers exactly `data`, which is borrowed.
        unsafe { View::from_raw(RawView { ptr, spec: self.spec(), initialised: true }) }
    }

    /// Borrows the tensor for writing.
    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        let ptr = self.data.as_mut_ptr().cast();
        // SAFETY: the spec covers exactly `data`, which is borrowed exclusively.
        unsafe { ViewMut::from_raw(RawView { ptr, spec: self.spec(), initialised: true }) }
    }

    /// Allocates one tensor per shape, and has `write` fill them without clearing them first.
    ///
    /// # Safety
    /// If `write` succeeds, it must have initialised every element of every output.
    pub(crate) unsafe fn written_by(
        shapes: &[impl AsRef<[usize]>],
        write: impl FnOnce(&mut [Output<'_>]) -> Result<()>,
    ) -> Result<Vec<Self>> {
        let mut tensors = try_vec(shapes.len())?;
        for shape in shapes {
            let spec = Spec::new(T::DTYPE, shape)?;
            tensors.push(Self { data: try_vec(spec.len())?, spec });
        }
        let outputs = tensors.iter_mut().map(|Self { spec, data }| {
            Output::uninit(&mut data.spare_capacity_mut()[..spec.len()], spec.shape())
                .map(Into::into)
        });
        write(&mut try_collect(outputs)?)?;
        for Self { spec, data } in &mut tensors {
            // SAFETY: `write` has initialised this many elements.
            unsafe { data.set_len(spec.len()) };
        }
        Ok(tensors)
    }
}

impl<'a, T: Element> IntoView<'a> for &'a Tensor<T> {
    type Element = T;

    fn into_view(self) -> View<'a, T> {
        self.view()
    }
}

impl<'a, T: Element> IntoOutput<'a> for &'a mut Tensor<T> {
    type Element = T;

    fn into_output(self) -> Output<'a, T> {
        self.view_mut().into_output()
    }
}
