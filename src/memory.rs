//! Lists whose length the caller chooses. Where `Vec` would abort, these give an error.

use alloc::vec::Vec;

use smallvec::{Array, SmallVec};

use crate::error::{Error, Result};

/// An empty vector with room for `len` elements.
pub(crate) fn try_vec<T>(len: usize) -> Result<Vec<T>> {
    let mut vec = Vec::new();
    vec.try_reserve_exact(len).map_err(|_| exhausted::<T>(len))?;
    Ok(vec)
}

/// As [`try_vec`], but a few elements need no heap.
#[inline]
pub(crate) fn try_small_vec<A: Array>(len: usize) -> Result<SmallVec<A>> {
    if len <= A::size() { Ok(SmallVec::new()) } else { try_vec(len).map(SmallVec::from_vec) }
}

pub(crate) fn try_zeros(len: usize) -> Result<Vec<u8>> {
    // Past this, the library would panic.
    let zeros = (len <= isize::MAX as usize).then(|| bytemuck::try_zeroed_vec(len).ok());
    zeros.flatten().ok_or_else(|| exhausted::<u8>(len))
}

#[inline(never)]
pub(crate) fn try_push<T>(vec: &mut Vec<T>, item: T) -> Result<()> {
    vec.try_reserve(1).map_err(|_| exhausted::<T>(vec.len() + 1))?;
    vec.push(item);
    Ok(())
}

/// The items, or the first error.
pub(crate) fn try_collect<T>(items: impl IntoIterator<Item = Result<T>>) -> Result<Vec<T>> {
    // A `dyn Iterator` would bring the code of all its methods.
    #[inline(never)]
    fn collect<T>(len: usize, next: &mut dyn FnMut() -> Option<Result<T>>) -> Result<Vec<T>> {
        let mut vec = try_vec(len)?;
        while let Some(item) = next() {
            try_push(&mut vec, item?)?;
        }
        Ok(vec)
    }
    let mut items = items.into_iter();
    collect(items.size_hint().0, &mut || items.next())
}

pub(crate) fn try_copy<T: Copy>(items: &[T]) -> Result<Vec<T>> {
    let mut vec = try_vec(items.len())?;
    vec.extend_from_slice(items);
    Ok(vec)
}

#[inline]
pub(crate) fn exhausted<T>(len: usize) -> Error {
    #[cold]
    #[inline(never)]
    fn of_size(len: usize, size: usize) -> Error {
        Error::memory(format_args!("cannot allocate {len} elements of {size} bytes"))
    }
    of_size(len, size_of::<T>())
}
