//! A stage of one link, which its own kernel runs on whole tensors.

use alloc::vec::Vec;
use core::{any::Any, fmt, ops::Range, slice};

use super::kernel::Operands;
use super::link::{Gathered, Link, MAX_GATHERED};
use crate::backend::{Call, executor::Executor};
use crate::error::Result;
use crate::ops::Concat;
use crate::plan::{Context, Plan};
use crate::tensor::{RawView, Region, Spec};

pub(super) struct Whole {
    link: Link,
    /// If there are any, they run in place of the link.
    parts: Vec<Part>,
}

/// Some inputs of a Concat that has too many to gather, and the box of the output that they fill.
struct Part {
    plan: Plan,
    /// Which of the chain's inputs they are. `None` for the chained value.
    side_inputs: Option<Range<usize>>,
    region: Region,
}

impl Whole {
    pub(super) fn new(link: &Link, context: &Context) -> Result<Self> {
        let parts = match (&*link.op as &dyn Any).downcast_ref() {
            Some(concat) if link.inputs().len() > MAX_GATHERED && link.is_builtin() => {
                parts(link, concat, &Context::builder().tier(context.tier()?).build())?
            }
            _ => Vec::new(),
        };
        Ok(Self { link: link.clone(), parts })
    }

    pub(super) fn scratch_bytes(&self) -> usize {
        self.link.scratch_bytes()
    }

    /// # Safety
    /// See [`Operands`].
    #[inline]
    pub(super) unsafe fn run(&self, operands: Operands<'_>) -> Result<()> {
        let Operands { inputs, value, output, scratch, executor } = operands;
        let Link { plan, position, side_inputs, .. } = &self.link;
        // SAFETY: the caller's contract, and every list below is in the order that was planned.
        let mut run = |plan: &Plan, inputs: &[RawView], output: &RawView| unsafe {
            run_kernel(plan, inputs, output, scratch, executor)
        };
        match (&inputs[side_inputs.clone()], *position) {
            ([], _) => run(plan, slice::from_ref(value), output),
            ([side], 0) => run(plan, &[value.clone(), side.clone()], output),
            ([side], _) => run(plan, &[side.clone(), value.clone()], output),
            (sides, position) if self.parts.is_empty() => {
                let (before, after) = sides.split_at(position);
                let mut gathered = Gathered::new();
                gathered.extend(before.iter().chain([value]).chain(after).cloned());
                run(plan, &gathered, output)
            }
            _ => self.parts.iter().try_for_each(|Part { plan, side_inputs, region }| {
                let own =
                    side_inputs.clone().map_or(slice::from_ref(value), |range| &inputs[range]);
                run(plan, own, &output.region(region)?)
            }),
        }
    }
}

/// The side inputs before the chained value, that value, and those after it. A run has each of the
/// three lists ready.
fn parts(link: &Link, concat: &Concat, builtin: &Context) -> Result<Vec<Part>> {
    let (output, Range { start, end }) = (link.output(), link.side_inputs.clone());
    let (axis, middle) = (concat.axis(output.rank())?, start + link.position);
    let (mut specs, mut region) = (link.plan.inputs(), Region::whole(output.shape()));
    let (mut parts, mut first) = (Vec::new(), 0);
    for side_inputs in [Some(start..middle), None, Some(middle..end)] {
        let own;
        (own, specs) = specs.split_at(side_inputs.as_ref().map_or(1, Range::len));
        if !own.is_empty() {
            let len: usize = own.iter().map(|spec| spec.shape()[axis]).sum();
            region.set_range(axis, first..first + len);
            first += len;
            let filled = Spec::strided(output.dtype(), region.size(), output.strides())?;
            let plan = builtin.plan(concat, own, &[filled])?;
            parts.push(Part { plan, side_inputs, region: region.clone() });
        }
    }
    Ok(parts)
}

/// Runs a plan without checking its views again.
///
/// # Safety
/// The views must have the plan's specs, the inputs be readable, and the output be writable and
/// apart from all else. The scratch memory must be as large as the plan asks for.
#[inline]
unsafe fn run_kernel(
    plan: &Plan,
    inputs: &[RawView],
    output: &RawView,
    scratch: &mut [u8],
    executor: Option<&dyn Executor>,
) -> Result<()> {
    let mut call = Call {
        inputs,
        outputs: slice::from_ref(output),
        accumulate: false,
        in_place: None,
        scratch,
        executor,
        covered: false,
    };
    plan.0.kernel.run(&mut call)?;
    call.initialise_outputs();
    Ok(())
}

impl fmt::Display for Whole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} whole", self.link.op.id())?;
        if !self.link.is_builtin() {
            write!(f, " on {}", self.link.plan.backend())?;
        }
        Ok(())
    }
}
