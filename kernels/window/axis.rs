//! The windows of one axis: which sources each output reads.

use core::ops::Range;

use crate::kernels::loops::runs::{Line, Run};

/// How a window moves from one output to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spacing {
    Stride(i64),
    /// By one position, where only every so many positions hold a source: a stride's gradient.
    Fraction(i64),
    /// Output `o` is part `first + o` of `length` positions from `origin`, and no tap leaves its part.
    Adaptive {
        length: u64,
        parts: u64,
        first: u64,
        origin: i64,
    },
}

/// Tap `t` of the first output is at position `start + t * dilation`. Only taps that meet one of
/// the `sources` are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Windows {
    pub outputs: usize,
    pub sources: i64,
    pub start: i64,
    pub taps: i64,
    pub dilation: i64,
    pub spacing: Spacing,
}

/// About how many sources neighbouring outputs read.
#[derive(Clone, Copy)]
pub struct Field {
    pub pace: f32,
    /// Those of one output.
    pub reach: f32,
    pub sources: f32,
}

impl Field {
    #[inline]
    pub fn len(self, outputs: f32) -> f32 {
        ((outputs - 1.0) * self.pace + self.reach).min(self.sources)
    }
}

/// Rounds towards positive infinity. Most divisors are 1, and a division is slow.
#[inline]
pub fn div_up(value: i64, divisor: i64) -> i64 {
    if divisor == 1 { value } else { -(-value).div_euclid(divisor) }
}

/// The greatest common divisor, and how many times `step` comes to it, modulo `period`.
pub fn bezout(step: i64, period: i64) -> (i64, i64) {
    let (mut a, mut b) = ((period, 0), (step % period, 1));
    while b.0 != 0 {
        (a, b) = (b, (a.0 % b.0, a.1 - a.0 / b.0 * b.1));
    }
    (a.0, a.1.rem_euclid(period / a.0))
}

/// The step between adaptive windows that makes the fewest runs of `count` of them, about how many sources that is, and how many
/// `parts` of a source it misses by. The candidates are the convergents of their ratio.
fn near_period(length: u64, parts: u64, count: usize) -> (usize, isize, i64) {
    let (mut before, mut now) =
        ((0u64, 1u64, -(parts as i64)), (1, length / parts, (length % parts) as i64));
    let (mut best, mut fewest) = ((count, 0, 0), count as f32);
    while now.0 < count as u64 {
        let runs = now.0 as f32 + 2.0 * count as f32 * now.2.abs() as f32 / parts as f32;
        if runs < fewest {
            (best, fewest) = ((now.0 as usize, now.1 as isize, now.2), runs);
        }
        let Some(times) = before.2.unsigned_abs().checked_div(now.2.unsigned_abs()) else { break };
        (before, now) = (
            now,
            (before.0 + times * now.0, before.1 + times * now.1, before.2 + times as i64 * now.2),
        );
    }
    best
}

impl Windows {
    /// Each output reads the source at its own index.
    #[inline]
    pub fn plain(len: usize) -> Self {
        Self::sliding(len, len as i64, 1, 1)
    }

    /// Windows of neighbouring taps that start at the first source.
    #[inline]
    pub fn sliding(outputs: usize, sources: i64, taps: i64, stride: i64) -> Self {
        Self { outputs, sources, start: 0, taps, dilation: 1, spacing: Spacing::Stride(stride) }
    }

    /// Cuts the sources into `outputs` windows, which overlap where a cut falls inside a source.
    pub fn adaptive(outputs: usize, sources: usize) -> Self {
        let (length, parts) = (sources as u64, outputs as u64);
        let (whole, rest) = ((length / parts) as i64, (length % parts) as i64);
        if rest == 0 {
            return Self::sliding(outputs, length as i64, whole, whole.max(1));
        }
        let taps = whole + if parts as i64 % rest == 0 { 1 } else { 2 };
        let spacing = Spacing::Adaptive { length, parts, first: 0, origin: 0 };
        Self { spacing, ..Self::sliding(outputs, length as i64, taps, 1) }
    }

