//! The calls for [running folds](crate::kernels::window::vector::running), which need a vector's worth of lines side by side.
//!
//! Lines that do not lie so are gathered into a buffer, if there is room. A few long lines are first cut into many short ones.

use core::ops::Range;

use super::leaf::Leaf;
use super::program::Full;
use super::script::Kernel;
use crate::kernels::loops::runs::Run;
use crate::kernels::loops::{Axis, Machine, Nest, cache_bytes, starts};
use crate::kernels::simd::{DetectedTier, SECTION};
use crate::kernels::window::axis::bezout;
use crate::kernels::window::block::Address;
use crate::kernels::window::entries;
use crate::kernels::window::route::SEGMENT_OUTPUTS;
use crate::kernels::window::vector::CHAINS;
use crate::kernels::window::vector::choice::Folding;
use crate::kernels::window::vector::running::{Running, Spans, VECTOR_BYTES};
use crate::kernels::window::{Spacing, Windows};

/// Where there are lines enough, a segment has this many groups. It shares a window's sources with the next.
const SEGMENT_GROUPS: usize = 4;

/// Some lines, and their windows.
#[derive(Clone)]
struct Sliding {
    lines: Nest<2>,
    /// The bytes between a line's outputs, and between its sources.
    steps: [isize; 2],
    windows: Windows,
    /// Where the first output is in a [cycle](Windows::cycle). So boxes cut no group in another place.
    phase: usize,
    /// See [`Running::counted`].
    counted: Option<Windows>,
    weighs: bool,
    divisor: f64,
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
        (self.dilation / bezout(self.pitches()[0], self.dilation).0) as usize
    }

    /// The windows of one such class over its own sources, the first of those, and the step between them.
    #[inline(never)]
    fn undilated(&self, class: usize) -> (Self, [i64; 2]) {
        let ([stride, period], dilation, classes) = (self.pitches(), self.dilation, self.classes());
        let (position, (common, inverse)) =
            (self.start + class as i64 * stride, bezout(period, dilation));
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
    #[inline(never)]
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
    /// The same lines, with only one [class](Windows::classes) of their outputs.
    #[inline(never)]
    fn class(&self, class: usize) -> Self {
        let (classes, (windows, [first, step])) =
            (self.windows.classes(), self.windows.undilated(class));
        let mut lines = self.lines.clone();
        lines.advance(class, [self.steps[0], 0]);
        lines.advance(first as usize, [0, self.steps[1]]);
        let steps = [
            self.steps[0].wrapping_mul(classes as isize),
            self.steps[1].wrapping_mul(step as isize),
        ];
        // A gradient's sources are the windows that are counted.
        let first_counted = if self.weighs { first as usize } else { class };
        let counted = self.counted.map(|all| all.undilated(first_counted).0);
        Self { lines, steps, windows, phase: (self.phase + class) / classes, counted, ..*self }
    }

    /// `count` lines of `len` outputs for each line, from output `first` on. Each must be whole groups and periods of the interior.
    #[inline(never)]
    fn segments(&self, first: usize, len: usize, count: usize) -> Self {
        let (mut segments, [stride, period]) =
            (self.part(first..first + len), self.windows.pitches());
        let jumps = [len as isize, (len as i64 * stride / period) as isize];
        segments.lines.push(count, [0, 1].map(|side| self.steps[side].wrapping_mul(jumps[side])));
        segments
    }

    /// The same lines, with only some of their outputs.
    #[inline(never)]
    fn part(&self, outputs: Range<usize>) -> Self {
        let (mut part, sources) = (self.clone(), self.windows.field(outputs.clone()));
        let counted = if self.weighs {
            sources.start as usize..sources.end as usize
        } else {
            outputs.clone()
        };
        part.counted = self.counted.map(|all| all.of_outputs(counted));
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

/// Lines that are copied to the buffers together: `width` of the columns, each with all of the chunk.
struct Batch {
    /// Which of the loops over the lines the columns are.
    axis: usize,
    width: usize,
    chunk: Option<usize>,
}

impl Leaf<'_, '_> {
    /// Folds windows that slide, whose first is at `phase` in its cycle. A gradient is divided as it is read, by the taps of `weights`.
    #[inline(never)]
    pub fn slide(&mut self, windows: &Windows, phase: usize, weights: Option<Windows>) {
        let (axis, mut lines) = (self.pass.axis, Nest::new());
        self.list_loops(&[(axis, &Run::plain(0..1))], &mut lines);
        let all = Sliding {
            lines: lines.select([0, 1]),
            steps: [0, 1].map(|operand| self.axes[axis].strides[operand]),
            windows: *windows,
            phase,
            counted: weights.or(self.counted[0].copied()),
            weighs: weights.is_some(),
            divisor: self.divisor as f64,
        };
        for class in 0..all.windows.classes().min(all.windows.outputs) {
            let mut rest = all.class(class);
            if self.running_lanes(rest.lines.innermost()) >= self.most_lanes() {
                self.run_lines(&rest, [self.operands[0], self.operands[1]]);
                continue;
            }
            while let Some((first, len, count)) = self.choose_segments(&rest) {
                if first > 0 {
                    self.gather(&mut rest.part(0..first));
                }
                self.gather(&mut rest.segments(first, len, count));
                rest = rest.part(first + count * len..rest.windows.outputs);
            }
            self.gather(&mut rest);
        }
    }

    fn most_lanes(&self) -> usize {
        self.tier.fitting(VECTOR_BYTES).lanes(self.folding.lanes.size())
    }

    fn running_tier(&self, columns: Axis<2>) -> DetectedTier {
        let is_contiguous = columns.strides == self.sizes().map(|size| size as isize);
        let bytes = columns.len.saturating_mul(self.folding.lanes.size());
        // Wider vectors gain only as a whole group.
        let most = VECTOR_BYTES.max(bytes / CHAINS);
        self.tier.fitting(if is_contiguous { bytes.min(most) } else { 0 })
    }

    fn running_lanes(&self, columns: Axis<2>) -> usize {
        self.running_tier(columns).lanes(self.folding.lanes.size())
    }

    /// How many lines of so many outputs the buffers hold in `bytes`.
    #[inline(never)]
    fn lines_in(&self, bytes: usize, windows: &Windows, outputs: usize) -> usize {
        let [target, source] = self.sizes().map(|size| size as f32);
        let sources = if outputs == windows.outputs {
            windows.sources as f32
        } else {
            windows.rough_field().len(outputs as f32)
        };
        (bytes as f32 / (outputs as f32 * target + sources * source)) as usize
    }

    /// Where the segments start, their length and their count, if the lines are too few or too long as they are. Some outputs are left.
    #[inline(never)]
    fn choose_segments(&self, all: &Sliding) -> Option<(usize, usize, usize)> {
        let (windows, interior, wide) = (&all.windows, all.interior(), CHAINS * self.most_lanes());
        let group = windows.group().max(windows.pitches()[1] as usize);
        let first = (interior.start + all.phase).next_multiple_of(group) - all.phase;
        let groups = interior.end.min(windows.outputs - 1).saturating_sub(first) / group;
        let (lines, bytes) = (all.lines.elements(), self.program.room().min(cache_bytes(2) / 2));
        let most = self.lines_in(bytes, windows, group).min(groups.saturating_mul(lines)) / wide;
        let each = SEGMENT_GROUPS.max(SEGMENT_OUTPUTS / group).min(most).max(1);
        let are_enough = lines.min(self.lines_in(bytes, windows, windows.outputs)) >= wide;
        (groups / each > 1 && !are_enough).then_some((first, each * group, groups / each))
    }

    /// `None` if the buffers have no room for lines that fill a vector.
    #[inline(never)]
    fn choose_batch(&self, all: &Sliding) -> Option<Batch> {
        let (axes, lanes, [size, source_size]) = (&all.lines.axes, self.most_lanes(), self.sizes());
        let axis = (0..axes.len()).max_by_key(|&axis| axes[axis].len)?;
        let lines_in = |bytes: usize| self.lines_in(bytes, &all.windows, all.windows.outputs);
        let (columns, wide) = (axes[axis].len, CHAINS * lanes);
        let fitting = lines_in(self.program.room().saturating_sub(4 * VECTOR_BYTES));
        // The few channels of a pixel go together, which makes each copy a plain transposition. So do a few lines' segments.
        let is_pixel = |own: &Axis<2>| {
            own.reach(1) == all.steps[1] && own.len <= fitting * source_size / SECTION
        };
        let fills = |own: &Axis<2>| columns < wide && own.len * columns <= fitting.min(2 * wide);
        let find = |suits: &dyn Fn(&Axis<2>) -> bool| {
            (0..axes.len()).find(|&own| own != axis && suits(&axes[own]))
        };
        let chunk = find(&is_pixel).or_else(|| find(&fills));
        let each = chunk.map_or(1, |chunk| axes[chunk].len);
        let wanted = (lines_in(cache_bytes(1) / 2) / wide).max(1) * wide;
        let most = wanted.div_ceil(each).next_multiple_of(lanes).min(fitting / each);
        let grain = [wide, lanes, 1].into_iter().find(|&grain| grain <= most)?;
        let width = columns.min(most / grain * grain);
        (lanes > 1 && all.windows.sources > 0 && width * each * size >= SECTION).then_some(Batch {
            axis,
            width,
            chunk,
        })
    }

    /// Folds all lines, in batches while there is room.
    #[inline(never)]
    fn gather(&mut self, all: &mut Sliding) {
        while let Some(batch @ Batch { axis, width, .. }) = self.choose_batch(all) {
            // The last few are a batch of their own, of whole vectors. A longer one overlaps the one before.
            let len = all.lines.axes[axis].len;
            let rest = Some((len % width).next_multiple_of(self.most_lanes()))
                .filter(|rest| (1..width).contains(rest));
            if self
                .run_batches(all, &batch, if rest.is_some() { len - len % width } else { len })
                .is_err()
            {
                break;
            }
            let Some(rest) = rest else { return };
            all.lines = all.lines.narrowed(axis, len - rest..len);
        }
        self.run_lines(all, [self.operands[0], self.operands[1]]);
    }

    /// Folds the first `len` columns in the buffers, where they are innermost.
    #[inline(never)]
    fn run_batches(&mut self, all: &Sliding, batch: &Batch, len: usize) -> Result<(), Full> {
        let (mut outer, sizes, [target, source, _]) =
            (all.lines.clone(), self.sizes(), self.operands);
        let mut take = |axis: usize| core::mem::replace(&mut outer.axes[axis], Axis::UNIT);
        let (columns, chunk) = (take(batch.axis), batch.chunk.map_or(Axis::UNIT, take));
        let row = Axis { len: batch.width * chunk.len, strides: sizes.map(|size| size as isize) };
        let (lens, steps) =
            ([all.windows.outputs, all.windows.sources as usize], [row.reach(0), row.reach(1)]);
        let to = self.program.take(lens[0] * steps[0] as usize)?;
        let from = self
            .program
            .take(lens[1] * steps[1] as usize)
            .inspect_err(|_| self.program.free(to))?;
        let copy = |side: usize| {
            let strides = [all.steps[side], chunk.strides[side], columns.strides[side]];
            let dense = [steps[side], (batch.width * sizes[side]) as isize, sizes[side] as isize];
            let nest = Nest::over(
                &[lens[side], chunk.len, batch.width],
                if side == 0 { [&strides, &dense] } else { [&dense, &strides] },
            );
            let ty = [self.folding.lanes, self.folding.source][side];
            ty.copy_from(ty, Machine::new(self.tier, 0), nest)
        };
        let (copies, copied) =
            ([copy(0), copy(1)], Sliding { lines: Nest::from_iter([row]), steps, ..*all });
        outer.for_each([target, source].map(Address::as_offset), |lines| {
            for first in starts(len, batch.width) {
                let offsets = columns.step(lines, first);
                self.program.copy(&copies[1], [from, source.with_offset(offsets[1])]);
                self.run_lines(&copied, [to, from]);
                self.program.copy(&copies[0], [target.with_offset(offsets[0]), to]);
            }
        });
        [to, from].into_iter().for_each(|buffer| self.program.free(buffer));
        Ok(())
    }

    #[inline(never)]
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
        self.program.push(Kernel::Running(entry, running), &outer, operands);
    }
}
