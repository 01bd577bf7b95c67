//! Views of part of a view, or of the same elements in another order.

use core::ops::Range;

use super::{RawView, View, ViewBase};
use crate::error::{Result, ensure};
use crate::tensor::{Dims, Region, Spec, check_rank, resolve_axis, resolve_permutation};

impl RawView {
    /// The elements that `shape` and `strides` reach from the element at `first`.
    fn relaid(&self, first: &[usize], shape: &[usize], strides: &[isize]) -> Result<Self> {
        let spec = Spec::strided(self.spec.dtype(), shape, strides)?;
        let offset = if spec.is_empty() { 0 } else { self.spec.offset_of(first)? };
        let ptr = self.ptr.wrapping_offset(offset * spec.dtype().size() as isize);
        Ok(Self { ptr, spec, initialised: self.initialised })
    }

    pub(crate) fn region(&self, region: &Region) -> Result<Self> {
        region.check_within(self.spec.shape())?;
        self.relaid(region.first(), region.size(), self.spec.strides())
    }

    pub(crate) fn slice(&self, axis: isize, range: Range<usize>) -> Result<Self> {
        ensure!(range.start <= range.end, Argument, "range {range:?} ends before it starts");
        let mut region = Region::whole(self.spec.shape());
        region.set_range(resolve_axis(axis, self.spec.rank())?, range);
        self.region(&region)
    }

    pub(crate) fn step_by(&self, axis: isize, step: usize) -> Result<Self> {
        ensure!(step > 0, Argument, "the step on axis {axis} is 0, expected at least 1");
        self.change_axis(axis, &|len, stride| {
            (0, len.div_ceil(step), stride.wrapping_mul(step as isize))
        })
    }

    pub(crate) fn reverse(&self, axis: isize) -> Result<Self> {
        self.change_axis(axis, &|len, stride| (len.saturating_sub(1), len, -stride))
    }

    /// `change` maps the axis's length and stride to a first index, a length and a stride.
    fn change_axis(
        &self,
        axis: isize,
        change: &dyn Fn(usize, isize) -> (usize, usize, isize),
    ) -> Result<Self> {
        let (mut shape, mut strides) =
            (Dims::from(self.spec.shape()), Dims::from(self.spec.strides()));
        let (axis, mut first) = (resolve_axis(axis, shape.len())?, Dims::from_elem(0, shape.len()));
        (first[axis], shape[axis], strides[axis]) = change(shape[axis], strides[axis]);
        self.relaid(&first, &shape, &strides)
    }

    /// Axis `i` of the result is axis `axes[i]`. Those that are left out must have length 1.
    pub(crate) fn permute(&self, axes: &[usize]) -> Result<Self> {
        let (mut shape, mut strides) = (Dims::new(), Dims::new());
        for &axis in axes {
            shape.push(self.spec.shape()[axis]);
            strides.push(self.spec.strides()[axis]);
        }
        Ok(self.with_spec(Spec::strided(self.spec.dtype(), shape, strides)?))
    }

    pub(crate) fn reshape(&self, shape: &[usize]) -> Result<Self> {
        Ok(self.with_spec(self.spec.reshaped(shape)?))
    }

    pub(crate) fn broadcast(&self, shape: &[usize]) -> Result<Self> {
        let own = self.spec.shape();
        check_rank(shape.len())?;
        let fits = |(&from, &to): (&usize, &usize)| from == to || from == 1;
        ensure!(
            own.len() <= shape.len() && own.iter().rev().zip(shape.iter().rev()).all(fits),
            Shape,
            "shape {own:?} does not broadcast to {shape:?}"
        );
        let mut strides = Dims::from_elem(0, shape.len() - own.len());
        for (&len, &stride) in own.iter().zip(self.spec.strides()) {
            strides.push(if len == 1 { 0 } else { stride });
        }
        Ok(self.with_spec(Spec::strided(self.spec.dtype(), shape, strides)?))
    }

    /// Other elements from the same first one.
    pub(crate) fn with_spec(&self, spec: Spec) -> Self {
        Self { ptr: self.ptr, spec, initialised: self.initialised }
    }
}