    /// The windows of the gradient: each source reads the outputs that read it.
    #[inline(never)]
    pub fn transposed(self) -> Self {
        let (outputs, sources) = (self.sources as usize, self.outputs as i64);
        let spacing = match self.spacing {
            Spacing::Adaptive { .. } => return Self::adaptive(outputs, self.outputs),
            // No two sources are a stride apart, so any stride will do, and this one keeps taps few.
            _ if sources == 1 && self.dilation == 1 => Spacing::Fraction(self.taps),
            Spacing::Stride(stride) => Spacing::Fraction(stride),
            Spacing::Fraction(stride) => Spacing::Stride(stride),
        };
        let spacing = if spacing == Spacing::Fraction(1) { Spacing::Stride(1) } else { spacing };
        Self { outputs, sources, start: 1 - self.span() - self.start, spacing, ..self }
    }

    /// Drops the taps that no window has on a source.
    #[inline(never)]
    pub fn trimmed(self) -> Self {
        let Spacing::Stride(stride) = self.spacing else { return self };
        let (first, end) = (self.taps_met(self.outputs - 1).start, self.taps_met(0).end);
        let spacing = Spacing::Stride(if self.outputs == 1 { 1 } else { stride });
        let trimmed = self.part(first.min(self.taps - 1), (end - first).max(1));
        Self { spacing, dilation: if trimmed.taps == 1 { 1 } else { self.dilation }, ..trimmed }
    }

    /// The windows of `taps` taps, after the first `skip`.
    #[inline]
    pub fn part(self, skip: i64, taps: i64) -> Self {
        Self { start: self.start + skip * self.dilation, taps, ..self }
    }

    #[inline(never)]
    pub fn is_plain(&self) -> bool {
        *self == Self::plain(self.outputs)
    }

    /// Whether there is one window, which has every source.
    #[inline(never)]
    pub fn is_global(&self) -> bool {
        *self == Self::sliding(1, self.sources, self.sources, 1)
    }

    /// The positions from a window's first tap to its last.
    #[inline]
    pub fn span(&self) -> i64 {
        (self.taps - 1) * self.dilation + 1
    }

    /// The most taps of a window that meet a source.
    #[inline(never)]
    pub fn most_taps(&self) -> i64 {
        let taps = match self.spacing {
            Spacing::Fraction(period) => {
                div_up(self.taps, period / bezout(self.dilation, period).0)
            }
            _ => self.taps,
        };
        taps.min(self.sources)
    }

    /// How many sources the windows move on by for each output.
    #[inline(never)]
    pub fn pace(&self) -> f32 {
        match self.spacing {
            Spacing::Stride(stride) => stride as f32,
            Spacing::Fraction(period) => 1.0 / period as f32,
            Spacing::Adaptive { length, parts, .. } => length as f32 / parts as f32,
        }
    }

    #[inline(never)]
    pub fn rough_field(&self) -> Field {
        let pace = self.pace();
        Field {
            pace,
            reach: (self.span() - 1) as f32 * pace.min(1.0) + 1.0,
            sources: self.sources.max(1) as f32,
        }
    }

    /// About the most sources that `len` neighbouring outputs read, wherever they start.
    #[inline(never)]
    pub fn most_sources(&self, len: usize) -> usize {
        if self.is_plain() {
            len
        } else {
            (self.rough_field().len(len as f32 + 1.0) as usize).max(1)
        }
    }

    /// The positions of an output's first tap, and past its last.
    #[inline]
    fn reach(&self, output: usize) -> Range<i64> {
        let first = match self.spacing {
            Spacing::Stride(stride) => self.start + output as i64 * stride,
            Spacing::Fraction(_) => self.start + output as i64,
            Spacing::Adaptive { length, parts, first, origin } => {
                let cut = u128::from(first + output as u64) * u128::from(length);
                let end = origin + (cut + u128::from(length)).div_ceil(parts.into()) as i64;
                let first = self.start + (cut / u128::from(parts)) as i64;
                return first..end.min(first + self.taps);
            }
        };
        first..first + self.span()
    }

    /// A range of sources that holds all the taps of some outputs.
    pub fn field(&self, outputs: Range<usize>) -> Range<i64> {
        let (mut start, mut end) =
            (self.reach(outputs.start).start, self.reach(outputs.end - 1).end);
        match self.spacing {
            Spacing::Fraction(period) => {
                (start, end) = (div_up(start, period), div_up(end, period))
            }
            Spacing::Stride(_) | Spacing::Adaptive { .. } => {}
        }
        let start = start.clamp(0, self.sources);
        start..end.clamp(start, self.sources)
    }

