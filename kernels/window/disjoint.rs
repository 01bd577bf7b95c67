//! A maximum's gradient for short windows that do not overlap. A box of them has its part of the input to itself, and
//! [selects](super::select) the winners with no keys and no sums.

use core::ops::Range;

use super::entries;
use super::lane_type::LaneType;
use super::plan::Planner;
use super::problem::{Ending, Problem};
use super::program::{Block, Full, Program, take_grid};
use super::script::{Address, Kernel};
use super::select::{MOST_TAPS, Selection};
use super::{Spacing, Windows};
use crate::kernels::loops::runs::{Run, for_each_piece, is_constant, output_loops, tap_loops};
use crate::kernels::loops::{Axis, Nest, PerAxis, cache_bytes, inner_extents, lengthen_rows};
use crate::kernels::simd::{DetectedTier, Ptr};

/// The planes that a transposed box takes at a time.
const VECTOR_BYTES: usize = 32;

/// Rows of fewer windows, unless they fill a vector, are scattered faster.
const LEAST_LANES: usize = 8;

/// The most elements of a plane that one window of its first axis may span, if it is transposed. The least arena has room for them.
const MOST_SLICE: usize = 160;

/// Windows of more bytes are scattered in less time than the copies of a transposition take.
const MOST_TRANSPOSED_BYTES: usize = 32;

impl Windows {
    /// The sources from some outputs' first window up to the next. The ranges of neighbours meet.
    pub fn owned(&self, outputs: Range<usize>) -> Range<i64> {
        let edge = |output: usize| match output {
            0 => 0,
            _ if output == self.outputs => self.sources,
            _ => self.field(output..output + 1).start,
        };
        edge(outputs.start)..edge(outputs.end)
    }

    /// No window owns more sources.
    fn most_owned(&self) -> usize {
        let inner = match self.spacing {
            Spacing::Stride(stride) if self.outputs > 2 => stride.min(self.sources),
            _ => 1,
        };
        let ends = [0, self.outputs - 1].map(|output| self.owned(output..output + 1));
        ends.into_iter().fold(inner, |most, owned| most.max(owned.end - owned.start)) as usize
    }

    fn are_disjoint(&self) -> bool {
        let are_apart = |stride| self.outputs == 1 || self.taps <= stride;
        self.dilation == 1
            && self.sources > 0
            && matches!(self.spacing, Spacing::Stride(stride) if are_apart(stride))
    }

    fn read_all(&self) -> bool {
        (self.outputs == 1 || self.spacing == Spacing::Stride(self.taps))
            && self.field(0..self.outputs) == (0..self.sources)
    }
}

/// Windows that are alike on every axis.
struct Piece {
    /// Over the input's gradient, the input and the windows' gradient.
    windows: Nest<3>,
    taps: Nest<1>,
}

impl Piece {
    #[inline(never)]
    fn new(runs: &[Run], [large, given]: [&[isize]; 2]) -> Self {
        let mut windows = output_loops(runs, [given, large]).select([1, 1, 0]);
        windows.follow(2);
        Self { windows, taps: tap_loops(runs, [large]) }
    }

    /// Whether the lanes take the taps in pairs. `None` if vectors do not suit its rows.
    fn has_pairs(&self, size: usize) -> Option<bool> {
        let ([large, _, given], size) = (self.windows.innermost().strides, size as isize);
        let has_pairs =
            large == 2 * size && self.taps.innermost() == Axis { len: 2, strides: [size] };
        (given == size && (large == size || has_pairs)).then_some(has_pairs)
    }
}

impl Program<'_> {
    /// Adds a call for each piece of some windows. The strides are those of the input and of the windows' gradient.
    #[inline(never)]
    fn select(
        &mut self,
        tier: DetectedTier,
        axes: &[Windows],
        operands: [Address; 3],
        strides: [&[isize]; 2],
        ty: LaneType,
    ) {
        let (all, size) = (PerAxis::from_iter(axes.iter().map(|axis| 0..axis.outputs)), ty.size());
        let infinity = ty.dtype().pattern_of(f64::INFINITY) as i16;
        for_each_piece(&|axis| Some(&axes[axis]), &all, &mut |runs| {
            if is_constant(runs) {
                return;
            }
            let mut piece = Piece::new(runs, strides);
            let (tier, has_pairs) =
                (tier.fitting(piece.windows.innermost().len * size), piece.has_pairs(size));
            let vectors =
                has_pairs.and_then(|has_pairs| entries::find_select(tier, (size, has_pairs)));
            if vectors.is_none() || tier == DetectedTier::SCALAR {
                lengthen_rows(&mut piece.windows);
            } else if has_pairs == Some(true) {
                piece.taps.pop();
            }
            let mut selection = Selection {
                grid: take_grid(&mut piece.windows),
                offsets: [0; MOST_TAPS],
                taps: 0,
                infinity,
            };
            piece.taps.for_each([Ptr::NULL], |[tap]| {
                selection.offsets[usize::from(selection.taps)] = tap.position() as i32;
                selection.taps += 1;
            });
            let entry =
                vectors.unwrap_or_else(|| entries::select(DetectedTier::SCALAR, (size, false)));
            self.push(Kernel::Select(entry, selection), &piece.windows, operands);
        });
    }
}

