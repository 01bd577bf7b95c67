//! The taps of one pass, listed in scratch memory.

use core::{ops::Range, slice};

use super::{Filter, Weights};
use crate::kernels::DType;
use crate::kernels::simd::Ptr;

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Tap {
    pub source: usize,
    /// A [pattern](DType::pattern) of the lanes' type. In `u16` lanes, 2^16 stands for 1.
    pub weight: u64,
}

pub struct Table<'a> {
    first: usize,
    /// Where each target's taps start, and then where the last one's end.
    starts: &'a [usize],
    taps: &'a [Tap],
}

/// A filter in one direction. A gradient's targets are the forward pass's sources.
#[derive(Clone, Debug)]
pub struct Pass {
    pub axis: usize,
    pub filter: Filter,
    pub is_backward: bool,
    pub targets: Range<usize>,
}

impl Pass {
    /// A length that what so many targets read never exceeds.
    #[inline(never)]
    pub fn longest_field(&self, targets: usize) -> usize {
        if self.is_backward {
            self.filter.longest_reach(targets)
        } else {
            self.filter.longest_field(targets)
        }
    }

    /// The sources that all of its targets may read.
    #[inline(never)]
    pub fn whole_field(&self) -> Range<usize> {
        if self.is_backward {
            0..self.filter.outputs
        } else {
            self.filter.field(self.targets.clone())
        }
    }

    pub fn only_picks(&self) -> bool {
        !self.is_backward && matches!(self.filter.weights, Weights::Nearest { .. })
    }

    pub fn is_linear(&self) -> bool {
        self.filter.weights == Weights::Linear
    }

    fn most_taps(&self) -> usize {
        let outputs = if self.is_backward { self.filter.outputs } else { self.targets.len() };
        outputs.saturating_mul(self.filter.longest_field(1))
    }

    /// It is a multiple of a tap's size.
    #[inline(never)]
    pub fn table_bytes(&self) -> usize {
        self.most_taps().saturating_add(self.targets.len() + 2).min(usize::MAX / size_of::<Tap>())
            * size_of::<Tap>()
    }

    /// # Safety
    /// `memory` must be aligned and initialised, hold [`Self::table_bytes`], and be the table's alone for `'a`.
    pub unsafe fn table<'a>(&self, memory: Ptr, lanes: DType) -> Table<'a> {
        let (count, filter) = (self.targets.len(), &self.filter);
        // SAFETY: both lists lie in the memory, one after the other, and any bits are a tap.
        let (taps, starts) = unsafe {
            let starts = memory.element::<Tap>(self.most_taps());
            (
                slice::from_raw_parts_mut(memory.cast::<Tap>(), self.most_taps()),
                slice::from_raw_parts_mut(starts.cast::<usize>(), count + 2),
            )
        };
        let tap = |source, weight: f64| Tap {
            source,
            weight: lanes.pattern_of(if lanes == DType::U16 {
                (weight * 65536.0 + 0.5).min(65535.0)
            } else {
                weight
            }),
        };
        let [period, shift] = filter.period().unwrap_or([usize::MAX, 0]);
        starts.fill(0);
        if self.is_backward {
            (0..filter.outputs).for_each(|output| {
                filter.for_each_tap(output, |target, _| starts[target + 2] += 1)
            });
            (2..count + 2).for_each(|target| starts[target] += starts[target - 1]);
        }
        for (number, output) in
            if self.is_backward { 0..filter.outputs } else { self.targets.clone() }.enumerate()
        {
            if !self.is_backward {
                starts[number + 1] = starts[number];
                let earlier =
                    number.checked_sub(period).map_or(0..0, |it| starts[it]..starts[it + 1]);
                // Taps that an end of the axis may have moved are not like any others.
                if let (Some(first), Some(last)) =
                    (taps[earlier.clone()].first(), taps[earlier.clone()].last())
                    && first.source > 0
                    && last.source + shift + 1 < filter.sources
                {
                    for place in earlier {
                        taps[starts[number + 1]] =
                            Tap { source: taps[place].source + shift, ..taps[place] };
                        starts[number + 1] += 1;
                    }
                    continue;
                }
            }
            filter.for_each_tap(output, |source, weight| {
                let (target, source) =
                    if self.is_backward { (source, output) } else { (number, source) };
                taps[starts[target + 1]] = tap(source, weight);
                starts[target + 1] += 1;
            });
        }
        Table { first: self.targets.start, starts, taps }
    }
}

impl Table<'_> {
    /// The starts of some targets and the end of the last, and the taps that those count in.
    pub fn of(&self, targets: Range<usize>) -> (&[usize], &[Tap]) {
        (&self.starts[targets.start - self.first..=targets.end - self.first], self.taps)
    }

    pub fn taps_of(&self, target: usize) -> &[Tap] {
        &self.taps[self.starts[target - self.first]..self.starts[target + 1 - self.first]]
    }

    /// The sources that some targets read, or the first if they read none.
    pub fn field(&self, targets: Range<usize>) -> Range<usize> {
        let read = self.of(targets).0.windows(2).filter(|ends| ends[0] < ends[1]);
        let fields = read.map(|ends| self.taps[ends[0]].source..self.taps[ends[1] - 1].source + 1);
        fields.reduce(|all, one| all.start.min(one.start)..all.end.max(one.end)).unwrap_or(0..1)
    }
}
