//! The vector loop that computes each output element from the inputs at the same place.

use core::{marker::PhantomData, mem::MaybeUninit};

use super::{Grid, Row, write_row};
use crate::kernels::simd::{Element, Lane, Ptr, Simd, Vector, WIDEST, keep_rolled};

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

/// Room for the widest group of vectors of each input that is broadcast.
#[repr(align(64))]
pub struct Splats(MaybeUninit<[[u8; 4 * WIDEST]; MAX_ARITY]>);

impl Splats {
    pub const UNINIT: Self = Self(MaybeUninit::uninit());
}

/// A formula's values along a row. Its first inputs are `A`s and `B`s, and the rest `C`s.
///
/// A broadcast input is read from a few copies of its value, with its index masked to zero. So one loop with no
/// branch serves every way to broadcast.
pub struct Applied<'a, F, W, A, B, C> {
    inputs: [Ptr; MAX_ARITY],
    strides: [isize; MAX_ARITY],
    index_masks: [usize; MAX_ARITY],
    types: PhantomData<(&'a mut Splats, F, W, A, B, C)>,
}

impl<'a, F: Formula<W>, W: Lane, A: Element, B: Element, C: Element> Applied<'a, F, W, A, B, C> {
    /// The row that starts at `ptrs`, of which the first is the output's and is left out. Its vectors may be those of
    /// `S`, its groups or its lines.
    ///
    /// # Safety
    /// The first element of each input must be readable. For any tier but the scalar one, each must be contiguous,
    /// or else be broadcast and not the only one.
    #[inline(always)]
    pub unsafe fn new<S: Simd, const N: usize>(
        simd: S,
        ptrs: [Ptr; N],
        strides: [isize; N],
        splats: &'a mut Splats,
    ) -> Self {
        let inputs = [ptrs[1], ptrs[2 % N], ptrs[3 % N], ptrs[4 % N]];
        let strides = [strides[1], strides[2 % N], strides[3 % N], strides[4 % N]];
        let mut row =
            Self { inputs, strides, index_masks: [usize::MAX; MAX_ARITY], types: PhantomData };
        if const { S::BYTES > 0 && F::ARITY > 1 } {
            let splats = Ptr::new(splats.0.as_mut_ptr());
            // SAFETY: each reads at most the first element of one input, and has its own part of the room.
            unsafe {
                row.splat::<S, A, 0>(simd, splats);
                row.splat::<S, B, 1>(simd, splats);
                row.splat::<S, C, 2>(simd, splats);
                row.splat::<S, C, 3>(simd, splats);
            }
        }
        row
    }

    /// # Safety
    /// If the formula has that input, its first element must be readable. `splats` must be the borrowed ones.
    #[inline(always)]
    unsafe fn splat<S: Simd, T: Element, const INPUT: usize>(&mut self, simd: S, splats: Ptr) {
        const { assert!(S::Group::BYTES <= 4 * WIDEST) };
        if const { INPUT < F::ARITY } && self.strides[INPUT] == 0 {
            let copies = splats.element::<[u8; 4 * WIDEST]>(INPUT);
            // SAFETY: the formula has the input, and its room holds a group or a line.
            unsafe {
                let value = self.inputs[INPUT].read::<T::Bits>();
                if const { S::Group::BYTES >= S::Line::BYTES } {
                    Vector::splat(simd.group(), value).store(copies);
                } else {
                    Vector::splat(simd.line(), value).store(copies);
                }
            }
            (self.inputs[INPUT], self.index_masks[INPUT]) = (copies, 0);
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
        let from = match S::BYTES {
            0 => self.inputs[INPUT].step(index, self.strides[INPUT]),
            _ => self.inputs[INPUT].element::<T>(index & self.index_masks[INPUT]),
        };
        // SAFETY: a vector of several lanes is loaded only from an input that is contiguous, or from its copies.
        unsafe { Vector::load_as::<T>(simd, from) }
    }
}

impl<F: Formula<W>, W: Lane, A: Element, B: Element, C: Element> Row<W>
    for Applied<'_, F, W, A, B, C>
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
    let mut splats = Splats::UNINIT;
    grid.for_each_row(
        ptrs,
        // SAFETY: the row is one of the grid's, and only the scalar tier is given strided ones.
        #[inline(always)]
        |ptrs| unsafe {
            let values = Applied::<F, W, A, B, C>::new(simd, ptrs, columns.strides, &mut splats);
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
