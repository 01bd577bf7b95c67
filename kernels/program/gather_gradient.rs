//! Summing a gather's gradient.
//!
//! The indices are sorted by the slice that they name. Each slice of the table is then one sum, which is rounded once
//! and whose order no thread changes. Slices with no rows to speak of are instead added where they fall, in `f64`.

use core::slice;

use half::{bf16, f16};

use super::fold::CHAIN;
use crate::kernels::DType;
use crate::kernels::loops::{Axis, Machine};
use crate::kernels::movement::Gathering;
use crate::kernels::simd::{Element, Float, Portable, Ptr, Scalar, Simd, Vector, prefetch};

/// The elements of a slice that are summed at a time.
const COLUMNS: usize = 128;

/// The most children of a node in a long sum's tree.
const CHILDREN: usize = 16;

/// How many members ahead a row is asked for. They lie anywhere, and a branch between them hides the next from the CPU.
const AHEAD: usize = 16;

/// A shorter row of a slice does not repay sorting the indices.
const LEAST_SORTED_COLUMNS: usize = 8;

/// Fewer places and indices together do not repay a loop over them.
const LEAST_SCATTERED: usize = 64;

/// The scratch memory for a table's axis of `len`, and `count` indices.
pub fn gather_gradient_bytes(len: usize, count: usize) -> usize {
    len.saturating_add(count).saturating_add(2).saturating_mul(size_of::<f64>())
}

impl Gathering<'_> {
    /// Sets each slice of the table to the sum of the picked ones that came from it, or `adds` that. Both have one float
    /// type.
    ///
    /// # Safety
    /// The tensors must be valid. The table must not be empty, be apart from the others, and be initialised if it is added
    /// to. `scratch` must be aligned and initialised, and hold [`gather_gradient_bytes`].
    pub unsafe fn backward(&self, machine: Machine<'_>, scratch: Ptr, adds: bool) {
        let (len, count) = (self.table_shape[self.axis], self.count());
        let (mut outer, stride) = (self.slice(), self.table.strides[self.axis]);
        outer.follow(1);
        let columns = outer.innermost();
        let has_rows = columns.strides[1].unsigned_abs() < stride.unsigned_abs();
        let is_sorted = if has_rows {
            columns.len >= LEAST_SORTED_COLUMNS
        } else {
            len + count < LEAST_SCATTERED
        };
        if self.table.dtype != DType::F64 && !is_sorted {
            let scatter = match self.table.dtype {
                DType::F16 => Self::scatter::<f16>,
                DType::BF16 => Self::scatter::<bf16>,
                _ => Self::scatter::<f32>,
            };
            // SAFETY: the scratch memory has an `f64` for each place, and each step is one element of every slice.
            return unsafe {
                let sums = slice::from_raw_parts_mut(scratch.cast(), len);
                outer.for_each([self.picked.ptr, self.table.ptr], |ptrs| {
                    scatter(self, ptrs, sums, adds)
                })
            };
        }
        // SAFETY: the two lists are the scratch memory, and the range is all of the indices.
        let (starts, members) = unsafe {
            let starts = slice::from_raw_parts_mut(scratch.cast::<usize>(), len + 2);
            let members =
                slice::from_raw_parts_mut(scratch.element::<usize>(len + 2).cast::<isize>(), count);
            // A host's other thread may change the indices between the two readings. Every member is then still an offset.
            starts.fill(0);
            members.fill(0);
            self.for_each_index(0..count, |_, place| starts[place + 2] += 1);
            (2..len + 2).for_each(|place| starts[place] += starts[place - 1]);
            self.for_each_index(0..count, |offset, place| {
                members.get_mut(starts[place + 1]).into_iter().for_each(|member| *member = offset);
                starts[place + 1] += 1;
            });
            (&*starts, &*members)
        };
        outer.pop();
        let sum = match self.table.dtype {
            DType::F16 => sum_slice::<f16, f32>,
            DType::BF16 => sum_slice::<bf16, f32>,
            DType::F32 => sum_slice::<f32, f32>,
            _ => sum_slice::<f64, f64>,
        };
        // If the slices lie side by side, a few columns of all of them stay in the cache.
        let at_once = if has_rows { columns.len } else { COLUMNS / 8 };
        machine.share(len, &|_, places| {
            outer.for_each([self.picked.ptr, self.table.ptr], |ptrs| {
                for first in (0..columns.len).step_by(at_once) {
                    let ([picked, table], some) = (
                        columns.step(ptrs, first),
                        Axis { len: at_once.min(columns.len - first), ..columns },
                    );
                    for place in places.clone() {
                        let own = starts[place]..starts[place + 1];
                        let later =
                            members.iter().skip(own.start + AHEAD).take(own.len().min(AHEAD));
                        later.for_each(|&offset| prefetch(picked.offset(offset)));
                        // SAFETY: these are columns of the slices, and only this task has this one of the table's.
                        unsafe {
                            sum(
                                [picked, table.step(place, stride)],
                                some,
                                members.get(own).unwrap_or(&[]),
                                adds,
                            )
                        };
                    }
                }
            });
        });
    }

    /// Sums one element of every slice. In `f64`, no count of `f32`s needs a tree to stay within the bound for sums.
    ///
    /// # Safety
    /// As [`Self::backward`], for the elements that start at these addresses. There must be a sum for each place.
    unsafe fn scatter<T: Element>(&self, [picked, table]: [Ptr; 2], sums: &mut [f64], adds: bool) {
        // SAFETY: each offset is that of an index, and each place one of the table's.
        unsafe {
            let load = |element: Ptr| Vector::<_, f32>::load_as::<T>(Scalar, element).lane(0);
            sums.fill(if adds { -0.0 } else { 0.0 });
            self.for_each_index(0..self.count(), |offset, place| {
                sums[place] += f64::from(load(picked.offset(offset)))
            });
            for (place, &sum) in sums.iter().enumerate() {
                let element = table.step(place, self.table.strides[self.axis]);
                let sum = if adds { sum + f64::from(load(element)) } else { sum };
                Vector::splat(Scalar, sum as f32).store_as::<T>(element);
            }
        }
    }
}

