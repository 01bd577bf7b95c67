//! The threads of an OpenMP runtime that another library has loaded, so that the two do not fight over the cores.

use std::ffi::{c_int, c_uint, c_void};

use oplane::Executor;

type Region = unsafe extern "C" fn(*mut c_void);

/// GNU's entry points, which LLVM's and Intel's runtimes have too.
pub struct OpenMp {
    parallel: unsafe extern "C" fn(Region, *mut c_void, c_uint, c_uint),
    max_threads: unsafe extern "C" fn() -> c_int,
    thread_number: unsafe extern "C" fn() -> c_int,
}

impl OpenMp {
    /// The runtime that a library uses. `None` if that is not loaded, or has none.
    #[cfg(unix)]
    pub fn of(library: &std::path::Path) -> Option<Self> {
        use libloading::os::unix::{Library, RTLD_LAZY};
        // SAFETY: a library that is already loaded runs no initialiser. The symbols have these types in every
        // runtime, and stay valid since the library is never closed.
        unsafe {
            let library = Library::open(Some(library), RTLD_LAZY | libc::RTLD_NOLOAD).ok()?;
            let library = std::mem::ManuallyDrop::new(library);
            Some(Self {
                parallel: *library.get(b"GOMP_parallel\0").ok()?,
                max_threads: *library.get(b"omp_get_max_threads\0").ok()?,
                thread_number: *library.get(b"omp_get_thread_num\0").ok()?,
            })
        }
    }

    #[cfg(not(unix))]
    pub fn of(_: &std::path::Path) -> Option<Self> {
        None
    }
}

impl Executor for OpenMp {
    fn threads(&self) -> usize {
        // SAFETY: it may be called at any time, on any thread.
        unsafe { (self.max_threads)() }.max(1) as usize
    }

    fn execute(&self, workers: usize, work: &(dyn Fn(usize) + Sync)) {
        /// # Safety
        /// `member` must point to a reference to a closure, and both outlive the call.
        unsafe extern "C" fn region(member: *mut c_void) {
            // SAFETY: this is the reference below, which outlives the region.
            unsafe { (*member.cast::<&(dyn Fn() + Sync)>())() }
        }
        // SAFETY: as for the number of threads.
        let number = || unsafe { (self.thread_number)() } as usize;
        let mut member: &(dyn Fn() + Sync) =
            &|| Some(number()).filter(|&own| own < workers).into_iter().for_each(work);
        // SAFETY: the call returns when every member of the team has. It has the usual size, since a smaller one
        // would end the other threads.
        unsafe { (self.parallel)(region, (&raw mut member).cast(), 0, 0) }
    }
}
