//! 512-bit vectors: AVX-512 F, BW, DQ and VL, and the byte lookups of VBMI where the CPU has them.

use core::arch::x86_64::*;

use bytemuck::must_cast as cast;

use super::avx2::{evens_first, instruction, read_first, widen};
use super::{
    Avx2, Bitwise, Comparison, Direction, Element, Float, Integer, Lane, Lockstep, LookUp, Ptr,
    Shift, Simd, Vector,
};

cpufeatures::new!(cpu, "avx512f", "avx512bw", "avx512dq", "avx512vl");
cpufeatures::new!(cpu_vbmi, "avx512vbmi");

#[derive(Clone, Copy)]
pub struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Self> {
        Avx2::detect().filter(|_| cpu::get()).map(|_| Self(()))
    }

    /// # Safety
    /// The CPU must have the tier. Code that is compiled for it can call this without `unsafe`.
    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
    #[inline]
    pub fn enabled() -> Self {
        Self(())
    }

    #[inline(always)]
    fn compare_floats<T: Lane, const PREDICATE: i32>(self, a: __m512i, b: __m512i) -> u64 {
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe {
            match T::SIZE {
                4 => _mm512_cmp_ps_mask::<PREDICATE>(cast(a), cast(b)).into(),
                _ => _mm512_cmp_pd_mask::<PREDICATE>(cast(a), cast(b)).into(),
            }
        }
    }

    #[inline(always)]
    fn compare_integers<T: Lane, const PREDICATE: i32>(self, a: __m512i, b: __m512i) -> u64 {
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe {
            match T::ID {
                u8::ID => _mm512_cmp_epu8_mask::<PREDICATE>(a, b),
                i8::ID => _mm512_cmp_epi8_mask::<PREDICATE>(a, b),
                u16::ID => _mm512_cmp_epu16_mask::<PREDICATE>(a, b).into(),
                i16::ID => _mm512_cmp_epi16_mask::<PREDICATE>(a, b).into(),
                u32::ID => _mm512_cmp_epu32_mask::<PREDICATE>(a, b).into(),
                i32::ID => _mm512_cmp_epi32_mask::<PREDICATE>(a, b).into(),
                u64::ID => _mm512_cmp_epu64_mask::<PREDICATE>(a, b).into(),
                _ => _mm512_cmp_epi64_mask::<PREDICATE>(a, b).into(),
            }
        }
    }

    #[inline(always)]
    fn round_floats<T: Float, const MODE: i32>(self, a: __m512i) -> __m512i {
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe {
            match T::SIZE {
                4 => cast(_mm512_roundscale_ps::<MODE>(cast(a))),
                _ => cast(_mm512_roundscale_pd::<MODE>(cast(a))),
            }
        }
    }

    /// In each section, the even lanes of 8 or 16 bits and then the odd ones.
    #[inline(always)]
    fn evens_first<T: Lane>(self, a: __m512i) -> __m512i {
        // SAFETY: `self` proves that the CPU has the instruction.
        unsafe { _mm512_shuffle_epi8(a, cast(const { [evens_first::<T>(); 4] })) }
    }
}

// Where a block says no more, `self` proves that the CPU has the instructions, which touch no memory.
impl Simd for Avx512 {
    type Register<T: Lane> = __m512i;
    /// A bit for each lane, and zeros above them.
    type Predicate = u64;
    const BYTES: usize = 64;
    type Group = Lockstep<Lockstep<Self>>;
    type Line = Self;

    #[inline(always)]
    fn group(self) -> Self::Group {
        Lockstep(Lockstep(self))
    }

    #[inline(always)]
    fn line(self) -> Self::Line {
        self
    }

    #[inline(always)]
    fn splat<T: Lane>(self, value: T) -> __m512i {
        let word = value.to_word();
        // SAFETY: the token.
        unsafe {
            match T::SIZE {
                1 => _mm512_set1_epi8(word as i8),
                2 => _mm512_set1_epi16(word as i16),
                4 => _mm512_set1_epi32(word as i32),
                _ => _mm512_set1_epi64(word as i64),
            }
        }
    }

    #[inline(always)]
    fn cast<T: Lane, U: Lane>(self, a: __m512i) -> __m512i {
        a
    }

