//! Arithmetic with broadcasting, on any strides and types.
//!
//! Long contiguous rows of one type go straight to a vector loop. Anything else (short rows, strided
//! views, mixed types) goes block by block, with the awkward operands staged in L1.

pub(super) mod arithmetic;
pub(super) mod inverse;
mod sink;
mod stage;
mod sweep;
pub(super) mod vector;

pub use arithmetic::Op;
pub(super) use sink::Sink;
pub(super) use stage::{Need, RowLayout, Stage};
pub use sweep::{Stroke, Sweep};
pub(super) use sweep::{apply_row, lengthen_rows};

use super::copy::Transfer;
use super::simd::Ty;
use super::{Arena, BLOCK_BYTES, Demand, Kept, Lookahead, Machine, Nest, Prepared, Ptr};

/// Up to this many elements, a scalar loop is done before staging could be set up.
pub(super) const TINY: usize = 128;

/// `output = a op b`.
#[derive(Clone, Copy, Debug)]
pub struct Map {
    pub op: Op,
    /// The types of the output, `a` and `b`.
    pub types: [Ty; 3],
}

impl Map {
    /// The type of the kernel that does the arithmetic.
    #[inline]
    fn kernel_type(&self) -> Ty {
        let [out, a, b] = self.types;
        if out == a && a == b { out } else { a.working_with(b.working_with(out)) }
    }

    /// Whether one [`Sweep`] serves a nest that follows the output, with nothing staged.
    #[inline]
    pub fn is_direct(&self, nest: &Nest<3>) -> bool {
        use RowLayout::{Broadcast, Contiguous};
        let ty = self.types[0];
        self.types == [ty; 3]
            && (nest.elements() <= TINY
                || matches!(
                    [0, 1, 2].map(|operand| nest.row_layout(operand, ty, ty)),
                    [Contiguous, Contiguous, Contiguous | Broadcast]
                        | [Contiguous, Broadcast, Contiguous]
                ))
    }

    /// # Safety
    /// The nest must be valid at `ptrs` and follow the output. Each input must be the output itself,
    /// or apart from it. If the machine streams, a fence must follow.
    pub unsafe fn run(&self, machine: Machine<'_>, nest: &Nest<3>, ptrs: [Ptr; 3]) {
        machine.share_nest(nest, &|machine, nest| {
            if self.is_direct(nest) {
                // SAFETY: the caller's contract.
                return unsafe {
                    Sweep::binary(machine, nest.clone(), self.op, self.types[0]).run(ptrs)
                };
            }
            let capacity = BLOCK_BYTES / self.kernel_type().size();
            let extents = nest.block_extents(self.types.map(Ty::size), capacity);
            nest.for_each_block_shape(&extents, &mut |blocks, block| {
                let demand = Demand {
                    temporaries: 1,
                    buffers: Mapper::BUFFERS,
                    kernels: Mapper::KERNELS,
                    axes: block.axes.len(),
                };
                Arena::with(demand, &mut |arena| {
                    let mut mapper = Mapper::new(machine, *self, block.clone(), false, arena);
                    let ahead = Lookahead::new(machine, blocks, block, |operand| {
                        operand > 0 || !machine.stream
                    });
                    blocks.for_each(ptrs, |ptrs| {
                        ahead.prefetch(ptrs);
                        // SAFETY: the caller's contract, and each block is visited once.
                        unsafe { mapper.run(ptrs) }
                    });
                });
            });
        });
    }
}

/// Adds operand 1 to operand 0.
///
/// # Safety
/// The nest must be valid at `ptrs`, with operand 0 initialised and apart from operand 1.
pub unsafe fn accumulate(
    machine: Machine<'_>,
    nest: &Nest<2>,
    types: [Ty; 2],
    [to, from]: [Ptr; 2],
) {
    let mut nest = nest.select([0, 0, 1]);
    nest.follow(0);
    let map = Map { op: Op::Add, types: [types[0], types[0], types[1]] };
    // SAFETY: the caller's contract.
    unsafe { map.run(Machine { stream: false, ..machine }, &nest, [to, to, from]) }
}

/// A [`Map`] prepared for one shape of block.
struct Mapper {
    inputs: [Stage; 2],
    sweep: Kept<Stroke<3>, 3>,
    output: Option<(Transfer, Ptr)>,
}

impl Mapper {
    /// Each operand may be staged, by two kernels.
    const BUFFERS: usize = 3;
    const KERNELS: usize = 7;

    /// If the output `is_over_a`, it takes that operand's buffer too, which each run must then forget.
    fn new(
        machine: Machine<'_>,
        map: Map,
        mut block: Nest<3>,
        is_over_a: bool,
        arena: &mut Arena,
    ) -> Self {
        let (work, [out, a, b]) = (map.kernel_type(), map.types);
        let out_is_scattered = block.row_layout(0, out, work) != RowLayout::Contiguous;
        if out_is_scattered && map.types == [work.working(); 3] {
            // Scattering a staged result would cost as much as computing it in place.
            let sweep = Sweep::binary(machine.cached(), block, map.op, work).keep(arena);
            return Self { inputs: [Stage::IN_PLACE; 2], sweep, output: None };
        }
        let a = Stage::new(machine, &mut block, 1, [work, a], Need::RowsOrScalars, arena);
        let a_varies = block.row_layout(1, work, work) == RowLayout::Contiguous;
        let need = if a_varies { Need::RowsOrScalars } else { Need::Rows };
        let b = Stage::new(machine, &mut block, 2, [work, b], need, arena);
        let in_place = out == work && !out_is_scattered;
        let output = (!in_place).then(|| {
            let mut nest = block.select([0, 0]);
            nest.make_dense(1, work.size(), false);
            block.make_dense(0, work.size(), false);
            let buffer =
                a.buffer().filter(|_| is_over_a).unwrap_or_else(|| arena.buffer(BLOCK_BYTES));
            (Transfer::new(machine, nest, [out, work], arena), buffer)
        });
        let machine = Machine { stream: machine.stream && in_place, ..machine };
        Self {
            inputs: [a, b],
            sweep: Sweep::binary(machine, block, map.op, work).keep(arena),
            output,
        }
    }

    /// # Safety
    /// As [`Map::run`], for one block, and the arena must be alive. An input at the address that it
    /// had in the last call must be unchanged, or be forgotten.
    #[inline]
    unsafe fn run(&mut self, [out, a, b]: [Ptr; 3]) {
        // SAFETY: the caller's contract, and the block fits each buffer.
        unsafe {
            let (a, b) = (self.inputs[0].load(a), self.inputs[1].load(b));
            let Some((transfer, buffer)) = &self.output else {
                return self.sweep.run([out, a, b]);
            };
            self.sweep.run([*buffer, a, b]);
            transfer.run([out, *buffer]);
        }
    }
}
