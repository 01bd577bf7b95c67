//! Typed vectors, and the four tiers that they run on.
//!
//! Kernels are written once, in [`Vector`]s and [`Mask`]s. A tier supplies the instructions, through
//! [`Simd`]. No operation is approximate, and only `mul_add` is fused, so all tiers give the same bits.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod convert;
mod lane;
mod lockstep;
mod portable;
mod ptr;
mod scalar;
mod tier;
mod vector;

#[cfg(target_arch = "x86_64")]
pub use {
    avx2::Avx2,
    avx512::{Avx512, Vbmi},
};
pub use {
    lane::{Element, Float, Integer, Lane},
    lockstep::Lockstep,
    portable::Portable,
    ptr::Ptr,
    scalar::Scalar,
    tier::{DetectedTier, Tier},
    vector::{Mask, Vector},
};

/// The bytes in the widest register, which are also those in a cache line.
pub const WIDEST: usize = 64;

/// The bytes in a 128-bit section of a vector, which the cheap shuffles do not cross.
pub const SECTION: usize = 16;

#[derive(Clone, Copy)]
pub enum Comparison {
    Equal,
    Greater,
    /// Greater, or one of the two is NaN.
    NotAtMost,
    /// One of the two is NaN.
    Unordered,
}

#[derive(Clone, Copy)]
pub enum Bitwise {
    And,
    /// The left, less the bits of the right.
    AndNot,
    Or,
    Xor,
}

#[derive(Clone, Copy)]
pub enum Shift {
    Left,
    /// Brings in zeros.
    Right,
    /// Brings in the sign.
    RightSigned,
}

/// Which integer a float is rounded to.
#[derive(Clone, Copy)]
pub enum Direction {
    /// With ties to even.
    Nearest,
    Down,
    Up,
    TowardZero,
}

/// The instructions of a tier, which [`Vector`] documents and wraps. A value of the type proves that
/// the CPU has them.
///
/// A vector tier has them for the lanes of up to 64 bits, and shifts for those of 16 bits and more.
pub trait Simd: Copy {
    type Register<T: Lane>: Copy;
    /// One truth for each lane.
    type Predicate: Copy;
    /// The bytes in a vector, or 0 if it holds one lane of any type.
    const BYTES: usize;
    /// The vectors that a long loop works on at a time.
    type Group: Simd;
    /// The vectors that fill a cache line. On the scalar tier, one lane.
    type Line: Simd;

    fn group(self) -> Self::Group;
    fn line(self) -> Self::Line;

    #[inline(always)]
    fn lanes<T: Lane>() -> usize {
        const { if Self::BYTES == 0 { 1 } else { Self::BYTES / T::SIZE } }
    }

    fn splat<T: Lane>(self, value: T) -> Self::Register<T>;
    fn cast<T: Lane, U: Lane>(self, a: Self::Register<T>) -> Self::Register<U>;

    fn add<T: Lane>(self, a: Self::Register<T>, b: Self::Register<T>) -> Self::Register<T>;
    fn sub<T: Lane>(self, a: Self::Register<T>, b: Self::Register<T>) -> Self::Register<T>;
    fn mul<T: Lane>(self, a: Self::Register<T>, b: Self::Register<T>) -> Self::Register<T>;
    fn div<T: Float>(self, a: Self::Register<T>, b: Self::Register<T>) -> Self::Register<T>;
    /// `a` where it is greater, and else `b`.
    fn max<T: Lane>(self, a: Self::Register<T>, b: Self::Register<T>) -> Self::Register<T>;
    /// `a` where it is less, and else `b`.
    fn min<T: Lane>(self, a: Self::Register<T>, b: Self::Register<T>) -> Self::Register<T>;
    fn sqrt<T: Float>(self, a: Self::Register<T>) -> Self::Register<T>;
    fn mul_add(
        self,
        factors: [Self::Register<f32>; 2],
        term: Self::Register<f32>,
    ) -> Self::Register<f32>;
    fn mul_high(self, a: Self::Register<u16>, b: Self::Register<u16>) -> Self::Register<u16>;
    fn shift<T: Integer>(self, shift: Shift, a: Self::Register<T>, bits: u32) -> Self::Register<T>;
    fn bitwise<T: Lane>(
        self,
        op: Bitwise,
        a: Self::Register<T>,
        b: Self::Register<T>,
    ) -> Self::Register<T>;

