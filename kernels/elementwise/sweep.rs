//! A nest bound to the kernel that runs its innermost loops.

use super::vector::Grid;
use crate::kernels::simd::{Op, Ty};
use crate::kernels::{Axis, Entry, Isa, Machine, Nest, Ptr, entries};

/// Below this many steps, a scalar loop costs more to enter than to run.
const SHORT_LOOP: usize = 8;

/// From this length on, the platform's `memcpy` is at least as fast as a vector loop.
const LONG_CELL_BYTES: usize = 8 << 10;

/// Up to three loops, and the kernel that runs them in one call.
#[derive(Debug)]
pub struct Stroke<const N: usize> {
    grid: Grid<N>,
    entry: Entry<N, Grid<N>>,
}

impl<const N: usize> Stroke<N> {
    /// Whether one stroke would leave nothing of the nest.
    #[inline]
    pub fn covers(nest: &Nest<N>) -> bool {
        nest.axes.len() <= 3 && nest.origin.iter().all(|&origin| origin == 0)
    }

    /// Takes the innermost loops from the nest.
    #[inline(always)]
    fn new(nest: &mut Nest<N>, entry: Entry<N, Grid<N>>, cell: usize, stream: bool) -> Self {
        let (columns, rows) = (nest.pop(), nest.pop());
        Self { grid: Grid { axes: [nest.pop(), rows, columns], cell, stream }, entry }
    }

    pub fn loops(&self) -> Nest<N> {
        self.grid.axes.into_iter().collect()
    }

    /// # Safety
    /// The loops must be valid at `ptrs`. If the machine streamed, a fence must follow.
    #[inline]
    pub unsafe fn run(&self, ptrs: [Ptr; N]) {
        // SAFETY: the caller's contract, and each constructor chose a kernel that suits its grid.
        unsafe { (self.entry)(ptrs, &self.grid) }
    }
}

/// A stroke, and the loops outside it.
#[derive(Debug)]
pub struct Sweep<const N: usize> {
    stroke: Stroke<N>,
    outer: Nest<N>,
}

impl<const N: usize> Sweep<N> {
    /// # Safety
    /// As [`Stroke::run`], for the whole nest.
    #[inline]
    pub unsafe fn run(&self, ptrs: [Ptr; N]) {
        // SAFETY: the caller's contract.
        self.outer.for_each(ptrs, |ptrs| unsafe { self.stroke.run(ptrs) });
    }
}

/// Puts the longest loop innermost if the one there is short. The nest should fit the cache.
#[inline]
fn lengthen_rows<const N: usize>(nest: &mut Nest<N>) {
    if nest.innermost().len < SHORT_LOOP
        && let Some(longest) = (0..nest.axes.len()).max_by_key(|&axis| nest.axes[axis].len)
        && nest.axes[longest].len >= SHORT_LOOP
    {
        nest.axes[longest..].rotate_left(1);
    }
}

/// The tier for rows that vectors suit, or do not.
#[inline]
fn tier_for<const N: usize>(isa: Isa, nest: &mut Nest<N>, suit: bool, work: Ty) -> Isa {
    let isa = if suit { isa.fitting(nest.innermost().len * work.size()) } else { Isa::SCALAR };
    if isa == Isa::SCALAR {
        lengthen_rows(nest);
    }
    isa
}

impl Stroke<2> {
    /// Copies cells of any size.
    #[inline]
    pub fn cells(machine: Machine<'_>, nest: &mut Nest<2>, cell: usize) -> Self {
        if cell < 64 {
            lengthen_rows(nest);
        }
        // The scalar tier calls `memcpy`, which may write whole cache lines without reading them first.
        let isa =
            if cell >= LONG_CELL_BYTES && !machine.stream { Isa::SCALAR } else { machine.isa };
        Self::new(nest, entries::copy_cells(isa, ()), cell, machine.stream)
    }
}

impl Sweep<2> {
    #[inline]
    pub fn cells(machine: Machine<'_>, mut nest: Nest<2>, cell: usize) -> Self {
        Self { stroke: Stroke::cells(machine, &mut nest, cell), outer: nest }
    }

    /// Converts from `types[1]` to `types[0]`. If they are one type, it fills rows.
    pub fn convert(machine: Machine<'_>, mut nest: Nest<2>, [to, from]: [Ty; 2]) -> Self {
        let step = if to == from { 0 } else { from.size() as isize };
        let suit = nest.innermost().strides == [to.size() as isize, step];
        let wider = if to.size() > from.size() { to } else { from };
        let isa = tier_for(machine.isa, &mut nest, suit, wider);
        let entry = if to == from {
            entries::fill(isa, to.size())
        } else {
            entries::convert(isa, (from, to))
        };
        Self { stroke: Stroke::new(&mut nest, entry, 0, machine.stream), outer: nest }
    }
}

impl Sweep<3> {
    #[inline]
    pub fn binary(machine: Machine<'_>, mut nest: Nest<3>, op: Op, ty: Ty) -> Self {
        nest.merge();
        Self { stroke: Stroke::binary(machine, &mut nest, op, ty), outer: nest }
    }
}

impl Stroke<3> {
    #[inline]
    pub fn binary(machine: Machine<'_>, nest: &mut Nest<3>, op: Op, ty: Ty) -> Self {
        let (size, [out, a, b]) = (ty.size() as isize, nest.innermost().strides);
        let suit = out == size && [[size, size], [size, 0], [0, size]].contains(&[a, b]);
        let isa = tier_for(machine.isa, nest, suit, if ty == Ty::F16 { Ty::F32 } else { ty });
        Self::new(nest, entries::binary(isa, (op, ty)), 0, machine.stream)
    }
}

/// Applies `op` over two loops, with no preparation to speak of.
///
/// # Safety
/// The loops must be valid at `ptrs`. Along `columns` all operands must be contiguous, but for the
/// last, which may be broadcast.
#[inline(always)]
pub unsafe fn apply_rows(
    isa: Isa,
    op: Op,
    ty: Ty,
    ptrs: [Ptr; 3],
    rows: Axis<3>,
    columns: Axis<3>,
) {
    let isa = isa.fitting(columns.len * ty.size());
    let swap = isa == Isa::SCALAR && rows.len > columns.len;
    let axes = if swap { [Axis::UNIT, columns, rows] } else { [Axis::UNIT, rows, columns] };
    // SAFETY: the caller's contract, and the tier fits the rows.
    unsafe { entries::binary(isa, (op, ty))(ptrs, &Grid { axes, cell: 0, stream: false }) }
}