    #[inline(always)]
    fn add<T: Lane>(self, a: __m512i, b: __m512i) -> __m512i {
        // SAFETY: the token.
        unsafe { instruction!(_mm512 add(a, b)) }
    }

    #[inline(always)]
    fn sub<T: Lane>(self, a: __m512i, b: __m512i) -> __m512i {
        // SAFETY: the token.
        unsafe { instruction!(_mm512 sub(a, b)) }
    }

    #[inline(always)]
    fn mul<T: Lane>(self, a: __m512i, b: __m512i) -> __m512i {
        // SAFETY: the token.
        unsafe {
            match T::ID {
                f32::ID => cast(_mm512_mul_ps(cast(a), cast(b))),
                f64::ID => cast(_mm512_mul_pd(cast(a), cast(b))),
                u8::ID | i8::ID => {
                    let odd_b = _mm512_and_si512(b, _mm512_set1_epi16(-256));
                    let odd = _mm512_mullo_epi16(_mm512_srli_epi16::<8>(a), odd_b);
                    _mm512_mask_blend_epi8(0xaaaa_aaaa_aaaa_aaaa, _mm512_mullo_epi16(a, b), odd)
                }
                u16::ID | i16::ID => _mm512_mullo_epi16(a, b),
                u32::ID | i32::ID => _mm512_mullo_epi32(a, b),
                _ => _mm512_mullo_epi64(a, b),
            }
        }
    }

    #[inline(always)]
    fn div<T: Float>(self, a: __m512i, b: __m512i) -> __m512i {
        // SAFETY: the token.
        unsafe {
            match T::SIZE {
                4 => cast(_mm512_div_ps(cast(a), cast(b))),
                _ => cast(_mm512_div_pd(cast(a), cast(b))),
            }
        }
    }

    #[inline(always)]
    fn max<T: Lane>(self, a: __m512i, b: __m512i) -> __m512i {
        // SAFETY: the token.
        unsafe {
            match T::ID {
                f32::ID => cast(_mm512_max_ps(cast(a), cast(b))),
                f64::ID => cast(_mm512_max_pd(cast(a), cast(b))),
                u8::ID => _mm512_max_epu8(a, b),
                i8::ID => _mm512_max_epi8(a, b),
                u16::ID => _mm512_max_epu16(a, b),
                i16::ID => _mm512_max_epi16(a, b),
                u32::ID => _mm512_max_epu32(a, b),
                i32::ID => _mm512_max_epi32(a, b),
                u64::ID => _mm512_max_epu64(a, b),
                _ => _mm512_max_epi64(a, b),
            }
        }
    }

    #[inline(always)]
    fn min<T: Lane>(self, a: __m512i, b: __m512i) -> __m512i {
        // SAFETY: the token.
        unsafe {
            match T::ID {
                f32::ID => cast(_mm512_min_ps(cast(a), cast(b))),
                f64::ID => cast(_mm512_min_pd(cast(a), cast(b))),
                u8::ID => _mm512_min_epu8(a, b),
                i8::ID => _mm512_min_epi8(a, b),
                u16::ID => _mm512_min_epu16(a, b),
                i16::ID => _mm512_min_epi16(a, b),
                u32::ID => _mm512_min_epu32(a, b),
                i32::ID => _mm512_min_epi32(a, b),
                u64::ID => _mm512_min_epu64(a, b),
                _ => _mm512_min_epi64(a, b),
            }
        }
    }

    #[inline(always)]
    fn sqrt<T: Float>(self, a: __m512i) -> __m512i {
        // SAFETY: the token.
        unsafe {
            match T::SIZE {
                4 => cast(_mm512_sqrt_ps(cast(a))),
                _ => cast(_mm512_sqrt_pd(cast(a))),
            }
        }
    }

    #[inline(always)]
    fn mul_add(self, [a, b]: [__m512i; 2], term: __m512i) -> __m512i {
        // SAFETY: the token.
        unsafe { multiply_add_in_turn(a, b, term) }
    }

