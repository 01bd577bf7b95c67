//! Which calls a kernel is registered for.

use core::marker::PhantomData;

use crate::ops::{Operator, OperatorId};
use crate::tensor::DType;

/// The calls of operator `O` that a kernel is a candidate for. What is not set matches anything.
///
/// Candidates are tried in one total order: an exact input dtype first, then an exact output dtype,
/// then an exact rank, then the higher priority, then the later registration.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key<O = ()> {
    pub(super) pattern: Pattern,
    operator: PhantomData<fn(O)>,
}

/// A key with its operator as a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pattern {
    pub(crate) id: OperatorId,
    pub(crate) input: Option<DType>,
    pub(crate) output: Option<DType>,
    pub(crate) rank: Option<usize>,
    pub(crate) priority: i32,
}

impl Key {
    /// Every call of `O`, at priority 0. `Key::new::<Backward<Pad>>()` names a backward pass.
    pub fn new<O: Operator>() -> Key<O> {
        let id = OperatorId::of::<O>();
        let pattern = Pattern { id, input: None, output: None, rank: None, priority: 0 };
        Key { pattern, operator: PhantomData }
    }
}

impl<O> Key<O> {
    /// Only calls with this dtype pair.
    #[must_use]
    pub fn dtypes(self, input: DType, output: DType) -> Self {
        self.input(input).output(output)
    }

    /// Only calls whose inputs have this dtype, if they are [data](crate::Role::Data).
    #[must_use]
    pub fn input(mut self, dtype: DType) -> Self {
        self.pattern.input = Some(dtype);
        self
    }

    /// Only calls whose first output has this dtype.
    #[must_use]
    pub fn output(mut self, dtype: DType) -> Self {
        self.pattern.output = Some(dtype);
        self
    }

    /// Only calls of this rank: the number of pooled axes for pooling, and otherwise the rank of the
    /// forward output.
    #[must_use]
    pub fn rank(mut self, rank: usize) -> Self {
        self.pattern.rank = Some(rank);
        self
    }

    /// Orders candidates that are equally exact: the higher is tried first.
    #[must_use]
    pub fn priority(mut self, priority: i32) -> Self {
        self.pattern.priority = priority;
        self
    }
}

impl Pattern {
    pub(super) fn matches(&self, input: DType, output: DType, rank: usize) -> bool {
        self.input.is_none_or(|own| own == input)
            && self.output.is_none_or(|own| own == output)
            && self.rank.is_none_or(|own| own == rank)
    }

    /// The greater is tried first.
    pub(super) fn precedence(&self) -> impl Ord + use<> {
        (self.input.is_some(), self.output.is_some(), self.rank.is_some(), self.priority)
    }
}
