//! Pooling: each output combines a window of sources.
//!
//! A mean's backward pass is pooling too, with each input's window made of the gradients that reach
//! it. Ordinary windows go through [`passes`]. Large ones that hardly overlap are plain
//! [reductions](super::reduce). What suits neither is done one element at a time, in [`exact`].

mod argmax;
mod exact;
mod lookahead;
mod max_gradient;
mod pass;
mod passes;
mod rounding;
mod route;
mod row;
pub(super) mod stencil;
pub(super) mod vector;

use core::ops::Range;

use passes::Passes;
pub use rounding::Rounding;

use super::elementwise::Nudge;
use super::reduce::{Finish, Fold};
use super::runs::{
    Line, Run, for_each_piece, is_constant, output_loops, reduction_loops, tap_loops,
};
use super::simd::{Op, Ty};
use super::strided::{Boxes, Ranges, Strided, copy_or_add, inner_box, volume};
use super::{BLOCK_BYTES, Buffer, Machine};

/// The sizes of one pooled axis, from which the route and the boxes are chosen.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub outputs: usize,
    pub sources: usize,
    /// The most taps of an output, and the largest divisor.
    pub taps: usize,
    pub divisor: usize,
    /// The length of a forward window from its first tap to its last, and the distance between two.
    pub span: u64,
    pub stride: usize,
    /// The padding in front of the first forward window's input.
    pub before: usize,
    pub is_backward: bool,
}

impl Geometry {
    /// No range of `outputs` has a longer field than this.
    fn field_len(&self, outputs: usize) -> usize {
        let (last, stride) = (outputs as u64 - 1, self.stride as u64);
        let len = match self.is_backward {
            true => last.saturating_add(self.span - 1) / stride + 1,
            false => last.saturating_mul(stride).saturating_add(self.span),
        };
        len.min(self.sources as u64) as usize
    }

    /// The most sources that a range of `outputs` reads. Dilated taps skip much of a field.
    fn read_len(&self, outputs: usize) -> usize {
        let each = self.taps.saturating_mul(self.period()[1]);
        self.field_len(outputs).min(outputs.saturating_mul(each))
    }

    /// After how many outputs regular windows are alike again, and how far their sources have moved.
    fn period(&self) -> [usize; 2] {
        if self.is_backward { [self.stride, 1] } else { [1, self.stride] }
    }

    /// How far a source lies from the start of a forward window that has it.
    fn place_in_window(&self, window: usize, source: usize) -> isize {
        source.wrapping_add(self.before).wrapping_sub(window.wrapping_mul(self.stride)) as isize
    }
}

/// The windows of one axis.
pub trait Windows: Line {
    fn geometry(&self) -> Geometry;

    /// A range of sources that holds all the taps of `outputs`, and is readable if those are.
    fn field(&self, outputs: Range<usize>) -> Range<usize>;

    /// The outputs that no border affects, whose taps and divisors repeat with the period.
    fn regular(&self) -> Range<usize>;

    /// What a source is divided by before it is summed.
    fn source_divisor(&self, source: usize) -> usize;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Statistic {
    Mean(Rounding),
    Max,
    /// The sum of each source over its divisor: a mean's backward pass.
    Shares,
}

/// The windows of each axis that is not plain.
pub type WindowsOf<'a> = &'a [Option<&'a dyn Windows>];

/// # Safety of its methods
/// Each needs the box to be writable, the fields of the box to be readable and apart from it, and
/// the windows to keep the promises of their trait.
pub struct Pooling<'a> {
    pub output: Strided,
    pub source: Strided,
    /// The box of the output to compute.
    pub ranges: &'a [Range<usize>],
    pub windows: WindowsOf<'a>,
}

/// How a statistic is computed in floats.
#[derive(Clone, Copy, Debug)]
struct Arithmetic {
    statistic: Statistic,
    work: Ty,
    nudge: Option<Nudge>,
    adds: bool,
}

impl<'a> Pooling<'a> {
    /// # Safety
    /// See the type. If it `adds`, the box must be initialised. If the machine streams, a fence must
    /// follow.
    pub unsafe fn run(&self, machine: Machine<'_>, statistic: Statistic, adds: bool) {
        let order = self.order();
        let reduces = statistic != Statistic::Shares && self.is_reduction(&order);
        let rows = self.rows(&order, self.source.ty.working_with(self.output.ty));
        let groups = self.groups(&order, rows);
        let arithmetic = self.arithmetic(statistic, adds, reduces || groups.len() == 1);
        // SAFETY: the caller's contract.
        unsafe {
            let Some(arithmetic) = arithmetic else {
                return self.by_element(machine, statistic, adds);
            };
            if statistic == Statistic::Shares && self.geometries().all(|axis| axis.sources == 1) {
                return self.by_broadcast(machine, arithmetic, &order);
            }
            let passes = || Passes::new(self, arithmetic, groups, rows, order, machine.bytes);
            match (!reduces).then(passes).flatten() {
                Some(passes) => passes.run(machine),
                None if statistic == Statistic::Shares => self.by_element(machine, statistic, adds),
                None => self.by_reduction(machine, arithmetic),
            }
        }
    }

