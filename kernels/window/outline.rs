//! What a route depends on. Choosing one is the same code for every rank.

use core::array::from_fn;
use core::ops::Range;

use super::Windows;
use super::fold::Statistic;
use super::lane_type::LaneType;
use super::problem::{Ending, Problem};
use super::program::Block;
use crate::kernels::simd::SECTION;

/// Four that are pooled, and two that are plain.
pub const MOST_AXES: usize = 6;

/// A length for each axis, and then ones.
pub type Lens = [usize; MOST_AXES];

pub fn padded(lens: &[usize]) -> Lens {
    from_fn(|axis| lens.get(axis).copied().unwrap_or(1))
}

/// A [`Problem`] without its strides, and with the same names.
pub struct Outline<'a> {
    pub order: &'a [usize],
    pub pooled: Range<usize>,
    pub axes: &'a [Windows],
    pub counted: &'a [Windows],
    pub outputs: Lens,
    pub statistic: Statistic,
    pub source: LaneType,
    pub lanes: LaneType,
    pub folded: LaneType,
    pub output: LaneType,
    pub ending: Ending,
    pub adds: bool,
    pub is_backward: bool,
    pub passes_elsewhere: usize,
    pub greatest_divisor: u64,
    pub has_large_halo: bool,
    /// Whether the source must be copied, to be contiguous.
    pub stages_source: bool,
    /// Whether the output is contiguous where the buffers are.
    pub output_conforms: bool,
}

/// Whether a block is contiguous along its innermost axes, for as long as a vector needs.
pub fn conforms<const N: usize>(block: &Block<N>, lens: [usize; N]) -> bool {
    are_contiguous(&block.strides, &lens, block.ty.size())
}

#[inline(never)]
fn are_contiguous(strides: &[isize], lens: &[usize], size: usize) -> bool {
    let (mut run, mut axes) = (size, (0..lens.len()).rev().filter(|&axis| lens[axis] > 1));
    let mut continues = |axis: usize| {
        let is_next = strides[axis] == run as isize;
        run = run.saturating_mul(lens[axis]);
        is_next || run / lens[axis] >= 2 * SECTION
    };
    axes.by_ref().take(2).all(&mut continues)
}

impl<const N: usize> Problem<'_, N> {
    #[inline(never)]
    pub fn outline(&self) -> Outline<'_> {
        Outline {
            order: &self.order,
            pooled: self.pooled.clone(),
            axes: &self.axes,
            counted: &self.counted,
            outputs: padded(&self.outputs()),
            statistic: self.statistic,
            source: self.source.ty,
            lanes: self.lanes,
            folded: self.folded(),
            output: self.output.ty,
            ending: self.ending,
            adds: self.adds,
            is_backward: self.is_backward(),
            passes_elsewhere: self.passes_elsewhere,
            greatest_divisor: self.greatest_divisor(),
            has_large_halo: self.has_large_halo(),
            stages_source: !conforms(&self.source, self.axes.map(|axis| axis.sources as usize)),
            output_conforms: conforms(&self.output, self.outputs()),
        }
    }
}
