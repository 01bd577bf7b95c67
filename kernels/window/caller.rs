//! The kernel calls for one run of windows that are alike.

use super::divisor::is_reciprocal_exact;
use super::fold::Statistic;
use super::loops::{Folding, Loop};
use super::program::Program;
use super::route::Route;
use super::script::Address;
use super::vector::{CHAINS, Loops, NEIGHBOURS};
use crate::kernels::loops::{Axis, Machine, Nest, lengthen_rows};

/// What the calls need of a [`Leaf`](super::pass::Leaf), none of which has a rank.
pub struct Caller<'a, 'm> {
    pub route: &'a Route<'a>,
    pub program: &'a mut Program<'m>,
    pub operands: [Address; 3],
    pub folding: Folding,
    pub is_along: bool,
}

impl Caller<'_, '_> {
    /// Adds the calls that fold `loops.taps` for each step of `nest`.
    #[inline(never)]
    pub fn call(&mut self, nest: &mut Nest<3>, loops: &Loops) {
        let (tier, mut folding, taps) =
            (self.route.tier, self.folding, loops.taps[0].len * loops.taps[1].len);
        let operands = self.operands;
        let is_copy = (taps, loops.divisor) == (1, 1.0)
            && folding.source == folding.lanes
            && matches!(folding.statistic, Statistic::Sum | Statistic::Max);
        if is_copy && nest.innermost().strides[1] == 0 {
            let calls =
                folding.lanes.copy_from(folding.lanes, Machine::new(tier, 0), nest.select([0, 1]));
            return self.program.copy(&calls, [operands[0], operands[1]]);
        } else if taps == 0 {
            // Nothing is read, so any source will do: one that keeps the rows contiguous.
            folding = self.route.folding(false);
            nest.axes.iter_mut().for_each(|axis| axis.strides = [axis.strides[0]; 3]);
            nest.merge();
        }
        if self.call_neighbours(nest, loops) == Some(0) {
            return;
        }
        self.call_overrunning(nest, loops);
        let kernel = self.is_along.then(|| folding.along(tier, loops.taps[1])).flatten();
        // A row of vectors ends with one that overlaps, so it cannot be cut anywhere.
        let apart = if kernel.is_some() { 3 } else { 2 };
        let kernel =
            kernel.or_else(|| folding.across(tier, nest.innermost(), loops)).unwrap_or_else(|| {
                lengthen_rows(nest);
                folding.scalar(loops)
            });
        self.program.call_shared(kernel, nest, operands, loops, apart);
    }

    /// Folds windows that start a tap apart in groups, which share their loads. Returns how many are
    /// left over, and stay in `nest`.
    fn call_neighbours(&mut self, nest: &mut Nest<3>, loops: &Loops) -> Option<usize> {
        let ([outer, inner], row) = (loops.taps, nest.innermost());
        ((outer.len, inner.len) == (3, 3) && is_reciprocal_exact(loops.divisor)).then_some(())?;
        let kernel = self.folding.find(self.route.tier, Loop::Neighbours)?;
        let sizes = [self.folding.lanes, self.folding.source].map(|ty| ty.size() as isize);
        let chunk = usize::try_from(inner.strides[0] / sizes[1]).ok()?;
        let lanes = self.route.tier.lanes(self.folding.lanes.size());
        let len = chunk.min(row.len);
        let fills_vectors = len >= CHAINS * lanes || (len > 0 && len.is_multiple_of(lanes));
        (fills_vectors && row.len.is_multiple_of(len) && row.strides == [sizes[0], sizes[1], 0])
            .then_some(())?;
        // Windows whose chunks lie end to end have been merged with them.
        let mut groups = nest.clone();
        groups.pop();
        groups.push(row.len / len, row.strides.map(|stride| stride * len as isize));
        groups.push(len, row.strides);
        let is_windows =
            |axis: &Axis<3>| axis.strides[1..] == inner.strides && axis.len >= NEIGHBOURS;
        let axis = groups.axes.iter().position(is_windows)?;
        let Axis { len, strides } = groups.axes[axis];
        let rest = len % NEIGHBOURS;
        if rest > 0 {
            *nest = groups.narrowed(axis, len - rest..len);
            nest.merge();
        }
        groups.axes[axis] = Axis {
            len: len / NEIGHBOURS,
            strides: strides.map(|stride| stride.wrapping_mul(NEIGHBOURS as isize)),
        };
        self.program.call(
            kernel,
            &mut groups,
            self.operands,
            &Loops { pitch: strides[0], ..*loops },
        );
        Some(rest)
    }

    /// Folds chunks that leave a vector part empty, such as a pixel's three channels or a short row, with a whole one
    /// each. It runs over into the next chunks, which are written later. The last few stay in `nest`.
    fn call_overrunning(&mut self, nest: &mut Nest<3>, loops: &Loops) -> Option<()> {
        let &[.., rows, chunk] = &nest.axes[..] else { return None };
        let lanes = self.route.overrun_lanes(chunk.len).filter(|_| !self.is_along)?;
        // Each source up to the last window's is some window's tap, so it may be read.
        let [outer, inner] = loops.taps.map(|taps| (taps.strides[0], taps.len));
        let mut steps = [(chunk.strides[1], chunk.len), inner, outer];
        // A stride of 2 leaves gaps between the windows, which their taps fill.
        if steps[1].0 < steps[0].0 {
            steps.swap(0, 1);
        }
        let covered = steps.into_iter().try_fold(
            self.folding.source.size() as isize,
            |covered, (stride, len)| match len {
                1 => Some(covered),
                _ => (len > 0 && (0..=covered).contains(&stride))
                    .then(|| covered + stride * (len - 1) as isize),
            },
        )?;
        let has_no_gaps = rows.strides[0] == chunk.reach(0)
            && (chunk.reach(1)..=covered).contains(&rows.strides[1]);
        let (columns, axis) = (Axis { len: lanes, ..chunk }, nest.axes.len() - 2);
        let early = rows.len.saturating_sub((lanes - 1) / chunk.len);
        (has_no_gaps && early > 1 && self.folding.statistic != Statistic::WeightedSum)
            .then_some(())?;
        let kernel = self.folding.across(self.route.tier, columns, loops)?;
        let mut wide = nest.narrowed(axis, 0..early);
        wide.axes[axis + 1] = columns;
        self.program.call(kernel, &mut wide, self.operands, loops);
        *nest = nest.narrowed(axis, early..rows.len);
        Some(())
    }
}
