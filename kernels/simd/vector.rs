//! Vectors and masks with a lane type, and the ordinary operators on them.

use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Shl, Shr, Sub};

use super::{Bitwise, Comparison, Direction, Float, Integer, Lane, Ptr, Shift, Simd};

/// As many `T`s as a register of the tier `S` holds. The right side of an operator may be one `T`.
#[derive(Clone, Copy)]
pub struct Vector<S: Simd, T: Lane> {
    pub simd: S,
    pub(super) register: S::Register<T>,
}

/// One truth for each lane of a [`Vector`].
#[derive(Clone, Copy)]
pub struct Mask<S: Simd, T> {
    simd: S,
    predicate: S::Predicate,
    lane: PhantomData<T>,
}

impl<S: Simd, T: Lane> Vector<S, T> {
    #[inline(always)]
    pub(super) fn new(simd: S, register: S::Register<T>) -> Self {
        Self { simd, register }
    }

    #[inline(always)]
    fn pair(simd: S, [a, b]: [S::Register<T>; 2]) -> [Self; 2] {
        [Self::new(simd, a), Self::new(simd, b)]
    }

    #[inline(always)]
    pub fn splat(simd: S, value: T) -> Self {
        Self::new(simd, simd.splat(value))
    }

    /// # Safety
    /// A vector's worth of `T`s must be readable at `from`, which needs no alignment.
    #[inline(always)]
    pub unsafe fn load(simd: S, from: Ptr) -> Self {
        // SAFETY: a register is its lanes and nothing else, and any bits are a lane.
        Self::new(simd, unsafe { from.read() })
    }

    /// # Safety
    /// A vector's worth of `T`s must be writable at `to`, which needs no alignment.
    #[inline(always)]
    pub unsafe fn store(self, to: Ptr) {
        // SAFETY: a register is its lanes and nothing else.
        unsafe { to.write(self.register) }
    }

    /// Stores past the caches, if the tier can.
    ///
    /// # Safety
    /// As [`Self::store`], but `to` must be aligned to the vector, and [`fence`](super::fence) must be
    /// called before the memory is used again.
    #[inline(always)]
    pub unsafe fn stream(self, to: Ptr) {
        // SAFETY: the caller promises the room and the alignment.
        unsafe { self.simd.stream::<T>(to, self.register) }
    }

    /// Loads each section from an address of its own.
    ///
    /// # Safety
    /// 16 bytes must be readable at the address of each section, and the tier must not be scalar.
    #[inline(always)]
    pub unsafe fn load_sections(simd: S, address: impl Fn(usize) -> Ptr) -> Self {
        // SAFETY: the contracts are the same.
        Self::new(simd, unsafe { simd.load_sections::<T>(address) })
    }

    /// Makes each lane on its own, in scalar code that the compiler may or may not vectorise.
    #[cfg_attr(optimised, inline(always))]
    pub fn lane_by_lane(simd: S, value: impl Fn(usize) -> T) -> Self {
        let mut register = MaybeUninit::<S::Register<T>>::uninit();
        let lanes = Ptr::new(register.as_mut_ptr());
        // SAFETY: the register has room for the lanes, which are all written and then read.
        unsafe {
            for lane in 0..S::lanes::<T>() {
                lanes.element::<T>(lane).write(value(lane));
            }
            Self::load(simd, lanes)
        }
    }

    /// The lane at `index`, which wraps around.
    #[inline(always)]
    pub fn lane(self, index: usize) -> T {
        // SAFETY: the register holds that many lanes.
        unsafe { Ptr::new(&raw const self.register).element::<T>(index % S::lanes::<T>()).read() }
    }

    /// Lane 0 of what a loop has gathered. Given [`Self::lane`], the compiler would keep that lane apart all through
    /// the loop.
    #[inline(always)]
    pub fn first_lane(self) -> T {
        if const { S::BYTES == 0 } {
            return self.lane(0);
        }
        // SAFETY: a vector holds a section, and that a lane. There is no instruction, so the register keeps its value.
        unsafe {
            let section: wide::u8x16 = Ptr::new(&raw const self.register).read();
            #[cfg(target_arch = "x86_64")]
            {
                let mut section: core::arch::x86_64::__m128i = bytemuck::must_cast(section);
                core::arch::asm!("/* {0} */", inout(xmm_reg) section, options(pure, nomem, nostack, preserves_flags));
                Ptr::new(&raw const section).read()
            }
            #[cfg(not(target_arch = "x86_64"))]
            Ptr::new(&raw const section).opaque().read()
        }
    }