    #[inline(always)]
    fn round<T: Float>(self, direction: Direction, a: __m512i) -> __m512i {
        match direction {
            Direction::Nearest => self.round_floats::<T, _MM_FROUND_TO_NEAREST_INT>(a),
            Direction::Down => self.round_floats::<T, _MM_FROUND_TO_NEG_INF>(a),
            Direction::Up => self.round_floats::<T, _MM_FROUND_TO_POS_INF>(a),
            Direction::TowardZero => self.round_floats::<T, _MM_FROUND_TO_ZERO>(a),
        }
    }

    #[inline(always)]
    fn mul_high(self, a: __m512i, b: __m512i) -> __m512i {
        // SAFETY: the token.
        unsafe { multiply_high(a, b) }
    }

    #[inline(always)]
    fn shift<T: Integer>(self, shift: Shift, a: __m512i, bits: u32) -> __m512i {
        // SAFETY: the token.
        unsafe {
            let count = _mm_cvtsi32_si128(bits as i32);
            match T::SIZE {
                2 => match shift {
                    Shift::Left => _mm512_sll_epi16(a, count),
                    Shift::Right => _mm512_srl_epi16(a, count),
                    Shift::RightSigned => _mm512_sra_epi16(a, count),
                },
                4 => match shift {
                    Shift::Left => _mm512_sll_epi32(a, count),
                    Shift::Right => _mm512_srl_epi32(a, count),
                    Shift::RightSigned => _mm512_sra_epi32(a, count),
                },
                _ => match shift {
                    Shift::Left => _mm512_sll_epi64(a, count),
                    Shift::Right => _mm512_srl_epi64(a, count),
                    Shift::RightSigned => _mm512_sra_epi64(a, count),
                },
            }
        }
    }

    #[inline(always)]
    fn bitwise<T: Lane>(self, op: Bitwise, a: __m512i, b: __m512i) -> __m512i {
        // SAFETY: the token.
        unsafe {
            match op {
                Bitwise::And => _mm512_and_si512(a, b),
                Bitwise::AndNot => _mm512_andnot_si512(b, a),
                Bitwise::Or => _mm512_or_si512(a, b),
                Bitwise::Xor => _mm512_xor_si512(a, b),
            }
        }
    }

    #[inline(always)]
    fn compare<T: Lane>(self, comparison: Comparison, a: __m512i, b: __m512i) -> u64 {
        if const { T::IS_FLOAT } {
            return match comparison {
                Comparison::Equal => self.compare_floats::<T, _CMP_EQ_OQ>(a, b),
                Comparison::Greater => self.compare_floats::<T, _CMP_GT_OQ>(a, b),
                Comparison::NotAtMost => self.compare_floats::<T, _CMP_NLE_UQ>(a, b),
                Comparison::Unordered => self.compare_floats::<T, _CMP_UNORD_Q>(a, b),
            };
        }
        match comparison {
            Comparison::Equal => self.compare_integers::<T, _MM_CMPINT_EQ>(a, b),
            Comparison::Unordered => 0,
            _ => self.compare_integers::<T, _MM_CMPINT_NLE>(a, b),
        }
    }

    #[inline(always)]
    fn logic(self, op: Bitwise, a: u64, b: u64) -> u64 {
        super::Scalar.bitwise(op, a, b)
    }

    #[inline(always)]
    fn first<T: Lane>(self, mask: u64) -> Option<usize> {
        (mask != 0).then_some(mask.trailing_zeros() as usize)
    }

    #[inline(always)]
    fn expand<T: Lane>(self, mask: u64) -> __m512i {
        self.select::<T>(mask, self.splat(-1i32), self.splat(0i32))
    }

    #[inline(always)]
    fn select<T: Lane>(self, mask: u64, set: __m512i, clear: __m512i) -> __m512i {
        // SAFETY: the token.
        unsafe {
            match T::SIZE {
                1 => _mm512_mask_blend_epi8(mask, clear, set),
                2 => _mm512_mask_blend_epi16(mask as u32, clear, set),
                4 => _mm512_mask_blend_epi32(mask as u16, clear, set),
                _ => _mm512_mask_blend_epi64(mask as u8, clear, set),
            }
        }
    }

    #[inline(always)]
    fn zip<T: Lane>(self, a: __m512i, b: __m512i) -> [__m512i; 2] {
        // SAFETY: the token.
        unsafe {
            [
                instruction!(integer _mm512 unpacklo(a, b)),
                instruction!(integer _mm512 unpackhi(a, b)),
            ]
        }
    }

