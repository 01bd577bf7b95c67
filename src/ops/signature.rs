//! The roles of an operator's tensors, and the rules for their dtypes.

use crate::error::{Result, ensure};
use crate::tensor::{DType, Spec, Specs};

/// What a tensor is to an operator, which decides its dtype.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Role {
    /// Values. Such inputs share one dtype, which keys the registry, and such outputs share another. Only they have
    /// gradients.
    Data,
    /// Truth values, as `bool`.
    Condition,
    /// Places in a tensor: `i32` or `i64` in an input, and `i64` in an output.
    Indices,
    /// An input that has the dtype of the first output.
    Parameter,
}

/// What a [backward pass](crate::Backward) is given after the gradient of each [`Role::Data`] output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Saved {
    /// No more. The gradients that it writes tell it the inputs' shapes.
    Nothing,
    /// Every input of the forward pass.
    Inputs,
    /// Every output of the forward pass.
    Outputs,
}

/// An operator's name, the roles of its tensors, and what it can do besides its forward pass.
///
/// Validation, the registry's keys and runs in place all follow from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    name: &'static str,
    inputs: &'static [Role],
    outputs: &'static [Role],
    is_variadic: bool,
    runs_in_place: bool,
    saved: Option<Saved>,
    /// Whether the backward pass may be given the forward pass's indices in place of its input.
    pub(crate) takes_indices: bool,
}

impl Signature {
    /// An operator with these inputs and outputs, at least one of each. It has no gradient, and does not run in
    /// place.
    pub const fn new(
        name: &'static str,
        inputs: &'static [Role],
        outputs: &'static [Role],
    ) -> Self {
        Self {
            name,
            inputs,
            outputs,
            is_variadic: false,
            runs_in_place: false,
            saved: None,
            takes_indices: false,
        }
    }

    /// Values in, values out, and a gradient that needs neither.
    pub(super) const fn linear(name: &'static str) -> Self {
        Self::new(name, &[Role::Data], &[Role::Data]).gradient(Saved::Nothing)
    }

    /// Lets the last input be repeated.
    #[must_use]
    pub const fn variadic(self) -> Self {
        Self { is_variadic: true, ..self }
    }

    /// Lets the one output be written over any input that has its spec.
    #[must_use]
    pub const fn in_place(self) -> Self {
        Self { runs_in_place: self.outputs.len() == 1, ..self }
    }

    /// Gives the operator a backward pass, which reads what is `saved`.
    #[must_use]
    pub const fn gradient(self, saved: Saved) -> Self {
        Self { saved: Some(saved), ..self }
    }

    /// The operator's name, as in messages and in the registry.
    pub const fn name(&self) -> &'static str {
        self.name
    }

    /// The role of each input. Any further one has the last role.
    pub const fn inputs(&self) -> &'static [Role] {
        self.inputs
    }

    /// The role of each output. Any further one has the last role, and an attribute may leave out the last.
    pub const fn outputs(&self) -> &'static [Role] {
        self.outputs
    }

    /// Whether the number of inputs may vary.
    pub const fn is_variadic(&self) -> bool {
        self.is_variadic
    }

    /// Whether the output may be written over an input that has its spec.
    pub const fn runs_in_place(&self) -> bool {
        self.runs_in_place
    }

    /// What the backward pass reads, if there is one.
    pub const fn saved(&self) -> Option<Saved> {
        self.saved
    }

    #[inline]
    pub(crate) fn input_role(&self, input: usize) -> Role {
        role(self.inputs, input)
    }

    /// The input whose dtype keys the registry.
    #[inline]
    pub(crate) fn key_input(&self) -> usize {
        self.inputs.iter().position(|&role| role == Role::Data).unwrap_or(0)
    }

    /// How many gradients a backward pass is given before what was saved.
    pub(crate) fn gradients(&self) -> usize {
        self.outputs.iter().filter(|&&role| role == Role::Data).count()
    }

    /// The dtype of the first output, if its role decides it.
    pub(crate) fn output_dtype(&self) -> Option<DType> {
        match role(self.outputs, 0) {
            Role::Condition => Some(DType::Bool),
            Role::Indices => Some(DType::I64),
            Role::Data | Role::Parameter => None,
        }
    }

    /// Validates the dtypes of a forward call, which has an output.
    #[inline]
    pub(super) fn check_dtypes(&self, inputs: Specs<'_>, outputs: Specs<'_>) -> Result<()> {
        let result = outputs.get(0).dtype();
        check_roles(inputs, |input| self.input_role(input), "input", result)?;
        check_roles(outputs, |output| role(self.outputs, output), "output", result)
    }
}

#[inline]
pub(super) fn role(roles: &[Role], index: usize) -> Role {
    roles.get(index).or(roles.last()).copied().unwrap_or(Role::Data)
}

/// `side` is "input" or "output", and `result` the dtype of the first output.
#[inline(always)]
pub(super) fn check_roles(
    specs: Specs<'_>,
    role: impl Fn(usize) -> Role,
    side: &str,
    result: DType,
) -> Result<()> {
    let mut data = None;
    for (index, found) in specs.iter().map(Spec::dtype).enumerate() {
        match role(index) {
            Role::Data => {
                let (first, expected) = *data.get_or_insert((index, found));
                ensure!(
                    found == expected,
                    DType,
                    "{side} {index} is {found}, but {side} {first} is {expected}"
                );
            }
            Role::Condition => {
                ensure!(found == DType::Bool, DType, "{side} {index} is {found}, expected bool")
            }
            Role::Indices if side == "input" => {
                ensure!(
                    matches!(found, DType::I32 | DType::I64),
                    DType,
                    "the indices are {found}, expected i32 or i64"
                );
            }
            Role::Indices => {
                ensure!(found == DType::I64, DType, "the indices are {found}, expected i64")
            }
            Role::Parameter => ensure!(
                found == result,
                DType,
                "{side} {index} is {found}, but output 0 is {result}"
            ),
        }
    }
    Ok(())
}
