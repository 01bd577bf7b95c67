//! The vector loop for long windows that overlap: running folds, in the manner of van Herk.
//!
//! A *group* of neighbouring windows has a position in common. A running fold backwards from there gives each
//! window its start, and one forwards its end. That is three folds an element for any length, and nothing is subtracted.

use super::divisor::factor;
use super::fold::Fold;
use crate::kernels::loops::Axis;
use crate::kernels::simd::{Element, Lane, Ptr, Simd, Vector, opaque, opaque_count};
use crate::kernels::window::axis::div_up;

/// The bytes in the vectors that lines are gathered for. Only `f32` has wider ones.
pub const VECTOR_BYTES: usize = 32;

/// The terms of a float sum that are added in turn, before they join a compensated one.
const BLOCK: i64 = 16;

/// Windows of neighbouring taps. Output `o` has the positions from `start + o * stride` on, and source `s` is at `s * period`.
#[derive(Clone, Copy)]
pub struct Spans {
    pub start: i64,
    pub taps: i64,
    pub stride: i64,
    pub sources: i64,
}

impl Spans {
    #[inline(always)]
    fn first(&self, output: i64) -> i64 {
        self.start + output * self.stride
    }
}

/// What [`fold_running`] does. Operand 0 is the target, and operand 1 the source.
#[derive(Clone, Copy)]
pub struct Running {
    pub rows: Axis<2>,
    pub columns: Axis<2>,
    /// The outputs. Its second stride is that of the sources.
    pub steps: Axis<2>,
    pub spans: Spans,
    pub period: i64,
    /// The outputs in a group, and those of the first group that come before output 0.
    pub group: i64,
    pub skipped: i64,
    /// The forward windows whose taps a mean divides by, besides `divisor`. If it `weighs`, they are the sources'.
    pub counted: Spans,
    /// The first of those that meet no end, and their count.
    pub interior: (i64, u64),
    pub divides: bool,
    pub weighs: bool,
    pub divisor: f64,
}

/// A fold from a group's pivot, one way.
struct Sweep {
    ptrs: [Ptr; 2],
    steps: [isize; 2],
    /// The outputs, and the sources on this side.
    lens: [i64; 2],
    /// The positions that the first output takes.
    due: i64,
    /// The first window that is [counted](Running::counted), and the step to the next.
    counted: [i64; 2],
}

impl Running {
    /// The two sweeps of the group from output `first`.
    #[inline(never)]
    fn sweeps(&self, [to, from]: [Ptr; 2], first: i64) -> [Sweep; 2] {
        let Self { steps: Axis { len, strides }, spans, period, group, .. } = *self;
        let (start, end) = (first.max(0), (first + group).min(len as i64));
        let pivot = div_up(spans.first(first + group - 1).clamp(0, spans.sources * period), period);
        let sweep = |direction: isize, output: i64, source: i64, sources: i64, due: i64| Sweep {
            ptrs: [to.step(output as usize, strides[0]), from.step(source as usize, strides[1])],
            steps: strides.map(|stride| stride.wrapping_mul(direction)),
            lens: [end - start, sources],
            due,
            counted: [if self.weighs { source } else { output }, direction as i64],
        };
        [
            sweep(-1, end - 1, pivot - 1, pivot, (pivot - 1) * period + 1 - spans.first(end - 1)),
            sweep(
                1,
                start,
                pivot,
                spans.sources - pivot,
                spans.first(start) + spans.taps - pivot * period,
            ),
        ]
    }
}

/// # Safety
/// The rows and columns must be valid for each output and each source. On a vector tier, the columns must be
/// contiguous and hold a vector of `W`s. There must be an output, `skipped` be less than `group`, and a
/// group's windows meet or touch.
#[inline(always)]
pub unsafe fn fold_running<S: Simd, F: Fold<W>, T: Element, W: Lane>(
    simd: S,
    ptrs: [Ptr; 2],
    running: &Running,
) {
    let (len, wide, lanes) = (running.columns.len, S::Group::lanes::<W>(), S::lanes::<W>());
    let (mut row, mut column, mut first) = (0, 0, -running.skipped);
    while row < running.rows.len {
        // Several vectors hide one another's latency. The last overlap those before.
        let is_wide = const { S::BYTES > 0 } && len >= wide && len - column > lanes;
        let (width, running) = (if is_wide { wide } else { lanes }, opaque(running));
        let sweeps = running.sweeps(
            running.columns.step(running.rows.step(ptrs, row), column.min(len - width)),
            first,
        );
        // SAFETY: the caller lends these lanes.
        unsafe {
            if is_wide {
                sweep::<_, F, T, W>(simd.group(), &sweeps[0], true, running);
                sweep::<_, F, T, W>(simd.group(), &sweeps[1], false, running);
            } else {
                // One copy of the loop serves both ways, since a single vector waits for its sums anyway.
                for way in 0..opaque_count(2) {
                    sweep::<_, F, T, W>(simd, &sweeps[way % 2], opaque_count(way) == 0, running);
                }
            }
        }
        first += running.group;
        if first >= running.steps.len as i64 {
            first = -running.skipped;
            (row, column) = if column + width < len { (row, column + width) } else { (row + 1, 0) };
        }
    }
}

