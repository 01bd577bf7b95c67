//! 256-bit vectors: AVX2 with FMA and F16C.

use core::arch::x86_64::*;

use bytemuck::must_cast as cast;

use super::{
    Bitwise, Comparison, Direction, Element, Float, Integer, Lane, Lockstep, LookUp, Ptr, Shift,
    Simd, Vector,
};

cpufeatures::new!(cpu, "avx2", "fma", "f16c");

#[derive(Clone, Copy)]
pub struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        cpu::get().then_some(Self(()))
    }

    /// # Safety
    /// The CPU must have the tier. Code that is compiled for it can call this without `unsafe`.
    #[target_feature(enable = "avx2,fma,f16c")]
    #[inline]
    pub fn enabled() -> Self {
        Self(())
    }

    #[inline(always)]
    fn compare_floats<T: Lane, const PREDICATE: i32>(self, a: __m256i, b: __m256i) -> __m256i {
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe {
            match T::SIZE {
                4 => cast(_mm256_cmp_ps::<PREDICATE>(cast(a), cast(b))),
                _ => cast(_mm256_cmp_pd::<PREDICATE>(cast(a), cast(b))),
            }
        }
    }

    #[inline(always)]
    fn round_floats<T: Float, const MODE: i32>(self, a: __m256i) -> __m256i {
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe {
            match T::SIZE {
                4 => cast(_mm256_round_ps::<MODE>(cast(a))),
                _ => cast(_mm256_round_pd::<MODE>(cast(a))),
            }
        }
    }

    /// In each section, the even lanes of 8 or 16 bits and then the odd ones.
    #[inline(always)]
    fn evens_first<T: Lane>(self, a: __m256i) -> __m256i {
        // SAFETY: `self` proves that the CPU has the instruction.
        unsafe { _mm256_shuffle_epi8(a, cast(const { [evens_first::<T>(); 2] })) }
    }
}

/// The byte indices that put a section's even lanes of 8 or 16 bits before its odd ones.
pub(super) const fn evens_first<T: Lane>() -> [u8; 16] {
    match T::SIZE {
        1 => [0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15],
        _ => [0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15],
    }
}

/// The instruction with this stem for lanes of `T`, on registers of the given prefix.
macro_rules! instruction {
    ($prefix:ident $stem:ident($a:expr, $b:expr)) => {
        paste::paste!(match T::ID {
            f32::ID => cast([<$prefix _ $stem _ps>](cast($a), cast($b))),
            f64::ID => cast([<$prefix _ $stem _pd>](cast($a), cast($b))),
            _ => instruction!(integer $prefix $stem($a, $b)),
        })
    };
    (integer $prefix:ident $stem:ident($a:expr, $b:expr)) => {
        paste::paste!(match T::SIZE {
            1 => [<$prefix _ $stem _epi8>]($a, $b),
            2 => [<$prefix _ $stem _epi16>]($a, $b),
            4 => [<$prefix _ $stem _epi32>]($a, $b),
            _ => [<$prefix _ $stem _epi64>]($a, $b),
        })
    };
}

/// The load that extends `T`s to lanes of `W`. `$read` gives as many bytes as it needs.
macro_rules! widen {
    ($prefix:ident, $read:expr) => {
        match T::ID {
            u8::ID => widen!($prefix cvtepu8, $read, 2 epi16, 4 epi32, 8 epi64),
            i8::ID => widen!($prefix cvtepi8, $read, 2 epi16, 4 epi32, 8 epi64),
            u16::ID => widen!($prefix cvtepu16, $read, 4 epi32, 8 epi64),
            i16::ID => widen!($prefix cvtepi16, $read, 4 epi32, 8 epi64),
            u32::ID => widen!($prefix cvtepu32, $read, 8 epi64),
            _ => widen!($prefix cvtepi32, $read, 8 epi64),
        }
    };
    ($prefix:ident $from:ident, $read:expr, $($size:literal $to:ident),+) => {
        paste::paste!(match W::SIZE {
            $($size => [<$prefix _ $from _ $to>]($read),)+
            _ => unreachable!(),
        })
    };
}

pub(super) use {instruction, widen};

