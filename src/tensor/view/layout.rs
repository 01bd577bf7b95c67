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
        ensure!(range.start <= range.end, Argument, "range {range:?} ends before it starts");
        let mut region = Region::whole(self.shape());
        region.set_range(resolve_axis(axis, self.shape().len())?, range);
        self.region(&region)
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
        ensure!(step > 0, Argument, "the step on axis {axis} is 0, expected at least 1");
        self.change_axis(axis, |len, stride| {
            (0, len.div_ceil(step), stride.wrapping_mul(step as isize))
        })
    }

    /// Reverses `axis`.
    ///
    /// # Errors
    /// If the axis is out of bounds.
    pub fn reverse(self, axis: isize) -> Result<Self> {
        self.change_axis(axis, |len, stride| (len.saturating_sub(1), len, -stride))
    }

    /// Reorders the axes: axis `i` of the result is axis `perm[i]`.
    ///
    /// # Errors
    /// Unless `perm` names each axis once.
    pub fn permute(self, perm: impl AsRef<[isize]>) -> Result<Self> {
        let perm = resolve_permutation(perm.as_ref(), self.shape().len())?;
        let (shape, strides): (Dims, Dims<isize>) =
            perm.iter().map(|&axis| (self.shape()[axis], self.strides()[axis])).unzip();
        Ok(Self {
            raw: self.raw.relaid(&Dims::from_elem(0, perm.len()), &shape, &strides)?,
            ..self
        })
    }

    /// `change` maps the axis's length and stride to a first index, a length and a stride.
    fn change_axis(
        self,
        axis: isize,
        change: impl FnOnce(usize, isize) -> (usize, usize, isize),
    ) -> Result<Self> {
        let (mut shape, mut strides) = (Dims::from(self.shape()), Dims::from(self.strides()));
        let (axis, mut first) = (resolve_axis(axis, shape.len())?, Dims::from_elem(0, shape.len()));
        (first[axis], shape[axis], strides[axis]) = change(shape[axis], strides[axis]);
        Ok(Self { raw: self.raw.relaid(&first, &shape, &strides)?, ..self })
    }
}

impl<T> View<'_, T> {
    /// Repeats the elements to fill `shape`, by NumPy's rules.
    ///
    /// # Errors
    /// If the view does not broadcast to `shape`.
    pub fn broadcast(self, shape: impl AsRef<[usize]>) -> Result<Self> {
        let (own, shape) = (self.shape(), shape.as_ref());
        check_rank(shape.len())?;
        let fits = |(&from, &to): (&usize, &usize)| from == to || from == 1;
        ensure!(
            own.len() <= shape.len() && own.iter().rev().zip(shape.iter().rev()).all(fits),
            Shape,
            "shape {own:?} does not broadcast to {shape:?}"
        );
        let mut strides = Dims::from_elem(0, shape.len() - own.len());
        strides
            .extend(own.iter().zip(self.strides()).map(|(&len, &s)| if len == 1 { 0 } else { s }));
        Ok(Self { raw: self.raw.relaid(&Dims::from_elem(0, own.len()), shape, &strides)?, ..self })
    }
}
