//! Kernel calls as they lie in memory.

use core::ops::Range;

use crate::kernels::loops::{Entry, KernelCall, Machine, Prepared, SIDES};
use crate::kernels::program::sides;
use crate::kernels::simd::Ptr;
use crate::kernels::window::block::{Address, Base, Bases};
use crate::kernels::window::vector::Loops;
use crate::kernels::window::vector::running::Running;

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