/// A register that starts with the `bytes` at `from`, and has zeros after them.
///
/// # Safety
/// They must be readable, and fit the register.
#[inline(always)]
pub(super) unsafe fn read_first<R: bytemuck::Pod>(from: Ptr, bytes: usize) -> R {
    let mut register = R::zeroed();
    // SAFETY: the caller promises both sides, and any bytes are a register.
    unsafe { (&raw mut register).cast::<u8>().copy_from_nonoverlapping(from.cast(), bytes) };
    register
}

// Where a block says no more, `self` proves that the CPU has the instructions, which touch no memory.
impl Simd for Avx2 {
    type Register<T: Lane> = __m256i;
    type Predicate = __m256i;
    const BYTES: usize = 32;
    type Group = Lockstep<Lockstep<Self>>;
    type Line = Lockstep<Self>;

    #[inline(always)]
    fn group(self) -> Self::Group {
        Lockstep(Lockstep(self))
    }

    #[inline(always)]
    fn line(self) -> Self::Line {
        Lockstep(self)
    }

    #[inline(always)]
    fn splat<T: Lane>(self, value: T) -> __m256i {
        let word = value.to_word();
        // SAFETY: the token.
        unsafe {
            match T::SIZE {
                1 => _mm256_set1_epi8(word as i8),
                2 => _mm256_set1_epi16(word as i16),
                4 => _mm256_set1_epi32(word as i32),
                _ => _mm256_set1_epi64x(word as i64),
            }
        }
    }

    #[inline(always)]
    fn cast<T: Lane, U: Lane>(self, a: __m256i) -> __m256i {
        a
    }

    #[inline(always)]
    fn add<T: Lane>(self, a: __m256i, b: __m256i) -> __m256i {
        // SAFETY: the token.
        unsafe { instruction!(_mm256 add(a, b)) }
    }

    #[inline(always)]
    fn sub<T: Lane>(self, a: __m256i, b: __m256i) -> __m256i {
        // SAFETY: the token.
        unsafe { instruction!(_mm256 sub(a, b)) }
    }

    #[inline(always)]
    fn mul<T: Lane>(self, a: __m256i, b: __m256i) -> __m256i {
        // SAFETY: the token.
        unsafe {
            match T::ID {
                f32::ID => cast(_mm256_mul_ps(cast(a), cast(b))),
                f64::ID => cast(_mm256_mul_pd(cast(a), cast(b))),
                u8::ID | i8::ID => {
                    let odd_bytes = _mm256_set1_epi16(-256);
                    let odd_b = _mm256_and_si256(b, odd_bytes);
                    let odd = _mm256_mullo_epi16(_mm256_srli_epi16::<8>(a), odd_b);
                    _mm256_or_si256(odd, _mm256_andnot_si256(odd_bytes, _mm256_mullo_epi16(a, b)))
                }
                u16::ID | i16::ID => _mm256_mullo_epi16(a, b),
                u32::ID | i32::ID => _mm256_mullo_epi32(a, b),
                _ => {
                    let (high_a, high_b) = (_mm256_srli_epi64::<32>(a), _mm256_srli_epi64::<32>(b));
                    let cross =
                        _mm256_add_epi64(_mm256_mul_epu32(high_a, b), _mm256_mul_epu32(a, high_b));
                    _mm256_add_epi64(_mm256_mul_epu32(a, b), _mm256_slli_epi64::<32>(cross))
                }
            }
        }
    }

    #[inline(always)]
    fn div<T: Float>(self, a: __m256i, b: __m256i) -> __m256i {
        // SAFETY: the token.
        unsafe {
            match T::SIZE {
                4 => cast(_mm256_div_ps(cast(a), cast(b))),
                _ => cast(_mm256_div_pd(cast(a), cast(b))),
            }
        }
    }

    #[inline(always)]
    fn max<T: Lane>(self, a: __m256i, b: __m256i) -> __m256i {
        // SAFETY: the token.
        unsafe {
            match T::ID {
                f32::ID => cast(_mm256_max_ps(cast(a), cast(b))),
                f64::ID => cast(_mm256_max_pd(cast(a), cast(b))),
                u8::ID => _mm256_max_epu8(a, b),
                i8::ID => _mm256_max_epi8(a, b),
                u16::ID => _mm256_max_epu16(a, b),
                i16::ID => _mm256_max_epi16(a, b),
                u32::ID => _mm256_max_epu32(a, b),
                i32::ID => _mm256_max_epi32(a, b),
                _ => self.select::<T>(self.compare::<T>(Comparison::Greater, a, b), a, b),
            }
        }
    }