    /// The same bits as other lanes. On the scalar tier, the lane is cut short or extended.
    #[inline(always)]
    pub fn cast<U: Lane>(self) -> Vector<S, U> {
        Vector::new(self.simd, self.simd.cast::<T, U>(self.register))
    }

    #[inline(always)]
    fn compare(self, comparison: Comparison, other: Self) -> Mask<S, T> {
        let predicate = self.simd.compare::<T>(comparison, self.register, other.register);
        Mask { simd: self.simd, predicate, lane: PhantomData }
    }

    #[inline(always)]
    pub fn equals(self, other: Self) -> Mask<S, T> {
        self.compare(Comparison::Equal, other)
    }

    #[inline(always)]
    pub fn exceeds(self, other: Self) -> Mask<S, T> {
        self.compare(Comparison::Greater, other)
    }

    /// Where this is greater, or is the only NaN.
    #[inline(always)]
    pub fn beats(self, other: Self) -> Mask<S, T> {
        if const { T::IS_FLOAT } {
            self.compare(Comparison::NotAtMost, other).unless(other.is_nan())
        } else {
            self.exceeds(other)
        }
    }

    #[inline(always)]
    pub fn is_nan(self) -> Mask<S, T> {
        self.compare(Comparison::Unordered, self)
    }

    /// This where it is greater, and else `other`: so `other` if either is NaN.
    #[inline(always)]
    pub fn max(self, other: Self) -> Self {
        Self::new(self.simd, self.simd.max::<T>(self.register, other.register))
    }

    /// This where it is less, and else `other`: so `other` if either is NaN.
    #[inline(always)]
    pub fn min(self, other: Self) -> Self {
        Self::new(self.simd, self.simd.min::<T>(self.register, other.register))
    }

    /// `value` in every lane of a vector like this.
    #[inline(always)]
    pub fn constant(self, value: f64) -> Self {
        Self::splat(self.simd, T::from_f64(value))
    }

    /// Raises what is less than `least`, and leaves a NaN.
    #[inline(always)]
    pub fn at_least(self, least: f64) -> Self {
        self.constant(least).max(self)
    }

    /// Lowers what is greater than `most`, and leaves a NaN.
    #[inline(always)]
    pub fn at_most(self, most: f64) -> Self {
        self.constant(most).min(self)
    }

    #[inline(always)]
    pub fn is_zero(self) -> Mask<S, T> {
        self.equals(self.constant(0.0))
    }

    #[inline(always)]
    pub fn is_above(self, bound: f64) -> Mask<S, T> {
        self.exceeds(self.constant(bound))
    }

    #[inline(always)]
    pub fn is_below(self, bound: f64) -> Mask<S, T> {
        self.constant(bound).exceeds(self)
    }

    /// Where this is at most `other`, so not where either is NaN.
    #[inline(always)]
    pub fn is_at_most(self, other: Self) -> Mask<S, T> {
        other.exceeds(self) | self.equals(other)
    }

    /// Zero where the mask is set.
    #[inline(always)]
    pub fn without(self, mask: Mask<S, T>) -> Self {
        let bits = self.simd.bitwise::<T>(Bitwise::AndNot, self.register, mask.expand().register);
        Self::new(self.simd, bits)
    }

    /// The least signed integer stays as it is.
    #[inline(always)]
    pub fn abs(self) -> Self {
        if const { T::IS_FLOAT } {
            self & T::from_word(i128::MAX >> (128 - 8 * T::SIZE))
        } else if const { T::IS_UNSIGNED } {
            self
        } else {
            self.max(-self)
        }
    }

