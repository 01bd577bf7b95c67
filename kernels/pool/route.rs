//! Choosing how to pool. Whatever fixes the order of a sum depends on shapes and strides alone.

use super::{Geometry, Pooling};
use crate::kernels::PerAxis;

/// The lanes that the estimates assume, whatever the tier.
pub const LANES: usize = 8;

/// A set of axes, as bits, that one pass pools.
pub type Group = u32;

impl Pooling<'_> {
    /// The axes from the outermost in memory to the innermost, with those of one element first.
    pub(super) fn order(&self) -> PerAxis<usize> {
        let is_backward = self.geometries().any(|axis| axis.is_backward);
        let (larger, lens): (_, fn(Geometry) -> usize) = if is_backward {
            (&self.output, |axis| axis.outputs)
        } else {
            (&self.source, |axis| axis.sources)
        };
        let mut order = larger.order();
        let is_long = |axis: usize| self.geometry(axis).map_or(self.ranges[axis].len(), lens) > 1;
        for place in 0..order.len() {
            if !is_long(order[place]) {
                order[..=place].rotate_right(1);
            }
        }
        order
    }

    fn innermost(&self, order: &[usize]) -> Option<Geometry> {
        self.geometry(*order.last()?)
    }

    /// Whether the windows are large and hardly overlap, so that vectors should run along the taps.
    pub(super) fn is_reduction(&self, order: &[usize]) -> bool {
        let taps = self.geometries().fold(1usize, |taps, axis| taps.saturating_mul(axis.taps));
        let is_global = self.geometries().all(|axis| axis.outputs == 1);
        let has_long_rows = |axis: Geometry| {
            axis.taps >= 2 * LANES && (axis.outputs == 1 || axis.stride >= axis.taps)
        };
        (is_global && taps >= LANES) || self.innermost(order).is_some_and(has_long_rows)
    }

    /// The passes: one over all the pooled axes, or one for each if that loads less.
    pub(super) fn groups(&self, order: &[usize]) -> PerAxis<Group> {
        let pooled = || order.iter().filter_map(|&axis| Some((axis, self.geometry(axis)?)));
        let (mut together, mut apart) = (1f64, 0f64);
        for (axis, Geometry { taps, stride, is_backward, .. }) in pooled() {
            let is_gathered = !is_backward && stride > 2 && Some(&axis) == order.last();
            let loads = taps as f64 * if is_gathered { LANES as f64 } else { 1.0 };
            together *= loads;
            // Earlier passes work on more elements, and each costs a store and a load more.
            apart =
                apart * if is_backward { 1.0 / stride as f64 } else { stride as f64 } + loads + 2.0;
        }
        if together <= apart {
            return PerAxis::from_elem(pooled().map(|(axis, _)| 1 << axis).sum(), 1);
        }
        let mut groups: PerAxis<Group> = pooled().map(|(axis, _)| 1 << axis).collect();
        // The inner axis is the awkward one, so it goes where the data is smallest.
        if pooled().any(|(_, axis)| axis.is_backward) {
            groups.reverse();
        }
        groups
    }

    /// A plain axis to transpose into the lanes, if the rows are too short or too irregular for them.
    pub(super) fn axis_for_lanes(&self, order: &[usize], last_group: Group) -> Option<usize> {
        let inner = order.iter().rposition(|&axis| self.geometry(axis).is_some())?;
        let cell: usize = order[inner + 1..].iter().map(|&axis| self.ranges[axis].len()).product();
        let plain = order[..inner].iter().copied().filter(|&axis| self.geometry(axis).is_none());
        let across = plain.max_by_key(|&axis| self.ranges[axis].len())?;
        if cell >= LANES || self.ranges[across].len() < LANES {
            return None;
        }
        let (axis, windows) = (order[inner], self.windows[order[inner]]?);
        let outer = order[..inner]
            .iter()
            .filter_map(|&outer| Some((last_group >> outer & 1 == 1, self.geometry(outer)?)));
        let (outer_taps, outer_sources) =
            outer.fold((1.0, 1.0), |(taps, sources), (together, outer)| {
                (
                    taps * if together { outer.taps as f64 } else { 1.0 },
                    sources * outer.sources as f64 / outer.outputs as f64,
                )
            });
        // Rough cycles for one row of the output, each way.
        let vectors = |len: usize| (len * cell) as f64 / LANES as f64;
        let sources = windows.geometry().field_len(self.ranges[axis].len());
        let (mut direct, mut transposed) =
            (0.0, 2.2 * (outer_sources * vectors(sources) + vectors(self.ranges[axis].len())));
        windows.runs(self.ranges[axis].clone(), &mut |run| {
            let (taps, outputs) = (run.taps as f64 * outer_taps, run.len * run.repeats);
            let (row, loads) = match (run.step, run.repeats, run.source_step) {
                (1, 1, 1) => (run.len * cell, 1.0),
                (1, 1, 2) if cell == 1 && run.taps > 1 => (run.len, 2.0),
                (1, 1, 0) if cell == 1 => (run.len, 1.0),
                _ if cell == 1 && run.period == 1 => (run.repeats, 1.0),
                _ => (cell, 1.0),
            };
            let lanes = if row >= LANES { LANES } else { LANES / 2 };
            direct += match row >= LANES / 2 {
                true => {
                    (outputs * cell / row * row.div_ceil(lanes)) as f64
                        * (0.75 * loads * taps + 1.5)
                }
                false => {
                    (outputs * cell) as f64
                        * (0.6 * taps + if run.len == 1 || run.step > 1 { 1.2 } else { 0.2 })
                }
            };
            transposed += vectors(outputs) * (0.55 * taps + 1.5);
        });
        (transposed < direct).then_some(across)
    }
}