    /// Whether all windows lie before, after or between the sources.
    #[inline(never)]
    pub fn meet_nothing(&self) -> bool {
        let Spacing::Stride(stride) = self.spacing else {
            return self.field(0..self.outputs).is_empty();
        };
        let first =
            div_up(1 - self.span() - self.start, stride).clamp(0, self.outputs as i64 - 1) as usize;
        self.field(first..first + 1).is_empty()
    }

    /// The windows of some outputs, over some sources. Both are counted from 0 again.
    #[inline]
    pub fn within(&self, outputs: Range<usize>, sources: Range<i64>) -> Self {
        let (skipped, mut spacing) = (outputs.start as i64, self.spacing);
        let moved = match &mut spacing {
            Spacing::Stride(stride) => skipped * *stride - sources.start,
            Spacing::Fraction(period) => skipped - sources.start * *period,
            Spacing::Adaptive { first, origin, .. } => {
                (*first, *origin) = (*first + skipped as u64, *origin - sources.start);
                -sources.start
            }
        };
        let (outputs, sources) = (outputs.len(), sources.end - sources.start);
        Self { outputs, sources, start: self.start + moved, spacing, ..*self }
    }

    /// The windows of some outputs, over all sources.
    #[inline(never)]
    pub fn of_outputs(&self, outputs: Range<usize>) -> Self {
        self.within(outputs, 0..self.sources)
    }

    /// The windows of some outputs over their field, and where that starts. Ranges that are alike
    /// give equal windows.
    #[inline(never)]
    pub fn local(&self, outputs: Range<usize>) -> (Self, usize) {
        let field = self.field(outputs.clone());
        (self.within(outputs, field.clone()), field.start as usize)
    }

    /// The outputs whose windows cross no end of the sources.
    #[inline(never)]
    pub fn interior(&self) -> Range<usize> {
        let (start, end) = match self.spacing {
            Spacing::Stride(stride) => {
                let room = self.sources - self.span() + 1 - self.start;
                (div_up(-self.start, stride), div_up(room, stride))
            }
            Spacing::Fraction(period) => {
                (1 - period - self.start, self.sources * period - self.span() + 1 - self.start)
            }
            Spacing::Adaptive { .. } => (0, 0),
        };
        let start = start.clamp(0, self.outputs as i64);
        start as usize..end.clamp(start, self.outputs as i64) as usize
    }

    pub fn has_borders(&self) -> bool {
        self.interior().len() < self.outputs
    }

    /// The taps of an output that meet a source. The spacing must not be a fraction.
    #[inline]
    fn taps_met(&self, output: usize) -> Range<i64> {
        let reach = self.reach(output);
        let before = |end: i64| div_up((end.min(reach.end) - reach.start).max(0), self.dilation);
        before(0)..before(self.sources)
    }

    /// How many taps every output has, if they all have as many.
    #[inline(never)]
    pub fn uniform_taps(&self) -> Option<usize> {
        let is_regular = matches!(self.spacing, Spacing::Stride(_));
        let uniform = self.outputs == 1 || (is_regular && !self.has_borders());
        uniform.then(|| self.taps_met(0)).map(|taps| (taps.end - taps.start) as usize)
    }

    /// Visits the runs of windows that have no taps.
    pub fn empty_runs(&self, each: &mut dyn FnMut(Run)) {
        let meets = |output: usize| !self.field(output..output + 1).is_empty();
        let has_gaps = self.dilation > 1
            || matches!(self.spacing, Spacing::Fraction(period) if period > self.taps);
        if has_gaps || !meets(0) || !meets(self.outputs - 1) {
            self.runs(0..self.outputs, &mut |run| {
                (run.taps == 0).then_some(run).into_iter().for_each(&mut *each)
            });
        }
    }

    /// The outputs whose windows overhang an end by the same taps make a run.
    fn strided_runs(&self, stride: i64, outputs: Range<usize>, each: &mut dyn FnMut(Run)) {
        let mut first = outputs.start;
        while first < outputs.end {
            let (taps, position) = (self.taps_met(first), self.reach(first).start);
            // After how many outputs the last of the first `taps` arrives at `edge`.
            let arrives = |taps: i64, edge: i64| match taps {
                0 => i64::MAX,
                _ => div_up(edge - position - (taps - 1) * self.dilation, stride),
            };
            let len = arrives(taps.start, 0).min(arrives(taps.end, self.sources));
            let len = len.min((outputs.end - first) as i64) as usize;
            each(Run {
                source_step: stride as isize,
                ..self.run(first..first + len, position, taps)
            });
            first += len;
        }
    }

