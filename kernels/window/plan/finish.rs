//! What follows the passes of a box: dividing by a table, taking keys apart, and writing the output.

use super::Planner;
use super::program::Full;
use crate::kernels::loops::{Entry, Machine, Nest, lengthen_rows};
use crate::kernels::program::add;
use crate::kernels::simd::{DetectedTier, SECTION};
use crate::kernels::window::block::{Base, Block};
use crate::kernels::window::entries;
use crate::kernels::window::lane_type::LaneType;
use crate::kernels::window::problem::{Ending, Problem};
use crate::kernels::window::region::Region;
use crate::kernels::window::route::Division;
use crate::kernels::window::vector::Loops;
use crate::kernels::window::vector::divisor::Rounding;

/// The loops over a box of several blocks, in the first one's order.
fn nest<const N: usize, const M: usize>(blocks: [&Block<N>; M], lens: [usize; N]) -> Nest<M> {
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
