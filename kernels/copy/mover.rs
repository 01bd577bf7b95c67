//! A strided copy, prepared for one shape.

use crate::kernels::elementwise::{Stroke, Sweep, TINY};
use crate::kernels::shuffle::Shuffle;
use crate::kernels::simd::{SECTION, Ty};
use crate::kernels::transpose::Tiles;
use crate::kernels::{Arena, Kept, Machine, Nest, Ptr};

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

    #[inline]
    pub fn sweep(self, machine: Machine<'_>) -> Sweep<2> {
        match self.fill_type() {
            Some(ty) => Sweep::convert(machine, self.nest, [ty; 2]),
            None => Sweep::cells(machine, self.nest, self.cell),
        }
    }
}

/// One pass over the data, by the best kernel that applies.
#[allow(clippy::large_enum_variant, reason = "a run must not allocate")]
pub enum Mover {
    Sweep(Sweep<2>),
    Tiles(Tiles),
    /// The loops outside the shuffled rows, and the shuffle.
    Shuffle(Nest<2>, Shuffle),
}

impl Mover {
    /// For a block.
    pub fn new(
        machine: Machine<'_>,
        mut nest: Nest<2>,
        types: [Ty; 2],
        arena: &mut Arena,
    ) -> Kept<Self> {
        nest.follow(0);
        if types[0] != types[1] {
            return arena.keep(Self::Sweep(Sweep::convert(machine, nest, types)));
        }
        let cells = Cells::new(nest, types[0].size());
        match Self::rearranging(machine, &cells, arena) {
            Some(mover) => arena.keep(mover),
            None => arena.keep(Self::Sweep(cells.sweep(machine))),
        }
    }

    /// A kernel that moves several short cells per instruction, if one applies.
    pub fn rearranging(machine: Machine<'_>, cells: &Cells, arena: &mut Arena) -> Option<Self> {
        if cells.is_simple() {
            return None;
        }
        match Tiles::new(machine, cells) {
            Some(tiles) if !tiles.has_short_rows() => Some(Self::Tiles(tiles)),
            tiles => match Shuffle::for_copy(machine, cells, arena) {
                Some((outer, shuffle)) => Some(Self::Shuffle(outer, shuffle)),
                None => tiles.map(Self::Tiles),
            },
        }
    }

    /// # Safety
    /// The nest must be valid at `ptrs`, with its two sides apart, and the arena be alive. If the
    /// machine streamed, a fence must follow.
    #[inline]
    pub unsafe fn run(&self, ptrs: [Ptr; 2]) {
        // SAFETY: the caller's contract.
        unsafe {
            match self {
                Self::Sweep(sweep) => sweep.run(ptrs),
                Self::Tiles(tiles) => tiles.run(ptrs),
                Self::Shuffle(outer, shuffle) => outer.for_each(ptrs, |ptrs| shuffle.run(|_| ptrs)),
            }
        }
    }
}
