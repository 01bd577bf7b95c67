//! The kernel calls for one run of windows that are alike.

use super::leaf::Leaf;
use crate::kernels::loops::{Axis, Machine, Nest, lengthen_rows};
use crate::kernels::window::route::{STREAM_BYTES, STREAMS, overrun_lanes};
use crate::kernels::window::vector::choice::Loop;
use crate::kernels::window::vector::fold::Statistic;
use crate::kernels::window::vector::{CHAINS, Loops};

impl Leaf<'_, '_> {
    /// Adds the calls that fold `loops.taps` for each step of `nest`.
    #[inline(never)]
    pub fn call(&mut self, nest: &mut Nest<3>, loops: &Loops) {
        let (tier, mut folding, taps) =
            (self.tier, self.folding, loops.taps[0].len * loops.taps[1].len);
        let operands = self.operands;
        if let Some(kernel) = self.weighted.filter(|_| taps > 0) {
            return self.program.call_shared(kernel, nest, operands, loops, 2);
        }
        let is_copy = (taps, loops.divisor) == (1, 1.0)
            && folding.source == folding.lanes
            && matches!(folding.statistic, Statistic::Sum | Statistic::Max);
        if is_copy {
            let calls =
                folding.lanes.copy_from(folding.lanes, Machine::new(tier, 0), nest.select([0, 1]));
            return self.program.copy(&calls, [operands[0], operands[1]]);
        } else if taps == 0 {
            // Nothing is read, so any source will do: one that keeps the rows contiguous.
            folding = self.of_folds;
            nest.axes.iter_mut().for_each(|axis| axis.strides = [axis.strides[0]; 3]);
            nest.merge();
        }
        if self.call_in_turns(nest, loops).is_some() {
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

    /// Folds a few taps at a time along whole rows, if they would be too many streams at once. Their order is the same. `None` if
    /// columns stay in `nest`.
    fn call_in_turns(&mut self, nest: &mut Nest<3>, loops: &Loops) -> Option<()> {
        let (columns, [outer, taps]) = (nest.innermost(), loops.taps);
        let sizes = self.sizes();
        let run = columns.len.min(taps.strides[0].unsigned_abs() / sizes[1]);
        let are_streams = run >= STREAM_BYTES / sizes[0]
            && columns.strides[..2] == sizes.map(|size| size as isize);
        (are_streams && outer.len == 1 && taps.len > STREAMS).then_some(())?;
        // A last group of vectors would overlap the one before, and so be folded into twice.
        let (kernel, group) =
            (self.folding.find(self.tier, Loop::Wide)?, CHAINS * self.tier.lanes(sizes[0]));
        let (whole, axis) = (columns.len - columns.len % group, nest.axes.len() - 1);
        let turn = taps.len.div_ceil(taps.len.div_ceil(STREAMS));
        for first in (0..taps.len).step_by(turn) {
            let (mut rows, start, end) = (
                nest.narrowed(axis, 0..whole),
                first.saturating_sub(1),
                taps.len.min(first + turn),
            );
            rows.advance(start, [0, taps.strides[0], 0]);
            let divisor = if end == taps.len { loops.divisor } else { 1.0 };
            let own = Loops {
                taps: [outer, Axis { len: end - start, ..taps }],
                resumes: first > 0,
                divisor,
                ..*loops
            };
            self.program.call_shared(kernel, &mut rows, self.operands, &own, 2);
        }
        if whole < columns.len {
            *nest = nest.narrowed(axis, columns.len - group..columns.len);
        }
        (whole == columns.len).then_some(())
    }

    /// Folds chunks that leave a vector part empty, such as a pixel's three channels or a short row, with a whole one
    /// each. It runs over into the next chunks, which are written later. The last few stay in `nest`.
    fn call_overrunning(&mut self, nest: &mut Nest<3>, loops: &Loops) -> Option<()> {
        let &[.., rows, chunk] = &nest.axes[..] else { return None };
        let lanes = overrun_lanes(self.tier, self.folding.lanes.size(), chunk.len)
            .filter(|_| !self.is_along)?;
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
        (has_no_gaps && early > 1).then_some(())?;
        let kernel = self.folding.across(self.tier, columns, loops)?;
        let mut wide = nest.narrowed(axis, 0..early);
        wide.axes[axis + 1] = columns;
        self.program.call(kernel, &mut wide, self.operands, loops);
        *nest = nest.narrowed(axis, early..rows.len);
        Some(())
    }
}
