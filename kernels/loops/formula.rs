//! The vector loop that computes each output element from the inputs at the same place.

use core::marker::PhantomData;

use super::{Grid, Row, write_row};
use crate::kernels::simd::{Element, Lane, Ptr, Scalar, Simd, Vector, keep_rolled};

/// The most inputs of a formula.
pub const MAX_ARITY: usize = 4;

/// A function of lanes of `W`.
pub trait Formula<W: Lane> {
    /// How many of the inputs it reads.
    const ARITY: usize;
    /// How many of the last are usually one value for a whole row, if that case deserves a loop of its own.
    const SCALARS: usize = 0;

    fn apply<S: Simd>(inputs: [Vector<S, W>; MAX_ARITY]) -> Vector<S, W>;
}

pub struct Identity;

impl<W: Lane> Formula<W> for Identity {
    const ARITY: usize = 1;

    #[inline(always)]
    fn apply<S: Simd>([x, ..]: [Vector<S, W>; MAX_ARITY]) -> Vector<S, W> {
        x
    }
}

/// What a loop knows of which inputs are broadcast. To find out costs a branch for each input and group of vectors.
pub type Broadcast = u8;
pub const UNKNOWN: Broadcast = 0;
pub const NO_INPUT: Broadcast = 1;
/// Just the formula's [`Formula::SCALARS`].
pub const USUAL_INPUTS: Broadcast = 2;

/// Calls `$run::<.., KNOWN>($arguments)` with as much known as there is a loop for. Only `f32` lanes on the wide tiers
/// are worth the code.
macro_rules! by_broadcast {
    ($run:ident::<$simd:ident, $formula:ident, $lane:ident $(, $generic:tt)*>$arguments:tt, $strides:expr) => {{
        use $crate::kernels::loops::formula::{NO_INPUT, UNKNOWN, USUAL_INPUTS};
        let (mut actual, strides) = (0, $strides);
        (0..$formula::ARITY).for_each(|input| actual |= usize::from(strides[1 + input] == 0) << input);
        if const { $formula::ARITY == 1 } {
            $run::<$simd, $formula, $lane, $($generic,)* NO_INPUT> $arguments
        } else if const { $simd::BYTES < 32 || $lane::ID != <f32 as $crate::kernels::simd::Element>::ID || $formula::SCALARS == 0 } {
            $run::<$simd, $formula, $lane, $($generic,)* UNKNOWN> $arguments
        } else if actual == 0 {
            $run::<$simd, $formula, $lane, $($generic,)* NO_INPUT> $arguments
        } else if actual == (1 << $formula::ARITY) - (1 << ($formula::ARITY - $formula::SCALARS)) {
            $run::<$simd, $formula, $lane, $($generic,)* USUAL_INPUTS> $arguments
        } else {
            $run::<$simd, $formula, $lane, $($generic,)* UNKNOWN> $arguments
        }
    }};
}

pub(in crate::kernels) use by_broadcast;

/// A formula's values along a row. Its first inputs are `A`s and `B`s, and the rest `C`s.
pub struct Applied<F, W, A, B, C, const KNOWN: Broadcast> {
    inputs: [Ptr; MAX_ARITY],
    strides: [isize; MAX_ARITY],
    /// The one value of each input that is broadcast.
    scalars: [W; MAX_ARITY],
    types: PhantomData<(F, A, B, C)>,
}

