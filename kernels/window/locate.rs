//! Checking saved indices against their windows, and finding their elements in another numbering.

use core::cell::Cell;
use core::ops::ControlFlow;
use core::sync::atomic::{AtomicBool, Ordering};

use smallvec::SmallVec;

use super::Windows;
use super::boxes::{Cuts, Region, elements};
use super::entries;
use super::problem::Problem;
use super::program::{Block, dense_strides};
use crate::kernels::loops::runs::{Line, Run, is_constant, output_loops};
use crate::kernels::loops::{Axis, Grid, Machine, inner_extents, starts};
use crate::kernels::simd::{DetectedTier, Ptr, Simd, Vector, WIDEST, keep_rolled, prefetch};

/// The indices that are checked at a time, so that the pieces of their borders find them in the cache.
const CHECKED: usize = 16 << 10;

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

/// Windows that are alike. The operands are the indices, the results, and the numbers of each window's
/// first tap in both numberings.
pub struct Search {
    grid: Grid<4>,
    /// From the longest down. Taking each that fits leads from the first tap to any other, and nowhere else.
    jumps: SmallVec<[Jump; MOST_JUMPS]>,
    is_empty: bool,
    has_stray: Cell<bool>,
}

/// Notes any stray index. It works on their halves, which fills twice as many lanes.
///
/// # Safety
/// The grid must be valid for the indices, and its rows be contiguous and hold two vectors. The tier must have vectors, and
/// no element's number reach 2^32.
#[inline(always)]
unsafe fn find_strays<S: Simd>(simd: S, ptrs: [Ptr; 4], search: &Search) {
    let (columns, lanes) = (search.grid.axes[2], S::lanes::<u32>());
    let halves = core::convert::identity(
        #[inline(always)]
        |[first, second]: [Vector<S, i64>; 2]| {
            let [low, high] = first.cast::<u32>().unzip_sections(second.cast());
            if cfg!(target_endian = "big") { [high, low] } else { [low, high] }
        },
    );
    let step = columns.strides[2] as i64;
    let offsets = Vector::lane_by_lane(
        simd,
        #[inline(always)]
        |lane| step.wrapping_mul(lane as i64),
    );
    let [offsets, _] = halves([offsets, offsets + step.wrapping_mul(lanes as i64 / 2)]);
    let (is_empty, mut strays) = (u32::from(search.is_empty), Vector::splat(simd, 0));
    let Some((long, &short)) = search.jumps.split_last_chunk::<HELD_JUMPS>() else { return };
    search.grid.for_each_row(
        ptrs,
        #[inline(always)]
        |row| {
            for column in starts(columns.len, lanes) {
                let [from, _, first, _] = columns.step(row, column);
                // SAFETY: the caller lends these lanes of the indices.
                let [low, high] = halves(unsafe {
                    [Vector::load(simd, from), Vector::load(simd, from.element::<u32>(lanes))]
                });
                prefetch(from.offset(32 * WIDEST as isize));
                // A jump that does not fit wraps around to a greater number.
                let mut rest = low - offsets - first.position() as u32;
                for jump in long {
                    rest = rest.min(rest - jump[0] as u32);
                    keep_rolled();
                }
                for jump in short {
                    rest = rest.min(rest - jump[0] as u32);
                }
                let is_none = (low & high).equals(Vector::splat(simd, u32::MAX));
                strays = strays | (rest | high | is_empty).without(is_none);
            }
        },
    );
    let strays = strays.min(Vector::splat(simd, 1)).equals(Vector::splat(simd, 1));
    search.has_stray.set(search.has_stray.get() || strays.first().is_some());
}

