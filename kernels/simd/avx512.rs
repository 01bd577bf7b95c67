//! 512-bit vectors: AVX-512 F, BW, DQ, VL and VBMI.

use core::arch::x86_64::*;

use bytemuck::cast;

use super::{Avx2, Bitwise, Lane, Op, Ptr, Simd, Ty};

cpufeatures::new!(cpu, "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vbmi", "fma");

#[derive(Clone, Copy)]
pub struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Self> {
        Avx2::detect().filter(|_| cpu::get()).map(|_| Self(()))
    }

    /// # Safety
    /// The CPU must have the tier. Code that is compiled for it can call this without `unsafe`.
    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi")]
    #[inline]
    pub fn enabled() -> Self {
        Self(())
    }
}

impl Simd for Avx512 {
    type Vector = __m512i;
    const BYTES: usize = 64;

    /// A masked access that reaches into a second cache line is slow, so short ones use half a vector.
    #[inline(always)]
    unsafe fn load_first(self, from: Ptr, bytes: usize) -> __m512i {
        let mask = !(u64::MAX << bytes);
        // SAFETY: the token, and the caller's contract.
        unsafe {
            match bytes {
                ..=32 => _mm512_zextsi256_si512(_mm256_maskz_loadu_epi8(mask as u32, from.cast())),
                _ => _mm512_maskz_loadu_epi8(mask, from.cast()),
            }
        }
    }

    #[inline(always)]
    unsafe fn store_first(self, to: Ptr, vector: __m512i, bytes: usize) {
        let mask = !(u64::MAX << bytes);
        // SAFETY: the token, and the caller's contract.
        unsafe {
            match bytes {
                ..=32 => {
                    _mm256_mask_storeu_epi8(to.cast(), mask as u32, _mm512_castsi512_si256(vector))
                }
                _ => _mm512_mask_storeu_epi8(to.cast(), mask, vector),
            }
        }
    }

    #[inline(always)]
    unsafe fn stream<T: Lane>(self, to: Ptr, vector: __m512i) {
        // SAFETY: the token, and the caller's contract.
        unsafe { _mm512_stream_si512(to.cast(), vector) }
    }

    #[inline(always)]
    unsafe fn load_sections(self, address: impl Fn(usize) -> Ptr) -> __m512i {
        // SAFETY: the token, and the caller's contract.
        unsafe {
            let low = _mm256_set_m128i(address(1).read(), address(0).read());
            let high = _mm256_set_m128i(address(3).read(), address(2).read());
            _mm512_inserti64x4::<1>(_mm512_castsi256_si512(low), high)
        }
    }

    #[inline(always)]
    unsafe fn load_widened<T: Lane>(self, from: Ptr) -> __m512i {
        // SAFETY: the token, and the caller's contract, which covers sixteen `T`s.
        unsafe {
            match T::TY {
                Ty::U8 => _mm512_cvtepu8_epi32(from.read()),
                Ty::I8 => _mm512_cvtepi8_epi32(from.read()),
                Ty::I16 => _mm512_cvtepi16_epi32(from.read()),
                _ => _mm512_cvtepu16_epi32(from.read()),
            }
        }
    }

    #[inline(always)]
    unsafe fn store_narrowed<T: Lane>(self, to: Ptr, vector: __m512i) {
        // SAFETY: the token, and the caller's contract, which covers sixteen `T`s.
        unsafe {
            match size_of::<T>() {
                1 => to.write(_mm512_cvtepi32_epi8(vector)),
                _ => to.write(_mm512_cvtepi32_epi16(vector)),
            }
        }
    }

    #[inline(always)]
    unsafe fn load_f16(self, from: Ptr) -> __m512i {
        // SAFETY: the token, and the caller's contract.
        unsafe { cast(_mm512_cvtph_ps(from.read())) }
    }

