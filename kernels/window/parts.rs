//! Windows that are too long for one loop: they are cut into a few parts, and those again.

use super::axis::bezout;
use super::plan::{End, Holds, Input, Planner};
use super::program::{Block, Full};
use super::region::{Region, elements};
use super::route::{Pass, Way};
use super::{Spacing, Windows};

/// The most parts that a window is cut into at once.
pub const PARTS: i64 = 8;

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
    /// Where the parts of all windows are evenly spaced, they may go together. Neighbours then share theirs, and the
    /// calls are fewer and longer.
    #[inline(never)]
    fn new(windows: &Windows, pass: &Pass, [leaves_may, others_may]: [bool; 2]) -> Self {
        let levels = ((windows.taps - 1) / pass.leaf).ilog(PARTS);
        let step = pass.step.unwrap_or(pass.leaf * PARTS.pow(levels));
        let (taps, whole, outputs) =
            (step.max(pass.leaf), windows.taps / step, windows.outputs as i64);
        let (count, apart) =
            (whole + i64::from((whole - 1) * step + taps < windows.taps), step * windows.dilation);
        let stride = match windows.spacing {
            Spacing::Stride(_) if outputs == 1 => count * apart,
            Spacing::Stride(stride) if whole == count => stride,
            _ => 0,
        };
        let common = bezout(stride, apart).0;
        let positions = (outputs - 1) * (stride / common) + (count - 1) * (apart / common) + 1;
        let parts = |positions, stride, dilation| Windows {
            dilation,
            ..Windows::sliding(windows.outputs, positions, count, stride)
        };
        if stride == 0
            || positions > count * outputs
            || !(if taps == pass.leaf { leaves_may } else { others_may })
        {
            return Self { step, taps, together: None, parts: parts(count * outputs, 1, outputs) };
        }
        let all = Windows {
            outputs: (positions - count + whole) as usize,
            spacing: Spacing::Stride(common),
            ..windows.part(0, taps)
        };
        Self {
            step,
            taps,
            together: Some((all, whole)),
            parts: parts(positions, stride / common, apart / common),
        }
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
        // Parts that go together have as many more parts of their own.
        let deeper = elements(&region.lens) as f32 * PARTS as f32 * own.costs.parts_size;
        let (may_join, has_room) =
            (input.is_some() && own.way != Way::Sliding, 2.0 * deeper < self.program.room() as f32);
        let Cut { step, taps, together, parts } =
            Cut::new(windows, own, [may_join, may_join && has_room]);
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
        let input = Input { block: buffer, corner: region.corner, holds: Holds::Parts };
        let folded = self.fold_leaf(pass, &parts, &region.lens, &input, end);
        self.program.free(buffer.first);
        folded
    }
}