/// Visits the elements of a row, in a loop that the compiler can vectorise if they are contiguous.
#[inline(always)]
fn along<T, W>(first: Ptr, stride: isize, totals: &mut [W], visit: impl Fn(Ptr, &mut W)) {
    match stride == size_of::<T>() as isize {
        true => totals
            .iter_mut()
            .enumerate()
            .for_each(|(column, total)| visit(first.element::<T>(column), total)),
        false => totals
            .iter_mut()
            .enumerate()
            .for_each(|(column, total)| visit(first.step(column, stride), total)),
    }
}

/// # Safety
/// The columns must be valid in the table, and at each member's offset in the picked tensor.
unsafe fn sum_slice<T: Element, W: Float>(
    ptrs: [Ptr; 2],
    columns: Axis<2>,
    members: &[isize],
    adds: bool,
) {
    if members.is_empty() && adds {
        return;
    }
    if columns.len == 1 && members.len() <= CHAIN {
        // SAFETY: the caller lends the element of the table, and that of each member.
        return unsafe {
            let load = |element: Ptr| Vector::<_, W>::load_as::<T>(Scalar, element);
            let total = members.iter().fold(Vector::splat(Scalar, W::zero()), |total, &offset| {
                total + load(ptrs[0].offset(offset))
            });
            if adds { total + load(ptrs[1]) } else { total }.store_as::<T>(ptrs[1]);
        };
    }
    let mut room = [core::mem::MaybeUninit::<W>::uninit(); COLUMNS];
    for first in (0..columns.len).step_by(COLUMNS) {
        let ([picked, table], len) = (columns.step(ptrs, first), COLUMNS.min(columns.len - first));
        // SAFETY: zero bits are a float, and the caller lends these columns.
        unsafe {
            room.as_mut_ptr().write_bytes(0, len);
            let totals = slice::from_raw_parts_mut(room.as_mut_ptr().cast::<W>(), len);
            add_members::<T, W>(picked, columns.strides[0], members, totals);
            if adds {
                add_members::<T, W>(table, columns.strides[1], &[0], totals);
            }
            along::<T, W>(table, columns.strides[1], totals, |element, total| {
                Vector::splat(Scalar, *total).store_as::<T>(element)
            });
        }
    }
}

/// # Safety
/// At each member's offset there must be a row of as many `T`s as there are totals, which are at most [`COLUMNS`].
unsafe fn add_members<T: Element, W: Float>(
    first: Ptr,
    stride: isize,
    members: &[isize],
    totals: &mut [W],
) {
    // SAFETY: the caller lends each member's row.
    unsafe {
        if members.len() <= CHAIN {
            // The compiler does not vectorise the conversion of an `f16`.
            let (lanes, len) = (Portable::lanes::<W>(), totals.len());
            let is_packed = T::ID == f16::ID && stride == T::SIZE as isize;
            let (vectors, rest) =
                totals.split_at_mut(if is_packed { len - len % lanes } else { 0 });
            for row in members.iter().map(|&offset| first.offset(offset)) {
                for (index, sums) in vectors.chunks_exact_mut(lanes).enumerate() {
                    let (sums, from) =
                        (Ptr::new(sums.as_mut_ptr()), row.element::<T>(index * lanes));
                    (Vector::<_, W>::load(Portable, sums) + Vector::load_as::<T>(Portable, from))
                        .store(sums);
                }
                along::<T, W>(row.element::<T>(vectors.len()), stride, rest, |element, total| {
                    *total = *total + Vector::<_, W>::load_as::<T>(Scalar, element).lane(0)
                });
            }
            return;
        }
        for child in members.chunks(members.len().div_ceil(CHILDREN).max(CHAIN)) {
            let mut sums = [W::zero(); COLUMNS];
            add_members::<T, W>(first, stride, child, &mut sums[..totals.len()]);
            totals.iter_mut().zip(sums).for_each(|(total, sum)| *total = *total + sum);
        }
    }
}
