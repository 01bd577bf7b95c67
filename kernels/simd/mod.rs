//! The vector trait that every kernel is written against, and its four tiers.
//!
//! A vector is a register of bits, and each call names the lane type. Lane types and operations are
//! constants at every call, so the `match`es fold away. What a tier has no instruction for is done
//! lane by lane. No operation is fused or approximate, so all tiers give the same bits.

mod arithmetic;
#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod convert;
mod lane;
mod portable;
mod scalar;

use core::mem::MaybeUninit;

pub use {
    arithmetic::arithmetic,
    convert::{load_as, load_lanes, store_as, store_lanes},
    lane::{Bitwise, Lane, Op, Ty},
    portable::Portable,
    scalar::Scalar,
};
#[cfg(target_arch = "x86_64")]
pub use {avx2::Avx2, avx512::Avx512};

use super::Ptr;

/// The bytes in the widest vector, which are also those in a cache line.
pub const WIDEST: usize = 64;

/// The bytes in a 128-bit section of a vector, which [`Simd::zip`] does not cross.
pub const SECTION: usize = 16;

/// An instruction set. A value of the type proves that the CPU has it.
pub trait Simd: Copy {
    type Vector: Copy;
    /// The bytes in a vector, or 0 if it holds one lane of any type.
    const BYTES: usize;
    /// Whether [`Self::pick`] and [`Self::look_up`] have instructions. Plain SSE2 has none for them.
    const MOVES_LANES: bool = Self::BYTES > 0;

    #[inline(always)]
    fn lanes<T: Lane>() -> usize {
        (Self::BYTES / size_of::<T>()).max(1)
    }

    /// # Safety
    /// A vector's worth of `T`s must be readable at `from`, which needs no alignment.
    #[inline(always)]
    unsafe fn load<T: Lane>(self, from: Ptr) -> Self::Vector {
        // SAFETY: the caller's contract.
        unsafe { from.read() }
    }

    /// # Safety
    /// A vector's worth of `T`s must be writable at `to`, which needs no alignment.
    #[inline(always)]
    unsafe fn store<T: Lane>(self, to: Ptr, vector: Self::Vector) {
        // SAFETY: the caller's contract.
        unsafe { to.write(vector) }
    }

    /// A vector that starts with the `bytes` at `from`, and has zeros after them.
    ///
    /// # Safety
    /// They must be readable, and be more than none and fewer than a vector's.
    #[inline(always)]
    unsafe fn load_first(self, from: Ptr, bytes: usize) -> Self::Vector {
        let mut vector = self.splat(0u8);
        // SAFETY: the caller's contract, and a tier with longer vectors overrides this.
        unsafe { Ptr::new(&raw mut vector).copy_short(from, bytes) };
        vector
    }

    /// # Safety
    /// `bytes` must be writable at `to`, and be more than none and fewer than a vector's.
    #[inline(always)]
    unsafe fn store_first(self, to: Ptr, vector: Self::Vector, bytes: usize) {
        // SAFETY: the caller's contract, and a tier with longer vectors overrides this.
        unsafe { to.copy_short(Ptr::new(&vector), bytes) }
    }

    /// Stores past the caches, if the tier can.
    ///
    /// # Safety
    /// As [`Self::store`], but `to` must be aligned to the vector, and [`fence`] must be called
    /// before the memory is read.
    #[inline(always)]
    unsafe fn stream<T: Lane>(self, to: Ptr, vector: Self::Vector) {
        // SAFETY: the caller's contract.
        unsafe { self.store::<T>(to, vector) }
    }

    /// Loads each section from an address of its own.
    ///
    /// # Safety
    /// 16 bytes must be readable at the address of each section, and `BYTES` must not be 0.
    #[inline(always)]
    unsafe fn load_sections(self, address: impl Fn(usize) -> Ptr) -> Self::Vector {
        // SAFETY: the caller's contract; a wider tier overrides this.
        unsafe { address(0).read() }
    }

    /// Loads a 32-bit lane from each 8-bit or 16-bit integer.
    ///
    /// # Safety
    /// As many `T`s as there are 32-bit lanes must be readable at `from`.
    #[inline(always)]
    unsafe fn load_widened<T: Lane>(self, from: Ptr) -> Self::Vector {
        // SAFETY: the caller's contract.
        self.build(|lane| unsafe { from.element::<T>(lane).read::<T>() }.to_f64() as i32)
    }

    /// Stores the low 8 or 16 bits of each 32-bit lane.
    ///
    /// # Safety
    /// As many `T`s as there are 32-bit lanes must be writable at `to`.
    #[inline(always)]
    unsafe fn store_narrowed<T: Lane>(self, to: Ptr, vector: Self::Vector) {
        for lane in 0..Self::lanes::<u32>() {
            let low_bits = T::from_word(self.lane::<u32>(vector, lane).into());
            // SAFETY: the caller's contract.
            unsafe { to.element::<T>(lane).write(low_bits) };
        }
    }

