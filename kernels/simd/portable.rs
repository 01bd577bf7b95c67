//! 128-bit vectors through `wide`: SSE2, NEON or WASM SIMD, whichever the target has.

use bytemuck::must_cast as cast;
use wide::{f32x4, f64x2, i8x16, i16x8, i32x4, i64x2, u8x16, u16x8, u32x4, u64x2};

use super::{
    Bitwise, Comparison, Element, Float, Integer, Lane, Lockstep, LookUp, Ptr, Shift, Simd, Vector,
};

#[derive(Clone, Copy)]
pub struct Portable;

impl Portable {
    /// Whether [`LookUp`] is one instruction. Plain SSE2 has none for it.
    pub const LOOKS_UP: bool = cfg!(any(
        target_feature = "ssse3",
        target_feature = "simd128",
        all(target_feature = "neon", target_arch = "aarch64")
    ));
}

/// Evaluates an expression with the registers as `wide`'s vector of `T`s. Those share their methods,
/// but no trait.
macro_rules! typed {
    (floats $($rest:tt)*) => { typed!([f32 f32x4, f64 f64x2] $($rest)*) };
    (widths $($rest:tt)*) => {
        typed!([u8 | i8 u8x16, u16 | i16 u16x8, u32 | i32 | f32 u32x4, u64 | i64 | f64 u64x2] $($rest)*)
    };
    (numbers $($rest:tt)*) => {
        typed!([u8 u8x16, i8 i8x16, u16 u16x8, i16 i16x8, u32 u32x4, i32 i32x4, u64 u64x2, i64 i64x2,
            f32 f32x4, f64 f64x2] $($rest)*)
    };
    ([$($($lane:ident)|+ $vector:ident),+] ($a:ident, $b:ident) => $result:expr) => {
        match T::ID {
            $($($lane::ID)|+ => {
                let ($a, $b): ($vector, $vector) = (cast($a), cast($b));
                cast($result)
            })+
            _ => unreachable!(),
        }
    };
}

impl Simd for Portable {
    type Register<T: Lane> = u8x16;
    type Predicate = u8x16;
    const BYTES: usize = 16;
    // On x86-64 this tier serves short rows and old CPUs, for which groups are not worth their code.
    #[cfg(target_arch = "x86_64")]
    type Group = Self;
    #[cfg(not(target_arch = "x86_64"))]
    type Group = Lockstep<Self>;
    type Line = Lockstep<Lockstep<Self>>;

    #[inline(always)]
    fn group(self) -> Self::Group {
        #[cfg(target_arch = "x86_64")]
        return self;
        #[cfg(not(target_arch = "x86_64"))]
        Lockstep(self)
    }

    #[inline(always)]
    fn line(self) -> Self::Line {
        Lockstep(Lockstep(self))
    }

    #[inline(always)]
    fn splat<T: Lane>(self, value: T) -> u8x16 {
        let word = value.to_word();
        match T::SIZE {
            1 => u8x16::splat(word as u8),
            2 => cast(u16x8::splat(word as u16)),
            4 => cast(u32x4::splat(word as u32)),
            _ => cast(u64x2::splat(word as u64)),
        }
    }

    #[inline(always)]
    fn cast<T: Lane, U: Lane>(self, a: u8x16) -> u8x16 {
        a
    }

    #[inline(always)]
    fn add<T: Lane>(self, a: u8x16, b: u8x16) -> u8x16 {
        typed!(numbers (a, b) => a + b)
    }

    #[inline(always)]
    fn sub<T: Lane>(self, a: u8x16, b: u8x16) -> u8x16 {
        typed!(numbers (a, b) => a - b)
    }

    #[inline(always)]
    fn mul<T: Lane>(self, a: u8x16, b: u8x16) -> u8x16 {
        typed!(numbers (a, b) => a * b)
    }

    #[inline(always)]
    fn div<T: Float>(self, a: u8x16, b: u8x16) -> u8x16 {
        typed!(floats (a, b) => a / b)
    }

