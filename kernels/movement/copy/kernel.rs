//! Choosing the kernel for one shape of copy.

use crate::kernels::DType;
use crate::kernels::loops::{
    Arena, Axis, Entry, Grid, Kept, KernelCall, KernelLoop, Machine, Nest, Prepared, TINY,
    lengthen_rows, tier_for,
};
use crate::kernels::movement::chunks::Chunks;
use crate::kernels::movement::entries;
use crate::kernels::movement::shuffle::Shuffle;
use crate::kernels::movement::transpose::vector::last_rows;
use crate::kernels::movement::transpose::{Tile, crowds};
use crate::kernels::simd::{Ptr, SECTION, WIDEST};

/// The bytes from which a chunk is best copied on its own.
const LONG_CHUNK: usize = 4 * SECTION;

/// The kernel that copies chunks of this length.
#[inline]
pub fn chunk_kernel(machine: Machine<'_>, chunk: usize) -> Entry<2, Grid<2>> {
    entries::copy_chunks(machine.tier, chunk > super::vector::SHORT_CHUNK_BYTES)
}

impl KernelCall<2> {
    /// Copies chunks of any size.
    #[inline]
    fn chunks(machine: Machine<'_>, nest: &mut Nest<2>, chunk: usize) -> Self {
        if chunk < LONG_CHUNK {
            lengthen_rows(nest);
        }
        Self::new(machine, nest, chunk_kernel(machine, chunk), chunk)
    }
}

impl KernelLoop<2> {
    #[inline]
    pub fn chunks(machine: Machine<'_>, mut nest: Nest<2>, chunk: usize) -> Self {
        Self { call: KernelCall::chunks(machine, &mut nest, chunk), outer: nest }
    }

    /// Any copy of a block, by a kernel that needs no table. The nest must follow its output.
    pub fn block(machine: Machine<'_>, nest: Nest<2>, dtypes: [DType; 2]) -> Self {
        let size = dtypes[0].size();
        if dtypes[0] != dtypes[1] || nest.innermost().strides == [size as isize, 0] {
            Self::convert(machine, nest, dtypes)
        } else {
            Self::bytes(machine, nest, size)
        }
    }

    /// As [`Self::block`], for elements of any size that stay as they are.
    pub fn bytes(machine: Machine<'_>, mut nest: Nest<2>, size: usize) -> Self {
        match Chunks::take_chunk(&mut nest, size) {
            chunk if chunk > size => Self::chunks(machine, nest, chunk),
            _ => Self::transpose(machine, &nest, size)
                .or_else(|| Self::transpose_short(machine, &nest, size))
                .unwrap_or_else(|| Self::chunks(machine, nest, size)),
        }
    }

    /// Transposes elements of `size` bytes, if the two sides are contiguous along different loops, and
    /// both of those are long enough.
    fn transpose(machine: Machine<'_>, nest: &Nest<2>, size: usize) -> Option<Self> {
        let is_row =
            |axis: &Axis<2>| axis.strides[1] == size as isize && axis.len * size >= SECTION;
        let (columns, rows) = (nest.innermost(), nest.axes.iter().position(is_row)?);
        (columns.strides[0] == size as isize && rows + 1 < nest.axes.len()).then_some(())?;
        let is_crowded =
            crowds(columns.strides[1], size) || crowds(nest.axes[rows].strides[0], size);
        let tile =
            Tile::for_rows(machine.tier, size, [columns.len, nest.axes[rows].len], is_crowded)?;
        let (mut outer, last) = (nest.clone(), nest.axes.len() - 1);
        outer.axes[rows..last].rotate_left(1);
        Some(Self { call: KernelCall::new(machine, &mut outer, tile.for_grid(), 0), outer })
    }

    /// As [`Self::transpose`], for many rows that are too short for a tile and lie end to end.
    fn transpose_short(machine: Machine<'_>, nest: &Nest<2>, size: usize) -> Option<Self> {
        let along =
            |side: usize| nest.axes.iter().position(|axis| axis.strides[side] == size as isize);
        let places = [along(0)?, along(1)?];
        let short = usize::from(nest.axes[places[1]].len * size < SECTION);
        let (rows, columns) = (nest.axes[places[short]], nest.axes[places[1 - short]]);
        (rows.len * size < SECTION && columns.strides[short] == rows.reach(short)).then_some(())?;
        let tier =
            machine.tier.fitting(columns.len.saturating_sub(last_rows(rows.len * size)) * size);
        let entry = entries::find_transpose_short(tier, (size, short == 1))?;
        let mut outer = nest.clone();
        outer.axes.remove(places[0].max(places[1]));
        outer.axes.remove(places[0].min(places[1]));
        outer.axes.extend_from_slice(&[rows, columns]);
        Some(Self { call: KernelCall::new(machine, &mut outer, entry, 0), outer })
    }

