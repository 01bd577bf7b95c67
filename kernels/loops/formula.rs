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

/// A formula's values along a row. Its first inputs are `A`s and `B`s, and the rest `C`s.
pub struct Applied<F, W, A, B, C> {
    inputs: [Ptr; MAX_ARITY],
    strides: [isize; MAX_ARITY],
    /// The one value of each input that is broadcast.
    scalars: [W; MAX_ARITY],
    types: PhantomData<(F, A, B, C)>,
}

impl<F: Formula<W>, W: Lane, A: Element, B: Element, C: Element> Applied<F, W, A, B, C> {
    /// The row that starts at `ptrs`, of which the first is the output's and is left out.
    ///
    /// # Safety
    /// The first element of each input must be readable. For any tier but the scalar one, each must be contiguous,
    /// or else be broadcast and not the only one.
    #[inline(always)]
    pub unsafe fn new<S: Simd, const N: usize>(ptrs: [Ptr; N], strides: [isize; N]) -> Self {
        let inputs = [ptrs[1], ptrs[2 % N], ptrs[3 % N], ptrs[4 % N]];
        let strides = [strides[1], strides[2 % N], strides[3 % N], strides[4 % N]];
        let mut row = Self { inputs, strides, scalars: [W::zero(); MAX_ARITY], types: PhantomData };
        if const { S::BYTES > 0 } {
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

    /// # Safety
    /// If the formula has that input, its first element must be readable.
    #[inline(always)]
    unsafe fn read_scalar<T: Element, const INPUT: usize>(&mut self) {
        if const { INPUT < F::ARITY && F::ARITY > 1 } && self.strides[INPUT] == 0 {
            // SAFETY: the formula has the input.
            self.scalars[INPUT] =
                unsafe { Vector::load_as::<T>(Scalar, self.inputs[INPUT]) }.lane(0);
        }
    }

    /// Broadcasting costs a branch that is always foreseen, and saves building a loop for each way to do it.
    ///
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
        let (first, stride) = (self.inputs[INPUT], self.strides[INPUT]);
        if const { S::BYTES > 0 && F::ARITY > 1 } && stride == 0 {
            return Vector::splat(simd, self.scalars[INPUT]);
        }
        let from = if const { S::BYTES == 0 } {
            first.step(index, stride)
        } else {
            first.element::<T>(index)
        };
        // SAFETY: a vector of several lanes is loaded only from an input that is contiguous.
        unsafe { Vector::load_as::<T>(simd, from) }
    }
}

impl<F: Formula<W>, W: Lane, A: Element, B: Element, C: Element> Row<W> for Applied<F, W, A, B, C> {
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
/// tier, the output's rows must be contiguous and hold a vector of `W`s, and the inputs' suit [`Applied::new`].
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
    let Grid { axes: [.., columns], stores, .. } = *grid;
    grid.for_each_row(
        ptrs,
        // SAFETY: the row is one of the grid's, and only the scalar tier is given strided ones.
        #[inline(always)]
        |ptrs| unsafe {
            let values = Applied::<F, W, A, B, C>::new::<S, N>(ptrs, columns.strides);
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
