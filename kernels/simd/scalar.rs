//! One lane at a time, in plain Rust. It also serves rows that are too short or not contiguous.

use super::{Bitwise, Lane, Op, Ptr, Simd};

#[derive(Clone, Copy)]
pub struct Scalar;

impl Simd for Scalar {
    /// The lane's bits.
    type Vector = u64;
    const BYTES: usize = 0;

    #[inline(always)]
    unsafe fn load<T: Lane>(self, from: Ptr) -> u64 {
        // SAFETY: the caller's contract.
        unsafe { from.read::<T>() }.to_word()
    }

    #[inline(always)]
    unsafe fn store<T: Lane>(self, to: Ptr, vector: u64) {
        // SAFETY: the caller's contract.
        unsafe { to.write(T::from_word(vector)) }
    }

    #[cfg_attr(optimised, inline(always))]
    fn apply<T: Lane>(self, op: Op, a: u64, b: u64) -> u64 {
        T::apply(op, T::from_word(a), T::from_word(b)).to_word()
    }

    #[inline(always)]
    fn bitwise(self, op: Bitwise, a: u64, b: u64) -> u64 {
        match op {
            Bitwise::And => a & b,
            Bitwise::Or => a | b,
            Bitwise::Xor => a ^ b,
        }
    }

    #[inline(always)]
    fn shift(self, vector: u64, bits: i32) -> u64 {
        let lane = vector as u32;
        (if bits < 0 { lane >> -bits } else { lane << bits }).into()
    }

    #[inline(always)]
    fn i32_to_f32(self, vector: u64) -> u64 {
        (vector as i32 as f32).to_word()
    }

    #[inline(always)]
    fn zip<T: Lane>(self, a: u64, b: u64) -> [u64; 2] {
        [a, b]
    }

    #[inline(always)]
    fn pick(self, vector: u64, indices: u64) -> u64 {
        if indices as u32 == u32::MAX { 0 } else { vector }
    }

    #[inline(always)]
    unsafe fn look_up(self, windows: [Ptr; 2], indices: u64, rest: u64) -> u64 {
        // SAFETY: the caller's contract.
        if indices == 0 { unsafe { self.load::<u8>(windows[0]) } } else { rest }
    }
}
