//! Folding many short rows as one long one, with masks for the taps that cross into a neighbour.

use super::leaf::Leaf;
use crate::kernels::loops::{Axis, Nest};
use crate::kernels::simd::{Ptr, WIDEST};
use crate::kernels::window::route::line_cost;
use crate::kernels::window::vector::choice::Loop;
use crate::kernels::window::vector::divisor::is_reciprocal_exact;
use crate::kernels::window::{Spacing, Windows};

/// A table of masks covers whole rows, and at least this much, so that its loop is worth entering.
const LEAST_PERIOD_BYTES: usize = 8 * WIDEST;

impl Leaf<'_, '_> {
    /// `None` unless the rows keep their length, lie end to end, and are faster this way.
    pub fn fold_masked(&mut self, windows: &Windows) -> Option<()> {
        let (axis, [size, input_size]) = (self.pass.axis, self.sizes());
        let ([step, input_step, _], taps, len) =
            (self.axes[axis].strides, windows.taps as usize, windows.outputs);
        // How far the first window overhangs, and the last.
        let [before, after] =
            [-windows.start, windows.start + windows.span() - 1].map(usize::try_from);
        let (before, after, chunk) =
            (before.ok()?, after.ok()?, usize::try_from(step).ok()? / size);
        let overhangs = windows.spacing == Spacing::Stride(1)
            && (1..=len).contains(&before.max(after))
            && len > 1;
        overhangs.then_some(())?;
        let [plain, masked] =
            line_cost(self.tier, self.folding, windows, taps as f32, chunk as f32);
        (masked < plain).then_some(())?;
        let (mut outer, sizes) = (Nest::new(), [size as isize, input_size as isize, 0]);
        self.list_loops(&[], &mut outer);
        let (all, row) = (outer.pop(), len * chunk);
        (all.strides == sizes
            && input_step == chunk as isize * sizes[1]
            && all.len >= 2 * row + WIDEST)
            .then_some(())?;
        let centred =
            (before == after).then(|| self.folding.find(self.tier, Loop::Masked(taps as u8)));
        let kernel = centred.flatten().or_else(|| self.folding.find(self.tier, Loop::Masked(0)))?;
        let tap_bytes = input_step * windows.dilation as isize;

        // The loop starts inside the first row, and its last turn may be a little long.
        let period = row * LEAST_PERIOD_BYTES.div_ceil(row * size);
        let pitch = ((period + row) * size).next_multiple_of(WIDEST) + WIDEST;
        let (mut table, memory) = self.program.table((taps + 1) * pitch + WIDEST).ok()?;
        // The loop's loads from the table are then aligned.
        let skipped = (before * chunk * size).wrapping_neg() % WIDEST;
        table.offset += skipped as isize;
        // SAFETY: the table has that many rows, each of which is longer than one of the tensor's.
        unsafe { self.write_masks(windows, chunk, memory.element::<u8>(skipped), pitch) }?;
        let operands = [self.operands[0], self.operands[1], table];

        // The outer borders of the first and the last row would read past the block, so they stay runs.
        for (border, start) in [(0..before, 0), (len - after..len, all.len - row)] {
            self.each_run(axis, windows, border, &mut |leaf, run, count| {
                let mut nest = outer.clone();
                nest.advance(start, sizes);
                nest.advance(
                    chunk,
                    [run.first as isize * sizes[0], run.source as isize * sizes[1], 0],
                );
                nest.push(run.len * chunk, sizes);
                leaf.call(&mut nest, &leaf.loops([Axis::UNIT, leaf.taps(axis, run)], count));
            });
        }
        let loops =
            self.loops([Axis::UNIT, Axis { len: taps, strides: [tap_bytes, pitch as isize] }], 1);
        let flat = all.len - (before + after) * chunk;
        // The rest starts some rows early if it would not fill a vector.
        let rest = (flat / period * period).min((flat - self.tier.lanes(size)) / row * row);
        outer.advance(before * chunk, [sizes[0], 0, sizes[0]]);
        for (start, periods, len) in
            [(0, flat / period, period), (rest, (flat % period).min(1), flat - rest)]
        {
            if periods > 0 {
                let mut nest = outer.clone();
                nest.advance(start, sizes);
                nest.push(periods, sizes.map(|stride| stride * period as isize));
                nest.push(len, [sizes[0], sizes[1], sizes[0]]);
                self.program.call(kernel, &mut nest, operands, &loops);
            }
        }
        Some(())
    }

    /// Writes the table of [`fold_masked`](crate::kernels::window::vector::across::fold_masked). `None` if a window has no taps,
    /// or needs a true division.
    ///
    /// # Safety
    /// `table` must have a row of `pitch` bytes for each tap and one more, and a row hold the outputs.
    unsafe fn write_masks(
        &mut self,
        windows: &Windows,
        chunk: usize,
        table: Ptr,
        pitch: usize,
    ) -> Option<()> {
        let (ty, taps, mut suits) = (self.folding.lanes, windows.taps as usize, true);
        self.each_run(self.pass.axis, windows, 0..windows.outputs, &mut |leaf, run, count| {
            let divisor = leaf.loops([Axis::UNIT; 2], count).divisor;
            suits &= run.taps > 0 && is_reciprocal_exact(divisor);
            let skipped = ((run.source as i64 - run.first as i64 - windows.start)
                / windows.dilation) as usize;
            let mask = |tap| 0u64.wrapping_sub((skipped..skipped + run.taps).contains(&tap).into());
            let start = table.element::<u8>(run.first * chunk * ty.size());
            for (row, word) in
                (0..taps).map(mask).chain([ty.dtype().pattern_of(divisor.recip())]).enumerate()
            {
                // SAFETY: the run's outputs are a part of this row of the table.
                unsafe { start.element::<u8>(row * pitch).fill(word, ty.size(), run.len * chunk) };
            }
        });
        for row in 0..=taps {
            // SAFETY: the runs have filled the start of this row of the table.
            unsafe {
                table.element::<u8>(row * pitch).repeat(windows.outputs * chunk * ty.size(), pitch)
            };
        }
        suits.then_some(())
    }
}
