//! Two vectors as one.
//!
//! A long formula is a chain of steps that each wait for the last. Taking every step on several registers
//! in turn keeps the CPU busy, and the formula need not know.

use super::{Bitwise, Comparison, Direction, Float, Integer, Lane, Ptr, Shift, Simd};

/// A tier whose vectors are two of those of `S`, which must not be scalar.
#[derive(Clone, Copy)]
pub struct Lockstep<S>(pub S);

/// Defines methods that do the same to both halves. Arguments in brackets have halves, and the rest are shared.
macro_rules! on_both {
    ($($name:ident $(<$($lane:ident: $bound:ident),+>)? ($($before:ident: $kind:ty),*) [$($pair:ident: $halves:ty),*]
        ($($after:ident: $last:ty),*) -> $result:ty;)*) => {$(
        #[inline(always)]
        fn $name $(<$($lane: $bound),+>)? (self, $($before: $kind,)* $($pair: $halves,)* $($after: $last),*) -> $result {
            on_both!(@call self.0, $name [$($($lane),+)?] ($($before,)* $($pair[0],)* $($after),*) ($($before,)* $($pair[1],)* $($after),*))
        }
    )*};
    (@call $simd:expr, $name:ident [$($lane:ident),*] $first:tt $second:tt) => {
        [$simd.$name::<$($lane),*> $first, $simd.$name::<$($lane),*> $second]
    };
}

type Halves<S, T> = [<S as Simd>::Register<T>; 2];

impl<S: Simd> Simd for Lockstep<S> {
    type Register<T: Lane> = Halves<S, T>;
    type Predicate = [S::Predicate; 2];
    const BYTES: usize = 2 * S::BYTES;
    type Group = Self;
    type Line = Self;

    #[inline(always)]
    fn group(self) -> Self {
        self
    }

    #[inline(always)]
    fn line(self) -> Self {
        self
    }

    on_both! {
        splat<T: Lane>(value: T) [] () -> Halves<S, T>;
        cast<T: Lane, U: Lane>() [a: Halves<S, T>] () -> Halves<S, U>;
        add<T: Lane>() [a: Halves<S, T>, b: Halves<S, T>] () -> Halves<S, T>;
        sub<T: Lane>() [a: Halves<S, T>, b: Halves<S, T>] () -> Halves<S, T>;
        mul<T: Lane>() [a: Halves<S, T>, b: Halves<S, T>] () -> Halves<S, T>;
        div<T: Float>() [a: Halves<S, T>, b: Halves<S, T>] () -> Halves<S, T>;
        max<T: Lane>() [a: Halves<S, T>, b: Halves<S, T>] () -> Halves<S, T>;
        min<T: Lane>() [a: Halves<S, T>, b: Halves<S, T>] () -> Halves<S, T>;
        sqrt<T: Float>() [a: Halves<S, T>] () -> Halves<S, T>;
        round<T: Float>(direction: Direction) [a: Halves<S, T>] () -> Halves<S, T>;
        scale() [a: Halves<S, f32>, exponent: Halves<S, f32>] () -> Halves<S, f32>;
        mul_high() [a: Halves<S, u16>, b: Halves<S, u16>] () -> Halves<S, u16>;
        shift<T: Integer>(shift: Shift) [a: Halves<S, T>] (bits: u32) -> Halves<S, T>;
        bitwise<T: Lane>(op: Bitwise) [a: Halves<S, T>, b: Halves<S, T>] () -> Halves<S, T>;
        compare<T: Lane>(comparison: Comparison) [a: Halves<S, T>, b: Halves<S, T>] () -> Self::Predicate;
        logic(op: Bitwise) [a: Self::Predicate, b: Self::Predicate] () -> Self::Predicate;
        expand<T: Lane>() [mask: Self::Predicate] () -> Halves<S, T>;
        select<T: Lane>() [mask: Self::Predicate, set: Halves<S, T>, clear: Halves<S, T>] () -> Halves<S, T>;
        i32_to_f32() [a: Halves<S, i32>] () -> Halves<S, f32>;
        f32_to_i32() [a: Halves<S, f32>] () -> Halves<S, i32>;
    }

