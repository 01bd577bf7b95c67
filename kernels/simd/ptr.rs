//! The address type of the kernels.

/// An address in a tensor or a buffer. Arithmetic wraps, so only reads and writes are unsafe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ptr(*mut u8);

// SAFETY: an address gives no safe access to memory.
unsafe impl Send for Ptr {}
// SAFETY: as for `Send`.
unsafe impl Sync for Ptr {}

impl Ptr {
    pub const NULL: Self = Self(core::ptr::null_mut());

    #[inline(always)]
    pub fn new<T>(pointer: *const T) -> Self {
        Self(pointer.cast_mut().cast())
    }

    #[inline(always)]
    pub fn cast<T>(self) -> *mut T {
        self.0.cast()
    }

    #[inline(always)]
    pub fn offset(self, bytes: isize) -> Self {
        Self(self.0.wrapping_offset(bytes))
    }

    /// The address `count` strides further on.
    #[inline(always)]
    pub fn step(self, count: usize, stride: isize) -> Self {
        self.offset((count as isize).wrapping_mul(stride))
    }

    #[inline(always)]
    pub fn element<T>(self, index: usize) -> Self {
        self.step(index, size_of::<T>() as isize)
    }

    /// The same address, where the compiler cannot follow it. For the start of a row: it would keep each
    /// address that the row's loop derives from it up to date across the rows, and run out of registers.
    #[inline(always)]
    pub fn opaque(self) -> Self {
        #[allow(unused_mut, reason = "other targets leave it as it is")]
        let mut address = self.0;
        // SAFETY: there is no instruction, so the register keeps its value.
        #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
        #[allow(clippy::pointers_in_nomem_asm_block, reason = "nothing is read")]
        unsafe {
            core::arch::asm!("/* {0} */", inout(reg) address, options(nomem, nostack, preserves_flags));
        }
        Self(address)
    }

    /// The bytes from [`Self::NULL`] to here, for a loop that counts along with the addresses.
    #[inline(always)]
    pub fn position(self) -> isize {
        self.0.addr() as isize
    }

    /// The bytes from here to the next multiple of `alignment`, a power of two.
    #[inline(always)]
    pub fn gap_to(self, alignment: usize) -> usize {
        self.0.addr().wrapping_neg() & (alignment - 1)
    }

    /// # Safety
    /// A valid `T` must be readable here. It needs no alignment.
    #[inline(always)]
    pub unsafe fn read<T>(self) -> T {
        // SAFETY: the caller's contract.
        unsafe { self.cast::<T>().read_unaligned() }
    }

    /// # Safety
    /// A `T` must be writable here. It needs no alignment.
    #[inline(always)]
    pub unsafe fn write<T>(self, value: T) {
        // SAFETY: the caller's contract.
        unsafe { self.cast::<T>().write_unaligned(value) }
    }

    /// Writes `count` elements of `size` bytes, from a [pattern](crate::DType::pattern).
    ///
    /// # Safety
    /// They must be writable here.
    pub unsafe fn fill(self, pattern: u64, size: usize, count: usize) {
        let (bytes, words) = (size * count, size * count / 8);
        // SAFETY: the words and the bytes after them are those of the elements.
        unsafe {
            (0..words).for_each(|word| self.element::<u64>(word).write(pattern));
            (8 * words..bytes)
                .for_each(|byte| self.element::<u8>(byte).write(pattern.to_ne_bytes()[byte % 8]));
        }
    }

    /// Repeats the first `period` bytes, of which there is one, until there are `len`.
    ///
    /// # Safety
    /// `len` bytes must be writable here, and the first `period` be initialised.
    pub unsafe fn repeat(self, mut period: usize, len: usize) {
        while period < len {
            let more = period.min(len - period);
            // SAFETY: both ranges are inside `len`, and the first ends where the second starts.
            unsafe { self.element::<u8>(period).copy_from(self, more) };
            period += more;
        }
    }

    /// # Safety
    /// `bytes` must be writable here, and be readable at `from` and apart.
    #[inline(always)]
    pub unsafe fn copy_from(self, from: Self, bytes: usize) {
        // SAFETY: the caller lends both sides.
        unsafe { self.0.copy_from_nonoverlapping(from.0, bytes) }
    }

    /// Copies the first `BYTES` of `len`, and the last too if `BOTH`.
    ///
    /// # Safety
    /// As [`Self::copy_from`], for `len` bytes, which are at least `BYTES`.
    #[inline(always)]
    pub unsafe fn copy_ends<const BYTES: usize, const BOTH: bool>(self, from: Self, len: usize) {
        let last = (len - BYTES) as isize;
        // SAFETY: both ends lie within `len`.
        unsafe {
            self.copy_from(from, BYTES);
            if BOTH {
                self.offset(last).copy_from(from.offset(last), BYTES);
            }
        }
    }
}
