//! The calls for [running folds](super::running), which need a vector's worth of lines side by side.
//!
//! Lines that do not lie so are gathered into a buffer, if there is room. A few long lines are first cut into many short ones.

use core::ops::Range;

use super::caller::Caller;
use super::entries;
use super::loops::Folding;
use super::running::{Running, Spans};
use super::script::Address;
use super::vector::CHAINS;
use super::{Spacing, Windows};
use crate::kernels::loops::{Axis, Machine, Nest, cache_bytes, starts};
use crate::kernels::simd::{DetectedTier, SECTION};

/// The bytes in the widest vector that running folds are built for.
pub const VECTOR_BYTES: usize = 32;

/// Where there are lines enough, a segment has this many groups, and this many outputs. It shares a window's sources with the next.
const SEGMENT_GROUPS: usize = 4;
pub const SEGMENT_OUTPUTS: usize = 256;

/// Some lines, and their windows.
#[derive(Clone)]
pub struct Sliding {
    pub lines: Nest<2>,
    /// The bytes between a line's outputs, and between its sources.
    pub steps: [isize; 2],
    pub windows: Windows,
    /// Where the first output is in a [cycle](Windows::cycle). So boxes cut no group in another place.
    pub phase: usize,
    /// See [`Running::counted`].
    pub counted: Option<Windows>,
    pub weighs: bool,
    pub divisor: f64,
}

impl Windows {
    /// The positions between outputs, and between sources.
    fn pitches(&self) -> [i64; 2] {
        match self.spacing {
            Spacing::Stride(stride) => [stride, 1],
            Spacing::Fraction(period) => [1, period],
            Spacing::Adaptive { .. } => unreachable!("adaptive windows do not slide"),
        }
    }

    /// Outputs that are this far apart have their taps on the same positions.
    fn classes(&self) -> usize {
        (self.dilation / super::axis::bezout(self.pitches()[0], self.dilation).0) as usize
    }

    /// The windows of one such class over its own sources, the first of those, and the step between them.
    fn undilated(&self, class: usize) -> (Self, [i64; 2]) {
        let ([stride, period], dilation, classes) = (self.pitches(), self.dilation, self.classes());
        let (position, (common, inverse)) =
            (self.start + class as i64 * stride, super::axis::bezout(period, dilation));
        let step = dilation / common;
        let first =
            (i128::from(position / common) * i128::from(inverse)).rem_euclid(step.into()) as i64;
        let sources =
            if position % common == 0 { (self.sources - first + step - 1) / step } else { 0 };
        let spacing = match period / common {
            1 => Spacing::Stride(stride / (dilation / classes as i64)),
            period => Spacing::Fraction(period),
        };
        let (outputs, start) = (
            self.outputs.saturating_sub(class).div_ceil(classes),
            (position - first * period) / dilation,
        );
        (Self { outputs, sources, start, dilation: 1, spacing, ..*self }, [first, step])
    }

    /// As many undilated windows as have a position in common, and move on by whole sources if they can.
    fn group(&self) -> usize {
        let [stride, period] = self.pitches();
        (self.taps / period * period / stride).max(1) as usize
    }

    /// The outputs after which every class starts a group again.
    pub fn cycle(&self) -> usize {
        self.undilated(0).0.group().saturating_mul(self.classes())
    }

    fn spans(&self) -> Spans {
        Spans {
            start: self.start,
            taps: self.taps,
            stride: self.pitches()[0],
            sources: self.sources,
        }
    }
}

impl Sliding {
    /// The same lines, with only some of their outputs.
    fn part(&self, outputs: Range<usize>) -> Self {
        let (mut part, sources) = (self.clone(), self.windows.field(outputs.clone()));
        let counted = if self.weighs {
            sources.start as usize..sources.end as usize
        } else {
            outputs.clone()
        };
        part.counted = self.counted.map(|all| all.within(counted, 0..all.sources));
        part.lines.advance(outputs.start, [self.steps[0], 0]);
        part.lines.advance(sources.start as usize, [0, self.steps[1]]);
        (part.phase, part.windows) =
            (self.phase + outputs.start, self.windows.within(outputs, sources));
        part
    }

    /// The outputs whose windows and divisors meet no end.
    fn interior(&self) -> Range<usize> {
        let (all, counted) =
            (self.windows.interior(), self.counted.map(|counted| counted.interior()));
        let uniform = match counted {
            Some(sources) if self.weighs => self
                .windows
                .within(0..self.windows.outputs, sources.start as i64..sources.end as i64)
                .interior(),
            _ => counted.unwrap_or(all.clone()),
        };
        all.start.max(uniform.start)..all.end.min(uniform.end)
    }
}