    #[inline(always)]
    fn unzip<T: Lane>(self, a: __m512i, b: __m512i) -> [__m512i; 2] {
        match T::SIZE {
            8 => self.zip::<u64>(a, b),
            // SAFETY: the token.
            4 => unsafe {
                let (a, b) = (cast(a), cast(b));
                cast([_mm512_shuffle_ps::<0x88>(a, b), _mm512_shuffle_ps::<0xdd>(a, b)])
            },
            _ => self.zip::<u64>(self.evens_first::<T>(a), self.evens_first::<T>(b)),
        }
    }

    #[inline(always)]
    fn i32_to_f32(self, a: __m512i) -> __m512i {
        // SAFETY: the token.
        unsafe { cast(_mm512_cvtepi32_ps(a)) }
    }

    #[inline(always)]
    fn f32_to_i32(self, a: __m512i) -> __m512i {
        // SAFETY: the token.
        unsafe { _mm512_cvttps_epi32(cast(a)) }
    }

    #[inline(always)]
    fn scale(self, a: __m512i, exponent: __m512i) -> __m512i {
        // SAFETY: the token.
        unsafe { cast(_mm512_scalef_ps(cast(a), cast(exponent))) }
    }

    #[inline(always)]
    fn upper_sections<T: Lane>(self, a: __m512i, bytes: usize) -> __m512i {
        // SAFETY: the token.
        unsafe {
            match bytes {
                32 => _mm512_shuffle_i64x2::<0xee>(a, a),
                _ => _mm512_shuffle_i64x2::<0x55>(a, a),
            }
        }
    }

    #[inline(always)]
    fn interleave_sections<T: Lane>(self, [a, b]: [__m512i; 2]) -> [__m512i; 2] {
        let (low, high) = ([0u64, 1, 8, 9, 2, 3, 10, 11], [4u64, 5, 12, 13, 6, 7, 14, 15]);
        // SAFETY: the token.
        unsafe {
            [
                _mm512_permutex2var_epi64(a, cast(low), b),
                _mm512_permutex2var_epi64(a, cast(high), b),
            ]
        }
    }

    #[inline(always)]
    fn sort_halves<T: Lane>(self, a: __m512i) -> __m512i {
        // SAFETY: the token.
        unsafe { _mm512_permutexvar_epi64(cast([0u64, 2, 4, 6, 1, 3, 5, 7]), a) }
    }

    #[inline(always)]
    fn sections_to_lines<T: Lane>(self, [a, b, c, d]: [__m512i; 4]) -> [__m512i; 4] {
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
    unsafe fn stream<T: Lane>(self, to: Ptr, a: __m512i) {
        // SAFETY: the token, and the caller promises the room and the alignment.
        unsafe { _mm512_stream_si512(to.cast(), a) }
    }

    #[inline(always)]
    unsafe fn load_sections<T: Lane>(self, address: impl Fn(usize) -> Ptr) -> __m512i {
        // SAFETY: the token, and the caller lends the four sections.
        unsafe {
            let low = _mm256_set_m128i(address(1).read(), address(0).read());
            let high = _mm256_set_m128i(address(3).read(), address(2).read());
            _mm512_inserti64x4::<1>(_mm512_castsi256_si512(low), high)
        }
    }

    #[inline(always)]
    unsafe fn load_widened<T: Lane, W: Lane>(self, from: Ptr) -> __m512i {
        // SAFETY: the token. The caller lends the `T`s, which fit what each instruction reads.
        unsafe { widen!(_mm512, read_first(from, Self::lanes::<W>() * T::SIZE)) }
    }

    #[inline(always)]
    unsafe fn store_narrowed<W: Lane, T: Lane>(self, to: Ptr, a: __m512i) {
        // SAFETY: the token, and each arm writes as many bytes as the `T`s have.
        unsafe {
            match const { 10 * W::SIZE + T::SIZE } {
                21 => to.write(_mm512_cvtepi16_epi8(a)),
                41 => to.write(_mm512_cvtepi32_epi8(a)),
                42 => to.write(_mm512_cvtepi32_epi16(a)),
                81 => to.write(_mm_cvtsi128_si64(_mm512_cvtepi64_epi8(a))),
                82 => to.write(_mm512_cvtepi64_epi16(a)),
                84 => to.write(_mm512_cvtepi64_epi32(a)),
                _ => unreachable!(),
            }
        }
    }

    #[inline(always)]
    unsafe fn load_f32(self, from: Ptr) -> __m512i {
        // SAFETY: the token, and the caller lends eight `f32`s.
        unsafe { cast(_mm512_cvtps_pd(from.read())) }
    }

    #[inline(always)]
    unsafe fn store_f32(self, to: Ptr, a: __m512i) {
        // SAFETY: the token, and the caller lends room for eight `f32`s.
        unsafe { to.write(_mm512_cvtpd_ps(cast(a))) }
    }

    #[inline(always)]
    unsafe fn load_f16(self, from: Ptr) -> __m512i {
        // SAFETY: the token, and the caller lends sixteen `f16`s.
        unsafe { cast(_mm512_cvtph_ps(from.read())) }
    }

    #[inline(always)]
    unsafe fn store_f16(self, to: Ptr, a: __m512i) {
        // SAFETY: the token, and the caller lends room for sixteen `f16`s.
        unsafe { to.write(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(a))) }
    }
}

