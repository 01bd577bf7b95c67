//! Copying the slices of a table that indices name.

use core::ops::{BitOr, Range};

use super::Chunks;
use crate::kernels::DType;
use crate::kernels::loops::{Axis, Machine, Nest, Strided, for_each};
use crate::kernels::simd::{Ptr, keep_rolled, prefetch};

/// How many indices are turned into offsets at a time, for all the slices that they name.
const BATCH: usize = 256;

/// Up to here, a call of `memcpy` takes longer than the copy.
const SHORT_SLICE_BYTES: usize = 128;

pub struct Gathering<'a> {
    pub(in crate::kernels) table: Strided,
    /// It has the table's axes, with those of the indices in place of `axis`.
    pub(in crate::kernels) picked: Strided,
    /// `i32` or `i64`.
    indices: Strided,
    pub(in crate::kernels) table_shape: &'a [usize],
    index_shape: &'a [usize],
    pub(in crate::kernels) axis: usize,
    /// Over the picked tensor and the indices.
    index_loops: Nest<2>,
}

/// An index that is out of range, and where it is among the indices.
pub struct WildIndex {
    pub index: i64,
    pub place: alloc::vec::Vec<usize>,
}

impl<'a> Gathering<'a> {
    pub fn new(
        [table, picked, indices]: [Strided; 3],
        [table_shape, index_shape]: [&'a [usize]; 2],
        axis: usize,
    ) -> Self {
        let mut index_loops = Nest::new();
        for (own, &len) in index_shape.iter().enumerate().filter(|_| !index_shape.contains(&0)) {
            index_loops.push_merging(len, [picked.strides[axis + own], indices.strides[own]]);
        }
        Self { table, picked, indices, table_shape, index_shape, axis, index_loops }
    }

    pub(in crate::kernels) fn count(&self) -> usize {
        self.index_shape.iter().product()
    }

    /// Where the first of some indices lies, as [`Self::for_each_raw`] has it, and how many of them are in its row.
    #[inline(never)]
    fn row_from(&self, range: Range<usize>) -> ([Ptr; 2], usize) {
        let len = self.index_loops.innermost().len;
        (
            self.index_loops.nth([Ptr::NULL, self.indices.ptr], range.start),
            (len - range.start % len).min(range.len()),
        )
    }

    /// Visits some of the indices, in row-major order: each one's offset in the picked tensor, and its value.
    ///
    /// # Safety
    /// The indices must be valid, and the range lie within their count.
    #[inline(always)]
    unsafe fn for_each_raw(&self, range: Range<usize>, mut visit: impl FnMut(isize, i64)) {
        let (row, mut done) = (self.index_loops.innermost(), range.start);
        while done < range.end {
            let (first, count) = self.row_from(done..range.end);
            let places = (0..count).map(|step| row.step(first, step));
            // SAFETY: each place has one of the indices.
            unsafe {
                if self.indices.dtype == DType::I32 {
                    places.for_each(|[offset, index]| {
                        visit(offset.position(), index.read::<i32>().into())
                    });
                } else {
                    places.for_each(|[offset, index]| visit(offset.position(), index.read()));
                }
            }
            done += count;
        }
    }

    /// As [`Self::for_each_raw`], with the place on the table's axis, which must not be empty. No value leads outside it.
    ///
    /// # Safety
    /// As that.
    #[inline(always)]
    pub(in crate::kernels) unsafe fn for_each_index(
        &self,
        range: Range<usize>,
        mut visit: impl FnMut(isize, usize),
    ) {
        let len = self.table_shape[self.axis];
        let place = move |index: i64| {
            // A branch keeps the address from waiting, so that more loads are under way at once.
            if (index as u64) < len as u64 {
                return index as usize;
            }
            keep_rolled();
            (index.wrapping_add(len as i64) as usize).min(len - 1)
        };
        // SAFETY: the contracts are the same.
        unsafe { self.for_each_raw(range, |offset, index| visit(offset, place(index))) }
    }

    /// # Safety
    /// The indices must be valid.
    pub unsafe fn check(&self) -> Result<(), WildIndex> {
        let len = self.table_shape[self.axis] as i64;
        let is_wild = |index: i64| index < -len || index >= len;
        // It is negative for a wild index, or if it overflows. It has no comparison, which some vectors lack.
        let margin = |index: i64| index.wrapping_add(len) | (len - 1).wrapping_sub(index);
        let mut margins = 0;
        let (mut rows, is_narrow) = (self.index_loops.clone(), self.indices.dtype == DType::I32);
        let Axis { len: count, strides: [_, stride] } = rows.pop();
        // SAFETY: each row has that many of the indices.
        unsafe {
            if self.count() > 0 && stride == self.indices.dtype.size() as isize {
                rows.for_each([Ptr::NULL, self.indices.ptr], |[_, row]| {
                    let narrow = |place| margin(row.element::<i32>(place).read::<i32>().into());
                    let wide = |place| margin(row.element::<i64>(place).read());
                    margins |= match is_narrow {
                        true => (0..count).map(narrow).fold(0, BitOr::bitor),
                        false => (0..count).map(wide).fold(0, BitOr::bitor),
                    };
                });
            } else {
                self.for_each_raw(0..self.count(), |_, index| margins |= margin(index));
            }
        }
        if margins >= 0 {
            return Ok(());
        }
        let (mut wild, mut number) = (None, 0);
        // SAFETY: as above.
        unsafe {
            self.for_each_raw(0..self.count(), |_, index| {
                wild = wild.or(is_wild(index).then_some((index, number)));
                number += 1;
            });
        }
        let Some((index, mut number)) = wild else { return Ok(()) };
        let mut place = self.index_shape.to_vec();
        place.iter_mut().rev().for_each(|len| (number, *len) = (number / *len, number % *len));
        Err(WildIndex { index, place })
    }

    /// The loops over one slice of the picked tensor and of the table. Neither may be empty.
    pub(in crate::kernels) fn slice(&self) -> Nest<2> {
        let mut nest = Nest::new();
        for (axis, &len) in
            self.table_shape.iter().enumerate().filter(|(axis, _)| *axis != self.axis)
        {
            let own = if axis < self.axis { axis } else { axis + self.index_shape.len() - 1 };
            nest.push(len, [self.picked.strides[own], self.table.strides[axis]]);
        }
        nest
    }

    /// # Safety
    /// The three tensors must be valid and not empty, and the picked one apart from the others.
    pub unsafe fn forward(&self, machine: Machine<'_>) {
        let mut slice = self.slice();
        slice.follow(0);
        let Chunks { nest: mut outer, chunk } = Chunks::new(slice, self.table.dtype.size());
        // The indices take their turn among the other loops where the output's memory has them.
        let strides = self.index_shape.iter().zip(&self.picked.strides[self.axis..]);
        let step = strides
            .filter(|(len, _)| **len > 1)
            .map(|(_, stride)| stride.unsigned_abs())
            .min()
            .unwrap_or(usize::MAX);
        let inner: Nest<2> = outer
            .axes
            .drain(outer.axes.partition_point(|axis| axis.strides[0].unsigned_abs() > step)..)
            .collect();
        // SAFETY: each task has its own indices or its own slice of the outer loops, and so of the output.
        unsafe {
            match outer.elements() > self.count() {
                true => machine.share_nest(&outer, &|_, outer| {
                    self.copy(0..self.count(), [outer, &inner], chunk)
                }),
                false => machine
                    .share(self.count(), &|_, range| self.copy(range, [&outer, &inner], chunk)),
            }
        }
    }

    /// # Safety
    /// As [`Self::forward`], for some of the indices, and loops that together are a part of a slice.
    unsafe fn copy(&self, range: Range<usize>, [outer, inner]: [&Nest<2>; 2], chunk: usize) {
        let (mut offsets, stride) = ([[0; 2]; BATCH], self.table.strides[self.axis]);
        let (ptrs, is_strided) = ([self.picked.ptr, self.table.ptr], !inner.axes.is_empty());
        if outer.elements() == 1 && !is_strided && chunk <= SHORT_SLICE_BYTES {
            // SAFETY: the caller lends those indices, and the one chunk that each names.
            return unsafe { self.copy_short(Slices::Named(range), outer.start(ptrs), chunk) };
        }
        for first in range.clone().step_by(BATCH) {
            let mut count = 0;
            // SAFETY: the batch is a part of the range, and each offset leads to a slice of its tensor.
            unsafe {
                self.for_each_index(first..range.end.min(first + BATCH), |offset, place| {
                    offsets[count] = [offset, place as isize * stride];
                    count += 1;
                });
                outer.for_each(ptrs, |ptrs| match (chunk, &offsets[..count]) {
                    (..=SHORT_SLICE_BYTES, offsets) if !is_strided => {
                        self.copy_short(Slices::Listed(offsets), ptrs, chunk)
                    }
                    (1, offsets) => copy_slices(ptrs, offsets, inner, 1),
                    (2, offsets) => copy_slices(ptrs, offsets, inner, 2),
                    (4, offsets) => copy_slices(ptrs, offsets, inner, 4),
                    (8, offsets) => copy_slices(ptrs, offsets, inner, 8),
                    (_, offsets) => copy_slices(ptrs, offsets, inner, chunk),
                });
            }
        }
    }

    /// Copies slices that are one chunk each, of at most [`SHORT_SLICE_BYTES`].
    ///
    /// # Safety
    /// Any indices must be valid. Each slice must be valid from `ptrs` on, with the two sides apart.
    #[inline(never)]
    unsafe fn copy_short(&self, slices: Slices<'_>, ptrs: [Ptr; 2], chunk: usize) {
        let copy = match chunk {
            1 => Self::copy_ends::<1, false>,
            2 => Self::copy_ends::<2, false>,
            3 => Self::copy_ends::<2, true>,
            4 => Self::copy_ends::<4, false>,
            5..8 => Self::copy_ends::<4, true>,
            8 => Self::copy_ends::<8, false>,
            9..=16 => Self::copy_ends::<8, true>,
            17..=32 => Self::copy_ends::<16, true>,
            33..=64 => Self::copy_ends::<32, true>,
            _ => Self::copy_ends::<64, true>,
        };
        // SAFETY: the chunk is neither shorter than its ends, nor longer than both.
        unsafe { copy(self, slices, ptrs, chunk) }
    }

    /// Copies the first `BYTES` of each chunk, and the last too if `BOTH`.
    ///
    /// # Safety
    /// As [`Self::copy_short`], for chunks of at least `BYTES`.
    unsafe fn copy_ends<const BYTES: usize, const BOTH: bool>(
        &self,
        slices: Slices<'_>,
        [to, from]: [Ptr; 2],
        chunk: usize,
    ) {
        let stride = self.table.strides[self.axis];
        // SAFETY: the caller lends the indices and each chunk.
        unsafe {
            let copy = |[picked, source]: [isize; 2]| {
                to.offset(picked).copy_ends::<BYTES, BOTH>(from.offset(source), chunk);
                keep_rolled();
            };
            match slices {
                Slices::Named(range) => self
                    .for_each_index(range, |offset, place| copy([offset, place as isize * stride])),
                Slices::Listed(offsets) => offsets.iter().copied().for_each(copy),
            }
        }
    }
}

enum Slices<'a> {
    /// By some of the indices.
    Named(Range<usize>),
    /// By their offsets in the picked tensor and in the table, which is faster if outer loops use those again.
    Listed(&'a [[isize; 2]]),
}

/// # Safety
/// At each pair of offsets the loops must be valid for chunks of that size, with the two sides apart.
#[inline(always)]
unsafe fn copy_slices([to, from]: [Ptr; 2], offsets: &[[isize; 2]], inner: &Nest<2>, chunk: usize) {
    /// The hardware cannot foresee where a slice starts.
    const AHEAD: usize = 2;
    // SAFETY: the caller lends each chunk.
    let copy = |[to, from]: [Ptr; 2]| unsafe { to.copy_from(from, chunk) };
    let axes = &inner.axes[..];
    for (number, &[picked, source]) in offsets.iter().enumerate() {
        if let Some(later) = offsets.get(number + AHEAD) {
            prefetch(from.offset(later[1]));
        }
        for_each(axes, [to.offset(picked), from.offset(source)], copy);
    }
}