impl Caller<'_, '_> {
    /// Adds the calls for each class of outputs.
    #[inline(never)]
    pub fn slide(&mut self, all: &Sliding) {
        let classes = all.windows.classes();
        for class in 0..classes.min(all.windows.outputs) {
            let (windows, [first, step]) = all.windows.undilated(class);
            let counted = if all.weighs { first as usize } else { class };
            let mut own = Sliding {
                steps: [
                    all.steps[0].wrapping_mul(classes as isize),
                    all.steps[1].wrapping_mul(step as isize),
                ],
                windows,
                phase: (all.phase + class) / classes,
                counted: all.counted.map(|all| all.undilated(counted).0),
                ..all.clone()
            };
            own.lines.advance(class, [all.steps[0], 0]);
            own.lines.advance(first as usize, [0, all.steps[1]]);
            let columns = own.lines.innermost();
            if self.running_tier(columns).lanes(self.folding.lanes.size()) >= self.running_lanes() {
                self.run_lines(&own, [self.operands[0], self.operands[1]]);
            } else {
                self.slide_segments(&own);
            }
        }
    }

    fn sizes(&self) -> [usize; 2] {
        [self.folding.lanes.size(), self.folding.source.size()]
    }

    fn running_lanes(&self) -> usize {
        self.tier.fitting(VECTOR_BYTES).lanes(self.folding.lanes.size())
    }

    fn running_tier(&self, columns: Axis<2>) -> DetectedTier {
        let is_contiguous = columns.strides == self.sizes().map(|size| size as isize);
        self.tier.fitting(if is_contiguous { columns.len * self.folding.lanes.size() } else { 0 })
    }

    /// The bytes that one line of some outputs takes in the buffers.
    fn line_bytes(&self, windows: &Windows, outputs: usize) -> usize {
        let [target, source] = self.sizes();
        (windows.rough_field().len(outputs as f32) as usize)
            .saturating_mul(source)
            .saturating_add(outputs * target)
    }

    /// Cuts the interior into segments that are alike, which are then lines themselves.
    fn slide_segments(&mut self, all: &Sliding) {
        let (windows, interior, lanes) = (&all.windows, all.interior(), self.running_lanes());
        let ([stride, period], outputs) = (windows.pitches(), windows.outputs);
        let group = windows.group().max(period as usize);
        let first = (interior.start + all.phase).next_multiple_of(group) - all.phase;
        let groups = interior.end.saturating_sub(first) / group;
        let (lines, wide) = (all.lines.elements(), CHAINS * lanes);
        let bytes = self.program.room().min(cache_bytes(2) / 2) / wide;
        let (fitting, filling) =
            (bytes / self.line_bytes(windows, group), groups.saturating_mul(lines) / wide);
        let len =
            group * SEGMENT_GROUPS.max(SEGMENT_OUTPUTS / group).min(fitting).min(filling).max(1);
        let count = groups * group / len;
        if count < 2 || (lines >= wide && self.line_bytes(windows, outputs) <= bytes) {
            return self.gather(all);
        }
        let mut segments = all.part(first..first + len);
        let jumps = [len as isize, (len as i64 * stride / period) as isize];
        let strides = [0, 1].map(|operand| all.steps[operand].wrapping_mul(jumps[operand]));
        segments.lines.push(count, strides);
        self.gather(&segments);
        for border in [0..first, first + count * len..outputs] {
            if !border.is_empty() {
                self.slide_segments(&all.part(border));
            }
        }
    }

