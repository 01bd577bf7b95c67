//! How one padded axis maps onto its input.

use core::ops::Range;

use super::PadMode;
use crate::error::{Result, ensure, error};

/// One axis of a [`Pad`](super::Pad), resolved for an input length.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PadAxis {
    pub(crate) mode: PadMode,
    /// The input index of the first element that survives cropping.
    pub(crate) first_kept: usize,
    pub(crate) kept: usize,
    /// The output index of that element.
    pub(crate) before: usize,
    /// The output's length.
    pub(crate) padded: usize,
}

/// Consecutive outputs that read the input at a constant step.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Segment {
    pub(crate) start: usize,
    pub(crate) len: usize,
    /// The first output's input index, or `None` for the fill value.
    pub(crate) source: Option<usize>,
    /// 1, 0 or -1.
    pub(crate) step: isize,
    /// The segment occurs this many times, a [period](PadAxis::period) apart.
    pub(crate) repeats: usize,
}

impl PadAxis {
    pub(super) fn new(len: usize, (before, after): (isize, isize), mode: PadMode) -> Result<Self> {
        let padded = len as i128 + before as i128 + after as i128;
        let amounts = (before, after);
        ensure!(padded >= 0, Shape, "pads {amounts:?} on length {len} leave length {padded}");
        let padded = isize::try_from(padded)
            .map_err(|_| error!(Shape, "pads {amounts:?} on length {len} overflow"))?;
        let first_kept = before.min(0).unsigned_abs().min(len);
        let kept = (len - first_kept).saturating_sub(after.min(0).unsigned_abs());
        ensure!(
            kept > 0 || mode == PadMode::Constant || before.max(after) <= 0,
            Shape,
            "pads {amounts:?} on length {len} leave mode {mode:?} no element to copy"
        );
        // All that repeats a single element is the same.
        let mode = if kept == 1 && mode != PadMode::Constant { PadMode::Edge } else { mode };
        Ok(Self {
            mode,
            first_kept,
            kept,
            before: before.clamp(0, padded) as usize,
            padded: padded as usize,
        })
    }

    /// The outputs that are the kept input itself.
    pub(crate) fn interior(&self) -> Range<usize> {
        self.before..self.before + self.kept
    }

    /// Whether every output is the same input. Borders of its own would double the pieces of a pad.
    pub(crate) fn repeats_one(&self) -> bool {
        self.kept == 1 && self.mode != PadMode::Constant
    }

    /// The distance after which the output repeats itself, in the modes where it does.
    pub(crate) fn period(&self) -> Option<usize> {
        match self.mode {
            PadMode::Constant | PadMode::Edge => None,
            PadMode::Reflect => Some(2 * self.kept - 2),
            PadMode::Symmetric => Some(2 * self.kept),
            PadMode::Wrap => Some(self.kept),
        }
    }

    /// The longest segment that starts at output `start` and ends by `end`.
    pub(crate) fn segment_at(&self, start: usize, end: usize) -> Segment {
        let Self { before, kept, .. } = *self;
        let copies = self.mode != PadMode::Constant;
        let (source, step, len) = match self.period() {
            None if start < before => (copies.then_some(0), 0, before - start),
            None if start >= before + kept => (copies.then(|| kept - 1), 0, usize::MAX),
            None => (Some(start - before), 1, before + kept - start),
            Some(period) => {
                let phase = match start.checked_sub(before) {
                    Some(past) => past % period,
                    None => period - 1 - (before - start - 1) % period,
                };
                let mirrored = period - phase - usize::from(self.mode == PadMode::Symmetric);
                if phase < kept {
                    (Some(phase), 1, kept - phase)
                } else {
                    (Some(mirrored), -1, period - phase)
                }
            }
        };
        let source = source.map(|index| self.first_kept + index);
        Segment { start, len: len.min(end - start), source, step, repeats: 1 }
    }

    /// Covers `outputs` with at most seven segments, however long the padding is.
    pub(crate) fn segments(self, outputs: Range<usize>) -> impl Iterator<Item = Segment> {
        let period = if outputs.is_empty() { None } else { self.period() };
        let (period, repeats) = match period.map(|period| (period, outputs.len() / period)) {
            Some((period, repeats)) if repeats >= 3 => (period, repeats),
            _ => (0, 0),
        };
        let repeated = self.plain_segments(outputs.start..outputs.start + period);
        let rest = self.plain_segments(outputs.start + period * repeats..outputs.end);
        repeated.map(move |segment| Segment { repeats, ..segment }).chain(rest)
    }

    fn plain_segments(self, mut outputs: Range<usize>) -> impl Iterator<Item = Segment> {
        core::iter::from_fn(move || {
            let segment =
                (!outputs.is_empty()).then(|| self.segment_at(outputs.start, outputs.end))?;
            outputs.start += segment.len;
            Some(segment)
        })
    }

    /// No [field](Self::field) of this many outputs is longer.
    pub(super) fn longest_field(&self, outputs: usize) -> usize {
        // Neighbouring outputs read neighbouring inputs, except across a wrap's seam.
        let has_seam = self.mode == PadMode::Wrap && self.padded > self.kept && outputs > 1;
        if has_seam { self.kept } else { outputs.min(self.kept) }
    }

    /// The smallest range of the input that `outputs` read.
    pub(crate) fn field(&self, outputs: Range<usize>) -> Range<usize> {
        let ranges = self.segments(outputs).filter_map(|segment| {
            let first = segment.source?;
            let last = first.wrapping_add_signed(segment.step * (segment.len - 1) as isize);
            Some(first.min(last)..first.max(last) + 1)
        });
        ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
    }
}
