//! Choosing how to pool. Whatever fixes the order of a sum depends on shapes and strides alone.

use super::vector::CHAIN;
use super::{Geometry, Pooling};
use crate::kernels::PerAxis;
use crate::kernels::simd::{Ty, WIDEST};
use crate::kernels::strided::Strided;

/// The loads that a pass of its own costs, for its stores and its buffer.
const PASS_LOADS: f64 = 4.0;

/// A window with rows this long is faster with the lanes along its taps.
const LONG_WINDOW: usize = 16;

/// Taps this far apart make even the borders runs of whole vectors.
const WIDE_DILATION: u64 = 32;

/// The most outputs after which a table's steps can repeat.
const LONGEST_PERIOD: usize = 128;

/// A set of axes, as bits, that one pass pools.
pub type Group = u32;

/// The innermost pooled axis, and the plain ones inside it, which make up a pixel of `cell` elements.
#[derive(Clone, Copy, Debug)]
pub struct RowAxes {
    pub axis: usize,
    pub cell_axes: Group,
    pub cell: usize,
}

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
        let has_long_rows = |Geometry { taps, outputs, stride, .. }| {
            (taps >= LONG_WINDOW && (outputs == 1 || stride >= taps))
                || (taps > CHAIN && stride > 1)
        };
        (is_global && 2 * taps >= LONG_WINDOW) || self.innermost(order).is_some_and(has_long_rows)
    }

    /// The rows, if their pixels are too short for the widest vectors and a table can pool them.
    pub(super) fn rows(&self, order: &[usize], work: Ty) -> Option<RowAxes> {
        let place = order.iter().rposition(|&axis| self.geometry(axis).is_some())?;
        let (axis, inner) = (order[place], &order[place + 1..]);
        let cell = inner.iter().map(|&axis| self.ranges[axis].len()).product();
        let rows = RowAxes { axis, cell_axes: inner.iter().map(|axis| 1 << axis).sum(), cell };
        let (windows, Geometry { taps, stride, outputs, span, is_backward, .. }) =
            (self.windows[axis]?, self.geometry(axis)?);
        // Loading each tap is cheaper than moving its lanes, if few outputs are left to scalar code.
        let has_short_borders =
            windows.regular().len() >= (outputs - outputs / 10).max(LONG_WINDOW);
        let loads_are_cheaper = stride == 1
            && ((2 * taps > LONG_WINDOW && has_short_borders)
                || span / taps.max(1) as u64 >= WIDE_DILATION);
        let fits_table =
            taps <= CHAIN && !(is_backward && stride.saturating_mul(cell) > LONGEST_PERIOD);
        (cell < WIDEST / work.size().max(4) && fits_table && !loads_are_cheaper).then_some(rows)
    }

    /// Whether a tensor is contiguous along the rows, or else along the innermost axis.
    pub(super) fn is_contiguous(
        &self,
        tensor: &Strided,
        order: &[usize],
        rows: Option<RowAxes>,
    ) -> bool {
        let mut expected = tensor.ty.size() as isize;
        for &axis in order.iter().rev() {
            let (len, is_last) =
                (self.ranges[axis].len(), rows.is_none_or(|rows| rows.axis == axis));
            if tensor.strides[axis] != expected && (is_last || len > 1) {
                return false;
            } else if is_last {
                break;
            }
            expected *= len as isize;
        }
        true
    }

    /// The passes. From the innermost out, an axis shares the next one's unless its own loads less.
    pub(super) fn groups(&self, order: &[usize], rows: Option<RowAxes>) -> PerAxis<Group> {
        let (mut groups, mut loads, mut shrinking) = (PerAxis::<Group>::new(), 1.0, 1.0);
        for (axis, geometry) in
            order.iter().rev().filter_map(|&axis| Some((axis, self.geometry(axis)?)))
        {
            // A row's own taps are in its table, and cost no loads.
            let is_row = rows.is_some_and(|rows| rows.axis == axis);
            let (taps, stride) =
                (if is_row { 1.0 } else { geometry.taps as f64 }, geometry.stride as f64);
            let apart = match geometry.is_backward {
                true => taps + (loads + PASS_LOADS) / stride,
                false => (taps + PASS_LOADS) * shrinking + loads,
            };
            match groups.last_mut().filter(|_| taps * loads <= apart.min(CHAIN as f64)) {
                Some(group) => (*group, loads) = (*group | 1 << axis, taps * loads),
                None => {
                    groups.push(1 << axis);
                    (loads, shrinking) = (taps, 1.0);
                }
            }
            shrinking *= if is_row { 1.0 } else { stride };
        }
        // The inner axis is the awkward one, so it goes where the data is smallest.
        if !self.geometries().any(|axis| axis.is_backward) {
            groups.reverse();
        }
        groups
    }
}
