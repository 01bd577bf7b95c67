//! A validated call with its kernel chosen.

use alloc::{boxed::Box, sync::Arc, vec::Vec};
use core::fmt;

use super::RunOptions;
use crate::backend::Kernel;
use crate::error::{Result, ensure, error};
use crate::kernels::simd::Tier;
use crate::ops::{Definition, OperatorId, Pass};
use crate::tensor::{Output, RawView, Spec, Specs, View};
use crate::work::Executor;

/// An operator, or a [`Graph`](crate::Graph), validated for fixed specs and bound to a kernel.
///
/// A plan is immutable and cheap to clone, and many threads may run it at once. Printing it tells
/// the backend, kernel, dtype pair, tier, coalesced shape and tasks.
#[derive(Clone)]
pub struct Plan(pub(crate) Arc<PlanParts>);

pub(crate) struct PlanParts {
    pub(crate) id: OperatorId,
    pub(crate) subject: Subject,
    pub(crate) inputs: Vec<Spec>,
    pub(crate) outputs: Vec<Spec>,
    pub(crate) backend: Arc<str>,
    pub(crate) scratch_bytes: usize,
    pub(crate) kernel: Box<dyn Kernel>,
    pub(crate) executor: Option<Arc<dyn Executor>>,
}

pub(crate) enum Subject {
    Operator(Arc<dyn Definition>),
    /// Whether an input may be overwritten by an output that has its spec.
    Graph(Box<dyn Fn(usize, usize) -> bool + Send + Sync>),
}

impl Plan {
    /// Computes the outputs. With the built-in backend this allocates nothing.
    ///
    /// # Errors
    /// If the views do not have the planned specs, if the plan needs scratch memory, if an
    /// index is out of range, or if a plug-in kernel fails.
    #[inline]
    pub fn run(&self, inputs: &[View<'_>], outputs: &mut [Output<'_>]) -> Result<()> {
        self.run_with(inputs, outputs, RunOptions::new())
    }

