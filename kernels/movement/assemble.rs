//! Several copies that each handle a part of every row, run together so that memory is passed once.

use smallvec::SmallVec;

use super::chunks::Chunks;
use super::copy::vector::{self, Bordered, MOST_BORDERS};
use super::copy::{chunk_kernel, copy};
use super::entries;
use super::shuffle::{RowCopy, Shuffle};
use crate::kernels::DType;
use crate::kernels::loops::{Arena, Axis, Demand, Grid, LEAST_ALIGNED_BYTES, Machine, Nest};
use crate::kernels::simd::{Ptr, WIDEST, prefetch_bytes};

/// The most parts that are run together.
pub const MAX_PARTS: usize = 27;

/// Chunks shorter than this, on average, are worth a shuffle.
const SHORT_CHUNK_BYTES: usize = 24;

/// A part this long is as fast on its own.
pub const LONG_PART_BYTES: usize = 4 << 10;

/// The bytes of the rows that all parts finish before they go on, while those are in L1. Turns that ask
/// for the next one's lines are shorter, so that those come meanwhile.
const TURN_BYTES: usize = 16 << 10;
const FAR_TURN_BYTES: usize = 4 << 10;
const LEAST_ROWS_PER_TURN: usize = 8;
/// The hardware follows rows this long, and asking for a whole turn of them would stall it.
const LONG_ROW_BYTES: usize = 512;

/// The bytes of the repeated element that a fill's source points to.
pub const FILL_BYTES: usize = 256;

pub struct Part {
    pub ptrs: [Ptr; 2],
    /// The loops over the rows. Neighbouring parts run together if they have the same lengths here.
    pub rows: Nest<2>,
    /// The loops within a row.
    pub row: Nest<2>,
    /// Parts that name the same tensor have the same pointer and the same `rows` for it.
    pub tensors: [usize; 2],
    /// The [pattern](DType::pattern) of a fill, which the source repeats for [`FILL_BYTES`].
    pub fill: Option<u64>,
}

impl Part {
    fn chunks(&self, dtype: DType) -> Chunks {
        let mut row = self.row.clone();
        row.follow(0);
        // A short fill is one chunk, copied from the repeated element.
        if let Some(inner) = row
            .axes
            .last_mut()
            .filter(|inner| self.fill.is_some() && inner.len * dtype.size() <= FILL_BYTES)
        {
            inner.strides[1] =
                if inner.strides[0] == dtype.size() as isize { inner.strides[0] } else { 0 };
        }
        Chunks::new(row, dtype.size())
    }
}

/// A part's addresses, and its loops outside the planes.
type Place = ([Ptr; 2], [Axis<2>; 2]);

/// Gives the target and the source of the part with a given number.
type Addresses<'a> = &'a dyn Fn(usize) -> [Ptr; 2];

/// The parts that wait to be run together.
struct Batch {
    copies: SmallVec<[RowCopy; MAX_PARTS]>,
    places: SmallVec<[Place; MAX_PARTS]>,
}

/// May change the part.
pub type EachPart<'a> = &'a mut dyn FnMut(&mut Part);

