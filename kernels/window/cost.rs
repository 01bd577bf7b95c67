//! What each pass costs, and whether it is cheaper on a transposed copy. This never shows in a result.

use super::fold::Statistic;
use super::lane_type::LaneType;
use super::loops::{Folding, Loop};
use super::plan::PARTS;
use super::route::{Route, Way};
use super::{Spacing, Windows};
use crate::kernels::simd::{DetectedTier, SECTION};

/// The instructions that each row of a kernel call takes, and each vector besides its taps.
const ROW: f32 = 6.0;
pub const VECTOR: f32 = 4.0;
/// The instructions that transposing a vector takes.
const TRANSPOSE: f32 = 12.0;
/// Masks are kept for at most this many taps.
const MOST_MASKS: i64 = 9;
/// Each source of a transposed window is copied for a whole vector of planes, so it must span few.
const MOST_TRANSPOSED_SPAN: i64 = 128;

/// What a pass takes, with the copies that lead to it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Costs {
    /// The instructions for each element that it makes, and for each that it reads.
    pub per_output: f32,
    pub per_source: f32,
    /// The runs of windows at the ends of its axes, each of which is a call.
    pub borders: f32,
    /// The bytes in buffers for each element that it reads: while it folds, and before.
    pub input_size: f32,
    pub staging_size: f32,
    /// The bytes in the parts of each output.
    pub parts_size: f32,
}

/// The instructions for each tap of a vector.
pub fn tap_cost(folding: Folding) -> f32 {
    match folding.statistic {
        Statistic::Max if matches!(folding.lanes, LaneType::F16 | LaneType::BF16) => 4.0,
        Statistic::Max if folding.lanes.is_float() => 2.3,
        Statistic::ArgMax => 3.0,
        _ => 1.0,
    }
}

/// The lanes of the one vector that holds a chunk, if the chunk leaves some of them empty.
pub fn overrun_lanes(tier: DetectedTier, size: usize, chunk: usize) -> Option<usize> {
    let lanes = chunk.checked_next_power_of_two()?.max(SECTION / size);
    (chunk > 1 && chunk < lanes && lanes <= tier.lanes(size)).then_some(lanes)
}

/// The instructions for a line of outputs that are `chunk` elements each: in runs, and with masks.
#[inline(never)]
pub fn line_cost(
    tier: DetectedTier,
    folding: Folding,
    windows: &Windows,
    taps: f32,
    chunk: f32,
) -> [f32; 2] {
    let (has, size) = (|own: Loop| folding.find(tier, own).is_some(), folding.lanes.size());
    let row_cost = |len: f32, each: f32| match tier
        .fitting((len as usize).saturating_mul(size))
        .lanes(size)
    {
        // Scalar loops put a longer axis innermost. They count their taps, and an argmax branches on each.
        1 => len * (each * if folding.statistic == Statistic::ArgMax { 4.0 } else { 1.5 } + 1.0),
        lanes => (len as usize).div_ceil(lanes) as f32 * each + ROW,
    };
    let overruns = |len: f32| overrun_lanes(tier, size, len as usize).is_some();
    let are_neighbours = chunk == 1.0 && windows.dilation == 1 && windows.taps > 1;
    let (len, interior) = (windows.outputs as f32, windows.interior().len() as f32);
    let each = taps * tap_cost(folding) + VECTOR;
    let borders = (len - interior) * row_cost(chunk, each);
    // Rows that have no borders and skip no source lie end to end, and a short one runs over into the next.
    let is_tight = interior == len && windows.field(0..windows.outputs).end == windows.sources;
    let row = |len: f32, each: f32| {
        if is_tight && overruns(len) { each + 2.0 } else { row_cost(len, each) }
    };
    let plain = match windows.spacing {
        Spacing::Stride(1) => row(interior * chunk, each) + borders,
        Spacing::Stride(2) if are_neighbours && has(Loop::Unzipped(1, 0)) => {
            row(interior, each + 2.0 * taps) + borders
        }
        Spacing::Fraction(2) if are_neighbours && has(Loop::Zipped) => {
            row_cost(interior / 2.0, 2.0 * each + 6.0) + borders
        }
        Spacing::Fraction(period) if chunk == 1.0 && taps <= 1.0 && period >= 8 => {
            len / period as f32 * row_cost(period as f32, VECTOR)
        }
        Spacing::Stride(stride)
            if stride <= windows.taps
                && windows.dilation == 1
                && interior >= 8.0
                && overruns(chunk) =>
        {
            interior * (each + 2.0) + borders
        }
        _ => len * row_cost(chunk, each),
    };
    let keeps_len =
        windows.spacing == Spacing::Stride(1) && windows.outputs as i64 == windows.sources;
    let lanes = tier.lanes(size) as f32;
    let masks = keeps_len && lanes > 1.0 && windows.taps <= MOST_MASKS && has(Loop::Masked(0));
    [plain, if masks { len * chunk / lanes * (each + taps + 1.0) } else { f32::MAX }]
}

