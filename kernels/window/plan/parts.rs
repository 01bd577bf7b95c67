//! Windows that are folded in parts.
//!
//! Those that are too long for one loop are cut into a few, and those again. Those with too few channels for a vector are dealt out
//! to interleaved parts, which lie side by side like more channels.

use super::program::Full;
use super::{End, Holds, Input, Planner};
use crate::kernels::loops::Axis;
use crate::kernels::loops::runs::{Line, Run};
use crate::kernels::window::axis::bezout;
use crate::kernels::window::block::Block;
use crate::kernels::window::region::{Region, elements};
use crate::kernels::window::route::{PARTS, Pass, Way};
use crate::kernels::window::{Spacing, Windows};

/// How some windows are cut.
struct Cut {
    /// The taps from one part to the next, and in each. A last one may be short.
    step: i64,
    taps: i64,
    /// The first few parts of all windows as windows themselves, and how many those are for each.
    together: Option<(Windows, i64)>,
    /// Each window's parts, in the buffer that holds their folds.
    parts: Windows,
}

impl Cut {
    /// Each part is folded for all windows in turn.
    #[inline(never)]
    fn new(windows: &Windows, pass: &Pass) -> Self {
        let (leaves, outputs) = ((windows.taps - 1) / pass.leaf + 1, windows.outputs as i64);
        let [step, taps] = match pass.step {
            Some(step) => [step, pass.leaf],
            None if leaves <= PARTS => [(windows.taps - 1) / leaves + 1; 2],
            None => [pass.leaf * PARTS.pow((leaves - 1).ilog(PARTS)); 2],
        };
        let count = (windows.taps - taps + step - 1) / step + 1;
        let parts = Windows {
            dilation: outputs,
            ..Windows::sliding(windows.outputs, count * outputs, count, 1)
        };
        Self { step, taps, together: None, parts }
    }

    /// If the parts of all windows are evenly spaced, they are windows themselves. Neighbours then share theirs, and the
    /// calls are fewer and longer.
    #[inline(never)]
    fn together(&self, windows: &Windows) -> Option<Self> {
        let Self { step, taps, parts: Windows { taps: count, outputs, .. }, .. } = *self;
        let (apart, full) = (step * windows.dilation, (windows.taps - taps) / step + 1);
        // A short last part fits the spacing only if no window follows it.
        let stride = match windows.spacing {
            Spacing::Stride(_) if outputs == 1 => apart,
            Spacing::Stride(stride) if full == count => stride,
            _ => return None,
        };
        let common = bezout(stride, apart).0;
        let parts = Windows {
            dilation: apart / common,
            ..Windows::sliding(outputs, 0, count, stride / common)
        };
        let places = (outputs as i64 - 1) * (stride / common) + parts.span();
        let all = Windows {
            outputs: (places - count + full) as usize,
            spacing: Spacing::Stride(common),
            ..windows.part(0, taps)
        };
        let parts = Windows { sources: places, ..parts };
        (places <= self.parts.sources).then_some(Self {
            step,
            taps,
            together: Some((all, full)),
            parts,
        })
    }
}

impl<const N: usize> Planner<'_, '_, N> {
    /// As [`Self::fold`]. It folds each part into a buffer, and then the parts of each window.
    #[inline(never)]
    pub fn fold_parts(
        &mut self,
        pass: usize,
        windows: &Windows,
        region: &Region<N>,
        input: Option<&Input<N>>,
        end: &End<'_, N>,
    ) -> Result<Block<N>, Full> {
        let (own, mut all) = (&self.route.passes[pass], *region);
        let cut = Cut::new(windows, own);
        // Parts that go together have as many more parts of their own.
        let deeper = elements(&region.lens) as f32 * PARTS as f32 * own.costs.parts_size;
        let has_room = cut.taps <= own.leaf || 2.0 * deeper < self.program.room() as f32;
        let joined =
            (has_room && input.is_some() && own.way != Way::Sliding).then(|| cut.together(windows));
        let Cut { step, taps, together, parts } = joined.flatten().unwrap_or(cut);
        all.lens[own.axis] = parts.sources as usize;
        let buffer = self.target(pass, &all.lens, None)?;
        if let Some((together, _)) = &together {
            all.lens[own.axis] = together.outputs;
            self.fold(pass, together, &all, input, &End { target: Some(&buffer), divisor: None })?;
        }
        for index in together.map_or(0, |(_, count)| count)..parts.taps {
            let part = windows.part(index * step, taps.min(windows.taps - index * step));
            let target = buffer.along(own.axis, index * parts.dilation);
            self.fold(pass, &part, region, input, &End { target: Some(&target), divisor: None })?;
        }
        self.join_parts(pass, &parts, region, buffer, end)
    }

    /// As [`Self::fold`], by way of `count` interleaved parts. The taps that do not go round are parts of their own.
    #[inline(never)]
    pub fn fold_interleaved(
        &mut self,
        pass: usize,
        (windows, count): (&Windows, usize),
        region: &Region<N>,
        input: &Input<N>,
        end: &End<'_, N>,
    ) -> Result<Block<N>, Full> {
        let (axis, mut lens) = (self.route.passes[pass].axis, region.lens);
        // An empty part may change the sign of a zero, so whether there are any must not depend on the box.
        let places = match self.route.problem.axes[axis].has_borders() || windows.has_borders() {
            true => 2 * count - 1,
            false => count + windows.taps as usize % count,
        };
        lens[axis] = places.saturating_mul(windows.outputs);
        let buffer = self.target(pass, &lens, None)?;
        let mut leaf = self.leaf(pass, &lens, &buffer, Some(input), None);
        windows.runs(0..windows.outputs, &mut |run| {
            let (rounds, end) = (run.taps / count, count + run.taps % count);
            let kinds =
                [(0..count, 0, rounds), (count..end, rounds * count, 1), (end..places, 0, 0)];
            for (own, skipped, taps) in kinds.into_iter().filter(|kind| !kind.0.is_empty()) {
                let parts = Run { source: skipped, ..Run::plain(own) };
                let (first, step) = (run.first * places, run.step * places);
                let run = Run { first, step, taps, tap_step: count as isize, ..run };
                leaf.fold_runs(
                    &[(axis, &run), (axis, &parts)],
                    [Axis::UNIT, leaf.taps(axis, &run)],
                    1,
                );
            }
        });
        let parts =
            Windows::sliding(windows.outputs, lens[axis] as i64, places as i64, places as i64);
        self.join_parts(pass, &parts, region, buffer, end)
    }

    /// Folds the parts of each window, and frees them.
    #[inline(never)]
    fn join_parts(
        &mut self,
        pass: usize,
        parts: &Windows,
        region: &Region<N>,
        block: Block<N>,
        end: &End<'_, N>,
    ) -> Result<Block<N>, Full> {
        let input = Input { block, corner: region.corner, holds: Holds::Parts };
        let folded = self.fold_leaf(pass, parts, &region.lens, Some(&input), end);
        self.program.free(block.first);
        folded
    }
}
