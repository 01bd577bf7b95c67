//! Work for the program engine: a schedule, and the tensor behind each of its operands.

use alloc::string::String;
use core::ops::{Deref, DerefMut};

use smallvec::SmallVec;

use super::loops;
use crate::error::Result;
use crate::kernels::loops::{Machine, Nest, PerAxis};
use crate::kernels::movement::copy;
use crate::kernels::program::{OPERANDS, Program, Schedule, Value};
use crate::kernels::simd::Ptr;
use crate::tensor::{DType, Dims, Scalar, Spec};
use crate::work::{Call, Domain, EachWork, Site, Task, Work};

/// Where an operand starts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Base {
    Input(usize),
    Output(usize),
    /// Scratch memory of this size.
    Scratch(usize),
    /// Address zero, for an operand whose addresses are positions.
    Zero,
}

/// The stride of a tensor on one of `rank` axes that it is broadcast to.
#[inline(always)]
pub(super) fn broadcast_stride(spec: &Spec, rank: usize, axis: usize) -> isize {
    match (axis + spec.rank()).checked_sub(rank) {
        Some(own) if spec.shape()[own] > 1 => spec.byte_stride(own),
        _ => 0,
    }
}

/// Elements, as a program's axes reach them.
#[derive(Clone, PartialEq)]
pub(super) struct Operand {
    pub(super) base: Base,
    pub(super) dtype: DType,
    /// In bytes, as the strides are.
    pub(super) offset: isize,
    pub(super) strides: PerAxis<isize>,
}

impl Operand {
    fn broadcast(base: Base, spec: &Spec, rank: usize) -> Self {
        Self {
            base,
            dtype: spec.dtype(),
            offset: 0,
            strides: (0..rank).map(|axis| broadcast_stride(spec, rank, axis)).collect(),
        }
    }

    /// An input, broadcast to `rank` axes.
    pub(super) fn input(task: &Task<'_>, input: usize, rank: usize) -> Self {
        Self::broadcast(Base::Input(input), task.inputs.get(input), rank)
    }

    pub(super) fn output(task: &Task<'_>, output: usize, rank: usize) -> Self {
        Self::broadcast(Base::Output(output), task.outputs.get(output), rank)
    }

    /// Starts at an index, which may be negative.
    pub(super) fn from(mut self, index: impl IntoIterator<Item = isize>) -> Self {
        self.offset =
            self.strides.iter().zip(index).fold(self.offset, |offset, (stride, index)| {
                offset.wrapping_add(stride.wrapping_mul(index))
            });
        self
    }

    /// A bit for each long axis of `shape` along which it stands still.
    pub(super) fn still_axes(&self, shape: &[usize]) -> u64 {
        (0..shape.len())
            .filter(|&axis| shape[axis] > 1 && self.strides[axis] == 0)
            .fold(0, |axes, axis| axes | 1 << axis)
    }
}

#[derive(Clone)]
struct Scheduled {
    schedule: Schedule,
    starts: SmallVec<[(Base, isize); OPERANDS]>,
}

/// Writes a program over a task's tensors.
pub(super) struct Builder<'a> {
    work: &'a mut Scheduled,
    accumulates: bool,
}

impl Deref for Builder<'_> {
    type Target = Program;

    fn deref(&self) -> &Program {
        &self.work.schedule.program
    }
}

impl DerefMut for Builder<'_> {
    fn deref_mut(&mut self) -> &mut Program {
        &mut self.work.schedule.program
    }
}

impl Builder<'_> {
    /// The operand's number in the program.
    pub(super) fn bind(&mut self, operand: &Operand) -> usize {
        let (Scheduled { schedule, starts }, start) =
            (&mut *self.work, (operand.base, operand.offset));
        let is_it = |&number: &usize| {
            starts[number] == start && schedule.strides(number).eq(operand.strides.iter().copied())
        };
        (0..starts.len()).find(is_it).unwrap_or_else(|| {
            schedule.bind(starts.len(), |axis| operand.strides[axis]);
            starts.push(start);
            starts.len() - 1
        })
    }

    pub(super) fn read(&mut self, operand: &Operand) -> Value {
        let number = self.bind(operand);
        self.load(number, operand.dtype)
    }

    /// Reads an operand that stands still on the folded axes.
    pub(super) fn read_per_row(&mut self, operand: &Operand) -> Value {
        let number = self.bind(operand);
        self.load_per_row(number, operand.dtype)
    }

    /// The number of an output, if rows would gain from parking something there.
    pub(super) fn parking(&mut self, site: &Site, output: &Operand) -> Option<usize> {
        /// The blocks of such rows fit a buffer, whose lines never compete for a place in the cache as the output's may.
        const SHORT_ROW: usize = 64;
        (output.dtype == site.work && site.count > SHORT_ROW).then(|| self.bind(output))
    }

    /// Stores a value, or adds it to an output if the task accumulates.
    pub(super) fn write(&mut self, operand: &Operand, value: Value) {
        let number = self.bind(operand);
        match self.accumulates && !matches!(operand.base, Base::Scratch(_)) {
            true => self.accumulate(number, operand.dtype, value),
            false => self.store(number, operand.dtype, value),
        }
    }
}

