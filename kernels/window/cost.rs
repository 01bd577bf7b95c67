//! Estimates of the instructions and the memory that a box takes. They never show in a result.

use super::divisor::is_reciprocal_exact;
use super::fold::Statistic;
use super::lane_type::LaneType;
use super::loops::{Folding, Loop};
use super::outline::{Lens, MOST_AXES, Outline};
use super::route::{Division, Route, SLIDING_LEAF};
use super::scan::GROUP;
use super::strips::{STRIP_BYTES, STRIP_ROW_BYTES};
use super::table::BROADCAST_ROW;
use super::{Spacing, Windows};
use crate::kernels::loops::cache_bytes;
use crate::kernels::simd::SECTION;

/// The instructions that a kernel call takes, each of its rows, and each vector besides its taps.
const CALL: f32 = 70.0;
const ROW: f32 = 6.0;
pub const VECTOR: f32 = 4.0;
/// The instructions that planning one call takes.
pub const PLANNING: f32 = 400.0;
/// The instructions that transposing a vector takes.
const TRANSPOSE: f32 = 12.0;
/// What it costs to start on another run of neighbouring elements of the source.
const JUMP: f32 = 120.0;

/// The instructions for each output, and the bytes of the buffers.
#[derive(Clone, Copy)]
pub struct Estimate {
    pub work: f32,
    pub bytes: f32,
    pub field_bytes: f32,
}

#[inline(never)]
pub fn volume(lens: &[f32]) -> f32 {
    lens.iter().product()
}