impl<F: Formula<W>, W: Lane, A: Element, B: Element, C: Element, const KNOWN: Broadcast>
    Applied<F, W, A, B, C, KNOWN>
{
    /// The row that starts at `ptrs`, of which the first is the output's and is left out.
    ///
    /// # Safety
    /// The first element of each input must be readable. For any tier but the scalar one, each must be contiguous or
    /// broadcast, as `KNOWN` says.
    #[inline(always)]
    pub unsafe fn new<S: Simd, const N: usize>(ptrs: [Ptr; N], strides: [isize; N]) -> Self {
        let inputs = [ptrs[1], ptrs[2 % N], ptrs[3 % N], ptrs[4 % N]];
        let strides = [strides[1], strides[2 % N], strides[3 % N], strides[4 % N]];
        let mut row = Self { inputs, strides, scalars: [W::zero(); MAX_ARITY], types: PhantomData };
        if const { S::BYTES > 0 && KNOWN != NO_INPUT } {
            // SAFETY: each reads at most the first element of one input.
            unsafe {
                row.read_scalar::<A, 0>();
                row.read_scalar::<B, 1>();
                row.read_scalar::<C, 2>();
                row.read_scalar::<C, 3>();
            }
        }
        row
    }

    #[inline(always)]
    fn is_broadcast(&self, input: usize) -> bool {
        match KNOWN {
            NO_INPUT => false,
            USUAL_INPUTS => input + F::SCALARS >= F::ARITY,
            _ => self.strides[input] == 0,
        }
    }

    /// # Safety
    /// If the formula has that input, its first element must be readable.
    #[inline(always)]
    unsafe fn read_scalar<T: Element, const INPUT: usize>(&mut self) {
        if const { INPUT < F::ARITY } && self.is_broadcast(INPUT) {
            // SAFETY: the formula has the input.
            self.scalars[INPUT] =
                unsafe { Vector::load_as::<T>(Scalar, self.inputs[INPUT]) }.lane(0);
        }
    }

    /// # Safety
    /// If the formula has that input, it must have a vector from `index` on.
    #[inline(always)]
    unsafe fn input<S: Simd, T: Element, const INPUT: usize>(
        &self,
        simd: S,
        index: usize,
    ) -> Vector<S, W> {
        if const { INPUT >= F::ARITY } {
            return Vector::splat(simd, W::zero());
        }
        if const { S::BYTES > 0 && KNOWN != NO_INPUT } && self.is_broadcast(INPUT) {
            return Vector::splat(simd, self.scalars[INPUT]);
        }
        let (first, stride) = (self.inputs[INPUT], self.strides[INPUT]);
        let from = if const { S::BYTES == 0 } {
            first.step(index, stride)
        } else {
            first.element::<T>(index)
        };
        // SAFETY: a vector of several lanes is loaded only from an input that is contiguous.
        unsafe { Vector::load_as::<T>(simd, from) }
    }
}

impl<F: Formula<W>, W: Lane, A: Element, B: Element, C: Element, const KNOWN: Broadcast> Row<W>
    for Applied<F, W, A, B, C, KNOWN>
{
    #[cfg_attr(optimised, inline(always))]
    unsafe fn at<S: Simd>(&self, simd: S, index: usize) -> Vector<S, W> {
        // SAFETY: the caller lends these elements of every input.
        F::apply(unsafe {
            [
                self.input::<S, A, 0>(simd, index),
                self.input::<S, B, 1>(simd, index),
                self.input::<S, C, 2>(simd, index),
                self.input::<S, C, 3>(simd, index),
            ]
        })
    }
}

/// Writes a formula's values as `O`s.
///
/// # Safety
/// The grid must be valid for its operands, and an input be either the output or apart from it. On a vector
/// tier, the output's rows must be contiguous and hold a vector of `W`s, and each input's be contiguous, or else be
/// broadcast and not the only one.
#[inline(always)]
pub unsafe fn map<
    S: Simd,
    F: Formula<W>,
    W: Lane,
    O: Element,
    A: Element,
    B: Element,
    C: Element,
    const N: usize,
>(
    simd: S,
    ptrs: [Ptr; N],
    grid: &Grid<N>,
) {
    // SAFETY: the contracts are the same, and what is known comes from the strides.
    unsafe {
        by_broadcast!(map_rows::<S, F, W, O, A, B, C, N>(simd, ptrs, grid), grid.axes[2].strides)
    }
}

/// # Safety
/// As [`map`], and the inputs must be broadcast as `KNOWN` says.
#[inline(always)]
unsafe fn map_rows<
    S: Simd,
    F: Formula<W>,
    W: Lane,
    O: Element,
    A: Element,
    B: Element,
    C: Element,
    const N: usize,
    const KNOWN: Broadcast,
>(
    simd: S,
    ptrs: [Ptr; N],
    grid: &Grid<N>,
) {
    let Grid { axes: [.., columns], stores, .. } = *grid;
    grid.for_each_row(
        ptrs,
        // SAFETY: the row is one of the grid's, and only the scalar tier is given strided ones.
        #[inline(always)]
        |ptrs| unsafe {
            let values = Applied::<F, W, A, B, C, KNOWN>::new::<S, N>(ptrs, columns.strides);
            if const { S::BYTES > 0 } {
                return write_row::<S, W, O>(simd, ptrs[0], columns.len, stores, &values);
            }
            for column in 0..columns.len {
                values.at(simd, column).store_as::<O>(ptrs[0].step(column, columns.strides[0]));
                keep_rolled();
            }
        },
    );
}
