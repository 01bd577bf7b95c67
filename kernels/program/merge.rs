//! Pairs of cheap formulas that one kernel computes with the same roundings, which saves a pass over each block.

use super::formulas::{
    Add, Affine, Div, LessProduct, LessQuotient, Mul, RectifiedAffine, RectifiedSum, Relu,
    ScaledDifference, Sub, SumOfProducts,
};
use super::instructions::{Inputs, Instruction, Opcode, Program, Value};
use super::{Lookup, MapKernel};
use crate::kernels::DType;

/// `outer`, of which one input is the result of `inner`.
struct Pair {
    inner: Lookup,
    outer: Lookup,
    /// The places that this input may have.
    sides: &'static [usize],
    both: Lookup,
    /// The inputs of `both`, as places in the list of the inner inputs and then the other outer ones.
    order: &'static [usize],
}

/// A pair's result may be the outer formula of a later one.
const PAIRS: [Pair; 7] = [
    Pair {
        inner: Mul::KERNEL,
        outer: Add::KERNEL,
        sides: &[0, 1],
        both: Affine::KERNEL,
        order: &[0, 1, 2],
    },
    Pair {
        inner: Mul::KERNEL,
        outer: Affine::KERNEL,
        sides: &[2],
        both: SumOfProducts::KERNEL,
        order: &[2, 0, 3, 1],
    },
    Pair {
        inner: Mul::KERNEL,
        outer: Sub::KERNEL,
        sides: &[1],
        both: LessProduct::KERNEL,
        order: &[2, 0, 1],
    },
    Pair {
        inner: Div::KERNEL,
        outer: Sub::KERNEL,
        sides: &[1],
        both: LessQuotient::KERNEL,
        order: &[2, 0, 1],
    },
    Pair {
        inner: Sub::KERNEL,
        outer: Mul::KERNEL,
        sides: &[0, 1],
        both: ScaledDifference::KERNEL,
        order: &[0, 2, 1],
    },
    Pair {
        inner: Add::KERNEL,
        outer: Relu::KERNEL,
        sides: &[0],
        both: RectifiedSum::KERNEL,
        order: &[0, 1],
    },
    Pair {
        inner: Affine::KERNEL,
        outer: Relu::KERNEL,
        sides: &[0],
        both: RectifiedAffine::KERNEL,
        order: &[0, 1, 2],
    },
];

/// The kernel that a formula has for an instruction's own dtype, if it has one.
fn kernel_for(formula: Lookup, instruction: &Instruction) -> Option<&'static MapKernel> {
    formula((instruction.dtype, instruction.dtype))
        .filter(|kernel| kernel.output == instruction.dtype)
}

fn applies(formula: Lookup, instruction: &Instruction) -> bool {
    matches!((instruction.opcode, kernel_for(formula, instruction)), (Opcode::Map(own), Some(kernel)) if core::ptr::eq(own, kernel))
}

impl Program {
    /// Merges each pair whose inner result nothing else reads. That instruction then never runs.
    pub fn merge_pairs(&mut self) {
        for index in 0..self.len() {
            for (pair, side) in
                PAIRS.iter().flat_map(|pair| pair.sides.iter().map(move |&side| (pair, side)))
            {
                let outer = self.instructions[index];
                if !applies(pair.outer, &outer) {
                    continue;
                }
                let between = outer.inputs()[side];
                let inner = self.instructions[between.index()];
                let is_lone = self.reads_of(between) == 1
                    && (inner.is_per_row, inner.pass) == (outer.is_per_row, outer.pass);
                if let Some(kernel) =
                    kernel_for(pair.both, &outer).filter(|_| is_lone && applies(pair.inner, &inner))
                {
                    let others =
                        outer.inputs().iter().filter(|input| input.index() != between.index());
                    let all: Inputs = inner.inputs().iter().chain(others).copied().collect();
                    let inputs: Inputs = pair.order.iter().map(|&place| all[place]).collect();
                    self.instructions[index].replace(Opcode::Map(kernel), &inputs);
                }
            }
        }
        (0..self.len()).for_each(|index| _ = self.merge_conversion(index));
    }

    fn reads_of(&self, value: Value) -> usize {
        let inputs = self.instructions.iter().flat_map(Instruction::inputs);
        inputs.filter(|input| input.index() == value.index()).count()
    }

    /// Has a formula read the bytes that its first input is converted from, if it has such a kernel.
    fn merge_conversion(&mut self, index: usize) -> Option<()> {
        let outer = self.instructions[index];
        let Opcode::Map(&MapKernel { of_bytes: Some(kernel), .. }) = outer.opcode else {
            return None;
        };
        let mut inputs = Inputs::from_slice(outer.inputs());
        let inner = self.instructions[inputs[0].index()];
        let is_conversion = matches!(inner.opcode, Opcode::Convert) && !inner.is_per_row;
        inputs[0] =
            *inner.inputs().first().filter(|bytes| is_conversion && bytes.dtype == DType::U8)?;
        self.instructions[index].replace(Opcode::Map(kernel), &inputs);
        Some(())
    }
}
