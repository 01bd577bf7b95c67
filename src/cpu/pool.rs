//! AvgPool and MaxPool, as runs along each axis.

use core::ops::Range;

use smallvec::SmallVec;

use super::job::Task;
use super::work::Corners;
use super::{Builtin, Work};
use crate::kernels::pool::{self, Geometry, Statistic, Windows};
use crate::kernels::runs::{Line, Run};
use crate::ops::{AvgPool, IndexOrder, MaxPool, Pool, Rounding, Window};
use crate::tensor::Dims;

pub(super) enum Outcome {
    Statistic(Statistic),
    /// With what each axis's index counts for in an element's number.
    MaxAndIndices(Dims<isize>),
    MaxGradient,
}

pub(super) struct PoolWork {
    axes: SmallVec<[(Forward, Backward); 4]>,
    pub(super) corners: Corners,
    pub(super) outcome: Outcome,
}

impl PoolWork {
    fn new<R>(
        pool: &Pool<R>,
        task: &Task<'_>,
        counts_padding: bool,
        outcome: Outcome,
    ) -> Option<Self> {
        let forward = |window| Forward { window, counts_padding };
        let axes = pool.resolve(task.input_shape()).ok()?.into_iter().map(forward);
        Some(Self {
            axes: axes.map(|axis| (axis, Backward::new(axis))).collect(),
            corners: Corners::of(task),
            outcome,
        })
    }

    pub(super) fn rank(&self) -> usize {
        self.axes.len()
    }

    /// The windows of each axis of the tensors.
    pub(super) fn windows(&self, is_backward: bool) -> Dims<Option<&dyn Windows>> {
        let mut windows = Dims::from_elem(None, self.rank() + 2);
        for (forward, backward) in &self.axes {
            windows[forward.window.axis] =
                Some::<&dyn Windows>(if is_backward { backward } else { forward });
        }
        windows
    }
}

impl Builtin for AvgPool {
    fn prepare(&self, task: &Task<'_>, work: &mut Work) -> Option<()> {
        let rounding = match self.rounding_mode() {
            Rounding::HalfAwayFromZero => pool::Rounding::HalfAway,
            Rounding::HalfToEven => pool::Rounding::HalfEven,
            Rounding::TowardZero => pool::Rounding::TowardZero,
            Rounding::Down => pool::Rounding::Down,
        };
        let statistic =
            if task.is_backward { Statistic::Shares } else { Statistic::Mean(rounding) };
        *work = Work::Pool(PoolWork::new(
            self,
            task,
            self.counts_padding(),
            Outcome::Statistic(statistic),
        )?);
        Some(())
    }
}

impl Builtin for MaxPool {
    fn prepare(&self, task: &Task<'_>, work: &mut Work) -> Option<()> {
        let mut pool = PoolWork::new(self, task, false, Outcome::Statistic(Statistic::Max))?;
        if task.is_backward {
            pool.outcome = Outcome::MaxGradient;
        } else if let Some(order) = self.index_order() {
            let shape = task.input_shape();
            let mut axes: Dims = (0..shape.len()).collect();
            if order == IndexOrder::ColumnMajor {
                axes[pool.axes[0].0.window.axis..][..pool.rank()].reverse();
            }
            let (mut numbering, mut count) = (Dims::from_elem(0, shape.len()), 1);
            for &axis in axes.iter().rev() {
                numbering[axis] = count as isize;
                count *= shape[axis];
            }
            pool.outcome = Outcome::MaxAndIndices(numbering);
        }
        *work = Work::Pool(pool);
        Some(())
    }
}

/// An axis whose outputs are the windows.
#[derive(Clone, Copy)]
struct Forward {
    window: Window,
    counts_padding: bool,
}

impl Forward {
    /// The windows that lie wholly on the input.
    fn interior(&self) -> Range<usize> {
        let window = &self.window;
        window.first_reaching(0, 0)
            ..window.first_reaching(window.kernel - 1, window.input_len as i64)
    }

