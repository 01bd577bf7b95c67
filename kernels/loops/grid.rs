//! The loops of one kernel call, and how a row of them is written.

use super::{Axis, Stores};
use crate::kernels::simd::{
    Element, Lane, Ptr, Simd, Vector, WIDEST, keep_rolled, prefetch_target,
};

/// The three innermost loops of a nest, which is what one kernel call covers.
#[derive(Clone, Copy, Debug)]
pub struct Grid<const N: usize> {
    pub axes: [Axis<N>; 3],
    /// The bytes in an element, for the kernel that has no type.
    pub chunk: usize,
    pub stores: Stores,
}

impl<const N: usize> Grid<N> {
    #[inline(always)]
    pub const fn new(axes: [Axis<N>; 3]) -> Self {
        Self { axes, chunk: 0, stores: Stores::Plain }
    }

    /// Visits the start of each row.
    #[inline(always)]
    pub fn for_each_row(&self, ptrs: [Ptr; N], mut visit: impl FnMut([Ptr; N])) {
        let [planes, rows, _] = self.axes;
        for plane in 0..planes.len {
            let mut row = planes.step(ptrs, plane);
            for _ in 0..rows.len {
                visit(row);
                row = rows.step(row, 1);
            }
        }
    }

    #[inline(always)]
    pub fn for_each_element(&self, ptrs: [Ptr; N], mut visit: impl FnMut([Ptr; N])) {
        let columns = self.axes[2];
        self.for_each_row(
            ptrs,
            #[inline(always)]
            |mut ptrs| {
                for _ in 0..columns.len {
                    visit(ptrs);
                    ptrs = columns.step(ptrs, 1);
                }
            },
        );
    }
}

/// A row of values, of which vectors of any width can be computed.
pub trait Row<W: Lane> {
    /// # Safety
    /// What the values from `index` to the vector's end are computed from must be readable.
    unsafe fn at<S: Simd>(&self, simd: S, index: usize) -> Vector<S, W>;
}

/// Rows of this many vectors gain more from aligned stores than one extra vector costs.
const VECTORS_WORTH_ALIGNING: usize = 16;

/// Writes `len` values as `T`s.
///
/// The two ends overlap the middle. They are computed first and stored last, so the values may be read from
/// the row that is being written, unless it is streamed.
///
/// # Safety
/// The row must be writable and hold at least one vector, and `len` values be computable. If it is streamed, a
/// fence must follow.
#[cfg_attr(optimised, inline(always))]
pub unsafe fn write_row<S: Simd, W: Lane, T: Element>(
    simd: S,
    to: Ptr,
    len: usize,
    stores: Stores,
    values: &impl Row<W>,
) {
    let (lanes, group) = (S::lanes::<W>(), S::Group::lanes::<W>());
    let last = len - lanes;
    let first = if len >= VECTORS_WORTH_ALIGNING * lanes {
        to.gap_to(lanes * T::SIZE) / T::SIZE
    } else {
        0
    };
    let streams = const { T::ID == W::ID }
        && stores == Stores::Streamed
        && len >= VECTORS_WORTH_ALIGNING * lanes
        && to.gap_to(T::SIZE) == 0;
    // SAFETY: no vector reaches past `len`, and those that are streamed start at `first`, which is aligned.
    unsafe {
        let tail = values.at(simd, last);
        let (head, mut index) = (if first > 0 { values.at(simd, 0) } else { tail }, first);
        if streams {
            // Nothing may touch streamed bytes before the fence, so the ends go first.
            if first > 0 {
                head.store(to);
            }
            if !(len - first).is_multiple_of(lanes) {
                tail.store(to.element::<T>(last));
            }
        }
        let groups_end = first + (len - first) / group * group;
        while index < groups_end {
            let (vector, place) = (values.at(simd.group(), index), to.element::<T>(index));
            if streams {
                vector.stream(place);
            } else {
                if stores == Stores::Prefetched {
                    for line in 0..(group * T::SIZE).div_ceil(WIDEST) {
                        prefetch_target(place.element::<u8>(line * WIDEST));
                    }
                }
                vector.store_as::<T>(place);
            }
            index += group;
            keep_rolled();
        }
        while index < last + usize::from(streams) {
            let (vector, place) = (values.at(simd, index), to.element::<T>(index));
            if streams {
                vector.stream(place)
            } else {
                vector.store_as::<T>(place)
            }
            index += lanes;
            keep_rolled();
        }
        if !streams {
            tail.store_as::<T>(to.element::<T>(last));
            if first > 0 {
                head.store_as::<T>(to);
            }
        }
    }
}
