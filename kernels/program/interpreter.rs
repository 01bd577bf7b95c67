//! Running a schedule, one block at a time.
//!
//! A block that holds whole rows goes through the program once. Longer rows take a pass for each fold that waits
//! for another. Their blocks' totals are combined in a tree, so a sum's error grows with the logarithm of its length.

use core::ops::Range;

use super::binding::{ADDRESSES, Addresses, BoundInstructions, NEXT};
use super::instructions::{OPERANDS, Opcode};
use super::layout::ROWS;
use super::places::{Home, Phases, before_pass, in_first_block, in_pass};
use super::schedule::CHILDREN;
use super::{FoldKernel, Schedule};
use crate::kernels::loops::{Arena, Axis, BLOCK_BYTES, Buffer, Lookahead, Machine, Nest, subsets};
use crate::kernels::simd::{DetectedTier, Ptr, WIDEST};

type Ptrs = [Ptr; OPERANDS];

/// The room for the totals of the tree's root, and of two or more children that threads share.
const SHARED_TOTALS_BYTES: usize = 3 * (BLOCK_BYTES + 128);

fn set_bits(mut bits: u64) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let lowest = (bits != 0).then_some(bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}

impl Schedule {
    /// # Safety
    /// It must be finished, and the operands be valid at `ptrs`. One that is stored must be apart from the others, or
    /// be an input that no later instruction or pass reads. If the machine streams, a fence must follow.
    pub unsafe fn run(&self, machine: Machine<'_>, ptrs: Ptrs) {
        let (nest, ptrs) = (&self.layout.nest, self.layout.nest.start(ptrs));
        let mut most_places = 0;
        for ends in subsets(nest.ragged_axes(&self.extents) & !self.serial) {
            let places = nest.block_places(&self.extents, !self.serial, ends);
            if self.shares_rows(machine, places.elements()) {
                // SAFETY: the caller lends each place.
                places.for_each(ptrs, |ptrs| unsafe { self.share_row(machine, ends, ptrs) });
                continue;
            }
            // A few blocks at the end are done before other threads would start.
            most_places = most_places.max(places.elements());
            let tasks = (machine.tasks * places.elements()).div_ceil(most_places);
            Machine { tasks, ..machine }.share(places.elements(), &|alone, share| {
                self.interpret(alone, ends, &places, &mut |interpreter| {
                    // SAFETY: the caller lends each place, and no other task has this one.
                    share
                        .clone()
                        .for_each(|index| unsafe { interpreter.run_rows(places.nth(ptrs, index)) });
                });
            });
        }
    }

    fn children(
        &self,
        blocks: Range<usize>,
    ) -> impl ExactSizeIterator<Item = Range<usize>> + Clone + use<> {
        let count = blocks.len().div_ceil(self.chain).min(CHILDREN);
        let (each, longer) = (blocks.len() / count, blocks.len() % count);
        let start = move |child: usize| blocks.start + child * each + child.min(longer);
        (0..count).map(move |child| start(child)..start(child + 1))
    }

    /// Whether threads do better to share the blocks of a row than the `places` of rows.
    fn shares_rows(&self, machine: Machine<'_>, places: usize) -> bool {
        self.passes == 1
            && (1..=SHARED_TOTALS_BYTES / 3).contains(&self.total_bytes)
            && places < machine.tasks.min(self.children(0..self.blocks).len())
    }

