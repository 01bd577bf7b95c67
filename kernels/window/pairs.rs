//! Long sums along a row, from the sums of its pairs.
//!
//! Two neighbouring windows have all but a tap or two in common. So the shared parts are folded on half as many
//! elements, and one loop then adds each window's own taps. Pairs count from the axis's first output, whichever the box.

use core::array::from_fn;

use super::Windows;
use super::boxes::Region;
use super::caller::Caller;
use super::fold::Fold;
use super::loops::Loop;
use super::plan::{End, Input, Parts, Planner};
use super::program::{Block, Full};
use super::route::SLIDING_LEAF;
use super::scan::Scan;
use super::vector::Loops;
use crate::kernels::loops::runs::Run;
use crate::kernels::loops::{Axis, Nest};
use crate::kernels::simd::{Lane, Ptr, Simd, Vector, WIDEST, keep_rolled};

/// Shorter rows are better transposed.
const LEAST_OUTPUTS: usize = 256;

/// Whether windows of stride 1 would take more than three passes without pairs. Those of the longest might not fit the least arena.
pub fn gain_from_pairs(windows: &Windows) -> bool {
    let has_rest = || Parts::shared(windows.taps, SLIDING_LEAF, 1, false).rest > 0;
    windows.outputs >= LEAST_OUTPUTS
        && (32..=4096).contains(&windows.taps)
        && (windows.taps > 128 || has_rest())
}

/// Adds each window's own taps to the sum of its pairs, which is operand 2 and moves on at every other column.
///
/// An odd window's own tap is its first, and an even one's the first after the pairs, which is the inner taps' stride
/// further on. The one after that may belong to both. `scan` has a bit for each of those three that is read, and `pitch`
/// is 1 if the first column is even.
///
/// # Safety
/// The grid must be valid for the target and the taps that are read, and operand 2 for a vector from each column's sum. On a
/// vector tier, the rows must be contiguous and hold a vector.
#[inline(always)]
pub unsafe fn fold_paired<S: Simd, F: Fold<W>, W: Lane>(simd: S, ptrs: [Ptr; 3], loops: &Loops) {
    let Loops { grid, taps: [_, taps], scan, pitch, .. } = *loops;
    let ((factor, divides), columns) = (loops.scale(simd, true), grid.axes[2]);
    let (lanes, identity) = (S::lanes::<W>(), Vector::<S, W>::splat(simd, F::identity()));
    let is_odd_lane = Vector::<S, W>::lane_by_lane(
        simd,
        #[inline(always)]
        |lane| W::from_word(lane as i128 % 2),
    )
    .exceeds(Vector::splat(simd, W::zero()));
    grid.for_each_row(
        ptrs,
        #[inline(always)]
        |row| {
            let mut done = 0;
            while done < columns.len {
                // Whole vectors keep the parity of their first column. The last overlaps the one before.
                let (column, vectors) = (
                    done.min(columns.len - lanes),
                    if lanes == 1 { 1 } else { ((columns.len - done) / lanes).max(1) },
                );
                let ([to, first, sums], place) =
                    (columns.step(row, column), column + pitch as usize);
                let later = first.offset(taps.strides[0]);
                let own = [first, later, later.offset(columns.strides[1])];
                // A tap that is not read stands still on the identity.
                let mut own = [0, 1, 2].map(
                    #[inline(always)]
                    |tap| match scan.reads >> tap & 1 {
                        1 => (own[tap], lanes),
                        _ => (Ptr::new(&identity), 0),
                    },
                );
                own.swap(0, place % 2);
                let sums = [place / 2, place.div_ceil(2)].map(|index| sums.element::<W>(index));
                for vector in 0..vectors {
                    // SAFETY: the caller lends these lanes of the target and of each tap that is read, and the sums.
                    unsafe {
                        let [even, odd, last] = own.map(
                            #[inline(always)]
                            |(first, step)| {
                                Vector::<S, W>::load(simd, first.element::<W>(vector * step))
                            },
                        );
                        let [a, b] = sums.map(
                            #[inline(always)]
                            |sums| {
                                Vector::<S, W>::load(simd, sums.element::<W>(vector * (lanes / 2)))
                            },
                        );
                        let total =
                            F::three(a.interleave(b)[0], is_odd_lane.select(odd, even), last);
                        F::scale(total, factor, divides).store(to.element::<W>(vector * lanes));
                    }
                    keep_rolled();
                }
                done += vectors * lanes;
            }
        },
    );
}

