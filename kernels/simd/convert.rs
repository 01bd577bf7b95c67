//! Loads and stores that convert between the type in memory and the type of the lanes.

use half::{bf16, f16};

use super::{Direction, Element, Float, Lane, Ptr, Scalar, Simd, Vector};

const F32_EXPONENT: u32 = 0xff << 23;
/// How many more bits of mantissa an `f32` has than an `f16`.
const SPARE_BITS: u32 = 13;
const LEAST_NORMAL_F16: f32 = 1.0 / 16384.0;
/// The last place of a subnormal `f32`.
const LEAST_F32: f64 = f32::MIN_POSITIVE as f64 * f32::EPSILON as f64;

impl<S: Simd, W: Lane> Vector<S, W> {
    /// Loads a `T` into each lane, which is at least as wide. Only `i32` to `f32` rounds, and only
    /// integers of less than 52 bits convert to `f64`.
    ///
    /// # Safety
    /// A `T` for each lane must be readable at `from`.
    #[cfg_attr(optimised, inline(always))]
    pub unsafe fn load_as<T: Element>(simd: S, from: Ptr) -> Self {
        // SAFETY: each arm reads one element of `T`'s size for each lane.
        unsafe {
            if const { T::ID == W::ID } {
                return Self::load(simd, from);
            }
            if const { T::SIZE == 2 && T::IS_FLOAT && W::SIZE == 8 } {
                let float =
                    |lane| Vector::<_, f32>::load_half::<T>(Scalar, from.element::<T>(lane));
                return Self::lane_by_lane(simd, |lane| W::from_f64(float(lane).lane(0).into()));
            }
            match T::ID {
                f16::ID | bf16::ID => Vector::load_half::<T>(simd, from).cast(),
                f32::ID => Vector::load_single(simd, from).cast(),
                _ => match W::ID {
                    f32::ID => Vector::load_integers::<T::Bits>(simd, from).to_f32().cast(),
                    f64::ID => Vector::load_integers::<T::Bits>(simd, from).small_to_f64().cast(),
                    _ => Self::load_integers::<T::Bits>(simd, from),
                },
            }
        }
    }

    /// # Safety
    /// A `T` for each lane must be readable at `from`.
    #[inline(always)]
    unsafe fn load_integers<T: Lane>(simd: S, from: Ptr) -> Self {
        // SAFETY: both arms read just that.
        unsafe {
            if const { T::SIZE >= W::SIZE } {
                Self::load(simd, from)
            } else {
                Self::new(simd, simd.load_widened::<T, W>(from))
            }
        }
    }

    /// Stores each lane as a `T`, which is no wider. Floats round to nearest with ties to even, and
    /// must fit an integer `T`, in under 23 or 52 bits. Integers keep their low bits.
    ///
    /// # Safety
    /// A `T` for each lane must be writable at `to`.
    #[cfg_attr(optimised, inline(always))]
    pub unsafe fn store_as<T: Element>(self, to: Ptr) {
        // SAFETY: each arm writes one element of `T`'s size for each lane.
        unsafe {
            if const { T::ID == W::ID } {
                return self.store(to);
            }
            match T::ID {
                f16::ID => self.simd.store_f16(to, self.cast::<f32>().register),
                bf16::ID => {
                    let floats = self.cast::<f32>();
                    let rounded = floats.round_to_bf16() | floats.is_nan().expand().cast();
                    (rounded >> 16).store_integers::<u16>(to);
                }
                f32::ID => self.cast::<f64>().store_single(to),
                _ => match W::ID {
                    f32::ID => self.cast::<f32>().round_small().store_integers::<T::Bits>(to),
                    f64::ID => self.cast::<f64>().round_small().store_integers::<T::Bits>(to),
                    _ => self.store_integers::<T::Bits>(to),
                },
            }
        }
    }

