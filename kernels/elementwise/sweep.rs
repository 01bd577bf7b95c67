//! A nest bound to the kernel that runs its innermost loops.

use super::Op;
use super::inverse::LEAST_ROW;
use super::vector::Grid;
use crate::kernels::simd::{SECTION, Ty};
use crate::kernels::transpose::Tile;
use crate::kernels::{Arena, Axis, Entry, Isa, Kept, Machine, Nest, Prepared, Ptr, entries};

/// Below this many steps, a scalar loop costs more to enter than to run.
const SHORT_LOOP: usize = 8;

/// Up to three loops, and the kernel that runs them in one call.
#[derive(Clone, Copy, Debug)]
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
    fn new(
        machine: Machine<'_>,
        nest: &mut Nest<N>,
        entry: Entry<N, Grid<N>>,
        cell: usize,
    ) -> Self {
        let (columns, rows) = (nest.pop(), nest.pop());
        Self {
            grid: Grid { axes: [nest.pop(), rows, columns], cell, stores: machine.stores() },
            entry,
        }
    }

    pub fn loops(&self) -> Nest<N> {
        self.grid.axes.into_iter().collect()
    }
}

impl<const N: usize> Prepared<N> for Stroke<N> {
    #[inline]
    unsafe fn run(&self, ptrs: [Ptr; N]) {
        // SAFETY: the caller's contract, and each constructor chose a kernel that suits its grid.
        unsafe { (self.entry)(ptrs, &self.grid) }
    }
}

/// A stroke, and the loops outside it.
#[derive(Debug)]
pub struct Sweep<const N: usize> {
    pub stroke: Stroke<N>,
    pub outer: Nest<N>,
}

impl<const N: usize> Sweep<N> {
    #[inline]
    pub fn keep(&self, arena: &mut Arena) -> Kept<Stroke<N>, N> {
        arena.keep(self.stroke, &self.outer)
    }
}

impl<const N: usize> Prepared<N> for Sweep<N> {
    #[inline]
    unsafe fn run(&self, ptrs: [Ptr; N]) {
        // SAFETY: the caller's contract.
        self.outer.for_each(ptrs, |ptrs| unsafe { self.stroke.run(ptrs) });
    }
}

/// Puts the longest loop innermost if the one there is short. The nest should fit the cache.
#[inline]
pub fn lengthen_rows<const N: usize>(nest: &mut Nest<N>) {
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
        Self::new(machine, nest, entries::copy_cells(machine.isa, ()), cell)
    }
}

impl Sweep<2> {
    #[inline]
    pub fn cells(machine: Machine<'_>, mut nest: Nest<2>, cell: usize) -> Self {
        Self { stroke: Stroke::cells(machine, &mut nest, cell), outer: nest }
    }

    /// Any copy of a block, by a kernel that needs no table. The nest must follow its output.
    pub fn block(machine: Machine<'_>, mut nest: Nest<2>, types: [Ty; 2]) -> Self {
        let size = types[0].size();
        match nest.innermost().strides.map(|stride| stride / size as isize) {
            _ if types[0] != types[1] => Self::convert(machine, nest, types),
            [1, 0] if size <= 8 => Self::convert(machine, nest, types),
            [1, 1] => {
                let cell = size * nest.pop().len;
                Self::cells(machine, nest, cell)
            }
            _ => Self::transpose(machine, &nest, size)
                .unwrap_or_else(|| Self::cells(machine, nest, size)),
        }
    }

    /// Transposes elements of `size` bytes, if the two sides are contiguous along different loops, and
    /// both of those are long enough.
    pub fn transpose(machine: Machine<'_>, nest: &Nest<2>, size: usize) -> Option<Self> {
        let is_row =
            |axis: &Axis<2>| axis.strides[1] == size as isize && axis.len * size >= SECTION;
        let (columns, rows) = (nest.innermost(), nest.axes.iter().position(is_row)?);
        (columns.strides[0] == size as isize && rows + 1 < nest.axes.len()).then_some(())?;
        let tile = Tile::for_rows(machine.isa, size, [columns.len, nest.axes[rows].len])?;
        let (mut outer, last) = (nest.clone(), nest.axes.len() - 1);
        outer.axes[rows..last].rotate_left(1);
        Some(Self { stroke: Stroke::new(machine, &mut outer, tile.for_grid(), 0), outer })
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
        Self { stroke: Stroke::new(machine, &mut nest, entry, 0), outer: nest }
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
        if suit && b == 0 && op == Op::Div && nest.innermost().len >= LEAST_ROW {
            let isa = machine.isa.fitting(nest.innermost().len * ty.size());
            if let Some(entry) = entries::find_divide_by_inverse(isa, ty) {
                return Self::new(machine, nest, entry, 0);
            }
        }
        // No tier can divide 64-bit integers.
        let suit = suit && (op != Op::Div || ty.is_float() || size < 8);
        let isa = tier_for(machine.isa, nest, suit, if ty == Ty::F16 { Ty::F32 } else { ty });
        Self::new(machine, nest, entries::binary(isa, (op, ty)), 0)
    }
}

/// Applies `op` along one row, with no preparation to speak of.
///
/// # Safety
/// The row must be valid at `ptrs`, and contiguous in all of them.
#[inline(always)]
pub unsafe fn apply_row(isa: Isa, op: Op, ty: Ty, ptrs: [Ptr; 3], row: Axis<3>) {
    let entry = entries::binary(isa.fitting(row.len * ty.size()), (op, ty));
    // SAFETY: the caller lends the row, and the tier fits it.
    unsafe { entry(ptrs, &Grid::new([Axis::UNIT, Axis::UNIT, row])) }
}
