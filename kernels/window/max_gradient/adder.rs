//! Adding gradients to the elements that their windows name.

use core::array::from_fn;
use core::hint::select_unpredictable;
use core::ops::ControlFlow;

use half::{bf16, f16};

use super::sparse::Sparse;
use crate::kernels::loops::{Axis, Nest, cache_bytes};
use crate::kernels::simd::{
    Element, Float, Lane, Portable, Ptr, SECTION, Scalar, Simd, Vector, keep_rolled,
};
use crate::kernels::window::lane_type::LaneType;

/// The windows that are read at a time.
const GROUP: usize = 8;

/// The bytes that are cleared at a time. The stores of so few are still under way while their windows are added.
const CLEARED_BYTES: usize = 3 << 9;

/// How a window names its element: by a key or by an index, whose low word is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Code {
    /// The bits that hold the number, and those that are inverted.
    mask: u64,
    inverted: u64,
    /// The number of the slab's first element.
    first: u64,
}

impl Code {
    pub fn index(first: u64) -> Self {
        Self { mask: u64::MAX, inverted: 0, first }
    }

    /// For keys of `size` bytes, whose lower half holds the number.
    pub fn key(size: usize, first: u64) -> Self {
        Self { mask: u64::MAX >> (64 - 4 * size), inverted: u64::MAX, first }
    }

    /// The number, counted from the slab's first.
    ///
    /// # Safety
    /// A word must be readable at `from`.
    #[inline(always)]
    unsafe fn number(self, from: Ptr) -> u64 {
        // SAFETY: the contracts are the same.
        (unsafe { from.read::<u64>() } ^ self.inverted).wrapping_sub(self.first) & self.mask
    }
}