    #[inline(always)]
    unsafe fn store_f16(self, to: Ptr, vector: __m512i) {
        // SAFETY: the token, and the caller's contract.
        unsafe { to.write(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(vector))) }
    }

    #[cfg_attr(optimised, inline(always))]
    fn apply<T: Lane>(self, op: Op, a: __m512i, b: __m512i) -> __m512i {
        let (a32, b32, a64, b64) = (cast(a), cast(b), cast(a), cast(b));
        // SAFETY: the token.
        unsafe {
            match (T::TY, op, size_of::<T>()) {
                (Ty::F32, Op::Add, _) => cast(_mm512_add_ps(a32, b32)),
                (Ty::F32, Op::Sub, _) => cast(_mm512_sub_ps(a32, b32)),
                (Ty::F32, Op::Mul, _) => cast(_mm512_mul_ps(a32, b32)),
                (Ty::F32, Op::Div, _) => cast(_mm512_div_ps(a32, b32)),
                (Ty::F32, Op::Max, _) => {
                    cast(_mm512_mask_max_ps(a32, _mm512_cmpord_ps_mask(a32, a32), a32, b32))
                }
                (Ty::F32, Op::Beats, _) => _mm512_movm_epi32(
                    _mm512_cmpnle_ps_mask(a32, b32) & _mm512_cmpord_ps_mask(b32, b32),
                ),
                (Ty::F64, Op::Add, _) => cast(_mm512_add_pd(a64, b64)),
                (Ty::F64, Op::Sub, _) => cast(_mm512_sub_pd(a64, b64)),
                (Ty::F64, Op::Mul, _) => cast(_mm512_mul_pd(a64, b64)),
                (Ty::F64, Op::Div, _) => cast(_mm512_div_pd(a64, b64)),
                (Ty::F64, Op::Max, _) => {
                    cast(_mm512_mask_max_pd(a64, _mm512_cmpord_pd_mask(a64, a64), a64, b64))
                }
                (Ty::F64, Op::Beats, _) => _mm512_movm_epi64(
                    _mm512_cmpnle_pd_mask(a64, b64) & _mm512_cmpord_pd_mask(b64, b64),
                ),
                (Ty::U8, Op::Max, _) => _mm512_max_epu8(a, b),
                (Ty::I8, Op::Max, _) => _mm512_max_epi8(a, b),
                (_, Op::Add, 1) => _mm512_add_epi8(a, b),
                (_, Op::Add, 2) => _mm512_add_epi16(a, b),
                (_, Op::Add, 4) => _mm512_add_epi32(a, b),
                (_, Op::Add, 8) => _mm512_add_epi64(a, b),
                (_, Op::Sub, 1) => _mm512_sub_epi8(a, b),
                (_, Op::Sub, 2) => _mm512_sub_epi16(a, b),
                (_, Op::Sub, 4) => _mm512_sub_epi32(a, b),
                (_, Op::Sub, 8) => _mm512_sub_epi64(a, b),
                (_, Op::Mul, 1) => {
                    let odd_bytes = _mm512_set1_epi16(-256);
                    let odd = _mm512_mullo_epi16(
                        _mm512_srli_epi16::<8>(a),
                        _mm512_and_si512(b, odd_bytes),
                    );
                    self.select(odd_bytes, odd, _mm512_mullo_epi16(a, b))
                }
                (_, Op::Mul, 2) => _mm512_mullo_epi16(a, b),
                (_, Op::Mul, 4) => _mm512_mullo_epi32(a, b),
                (_, Op::Mul, 8) => _mm512_mullo_epi64(a, b),
                _ => self.apply_by_lane::<T>(op, a, b),
            }
        }
    }

    #[inline(always)]
    fn bitwise(self, op: Bitwise, a: __m512i, b: __m512i) -> __m512i {
        // SAFETY: the token.
        unsafe {
            match op {
                Bitwise::And => _mm512_and_si512(a, b),
                Bitwise::Or => _mm512_or_si512(a, b),
                Bitwise::Xor => _mm512_xor_si512(a, b),
            }
        }
    }

    #[inline(always)]
    fn shift(self, vector: __m512i, bits: i32) -> __m512i {
        // SAFETY: the token.
        unsafe {
            let count = _mm_cvtsi32_si128(bits.abs());
            if bits < 0 { _mm512_srl_epi32(vector, count) } else { _mm512_sll_epi32(vector, count) }
        }
    }

    #[inline(always)]
    fn i32_to_f32(self, vector: __m512i) -> __m512i {
        // SAFETY: the token.
        unsafe { cast(_mm512_cvtepi32_ps(vector)) }
    }

    #[inline(always)]
    fn zip<T: Lane>(self, a: __m512i, b: __m512i) -> [__m512i; 2] {
        // SAFETY: the token.
        unsafe {
            match size_of::<T>() {
                1 => [_mm512_unpacklo_epi8(a, b), _mm512_unpackhi_epi8(a, b)],
                2 => [_mm512_unpacklo_epi16(a, b), _mm512_unpackhi_epi16(a, b)],
                4 => [_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b)],
                _ => [_mm512_unpacklo_epi64(a, b), _mm512_unpackhi_epi64(a, b)],
            }
        }
    }

    #[inline(always)]
    fn sections_to_lines(self, [a, b, c, d]: [__m512i; 4]) -> [__m512i; 4] {
        // SAFETY: the token.
        unsafe {
            let low = [_mm512_shuffle_i64x2::<0x44>(a, b), _mm512_shuffle_i64x2::<0x44>(c, d)];
            let high = [_mm512_shuffle_i64x2::<0xee>(a, b), _mm512_shuffle_i64x2::<0xee>(c, d)];
            [
                _mm512_shuffle_i64x2::<0x88>(low[0], low[1]),
                _mm512_shuffle_i64x2::<0xdd>(low[0], low[1]),
                _mm512_shuffle_i64x2::<0x88>(high[0], high[1]),
                _mm512_shuffle_i64x2::<0xdd>(high[0], high[1]),
            ]
        }
    }

    #[inline(always)]
    fn pick(self, vector: __m512i, indices: __m512i) -> __m512i {
        // SAFETY: the token.
        unsafe {
            let is_lane = _mm512_cmplt_epu32_mask(indices, _mm512_set1_epi32(16));
            _mm512_maskz_permutexvar_epi32(is_lane, indices, vector)
        }
    }

    #[inline(always)]
    fn pick_or(self, vector: __m512i, indices: __m512i, rest: __m512i) -> __m512i {
        // SAFETY: the token.
        unsafe {
            let is_lane = _mm512_cmplt_epu32_mask(indices, _mm512_set1_epi32(16));
            _mm512_mask_permutexvar_epi32(rest, is_lane, indices, vector)
        }
    }

    #[inline(always)]
    unsafe fn look_up(self, windows: [Ptr; 2], indices: __m512i, rest: __m512i) -> __m512i {
        // SAFETY: the token, and the caller's contract.
        unsafe {
            let is_byte = _mm512_cmplt_epu8_mask(indices, _mm512_set1_epi8(64));
            _mm512_mask_permutexvar_epi8(rest, is_byte, indices, windows[0].read())
        }
    }
}
