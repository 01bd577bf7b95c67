//! The operators in the table, as programs. One of a single instruction needs no blocks, and runs as a plain loop.

use alloc::string::String;

use smallvec::SmallVec;

use super::loops;
use super::program::{Builder, Fill, Operand, broadcast_stride, domain, schedule};
use crate::error::Result;
use crate::kernels::loops::{KernelCall, Machine, Nest, Prepared, SIDES};
use crate::kernels::program::formulas::{self, Gradient};
use crate::kernels::program::{Lookup, MapKernel, Program, Value, sides};
use crate::kernels::simd::Ptr;
use crate::ops;
use crate::tensor::{DType, Spec};
use crate::work::{Builtin, Call, Domain, EachWork, Fusable, Ready, Site, Task, Values, Work};

macro_rules! row {
    ($(#[$doc:meta])* $op:ident as $name:ident($($operand:ident: $role:ident),+ $(; $attribute:ident = $default:literal)*) $($rest:tt)+) => {
        impl Builtin for ops::$op {
            fn lower(&self, task: &Task<'_>, each: EachWork<'_>) -> Result<()> {
                let attributes = &[$(self.$attribute),*];
                match task.is_backward {
                    false => forward(task, formulas::$op::KERNEL, ops::Forward::signature(self).key_input(), attributes, each),
                    true => backward(task, formulas::$op::GRADIENTS, attributes, each),
                }
            }

            fn as_fusable(&self) -> Option<&dyn Fusable> {
                Some(self)
            }
        }

        impl Fusable for ops::$op {
            fn domain(&self, task: &Task<'_>) -> Option<Domain> {
                broadcast_domain(task)
            }

            fn emit(&self, site: &Site, program: &mut Program, inputs: &[Value]) -> Values {
                let attributes = &[$(self.$attribute),*];
                match site.is_backward {
                    false => emit_forward(site, formulas::$op::KERNEL, ops::Forward::signature(self).key_input(), attributes, program, inputs),
                    true => emit_backward(site, formulas::$op::GRADIENTS, attributes, program, inputs),
                }
            }
        }
    };
}

for_each_elementwise!(row);

/// An input of a formula.
#[derive(Clone, Copy)]
enum Argument {
    Input(usize),
    Constant(f64),
}

/// A kernel, applied to some of a task's inputs and attributes. With no kernel, it is its one argument.
#[derive(Clone, Copy)]
struct Application<'a> {
    kernel: Option<&'static MapKernel>,
    /// Places in the list of the inputs, the attributes and zero.
    arguments: &'a [usize],
    attributes: &'a [f64],
    output: usize,
}

impl<'a> Application<'a> {
    #[inline]
    fn forward(lookup: Lookup, pair: (DType, DType), attributes: &'a [f64]) -> Self {
        let kernel = find(lookup, pair);
        let arguments = &[0, 1, 2, 3][..kernel.inputs.len()];
        Self { kernel: Some(kernel), arguments, attributes, output: 0 }
    }

    /// A term that `is_added` to others is not rounded to a half float first.
    fn gradient(
        gradient: &Gradient,
        output: usize,
        (dtype, is_added): (DType, bool),
        attributes: &'a [f64],
    ) -> Self {
        let dtype = if is_added { dtype.working() } else { dtype };
        let kernel = gradient.kernel.map(|lookup| find(lookup, (dtype, dtype)));
        Self { kernel, arguments: gradient.arguments, attributes, output }
    }

    #[inline]
    fn arguments(&self, inputs: usize) -> impl Iterator<Item = Argument> {
        self.arguments.iter().map(move |&place| match place.checked_sub(inputs) {
            None => Argument::Input(place),
            Some(attribute) => {
                Argument::Constant(self.attributes.get(attribute).copied().unwrap_or(0.0))
            }
        })
    }

    fn value(&self, program: &mut Program, inputs: &[Value]) -> Value {
        let mut values = Values::new();
        for (index, argument) in self.arguments(inputs.len()).enumerate() {
            values.push(match (argument, self.kernel) {
                (Argument::Input(input), _) => inputs[input],
                (Argument::Constant(value), kernel) => program
                    .constant(kernel.map_or(DType::F64, |kernel| kernel.inputs[index]), value),
            });
        }
        self.kernel.map_or(values[0], |kernel| program.map(kernel, &values))
    }