/// Adds gradients to the sums of a slab.
pub enum Adder<'a, 'm> {
    /// Sums of the gradients' working type.
    Dense(&'a mut Dense),
    /// Half floats, each of which gets one at most.
    Once(&'a mut Dense),
    Sparse(&'a mut Sparse<'m>),
}

/// An element for each number. They are cleared just ahead of the windows, so that the two kinds of store overlap.
pub struct Dense {
    first: Ptr,
    size: usize,
    len: usize,
    /// How many are initialised.
    cleared: usize,
    /// So many are cleared for each stretch of so many windows, of which some are still `due`.
    pace: usize,
    stretch: usize,
    due: usize,
}

impl Dense {
    /// `len` elements of `size` bytes, for about so many windows. To be valid, all of them must be writable. But if they
    /// `are_initialised`, only those that are named are touched, so the others may be the gaps of a view.
    pub fn new(first: Ptr, size: usize, len: usize, windows: usize, are_initialised: bool) -> Self {
        // Where windows are few, clearing is most of the work, and the platform's `memset` may write long runs without reading them.
        let bytes =
            if len / windows > 2 * SECTION / size { cache_bytes(2) / 4 } else { CLEARED_BYTES };
        let stretch = (windows / len.div_ceil(bytes / size)).max(1).next_multiple_of(GROUP);
        let (pace, cleared) =
            (len.div_ceil((windows / stretch).max(1)), if are_initialised { len } else { 0 });
        Self { first, size, len, cleared, pace, stretch, due: 0 }
    }

    /// Clears those before `end` that are not initialised.
    ///
    /// # Safety
    /// The elements must be [valid](Self::new).
    #[inline(never)]
    pub unsafe fn clear_to(&mut self, end: usize) {
        let (start, end) = (self.cleared, end.min(self.len).max(self.cleared));
        // SAFETY: these are some of the elements.
        unsafe {
            self.first.cast::<u8>().add(start * self.size).write_bytes(0, (end - start) * self.size)
        };
        self.cleared = end;
    }
}

impl Adder<'_, '_> {
    /// Breaks if the sums have no room.
    ///
    /// # Safety
    /// The nest must be valid for the codes and for the gradients, which have the type `ty`. Dense sums
    /// must have its working type, or for `Once` that type itself, which has 16 bits. They must be [valid](Dense::new) for the numbers that the codes name.
    pub unsafe fn add(
        &mut self,
        nest: &Nest<2>,
        ptrs: [Ptr; 2],
        ty: LaneType,
        code: Code,
    ) -> ControlFlow<()> {
        // SAFETY: the contracts are the same. Only the bits of half floats are moved, but a sum that starts at zero is never -0.
        unsafe {
            match (&mut *self, ty) {
                (Self::Once(elements), _) => {
                    add_rows::<u16, u16>(nest, ptrs, elements, code, |element, term| {
                        element.write(if term << 1 == 0 { 0 } else { term });
                    })
                }
                (_, LaneType::F16) => self.add_as::<f16, f32>(nest, ptrs, code),
                (_, LaneType::BF16) => self.add_as::<bf16, f32>(nest, ptrs, code),
                (_, LaneType::F32) => self.add_as::<f32, f32>(nest, ptrs, code),
                _ => self.add_as::<f64, f64>(nest, ptrs, code),
            }
        }
        match self {
            Self::Sparse(table) if table.has_overflowed() => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        }
    }

    /// # Safety
    /// As [`Self::add`].
    unsafe fn add_as<T: Element, W: Float>(&mut self, nest: &Nest<2>, ptrs: [Ptr; 2], code: Code) {
        // SAFETY: the caller lends each code and gradient, and each number that is handed on has its sum.
        unsafe {
            match *self {
                Self::Sparse(ref mut table) => nest.for_each_element(ptrs, |[from, gradient]| {
                    table.add(code.number(from), term::<T, W>(gradient).as_());
                }),
                Self::Dense(ref mut sums) | Self::Once(ref mut sums) => {
                    add_rows::<T, W>(nest, ptrs, sums, code, |sum, term| {
                        sum.write(sum.read::<W>() + term)
                    });
                }
            }
        }
    }
}

/// Gives `add` each gradient and its initialised sum, which is a spare one if the number is outside the slab.
///
/// # Safety
/// The nest must be valid for the codes and the gradients, and the sums be [valid](Dense::new) `W`s.
#[inline(always)]
unsafe fn add_rows<T: Element, W: Lane>(
    nest: &Nest<2>,
    ptrs: [Ptr; 2],
    sums: &mut Dense,
    code: Code,
    add: impl Fn(Ptr, W) + Copy,
) {
    let mut rows = nest.clone();
    let row = rows.pop();
    // SAFETY: each stretch is a part of one of the nest's rows, and only spare sums and those that are cleared are added to.
    rows.for_each_element(ptrs, move |mut ptrs| unsafe {
        let mut left = row.len;
        while left > 0 {
            let mut stretch = Axis { len: left, ..row };
            if sums.cleared < sums.len {
                if sums.due == 0 {
                    sums.due = sums.stretch;
                    sums.clear_to(sums.cleared + sums.pace);
                }
                stretch.len = left.min(sums.due.next_multiple_of(GROUP));
                sums.due = sums.due.saturating_sub(stretch.len);
            }
            // Constant strides and codes leave the registers to the numbers.
            let dense = Axis { strides: [size_of::<i64>() as isize, T::SIZE as isize], ..stretch };
            let (is_f32, [key, index]) = (
                T::ID == f32::ID,
                [Code::key(size_of::<i64>(), code.first), Code::index(code.first)],
            );
            let grouped = match stretch == dense {
                true if code == key && is_f32 => {
                    add_groups::<T, W>(dense, &mut ptrs, sums, key, add)
                }
                true if code == index && is_f32 => {
                    add_groups::<T, W>(dense, &mut ptrs, sums, index, add)
                }
                _ => add_groups::<T, W>(stretch, &mut ptrs, sums, code, add),
            };
            // Near a cut, no predictor could tell which windows name an element of this slab.
            let (singles, mut others) =
                ((4 * GROUP).min(stretch.len - grouped), [W::zero(); GROUP]);
            for single in 0..singles {
                let own = usize::try_from(code.number(ptrs[0])).unwrap_or(usize::MAX);
                if own.wrapping_sub(sums.cleared) < sums.len - sums.cleared {
                    sums.clear_to(own + 1 + sums.pace);
                }
                let other = Ptr::new(others.as_mut_ptr()).element::<W>(single % GROUP);
                add(
                    select_unpredictable(own < sums.len, sums.first.element::<W>(own), other),
                    term::<T, W>(ptrs[1]),
                );
                ptrs = row.step(ptrs, 1);
                keep_rolled();
            }
            left -= grouped + singles;
        }
    });
}

/// Takes whole groups for as long as all their sums are cleared. It moves `place` past those windows, and returns their count.
///
/// A group's numbers are read before any of its sums is written, since a CPU that cannot tell where a store goes may
/// hold back the loads after it.
///
/// # Safety
/// As [`add_rows`], for one row.
#[inline(always)]
unsafe fn add_groups<T: Element, W: Lane>(
    row: Axis<2>,
    place: &mut [Ptr; 2],
    sums: &Dense,
    code: Code,
    add: impl Fn(Ptr, W),
) -> usize {
    let (first, cleared, mut ptrs, mut left) =
        (sums.first, sums.cleared as u64, *place, row.len / GROUP);
    while left > 0 {
        // SAFETY: these are the group's codes.
        let numbers: [_; GROUP] = from_fn(|index| unsafe { code.number(row.step(ptrs, index)[0]) });
        if numbers.iter().any(|&number| number >= cleared) {
            break;
        }
        let mut terms = [W::zero(); GROUP];
        if T::SIZE < W::SIZE && row.strides[1] == T::SIZE as isize {
            for first in (0..GROUP).step_by(Portable::lanes::<W>()) {
                let (to, from) =
                    (Ptr::new(terms[first..].as_mut_ptr()), ptrs[1].element::<T>(first));
                // SAFETY: these lanes are inside the group, on both sides.
                unsafe { Vector::<_, W>::load_as::<T>(Portable, from).store(to) };
            }
        } else {
            // SAFETY: these are the group's gradients.
            terms = from_fn(|index| unsafe { term::<T, W>(row.step(ptrs, index)[1]) });
        }
        (0..GROUP).for_each(|index| add(first.element::<W>(numbers[index] as usize), terms[index]));
        (ptrs, left) = (row.step(ptrs, GROUP).map(Ptr::opaque), left - 1);
    }
    *place = ptrs;
    (row.len / GROUP - left) * GROUP
}

/// # Safety
/// A `T` must be readable at `from`.
#[inline(always)]
unsafe fn term<T: Element, W: Lane>(from: Ptr) -> W {
    // SAFETY: the contracts are the same.
    unsafe { Vector::<_, W>::load_as::<T>(Scalar, from) }.lane(0)
}
