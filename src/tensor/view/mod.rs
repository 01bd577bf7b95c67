//! Borrowed tensors with any strides.

mod construct;
mod convert;
mod elements;
mod layout;

use core::{fmt, marker::PhantomData};

pub use convert::{IntoOutput, IntoView};

use super::{DType, Dynamic, Spec};

/// A tensor to read.
pub type View<'a, T = Dynamic> = ViewBase<'a, T, access::Read>;

/// A tensor to read and write.
pub type ViewMut<'a, T = Dynamic> = ViewBase<'a, T, access::ReadWrite>;

/// A tensor that is only written, so its memory may be uninitialised.
///
/// Any [`ViewMut`] converts into one. Only an output made that way can be accumulated into.
pub type Output<'a, T = Dynamic> = ViewBase<'a, T, access::Write>;

/// What a view may do with its memory.
pub mod access {
    /// The access of a [`View`](crate::View).
    #[derive(Clone, Copy, Debug)]
    pub enum Read {}

    /// The access of a [`ViewMut`](crate::ViewMut).
    #[derive(Clone, Copy, Debug)]
    pub enum ReadWrite {}

    /// The access of an [`Output`](crate::Output).
    #[derive(Clone, Copy, Debug)]
    pub enum Write {}

    /// Any of the three kinds of access. The trait is sealed.
    #[expect(private_bounds, reason = "seals the trait, and keeps the methods behind it private")]
    pub trait Access: super::Rights {}

    /// An access that allows reading. The trait is sealed.
    pub trait Readable: Access {}

    /// An access that allows writing. The trait is sealed.
    pub trait Writable: Access {}

    impl Access for Read {}
    impl Access for ReadWrite {}
    impl Access for Write {}
    impl Readable for Read {}
    impl Readable for ReadWrite {}
    impl Writable for ReadWrite {}
    impl Writable for Write {}
}

/// An access as values.
trait Rights {
    const READS: bool = true;
    const WRITES: bool = true;
}

impl Rights for access::Read {
    const WRITES: bool = false;
}

impl Rights for access::ReadWrite {}

impl Rights for access::Write {
    const READS: bool = false;
}

/// A view with its lifetime, element type and access forgotten.
///
/// It holds a pointer because strided views interleave: a slice over one's span would alias another.
#[derive(Clone, Debug)]
pub(crate) struct RawView {
    /// The element whose index is all zeros.
    pub(crate) ptr: *mut u8,
    pub(crate) spec: Spec,
    pub(crate) initialised: bool,
}

// SAFETY: a raw view gives no safe access to its memory, and elements are `Send + Sync`. The typed
// views hand out access under the rules of `&[T]` and `&mut [T]`.
unsafe impl Send for RawView {}
// SAFETY: as for `Send`.
unsafe impl Sync for RawView {}

/// A borrowed tensor. Use it through [`View`], [`ViewMut`] and [`Output`].
///
/// `T` is the [`Element`](super::Element) type, or [`Dynamic`] if only the spec knows it. A view may
/// be sliced, permuted, reversed or (to be read) broadcast, and no kernel touches a byte outside
/// its elements.
///
/// A writable view must not overlap itself. The test is conservative: with the axes sorted by the
/// magnitude of their strides, each stride must step over all that the smaller ones span.
///
/// ```
/// use oplane::View;
///
/// let matrix = View::new(&[1, 2, 3, 4, 5, 6], [2, 3])?;
/// let corner = matrix.slice(1, 1..3)?.reverse(0)?;
/// assert_eq!(corner.to_vec()?, [5, 6, 2, 3]);
/// # Ok::<(), oplane::Error>(())
/// ```
#[repr(transparent)]
pub struct ViewBase<'a, T, A> {
    raw: RawView,
    marker: PhantomData<(&'a (), T, A)>,
}

impl<T, A> ViewBase<'_, T, A> {
    /// The dtype, shape and strides, to plan with.
    pub fn spec(&self) -> Spec {
        self.raw.spec.clone()
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.raw.spec.dtype()
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.raw.spec.shape()
    }

    /// The distance in elements between neighbours on each axis.
    pub fn strides(&self) -> &[isize] {
        self.raw.spec.strides()
    }

    /// The address of the element whose index is all zeros.
    pub fn as_ptr(&self) -> *const u8 {
        self.raw.ptr
    }

    /// # Safety
    /// For the chosen lifetime, `raw` must meet the contract of [`Self::from_raw_parts`], pass its
    /// checks, and have `T`'s dtype.
    pub(crate) unsafe fn from_raw(raw: RawView) -> Self {
        Self { raw, marker: PhantomData }
    }

    pub(crate) fn raw_slice(views: &[Self]) -> &[RawView] {
        // SAFETY: a view is a transparent wrapper of a raw view.
        unsafe { core::slice::from_raw_parts(views.as_ptr().cast(), views.len()) }
    }
}

impl<T> Clone for View<'_, T> {
    fn clone(&self) -> Self {
        Self { raw: self.raw.clone(), marker: PhantomData }
    }
}

impl<T, A> fmt::Debug for ViewBase<'_, T, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} at {:p}", self.raw.spec, self.raw.ptr)
    }
}