    /// Converts from `dtypes[1]` to `dtypes[0]`. If they are one dtype, it fills rows.
    pub(super) fn convert(machine: Machine<'_>, mut nest: Nest<2>, [to, from]: [DType; 2]) -> Self {
        let step = if to == from { 0 } else { from.size() as isize };
        let suit = nest.innermost().strides == [to.size() as isize, step];
        let tier = tier_for(machine.tier, &mut nest, suit, to.size().max(from.size()));
        let entry = if to == from {
            entries::fill(tier, to.size())
        } else {
            entries::convert(tier, (from, to))
        };
        Self { call: KernelCall::new(machine, &mut nest, entry, 0), outer: nest }
    }
}

impl Chunks {
    /// All of a copy of long rows or few elements, if one call does it. It then uses up the nest.
    #[inline]
    pub fn in_one_call(
        machine: Machine<'_>,
        nest: &mut Nest<2>,
        size: usize,
    ) -> Option<KernelCall<2>> {
        let inner = nest.innermost();
        let has_long_rows = inner.strides == [size as isize; 2] && inner.len * size >= LONG_CHUNK;
        (KernelCall::covers(nest) && (has_long_rows || nest.elements() <= TINY / 2)).then(|| {
            let chunk = Self::take_chunk(nest, size);
            KernelCall::chunks(machine, nest, chunk)
        })
    }

    /// The type whose rows are filled with one value each, if that is what the copy does.
    #[inline]
    fn fill_type(&self) -> Option<DType> {
        let inner = self.nest.innermost();
        let fills =
            inner.strides == [self.chunk as isize, 0] && inner.len * self.chunk >= 2 * SECTION;
        [DType::U8, DType::U16, DType::U32, DType::U64]
            .into_iter()
            .find(|dtype| fills && dtype.size() == self.chunk)
    }

    /// Whether plain loops are the best there is: each step moves a lot, or there are few.
    #[inline]
    pub fn is_simple(&self) -> bool {
        self.chunk >= LONG_CHUNK || self.nest.elements() <= TINY / 2 || self.fill_type().is_some()
    }

    /// Whether chunks of a few bytes are transposed, in rows that hold a tile, and can be shuffled.
    pub fn transposes_pixels(&self, machine: Machine<'_>) -> bool {
        let has_rows = |side: usize| {
            self.nest
                .axes
                .iter()
                .any(|axis| axis.strides[side] == self.chunk as isize && axis.len >= WIDEST)
        };
        matches!(self.chunk, 3 | 5 | 6)
            && has_rows(0)
            && has_rows(1)
            && Shuffle::pays_for_rows_of(machine, self.chunk * WIDEST)
    }

    #[inline]
    pub fn calls(self, machine: Machine<'_>) -> KernelLoop<2> {
        match self.fill_type() {
            Some(dtype) => KernelLoop::convert(machine, self.nest, [dtype; 2]),
            None => KernelLoop::chunks(machine, self.nest, self.chunk),
        }
    }
}

/// One pass over a block, by the best kernel that applies.
#[derive(Clone, Copy)]
pub enum CopyKernel {
    KernelCall(KernelCall<2>),
    Shuffle(Shuffle),
}

impl CopyKernel {
    pub fn new(
        machine: Machine<'_>,
        mut nest: Nest<2>,
        dtypes: [DType; 2],
        arena: &mut Arena,
    ) -> Kept<Self, 2> {
        nest.follow(0);
        let KernelLoop { call, outer } = if dtypes[0] == dtypes[1] {
            let chunks = Chunks::new(nest, dtypes[0].size());
            if chunks.is_simple() {
                chunks.calls(machine)
            } else if let Some(calls) = KernelLoop::transpose(machine, &chunks.nest, chunks.chunk) {
                calls
            } else if machine.builds_tables
                && let Some((outer, shuffle)) = Shuffle::for_copy(machine, &chunks, arena)
            {
                return arena.keep(Self::Shuffle(shuffle), &outer);
            } else {
                chunks.calls(machine)
            }
        } else {
            KernelLoop::convert(machine, nest, dtypes)
        };
        arena.keep(Self::KernelCall(call), &outer)
    }
}

impl Prepared<2> for CopyKernel {
    #[inline]
    unsafe fn run(&self, ptrs: [Ptr; 2]) {
        // SAFETY: the caller lends the kernel's loops, and keeps the arena alive.
        unsafe {
            match self {
                Self::KernelCall(call) => call.run(ptrs),
                Self::Shuffle(shuffle) => shuffle.run(|_| ptrs),
            }
        }
    }
}