impl<const N: usize> Planner<'_, '_, N> {
    #[inline(never)]
    pub fn fold_paired(
        &mut self,
        pass: usize,
        windows: &Windows,
        mut region: Region<N>,
        input: &Input<N>,
        end: &End<'_, N>,
    ) -> Result<Block<N>, Full> {
        let (axis, size) = (self.route.passes[pass].axis, self.problem.folded().size());
        let (phase, taps) = (self.local.phase % 2, (windows.taps - 1) / 2);
        // The loop loads a whole vector of sums, and uses half of it.
        let len = windows.outputs / 2 + WIDEST / size;
        let pairs = Windows {
            start: windows.start + phase,
            ..Windows::sliding(len + taps as usize - 1, windows.sources, 2, 2)
        };
        region.lens[axis] = pairs.outputs;
        let paired = self.fold_leaf(pass, &pairs, &region.lens, input, &End::PART)?;
        region.lens[axis] = len;
        let shared = Windows::sliding(len, pairs.outputs as i64, taps, 1);
        let sums = self.fold(pass, &shared, &region, Some(&Input::parts(paired)), &End::PART)?;
        self.program.free(paired.first);

        region.lens[axis] = windows.outputs;
        let mut leaf = self.leaf(pass, &region.lens, Some(input), end)?;
        leaf.blocks[2] = sums.along(axis, 0, 0);
        let mut lines = Nest::new();
        leaf.list_loops(&[(axis, &Run::plain(0..1))], &mut lines);
        let (strides, loops) =
            (leaf.blocks.map(|block| block.strides[axis]), leaf.loops([Axis::UNIT; 2], 1));
        leaf.caller().add_own_taps(windows, phase, &lines, strides, &loops);
        leaf.program.free(sums.first);
        Ok(leaf.blocks[0])
    }
}

impl Caller<'_, '_> {
    /// Adds a call for each run of windows that have the same ones of their own taps on a source.
    #[inline(never)]
    fn add_own_taps(
        self,
        windows: &Windows,
        phase: i64,
        lines: &Nest<3>,
        [to, from, _]: [isize; 3],
        loops: &Loops,
    ) {
        let (later, size) = ((windows.taps - 1) / 2 * 2, self.folding.lanes.size());
        // The outputs that have each of the three.
        let met = [0, later, later + 1].map(|tap| {
            let first = -windows.start - tap;
            first..first + if tap < windows.taps { windows.sources } else { 0 }
        });
        let (mut first, outputs) = (0, windows.outputs as i64);
        while first < outputs {
            let edges = met.iter().flat_map(|met| [met.start, met.end]);
            let len = (edges.filter(|&edge| edge > first).fold(outputs, i64::min) - first) as usize;
            let reads =
                met.iter().rfold(0, |reads, met| reads << 1 | u16::from(met.contains(&first)));
            let (mut nest, places) =
                (lines.clone(), [first, windows.start + first, (first + 1 - phase) / 2]);
            nest.advance(
                1,
                from_fn(|operand| [to, from, size as isize][operand] * places[operand] as isize),
            );
            // These must be the columns even if there is one, which `push` would drop.
            nest.axes.push(Axis { len, strides: [to, from, 0] });
            let loops = Loops {
                taps: [Axis::UNIT, Axis { len: 2, strides: [from * later as isize, 0] }],
                scan: Scan { reads, writes: 0 },
                pitch: (first + phase + 1) as isize % 2,
                ..*loops
            };
            let tier = self.route.tier.fitting(if [to, from] == [size as isize; 2] {
                len * size
            } else {
                0
            });
            let kernel =
                self.folding.find(tier, Loop::Paired).expect("sums of `f32` have this loop");
            self.program.call(kernel, &mut nest, self.operands, &loops);
            first += len as i64;
        }
    }
}