    /// Hands on the kernel's own loops, if they suit the tensors as they lie. The output has the whole shape.
    #[inline(always)]
    fn lower_directly(&self, task: &Task<'_>, each: EachWork<'_>) -> Option<Result<()>> {
        let (output, kernel) = (task.outputs.get(self.output), self.kernel?);
        let mut operands = Operands { output: self.output, inputs: [None; 4], constants: [0; 4] };
        let mut specs = [None::<&Spec>; 4];
        for (index, (argument, &dtype)) in
            self.arguments(task.inputs.len()).zip(kernel.inputs).enumerate()
        {
            match argument {
                Argument::Constant(value) => operands.constants[index] = dtype.pattern_of(value),
                Argument::Input(input) if task.inputs.get(input).dtype() == dtype => {
                    (operands.inputs[index], specs[index]) =
                        (Some(input as u8), Some(task.inputs.get(input)));
                }
                Argument::Input(_) => return None,
            }
        }
        let mut map = Map { kernel, nest: Nest::new(), operands };
        for (axis, &len) in output.shape().iter().enumerate() {
            let [a, b, c, d] = specs
                .map(|spec| spec.map_or(0, |spec| broadcast_stride(spec, output.rank(), axis)));
            map.nest.push(len, [output.byte_stride(axis), a, b, c, d, 0, 0]);
        }
        map.nest.follow(0);
        (kernel.output == output.dtype() && kernel.is_direct(&map.nest)).then(|| {
            match task.is_small && KernelCall::covers(&map.nest) {
                true => {
                    each(&ReadyMap { call: kernel.call(task.machine, &mut map.nest), operands })
                }
                false => each(&map),
            }
        })
    }
}

fn find(lookup: Lookup, pair: (DType, DType)) -> &'static MapKernel {
    lookup(pair).expect("a kernel is built for each listed variant")
}

fn read_inputs(task: &Task<'_>, rank: usize, builder: &mut Builder<'_>) -> Values {
    let mut values = Values::new();
    for input in 0..task.inputs.len() {
        values.push(builder.read(&Operand::input(task, input, rank)));
    }
    values
}

/// The loops of a call whose tensors broadcast, unless gradients are summed over different axes.
pub(super) fn broadcast_domain(task: &Task<'_>) -> Option<Domain> {
    let shape = if task.is_backward { task.inputs } else { task.outputs }.get(0).shape();
    let outputs = (0..task.outputs.len()).map(|output| Operand::output(task, output, shape.len()));
    let (mut site, mut folded) = (Site::new(task), 0);
    for (output, summed) in outputs.clone().map(|output| output.still_axes(shape)).enumerate() {
        if summed != 0 {
            (folded == 0 || folded == summed).then_some(())?;
            (folded, site.per_row) = (summed, site.per_row | 1 << output);
        }
    }
    let inputs = (0..task.inputs.len()).map(|input| Operand::input(task, input, shape.len()));
    Some(domain((shape, folded), &mut inputs.chain(outputs), site))
}

#[inline(never)]
fn emit_forward(
    site: &Site,
    lookup: Lookup,
    key: usize,
    attributes: &[f64],
    program: &mut Program,
    inputs: &[Value],
) -> Values {
    let formula = Application::forward(lookup, (inputs[key].dtype, site.result), attributes);
    Values::from_slice(&[formula.value(program, inputs)])
}

#[inline(never)]
fn emit_backward(
    site: &Site,
    gradients: &[Gradient],
    attributes: &[f64],
    program: &mut Program,
    inputs: &[Value],
) -> Values {
    let mut values = Values::new();
    for gradient in gradients.iter().filter(|gradient| site.wanted.has(gradient.operand)) {
        let (output, dtype) = (values.len(), inputs[0].dtype);
        let is_summed = site.per_row >> output & 1 == 1;
        let formula = Application::gradient(gradient, output, (dtype, is_summed), attributes);
        let terms = formula.value(program, inputs);
        values.push(if is_summed { program.sum(terms) } else { terms });
    }
    values
}

#[inline(never)]
fn forward(
    task: &Task<'_>,
    lookup: Lookup,
    key: usize,
    attributes: &[f64],
    each: EachWork<'_>,
) -> Result<()> {
    let output = task.outputs.get(0);
    let pair = (task.inputs.get(key).dtype(), output.dtype());
    let formula = Application::forward(lookup, pair, attributes);
    formula.lower_directly(task, each).unwrap_or_else(|| {
        let result = Operand::output(task, 0, output.rank());
        let write = |builder: &mut Builder<'_>| {
            let inputs = read_inputs(task, output.rank(), builder);
            let value = formula.value(builder, &inputs);
            builder.write(&result, value);
        };
        schedule(task, (output.shape(), 0), &result, &write, each)
    })
}