/// Notes any stray index. If it `TRANSLATES`, it writes each index in the other numbering, or -1.
///
/// # Safety
/// The grid must be valid for the indices, and for the results if there are any. On a vector tier,
/// their rows must be contiguous and hold two vectors, and no element's number reach 2^32.
#[inline(always)]
pub unsafe fn locate<S: Simd, const TRANSLATES: bool>(simd: S, ptrs: [Ptr; 4], search: &Search) {
    if const { S::BYTES > 0 && !TRANSLATES } {
        // SAFETY: the contracts are the same.
        return unsafe { find_strays(simd, ptrs, search) };
    }
    let (columns, lanes) = (search.grid.axes[2], S::lanes::<i64>());
    let [saved, other] = [2, 3].map(|operand| columns.strides[operand] as i64);
    let saved = Vector::lane_by_lane(
        simd,
        #[inline(always)]
        |lane| saved.wrapping_mul(lane as i64),
    );
    let other = Vector::lane_by_lane(
        simd,
        #[inline(always)]
        |lane| other.wrapping_mul(lane as i64),
    );
    let (zero, none) = (Vector::splat(simd, 0i64), Vector::splat(simd, -1i64));
    let (is_empty, mut strays) = (i64::from(search.is_empty), zero);
    let Some((long, &short)) = search.jumps.split_last_chunk::<HELD_JUMPS>() else { return };
    search.grid.for_each_row(
        ptrs,
        #[inline(always)]
        |row| {
            for column in starts(columns.len, lanes) {
                let [from, to, first, other_first] = columns.step(row, column);
                // SAFETY: the caller lends these lanes of the indices.
                let indices = unsafe { Vector::<S, i64>::load(simd, from) };
                prefetch(from.offset(32 * WIDEST as isize));
                let (mut rest, mut found) = (indices - saved - first.position() as i64, other);
                for &jump in long {
                    take_jump(&mut rest, &mut found, jump);
                    keep_rolled();
                }
                for jump in short {
                    take_jump(&mut rest, &mut found, jump);
                }
                let is_none = indices.equals(none);
                strays = strays | (rest | is_empty).without(is_none);
                if TRANSLATES {
                    let found = found + other_first.position() as i64;
                    // SAFETY: the caller lends these lanes of the results.
                    unsafe { (found | is_none.expand()).store(to) };
                }
            }
        },
    );
    search
        .has_stray
        .set(search.has_stray.get() || zero.exceeds(strays | -strays).first().is_some());
}

/// Takes a jump in the lanes that have that far to go. In the others, subtracting wraps around to a greater number.
#[inline(always)]
fn take_jump<S: Simd>(rest: &mut Vector<S, i64>, found: &mut Vector<S, i64>, [jump, other]: Jump) {
    let (before, jump) = (*rest, Vector::splat(rest.simd, jump));
    // Few tiers have a minimum of 64 bits. No jump changes a high half, which is stray unless it is zero.
    *rest = match S::BYTES {
        0 => before.cast::<u64>().min((before - jump).cast()).cast(),
        _ => before.cast::<u32>().min(before.cast() - jump.cast::<u32>()).cast(),
    };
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
    let (buffer, other, zero) = translation.unwrap_or((Ptr::NULL, [0; N], Ptr::NULL));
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
    let tier =
        if elements(&numbering.shape) <= u32::MAX as usize { tier } else { DetectedTier::SCALAR };
    // SAFETY: the piece is the region, and the results stand still unless there is a buffer.
    unsafe { search_pieces(&problem.axes, piece, tier, (ptrs, strides), translation.is_some()) }
}

/// The operands are those of a [`Search`].
///
/// # Safety
/// The indices of the plain runs in `whole` must be readable, and their results writable if it `translates`. Only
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
        let entry = entries::locate(tier, translates);
        // SAFETY: the piece is a part of the region, and the tier suits its rows.
        nest.for_each(ptrs, |ptrs| unsafe { entry(ptrs, &search) });
    });
    search.has_stray.get()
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
        let region = Region::<N>::of(ranges);
        let cuts: Cuts = inner_extents(&region.lens, CHECKED).into_iter().enumerate().collect();
        let stop = |&region: &Region<N>| {
            if has_stray(region) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        found.fetch_or(region.cut(&cuts, &mut { stop }).is_break(), Ordering::Relaxed);
    });
    let Some(indices) = problem.indices.filter(|_| found.into_inner()) else { return Ok(()) };
    while let Some([first, second]) = region.halves() {
        region = if has_stray(first) { first } else { second };
    }
    let mut place = SmallVec::from_elem(0, N);
    (0..N).for_each(|axis| place[problem.order[axis]] = region.corner[axis]);
    // SAFETY: the region is one of the indices.
    let index = unsafe { indices.from(region.corner).first.at(&problem.bases).read() };
    Err(StrayIndex { index, place })
}
