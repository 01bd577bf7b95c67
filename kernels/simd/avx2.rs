//! 256-bit vectors: AVX2 with F16C.

use core::arch::x86_64::*;

use bytemuck::cast;

use super::{Bitwise, Lane, Op, Ptr, Simd, Ty};

cpufeatures::new!(cpu, "avx2", "f16c");

#[derive(Clone, Copy)]
pub struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        cpu::get().then_some(Self(()))
    }

    /// # Safety
    /// The CPU must have the tier. Code that is compiled for it can call this without `unsafe`.
    #[target_feature(enable = "avx2,f16c")]
    #[inline]
    pub fn enabled() -> Self {
        Self(())
    }
}

impl Simd for Avx2 {
    type Vector = __m256i;
    const BYTES: usize = 32;

    #[inline(always)]
    unsafe fn stream<T: Lane>(self, to: Ptr, vector: __m256i) {
        // SAFETY: the token, and the caller's contract.
        unsafe { _mm256_stream_si256(to.cast(), vector) }
    }

    #[inline(always)]
    unsafe fn load_sections(self, address: impl Fn(usize) -> Ptr) -> __m256i {
        // SAFETY: the token, and the caller's contract.
        unsafe { _mm256_set_m128i(address(1).read(), address(0).read()) }
    }