    #[inline(always)]
    fn min<T: Lane>(self, a: __m256i, b: __m256i) -> __m256i {
        // SAFETY: the token.
        unsafe {
            match T::ID {
                f32::ID => cast(_mm256_min_ps(cast(a), cast(b))),
                f64::ID => cast(_mm256_min_pd(cast(a), cast(b))),
                u8::ID => _mm256_min_epu8(a, b),
                i8::ID => _mm256_min_epi8(a, b),
                u16::ID => _mm256_min_epu16(a, b),
                i16::ID => _mm256_min_epi16(a, b),
                u32::ID => _mm256_min_epu32(a, b),
                i32::ID => _mm256_min_epi32(a, b),
                _ => self.select::<T>(self.compare::<T>(Comparison::Greater, b, a), a, b),
            }
        }
    }

    #[inline(always)]
    fn sqrt<T: Float>(self, a: __m256i) -> __m256i {
        // SAFETY: the token.
        unsafe {
            match T::SIZE {
                4 => cast(_mm256_sqrt_ps(cast(a))),
                _ => cast(_mm256_sqrt_pd(cast(a))),
            }
        }
    }

    #[inline(always)]
    fn mul_add(self, [a, b]: [__m256i; 2], term: __m256i) -> __m256i {
        // SAFETY: the token.
        unsafe { multiply_add_in_turn(a, b, term) }
    }

    #[inline(always)]
    fn round<T: Float>(self, direction: Direction, a: __m256i) -> __m256i {
        match direction {
            Direction::Nearest => self.round_floats::<T, _MM_FROUND_TO_NEAREST_INT>(a),
            Direction::Down => self.round_floats::<T, _MM_FROUND_TO_NEG_INF>(a),
            Direction::Up => self.round_floats::<T, _MM_FROUND_TO_POS_INF>(a),
            Direction::TowardZero => self.round_floats::<T, _MM_FROUND_TO_ZERO>(a),
        }
    }

    #[inline(always)]
    fn mul_high(self, a: __m256i, b: __m256i) -> __m256i {
        // SAFETY: the token.
        unsafe { multiply_high(a, b) }
    }

    #[inline(always)]
    fn shift<T: Integer>(self, shift: Shift, a: __m256i, bits: u32) -> __m256i {
        // SAFETY: the token.
        unsafe {
            let count = _mm_cvtsi32_si128(bits as i32);
            match T::SIZE {
                2 => match shift {
                    Shift::Left => _mm256_sll_epi16(a, count),
                    Shift::Right => _mm256_srl_epi16(a, count),
                    Shift::RightSigned => _mm256_sra_epi16(a, count),
                },
                4 => match shift {
                    Shift::Left => _mm256_sll_epi32(a, count),
                    Shift::Right => _mm256_srl_epi32(a, count),
                    Shift::RightSigned => _mm256_sra_epi32(a, count),
                },
                _ => match shift {
                    Shift::Left => _mm256_sll_epi64(a, count),
                    Shift::Right => _mm256_srl_epi64(a, count),
                    Shift::RightSigned => {
                        let sign = _mm256_cmpgt_epi64(_mm256_setzero_si256(), a);
                        _mm256_xor_si256(_mm256_srl_epi64(_mm256_xor_si256(a, sign), count), sign)
                    }
                },
            }
        }
    }

    #[inline(always)]
    fn bitwise<T: Lane>(self, op: Bitwise, a: __m256i, b: __m256i) -> __m256i {
        self.logic(op, a, b)
    }

    #[inline(always)]
    fn compare<T: Lane>(self, comparison: Comparison, a: __m256i, b: __m256i) -> __m256i {
        if const { T::IS_FLOAT } {
            return match comparison {
                Comparison::Equal => self.compare_floats::<T, _CMP_EQ_OQ>(a, b),
                Comparison::Greater => self.compare_floats::<T, _CMP_GT_OQ>(a, b),
                Comparison::NotAtMost => self.compare_floats::<T, _CMP_NLE_UQ>(a, b),
                Comparison::Unordered => self.compare_floats::<T, _CMP_UNORD_Q>(a, b),
            };
        }
        // SAFETY: the token.
        unsafe {
            match comparison {
                Comparison::Equal => instruction!(integer _mm256 cmpeq(a, b)),
                Comparison::Unordered => _mm256_setzero_si256(),
                _ if const { T::IS_UNSIGNED } => {
                    let top = self.splat(T::from_word(1 << (8 * T::SIZE - 1)));
                    let (a, b) = (_mm256_xor_si256(a, top), _mm256_xor_si256(b, top));
                    instruction!(integer _mm256 cmpgt(a, b))
                }
                _ => instruction!(integer _mm256 cmpgt(a, b)),
            }
        }
    }