/// AVX-512 with lookups across the whole vector: Ice Lake, Zen 4 and later.
#[derive(Clone, Copy)]
pub struct Vbmi(Avx512);

impl Vbmi {
    pub fn detect() -> Option<Self> {
        Avx512::detect().filter(|_| cpu_vbmi::get()).map(Self)
    }

    /// # Safety
    /// The CPU must have the tier. Code that is compiled for it can call this without `unsafe`.
    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi")]
    #[inline]
    pub fn enabled() -> Self {
        Self(Avx512::enabled())
    }
}

impl LookUp for Vbmi {
    type Simd = Avx512;

    #[inline(always)]
    fn simd(self) -> Avx512 {
        self.0
    }

    #[inline(always)]
    unsafe fn look_up<const GAPS: bool>(
        self,
        windows: [Ptr; 2],
        indices: Vector<Avx512, u8>,
        rest: Vector<Avx512, u8>,
    ) -> Vector<Avx512, u8> {
        // SAFETY: the token, and the caller lends the bytes that the mask lets through.
        let found = unsafe {
            let flag = |bit: u8| _mm512_set1_epi8(bit as i8);
            let is_byte = _mm512_testn_epi8_mask(indices.register, flag(128));
            let is_read = _mm512_test_epi8_mask(indices.register, flag(super::IS_READ));
            let window = if GAPS {
                _mm512_maskz_loadu_epi8(is_read, windows[0].cast())
            } else {
                windows[0].read()
            };
            _mm512_mask_permutexvar_epi8(rest.register, is_byte, indices.register, window)
        };
        Vector::new(self.0, found)
    }
}

/// Given the intrinsic and a factor that a loop does not change, the compiler widens both factors, and takes five
/// instructions.
///
/// # Safety
/// The CPU must have AVX-512 F and BW.
#[inline]
#[target_feature(enable = "avx512f,avx512bw")]
fn multiply_high(a: __m512i, b: __m512i) -> __m512i {
    let product;
    // SAFETY: the instruction has only registers, and the function has its feature.
    unsafe {
        core::arch::asm!("vpmulhuw {}, {}, {}", lateout(zmm_reg) product, in(zmm_reg) a, in(zmm_reg) b, options(pure, nomem, nostack, preserves_flags))
    };
    product
}

/// As on AVX2, the empty instruction keeps the vectors of a [`Lockstep`] in step.
///
/// # Safety
/// The CPU must have AVX-512 F.
#[inline]
#[target_feature(enable = "avx512f")]
fn multiply_add_in_turn(a: __m512i, b: __m512i, term: __m512i) -> __m512i {
    let mut sum =
        _mm512_fmadd_ps(_mm512_castsi512_ps(a), _mm512_castsi512_ps(b), _mm512_castsi512_ps(term));
    // SAFETY: there is no instruction, so the register keeps its value.
    unsafe {
        core::arch::asm!("/* {0} */", inout(zmm_reg) sum, options(nomem, nostack, preserves_flags))
    };
    _mm512_castps_si512(sum)
}
