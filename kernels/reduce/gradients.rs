//! The gradients of a broadcasting operation, computed together while each block is in L1.

use smallvec::SmallVec;

use super::{BlockTerms, Fold, Terms};
use crate::kernels::elementwise::{Need, Op, RowLayout, Sink, Stage, Stroke, Sweep};
use crate::kernels::simd::Ty;
use crate::kernels::{Arena, Axis, BLOCK_BYTES, Demand, Kept, Machine, Nest, Prepared, Ptr};

/// A value in a formula.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Factor {
    Gradient,
    Left,
    Right,
    MinusOne,
}

/// A first value, and the operations that are applied to it in turn.
pub type Formula = (Factor, &'static [(Op, Factor)]);

/// An output: the sum of a formula over the axes on which the output stands still.
#[derive(Clone, Copy, Debug)]
pub struct Gradient {
    pub formula: Formula,
    pub ptr: Ptr,
}

/// The operands of the nest are the first output, the three [`Factor`]s and the second output.
#[derive(Clone, Copy, Debug)]
pub struct Gradients {
    pub outputs: [Option<Gradient>; 2],
    pub inputs: [Ptr; 3],
    pub ty: Ty,
    pub adds: bool,
}

const OUTPUT_OPERANDS: [usize; 2] = [0, 4];

/// Three inputs may be staged, by two kernels each. The formulas share a buffer, and have five steps.
const BLOCK_DEMAND: Demand =
    Demand { temporaries: Sink::TEMPORARIES, buffers: 3 + 1, kernels: 3 * 2 + 5, axes: 0 };

impl Gradients {
    /// # Safety
    /// The nest must be valid at the pointers, and each output be apart from everything else. If the
    /// machine streams, a fence must follow.
    pub unsafe fn run(&self, machine: Machine<'_>, nest: &Nest<5>) {
        let is_summed = |output: usize| {
            let stands_still = |axis: &Axis<5>| axis.strides[OUTPUT_OPERANDS[output]] == 0;
            self.outputs[output].is_some() && nest.axes.iter().any(stands_still)
        };
        let [first, second] = self.outputs;
        let swapped = || nest.select([4, 1, 2, 3, 0]);
        // SAFETY: the caller's contract.
        unsafe {
            match [is_summed(0), is_summed(1)] {
                [false, false] => self.run_unsummed(machine, nest.clone()),
                [true, false] => self.run_summed(machine, nest.clone()),
                [false, true] => {
                    Self { outputs: [second, first], ..*self }.run_summed(machine, swapped())
                }
                // Sums over different axes cannot share an order of blocks.
                [true, true] => {
                    Self { outputs: [first, None], ..*self }
                        .run_summed(machine, nest.select([0, 1, 2, 3, 0]));
                    Self { outputs: [second, None], ..*self }
                        .run_summed(machine, nest.select([4, 1, 2, 3, 4]));
                }
            }
        }
    }

    fn uses(&self, factor: Factor) -> bool {
        self.outputs.iter().flatten().any(|&Gradient { formula: (first, steps), .. }| {
            first == factor || steps.iter().any(|step| step.1 == factor)
        })
    }

    fn ptrs(&self) -> [Ptr; 5] {
        let [first, second] =
            self.outputs.map(|output| output.map_or(Ptr::NULL, |output| output.ptr));
        let [gradient, left, right] = self.inputs;
        [first, gradient, left, right, second]
    }

    /// # Safety
    /// As [`Self::run`], when only the first output is summed.
    unsafe fn run_summed(&self, machine: Machine<'_>, nest: Nest<5>) {
        // SAFETY: the caller's contract.
        unsafe { Fold::sum(self.ty, self.adds).run(machine, nest, self, self.ptrs()) }
    }

    /// # Safety
    /// As [`Self::run`], when no output is summed.
    unsafe fn run_unsummed(&self, machine: Machine<'_>, mut nest: Nest<5>) {
        // One operation rounds once, so it needs no wider type.
        let rounds_once =
            !self.adds && self.outputs.iter().flatten().all(|output| output.formula.1.len() <= 1);
        let work = if rounds_once { self.ty } else { self.ty.working() };
        nest.follow(1);
        machine.share_nest(&nest, &|machine, nest| {
            let extents = nest.block_extents([self.ty.size(); 5], BLOCK_BYTES / work.size());
            nest.for_each_block_shape(&extents, &mut |blocks, block| {
                let kernels = BLOCK_DEMAND.kernels + 2 * Sink::KERNELS;
                Arena::with(
                    Demand { kernels, axes: block.axes.len(), ..BLOCK_DEMAND },
                    &mut |arena| {
                        let mut prepared =
                            Block::new(self, machine, block.clone(), work, false, arena);
                        // SAFETY: the caller's contract.
                        blocks.for_each(self.ptrs(), |ptrs| _ = unsafe { prepared.produce(ptrs) });
                    },
                );
            });
        });
    }
}

impl Terms<5> for Gradients {
    type Block = Block;

    const DEMAND: Demand = Demand { kernels: BLOCK_DEMAND.kernels + Sink::KERNELS, ..BLOCK_DEMAND };

    fn touches(&self, operand: usize) -> bool {
        match operand {
            1..4 => self.uses([Factor::Gradient, Factor::Left, Factor::Right][operand - 1]),
            _ => self.outputs[operand / 4].is_some(),
        }
    }

    /// Twice the usual, if only one input may be staged and no output is.
    fn block_bytes(&self, nest: &Nest<5>, work: Ty) -> usize {
        let is_dense = |operand: usize| nest.is_dense(operand, work.size());
        let is_summed = |operand: usize| nest.axes.iter().any(|axis| axis.strides[operand] == 0);
        let is_plain = self.ty == work
            && is_dense(1)
            && (is_dense(2) || is_dense(3))
            && OUTPUT_OPERANDS.into_iter().all(|output| is_dense(output) || is_summed(output));
        if is_plain { 2 * BLOCK_BYTES } else { BLOCK_BYTES }
    }

    fn prepare(&self, machine: Machine<'_>, block: Nest<5>, work: Ty, arena: &mut Arena) -> Block {
        Block::new(self, machine, block, work, true, arena)
    }
}

/// The formulas, prepared for one shape of block.
pub(super) struct Block {
    inputs: [Option<Stage>; 3],
    minus_one: u64,
    /// Where the steps leave their results.
    buffer: Ptr,
    outputs: [Option<Evaluation>; 2],
}

struct Evaluation {
    first: Factor,
    steps: SmallVec<[(Kept<Stroke<3>, 3>, Factor); 4]>,
    ending: Ending,
}

enum Ending {
    /// The values are terms of a sum.
    Terms,
    /// The last step writes the output.
    Direct,
    Sink(Sink),
}

impl Block {
    fn new(
        gradients: &Gradients,
        machine: Machine<'_>,
        mut block: Nest<5>,
        work: Ty,
        sums_first: bool,
        arena: &mut Arena,
    ) -> Self {
        let Gradients { outputs, ty, adds, .. } = *gradients;
        let inputs = [Factor::Gradient, Factor::Left, Factor::Right].map(|factor| {
            let need = if factor == Factor::Gradient { Need::Dense } else { Need::RowsOrScalars };
            gradients.uses(factor).then(|| {
                Stage::new(machine, &mut block, 1 + factor as usize, [work, ty], need, arena)
            })
        });
        let outputs = [0, 1].map(|index| {
            let ((first, steps), operand) = (outputs[index]?.formula, OUTPUT_OPERANDS[index]);
            // The gradient is dense by now, so its strides are the buffer's too.
            let ending = if sums_first && index == 0 {
                Ending::Terms
            } else if work == ty
                && !adds
                && !steps.is_empty()
                && block.row_layout(operand, ty, work) == RowLayout::Contiguous
            {
                Ending::Direct
            } else {
                Ending::Sink(Sink::new(
                    machine,
                    block.select([operand, 1]),
                    [ty, work],
                    adds,
                    arena,
                ))
            };
            let sweep = |(number, &(op, factor)): (usize, &(Op, Factor))| {
                let is_direct = number + 1 == steps.len() && matches!(ending, Ending::Direct);
                let left = if number == 0 { 1 + first as usize } else { 1 };
                let mut nest =
                    block.select([if is_direct { operand } else { 1 }, left, 1 + factor as usize]);
                if factor == Factor::MinusOne {
                    nest.axes.iter_mut().for_each(|axis| axis.strides[2] = 0);
                }
                let machine = if is_direct { machine } else { machine.cached() };
                (Sweep::binary(machine, nest, op, work).keep(arena), factor)
            };
            Some(Evaluation { first, steps: steps.iter().enumerate().map(sweep).collect(), ending })
        });
        Self {
            inputs,
            minus_one: work.pattern_of(-1.0),
            buffer: arena.buffer(block.elements() * work.size()),
            outputs,
        }
    }
}

impl BlockTerms<5> for Block {
    unsafe fn produce(&mut self, ptrs: [Ptr; 5]) -> Ptr {
        let (mut factors, mut terms) = ([Ptr::new(&self.minus_one); 4], Ptr::NULL);
        // SAFETY: the caller's contract, and the block fits each buffer.
        unsafe {
            for (index, stage) in self.inputs.iter_mut().enumerate() {
                factors[index] =
                    stage.as_mut().map_or(Ptr::NULL, |stage| stage.load(ptrs[1 + index]));
            }
            // The terms come last, and so stay in the buffer.
            for (evaluation, operand) in self.outputs.iter_mut().zip(OUTPUT_OPERANDS).rev() {
                let Some(Evaluation { first, steps, ending }) = evaluation else {
                    continue;
                };
                let mut values = factors[*first as usize];
                for (number, (sweep, factor)) in steps.iter().enumerate() {
                    let is_direct = number + 1 == steps.len() && matches!(ending, Ending::Direct);
                    sweep.run([
                        if is_direct { ptrs[operand] } else { self.buffer },
                        values,
                        factors[*factor as usize],
                    ]);
                    values = self.buffer;
                }
                match ending {
                    Ending::Terms => terms = values,
                    Ending::Direct => {}
                    Ending::Sink(sink) => sink.put(ptrs[operand], values),
                }
            }
        }
        terms
    }

    fn forget(&mut self) {
        self.inputs.iter_mut().flatten().for_each(Stage::forget);
    }
}
