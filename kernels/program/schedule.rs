//! A program with its blocks chosen and its buffers laid out.

use core::ops::{Range, RangeInclusive};

use super::fold::{CHAIN, LONGEST_ACROSS, LONGEST_ALONG, TERMS_PER_STEP};
use super::instructions::{MAX_INSTRUCTIONS, OPERANDS, Opcode, Program};
use super::layout::{Layout, Order, ROWS, SPREAD_ELEMENTS};
use super::places::{Home, Phases, Places, find_homes, find_phases, in_pass, trace_readers};
use crate::kernels::loops::{
    Demand, Nest, PerAxis, RowLayout, SIDES, even_part, rows_side_by_side,
};
use crate::kernels::movement::BlockCopy;
use crate::kernels::simd::WIDEST;

/// The most that the buffers take, which leaves room in L1 for the tensors' own blocks.
const BUFFER_BYTES: usize = 24 << 10;

/// Each kernel's start costs as much as a hundred elements do, so even a block that is only mapped is long.
const MAPPED_BLOCK_BYTES: usize = 8 << 10;

/// A block that is folded starts several small kernels for its rows, and so is as large as L1 allows.
const FOLDED_BLOCK_BYTES: usize = 16 << 10;

/// The most elements in a block, which it has if it needs no buffer: a larger job's, while threads have enough to share.
const MOST_ELEMENTS: RangeInclusive<usize> = 16 << 10..=64 << 10;
const LEAST_BLOCKS: usize = 8;

/// The most rows in a block, and the fewest that keep the lanes full if they run across them.
const MOST_ROWS: usize = 1024;
const LEAST_ROWS_ACROSS: usize = 64;

/// With more, a block's loops would take much of the arena.
const MOST_BLOCK_AXES: usize = 5;

/// An operand is small if the loops have so many times its elements.
const SMALL_SHARE: usize = 8;

/// The most children of a node in the tree of blocks.
pub const CHILDREN: usize = 8;

/// Made in place, since it is large: add the axes, bind the operands, write the program, and [`Self::finish`].
#[derive(Clone, Debug)]
pub struct Schedule {
    pub program: Program,
    pub(super) layout: Layout,
    pub(super) places: Places,
    pub(super) extents: PerAxis<usize>,
    /// A bit for each axis whose blocks one thread takes in turn: the folded ones, or else one that is cut unevenly.
    pub(super) serial: u64,
    /// How many blocks that makes, and how many are added one after another at a leaf of the tree.
    pub(super) blocks: usize,
    pub(super) chain: usize,
    pub(super) passes: usize,
    /// Those in which any instruction runs.
    pub(super) phases: Phases,
    /// A bit for each fold that runs.
    pub(super) running_folds: u64,
    /// How many times a row's totals are there in a block's, and how many that makes for each fold.
    pub(super) spread: usize,
    pub(super) total_count: usize,
    /// The bytes of the totals, which come first among the buffers, once for each level of the tree.
    pub(super) total_bytes: usize,
    /// The buffer of a copy that takes two steps.
    pub(super) temporary: Range<usize>,
    pub(super) demand: Demand,
}

impl Schedule {
    /// A program with no instruction, and no axis.
    #[inline(always)]
    pub fn new() -> Self {
        Self {
            program: Program::default(),
            layout: Layout::new(Nest::new()),
            places: Places::new(),
            extents: PerAxis::new(),
            serial: 0,
            blocks: 1,
            chain: CHAIN,
            passes: 1,
            phases: 0,
            running_folds: 0,
            spread: 1,
            total_count: 1,
            total_bytes: 0,
            temporary: 0..0,
            demand: Demand::default(),
        }
    }

    /// Adds an innermost axis, along which no operand moves yet. It must not be empty.
    pub fn push_axis(&mut self, len: usize, is_folded: bool) {
        let mut strides = [0; OPERANDS];
        strides[ROWS] = (!is_folded).into();
        self.layout.nest.axes.push(crate::kernels::loops::Axis { len, strides });
    }

