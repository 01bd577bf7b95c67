//! The divisors of a box's windows, listed in its script.

use core::array::from_fn;

use super::Windows;
use super::boxes::Region;
use super::lane_type::LaneType;
use super::outline::{Lens, MOST_AXES, padded};
use super::plan::Planner;
use super::program::{Block, Full, Program, dense_strides};
use super::route::{Division, Route};
use crate::kernels::loops::runs::Line;
use crate::kernels::simd::Ptr;

/// A row of this many equal divisors is broadcast. A shorter one is written out, to make longer rows.
pub const BROADCAST_ROW: usize = 32;

/// Is given where a run starts in a table, the bytes of one slice and of all, and its count of taps.
type EachRun<'a> = &'a mut dyn FnMut(usize, usize, usize, u64);

impl<const N: usize> Planner<'_, '_, N> {
    /// A table of the divisors, or [else](Route::multiplies) of their reciprocals. It is broadcast where they do not vary.
    #[inline(never)]
    pub fn divisors(
        &mut self,
        pass: usize,
        ty: LaneType,
        region: &Region<N>,
        outermost: usize,
    ) -> Result<Block<N>, Full> {
        let region = [padded(&region.corner), padded(&region.lens)];
        let Block { first, strides, .. } =
            list(self.route, self.program, &self.local.counted, (pass, ty), region, outermost)?;
        Ok(Block { first, ty, strides: from_fn(|axis| strides[axis]) })
    }
}

/// [`Planner::divisors`], for every rank.
#[inline(never)]
fn list(
    route: &Route<'_>,
    program: &mut Program<'_>,
    counted: &[Windows],
    (pass, ty): (usize, LaneType),
    [corner, box_lens]: [Lens; 2],
    outermost: usize,
) -> Result<Block<MOST_AXES>, Full> {
    let order: Lens = from_fn(|place| (place + outermost) % MOST_AXES);
    let is_counted = |axis: usize| route.divisions[axis] == Division::Table(pass);
    let (mut lens, mut len) = ([1; MOST_AXES], 1usize);
    let constant = order.iter().rev().take_while(|&&axis| !is_counted(axis) || box_lens[axis] == 1);
    let is_broadcast =
        constant.fold(1usize, |len, &axis| len.saturating_mul(box_lens[axis])) >= BROADCAST_ROW;
    for &axis in order.iter().rev() {
        if is_counted(axis) || (!is_broadcast && len < 2 * BROADCAST_ROW) {
            (lens[axis], len) = (box_lens[axis], len.saturating_mul(box_lens[axis]));
        }
    }
    let (first, memory) = program.table(len.saturating_mul(ty.size()))?;
    let strides = dense_strides(lens, outermost, ty.size());
    /// Fills the table from `axes[0]` inwards, by filling the first slice of each run and repeating it.
    fn fill(
        to: Ptr,
        divisor: u64,
        axes: &[usize],
        runs: &dyn Fn(usize, EachRun<'_>),
        write: &dyn Fn(Ptr, u64),
    ) {
        let Some((&axis, inner)) = axes.split_first() else { return write(to, divisor) };
        runs(axis, &mut |start, slice, bytes, count| {
            fill(to.element::<u8>(start), divisor * count, inner, runs, write);
            // SAFETY: the run is inside the table, and its first slice has just been written.
            unsafe { to.element::<u8>(start).repeat(slice, bytes) };
        });
    }
    let runs = |axis: usize, each: EachRun<'_>| {
        let (slice, first) = (strides[axis] as usize, corner[axis]);
        if !is_counted(axis) {
            return each(0, slice, lens[axis] * slice, 1);
        }
        counted[axis].runs(first..first + lens[axis], &mut |run| {
            each((run.first - first) * slice, slice, run.len * slice, run.taps.max(1) as u64);
        });
    };
    let divisor = if pass == route.main_pass() { route.divisor } else { 1 };
    // SAFETY: `fill` passes the address of one of the table's elements.
    fill(memory, divisor, &order, &runs, &|to, divisor| unsafe {
        let value = if route.multiplies { (divisor as f64).recip() } else { divisor as f64 };
        match ty {
            LaneType::F32 => to.write(value as f32),
            LaneType::F64 => to.write(value),
            _ => to.write(i128::from(divisor)),
        }
    });
    let strides = from_fn(|axis| if lens[axis] > 1 { strides[axis] } else { 0 });
    Ok(Block { first, ty, strides })
}
