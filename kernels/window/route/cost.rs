//! What each pass costs, and whether it is cheaper on a transposed copy. This never shows in a result.

use core::array::from_fn;

use super::{Division, PARTS, Pass, Route, Way};
use crate::kernels::simd::{DetectedTier, SECTION, WIDEST};
use crate::kernels::window::lane_type::LaneType;
use crate::kernels::window::problem::Ending;
use crate::kernels::window::vector::choice::{Folding, Loop};
use crate::kernels::window::vector::divisor::is_reciprocal_exact;
use crate::kernels::window::vector::fold::Statistic;
use crate::kernels::window::{Spacing, Windows};

/// The instructions that each row of a kernel call takes, and each vector besides its taps.
const ROW: f32 = 6.0;
pub const VECTOR: f32 = 4.0;
/// The instructions that transposing a vector takes.
const TRANSPOSE: f32 = 12.0;
/// The same for each row that is shorter than a section.
const SHORT_ROW: f32 = 7.0;
/// Masks are kept for at most this many taps.
const MOST_MASKS: i64 = 9;
/// Lines that are longer cost the same whether or not they are joined.
const MOST_JOINED: i64 = 256;
/// What a vector of transposed planes may take for one output of their outermost axis.
const MOST_TRANSPOSED_BYTES: f32 = 8192.0;

/// What a pass takes, with the copies that lead to it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Costs {
    /// The instructions for each element that it makes, and for each that it reads.
    pub per_output: f32,
    pub per_source: f32,
    /// The kernel calls for each box, and those for the borders for each output along its axis.
    pub calls: f32,
    pub borders: f32,
    /// The parts that its input comes in, if it has no room.
    pub fetches: f32,
    /// The bytes in buffers for each element that it reads: while it folds, and before.
    pub input_size: f32,
    pub staging_size: f32,
    /// The bytes in the parts of each output.
    pub parts_size: f32,
}

/// The instructions that one on the tier's vectors counts as. A whole cache line has fewer ports, and is split unless it is aligned.
fn weight(tier: DetectedTier) -> f32 {
    if tier.lanes(1) == WIDEST { 1.5 } else { 1.0 }
}

