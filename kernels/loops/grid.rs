//! The loops of one kernel call, and how a row of them is written.

use core::{mem::MaybeUninit, ops::Range};

use super::{Axis, Stores};
use crate::kernels::simd::{
    Element, Lane, Ptr, Simd, Vector, keep_rolled, opaque, opaque_count, prefetch_targets,
};

/// The three innermost loops of a nest, which is what one kernel call covers. None is empty.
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
    pub fn for_each_row(&self, ptrs: [Ptr; N], visit: impl FnMut([Ptr; N])) {
        self.for_first_rows(self.axes[1].len, ptrs, visit);
    }

    /// Visits the start of `count` rows in each plane, which is at least one.
    #[inline(always)]
    pub fn for_first_rows(&self, count: usize, ptrs: [Ptr; N], mut visit: impl FnMut([Ptr; N])) {
        debug_assert!(self.axes[0].len > 0 && count > 0);
        let (mut row, mut plane, mut rows_left) = (ptrs, 0, count);
        loop {
            visit(row);
            // The strides stay in memory. Copying them out would take as long as a short call's work.
            let [planes, rows, _] = &opaque(self).axes;
            rows_left -= 1;
            if rows_left > 0 {
                row = rows.step(row, 1);
            } else if plane + 1 < planes.len {
                (plane, rows_left) = (plane + 1, count);
                row = planes.step(ptrs, plane);
            } else {
                return;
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

    #[inline(always)]
    fn asks_ahead(&self) -> bool {
        false
    }

    /// Asks for what a later kernel will need, in step with so many bytes of the values from `index` on.
    #[inline(always)]
    fn ask_ahead(&self, _index: usize, _bytes: usize) {}

    /// Whether it gains enough from a whole [group](Simd::Group) at a time to be worth the code.
    const NEEDS_GROUPS: bool = W::ID == <f32 as Element>::ID;
}

/// Rows of this many vectors gain more from aligned stores than one extra vector costs.
const VECTORS_WORTH_ALIGNING: usize = 16;

/// Writes `len` values as `T`s.
///
/// A single vector at either end may overlap its neighbour, so it is stored only once the next is computed. The values
/// may thus be read from the row that is being written, unless it is streamed.
///
/// # Safety
/// The row must be writable and hold at least one vector, and `len` values be computable. If it is streamed, a
/// fence must follow.
#[cfg_attr(optimised, inline(always))]
pub unsafe fn write_row<S: Simd, W: Lane, T: Element, R: Row<W>>(
    simd: S,
    to: Ptr,
    len: usize,
    stores: Stores,
    values: &R,
) {
    let lanes = S::lanes::<W>();
    let group = if const { takes_lines::<S, W, R>() } {
        S::Line::lanes::<W>()
    } else {
        S::Group::lanes::<W>()
    };
    let Parts { groups, streams } = match const { S::Group::BYTES > S::BYTES } {
        true => Parts::new::<T>(to, len, [lanes, group]),
        false => Parts { groups: 0..0, streams: false },
    };
    let streams = const { T::ID == W::ID } && streams && stores == Stores::Streamed;
    let extras = Extras::new(streams, stores, const { S::BYTES >= 32 } && values.asks_ahead());
    let mut spare = MaybeUninit::<Vector<S, W>>::uninit();
    let spare = Ptr::new(spare.as_mut_ptr());
    let (mut held, mut place, mut index) = (Vector::splat(simd, W::zero()), spare, 0);
    // SAFETY: no vector reaches past `len`, and `spare` has room for one. Those that are streamed are aligned, and no
    // later store touches them.
    unsafe {
        loop {
            if const { S::Group::BYTES > S::BYTES } && index == groups.start {
                if streams {
                    held.store(core::mem::replace(&mut place, spare));
                }
                while index < groups.end {
                    if const { takes_lines::<S, W, R>() } {
                        write_group::<_, W, T>(simd.line(), to, index, extras, values);
                    } else {
                        write_group::<_, W, T>(simd.group(), to, index, extras, values);
                    }
                    index += group;
                    keep_rolled();
                }
                if index == len {
                    break;
                }
            }
            let next = values.at(simd, index);
            held.store_as::<T>(place);
            (held, place) = (next, to.element::<T>(index));
            if index == len - lanes {
                break;
            }
            index =
                if index < groups.start { groups.start } else { (index + lanes).min(len - lanes) };
            keep_rolled();
        }
        held.store_as::<T>(place);
    }
}

/// Whether a row's groups are cut down to cache lines.
const fn takes_lines<S: Simd, W: Lane, R: Row<W>>() -> bool {
    !R::NEEDS_GROUPS && S::Line::BYTES < S::Group::BYTES
}

/// Where a row is written in groups of vectors, and whether those are aligned for streaming.
struct Parts {
    groups: Range<usize>,
    streams: bool,
}

impl Parts {
    #[inline(always)]
    fn new<T: Element>(to: Ptr, len: usize, [lanes, group]: [usize; 2]) -> Self {
        let is_long = len >= VECTORS_WORTH_ALIGNING * lanes;
        let first = if is_long { to.gap_to(lanes * T::SIZE) / T::SIZE } else { 0 };
        // They keep clear of a last vector that overlaps.
        let end = if (len - first).is_multiple_of(lanes) { len } else { len - lanes };
        Self {
            groups: first..end - (end - first) % group,
            streams: is_long && to.gap_to(T::SIZE) == 0,
        }
    }
}

/// What a group does besides a plain store. A loop with none of it tests one register, and steps nothing else.
#[derive(Clone, Copy)]
struct Extras(usize);

impl Extras {
    const STREAMS: usize = 1;
    const PREFETCHES: usize = 2;
    const ASKS_AHEAD: usize = 4;

    #[inline(always)]
    fn new(streams: bool, stores: Stores, asks_ahead: bool) -> Self {
        let bit = |bit: usize, is_set: bool| bit * usize::from(is_set);
        Self(opaque_count(
            bit(Self::STREAMS, streams)
                | bit(Self::PREFETCHES, stores == Stores::Prefetched)
                | bit(Self::ASKS_AHEAD, asks_ahead),
        ))
    }
}

/// # Safety
/// The vector from `index` on must be computable, and writable in the row at `to`. If it streams, it must be aligned, and
/// a fence follow.
#[inline(always)]
unsafe fn write_group<S: Simd, W: Lane, T: Element>(
    simd: S,
    to: Ptr,
    index: usize,
    Extras(extras): Extras,
    values: &impl Row<W>,
) {
    // SAFETY: both stores are of those lanes.
    unsafe {
        let vector = values.at(simd, index);
        if extras != 0 {
            let index = opaque_count(index);
            if extras & Extras::ASKS_AHEAD != 0 {
                values.ask_ahead(index, S::BYTES);
            }
            if const { T::ID == W::ID } && extras & Extras::STREAMS != 0 {
                return vector.stream(to.element::<T>(index));
            }
            if extras & Extras::PREFETCHES != 0 {
                prefetch_targets(to.element::<T>(index), S::lanes::<W>() * T::SIZE);
            }
        }
        vector.store_as::<T>(to.element::<T>(index));
    }
}
