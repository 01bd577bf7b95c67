//! What a kernel may use: an instruction set, streaming stores and threads.

use core::cmp::Reverse;
use core::ops::Range;

use super::caches::{cached_bytes, prefetches_stores};
use super::{Axis, Nest, PerAxis};
use crate::kernels::simd::{self, DetectedTier};

/// A task's slice of an axis should span this much of each operand, or tasks would share cache lines.
pub const LEAST_RUN_BYTES: usize = 512;

/// A row this long gains more from stores that start at cache lines than one more vector or tile costs.
pub const LEAST_ALIGNED_BYTES: usize = 8 * simd::WIDEST;

/// How a kernel writes long rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stores {
    Plain,
    /// Each asks for a line that later ones will need.
    Prefetched,
    /// Past the caches. A fence must follow.
    Streamed,
}

/// Runs each of a number of tasks exactly once, and returns when all are done.
pub type Spread<'a> = &'a (dyn Fn(usize, &(dyn Fn(usize) + Sync)) + Sync);

#[derive(Clone, Copy)]
pub struct Machine<'a> {
    pub tier: DetectedTier,
    /// Whether the output is too large to stay in the caches, and is not read again.
    pub stream: bool,
    /// Whether the output is about to be read again, so that no kernel may choose to stream it.
    pub is_read_again: bool,
    /// The bytes that the whole job moves, which tell how much preparation pays.
    pub bytes: usize,
    /// Whether the stack has room for building a shuffle's table.
    pub builds_tables: bool,
    /// How many tasks the work is worth.
    pub tasks: usize,
    pub spread: Spread<'a>,
}

impl Machine<'_> {
    /// One thread, for a job that moves `bytes`.
    #[inline]
    pub fn new(tier: DetectedTier, bytes: usize) -> Self {
        Self {
            tier,
            stream: false,
            is_read_again: false,
            bytes,
            builds_tables: true,
            tasks: 1,
            spread: &|tasks, task| (0..tasks).for_each(task),
        }
    }

    /// One thread, and stores that stay in the cache.
    #[inline]
    pub fn cached(self) -> Self {
        Self { stream: false, is_read_again: true, tasks: 1, ..self }
    }

    /// Whether other cores may take the job's share of the last-level cache. Loads that the hardware cannot
    /// foresee then take several times as long unless they ask ahead, which costs about a tenth if they hit.
    #[inline]
    pub fn may_miss(self) -> bool {
        self.bytes >= cached_bytes() / 4
    }

    /// Whether the job is so large that some of it comes from memory. A loop that does not walk straight
    /// through its operands should then ask for their lines early, which costs a smaller job 20%.
    #[inline]
    pub fn is_far(self) -> bool {
        self.bytes >= cached_bytes() / 2
    }

    #[inline]
    pub fn stores(self) -> Stores {
        match self.stream {
            true => Stores::Streamed,
            false if prefetches_stores() => Stores::Prefetched,
            false => Stores::Plain,
        }
    }

    /// Shares `0..len` between tasks, each of which gets one thread's machine.
    pub fn share(self, len: usize, work: &(dyn Fn(Self, Range<usize>) + Sync)) {
        let tasks = self.tasks.min(len);
        if tasks <= 1 {
            return work(Self { tasks: 1, ..self }, 0..len);
        }
        // Long shares start at whole cache lines.
        let grain = if len >= 256 * tasks { 64 } else { 1 };
        let start = |task: usize| match task {
            _ if task == tasks => len,
            _ => (len / tasks * task + (len % tasks).min(task)) / grain * grain,
        };
        (self.spread)(tasks, &|task| {
            work(Self { tasks: 1, ..self }, start(task)..start(task + 1));
            if self.stream {
                simd::fence();
            }
        });
    }

    /// The axis to share out: the outermost that has a fair part for each task, or else the outermost of the longest.
    fn axis_to_share(self, lens: impl Iterator<Item = usize> + Clone) -> Option<usize> {
        let even = lens.clone().position(|len| len >= self.tasks.max(4) || len == self.tasks);
        even.or_else(|| lens.enumerate().min_by_key(|&(_, len)| Reverse(len)).map(|(axis, _)| axis))
    }

    /// Gives each task a slice of `nest`.
    #[inline]
    pub fn share_nest<const N: usize>(
        self,
        nest: &Nest<N>,
        work: &(dyn Fn(Self, &Nest<N>) + Sync),
    ) {
        // An operand that is broadcast is small, and only read.
        let is_whole = |&operand: &usize| nest.axes.iter().all(|axis| axis.strides[operand] != 0);
        let run = |axis: &Axis<N>| {
            let strides =
                (0..N).filter(is_whole).map(|operand| axis.strides[operand].unsigned_abs());
            let least = strides.min().unwrap_or(usize::MAX);
            least.saturating_mul((axis.len / self.tasks).max(1)).min(LEAST_RUN_BYTES)
        };
        let choose = || {
            let best = nest.axes.iter().map(run).max()?;
            let len = |axis: &Axis<N>| if run(axis) == best { axis.len } else { 1 };
            self.axis_to_share(nest.axes.iter().map(len))
        };
        match (self.tasks > 1).then(choose).flatten() {
            None => work(self, nest),
            Some(axis) => self.share(nest.axes[axis].len, &|machine, range| {
                work(machine, &nest.narrowed(axis, range));
            }),
        }
    }

    /// Gives each task a slice of a box, whose axes are listed from the outermost in.
    pub fn share_box(self, ranges: &[Range<usize>], work: &(dyn Fn(Self, &[Range<usize>]) + Sync)) {
        match (self.tasks > 1).then(|| self.axis_to_share(ranges.iter().map(Range::len))).flatten()
        {
            None => work(self, ranges),
            Some(axis) => self.share(ranges[axis].len(), &|machine, range| {
                let (mut slice, start) = (PerAxis::from(ranges), ranges[axis].start);
                slice[axis] = start + range.start..start + range.end;
                work(machine, &slice);
            }),
        }
    }
}
