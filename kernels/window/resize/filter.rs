//! Which sources each output of a resized axis reads, and with what weights.

use core::ops::Range;

use libm::{ceil, floor};

use crate::kernels::window::axis::bezout;

/// Where output `i` lies among the sources.
#[derive(Clone, Copy, Debug)]
pub enum Mapping {
    /// At exactly `(i * times + plus) / over`.
    Ratio { times: i128, plus: i128, over: i128 },
    /// At `(i + shift) / scale - shift`.
    Scaled { shift: f64, scale: f64 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Weights {
    /// One source: the one above, if the way to it has been gone further than `limit`, or as far and `is_inclusive`.
    Nearest {
        limit: f64,
        is_inclusive: bool,
    },
    Linear,
    /// Keys's, with this coefficient.
    Cubic(f64),
}

/// Neither length is zero.
#[derive(Clone, Copy, Debug)]
pub struct Filter {
    pub sources: usize,
    pub outputs: usize,
    pub mapping: Mapping,
    pub weights: Weights,
    /// By how much the weights are stretched, against aliasing. It is at least 1.
    pub stretch: f64,
    /// Whether what lies outside is left out, and not taken from the edge.
    pub excludes_outside: bool,
}

impl Filter {
    /// The source at or below an output, and the share of the way to the next.
    fn position(&self, output: usize) -> (i64, f64) {
        match self.mapping {
            Mapping::Ratio { times, plus, over } => {
                let numerator = output as i128 * times + plus;
                let below = match (i64::try_from(numerator), i64::try_from(over)) {
                    (Ok(numerator), Ok(over)) => numerator.div_euclid(over).into(),
                    _ => numerator.div_euclid(over),
                };
                (below as i64, (numerator - below * over) as i64 as f64 / over as i64 as f64)
            }
            Mapping::Scaled { shift, scale } => {
                let position = (output as f64 + shift) / scale - shift;
                (floor(position) as i64, position - floor(position))
            }
        }
    }

    /// After how many outputs their weights come again, and how many sources further on.
    pub(super) fn period(&self) -> Option<[usize; 2]> {
        let Mapping::Ratio { times, over, .. } = self.mapping else { return None };
        let [times, over] = [times, over].map(|term| i64::try_from(term).ok());
        let (common, _) = bezout(times?, over?);
        Some([over? / common, times? / common].map(|term| term as usize))
    }

    /// The sources from one output to the next.
    fn step(&self) -> f64 {
        match self.mapping {
            Mapping::Ratio { times, over, .. } => times as f64 / over as f64,
            Mapping::Scaled { scale, .. } => 1.0 / scale,
        }
    }

    /// No source this far from an output has any weight.
    fn radius(&self) -> f64 {
        self.stretch * if matches!(self.weights, Weights::Cubic(_)) { 2.0 } else { 1.0 }
    }

    /// Whether each output is the source with its number.
    #[inline(never)]
    pub fn is_identity(&self) -> bool {
        self.sources == self.outputs
            && self.stretch == 1.0
            && self.position(0) == (0, 0.0)
            && (self.step() == 1.0 || self.outputs == 1)
    }

    /// The first and the last source that an output reads, which may lie outside.
    fn ends(&self, (below, fraction): (i64, f64)) -> [i64; 2] {
        match self.weights {
            Weights::Nearest { limit, is_inclusive } => {
                [below + i64::from(fraction > limit || (is_inclusive && fraction == limit)); 2]
            }
            _ => [
                below + floor(fraction - self.radius()) as i64 + 1,
                below + ceil(fraction + self.radius()) as i64 - 1,
            ],
        }
    }

    fn clamp(&self, source: i64) -> usize {
        source.clamp(0, self.sources as i64 - 1) as usize
    }

    /// The sources that some outputs may read.
    pub fn field(&self, outputs: Range<usize>) -> Range<usize> {
        match self.is_identity() {
            true => outputs,
            false => {
                self.clamp(self.ends(self.position(outputs.start))[0])
                    ..self.clamp(self.ends(self.position(outputs.end - 1))[1]) + 1
            }
        }
    }

    /// A length that no field of so many outputs exceeds.
    #[inline(never)]
    pub fn longest_field(&self, outputs: usize) -> usize {
        (ceil((outputs - 1) as f64 * self.step() + 2.0 * self.radius()) as usize)
            .saturating_add(1)
            .min(self.sources)
    }

    /// A length that the outputs that read so many neighbouring sources never exceed.
    pub fn longest_reach(&self, sources: usize) -> usize {
        ((sources as f64 + 2.0 * self.radius()) / self.step() + 2.0).min(self.outputs as f64)
            as usize
    }

    fn weight(&self, distance: f64) -> f64 {
        let x = distance.abs() / self.stretch;
        match self.weights {
            Weights::Cubic(a) if x <= 1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
            Weights::Cubic(a) => a * (x - 1.0) * (x - 2.0) * (x - 2.0),
            Weights::Linear | Weights::Nearest { .. } => (1.0 - x).max(0.0),
        }
    }

    /// Visits each source of an output once, in order, with its weight.
    pub(super) fn for_each_tap(&self, output: usize, mut visit: impl FnMut(usize, f64)) {
        let (below, fraction) = self.position(output);
        let [mut first, mut last] = self.ends((below, fraction));
        let is_between =
            [first, last] == [below, below + 1] && first >= 0 && last < self.sources as i64;
        // The rest takes several divisions to find these two.
        if is_between && self.weights == Weights::Linear && self.stretch == 1.0 {
            visit(first as usize, 1.0 - fraction);
            return visit(last as usize, fraction);
        }
        if first == last || (fraction == 0.0 && self.stretch == 1.0) {
            return visit(self.clamp(if first == last { first } else { below }), 1.0);
        }
        if self.excludes_outside {
            [first, last] = [first, last].map(|end| self.clamp(end) as i64);
        }
        let weight = |source: i64| self.weight((source - below) as f64 - fraction);
        let (scale, mut gathered) = (1.0 / (first..last + 1).map(weight).sum::<f64>(), 0.0);
        for source in first..last + 1 {
            gathered += weight(source);
            if source == last || self.clamp(source) != self.clamp(source + 1) {
                visit(self.clamp(source), core::mem::take(&mut gathered) * scale);
            }
        }
    }
}