/// Gradients that are summed over the same axes share a program, and those that are not summed join the first, so
/// that the inputs are read as seldom as can be.
fn backward(
    task: &Task<'_>,
    gradients: &[Gradient],
    attributes: &[f64],
    each: EachWork<'_>,
) -> Result<()> {
    let grad = task.inputs.get(0);
    let mut pending = SmallVec::<[(u64, Application<'_>); 4]>::new();
    for (output, gradient) in
        gradients.iter().filter(|gradient| task.wanted.has(gradient.operand)).enumerate()
    {
        if grad.is_empty() {
            each(&Fill::zeros(output))?;
            continue;
        }
        let folded = Operand::output(task, output, grad.rank()).still_axes(grad.shape());
        let terms = (grad.dtype(), folded != 0 || task.accumulates);
        pending.push((folded, Application::gradient(gradient, output, terms, attributes)));
    }
    while let Some(folded) = pending.iter().map(|(folded, _)| *folded).max() {
        let is_alone = task.is_small || pending.len() == 1;
        if let Some(plain) =
            pending.iter().position(|(folded, _)| *folded == 0 && is_alone && !task.accumulates)
            && let Some(outcome) = pending[plain].1.lower_directly(task, each)
        {
            outcome?;
            pending.remove(plain);
            continue;
        }
        let is_member = |axes: u64| axes == folded || axes == 0;
        let write = |builder: &mut Builder<'_>| {
            let inputs = read_inputs(task, grad.rank(), builder);
            for (axes, gradient) in pending.iter().filter(|(axes, _)| is_member(*axes)) {
                let terms = gradient.value(builder, &inputs);
                let value = if *axes == 0 { terms } else { builder.sum(terms) };
                builder.write(&Operand::output(task, gradient.output, grad.rank()), value);
            }
        };
        schedule(
            task,
            (grad.shape(), folded),
            &Operand::input(task, 0, grad.rank()),
            &write,
            each,
        )?;
        pending.retain(|(axes, _)| !is_member(*axes));
    }
    Ok(())
}

/// Where a map's kernel finds its output and its inputs.
#[derive(Clone, Copy)]
struct Operands {
    output: usize,
    /// The call's input, or else the constant.
    inputs: [Option<u8>; 4],
    constants: [u64; 4],
}

impl Operands {
    #[inline(always)]
    fn addresses(&self, call: &Call<'_>) -> [Ptr; SIDES] {
        self.sides(Ptr::new(call.outputs[self.output].ptr), |input| {
            Ptr::new(call.operand(input).ptr)
        })
    }

    #[inline(always)]
    fn sides(&self, output: Ptr, address: impl Fn(usize) -> Ptr) -> [Ptr; SIDES] {
        let input = |index: usize| {
            self.inputs[index]
                .map_or(Ptr::new(&self.constants[index]), |input| address(input.into()))
        };
        sides([output, input(0), input(1), input(2), input(3)])
    }
}

#[derive(Clone)]
struct Map {
    kernel: &'static MapKernel,
    nest: Nest<SIDES>,
    operands: Operands,
}

impl Work for Map {
    unsafe fn run(&self, machine: Machine<'_>, call: &mut Call<'_>) -> Result<()> {
        let ptrs = self.operands.addresses(call);
        // SAFETY: each task has a slice of the views' own loops, and an input is apart from the output or is it.
        machine.share_nest(&self.nest, &|alone, nest| unsafe {
            self.kernel.calls(alone, nest.clone()).run(ptrs)
        });
        Ok(())
    }

    fn may_overwrite(&self, _: usize, _: usize) -> bool {
        true
    }

    fn name(&self, _: Machine<'_>) -> &'static str {
        "map"
    }

    fn details(&self, _: &Task<'_>) -> String {
        loops(self.nest.axes.iter().map(|axis| axis.len))
    }
}

/// A small map, with its vector loop chosen.
#[derive(Clone)]
struct ReadyMap {
    call: KernelCall<SIDES>,
    operands: Operands,
}

impl Ready for ReadyMap {
    unsafe fn run_at(&self, tensors: &[Ptr], inputs: usize) {
        let sides =
            self.operands.sides(tensors[inputs + self.operands.output], |input| tensors[input]);
        // SAFETY: the loops are those tensors' own, and an input is apart from the output or is it.
        unsafe { self.call.run(sides) };
    }
}

impl Work for ReadyMap {
    fn as_ready(&self) -> Option<&dyn Ready> {
        Some(self)
    }

    unsafe fn run(&self, _: Machine<'_>, call: &mut Call<'_>) -> Result<()> {
        // SAFETY: the loops are the views' own, and an input is apart from the output or is it.
        unsafe { self.call.run(self.operands.addresses(call)) };
        Ok(())
    }

    fn may_overwrite(&self, _: usize, _: usize) -> bool {
        true
    }

    fn name(&self, _: Machine<'_>) -> &'static str {
        "map"
    }

    fn details(&self, _: &Task<'_>) -> String {
        loops(self.call.axes().iter().map(|axis| axis.len))
    }
}
