//! What follows the passes of a box: dividing by a table, taking keys apart, and writing the output.

use super::boxes::pool;
use super::divisor::Rounding;
use super::entries;
use super::fold::Statistic;
use super::lane_type::LaneType;
use super::plan::Planner;
use super::problem::{Ending, Problem};
use super::program::{Block, Full};
use super::region::Region;
use super::route::Division;
use super::scratch::Scratch;
use super::script::Base;
use super::vector::Loops;
use crate::kernels::loops::{Entry, Machine, Nest, lengthen_rows};
use crate::kernels::program::add;
use crate::kernels::simd::{DetectedTier, SECTION};

/// The loops over a box of several blocks, in the first one's order.
pub fn nest<const N: usize, const M: usize>(blocks: [&Block<N>; M], lens: [usize; N]) -> Nest<M> {
    Nest::over(&lens, blocks.map(|block| &block.strides[..]))
}

impl<const N: usize> Planner<'_, '_, N> {
    /// Plans the whole box. Returns where its keys and their gradients are, if they are for a scatter.
    pub fn plan(&mut self) -> Result<[Block<N>; 2], Full> {
        let (route, problem, lens) =
            (self.route, self.route.problem, self.local.axes.map(|axis| axis.outputs));
        let (region, last) = (Region::whole(lens), route.passes.len() - 1);
        let block = self.pass(last, &region, route.writes_output().then_some(&problem.output))?;
        let outermost = route.outermost(last);
        match problem.ending {
            Ending::Keys(terms) => return self.pair_with_gradients(block, lens, outermost, terms),
            Ending::Indices(has_values) => self.unpack(block, lens, outermost, has_values)?,
            Ending::Output if block.first.base == problem.output.first.base => {}
            Ending::Output if problem.adds => self.add_to_output(block, lens, outermost)?,
            Ending::Output => self.write_output(block, lens, outermost)?,
        }
        Ok([block; 2])
    }

    /// Gives the keys and their gradients one order, which keeps that of each plane's windows. A scatter then has one long row.
    #[inline(never)]
    fn pair_with_gradients(
        &mut self,
        mut keys: Block<N>,
        lens: [usize; N],
        mut outermost: usize,
        ty: LaneType,
    ) -> Result<[Block<N>; 2], Full> {
        let (problem, mut terms) =
            (self.route.problem, self.route.problem.gradient.unwrap_or(keys));
        if outermost > problem.pooled.start {
            (keys, outermost) = (self.staged(keys, lens, 0)?, 0);
        } else if outermost > 0 {
            terms = self.staged(terms, lens, outermost)?;
        }
        if terms.ty != ty {
            terms = self.converted(terms, ty, lens, outermost)?;
        }
        Ok([keys, terms])
    }

    /// Calls an elementwise kernel whose widest lanes have `size` bytes. It frees operand 1.
    #[inline(never)]
    fn map(
        &mut self,
        entry: &dyn Fn(DetectedTier) -> Entry<3, Loops>,
        blocks: [Block<N>; 3],
        lens: [usize; N],
        size: usize,
        loops: Loops,
    ) {
        let mut nest = nest(blocks.each_ref(), lens);
        let (columns, sizes) = (nest.innermost(), blocks.map(|block| block.ty.size() as isize));
        let is_table = matches!(blocks[2].first.base, Base::Arena | Base::Script);
        let suits = size < SECTION
            && (columns.strides == sizes
                || (is_table && columns.strides == [sizes[0], sizes[1], 0]));
        let tier =
            if suits { self.route.tier.fitting(columns.len * size) } else { DetectedTier::SCALAR };
        if tier == DetectedTier::SCALAR {
            lengthen_rows(&mut nest);
        }
        self.program.call(entry(tier), &mut nest, blocks.map(|block| block.first), &loops);
        self.program.free(blocks[1].first);
    }