    fn run(&self, outputs: Range<usize>, position: i64, taps: Range<i64>) -> Run {
        Run {
            source: (position + taps.start * self.dilation) as usize,
            taps: (taps.end - taps.start) as usize,
            tap_step: self.dilation as isize,
            ..Run::plain(outputs)
        }
    }

    /// Outputs that are a period apart have ordinary windows of stride 1 between them.
    fn fractional_runs(&self, period: i64, outputs: Range<usize>, each: &mut dyn FnMut(Run)) {
        let (len, (common, inverse)) = (outputs.len() as i64, bezout(self.dilation, period));
        let (tap_period, mut phase) = (period / common, 0);
        while phase < period.min(len) {
            let position = self.start + outputs.start as i64 + phase;
            let gap = (-position).rem_euclid(period);
            // The first tap that lands on a source.
            let skipped = match gap % common {
                0 if inverse == 1 => gap / common,
                0 => {
                    (i128::from(gap / common) * i128::from(inverse) % i128::from(tap_period)) as i64
                }
                _ => self.taps,
            };
            let taps = div_up((self.taps - skipped).max(0), tap_period);
            // Without dilation, the next few phases read the same sources.
            let last_alike =
                if self.dilation == 1 { gap - (self.taps - taps * period).max(0) } else { 0 };
            let more_follow = if phase < len % period { len % period } else { period };
            let repeats = (last_alike + 1).min(more_follow - phase) as usize;
            let windows = Self {
                start: if taps == 0 { 0 } else { (position + skipped * self.dilation) / period },
                dilation: self.dilation / common,
                ..Self::sliding(div_up(len - phase, period) as usize, self.sources, taps.max(1), 1)
            };
            let sources = if taps == 0 { 0 } else { self.sources };
            Self { sources, ..windows }.strided_runs(1, 0..windows.outputs, &mut |run| {
                let step = period as usize;
                let first = outputs.start + phase as usize + run.first * step;
                each(Run { first, step, repeats, period: 1, ..run });
            });
            phase += repeats as i64;
        }
    }

    /// Outputs that are a [period](near_period) apart are alike, until their cuts have drifted past a source.
    fn adaptive_runs(
        &self,
        [length, parts, first]: [u64; 3],
        outputs: Range<usize>,
        each: &mut dyn FnMut(Run),
    ) {
        let (step, source_step, drift) = near_period(length, parts, outputs.len());
        let is_inside = |output: usize| {
            let reach = self.reach(output);
            reach.start >= 0 && reach.end <= self.sources
        };
        // How many steps a cut takes before it is in another source than theirs.
        let steps = |cut: u128| match (cut % u128::from(parts)) as u64 {
            _ if drift == 0 => u64::MAX,
            rest if drift > 0 => (parts - 1 - rest) / drift.unsigned_abs(),
            rest => rest / drift.unsigned_abs(),
        };
        for mut output in outputs.clone().take(step) {
            while output < outputs.end {
                let mut more = (outputs.end - 1 - output) / step;
                if more > 0 {
                    let cut = u128::from(first + output as u64) * u128::from(length);
                    more = (more as u64).min(steps(cut)).min(steps(cut + u128::from(length) - 1))
                        as usize;
                    more *= usize::from(is_inside(output) && is_inside(output + more * step));
                }
                let run = self.run(
                    output..output + more + 1,
                    self.reach(output).start,
                    self.taps_met(output),
                );
                each(Run { step, source_step, ..run });
                output += (more + 1) * step;
            }
        }
    }
}

impl Line for Windows {
    fn runs(&self, outputs: Range<usize>, each: &mut dyn FnMut(Run)) {
        match self.spacing {
            Spacing::Stride(stride) => self.strided_runs(stride, outputs, each),
            Spacing::Fraction(period) => self.fractional_runs(period, outputs, each),
            Spacing::Adaptive { length, parts, first, .. } => {
                self.adaptive_runs([length, parts, first], outputs, each)
            }
        }
    }
}
