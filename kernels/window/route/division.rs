//! Where a mean is divided: by a constant, in a pass, or by a table.

use super::cost::waste;
use super::pass::{Pass, Way};
use super::{Route, pass_of};
use crate::kernels::window::Windows;
use crate::kernels::window::vector::divisor::{Rounding, is_reciprocal_exact, spare_bits};

/// A row of this many equal divisors is broadcast. A shorter one is written out, to make longer rows.
pub const BROADCAST_ROW: usize = 32;

/// Turns the lengths of a block, whose divisors vary along some axes, into those of its table.
#[inline(never)]
pub fn shrink_to_table(lens: &mut [usize], varies: &[bool], outermost: usize) {
    let inner_first = || (outermost..varies.len()).chain(0..outermost).rev();
    let constant = inner_first().take_while(|&axis| !varies[axis]);
    let is_broadcast =
        constant.fold(1usize, |len, axis| len.saturating_mul(lens[axis])) >= BROADCAST_ROW;
    let mut len = 1usize;
    for axis in inner_first() {
        if !varies[axis] && (is_broadcast || len >= 2 * BROADCAST_ROW) {
            lens[axis] = 1;
        }
        len = len.saturating_mul(lens[axis]);
    }
}

/// Where an axis's share of a mean's divisor is applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Division {
    /// It is the same for all outputs, and so is part of [`Route::divisor`].
    Constant,
    InPass,
    Table,
}

impl<const N: usize> Route<'_, N> {
    #[inline(never)]
    pub fn choose_divisions(&mut self) {
        let (problem, last) = (self.problem, self.passes.len() - 1);
        let is_exact = problem.sums_exactly();
        // A gradient that spreads far is best divided while it is small.
        let spreads = problem.is_backward()
            && problem.axes.iter().map(Windows::pace).product::<f32>() < 0.125
            && self.passes[0].way != Way::Sliding;
        self.table =
            if spreads || problem.copies_halves { Some(0) } else { is_exact.then_some(last) };
        (0..N).for_each(|axis| self.choose_division(axis, is_exact));
    }

    #[inline(never)]
    fn choose_division(&mut self, axis: usize, is_exact: bool) {
        let (problem, own, last) =
            (self.problem, pass_of(&self.passes, axis), self.passes.len() - 1);
        let divides = |pass: usize| !problem.is_backward() || self.passes[pass].way == Way::Sliding;
        if let Some(taps) = problem.counted[axis].uniform_taps() {
            self.divisor *= taps.max(1) as u64;
        } else if !is_exact && own.is_some_and(divides) {
            self.divisions[axis] = Division::InPass;
        } else {
            let pass = own.filter(|_| problem.is_backward()).unwrap_or(last);
            (self.divisions[axis], self.table) =
                (Division::Table, Some(pass.min(self.table.unwrap_or(last))));
        }
    }

    /// Whether the table divides a gradient that this pass reads: into a buffer, unless the pass is weighted.
    pub fn divides_before(&self, pass: usize) -> bool {
        self.table == Some(pass) && self.problem.is_backward()
    }

    /// Spares a gradient that buffer, if its channels fill most of their groups of vectors. With a stride, the buffer is too small to matter.
    #[inline(never)]
    pub fn choose_weighting(&mut self) {
        let (problem, channels) = (self.problem, self.problem.axes[N - 1].outputs);
        let Some(pass) = self.table.filter(|_| problem.is_backward()) else { return };
        let Pass { axis, way, leaf, .. } = self.passes[pass];
        self.passes[pass].is_weighted = problem.pooled.end < N
            && channels >= BROADCAST_ROW
            && waste(channels as f32, BROADCAST_ROW) < 1.5
            && way == Way::Across
            && problem.axes[axis].taps <= leaf
            && problem.axes[axis].pace() >= 1.0
            && !(problem.copies_halves || self.stages_source)
            && self.multiplies()
            && self.folding(pass == 0).weighted(self.tier, channels).is_some();
    }

    /// What a pass divides all its results by.
    pub fn divisor_of(&self, pass: usize) -> u64 {
        if pass + 1 == self.passes.len() && self.table.is_none() { self.divisor } else { 1 }
    }

    /// Whether the table holds reciprocals.
    pub fn multiplies(&self) -> bool {
        let (problem, divisor) = (self.problem, self.problem.greatest_divisor());
        match problem.output.ty.is_float() {
            // Overlapping windows would make a weighted pass divide each source several times, and their sums round anyway.
            true => {
                is_reciprocal_exact(divisor as f64)
                    || (problem.is_backward()
                        && problem.axes.iter().any(|axis| axis.most_taps() > 1))
            }
            false => {
                let lanes = problem.dividing_lanes();
                lanes.is_float()
                    && problem.pooling.rounding != Rounding::HalfEven
                    && spare_bits(lanes, problem.source.ty, divisor) > 0
            }
        }
    }
}
