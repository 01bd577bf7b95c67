//! Boxes of a tensor.

use core::ops::Range;

use super::{Count, Dims, MAX_RANK, per_axis, try_dims};
use crate::error::{Result, ensure};

/// A box of a tensor: a first index and a size on each axis.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Region {
    first: Dims,
    size: Dims,
}

impl Region {
    /// The box that starts at `first` and has `size` elements on each axis.
    ///
    /// # Errors
    /// If the two lists differ in length.
    pub fn new(first: impl AsRef<[usize]>, size: impl AsRef<[usize]>) -> Result<Self> {
        let (first, size): (Dims, Dims) = (per_axis(first.as_ref()), per_axis(size.as_ref()));
        let same_rank = first.len() == size.len();
        ensure!(
            same_rank,
            Argument,
            "a box's first index {first:?} and size {size:?} differ in rank"
        );
        Ok(Self { first, size })
    }

    /// All of a tensor of the given shape.
    pub fn whole(shape: impl AsRef<[usize]>) -> Self {
        shape.as_ref().iter().map(|&len| 0..len).collect()
    }

    /// The index of the box's first element.
    pub fn first(&self) -> &[usize] {
        &self.first
    }

    /// The box's length on each axis.
    pub fn size(&self) -> &[usize] {
        &self.size
    }

    /// Whether the box holds no element.
    pub fn is_empty(&self) -> bool {
        self.size.contains(&0)
    }

    pub(crate) fn try_clone(&self) -> Result<Self> {
        Ok(Self { first: try_dims(&self.first)?, size: try_dims(&self.size)? })
    }

    /// The indices that the box covers on `axis`.
    pub(crate) fn range(&self, axis: usize) -> Range<usize> {
        self.first[axis]..self.first[axis] + self.size[axis]
    }

    pub(crate) fn set_range(&mut self, axis: usize, range: Range<usize>) {
        (self.first[axis], self.size[axis]) = (range.start, range.len());
    }

    /// The part of this box that lies in `other`, which has the same rank.
    pub(crate) fn intersection(&self, other: &Self) -> Self {
        let ranges = (0..self.size.len()).map(|axis| (self.range(axis), other.range(axis)));
        ranges.map(|(a, b)| a.start.max(b.start)..a.end.min(b.end)).collect()
    }

    /// This box, counted from the first element of `outer`. An empty one may lie outside that.
    pub(crate) fn relative_to(&self, outer: &Self) -> Self {
        let offset = |(&own, &outer): (&usize, _)| if self.is_empty() { 0 } else { own - outer };
        let first = self.first.iter().zip(&outer.first).map(offset).collect();
        Self { first, size: Dims::from_slice(&self.size) }
    }

    pub(crate) fn check_within(&self, shape: &[usize]) -> Result<()> {
        let (rank, expected) = (self.size.len(), shape.len());
        ensure!(
            rank == expected,
            Argument,
            "the box has {} axes, expected {expected}",
            Count(rank)
        );
        for (axis, ((&first, &size), &len)) in
            self.first.iter().zip(&self.size).zip(shape).enumerate()
        {
            ensure!(
                first <= len && size <= len - first,
                Argument,
                "the box (first {first}, size {size}) reaches past length {len} on axis {axis}"
            );
        }
        Ok(())
    }
}

/// Collects one range per axis.
impl FromIterator<Range<usize>> for Region {
    fn from_iter<I: IntoIterator<Item = Range<usize>>>(ranges: I) -> Self {
        #[inline(never)]
        fn collect(ranges: &mut dyn Iterator<Item = Range<usize>>) -> Region {
            let (first, size) =
                ranges.take(MAX_RANK + 1).map(|range| (range.start, range.len())).unzip();
            Region { first, size }
        }
        collect(&mut ranges.into_iter())
    }
}