    /// As [`Self::run`], with options.
    ///
    /// # Errors
    /// As [`Self::run`]; also if an option does not apply to this plan or to these outputs.
    #[inline]
    pub fn run_with(
        &self,
        inputs: &[View<'_>],
        outputs: &mut [Output<'_>],
        options: RunOptions<'_>,
    ) -> Result<()> {
        // SAFETY: the views are borrowed, the outputs exclusively.
        unsafe { self.run_raw(View::raw_slice(inputs), Output::raw_slice(outputs), options) }
    }

    /// # Safety
    /// The inputs must be readable, and the outputs writable and not otherwise in use.
    pub(crate) unsafe fn run_raw(
        &self,
        inputs: &[RawView],
        outputs: &[RawView],
        options: RunOptions<'_>,
    ) -> Result<()> {
        let parts = &*self.0;
        let is_backward = parts.id.pass == Pass::Backward;
        let call = self.check(inputs, outputs, &options).and_then(|()| {
            // SAFETY: the caller's contract.
            unsafe { options.into_call(is_backward, inputs, outputs, parts.executor.as_deref()) }
        });
        let mut call = call.map_err(|error| error.within(parts.id))?;
        parts.kernel.run(&mut call)?;
        // A safe kernel may ignore its outputs, and the caller relies on their being initialised.
        call.initialise_outputs();
        Ok(())
    }

    #[inline]
    fn check(
        &self,
        inputs: &[RawView],
        outputs: &[RawView],
        options: &RunOptions<'_>,
    ) -> Result<()> {
        match (options.in_place, options.in_place_pairs) {
            (None, []) => check_views(inputs, self.inputs().iter().enumerate(), "input")?,
            (None, pairs) => self.check_in_place(inputs, pairs)?,
            (Some(input), _) => self.check_in_place(inputs, &[(input, 0)])?,
        }
        check_views(outputs, self.outputs().iter().enumerate(), "output")?;
        let (found, needed) = (options.scratch.len(), self.0.scratch_bytes);
        ensure!(found >= needed, Memory, "found {found} bytes of scratch, expected {needed}");
        Ok(())
    }

    fn check_in_place(&self, inputs: &[RawView], pairs: &[(usize, usize)]) -> Result<()> {
        for &(input, output) in pairs {
            let allowed = self.may_overwrite(input, output);
            ensure!(
                allowed,
                Argument,
                "output {output} cannot be written in place over input {input}"
            );
        }
        let in_order = pairs.is_sorted_by(|before, after| before.0 < after.0);
        ensure!(
            in_order,
            Argument,
            "the inputs that are in place must be named once each, in order"
        );
        let mut held = pairs.iter().map(|pair| pair.0).peekable();
        let mut listed = (0..self.inputs().len()).filter(|input| held.next_if_eq(input).is_none());
        let listed = (pairs.len()..self.inputs().len()).map(|_| listed.next().unwrap_or(0));
        check_views(inputs, listed.map(|input| (input, &self.inputs()[input])), "input")
    }

    /// The spec that each input must have.
    pub fn inputs(&self) -> &[Spec] {
        &self.0.inputs
    }

    /// The spec that each output must have.
    pub fn outputs(&self) -> &[Spec] {
        &self.0.outputs
    }

    /// The name of the backend that the kernel came from.
    pub fn backend(&self) -> &str {
        &self.0.backend
    }

    /// The kernel's name. It is for people, and may change between versions.
    pub fn kernel(&self) -> &str {
        self.0.kernel.name()
    }

    /// The widest instruction set that the kernel uses, if it tells.
    pub fn tier(&self) -> Option<Tier> {
        self.0.kernel.tier()
    }

    /// How much memory a run must [lend](RunOptions::scratch).
    ///
    /// In the built-in backend, many graphs and [`Resize`](crate::Resize) need some. So do the gradients of
    /// [`Gather`](crate::Gather) and of a norm's weight, a channels-last group norm, and a tile that cuts the rows of a softmax or a norm.
    pub fn scratch_bytes(&self) -> usize {
        self.0.scratch_bytes
    }

    /// How much scratch memory a run can put to use: at least [`Self::scratch_bytes`]. Lending more
    /// than that changes no result.
    ///
    /// In the built-in backend it makes pooling with long windows faster.
    pub fn useful_scratch_bytes(&self) -> usize {
        self.0.kernel.useful_scratch_bytes().max(self.0.scratch_bytes)
    }

    /// The inputs that the first output may alias, through [`RunOptions::in_place`].
    pub fn in_place_inputs(&self) -> impl Iterator<Item = usize> {
        (0..self.inputs().len()).filter(|&input| self.may_overwrite(input, 0))
    }

    /// Whether an output may be written over an input, through [`RunOptions::in_place_pairs`]. Any such pairs may be
    /// used together.
    pub fn may_overwrite(&self, input: usize, output: usize) -> bool {
        let PlanParts { subject, inputs, outputs, kernel, .. } = &*self.0;
        inputs.get(input).is_some_and(|input| outputs.get(output) == Some(input))
            && match subject {
                Subject::Operator(op) => op.has_in_place_form() && kernel.runs_in_place(),
                Subject::Graph(may_overwrite) => may_overwrite(input, output),
            }
    }

    /// `None` for a graph.
    pub(super) fn operator(&self) -> Option<&dyn Definition> {
        if let Subject::Operator(op) = &self.0.subject { Some(&**op) } else { None }
    }
}

/// `planned` has each view's number and spec.
#[inline(always)]
fn check_views<'a>(
    views: &[RawView],
    planned: impl ExactSizeIterator<Item = (usize, &'a Spec)>,
    role: &str,
) -> Result<()> {
    let (found, expected) = (views.len(), planned.len());
    ensure!(found == expected, Argument, "found {found} {role}s, expected {expected}");
    for (view, (index, planned)) in views.iter().zip(planned) {
        if view.spec != *planned {
            return Err(mismatch(&view.spec, planned).within(format_args!("{role} {index}")));
        }
    }
    Ok(())
}

#[cold]
fn mismatch(found: &Spec, planned: &Spec) -> crate::Error {
    if found.dtype() != planned.dtype() {
        error!(DType, "the dtype is {}, but {} was planned", found.dtype(), planned.dtype())
    } else if found.shape() != planned.shape() {
        error!(Shape, "the shape is {:?}, but {:?} was planned", found.shape(), planned.shape())
    } else {
        error!(
            Layout,
            "the strides are {:?}, but {:?} were planned",
            found.strides(),
            planned.strides()
        )
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (inputs, outputs) = (Specs::Planned(self.inputs()), Specs::Planned(self.outputs()));
        let [input, output] = self
            .operator()
            .map_or([inputs.get(0), outputs.get(0)], |op| op.key(inputs, outputs))
            .map(Spec::dtype);
        let (id, backend, kernel) = (self.0.id, self.backend(), self.kernel());
        write!(f, "{id}: backend {backend}, kernel {kernel}, {input} -> {output}")?;
        if let Some(tier) = self.tier() {
            write!(f, ", tier {tier}")?;
        }
        match self.0.kernel.details().as_str() {
            "" => Ok(()),
            details => write!(f, ", {details}"),
        }
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Plan({self}; {:?} -> {:?})", self.inputs(), self.outputs())
    }
}