    /// Shares the root's children between the threads, as many at a time as there is room for.
    ///
    /// # Safety
    /// As [`Self::run`], for one place of a schedule that [shares rows](Self::shares_rows).
    #[inline(never)]
    unsafe fn share_row(&self, machine: Machine<'_>, ends: u64, ptrs: Ptrs) {
        let mut buffer = Buffer::<SHARED_TOTALS_BYTES>::UNINIT;
        let (totals, children) = (buffer.ptr(), self.children(0..self.blocks));
        let at_once = 1 << (SHARED_TOTALS_BYTES / self.total_bytes - 1).ilog2();
        let slot = |slot: usize| totals.step(1 + slot, self.total_bytes as isize);
        // These totals take the stack that building a shuffle's table would.
        let (machine, nowhere) = (Machine { builds_tables: false, ..machine }, &self.layout.nest);
        // SAFETY: the root's totals and each slot are in the buffer. Each child is a part of the caller's row, and
        // one task has it and its slot.
        unsafe {
            self.clear(None, totals);
            for first in (0..children.len()).step_by(at_once) {
                let count = at_once.min(children.len() - first);
                machine.share(count, &|alone, share| {
                    self.interpret(alone, ends, nowhere, &mut |interpreter| {
                        interpreter.run_block(0, ptrs, before_pass(0));
                        for (index, child) in
                            share.clone().zip(children.clone().skip(first + share.start))
                        {
                            interpreter.fold(ptrs, 0, child, [slot(index), interpreter.buffers]);
                        }
                    });
                });
                (0..count).for_each(|index| self.combine(machine.tier, 0, totals, slot(index)));
            }
            self.interpret(machine.cached(), ends, nowhere, &mut |interpreter| {
                interpreter.run_block(0, ptrs, before_pass(0));
                interpreter.end_pass(ptrs, 0, totals);
            });
        }
    }

    /// The folds of one pass or of all: each one's kernel, value, and place among the totals.
    fn folds(
        &self,
        pass: Option<usize>,
    ) -> impl Iterator<Item = (&'static FoldKernel, usize, usize)> {
        let phases = pass.map_or(Phases::MAX, in_pass);
        set_bits(self.running_folds).filter_map(move |value| {
            let place = &self.places[value];
            match self.program.instructions[value].opcode {
                Opcode::Fold(kernel) if place.phases & phases != 0 => {
                    Some((kernel, value, place.offset))
                }
                _ => None,
            }
        })
    }

    /// # Safety
    /// There must be room for the totals.
    unsafe fn clear(&self, pass: Option<usize>, totals: Ptr) {
        for (kernel, _, offset) in self.folds(pass) {
            let (pattern, first) =
                (kernel.combine.output.pattern_of(kernel.identity), totals.element::<u8>(offset));
            // SAFETY: these are the fold's bytes among the totals, which are whole lines.
            (0..(self.total_count * kernel.combine.output.size()).div_ceil(WIDEST))
                .for_each(|line| unsafe { first.element::<[u64; 8]>(line).write([pattern; 8]) });
        }
    }

    /// # Safety
    /// Both must hold the totals of the pass, and be apart.
    unsafe fn combine(&self, tier: DetectedTier, pass: usize, totals: Ptr, more: Ptr) {
        for (kernel, _, offset) in self.folds(Some(pass)) {
            let [totals, more] = [totals, more].map(|first| first.element::<u8>(offset));
            // SAFETY: these are the fold's bytes among the totals.
            unsafe { kernel.combine.combine(tier, totals, more, self.total_count) };
        }
    }

    /// Lends `work` an interpreter for the blocks that are short on the axes in `ends`, and lie at `places`.
    #[inline(never)]
    fn interpret(
        &self,
        machine: Machine<'_>,
        ends: u64,
        places: &Nest<OPERANDS>,
        work: &mut dyn FnMut(&mut Interpreter<'_>),
    ) {
        let (nest, ragged) =
            (&self.layout.nest, self.layout.nest.ragged_axes(&self.extents) & self.serial);
        let mut interpreter = Interpreter {
            schedule: self,
            tier: machine.tier,
            buffers: Ptr::NULL,
            addresses: [Ptr::NULL; ADDRESSES],
            places: nest.block_places(&self.extents, self.serial, 0),
            end: Axis::UNIT,
            shapes: [BoundInstructions::new(), BoundInstructions::new()],
            last_shape: 0,
            ahead: Lookahead::NONE,
            next: None,
        };
        let asked = self.share_out_prefetches(machine);
        interpreter.look_ahead(machine, ends, places, asked.is_some());
        Arena::with(machine, self.demand, &mut |arena| {
            for (bound, ends) in
                interpreter.shapes.iter_mut().zip(subsets(ragged).map(|short| ends | short))
            {
                self.bind_kernels(
                    machine,
                    &nest.block_lens(&self.extents, ends),
                    asked.as_ref(),
                    arena,
                    bound,
                );
            }
            interpreter.use_buffers(arena.buffers());
            work(&mut interpreter);
        });
    }
}

/// One thread's means of running a schedule.
struct Interpreter<'a> {
    schedule: &'a Schedule,
    tier: DetectedTier,
    buffers: Ptr,
    addresses: Addresses,
    /// The loops over a row's whole blocks.
    places: Nest<OPERANDS>,
    /// How many whole blocks come before each short one, and the way from the last of them to it.
    end: Axis<OPERANDS>,
    /// For the whole blocks, and for the short ones. They share the buffers.
    shapes: [BoundInstructions; 2],
    last_shape: usize,
    ahead: Lookahead<OPERANDS>,
    /// The way to the block that kernels ask for, if any do.
    next: Option<Axis<OPERANDS>>,
}

