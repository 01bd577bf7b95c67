//! Checking saved indices against their windows, and finding their elements in another numbering.

use core::cell::Cell;
use core::sync::atomic::{AtomicBool, Ordering};

use smallvec::SmallVec;

use crate::kernels::loops::runs::{Line, Run, is_constant, output_loops};
use crate::kernels::loops::{Axis, Buffer, Grid, Machine, cache_bytes};
use crate::kernels::simd::{DetectedTier, Ptr, WIDEST};
use crate::kernels::window::Windows;
use crate::kernels::window::block::{Block, dense_strides};
use crate::kernels::window::entries;
use crate::kernels::window::problem::Problem;
use crate::kernels::window::region::{Region, elements};
use crate::kernels::window::vector::locate::{HELD_JUMPS, Jump, MOST_JUMPS, Search};

/// A saved index that is neither -1 nor in its window.
#[derive(Clone, Debug)]
pub struct StrayIndex {
    pub index: i64,
    /// Where it is among the indices.
    pub place: SmallVec<[usize; 6]>,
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

/// Visits each choice of one run of windows from every axis from `axis` on, where `piece` has plain ones. Adaptive windows
/// have too many runs for the [shared loop](crate::kernels::loops::runs::for_each_piece), which lists them again for each.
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
