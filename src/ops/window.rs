//! The windows of one pooled axis, which serve the forward and the backward pass.

use core::ops::Range;

use crate::error::{Result, ensure};

/// The largest dilation of a pooling kernel. Later versions may raise it.
pub const MAX_DILATION: usize = 1 << 24;

/// Keeps every position that a window can name inside an `i64`.
const MAX_EXTENT: u128 = 1 << 60;

/// Pooling pads that follow from the input's length, so that there are `ceil(length / stride)`
/// outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AutoPad {
    /// An odd amount puts its extra element at the end.
    SameUpper,
    /// An odd amount puts its extra element at the start.
    SameLower,
}

/// The windows of one pooled axis, resolved for an input length.
///
/// Tap `t` of window `o` is at input index `o * stride + t * dilation - before`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Window {
    /// Which axis of the tensor this is.
    pub axis: usize,
    /// The input's length.
    pub input_len: usize,
    /// The number of windows.
    pub output_len: usize,
    /// The taps in a window.
    pub kernel: usize,
    /// The distance between windows; 1 if there is only one.
    pub stride: usize,
    /// The distance between taps; 1 if there is only one.
    pub dilation: usize,
    /// The padding in front of the input.
    pub before: usize,
    /// The padding behind it.
    pub after: usize,
}

impl Window {
    /// Validates the attributes, applies automatic padding and counts the windows.
    pub(super) fn resolved(mut self, same: Option<AutoPad>, ceil_mode: bool) -> Result<Self> {
        let Self { input_len, kernel, stride, dilation, .. } = self;
        for (name, value) in [("kernel", kernel), ("stride", stride), ("dilation", dilation)] {
            ensure!(value > 0, Argument, "the {name} is 0, expected at least 1");
        }
        let dilation = if kernel == 1 { 1 } else { dilation };
        ensure!(
            dilation <= MAX_DILATION,
            Argument,
            "dilation {dilation} is above the limit of 2^24"
        );
        let span = (kernel - 1) as u128 * dilation as u128 + 1;
        let too_long = || crate::error::error!(Shape, "the window or the padded input is too long");
        if let Some(same) = same {
            let last_start = input_len.div_ceil(stride).saturating_sub(1) * stride;
            let total = (last_start as u128 + span).saturating_sub(input_len as u128);
            let total = usize::try_from(total).map_err(|_| too_long())?;
            self.before = if same == AutoPad::SameUpper { total / 2 } else { total - total / 2 };
            self.after = total - self.before;
            ensure!(input_len > 0, Shape, "\"same\" padding leaves no output for length 0");
        }
        let padded = input_len as u128 + self.before as u128 + self.after as u128;
        if span.max(padded) > MAX_EXTENT {
            return Err(too_long());
        }
        let step = (stride as u128).min(2 * MAX_EXTENT) as i64;
        let ceil_mode = ceil_mode && same.is_none();
        let room = padded as i64 - span as i64 + if ceil_mode { step - 1 } else { 0 };
        let mut last = room.div_euclid(step);
        if ceil_mode && last * step >= input_len as i64 + self.before as i64 {
            last -= 1;
        }
        ensure!(last >= 0, Shape, "no window of span {span} fits the padded length {padded}");
        let output_len = usize::try_from(last + 1).map_err(|_| too_long())?;
        Ok(Self { output_len, dilation, stride: if last == 0 { 1 } else { stride }, ..self })
    }

    /// The input position of a tap, which may lie in the padding.
    #[inline]
    pub(crate) fn position(&self, window: usize, tap: usize) -> i64 {
        window as i64 * self.stride as i64 + tap as i64 * self.dilation as i64 - self.before as i64
    }

    /// How many of a window's taps lie before the position `end`.
    #[inline]
    fn taps_before(&self, window: usize, end: i64) -> usize {
        let distance = (end - self.position(window, 0)).max(0) as u64;
        let taps =
            if self.dilation == 1 { distance } else { distance.div_ceil(self.dilation as u64) };
        taps.min(self.kernel as u64) as usize
    }

    /// The taps of a window that meet the input.
    #[inline]
    pub(crate) fn taps(&self, window: usize) -> Range<usize> {
        self.taps_before(window, 0)..self.taps_before(window, self.input_len as i64)
    }

    /// The first window in which `tap` lies at `position` or later; the window count if none does.
    #[inline]
    pub(crate) fn first_reaching(&self, tap: usize, position: i64) -> usize {
        let distance = (position - self.position(0, tap)).max(0) as u64;
        let window =
            if self.stride == 1 { distance } else { distance.div_ceil(self.stride as u64) };
        window.min(self.output_len as u64) as usize
    }

    /// No [field](Self::field) of this many windows, at least one, is longer.
    pub(super) fn longest_field(&self, windows: usize) -> usize {
        let reach = self.position(windows - 1, self.kernel - 1) - self.position(0, 0);
        (reach + 1).min(self.input_len as i64) as usize
    }

    /// The smallest range of the input that `windows` read.
    pub(crate) fn field(&self, windows: Range<usize>) -> Range<usize> {
        let (len, last_tap) = (self.input_len as i64, self.kernel - 1);
        let start = windows.start.max(self.first_reaching(last_tap, 0));
        let end = windows.end.min(self.first_reaching(0, len));
        let read = |window: usize| {
            let taps = self.taps(window);
            (!taps.is_empty())
                .then(|| (self.position(window, taps.start), self.position(window, taps.end - 1)))
        };
        // Windows that overhang an end meet the input in at most `dilation` different ways. Of those
        // that do not, only the outermost can extend the field.
        let inner = [self.first_reaching(0, 0), self.first_reaching(last_tap, len).wrapping_sub(1)];
        let outer = (start..end).take(self.dilation).chain((start..end).rev().take(self.dilation));
        let candidates =
            outer.chain(inner.into_iter().filter(|window| (start..end).contains(window)));
        let ends = candidates.filter_map(read).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        ends.map_or(0..0, |(first, last)| first as usize..last as usize + 1)
    }
}
