//! Choosing the size of a box, and of the strips of one that is cramped. This never shows in a result.

use core::array::from_fn;

use super::Spacing;
use super::cost::{VECTOR, volume, waste};
use super::problem::Ending;
use super::route::{Division, Route, Way};
use super::script::Call;
use super::sliding::{SEGMENT_OUTPUTS, VECTOR_BYTES};
use super::table::BROADCAST_ROW;
use super::vector::CHAINS;
use crate::kernels::loops::{cache_bytes, inner_extents};

/// The instructions that a kernel call takes, and that planning a strip does.
const CALL: f32 = 70.0;
const STRIP: f32 = 2500.0;
/// What it costs to start on another run of neighbouring elements of the source.
const JUMP: f32 = 120.0;

/// The size of a box, and what it takes.
#[derive(Clone, Copy)]
pub struct Fit<const N: usize> {
    pub extents: [usize; N],
    /// Whether its halos have no room. The earlier passes then run on a strip at a time, and long windows are fetched in parts.
    pub is_cramped: bool,
    /// The instructions for each output.
    work: f32,
    /// The bytes that the buffers need, and those that they would gain from.
    bytes: f32,
    pub wanted_bytes: f32,
    field_bytes: f32,
    script_bytes: f32,
}

impl<const N: usize> Route<'_, N> {
    /// A box of at most `whole`, for an arena of `room` bytes.
    #[inline(never)]
    pub fn fit(&self, whole: [usize; N], room: usize) -> Fit<N> {
        // The estimates leave out the gaps between buffers.
        let room = room as f32 * 0.9;
        let (least, held) = self.shrink(whole, room, false);
        if held.work < 1.5 * least {
            return held;
        }
        let cramped = self.shrink(whole, room, true).1;
        if held.work < cramped.work { held } else { cramped }
    }

    /// Halves the axis that costs least, again and again, and takes the best box on that way. Also returns the
    /// instructions of the whole.
    #[inline(never)]
    fn shrink(&self, whole: [usize; N], room: f32, is_cramped: bool) -> (f32, Fit<N>) {
        let (mut now, pooled) = (self.estimate(whole, room, is_cramped), &self.problem.pooled);
        // The buffers leave a quarter of L1 to the tensors, and the calls for borders find the field in L2.
        let (near, far) =
            (((cache_bytes(1) / 4 * 3) as f32).min(room), (cache_bytes(2) / 2) as f32);
        let (least, mut best) = (now.work, Fit { work: f32::INFINITY, ..now });
        loop {
            let misses = match now.bytes {
                bytes if bytes + now.script_bytes.min(room / 3.0) > room => f32::INFINITY,
                bytes if bytes > 2.0 * far => 1.6,
                bytes if bytes > far => 1.3,
                bytes if bytes > near || now.field_bytes > far => 1.15,
                _ => 1.0,
            };
            if now.work * misses <= best.work {
                best = Fit { work: now.work * misses, ..now };
            }
            let mut next: Option<(f32, Fit<N>)> = None;
            for axis in
                (0..N).filter(|&axis| misses > 1.0 && now.work < best.work && now.extents[axis] > 1)
            {
                // Planes that are cut in order stay one run, and a gradient's sums need the windows in order.
                let waits_from = match axis {
                    _ if axis < pooled.start => 0,
                    _ if self.problem.ending == Ending::Keys && axis < pooled.end => pooled.start,
                    _ => axis,
                };
                if now.extents[waits_from..axis].iter().any(|&len| len > 1) {
                    continue;
                }
                // Planes far beyond what fits need no estimate at each step.
                let (mut extents, excess) =
                    (now.extents, (now.bytes / near).max(now.field_bytes / far));
                let steps = if axis < pooled.start {
                    (excess as usize / 2).min(extents[axis] / 128)
                } else {
                    1
                };
                extents[axis] = self.halved(axis, extents[axis] / steps.max(1));
                let then = self.estimate(extents, room, is_cramped);
                let gain =
                    if now.bytes > near { (1.0 - then.bytes / now.bytes).max(0.01) } else { 0.5 };
                let price = (then.work / now.work - 1.0) / gain;
                if next.is_none_or(|next| price < next.0 - 0.04) {
                    next = Some((price, then));
                }
                if price < 0.04 {
                    break;
                }
            }
            let Some(next) = next else { return (least, best) };
            now = next.1;
        }
    }

    /// About half of `len` outputs along an axis: whole vectors, periods or cycles, if there are several.
    fn halved(&self, axis: usize, len: usize) -> usize {
        let (problem, windows) = (self.problem, &self.problem.axes[axis]);
        let is_last = problem.axes[axis + 1..].iter().all(|axis| axis.outputs == 1);
        let grain = match windows.spacing {
            _ if self.slides(axis) => {
                (len / 2).next_power_of_two().min(CHAINS * VECTOR_BYTES / problem.folded().size())
            }
            Spacing::Fraction(period) => period as usize,
            _ if is_last || axis < self.transposed_axis => self.lanes(),
            _ => 1,
        };
        let half = len.div_ceil(2);
        if half <= grain && !self.slides(axis) {
            half
        } else {
            half.next_multiple_of(grain).min(len - 1)
        }
    }

    pub fn slides(&self, axis: usize) -> bool {
        self.passes.iter().any(|pass| (pass.axis, pass.way) == (axis, Way::Sliding))
    }

    fn estimate(&self, extents: [usize; N], room: f32, is_cramped: bool) -> Fit<N> {
        let (problem, mut lens) = (self.problem, extents.map(|len| len as f32));
        let (size, outputs) = (problem.folded().size(), volume(&lens));
        let (lanes, running_lanes) = (self.tier.lanes(size), (VECTOR_BYTES / size) as f32);
        // The result is rounded, converted or transposed from one buffer into another.
        let last = self.passes.len() - 1;
        let rounds = self.table.is_some() && !problem.is_backward();
        let buffers = f32::from(!self.writes_output()) + f32::from(rounds);
        let turns =
            self.outermost(last) != 0 && (problem.output.ty != problem.folded() || problem.adds);
        let mut kept = outputs * size as f32 * buffers.min(1.0);
        let mut bytes = kept * (buffers + f32::from(turns))
            + if rounds { self.table_bytes(&lens) } else { 0.0 };
        let (mut work, mut calls) =
            (outputs * buffers * (VECTOR + 2.0) / lanes as f32, 2.0 + buffers);
        let cut = (0..N).rposition(|axis| extents[axis] < problem.axes[axis].outputs).unwrap_or(0);
        // Boxes that start in different places of a group or a period are each planned.
        let is_planned = is_cramped
            || problem
                .pooled
                .clone()
                .rfind(|&axis| extents[axis] < problem.axes[axis].outputs)
                .is_some_and(|axis| match problem.axes[axis].spacing {
                    Spacing::Fraction(period) if !self.slides(axis) => {
                        extents[axis] % period as usize != 0
                    }
                    _ => self.slides(axis),
                });
        let (mut wanted_bytes, mut times) = (bytes, 1.0);
        for (index, pass) in self.passes.iter().enumerate().rev() {
            let (costs, windows) = (&pass.costs, &problem.axes[pass.axis]);
            if is_cramped && index < last {
                let strip = self.strip(
                    index,
                    lens,
                    (0.9 * room - kept).max(room / 8.0) / (index + 1) as f32,
                );
                times *= volume(&lens) / volume(&strip);
                lens = strip;
            }
            let (made, len) = (volume(&lens), lens[pass.axis]);
            let (lines, chunk) = (volume(&lens[..pass.axis]), volume(&lens[pass.axis + 1..]));
            let held = self.step_back(index, &mut lens, is_cramped);
            let mut spare = 0.0;
            let waste = match pass.way {
                Way::Sliding if chunk >= running_lanes => {
                    (CHAINS as f32 * running_lanes / (lines * chunk)).max(1.0)
                }
                Way::Sliding => {
                    let (span, field) = (windows.reach_in_sources(), lens[pass.axis]);
                    spare = (field + len).min(3.0 * span + 2.0 * SEGMENT_OUTPUTS as f32)
                        * chunk
                        * VECTOR_BYTES as f32;
                    0.5 + 0.5
                        * (CHAINS as f32 * running_lanes
                            / (lines * chunk * (field / span - 3.0).max(1.0)))
                        .max(1.0)
                }
                _ if self.transposed.contains(&index) => {
                    let planes = volume(&lens[..self.transposed_axis]);
                    waste(planes, self.lanes())
                        * if planes * 2.0 < self.lanes() as f32 { 1.5 } else { 1.0 }
                }
                _ if cut >= pass.axis => 1.0 + lanes as f32 / volume(&lens[cut..]),
                _ => 1.0,
            };
            let fetches = if is_cramped && costs.input_size > 0.0 && pass.step.is_none() {
                (windows.taps as f32 / pass.leaf as f32).max(1.0)
            } else {
                1.0
            };
            let own_calls = (1.0 + costs.borders * len / windows.outputs as f32)
                * (1.0 + 2.0 * costs.parts_size / size as f32);
            work += times
                * waste
                * (made * costs.per_output + fetches * volume(&lens) * costs.per_source);
            work += times * (own_calls * CALL + if is_planned { fetches * STRIP } else { 0.0 });
            (calls, times) = (calls + 1.0 + own_calls.max(1.0 + costs.borders), times * fetches);
            let input = volume(&lens) * costs.input_size;
            bytes = bytes.max(kept + held + if 2.0 * spare < room { spare } else { 0.0 });
            wanted_bytes = wanted_bytes.max(kept + held + 1.5 * CHAINS as f32 * spare);
            kept = if is_cramped { kept * f32::from(index < last) + input } else { input };
        }
        work += times * volume(&lens[..cut]) * JUMP + 2.0 * CALL;
        Fit {
            extents,
            is_cramped,
            work: work / outputs,
            bytes,
            wanted_bytes,
            field_bytes: volume(&lens)
                * problem.source.ty.size() as f32
                * f32::from(self.passes[0].way != Way::Sliding),
            script_bytes: if is_cramped { 0.0 } else { calls * size_of::<Call>() as f32 },
        }
    }

    /// Turns the lengths of what a pass makes into those of what it reads, for all its taps or for a leaf. Returns the bytes that
    /// it holds meanwhile, but for its result.
    pub fn step_back(&self, index: usize, lens: &mut [f32; N], by_leaves: bool) -> f32 {
        let (pass, made) = (&self.passes[index], volume(lens));
        for axis in pass.axes() {
            let windows = &self.problem.axes[axis];
            let taps = if by_leaves && pass.step.is_none() {
                windows.taps.min(pass.leaf)
            } else {
                windows.taps
            };
            lens[axis] = windows.part(0, taps).field_len(lens[axis]);
        }
        let table = if self.divides_before(index) { self.table_bytes(lens) } else { 0.0 };
        volume(lens) * pass.costs.staging_size + made * pass.costs.parts_size + table
    }

    fn table_bytes(&self, lens: &[f32; N]) -> f32 {
        let counted = (0..N).filter(|&axis| self.divisions[axis] == Division::Table);
        let channels = Some(volume(&lens[self.problem.pooled.end..]))
            .filter(|&len| len < BROADCAST_ROW as f32);
        counted.map(|axis| lens[axis]).product::<f32>()
            * channels.unwrap_or(1.0)
            * self.problem.lanes.size().max(4) as f32
    }

    /// A strip of a pass's results, for which it holds at most `bytes`. It cuts only the axes that no pass so far has
    /// folded, so it repeats no fold.
    #[inline(never)]
    pub fn strip(&self, index: usize, lens: [f32; N], bytes: f32) -> [f32; N] {
        let mut free = lens.map(|len| len as usize);
        self.passes[..=index].iter().flat_map(|pass| pass.axes()).for_each(|axis| free[axis] = 1);
        let mut line = from_fn(|axis| if free[axis] == 1 { lens[axis] } else { 1.0 });
        let (most, lanes) = (
            (bytes / self.step_back(index, &mut line, true)) as usize,
            self.tier.lanes(self.problem.folded().size()),
        );
        let strip = inner_extents(&free, if most > lanes { most / lanes * lanes } else { most });
        from_fn(|axis| if free[axis] == 1 { lens[axis] } else { strip[axis] as f32 })
    }
}
