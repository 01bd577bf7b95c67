//! An estimate of how long a stage takes, in the time of moving one byte within L2.

use super::slot::Target;
use crate::error::Result;
use crate::graph::unit::Unit;
use crate::tensor::{Dims, Spec};

/// A working set that costs no more than one in L2.
const L2_BYTES: f64 = (1 << 20) as f64;

/// Roughly what one core can keep in the last-level cache.
const LAST_LEVEL_BYTES: f64 = (16 << 20) as f64;

/// The extra cost of a byte in the last-level cache, which is about 0.3 on AMD's CPUs and 3 on Intel's servers.
const LAST_LEVEL: f64 = 1.0;

/// The extra cost of a byte in memory.
const MEMORY: f64 = 3.0;

/// Finding a step's fields, preparing its job and starting it.
const JOB: f64 = (128 << 10) as f64;

/// Working out the taps of one output, for a table.
const TABLE_ENTRY: f64 = 2048.0;

/// Starting another run of neighbouring elements: in a kernel's loops, and in the prefetcher.
const ROW: f64 = 512.0;
const DISTANT_ROW: f64 = 2048.0;

/// Some operators take several times as long as moving their bytes, so recomputing counts for more.
const RECOMPUTING: f64 = 2.0;

pub(super) struct Estimate {
    /// What does not depend on where the intermediates are.
    pub(super) work: f64,
    /// The bytes of intermediates that are written and read back, over all tiles.
    exchanged: f64,
    /// The most bytes of intermediates that one tile uses at a time.
    pub(super) footprint: f64,
    /// The size of all that the stage reads and writes, intermediates aside.
    pub(super) outside_bytes: f64,
}

impl Estimate {
    pub(super) fn total(&self) -> f64 {
        // Every thread has a tile, so the cache that they share holds less of each.
        let distance = match self.footprint / L2_BYTES {
            ..=1.0 => 0.0,
            ..=4.0 => MEMORY / 2.0,
            _ => MEMORY,
        };
        self.work + self.exchanged * distance
    }
}

/// The extra cost of each byte, in a working set of this size.
fn distance(working_set: f64) -> f64 {
    match working_set {
        ..=L2_BYTES => 0.0,
        ..=LAST_LEVEL_BYTES => LAST_LEVEL,
        _ => MEMORY,
    }
}

/// The cost of a unit that runs whole.
pub(super) fn whole(unit: &Unit) -> f64 {
    let moved = moved(unit);
    moved * (1.0 + distance(moved))
}

/// The cost of units that run in tiles. `sizes` has the largest tile of each unit's output.
pub(super) fn tiled(units: &[Unit], sizes: &[Dims], targets: &[Target]) -> Result<Estimate> {
    let last = units.len() - 1;
    let output = units[last].output();
    let axes = || output.shape().iter().zip(&sizes[last]);
    let jobs: f64 = axes().map(|(&len, &size)| len.div_ceil(size) as f64).product();
    // The last tile on an axis may be smaller than the others.
    let tiles = output.len() as f64 / elements(&sizes[last]);
    let (mut work, mut exchanged, mut widest_pair) = (0.0, 0.0, 0f64);
    let mut outside = Outside::default();
    outside.add(output, &sizes[last]);
    for (index, (unit, size)) in units.iter().zip(sizes).enumerate() {
        let repeats = tiles * elements(size) / unit.output().len() as f64;
        let computing = moved(unit) * repeats + (repeats - 1.0).max(0.0) * redoing(unit)?;
        let uncopied = match targets[index] {
            Target::Around => 2.0 * tiles * bytes(units[index - 1].output(), &sizes[index - 1]),
            Target::Apart | Target::InPlace => 0.0,
        };
        let entries = unit.node.op.rules().tile_table_entries(size) as f64;
        work += jobs * (JOB + entries * TABLE_ENTRY) + (computing - uncopied).max(0.0);
        for (input, spec) in unit.inputs().iter().enumerate() {
            if index == 0 || input != unit.fed_input() {
                outside.add(spec, &unit.largest_field(input, size)?);
            }
        }
        if index < last {
            let needs_both = index > 0 && targets[index] == Target::Apart;
            let read =
                if needs_both { bytes(units[index - 1].output(), &sizes[index - 1]) } else { 0.0 };
            widest_pair = widest_pair.max(read + bytes(unit.output(), size));
            exchanged += 2.0 * tiles * bytes(unit.output(), size) - uncopied;
            work += tiles * rows(unit.output(), size) * ROW;
        }
    }
    let distance = distance(outside.bytes + widest_pair);
    work += outside.bytes * distance + tiles * outside.rows * DISTANT_ROW;
    Ok(Estimate { work, exchanged, footprint: widest_pair, outside_bytes: outside.bytes })
}

/// The tensors that a stage reads and writes in place, as opposed to its intermediates.
#[derive(Default)]
struct Outside {
    bytes: f64,
    /// In how many runs one tile touches them.
    rows: f64,
}

impl Outside {
    fn add(&mut self, spec: &Spec, size: &[usize]) {
        self.bytes += spec.bytes() as f64;
        self.rows += rows(spec, size);
    }
}

fn moved(unit: &Unit) -> f64 {
    unit.inputs().iter().chain([unit.output()]).map(|spec| spec.bytes() as f64).sum()
}

/// What computing a unit's output a second time costs, beyond moving its bytes.
fn redoing(unit: &Unit) -> Result<f64> {
    let element = Dims::from_elem(1, unit.output().rank());
    let window = unit.largest_field(unit.fed_input(), &element)?;
    let taps: f64 = window.iter().map(|&len| (len - 1) as f64).sum();
    Ok(moved(unit) * (RECOMPUTING - 1.0) + unit.output().bytes() as f64 * taps)
}

fn elements(size: &[usize]) -> f64 {
    size.iter().map(|&len| len as f64).product()
}

fn bytes(spec: &Spec, size: &[usize]) -> f64 {
    elements(size) * spec.dtype().size() as f64
}

/// Into how many runs a box of `size` cuts the order in which a tensor lies in memory.
fn rows(spec: &Spec, size: &[usize]) -> f64 {
    let pitch = |axis: usize| spec.strides()[axis].unsigned_abs();
    let is_cut = |&axis: &usize| size[axis] < spec.shape()[axis] && pitch(axis) > 0;
    let Some(innermost_cut) = (0..size.len()).filter(is_cut).map(pitch).min() else { return 1.0 };
    let outer = (0..size.len()).filter(|&axis| pitch(axis) > innermost_cut);
    outer.map(|axis| size[axis] as f64).product()
}