impl Route<'_> {
    /// The instructions for each tap of a vector.
    pub fn tap_cost(&self) -> f32 {
        match self.problem.statistic {
            Statistic::Max if matches!(self.problem.lanes, LaneType::F16 | LaneType::BF16) => 4.0,
            Statistic::Max if self.problem.lanes.is_float() => 2.3,
            Statistic::ArgMax => 3.0,
            _ => 1.0,
        }
    }

    /// The instructions for a contiguous row, at `each` for a vector.
    #[inline(never)]
    fn row_cost(&self, len: f32, each: f32) -> f32 {
        let size = self.problem.folded.size();
        let lanes = self.tier.fitting((len as usize).saturating_mul(size)).lanes(size);
        // Scalar loops put a longer axis innermost. They count their taps, and an argmax branches on each.
        if lanes == 1 {
            len * (each * if self.problem.statistic == Statistic::ArgMax { 4.0 } else { 1.5 } + 1.0)
        } else {
            (len as usize).div_ceil(lanes) as f32 * each + ROW
        }
    }

    /// The lanes of the one vector that holds a chunk, if the chunk leaves some of them empty.
    pub fn overrun_lanes(&self, chunk: usize) -> Option<usize> {
        let size = self.problem.lanes.size();
        let lanes = chunk.checked_next_power_of_two()?.max(SECTION / size);
        (chunk > 1 && chunk < lanes && lanes <= self.tier.lanes(size)).then_some(lanes)
    }

    /// The instructions for `len` outputs of `chunk` elements each: in runs, and with masks.
    pub fn line_cost(
        &self,
        folding: Folding,
        windows: &Windows,
        taps: f32,
        len: f32,
        chunk: f32,
    ) -> [f32; 2] {
        let has = |own: Loop| folding.find(self.tier, own).is_some();
        let are_neighbours = chunk == 1.0 && windows.dilation == 1 && windows.taps > 1;
        let each = taps * self.tap_cost() + VECTOR;
        let interior = len * windows.interior().len() as f32 / windows.outputs as f32;
        let borders = (len - interior) * self.row_cost(chunk, each);
        // Rows that have no borders and skip no source lie end to end, and a short one runs over into the next.
        let overruns = interior == len
            && self.overrun_lanes((len * chunk) as usize).is_some()
            && windows.field(0..windows.outputs).end == windows.sources;
        let row =
            |len: f32, each: f32| if overruns { each + 2.0 } else { self.row_cost(len, each) };
        let plain = match windows.spacing {
            Spacing::Stride(1) => row(interior * chunk, each) + borders,
            Spacing::Stride(2) if are_neighbours && has(Loop::Unzipped(1, 0)) => {
                row(interior, each + 2.0 * taps) + borders
            }
            Spacing::Fraction(2) if are_neighbours && has(Loop::Zipped) => {
                self.row_cost(interior / 2.0, 2.0 * each + 6.0) + borders
            }
            Spacing::Fraction(period) if chunk == 1.0 && taps <= 1.0 && period >= 8 => {
                len / period as f32 * self.row_cost(period as f32, VECTOR)
            }
            Spacing::Stride(stride) if stride <= windows.taps && windows.dilation == 1 => {
                let overrun = self.overrun_lanes(chunk as usize).filter(|_| interior >= 8.0);
                interior * overrun.map_or(self.row_cost(chunk, each), |_| each + 2.0) + borders
            }
            _ => len * self.row_cost(chunk, each),
        };
        let keeps_len =
            windows.spacing == Spacing::Stride(1) && windows.outputs as i64 == windows.sources;
        let lanes = self.tier.lanes(self.problem.folded.size()) as f32;
        let masked = len * chunk / lanes * (each + taps + 1.0);
        let masks = keeps_len
            && lanes > 1.0
            && len == windows.outputs as f32
            && windows.taps <= SLIDING_LEAF;
        [plain, if masks && has(Loop::Masked(0)) { masked } else { f32::MAX }]
    }

    /// The instructions for moving a block between the two orders of its axes.
    #[inline(never)]
    fn transposition_cost(&self, lens: &[f32; MOST_AXES], size: usize) -> f32 {
        let (rows, columns) = lens.split_at(self.transposed_axis);
        let (rows, columns) = (volume(rows), volume(columns));
        let vectors = |len: f32, lanes: usize| (len as usize).div_ceil(lanes) as f32 * lanes as f32;
        let (lanes, side) = (
            self.tier.fitting((rows as usize).saturating_mul(size)).lanes(size),
            (SECTION / size).max(1),
        );
        match rows.min(columns) * size as f32 >= SECTION as f32 && size < SECTION {
            true => {
                vectors(rows, lanes) * vectors(columns, side) / lanes as f32
                    * (TRANSPOSE + 4.0 / size as f32 - 1.0)
                    + CALL
            }
            false => rows * columns * VECTOR + CALL,
        }
    }

    /// What a box takes, with `room` bytes for its buffers. Where halos would give one of them more than `most` elements,
    /// the earlier passes are run for a strip at a time, or else for a part of a window.
    pub fn estimate(&self, extents: &Lens, room: usize, most: usize) -> Estimate {
        let Outline { axes, source, output, .. } = self.problem;
        let (size, room, is_cramped) =
            (self.problem.folded.size() as f32, room as f32, most < usize::MAX);
        // What each pass reads at a time, how often it does, and how often the pass is run.
        let mut fields = [([0.0; MOST_AXES], 0.0, 0.0); 4];
        let (mut lens, mut times) = (extents.map(|len| len as f32), 1.0);
        for (index, pass) in self.passes.iter().enumerate().rev() {
            if is_cramped && index + 1 < self.passes.len() {
                let strip = self.strip(index, &lens.map(|len| len as usize), most);
                times *= volume(&lens);
                lens = strip.map(|len| len as f32);
                times /= volume(&lens);
            }
            let own_times = times;
            for axis in pass.axes() {
                let (whole, fitting) =
                    (axes[axis].field_len(lens[axis]), most as f32 / volume(&lens) * lens[axis]);
                let (span, moved) =
                    (axes[axis].field_len(1.0), (lens[axis] - 1.0) * axes[axis].pace());
                lens[axis] = whole;
                if is_cramped && fitting < whole && !(index == 0 && self.reads_in_place()) {
                    let held = (fitting - moved).clamp(1.0, span);
                    lens[axis] = whole.min(moved + held);
                    times *= (span / held).min(axes[axis].taps as f32);
                }
            }
            fields[index] = (lens, times, own_times);
        }
        let cut = (0..self.problem.axes.len())
            .rposition(|axis| extents[axis] < axes[axis].outputs)
            .unwrap_or(0);
        let field_bytes = volume(&lens) * source.size() as f32;
        let (mut work, mut held, mut bytes) = (volume(&lens[..cut]) * JUMP + 2.0 * CALL, 0.0, 0f32);
        let mut step = |instructions: f32, made: f32, temporary: f32| {
            // A buffer that leaves L2 costs about an instruction for each byte.
            let misses = if self.problem.has_large_halo && 2.0 * made >= cache_bytes(2) as f32 {
                made
            } else {
                0.0
            };
            (work, bytes, held) =
                (work + instructions + misses, bytes.max(held + made + temporary), made);
        };
        let lanes = self.tier.lanes(size as usize) as f32;
        let elementwise = |lens: &[f32; MOST_AXES]| volume(lens) / lanes * (VECTOR + 2.0) + CALL;
        let mut outermost = 0;
        if self.problem.stages_source && self.outermost(0) == 0 {
            step(times * (volume(&lens) + CALL), field_bytes, 0.0);
        }
        for (index, pass) in self.passes.iter().enumerate() {
            let (field, reads, times) = fields[index];
            lens = field;
            let (has_table, is_backward) = (self.has_table(index), self.problem.is_backward);
            let table = |lens: &[f32; MOST_AXES]| {
                let is_counted = |&axis: &usize| self.divisions[axis] == Division::Table(index);
                let channels = Some(volume(&lens[self.problem.pooled.end..]))
                    .filter(|&len| len < BROADCAST_ROW as f32);
                (0..self.problem.axes.len())
                    .filter(is_counted)
                    .map(|axis| lens[axis])
                    .product::<f32>()
                    * channels.unwrap_or(1.0)
                    * size
            };
            let weights = if index == 0 && self.weighs() { table(&lens) } else { 0.0 };
            if self.divides_before(index) {
                step(reads * elementwise(&lens), volume(&lens) * size, table(&lens));
            }
            if core::mem::replace(&mut outermost, self.outermost(index)) != outermost {
                let size = if index == 0 { source.size() } else { size as usize };
                step(
                    reads * self.transposition_cost(&lens, size),
                    volume(&lens) * size as f32,
                    0.0,
                );
            }
            let (windows, extent) = (&axes[pass.axis], extents[pass.axis] as f32);
            let mut taps = windows.most_taps() as f32;
            if let Some(outer) = pass.fused {
                (lens[outer], taps) = (extents[outer] as f32, taps * taps);
            }
            lens[pass.axis] = extent;
            let chunk = volume(&lens[pass.axis + 1..]) * volume(&lens[..outermost]);
            let (lines, made) = (volume(&lens) / extent / chunk, volume(&lens) * size);
            let is_output = index + 1 == self.passes.len() && self.writes_output();
            let (kept, divides) = (if is_output { 0.0 } else { made }, has_table && !is_backward);
            let runs = match windows.spacing {
                Spacing::Adaptive { .. } => extent,
                _ => {
                    ((windows.outputs - windows.interior().len()) as f32 * extent
                        / windows.outputs as f32)
                        .min(taps)
                        + 1.0
                }
            };
            let parts = (windows.taps as f32 / pass.leaf as f32).max(1.0);
            let levels = (parts as u64).ilog(4) as f32 + 1.0;
            let shared = made / extent * (extent * windows.pace().max(1.0) + windows.span() as f32);
            let strip = (shared / lines * (STRIP_ROW_BYTES as f32 / chunk / size).min(1.0))
                .max(shared.min(STRIP_BYTES as f32).min(room / 4.0));
            // Lines whose windows cover them exactly are one line.
            let line = match windows.spacing {
                Spacing::Stride(_) if windows.outputs == 1 => {
                    Windows { spacing: Spacing::Stride(windows.sources.max(1)), ..*windows }
                }
                _ => *windows,
            };
            let abut =
                runs == 1.0 && pass.fused.is_none() && extent * line.pace() == line.sources as f32;
            let folding = self.folding(index == 0 && !self.divides_before(0));
            // Masks cannot bring a true division with them.
            let counts = if self.divisions[pass.axis] == Division::InPass { taps } else { 1.0 };
            let may_mask = index + 1 < self.passes.len()
                || self.has_table(self.main_pass())
                || is_reciprocal_exact((self.divisor as f32 * counts).into());
            let line_cost = |windows: &Windows, taps: f32, len: f32| {
                let [plain, masked] = self.line_cost(folding, windows, taps, len, chunk);
                if may_mask { plain.min(masked) } else { plain }
            };
            let leaf = |taps: f32| match pass.is_along {
                true => lines * extent * (taps / lanes * self.tap_cost() + 20.0),
                false if abut => line_cost(&line, taps, lines * extent),
                false => lines * line_cost(windows, taps, extent),
            };
            let mut cost = match parts > 1.0 {
                false => (leaf(taps) + runs * CALL, 0.0),
                true => (leaf(taps + 8.0 * parts) + parts * 30.0 * CALL, (levels + 2.0) * made),
            };
            if pass.scans {
                let (group, row_bytes) = (GROUP as f32, made / extent);
                let (cores, fields) = ((extent / group).max(1.0), (extent + taps) / group);
                let shares = 6.0 * fields * row_bytes <= room;
                let (rows, held) = if shares {
                    (2.0 * group * fields, 2.0 * fields)
                } else {
                    (cores * (taps + 8.0 * parts), 3.0 * cores)
                };
                let rows =
                    (rows + 16.0 * group * cores) * lines * self.row_cost(chunk, self.tap_cost());
                cost = (
                    rows + (if shares { levels } else { parts } + 4.0) * 30.0 * CALL,
                    (held + extent.min(group)) * row_bytes,
                );
            } else if parts > 1.0 && pass.slides && 3.0 * strip <= room && reads < 2.0 * times {
                let positions = shared / made / windows.unit() as f32;
                let line =
                    self.row_cost(positions * extent * chunk, 5.0 * self.tap_cost() + VECTOR);
                let borders = runs.min(2.0 * pass.leaf as f32) * self.row_cost(chunk, 5.0 + VECTOR);
                let first = positions * leaf(windows.unit().max(5) as f32);
                let work = first + lines * (levels * line + borders) + levels * 10.0 * CALL;
                cost = if work < cost.0 { (work, 2.0 * strip) } else { cost };
            }
            // Such a box has more calls than its script holds, so each is planned as it runs.
            if is_cramped && times > 1.0 {
                let borders = runs.min(2.0 * pass.leaf as f32);
                cost.0 += PLANNING * (borders + 4.0 * levels) * reads / times;
            }
            step(times * cost.0, if divides { made } else { kept }, cost.1 + weights);
            if divides {
                step(times * elementwise(&lens), kept, table(&lens));
            }
        }
        if outermost != 0 {
            let size = output.size().min(size as usize);
            step(self.transposition_cost(&lens, size), 0.0, 0.0);
        }
        if !self.writes_output() {
            step(elementwise(&lens), 0.0, 0.0);
        }
        Estimate { work: work / volume(&lens), bytes, field_bytes }
    }
}
