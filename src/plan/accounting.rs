//! Producer/consumer accounting.

use super::Plan;
use crate::error::{Result, error};
use crate::ops::Pass;

use crate::tensor::Spec;

/// What a plan consumes and produces, in elements, and running totals for a scheduler.
///
/// Every figure takes the index of an input or an output, and fails if there is none such.
///
/// ```
/// use oplane::{Context, DType, Pad, Spec};
///
/// let (x, y) = (Spec::new(DType::F32, [10])?, Spec::new(DType::F32, [14])?);
/// let mut accounting = Context::new().plan(&Pad::new([(2, 2)]), &[x], &[y])?.accounting();
/// assert_eq!((accounting.required_data(0)?, accounting.protected(0)?), (10, 4));
/// accounting.update();
/// accounting.update();
/// assert_eq!((accounting.consumed(0)?, accounting.produced(0)?), (20, 28));
/// # Ok::<(), oplane::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Accounting {
    plan: Plan,
    runs: u64,
}

impl Plan {
    /// The plan's accounting, with its totals at zero.
    pub fn accounting(&self) -> Accounting {
        Accounting { plan: self.clone(), runs: 0 }
    }
}

impl Accounting {
    /// What one run needs of an input: all of it, or a [`Tile`](crate::Tile)'s receptive field.
    pub fn required_data(&self, input: usize) -> Result<usize> {
        Ok(nth(self.plan.inputs(), input, "input")?.len())
    }

    /// The headroom that the output needs over an input. For [`Pad`](crate::Pad) it is the output's
    /// size less the input's, never below 0; for an operator with an in-place form, 0; otherwise the
    /// whole input.
    ///
    /// This figure alone does not make sharing a buffer safe, since reflect and wrap read further
    /// back than it allows. [`Plan::in_place_inputs`] answers that.
    pub fn protected(&self, input: usize) -> Result<usize> {
        let input = nth(self.plan.inputs(), input, "input")?;
        let forward = self.plan.operator().filter(|op| op.id().pass != Pass::Backward);
        Ok(forward.map_or(input.len(), |op| op.rules().protected(input, &self.plan.outputs()[0])))
    }

    /// What one run writes to an output.
    pub fn required_memory(&self, output: usize) -> Result<usize> {
        Ok(nth(self.plan.outputs(), output, "output")?.len())
    }

    /// The bytes that a run needs beside its inputs and outputs: [`Plan::scratch_bytes`].
    pub fn scratch_bytes(&self) -> usize {
        self.plan.scratch_bytes()
    }

    /// The total taken from an input since the last reset. It saturates.
    pub fn consumed(&self, input: usize) -> Result<u64> {
        Ok(self.runs.saturating_mul(self.required_data(input)? as u64))
    }

    /// The total written to an output since the last reset. It saturates.
    pub fn produced(&self, output: usize) -> Result<u64> {
        Ok(self.runs.saturating_mul(self.required_memory(output)? as u64))
    }

    /// Adds one run's figures to the totals.
    pub fn update(&mut self) {
        self.runs = self.runs.saturating_add(1);
    }

    /// Sets the totals to zero.
    pub fn reset(&mut self) {
        self.runs = 0;
    }
}

fn nth<'a>(specs: &'a [Spec], index: usize, role: &str) -> Result<&'a Spec> {
    let missing =
        || error!(Argument, "there is no {role} {index}, expected one below {}", specs.len());
    specs.get(index).ok_or_else(missing)
}
