//! The values of a graph, and views of them.

use core::{fmt, ops::Range};

use super::Graph;
use crate::error::{Error, Result};
use crate::ops::{Cast, Erase, Forward};
use crate::tensor::{DType, RawView, Spec, resolve_permutation};

/// An input, a constant or a result in a [`Graph`], or a view of one.
///
/// It has `+`, `-`, `*` and `/`, and a method for each other [elementwise operator](crate#elementwise-operators).
/// Views cost nothing, and take the arguments of [those of a tensor](crate::ViewBase).
#[derive(Clone, Copy)]
#[must_use]
pub struct Value<'g> {
    pub(super) graph: &'g Graph,
    pub(super) id: usize,
}

impl Value<'_> {
    /// Its number in its graph: see [`Graph::value`].
    pub fn id(self) -> usize {
        self.id
    }

    /// Its dtype and shape, as a contiguous tensor.
    ///
    /// # Errors
    /// If the step or the view that made it was invalid, or one before that.
    pub fn spec(self) -> Result<Spec> {
        let access = self.graph.access(self)?;
        Spec::new(access.spec().dtype(), access.spec().shape())
    }

    /// Applies an operator that has one input and one output.
    pub fn then(self, op: impl Forward) -> Self {
        self.graph.apply(op, &[self])
    }

    /// Converts each element, as [`Cast`] does.
    pub fn cast(self, dtype: DType) -> Self {
        self.graph.step(Cast.erase(), &[self], Some(dtype))
    }

    /// Keeps `range` of `axis`.
    pub fn slice(self, axis: isize, range: Range<usize>) -> Self {
        self.view(&|view| view.slice(axis, range.clone()))
    }

    /// Keeps every `step`-th index of `axis`.
    pub fn step_by(self, axis: isize, step: usize) -> Self {
        self.view(&|view| view.step_by(axis, step))
    }

    /// Reverses `axis`.
    pub fn reverse(self, axis: isize) -> Self {
        self.view(&|view| view.reverse(axis))
    }

    /// Reorders the axes: axis `i` of the result is axis `perm[i]`.
    pub fn permute(self, perm: impl AsRef<[isize]>) -> Self {
        let perm = perm.as_ref();
        self.view(&|view| view.permute(&resolve_permutation(perm, view.spec.rank())?))
    }

    /// Repeats the elements to fill `shape`, by NumPy's rules.
    pub fn broadcast(self, shape: impl AsRef<[usize]>) -> Self {
        let shape = shape.as_ref();
        self.view(&|view| view.broadcast(shape))
    }

    /// The same elements in row-major order, with another shape. Where strides cannot express that, it adds a step that
    /// copies them.
    pub fn reshape(self, shape: impl AsRef<[usize]>) -> Self {
        self.reshape_to(shape.as_ref())
    }

    fn reshape_to(self, shape: &[usize]) -> Self {
        let source = match self.graph.access(self).map(|access| access.view.reshape(shape)) {
            Ok(Err(Error::Layout { .. })) => self.then(Cast),
            _ => self,
        };
        source.view(&|view| view.reshape(shape))
    }

    fn view(self, change: &dyn Fn(&RawView) -> Result<RawView>) -> Self {
        let access = self.graph.access(self);
        self.graph.keep(access.and_then(|access| Ok(access.with(change(&access.view)?))))
    }
}

impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.spec() {
            Ok(spec) => write!(f, "Value({}: {spec:?})", self.id),
            Err(error) => write!(f, "Value({}: {error})", self.id),
        }
    }
}