impl Spec {
    /// The strides that give the same elements another shape.
    fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        let dense = Self::new(self.dtype(), shape)?;
        let (own, found, expected) = (self.shape(), dense.len(), self.len());
        ensure!(
            found == expected,
            Shape,
            "shape {shape:?} has {found} elements, but {own:?} has {expected}"
        );
        if self.is_empty() {
            return Ok(dense);
        }
        let mut old = own.iter().zip(self.strides()).rev().filter(|(len, _)| **len > 1);
        // What is left of the old axes that have been merged so far, and its stride.
        let (mut strides, mut left, mut stride) = (Dims::from(dense.strides()), 1, 1);
        for (&len, new) in shape.iter().zip(&mut strides).rev() {
            while left % len != 0
                && let Some((&outer, &outer_stride)) = old.next()
            {
                stride = if left == 1 { outer_stride } else { stride };
                let continues =
                    left == 1 || stride.checked_mul(left as isize) == Some(outer_stride);
                ensure!(continues, Layout, "{self:?} cannot have shape {shape:?} without a copy");
                left *= outer;
            }
            (*new, left, stride) = (stride, left / len, stride.wrapping_mul(len as isize));
        }
        Self::strided(self.dtype(), shape, strides)
    }
}

impl<T, A> ViewBase<'_, T, A> {
    /// Keeps one box.
    ///
    /// # Errors
    /// If the box has another rank or reaches outside.
    pub fn region(self, region: &Region) -> Result<Self> {
        Ok(Self { raw: self.raw.region(region)?, ..self })
    }

    /// Keeps `range` of `axis`. Here and below, a negative axis counts from the end.
    ///
    /// # Errors
    /// If the axis or the range is out of bounds.
    pub fn slice(self, axis: isize, range: Range<usize>) -> Result<Self> {
        Ok(Self { raw: self.raw.slice(axis, range)?, ..self })
    }

    /// Cuts the view in two before `index` of `axis`, so that both parts can be written at once.
    ///
    /// # Errors
    /// If the axis or the index is out of bounds.
    pub fn split_at(self, axis: isize, index: usize) -> Result<(Self, Self)> {
        let len = self.shape()[resolve_axis(axis, self.shape().len())?];
        let twin = Self { raw: self.raw.clone(), marker: self.marker };
        Ok((twin.slice(axis, 0..index)?, self.slice(axis, index..len)?))
    }

    /// Keeps every `step`-th index of `axis`.
    ///
    /// # Errors
    /// If the axis is out of bounds or `step` is 0.
    pub fn step_by(self, axis: isize, step: usize) -> Result<Self> {
        Ok(Self { raw: self.raw.step_by(axis, step)?, ..self })
    }

    /// Reverses `axis`.
    ///
    /// # Errors
    /// If the axis is out of bounds.
    pub fn reverse(self, axis: isize) -> Result<Self> {
        Ok(Self { raw: self.raw.reverse(axis)?, ..self })
    }

    /// Reorders the axes: axis `i` of the result is axis `perm[i]`.
    ///
    /// # Errors
    /// Unless `perm` names each axis once.
    pub fn permute(self, perm: impl AsRef<[isize]>) -> Result<Self> {
        let perm = resolve_permutation(perm.as_ref(), self.shape().len())?;
        Ok(Self { raw: self.raw.permute(&perm)?, ..self })
    }

    /// The same elements in row-major order, with another shape. Nothing is copied.
    ///
    /// ```
    /// let x = oplane::View::new(&[0u8; 24], [2, 3, 4])?;
    /// assert_eq!(x.clone().reshape([6, 4])?.strides(), [4, 1]);
    /// assert!(x.permute([1, 0, 2])?.reshape([6, 4]).is_err());
    /// # Ok::<(), oplane::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the number of elements differs, or the shape merges axes whose strides do not continue each other.
    pub fn reshape(self, shape: impl AsRef<[usize]>) -> Result<Self> {
        Ok(Self { raw: self.raw.reshape(shape.as_ref())?, ..self })
    }

    /// Adds an axis of length 1, which is number `axis` of the result.
    ///
    /// # Errors
    /// If the result has no such axis, or too many.
    pub fn unsqueeze(self, axis: isize) -> Result<Self> {
        let mut shape = Dims::from(self.shape());
        shape.insert(resolve_axis(axis, shape.len() + 1)?, 1);
        self.reshape(shape)
    }

    /// Drops an axis of length 1.
    ///
    /// # Errors
    /// If the axis is out of bounds, or has another length.
    pub fn squeeze(self, axis: isize) -> Result<Self> {
        let mut shape = Dims::from(self.shape());
        let len = shape.remove(resolve_axis(axis, shape.len())?);
        ensure!(len == 1, Shape, "axis {axis} has length {len}, expected 1");
        self.reshape(shape)
    }
}

impl<T> View<'_, T> {
    /// Repeats the elements to fill `shape`, by NumPy's rules.
    ///
    /// # Errors
    /// If the view does not broadcast to `shape`.
    pub fn broadcast(self, shape: impl AsRef<[usize]>) -> Result<Self> {
        Ok(Self { raw: self.raw.broadcast(shape.as_ref())?, ..self })
    }
}
