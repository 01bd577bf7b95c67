//! Windows one element at a time, for what floats cannot hold or the tables have no room for.

use core::ops::Range;

use half::{bf16, f16};

use super::Rounding;
use crate::kernels::runs::Run;
use crate::kernels::simd::{Lane, Op, Ty};
use crate::kernels::{Nest, Ptr};

/// Calls a function that is generic over a lane type with the one that `ty` names.
macro_rules! with_type {
    ($ty:expr, $function:ident($($argument:expr),*)) => {
        match $ty {
            Ty::U8 => $function::<u8>($($argument),*),
            Ty::I8 => $function::<i8>($($argument),*),
            Ty::U16 => $function::<u16>($($argument),*),
            Ty::I16 => $function::<i16>($($argument),*),
            Ty::U32 => $function::<u32>($($argument),*),
            Ty::I32 => $function::<i32>($($argument),*),
            Ty::U64 => $function::<u64>($($argument),*),
            Ty::I64 => $function::<i64>($($argument),*),
            Ty::F16 => $function::<f16>($($argument),*),
            Ty::BF16 => $function::<bf16>($($argument),*),
            Ty::F32 => $function::<f32>($($argument),*),
            Ty::F64 => $function::<f64>($($argument),*),
        }
    };
}

/// Writes the low bits of `word` as an element of type `ty`.
///
/// # Safety
/// The element must be writable.
pub unsafe fn write_word(ty: Ty, to: Ptr, word: u64) {
    /// # Safety
    /// As the enclosing function.
    unsafe fn write<T: Lane>(to: Ptr, word: u64) {
        // SAFETY: the caller's contract.
        unsafe { to.write(T::from_word(word)) }
    }
    // SAFETY: the caller's contract.
    unsafe { with_type!(ty, write(to, word)) }
}

/// # Safety
/// An element of type `ty` must be readable at both addresses, and writable at `sum`.
pub unsafe fn add(ty: Ty, sum: Ptr, term: Ptr) {
    /// # Safety
    /// As the enclosing function.
    unsafe fn add<T: Lane>(sum: Ptr, term: Ptr) {
        // SAFETY: the caller's contract.
        unsafe { sum.write(T::apply(Op::Add, sum.read(), term.read())) }
    }
    // SAFETY: the caller's contract.
    unsafe { with_type!(ty, add(sum, term)) }
}

/// Writes the rounded mean of each window of integers.
///
/// # Safety
/// The outputs and their taps must be valid at `ptrs`.
pub unsafe fn means(
    types: [Ty; 2],
    outputs: &Nest<2>,
    taps: &Nest<1>,
    ptrs: [Ptr; 2],
    divisor: u64,
    rounding: Rounding,
) {
    /// # Safety
    /// The taps must be readable.
    unsafe fn sum<T: Lane>(taps: &Nest<1>, first: Ptr) -> i128 {
        let (mut sum, spare) = (0, 64 - 8 * size_of::<T>());
        taps.for_each_element([first], |[tap]| {
            // SAFETY: the caller's contract.
            let word = unsafe { tap.read::<T>() }.to_word();
            sum += if T::TY.lowest() < 0.0 {
                i128::from((word << spare) as i64 >> spare)
            } else {
                word.into()
            };
        });
        sum
    }
    // SAFETY: the caller's contract.
    outputs.for_each_element(ptrs, |[to, from]| unsafe {
        write_word(
            types[0],
            to,
            rounding.divide(with_type!(types[1], sum(taps, from)), divisor) as u64,
        );
    });
}

/// The pointers of a window's first maximum, whose value is operand 0.
///
/// # Safety
/// Operand 0 of the taps must be readable at `first`, and be of type `ty`.
pub unsafe fn first_maximum(ty: Ty, taps: &Nest<2>, first: [Ptr; 2]) -> [Ptr; 2] {
    /// # Safety
    /// As the enclosing function.
    unsafe fn find<T: Lane>(taps: &Nest<2>, first: [Ptr; 2]) -> [Ptr; 2] {
        // SAFETY: the caller's contract.
        let read = |ptrs: [Ptr; 2]| unsafe { ptrs[0].read::<T>() };
        let (mut best, mut winner) = (read(first), first);
        taps.for_each_element(first, |ptrs| {
            if read(ptrs).beats(best) {
                (best, winner) = (read(ptrs), ptrs);
            }
        });
        winner
    }
    // SAFETY: the caller's contract.
    unsafe { with_type!(ty, find(taps, first)) }
}

/// The sum of each gradient that reaches an element, over its window's divisor.
pub struct Shares<'a> {
    pub ty: Ty,
    pub piece: &'a [Run],
    pub strides: &'a [isize],
    /// What an axis contributes to the divisor of one of its taps.
    pub divisor: &'a dyn Fn(usize, usize) -> f64,
}

impl Shares<'_> {
    /// # Safety
    /// The outputs and their taps must be valid at `ptrs`, and be of the float type `self.ty`.
    pub unsafe fn write(&self, outputs: &Nest<2>, ptrs: [Ptr; 2], adds: bool) {
        // SAFETY: the caller's contract.
        outputs.for_each_element(ptrs, |[to, from]| unsafe {
            let before = if adds { self.read(to) } else { 0.0 };
            let sum = before + self.sum(0, 0..self.piece[0].taps, from);
            write_word(self.ty, to, self.ty.pattern_of(sum));
        });
    }

    /// # Safety
    /// An element must be readable.
    unsafe fn read(&self, from: Ptr) -> f64 {
        /// # Safety
        /// As the enclosing function.
        unsafe fn read<T: Lane>(from: Ptr) -> f64 {
            // SAFETY: the caller's contract.
            unsafe { from.read::<T>() }.to_f64()
        }
        // SAFETY: the caller's contract.
        unsafe { with_type!(self.ty, read(from)) }
    }

    /// Sums some taps of one axis, and all taps of the later ones, as a tree.
    ///
    /// # Safety
    /// The taps must be readable.
    unsafe fn sum(&self, axis: usize, taps: Range<usize>, from: Ptr) -> f64 {
        // SAFETY: the caller's contract.
        unsafe {
            if taps.len() > 16 {
                let middle = taps.start + taps.len() / 2;
                return self.sum(axis, taps.start..middle, from)
                    + self.sum(axis, middle..taps.end, from);
            }
            let share = |tap: usize| {
                let from =
                    from.step(tap, self.piece[axis].tap_step.wrapping_mul(self.strides[axis]));
                let inner =
                    self.piece.get(axis + 1).map(|inner| self.sum(axis + 1, 0..inner.taps, from));
                inner.unwrap_or_else(|| self.read(from)) / (self.divisor)(axis, tap)
            };
            taps.map(share).sum()
        }
    }
}
