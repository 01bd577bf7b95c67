//! Statuses and their messages, and the barrier that keeps panics inside the library.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::fmt::{Display, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// `OPLANE_OK`, or the kind of failure. Later versions may add kinds.
pub type OplaneStatus = i32;

/// Success.
pub const OPLANE_OK: OplaneStatus = 0;
/// A pointer is null, or an attribute, count, option or saved index is out of range.
pub const OPLANE_ERROR_ARGUMENT: OplaneStatus = 1;
/// A rank or a length is invalid, or shapes disagree.
pub const OPLANE_ERROR_SHAPE: OplaneStatus = 2;
/// Data is null or misaligned, buffers overlap, or strides differ from the plan's.
pub const OPLANE_ERROR_LAYOUT: OplaneStatus = 3;
/// A dtype is unknown, dtypes are mixed, or no kernel has the dtype pair.
pub const OPLANE_ERROR_DTYPE: OplaneStatus = 4;
/// A tensor is not in host memory.
pub const OPLANE_ERROR_DEVICE: OplaneStatus = 5;
/// There is too little scratch memory, or an allocation failed.
pub const OPLANE_ERROR_MEMORY: OplaneStatus = 6;
/// The backend is unknown, or it declined the call.
pub const OPLANE_ERROR_BACKEND: OplaneStatus = 7;
/// A bug in oplane. This is the only failure after which outputs may be partly written.
pub const OPLANE_ERROR_INTERNAL: OplaneStatus = 8;

pub(crate) type Result<T> = std::result::Result<T, Failure>;

pub(crate) struct Failure {
    status: OplaneStatus,
    message: String,
}

impl Failure {
    #[cold]
    pub(crate) fn new(status: OplaneStatus, message: impl Display) -> Self {
        // After an allocation has failed, there may be no room for the message either.
        let mut text = String::new();
        if text.try_reserve(256).is_ok() {
            _ = write!(text, "{message}");
        }
        Self { status, message: text }
    }

    #[cold]
    pub(crate) fn argument(message: impl Display) -> Self {
        Self::new(OPLANE_ERROR_ARGUMENT, message)
    }

    #[cold]
    pub(crate) fn memory(message: impl Display) -> Self {
        Self::new(OPLANE_ERROR_MEMORY, message)
    }

    /// Puts `place`, such as the argument's name, in front of the message.
    #[cold]
    pub(crate) fn within(self, place: impl Display) -> Self {
        Self::new(self.status, format_args!("{place}: {}", self.message))
    }
}

impl From<oplane::Error> for Failure {
    fn from(error: oplane::Error) -> Self {
        let status = match error {
            oplane::Error::Shape { .. } => OPLANE_ERROR_SHAPE,
            oplane::Error::Layout { .. } => OPLANE_ERROR_LAYOUT,
            oplane::Error::DType { .. } => OPLANE_ERROR_DTYPE,
            oplane::Error::Memory { .. } => OPLANE_ERROR_MEMORY,
            oplane::Error::Backend { .. } => OPLANE_ERROR_BACKEND,
            _ => OPLANE_ERROR_ARGUMENT,
        };
        Self::new(status, error)
    }
}

/// Returns a failure of the given status unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $status:ident, $($message:tt)+) => {
        if !$condition {
            let status = $crate::status::$status;
            return Err($crate::status::Failure::new(status, format_args!($($message)+)));
        }
    };
}

pub(crate) use ensure;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Runs the body of an exported function, and turns a failure or a panic into a status.
pub(crate) fn guard(body: impl FnOnce() -> Result<()>) -> OplaneStatus {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => OPLANE_OK,
        outcome => report(outcome),
    }
}

#[cold]
#[inline(never)]
fn report(outcome: std::thread::Result<Result<()>>) -> OplaneStatus {
    let failure = match outcome {
        Ok(Ok(())) => return OPLANE_OK,
        Ok(Err(failure)) => failure,
        Err(panic) => {
            let formatted = panic.downcast_ref::<String>().map(String::as_str);
            let reason = formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
            Failure::new(OPLANE_ERROR_INTERNAL, reason).within("internal error")
        }
    };
    // A thread that is exiting has nowhere to keep the message, but still gets the status.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_string(&failure.message)));
    failure.status
}

pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

/// The message of the calling thread's latest failure, or "" if it has had none. The text is valid
/// until that thread fails again or exits.
#[unsafe(no_mangle)]
pub extern "C" fn oplane_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_with_its_message() {
        assert_eq!(guard(|| panic!("lost")), OPLANE_ERROR_INTERNAL);
        LAST_ERROR.with_borrow(|last| assert_eq!(last.as_c_str(), c"internal error: lost"));
    }
}
