//! Long windows of stride 1 over whole rows, by running folds in the manner of van Herk.
//!
//! [`GROUP`] neighbouring windows have a core in common, which is folded once. A running fold backwards
//! from the core gives each window its start, and one forwards its end. Nothing is ever subtracted.

use core::ops::Range;

use super::boxes::Region;
use super::fold::Fold;
use super::loops::Loop;
use super::pass::Leaf;
use super::plan::{End, Input, Planner};
use super::program::{Block, Full};
use super::vector::Loops;
use super::{Spacing, Windows};
use crate::kernels::loops::{Axis, Nest, cache_bytes, lengthen_rows};
use crate::kernels::simd::{DetectedTier, Element, Lane, Ptr, Simd, Vector, keep_rolled};

/// The windows that share a core. Groups count from the axis's first output, whichever the box.
pub const GROUP: i64 = 8;

/// A bit for each step of a loop that reads a source, and for each that writes an output.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Scan {
    pub reads: u16,
    pub writes: u16,
}

/// Each output is operand 2 folded with the sources so far. The steps are the inner taps.
///
/// # Safety
/// The grid must be valid for the source at each step that reads, and for the other operands at each
/// that writes. On a vector tier, its rows must be contiguous and hold a vector of `W`s.
#[inline(always)]
pub unsafe fn fold_running<S: Simd, F: Fold<W>, T: Element, W: Lane>(
    simd: S,
    ptrs: [Ptr; 3],
    loops: &Loops,
) {
    let Loops { grid, taps: [_, steps], scan, pitch, .. } = *loops;
    let steps = Axis { len: steps.len, strides: [pitch, steps.strides[0], steps.strides[1]] };
    let (factor, divides) = loops.scale(simd, true);
    let (columns, lanes) = (grid.axes[2], S::lanes::<W>());
    grid.for_each_row(
        ptrs,
        #[inline(always)]
        |row| {
            // The steps may share a set of the cache, so each takes two vectors while it has their lines.
            let (mut first, pair) = (0, if S::BYTES == 0 { 1 } else { 2 });
            while first < columns.len {
                let [start, next] =
                    [first.min(columns.len - lanes), (first + lanes).min(columns.len - lanes)];
                let (mut ptrs, apart) = (columns.step(row, start), [0, next - start]);
                let mut running = [Vector::splat(simd, F::identity()); 2];
                for step in 0..steps.len {
                    let [to, from, other] = ptrs;
                    // SAFETY: the caller lends these lanes at the steps whose bits are set.
                    unsafe {
                        if scan.reads >> step & 1 == 1 {
                            for own in 0..pair {
                                running[own] = F::two(
                                    running[own],
                                    Vector::load_as::<T>(simd, from.element::<T>(apart[own])),
                                );
                            }
                        }
                        if scan.writes >> step & 1 == 1 {
                            for own in 0..pair {
                                let total = F::two(
                                    Vector::load(simd, other.element::<W>(apart[own])),
                                    running[own],
                                );
                                F::scale(total, factor, divides).store(to.element::<W>(apart[own]));
                            }
                        }
                    }
                    ptrs = steps.step(ptrs, 1);
                    keep_rolled();
                }
                first += pair * lanes;
            }
        },
    );
}

/// One end of a group's windows.
#[derive(Clone, PartialEq, Eq)]
struct Side {
    /// Where the first step's source and output are, from the group's first of each.
    source: i64,
    output: i64,
    direction: isize,
    reads: Range<i64>,
    writes: Range<i64>,
}

/// The start and the end of windows from `start`, of which the box has `outputs`.
#[inline(never)]
fn sides(windows: &Windows, start: i64, outputs: Range<i64>) -> [Side; 2] {
    let (rest, sources) = (windows.taps % GROUP, windows.sources);
    let within = |steps: Range<i64>, least: i64, most: i64| {
        let steps = steps.start.max(least)..steps.end.min(most);
        if steps.is_empty() { 0..0 } else { steps }
    };
    let writes = within(GROUP - outputs.end..GROUP - outputs.start, 0, GROUP);
    let reads = within(start + GROUP - sources..start + GROUP, 0, writes.end);
    let backwards = Side { source: GROUP - 1, output: GROUP - 1, direction: -1, reads, writes };
    // The first step is the core's last tap.
    let source = windows.taps - rest - 1;
    let writes = within(outputs.start + rest..outputs.end + rest, rest, GROUP + rest);
    let reads = within(-start - source..sources - start - source, 1, writes.end);
    [backwards, Side { source, output: -rest, direction: 1, reads, writes }]
}