    #[inline(always)]
    unsafe fn load_widened<T: Lane>(self, from: Ptr) -> __m256i {
        // SAFETY: the token, and the caller's contract, which covers eight `T`s.
        unsafe {
            match T::TY {
                Ty::U8 => _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(from.read())),
                Ty::I8 => _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(from.read())),
                Ty::I16 => _mm256_cvtepi16_epi32(from.read()),
                _ => _mm256_cvtepu16_epi32(from.read()),
            }
        }
    }

    #[inline(always)]
    unsafe fn store_narrowed<T: Lane>(self, to: Ptr, vector: __m256i) {
        // SAFETY: the token, and the caller's contract, which covers eight `T`s.
        unsafe {
            let low_bytes = if size_of::<T>() == 1 { 0x0c08_0400 } else { 0x0d0c_0908_0504_0100 };
            let packed = _mm256_shuffle_epi8(vector, _mm256_set1_epi64x(low_bytes));
            let (low, high) =
                (_mm256_castsi256_si128(packed), _mm256_extracti128_si256::<1>(packed));
            match size_of::<T>() {
                1 => to.write(_mm_cvtsi128_si64(_mm_unpacklo_epi32(low, high))),
                _ => to.write(_mm_unpacklo_epi64(low, high)),
            }
        }
    }

    #[inline(always)]
    unsafe fn load_f16(self, from: Ptr) -> __m256i {
        // SAFETY: the token, and the caller's contract.
        unsafe { cast(_mm256_cvtph_ps(from.read())) }
    }

    #[inline(always)]
    unsafe fn store_f16(self, to: Ptr, vector: __m256i) {
        // SAFETY: the token, and the caller's contract.
        unsafe { to.write(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(vector))) }
    }

    #[cfg_attr(optimised, inline(always))]
    fn apply<T: Lane>(self, op: Op, a: __m256i, b: __m256i) -> __m256i {
        let (a32, b32, a64, b64) = (cast(a), cast(b), cast(a), cast(b));
        // SAFETY: the token.
        unsafe {
            match (T::TY, op, size_of::<T>()) {
                (Ty::F32, ..) => cast(match op {
                    Op::Add => _mm256_add_ps(a32, b32),
                    Op::Sub => _mm256_sub_ps(a32, b32),
                    Op::Mul => _mm256_mul_ps(a32, b32),
                    Op::Div => _mm256_div_ps(a32, b32),
                    Op::Max => _mm256_or_ps(
                        _mm256_max_ps(a32, b32),
                        _mm256_cmp_ps::<_CMP_UNORD_Q>(a32, a32),
                    ),
                    Op::Beats => _mm256_and_ps(
                        _mm256_cmp_ps::<_CMP_NLE_UQ>(a32, b32),
                        _mm256_cmp_ps::<_CMP_ORD_Q>(b32, b32),
                    ),
                }),
                (Ty::F64, ..) => cast(match op {
                    Op::Add => _mm256_add_pd(a64, b64),
                    Op::Sub => _mm256_sub_pd(a64, b64),
                    Op::Mul => _mm256_mul_pd(a64, b64),
                    Op::Div => _mm256_div_pd(a64, b64),
                    Op::Max => _mm256_or_pd(
                        _mm256_max_pd(a64, b64),
                        _mm256_cmp_pd::<_CMP_UNORD_Q>(a64, a64),
                    ),
                    Op::Beats => _mm256_and_pd(
                        _mm256_cmp_pd::<_CMP_NLE_UQ>(a64, b64),
                        _mm256_cmp_pd::<_CMP_ORD_Q>(b64, b64),
                    ),
                }),
                (Ty::U8, Op::Max, _) => _mm256_max_epu8(a, b),
                (Ty::I8, Op::Max, _) => _mm256_max_epi8(a, b),
                (_, Op::Add, 1) => _mm256_add_epi8(a, b),
                (_, Op::Add, 2) => _mm256_add_epi16(a, b),
                (_, Op::Add, 4) => _mm256_add_epi32(a, b),
                (_, Op::Add, 8) => _mm256_add_epi64(a, b),
                (_, Op::Sub, 1) => _mm256_sub_epi8(a, b),
                (_, Op::Sub, 2) => _mm256_sub_epi16(a, b),
                (_, Op::Sub, 4) => _mm256_sub_epi32(a, b),
                (_, Op::Sub, 8) => _mm256_sub_epi64(a, b),
                (_, Op::Mul, 1) => {
                    let odd_bytes = _mm256_set1_epi16(-256);
                    let odd = _mm256_mullo_epi16(
                        _mm256_srli_epi16::<8>(a),
                        _mm256_and_si256(b, odd_bytes),
                    );
                    self.select(odd_bytes, odd, _mm256_mullo_epi16(a, b))
                }
                (_, Op::Mul, 2) => _mm256_mullo_epi16(a, b),
                (_, Op::Mul, 4) => _mm256_mullo_epi32(a, b),
                _ => self.apply_by_lane::<T>(op, a, b),
            }
        }
    }

    #[inline(always)]
    fn bitwise(self, op: Bitwise, a: __m256i, b: __m256i) -> __m256i {
        // SAFETY: the token.
        unsafe {
            match op {
                Bitwise::And => _mm256_and_si256(a, b),
                Bitwise::Or => _mm256_or_si256(a, b),
                Bitwise::Xor => _mm256_xor_si256(a, b),
            }
        }
    }

    #[inline(always)]
    fn shift(self, vector: __m256i, bits: i32) -> __m256i {
        // SAFETY: the token.
        unsafe {
            let count = _mm_cvtsi32_si128(bits.abs());
            if bits < 0 { _mm256_srl_epi32(vector, count) } else { _mm256_sll_epi32(vector, count) }
        }
    }

    #[inline(always)]
    fn i32_to_f32(self, vector: __m256i) -> __m256i {
        // SAFETY: the token.
        unsafe { cast(_mm256_cvtepi32_ps(vector)) }
    }

    #[inline(always)]
    fn zip<T: Lane>(self, a: __m256i, b: __m256i) -> [__m256i; 2] {
        // SAFETY: the token.
        unsafe {
            match size_of::<T>() {
                1 => [_mm256_unpacklo_epi8(a, b), _mm256_unpackhi_epi8(a, b)],
                2 => [_mm256_unpacklo_epi16(a, b), _mm256_unpackhi_epi16(a, b)],
                4 => [_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b)],
                _ => [_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b)],
            }
        }
    }

    #[inline(always)]
    fn sections_to_lines(self, [a, b, c, d]: [__m256i; 4]) -> [__m256i; 4] {
        // SAFETY: the token.
        unsafe {
            [
                _mm256_permute2x128_si256::<0x20>(a, b),
                _mm256_permute2x128_si256::<0x20>(c, d),
                _mm256_permute2x128_si256::<0x31>(a, b),
                _mm256_permute2x128_si256::<0x31>(c, d),
            ]
        }
    }

    #[inline(always)]
    fn pick(self, vector: __m256i, indices: __m256i) -> __m256i {
        // SAFETY: the token.
        unsafe {
            let picked = _mm256_permutevar8x32_epi32(vector, indices);
            _mm256_andnot_si256(_mm256_srai_epi32::<31>(indices), picked)
        }
    }

    #[inline(always)]
    unsafe fn look_up(self, windows: [Ptr; 2], indices: __m256i, rest: __m256i) -> __m256i {
        // SAFETY: the token, and the caller's contract.
        unsafe {
            _mm256_or_si256(
                rest,
                _mm256_shuffle_epi8(self.load_sections(|section| windows[section]), indices),
            )
        }
    }
}
