//! Conversions to and from `ndarray`'s views, which copy no element.

use core::mem::MaybeUninit;

use ndarray::{
    ArrayBase, ArrayView, ArrayViewMut, Axis, Dimension, RawData, ShapeBuilder, StrideShape,
};

use super::{Dynamic, Element, Output, Spec, View, ViewBase, ViewMut, access::Access};
use crate::error::{Error, Result, ensure};

/// Fails if the rank exceeds [`MAX_RANK`](crate::MAX_RANK), or a broadcast's size in bytes overflows.
impl<'a, T: Element, D: Dimension> TryFrom<ArrayView<'a, T, D>> for View<'a, T> {
    type Error = Error;

    fn try_from(array: ArrayView<'a, T, D>) -> Result<Self> {
        // SAFETY: the array borrows its elements for reading, for `'a`.
        unsafe { from_array(array.as_ptr().cast_mut(), array.shape(), array.strides()) }
    }
}

/// Fails if the rank exceeds [`MAX_RANK`](crate::MAX_RANK).
impl<'a, T: Element, D: Dimension> TryFrom<ArrayViewMut<'a, T, D>> for ViewMut<'a, T> {
    type Error = Error;

    fn try_from(mut array: ArrayViewMut<'a, T, D>) -> Result<Self> {
        // SAFETY: the array borrows its elements exclusively, for `'a`.
        unsafe { from_array(array.as_mut_ptr(), array.shape(), array.strides()) }
    }
}

/// Fails if the rank exceeds [`MAX_RANK`](crate::MAX_RANK).
impl<'a, T: Element, D: Dimension> TryFrom<ArrayViewMut<'a, MaybeUninit<T>, D>> for Output<'a, T> {
    type Error = Error;

    fn try_from(mut array: ArrayViewMut<'a, MaybeUninit<T>, D>) -> Result<Self> {
        // SAFETY: the array borrows its elements exclusively, for `'a`, and an output does not read.
        unsafe { from_array(array.as_mut_ptr().cast(), array.shape(), array.strides()) }
    }
}

/// Fails if `D` has a fixed rank that is not the view's.
impl<'a, T: Element, D: Dimension> TryFrom<View<'a, T>> for ArrayView<'a, T, D> {
    type Error = Error;

    fn try_from(view: View<'a, T>) -> Result<Self> {
        let (lowest, shape) = ascending(&view)?;
        // SAFETY: the view borrows its elements for reading, for `'a`.
        Ok(turn_back(unsafe { Self::from_shape_ptr(shape, lowest) }, view.strides()))
    }
}

/// Fails if `D` has a fixed rank that is not the view's.
impl<'a, T: Element, D: Dimension> TryFrom<ViewMut<'a, T>> for ArrayViewMut<'a, T, D> {
    type Error = Error;

    fn try_from(view: ViewMut<'a, T>) -> Result<Self> {
        let (lowest, shape) = ascending(&view)?;
        // SAFETY: the view borrows its elements exclusively, for `'a`, and reaches each only once.
        Ok(turn_back(unsafe { Self::from_shape_ptr(shape, lowest) }, view.strides()))
    }
}

/// # Safety
/// The elements must be borrowed, as `A` requires, for `'a`.
unsafe fn from_array<'a, T: Element, A: Access>(
    first: *mut T,
    shape: &[usize],
    strides: &[isize],
) -> Result<ViewBase<'a, T, A>> {
    let spec = Spec::strided(T::DTYPE, shape, strides)?;
    // SAFETY: the caller's contract.
    unsafe { ViewBase::<Dynamic, A>::from_raw_parts(first.cast(), spec) }?.typed()
}

/// The lowest address of the view, and the shape and strides that reach its elements from there:
/// `ndarray` makes no view with a negative stride.
fn ascending<T: Element, A, D: Dimension>(
    view: &ViewBase<'_, T, A>,
) -> Result<(*mut T, StrideShape<D>)> {
    let (spec, shape) = (view.spec(), view.shape());
    let rank = D::NDIM.unwrap_or(shape.len());
    ensure!(shape.len() == rank, Shape, "the view has shape {shape:?}, expected rank {rank}");
    let (mut lens, mut steps) = (D::zeros(rank), D::zeros(rank));
    for (axis, (&len, stride)) in shape.iter().zip(view.strides()).enumerate() {
        (lens[axis], steps[axis]) = (len, stride.unsigned_abs());
    }
    let lowest = view.as_ptr().cast::<T>().cast_mut().wrapping_offset(spec.span().start);
    // `ndarray` may step along any axis of an empty array, for which its own strides are all 0.
    Ok((lowest, if spec.is_empty() { lens.into() } else { lens.strides(steps) }))
}

/// Undoes [`ascending`].
fn turn_back<S: RawData, D: Dimension>(
    mut array: ArrayBase<S, D>,
    strides: &[isize],
) -> ArrayBase<S, D> {
    for axis in (0..strides.len()).filter(|&axis| strides[axis] < 0) {
        array.invert_axis(Axis(axis));
    }
    array
}
