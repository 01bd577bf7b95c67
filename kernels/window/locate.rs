//! Checking saved indices against their windows, and finding their elements in another numbering.

use core::cell::Cell;
use core::sync::atomic::{AtomicBool, Ordering};

use smallvec::SmallVec;

use super::Windows;
use super::entries;
use super::problem::Problem;
use super::program::{Block, dense_strides};
use super::region::{Region, elements};
use crate::kernels::loops::runs::{Line, Run, is_constant, output_loops};
use crate::kernels::loops::{Axis, Buffer, Grid, Machine, cache_bytes};
use crate::kernels::simd::{
    DetectedTier, Integer, Mask, Ptr, Simd, Vector, WIDEST, keep_rolled, opaque_count, prefetch,
};

/// A saved index that is neither -1 nor in its window.
#[derive(Clone, Debug)]
pub struct StrayIndex {
    pub index: i64,
    /// Where it is among the indices.
    pub place: SmallVec<[usize; 6]>,
}

/// One for each bit in the numbers of taps, of which a window has less than 2^64.
const MOST_JUMPS: usize = 64 + 4;

/// The jumps that stay in registers. A search has at least so many, of which the last may go nowhere.
const HELD_JUMPS: usize = 4;

/// What some taps along one axis count for, in the saved numbering and in the other.
type Jump = [i64; 2];

/// Which half of an index is the low one.
const LOW: usize = cfg!(target_endian = "big") as usize;

/// Windows that are alike. The operands are the indices, the results, and the numbers of each window's
/// first tap in both numberings.
pub struct Search {
    grid: Grid<4>,
    /// From the longest down. Taking each that fits leads from the first tap to any other, and nowhere else.
    jumps: SmallVec<[Jump; MOST_JUMPS]>,
    is_empty: bool,
    has_stray: Cell<bool>,
}

/// Notes any stray index. If it `TRANSLATES`, it writes each index in the other numbering, or -1. If not, it is faster, but takes -1
/// for a stray one, and the windows must have taps.
///
/// # Safety
/// The grid must be valid for the indices, and for the results if there are any. On a vector tier, their rows must be
/// contiguous and hold two vectors, though the results may stand still in so many. There, no element's number may reach 2^32.
#[inline(always)]
pub unsafe fn locate<S: Simd, const TRANSLATES: bool>(simd: S, ptrs: [Ptr; 4], search: &Search) {
    // SAFETY: the contracts are the same.
    unsafe {
        match const { S::BYTES } {
            0 => locate_in::<S, u64, TRANSLATES>(simd, ptrs, search),
            _ => locate_in::<S, u32, TRANSLATES>(simd, ptrs, search),
        }
    }
}

/// Lanes of `u32` take the two halves of the indices apart, which fills twice as many.
///
/// # Safety
/// As [`locate`].
#[inline(always)]
unsafe fn locate_in<S: Simd, L: Integer, const TRANSLATES: bool>(
    simd: S,
    ptrs: [Ptr; 4],
    search: &Search,
) {
    let (columns, lanes) = (search.grid.axes[2], S::lanes::<L>());
    let number = |value: isize| L::from_word(value as i128);
    // Each lane's distance from the first in both numberings, in the order that the halves have them.
    let offsets = [2, 3].map(
        #[inline(always)]
        |operand| {
            let step = columns.strides[operand] as i64;
            let first = Vector::lane_by_lane(
                simd,
                #[inline(always)]
                |lane| step.wrapping_mul(lane as i64),
            );
            let second = first + step.wrapping_mul(lanes as i64 / 2);
            if const { L::SIZE == 8 } {
                first.cast::<L>()
            } else {
                first.cast::<L>().unzip_sections(second.cast())[LOW]
            }
        },
    );
    let zero = Vector::splat(simd, L::zero());
    let (is_empty, mut strays) = (number(search.is_empty.into()), zero);
    let Some((long, &short)) = search.jumps.split_last_chunk::<HELD_JUMPS>() else { return };
    let vectors = Axis {
        len: columns.len / lanes,
        strides: columns.strides.map(|stride| stride.wrapping_mul(lanes as isize)),
    };
    search.grid.for_each_row(
        ptrs,
        #[inline(always)]
        |row| {
            // The whole vectors, and then one that overlaps the last of them.
            for last in 0..opaque_count(1 + usize::from(columns.len % lanes > 0)) {
                let [mut from, mut to, saved, other] =
                    columns.step(row, last * (columns.len - lanes));
                let [mut saved, mut other] =
                    [offsets[0] + number(saved.position()), offsets[1] + number(other.position())];
                for _ in 0..if last == 0 { vectors.len } else { 1 } {
                    // SAFETY: the caller lends these lanes of the indices.
                    let ([indices, high], is_none) = unsafe { load_indices::<S, L>(simd, from) };
                    prefetch(from.offset(32 * WIDEST as isize));
                    let (mut rest, mut found) = (indices - saved, other);
                    for &jump in long {
                        take_jump(&mut rest, &mut found, jump);
                        keep_rolled();
                    }
                    for jump in short {
                        take_jump(&mut rest, &mut found, jump);
                    }
                    if !TRANSLATES {
                        strays = strays | (rest | high);
                    } else {
                        strays = strays | (rest | high | is_empty).without(is_none);
                        // SAFETY: the caller lends these lanes of the results.
                        unsafe { store_indices(to, found, is_none) };
                    }
                    (from, to) = (from.offset(vectors.strides[0]), to.offset(vectors.strides[1]));
                    (saved, other) =
                        (saved + number(vectors.strides[2]), other + number(vectors.strides[3]));
                    keep_rolled();
                }
            }
        },
    );
    search.has_stray.set(!strays.equals(zero).all());
}

