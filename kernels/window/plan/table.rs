//! The divisors of a box's windows, listed in its script.

use core::array::from_fn;

use super::program::Full;
use super::{End, Holds, Input, Planner};
use crate::kernels::loops::PerAxis;
use crate::kernels::loops::runs::Line;
use crate::kernels::simd::{Lane, Ptr};
use crate::kernels::window::Windows;
use crate::kernels::window::block::{Block, dense_strides};
use crate::kernels::window::lane_type::LaneType;
use crate::kernels::window::region::Region;
use crate::kernels::window::route::{BROADCAST_ROW, Division, shrink_to_table};

impl<const N: usize> Planner<'_, '_, N> {
    /// A table of the divisors, or [else](crate::kernels::window::route::Route::multiplies) of their reciprocals. It is broadcast where they do not vary.
    #[inline(never)]
    pub fn divisors(
        &mut self,
        ty: LaneType,
        region: &Region<N>,
        outermost: usize,
    ) -> Result<Block<N>, Full> {
        let (mut lens, mut axes, divisions) =
            (region.lens, self.local.counted, &self.route.divisions);
        list_counted(&mut axes, divisions, &region.corner, &mut lens, outermost);
        let len = lens.into_iter().fold(1, usize::saturating_mul);
        let (first, memory) = self.program.table(len.saturating_mul(ty.size()))?;
        let fill = match ty {
            LaneType::F32 => fill::<f32>,
            LaneType::F64 => fill::<f64>,
            _ => fill::<i128>,
        };
        // SAFETY: the table is aligned, and has an element for each output of the axes.
        unsafe { fill(memory, &axes, self.route.divisor, self.route.multiplies()) };
        let strides = dense_strides(lens, outermost, ty.size());
        Ok(Block {
            first,
            ty,
            strides: from_fn(|axis| if lens[axis] > 1 { strides[axis] } else { 0 }),
        })
    }

    /// Folds a gradient that is not divided yet, with the table as each tap's weight, and frees it. The regions are the target's and
    /// the block's. `None` if the channels are too few or have gaps.
    #[inline(never)]
    pub fn fold_weighted(
        &mut self,
        pass: usize,
        windows: &Windows,
        [region, field]: [&Region<N>; 2],
        &block: &Block<N>,
        end: &End<'_, N>,
    ) -> Result<Option<Block<N>>, Full> {
        let (route, local, channels) = (self.route, self.local, field.lens[N - 1]);
        let is_dense = |block: &Block<N>| block.strides[N - 1] == block.ty.size() as isize;
        let suits =
            channels >= BROADCAST_ROW && is_dense(&block) && end.target.is_none_or(is_dense);
        let Some(kernel) =
            route.folding(pass == 0).weighted(route.tier, channels).filter(|_| suits)
        else {
            return Ok(None);
        };
        let target = self.target(pass, &region.lens, end.target)?;
        let table = self.divisors(target.ty, field, 0)?;
        let input = Input { block, corner: field.corner, holds: Holds::Folds };
        let mut leaf = self.leaf(pass, &region.lens, &target, Some(&input), end.divisor);
        (leaf.weighted, leaf.operands[2]) = (Some(kernel), table.first);
        leaf.axes.iter_mut().zip(table.strides).for_each(|(axis, stride)| axis.strides[2] = stride);
        leaf.fold(windows, &local.axes);
        self.program.free(block.first);
        Ok(Some(target))
    }
}

/// Cuts `axes` and `lens` down to the table of the region at `corner`, and puts the axes innermost first.
#[inline(never)]
fn list_counted(
    axes: &mut [Windows],
    divisions: &[Division],
    corner: &[usize],
    lens: &mut [usize],
    outermost: usize,
) {
    let counted = |axis: usize, all: &Windows, len: usize| match divisions[axis] {
        Division::Table => all.of_outputs(corner[axis]..corner[axis] + len),
        _ => Windows::plain(len),
    };
    let varies = |(axis, all)| counted(axis, all, lens[axis]).uniform_taps().is_none();
    let varies: PerAxis<bool> = axes.iter().enumerate().map(varies).collect();
    shrink_to_table(lens, &varies, outermost);
    for (axis, own) in axes.iter_mut().enumerate() {
        *own = counted(axis, own, lens[axis]);
    }
    axes.rotate_left(outermost);
    axes.reverse();
}

/// Lists the products of `divisor` and each axis's count of taps, with the first axis innermost. They are multiplied
/// in that order.
///
/// # Safety
/// An aligned `W` for each of them must be writable at `table`.
#[inline(never)]
unsafe fn fill<W: Lane>(table: Ptr, axes: &[Windows], divisor: u64, inverts: bool) {
    let number = |value: u64| {
        if W::IS_FLOAT { W::from_f64(value as f64) } else { W::from_word(value.into()) }
    };
    let (first, mut len) = (table.cast::<W>(), 1);
    // SAFETY: each slice is inside the table, and the first has been written before any is made from it.
    unsafe {
        first.write(number(divisor));
        for axis in axes {
            let scale = |slice: usize, count: usize| {
                let (to, count) = (first.add(slice * len), number(count.max(1) as u64));
                (0..len)
                    .for_each(|index| to.add(index).write(first.add(index).read().times(count)));
            };
            // The first slice is scaled last, since the others are made from it.
            axis.runs(1..axis.outputs, &mut |run| {
                for slices in run.ranges() {
                    scale(slices.start, run.taps);
                    table
                        .element::<W>(slices.start * len)
                        .repeat(len * W::SIZE, slices.len() * len * W::SIZE);
                }
            });
            axis.runs(0..1, &mut |run| {
                if run.taps > 1 {
                    scale(0, run.taps);
                }
            });
            len *= axis.outputs;
        }
        if inverts {
            (0..len).for_each(|index| first.add(index).write(W::one() / first.add(index).read()));
        }
    }
}