/// Runs the parts that `list` gives. Fills have the target's type, and the other sources `dtypes[1]`.
///
/// # Safety
/// Each part must be a valid copy, and no target overlap another or a source. If the machine streams,
/// a fence must follow.
pub unsafe fn assemble(
    machine: Machine<'_>,
    dtypes: [DType; 2],
    list: &mut dyn FnMut(EachPart<'_>),
) {
    let mut batch = Batch { copies: SmallVec::new(), places: SmallVec::new() };
    // SAFETY: the caller lends each part, and they are apart, so their order does not matter.
    unsafe {
        list(&mut |part| {
            let is_long = part.row.elements() * dtypes[0].size() >= LONG_PART_BYTES;
            let is_alone = is_long || dtypes[0] != dtypes[1] || part.rows.elements() < 4;
            if is_alone || batch.add(machine, part, dtypes[0]).is_none() {
                part.rows.append(&part.row);
                let dtypes = if part.fill.is_some() { [dtypes[0]; 2] } else { dtypes };
                copy(machine, part.rows.clone(), dtypes, part.ptrs);
            }
        });
        batch.run(machine);
    }
}

impl Batch {
    /// Runs the parts that wait, if this one cannot join them. `None` if it has too many loops to wait.
    ///
    /// # Safety
    /// As [`assemble`].
    unsafe fn add(&mut self, machine: Machine<'_>, part: &Part, dtype: DType) -> Option<()> {
        let loops @ [first, second, planes, rows] = part.rows.padded()?;
        let copy = RowCopy::new(&part.chunks(dtype), [planes, rows])?;
        let differs = self.places.first().is_some_and(|(_, outer)| {
            outer.iter().chain(&self.copies[0].rows).zip(loops).any(|(a, b)| a.len != b.len)
        });
        if differs || self.copies.len() == MAX_PARTS {
            // SAFETY: the caller lends the earlier parts too.
            unsafe { self.run(machine) };
        }
        self.copies.push(RowCopy { tensors: part.tensors, fill: part.fill, ..copy });
        self.places.push((part.rows.start(part.ptrs), [first, second]));
        Some(())
    }

    /// # Safety
    /// As [`assemble`].
    unsafe fn run(&mut self, machine: Machine<'_>) {
        // SAFETY: the caller lends the parts.
        unsafe {
            match self.copies.len() {
                0 => {}
                1 => self.run_alone(machine, 0),
                _ if self.shuffle(machine) => {}
                _ if self.copy_bordered(machine).is_some() => {}
                _ => self.take_turns(machine),
            }
        }
        self.copies.clear();
        self.places.clear();
    }

    /// # Safety
    /// As [`assemble`].
    #[inline(never)]
    unsafe fn run_alone(&self, machine: Machine<'_>, part: usize) {
        let (RowCopy { origin, chunks, chunk, rows, .. }, (ptrs, outer)) =
            (self.copies[part], self.places[part]);
        let bytes = Axis { len: chunk, strides: [1; 2] };
        let nest =
            Nest { origin, ..outer.into_iter().chain(rows).chain(chunks).chain([bytes]).collect() };
        // SAFETY: these are the part's bytes.
        unsafe { copy(machine, nest, [DType::U8; 2], ptrs) }
    }

    /// Visits each step of the loops outside the planes, with the addresses that a part has there.
    fn for_each_step(&self, visit: &mut dyn FnMut(Addresses<'_>)) {
        let [first, second] = self.places[0].1.map(|axis| axis.len);
        for steps in (0..first).flat_map(|outer| (0..second).map(move |inner| [outer, inner])) {
            visit(&|part| {
                let (ptrs, [outer, inner]) = self.places[part];
                inner.step(outer.step(ptrs, steps[0]), steps[1])
            });
        }
    }

    /// Returns whether a shuffle suits the parts, and has run.
    ///
    /// # Safety
    /// As [`assemble`].
    unsafe fn shuffle(&self, machine: Machine<'_>) -> bool {
        let chunks: usize = self.copies.iter().map(RowCopy::count).sum();
        let (bytes, mut has_run) = (self.copies.iter().map(RowCopy::bytes).sum(), false);
        if bytes < SHORT_CHUNK_BYTES * chunks && Shuffle::pays_for_rows_of(machine, bytes) {
            Arena::with(machine, Demand::default(), &mut |arena| {
                let Some(shuffle) = Shuffle::new(machine, &self.copies, arena) else { return };
                // SAFETY: the caller lends the parts at each step.
                self.for_each_step(&mut |ptrs| unsafe { shuffle.run(ptrs) });
                has_run = true;
            });
        }
        has_run
    }

    /// Runs parts of one target, if all but one long chunk are a few short ones of one length and source.
    ///
    /// # Safety
    /// As [`assemble`].
    #[inline(never)]
    unsafe fn copy_bordered(&self, machine: Machine<'_>) -> Option<()> {
        let entry = entries::find_copy_bordered(machine.tier, ())?;
        let long = self.copies.iter().position(|copy| copy.chunk >= WIDEST && copy.count() == 1)?;
        let short = usize::from(long == 0);
        let (interior, first) = (&self.copies[long], &self.copies[short]);
        // Turns align the stores of long rows, and ask ahead for those that come from memory.
        let is_near = interior.chunk < LEAST_ALIGNED_BYTES && !machine.is_far();
        let are_words = first.chunk.is_multiple_of(4) && first.chunk <= vector::SHORT_CHUNK_BYTES;
        (is_near && are_words).then_some(())?;
        let mut borders = SmallVec::new();
        for (_, border) in self.copies.iter().enumerate().filter(|&(part, _)| part != long) {
            let fits = border.tensors == [interior.tensors[0], first.tensors[1]]
                && border.chunk == first.chunk
                && border.count() <= MOST_BORDERS - borders.len();
            fits.then_some(())?;
            border.for_each_chunk(|[to, from]| borders.push([to - interior.origin[0], from]));
        }
        let [planes, rows] = [0, 1].map(|axis| {
            let Axis { len, strides: [to, from] } = interior.rows[axis];
            Axis { len, strides: [to, from, first.rows[axis].strides[1]] }
        });
        let (chunk, stores) = (interior.chunk, machine.cached().stores());
        let rows = Bordered {
            grid: Grid { axes: [planes, rows, Axis::UNIT], chunk, stores },
            borders,
            border_bytes: first.chunk,
        };
        self.for_each_step(&mut |ptrs| {
            let [to, from] = Axis { len: 1, strides: interior.origin }.step(ptrs(long), 1);
            // SAFETY: parts that name one tensor have one pointer and one stride for it, so these are the parts' chunks.
            unsafe { entry([to, from, ptrs(short)[1]], &rows) };
        });
        Some(())
    }

    /// # Safety
    /// As [`assemble`].
    #[inline(never)]
    unsafe fn take_turns(&self, machine: Machine<'_>) {
        // Many chunks in a row are faster through a kernel that takes several at once.
        let takes_turns = |&part: &usize| {
            let RowCopy { chunks: [.., outer, inner], chunk, .. } = self.copies[part];
            outer.len == 1 && (inner.len <= 16 || chunk >= SHORT_CHUNK_BYTES)
        };
        let (all, stores) = (0..self.copies.len(), machine.cached().stores());
        // SAFETY: the caller lends the parts.
        all.clone()
            .filter(|part| !takes_turns(part))
            .for_each(|part| unsafe { self.run_alone(machine, part) });
        let bytes: usize = self.copies.iter().map(RowCopy::bytes).sum();
        let asks_ahead = machine.is_far() && bytes < LONG_ROW_BYTES;
        let turn_bytes = if asks_ahead { FAR_TURN_BYTES } else { TURN_BYTES };
        let rows = (turn_bytes / bytes).max(LEAST_ROWS_PER_TURN);
        // The longest goes first, and brings the lines in as a stream.
        let longest = all.clone().max_by_key(|&part| self.copies[part].bytes()).unwrap_or(0);
        let all = (longest..all.end).chain(0..longest);
        self.for_each_step(&mut |ptrs| {
            let (mut parts, mut last) = (SmallVec::<[Turn; MAX_PARTS]>::new(), [None; 2]);
            for part in all.clone().filter(takes_turns) {
                let RowCopy {
                    origin,
                    chunks: [.., chunks],
                    chunk,
                    rows: [planes, rows],
                    tensors,
                    fill,
                } = self.copies[part];
                // One part asks for a tensor's lines, if it has few but those of the rows.
                let prefetches = [0, 1].map(|side| {
                    let is_dense = rows.strides[side] <= 2 * bytes as isize
                        && planes.strides[side] <= 2 * rows.reach(side);
                    let is_tensor = side == 0 || fill.is_none();
                    asks_ahead
                        && is_dense
                        && is_tensor
                        && last[side].replace(tensors[side]) != Some(tensors[side])
                });
                let ptrs = Axis { len: 1, strides: origin }.step(ptrs(part), 1);
                parts.push(Turn {
                    ptrs,
                    grid: Grid { axes: [planes, chunks, rows], chunk, stores },
                    prefetches,
                });
            }
            // SAFETY: each grid is a part's, at this step.
            unsafe { copy_in_turns(machine, &parts, rows) };
        });
    }
}

/// A copy that has a part of every row.
#[derive(Clone, Copy)]
struct Turn {
    ptrs: [Ptr; 2],
    /// The loops over planes, its chunks and rows.
    grid: Grid<2>,
    /// For each operand, whether to ask for all the lines of the next turn's rows.
    prefetches: [bool; 2],
}

/// Each part copies about `count` rows before the next has its turn.
///
/// # Safety
/// The parts' chunks must be valid, with the two sides apart, and planes and rows have one length in all.
unsafe fn copy_in_turns(machine: Machine<'_>, parts: &[Turn], count: usize) {
    let Some([planes, _, rows]) = parts.first().map(|part| part.grid.axes) else { return };
    let planes_per_turn = (count / rows.len).max(1);
    for plane in (0..planes.len).step_by(planes_per_turn) {
        for row in (0..rows.len).step_by(count) {
            let lens = [planes_per_turn.min(planes.len - plane), count.min(rows.len - row)];
            for &Turn { ptrs, mut grid, prefetches } in parts {
                let [planes, _, rows] = &mut grid.axes;
                [planes.len, rows.len] = lens;
                let ptrs = rows.step(planes.step(ptrs, plane), row);
                for operand in (0..2).filter(|&operand| prefetches[operand]) {
                    let span = if lens[0] > 1 { *planes } else { *rows }.reach(operand);
                    prefetch_bytes(ptrs[operand].offset(span), span);
                }
                // SAFETY: the turn lies within the part, whose stores do not stream.
                unsafe { chunk_kernel(machine, grid.chunk)(ptrs, &grid) };
            }
        }
    }
}