    fn line(&self, axis: usize) -> Option<&'a dyn Line> {
        self.windows[axis].map(|windows| windows as &dyn Line)
    }

    fn geometry(&self, axis: usize) -> Option<Geometry> {
        self.windows[axis].map(Windows::geometry)
    }

    fn geometries(&self) -> impl Iterator<Item = Geometry> {
        (0..self.ranges.len()).filter_map(|axis| self.geometry(axis))
    }

    fn field(&self, ranges: &[Range<usize>]) -> Ranges {
        let field = |(axis, range): (usize, Range<usize>)| match self.windows[axis] {
            Some(windows) => windows.field(range),
            None => range,
        };
        ranges.iter().cloned().enumerate().map(field).collect()
    }

    /// What a run's tap is divided by before it is summed.
    fn tap_divisor(&self, axis: usize, run: &Run, tap: usize) -> f64 {
        let source = run.source + tap * run.tap_step as usize;
        self.windows[axis].map_or(1.0, |windows| windows.source_divisor(source) as f64)
    }

    /// `None` if floats cannot give the exact result.
    fn arithmetic(
        &self,
        statistic: Statistic,
        adds: bool,
        sums_are_exact: bool,
    ) -> Option<Arithmetic> {
        let (output, source) = (self.output.ty, self.source.ty);
        let (work, nudge) = match statistic {
            _ if output.is_float() => (source.working_with(output), None),
            Statistic::Mean(rounding) => {
                let divisor = self.geometries().map(|axis| axis.divisor as u64).product();
                let roundings = self.geometries().map(|axis| axis.taps as u64 + 2).sum();
                let (work, nudge) = rounding.in_floats(
                    source,
                    divisor,
                    if sums_are_exact { 2 } else { roundings },
                )?;
                (work, Some(nudge))
            }
            _ if source.size() == 8 => return None,
            _ => (if source.size() == 4 { Ty::F64 } else { Ty::F32 }, None),
        };
        Some(Arithmetic { statistic, work, nudge, adds })
    }

    /// What a window with no taps gives.
    fn empty_value(&self, statistic: Statistic) -> f64 {
        match statistic {
            Statistic::Max if self.output.ty.is_float() => f64::NEG_INFINITY,
            Statistic::Max => self.source.ty.lowest(),
            _ => 0.0,
        }
    }

    /// Gives a piece of the output what a window with no taps gives, which adds nothing.
    ///
    /// # Safety
    /// The piece must be writable.
    unsafe fn fill(&self, machine: Machine<'_>, piece: &[Run], statistic: Statistic, adds: bool) {
        if !adds {
            let value = self.output.ty.pattern_of(self.empty_value(statistic));
            // SAFETY: the caller's contract.
            unsafe { self.output.fill(machine, piece, value) }
        }
    }

