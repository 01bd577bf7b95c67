//! Changing a view's access, or whether its element type is static.

use super::access::{Readable, Writable};
use super::{Output, View, ViewBase, ViewMut};
use crate::error::{Result, ensure};
use crate::tensor::{Dynamic, Element};

impl<'a, T, A> ViewBase<'a, T, A> {
    /// Forgets the element type, as plans want. `.into()` does the same.
    pub fn into_dynamic(self) -> ViewBase<'a, Dynamic, A> {
        // SAFETY: the memory and the access are unchanged.
        unsafe { ViewBase::from_raw(self.raw) }
    }
}

impl<'a, A> ViewBase<'a, Dynamic, A> {
    /// Names the element type.
    ///
    /// # Errors
    /// If `T` is not the view's dtype.
    pub fn typed<T: Element>(self) -> Result<ViewBase<'a, T, A>> {
        let found = self.dtype();
        ensure!(found == T::DTYPE, DType, "the view holds {found}, expected {}", T::DTYPE);
        // SAFETY: the dtype is `T`'s, and nothing else changes.
        Ok(unsafe { ViewBase::from_raw(self.raw) })
    }
}

impl<T, A: Readable> ViewBase<'_, T, A> {
    /// Borrows the view for reading.
    pub fn view(&self) -> View<'_, T> {
        // SAFETY: the elements are initialised, and the borrow keeps writers away.
        unsafe { View::from_raw(self.raw.clone()) }
    }
}

impl<T, A: Writable> ViewBase<'_, T, A> {
    /// Lends the view, so that it can be used again after a call that consumes the loan.
    pub fn reborrow(&mut self) -> ViewBase<'_, T, A> {
        // SAFETY: the exclusive borrow suspends `self`.
        unsafe { ViewBase::from_raw(self.raw.clone()) }
    }
}

impl<'a, T: Element> From<View<'a, T>> for View<'a> {
    fn from(view: View<'a, T>) -> Self {
        view.into_dynamic()
    }
}

impl<'a, T: Element> From<ViewMut<'a, T>> for ViewMut<'a> {
    fn from(view: ViewMut<'a, T>) -> Self {
        view.into_dynamic()
    }
}

impl<'a, T: Element> From<Output<'a, T>> for Output<'a> {
    fn from(view: Output<'a, T>) -> Self {
        view.into_dynamic()
    }
}

impl<'a, T> From<ViewMut<'a, T>> for Output<'a> {
    fn from(view: ViewMut<'a, T>) -> Self {
        // SAFETY: giving up reading is sound, since an output writes only valid elements.
        unsafe { Self::from_raw(view.raw) }
    }
}

impl<'a, T: Element> From<ViewMut<'a, T>> for Output<'a, T> {
    fn from(view: ViewMut<'a, T>) -> Self {
        view.into_output()
    }
}

/// What the one-call functions read: a typed view, or a reference to one or to a
/// [`Tensor`](crate::Tensor).
pub trait IntoView<'a> {
    /// The type of the elements.
    type Element: Element;

    /// Makes the view.
    fn into_view(self) -> View<'a, Self::Element>;
}

impl<'a, T: Element, A: Readable> IntoView<'a> for ViewBase<'a, T, A> {
    type Element = T;

    fn into_view(self) -> View<'a, T> {
        // SAFETY: the elements are initialised, and any right to write is given up.
        unsafe { View::from_raw(self.raw) }
    }
}

impl<'a, T: Element, A: Readable> IntoView<'a> for &'a ViewBase<'_, T, A> {
    type Element = T;

    fn into_view(self) -> View<'a, T> {
        self.view()
    }
}

/// What the `_into` functions write: a typed [`ViewMut`] or [`Output`], or a mutable reference to
/// one or to a [`Tensor`](crate::Tensor).
pub trait IntoOutput<'a> {
    /// The type of the elements.
    type Element: Element;

    /// Makes the output.
    fn into_output(self) -> Output<'a, Self::Element>;
}

impl<'a, T: Element, A: Writable> IntoOutput<'a> for ViewBase<'a, T, A> {
    type Element = T;

    fn into_output(self) -> Output<'a, T> {
        // SAFETY: giving up reading is sound, since an output writes only valid elements.
        unsafe { Output::from_raw(self.raw) }
    }
}

impl<'a, T: Element, A: Writable> IntoOutput<'a> for &'a mut ViewBase<'_, T, A> {
    type Element = T;

    fn into_output(self) -> Output<'a, T> {
        self.reborrow().into_output()
    }
}
