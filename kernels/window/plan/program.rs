//! The kernel calls that compute one box of outputs, and the memory between them.
//!
//! Addresses are relative to the box, so the calls are planned once for all the boxes that are alike.

use core::ops::Range;

use smallvec::SmallVec;

use super::script::{self, Call, Kernel};
use crate::kernels::loops::{Entry, KernelLoop, Machine, Nest, SIDES};
use crate::kernels::simd::{Ptr, WIDEST};
use crate::kernels::window::block::{Address, Base, Bases};
use crate::kernels::window::vector::{Loops, take_grid};

/// The buffers that may be in use at once: a few for each pass, and one for each level of a long window.
const MOST_BUFFERS: usize = 80;

/// A call that folds fewer taps is over before another thread has joined it.
const LEAST_SHARED_TAPS: usize = 1 << 17;

/// The arena has no room.
#[derive(Clone, Copy, Debug)]
pub struct Full;

/// Buffers fill the arena from its start, and the script of calls and tables from its end. If the two
/// meet, the script is run and dropped, and later calls are run as they are added.
pub struct Program<'a> {
    pub bases: Bases,
    machine: Machine<'a>,
    /// What the buffers may take.
    room: usize,
    /// What they are expected to take. One that has no room at the start ends here, so that two can take turns.
    ceiling: usize,
    script: Range<usize>,
    /// The least that its start may be, and the least that it has been.
    floor: usize,
    deepest: usize,
    is_whole: bool,
    /// Whether calls that have no room are dropped, and not run.
    pub is_trial: bool,
    /// The buffers in use, in order.
    buffers: SmallVec<[Range<u32>; MOST_BUFFERS]>,
    /// The end of all that the script uses as buffers.
    used: usize,
}

/// A call's padding is uninitialised, and the arena may be a caller's `[u8]`.
impl Drop for Program<'_> {
    fn drop(&mut self) {
        // SAFETY: these bytes are in the script's memory, which is still the program's.
        unsafe {
            self.in_script(self.deepest).cast::<u8>().write_bytes(0, self.script.end - self.deepest)
        };
    }
}

impl<'a> Program<'a> {
    /// # Safety
    /// `bytes` at `arena`, which is aligned to a cache line, must be the program's alone while it lives.
    /// Any method may run the calls that it holds: so each call must be valid at the bases from when it
    /// is added, and read nothing that no earlier call wrote but the tensors and the tables.
    #[inline]
    pub unsafe fn new(machine: Machine<'a>, arena: Ptr, [expected, bytes]: [usize; 2]) -> Self {
        let (end, buffers) = (bytes.min(u32::MAX as usize) / WIDEST * WIDEST, SmallVec::new());
        Self {
            bases: [arena; 7],
            machine,
            room: end,
            ceiling: (expected + 2 * WIDEST).min(end) / WIDEST * WIDEST,
            floor: 0,
            script: end..end,
            deepest: end,
            is_whole: true,
            is_trial: false,
            buffers,
            used: 0,
        }
    }

    pub fn clear(&mut self) {
        self.buffers.clear();
        (self.is_whole, self.used, self.script.start) = (true, 0, self.script.end);
    }

    /// Whether running it again computes another box that is alike.
    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    fn in_script(&self, offset: usize) -> Ptr {
        self.bases[Base::Script as usize].element::<u8>(offset)
    }

    pub fn run(&self) {
        // SAFETY: `append` wrote the script, and the contract of `new` makes each call valid.
        unsafe { script::run(&self.machine, &self.bases, self.script.clone()) }
    }

    /// Moves the script to memory of its own, where there is room to [keep](Self::keep) several. It counts as if that
    /// followed the arena.
    ///
    /// # Safety
    /// `bytes` at `memory` must be whole cache lines, and the program's alone. No call may have been added.
    pub unsafe fn move_script(&mut self, memory: Ptr, bytes: usize) {
        let end = self.room + bytes;
        self.bases[Base::Script as usize] = memory.step(self.room, -1);
        (self.script, self.deepest, self.floor) = (end..end, end, self.room);
    }

    /// Sets the script aside, and returns where it is. Later ones come before it.
    pub fn keep(&mut self) -> Range<usize> {
        let start = self.script.start;
        core::mem::replace(&mut self.script, start..start)
    }

    pub fn buffer_bytes(&self) -> usize {
        self.used
    }

    fn flush(&mut self) {
        if !self.is_trial {
            self.run();
        }
        (self.is_whole, self.script.start) = (false, self.script.end);
    }

