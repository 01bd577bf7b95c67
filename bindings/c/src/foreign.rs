//! Reading and writing through the caller's pointers.

use std::fmt::Display;
use std::{mem, ptr, slice};

use smallvec::SmallVec;

use crate::status::{Failure, OplaneStatus, Result, ensure, guard};

/// No struct will grow this large, so a greater `struct_size` was never set.
const MAX_STRUCT_SIZE: usize = 4096;

/// Off the heap for ordinary ranks and numbers of tensors.
pub(crate) type Few<T> = SmallVec<[T; 8]>;

/// An empty list with room for as many items as the caller asks for, or else a failure.
#[inline]
pub(crate) fn with_room<T>(count: usize) -> Result<Few<T>> {
    let mut list = Few::new();
    list.try_reserve_exact(count)
        .map_err(|_| Failure::memory(format_args!("cannot allocate a list of {count}")))?;
    Ok(list)
}

pub(crate) fn check_pointer<T>(pointer: *const T, name: &str) -> Result<()> {
    #[cold]
    #[inline(never)]
    fn refuse(name: &str, fault: &str) -> Result<()> {
        Err(Failure::new(crate::OPLANE_ERROR_ARGUMENT, format_args!("{name} is a {fault} pointer")))
    }
    match pointer {
        _ if pointer.is_null() => refuse(name, "null"),
        _ if !pointer.is_aligned() => refuse(name, "misaligned"),
        _ => Ok(()),
    }
}

pub(crate) fn check_count(found: usize, expected: usize, name: &str) -> Result<()> {
    ensure!(found == expected, OPLANE_ERROR_ARGUMENT, "found {found} {name}, expected {expected}");
    Ok(())
}

/// # Safety
/// `pointer` must be null, misaligned, or readable for `'a`.
pub(crate) unsafe fn borrow<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    check_pointer(pointer, name)?;
    // SAFETY: the caller's contract.
    Ok(unsafe { &*pointer })
}

/// # Safety
/// `first` must be null, misaligned, or the first of `count` items that are readable for `'a`.
pub(crate) unsafe fn array<'a, T>(first: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    check_pointer(first, name)?;
    let possible = count <= isize::MAX as usize / size_of::<T>();
    ensure!(possible, OPLANE_ERROR_ARGUMENT, "{name} cannot have {count} entries");
    // SAFETY: the caller's contract.
    Ok(unsafe { slice::from_raw_parts(first, count) })
}

/// Converts an integer to a length, an amount or an axis.
pub(crate) fn integer<T: TryFrom<i64>>(value: i64, name: impl Display) -> Result<T> {
    T::try_from(value).map_err(|_| Failure::argument(format_args!("{name} cannot be {value}")))
}

/// Converts a list that the caller may leave out by passing null.
///
/// # Safety
/// As [`array`].
pub(crate) unsafe fn optional_list<T: TryFrom<i64>>(
    first: *const i64,
    count: usize,
    name: &str,
) -> Result<Option<Few<T>>> {
    if first.is_null() {
        return Ok(None);
    }
    // SAFETY: the caller's contract.
    let (values, mut list) = (unsafe { array(first, count, name) }?, with_room(count)?);
    for (at, &value) in values.iter().enumerate() {
        list.push(integer(value, format_args!("{name}[{at}]"))?);
    }
    Ok(Some(list))
}

/// The entry of `choices` that a constant of the header stands for.
pub(crate) fn choice<T: Copy>(value: i32, name: &str, choices: &[(i32, T)]) -> Result<T> {
    let found = choices.iter().find(|(constant, _)| *constant == value);
    found.map(|&(_, chosen)| chosen).ok_or_else(|| {
        let known: Vec<_> = choices.iter().map(|(constant, _)| constant).collect();
        Failure::argument(format_args!("{name} is {value}, expected one of {known:?}"))
    })
}

/// A struct that later versions may extend at its end.
///
/// # Safety
/// The struct must be `repr(C)`, begin with `struct_size: usize`, and be valid when zeroed. It must
/// not end in padding, or a field added there would read an old caller's garbage.
pub(crate) unsafe trait Growable: Copy {
    /// Every default.
    fn zeroed() -> Self {
        // SAFETY: the trait's contract.
        unsafe { mem::zeroed() }
    }

    /// Copies the caller's version of the struct. Fields that it lacks are zero, and fields that
    /// this version lacks must be.
    ///
    /// # Safety
    /// `source` must be null, misaligned, or point to `struct_size` bytes of valid fields.
    unsafe fn read(source: *const Self, name: &str) -> Result<Self> {
        // SAFETY: every version begins with its size.
        let size = *unsafe { borrow(source.cast::<usize>(), name) }?;
        let (word, known) = (size_of::<usize>(), size_of::<Self>());
        ensure!(
            size > word && size <= MAX_STRUCT_SIZE && size.is_multiple_of(word),
            OPLANE_ERROR_ARGUMENT,
            "{name}->struct_size is {size}, expected the size of the struct ({known})"
        );
        let (bytes, mut copy) = (source.cast::<u8>(), Self::zeroed());
        // SAFETY: the caller has `size` bytes.
        let newer = unsafe { array(bytes.wrapping_add(known), size.saturating_sub(known), name) }?;
        ensure!(
            newer.iter().all(|&byte| byte == 0),
            OPLANE_ERROR_ARGUMENT,
            "{name} sets a field that this version of oplane does not have"
        );
        // SAFETY: both sides have this many bytes, and the copy is a local.
        unsafe { ptr::copy_nonoverlapping(bytes, (&raw mut copy).cast(), size.min(known)) };
        Ok(copy)
    }

    /// As [`Self::read`], but null stands for every default.
    ///
    /// # Safety
    /// As [`Self::read`].
    unsafe fn read_or_default(source: *const Self, name: &str) -> Result<Self> {
        // SAFETY: the caller's contract.
        if source.is_null() { Ok(Self::zeroed()) } else { unsafe { Self::read(source, name) } }
    }
}

/// Stores a new handle in `*result`, or null if `make` fails.
///
/// # Safety
/// `result` must be null, misaligned or writable.
pub(crate) unsafe fn create<T>(
    result: *mut *mut T,
    make: impl FnOnce() -> Result<T>,
) -> OplaneStatus {
    guard(|| {
        check_pointer(result, "result")?;
        // SAFETY: the caller's contract.
        let store = |handle| unsafe { result.write(handle) };
        store(ptr::null_mut());
        make().map(|value| store(Box::into_raw(Box::new(value))))
    })
}

/// # Safety
/// `handle` must be null, or come from [`create`] and never be used again.
pub(crate) unsafe fn destroy<T>(handle: *mut T) {
    if !handle.is_null() {
        // SAFETY: the caller's contract.
        drop(unsafe { Box::from_raw(handle) });
    }
}
