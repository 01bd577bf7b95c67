//! The crate's one error type.

use alloc::string::{String, ToString};
use core::fmt;

/// More than any message about memory has.
const MEMORY_MESSAGE_BYTES: usize = 256;

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// Why a call was refused. A call that fails validation has written nothing.
///
/// Match on the variant to tell kinds apart. The message is for people, and its wording may change.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// An attribute, axis, index, box or option is out of range.
    #[non_exhaustive]
    Argument {
        /// What was found, and what was expected.
        message: String,
    },
    /// Shapes disagree with each other or with the operator, or their size overflows.
    #[non_exhaustive]
    Shape {
        /// What was found, and what was expected.
        message: String,
    },
    /// A view leaves its buffer, is misaligned, overlaps, or has other strides than its plan.
    #[non_exhaustive]
    Layout {
        /// What was found, and what was expected.
        message: String,
    },
    /// Dtypes are mixed, or no kernel has the dtype pair.
    #[non_exhaustive]
    DType {
        /// What was found, and what was expected.
        message: String,
    },
    /// An allocation failed, or there is too little scratch memory.
    #[non_exhaustive]
    Memory {
        /// How much was needed.
        message: String,
    },
    /// A backend is unknown, declined the request, or failed while running.
    #[non_exhaustive]
    Backend {
        /// The backend's reason.
        message: String,
    },
}

impl Error {
    /// An error for a plug-in backend to decline a request with, or to fail with.
    pub fn backend(reason: impl fmt::Display) -> Self {
        Self::Backend { message: reason.to_string() }
    }

    /// An error for a [`Custom`](crate::Custom) operator to refuse an attribute with.
    pub fn argument(reason: impl fmt::Display) -> Self {
        Self::Argument { message: reason.to_string() }
    }

    /// An error for a [`Custom`](crate::Custom) operator to refuse its inputs' shapes with.
    pub fn shape(reason: impl fmt::Display) -> Self {
        Self::Shape { message: reason.to_string() }
    }

    /// For an allocation that failed, after which there may be no room for a message either.
    pub(crate) fn memory(message: fmt::Arguments<'_>) -> Self {
        let mut text = String::new();
        if text.try_reserve(MEMORY_MESSAGE_BYTES).is_ok() {
            _ = fmt::write(&mut text, message);
        }
        Self::Memory { message: text }
    }

    /// Puts `place`, such as the operator's name, in front of the message.
    #[cold]
    pub(crate) fn within(mut self, place: impl fmt::Display) -> Self {
        let (Self::Argument { message }
        | Self::Shape { message }
        | Self::Layout { message }
        | Self::DType { message }
        | Self::Backend { message }) = &mut self
        else {
            return Self::memory(format_args!("{place}: {self}"));
        };
        *message = alloc::format!("{place}: {message}");
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Argument { message }
        | Self::Shape { message }
        | Self::Layout { message }
        | Self::DType { message }
        | Self::Memory { message }
        | Self::Backend { message }) = self;
        f.write_str(message)
    }
}

impl core::error::Error for Error {}

/// Keeps the formatting out of each function that may fail.
#[cold]
#[inline(never)]
pub(crate) fn message(text: fmt::Arguments<'_>) -> String {
    alloc::fmt::format(text)
}

/// Builds an [`Error`] of the given variant from a format string.
macro_rules! error {
    ($variant:ident, $($message:tt)+) => {
        $crate::error::Error::$variant { message: $crate::error::message(format_args!($($message)+)) }
    };
}

/// Returns an [`Error`] of the given variant unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $variant:ident, $($message:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::error!($variant, $($message)+));
        }
    }};
}

pub(crate) use {ensure, error};