    /// Adds a call to the script with `table_bytes` after it, or else runs it.
    #[inline(always)]
    fn append(&mut self, call: Call, table_bytes: usize) {
        let floor = self.used.max(self.floor);
        if self.is_whole && self.script.start - floor < size_of::<Call>() + table_bytes {
            self.flush();
        }
        if self.is_whole {
            // SAFETY: no buffer and no table has these bytes.
            unsafe { self.in_script(self.script.start - size_of::<Call>()).write(call) };
            self.script.start -= size_of::<Call>() + table_bytes;
            self.deepest = self.deepest.min(self.script.start);
        } else if !self.is_trial {
            // SAFETY: the contract of `new` makes each call valid.
            unsafe { call.run(&self.machine, &self.bases) };
        }
    }

    /// Adds a call for each step of `outer`.
    #[inline(always)]
    pub fn push<const M: usize>(
        &mut self,
        kernel: Kernel,
        outer: &Nest<M>,
        operands: [Address; M],
    ) {
        for step in 0..outer.elements() {
            let (mut moved, offsets) =
                ([Address::NONE; 3], outer.nth(operands.map(Address::as_offset), step));
            (0..M).for_each(|index| moved[index] = operands[index].with_offset(offsets[index]));
            self.append(Call { kernel, operands: moved }, 0);
        }
    }

    pub fn copy(&mut self, calls: &KernelLoop<2>, operands: [Address; 2]) {
        self.push(Kernel::Copy(calls.call), &calls.outer, operands);
    }

    pub fn add(&mut self, calls: &KernelLoop<SIDES>, operands: [Address; 2]) {
        self.push(Kernel::Add(calls.call), &calls.outer.select([0, 2]), operands);
    }

    /// The kernel is called once for each step of the loops that its grid has no room for.
    pub fn call(
        &mut self,
        entry: Entry<3, Loops>,
        nest: &mut Nest<3>,
        operands: [Address; 3],
        loops: &Loops,
    ) {
        self.call_shared(entry, nest, operands, loops, 0);
    }

    /// As [`Self::call`], but a long call may use the machine's threads. The steps of the first `apart`
    /// axes of its grid must not write over one another.
    pub fn call_shared(
        &mut self,
        entry: Entry<3, Loops>,
        nest: &mut Nest<3>,
        operands: [Address; 3],
        loops: &Loops,
        apart: usize,
    ) {
        let loops = Loops { grid: take_grid(nest), ..*loops };
        let lens = loops.grid.axes.map(|axis| axis.len);
        let taps = || lens.into_iter().chain(loops.taps.map(|taps| taps.len)).product::<usize>();
        let longest = (0..apart).max_by_key(|&axis| lens[axis]);
        let is_long = || self.machine.tasks > 1 && taps() >= LEAST_SHARED_TAPS;
        let kernel = match longest.filter(|_| is_long()) {
            Some(axis) => Kernel::Shared(entry, loops, axis),
            None => Kernel::Window(entry, loops),
        };
        self.push(kernel, nest, operands);
    }

    /// The bytes that no buffer has.
    #[inline(never)]
    pub fn room(&self) -> usize {
        self.room - self.buffers.iter().map(|buffer| buffer.len()).sum::<usize>()
    }

    /// The first gap that has room for a buffer.
    pub fn take(&mut self, bytes: usize) -> Result<Address, Full> {
        let bytes = bytes.checked_next_multiple_of(WIDEST).ok_or(Full)?;
        let (mut place, mut start) = (0, 0);
        while self.buffers.get(place).is_some_and(|next| next.start as usize - start < bytes) {
            (place, start) = (place + 1, self.buffers[place].end as usize);
        }
        if place > 0 && place == self.buffers.len() {
            start = start.max(self.ceiling.saturating_sub(bytes));
        }
        if bytes > self.room - start || self.buffers.len() == MOST_BUFFERS {
            return Err(Full);
        } else if start + bytes > self.script.start {
            self.flush();
        }
        self.buffers.insert(place, start as u32..(start + bytes) as u32);
        self.used = self.used.max(start + bytes);
        Ok(Address { base: Base::Arena, offset: start as isize })
    }

    /// Lets later calls use a buffer's memory. A tensor is ignored.
    #[inline(never)]
    pub fn free(&mut self, buffer: Address) {
        let is_other = |own: &mut Range<u32>| own.start as isize != buffer.offset;
        if buffer.base == Base::Arena {
            self.buffers.retain(is_other);
        }
    }

    /// Room for a table that no call writes. Its calls must be added before any more memory is taken.
    pub fn table(&mut self, bytes: usize) -> Result<(Address, Ptr), Full> {
        let bytes = bytes.checked_next_multiple_of(WIDEST).ok_or(Full)?;
        if bytes > self.script.end - self.buffers.last().map_or(0, |last| last.end as usize) {
            return Err(Full);
        }
        self.append(Call { kernel: Kernel::Table(bytes), operands: [Address::NONE; 3] }, bytes);
        let start = if self.is_whole { self.script.start } else { self.script.end - bytes };
        let table = Address { base: Base::Script, offset: start as isize };
        (start >= self.floor).then_some((table, self.in_script(start))).ok_or(Full)
    }
}
