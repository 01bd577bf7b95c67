//! The vector loop that computes each output element from the inputs at the same place.

use core::marker::PhantomData;

use super::{Grid, Row, write_row};
use crate::kernels::simd::{
    Element, Lane, Ptr, Scalar, Simd, Vector, WIDEST, keep_rolled, opaque_count, prefetch_early,
};

/// The most inputs of a formula.
pub const MAX_ARITY: usize = 6;

/// The operands of a formula's loops: the result, and room for the inputs.
pub const SIDES: usize = 1 + MAX_ARITY;

/// A formula of `f32`s that leaves the last two sides free asks for their lines, unless they stand still. Arithmetic
/// and memory then work at the same time, where a program's kernels would make them take turns.
pub const AHEAD: [usize; 2] = [SIDES - 2, SIDES - 1];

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
        let actual = || $crate::kernels::loops::formula::broadcast_inputs(&$strides[1..=$formula::ARITY]);
        if const { $formula::ARITY == 1 } {
            $run::<$simd, $formula, $lane, $($generic,)* NO_INPUT> $arguments
        } else if const { $simd::BYTES < 32 || $lane::ID != <f32 as $crate::kernels::simd::Element>::ID || $formula::SCALARS == 0 } {
            $run::<$simd, $formula, $lane, $($generic,)* UNKNOWN> $arguments
        } else if actual() == (1 << $formula::ARITY) - (1 << ($formula::ARITY - $formula::SCALARS)) {
            $run::<$simd, $formula, $lane, $($generic,)* USUAL_INPUTS> $arguments
        } else {
            $run::<$simd, $formula, $lane, $($generic,)* UNKNOWN> $arguments
        }
    }};
}

pub(in crate::kernels) use by_broadcast;

/// A bit for each stride that is zero.
#[inline]
pub fn broadcast_inputs(strides: &[isize]) -> usize {
    strides.iter().rev().fold(0, |bits, &stride| bits << 1 | usize::from(stride == 0))
}

/// One input of a formula, along a row.
#[derive(Clone, Copy)]
struct Input<W> {
    first: Ptr,
    stride: isize,
    /// Its one value, if it is broadcast.
    scalar: W,
}

impl<W: Lane> Input<W> {
    /// # Safety
    /// If it `may_broadcast`, a `T` must be readable at `first`.
    #[inline(always)]
    unsafe fn read_scalar<T: Element>(&mut self, may_broadcast: bool) {
        // Converting a half float on its own takes longer than a short row does.
        if may_broadcast && (T::ID == W::ID || self.stride == 0) {
            // SAFETY: that is the one element.
            self.scalar = unsafe { Vector::load_as::<T>(Scalar, self.first) }.lane(0);
        }
    }

    /// `is_broadcast` is `None` if only the stride tells.
    ///
    /// # Safety
    /// The row must have a vector of `T`s from `index` on, and be contiguous or broadcast if that has several lanes.
    #[cfg_attr(optimised, inline(always))]
    unsafe fn at<S: Simd, T: Element>(
        self,
        simd: S,
        index: usize,
        is_broadcast: Option<bool>,
    ) -> Vector<S, W> {
        let from = if const { S::BYTES == 0 } {
            self.first.step(index, self.stride)
        } else if match is_broadcast {
            Some(is_broadcast) => is_broadcast,
            // The compiler would make a loop for each answer.
            None => opaque_count(self.stride as usize) == 0,
        } {
            if is_broadcast.is_none() {
                // The other way would first fill its registers with the scalar.
                keep_rolled();
            }
            return Vector::splat(simd, self.scalar);
        } else {
            self.first.element::<T>(index)
        };
        // SAFETY: the caller lends these elements.
        unsafe { Vector::load_as::<T>(simd, from) }
    }
}

/// A formula's values along a row. Its first inputs are `A`s and `B`s, and the rest `C`s.
pub struct Applied<F, W, A, B, C, const KNOWN: Broadcast> {
    inputs: [Input<W>; MAX_ARITY],
    ahead: [(Ptr, isize); 2],
    types: PhantomData<(F, A, B, C)>,
}