    fn compare<T: Lane>(
        self,
        comparison: Comparison,
        a: Self::Register<T>,
        b: Self::Register<T>,
    ) -> Self::Predicate;
    fn logic(self, op: Bitwise, a: Self::Predicate, b: Self::Predicate) -> Self::Predicate;
    fn first<T: Lane>(self, mask: Self::Predicate) -> Option<usize>;
    /// All ones where the mask is set, and zeros elsewhere.
    fn expand<T: Lane>(self, mask: Self::Predicate) -> Self::Register<T>;
    fn select<T: Lane>(
        self,
        mask: Self::Predicate,
        set: Self::Register<T>,
        clear: Self::Register<T>,
    ) -> Self::Register<T>;

    fn zip<T: Lane>(self, a: Self::Register<T>, b: Self::Register<T>) -> [Self::Register<T>; 2];
    fn unzip<T: Lane>(self, a: Self::Register<T>, b: Self::Register<T>) -> [Self::Register<T>; 2];
    fn i32_to_f32(self, a: Self::Register<i32>) -> Self::Register<f32>;
    fn f32_to_i32(self, a: Self::Register<f32>) -> Self::Register<i32>;

    #[inline(always)]
    fn round<T: Float>(self, direction: Direction, a: Self::Register<T>) -> Self::Register<T> {
        convert::round_by_adding(direction, Vector::<Self, T>::new(self, a)).register
    }

    #[inline(always)]
    fn scale(self, a: Self::Register<f32>, exponent: Self::Register<f32>) -> Self::Register<f32> {
        convert::scale_in_halves(Vector::new(self, a), Vector::new(self, exponent)).register
    }

    /// A vector that starts with the sections from `bytes` up to twice as far.
    #[inline(always)]
    fn upper_sections<T: Lane>(self, a: Self::Register<T>, _bytes: usize) -> Self::Register<T> {
        self.interleave_sections::<T>([a, a])[1]
    }

    /// Takes the sections of two vectors in turn.
    #[inline(always)]
    fn interleave_sections<T: Lane>(self, pair: [Self::Register<T>; 2]) -> [Self::Register<T>; 2] {
        pair
    }

    /// The first halves of the sections, and then their second halves.
    #[inline(always)]
    fn sort_halves<T: Lane>(self, a: Self::Register<T>) -> Self::Register<T> {
        a
    }

    /// The first sections of four vectors, then their second sections, and so on.
    #[inline(always)]
    fn sections_to_lines<T: Lane>(self, four: [Self::Register<T>; 4]) -> [Self::Register<T>; 4] {
        four
    }

    /// # Safety
    /// A register must be writable at `to`, which must be aligned to one.
    #[inline(always)]
    unsafe fn stream<T: Lane>(self, to: Ptr, a: Self::Register<T>) {
        // SAFETY: the caller lends the memory. A tier that has no such store writes through the caches.
        unsafe { to.write(a) }
    }

    /// # Safety
    /// 16 bytes must be readable at the address of each section, and `BYTES` must not be 0.
    #[inline(always)]
    unsafe fn load_sections<T: Lane>(self, address: impl Fn(usize) -> Ptr) -> Self::Register<T> {
        // SAFETY: the register is one section, since wider tiers override this.
        unsafe { address(0).read() }
    }

    /// Loads integers into wider integer lanes.
    ///
    /// # Safety
    /// A `T` for each lane must be readable at `from`.
    unsafe fn load_widened<T: Lane, W: Lane>(self, from: Ptr) -> Self::Register<W>;

    /// Stores the low bits of each lane as a narrower integer.
    ///
    /// # Safety
    /// A `T` for each lane must be writable at `to`.
    unsafe fn store_narrowed<W: Lane, T: Lane>(self, to: Ptr, a: Self::Register<W>);

    /// # Safety
    /// An `f32` for each lane must be readable at `from`.
    unsafe fn load_f32(self, from: Ptr) -> Self::Register<f64>;

