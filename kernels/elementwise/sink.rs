//! Writing or adding a finished block to an output.

use super::{Map, Mapper, Op, Stage};
use crate::kernels::copy::Transfer;
use crate::kernels::simd::Ty;
use crate::kernels::{Arena, Machine, Nest, Ptr};

pub struct Sink(Action);

enum Action {
    Write(Transfer),
    Add(Mapper),
}

impl Sink {
    /// `block` has the output as operand 0, and the values as operand 1.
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
        Self(Action::Add(Mapper::new(machine.cached(), map, block.select([0, 0, 1]), arena)))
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
