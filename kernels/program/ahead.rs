//! Which kernels of a program ask for the next block of which tensors.

use super::Schedule;
use super::instructions::{MAX_INSTRUCTIONS, Opcode};
use super::layout::{Order, ROWS};
use super::places::Home;

use crate::kernels::loops::{Machine, cache_bytes, prefetches_stores};

/// For each instruction, the operands that its kernel asks for. [`ROWS`] stands for none.
pub type Asked = [[u8; 2]; MAX_INSTRUCTIONS];

/// A program with less time to spare has no arithmetic to hide its misses behind, and only pays for asking.
const LEAST_WORK: usize = 8;

impl Schedule {
    /// Gives each tensor that is slow to come to the kernel that has most time to spare.
    pub(super) fn share_out_prefetches(&self, machine: Machine<'_>) -> Option<Asked> {
        // AMD's CPUs keep up with L3 unasked, and have so many misses under way that any kernel can add some.
        let (is_slow, least_spare, least_work) = match prefetches_stores() {
            true => (machine.bytes > 2 * cache_bytes(2), 0, 0),
            false => (machine.may_miss(), 1, LEAST_WORK),
        };
        let is_worth_it = is_slow && self.layout.order == Order::Memory;
        is_worth_it.then_some(())?;
        let (instructions, all) =
            (&self.program.instructions, (1 << self.layout.nest.axes.len()) - 1);
        let is_dense = |operand: usize| {
            let run = self.layout.nest.innermost().strides[operand];
            let mut axes = self
                .layout
                .nest
                .axes
                .iter()
                .zip(&self.extents)
                .rev()
                .filter(|(_, extent)| **extent > 1);
            (1..=4).contains(&run)
                && axes
                    .try_fold(run, |run, (axis, &extent)| {
                        (axis.strides[operand] == run).then(|| run * extent as isize)
                    })
                    .is_some()
        };
        let is_wanted = |operand: usize| {
            self.layout.axes_of(operand) == all
                && is_dense(operand)
                && !(machine.stream && self.only_writes(operand))
        };
        // How much each kernel can take on. A cheap one that waits for a tensor has no time to spare.
        let mut spare = [0u8; MAX_INSTRUCTIONS];
        for (index, (instruction, place)) in instructions.iter().zip(&self.places).enumerate() {
            let is_tensor = |value: usize| matches!(self.places[value].home, Home::Operand(operand) if is_wanted(operand));
            let waits = instruction
                .inputs()
                .iter()
                .map(|input| input.index())
                .chain([index])
                .any(is_tensor);
            spare[index] = match instruction.opcode {
                Opcode::Map(kernel)
                    if place.phases != 0 && place.axes == all && kernel.asks_ahead() =>
                {
                    if kernel.is_costly {
                        16
                    } else if waits {
                        least_spare
                    } else {
                        4
                    }
                }
                _ => 0,
            };
        }
        (spare.iter().map(|&spare| usize::from(spare)).sum::<usize>() >= least_work)
            .then_some(())?;
        let mut asked = [[ROWS as u8; 2]; MAX_INSTRUCTIONS];
        for operand in (0..ROWS).filter(|&operand| is_wanted(operand)) {
            let Some(index) = (0..instructions.len())
                .filter(|&index| spare[index] > 0)
                .max_by_key(|&index| spare[index])
            else {
                break;
            };
            let is_second = asked[index][0] != ROWS as u8;
            (asked[index][usize::from(is_second)], spare[index]) =
                (operand as u8, if is_second { 0 } else { spare[index].div_ceil(2) });
        }
        Some(asked)
    }
}
