//! Cast, Transpose, Concat and Split.

use alloc::string::String;

use super::elementwise::broadcast_domain;
use super::{loops, strided};
use crate::error::Result;
use crate::kernels::loops::{KernelCall, Machine, Nest, Prepared, Ranges};
use crate::kernels::movement::{Chunks, Flow, Join, kernel_name};
use crate::kernels::program::{Program, Value, copy_or_add, needs_program};
use crate::kernels::simd::Ptr;
use crate::ops::{Cast, Concat, Split, Transpose};
use crate::tensor::{DType, RawView};
use crate::work::{Builtin, Call, Domain, EachWork, Fusable, Ready, Site, Task, Values, Work};

impl Builtin for Cast {
    fn lower(&self, task: &Task<'_>, each: EachWork<'_>) -> Result<()> {
        copy(task, each, |axis| (axis, axis))
    }

    fn as_fusable(&self) -> Option<&dyn Fusable> {
        Some(self)
    }
}

impl Fusable for Cast {
    fn domain(&self, task: &Task<'_>) -> Option<Domain> {
        broadcast_domain(task)
    }

    fn emit(&self, _: &Site, _: &mut Program, inputs: &[Value]) -> Values {
        inputs.into()
    }
}

impl Builtin for Transpose {
    fn lower(&self, task: &Task<'_>, each: EachWork<'_>) -> Result<()> {
        let perm = self.resolve(task.inputs.get(0).rank())?;
        copy(
            task,
            each,
            |axis| if task.is_backward { (perm[axis], axis) } else { (axis, perm[axis]) },
        )
    }
}

impl Builtin for Concat {
    fn lower(&self, task: &Task<'_>, each: EachWork<'_>) -> Result<()> {
        let flow = if task.is_backward { Flow::IntoParts } else { Flow::IntoWhole };
        each(&Joining { axis: self.axis(task.inputs.get(0).rank())?, flow })
    }
}

impl Builtin for Split {
    fn lower(&self, task: &Task<'_>, each: EachWork<'_>) -> Result<()> {
        let flow = if task.is_backward { Flow::IntoWhole } else { Flow::IntoParts };
        each(&Joining { axis: self.axis(task.inputs.get(0).rank())?, flow })
    }
}

/// A copy in which output axis `axes(i).0` is input axis `axes(i).1`.
#[inline]
fn copy(task: &Task<'_>, each: EachWork<'_>, axes: impl Fn(usize) -> (usize, usize)) -> Result<()> {
    let (output, input) = (task.outputs.get(0), task.inputs.get(0));
    let mut copy = Copying { nest: Nest::new(), dtypes: [output.dtype(), input.dtype()] };
    for (to, from) in (0..output.rank()).map(axes) {
        copy.nest.push(output.shape()[to], [output.byte_stride(to), input.byte_stride(from)]);
    }
    copy.nest.follow(0);
    if output.dtype().shares_bits_with(input.dtype()) {
        copy.dtypes[1] = output.dtype();
        if task.is_small
            && !task.accumulates
            && let Some(call) =
                Chunks::in_one_call(task.machine, &mut copy.nest, output.dtype().size())
        {
            return each(&call);
        }
    }
    each(&copy)
}

/// The input to the output.
#[derive(Clone)]
struct Copying {
    nest: Nest<2>,
    /// The output's, and the input's.
    dtypes: [DType; 2],
}

#[inline]
fn addresses(call: &Call<'_>) -> [Ptr; 2] {
    [&call.outputs[0], &call.inputs[0]].map(|view| Ptr::new(view.ptr))
}

impl Work for Copying {
    unsafe fn run(&self, machine: Machine<'_>, call: &mut Call<'_>) -> Result<()> {
        // SAFETY: the nest names each element of the two views, and a call's output is apart from its input.
        unsafe {
            copy_or_add(machine, self.nest.clone(), self.dtypes, addresses(call), call.accumulate)
        };
        Ok(())
    }

    fn name(&self, machine: Machine<'_>) -> &'static str {
        if needs_program(self.dtypes) {
            "program"
        } else {
            kernel_name(machine, &self.nest, self.dtypes)
        }
    }

    fn details(&self, _: &Task<'_>) -> String {
        loops(self.nest.axes.iter().map(|axis| axis.len))
    }
}

impl Ready for KernelCall<2> {
    unsafe fn run_at(&self, tensors: &[Ptr], _: usize) {
        // SAFETY: the loops name each element of the two tensors, which are apart.
        unsafe { Prepared::run(self, [tensors[1], tensors[0]]) };
    }
}

/// A small copy of long rows or few elements, with its kernel chosen.
impl Work for KernelCall<2> {
    fn as_ready(&self) -> Option<&dyn Ready> {
        Some(self)
    }

    unsafe fn run(&self, _: Machine<'_>, call: &mut Call<'_>) -> Result<()> {
        // SAFETY: the loops name each element of the two views, and a call's output is apart from its input.
        unsafe { Prepared::run(self, addresses(call)) };
        Ok(())
    }

    fn name(&self, _: Machine<'_>) -> &'static str {
        "rows"
    }

    fn details(&self, _: &Task<'_>) -> String {
        loops(self.axes().iter().map(|axis| axis.len))
    }
}

/// Between one tensor and its parts along an axis.
#[derive(Clone)]
struct Joining {
    axis: usize,
    flow: Flow,
}

impl Joining {
    /// # Safety
    /// The parts must lie end to end along the axis of the whole. The side that is added to must be initialised, and
    /// apart from all else.
    #[inline(never)]
    unsafe fn accumulate(&self, machine: Machine<'_>, whole: &RawView, parts: &[RawView]) {
        let mut rest = strided(whole, &[]);
        for part in parts.iter().filter(|part| !part.spec.is_empty()) {
            let (own, shape) = (strided(part, &[]), part.spec.shape());
            let [to, from] =
                if self.flow == Flow::IntoWhole { [&rest, &own] } else { [&own, &rest] };
            let nest = to.loops_with(from, &shape.iter().map(|&len| 0..len).collect::<Ranges>());
            // SAFETY: the nest is the part, and as much of the whole from where the part starts.
            unsafe { copy_or_add(machine, nest, [to.dtype, from.dtype], [to.ptr, from.ptr], true) };
            rest.ptr = rest.ptr.step(shape[self.axis], rest.strides[self.axis]);
        }
    }
}

impl Work for Joining {
    unsafe fn run(&self, machine: Machine<'_>, call: &mut Call<'_>) -> Result<()> {
        let Self { axis, flow } = *self;
        let (whole, parts) = if flow == Flow::IntoWhole {
            (&call.outputs[0], call.inputs)
        } else {
            (&call.inputs[0], call.outputs)
        };
        let part = &|index| {
            parts.get(index).map(|part: &RawView| (strided(part, &[]), part.spec.shape()[axis]))
        };
        // SAFETY: the operator checked that the parts make up the whole, and a call's outputs are apart from all else.
        unsafe {
            match call.accumulate {
                true => self.accumulate(machine, whole, parts),
                false => {
                    Join { whole: strided(whole, &[]), shape: whole.spec.shape(), axis, part, flow }
                        .run(machine)
                }
            }
        }
        Ok(())
    }

    fn name(&self, _: Machine<'_>) -> &'static str {
        "join"
    }
}