/// Hands on the program that `write` writes over a non-empty `shape`. `folded` has a bit for each folded axis, and
/// the blocks follow the memory of `leader`.
#[inline(never)]
pub(super) fn schedule(
    task: &Task<'_>,
    (shape, folded): (&[usize], u64),
    leader: &Operand,
    write: &dyn Fn(&mut Builder<'_>),
    each: EachWork<'_>,
) -> Result<()> {
    let mut work = Scheduled { schedule: Schedule::new(), starts: SmallVec::new() };
    shape
        .iter()
        .enumerate()
        .for_each(|(axis, &len)| work.schedule.push_axis(len, folded >> axis & 1 == 1));
    let mut builder = Builder { work: &mut work, accumulates: task.accumulates };
    let leader = builder.bind(leader);
    write(&mut builder);
    work.schedule.finish(leader, task.machine.stream);
    each(&work)
}

/// The loops of a call that is one program over these operands, the inputs first.
pub(super) fn domain(
    (shape, folded): (&[usize], u64),
    operands: &mut dyn Iterator<Item = Operand>,
    site: Site,
) -> Domain {
    let strides = operands.map(|operand| Dims::from_slice(&operand.strides)).collect();
    Domain { shape: shape.into(), folded, strides, site }
}

impl Work for Scheduled {
    unsafe fn run(&self, machine: Machine<'_>, call: &mut Call<'_>) -> Result<()> {
        let mut ptrs = [Ptr::NULL; OPERANDS];
        for (&(base, offset), ptr) in self.starts.iter().zip(&mut ptrs) {
            *ptr = match base {
                Base::Input(input) => Ptr::new(call.operand(input).ptr),
                Base::Output(output) => Ptr::new(call.outputs[output].ptr),
                Base::Scratch(_) => call.aligned_scratch().0,
                Base::Zero => Ptr::NULL,
            }
            .offset(offset);
        }
        // A later program may read the scratch memory at once.
        let machine = Machine { stream: machine.stream && self.scratch_bytes(1) == 0, ..machine };
        // SAFETY: each operand lies within its view or the scratch memory. An output is apart from all else, or is an input
        // with its very spec, which the operators that run in place have read by the time that they write it.
        unsafe { self.schedule.run(machine, ptrs) };
        Ok(())
    }

    fn scratch_bytes(&self, _: usize) -> usize {
        let sizes = self
            .starts
            .iter()
            .map(|start| if let Base::Scratch(bytes) = start.0 { bytes } else { 0 });
        sizes.max().unwrap_or(0)
    }

    fn may_overwrite(&self, input: usize, output: usize) -> bool {
        let numbers = |base| (0..self.starts.len()).filter(move |&own| self.starts[own].0 == base);
        numbers(Base::Input(input)).all(|read| {
            numbers(Base::Output(output)).all(|written| self.schedule.may_overwrite(read, written))
        })
    }

    fn name(&self, _: Machine<'_>) -> &'static str {
        "program"
    }

    fn details(&self, _: &Task<'_>) -> String {
        loops(self.schedule.lens())
    }
}

/// Sets every element of an output, if it has any. A run that accumulates leaves it alone, since the value is then zero.
#[derive(Clone)]
pub(super) struct Fill {
    output: usize,
    pattern: u64,
}

impl Fill {
    pub(super) fn new(output: usize, value: Scalar) -> Self {
        Self { output, pattern: value.dtype().pattern(value.to_bits()) }
    }

    pub(super) fn zeros(output: usize) -> Self {
        Self { output, pattern: 0 }
    }
}

impl Work for Fill {
    unsafe fn run(&self, machine: Machine<'_>, call: &mut Call<'_>) -> Result<()> {
        let (view, mut nest) = (&call.outputs[self.output], Nest::new());
        if !call.accumulate && !view.spec.is_empty() {
            view.spec
                .shape()
                .iter()
                .enumerate()
                .for_each(|(axis, &len)| nest.push(len, [view.spec.byte_stride(axis), 0]));
            // SAFETY: the nest is the output's own, and reads one element of the pattern.
            unsafe {
                copy(
                    machine,
                    nest,
                    [view.spec.dtype(); 2],
                    [Ptr::new(view.ptr), Ptr::new(&self.pattern)],
                )
            };
        }
        Ok(())
    }

    fn name(&self, _: Machine<'_>) -> &'static str {
        "fill"
    }
}