    /// # Safety
    /// A `T` for each lane must be writable at `to`.
    #[inline(always)]
    unsafe fn store_integers<T: Lane>(self, to: Ptr) {
        // SAFETY: both arms write just that.
        unsafe {
            if const { T::SIZE >= W::SIZE } {
                self.store(to)
            } else {
                self.simd.store_narrowed::<W, T>(to, self.register)
            }
        }
    }
}

impl<S: Simd> Vector<S, i32> {
    #[inline(always)]
    pub fn to_f32(self) -> Vector<S, f32> {
        Vector::new(self.simd, self.simd.i32_to_f32(self.register))
    }
}

impl<S: Simd> Vector<S, f32> {
    /// Rounds toward zero. A lane that does not fit becomes any integer.
    #[inline(always)]
    pub fn to_i32(self) -> Vector<S, i32> {
        Vector::new(self.simd, self.simd.f32_to_i32(self.register))
    }
}

impl<S: Simd> Vector<S, i64> {
    /// For integers of less than 52 bits.
    #[inline(always)]
    pub fn small_to_f64(self) -> Vector<S, f64> {
        (self + f64::ROUNDER.to_bits() as i64).cast::<f64>() - f64::ROUNDER
    }
}

impl<S: Simd, T: Float> Vector<S, T> {
    /// The nearest integer, with ties to even, for less than a third of [`Float::ROUNDER`].
    #[inline(always)]
    pub fn round_small(self) -> Vector<S, T::Int> {
        let rounder = Self::splat(self.simd, T::ROUNDER);
        (self + rounder).cast() - rounder.cast()
    }
}

/// The instructions lose a subnormal `f32` if the host flushes those, so those take another way.
impl<S: Simd> Vector<S, f64> {
    /// # Safety
    /// An `f32` for each lane must be readable at `from`.
    #[inline(always)]
    unsafe fn load_single(simd: S, from: Ptr) -> Self {
        // SAFETY: both read four bytes for each lane.
        let (values, bits) = unsafe {
            (
                Self::new(simd, simd.load_f32(from)),
                Vector::<S, u64>::load_integers::<u32>(simd, from),
            )
        };
        let magnitude = (bits & 0x7fff_ffff).cast::<i64>();
        let is_small = Vector::splat(simd, 1 << 23).exceeds(magnitude);
        let is_subnormal = is_small.unless(magnitude.equals(Vector::splat(simd, 0)));
        if is_subnormal.first().is_none() {
            return values;
        }
        let subnormals = (magnitude.small_to_f64() * LEAST_F32).cast();
        values | (is_subnormal.expand() & subnormals).cast()
    }

    /// # Safety
    /// An `f32` for each lane must be writable at `to`.
    #[inline(always)]
    unsafe fn store_single(self, to: Ptr) {
        let (simd, magnitude) = (self.simd, self ^ self.sign());
        let is_small = Self::splat(simd, f32::MIN_POSITIVE.into()).exceeds(magnitude);
        // SAFETY: each access is of four bytes for each lane.
        unsafe {
            simd.store_f32(to, self.register);
            if is_small.unless(magnitude.equals(Self::splat(simd, 0.0))).first().is_some() {
                let bits = Vector::<S, u64>::load_integers::<u32>(simd, to);
                let subnormals = (magnitude / LEAST_F32).round_small().cast() | (bits & (1 << 31));
                is_small.select(subnormals, bits).store_integers::<u32>(to);
            }
        }
    }
}

impl<S: Simd> Vector<S, f32> {
    /// # Safety
    /// A `T`, which is a half float, must be readable at `from` for each lane.
    #[inline(always)]
    unsafe fn load_half<T: Element>(simd: S, from: Ptr) -> Self {
        // SAFETY: both arms read two bytes for each lane.
        unsafe {
            match T::ID {
                f16::ID => Self::new(simd, simd.load_f16(from)),
                _ => (Vector::<S, u32>::load_integers::<u16>(simd, from) << 16).cast(),
            }
        }
    }

