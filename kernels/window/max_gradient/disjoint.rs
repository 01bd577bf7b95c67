//! A maximum's gradient for short windows that do not overlap. A box of them has its part of the input to itself, and
//! [selects](crate::kernels::window::vector::select) the winners with no keys and no sums.

use core::ops::Range;

use crate::kernels::loops::runs::{Run, for_each_piece, is_constant, output_loops, tap_loops};
use crate::kernels::loops::{
    Axis, Boxes, Machine, Nest, PerAxis, cache_bytes, inner_extents, lengthen_rows,
};
use crate::kernels::simd::{DetectedTier, Ptr};
use crate::kernels::window::entries;
use crate::kernels::window::lane_type::LaneType;
use crate::kernels::window::problem::Problem;
use crate::kernels::window::run::share_outputs;
use crate::kernels::window::vector::select::{MOST_TAPS, Selection};
use crate::kernels::window::vector::take_grid;
use crate::kernels::window::{Spacing, Windows};

/// Rows of fewer windows are scattered faster, unless they have so many bytes.
const LEAST_LANES: usize = 8;
const LEAST_BYTES: usize = 32;

impl Windows {
    /// The sources from some outputs' first window up to the next. The ranges of neighbours meet.
    fn owned(&self, outputs: Range<usize>) -> Range<i64> {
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

/// A gradient's windows, and its operands: the input's gradient, the input and the windows' gradient.
struct Disjoint<'a> {
    axes: &'a [Windows],
    ptrs: [Ptr; 3],
    strides: [&'a [isize]; 3],
    ty: LaneType,
}

impl<const N: usize> Problem<'_, N> {
    fn as_disjoint(&self) -> Option<Disjoint<'_>> {
        let given = self.gradient.as_ref().filter(|_| self.indices.is_none() && !self.adds)?;
        let blocks = [&self.output, &self.source, given];
        Some(Disjoint {
            axes: &self.axes,
            ptrs: blocks.map(|block| block.first.at(&self.bases)),
            strides: blocks.map(|block| &block.strides[..]),
            ty: given.ty,
        })
    }

    /// Whether it is a gradient that [`Self::select`] suits.
    pub fn can_select(&self) -> bool {
        self.as_disjoint().is_some_and(|own| own.suits())
    }

    /// # Safety
    /// As [`pool`](crate::kernels::window::run::pool), and it must [suit](Self::can_select).
    pub unsafe fn select(&self, machine: Machine<'_>) {
        // SAFETY: the contracts are the same.
        self.as_disjoint().inspect(|own| unsafe { own.run(machine) });
    }
}

impl Disjoint<'_> {
    /// Whether the windows are short and apart, and the lanes have rows to run along.
    #[inline(never)]
    fn suits(&self) -> bool {
        let ([target, source, given], size) = (self.strides, self.ty.size());
        let (mut interior, mut taps, mut reach, mut borders) = (PerAxis::new(), 1usize, 0usize, 0);
        for (axis, windows) in self.axes.iter().enumerate() {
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
            reach = reach.saturating_add(
                source[axis].unsigned_abs().saturating_mul(windows.taps as usize - 1),
            );
            borders = windows.outputs - len;
        }
        // The ends of a row are left to scalar code.
        let piece = Piece::new(&interior, [source, given]);
        let lanes = piece.windows.innermost().len / (1 + borders);
        piece.has_pairs(size).is_some()
            && lanes >= LEAST_LANES.min(LEAST_BYTES / size)
            && i32::try_from(reach).is_ok()
    }

    /// Goes through boxes of windows whose borders find them in L2.
    ///
    /// # Safety
    /// It must [suit](Self::suits). The operands must be valid, and the first apart from the others.
    #[inline(never)]
    unsafe fn run(&self, machine: Machine<'_>) {
        let owned: f32 =
            self.axes.iter().map(|axis| axis.sources as f32 / axis.outputs as f32).product();
        let capacity = (cache_bytes(2) as f32 / (2.0 * owned + 1.0)) as usize / self.ty.size();
        let order = &PerAxis::from_iter(0..self.axes.len());
        share_outputs(machine, self.axes, self.ty.size(), &|_, whole| {
            let extents =
                &inner_extents(&PerAxis::from_iter(whole.iter().map(Range::len)), capacity);
            let boxes = Boxes { whole, extents, order };
            // SAFETY: each task has its own windows, and so the sources that those own.
            (0..boxes.len())
                .for_each(|index| unsafe { self.run_box(machine.tier, &boxes.nth(index)) });
        });
    }

    /// # Safety
    /// As [`Self::run`], and no other thread may write the gradients of the sources that these windows [own](Windows::owned).
    unsafe fn run_box(&self, tier: DetectedTier, windows: &[Range<usize>]) {
        let (mut owned, mut are_read) = (Nest::new(), true);
        for ((axis, outputs), &stride) in self.axes.iter().zip(windows).zip(self.strides[0]) {
            let sources = axis.owned(outputs.clone());
            if sources.is_empty() {
                return;
            }
            owned.push_range(sources.start as usize..sources.end as usize, [stride, 0]);
            are_read &= axis.within(outputs.clone(), sources).read_all();
        }
        // SAFETY: the caller lends the sources that the windows own, which have all their taps.
        unsafe {
            if !are_read {
                self.ty.fill(tier, owned, self.ptrs[0], 0);
            }
            let line = |axis: usize| {
                Some(&self.axes[axis]).filter(|axis| !axis.is_plain()).map(|axis| axis as _)
            };
            for_each_piece(&line, windows, &mut |runs| {
                if !is_constant(runs) {
                    self.run_piece(tier, Piece::new(runs, [self.strides[1], self.strides[2]]));
                }
            });
        }
    }

    /// # Safety
    /// As [`Self::run_box`], for some of its windows that have taps.
    unsafe fn run_piece(&self, tier: DetectedTier, mut piece: Piece) {
        let size = self.ty.size();
        let (tier, has_pairs) =
            (tier.fitting(piece.windows.innermost().len * size), piece.has_pairs(size));
        let vectors = has_pairs.and_then(|has_pairs| entries::find_select(tier, (size, has_pairs)));
        if vectors.is_none() || tier == DetectedTier::SCALAR {
            lengthen_rows(&mut piece.windows);
        } else if has_pairs == Some(true) {
            piece.taps.pop();
        }
        let mut selection = Selection {
            grid: take_grid(&mut piece.windows),
            offsets: [0; MOST_TAPS],
            taps: 0,
            infinity: self.ty.dtype().pattern_of(f64::INFINITY) as i16,
        };
        piece.taps.for_each([Ptr::NULL], |[tap]| {
            selection.offsets[usize::from(selection.taps)] = tap.position() as i32;
            selection.taps += 1;
        });
        let entry = vectors.unwrap_or_else(|| entries::select(DetectedTier::SCALAR, (size, false)));
        // SAFETY: the caller lends the piece, and a vector loop has been chosen only for rows that suit it.
        piece.windows.for_each(self.ptrs, |ptrs| unsafe { entry(ptrs, &selection) });
    }
}
