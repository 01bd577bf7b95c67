//! Choosing the size of a box.

use super::Spacing;
use super::boxes::elements;
use super::cost::Estimate;
use super::outline::{Lens, MOST_AXES, padded};
use super::problem::Ending;
use super::route::Route;
use super::scan::GROUP;
use super::scratch::{MOST_SCRATCH_BYTES, MOST_STACK_BYTES};
use crate::kernels::loops::{cache_bytes, even_part, inner_extents};

/// How many buffers of the largest size fill a cramped box's room. A fourth has the room for calls, which are not kept.
const BUFFERS: usize = 3;

/// The size of a box, and what it takes.
#[derive(Clone, Copy)]
pub struct Fit {
    pub extents: Lens,
    /// The elements that a pass may read at a time. It is `usize::MAX` if the box has room for all its halos.
    pub most: usize,
    pub estimate: Estimate,
}

impl Route<'_> {
    /// About half of `len` outputs along an axis: whole vectors or periods, if there are several.
    pub fn halved(&self, axis: usize, len: usize) -> usize {
        let is_last = self.problem.axes[axis + 1..].iter().all(|axis| axis.outputs == 1);
        let has_lanes = is_last || axis < self.transposed_axis;
        let grain = match self.problem.axes[axis].spacing {
            Spacing::Fraction(period) => period as usize,
            _ if self.scans(axis) => GROUP as usize,
            _ if !has_lanes => 1,
            _ => self.tier.lanes(self.problem.source.size().min(self.problem.folded.size())),
        };
        Some(len.div_ceil(2))
            .filter(|&half| half <= grain)
            .unwrap_or(len.div_ceil(2).next_multiple_of(grain))
    }

    /// A box of at most `whole`, whose buffers fit `room`.
    pub fn fit_all(&self, whole: &[usize], room: usize) -> Fit {
        self.fit(padded(whole), room, self.problem.ending == Ending::Keys)
    }

    /// A box for an arena of so many bytes, which also holds its calls.
    #[inline(never)]
    pub fn fit_in(&self, whole: &[usize], bytes: usize) -> Fit {
        // A box that suits scratch memory cannot be found by starting from what fits it.
        let roomy = (bytes > MOST_STACK_BYTES).then(|| self.fit_all(whole, MOST_SCRATCH_BYTES));
        let roomy = roomy.filter(|roomy| roomy.estimate.bytes <= bytes as f32);
        roomy.unwrap_or_else(|| self.fit_all(whole, bytes / 4 * 3))
    }

    /// If the windows are `in_order`, a pooled axis is cut only after the ones outside it.
    pub fn fit(&self, whole: Lens, room: usize, in_order: bool) -> Fit {
        let (mut held, first) = (self.shrink(whole, room, in_order), self.passes[0]);
        // A copy of a long halo is best one vector wide, which halving the cheapest axis may miss.
        if first.slides && !(in_order || self.reads_in_place() || room > MOST_STACK_BYTES) {
            let (mut narrow, lanes) = (whole, self.tier.lanes(self.problem.folded.size()));
            narrow[first.axis + 1..]
                .copy_from_slice(&inner_extents(&whole[first.axis + 1..], lanes));
            let narrow = self.shrink(narrow, room, false);
            held = if narrow.estimate.work < held.estimate.work { narrow } else { held };
        }
        let fits = held.estimate.bytes <= room as f32;
        if fits && !(self.problem.has_large_halo && room < MOST_SCRATCH_BYTES) {
            return held;
        }
        let cramped = self.grow(whole, room, in_order);
        if fits && held.estimate.work <= cramped.estimate.work { held } else { cramped }
    }

    /// A box for when the halos have no room. From one output, it lengthens the axis that gains most, or else does so
    /// at the cost of another.
    #[inline(never)]
    fn grow(&self, whole: Lens, room: usize, in_order: bool) -> Fit {
        let (most, pooled) = (room / BUFFERS / self.problem.folded.size(), &self.problem.pooled);
        let fit = |extents| Fit { extents, most, estimate: self.estimate(&extents, room, most) };
        let changed = |mut extents: Lens, longer: usize, shorter: usize| {
            if shorter != longer {
                extents[shorter] =
                    Some(extents[shorter].div_ceil(2)).filter(|_| extents[shorter] > 1)?;
            }
            let (len, others) = (extents[longer], elements(&extents) / extents[longer]);
            extents[longer] = even_part(whole[longer], (2 * len).min(most / others));
            let is_early = |axis: usize| {
                (in_order || axis < pooled.start)
                    && extents[axis] > 1
                    && (axis + 1..pooled.end).any(|inner| extents[inner] < whole[inner])
            };
            (extents[longer] > len && !(0..pooled.end).any(is_early)).then_some(extents)
        };
        let (mut now, mut trades, count) = (fit([1; MOST_AXES]), false, self.problem.axes.len());
        loop {
            let extents = now.extents;
            let pairs = (0..count * count).map(|pair| (pair / count, pair % count));
            for (longer, shorter) in pairs.filter(|pair| trades == (pair.0 != pair.1)) {
                let then = changed(extents, longer, shorter).map(fit);
                now = then.filter(|then| then.estimate.work < now.estimate.work).unwrap_or(now);
            }
            if now.extents == extents && trades {
                return now;
            }
            trades = now.extents == extents;
        }
    }

    /// Halves the axis that costs least, until the box suits the caches or more halving would cost too much.
    #[inline(never)]
    fn shrink(&self, whole: Lens, room: usize, in_order: bool) -> Fit {
        let (mut extents, mut now) = (whole, self.estimate(&whole, room, usize::MAX));
        let pooled = &self.problem.pooled;
        // The buffers leave a quarter of L1 to the tensors, and the calls for borders find the field in L2.
        let (box_bytes, field_bytes) =
            ((cache_bytes(1) / 4 * 3).min(room) as f32, (cache_bytes(2) / 2) as f32);
        while now.bytes > box_bytes || now.field_bytes > field_bytes {
            let mut best: Option<(Lens, Estimate)> = None;
            for axis in (0..self.problem.axes.len()).filter(|&axis| extents[axis] > 1) {
                // Planes that are cut in order stay one run.
                let waits_from = match axis {
                    _ if axis < pooled.start => 0,
                    _ if in_order && axis < pooled.end => pooled.start,
                    _ => axis,
                };
                if extents[waits_from..axis].iter().any(|&len| len > 1) {
                    continue;
                }
                let mut halved = extents;
                // Planes far beyond what fits need no estimate at each step.
                let excess =
                    (now.bytes / box_bytes).max(now.field_bytes / field_bytes) as usize / 2;
                let steps =
                    if axis < pooled.start { excess.min(extents[axis] / 128).max(1) } else { 1 };
                halved[axis] = self.halved(axis, extents[axis] / steps);
                let then = self.estimate(&halved, room, usize::MAX);
                if best.is_none_or(|(_, best)| then.work < 0.98 * best.work) {
                    best = Some((halved, then));
                }
                if then.work < 1.02 * now.work {
                    break;
                }
            }
            match best {
                Some(best) if now.bytes > room as f32 || best.1.work < 1.1 * now.work => {
                    (extents, now) = best
                }
                _ => break,
            }
        }
        Fit { extents, most: usize::MAX, estimate: now }
    }
}