/// Each index's low lane and what lies above that, and whether it is -1.
///
/// # Safety
/// An `i64` for each lane must be readable.
#[inline(always)]
unsafe fn load_indices<S: Simd, L: Integer>(simd: S, from: Ptr) -> ([Vector<S, L>; 2], Mask<S, L>) {
    let (zero, none) = (Vector::splat(simd, L::zero()), Vector::splat(simd, L::max_value()));
    // SAFETY: one or two vectors are those indices.
    unsafe {
        let first = Vector::<S, L>::load(simd, from);
        if const { L::SIZE == 8 } {
            return ([first, zero], first.equals(none));
        }
        let halves = first.unzip_sections(Vector::load(simd, from.element::<L>(S::lanes::<L>())));
        ([halves[LOW], halves[1 - LOW]], (halves[0] & halves[1]).equals(none))
    }
}

/// # Safety
/// An `i64` for each lane must be writable.
#[inline(always)]
unsafe fn store_indices<S: Simd, L: Integer>(to: Ptr, indices: Vector<S, L>, is_none: Mask<S, L>) {
    let (low, high) = (indices | is_none.expand(), is_none.expand());
    // SAFETY: one or two vectors are those indices.
    unsafe {
        if const { L::SIZE == 8 } {
            return low.store(to);
        }
        let [first, second] =
            if LOW == 0 { low.zip_sections(high) } else { high.zip_sections(low) };
        first.store(to);
        second.store(to.element::<L>(S::lanes::<L>()));
    }
}

/// Takes a jump in the lanes that have that far to go. In the others, subtracting wraps around to a greater number.
#[inline(always)]
fn take_jump<S: Simd, L: Integer>(rest: &mut Vector<S, L>, found: &mut Vector<S, L>, jump: Jump) {
    let (before, [jump, other]) =
        (*rest, [L::from_word(jump[0].into()), L::from_word(jump[1].into())]);
    *rest = before.min(before - jump);
    *found = *found + Vector::splat(rest.simd, other).without(rest.equals(before));
}

/// Each axis's jumps cover half of its taps, and then half of the rest.
fn list_jumps(
    piece: &[Run],
    [saved, other]: [&[isize]; 2],
    jumps: &mut SmallVec<[Jump; MOST_JUMPS]>,
) {
    jumps.clear();
    let mut long = (0..piece.len()).filter(|&axis| piece[axis].taps > 1);
    // The pooled axes count in order, or in reverse order.
    let is_reversed = long
        .clone()
        .next()
        .zip(long.clone().next_back())
        .is_some_and(|(first, last)| saved[first] < saved[last]);
    while let Some(axis) = if is_reversed { long.next_back() } else { long.next() } {
        let (steps, mut rest) = (
            [saved, other].map(|strides| (strides[axis] * piece[axis].tap_step) as i64),
            piece[axis].taps - 1,
        );
        while rest > 0 {
            jumps.push(steps.map(|step| step * rest.div_ceil(2) as i64));
            rest /= 2;
        }
    }
    (jumps.len()..HELD_JUMPS).for_each(|_| jumps.push([0; 2]));
}

/// Visits each choice of one run of windows from every axis from `axis` on, where `piece` has plain ones.
fn for_each_piece(axes: &[Windows], piece: &mut [Run], axis: usize, visit: &mut dyn FnMut(&[Run])) {
    let Some(&plain) = piece.get(axis) else { return visit(piece) };
    axes[axis].runs(plain.first..plain.first + plain.len, &mut |run| {
        piece[axis] = run;
        for_each_piece(axes, piece, axis + 1, visit);
    });
    piece[axis] = plain;
}

