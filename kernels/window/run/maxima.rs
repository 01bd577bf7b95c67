//! Maxima that take more than one run of the folds: indices in column-major order, and some conversions.

use super::pool;
use super::scratch::Scratch;
use crate::kernels::loops::{Machine, Nest};
use crate::kernels::simd::DetectedTier;
use crate::kernels::window::problem::{Ending, Problem};
use crate::kernels::window::vector::fold::Statistic;

impl<const N: usize> Problem<'_, N> {
    /// Whether [`maxima`] takes further steps after the folds.
    pub fn is_amended(&self) -> bool {
        self.statistic != Statistic::Sum
            && (self.ending == Ending::Indices(false)
                || self.is_column_major()
                || self.converts_integers())
    }
}

/// Writes the maxima, and their indices if there are any.
///
/// # Safety
/// As [`pool`].
#[inline(never)]
pub unsafe fn maxima<const N: usize>(
    problem: &Problem<'_, N>,
    machine: Machine<'_>,
    scratch: &Scratch<'_>,
) {
    let mut own = problem.clone();
    own.find_indices();
    let is_amended = own.is_amended();
    // SAFETY: the caller lends the tensors, and no step touches anything else.
    unsafe {
        pool(&mut own, machine, scratch);
        if !is_amended {
            return;
        }
        renumber(problem);
        if own.ending == Ending::Indices(false) {
            own.clone_from(problem);
            own.indices = None;
            pool(&mut own, machine, scratch);
        }
        fill_empty(problem, machine.tier);
    }
}

/// Turns row-major indices into column-major ones, if those were asked for.
///
/// # Safety
/// Any indices must be initialised and writable.
unsafe fn renumber<const N: usize>(problem: &Problem<'_, N>) {
    let (rows, columns) = (problem.numbering(false), problem.numbering(problem.is_column_major()));
    let (Some(indices), Some(numbering)) =
        (problem.indices.filter(|_| rows != columns), &problem.pooling.numbering)
    else {
        return;
    };
    Nest::over(&problem.outputs(), [&indices.strides]).for_each_element(
        [indices.first.at(&problem.bases)],
        |[index]| {
            // SAFETY: this is one of the indices.
            let Ok(number) = usize::try_from(unsafe { index.read::<i64>() }) else { return };
            let moved = |axis: usize| {
                let place = number / rows[axis] as usize % numbering.shape[problem.order[axis]];
                place as i64 * (columns[axis] - rows[axis]) as i64
            };
            // SAFETY: as for the read.
            unsafe { index.write(number as i64 + problem.pooled.clone().map(moved).sum::<i64>()) };
        },
    );
}

/// Gives the windows with no taps their value, where converting an integer's least does not.
///
/// # Safety
/// The output must be writable.
unsafe fn fill_empty<const N: usize>(problem: &Problem<'_, N>, tier: DetectedTier) {
    let Problem { source, output, .. } = *problem;
    if !problem.converts_integers() {
        return;
    }
    let least = source.ty.dtype().integer_range().0 as f64;
    let pattern =
        output.ty.dtype().pattern_of(if output.ty.is_float() { f64::NEG_INFINITY } else { least });
    for axis in problem.pooled.clone() {
        problem.axes[axis].empty_runs(&mut |run| {
            let (mut corner, mut lens) = ([0; N], problem.outputs());
            (corner[axis], lens[axis]) = (run.first, run.len);
            // SAFETY: the run's slice is inside the output.
            unsafe {
                output.fill(tier, output.from(corner).first.at(&problem.bases), lens, pattern)
            };
        });
    }
}
