//! A stage of one link, which its own kernel runs on whole tensors.

use alloc::vec::Vec;
use core::{any::Any, fmt, mem::MaybeUninit, ops::Range, ptr, slice};

use super::kernel::{Operands, view};
use super::link::{Link, MAX_GATHERED};
use crate::error::Result;
use crate::memory::try_collect;
use crate::ops::Concat;
use crate::plan::{Context, Plan};
use crate::tensor::{RawView, Region, Spec};
use crate::work::{Call, Executor};

/// The views of any link but a Concat. Its kernel may need the stack that room for more would take.
const FEW_VIEWS: usize = 3;

pub(super) struct Whole {
    link: Link,
    /// The link's inputs and then its output, with no addresses yet.
    views: Vec<RawView>,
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
        let specs = link.inputs().iter().chain([link.output()]);
        let views = try_collect(specs.map(|spec| Ok(view(ptr::null_mut(), spec))))?;
        Ok(Self { link: link.clone(), views, parts })
    }

    pub(super) fn scratch_bytes(&self) -> usize {
        self.link.scratch_bytes()
    }

    /// # Safety
    /// See [`Operands`].
    #[inline]
    pub(super) unsafe fn run(&self, operands: Operands<'_>) -> Result<()> {
        // SAFETY: the caller's contract, and the views fit.
        unsafe {
            match self.views.len() {
                ..=FEW_VIEWS => self.run_gathered::<FEW_VIEWS>(operands),
                len if len <= MAX_GATHERED + 1 => {
                    self.run_gathered::<{ MAX_GATHERED + 1 }>(operands)
                }
                _ => self.run_wide(operands),
            }
        }
    }

    /// # Safety
    /// See [`Operands`]. There must be at most `ROOM` views.
    #[inline(never)]
    unsafe fn run_gathered<const ROOM: usize>(&self, operands: Operands<'_>) -> Result<()> {
        // Cloning the views would take as long as a small step does.
        let mut room = [const { MaybeUninit::<RawView>::uninit() }; ROOM];
        let (copies, len) = (room.as_mut_ptr().cast::<RawView>(), self.views.len());
        // SAFETY: the copies fit their room, and their specs are neither changed nor dropped, so they may
        // share any heap memory with the originals.
        unsafe {
            copies.copy_from_nonoverlapping(self.views.as_ptr(), len);
            self.run_through(slice::from_raw_parts_mut(copies, len), operands)
        }
    }

    /// Points a copy of [`Self::views`] at the operands, and runs the link.
    ///
    /// # Safety
    /// See [`Operands`].
    #[inline]
    unsafe fn run_through(&self, views: &mut [RawView], operands: Operands<'_>) -> Result<()> {
        let Link { plan, position, side_inputs, .. } = &self.link;
        let (inputs, output) = views.split_at_mut(side_inputs.len() + 1);
        inputs[*position].ptr = operands.value;
        for (index, side) in operands.inputs[side_inputs.clone()].iter().enumerate() {
            inputs[index + usize::from(index >= *position)].ptr = side.ptr;
        }
        (output[0].ptr, output[0].initialised) = (operands.output, operands.output_is_initialised);
        // SAFETY: the caller's contract, and the views are in the order that was planned.
        unsafe { run_kernel(plan, inputs, &output[0], operands.scratch, operands.executor) }
    }

    /// Runs a link whose views do not fit the stack.
    ///
    /// # Safety
    /// See [`Operands`].
    #[inline(never)]
    unsafe fn run_wide(&self, operands: Operands<'_>) -> Result<()> {
        if self.parts.is_empty() {
            let mut views = try_collect(self.views.iter().cloned().map(Ok))?;
            // SAFETY: the caller's contract.
            return unsafe { self.run_through(&mut views, operands) };
        }
        let value = [view(operands.value, self.link.value())];
        // The built-in backend only writes it.
        let output = RawView { initialised: false, ..view(operands.output, self.link.output()) };
        self.parts.iter().try_for_each(|Part { plan, side_inputs, region }| {
            let inputs = side_inputs.clone().map_or(&value[..], |range| &operands.inputs[range]);
            // SAFETY: the caller's contract, and the part was planned for these inputs and this box.
            unsafe { run_kernel(plan, inputs, &output.region(region)?, &mut [], operands.executor) }
        })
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
        allocates_scratch: false,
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
