//! Writing or adding a finished block to an output.

use super::{Map, Mapper, Op, Stage};
use crate::kernels::copy::Transfer;
use crate::kernels::simd::Ty;
use crate::kernels::{Arena, Machine, Nest, Prepared, Ptr};

pub struct Sink(Action);

enum Action {
    Write(Transfer),
    Add(Mapper),
}

impl Sink {
    /// The most that one takes from an arena. It adds in place, which saves a buffer, and its values need no
    /// conversion, which saves a kernel.
    pub const TEMPORARIES: usize = 1 + Mapper::BUFFERS - 1;
    pub const KERNELS: usize = Mapper::KERNELS - 1;

    /// `block` has the output as operand 0, and as operand 1 the values, in the working type.
    pub fn new(
        machine: Machine<'_>,
        mut block: Nest<2>,
        types: [Ty; 2],
        accumulate: bool,
        arena: &mut Arena,
    ) -> Self {
        if !accumulate {
            return Self(Action::Write(Transfer::new(machine, block, types, arena)));
        }
        block.follow(0);
        let map = Map { op: Op::Add, types: [types[0], types[0], types[1]] };
        let block = block.select([0, 0, 1]);
        Self(Action::Add(
            arena.with_temporaries(|arena| Mapper::new(machine.cached(), map, block, true, arena)),
        ))
    }

    /// # Safety
    /// The block must be valid at both addresses, which must be apart, and the arena be alive.
    #[inline]
    pub unsafe fn put(&mut self, output: Ptr, values: Ptr) {
        // SAFETY: the caller's contract.
        unsafe {
            match &mut self.0 {
                Action::Write(transfer) => transfer.run([output, values]),
                Action::Add(mapper) => {
                    mapper.inputs.iter_mut().for_each(Stage::forget);
                    mapper.run([output, output, values]);
                }
            }
        }
    }
}