    /// Gives an operand its stride on each axis, in bytes.
    pub fn bind(&mut self, operand: usize, stride: impl Fn(usize) -> isize) {
        assert!(operand < ROWS, "a program has too many tensors");
        self.layout
            .nest
            .axes
            .iter_mut()
            .enumerate()
            .for_each(|(index, axis)| axis.strides[operand] = stride(index));
    }

    /// An operand's stride on each axis, until it is finished.
    pub fn strides(&self, operand: usize) -> impl Iterator<Item = isize> {
        self.layout.nest.axes.iter().map(move |axis| axis.strides[operand])
    }

    /// The coalesced loops, once it is finished.
    pub fn lens(&self) -> impl Iterator<Item = usize> + Clone {
        self.layout.nest.axes.iter().map(|axis| axis.len)
    }

    /// Chooses the blocks, which follow the memory of the `leader` among the operands. Whether a run `may_stream` has no
    /// part in those of a program that folds.
    pub fn finish(&mut self, leader: usize, may_stream: bool) {
        let instructions = &self.program.instructions[..];
        assert!(instructions.len() <= MAX_INSTRUCTIONS, "a program is too long");
        trace_readers(instructions, &mut self.places);
        let (mut sizes, mut widest) = ([0; OPERANDS], 1);
        for (index, (instruction, place)) in instructions.iter().zip(&self.places).enumerate() {
            match instruction.opcode {
                Opcode::Store(operand) => sizes[operand] = instruction.dtype.size(),
                _ if place.readers == 0 => continue,
                Opcode::Load(operand) | Opcode::Positions(operand) => {
                    sizes[operand] = instruction.dtype.size()
                }
                Opcode::Constant(_)
                | Opcode::Convert
                | Opcode::First
                | Opcode::Map(_)
                | Opcode::Fold(_) => {}
            }
            self.running_folds |= u64::from(instruction.ends_pass()) << index;
            if !instruction.is_per_row {
                self.passes = self.passes.max(1 + usize::from(instruction.pass));
                widest =
                    widest.max(if instruction.ends_pass() { 1 } else { instruction.dtype.size() });
            }
        }
        for unused in (0..ROWS).filter(|&operand| sizes[operand] == 0 && operand != leader) {
            self.layout.nest.axes.iter_mut().for_each(|axis| axis.strides[unused] = 0);
        }
        self.layout.arrange(leader, widest, self.passes);
        let folds = self.running_folds != 0;
        let shared = find_homes(instructions, &self.layout, may_stream && !folds, &mut self.places);
        find_phases(instructions, &mut self.places);
        self.phases = self.places.iter().fold(0, |phases, place| phases | place.phases);
        let kernels = self.places.iter().filter(|place| place.phases != 0).count();
        let each =
            Demand::of_kernel(SIDES, MOST_BLOCK_AXES).max(BlockCopy::demand(MOST_BLOCK_AXES));
        self.demand.kernels = 2 * kernels * each;
        let has_buffers = shared > 0 || self.places.iter().any(|place| place.home == Home::Cached);
        // A small operand stays in the cache, in whatever order it is read.
        let elements = Layout::volume(u64::MAX, self.lens());
        for (operand, size) in sizes.iter_mut().enumerate() {
            if *size == 0
                || Layout::volume(self.layout.axes_of(operand), self.lens())
                    <= elements / SMALL_SHARE
            {
                *size = usize::MAX;
            }
        }
        let mut most =
            (elements / LEAST_BLOCKS).clamp(*MOST_ELEMENTS.start(), *MOST_ELEMENTS.end());
        loop {
            self.extents = match folds {
                true => {
                    self.folding_extents(most, most.min(FOLDED_BLOCK_BYTES / widest), has_buffers)
                }
                false => self.layout.nest.block_extents(
                    sizes,
                    most.min(MAPPED_BLOCK_BYTES / self.widest_kept().max(widest / 4)),
                ),
            };
            self.extents
                .iter_mut()
                .rev()
                .filter(|extent| **extent > 1)
                .skip(MOST_BLOCK_AXES)
                .for_each(|extent| *extent = 1);
            self.count_blocks(folds);
            self.lay_out_buffers(shared);
            if self.demand.buffers <= BUFFER_BYTES.min(Demand::MOST - self.demand.kernels) {
                return;
            }
            most = Layout::volume(u64::MAX, self.extents.iter().copied()).min(most) / 2;
        }
    }