/// Whether a region of the saved indices has a stray one. If `translation` has a buffer, a numbering
/// and the number of source 0, it fills the buffer with the region's indices in that numbering.
///
/// # Safety
/// The indices must be readable, and any buffer have room for the region.
pub unsafe fn search<const N: usize>(
    problem: &Problem<'_, N>,
    tier: DetectedTier,
    region: Region<N>,
    translation: Option<(Ptr, [isize; N], Ptr)>,
) -> bool {
    let (Some(indices), Some(numbering)) = (problem.indices, &problem.pooling.numbering) else {
        return false;
    };
    let saved = problem.numbering(numbering.is_column_major);
    let mut unwanted = Buffer::<{ 2 * WIDEST }>::UNINIT;
    let (buffer, other, zero) = translation.unwrap_or((unwanted.ptr(), [0; N], Ptr::NULL));
    let results = Block {
        strides: dense_strides(region.lens, 0, if translation.is_some() { 8 } else { 0 }),
        ..indices
    };
    let ptrs = [
        indices.first.at(&problem.bases),
        buffer.offset(results.distance(region.corner).wrapping_neg()),
        Ptr::NULL,
        zero,
    ];
    let (piece, strides) = (
        &mut region.ranges().map(Run::plain),
        [&indices.strides[..], &results.strides, &saved, &other],
    );
    let last = Block { strides: other, ..indices }
        .distance(problem.sources().map(|len| len.saturating_sub(1)));
    let is_narrow = elements(&numbering.shape).max(last as usize) < u32::MAX as usize;
    let tier = if is_narrow { tier } else { DetectedTier::SCALAR };
    // SAFETY: the piece is the region, and the results fill the caller's buffer, or else stand still in one of two vectors.
    unsafe { search_pieces(&problem.axes, piece, tier, (ptrs, strides), translation.is_some()) }
}

/// The operands are those of a [`Search`].
///
/// # Safety
/// The indices of the plain runs in `whole` must be readable, and their results writable: two vectors of them, if they stand still. Only
/// the scalar tier takes numbers from 2^32 up.
#[inline(never)]
unsafe fn search_pieces(
    axes: &[Windows],
    whole: &mut [Run],
    tier: DetectedTier,
    (ptrs, [indices, results, saved, other]): ([Ptr; 4], [&[isize]; 4]),
    translates: bool,
) -> bool {
    let mut search = Search {
        grid: Grid::new([Axis::UNIT; 3]),
        jumps: SmallVec::new(),
        is_empty: false,
        has_stray: Cell::new(false),
    };
    let mut has_stray = false;
    for_each_piece(axes, whole, 0, &mut |piece| {
        let (mut nest, outputs) = (
            output_loops(piece, [indices, saved, other]).select([0, 0, 1, 2]),
            output_loops(piece, [results]),
        );
        nest.origin[1] = outputs.origin[0];
        nest.axes
            .iter_mut()
            .zip(&outputs.axes)
            .for_each(|(axis, own)| axis.strides[1] = own.strides[0]);
        nest.merge();
        let Axis { len, strides: [from, to, ..] } = nest.innermost();
        list_jumps(piece, [saved, other], &mut search.jumps);
        let tier = tier.fitting(if from == 8 && to <= 8 { 4 * len } else { 0 });
        let (columns, rows) = (nest.pop(), nest.pop());
        (search.grid, search.is_empty) =
            (Grid::new([nest.pop(), rows, columns]), is_constant(piece));
        let finds_stray = |ptrs, translates| {
            // SAFETY: the piece is a part of the region, and the tier suits its rows.
            unsafe { entries::locate(tier, translates)(ptrs, &search) };
            search.has_stray.get()
        };
        nest.for_each(ptrs, |ptrs| {
            has_stray |= (translates || search.is_empty || finds_stray(ptrs, false))
                && finds_stray(ptrs, true);
        });
    });
    has_stray
}

/// Finds the first stray index, if there is one.
///
/// # Safety
/// The indices must be readable.
#[inline(never)]
pub unsafe fn check<const N: usize>(
    problem: &Problem<'_, N>,
    machine: Machine<'_>,
) -> Result<(), StrayIndex> {
    // SAFETY: the regions are inside the indices.
    let has_stray = |region| unsafe { search(problem, machine.tier, region, None) };
    let (mut region, found) = (Region::whole(problem.outputs()), AtomicBool::new(false));
    machine.share_box(&region.ranges(), &|_, ranges| {
        // The pieces of a part's borders find its indices in L2.
        let mut parts = Region::<N>::of(ranges).ranges_of(cache_bytes(2) / 2 / size_of::<i64>());
        while let Some(&part) = parts.next().filter(|_| !found.load(Ordering::Relaxed)) {
            found.fetch_or(has_stray(part), Ordering::Relaxed);
        }
    });
    let Some(indices) = problem.indices.filter(|_| found.into_inner()) else { return Ok(()) };
    while let Some(axis) = region.lens.iter().position(|&len| len > 1) {
        let [first, second] = region.halves(axis);
        region = if has_stray(first) { first } else { second };
    }
    let mut place = SmallVec::from_elem(0, N);
    (0..N).for_each(|axis| place[problem.order[axis]] = region.corner[axis]);
    // SAFETY: the region is one of the indices.
    let index = unsafe { indices.from(region.corner).first.at(&problem.bases).read() };
    Err(StrayIndex { index, place })
}
