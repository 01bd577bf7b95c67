//! Copies that the movement engine cannot do alone: those that add, and conversions of several steps.

use super::{MapKernel, OPERANDS, Schedule, entries, sides};
use crate::kernels::DType;
use crate::kernels::loops::{Machine, Nest, Prepared};
use crate::kernels::movement::{converts, copy};
use crate::kernels::simd::Ptr;

/// The kernel that adds two floats of one dtype.
pub fn add(dtype: DType) -> &'static MapKernel {
    entries::add_kernel((dtype, dtype)).expect("each float has an addition")
}

/// Whether converting to the first dtype from the second takes several kernels.
pub fn needs_program([to, from]: [DType; 2]) -> bool {
    to != from && !converts(from, to)
}

/// Copies operand 1 to operand 0, or adds it. Where operand 0 stands still, it gets the sum.
///
/// # Safety
/// The nest must be valid at `ptrs`, with its two sides apart, and operand 0 initialised if it is added to. If the
/// machine streams, a fence must follow.
pub unsafe fn copy_or_add(
    machine: Machine<'_>,
    mut nest: Nest<2>,
    dtypes: [DType; 2],
    ptrs: [Ptr; 2],
    adds: bool,
) {
    let sums = nest.axes.iter().any(|axis| axis.strides[0] == 0);
    if !sums && !adds && !needs_program(dtypes) {
        // SAFETY: the contracts are the same.
        return unsafe { copy(machine, nest, dtypes, ptrs) };
    }
    let machine = Machine { stream: machine.stream && !sums && !adds, ..machine };
    nest.follow(usize::from(sums));
    // SAFETY: both ways keep to the nest, and read no element of operand 0 after they have written it.
    unsafe {
        if sums || dtypes[0] != dtypes[1] || !add_directly(machine, &nest, dtypes[0], ptrs) {
            run_program(machine, &nest, dtypes, ptrs, [sums, adds]);
        }
    }
}

/// Returns whether one kernel suits the nest, and has run.
///
/// # Safety
/// As [`copy_or_add`], with nothing to sum.
#[inline(never)]
unsafe fn add_directly(
    machine: Machine<'_>,
    nest: &Nest<2>,
    dtype: DType,
    [to, from]: [Ptr; 2],
) -> bool {
    let (kernel, mut nest) = (add(dtype), nest.select([0, 0, 1, 0, 0, 0, 0]));
    nest.axes.iter_mut().for_each(|axis| axis.strides[3..].fill(0));
    // Gathering a column and scattering it again costs more than adding it where it lies.
    let is_direct = kernel.is_direct(&nest) || nest.innermost().strides[0] != dtype.size() as isize;
    if is_direct {
        // SAFETY: each task has a slice of the caller's nest, and the first input is the output itself.
        machine.share_nest(&nest, &|alone, nest| unsafe {
            kernel.calls(alone, nest.clone()).run(sides([to, to, from]))
        });
    }
    is_direct
}

/// # Safety
/// As [`copy_or_add`].
#[inline(never)]
unsafe fn run_program(
    machine: Machine<'_>,
    nest: &Nest<2>,
    dtypes: [DType; 2],
    ptrs: [Ptr; 2],
    [sums, adds]: [bool; 2],
) {
    let mut schedule = Schedule::new();
    nest.axes.iter().for_each(|axis| schedule.push_axis(axis.len, axis.strides[0] == 0));
    (0..2).for_each(|operand| schedule.bind(operand, |axis| nest.axes[axis].strides[operand]));
    let program = &mut schedule.program;
    let mut value = program.load(1, dtypes[1]);
    if sums {
        value = program.convert_terms(
            value,
            if dtypes[0] == DType::F64 { DType::F64 } else { dtypes[1].working() },
        );
        value = program.sum(value);
    }
    if adds {
        program.accumulate(0, dtypes[0], value)
    } else {
        program.store(0, dtypes[0], value)
    }
    schedule.finish(sums.into(), false);
    let mut all = [Ptr::NULL; OPERANDS];
    all[..2].copy_from_slice(&nest.start(ptrs));
    // SAFETY: the operands are the caller's, with its strides.
    unsafe { schedule.run(machine, all) }
}
