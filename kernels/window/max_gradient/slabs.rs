//! Choosing where a maximum's gradient keeps its sums, and the size of a [slab](super::scatter).

use core::ops::Range;

use super::sparse::Sparse;
use crate::kernels::loops::{PerAxis, cache_bytes, inner_extents};
use crate::kernels::simd::WIDEST;
use crate::kernels::window::Windows;
use crate::kernels::window::lane_type::LaneType;
use crate::kernels::window::region::elements;
use crate::kernels::window::run::scratch::LEAST_STACK_BYTES;

/// The most gradients that are added to one element in turn, within the bound on a sum's error.
const LONGEST_CHAIN: i64 = 128;

/// Of a window's elements, seldom more than this many are the maximum of some window.
const WINNERS: usize = 8;

/// To halve so many channels costs as much as to halve one window's span.
const LEAST_CHANNELS: f32 = 4.0;

/// Where the sums are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sums {
    /// In the output, which has the type for them and its axes in order.
    InPlace,
    /// In an output of half floats, where no two windows overlap.
    Once,
    Buffered,
    /// The windows are so large that few elements get anything, and those may need compensated sums.
    Sparse,
}

/// From the windows, those that reach each element, and the output.
#[inline(never)]
pub fn choose_sums(
    [axes, reaching]: [&[Windows]; 2],
    pooled: &Range<usize>,
    output: LaneType,
    strides: &[isize],
    adds: bool,
) -> Sums {
    let lens: PerAxis<usize> = reaching.iter().map(|axis| axis.outputs).collect();
    let size = output.working().size();
    let pixel_bytes = elements(&lens[pooled.end..]).saturating_mul(size).min(WIDEST);
    let planes_fit =
        elements(&lens[pooled.clone()]).saturating_mul(pixel_bytes) <= LEAST_STACK_BYTES / 2;
    match most_taps(reaching) {
        ..=LONGEST_CHAIN if is_in_order(&lens, strides) && output == output.working() => {
            Sums::InPlace
        }
        ..=1 if is_in_order(&lens, strides) && !adds => Sums::Once,
        // A buffer that holds only a part of a window would have it searched many times.
        ..=LONGEST_CHAIN if planes_fit || most_taps(axes) <= LONGEST_CHAIN => Sums::Buffered,
        _ => Sums::Sparse,
    }
}

/// The size of a slab of a region with these lengths. Its sums have `size` bytes each, and may take `room`.
#[inline(never)]
pub fn choose_slab(
    axes: &[Windows],
    pooled: &Range<usize>,
    size: usize,
    sums: Sums,
    lens: &[usize],
    room: usize,
) -> PerAxis<usize> {
    let taps = most_taps(axes);
    // The windows across a cut are found on both sides of it, so a slab should be several of them deep.
    let deep = pooled.clone().find(|&axis| lens[axis] > 1).unwrap_or(pooled.start);
    let depth =
        usize::try_from(axes[deep].span()).unwrap_or(usize::MAX).saturating_mul(16).min(lens[deep]);
    let plane = depth * elements(&lens[deep + 1..pooled.end]);
    let channels = elements(&lens[pooled.end..]);
    // A buffer should stay in L2 until it is copied out. The output is cleared as the windows come, so its slabs need not.
    let bytes = if matches!(sums, Sums::InPlace | Sums::Once) {
        2 * cache_bytes(2)
    } else {
        cache_bytes(2) / 4
    };
    let (mut slab, mut capacity) =
        (PerAxis::from_slice(lens), (plane * channels).max(bytes / size));
    if sums == Sums::Buffered {
        capacity = capacity.min(room / size);
        let most = (capacity / plane).max(WIDEST / size);
        slab[pooled.end..].copy_from_slice(&inner_extents(&lens[pooled.end..], most));
    }
    let extents = inner_extents(&slab, capacity);
    slab.copy_from_slice(&extents);
    let usual_elements = Sparse::most_sums(room)
        .saturating_mul(usize::try_from(taps).unwrap_or(usize::MAX) / WINNERS + 1);
    while sums == Sums::Sparse && elements(&slab) > usual_elements {
        let axis = cheapest_cut(axes, pooled, &slab);
        slab[axis] = slab[axis].div_ceil(2);
    }
    slab
}

/// The part of a sparse table's `bytes` that is tried first. Clearing all of a large one would take longer than its sums.
pub fn usual_sums_bytes(axes: &[Windows], bytes: usize) -> usize {
    let usual = bytes / usize::try_from(most_taps(axes).max(1)).unwrap_or(usize::MAX) * 4 * WINNERS;
    usual.max(cache_bytes(2)).min(bytes)
}

/// The axis on which halving a slab has the fewest windows found twice, and leaves the fewest lanes empty.
#[inline(never)]
fn cheapest_cut(axes: &[Windows], pooled: &Range<usize>, slab: &[usize]) -> usize {
    let depth = |axis: usize| match slab[axis] {
        1 => 0.0,
        _ if axis < pooled.start => f32::MAX,
        len if axis < pooled.end => len as f32 / axes[axis].span() as f32,
        len => len as f32 / LEAST_CHANNELS,
    };
    (0..slab.len()).fold(0, |best, axis| if depth(axis) > depth(best) { axis } else { best })
}

/// Whether each axis steps over all those inside it.
fn is_in_order(lens: &[usize], strides: &[isize]) -> bool {
    let mut reach = 0;
    lens.iter().zip(strides).rev().filter(|(len, _)| **len > 1).all(|(len, &stride)| {
        let follows = stride > reach;
        reach += stride.max(0) * (len - 1) as isize;
        follows
    })
}

#[inline(never)]
fn most_taps(axes: &[Windows]) -> i64 {
    axes.iter().map(Windows::most_taps).fold(1, i64::saturating_mul)
}