/// The axis that comes first in the buffers, or 0 for none. `None` unless the windows are short and apart, and some layout fills the lanes.
///
/// The strides are those of the input's gradient, the input and the windows' gradient.
#[inline(never)]
fn choose_layout(
    axes: &[Windows],
    first: usize,
    strides: [&[isize]; 3],
    size: usize,
) -> Option<usize> {
    let taps = axes.iter().map(|axis| axis.taps as usize).fold(1, usize::saturating_mul);
    (axes.iter().all(Windows::are_disjoint) && taps <= MOST_TAPS).then_some(())?;
    let sources = axes[first + 1..].iter().map(|axis| axis.sources as usize);
    let may_transpose =
        axes[..first].last().is_some_and(|planes| planes.outputs * size >= VECTOR_BYTES)
            && sources.fold(axes[first].most_owned(), usize::saturating_mul) <= MOST_SLICE
            && taps * size <= MOST_TRANSPOSED_BYTES;
    match row_bytes_in_place(axes, strides, size) {
        Some(bytes) if bytes >= VECTOR_BYTES.min(LEAST_LANES * size) => Some(0),
        _ => may_transpose.then_some(first),
    }
}

/// The bytes in the rows that the lanes could run along where the tensors lie, for each end that is left to scalar code.
fn row_bytes_in_place(
    axes: &[Windows],
    [target, source, given]: [&[isize]; 3],
    size: usize,
) -> Option<usize> {
    let (mut interior, mut reach) = (PerAxis::new(), 0usize);
    for (axis, windows) in axes.iter().enumerate() {
        (windows.sources == 1 || source[axis] == target[axis]).then_some(())?;
        let (taps, source_step) = (windows.taps as usize, windows.pace() as isize);
        interior.push(Run {
            taps,
            tap_step: 1,
            source_step,
            ..Run::plain(0..windows.interior().len().max(1))
        });
        reach = reach.saturating_add(source[axis].unsigned_abs().saturating_mul(taps - 1));
    }
    let (piece, borders) =
        (Piece::new(&interior, [source, given]), axes.last()?.outputs - interior.last()?.len);
    piece.has_pairs(size).and(i32::try_from(reach).ok())?;
    Some(piece.windows.innermost().len * size / (1 + borders))
}

/// A box of at most `whole`. If it is transposed, its buffers fit `room`, and else its borders find it in L2.
#[inline(never)]
pub fn choose_box(
    axes: &[Windows],
    whole: &[usize],
    transposed_axis: usize,
    size: usize,
    room: usize,
) -> PerAxis<usize> {
    let each = axes.iter().map(Windows::most_owned).fold(2 * size, usize::saturating_mul);
    let windows = if transposed_axis == 0 { cache_bytes(2) } else { room / 4 * 3 }
        / each.saturating_add(size);
    let mut extents = inner_extents(whole, windows);
    if let Some(last) = transposed_axis.checked_sub(1) {
        let vector = VECTOR_BYTES / size;
        extents[last] = (extents[last] / vector * vector).max(vector).min(whole[last]);
        let inner = inner_extents(&whole[last + 1..], windows / extents[last]);
        extents[last + 1..].copy_from_slice(&inner);
    }
    extents
}

impl<const N: usize> Problem<'_, N> {
    /// Makes it a selection, if it is such a gradient.
    #[inline(never)]
    pub fn find_selection(&mut self) {
        let Some(given) = self.gradient.filter(|_| self.indices.is_none() && !self.adds) else {
            return;
        };
        self.merge_planes();
        let strides = [&self.output, &self.source, &given].map(|block| &block.strides[..]);
        if let Some(transposed_axis) =
            choose_layout(&self.axes, self.pooled.start, strides, given.ty.size())
        {
            self.ending = Ending::Selected { transposed_axis };
        }
    }
}

impl<const N: usize> Planner<'_, '_, N> {
    /// Plans the whole box of a selection.
    #[inline(never)]
    pub fn select(&mut self, transposed_axis: usize) -> Result<(), Full> {
        let (problem, axes) = (self.route.problem, &self.local.axes);
        let [windows, field] =
            [axes.map(|axis| axis.outputs), axes.map(|axis| axis.sources as usize)];
        let Some(given) = problem.gradient.filter(|_| !field.contains(&0)) else { return Ok(()) };
        let [target, source, given] = match transposed_axis {
            0 => [problem.output, problem.source, given],
            _ => [
                self.buffer(given.ty, field, transposed_axis)?,
                self.staged(problem.source, field, transposed_axis)?,
                self.staged(given, windows, transposed_axis)?,
            ],
        };
        if !axes.iter().all(Windows::read_all) {
            let (first, zero) = self.program.table(size_of::<u64>())?;
            // SAFETY: the table has room for it, and no float is wider.
            unsafe { zero.write(0u64) };
            self.copy(target, Block { first, strides: [0; N], ..target }, field);
        }
        let operands = [target, source, given].map(|block| block.first);
        self.program.select(
            self.route.tier,
            axes,
            operands,
            [&source.strides, &given.strides],
            given.ty,
        );
        if transposed_axis > 0 {
            self.copy(problem.output, target, field);
        }
        Ok(())
    }
}
