//! Making views of slices and of foreign memory.

use core::mem::MaybeUninit;

use super::{Output, RawView, View, ViewBase, ViewMut, access::Access};
use crate::error::{Result, ensure, error};
use crate::tensor::{DType, Dynamic, Element, Spec};

impl<'a, T: Element> View<'a, T> {
    /// Views all of `data` in row-major order.
    ///
    /// # Errors
    /// If `shape` does not have exactly `data.len()` elements.
    pub fn new(data: &'a [T], shape: impl AsRef<[usize]>) -> Result<Self> {
        // SAFETY: `data` is borrowed for reading.
        unsafe { Self::over_all(core::ptr::from_ref(data).cast_mut(), shape.as_ref()) }
    }

    /// Views the elements of `data` that `strides` reach from `data[first]`.
    ///
    /// # Errors
    /// If an element lies outside `data`.
    pub fn strided(
        data: &'a [T],
        first: usize,
        shape: impl AsRef<[usize]>,
        strides: impl AsRef<[isize]>,
    ) -> Result<Self> {
        let spec = Spec::strided(T::DTYPE, shape, strides)?;
        // SAFETY: `data` is borrowed for reading.
        unsafe { Self::over(core::ptr::from_ref(data).cast_mut(), first, spec) }
    }
}

impl<'a, T: Element> ViewMut<'a, T> {
    /// Views all of `data` in row-major order.
    ///
    /// # Errors
    /// If `shape` does not have exactly `data.len()` elements.
    pub fn new(data: &'a mut [T], shape: impl AsRef<[usize]>) -> Result<Self> {
        // SAFETY: `data` is borrowed exclusively.
        unsafe { Self::over_all(data, shape.as_ref()) }
    }

    /// Views the elements of `data` that `strides` reach from `data[first]`.
    ///
    /// # Errors
    /// If an element lies outside `data`, or the view may overlap itself.
    pub fn strided(
        data: &'a mut [T],
        first: usize,
        shape: impl AsRef<[usize]>,
        strides: impl AsRef<[isize]>,
    ) -> Result<Self> {
        // SAFETY: `data` is borrowed exclusively.
        unsafe { Self::over(data, first, Spec::strided(T::DTYPE, shape, strides)?) }
    }
}

impl<'a> View<'a> {
    /// Views bytes as elements whose dtype is a run-time value, in the machine's byte order. The element with the
    /// lowest address is at the first byte, and bytes after the last element are ignored.
    ///
    /// ```
    /// use oplane::{DType, Spec, View};
    ///
    /// let weights = [1.5f32, 2.5];
    /// let view = View::from_bytes(bytemuck::cast_slice(&weights), Spec::new(DType::F32, [2])?)?;
    /// assert_eq!(view.typed::<f32>()?.get([1])?, 2.5);
    /// # Ok::<(), oplane::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the bytes are too few or misaligned, or if they are to be bools and one is neither 0 nor 1.
    pub fn from_bytes(bytes: &'a [u8], spec: Spec) -> Result<Self> {
        let first = first_byte(bytes, &spec)?;
        // SAFETY: every element lies in `bytes`, which are borrowed for reading, and any bools are 0 or 1.
        unsafe { Self::from_raw_parts(bytes.as_ptr().cast_mut().wrapping_add(first), spec) }
    }
}

impl<'a> ViewMut<'a> {
    /// As [`View::from_bytes`], to write to.
    ///
    /// # Errors
    /// As that; also if the view may overlap itself.
    pub fn from_bytes(bytes: &'a mut [u8], spec: Spec) -> Result<Self> {
        let first = first_byte(bytes, &spec)?;
        // SAFETY: every element lies in `bytes`, which are borrowed exclusively, and any bools are 0 or 1.
        unsafe { Self::from_raw_parts(bytes.as_mut_ptr().wrapping_add(first), spec) }
    }
}

