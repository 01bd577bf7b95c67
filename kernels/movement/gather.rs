//! Copying the slices of a table that indices name.

use core::ops::Range;

use super::Chunks;
use crate::kernels::DType;
use crate::kernels::loops::{Machine, Nest, Strided, for_each};
use crate::kernels::simd::{Ptr, keep_rolled, prefetch};

/// How many indices are turned into offsets at a time, for all the slices that they name.
const BATCH: usize = 256;

pub struct Gathering<'a> {
    pub table: Strided,
    /// It has the table's axes, with those of the indices in place of `axis`.
    pub picked: Strided,
    /// `i32` or `i64`.
    pub indices: Strided,
    pub table_shape: &'a [usize],
    pub index_shape: &'a [usize],
    pub axis: usize,
}

/// An index that is out of range, and where it is among the indices.
pub struct WildIndex {
    pub index: i64,
    pub place: alloc::vec::Vec<usize>,
}

impl Gathering<'_> {
    pub(in crate::kernels) fn count(&self) -> usize {
        self.index_shape.iter().product()
    }

    /// Visits some of the indices, in row-major order: each one's offset in the picked tensor, and its value.
    ///
    /// # Safety
    /// The indices must be valid, and the range lie within their count.
    #[inline(always)]
    unsafe fn for_each_raw(&self, range: Range<usize>, mut visit: impl FnMut(isize, i64)) {
        let mut nest = Nest::new();
        for (axis, &len) in self.index_shape.iter().enumerate().filter(|_| !range.is_empty()) {
            nest.push_merging(
                len,
                [self.picked.strides[self.axis + axis], self.indices.strides[axis]],
            );
        }
        let (row, mut done) = (nest.innermost(), range.start);
        while done < range.end {
            let (first, count) = (
                nest.nth([Ptr::NULL, self.indices.ptr], done),
                (row.len - done % row.len).min(range.end - done),
            );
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
            (index.wrapping_add(if index < 0 { len as i64 } else { 0 }) as usize).min(len - 1)
        };
        // SAFETY: the contracts are the same.
        unsafe { self.for_each_raw(range, |offset, index| visit(offset, place(index))) }
    }

    /// # Safety
    /// The indices must be valid.
    pub unsafe fn check(&self) -> Result<(), WildIndex> {
        let (len, mut wild, mut number) = (self.table_shape[self.axis] as u64, None, 0);
        let find = |_, index: i64| {
            if len.wrapping_add_signed(index) >= 2 * len {
                wild.get_or_insert((index, number));
            }
            number += 1;
        };
        // SAFETY: the range is all of the indices.
        unsafe { self.for_each_raw(0..self.count(), find) };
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
        for first in range.clone().step_by(BATCH) {
            let mut count = 0;
            // SAFETY: the batch is a part of the range, and each offset leads to a slice of its tensor.
            unsafe {
                self.for_each_index(first..range.end.min(first + BATCH), |offset, place| {
                    offsets[count] = [offset, place as isize * stride];
                    count += 1;
                });
                outer.for_each([self.picked.ptr, self.table.ptr], |ptrs| {
                    let (offsets, is_strided) = (&offsets[..count], !inner.axes.is_empty());
                    match chunk {
                        1 if is_strided => copy_slices(ptrs, offsets, inner, 1),
                        2 if is_strided => copy_slices(ptrs, offsets, inner, 2),
                        4 if is_strided => copy_slices(ptrs, offsets, inner, 4),
                        8 if is_strided => copy_slices(ptrs, offsets, inner, 8),
                        _ if is_strided => copy_slices(ptrs, offsets, inner, chunk),
                        1 => copy_chunks::<1, false>(ptrs, offsets, chunk),
                        2 => copy_chunks::<2, false>(ptrs, offsets, chunk),
                        3 => copy_chunks::<2, true>(ptrs, offsets, chunk),
                        4 => copy_chunks::<4, false>(ptrs, offsets, chunk),
                        5..8 => copy_chunks::<4, true>(ptrs, offsets, chunk),
                        8 => copy_chunks::<8, false>(ptrs, offsets, chunk),
                        9..=16 => copy_chunks::<8, true>(ptrs, offsets, chunk),
                        17..=32 => copy_chunks::<16, true>(ptrs, offsets, chunk),
                        33..=64 => copy_chunks::<32, true>(ptrs, offsets, chunk),
                        65..=128 => copy_chunks::<64, true>(ptrs, offsets, chunk),
                        _ => copy_slices(ptrs, offsets, inner, chunk),
                    }
                });
            }
        }
    }
}

/// Slices that are one chunk each, of `BYTES`, or of up to twice as many if `BOTH`.
///
/// # Safety
/// At each pair of offsets such a chunk must be valid, with the two sides apart.
#[inline(always)]
unsafe fn copy_chunks<const BYTES: usize, const BOTH: bool>(
    [to, from]: [Ptr; 2],
    offsets: &[[isize; 2]],
    chunk: usize,
) {
    for &[picked, source] in offsets {
        // SAFETY: the caller lends each chunk.
        unsafe { to.offset(picked).copy_ends::<BYTES, BOTH>(from.offset(source), chunk) };
        keep_rolled();
    }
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
