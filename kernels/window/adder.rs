//! Adding gradients to the elements that their windows name.

use core::array::from_fn;
use core::ops::ControlFlow;

use half::{bf16, f16};

use super::lane_type::LaneType;
use super::sparse::Sparse;
use crate::kernels::loops::{Axis, Nest};
use crate::kernels::simd::{Element, Float, Lane, Portable, Ptr, Scalar, Simd, Vector};

/// The windows that are read at a time.
const GROUP: usize = 8;

/// How a window names its element, and the number of the slab's first.
#[derive(Clone, Copy)]
pub enum Code {
    Key(u64),
    WideKey(u64),
    Index(u64),
}

pub enum Target<'a, 'm> {
    /// Sums of the gradients' working type.
    Dense(Ptr),
    /// Half floats, each of which gets one at most.
    Once(Ptr),
    Sparse(&'a mut Sparse<'m>),
}

/// Adds gradients to the sums of a slab of `len` numbers.
pub struct Adder<'a, 'm> {
    pub len: u64,
    pub sums: Target<'a, 'm>,
}

impl Adder<'_, '_> {
    /// Breaks if the sums have no room.
    ///
    /// # Safety
    /// The nest must be valid for the codes and for the gradients, which have the type `ty`. Dense sums
    /// must have its working type, and be writable at each number that a code names in the slab.
    pub unsafe fn add(
        &mut self,
        nest: &Nest<2>,
        ptrs: [Ptr; 2],
        ty: LaneType,
        code: Code,
    ) -> ControlFlow<()> {
        // SAFETY: the contracts are the same.
        unsafe {
            match ty {
                LaneType::F16 => self.add_as::<f16, f32>(nest, ptrs, code),
                LaneType::BF16 => self.add_as::<bf16, f32>(nest, ptrs, code),
                LaneType::F32 => self.add_as::<f32, f32>(nest, ptrs, code),
                _ => self.add_as::<f64, f64>(nest, ptrs, code),
            }
        }
    }

    /// # Safety
    /// As [`Self::add`].
    unsafe fn add_as<T: Element, W: Float>(
        &mut self,
        nest: &Nest<2>,
        ptrs: [Ptr; 2],
        code: Code,
    ) -> ControlFlow<()> {
        // SAFETY: each closure reads one code, of the kind that the caller names.
        unsafe {
            match code {
                Code::Key(first) => self.add_each::<T, W>(nest, ptrs, move |key| {
                    (!first as u32).wrapping_sub(key.read::<i64>() as u32).into()
                }),
                Code::WideKey(first) => self.add_each::<T, W>(nest, ptrs, move |key| {
                    (!first).wrapping_sub(key.read::<i128>() as u64)
                }),
                Code::Index(first) => self.add_each::<T, W>(nest, ptrs, move |index| {
                    index.read::<u64>().wrapping_sub(first)
                }),
            }
        }
    }

    /// # Safety
    /// As [`Self::add`].
    #[inline(always)]
    unsafe fn add_each<T: Element, W: Float>(
        &mut self,
        nest: &Nest<2>,
        ptrs: [Ptr; 2],
        number: impl Fn(Ptr) -> u64 + Copy,
    ) -> ControlFlow<()> {
        // SAFETY: the address is that of a gradient.
        let (len, term) =
            (self.len, |from: Ptr| unsafe { Vector::<_, W>::load_as::<T>(Scalar, from) }.lane(0));
        match self.sums {
            // SAFETY: the contracts are the same, and each number below `len` has its sum.
            Target::Dense(sums) => unsafe {
                add_rows::<T, W>(nest, ptrs, len, number, move |number, term| {
                    let sum = sums.element::<W>(number);
                    sum.write(sum.read::<W>() + term);
                });
            },
            // SAFETY: as above. Only the bits are moved.
            Target::Once(elements) => unsafe {
                add_rows::<u16, u16>(nest, ptrs, len, number, move |number, term| {
                    elements.element::<u16>(number).write(term);
                });
            },
            Target::Sparse(ref mut table) => {
                nest.for_each_element(ptrs, |[code, gradient]| {
                    let number = number(code);
                    if number < len {
                        table.add(number, term(gradient).as_());
                    }
                });
                if table.has_overflowed() {
                    return ControlFlow::Break(());
                }
            }
        }
        ControlFlow::Continue(())
    }
}

/// Gives `add` each number below `len`, and its gradient.
///
/// # Safety
/// The nest must be valid for the gradients.
#[inline(always)]
unsafe fn add_rows<T: Element, W: Lane>(
    nest: &Nest<2>,
    ptrs: [Ptr; 2],
    len: u64,
    number: impl Fn(Ptr) -> u64 + Copy,
    add: impl Fn(usize, W) + Copy,
) {
    let mut rows = nest.clone();
    let row = rows.pop();
    // SAFETY: the row is one of the nest's.
    rows.for_each_element(ptrs, |ptrs| unsafe {
        // Constant strides leave the registers to the numbers.
        let dense = Axis { strides: [size_of::<i64>() as isize, T::SIZE as isize], ..row };
        match T::ID == f32::ID && row == dense {
            true => add_row::<T, W>(dense, ptrs, len, number, add),
            false => add_row::<T, W>(row, ptrs, len, number, add),
        }
    });
}

/// A group's numbers are read before any of its sums is written, since a CPU that cannot tell where a store goes may
/// hold back the loads after it.
///
/// # Safety
/// As [`add_rows`].
#[inline(always)]
unsafe fn add_row<T: Element, W: Lane>(
    row: Axis<2>,
    mut ptrs: [Ptr; 2],
    len: u64,
    number: impl Fn(Ptr) -> u64,
    add: impl Fn(usize, W),
) {
    // SAFETY: the address is that of a gradient.
    let term = |from: Ptr| unsafe { Vector::<_, W>::load_as::<T>(Scalar, from) }.lane(0);
    let add = |number: u64, term: W| {
        if number < len {
            add(number as usize, term);
        }
    };
    for _ in 0..row.len / GROUP {
        let numbers: [_; GROUP] = from_fn(|index| number(row.step(ptrs, index)[0]));
        let mut terms = [W::zero(); GROUP];
        if T::SIZE < W::SIZE && row.strides[1] == T::SIZE as isize {
            for first in (0..GROUP).step_by(Portable::lanes::<W>()) {
                let (to, from) =
                    (Ptr::new(terms[first..].as_mut_ptr()), ptrs[1].element::<T>(first));
                // SAFETY: these lanes are inside the group, on both sides.
                unsafe { Vector::<_, W>::load_as::<T>(Portable, from).store(to) };
            }
        } else {
            terms = from_fn(|index| term(row.step(ptrs, index)[1]));
        }
        (0..GROUP).for_each(|index| add(numbers[index], terms[index]));
        ptrs = row.step(ptrs, GROUP);
    }
    for index in 0..row.len % GROUP {
        let [code, gradient] = row.step(ptrs, index);
        add(number(code), term(gradient));
    }
}
