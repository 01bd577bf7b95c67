//! Instructions, bound to their kernels for one shape of block.

use smallvec::SmallVec;

use super::Schedule;
use super::ahead::Asked;
use super::instructions::{MAX_INSTRUCTIONS, OPERANDS, Opcode};
use super::layout::ROWS;
use super::places::{Home, Phases};
use crate::kernels::loops::formula::AHEAD;
use crate::kernels::loops::{Arena, Axis, Kept, KernelCall, Machine, Nest, Prepared, SIDES};
use crate::kernels::movement::BlockCopy;
use crate::kernels::simd::Ptr;

/// Of the operands' present blocks, of each value, and from [`NEXT`] on of the operands' next blocks.
pub type Addresses = [Ptr; ADDRESSES];

/// A power of two, which spares the test of each index.
pub const ADDRESSES: usize = (NEXT + OPERANDS).next_power_of_two();
pub const NEXT: usize = OPERANDS + MAX_INSTRUCTIONS;

pub type BoundInstructions = SmallVec<[BoundInstruction; MAX_INSTRUCTIONS]>;

pub struct BoundInstruction {
    action: Action,
    /// Which addresses it takes, the result's first.
    slots: [u8; SIDES],
    pub phases: Phases,
}

enum Action {
    Copy(BlockCopy),
    /// A copy that is left out if its source is where it was the last time.
    Refresh(BlockCopy, Option<Ptr>),
    Compute(Kept<KernelCall<SIDES>, SIDES>),
}

impl BoundInstruction {
    /// # Safety
    /// The addresses must be those of a valid block of its shape, and its arena be alive. A cached copy's buffer
    /// must be as the last call left it, or be forgotten.
    #[inline]
    pub unsafe fn run(&mut self, addresses: &Addresses) {
        let ptrs = self.slots.map(|slot| addresses[usize::from(slot) % ADDRESSES]);
        // SAFETY: the kernels were prepared for this shape, and for the homes that the slots name.
        unsafe {
            match &mut self.action {
                Action::Compute(kernel) => kernel.run(ptrs),
                Action::Refresh(_, source) if *source == Some(ptrs[1]) => {}
                Action::Refresh(copy, source) => {
                    *source = Some(ptrs[1]);
                    copy.run([ptrs[0], ptrs[1]]);
                }
                Action::Copy(copy) => copy.run([ptrs[0], ptrs[1]]),
            }
        }
    }

    /// Notes that another shape of block has had the buffers.
    pub fn forget(&mut self) {
        if let Action::Refresh(_, source) = &mut self.action {
            *source = None;
        }
    }
}

/// One operand of a kernel: its address, and how to find its strides. One of size 0 is not there.
#[derive(Clone, Copy)]
struct Side {
    slot: usize,
    axes: u64,
    size: usize,
}

impl Schedule {
    fn side(&self, value: usize) -> Side {
        let place = self.places[value];
        let slot = if let Home::Operand(operand) = place.home { operand } else { OPERANDS + value };
        Side { slot, axes: place.axes, size: self.program.instructions[value].dtype.size() }
    }

    /// The loops over some axes of a block.
    fn loops<const N: usize>(&self, lens: &[usize], axes: u64, sides: &[Side]) -> Nest<N> {
        let (mut nest, mut dense) = (Nest::new(), [0; N]);
        sides.iter().zip(&mut dense).for_each(|(side, stride)| *stride = side.size as isize);
        for (index, &len) in lens.iter().enumerate().rev().filter(|&(_, &len)| len > 1) {
            let mut strides = [0; N];
            for ((side, dense), stride) in sides.iter().zip(&mut dense).zip(&mut strides) {
                if side.slot % NEXT < OPERANDS && side.size > 0 {
                    *stride = self.layout.nest.axes[index].strides[side.slot % NEXT];
                } else if side.axes >> index & 1 == 1 {
                    *stride = core::mem::replace(dense, *dense * len as isize);
                }
            }
            if axes >> index & 1 == 1 {
                nest.axes.insert(0, Axis { len, strides });
            }
        }
        nest.merge();
        nest
    }

