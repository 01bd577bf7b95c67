//! Tensors as the kernels see them, and boxes of their indices.

use core::ops::Range;

use super::copy::copy;
use super::elementwise::accumulate;
use super::runs::{Run, output_loops};
use super::simd::Ty;
use super::{Machine, Nest, PerAxis, Ptr};

/// A non-empty range of indices on each axis.
pub type Ranges = PerAxis<Range<usize>>;

/// The address of each index. Which indices exist is told separately, so index 0 need not.
#[derive(Clone, Debug)]
pub struct Strided {
    pub ptr: Ptr,
    pub ty: Ty,
    /// In bytes.
    pub strides: PerAxis<isize>,
}

impl Strided {
    /// A buffer that holds just `ranges`, with its axes in `order` from the outermost in.
    pub fn dense(mut ptr: Ptr, ty: Ty, ranges: &[Range<usize>], order: &[usize]) -> Self {
        let (mut strides, mut stride) = (PerAxis::from_elem(0, ranges.len()), ty.size() as isize);
        for &axis in order.iter().rev() {
            strides[axis] = stride;
            ptr = ptr.step(ranges[axis].start, -stride);
            stride *= ranges[axis].len() as isize;
        }
        Self { ptr, ty, strides }
    }

    /// The same value at every index.
    pub fn constant(ptr: Ptr, ty: Ty, rank: usize) -> Self {
        Self { ptr, ty, strides: PerAxis::from_elem(0, rank) }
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

    /// Writes the element in a [pattern](Ty::pattern) to the outputs of a piece.
    ///
    /// # Safety
    /// They must be writable. If the machine streams, a fence must follow.
    pub unsafe fn fill(&self, machine: Machine<'_>, piece: &[Run], pattern: u64) {
        let value = Self::constant(Ptr::new(&pattern), self.ty, piece.len());
        let nest = output_loops(piece, [&self.strides, &value.strides]);
        // SAFETY: the caller's contract.
        unsafe { copy(machine, nest, [self.ty; 2], [self.ptr, value.ptr]) }
    }

    /// Copies or adds the box `ranges` of `source` to the same box here.
    ///
    /// # Safety
    /// The box must be valid in both, and apart. If the machine streams, a fence must follow.
    pub unsafe fn assign(
        &self,
        machine: Machine<'_>,
        source: &Self,
        ranges: &[Range<usize>],
        adds: bool,
    ) {
        let mut nest = Nest::new();
        for (axis, range) in ranges.iter().enumerate() {
            nest.push_range(range.clone(), [self.strides[axis], source.strides[axis]]);
        }
        // SAFETY: the caller's contract.
        unsafe { copy_or_add(machine, nest, [self.ty, source.ty], [self.ptr, source.ptr], adds) }
    }
}

/// # Safety
/// As [`copy`] or [`accumulate`].
pub unsafe fn copy_or_add(
    machine: Machine<'_>,
    nest: Nest<2>,
    types: [Ty; 2],
    ptrs: [Ptr; 2],
    adds: bool,
) {
    // SAFETY: the caller's contract.
    unsafe {
        if adds {
            accumulate(machine, &nest, types, ptrs)
        } else {
            copy(machine, nest, types, ptrs)
        }
    }
}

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
    let in_order =
        super::blocks::inner_extents(order.iter().map(|&axis| whole[axis].len()), capacity);
    let mut extents = in_order.clone();
    order.iter().zip(in_order).for_each(|(&axis, extent)| extents[axis] = extent);
    extents
}

/// Lists the values of `items` in `order`.
pub fn in_order<T: Clone>(items: &[T], order: &[usize]) -> PerAxis<T> {
    order.iter().map(|&axis| items[axis].clone()).collect()
}
