//! Reading and writing a view's elements one at a time, or as a slice.

use alloc::vec::Vec;

use super::access::{Readable, Writable};
use super::{RawView, ViewBase, ViewMut};
use crate::error::{Result, ensure};
use crate::memory::try_vec;
use crate::tensor::{Element, Scalar, for_each_index};

impl RawView {
    fn address_of(&self, index: &[usize]) -> Result<*mut u8> {
        let offset = self.spec.offset_of(index)?;
        Ok(self.ptr.wrapping_offset(offset * self.spec.dtype().size() as isize))
    }

    /// Sets every element to zero.
    ///
    /// # Safety
    /// The elements must be writable, and not in use elsewhere.
    pub(crate) unsafe fn zero(&self) {
        if self.spec.is_contiguous() {
            // SAFETY: the elements fill these bytes.
            return unsafe { self.ptr.write_bytes(0, self.spec.bytes()) };
        }
        for_each_index(self.spec.shape(), |index| {
            if let Ok(element) = self.address_of(index) {
                // SAFETY: this is one of the view's elements.
                unsafe { element.write_bytes(0, self.spec.dtype().size()) }
            }
        });
    }
}

impl<T, A: Readable> ViewBase<'_, T, A> {
    /// The element at `index`, whatever its dtype.
    ///
    /// # Errors
    /// If the index is out of bounds.
    pub fn scalar(&self, index: impl AsRef<[usize]>) -> Result<Scalar> {
        let element = self.raw.address_of(index.as_ref())?;
        // SAFETY: the element is in the view, so it is readable and aligned to its size.
        let bits = unsafe {
            match self.dtype().size() {
                1 => element.read().into(),
                2 => element.cast::<u16>().read().into(),
                4 => element.cast::<u32>().read().into(),
                _ => element.cast::<u64>().read(),
            }
        };
        Ok(Scalar::from_bits(self.dtype(), bits))
    }
}

impl<T: Element, A: Readable> ViewBase<'_, T, A> {
    /// The element at `index`.
    ///
    /// # Errors
    /// If the index is out of bounds.
    pub fn get(&self, index: impl AsRef<[usize]>) -> Result<T> {
        Ok(T::from_word(self.scalar(index)?.to_bits()))
    }

    /// The elements, if they are contiguous and in row-major order.
    pub fn as_slice(&self) -> Option<&[T]> {
        let RawView { ptr, spec, .. } = &self.raw;
        // SAFETY: the slice holds the view's elements and no gaps.
        spec.is_contiguous().then(|| unsafe { core::slice::from_raw_parts(ptr.cast(), spec.len()) })
    }

    /// Copies the elements in row-major order, one by one. [`cast`](crate::cast) is the fast way.
    ///
    /// # Errors
    /// If the allocation fails.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut elements = try_vec(self.raw.spec.len())?;
        for_each_index(self.shape(), |index| elements.extend(self.get(index)));
        Ok(elements)
    }
}

impl<T, A: Writable> ViewBase<'_, T, A> {
    /// Writes the element at `index`.
    ///
    /// # Errors
    /// If the index is out of bounds, or `value` has another dtype.
    pub fn set(&mut self, index: impl AsRef<[usize]>, value: impl Into<Scalar>) -> Result<()> {
        let (element, value) = (self.raw.address_of(index.as_ref())?, value.into());
        let (dtype, bits) = (self.dtype(), value.to_bits());
        ensure!(value.dtype() == dtype, DType, "the value is {value:?}, expected a {dtype}");
        // SAFETY: the element is in the view, and the bits are a valid value of its dtype.
        unsafe {
            match dtype.size() {
                1 => element.write(bits as u8),
                2 => element.cast::<u16>().write(bits as u16),
                4 => element.cast::<u32>().write(bits as u32),
                _ => element.cast::<u64>().write(bits),
            }
        }
        Ok(())
    }

    /// The address of the element whose index is all zeros, for writing.
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.raw.ptr
    }
}

impl<T: Element> ViewMut<'_, T> {
    /// The elements, if they are contiguous and in row-major order.
    pub fn as_mut_slice(&mut self) -> Option<&mut [T]> {
        let RawView { ptr, spec, .. } = &self.raw;
        // SAFETY: the slice holds the view's elements and no gaps, and `self` is borrowed.
        spec.is_contiguous()
            .then(|| unsafe { core::slice::from_raw_parts_mut(ptr.cast(), spec.len()) })
    }
}
