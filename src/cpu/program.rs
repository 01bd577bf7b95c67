//! Work for the program engine: a schedule, and the tensor behind each of its operands.

use alloc::string::String;

use smallvec::SmallVec;

use super::loops;
use crate::error::Result;
use crate::kernels::loops::Machine;
use crate::kernels::program::{OPERANDS, Program, Schedule, Value};
use crate::kernels::simd::Ptr;
use crate::tensor::Spec;
use crate::work::{Call, EachWork, Task, Work};

/// One of a call's tensors.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tensor {
    Input(usize),
    Output(usize),
}

impl Tensor {
    #[inline]
    pub(super) fn spec<'a>(self, task: &Task<'a>) -> &'a Spec {
        match self {
            Self::Input(input) => task.inputs.get(input),
            Self::Output(output) => task.outputs.get(output),
        }
    }

    #[inline]
    pub(super) fn address(self, call: &Call<'_>) -> Ptr {
        Ptr::new(match self {
            Self::Input(input) => call.operand(input).ptr,
            Self::Output(output) => call.outputs[output].ptr,
        })
    }
}

/// The stride of a tensor on one of `rank` axes that it is broadcast to.
#[inline(always)]
pub(super) fn broadcast_stride(spec: &Spec, rank: usize, axis: usize) -> isize {
    match (axis + spec.rank()).checked_sub(rank) {
        Some(own) if spec.shape()[own] > 1 => spec.byte_stride(own),
        _ => 0,
    }
}

#[derive(Clone)]
struct Scheduled {
    schedule: Schedule,
    tensors: SmallVec<[Tensor; OPERANDS]>,
}

/// Writes a program over a task's tensors.
pub(super) struct Builder<'a> {
    work: &'a mut Scheduled,
    task: &'a Task<'a>,
    rank: usize,
}

impl Builder<'_> {
    pub(super) fn program(&mut self) -> &mut Program {
        &mut self.work.schedule.program
    }

    /// The operand that is a tensor, broadcast to the program's shape.
    fn operand(&mut self, tensor: Tensor) -> usize {
        let (Scheduled { schedule, tensors }, spec) = (&mut *self.work, tensor.spec(self.task));
        tensors.iter().position(|&known| known == tensor).unwrap_or_else(|| {
            schedule.bind(tensors.len(), |axis| broadcast_stride(spec, self.rank, axis));
            tensors.push(tensor);
            tensors.len() - 1
        })
    }

    pub(super) fn load(&mut self, input: usize) -> Value {
        let (operand, dtype) =
            (self.operand(Tensor::Input(input)), self.task.inputs.get(input).dtype());
        self.program().load(operand, dtype)
    }

    /// Stores a value in an output, or adds it if the task accumulates.
    pub(super) fn write(&mut self, output: usize, value: Value) {
        let (operand, dtype) =
            (self.operand(Tensor::Output(output)), self.task.outputs.get(output).dtype());
        match self.task.accumulates {
            true => self.program().accumulate(operand, dtype, value),
            false => self.program().store(operand, dtype, value),
        }
    }
}

/// Hands on the program that `write` writes over a non-empty `shape`. `folded` has a bit for each folded axis, and
/// the blocks follow the memory of `leader`.
#[inline(never)]
pub(super) fn schedule(
    task: &Task<'_>,
    (shape, folded): (&[usize], u64),
    leader: Tensor,
    write: &dyn Fn(&mut Builder<'_>),
    each: EachWork<'_>,
) -> Result<()> {
    let mut work = Scheduled { schedule: Schedule::new(), tensors: SmallVec::new() };
    shape
        .iter()
        .enumerate()
        .for_each(|(axis, &len)| work.schedule.push_axis(len, folded >> axis & 1 == 1));
    let mut builder = Builder { work: &mut work, task, rank: shape.len() };
    let leader = builder.operand(leader);
    write(&mut builder);
    work.schedule.finish(leader);
    each(&work)
}

impl Work for Scheduled {
    unsafe fn run(&self, machine: Machine<'_>, call: &mut Call<'_>) -> Result<()> {
        let mut ptrs = [Ptr::NULL; OPERANDS];
        self.tensors.iter().zip(&mut ptrs).for_each(|(tensor, ptr)| *ptr = tensor.address(call));
        // SAFETY: each operand has the strides of its view. An output is apart from all else, or is an input with its
        // very spec, which the operators that run in place read before they write.
        unsafe { self.schedule.run(machine, ptrs) };
        Ok(())
    }

    fn name(&self, _: Machine<'_>) -> &'static str {
        "program"
    }

    fn details(&self, _: &Task<'_>) -> String {
        loops(self.schedule.lens())
    }
}

/// Sets an output to zero.
#[derive(Clone)]
pub(super) struct Zeros(pub(super) usize);

impl Work for Zeros {
    unsafe fn run(&self, _: Machine<'_>, call: &mut Call<'_>) -> Result<()> {
        if !call.accumulate {
            // SAFETY: a call's outputs are writable, and this run has them to itself.
            unsafe { call.outputs[self.0].zero() };
        }
        Ok(())
    }

    fn name(&self, _: Machine<'_>) -> &'static str {
        "zeros"
    }
}