    #[inline(always)]
    fn logic(self, op: Bitwise, a: __m256i, b: __m256i) -> __m256i {
        // SAFETY: the token.
        unsafe {
            match op {
                Bitwise::And => _mm256_and_si256(a, b),
                Bitwise::AndNot => _mm256_andnot_si256(b, a),
                Bitwise::Or => _mm256_or_si256(a, b),
                Bitwise::Xor => _mm256_xor_si256(a, b),
            }
        }
    }

    #[inline(always)]
    fn first<T: Lane>(self, mask: __m256i) -> Option<usize> {
        // SAFETY: the token.
        let bytes = unsafe { _mm256_movemask_epi8(mask) };
        (bytes != 0).then_some(bytes.trailing_zeros() as usize / T::SIZE)
    }

    #[inline(always)]
    fn expand<T: Lane>(self, mask: __m256i) -> __m256i {
        mask
    }

    #[inline(always)]
    fn select<T: Lane>(self, mask: __m256i, set: __m256i, clear: __m256i) -> __m256i {
        // SAFETY: the token.
        unsafe {
            match T::SIZE {
                4 => cast(_mm256_blendv_ps(cast(clear), cast(set), cast(mask))),
                8 => cast(_mm256_blendv_pd(cast(clear), cast(set), cast(mask))),
                _ => _mm256_blendv_epi8(clear, set, mask),
            }
        }
    }

    #[inline(always)]
    fn zip<T: Lane>(self, a: __m256i, b: __m256i) -> [__m256i; 2] {
        // SAFETY: the token.
        unsafe {
            [
                instruction!(integer _mm256 unpacklo(a, b)),
                instruction!(integer _mm256 unpackhi(a, b)),
            ]
        }
    }

    #[inline(always)]
    fn unzip<T: Lane>(self, a: __m256i, b: __m256i) -> [__m256i; 2] {
        match T::SIZE {
            8 => self.zip::<u64>(a, b),
            // SAFETY: the token.
            4 => unsafe {
                let (a, b) = (cast(a), cast(b));
                cast([_mm256_shuffle_ps::<0x88>(a, b), _mm256_shuffle_ps::<0xdd>(a, b)])
            },
            _ => self.zip::<u64>(self.evens_first::<T>(a), self.evens_first::<T>(b)),
        }
    }

    #[inline(always)]
    fn i32_to_f32(self, a: __m256i) -> __m256i {
        // SAFETY: the token.
        unsafe { cast(_mm256_cvtepi32_ps(a)) }
    }

    #[inline(always)]
    fn f32_to_i32(self, a: __m256i) -> __m256i {
        // SAFETY: the token.
        unsafe { _mm256_cvttps_epi32(cast(a)) }
    }

    #[inline(always)]
    fn interleave_sections<T: Lane>(self, [a, b]: [__m256i; 2]) -> [__m256i; 2] {
        // SAFETY: the token.
        unsafe {
            [_mm256_permute2x128_si256::<0x20>(a, b), _mm256_permute2x128_si256::<0x31>(a, b)]
        }
    }

    #[inline(always)]
    fn sort_halves<T: Lane>(self, a: __m256i) -> __m256i {
        // SAFETY: the token.
        unsafe { _mm256_permute4x64_epi64::<0xd8>(a) }
    }

    #[inline(always)]
    fn sections_to_lines<T: Lane>(self, [a, b, c, d]: [__m256i; 4]) -> [__m256i; 4] {
        let [first, third] = self.interleave_sections::<T>([a, b]);
        let [second, fourth] = self.interleave_sections::<T>([c, d]);
        [first, second, third, fourth]
    }

    #[inline(always)]
    unsafe fn stream<T: Lane>(self, to: Ptr, a: __m256i) {
        // SAFETY: the token, and the caller promises the room and the alignment.
        unsafe { _mm256_stream_si256(to.cast(), a) }
    }