    /// Loads an `f32` lane from each `f16`.
    ///
    /// # Safety
    /// As [`Self::load_widened`].
    #[inline(always)]
    unsafe fn load_f16(self, from: Ptr) -> Self::Vector {
        // SAFETY: the caller's contract.
        convert::f16_to_f32(self, unsafe { self.load_widened::<u16>(from) })
    }

    /// Stores each `f32` lane as an `f16`.
    ///
    /// # Safety
    /// As [`Self::store_narrowed`].
    #[inline(always)]
    unsafe fn store_f16(self, to: Ptr, vector: Self::Vector) {
        // SAFETY: the caller's contract.
        unsafe { self.store_narrowed::<u16>(to, convert::f32_to_f16(self, vector)) }
    }

    #[cfg_attr(optimised, inline(always))]
    fn build<T: Lane>(self, value: impl Fn(usize) -> T) -> Self::Vector {
        let mut buffer = MaybeUninit::<Self::Vector>::uninit();
        let lanes = Ptr::new(buffer.as_mut_ptr());
        // SAFETY: the buffer has room for the lanes, which are all written and then read.
        unsafe {
            for lane in 0..Self::lanes::<T>() {
                lanes.element::<T>(lane).write(value(lane));
            }
            self.load::<T>(lanes)
        }
    }

    /// The lane at `index`, which wraps around.
    #[inline(always)]
    fn lane<T: Lane>(self, vector: Self::Vector, index: usize) -> T {
        let mut buffer = MaybeUninit::<Self::Vector>::uninit();
        let lanes = Ptr::new(buffer.as_mut_ptr());
        // SAFETY: the buffer has room for the lanes, which are all written before one is read.
        unsafe {
            self.store::<T>(lanes, vector);
            lanes.element::<T>(index % Self::lanes::<T>()).read()
        }
    }

    #[cfg_attr(optimised, inline(always))]
    fn splat<T: Lane>(self, value: T) -> Self::Vector {
        self.build(|_| value)
    }

    fn apply<T: Lane>(self, op: Op, a: Self::Vector, b: Self::Vector) -> Self::Vector;

    #[cfg_attr(optimised, inline(always))]
    fn apply_by_lane<T: Lane>(self, op: Op, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        self.build(
            #[inline(always)]
            |lane| T::apply(op, self.lane(a, lane), self.lane(b, lane)),
        )
    }

    fn bitwise(self, op: Bitwise, a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// `set` where `mask` has ones, and `clear` elsewhere.
    #[inline(always)]
    fn select(self, mask: Self::Vector, set: Self::Vector, clear: Self::Vector) -> Self::Vector {
        let change = self.bitwise(Bitwise::And, mask, self.bitwise(Bitwise::Xor, set, clear));
        self.bitwise(Bitwise::Xor, clear, change)
    }

    /// Shifts unsigned 32-bit lanes left, or right if `bits` is negative.
    fn shift(self, vector: Self::Vector, bits: i32) -> Self::Vector;

    fn i32_to_f32(self, vector: Self::Vector) -> Self::Vector;

    /// Interleaves the low halves, and then the high halves, of each section of `a` and `b`.
    fn zip<T: Lane>(self, a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2];

    /// The first sections of four vectors, then their second sections, and so on.
    #[inline(always)]
    fn sections_to_lines(self, vectors: [Self::Vector; 4]) -> [Self::Vector; 4] {
        vectors
    }

    /// The 32-bit lane that each index names, or zero for an index of all ones.
    fn pick(self, vector: Self::Vector, indices: Self::Vector) -> Self::Vector;

    /// As [`Self::pick`], with the value that is in all lanes of `rest` in place of zero.
    #[inline(always)]
    fn pick_or(
        self,
        vector: Self::Vector,
        indices: Self::Vector,
        rest: Self::Vector,
    ) -> Self::Vector {
        let holes = self.bitwise(Bitwise::Xor, self.pick(rest, indices), rest);
        self.bitwise(Bitwise::Or, self.pick(vector, indices), holes)
    }

    /// Puts the byte that each index names into `rest`, which has a zero there. An index of 128 names
    /// none. A tier whose lookups cannot cross a section has a window of 16 bytes for each. The others
    /// have one, as long as a vector.
    ///
    /// # Safety
    /// The windows that the tier has must be readable.
    unsafe fn look_up(
        self,
        windows: [Ptr; 2],
        indices: Self::Vector,
        rest: Self::Vector,
    ) -> Self::Vector;
}

/// Orders earlier [streaming](Simd::stream) stores before all that follows.
pub fn fence() {
    // SAFETY: every x86-64 CPU has SSE.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        core::arch::x86_64::_mm_sfence();
    }
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch(address: Ptr) {
    // SAFETY: every x86-64 CPU has SSE, and a prefetch cannot fault.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use core::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    let _ = address;
}

/// As [`prefetch`], but into L2, for a line that is not needed soon.
#[inline(always)]
pub fn prefetch_far(address: Ptr) {
    // SAFETY: every x86-64 CPU has SSE, and a prefetch cannot fault.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use core::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
    let _ = address;
}
