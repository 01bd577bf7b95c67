//! A maximum's gradient for short windows that do not overlap. A box of them has its part of the input to itself, and
//! [selects](super::select) the winners with no keys and no sums.

use core::ops::Range;

use super::entries;
use super::lane_type::LaneType;
use super::plan::Planner;
use super::problem::Problem;
use super::program::{Block, Full, Program, take_grid};
use super::script::{Address, Kernel};
use super::select::{MOST_TAPS, Selection};
use super::{Spacing, Windows};
use crate::kernels::loops::runs::{Run, for_each_piece, is_constant, output_loops, tap_loops};
use crate::kernels::loops::{Axis, Nest, PerAxis, cache_bytes, inner_extents, lengthen_rows};
use crate::kernels::simd::{DetectedTier, Ptr};

/// Rows of fewer windows are scattered faster, unless they have so many bytes.
const LEAST_LANES: usize = 8;
const LEAST_BYTES: usize = 32;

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

/// Whether the windows are short and apart, and the lanes have rows to run along.
///
/// The strides are those of the input's gradient, the input and the windows' gradient.
#[inline(never)]
pub fn can_select(axes: &[Windows], [target, source, given]: [&[isize]; 3], size: usize) -> bool {
    let (mut interior, mut taps, mut reach, mut borders) = (PerAxis::new(), 1usize, 0usize, 0);
    for (axis, windows) in axes.iter().enumerate() {
        taps = taps.saturating_mul(usize::try_from(windows.taps).unwrap_or(usize::MAX));
        if taps > MOST_TAPS
            || !windows.are_disjoint()
            || (windows.sources > 1 && source[axis] != target[axis])
        {
            return false;
        }
        let (len, source_step) = (windows.interior().len().max(1), windows.pace() as isize);
        interior.push(Run {
            taps: windows.taps as usize,
            tap_step: 1,
            source_step,
            ..Run::plain(0..len)
        });
        reach = reach
            .saturating_add(source[axis].unsigned_abs().saturating_mul(windows.taps as usize - 1));
        borders = windows.outputs - len;
    }
    // The ends of a row are left to scalar code.
    let piece = Piece::new(&interior, [source, given]);
    let lanes = piece.windows.innermost().len / (1 + borders);
    piece.has_pairs(size).is_some()
        && lanes >= LEAST_LANES.min(LEAST_BYTES / size)
        && i32::try_from(reach).is_ok()
}

/// A box of at most `whole`, whose borders find it in L2.
#[inline(never)]
pub fn choose_box(axes: &[Windows], whole: &[usize], size: usize) -> PerAxis<usize> {
    let elements: f32 = axes.iter().map(|axis| axis.sources as f32 / axis.outputs as f32).product();
    inner_extents(whole, (cache_bytes(2) as f32 / (2.0 * elements + 1.0)) as usize / size)
}

impl<const N: usize> Planner<'_, '_, N> {
    /// Plans the whole box of a selection.
    #[inline(never)]
    pub fn select(&mut self) -> Result<(), Full> {
        let (Problem { output, source, gradient, .. }, axes) =
            (self.route.problem, &self.local.axes);
        let field = axes.map(|axis| axis.sources as usize);
        let Some(given) = gradient.filter(|_| !field.contains(&0)) else { return Ok(()) };
        if !axes.iter().all(Windows::read_all) {
            let (first, zero) = self.program.table(size_of::<u64>())?;
            // SAFETY: the table has room for it, and no float is wider.
            unsafe { zero.write(0u64) };
            self.copy(*output, Block { first, strides: [0; N], ..*output }, field);
        }
        let (operands, strides) =
            ([output.first, source.first, given.first], [&source.strides[..], &given.strides]);
        self.program.select(self.route.tier, axes, operands, strides, given.ty);
        Ok(())
    }
}