/// Repeats a statement for each input that `F` has, with its number and its type.
macro_rules! each_input {
    (|$input:ident, $element:ident| $statement:expr) => {
        each_input!($input, $element, $statement, 0 A, 1 B, 2 C, 3 C, 4 C, 5 C)
    };
    ($input:ident, $element:ident, $statement:expr, $($number:literal $own:ident),+) => {$(
        if const { $number < F::ARITY } {
            macro_rules! $element { () => { $own }; }
            let $input: usize = $number;
            $statement;
        }
    )+};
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
    pub unsafe fn new<S: Simd, const N: usize>(ptrs: &[Ptr; N], strides: &[isize; N]) -> Self {
        let mut inputs = [Input { first: Ptr::NULL, stride: 0, scalar: W::zero() }; MAX_ARITY];
        each_input!(|input, Own| {
            (inputs[input].first, inputs[input].stride) =
                (ptrs[(1 + input) % N], strides[(1 + input) % N]);
            if const { S::BYTES > 0 && KNOWN != NO_INPUT } {
                // SAFETY: the formula has the input.
                unsafe {
                    inputs[input]
                        .read_scalar::<Own!()>(!matches!(Self::IS_BROADCAST[input], Some(false)))
                };
            }
        });
        let mut ahead = [(Ptr::NULL, 0); 2];
        if const { N == SIDES && F::ARITY < AHEAD[0] && W::ID == <f32 as Element>::ID } {
            ahead = [
                (ptrs[AHEAD[0] % N], strides[AHEAD[0] % N]),
                (ptrs[AHEAD[1] % N], strides[AHEAD[1] % N]),
            ];
        }
        Self { inputs, ahead, types: PhantomData }
    }

    const IS_BROADCAST: [Option<bool>; MAX_ARITY] = {
        let (mut known, mut input) = ([None; MAX_ARITY], 0);
        while input < MAX_ARITY && KNOWN != UNKNOWN {
            known[input] = Some(KNOWN == USUAL_INPUTS && input + F::SCALARS >= F::ARITY);
            input += 1;
        }
        known
    };
}

impl<F: Formula<W>, W: Lane, A: Element, B: Element, C: Element, const KNOWN: Broadcast> Row<W>
    for Applied<F, W, A, B, C, KNOWN>
{
    #[cfg_attr(optimised, inline(always))]
    unsafe fn at<S: Simd>(&self, simd: S, index: usize) -> Vector<S, W> {
        let mut values = [Vector::splat(simd, W::zero()); MAX_ARITY];
        // SAFETY: the caller lends these elements of every input.
        each_input!(|input, Own| values[input] =
            unsafe { self.inputs[input].at::<S, Own!()>(simd, index, Self::IS_BROADCAST[input]) });
        F::apply(values)
    }

    #[inline(always)]
    fn asks_ahead(&self) -> bool {
        self.ahead[0].1 != 0
    }

    #[inline(always)]
    fn ask_ahead(&self, index: usize, bytes: usize) {
        let [first, second] = self.ahead;
        if const { F::ARITY < AHEAD[0] && W::ID == <f32 as Element>::ID } {
            prefetch_lanes::<W>(first, index, bytes);
            if second.1 != 0 {
                prefetch_lanes::<W>(second, index, bytes);
            }
        }
    }
}

/// Asks for a row's elements from `index` on, as many as there are `W`s in `bytes`.
#[inline(always)]
fn prefetch_lanes<W: Lane>((first, stride): (Ptr, isize), index: usize, bytes: usize) {
    let (mut address, mut lines) = (first.step(index, stride), bytes / WIDEST);
    while lines > 0 {
        prefetch_early(address);
        (address, lines) = (address.step(WIDEST / W::SIZE, stride).opaque(), lines - 1);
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
    let Grid { axes: [.., ref columns], stores, .. } = *grid;
    grid.for_each_row(
        ptrs,
        // SAFETY: the row is one of the grid's, and only the scalar tier is given strided ones.
        #[inline(always)]
        |ptrs| unsafe {
            let values = Applied::<F, W, A, B, C, KNOWN>::new::<S, N>(&ptrs, &columns.strides);
            if const { S::BYTES > 0 } {
                return write_row::<S, W, O, _>(simd, ptrs[0], columns.len, stores, &values);
            }
            for column in 0..columns.len {
                values.at(simd, column).store_as::<O>(ptrs[0].step(column, columns.strides[0]));
                keep_rolled();
            }
        },
    );
}
