//! The kernel calls of a pass whose windows are short: one for each run of windows that are alike.

use core::array::from_fn;
use core::ops::Range;

use super::divisor::is_reciprocal_exact;
use super::fold::Statistic;
use super::plan::{End, Input, Planner};
use super::program::{Address, Block, Full};
use super::route::Division;
use super::vector::{CHAINS, LOGICAL_BYTES, Loops};
use super::{Spacing, Windows};
use crate::kernels::elementwise::vector::Grid;
use crate::kernels::elementwise::{Sweep, lengthen_rows};
use crate::kernels::runs::{Line, Run, output_loops};
use crate::kernels::simd::{Ty, WIDEST};
use crate::kernels::{Axis, Entry, Isa, Machine, Nest, Ptr, entries};

/// A table of masks covers whole rows, and at least this much, so that its loop is worth entering.
const LEAST_PERIOD_BYTES: usize = 8 * WIDEST;

/// A vector loop, with its constant counts of outer and inner taps. 0 stands for any count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loop {
    Across(u8, u8),
    Wide,
    Unzipped(u8, u8),
    Zipped,
    Masked(u8),
    Along,
}

type Key = (Statistic, Ty, Ty, Loop);

fn first_built(
    isa: Isa,
    key: Key,
    loops: impl IntoIterator<Item = Option<Loop>>,
) -> Option<Entry<3, Loops>> {
    let mut keys = loops.into_iter().flatten().map(|own| (key.0, key.1, key.2, own));
    keys.find_map(|key| entries::find_fold(isa, key))
}

/// The fastest loop for these taps and these columns. `None` if only scalar code can take the columns.
fn vector_loop(isa: Isa, key: Key, columns: Axis<3>, loops: &Loops) -> Option<Entry<3, Loops>> {
    let ([outer, inner], (statistic, source, lanes, _)) = (loops.taps, key);
    let isa = isa.fitting(columns.len.saturating_mul(lanes.size()));
    let target = lanes.size() * if statistic == Statistic::ArgMax { 2 } else { 1 };
    let is_vector =
        isa != Isa::SCALAR && lanes != Ty::I128 && columns.strides[0] == target as isize;
    let (counts, size) = (constant_counts(loops), source.size() as isize);
    if is_vector && columns.strides[1] == size {
        let is_wide =
            outer.len == 1 && inner.len > 0 && columns.len >= CHAINS * isa.lanes(lanes.size());
        let constant = counts.map(|[outer, inner]| Loop::Across(outer, inner));
        first_built(isa, key, [constant, is_wide.then_some(Loop::Wide), Some(Loop::Across(0, 0))])
    } else if is_vector
        && (columns.strides[1], inner.strides[0]) == (2 * size, size)
        && inner.len > 1
        && outer.len > 0
    {
        let constant = counts.map(|[outer, inner]| Loop::Unzipped(outer, inner));
        first_built(isa, key, [constant, Some(Loop::Unzipped(0, 0))])
    } else {
        None
    }
}

fn constant_counts(loops: &Loops) -> Option<[u8; 2]> {
    let counts = loops.taps.map(|taps| taps.len.min(u8::MAX.into()) as u8);
    (is_reciprocal_exact(loops.divisor) && !counts.contains(&0)).then_some(counts)
}

fn scalar_loop(key: Key, loops: &Loops) -> Entry<3, Loops> {
    let constant = constant_counts(loops).map(|[outer, inner]| Loop::Across(outer, inner));
    first_built(Isa::SCALAR, key, [constant])
        .unwrap_or_else(|| entries::fold(Isa::SCALAR, (key.0, key.1, key.2, Loop::Across(0, 0))))
}

/// The loop with the lanes along the taps, if they fill its vectors.
fn loop_along(isa: Isa, key: Key, taps: Axis<2>) -> Option<Entry<3, Loops>> {
    let suits =
        taps.len * key.2.size() >= LOGICAL_BYTES && taps.strides[0] == key.1.size() as isize;
    first_built(isa, key, [suits.then_some(Loop::Along)])
}

