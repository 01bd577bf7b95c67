//! Axes whose outputs depend on their sources in a few regular ways.
//!
//! A padded or pooled axis is a handful of runs: an interior, and its borders. One run from each axis
//! makes a piece, which is plain nested loops with no test inside.

use core::ops::Range;

use super::{Nest, PerAxis};

/// Evenly spaced outputs on one axis, which read evenly spaced sources in the same way.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    /// The first output, how many there are, and the distance between them.
    pub first: usize,
    pub len: usize,
    pub step: usize,
    /// The outputs come again this many times, `period` apart, from the same sources.
    pub repeats: usize,
    pub period: usize,
    /// The first output's first source, and the distance to the next output's.
    pub source: usize,
    pub source_step: isize,
    /// How many sources each output has, and the distance between them. With none, it is a constant.
    pub taps: usize,
    pub tap_step: isize,
    /// Whether an earlier run has these outputs too, so that this one adds to them.
    pub adds: bool,
}

impl Run {
    /// Outputs that copy the sources at their own indices.
    pub fn plain(outputs: Range<usize>) -> Self {
        let (first, len) = (outputs.start, outputs.len());
        Self {
            first,
            len,
            step: 1,
            repeats: 1,
            period: 0,
            source: first,
            source_step: 1,
            taps: 1,
            tap_step: 0,
            adds: false,
        }
    }

    /// Its outputs as ranges of neighbours, without their repeats.
    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        let (count, each) = if self.step == 1 { (1, self.len) } else { (self.len, 1) };
        (0..count)
            .map(move |index| self.first + index * self.step)
            .map(move |first| first..first + each)
    }
}

pub trait Line: Sync {
    /// Gives non-empty runs that cover `outputs`: each once, and then maybe again by runs that add.
    fn runs(&self, outputs: Range<usize>, each: &mut dyn FnMut(Run));
}

/// Visits every piece of a box, as one run per axis. An axis with no line is plain, and so is every
/// axis after a run with no taps.
///
/// It takes no more stack for more axes, but lists a line's runs again for each of them, so they must be few.
pub fn for_each_piece<'a>(
    line: &dyn Fn(usize) -> Option<&'a dyn Line>,
    ranges: &[Range<usize>],
    visit: &mut dyn FnMut(&[Run]),
) {
    let (mut piece, mut axis) = (PerAxis::new(), 0);
    piece.extend(ranges.iter().cloned().map(Run::plain));
    // How many runs of each axis have been taken.
    let mut taken = PerAxis::from_elem(0, ranges.len());
    while let Some(range) = ranges.get(axis) {
        let (plain, mut numbers) = (Run::plain(range.clone()), 0..);
        let mut next = (taken[axis] == 0).then_some(plain);
        if let Some(line) = line(axis) {
            line.runs(range.clone(), &mut |run| {
                if numbers.next() == Some(taken[axis]) {
                    next = Some(run);
                }
            });
        }
        (piece[axis], taken[axis]) = next.map_or((plain, 0), |run| (run, taken[axis] + 1));
        match next {
            Some(run) if run.taps == 0 || axis + 1 == ranges.len() => visit(&piece),
            Some(_) => axis += 1,
            None if axis == 0 => return,
            None => axis -= 1,
        }
    }
    visit(&[]);
}

pub fn is_constant(piece: &[Run]) -> bool {
    piece.iter().any(|run| run.taps == 0)
}

/// The loops over a piece's outputs. Operand 0 is indexed as they are, and the rest as the sources.
pub fn output_loops<const N: usize>(piece: &[Run], strides: [&[isize]; N]) -> Nest<N> {
    let mut nest = Nest::new();
    for (axis, run) in piece.iter().enumerate() {
        let scaled = |output: usize, source: isize| {
            core::array::from_fn(|operand| {
                strides[operand][axis].wrapping_mul(if operand == 0 {
                    output as isize
                } else {
                    source
                })
            })
        };
        nest.advance(1, scaled(run.first, run.source as isize));
        nest.push(run.len, scaled(run.step, run.source_step));
        nest.push(run.repeats, scaled(run.period, 0));
    }
    nest
}

/// The loops over one output's sources, in the order of the axes.
pub fn tap_loops<const N: usize>(piece: &[Run], strides: [&[isize]; N]) -> Nest<N> {
    let mut nest = Nest::new();
    for (axis, run) in piece.iter().enumerate() {
        nest.push(run.taps, strides.map(|strides| strides[axis].wrapping_mul(run.tap_step)));
    }
    nest
}

/// Both kinds of loop, with the output standing still along the taps.
pub fn reduction_loops(piece: &[Run], [output, source]: [&[isize]; 2]) -> Nest<2> {
    let mut nest = output_loops(piece, [output, source]);
    tap_loops(piece, [source])
        .axes
        .iter()
        .for_each(|taps| nest.push(taps.len, [0, taps.strides[0]]));
    nest
}
