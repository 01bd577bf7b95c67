//! A step, validated and planned for its whole tensors.

use alloc::sync::Arc;
use core::ops::Range;

use smallvec::SmallVec;

use super::Step;
use super::kernel::whole_lines;
use crate::cpu;
use crate::error::{Result, ensure};
use crate::ops::Definition;
use crate::plan::{Context, Plan};
use crate::tensor::{Dims, RawView, Region, Spec, Specs};

/// The most inputs whose views a run gathers on the stack.
pub(super) const MAX_GATHERED: usize = 32;

pub(super) type Gathered = SmallVec<[RawView; MAX_GATHERED]>;

#[derive(Clone)]
pub(super) struct Link {
    pub(super) op: Arc<dyn Definition>,
    pub(super) plan: Plan,
    /// Where the chained value stands among the operator's inputs.
    pub(super) position: usize,
    /// Where the other inputs stand among the chain's.
    pub(super) side_inputs: Range<usize>,
    /// The box of the output that is the chained value unchanged, if there is one.
    pub(super) copied_box: Option<Region>,
}

impl Link {
    /// `chain_output` is given for the last step.
    pub(super) fn new(
        context: &Context,
        step: &Step,
        value: &Spec,
        first_side_input: usize,
        chain_output: Option<&Spec>,
    ) -> Result<Self> {
        let inputs = step.inputs(value.clone())?;
        let (contiguous, side_count) = (step.output(&inputs)?, inputs.len() - 1);
        let output = chain_output.cloned().unwrap_or(contiguous);
        let (found, expected) = (output.dtype(), step.dtype.unwrap_or(output.dtype()));
        ensure!(found == expected, DType, "the output is {found}, but the step gives {expected}");
        let plan = context.plan_shared(step.op.clone(), inputs, [output].into())?;
        let copied_box =
            step.op.rules().copied_box(Specs::Planned(plan.inputs()), step.position)?;
        Ok(Self {
            op: step.op.clone(),
            plan,
            copied_box: copied_box.filter(|_| found == value.dtype()),
            position: step.position,
            side_inputs: first_side_input..first_side_input + side_count,
        })
    }

    pub(super) fn inputs(&self) -> Specs<'_> {
        Specs::Planned(self.plan.inputs())
    }

    /// The chained value that the link reads.
    pub(super) fn value(&self) -> &Spec {
        &self.plan.inputs()[self.position]
    }

    /// The other inputs.
    pub(super) fn sides(&self) -> impl Iterator<Item = &Spec> {
        let (before, rest) = self.plan.inputs().split_at(self.position);
        before.iter().chain(&rest[1..])
    }

    pub(super) fn output(&self) -> &Spec {
        &self.plan.outputs()[0]
    }

    /// What the link's own kernel asks for.
    pub(super) fn scratch_bytes(&self) -> usize {
        whole_lines(self.plan.scratch_bytes())
    }

    pub(super) fn is_builtin(&self) -> bool {
        cpu::made(&*self.plan.0.kernel)
    }

    pub(super) fn can_run_in_tiles(&self) -> bool {
        self.is_builtin()
            && self.op.rules().is_tiled_by_chains()
            && !self.output().is_empty()
            && self.inputs().len() <= MAX_GATHERED
    }

    /// Whether the result may be written over the chained value.
    pub(super) fn can_run_in_place(&self) -> bool {
        self.plan.in_place_inputs().any(|input| input == self.position)
    }

    /// The box of the chained value that `region` of the output depends on.
    pub(super) fn field(&self, region: &Region) -> Result<Region> {
        let (mut inputs, mut found) = (0.., Region::default());
        self.op.rules().fields(self.inputs(), 0, region, &mut |field| {
            if inputs.next() == Some(self.position) {
                found = field;
            }
        })?;
        Ok(found)
    }

    /// A size that holds the field in an input of any box of `size`, and is not empty.
    pub(super) fn largest_field(&self, input: usize, size: &[usize]) -> Result<Dims> {
        let mut field = self.op.rules().largest_field(self.inputs(), input, size)?;
        field.iter_mut().for_each(|len| *len = (*len).max(1));
        Ok(field)
    }
}