/// The instructions for each element of a matrix that is transposed.
#[inline(never)]
fn transposition_cost(tier: DetectedTier, [rows, columns]: [f32; 2], size: usize) -> f32 {
    let (lanes, side) =
        (tier.fitting((rows as usize).saturating_mul(size)).lanes(size), (SECTION / size).max(1));
    match rows.min(columns) * size as f32 >= SECTION as f32 && size < SECTION {
        true => waste(columns, side) / lanes as f32 * (TRANSPOSE + 4.0 / size as f32 - 1.0),
        false => VECTOR,
    }
}

/// The lanes that a row of `len` takes for each of its elements.
pub fn waste(len: f32, lanes: usize) -> f32 {
    (len as usize).next_multiple_of(lanes).max(1) as f32 / len
}

#[inline]
pub fn volume(lens: &[f32]) -> f32 {
    lens.iter().product()
}

impl<const N: usize> Route<'_, N> {
    /// Transposes the innermost few passes, if their rows leave the lanes empty, and sets the costs of all.
    pub fn choose_transposition(&mut self) {
        let (problem, count) = (self.problem, self.passes.len());
        let (size, source_size) = (problem.folded().size(), problem.source.ty.size());
        // The lengths before each pass and after the last, and each one's work in place and transposed.
        let (mut lens, mut work) =
            ([problem.sources().map(|len| len.max(1) as f32); 5], [[0.0; 2]; 4]);
        for index in 0..count {
            lens[index + 1] = lens[index];
            for axis in self.passes[index].axes() {
                lens[index + 1][axis] = problem.axes[axis].outputs as f32;
            }
            work[index] = self.pass_cost(index, &lens[index + 1]);
        }
        let (tier, is_inner_first) = (self.tier, self.passes[0].axis > self.passes[count - 1].axis);
        let copy = |before: usize, axis: usize| {
            let (rows, columns) = lens[before].split_at(axis);
            let size = match before {
                0 => source_size,
                _ if before == count => size.min(problem.output.ty.size()),
                _ => size,
            };
            transposition_cost(tier, [volume(rows), volume(columns)], size)
        };
        // Lanes that are over half full gain less from transposing than it costs.
        let has_room = 2.0 * volume(&lens[0][problem.pooled.end..])
            <= tier.lanes(size.min(source_size)) as f32;
        let (mut change, mut best) = (0.0, 0.0);
        for inner in (1..=count).take_while(|_| has_room) {
            let (passes, index) = if is_inner_first {
                (0..inner, inner - 1)
            } else {
                (count - inner..count, count - inner)
            };
            let pass = &self.passes[index];
            if pass.way != Way::Across
                || problem.axes[pass.axis].reach_in_sources() > MOST_TRANSPOSED_SPAN as f32
            {
                break;
            }
            let axis = pass.fused.unwrap_or(pass.axis);
            let waste = waste(volume(&lens[passes.start][..axis]), tier.lanes(size));
            change += volume(&lens[index + 1]) * (work[index][1] * waste - work[index][0]);
            let copies =
                [passes.start, passes.end].map(|before| volume(&lens[before]) * copy(before, axis));
            if change + copies[0] + copies[1] < best {
                (best, self.transposed, self.transposed_axis) =
                    (change + copies[0] + copies[1], passes, axis);
            }
        }
        let (size, lanes) = (size as f32, tier.lanes(size) as f32);
        for index in 0..count {
            let (pass, is_transposed) = (&self.passes[index], self.transposed.contains(&index));
            let turns =
                self.outermost(index) != if index == 0 { 0 } else { self.outermost(index - 1) };
            let (windows, own_size) =
                (&problem.axes[pass.axis], if index == 0 { source_size as f32 } else { size });
            let widens = self.divides_before(index) || (index == 0 && self.makes_keys());
            let is_held = index > 0 || (self.stages_source && (widens || !turns));
            let copies = [
                (is_held, own_size),
                (widens, size),
                (turns, if widens { size } else { own_size }),
            ];
            let mut copies = copies.into_iter().rev().filter(|copy| copy.0).map(|copy| copy.1);
            let input_size = copies.next().unwrap_or(0.0);
            let borders = |axis: usize| match &problem.axes[axis] {
                _ if pass.way == Way::Sliding => 0.0,
                Windows { spacing: Spacing::Adaptive { .. }, outputs, .. } => *outputs as f32,
                windows => {
                    (windows.outputs - windows.interior().len()).min(windows.taps as usize) as f32
                }
            };
            let levels =
                ((windows.taps - 1) / pass.leaf).checked_ilog(PARTS).map_or(0, |levels| levels + 1);
            let parts = ((windows.taps - 1) / pass.leaf + 1).min(PARTS * i64::from(levels));
            let parts = if levels == 0 {
                0.0
            } else if pass.step.is_some() {
                1.25
            } else {
                parts as f32
            };
            self.passes[index].costs = Costs {
                per_output: work[index][usize::from(is_transposed)]
                    / if pass.step.is_some() { 2.0 } else { 1.0 },
                per_source: f32::from(pass.step.is_some())
                    * work[index][usize::from(is_transposed)]
                    / 2.0
                    / windows.pace()
                    + f32::from(turns) * copy(index, self.transposed_axis)
                    + f32::from(widens) * (VECTOR + 2.0) / lanes
                    + f32::from(index == 0 && self.stages_source)
                    + f32::from(pass.way == Way::Sliding) * (tap_cost(self.folding(false)) + 2.0)
                        / lanes,
                borders: pass.axes().map(|axis| borders(axis) + 1.0).product::<f32>() - 1.0,
                input_size,
                staging_size: input_size + copies.next().unwrap_or(0.0),
                parts_size: parts * size,
            };
        }
    }

    /// The instructions for each of a pass's results, which have these lengths: in place, and across whole vectors of planes.
    fn pass_cost(&self, index: usize, lens: &[f32; N]) -> [f32; 2] {
        let (pass, mut windows) = (&self.passes[index], self.problem.axes[self.passes[index].axis]);
        let parts = pass.step.map_or(0.0, |step| (windows.taps / step) as f32);
        if pass.step.is_some() {
            windows = windows.part(0, pass.leaf);
        }
        let folding = self.folding(index == 0 && !self.divides_before(0));
        let taps = (windows.most_taps()
            * pass.fused.map_or(1, |outer| self.problem.axes[outer].taps))
            as f32;
        let (each, lanes) = (tap_cost(folding), self.tier.lanes(folding.lanes.size()) as f32);
        let (lines, chunk) = (volume(&lens[..pass.axis]), volume(&lens[pass.axis + 1..]));
        // Lines whose windows cover them exactly are one line.
        let stride = if windows.outputs == 1 { windows.sources } else { windows.pace() as i64 };
        if pass.fused.is_none()
            && windows.interior().len() == windows.outputs
            && stride.saturating_mul(windows.outputs as i64) == windows.sources
        {
            let outputs = windows.outputs * (lines as usize).clamp(1, 64);
            windows = Windows {
                outputs,
                sources: windows.sources.saturating_mul(64),
                spacing: Spacing::Stride(stride.max(1)),
                ..windows
            };
        }
        let in_place = match pass.way {
            Way::Along => taps / lanes * each + 20.0,
            Way::Sliding if chunk >= lanes => (3.0 * each + 2.0 * VECTOR) / lanes,
            Way::Sliding => {
                (3.0 * each + 2.0 * VECTOR + (1.0 + windows.pace()) * TRANSPOSE) / lanes
            }
            Way::Across => {
                let [plain, masked] = line_cost(self.tier, folding, &windows, taps, chunk);
                plain.min(masked) / (windows.outputs as f32 * chunk)
            }
        };
        [in_place, (taps * each + VECTOR) / lanes].map(|cost| cost + parts * (each + 1.0) / lanes)
    }
}