    /// Leaves the `bf16` in the high half of each lane, unless the lane is a NaN with bits in its low
    /// half. It rounds with integer operations, because AVX-512's instruction flushes subnormals.
    #[inline(always)]
    pub fn round_to_bf16(self) -> Vector<S, u32> {
        let bits = self.cast::<u32>();
        bits + 0x7fff + ((bits >> 16) & 1)
    }
}

/// No step meets a subnormal `f32`, so a host that flushes those changes nothing.
#[inline(always)]
pub(super) fn f16_to_f32<S: Simd>(halves: Vector<S, u32>) -> Vector<S, f32> {
    const REBIAS: i32 = (127 - 15) << 23;
    let splat = |bits: i32| Vector::splat(halves.simd, bits);
    let magnitude = (halves & 0x7fff).cast::<i32>();
    let normal = (magnitude << SPARE_BITS) + REBIAS;
    let subnormal = (normal + (1 << 23)).cast::<f32>() - LEAST_NORMAL_F16;
    let finite = splat(0x400).exceeds(magnitude).select(subnormal.cast(), normal);
    let special = magnitude.exceeds(splat(0x7bff)).expand().cast::<u32>() & F32_EXPONENT;
    (finite.cast() | special | ((halves & 0x8000) << 16)).cast()
}

impl<S: Simd, T: Float> Vector<S, T> {
    /// The bits of the nearest 16-bit float that has `MANTISSA` bits below its exponent, in the low end of
    /// each lane. That float must have fewer bits of exponent than this.
    #[inline(always)]
    pub fn to_half<const MANTISSA: u32>(self) -> Vector<S, T::Int> {
        let integer = |value: i128| Vector::splat(self.simd, T::Int::from_word(value));
        let (own, bias) = (if T::SIZE == 4 { 23 } else { 52 }, (1 << (14 - MANTISSA)) - 1);
        let (one, spare) = (T::one().to_word(), own - MANTISSA);
        let [overflow, least_normal] =
            [integer(one + ((bias + 1) << own)), integer(one - ((bias - 1) << own))];
        // As integers, since for floats the compiler picks Arm's `fminnm`, which passes a signalling NaN.
        let magnitude = self.abs().cast().min(overflow);
        let exponent = (magnitude & integer(T::infinity().to_word())).max(least_normal);
        // Adding a number whose last place is the result's rounds, and leaves the mantissa in the low bits.
        let rounder = exponent + integer(i128::from(spare) << own);
        let mantissa = (magnitude.cast::<T>() + rounder.cast()).cast() - rounder;
        let quiet_nan = self.is_nan().expand().cast() & integer(1 << (MANTISSA - 1));
        let sign = (self.cast::<T::Int>() >> (8 * T::SIZE as u32 - 16)) & integer(0x8000);
        (((exponent - least_normal) >> spare) + mantissa) | quiet_nan | sign
    }
}

/// For a tier that has no instruction that rounds.
#[inline(always)]
pub(super) fn round_by_adding<S: Simd, T: Float>(
    direction: Direction,
    x: Vector<S, T>,
) -> Vector<S, T> {
    // From here on every float is an integer.
    let (whole, one) = (Vector::splat(x.simd, T::epsilon().recip()), x.constant(1.0));
    let size = whole.exceeds(x.abs()).select(x.abs() + whole - whole, x.abs());
    let nearest = size | x.sign();
    x.sign()
        | match direction {
            Direction::Nearest => size,
            Direction::Down => nearest - nearest.exceeds(x).then(one),
            Direction::Up => nearest + x.exceeds(nearest).then(one),
            Direction::TowardZero => size - size.exceeds(x.abs()).then(one),
        }
}

/// For a tier that has no instruction that scales. The first product is exact.
#[inline(always)]
pub(super) fn scale_in_halves<S: Simd>(
    x: Vector<S, f32>,
    exponent: Vector<S, f32>,
) -> Vector<S, f32> {
    let biased = exponent.to_i32() + 2 * 127;
    let half = biased >> 1;
    x * (half << 23).cast() * ((biased - half) << 23).cast()
}