    /// The greater, the later of equals, and NaN if either is.
    #[inline(always)]
    pub fn maximum(self, other: Self) -> Self {
        if const { T::IS_FLOAT } {
            self.max(other) | self.is_nan().expand()
        } else {
            self.max(other)
        }
    }

    /// The lesser, the later of equals, and NaN if either is.
    #[inline(always)]
    pub fn minimum(self, other: Self) -> Self {
        if const { T::IS_FLOAT } {
            self.min(other) | self.is_nan().expand()
        } else {
            self.min(other)
        }
    }

    /// [`Self::maximum`] of three, with one test for NaN.
    #[inline(always)]
    pub fn maximum_of_three(self, second: Self, third: Self) -> Self {
        let greatest = self.max(second).max(third);
        if const { T::IS_FLOAT } {
            greatest | self.compare(Comparison::Unordered, second).expand()
        } else {
            greatest
        }
    }

    /// Interleaves the low halves, and then the high halves, of each section of two vectors.
    #[inline(always)]
    pub fn zip_sections(self, other: Self) -> [Self; 2] {
        Self::pair(self.simd, self.simd.zip::<T>(self.register, other.register))
    }

    /// Takes the lanes of two vectors in turn.
    #[inline(always)]
    pub fn interleave(self, other: Self) -> [Self; 2] {
        let zipped = self.simd.zip::<T>(self.register, other.register);
        Self::pair(self.simd, self.simd.interleave_sections::<T>(zipped))
    }

    /// The even lanes of two vectors, and the odd ones. Both need [`Self::sort_unzipped`], which
    /// can wait until they have been combined.
    #[inline(always)]
    pub fn unzip_sections(self, other: Self) -> [Self; 2] {
        Self::pair(self.simd, self.simd.unzip::<T>(self.register, other.register))
    }

    #[inline(always)]
    pub fn sort_unzipped(self) -> Self {
        Self::new(self.simd, self.simd.sort_halves::<T>(self.register))
    }

    /// The first sections of four vectors, then their second sections, and so on.
    #[inline(always)]
    pub fn sections_to_lines([a, b, c, d]: [Self; 4]) -> [Self; 4] {
        let simd = a.simd;
        let [a, b, c, d] =
            simd.sections_to_lines::<T>([a.register, b.register, c.register, d.register]);
        [Self::new(simd, a), Self::new(simd, b), Self::new(simd, c), Self::new(simd, d)]
    }

    /// A vector that starts with the lanes from `bytes` up to twice as far. `bytes` is a power of
    /// two, of at least a lane and at most half of the vector.
    #[inline(always)]
    pub fn shifted_down(self, bytes: usize) -> Self {
        let words = self.cast::<u64>();
        match bytes {
            16.. => Self::new(self.simd, self.simd.upper_sections::<T>(self.register, bytes)),
            8 => words.zip_sections(words)[1].cast(),
            _ if cfg!(target_endian = "big") => (words << (8 * bytes as u32)).cast(),
            _ => (words >> (8 * bytes as u32)).cast(),
        }
    }
}

impl<S: Simd> Vector<S, u16> {
    /// The high halves of the products.
    #[inline(always)]
    pub fn mul_high(self, other: Self) -> Self {
        Self::new(self.simd, self.simd.mul_high(self.register, other.register))
    }
}

impl<S: Simd, T: Float> Vector<S, T> {
    /// Only the sign bit of each lane.
    #[inline(always)]
    pub fn sign(self) -> Self {
        self & T::neg_zero()
    }

    #[inline(always)]
    pub fn sqrt(self) -> Self {
        Self::new(self.simd, self.simd.sqrt::<T>(self.register))
    }

    /// An integer with the same sign.
    #[inline(always)]
    pub fn round(self, direction: Direction) -> Self {
        Self::new(self.simd, self.simd.round::<T>(direction, self.register))
    }
}

impl<S: Simd> Vector<S, f32> {
    /// `self * factor + term`, rounded once.
    #[inline(always)]
    pub fn mul_add(self, factor: Self, term: Self) -> Self {
        Self::new(self.simd, self.simd.mul_add([self.register, factor.register], term.register))
    }

