//! Choosing the size of a box.

use super::Spacing;
use super::cost::Estimate;
use super::outline::{Lens, MOST_AXES, padded};
use super::problem::Ending;
use super::route::Route;
use super::scan::GROUP;
use super::scratch::{MOST_SCRATCH_BYTES, MOST_STACK_BYTES};
use crate::kernels::loops::{cache_bytes, inner_extents};

/// How many buffers of a like size a long window's passes may hold at once.
const BUFFERS: usize = 5;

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

    /// The size of a box of at most `whole`, whose buffers fit `room`, and the bytes that they take.
    pub fn extents(&self, whole: &[usize], room: usize) -> (Lens, usize) {
        let (extents, estimate) =
            self.fit(padded(whole), room, self.problem.ending == Ending::Keys);
        (extents, estimate.bytes as usize)
    }

    /// The size of a box for an arena of so many bytes, which also holds its calls.
    #[inline(never)]
    pub fn extents_in(&self, whole: &[usize], bytes: usize) -> Lens {
        // A box that suits scratch memory cannot be found by starting from what fits it.
        let roomy = (bytes > MOST_STACK_BYTES).then(|| self.extents(whole, MOST_SCRATCH_BYTES));
        let roomy = roomy.filter(|&(_, needed)| needed <= bytes);
        roomy.unwrap_or_else(|| self.extents(whole, bytes / 4 * 3)).0
    }

    /// If the windows are `in_order`, a pooled axis is cut only after the ones outside it.
    pub fn fit(&self, whole: Lens, room: usize, in_order: bool) -> (Lens, Estimate) {
        let (mut held, first) = (self.shrink(whole, room, in_order), self.passes[0]);
        // A copy of a long halo is best one vector wide, which halving the cheapest axis may miss.
        if first.slides && !(in_order || self.reads_in_place() || room > MOST_STACK_BYTES) {
            let (mut narrow, lanes) = (whole, self.tier.lanes(self.problem.folded.size()));
            narrow[first.axis + 1..]
                .copy_from_slice(&inner_extents(&whole[first.axis + 1..], lanes));
            let narrow = self.shrink(narrow, room, false);
            held = if narrow.1.work < held.1.work { narrow } else { held };
        }
        let fits = held.1.bytes <= room as f32;
        if fits && !(self.problem.has_large_halo && room <= MOST_STACK_BYTES) {
            return held;
        }
        let most = room / BUFFERS / self.problem.folded.size();
        let extents = self.whole_rows(whole, most);
        let parted = self.estimate(&extents, room, most as f32);
        if fits && held.1.work <= parted.work { held } else { (extents, parted) }
    }

    /// A box for when the halos may have no room: as much of the inner axes as `most` sources give.
    /// Their windows then cost their sum, and only those of the axes outside are folded part by part.
    fn whole_rows(&self, whole: Lens, mut most: usize) -> Lens {
        let mut extents = [1; MOST_AXES];
        for axis in (0..self.problem.axes.len()).rev() {
            let windows = &self.problem.axes[axis];
            let field =
                |len: usize| (len as f32 - 1.0) * windows.pace() + windows.reach_in_sources();
            let sources =
                field(whole[axis]).min(windows.sources as f32).max(whole[axis] as f32) as usize;
            // Long windows need the room more than the channels do.
            if axis >= self.problem.pooled.end {
                extents[axis] =
                    whole[axis].min(self.tier.lanes(self.problem.folded.size())).min(most);
                most /= extents[axis];
            } else if sources <= most {
                (extents[axis], most) = (whole[axis], most / sources);
            } else {
                let halo = if 2.0 * field(1) <= most as f32 { field(1) } else { 0.0 };
                let len = (most as f32 - halo) / windows.pace().max(1.0);
                extents[axis] = (len as usize).clamp(1, whole[axis]);
                break;
            }
        }
        extents
    }

    /// Halves the axis that costs least, until the box suits the caches or more halving would cost too much.
    #[inline(never)]
    fn shrink(&self, whole: Lens, room: usize, in_order: bool) -> (Lens, Estimate) {
        let (mut extents, mut now) = (whole, self.estimate(&whole, room, f32::MAX));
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
                let then = self.estimate(&halved, room, f32::MAX);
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
        (extents, now)
    }
}
