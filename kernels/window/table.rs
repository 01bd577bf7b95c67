//! The divisors of a box's windows, listed in its script.

use core::array::from_fn;

use super::Windows;
use super::lane_type::LaneType;
use super::plan::Planner;
use super::program::{Block, Full, dense_strides};
use super::region::Region;
use super::route::Division;
use crate::kernels::loops::runs::Line;
use crate::kernels::simd::{Lane, Ptr};

/// A row of this many equal divisors is broadcast. A shorter one is written out, to make longer rows.
const BROADCAST_ROW: usize = 32;

/// The lengths of the table for a block, whose divisors vary along some axes.
#[inline(never)]
pub fn table_lens<const N: usize>(
    mut lens: [usize; N],
    varies: [bool; N],
    outermost: usize,
) -> [usize; N] {
    let inner_first = || (outermost..N).chain(0..outermost).rev();
    let constant = inner_first().take_while(|&axis| !varies[axis]);
    let is_broadcast =
        constant.fold(1usize, |len, axis| len.saturating_mul(lens[axis])) >= BROADCAST_ROW;
    let mut len = 1usize;
    for axis in inner_first() {
        if !varies[axis] && (is_broadcast || len >= 2 * BROADCAST_ROW) {
            lens[axis] = 1;
        }
        len = len.saturating_mul(lens[axis]);
    }
    lens
}

impl<const N: usize> Planner<'_, '_, N> {
    /// A table of the divisors, or [else](super::route::Route::multiplies) of their reciprocals. It is broadcast where they do not vary.
    #[inline(never)]
    pub fn divisors(
        &mut self,
        ty: LaneType,
        region: &Region<N>,
        outermost: usize,
    ) -> Result<Block<N>, Full> {
        let counted = |axis: usize, len: usize| match self.route.divisions[axis] {
            Division::Table => {
                self.local.counted[axis].of_outputs(region.corner[axis]..region.corner[axis] + len)
            }
            _ => Windows::plain(len),
        };
        let varies: [bool; N] =
            from_fn(|axis| counted(axis, region.lens[axis]).uniform_taps().is_none());
        let lens = table_lens(region.lens, varies, outermost);
        let axes: [_; N] =
            from_fn(|place| (outermost + N - 1 - place) % N).map(|axis| counted(axis, lens[axis]));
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
