//! The C interface of oplane. cbindgen turns these items and their comments into `include/oplane.h`.

mod attrs;
mod axes;
mod dlpack;
mod foreign;
mod graph;
mod op;
mod parallel;
mod plan;
mod resize;
mod run;
mod status;

pub use {
    attrs::*, axes::*, dlpack::*, graph::*, op::*, parallel::*, plan::*, resize::*, run::*,
    status::*,
};

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn oplane_version() -> *const std::ffi::c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