    /// The windows whose divisor is the whole kernel.
    fn uniform(&self) -> Range<usize> {
        let window = &self.window;
        let padded_end = window.input_len as i64 + window.after as i64;
        if self.counts_padding {
            0..window.first_reaching(window.kernel - 1, padded_end)
        } else {
            self.interior()
        }
    }

    /// What decides a window's run: its taps and its divisor, which an empty one has no use for.
    fn kind(&self, output: usize) -> (Range<usize>, usize) {
        let taps = self.window.taps(output);
        if taps.is_empty() {
            (0..0, 1)
        } else {
            (taps, self.window.count(output, self.counts_padding))
        }
    }
}

impl Line for Forward {
    fn runs(&self, outputs: Range<usize>, each: &mut dyn FnMut(Run)) {
        let (window, interior, mut first) = (&self.window, self.interior(), outputs.start);
        while first < outputs.end {
            let (taps, divisor) = self.kind(first);
            let end = match interior.contains(&first) {
                true => interior.end.min(outputs.end),
                false => (first + 1..outputs.end)
                    .find(|&next| self.kind(next) != (taps.clone(), divisor))
                    .unwrap_or(outputs.end),
            };
            each(Run {
                source: window.position(first, taps.start) as usize,
                source_step: window.stride as isize,
                taps: taps.len(),
                tap_step: window.dilation as isize,
                divisor,
                ..Run::plain(first..end)
            });
            first = end;
        }
    }
}

impl Windows for Forward {
    fn geometry(&self) -> Geometry {
        let Window { input_len, output_len, kernel, stride, dilation, before, .. } = self.window;
        let taps = kernel.min(input_len).max(1);
        Geometry {
            outputs: output_len,
            sources: input_len,
            taps,
            divisor: if self.counts_padding { kernel } else { taps },
            span: (kernel as u64 - 1) * dilation as u64 + 1,
            stride,
            before,
            is_backward: false,
        }
    }

    fn field(&self, outputs: Range<usize>) -> Range<usize> {
        self.window.field(outputs)
    }

    fn regular(&self) -> Range<usize> {
        self.interior()
    }

    fn source_divisor(&self, _: usize) -> usize {
        1
    }
}

/// An axis whose outputs are the input's elements, and whose sources are the windows that have them.
struct Backward {
    forward: Forward,
    /// The greatest common divisor of the stride and the dilation.
    common: usize,
    /// The windows that have one element are this far apart.
    window_step: usize,
    /// How many strides come to `common`, modulo the dilation.
    inverse: u64,
}

impl Backward {
    fn new(forward: Forward) -> Self {
        let Window { stride, dilation, .. } = forward.window;
        // Euclid's algorithm: each remainder is its multiple of the stride, modulo the dilation.
        let (mut a, mut b) = ((dilation as i64, 0), ((stride % dilation) as i64, 1));
        while b.0 != 0 {
            (a, b) = (b, (a.0 % b.0, a.1 - a.0 / b.0 * b.1));
        }
        let (common, window_step) = (a.0 as usize, dilation / a.0 as usize);
        Self { forward, common, window_step, inverse: a.1.rem_euclid(window_step as i64) as u64 }
    }

    /// The first window that has `element` as a tap, and how many do.
    fn sources(&self, element: usize) -> (usize, usize) {
        let (window, around) = (&self.forward.window, self.field(element..element + 1));
        if window.dilation == 1 || around.is_empty() {
            return (around.start, around.len());
        }
        let past =
            (element as i64 - window.position(around.start, 0)) as u64 % window.dilation as u64;
        let skipped = (past / self.common as u64 * self.inverse % self.window_step as u64) as usize;
        let reaches = past.is_multiple_of(self.common as u64) && skipped < around.len();
        if reaches {
            (around.start + skipped, (around.len() - skipped).div_ceil(self.window_step))
        } else {
            (0, 0)
        }
    }

    /// The first element after `element` that may have other sources.
    fn next_change(&self, element: usize) -> usize {
        let (window, around) = (&self.forward.window, self.field(element..element + 1));
        if window.dilation > 1 {
            return element + 1;
        }
        let joins = (around.end < window.output_len).then(|| window.position(around.end, 0));
        let leaves = (!around.is_empty()).then(|| window.position(around.start, window.kernel));
        joins.into_iter().chain(leaves).fold(window.input_len as i64, i64::min) as usize
    }

