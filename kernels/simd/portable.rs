//! 128-bit vectors through `wide`: SSE2, NEON or WASM SIMD, whichever the target has.

use bytemuck::{Pod, cast};
use wide::{f32x4, f64x2, i8x16, i32x4, u8x16, u16x8, u32x4, u64x2};

use super::{Bitwise, Lane, Op, Ptr, Simd, Ty};

#[derive(Clone, Copy)]
pub struct Portable;

#[inline(always)]
fn with<V: Pod>(a: u8x16, b: u8x16, op: impl Fn(V, V) -> V) -> u8x16 {
    cast(op(cast(a), cast(b)))
}

/// `wide`'s float vectors share their methods but no trait.
macro_rules! float_op {
    ($vector:ty, $op:expr, $a:expr, $b:expr) => {
        with::<$vector>($a, $b, |a, b| match $op {
            Op::Add => a + b,
            Op::Sub => a - b,
            Op::Mul => a * b,
            Op::Div => a / b,
            Op::Max => a.simd_gt(b).select(a, b) | a.is_nan(),
            Op::Beats => !(a.simd_le(b) | b.is_nan()),
        })
    };
}

impl Simd for Portable {
    type Vector = u8x16;
    const BYTES: usize = 16;
    const MOVES_LANES: bool = cfg!(any(
        target_feature = "ssse3",
        target_feature = "simd128",
        all(target_feature = "neon", target_arch = "aarch64")
    ));

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    unsafe fn stream<T: Lane>(self, to: Ptr, vector: u8x16) {
        // SAFETY: the caller's contract, and every x86-64 CPU has SSE2.
        unsafe { core::arch::x86_64::_mm_stream_si128(to.cast(), cast(vector)) }
    }

    #[inline(always)]
    unsafe fn load_widened<T: Lane>(self, from: Ptr) -> u8x16 {
        // SAFETY: the caller's contract covers four `T`s.
        let mut lanes: u8x16 = unsafe {
            match size_of::<T>() {
                1 => cast(u32x4::from_array([from.read(), 0, 0, 0])),
                _ => cast(u64x2::from_array([from.read(), 0])),
            }
        };
        // Each lane is filled with copies of its value, and all but the top one are shifted out.
        if size_of::<T>() == 1 {
            lanes = self.zip::<u8>(lanes, lanes)[0];
        }
        let (lanes, spare) = (self.zip::<u16>(lanes, lanes)[0], 32 - 8 * size_of::<T>() as i32);
        match T::TY {
            Ty::I8 | Ty::I16 => cast(cast::<_, i32x4>(lanes) >> spare),
            _ => self.shift(lanes, -spare),
        }
    }

    #[cfg_attr(optimised, inline(always))]
    fn apply<T: Lane>(self, op: Op, a: u8x16, b: u8x16) -> u8x16 {
        match (T::TY, op, size_of::<T>()) {
            (Ty::F32, ..) => float_op!(f32x4, op, a, b),
            (Ty::F64, ..) => float_op!(f64x2, op, a, b),
            (Ty::U8, Op::Max, _) => a.max(b),
            (Ty::I8, Op::Max, _) => with(a, b, i8x16::max),
            (_, Op::Add, 1) => a + b,
            (_, Op::Add, 2) => with::<u16x8>(a, b, |a, b| a + b),
            (_, Op::Add, 4) => with::<u32x4>(a, b, |a, b| a + b),
            (_, Op::Add, 8) => with::<u64x2>(a, b, |a, b| a + b),
            (_, Op::Sub, 1) => a - b,
            (_, Op::Sub, 2) => with::<u16x8>(a, b, |a, b| a - b),
            (_, Op::Sub, 4) => with::<u32x4>(a, b, |a, b| a - b),
            (_, Op::Sub, 8) => with::<u64x2>(a, b, |a, b| a - b),
            (_, Op::Mul, 1) => a * b,
            (_, Op::Mul, 2) => with::<u16x8>(a, b, |a, b| a * b),
            (_, Op::Mul, 4) => with::<u32x4>(a, b, |a, b| a * b),
            _ => self.apply_by_lane::<T>(op, a, b),
        }
    }

    #[inline(always)]
    fn bitwise(self, op: Bitwise, a: u8x16, b: u8x16) -> u8x16 {
        match op {
            Bitwise::And => a & b,
            Bitwise::Or => a | b,
            Bitwise::Xor => a ^ b,
        }
    }

    #[inline(always)]
    fn shift(self, vector: u8x16, bits: i32) -> u8x16 {
        let lanes: u32x4 = cast(vector);
        cast(if bits < 0 { lanes >> -bits } else { lanes << bits })
    }

    #[inline(always)]
    fn i32_to_f32(self, vector: u8x16) -> u8x16 {
        cast(f32x4::from_i32x4(cast(vector)))
    }

    #[inline(always)]
    fn zip<T: Lane>(self, a: u8x16, b: u8x16) -> [u8x16; 2] {
        match size_of::<T>() {
            1 => [a.interleave_low(b), a.interleave_high(b)],
            2 => [with(a, b, u16x8::interleave_low), with(a, b, u16x8::interleave_high)],
            4 => [with(a, b, u32x4::interleave_low), with(a, b, u32x4::interleave_high)],
            _ => [with(a, b, u64x2::interleave_low), with(a, b, u64x2::interleave_high)],
        }
    }

    #[inline(always)]
    fn pick(self, vector: u8x16, indices: u8x16) -> u8x16 {
        if Self::MOVES_LANES {
            let first_bytes = cast::<_, u32x4>(indices) * u32x4::splat(0x0404_0404);
            return vector.shuffle_zeroing(
                cast::<_, u8x16>(first_bytes) + cast::<_, u8x16>([[0u8, 1, 2, 3]; 4]),
            );
        }
        let lanes: [u32; 8] = cast([vector, u8x16::ZERO]);
        cast(cast::<_, [u32; 4]>(indices).map(|index| lanes[index as usize % 8]))
    }

    #[inline(always)]
    unsafe fn look_up(self, windows: [Ptr; 2], indices: u8x16, rest: u8x16) -> u8x16 {
        // SAFETY: the caller's contract.
        rest | unsafe { windows[0].read::<u8x16>() }.shuffle_zeroing(indices)
    }
}
