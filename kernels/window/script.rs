//! Kernel calls as they lie in memory, at addresses that count from a few bases.

use core::ops::Range;

use super::running::Running;
use super::vector::Loops;
use crate::kernels::loops::{Entry, KernelCall, Machine, Prepared, SIDES};
use crate::kernels::program::sides;
use crate::kernels::simd::Ptr;

/// What an address counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    Source,
    /// The number of the first source, for an argmax.
    Numbers,
    Output,
    Indices,
    /// What a maximum's backward pass is given.
    Gradient,
    /// For the buffers.
    Arena,
    /// For the calls and their tables. It is the arena too, unless they have been [recorded](super::recording).
    Script,
}

/// The address of each [`Base`].
pub type Bases = [Ptr; 7];

#[derive(Clone, Copy, Debug)]
pub struct Address {
    pub base: Base,
    pub offset: isize,
}

impl Address {
    pub const NONE: Self = Self { base: Base::Arena, offset: 0 };

    #[inline]
    pub fn at(self, bases: &Bases) -> Ptr {
        bases[self.base as usize].offset(self.offset)
    }

    /// The offset as an address, which a nest can step.
    pub fn as_offset(self) -> Ptr {
        Ptr::NULL.offset(self.offset)
    }

    pub fn with_offset(self, offset: Ptr) -> Self {
        Self { offset: offset.position(), ..self }
    }
}

#[derive(Clone, Copy)]
pub enum Kernel {
    Copy(KernelCall<2>),
    /// Adds the second operand to the first.
    Add(KernelCall<SIDES>),
    Window(Entry<3, Loops>, Loops),
    /// The same, with an axis of its grid shared between threads.
    Shared(Entry<3, Loops>, Loops, usize),
    Running(Entry<2, Running>, Running),
    /// Does nothing. A table of this many bytes comes between it and the next call.
    Table(usize),
}

#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Call {
    pub kernel: Kernel,
    pub operands: [Address; 3],
}

impl Call {
    /// Returns the bytes of the table that follows the call.
    ///
    /// # Safety
    /// The call must be valid at the bases, and a shared one write apart at each step of its axis.
    #[inline(always)]
    pub unsafe fn run(&self, machine: &Machine<'_>, bases: &Bases) -> usize {
        let ptrs = self.operands.map(|operand| operand.at(bases));
        // SAFETY: the contracts are the same.
        unsafe {
            match &self.kernel {
                Kernel::Copy(call) => call.run([ptrs[0], ptrs[1]]),
                Kernel::Add(call) => call.run(sides([ptrs[0], ptrs[0], ptrs[1]])),
                Kernel::Window(entry, loops) => entry(ptrs, loops),
                Kernel::Shared(entry, loops, axis) => share(machine, *entry, ptrs, loops, *axis),
                Kernel::Running(entry, running) => entry([ptrs[0], ptrs[1]], running),
                Kernel::Table(bytes) => return *bytes,
            }
        }
        0
    }
}

/// # Safety
/// As [`Call::run`].
#[inline(never)]
unsafe fn share(
    machine: &Machine<'_>,
    entry: Entry<3, Loops>,
    ptrs: [Ptr; 3],
    loops: &Loops,
    axis: usize,
) {
    machine.share(loops.grid.axes[axis].len, &|_, steps| {
        let mut part = *loops;
        part.grid.axes[axis].len = steps.len();
        // SAFETY: this is a part of the call, and no other task has it.
        unsafe { entry(loops.grid.axes[axis].step(ptrs, steps.start), &part) }
    });
}

/// Runs the calls in some bytes from [`Base::Script`], starting at their end.
///
/// # Safety
/// Those bytes must hold aligned calls and their tables, and each call be [valid](Call::run) after the ones before it.
pub unsafe fn run(machine: &Machine<'_>, bases: &Bases, script: Range<usize>) {
    let mut place = script.end;
    while place > script.start {
        place -= size_of::<Call>();
        let call = bases[Base::Script as usize].element::<u8>(place).cast::<Call>();
        // SAFETY: the last call told how many bytes lie before this one.
        place -= unsafe { (*call).run(machine, bases) };
    }
}
