//! One lane at a time, in plain Rust. It also serves rows that are too short or not contiguous.

use super::{Bitwise, Comparison, Float, Integer, Lane, Ptr, Shift, Simd};

#[derive(Clone, Copy)]
pub struct Scalar;

impl Simd for Scalar {
    type Register<T: Lane> = T;
    type Predicate = bool;
    const BYTES: usize = 0;
    type Group = Self;
    type Line = Self;

    #[inline(always)]
    fn group(self) -> Self::Group {
        self
    }

    #[inline(always)]
    fn line(self) -> Self::Line {
        self
    }

    #[inline(always)]
    fn splat<T: Lane>(self, value: T) -> T {
        value
    }

    #[inline(always)]
    fn cast<T: Lane, U: Lane>(self, a: T) -> U {
        U::from_word(a.to_word())
    }

    #[inline(always)]
    fn add<T: Lane>(self, a: T, b: T) -> T {
        a.plus(b)
    }

    #[inline(always)]
    fn sub<T: Lane>(self, a: T, b: T) -> T {
        a.minus(b)
    }

    #[inline(always)]
    fn mul<T: Lane>(self, a: T, b: T) -> T {
        a.times(b)
    }

    #[inline(always)]
    fn div<T: Float>(self, a: T, b: T) -> T {
        a / b
    }

    #[inline(always)]
    fn max<T: Lane>(self, a: T, b: T) -> T {
        if a > b { a } else { b }
    }

    #[inline(always)]
    fn min<T: Lane>(self, a: T, b: T) -> T {
        if a < b { a } else { b }
    }

    /// An `f32`'s root is the rounded root of the `f64`.
    #[inline(always)]
    fn sqrt<T: Float>(self, a: T) -> T {
        T::from_f64(wide::f64x2::splat(a.as_()).sqrt().to_array()[0])
    }

    #[inline(always)]
    fn mul_add(self, [a, b]: [f32; 2], term: f32) -> f32 {
        mul_add([a], [b], [term])[0]
    }

    #[inline(always)]
    fn mul_high(self, a: u16, b: u16) -> u16 {
        ((u32::from(a) * u32::from(b)) >> 16) as u16
    }

    #[inline(always)]
    fn shift<T: Integer>(self, shift: Shift, a: T, bits: u32) -> T {
        match shift {
            Shift::Left => a.unsigned_shl(bits),
            Shift::Right => a.unsigned_shr(bits),
            Shift::RightSigned => a.signed_shr(bits),
        }
    }

    #[inline(always)]
    fn bitwise<T: Lane>(self, op: Bitwise, a: T, b: T) -> T {
        let (a, b) = (a.to_word(), b.to_word());
        T::from_word(match op {
            Bitwise::And => a & b,
            Bitwise::AndNot => a & !b,
            Bitwise::Or => a | b,
            Bitwise::Xor => a ^ b,
        })
    }

    #[inline(always)]
    fn compare<T: Lane>(self, comparison: Comparison, a: T, b: T) -> bool {
        let at_most = a <= b;
        match comparison {
            Comparison::Equal => a == b,
            Comparison::Greater => a > b,
            Comparison::NotAtMost => !at_most,
            Comparison::Unordered => !(at_most | (a > b)),
        }
    }

    #[inline(always)]
    fn logic(self, op: Bitwise, a: bool, b: bool) -> bool {
        self.bitwise(op, u8::from(a), u8::from(b)) != 0
    }

    #[inline(always)]
    fn first<T: Lane>(self, mask: bool) -> Option<usize> {
        mask.then_some(0)
    }

    #[inline(always)]
    fn expand<T: Lane>(self, mask: bool) -> T {
        T::from_word(-i128::from(mask))
    }

    #[inline(always)]
    fn select<T: Lane>(self, mask: bool, set: T, clear: T) -> T {
        core::hint::select_unpredictable(mask, set, clear)
    }

    #[inline(always)]
    fn zip<T: Lane>(self, a: T, b: T) -> [T; 2] {
        [a, b]
    }

    #[inline(always)]
    fn unzip<T: Lane>(self, a: T, b: T) -> [T; 2] {
        [a, b]
    }

    #[inline(always)]
    fn i32_to_f32(self, a: i32) -> f32 {
        a as f32
    }

    #[inline(always)]
    fn f32_to_i32(self, a: f32) -> i32 {
        a as i32
    }

    #[inline(always)]
    unsafe fn load_widened<T: Lane, W: Lane>(self, from: Ptr) -> W {
        // SAFETY: the caller lends a `T` for the one lane.
        self.cast(unsafe { from.read::<T>() })
    }

    #[inline(always)]
    unsafe fn store_narrowed<W: Lane, T: Lane>(self, to: Ptr, a: W) {
        // SAFETY: the caller lends room for the one lane.
        unsafe { to.write(self.cast::<W, T>(a)) }
    }

    #[inline(always)]
    unsafe fn load_f32(self, from: Ptr) -> f64 {
        // SAFETY: the caller lends an `f32` for the one lane.
        unsafe { from.read::<f32>() }.into()
    }

    #[inline(always)]
    unsafe fn store_f32(self, to: Ptr, a: f64) {
        // SAFETY: the caller lends room for the one lane.
        unsafe { to.write(a as f32) }
    }
}

/// `a * b + c` with one rounding, on a CPU that has no instruction for it.
///
/// The product is exact in `f64`. Rounding the sum twice goes wrong only where the first time leaves it halfway
/// between two `f32`s, which for a subnormal one is at another bit.
#[inline(never)]
pub(super) fn mul_add<const N: usize>(a: [f32; N], b: [f32; N], c: [f32; N]) -> [f32; N] {
    let (mut sums, mut is_doubtful) = ([0.0; N], false);
    for lane in 0..N {
        let sum = f64::from(a[lane]) * f64::from(b[lane]) + f64::from(c[lane]);
        let is_subnormal = (sum != 0.0) & (sum.abs() < f32::MIN_POSITIVE.into());
        is_doubtful |= ((sum.to_bits() as u32) << 3 == 1 << 31) | is_subnormal;
        sums[lane] = sum as f32;
    }
    if is_doubtful {
        core::array::from_fn(|lane| libm::fmaf(a[lane], b[lane], c[lane]))
    } else {
        sums
    }
}