    /// Divides a region by its windows' divisors: a mean's sums, or the gradient of the means.
    #[inline(never)]
    pub fn divide(
        &mut self,
        &block: &Block<N>,
        target: Option<&Block<N>>,
        region: &Region<N>,
        outermost: usize,
    ) -> Result<Block<N>, Full> {
        let problem = self.route.problem;
        let (divisor, lanes) = (problem.greatest_divisor() as f64, problem.lanes);
        let ty = if problem.sums_exactly() { problem.output.ty } else { lanes };
        let target = target.copied().map_or_else(|| self.buffer(ty, region.lens, outermost), Ok)?;
        let loops = Loops {
            divisor,
            has_reciprocals: self.route.multiplies(),
            rounding: problem.pooling.rounding,
            ..Loops::NONE
        };
        let is_constant =
            !self.route.divisions.contains(&Division::Table) && self.route.divisor > 1;
        if is_constant
            && (lanes, ty.size()) == (LaneType::I16, 1)
            && loops.rounding != Rounding::HalfEven
        {
            let (loops, nothing) = (
                Loops { divisor: self.route.divisor as f64, ..loops },
                Block { strides: [0; N], ..block },
            );
            self.map(
                &|tier| entries::round_bytes(tier, ty),
                [target, block, nothing],
                region.lens,
                2,
                loops,
            );
            return Ok(target);
        }
        let table = self.divisors(problem.dividing_lanes(), region, outermost)?;
        let entry = |tier| entries::divide(tier, (block.ty, table.ty, ty));
        self.map(&entry, [target, block, table], region.lens, table.ty.size(), loops);
        Ok(target)
    }

    fn untransposed(
        &mut self,
        block: Block<N>,
        lens: [usize; N],
        outermost: usize,
    ) -> Result<Block<N>, Full> {
        if outermost == 0 { Ok(block) } else { self.staged(block, lens, 0) }
    }

    fn write_output(
        &mut self,
        mut block: Block<N>,
        lens: [usize; N],
        outermost: usize,
    ) -> Result<(), Full> {
        let output = self.route.problem.output;
        // One loop can convert or rearrange at full speed, but not both.
        if block.ty != output.ty && (outermost != 0 || !self.route.output_conforms) {
            block = self.converted(block, output.ty, lens, outermost)?;
        }
        self.copy(output, block, lens);
        Ok(())
    }

    // Its nests would lie on the stack under all the passes.
    #[inline(never)]
    fn add_to_output(
        &mut self,
        block: Block<N>,
        lens: [usize; N],
        outermost: usize,
    ) -> Result<(), Full> {
        let (output, block) =
            (self.route.problem.output, self.untransposed(block, lens, outermost)?);
        let is_direct = output.ty == block.ty;
        let total = if is_direct { output } else { self.converted(output, block.ty, lens, 0)? };
        let mut terms = nest([&total, &total, &block], lens).select([0, 1, 2, 0, 0, 0, 0]);
        terms.merge();
        let calls = add(block.ty.dtype()).calls(Machine::new(self.route.tier, 0), terms);
        self.program.add(&calls, [total.first, block.first]);
        if !is_direct {
            self.copy(output, total, lens);
        }
        Ok(())
    }

    fn unpack(
        &mut self,
        keys: Block<N>,
        lens: [usize; N],
        outermost: usize,
        has_values: bool,
    ) -> Result<(), Full> {
        let Problem { lanes, output, indices, .. } = *self.route.problem;
        let (keys, indices) =
            (self.untransposed(keys, lens, outermost)?, indices.unwrap_or(output));
        let is_direct =
            has_values && output.ty == lanes && output.conforms(lens) == indices.conforms(lens);
        let values = if is_direct { output } else { self.buffer(lanes, lens, 0)? };
        self.map(
            &|tier| entries::unpack(tier, lanes),
            [values, keys, indices],
            lens,
            lanes.size(),
            Loops::NONE,
        );
        if has_values && !is_direct {
            self.write_output(values, lens, 0)?;
        }
        Ok(())
    }
}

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
    nest([&indices], problem.outputs()).for_each_element(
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