/// Where the element with index zero is, once it is known that `bytes` hold valid elements for `spec`.
fn first_byte(bytes: &[u8], spec: &Spec) -> Result<usize> {
    let (span, size) = (spec.span(), spec.dtype().size());
    let (needed, found) = (span.len().saturating_mul(size), bytes.len());
    ensure!(needed <= found, Layout, "{spec:?} needs {needed} bytes, but the buffer has {found}");
    if spec.dtype() == DType::Bool
        && let Some(place) = bytes[..needed].iter().position(|&byte| byte > 1)
    {
        return Err(error!(DType, "byte {place} is {}, but a bool is 0 or 1", bytes[place]));
    }
    Ok(span.start.unsigned_abs() * size)
}

impl<'a, T: Element> Output<'a, T> {
    /// Views all of `data` in row-major order. A call that succeeds initialises every element.
    ///
    /// # Errors
    /// If `shape` does not have exactly `data.len()` elements.
    pub fn uninit(data: &'a mut [MaybeUninit<T>], shape: impl AsRef<[usize]>) -> Result<Self> {
        // SAFETY: `data` is borrowed exclusively, and an output does not read.
        unsafe { Self::over_all(core::ptr::from_mut(data) as *mut [T], shape.as_ref()) }
    }
}

impl<T: Element, A: Access> ViewBase<'_, T, A> {
    /// # Safety
    /// `data` must be borrowed, as `A` requires, for the view's lifetime.
    #[inline]
    unsafe fn over_all(data: *mut [T], shape: &[usize]) -> Result<Self> {
        let spec = Spec::new(T::DTYPE, shape)?;
        let (needed, found) = (spec.len(), data.len());
        ensure!(
            needed == found,
            Shape,
            "shape {shape:?} has {needed} elements, the buffer {found}"
        );
        // SAFETY: the spec covers exactly `data`.
        Ok(unsafe { Self::from_raw(RawView { ptr: data.cast(), spec, initialised: A::READS }) })
    }

    /// # Safety
    /// `data` must be borrowed, as `A` requires, for the view's lifetime.
    unsafe fn over(data: *mut [T], first: usize, spec: Spec) -> Result<Self> {
        let (span, len) = (spec.span(), data.len());
        let end = first.checked_add_signed(span.end);
        ensure!(
            first.checked_add_signed(span.start).is_some() && end.is_some_and(|end| end <= len),
            Layout,
            "{spec:?} from element {first} reaches outside a buffer of {len} elements"
        );
        if A::WRITES {
            spec.check_no_self_overlap()?;
        }
        let ptr = data.cast::<T>().wrapping_add(first).cast();
        // SAFETY: every element lies inside `data`, once if it can be written.
        Ok(unsafe { Self::from_raw(RawView { ptr, spec, initialised: A::READS }) })
    }
}

impl<A: Access> ViewBase<'_, Dynamic, A> {
    /// Views foreign memory. `first` is the element whose index is all zeros.
    ///
    /// # Errors
    /// If the tensor has elements and `first` is null or misaligned, or if a writable view may
    /// overlap itself.
    ///
    /// # Safety
    /// For as long as the view, or one made from it, is read or written:
    /// - every element that `spec` reaches must lie in one live allocation;
    /// - unless this is an [`Output`], every element must be initialised, and a bool that is read
    ///   as a Rust `bool` must be 0 or 1;
    /// - nothing else may write to the elements, nor read them if the view is writable.
    ///   [`check_disjoint`](crate::check_disjoint) tests a call's views against each other.
    #[inline]
    pub unsafe fn from_raw_parts(first: *mut u8, spec: Spec) -> Result<Self> {
        let size = spec.dtype().size();
        let ptr = if spec.is_empty() { core::ptr::without_provenance_mut(size) } else { first };
        ensure!(!ptr.is_null(), Layout, "the data of {spec:?} is a null pointer");
        ensure!(
            ptr.addr() & (size - 1) == 0,
            Layout,
            "the data of {spec:?} is not aligned to {size} bytes"
        );
        if A::WRITES {
            spec.check_no_self_overlap()?;
        }
        // SAFETY: the checks are made, and the caller vouches for the memory.
        Ok(unsafe { Self::from_raw(RawView { ptr, spec, initialised: A::READS }) })
    }
}
