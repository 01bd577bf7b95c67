//! A strided copy, prepared for one shape.

use crate::kernels::elementwise::{Stroke, Sweep, TINY};
use crate::kernels::shuffle::Shuffle;
use crate::kernels::simd::{SECTION, Ty, WIDEST};
use crate::kernels::{Arena, Kept, Machine, Nest, Prepared, Ptr};

/// The bytes from which a cell is best copied on its own.
const LONG_CELL: usize = 4 * SECTION;

/// A copy's loops, less an innermost one that is contiguous on both sides.
#[derive(Clone, Debug)]
pub struct Cells {
    pub nest: Nest<2>,
    /// The bytes that each step copies.
    pub cell: usize,
}

impl Cells {
    /// `nest` must follow its output.
    #[inline]
    pub fn new(mut nest: Nest<2>, size: usize) -> Self {
        Self { cell: Self::take_cell(&mut nest, size), nest }
    }

    #[inline]
    fn take_cell(nest: &mut Nest<2>, size: usize) -> usize {
        if nest.innermost().strides == [size as isize; 2] { size * nest.pop().len } else { size }
    }

    /// All of a copy of long rows or few elements, if one stroke does it. It then uses up the nest.
    #[inline]
    pub fn in_one_stroke(
        machine: Machine<'_>,
        nest: &mut Nest<2>,
        size: usize,
    ) -> Option<Stroke<2>> {
        let inner = nest.innermost();
        let has_long_rows = inner.strides == [size as isize; 2] && inner.len * size >= LONG_CELL;
        (Stroke::covers(nest) && (has_long_rows || nest.elements() <= TINY / 2)).then(|| {
            let cell = Self::take_cell(nest, size);
            Stroke::cells(machine, nest, cell)
        })
    }

    /// The type whose rows are filled with one value each, if that is what the copy does.
    #[inline]
    fn fill_type(&self) -> Option<Ty> {
        let inner = self.nest.innermost();
        let fills =
            inner.strides == [self.cell as isize, 0] && inner.len * self.cell >= 2 * SECTION;
        [Ty::U8, Ty::U16, Ty::U32, Ty::U64].into_iter().find(|ty| fills && ty.size() == self.cell)
    }

    /// Whether plain loops are the best there is: each step moves a lot, or there are few.
    #[inline]
    pub fn is_simple(&self) -> bool {
        self.cell >= LONG_CELL || self.nest.elements() <= TINY / 2 || self.fill_type().is_some()
    }

    /// Whether cells of a few bytes are transposed, in rows that hold a tile, and can be shuffled.
    pub fn transposes_pixels(&self, machine: Machine<'_>) -> bool {
        let has_rows = |side: usize| {
            self.nest
                .axes
                .iter()
                .any(|axis| axis.strides[side] == self.cell as isize && axis.len >= WIDEST)
        };
        matches!(self.cell, 3 | 5 | 6)
            && has_rows(0)
            && has_rows(1)
            && Shuffle::pays_for_rows_of(machine, self.cell * WIDEST)
    }

    #[inline]
    pub fn sweep(self, machine: Machine<'_>) -> Sweep<2> {
        match self.fill_type() {
            Some(ty) => Sweep::convert(machine, self.nest, [ty; 2]),
            None => Sweep::cells(machine, self.nest, self.cell),
        }
    }
}

/// One pass over a block, by the best kernel that applies.
#[derive(Clone, Copy)]
pub enum Mover {
    Stroke(Stroke<2>),
    Shuffle(Shuffle),
}

impl Mover {
    pub fn new(
        machine: Machine<'_>,
        mut nest: Nest<2>,
        types: [Ty; 2],
        arena: &mut Arena,
    ) -> Kept<Self, 2> {
        nest.follow(0);
        let Sweep { stroke, outer } = if types[0] == types[1] {
            let cells = Cells::new(nest, types[0].size());
            if cells.is_simple() {
                cells.sweep(machine)
            } else if let Some(sweep) = Sweep::transpose(machine, &cells.nest, cells.cell) {
                sweep
            } else if machine.builds_tables
                && let Some((outer, shuffle)) = Shuffle::for_copy(machine, &cells, arena)
            {
                return arena.keep(Self::Shuffle(shuffle), &outer);
            } else {
                cells.sweep(machine)
            }
        } else {
            Sweep::convert(machine, nest, types)
        };
        arena.keep(Self::Stroke(stroke), &outer)
    }
}

impl Prepared<2> for Mover {
    #[inline]
    unsafe fn run(&self, ptrs: [Ptr; 2]) {
        // SAFETY: the caller lends the kernel's loops, and keeps the arena alive.
        unsafe {
            match self {
                Self::Stroke(stroke) => stroke.run(ptrs),
                Self::Shuffle(shuffle) => shuffle.run(|_| ptrs),
            }
        }
    }
}