    #[inline(always)]
    fn max<T: Lane>(self, a: u8x16, b: u8x16) -> u8x16 {
        // Only x86's float instruction treats NaN and zeros as `Simd` asks.
        if const { !T::IS_FLOAT } {
            typed!(numbers (a, b) => a.max(b))
        } else if cfg!(target_feature = "sse2") {
            typed!(floats (a, b) => a.fast_max(b))
        } else {
            typed!(floats (a, b) => a.simd_gt(b).select(a, b))
        }
    }

    #[inline(always)]
    fn min<T: Lane>(self, a: u8x16, b: u8x16) -> u8x16 {
        if const { !T::IS_FLOAT } {
            typed!(numbers (a, b) => a.min(b))
        } else if cfg!(target_feature = "sse2") {
            typed!(floats (a, b) => a.fast_min(b))
        } else {
            typed!(floats (a, b) => b.simd_gt(a).select(a, b))
        }
    }

    #[inline(always)]
    fn sqrt<T: Float>(self, a: u8x16) -> u8x16 {
        let _b = a;
        typed!(floats (a, _b) => a.sqrt())
    }

    #[inline(always)]
    fn mul_add(self, [a, b]: [u8x16; 2], term: u8x16) -> u8x16 {
        // Elsewhere `wide` would round the product.
        if cfg!(any(target_feature = "fma", all(target_feature = "neon", target_arch = "aarch64")))
        {
            cast(f32x4::mul_add(cast(a), cast(b), cast(term)))
        } else {
            cast(super::scalar::mul_add::<4>(cast(a), cast(b), cast(term)))
        }
    }

    #[inline(always)]
    fn mul_high(self, a: u8x16, b: u8x16) -> u8x16 {
        cast(u16x8::mul_keep_high(cast(a), cast(b)))
    }

    #[inline(always)]
    fn shift<T: Integer>(self, shift: Shift, a: u8x16, bits: u32) -> u8x16 {
        let _b = a;
        match shift {
            Shift::Left => typed!(widths (a, _b) => a << bits),
            Shift::Right => typed!(widths (a, _b) => a >> bits),
            Shift::RightSigned => typed!([i16 i16x8, i32 i32x4, i64 i64x2] (a, _b) => a >> bits),
        }
    }

    #[inline(always)]
    fn bitwise<T: Lane>(self, op: Bitwise, a: u8x16, b: u8x16) -> u8x16 {
        self.logic(op, a, b)
    }

    #[inline(always)]
    fn compare<T: Lane>(self, comparison: Comparison, a: u8x16, b: u8x16) -> u8x16 {
        match comparison {
            Comparison::Equal => typed!(numbers (a, b) => a.simd_eq(b)),
            Comparison::Greater => typed!(numbers (a, b) => a.simd_gt(b)),
            Comparison::NotAtMost => typed!(numbers (a, b) => !a.simd_le(b)),
            Comparison::Unordered if const { !T::IS_FLOAT } => u8x16::ZERO,
            Comparison::Unordered => typed!(floats (a, b) => a.is_nan() | b.is_nan()),
        }
    }

    #[inline(always)]
    fn logic(self, op: Bitwise, a: u8x16, b: u8x16) -> u8x16 {
        match op {
            Bitwise::And => a & b,
            Bitwise::AndNot => a & !b,
            Bitwise::Or => a | b,
            Bitwise::Xor => a ^ b,
        }
    }

    #[inline(always)]
    fn first<T: Lane>(self, mask: u8x16) -> Option<usize> {
        mask.any().then(|| mask.to_bitmask().trailing_zeros() as usize / T::SIZE)
    }

    #[inline(always)]
    fn expand<T: Lane>(self, mask: u8x16) -> u8x16 {
        mask
    }

    #[inline(always)]
    fn select<T: Lane>(self, mask: u8x16, set: u8x16, clear: u8x16) -> u8x16 {
        mask.bitselect(set, clear)
    }

    #[inline(always)]
    fn zip<T: Lane>(self, a: u8x16, b: u8x16) -> [u8x16; 2] {
        typed!(widths (a, b) => [a.interleave_low(b), a.interleave_high(b)])
    }