    /// The size of the widest value that must stay in L1. A tensor that is passed once need not.
    fn widest_kept(&self) -> usize {
        let values = self.program.instructions.iter().zip(&self.places);
        let kept = values.filter(|(_, place)| match place.home {
            Home::Nowhere => false,
            Home::Operand(_) => place.readers > 1,
            Home::Shared(_) | Home::Own | Home::Cached | Home::Total => true,
        });
        kept.map(|(instruction, _)| instruction.dtype.size()).fold(1, usize::max)
    }

    /// Blocks of up to `most` elements, or the `usual` number unless that would cut rows that are read again.
    fn folding_extents(&self, most: usize, usual: usize, has_buffers: bool) -> PerAxis<usize> {
        let Layout { ref nest, order, folded, .. } = self.layout;
        let (row, rows) =
            (Layout::volume(folded, self.lens()), Layout::volume(!folded, self.lens()));
        let is_along = nest.innermost().strides[ROWS] == 0;
        let least_rows = rows.min(match (is_along, order) {
            (true, Order::Transposed) => WIDEST / 4,
            (true, _) => 1,
            (false, _) => LEAST_ROWS_ACROSS,
        });
        let mut room = if has_buffers { usual } else { most };
        let mut rooms = [
            MOST_ROWS.min(room / 8),
            if is_along { LONGEST_ALONG.min(room / least_rows) } else { self.longest_across() },
        ];
        if let Order::Spread(_) = order {
            (room, rooms[0]) = (
                SPREAD_ELEMENTS.min(most),
                Layout::volume(self.layout.inner & !folded, self.lens()),
            );
        } else if (self.passes > 1 || order == Order::Transposed)
            && row.saturating_mul(least_rows) <= most
        {
            rooms = [
                (usual / row).clamp(least_rows, MOST_ROWS),
                if is_along { LONGEST_ALONG } else { LONGEST_ACROSS },
            ];
            room = most;
        }
        let mut extents = PerAxis::from_elem(1, nest.axes.len());
        let mut is_first_folded = true;
        for (index, (axis, extent)) in nest.axes.iter().zip(&mut extents).enumerate().rev() {
            let kind = (folded >> index & 1) as usize;
            *extent = even_part(axis.len, room.min(rooms[kind]).max(1));
            room /= *extent;
            // A short row leaves some of a long one's chain unused.
            let spare_roundings = match order {
                Order::Memory if is_along => LONGEST_ALONG.saturating_sub(*extent) / TERMS_PER_STEP,
                _ => 0,
            };
            rooms[kind] = match *extent < axis.len {
                true => 1,
                // Each step along the other folded axes is added to the totals in turn.
                false if kind == 1 && is_first_folded => CHAIN + spare_roundings,
                false => rooms[kind] / axis.len,
            };
            is_first_folded &= kind == 0;
            if order == Order::Spread(index) {
                break;
            }
        }
        extents
    }

    /// The steps of the innermost folded axis that one column of a block may take.
    fn longest_across(&self) -> usize {
        let folded = self.layout.nest.axes.iter().rfind(|axis| axis.strides[ROWS] == 0);
        let strides = folded
            .filter(|_| self.layout.order == Order::Memory)
            .map_or([0; OPERANDS], |axis| axis.strides);
        let moving = strides.into_iter().filter(|&stride| stride != 0);
        moving
            .map(|stride| rows_side_by_side(stride.unsigned_abs()))
            .fold(LONGEST_ACROSS, usize::min)
    }

    fn count_blocks(&mut self, folds: bool) {
        let Layout { ref nest, folded, .. } = self.layout;
        let counts = || self.lens().zip(&self.extents).map(|(len, &extent)| len.div_ceil(extent));
        // If the two shapes of block took turns by the tensor, memory would be passed twice.
        let uneven = nest.ragged_axes(&self.extents).checked_ilog2().map_or(0, |axis| 1 << axis);
        let serial =
            if folds || Layout::volume(!uneven, counts()) < 4 * CHILDREN { folded } else { uneven };
        let outer = folded & !folded.checked_ilog2().map_or(0, |axis| 1 << axis);
        (self.serial, self.blocks, self.chain) = (
            serial,
            Layout::volume(serial, counts()),
            (CHAIN / Layout::volume(outer, self.extents.iter().copied())).max(1),
        );
    }