/// Gives a group's outputs the starts of their windows, or else folds their ends into those.
///
/// # Safety
/// A vector must be valid at each of the sweep's outputs and sources. Unless it goes backwards, the outputs must be initialised.
#[inline(always)]
unsafe fn sweep<S: Simd, F: Fold<W>, T: Element, W: Lane>(
    simd: S,
    sweep: &Sweep,
    backwards: bool,
    running: &Running,
) {
    let Sweep { ptrs: [mut to, mut from], steps, lens: [outputs, sources], mut due, counted } =
        *sweep;
    let (mut written, mut read, mut scale) = (0, 0, Scale::new(simd));
    let (weighs, period, stride) =
        (F::ROUNDS && running.weighs, running.period, running.spans.stride);
    // A mean keeps its latest terms apart, so that its error does not grow with its length.
    let mut recent = Vector::splat(simd, F::empty());
    let mut earlier = recent;
    loop {
        // SAFETY: no more sources are read than the sweep has, and no more outputs written.
        unsafe {
            if due > 0 && read < sources {
                let mut values = Vector::load_as::<T>(simd, from);
                // Only floats have gradients.
                if T::IS_FLOAT && weighs {
                    values = scale.apply::<F>(running, counted[0] + counted[1] * read, values);
                }
                // The operands keep their order, which decides between zeros of either sign.
                recent = if backwards && F::IS_IDEMPOTENT {
                    F::two(values, recent)
                } else {
                    F::two(recent, values)
                };
                (from, read, due) = (from.offset(steps[1]).opaque(), read + 1, due - period);
                if F::ROUNDS && read % BLOCK == 0 {
                    // What the rounding loses starts the next block (Kahan). An infinity loses nothing.
                    let sum = earlier + recent;
                    let lost = recent - (sum - earlier);
                    (earlier, recent) = (sum, lost.without((lost * W::zero()).is_nan()));
                }
                if due > 0 {
                    continue;
                }
            }
            let mut fold = if F::ROUNDS { earlier + recent } else { recent };
            if !backwards {
                fold = F::two(Vector::load(simd, to), fold);
                if F::ROUNDS && running.divides {
                    fold = scale.apply::<F>(running, counted[0] + written, fold);
                }
            }
            fold.store(to);
        }
        (to, written, due) = (to.offset(steps[0]).opaque(), written + 1, due + stride);
        if written == outputs {
            return;
        }
    }
}

/// Divides by the taps of a window.
struct Scale<S: Simd, W: Lane> {
    /// The first of the windows that the factor is for, and their count.
    windows: (i64, u64),
    factor: Vector<S, W>,
    divides: bool,
}

impl<S: Simd, W: Lane> Scale<S, W> {
    #[inline(always)]
    fn new(simd: S) -> Self {
        Self { windows: (0, 0), factor: Vector::splat(simd, W::one()), divides: false }
    }

    #[inline(always)]
    fn apply<F: Fold<W>>(
        &mut self,
        running: &Running,
        window: i64,
        values: Vector<S, W>,
    ) -> Vector<S, W> {
        if (window - self.windows.0) as u64 >= self.windows.1 {
            let Running { counted, interior, divisor, weighs, .. } = *opaque(running);
            let first = counted.first(window);
            let divisor = divisor
                * ((first + counted.taps).min(counted.sources) - first.max(0)).max(1) as f64;
            self.windows =
                if ((window - interior.0) as u64) < interior.1 { interior } else { (0, 0) };
            (self.factor, self.divides) = factor(values.simd, divisor, !weighs);
        }
        F::scale(values, self.factor, self.divides)
    }
}
