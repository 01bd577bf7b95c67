//! Choosing the size of a box, and of the strips of one that is cramped. This never shows in a result.

use core::array::from_fn;

use super::cost::{volume, waste};
use super::{BROADCAST_ROW, Division, Pass, Route, Way, shrink_to_table};
use crate::kernels::loops::{cache_bytes, cached_bytes, inner_extents};
use crate::kernels::window::axis::Field;
use crate::kernels::window::vector::CHAINS;
use crate::kernels::window::vector::running::VECTOR_BYTES;
use crate::kernels::window::{Spacing, Windows};

/// The instructions that a kernel call takes, and that planning one does.
const CALL: f32 = 70.0;
const PLANNING: f32 = 700.0;
/// The room that a call takes in a script.
const CALL_BYTES: f32 = 320.0;
/// What it costs to start on another run of neighbouring elements of the source.
const JUMP: f32 = 60.0;

/// A share of the instructions that the estimates cannot tell apart.
const SMALL_PRICE: f32 = 0.04;

/// Where there are lines enough, running folds cut a long one into segments of at least this many outputs.
pub const SEGMENT_OUTPUTS: usize = 256;

/// The size of a box, and what it takes.
#[derive(Clone, Copy)]
pub struct Fit<const N: usize> {
    pub extents: [usize; N],
    /// Whether its halos have no room. The earlier passes then run on a strip at a time, and long windows are fetched in parts.
    pub is_cramped: bool,
    /// The instructions for each output.
    work: f32,
    /// The bytes that the buffers need, and those that they would gain from.
    pub bytes: f32,
    pub wanted_bytes: f32,
    /// Those of them that are divisors, and stay in the script from one box to the next.
    pub table_bytes: f32,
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
        if held.work < least * if self.problem.pooling.has_long_windows() { 1.5 } else { 2.5 } {
            return held;
        }
        let cramped = self.shrink(whole, room, true).1;
        if held.work < cramped.work { held } else { cramped }
    }

    /// Halves the axis that costs least, again and again, and takes the best box on that way. Also returns the
    /// instructions of the whole.
    #[inline(never)]
    fn shrink(&self, whole: [usize; N], room: f32, is_cramped: bool) -> (f32, Fit<N>) {
        let mut now = self.estimate(whole, room, is_cramped);
        // The buffers are best in L1, and the calls for borders should find the field in L2.
        let (near, far) = ((cache_bytes(1) as f32).min(room), cache_bytes(2) as f32);
        let (least, mut best) = (now.work, Fit { work: f32::INFINITY, ..now });
        loop {
            let misses = match now.bytes {
                bytes if bytes + now.script_bytes.min(room / 3.0) > room => f32::INFINITY,
                // So much scratch memory is also new to the process at each call.
                bytes if bytes > (cached_bytes() / 8) as f32 => 3.0,
                bytes if bytes > far => 1.6,
                bytes if bytes > far / 2.0 => 1.3,
                bytes if bytes > near || now.field_bytes > far => 1.1,
                _ => 1.0,
            };
            if now.work * misses <= best.work {
                best = Fit { work: now.work * misses, ..now };
            }
            // Strips always fit, but a smaller box leaves room for wider ones.
            let may_gain = if is_cramped {
                now.work < 1.5 * best.work
            } else {
                misses > 1.0 && now.work < best.work
            };
            match may_gain.then(|| self.cheapest_half(&now, room, [near, far])).flatten() {
                Some(next) => now = next,
                None => return (least, best),
            }
        }
    }

    /// The half that adds the fewest instructions for the bytes that it saves. Of those that are about equal, the outermost.
    fn cheapest_half(&self, now: &Fit<N>, room: f32, [near, far]: [f32; 2]) -> Option<Fit<N>> {
        let (pooled, mut best) = (&self.problem.pooled, None::<(f32, Fit<N>)>);
        for axis in (0..N).filter(|&axis| now.extents[axis] > 1) {
            // Planes that are cut in order stay one run, and a gradient's sums need the windows in order.
            let waits_from = match axis {
                _ if axis < pooled.start => 0,
                _ if self.problem.scatters() && axis < pooled.end => pooled.start,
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
            let then = self.estimate(extents, room, now.is_cramped);
            let saved =
                if now.bytes > near { (1.0 - then.bytes / now.bytes).max(0.01) } else { 0.5 };
            let price = (then.work / now.work - 1.0) / saved;
            if best.is_none_or(|best| price < best.0 - SMALL_PRICE) {
                best = Some((price, then));
            }
            if price < SMALL_PRICE {
                break;
            }
        }
        best.map(|best| best.1)
    }

    /// About half of `len` outputs along an axis: whole vectors or periods, if there are several.
    fn halved(&self, axis: usize, len: usize) -> usize {
        let (problem, windows) = (self.problem, &self.problem.axes[axis]);
        let is_last = problem.axes[axis + 1..].iter().all(|axis| axis.outputs == 1);
        let grain = match windows.spacing {
            _ if self.sliding_pass(axis).is_some() => {
                (len / 2).next_power_of_two().min(CHAINS * VECTOR_BYTES / problem.folded().size())
            }
            Spacing::Fraction(period) => period as usize,
            _ if is_last && self.passes.iter().any(|pass| pass.is_weighted) => BROADCAST_ROW,
            _ if is_last || axis < self.transposed_axis => self.lanes(),
            _ => 1,
        };
        let half = len.div_ceil(2);
        if half <= grain && self.sliding_pass(axis).is_none() {
            half
        } else {
            half.next_multiple_of(grain).min(len - 1)
        }
    }

    /// Goes through the passes from the last to the first.
    fn estimate(&self, extents: [usize; N], room: f32, is_cramped: bool) -> Fit<N> {
        let (problem, mut lens) = (self.problem, extents.map(|len| len as f32));
        let (outputs, last) = (volume(&lens), self.passes.len() - 1);
        let mut cut =
            (0..N).rposition(|axis| extents[axis] < problem.axes[axis].outputs).unwrap_or(0);
        // The bytes of the results that are held while a pass runs, and how often it does.
        let (mut kept, mut times) = (outputs * self.ending.input_size, 1.0);
        let table = if problem.is_backward() || self.table.is_none() {
            0.0
        } else {
            self.table_bytes(&lens)
        };
        let mut fit = Fit {
            is_cramped,
            work: outputs * self.ending.per_source,
            bytes: outputs * self.ending.staging_size + if is_cramped { table } else { 0.0 },
            table_bytes: if is_cramped { 0.0 } else { table },
            extents,
            wanted_bytes: 0.0,
            field_bytes: 0.0,
            script_bytes: 0.0,
        };
        let mut calls = 2.0;
        for (index, pass) in self.passes.iter().enumerate().rev() {
            if is_cramped && index < last {
                let strip = self.strip(
                    index,
                    lens,
                    (0.9 * room - kept).max(room / 8.0) / (index + 1) as f32,
                );
                cut = cut.max((0..N).rposition(|axis| strip[axis] < lens[axis]).unwrap_or(0));
                (times, lens) = (times * volume(&lens) / volume(&strip), strip);
            }
            let (costs, made, len) = (&pass.costs, volume(&lens), lens[pass.axis]);
            let mut held = self.step_back(index, &mut lens, is_cramped);
            if self.divides_before(index) && !is_cramped {
                fit.table_bytes = self.table_bytes(&lens);
                held -= fit.table_bytes;
            }
            let (read, fetches) = (volume(&lens), if is_cramped { costs.fetches } else { 1.0 });
            let (waste, gathered) = self.lane_use(index, &lens, len, cut);
            let own_calls = costs.calls + costs.borders * len;
            fit.work += times
                * (waste * (made * costs.per_output + fetches * read * costs.per_source)
                    + own_calls * CALL);
            fit.bytes =
                fit.bytes.max(kept + held + if 2.0 * gathered < room { gathered } else { 0.0 });
            fit.wanted_bytes =
                fit.wanted_bytes.max(fit.bytes).max(kept + held + 1.5 * CHAINS as f32 * gathered);
            (calls, times) = (calls + times * fetches * (own_calls + 2.0), times * fetches);
            kept = read * costs.input_size + if is_cramped && index < last { kept } else { 0.0 };
        }
        (fit.bytes, fit.wanted_bytes) =
            (fit.bytes + fit.table_bytes, fit.wanted_bytes + fit.table_bytes);
        let boxes = (0..N).map(|axis| problem.axes[axis].outputs as f32).product::<f32>() / outputs;
        let kinds = (0..N).map(|axis| self.kinds(axis, extents[axis]));
        let planned = if is_cramped { 1.0 } else { (kinds.product::<f32>() / boxes).min(1.0) };
        fit.work =
            (fit.work + times * volume(&lens[..cut]) * JUMP + planned * calls * PLANNING) / outputs;
        if self.passes[0].way != Way::Sliding {
            fit.field_bytes = volume(&lens) * problem.source.ty.size() as f32;
        }
        fit.script_bytes = if is_cramped { 0.0 } else { calls * CALL_BYTES };
        fit
    }

    /// About how many programs the boxes take, for their extent on one axis.
    #[inline(never)]
    fn kinds(&self, axis: usize, extent: usize) -> f32 {
        match &self.problem.axes[axis] {
            windows if extent == windows.outputs => 1.0,
            _ if !self.problem.pooled.contains(&axis) => 1.5,
            // Neighbours start in different places of a group or a period.
            _ if self.sliding_pass(axis).is_some() => f32::MAX,
            Windows { spacing: Spacing::Fraction(period), .. }
                if !extent.is_multiple_of(*period as usize) =>
            {
                f32::MAX
            }
            Windows { spacing: Spacing::Adaptive { .. }, .. } => f32::MAX,
            _ => 3.0,
        }
    }

    /// For a pass that makes `len` outputs from a block: the factor by which empty lanes slow it, and the bytes that it gathers
    /// for one vector.
    fn lane_use(&self, index: usize, lens: &[f32; N], len: f32, cut: usize) -> (f32, f32) {
        let (Pass { axis, way, .. }, lanes) = (self.passes[index], self.lanes());
        if self.transposed.contains(&index) {
            let planes = volume(&lens[..self.transposed_axis]);
            return (
                waste(planes, lanes) * if 2.0 * planes < lanes as f32 { 1.5 } else { 1.0 },
                0.0,
            );
        } else if way != Way::Sliding {
            return (
                if cut >= axis { 1.0 + lanes as f32 / volume(&lens[cut..]) } else { 1.0 },
                0.0,
            );
        }
        let (lines, chunk) = (volume(&lens[..axis]), volume(&lens[axis + 1..]));
        let (vector, span) =
            ((VECTOR_BYTES / self.problem.folded().size()) as f32, self.fields[axis].reach);
        let waste = |lines: f32| {
            (CHAINS as f32 * vector / lines).clamp(1.0, 2.0 * (vector / lines).max(1.0))
        };
        if chunk >= vector {
            return (waste(chunk), 0.0);
        } else if cut > axis {
            return (2.0 * vector, 0.0);
        }
        let (segments, line) = (
            (lens[axis] / span - 3.0).max(1.0),
            (lens[axis] + len).min(3.0 * span + 2.0 * SEGMENT_OUTPUTS as f32),
        );
        (waste(lines * chunk * segments), line * chunk * VECTOR_BYTES as f32)
    }

    /// Turns the lengths of what a pass makes into those of what it reads, for all its taps or for a leaf. Returns the bytes that
    /// it holds meanwhile, but for its result.
    #[inline(never)]
    pub fn step_back(&self, index: usize, lens: &mut [f32; N], by_leaves: bool) -> f32 {
        let (pass, made) = (&self.passes[index], volume(lens));
        for axis in pass.axes() {
            let field = self.fields[axis];
            let reach =
                if by_leaves { (field.reach / pass.costs.fetches).max(1.0) } else { field.reach };
            lens[axis] = Field { reach, ..field }.len(lens[axis]);
        }
        let table = if self.divides_before(index) { self.table_bytes(lens) } else { 0.0 };
        let parts =
            if pass.step.is_some() { volume(lens) / self.fields[pass.axis].pace } else { made };
        let is_divided = pass.is_weighted && lens[N - 1] < BROADCAST_ROW as f32;
        let divided = if is_divided { self.problem.lanes.size() as f32 } else { 0.0 };
        volume(lens) * (pass.costs.staging_size + divided) + parts * pass.costs.parts_size + table
    }

    #[inline(never)]
    fn table_bytes(&self, lens: &[f32; N]) -> f32 {
        let outermost = self.outermost(self.table.unwrap_or(0));
        let varies = self.divisions.map(|division| division == Division::Table);
        let mut own = lens.map(|len| len as usize);
        shrink_to_table(&mut own, &varies, outermost);
        let len = own.into_iter().fold(1, usize::saturating_mul);
        len as f32 * self.problem.dividing_lanes().size() as f32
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