    /// Whether the program writes an operand once, and never reads it.
    pub(super) fn only_writes(&self, operand: usize) -> bool {
        let mut accesses =
            self.program.instructions.iter().filter_map(|instruction| match instruction.opcode {
                Opcode::Store(own) if own == operand => {
                    Some(self.places[instruction.inputs()[0].index()])
                        .map(|place| place.readers == 1 || place.home != Home::Operand(own))
                }
                Opcode::Load(own) if own == operand => Some(false),
                _ => None,
            });
        accesses.next() == Some(true) && accesses.next().is_none()
    }

    #[inline(never)]
    pub(super) fn bind_kernels(
        &self,
        machine: Machine<'_>,
        lens: &[usize],
        asked: Option<&Asked>,
        arena: &mut Arena,
        bound: &mut BoundInstructions,
    ) {
        let temporary = (arena.buffers().element::<u8>(self.temporary.start), self.temporary.len());
        for (index, (instruction, place)) in
            self.program.instructions.iter().zip(&self.places).enumerate()
        {
            if place.phases == 0 {
                continue;
            }
            let mut sides = [Side { slot: 0, axes: 0, size: 0 }; SIDES];
            sides[0] = self.side(index);
            for (&operand, side) in asked.iter().flat_map(|asked| &asked[index]).zip(AHEAD) {
                if usize::from(operand) != ROWS {
                    sides[side] = Side { slot: NEXT + usize::from(operand), axes: 0, size: 1 };
                }
            }
            instruction
                .inputs()
                .iter()
                .zip(&mut sides[1..])
                .for_each(|(input, side)| *side = self.side(input.index()));
            match instruction.opcode {
                Opcode::Load(operand) => sides[1] = Side { slot: operand, ..sides[0] },
                Opcode::Store(operand) => {
                    (sides[0].slot, sides[0].axes) = (operand, self.layout.axes_of(operand))
                }
                Opcode::Fold(_) => sides[0].axes |= self.layout.order.spread_axes(),
                Opcode::Positions(_)
                | Opcode::Constant(_)
                | Opcode::Convert
                | Opcode::First
                | Opcode::Map(_) => {}
            }
            let streams = machine.stream
                && sides[0].slot < OPERANDS
                && !instruction.is_per_row
                && self.only_writes(sides[0].slot);
            let machine = if streams { machine } else { machine.cached() };
            let axes = sides[0].axes;
            let action = match instruction.opcode {
                Opcode::Map(kernel) => {
                    let calls = kernel.calls(machine, self.loops(lens, axes, &sides));
                    Action::Compute(arena.keep(calls.call, &calls.outer))
                }
                Opcode::Fold(kernel) => {
                    let calls = kernel.calls(machine, self.loops(lens, u64::MAX, &sides));
                    Action::Compute(arena.keep(calls.call, &calls.outer))
                }
                Opcode::Positions(_) | Opcode::Constant(_) => {
                    unreachable!("they have nothing to do")
                }
                Opcode::Load(_) | Opcode::Convert | Opcode::First | Opcode::Store(_) => {
                    let source =
                        instruction.inputs().first().map_or(instruction.dtype, |input| input.dtype);
                    let copy = BlockCopy::new(
                        machine,
                        self.loops(lens, axes, &sides[..2]),
                        [instruction.dtype, source],
                        temporary,
                        arena,
                    );
                    if place.home == Home::Cached {
                        Action::Refresh(copy, None)
                    } else {
                        Action::Copy(copy)
                    }
                }
            };
            bound.push(BoundInstruction {
                action,
                slots: sides.map(|side| side.slot as u8),
                phases: place.phases,
            });
        }
    }
}