    /// Folds copies of the lines, in which the longest loop over them is innermost.
    #[inline(never)]
    fn gather(&mut self, all: &Sliding) {
        let (operands, mut outer) = ([self.operands[0], self.operands[1]], all.lines.clone());
        let (sizes, lanes) = (self.sizes(), self.running_lanes());
        let longest = (0..outer.axes.len()).max_by_key(|&axis| outer.axes[axis].len);
        let mut columns = longest.map_or(Axis::UNIT, |axis| outer.axes.remove(axis));
        // The few channels of a pixel go together, which makes each copy a plain transposition. So do a few lines' segments.
        let lens = [all.windows.outputs, all.windows.sources.max(1) as usize];
        let bytes = [0, 1].map(|side| lens[side].saturating_mul(sizes[side]));
        let lines = |room: usize| room / bytes[0].saturating_add(bytes[1]);
        let (fitting, wide) =
            (lines(self.program.room().saturating_sub(4 * VECTOR_BYTES)), CHAINS * lanes);
        let is_chunk = |axis: &Axis<2>| {
            axis.reach(1) == all.steps[1] && axis.len * SECTION <= fitting * sizes[1]
        };
        let fills =
            |axis: &Axis<2>| columns.len < wide && axis.len * columns.len <= fitting.min(2 * wide);
        let chunk = outer.axes.iter().position(is_chunk).or(outer.axes.iter().position(fills));
        let chunk = chunk.map_or(Axis::UNIT, |axis| outer.axes.remove(axis));
        let wanted = (lines(cache_bytes(1) / 2) / wide).max(1) * wide;
        let most =
            wanted.div_ceil(chunk.len).next_multiple_of(lanes).min(fitting / chunk.len).max(1);
        let width = columns.len.min(
            [wide, lanes, 1]
                .into_iter()
                .find(|&grain| grain <= most)
                .map_or(1, |grain| most / grain * grain),
        );
        let rest = (columns.len % width).next_multiple_of(lanes).min(width);
        let (mut held, mut others) = ([None; 2], None);
        if lanes > 1 && all.windows.sources > 0 && width * chunk.len * sizes[0] >= SECTION {
            held =
                bytes.map(|bytes| self.program.take(bytes.saturating_mul(width * chunk.len)).ok());
        }
        if let [Some(to), Some(from)] = held {
            // The copy's loops, with the buffer as its second operand.
            let sides = [0, 1].map(|side| {
                let mut nest = Nest::new();
                nest.push(lens[side], [all.steps[side], 0]);
                nest.push(chunk.len, [chunk.strides[side], 0]);
                nest.push(width, [columns.strides[side], 0]);
                nest.make_dense(1, sizes[side], false);
                let mut nest = nest.select([side, 1 - side]);
                nest.follow(0);
                let ty = [self.folding.lanes, self.folding.source][side];
                ty.copy_from(ty, Machine::new(self.tier, 0), nest)
            });
            let strides = sizes.map(|size| size as isize);
            let row = Axis { len: width * chunk.len, strides };
            let steps = [0, 1].map(|side| row.reach(side));
            let copies = Sliding { lines: Nest::from_iter([row]), steps, ..all.clone() };
            if let Some(axis) = longest.filter(|_| (1..width).contains(&rest)) {
                others = Some(Sliding {
                    lines: all.lines.narrowed(axis, columns.len - rest..columns.len),
                    ..all.clone()
                });
                columns.len -= columns.len % width;
            }
            outer.for_each(operands.map(Address::as_offset), |lines| {
                for first in starts(columns.len, width) {
                    let [target, source] = columns.step(lines, first);
                    self.program.copy(&sides[1], [from, operands[1].with_offset(source)]);
                    self.run_lines(&copies, [to, from]);
                    self.program.copy(&sides[0], [operands[0].with_offset(target), to]);
                }
            });
        } else {
            self.run_lines(all, operands);
        }
        held.into_iter().flatten().for_each(|buffer| self.program.free(buffer));
        others.inspect(|others| self.gather(others));
    }

    fn run_lines(&mut self, sliding: &Sliding, operands: [Address; 2]) {
        let Sliding { windows, steps, weighs, divisor, .. } = *sliding;
        let (mut outer, group) = (sliding.lines.clone(), windows.group());
        let (columns, rows) = (outer.pop(), outer.pop());
        let counted = sliding.counted.unwrap_or(Windows::plain(isize::MAX as usize / 2));
        let running = Running {
            rows,
            columns,
            steps: Axis { len: windows.outputs, strides: steps },
            spans: windows.spans(),
            period: windows.pitches()[1],
            group: group as i64,
            skipped: (sliding.phase % group) as i64,
            counted: counted.spans(),
            interior: (counted.interior().start as i64, counted.interior().len() as u64),
            divides: !weighs && (divisor > 1.0 || sliding.counted.is_some()),
            weighs,
            divisor,
        };
        let Folding { statistic, source, lanes } = self.folding;
        let entry = entries::running(self.running_tier(columns), (statistic, source, lanes));
        self.program.call_running(entry, running, &outer, operands);
    }
}