impl<const N: usize> Planner<'_, '_, N> {
    #[inline(never)]
    pub fn fold_scanned(
        &mut self,
        pass: usize,
        windows: &Windows,
        mut region: Region<N>,
        input: &Input<N>,
        end: &End<'_, N>,
    ) -> Result<Block<N>, Full> {
        let (axis, folded) = (self.route.passes[pass].axis, self.problem.folded());
        let skipped = self.local.phase;
        let (start, outputs) = (windows.start - skipped, skipped + windows.outputs as i64);
        let (groups, taps) = ((outputs + GROUP - 1) / GROUP, windows.taps / GROUP * GROUP - GROUP);
        let spacing = Spacing::Stride(GROUP);
        let cores =
            Windows { outputs: groups as usize, start: start + GROUP, taps, spacing, ..*windows };
        region.lens[axis] = cores.outputs;
        let cores = self.fold(pass, &cores, &region, Some(input), &End::PART)?;
        region.lens[axis] = windows.outputs;
        let target = self.target(pass, &region.lens, end.target)?;

        region.lens[axis] = GROUP as usize;
        let bytes = (cache_bytes(1) / 2).min(self.program.room() / 2);
        let most = (bytes / region.lens.iter().product::<usize>() / folded.size()).max(1);
        let sides = |first: i64| sides(windows, start + first, skipped - first..outputs - first);
        let mut group = 0;
        while group < groups {
            let (first, both) = (group * GROUP, sides(group * GROUP));
            let alike =
                (group..groups).take(most).take_while(|next| sides(next * GROUP) == both).count();
            let written = both[0].writes.clone();
            region.lens[axis] =
                (alike - 1) * GROUP as usize + (written.end - written.start) as usize;
            let starts = self.buffer(folded, region.lens, 0)?;
            region.lens[axis] = alike;
            for side in &both {
                // A block that goes from group to group, and its stride from step to step.
                let steps = |block: Block<N>, first: i64| {
                    (
                        block.along(axis, first, GROUP),
                        block.strides[axis].wrapping_mul(side.direction),
                    )
                };
                let held = steps(starts, written.end - GROUP + side.output);
                let ((to, pitch), other, divisor) = match side.direction {
                    ..0 => (held, (cores.along(axis, group, 1), 0), None),
                    _ => (steps(target, first - skipped + side.output), held, end.divisor),
                };
                let from = steps(input.block, start + first + side.source);
                let mut leaf = self.leaf(
                    pass,
                    &region.lens,
                    Some(input),
                    &End { target: Some(&to), divisor },
                )?;
                leaf.blocks = [to, from.0, other.0];
                leaf.scan(side, [pitch, from.1, other.1]);
            }
            self.program.free(starts.first);
            group += alike as i64;
        }
        self.program.free(cores.first);
        Ok(target)
    }
}

impl<const N: usize> Leaf<'_, '_, N> {
    /// Adds the calls for one side of each group.
    #[inline(never)]
    fn scan(&mut self, side: &Side, [pitch, strides @ ..]: [isize; 3]) {
        let bits = |steps: &Range<i64>| ((1u32 << steps.end) - (1 << steps.start)) as u16;
        let loops = Loops {
            scan: Scan { reads: bits(&side.reads), writes: bits(&side.writes) },
            pitch,
            ..self.loops([Axis::UNIT, Axis { len: side.writes.end as usize, strides }], 1)
        };
        let mut nest = Nest::new();
        self.list_loops(&[], &mut nest);
        let (columns, sizes) =
            (nest.innermost(), self.blocks.map(|block| block.ty.size() as isize));
        let tier = self.route.tier.fitting(if columns.strides == sizes {
            columns.len * sizes[0] as usize
        } else {
            0
        });
        if tier == DetectedTier::SCALAR {
            lengthen_rows(&mut nest);
        }
        let kernel = self.folding.find(tier, Loop::Running).expect("each fold has a running loop");
        self.program.call(kernel, &mut nest, self.blocks.map(|block| block.first), &loops);
    }
}
