//! The vector loop for long windows that overlap: running folds, in the manner of van Herk.
//!
//! A *group* of neighbouring windows has a position in common. A running fold backwards from there gives each
//! window its start, and one forwards its end. That is three folds an element for any length, and nothing is subtracted.

use super::axis::div_up;
use super::divisor::is_reciprocal_exact;
use super::fold::Fold;
use crate::kernels::loops::Axis;
use crate::kernels::simd::{Element, Lane, Ptr, Simd, Vector, opaque, opaque_count};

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

/// # Safety
/// The rows and columns must be valid for each output and each source. On a vector tier, the columns must be
/// contiguous and hold a vector of `W`s. The windows of a group must meet, or touch.
#[inline(always)]
pub unsafe fn fold_running<S: Simd, F: Fold<W>, T: Element, W: Lane>(
    simd: S,
    ptrs: [Ptr; 2],
    running: &Running,
) {
    let Running { rows, columns, steps, group, skipped, .. } = *running;
    let (wide, lanes) = (S::Group::lanes::<W>(), S::lanes::<W>());
    for row in 0..rows.len {
        let mut column = 0;
        while column < columns.len {
            // Several vectors hide one another's latency. The last overlap those before.
            let is_wide =
                const { S::BYTES > 0 } && columns.len >= wide && columns.len - column > lanes;
            let width = if is_wide { wide } else { lanes };
            let line = columns.step(rows.step(ptrs, row), column.min(columns.len - width));
            let mut first = -skipped;
            while first < steps.len as i64 {
                // SAFETY: the caller lends these lanes.
                unsafe {
                    if is_wide {
                        sweep::<_, F, T, W>(simd.group(), line, first, true, running);
                        sweep::<_, F, T, W>(simd.group(), line, first, false, running);
                    } else {
                        // One copy of the loop serves both ways, since a single vector waits for its sums anyway.
                        for way in 0..opaque_count(2) {
                            sweep::<_, F, T, W>(simd, line, first, opaque_count(way) == 0, running);
                        }
                    }
                }
                first += group;
            }
            column += width;
        }
    }
}

/// Gives the outputs of the group from `first` the starts of their windows, or else folds their ends into those.
///
/// # Safety
/// The line must be valid for a vector at all outputs and sources.
#[inline(always)]
unsafe fn sweep<S: Simd, F: Fold<W>, T: Element, W: Lane>(
    simd: S,
    [to, from]: [Ptr; 2],
    first: i64,
    backwards: bool,
    running: &Running,
) {
    let Running { steps, spans, period, group, .. } = *opaque(running);
    let outputs = first.max(0)..(first + group).min(steps.len as i64);
    let pivot = div_up(spans.first(first + group - 1).clamp(0, spans.sources * period), period);
    // The first output and source, the sources on this side, and the positions that the output has yet to take.
    let (direction, output, source, sources, mut due) = match backwards {
        true => (
            -1,
            outputs.end - 1,
            pivot - 1,
            pivot,
            (pivot - 1) * period + 1 - spans.first(outputs.end - 1),
        ),
        false => (
            1,
            outputs.start,
            pivot,
            spans.sources - pivot,
            spans.first(outputs.start) + spans.taps - pivot * period,
        ),
    };
    let [to_step, from_step] = steps.strides;
    let (mut to, mut from) =
        (to.step(output as usize, to_step), from.step(source as usize, from_step));
    let (mut written, mut read) = (0, 0);
    let is_mean = const { W::IS_FLOAT && !F::IS_IDEMPOTENT };
    let (weighs, mut scale) = (is_mean && running.weighs, Scale::new(simd));
    // A float sum keeps its latest terms apart, so that its error does not grow with its length.
    let mut recent = Vector::splat(simd, F::empty());
    let mut earlier = recent;
    loop {
        // SAFETY: no more sources are read than this side has, and each output once. The sweep backwards has written it.
        unsafe {
            if due > 0 && read < sources {
                let mut values = Vector::load_as::<T>(simd, from);
                if weighs {
                    values = scale.apply::<F>(running, source + direction * read, values);
                }
                // The operands keep their order, which decides between zeros of either sign.
                recent = if backwards { F::two(values, recent) } else { F::two(recent, values) };
                (from, read, due) =
                    (from.step(direction as usize, from_step).opaque(), read + 1, due - period);
                if is_mean && read % BLOCK == 0 {
                    // What the rounding loses starts the next block (Kahan). An infinity loses nothing.
                    let sum = earlier + recent;
                    let lost = recent - (sum - earlier);
                    (earlier, recent) = (sum, lost.without((lost - lost).is_nan()));
                }
                if due > 0 {
                    continue;
                }
            }
            let mut fold = if is_mean { earlier + recent } else { recent };
            if !backwards {
                fold = F::two(Vector::load(simd, to), fold);
                if is_mean && running.divides {
                    fold = scale.apply::<F>(running, output + written, fold);
                }
            }
            fold.store(to);
        }
        (to, written, due) =
            (to.step(direction as usize, to_step).opaque(), written + 1, due + spans.stride);
        if written == outputs.end - outputs.start {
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
            self.divides = !weighs && !is_reciprocal_exact(divisor);
            self.factor = Vector::splat(
                values.simd,
                W::from_f64(if self.divides { divisor } else { divisor.recip() }),
            );
        }
        F::scale(values, self.factor, self.divides)
    }
}