    /// The backward pass of one window per plane: each gradient is divided once, and then copied.
    ///
    /// # Safety
    /// As [`Self::run`].
    unsafe fn by_broadcast(&self, machine: Machine<'_>, arithmetic: Arithmetic, order: &[usize]) {
        let (Arithmetic { statistic, work, adds, .. }, output) = (arithmetic, &self.output);
        let divisors = self.windows.iter().flatten().map(|axis| axis.source_divisor(0) as f64);
        let finish = Finish { divisor: divisors.product(), nudge: None };
        machine.share_box(self.ranges, &|machine, whole| {
            let (mut sources, mut buffer) = (Ranges::from(whole), Buffer::<BLOCK_BYTES>::UNINIT);
            let pooled = || (0..whole.len()).filter(|&axis| self.windows[axis].is_some());
            pooled().for_each(|axis| sources[axis] = 0..1);
            let extents = inner_box(&sources, order, BLOCK_BYTES / work.size());
            let (boxes, first) =
                (Boxes { whole: &sources, extents: &extents, order }, buffer.ptr());
            for mut ranges in (0..boxes.len()).map(|index| boxes.nth(index)) {
                let shares = Strided::dense(first, work, &ranges, order);
                // SAFETY: the caller's contract, and each box fits the buffer.
                unsafe {
                    shares.assign(machine.cached(), &self.source, &ranges, false);
                    finish.apply(machine.isa, work, first, volume(&ranges));
                    pooled().for_each(|axis| ranges[axis] = whole[axis].clone());
                    for_each_piece(&|axis| self.line(axis), &ranges, &mut |piece| {
                        if is_constant(piece) {
                            return self.fill(machine, piece, statistic, adds);
                        }
                        let nest = output_loops(piece, [&output.strides, &shares.strides]);
                        copy_or_add(
                            machine,
                            nest,
                            [output.ty, work],
                            [output.ptr, shares.ptr],
                            adds,
                        );
                    });
                }
            }
        });
    }

    /// # Safety
    /// As [`Self::run`].
    unsafe fn by_reduction(
        &self,
        machine: Machine<'_>,
        Arithmetic { statistic, work, nudge, adds }: Arithmetic,
    ) {
        let Self { output, source, .. } = self;
        for_each_piece(&|axis| self.line(axis), self.ranges, &mut |piece| {
            let (op, divisor) = match statistic {
                Statistic::Max => (Op::Max, 1),
                _ => (Op::Add, divisor(piece)),
            };
            let fold = Fold {
                op,
                work,
                finish: Finish { divisor: divisor as f64, nudge },
                output: output.ty,
                adds,
            };
            // SAFETY: the caller's contract.
            unsafe {
                if is_constant(piece) {
                    return self.fill(machine, piece, statistic, adds);
                }
                let nest = reduction_loops(piece, [&output.strides, &source.strides]);
                fold.of_tensor(machine, nest, source.ty, [output.ptr, source.ptr]);
            }
        });
    }

    /// # Safety
    /// As [`Self::run`].
    unsafe fn by_element(&self, machine: Machine<'_>, statistic: Statistic, adds: bool) {
        let Self { output, source, .. } = self;
        let (ptrs, strides) = ([output.ptr, source.ptr], &source.strides[..]);
        machine.share_box(self.ranges, &|machine, ranges| {
            for_each_piece(&|axis| self.line(axis), ranges, &mut |piece| {
                let outputs = output_loops(piece, [&output.strides, strides]);
                // SAFETY: the caller's contract. Only 64-bit integers bring a maximum here.
                unsafe {
                    match statistic {
                        _ if is_constant(piece) => self.fill(machine, piece, statistic, adds),
                        Statistic::Mean(rounding) => {
                            let taps = tap_loops(piece, [strides]);
                            exact::means(
                                [output.ty, source.ty],
                                &outputs,
                                &taps,
                                ptrs,
                                divisor(piece),
                                rounding,
                            );
                        }
                        Statistic::Max => {
                            let taps = tap_loops(piece, [strides; 2]);
                            outputs.for_each_element(ptrs, |[to, from]| {
                                to.write(
                                    exact::first_maximum(source.ty, &taps, [from; 2])[0]
                                        .read::<u64>(),
                                );
                            });
                        }
                        Statistic::Shares => {
                            let divisor = &|axis, tap| self.tap_divisor(axis, &piece[axis], tap);
                            exact::Shares { ty: source.ty, piece, strides, divisor }
                                .write(&outputs, ptrs, adds);
                        }
                    }
                }
            });
        });
    }
}

fn divisor(piece: &[Run]) -> u64 {
    piece.iter().map(|run| run.divisor as u64).product()
}