    /// `wide` has no such operation, but the compiler makes one or two instructions of these moves.
    #[inline(always)]
    fn unzip<T: Lane>(self, a: u8x16, b: u8x16) -> [u8x16; 2] {
        let both = [a, b];
        let every_other = |first: usize| {
            // SAFETY: the two registers hold twice as many lanes as one.
            let lane = |lane| unsafe { Ptr::new(&both).element::<T>(2 * lane + first).read() };
            Vector::<Self, T>::lane_by_lane(self, lane).register
        };
        [every_other(0), every_other(1)]
    }

    #[inline(always)]
    fn i32_to_f32(self, a: u8x16) -> u8x16 {
        cast(f32x4::from_i32x4(cast(a)))
    }

    #[inline(always)]
    fn f32_to_i32(self, a: u8x16) -> u8x16 {
        cast(f32x4::fast_trunc_int(cast(a)))
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    unsafe fn stream<T: Lane>(self, to: Ptr, a: u8x16) {
        // SAFETY: the caller promises the room and the alignment, and every x86-64 CPU has SSE2.
        unsafe { core::arch::x86_64::_mm_stream_si128(to.cast(), cast(a)) }
    }

    #[inline(always)]
    unsafe fn load_widened<T: Lane, W: Lane>(self, from: Ptr) -> u8x16 {
        // SAFETY: each arm reads as many bytes as the `T`s have.
        let mut lanes: u8x16 = unsafe {
            match const { 16 / W::SIZE * T::SIZE } {
                2 => cast(u16x8::from_array([from.read(), 0, 0, 0, 0, 0, 0, 0])),
                4 => cast(u32x4::from_array([from.read(), 0, 0, 0])),
                _ => cast(u64x2::from_array([from.read(), 0])),
            }
        };
        // Each step doubles the lanes, by putting zeros or copies of the sign above them.
        let signs = |lanes| match T::IS_UNSIGNED {
            true => u8x16::ZERO,
            false => self.compare::<T>(Comparison::Greater, u8x16::ZERO, lanes),
        };
        let mut above = signs(lanes);
        macro_rules! double {
            ($($lane:ty),+) => {$(if const { T::SIZE <= <$lane>::SIZE && <$lane>::SIZE < W::SIZE } {
                let (first, second) =
                    if cfg!(target_endian = "big") { (above, lanes) } else { (lanes, above) };
                lanes = self.zip::<$lane>(first, second)[0];
                above = self.zip::<$lane>(above, above)[0];
            })+};
        }
        double!(u8, u16, u32);
        let _ = above;
        lanes
    }

    #[inline(always)]
    unsafe fn store_narrowed<W: Lane, T: Lane>(self, to: Ptr, a: u8x16) {
        for lane in 0..Self::lanes::<W>() {
            let low_bits = T::from_word(Vector::<Self, W>::new(self, a).lane(lane).to_word());
            // SAFETY: the caller lends a `T` for each lane.
            unsafe { to.element::<T>(lane).write(low_bits) };
        }
    }

    #[inline(always)]
    unsafe fn load_f32(self, from: Ptr) -> u8x16 {
        // SAFETY: the caller lends two `f32`s.
        let [a, b]: [f32; 2] = unsafe { from.read() };
        cast([f64::from(a), f64::from(b)])
    }

    #[inline(always)]
    unsafe fn store_f32(self, to: Ptr, a: u8x16) {
        let [a, b]: [f64; 2] = cast(a);
        // SAFETY: the caller lends room for two `f32`s.
        unsafe { to.write([a as f32, b as f32]) }
    }
}

impl LookUp for Portable {
    type Simd = Self;

    #[inline(always)]
    fn simd(self) -> Self {
        self
    }

    #[inline(always)]
    unsafe fn look_up<const GAPS: bool>(
        self,
        windows: [Ptr; 2],
        indices: Vector<Self, u8>,
        rest: Vector<Self, u8>,
    ) -> Vector<Self, u8> {
        // SAFETY: the caller lends the first window.
        let window = unsafe { windows[0].read::<u8x16>() };
        rest | Vector::new(self, window.shuffle_zeroing(indices.register))
    }
}