/// The lanes of `size` bytes that a tier handles for one instruction.
fn throughput(tier: DetectedTier, size: usize) -> f32 {
    tier.lanes(size) as f32 / weight(tier)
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
    let row_cost =
        |len: f32, each: f32| match tier.fitting((len as usize).saturating_mul(size)).lanes(size) {
            // Scalar loops put a longer axis innermost. They count their taps, and an argmax branches on each.
            1 => {
                len * (each
                    * if folding.statistic == Statistic::ArgMax {
                        4.0
                    } else if taps > 8.0 {
                        3.0
                    } else {
                        1.5
                    }
                    + 1.0)
            }
            lanes => {
                (len as usize).div_ceil(lanes) as f32 * each * weight(tier.fitting(lanes * size))
                    + ROW
            }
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
    let lanes = throughput(tier, size);
    let masks = keeps_len && lanes > 1.0 && windows.taps <= MOST_MASKS && has(Loop::Masked(0));
    [plain, if masks { len * chunk / lanes * (each + taps + 1.0) } else { f32::MAX }]
}

/// The lanes that a row of `len` takes for each of its elements.
#[inline(never)]
pub fn waste(len: f32, lanes: usize) -> f32 {
    (len as usize).next_multiple_of(lanes).max(1) as f32 / len
}

#[inline(never)]
pub fn volume(lens: &[f32]) -> f32 {
    lens.iter().product()
}

impl<const N: usize> Route<'_, N> {
    /// Chooses the transposed passes, and sets the costs of all.
    #[inline(never)]
    pub fn set_costs(&mut self, largest: &[usize; N]) {
        // The lengths before each pass and after the last, and each one's instructions in place and transposed.
        let is_plain = |axis: usize| !self.problem.pooled.contains(&axis);
        let sources = self.problem.sources();
        let mut lens = [from_fn(
            |axis| if is_plain(axis) { largest[axis] } else { sources[axis].max(1) } as f32,
        ); 5];
        let mut work = [[0.0; 2]; 4];
        for (index, pass) in self.passes.iter().enumerate() {
            lens[index + 1] = lens[index];
            pass.axes()
                .for_each(|axis| lens[index + 1][axis] = self.problem.axes[axis].outputs as f32);
            work[index] = self.fold_cost(index, &lens[index + 1]);
        }
        self.choose_transposition(&lens, &work);
        for index in 0..self.passes.len() {
            let work = work[index][usize::from(self.transposed.contains(&index))];
            self.passes[index].costs = self.costs(index, work, &lens[index]);
        }
        // The result is rounded, converted or transposed from one buffer into another.
        let (problem, count) = (self.problem, self.passes.len());
        let (size, rounds) =
            (problem.folded().size(), self.table.is_some() && !problem.is_backward());
        let turns = self.outermost(count - 1) != 0
            && (problem.output.ty != problem.folded() || problem.adds);
        let copies = f32::from(!self.writes_output()) + f32::from(rounds) + f32::from(turns);
        self.ending = Costs {
            per_source: copies * (VECTOR + 2.0) / self.tier.lanes(size) as f32,
            input_size: copies.min(1.0) * size as f32,
            staging_size: copies.min(2.0) * size as f32,
            ..Costs::default()
        };
        if let Ending::Keys(terms) = problem.ending {
            // Either the keys or their gradients are transposed, and those may be converted.
            let (given, outermost) = (problem.output.ty, self.outermost(count - 1));
            let turned = if outermost > problem.pooled.start {
                size
            } else {
                given.size() * outermost.min(1)
            };
            self.ending.staging_size =
                (size + turned + if terms == given { 0 } else { terms.size() }) as f32;
        }
    }

    /// Takes the innermost few passes, if their rows leave the lanes so empty that two copies cost less.
    #[inline(never)]
    fn choose_transposition(&mut self, lens: &[[f32; N]; 5], work: &[[f32; 2]; 4]) {
        let (problem, count) = (self.problem, self.passes.len());
        let (size, lanes) = (problem.folded().size(), self.lanes());
        // A table of divisors that are rounded would be multiplied out in another order.
        let rounds = self.table.is_some()
            && problem.output.ty.is_float()
            && problem.greatest_divisor() >> f32::MANTISSA_DIGITS > 0;
        if rounds || 2.0 * volume(&lens[0][problem.pooled.end..]) > lanes as f32 {
            return;
        }
        let (is_inner_first, mut best) = (self.passes[0].axis > self.passes[count - 1].axis, 0.0);
        for inner in 1..=count {
            let passes = if is_inner_first { 0..inner } else { count - inner..count };
            let outer = self.passes[if is_inner_first { inner - 1 } else { count - inner }];
            let (axis, ends) = (outer.fused.unwrap_or(outer.axis), [passes.start, passes.end]);
            // Cutting a vector of planes on several axes would repeat too many folds.
            let plane = ends.map(|end| volume(&lens[end][outer.axis + 1..problem.pooled.end]));
            let slice =
                self.fields[axis].reach * problem.source.ty.size().min(size) as f32 + size as f32;
            let slice_bytes = plane[0].max(plane[1]) * lanes as f32 * slice;
            if outer.way != Way::Across || slice_bytes > MOST_TRANSPOSED_BYTES {
                return;
            }
            // The next pass holds its input twice while it turns it back, for which its leaf was not shortened.
            let halo = |next: &Pass| self.fields[next.axis].reach * size as f32;
            if self
                .passes
                .get(passes.end)
                .is_some_and(|next| 2.0 * halo(next) > MOST_TRANSPOSED_BYTES)
            {
                continue;
            }
            let waste = waste(volume(&lens[passes.start][..axis]), self.tier.lanes(size));
            let folds = passes
                .clone()
                .map(|index| volume(&lens[index + 1]) * (work[index][1] * waste - work[index][0]));
            let copies =
                ends.map(|end| volume(&lens[end]) * self.transposition_cost(end, &lens[end], axis));
            let change = folds.sum::<f32>() + copies[0] + copies[1];
            if change < best {
                (best, self.transposed, self.transposed_axis) = (change, passes, axis);
            }
        }
    }

    /// The lanes for the narrowest of the types.
    #[inline(never)]
    pub fn lanes(&self) -> usize {
        self.tier.lanes(self.problem.source.ty.size().min(self.problem.folded().size()))
    }

    /// The instructions for each element of a block that is turned about an axis, before a pass or after the last.
    #[inline(never)]
    fn transposition_cost(&self, before: usize, lens: &[f32; N], axis: usize) -> f32 {
        let (problem, [rows, columns]) = (self.problem, [&lens[..axis], &lens[axis..]].map(volume));
        let size = match before {
            0 => problem.source.ty.size(),
            _ if before == self.passes.len() => {
                problem.folded().size().min(problem.output.ty.size())
            }
            _ => problem.folded().size(),
        };
        if rows * (size as f32) < SECTION as f32 || size >= SECTION {
            return VECTOR;
        } else if columns * (size as f32) < SECTION as f32 {
            return if columns > 1.0 { SHORT_ROW / columns } else { 1.0 };
        }
        let tier = self.tier.fitting((rows as usize).saturating_mul(size));
        waste(rows, tier.lanes(size)) * waste(columns, SECTION / size) / throughput(tier, size)
            * (TRANSPOSE + 4.0 / size as f32 - 1.0)
    }

    /// The instructions for each of a pass's results, which have these lengths: in place, and across whole vectors of planes.
    #[inline(never)]
    fn fold_cost(&self, index: usize, lens: &[f32; N]) -> [f32; 2] {
        let (pass, axes) = (&self.passes[index], &self.problem.axes);
        let folding = self.folding(index == 0 && !self.divides_before(0));
        let (each, lanes) = (tap_cost(folding), self.tier.lanes(folding.lanes.size()) as f32);
        let mut windows = axes[pass.axis];
        let parts =
            pass.step.map_or(0, |step| core::mem::replace(&mut windows.taps, pass.leaf) / step);
        let taps =
            (windows.most_taps() * pass.fused.map_or(1, |outer| axes[outer].most_taps())) as f32;
        let (lines, chunk) = (volume(&lens[..pass.axis]), volume(&lens[pass.axis + 1..]));
        if windows.outputs == 1 {
            windows.spacing = Spacing::Stride(windows.sources.max(1));
        }
        // Lines whose windows cover them exactly are one line.
        let abut = windows.outputs as f32 * windows.pace() == windows.sources as f32;
        if abut && windows.sources <= MOST_JOINED && pass.fused.is_none() && !windows.has_borders()
        {
            let lines = (lines as usize).clamp(1, (MOST_JOINED as usize / windows.outputs).max(1));
            (windows.outputs, windows.sources) =
                (windows.outputs * lines, windows.sources * lines as i64);
        }
        let in_place = match pass.way {
            Way::Along => taps / lanes * each + 20.0,
            Way::Interleaved(parts) => (taps / lanes + parts as f32 / chunk) * each + 20.0,
            Way::Sliding if chunk >= lanes => (3.0 * each + 2.0 * VECTOR) / lanes,
            Way::Sliding => {
                (3.0 * each + 2.0 * VECTOR + (1.0 + windows.pace()) * TRANSPOSE) / lanes
            }
            Way::Across => {
                let [plain, masked] = line_cost(self.tier, folding, &windows, taps, chunk);
                // Masks cannot bring a true division with them.
                let counts = if self.divisions[pass.axis] == Division::InPass { taps } else { 1.0 };
                let may_mask =
                    is_reciprocal_exact(self.divisor_of(index) as f64 * f64::from(counts));
                (if may_mask { plain.min(masked) } else { plain })
                    / (windows.outputs as f32 * chunk)
            }
        };
        [in_place, (taps * each + VECTOR) / throughput(self.tier, folding.lanes.size())]
            .map(|cost| cost + parts as f32 * (each + 1.0) / lanes)
    }

    /// For a pass that reads a block of these lengths, and takes `work` for each result.
    #[inline(never)]
    fn costs(&self, index: usize, work: f32, lens: &[f32; N]) -> Costs {
        let (problem, pass) = (self.problem, &self.passes[index]);
        let (windows, size) = (&problem.axes[pass.axis], problem.folded().size() as f32);
        let lanes = self.tier.lanes(size as usize) as f32;
        // The copies that its input goes through: whether there is each, its element's bytes and its instructions.
        let turns =
            self.outermost(index) != index.checked_sub(1).map_or(0, |last| self.outermost(last));
        let widens =
            (self.divides_before(index) && !pass.is_weighted) || (index == 0 && self.makes_keys());
        let own_size = if index == 0 { problem.source.ty.size() as f32 } else { size };
        let copies = [
            (
                turns,
                if widens { size } else { own_size },
                if turns {
                    self.transposition_cost(index, lens, self.transposed_axis)
                } else {
                    0.0
                },
            ),
            (widens, size.max(problem.lanes.size() as f32), (VECTOR + 2.0) / lanes),
            (
                index > 0 || (self.stages_source && (widens || !turns)),
                own_size,
                f32::from(index == 0),
            ),
        ];
        let mut sizes = copies.iter().filter(|copy| copy.0).map(|copy| copy.1);
        let input_size = sizes.next().unwrap_or(0.0);
        let runs = |axis: usize| match &problem.axes[axis] {
            _ if pass.way == Way::Sliding => 1.0,
            Windows { spacing: Spacing::Adaptive { .. }, outputs, .. } => *outputs as f32,
            windows => {
                (windows.outputs - windows.interior().len()).min(windows.taps as usize) as f32 + 1.0
            }
        };
        let leaves = (windows.taps - 1) / pass.leaf;
        let parts = leaves
            .checked_ilog(PARTS)
            .map_or(0, |levels| (leaves + 1).min(PARTS * i64::from(levels + 1)));
        let calls = match windows.spacing {
            _ if pass.step.is_some() => 2.0,
            Spacing::Fraction(_) if pass.way == Way::Across => 2.0,
            _ => parts as f32 + 1.0,
        };
        // Each leaf's interleaved parts take a few calls, and up to twice as many places.
        let (calls, places) = match pass.way {
            Way::Interleaved(count) => (3.0 * calls, 2 * count as i64 * parts.clamp(1, PARTS)),
            _ => (calls, 0),
        };
        // Shared parts and running folds work through the halo too.
        let in_halo = if pass.step.is_some() || pass.way == Way::Sliding { 0.4 } else { 0.0 };
        Costs {
            per_output: work * (1.0 - in_halo),
            per_source: copies.iter().filter(|copy| copy.0).map(|copy| copy.2).sum::<f32>()
                + work * in_halo / windows.pace(),
            calls,
            borders: calls * (pass.axes().map(runs).product::<f32>() - 1.0)
                / windows.outputs as f32,
            fetches: if input_size > 0.0 && pass.step.is_none() {
                (windows.taps as f32 / pass.leaf as f32).max(1.0)
            } else {
                1.0
            },
            input_size,
            staging_size: input_size + sizes.next().unwrap_or(0.0),
            parts_size: size * (places + if pass.step.is_some() { 1 } else { parts }) as f32,
        }
    }
}