    /// # Safety
    /// An `f32` for each lane must be writable at `to`.
    unsafe fn store_f32(self, to: Ptr, a: Self::Register<f64>);

    /// # Safety
    /// An `f16` for each lane must be readable at `from`.
    #[inline(always)]
    unsafe fn load_f16(self, from: Ptr) -> Self::Register<f32> {
        // SAFETY: an `f16` has the size of a `u16`.
        let halves = unsafe { self.load_widened::<u16, u32>(from) };
        convert::f16_to_f32(Vector::new(self, halves)).register
    }

    /// # Safety
    /// An `f16` for each lane must be writable at `to`.
    #[inline(always)]
    unsafe fn store_f16(self, to: Ptr, a: Self::Register<f32>) {
        let halves = Vector::<Self, f32>::new(self, a).to_half::<10>().cast::<u32>();
        // SAFETY: an `f16` has the size of a `u16`.
        unsafe { self.store_narrowed::<u32, u16>(to, halves.register) }
    }
}

/// The bit of an index that marks the byte at its own place in the window.
pub const IS_READ: u8 = 64;

/// A tier with an instruction that looks bytes up.
pub trait LookUp: Copy {
    type Simd: Simd;

    fn simd(self) -> Self::Simd;

    /// Puts the byte that each index names into `rest`, which has a zero there. An index of 128 names
    /// none. A tier whose lookups cannot cross a section has a window of 16 bytes for each. The others
    /// have one, as long as a vector. If there are `GAPS`, they read only those of its bytes whose place
    /// in `indices` has [`IS_READ`].
    ///
    /// # Safety
    /// The windows that the tier has must be readable, or of a long one the bytes that are read.
    unsafe fn look_up<const GAPS: bool>(
        self,
        windows: [Ptr; 2],
        indices: Vector<Self::Simd, u8>,
        rest: Vector<Self::Simd, u8>,
    ) -> Vector<Self::Simd, u8>;
}

/// Orders earlier [streaming](Vector::stream) stores before all that follows.
pub fn fence() {
    // SAFETY: every x86-64 CPU has SSE.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        core::arch::x86_64::_mm_sfence();
    }
}

/// Keeps the compiler from unrolling or vectorising the loop that this is in, which costs a loop of a
/// few steps more than it saves, and takes long to compile.
#[inline(always)]
pub fn keep_rolled() {
    // SAFETY: there is no instruction.
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    unsafe {
        core::arch::asm!("", options(nomem, nostack, preserves_flags));
    }
}

/// The same reference, where the compiler cannot follow it: see [`Ptr::opaque`].
#[inline(always)]
pub fn opaque<T>(value: &T) -> &T {
    // SAFETY: the address is unchanged.
    unsafe { &*Ptr::new(value).opaque().cast::<T>() }
}

/// The same number, which the compiler then cannot unroll or specialise a loop for.
#[inline(always)]
pub fn opaque_count(count: usize) -> usize {
    Ptr::NULL.element::<u8>(count).opaque().position() as usize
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

/// Asks for a line to be brought as far as L2.
#[inline(always)]
pub fn prefetch_early(address: Ptr) {
    // SAFETY: every x86-64 CPU has SSE, and a prefetch cannot fault.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use core::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
    let _ = address;
}

const TARGET_AHEAD: isize = 16 * WIDEST as isize;

/// Asks for the line that a run of stores at `address` will soon reach.
#[inline(always)]
pub fn prefetch_target(address: Ptr) {
    prefetch(address.offset(TARGET_AHEAD));
}

/// As [`prefetch_target`], for each line of a store of `bytes`.
#[inline(always)]
pub fn prefetch_targets(address: Ptr, bytes: usize) {
    prefetch_bytes(address.offset(TARGET_AHEAD), bytes as isize);
}

/// Asks for the lines of `bytes` from `first` on.
#[inline(always)]
pub fn prefetch_bytes(first: Ptr, bytes: isize) {
    let mut byte = 0;
    while byte < bytes {
        prefetch(first.offset(byte));
        byte += WIDEST as isize;
    }
}