/// Sums the taps of each element of a grid of floats, for the engines that reduce.
///
/// # Safety
/// The grid must be valid for the target, and for the source at every tap, and the two be apart.
pub unsafe fn sum_rows(isa: Isa, ty: Ty, [to, from]: [Ptr; 2], axes: [Axis<2>; 3], taps: Axis<1>) {
    let axes = axes.map(|Axis { len, strides: [to, from] }| Axis { len, strides: [to, from, 0] });
    let taps = Axis { len: taps.len, strides: [taps.strides[0], 0] };
    let loops =
        Loops { grid: Grid { axes, ..Loops::NONE.grid }, taps: [Axis::UNIT, taps], ..Loops::NONE };
    let key = (Statistic::Sum, ty, ty, Loop::Along);
    let entry = loop_along(isa, key, taps).or_else(|| vector_loop(isa, key, axes[2], &loops));
    // SAFETY: the caller lends the memory, and the loop was chosen to suit its strides.
    unsafe { entry.unwrap_or_else(|| scalar_loop(key, &loops))([to, from, Ptr::NULL], &loops) }
}

/// What all the calls of one leaf share.
struct Leaf<const N: usize> {
    pass: usize,
    /// The axis that comes first in the buffers.
    outermost: usize,
    lens: [usize; N],
    /// The target, the input, and the input's numbers.
    blocks: [Block<N>; 3],
    key: Key,
    end: End<N>,
}

impl<const N: usize> Leaf<N> {
    /// The loops over the outputs of some runs, and over all of each other axis.
    fn nest(&self, runs: &[(usize, Run)]) -> Nest<3> {
        let axis = |place: usize| (place + self.outermost) % N;
        let mut piece: [Run; N] = from_fn(|place| Run::plain(0..self.lens[axis(place)]));
        runs.iter().for_each(|&(own, run)| piece[(own + N - self.outermost) % N] = run);
        let strides =
            self.blocks.map(|block| from_fn::<_, N, _>(|place| block.strides[axis(place)]));
        let mut nest = output_loops(&piece, [&strides[0][..], &strides[1], &strides[2]]);
        nest.merge();
        nest
    }

    fn taps(&self, axis: usize, run: &Run) -> Axis<2> {
        let stride = |operand: usize| self.blocks[operand].strides[axis].wrapping_mul(run.tap_step);
        Axis { len: run.taps, strides: [stride(1), stride(2)] }
    }

    fn operands(&self) -> [Address; 3] {
        self.blocks.map(|block| block.first)
    }

    fn loops(&self, taps: [Axis<2>; 2], count: u64) -> Loops {
        let divisor = (self.end.divisor.unwrap_or(1) * count) as f64;
        Loops { taps, divisor, is_part: self.end.divisor.is_none(), ..Loops::NONE }
    }
}