    /// Runs that each repeat one element's sources over its neighbours, and over `len` strides.
    fn phases(&self, elements: Range<usize>, len: usize, each: &mut dyn FnMut(Run)) {
        let (mut first, step, tap_step) =
            (elements.start, self.forward.window.stride, self.window_step as isize);
        while first < elements.end {
            let ((source, taps), end) =
                (self.sources(first), self.next_change(first).min(elements.end));
            each(Run {
                len,
                step,
                repeats: end - first,
                period: 1,
                source,
                taps,
                tap_step,
                ..Run::plain(first..end)
            });
            first = end;
        }
    }

    /// Between widely dilated taps, even a border repeats with the stride.
    fn border(&self, elements: Range<usize>, each: &mut dyn FnMut(Run)) {
        let (Window { stride, dilation, .. }, mut first) = (self.forward.window, elements.start);
        while dilation / 2 > stride && first < elements.end {
            let end = self.next_edge(first).min(elements.end);
            let strides = (end - first) / stride;
            if strides > 0 {
                self.phases(first..first + stride, strides, each);
            }
            self.phases(first + strides * stride..end, 1, each);
            first = end;
        }
        self.phases(first..elements.end, 1, each);
    }

    /// The next element that is whole dilations from an end of the input, its padding or the windows.
    /// Only there can an element's windows, or their divisors, differ from those a stride before.
    fn next_edge(&self, element: usize) -> usize {
        let window = &self.forward.window;
        let (len, past_windows) = (window.input_len as i64, window.position(window.output_len, 0));
        let ends = [window.position(0, 0), 0, len, len + window.after as i64, past_windows];
        let dilation = window.dilation as i64;
        let gap = |end: i64| (end % dilation - element as i64 % dilation - 1).rem_euclid(dilation);
        element.saturating_add(1 + ends.map(gap).into_iter().fold(dilation, i64::min) as usize)
    }

    /// The first element from `element` on at which a window starts, so that no stride is cut in two.
    fn next_start(&self, element: usize) -> usize {
        let window = &self.forward.window;
        let past = (element as u64 + window.before as u64) % window.stride as u64;
        element.saturating_add(if past == 0 { 0 } else { window.stride - past as usize })
    }
}

impl Line for Backward {
    fn runs(&self, outputs: Range<usize>, each: &mut dyn FnMut(Run)) {
        let (window, regular) = (&self.forward.window, self.regular());
        let start = self.next_start(regular.start.max(outputs.start)).min(outputs.end);
        let strides = regular.end.min(outputs.end).saturating_sub(start) / window.stride;
        if strides < 2 {
            return self.border(outputs, each);
        }
        self.border(outputs.start..start, each);
        self.phases(start..start + window.stride, strides, each);
        self.border(start + strides * window.stride..outputs.end, each);
    }
}

impl Windows for Backward {
    fn geometry(&self) -> Geometry {
        let forward = self.forward.geometry();
        let taps = (forward.span - 1) / forward.stride as u64 / self.window_step as u64 + 1;
        let taps = taps.min(forward.outputs as u64) as usize;
        Geometry {
            outputs: forward.sources,
            sources: forward.outputs,
            taps,
            is_backward: true,
            ..forward
        }
    }

    fn field(&self, outputs: Range<usize>) -> Range<usize> {
        let window = &self.forward.window;
        window.first_reaching(window.kernel - 1, outputs.start as i64)
            ..window.first_reaching(0, outputs.end as i64)
    }

    fn regular(&self) -> Range<usize> {
        // From the last tap of the window before the uniform ones, to the start of the one after.
        let (window, uniform) = (&self.forward.window, self.forward.uniform());
        let start = window.position(uniform.start, window.kernel - 1) - window.stride as i64 + 1;
        let clamp = |position: i64| position.clamp(0, window.input_len as i64) as usize;
        clamp(start)..clamp(window.position(uniform.end, 0))
    }

    fn source_divisor(&self, source: usize) -> usize {
        self.forward.window.count(source, self.forward.counts_padding)
    }
}