    pub(super) fn elements(&self, axes: u64) -> usize {
        Layout::volume(axes, self.extents.iter().copied())
    }

    fn lay_out_buffers(&mut self, shared: usize) {
        self.spread = self.elements(self.layout.order.spread_axes());
        self.total_count = self.elements(self.layout.axes_of(ROWS)) * self.spread;
        // Buffers start at different places in a page, so that their loads and stores do not alias.
        let pitch = |bytes: usize| {
            bytes.next_multiple_of(WIDEST) + if bytes >= 1 << 10 { 2 * WIDEST } else { 0 }
        };
        let (mut ends, mut shared_bytes, mut temporary) = ([0; 2], 0, 0);
        for (index, instruction) in self.program.instructions.iter().enumerate() {
            let place = self.places[index];
            let bytes = self.elements(place.axes) * instruction.dtype.size();
            let (end, bytes) = match place.home {
                Home::Total => (&mut ends[0], pitch(bytes * self.spread)),
                Home::Own | Home::Cached => (&mut ends[1], pitch(bytes)),
                Home::Shared(_) | Home::Operand(_) | Home::Nowhere => (&mut 0, pitch(bytes)),
            };
            self.places[index].offset = core::mem::replace(end, *end + bytes);
            if let Home::Shared(_) = place.home {
                shared_bytes = shared_bytes.max(bytes);
            }
            if let (Opcode::Convert, &[source]) = (instruction.opcode, instruction.inputs()) {
                let is_awkward = |home: Home, size| matches!(home, Home::Operand(operand) if self.layout.row_layout(operand, size) == RowLayout::Scattered);
                if is_awkward(place.home, instruction.dtype.size())
                    || is_awkward(self.places[source.index()].home, source.dtype.size())
                {
                    temporary = temporary.max(
                        self.elements(place.axes)
                            * source.dtype.size().min(instruction.dtype.size()),
                    );
                }
            }
        }
        let child = |&blocks: &usize| (blocks > self.chain).then(|| blocks.div_ceil(CHILDREN));
        let levels = core::iter::successors(Some(self.blocks), child).count();
        self.total_bytes = ends[0];
        let (own, first_shared) = (levels * ends[0], levels * ends[0] + ends[1]);
        for place in &mut self.places {
            match place.home {
                Home::Own | Home::Cached => place.offset += own,
                Home::Shared(buffer) => place.offset = first_shared + buffer * shared_bytes,
                Home::Total | Home::Operand(_) | Home::Nowhere => {}
            }
        }
        let end = first_shared + shared * shared_bytes;
        (self.temporary, self.demand.buffers) = (end..end + temporary, end + temporary);
    }

    /// Whether the operand that is `written` may lie where the one that is `read` does, with the same strides.
    pub fn may_overwrite(&self, read: usize, written: usize) -> bool {
        let running = || {
            let all = self.program.instructions.iter().zip(&self.places).enumerate();
            all.filter(|(_, (_, place))| place.phases != 0)
        };
        let mut writers = running().filter(|(_, (instruction, place))| {
            place.home == Home::Operand(written)
                || matches!(instruction.opcode, Opcode::Store(operand) if operand == written)
        });
        writers.all(|(writer, (_, written))| {
            running().all(|(reader, (instruction, place))| {
                let mut homes =
                    instruction.inputs().iter().map(|input| self.places[input.index()].home);
                let reads = homes.any(|home| home == Home::Operand(read))
                    || matches!(instruction.opcode, Opcode::Load(operand) if operand == read);
                let is_before = reader < writer
                    || (reader == writer && matches!(instruction.opcode, Opcode::Map(_)));
                !reads || (is_before && place.phases.ilog2() <= written.phases.trailing_zeros())
            })
        })
    }

    /// Whether some instruction runs on the blocks in this pass.
    pub(super) fn has_pass(&self, pass: usize) -> bool {
        self.phases & in_pass(pass) != 0
    }
}