impl<const N: usize> Planner<'_, N> {
    fn leaf(
        &mut self,
        pass: usize,
        lens: [usize; N],
        input: Option<Input<N>>,
        end: End<N>,
    ) -> Result<Leaf<N>, Full> {
        let (problem, outermost) = (self.route.problem, self.route.outermost(pass));
        let target =
            end.target.map_or_else(|| self.buffer(problem.folded(), lens, outermost), Ok)?;
        let Input { block, corner } = input.unwrap_or(Input { block: target, corner: None });
        let numbers = corner.map_or(Block { strides: [0; N], ..problem.numbers }, |corner| {
            problem.numbers.from(corner)
        });
        let key = self.route.key(corner.is_some(), Loop::Along);
        Ok(Leaf { pass, outermost, lens, blocks: [target, block, numbers], key, end })
    }

    fn call(&mut self, leaf: &Leaf<N>, mut nest: Nest<3>, loops: Loops) {
        let (isa, (_, source, lanes, _), mut key) = (self.route.isa, leaf.key, leaf.key);
        let [outer, inner] = loops.taps.map(|taps| taps.len);
        let is_copy = outer * inner == 1
            && loops.divisor == 1.0
            && source == lanes
            && key.0 != Statistic::ArgMax;
        if is_copy && nest.innermost().strides[1] == 0 {
            let sweep = Sweep::block(Machine::new(isa, 0), nest.select([0, 1]), [lanes; 2]);
            return self.program.copy(&sweep, [leaf.blocks[0].first, leaf.blocks[1].first]);
        } else if outer * inner == 0 {
            // Nothing is read, so any source will do: one that keeps the rows contiguous.
            key = self.route.key(false, key.3);
            nest = nest.select([0; 3]);
            nest.merge();
        }
        let along = || loop_along(isa, key, loops.taps[1]);
        let entry = self.route.passes[leaf.pass].is_along.then(along).flatten();
        let entry = entry
            .or_else(|| vector_loop(isa, key, nest.innermost(), &loops))
            .unwrap_or_else(|| {
                lengthen_rows(&mut nest);
                scalar_loop(key, &loops)
            });
        self.program.call(entry, &mut nest, leaf.operands(), loops);
    }

    /// Visits the runs of some outputs, cut where the divisor changes if this pass applies it.
    fn each_run(
        &mut self,
        axis: usize,
        windows: &Windows,
        outputs: Range<usize>,
        end: &End<N>,
        each: &mut dyn FnMut(&mut Self, Run, u64),
    ) {
        if end.divisor.is_none() || self.route.divisions[axis] != Division::InPass {
            return windows.runs(outputs, &mut |run| each(self, run, 1));
        }
        self.local.counted[axis].runs(outputs, &mut |counted| {
            let outputs = counted.first..counted.first + counted.len;
            windows.runs(outputs, &mut |run| each(self, run, counted.taps.max(1) as u64));
        });
    }

    /// Folds windows that one loop can take.
    #[inline(never)]
    pub fn fold_leaf(
        &mut self,
        pass: usize,
        windows: Windows,
        lens: [usize; N],
        input: Input<N>,
        end: End<N>,
    ) -> Result<Block<N>, Full> {
        let (own, leaf) = (self.route.passes[pass], self.leaf(pass, lens, Some(input), end)?);
        let (axis, mut done) = (own.axis, 0..0);
        if let Some(outer) = own.fused {
            let rows = self.local.axes[outer];
            self.each_run(outer, &rows, 0..rows.outputs, &end, &mut |planner, row, height| {
                planner.each_run(
                    axis,
                    &windows,
                    0..windows.outputs,
                    &end,
                    &mut |planner, run, width| {
                        let loops = leaf
                            .loops([leaf.taps(outer, &row), leaf.taps(axis, &run)], height * width);
                        planner.call(&leaf, leaf.nest(&[(outer, row), (axis, run)]), loops);
                    },
                );
            });
            return Ok(leaf.blocks[0]);
        } else if windows.spacing == Spacing::Fraction(2) {
            done = self.fold_zipped(&leaf, &windows).unwrap_or(done);
        } else if self.fold_masked(&leaf, &windows).is_some() {
            return Ok(leaf.blocks[0]);
        }
        for outputs in [0..done.start, done.end..windows.outputs] {
            self.each_run(axis, &windows, outputs, &end, &mut |planner, run, count| {
                let loops = leaf.loops([Axis::UNIT, leaf.taps(axis, &run)], count);
                planner.call(&leaf, leaf.nest(&[(axis, run)]), loops);
            });
        }
        Ok(leaf.blocks[0])
    }

    /// Folds the even and the odd outputs of the interior together, and returns which those are.
    fn fold_zipped(&mut self, leaf: &Leaf<N>, windows: &Windows) -> Option<Range<usize>> {
        let (axis, interior) = (self.route.passes[leaf.pass].axis, windows.interior());
        let (outputs, [target, input, _]) =
            (interior.start..interior.end - interior.len() % 2, leaf.blocks);
        let isa = self.route.isa.fitting(outputs.len() / 2 * target.ty.size());
        let is_row = |block: Block<N>| block.strides[axis] == block.ty.size() as isize;
        (isa != Isa::SCALAR
            && is_row(target)
            && is_row(input)
            && windows.dilation == 1
            && windows.taps > 1)
            .then_some(())?;
        let mut phases = [Run::plain(0..0); 2];
        windows.runs(outputs.clone(), &mut |run| {
            phases[run.first - outputs.start..][..run.repeats].fill(Run { repeats: 1, ..run });
        });
        let (loops, mut nest) = (
            leaf.loops(phases.map(|run| leaf.taps(axis, &run)), 1),
            leaf.nest(&[(axis, phases[0])]).select([0, 1, 1]),
        );
        let sizes = [2 * target.ty.size(), input.ty.size(), input.ty.size()];
        (is_reciprocal_exact(loops.divisor)
            && nest.innermost().strides == sizes.map(|size| size as isize))
        .then_some(())?;
        let entry = first_built(isa, leaf.key, [Some(Loop::Zipped)])?;
        nest.advance(phases[1].source - phases[0].source, [0, 0, input.strides[axis]]);
        self.program.call(entry, &mut nest, [target.first, input.first, input.first], loops);
        Some(outputs)
    }

    /// Folds rows that lie end to end as one, if that is faster. Only the outer borders of the first
    /// and the last row are then left to their runs.
    fn fold_masked(&mut self, leaf: &Leaf<N>, windows: &Windows) -> Option<()> {
        let (axis, [target, input, _]) = (self.route.passes[leaf.pass].axis, leaf.blocks);
        let (size, taps, len) = (target.ty.size(), windows.taps as usize, windows.outputs);
        let [before, after] = [-windows.start, windows.start + windows.span() - 1];
        let overhangs = |ends: i64| (0..=len as i64).contains(&ends);
        (overhangs(before) && overhangs(after) && before + after > 0).then_some(())?;
        let (cell, mut nest) = (usize::try_from(target.strides[axis]).ok()? / size, leaf.nest(&[]));
        let (all, row) = (nest.pop(), len * cell);
        let sizes = [size, input.ty.size(), 0].map(|size| size as isize);
        let are_rows = all.strides == sizes
            && input.strides[axis] == cell as isize * sizes[1]
            && len > 1
            && all.len >= 2 * row + WIDEST;
        (are_rows && self.route.line_cost(windows, taps as f32, len as f32, cell as f32).1)
            .then_some(())?;
        let is_centred = before == after;
        let entry = first_built(
            self.route.isa,
            leaf.key,
            [is_centred.then_some(Loop::Masked(taps as u8)), Some(Loop::Masked(0))],
        )?;
        let mut suits = true;
        self.each_run(axis, windows, 0..len, &leaf.end, &mut |_, run, count| {
            suits &=
                run.taps > 0 && is_reciprocal_exact(leaf.loops([Axis::UNIT; 2], count).divisor);
        });
        suits.then_some(())?;
        // The table has a row more than the period, since the loop starts inside the first.
        let period = row * LEAST_PERIOD_BYTES.div_ceil(row * size);
        let pitch = ((period + row) * size).next_multiple_of(WIDEST) + WIDEST;
        let (table, memory) = self.program.table((taps + 1) * pitch).ok()?;
        let (first, last) = (before as usize, len - after as usize);
        self.each_run(axis, windows, 0..len, &leaf.end, &mut |planner, run, count| {
            let loops = leaf.loops([Axis::UNIT, leaf.taps(axis, &run)], count);
            let skipped =
                ((run.source as i64 - run.first as i64 + before) / windows.dilation) as usize;
            let start = memory.step(run.first * cell, size as isize);
            for tap in 0..=taps {
                let counts = (skipped..skipped + run.taps).contains(&tap);
                let word = if tap == taps {
                    target.ty.pattern_of(loops.divisor.recip())
                } else {
                    0u64.wrapping_sub(counts.into())
                };
                // SAFETY: the run is a part of a row, and the table has that many rows for each tap.
                unsafe { start.step(tap, pitch as isize).fill(word, size, run.len * cell) };
            }
            for (border, row_start) in [(0..first, 0), (last..len, all.len - row)] {
                let (start, end) =
                    (run.first.max(border.start), (run.first + run.len).min(border.end));
                if start < end {
                    let mut nest = nest.clone();
                    let source = run.source.wrapping_add(start - run.first);
                    nest.advance(row_start, all.strides);
                    nest.advance(cell, [start as isize * sizes[0], source as isize * sizes[1], 0]);
                    nest.push((end - start) * cell, all.strides);
                    planner.call(leaf, nest, loops);
                }
            }
        });
        for start in (0..=taps).map(|tap| memory.step(tap, pitch as isize)) {
            // SAFETY: the first row is written, and each tap's part of the table holds the period after it.
            unsafe { start.repeat(row * size, pitch) };
        }
        let loops = leaf.loops(
            [
                Axis::UNIT,
                Axis {
                    len: taps,
                    strides: [input.strides[axis] * windows.dilation as isize, pitch as isize],
                },
            ],
            1,
        );
        let (columns, flat) = (
            Axis { strides: [sizes[0], sizes[1], sizes[0]], ..all },
            all.len - (len + first - last) * cell,
        );
        nest.advance(first * cell, [sizes[0], 0, sizes[0]]);
        let mut emit = |start: usize, periods: usize, len: usize| {
            let mut nest = nest.clone();
            nest.advance(start, all.strides);
            nest.push(periods, all.strides.map(|stride| stride * period as isize));
            nest.push(len, columns.strides);
            self.program.call(entry, &mut nest, [target.first, input.first, table], loops);
        };
        if flat >= period {
            emit(0, flat / period, period);
        }
        if flat % period > 0 {
            // The rest starts some rows early, if it would not fill a vector.
            let start =
                (flat / period * period).min((flat - self.route.isa.lanes(size)) / row * row);
            emit(start, 1, flat - start);
        }
        Some(())
    }

    /// Ends a fold whose parts are in one buffer or in two, which it frees.
    #[inline(never)]
    pub fn join(
        &mut self,
        pass: usize,
        lens: [usize; N],
        total: Block<N>,
        part: Option<Block<N>>,
        end: End<N>,
    ) -> Result<Block<N>, Full> {
        let leaf = self.leaf(pass, lens, Some(Input { block: total, corner: None }), end)?;
        let gap =
            |part: Block<N>| Axis { len: 2, strides: [part.first.offset - total.first.offset, 0] };
        let (axis, taps) =
            (self.route.passes[pass].axis, [Axis::UNIT, part.map_or(Axis::UNIT, gap)]);
        self.each_run(
            axis,
            &Windows::plain(lens[axis]),
            0..lens[axis],
            &end,
            &mut |planner, run, count| {
                planner.call(&leaf, leaf.nest(&[(axis, run)]), leaf.loops(taps, count));
            },
        );
        part.into_iter().chain([total]).for_each(|block| self.program.free(block.first));
        Ok(leaf.blocks[0])
    }

    /// The result of windows that all have no taps.
    #[inline(never)]
    pub fn fold_nothing(
        &mut self,
        pass: usize,
        lens: [usize; N],
        end: End<N>,
    ) -> Result<Block<N>, Full> {
        let leaf = self.leaf(pass, lens, None, end)?;
        self.call(&leaf, leaf.nest(&[]), leaf.loops([Axis { len: 0, ..Axis::UNIT }; 2], 1));
        Ok(leaf.blocks[0])
    }

    /// Gives the windows that have no taps their value, where their parts left the identity.
    #[inline(never)]
    pub fn fill_empty(
        &mut self,
        pass: usize,
        windows: Windows,
        lens: [usize; N],
        folded: Block<N>,
    ) {
        let (axis, end) =
            (self.route.passes[pass].axis, End { target: Some(folded), divisor: Some(1) });
        let Ok(leaf) = self.leaf(pass, lens, None, end) else { return };
        windows.runs(0..windows.outputs, &mut |run| {
            if run.taps == 0 {
                self.call(
                    &leaf,
                    leaf.nest(&[(axis, run)]),
                    leaf.loops([Axis { len: 0, ..Axis::UNIT }; 2], 1),
                );
            }
        });
    }
}