    #[inline(always)]
    unsafe fn load_sections<T: Lane>(self, address: impl Fn(usize) -> Ptr) -> __m256i {
        // SAFETY: the token, and the caller lends both sections.
        unsafe { _mm256_set_m128i(address(1).read(), address(0).read()) }
    }

    #[inline(always)]
    unsafe fn load_widened<T: Lane, W: Lane>(self, from: Ptr) -> __m256i {
        // SAFETY: the token. The caller lends the `T`s, which fill at most half a vector.
        unsafe { widen!(_mm256, read_first(from, Self::lanes::<W>() * T::SIZE)) }
    }

    #[inline(always)]
    unsafe fn store_narrowed<W: Lane, T: Lane>(self, to: Ptr, a: __m256i) {
        let low_bytes = const {
            let (mut indices, mut byte) = ([0u8; 16], 0);
            while byte < 16 {
                indices[byte] = (byte / T::SIZE * W::SIZE + byte % T::SIZE) as u8 % 16;
                byte += 1;
            }
            [indices; 2]
        };
        // SAFETY: the token, and each arm writes as many bytes as the `T`s have.
        unsafe {
            let packed = _mm256_shuffle_epi8(a, cast(low_bytes));
            let (low, high) =
                (_mm256_castsi256_si128(packed), _mm256_extracti128_si256::<1>(packed));
            match const { 32 / W::SIZE * T::SIZE } {
                4 => to.write(_mm_cvtsi128_si32(_mm_unpacklo_epi16(low, high))),
                8 => to.write(_mm_cvtsi128_si64(_mm_unpacklo_epi32(low, high))),
                _ => to.write(_mm_unpacklo_epi64(low, high)),
            }
        }
    }

    #[inline(always)]
    unsafe fn load_f32(self, from: Ptr) -> __m256i {
        // SAFETY: the token, and the caller lends four `f32`s.
        unsafe { cast(_mm256_cvtps_pd(from.read())) }
    }

    #[inline(always)]
    unsafe fn store_f32(self, to: Ptr, a: __m256i) {
        // SAFETY: the token, and the caller lends room for four `f32`s.
        unsafe { to.write(_mm256_cvtpd_ps(cast(a))) }
    }

    #[inline(always)]
    unsafe fn load_f16(self, from: Ptr) -> __m256i {
        // SAFETY: the token, and the caller lends eight `f16`s.
        unsafe { cast(_mm256_cvtph_ps(from.read())) }
    }

    #[inline(always)]
    unsafe fn store_f16(self, to: Ptr, a: __m256i) {
        // SAFETY: the token, and the caller lends room for eight `f16`s.
        unsafe { to.write(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(a))) }
    }
}

impl LookUp for Avx2 {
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
        // SAFETY: the token, and the caller lends both windows.
        let found = unsafe {
            let bytes = self.load_sections::<u8>(|section| windows[section]);
            _mm256_shuffle_epi8(bytes, indices.register)
        };
        rest | Vector::new(self, found)
    }
}

/// Given the intrinsic and a factor that a loop does not change, the compiler widens both factors, and takes five
/// instructions.
///
/// # Safety
/// The CPU must have AVX2.
#[inline]
#[target_feature(enable = "avx2")]
fn multiply_high(a: __m256i, b: __m256i) -> __m256i {
    let product;
    // SAFETY: the instruction has only registers, and the function has its feature.
    unsafe {
        core::arch::asm!("vpmulhuw {}, {}, {}", lateout(ymm_reg) product, in(ymm_reg) a, in(ymm_reg) b, options(pure, nomem, nostack, preserves_flags))
    };
    product
}

/// The result passes through an empty instruction, which the compiler cannot reorder. It would otherwise take the
/// vectors of a [`Lockstep`] one by one, to save registers.
///
/// # Safety
/// The CPU must have AVX2 and FMA.
#[inline]
#[target_feature(enable = "avx2,fma")]
fn multiply_add_in_turn(a: __m256i, b: __m256i, term: __m256i) -> __m256i {
    let mut sum =
        _mm256_fmadd_ps(_mm256_castsi256_ps(a), _mm256_castsi256_ps(b), _mm256_castsi256_ps(term));
    // SAFETY: there is no instruction, so the register keeps its value.
    unsafe {
        core::arch::asm!("/* {0} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags))
    };
    _mm256_castps_si256(sum)
}
