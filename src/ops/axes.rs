//! Sets of axes.

use super::operator::EachField;
use crate::error::{Result, ensure};
use crate::tensor::{Dims, Region, per_axis, resolve_axis};
use alloc::vec::Vec;

/// Axes as the caller names them, or `None` for all.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Axes(Option<Dims<isize>>);

/// A bit for each axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AxisSet(pub(crate) u64);

impl Axes {
    pub(super) const ALL: Self = Self(None);

    pub(super) fn new(axes: &[isize]) -> Self {
        Self(Some(per_axis(axes)))
    }

    pub(super) fn resolve(&self, rank: usize) -> Result<AxisSet> {
        let Some(axes) = &self.0 else {
            return Ok(AxisSet((0..rank).fold(0, |all, axis| all | 1 << axis)));
        };
        let mut set = AxisSet(0);
        for &axis in axes {
            let axis = resolve_axis(axis, rank)?;
            ensure!(!set.has(axis), Argument, "axes {axes:?} repeat axis {axis}");
            set.0 |= 1 << axis;
        }
        Ok(set)
    }
}

impl AxisSet {
    #[inline]
    pub(crate) fn has(self, axis: usize) -> bool {
        self.0 >> axis & 1 == 1
    }

    /// How many elements of a tensor differ only on these axes. It saturates if another axis is empty.
    pub(crate) fn count(self, shape: &[usize]) -> usize {
        (0..shape.len())
            .filter(|&axis| self.has(axis))
            .map(|axis| shape[axis])
            .fold(1, usize::saturating_mul)
    }

    pub(super) fn to_vec(self) -> Vec<usize> {
        (0..u64::BITS as usize).filter(|&axis| self.has(axis)).collect()
    }

    /// Hands on a box that is whole on these axes of `shape`, and is `region` on the rest.
    pub(crate) fn widen(self, shape: &[usize], region: &Region, each: EachField<'_>) {
        each(
            (0..shape.len())
                .map(|axis| if self.has(axis) { 0..shape[axis] } else { region.range(axis) })
                .collect(),
        );
    }
}
