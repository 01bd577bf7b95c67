//! Pairs of cheap formulas that one kernel computes with the same roundings, which saves a pass over each block.

use super::formulas::{
    Add, Affine, Mul, RectifiedAffine, RectifiedSum, Relu, ScaledDifference, Sub,
};
use super::instructions::{Instruction, Opcode, Program};
use super::{Lookup, MapKernel};

/// `outer(inner(..))` or a commutative `outer(inner(..), c)`, and the places of the inner inputs among those of `both`.
struct Pair {
    inner: Lookup,
    outer: Lookup,
    both: Lookup,
    places: &'static [usize],
}

const PAIRS: [Pair; 4] = [
    Pair { inner: Mul::KERNEL, outer: Add::KERNEL, both: Affine::KERNEL, places: &[0, 1] },
    Pair {
        inner: Sub::KERNEL,
        outer: Mul::KERNEL,
        both: ScaledDifference::KERNEL,
        places: &[0, 2],
    },
    Pair { inner: Add::KERNEL, outer: Relu::KERNEL, both: RectifiedSum::KERNEL, places: &[0, 1] },
    Pair {
        inner: Affine::KERNEL,
        outer: Relu::KERNEL,
        both: RectifiedAffine::KERNEL,
        places: &[0, 1, 2],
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
            for (pair, side) in PAIRS.iter().flat_map(|pair| [(pair, 0), (pair, 1)]) {
                let outer = self.instructions[index];
                if side >= outer.inputs().len() || !applies(pair.outer, &outer) {
                    continue;
                }
                let (between, other) =
                    (outer.inputs()[side], outer.inputs()[outer.inputs().len() - 1 - side]);
                let inner = self.instructions[between.index()];
                let reads = self
                    .instructions
                    .iter()
                    .flat_map(Instruction::inputs)
                    .filter(|input| input.index() == between.index());
                let is_lone = reads.count() == 1
                    && (inner.is_per_row, inner.pass) == (outer.is_per_row, outer.pass);
                if let Some(kernel) =
                    kernel_for(pair.both, &outer).filter(|_| is_lone && applies(pair.inner, &inner))
                {
                    let mut inputs = [other; 3];
                    pair.places
                        .iter()
                        .zip(inner.inputs())
                        .for_each(|(&place, &input)| inputs[place] = input);
                    self.instructions[index]
                        .replace(Opcode::Map(kernel), &inputs[..kernel.inputs.len()]);
                }
            }
        }
    }
}
