//! Tensors as the kernels see them, and boxes of their indices.

use core::ops::Range;

use super::{Nest, PerAxis};
use crate::kernels::DType;
use crate::kernels::simd::Ptr;

/// A non-empty range of indices on each axis.
pub type Ranges = PerAxis<Range<usize>>;

/// The address of each index. Which indices exist is told separately, so index 0 need not.
#[derive(Clone, Debug)]
pub struct Strided {
    pub ptr: Ptr,
    pub dtype: DType,
    /// In bytes.
    pub strides: PerAxis<isize>,
}

impl Strided {
    /// A buffer that holds just `ranges`, with its axes in `order` from the outermost in.
    pub fn dense(mut ptr: Ptr, dtype: DType, ranges: &[Range<usize>], order: &[usize]) -> Self {
        let (mut strides, mut stride) =
            (PerAxis::from_elem(0, ranges.len()), dtype.size() as isize);
        for &axis in order.iter().rev() {
            strides[axis] = stride;
            ptr = ptr.step(ranges[axis].start, -stride);
            stride *= ranges[axis].len() as isize;
        }
        Self { ptr, dtype, strides }
    }

    /// The same value at every index.
    pub fn constant(ptr: Ptr, dtype: DType, rank: usize) -> Self {
        Self { ptr, dtype, strides: PerAxis::from_elem(0, rank) }
    }

    /// The axes from the outermost in memory to the innermost.
    pub fn order(&self) -> PerAxis<usize> {
        let mut order = PerAxis::<usize>::new();
        for (axis, stride) in self.strides.iter().enumerate() {
            let is_outer =
                |&other: &usize| self.strides[other].unsigned_abs() >= stride.unsigned_abs();
            order.insert(order.partition_point(is_outer), axis);
        }
        order
    }

    /// The loops over a box, here and in `source`.
    pub fn loops_with(&self, source: &Self, ranges: &[Range<usize>]) -> Nest<2> {
        let mut nest = Nest::new();
        for (axis, range) in ranges.iter().enumerate() {
            nest.push_range(range.clone(), [self.strides[axis], source.strides[axis]]);
        }
        nest
    }
}

#[inline(never)]
pub fn volume(ranges: &[Range<usize>]) -> usize {
    ranges.iter().fold(1, |volume, range| volume.saturating_mul(range.len()))
}

/// A box cut into smaller ones. The cuts do not depend on the threads, so neither does any sum.
pub struct Boxes<'a> {
    pub whole: &'a [Range<usize>],
    pub extents: &'a [usize],
    /// The axes, from the one that changes slowest.
    pub order: &'a [usize],
}

impl Boxes<'_> {
    pub fn len(&self) -> usize {
        self.whole
            .iter()
            .zip(self.extents)
            .map(|(range, &extent)| range.len().div_ceil(extent))
            .product()
    }

    pub fn nth(&self, mut index: usize) -> Ranges {
        let mut ranges = Ranges::from(self.whole);
        for &axis in self.order.iter().rev() {
            let (range, extent) = (&mut ranges[axis], self.extents[axis]);
            if extent < range.len() {
                let count = range.len().div_ceil(extent);
                range.start += index % count * extent;
                range.end = range.end.min(range.start + extent);
                index /= count;
            }
        }
        ranges
    }
}

/// The extents of boxes of up to `capacity` elements that take the inner axes of `order` whole.
pub fn inner_box(whole: &[Range<usize>], order: &[usize], capacity: usize) -> PerAxis<usize> {
    let lens: PerAxis<_> = order.iter().map(|&axis| whole[axis].len()).collect();
    let in_order = super::blocks::inner_extents(&lens, capacity);
    let mut extents = in_order.clone();
    order.iter().zip(in_order).for_each(|(&axis, extent)| extents[axis] = extent);
    extents
}

/// Lists the values of `items` in `order`.
pub fn in_order<T: Clone>(items: &[T], order: &[usize]) -> PerAxis<T> {
    order.iter().map(|&axis| items[axis].clone()).collect()
}