    /// Times two to an integer power of at most 200 either way, rounded once. This must be near 1.
    #[inline(always)]
    pub fn scale(self, exponent: Self) -> Self {
        Self::new(self.simd, self.simd.scale(self.register, exponent.register))
    }
}

impl<S: Simd, T: Lane> Mask<S, T> {
    #[inline(always)]
    fn logic(self, op: Bitwise, other: Self) -> Self {
        Self { predicate: self.simd.logic(op, self.predicate, other.predicate), ..self }
    }

    #[inline(always)]
    pub fn unless(self, other: Self) -> Self {
        self.logic(Bitwise::AndNot, other)
    }

    /// The first lane that is set.
    #[inline(always)]
    pub fn first(self) -> Option<usize> {
        self.simd.first::<T>(self.predicate)
    }

    #[inline(always)]
    pub fn all(self) -> bool {
        let zero = Vector::splat(self.simd, T::zero());
        zero.equals(zero).unless(self).first().is_none()
    }

    /// All ones where the mask is set, and zeros elsewhere.
    #[inline(always)]
    pub fn expand(self) -> Vector<S, T> {
        Vector::new(self.simd, self.simd.expand::<T>(self.predicate))
    }

    /// `value` where the mask is set, and zero elsewhere.
    #[inline(always)]
    pub fn then(self, value: Vector<S, T>) -> Vector<S, T> {
        self.expand() & value
    }

    /// 1 where the mask is set, and 0 elsewhere.
    #[inline(always)]
    pub fn as_number(self) -> Vector<S, T> {
        self.then(Vector::splat(self.simd, T::one()))
    }

    /// Chooses between lanes of the width that was compared.
    #[inline(always)]
    pub fn select<U: Lane>(self, set: Vector<S, U>, clear: Vector<S, U>) -> Vector<S, U> {
        const { assert!(T::SIZE == U::SIZE) };
        Vector::new(self.simd, self.simd.select::<U>(self.predicate, set.register, clear.register))
    }
}

impl<S: Simd, T: Lane> BitOr for Mask<S, T> {
    type Output = Self;

    #[inline(always)]
    fn bitor(self, other: Self) -> Self {
        self.logic(Bitwise::Or, other)
    }
}

impl<S: Simd, T: Lane> Neg for Vector<S, T> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        if const { T::IS_FLOAT } {
            self ^ T::additive_identity()
        } else {
            self.constant(0.0) - self
        }
    }
}

macro_rules! operators {
    ($($operator:ident for $bound:ident: $instruction:ident $($op:path)?;)*) => {paste::paste! {$(
        impl<S: Simd, T: $bound> $operator for Vector<S, T> {
            type Output = Self;

            #[inline(always)]
            fn [<$operator:lower>](self, other: Self) -> Self {
                Self::new(self.simd, self.simd.$instruction::<T>($($op,)? self.register, other.register))
            }
        }

        impl<S: Simd, T: $bound> $operator<T> for Vector<S, T> {
            type Output = Self;

            #[inline(always)]
            fn [<$operator:lower>](self, other: T) -> Self {
                self.[<$operator:lower>](Self::splat(self.simd, other))
            }
        }
    )*}};
}

operators! {
    Add for Lane: add;
    Sub for Lane: sub;
    Mul for Lane: mul;
    Div for Float: div;
    BitAnd for Lane: bitwise Bitwise::And;
    BitOr for Lane: bitwise Bitwise::Or;
    BitXor for Lane: bitwise Bitwise::Xor;
}

impl<S: Simd, T: Integer> Shl<u32> for Vector<S, T> {
    type Output = Self;

    #[inline(always)]
    fn shl(self, bits: u32) -> Self {
        Self::new(self.simd, self.simd.shift::<T>(Shift::Left, self.register, bits))
    }
}

impl<S: Simd, T: Integer> Shr<u32> for Vector<S, T> {
    type Output = Self;

    #[inline(always)]
    fn shr(self, bits: u32) -> Self {
        let shift = if const { T::IS_UNSIGNED } { Shift::Right } else { Shift::RightSigned };
        Self::new(self.simd, self.simd.shift::<T>(shift, self.register, bits))
    }
}