    #[inline(always)]
    fn mul_add(self, [a, b]: [Halves<S, f32>; 2], term: Halves<S, f32>) -> Halves<S, f32> {
        [self.0.mul_add([a[0], b[0]], term[0]), self.0.mul_add([a[1], b[1]], term[1])]
    }

    #[inline(always)]
    fn first<T: Lane>(self, [low, high]: Self::Predicate) -> Option<usize> {
        // One test serves the usual case, in which no lane is set.
        let either = self.0.first::<T>(self.0.logic(Bitwise::Or, low, high))?;
        Some(self.0.first::<T>(low).unwrap_or(S::lanes::<T>() + either))
    }

    #[inline(always)]
    fn zip<T: Lane>(self, a: Halves<S, T>, b: Halves<S, T>) -> [Halves<S, T>; 2] {
        let [low, high] = [self.0.zip::<T>(a[0], b[0]), self.0.zip::<T>(a[1], b[1])];
        [[low[0], high[0]], [low[1], high[1]]]
    }

    #[inline(always)]
    fn unzip<T: Lane>(self, _: Halves<S, T>, _: Halves<S, T>) -> [Halves<S, T>; 2] {
        const { panic!("vectors in lockstep are not unzipped") }
    }

    #[inline(always)]
    fn upper_sections<T: Lane>(self, [low, high]: Halves<S, T>, bytes: usize) -> Halves<S, T> {
        [if bytes == S::BYTES { high } else { self.0.upper_sections::<T>(low, bytes) }, high]
    }

    #[inline(always)]
    unsafe fn stream<T: Lane>(self, to: Ptr, [low, high]: Halves<S, T>) {
        // SAFETY: the caller lends room for both registers, and the second is as aligned as the first.
        unsafe {
            self.0.stream::<T>(to, low);
            self.0.stream::<T>(to.element::<u8>(S::BYTES), high);
        }
    }

    #[inline(always)]
    unsafe fn load_widened<T: Lane, W: Lane>(self, from: Ptr) -> Halves<S, W> {
        let second = from.element::<T>(S::lanes::<W>());
        // SAFETY: each half reads its own lanes' share of what the caller lends.
        unsafe { [self.0.load_widened::<T, W>(from), self.0.load_widened::<T, W>(second)] }
    }

    #[inline(always)]
    unsafe fn store_narrowed<W: Lane, T: Lane>(self, to: Ptr, [low, high]: Halves<S, W>) {
        // SAFETY: each half writes its own lanes' share of what the caller lends.
        unsafe {
            self.0.store_narrowed::<W, T>(to, low);
            self.0.store_narrowed::<W, T>(to.element::<T>(S::lanes::<W>()), high);
        }
    }

    #[inline(always)]
    unsafe fn load_f32(self, from: Ptr) -> Halves<S, f64> {
        // SAFETY: each half reads its own lanes' share of what the caller lends.
        unsafe { [self.0.load_f32(from), self.0.load_f32(from.element::<f32>(S::lanes::<f64>()))] }
    }

    #[inline(always)]
    unsafe fn store_f32(self, to: Ptr, [low, high]: Halves<S, f64>) {
        // SAFETY: each half writes its own lanes' share of what the caller lends.
        unsafe {
            self.0.store_f32(to, low);
            self.0.store_f32(to.element::<f32>(S::lanes::<f64>()), high);
        }
    }

    #[inline(always)]
    unsafe fn load_f16(self, from: Ptr) -> Halves<S, f32> {
        // SAFETY: each half reads its own lanes' share of what the caller lends.
        unsafe { [self.0.load_f16(from), self.0.load_f16(from.element::<u16>(S::lanes::<f32>()))] }
    }

    #[inline(always)]
    unsafe fn store_f16(self, to: Ptr, [low, high]: Halves<S, f32>) {
        // SAFETY: each half writes its own lanes' share of what the caller lends.
        unsafe {
            self.0.store_f16(to, low);
            self.0.store_f16(to.element::<u16>(S::lanes::<f32>()), high);
        }
    }
}