impl Interpreter<'_> {
    #[inline(never)]
    fn look_ahead(&mut self, machine: Machine<'_>, ends: u64, places: &Nest<OPERANDS>, asks: bool) {
        let Schedule { layout, extents, serial, blocks, passes, .. } = self.schedule;
        let nest = &layout.nest;
        if let Some(axis) = (nest.ragged_axes(extents) & serial).checked_ilog2() {
            let (Axis { len, strides }, extent) =
                (nest.axes[axis as usize], extents[axis as usize]);
            self.end = Axis {
                len: len / extent,
                strides: strides.map(|stride| stride.wrapping_mul(extent as isize)),
            };
        }
        // A row that is passed again is in the cache by then, and the next one is not.
        self.next = asks
            .then(|| if *blocks > 1 && *passes == 1 { &self.places } else { places }.innermost());
        if machine.may_miss() {
            let block = nest
                .axes
                .iter()
                .zip(nest.block_lens(extents, ends))
                .map(|(&axis, len)| Axis { len, ..axis })
                .collect();
            let is_wanted = |operand| {
                operand != ROWS && !(machine.stream && self.schedule.only_writes(operand))
            };
            self.ahead =
                Lookahead::new(if *blocks > 1 { &self.places } else { places }, &block, is_wanted);
        }
    }

    fn use_buffers(&mut self, buffers: Ptr) {
        let Schedule { program, places, .. } = self.schedule;
        self.buffers = buffers;
        for ((instruction, place), address) in
            program.instructions.iter().zip(places).zip(&mut self.addresses[OPERANDS..])
        {
            *address = match (&instruction.opcode, place.home) {
                (Opcode::Constant(pattern), _) => Ptr::new(pattern),
                (_, Home::Nowhere | Home::Operand(_)) => Ptr::NULL,
                (_, Home::Shared(_) | Home::Own | Home::Cached | Home::Total) => {
                    buffers.element::<u8>(place.offset)
                }
            };
        }
    }

    /// # Safety
    /// The block must be valid at `ptrs`, the arena be alive, and the earlier phases have run.
    #[inline(always)]
    unsafe fn run_block(&mut self, shape: usize, ptrs: Ptrs, phases: Phases) {
        if self.schedule.phases & phases != 0 {
            // Passed on in memory, they would be read back in pairs, which must wait for their stores.
            self.addresses[..OPERANDS].copy_from_slice(&ptrs);
            // SAFETY: those are the caller's block.
            unsafe { self.run_present_block(shape, phases) }
        }
    }

    /// # Safety
    /// As [`Self::run_block`], for the block at the operands' addresses.
    #[inline(never)]
    unsafe fn run_present_block(&mut self, shape: usize, phases: Phases) {
        let ptrs: Ptrs = core::array::from_fn(|operand| self.addresses[operand]);
        if let Some(next) = &self.next {
            self.addresses[NEXT..][..OPERANDS].copy_from_slice(&next.step(ptrs, 1));
        }
        if core::mem::replace(&mut self.last_shape, shape) != shape {
            self.shapes[shape].iter_mut().for_each(|bound| bound.forget());
        }
        for bound in self.shapes[shape].iter_mut().filter(|bound| bound.phases & phases != 0) {
            // SAFETY: the block has this shape, and the instructions run in their order.
            unsafe { bound.run(&self.addresses) };
        }
    }

    /// Runs the program on one block of rows.
    ///
    /// # Safety
    /// The rows must be valid at `ptrs`, and the arena be alive.
    #[inline]
    unsafe fn run_rows(&mut self, ptrs: Ptrs) {
        let (schedule, totals) = (self.schedule, self.buffers);
        // SAFETY: each block is a part of the rows, and the buffers start with room for totals at each level.
        unsafe {
            if schedule.blocks == 1 && schedule.spread == 1 {
                self.ahead.prefetch(ptrs);
                if schedule.total_bytes > 0 {
                    schedule.clear(None, totals);
                }
                return self.run_block(0, ptrs, Phases::MAX);
            }
            self.run_block(0, ptrs, before_pass(0));
            for pass in (0..schedule.passes).filter(|&pass| schedule.has_pass(pass)) {
                self.fold(
                    ptrs,
                    pass,
                    0..schedule.blocks,
                    [totals, totals.element::<u8>(schedule.total_bytes)],
                );
                self.end_pass(ptrs, pass, totals);
            }
        }
    }

    /// Runs a pass on some of a row's blocks, and folds them into `totals`.
    ///
    /// # Safety
    /// As [`Self::run_rows`], after the earlier passes. `totals` must have room for one level of the tree, and `lower`
    /// for all below it.
    unsafe fn fold(
        &mut self,
        ptrs: Ptrs,
        pass: usize,
        blocks: Range<usize>,
        [totals, lower]: [Ptr; 2],
    ) {
        let schedule = self.schedule;
        // SAFETY: a child has a level less, and each block is one of the row's with the shape that is named.
        unsafe {
            schedule.clear(Some(pass), totals);
            if blocks.len() > schedule.chain && schedule.folds(Some(pass)).next().is_some() {
                for child in schedule.children(blocks) {
                    self.fold(
                        ptrs,
                        pass,
                        child,
                        [lower, lower.element::<u8>(schedule.total_bytes)],
                    );
                    schedule.combine(self.tier, pass, totals, lower);
                }
                return;
            }
            self.use_totals(pass, totals);
            let is_ragged = !self.shapes[1].is_empty();
            let period = if is_ragged { self.end.len + 1 } else { usize::MAX };
            let (mut whole, mut turn) =
                (blocks.start - blocks.start / period, blocks.start % period);
            for block in blocks {
                turn += 1;
                if turn == period {
                    turn = 0;
                    self.run_block(
                        1,
                        self.end.step(self.places.nth(ptrs, whole - 1), 1),
                        in_pass(pass),
                    );
                } else {
                    let ptrs = self.places.nth(ptrs, whole);
                    whole += 1;
                    self.ahead.prefetch(ptrs);
                    let first = if block == 0 { in_first_block(pass) } else { 0 };
                    self.run_block(0, ptrs, in_pass(pass) | first);
                }
            }
        }
    }

    fn use_totals(&mut self, pass: usize, totals: Ptr) {
        for (_, value, offset) in self.schedule.folds(Some(pass)) {
            self.addresses[OPERANDS + value] = totals.element::<u8>(offset);
        }
    }

    /// Finishes the totals of a pass, and computes what follows from them for each row.
    ///
    /// # Safety
    /// As [`Self::run_rows`], and `totals` must hold those of the pass.
    unsafe fn end_pass(&mut self, ptrs: Ptrs, pass: usize, totals: Ptr) {
        let schedule = self.schedule;
        for (kernel, _, offset) in schedule.folds(Some(pass)) {
            let (first, mut count) = (totals.element::<u8>(offset), schedule.spread);
            let rows = schedule.total_count / count;
            while count > 1 {
                let upper =
                    first.element::<u8>(count.div_ceil(2) * rows * kernel.combine.output.size());
                // SAFETY: the two halves are apart, and among the fold's totals.
                unsafe { kernel.combine.combine(self.tier, first, upper, count / 2 * rows) };
                count = count.div_ceil(2);
            }
        }
        self.use_totals(pass, totals);
        // SAFETY: the caller lends the rows, and the pass is over.
        unsafe { self.run_block(0, ptrs, before_pass(pass + 1)) };
    }
}
