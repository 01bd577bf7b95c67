//! Steps, and the views of tensors that they read and write.

use alloc::{sync::Arc, vec::Vec};
use core::{iter, ptr};

use smallvec::SmallVec;

use crate::error::{Error, Result};
use crate::memory::try_vec;
use crate::ops::{Definition, OperatorId};
use crate::plan::Plan;
use crate::tensor::{Dims, RawView, Scalar, Spec, Specs};

/// Whose memory a tensor is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Home {
    Input(usize),
    Output(usize),
    Constant(Scalar),
    Scratch,
}

/// Memory of which each element is written at most once.
#[derive(Clone, Debug)]
pub(super) struct Tensor {
    pub(super) home: Home,
    pub(super) spec: Spec,
}

/// Some elements of a tensor.
#[derive(Clone, Debug)]
pub(super) struct Access {
    pub(super) tensor: usize,
    /// Its address counts from the tensor's first element.
    pub(super) view: RawView,
}

impl PartialEq for Access {
    fn eq(&self, other: &Self) -> bool {
        self.tensor == other.tensor
            && self.view.ptr == other.view.ptr
            && self.spec() == other.spec()
    }
}

impl Access {
    pub(super) fn whole(tensor: usize, spec: Spec) -> Self {
        Self { tensor, view: RawView { ptr: ptr::null_mut(), spec, initialised: true } }
    }

    pub(super) fn spec(&self) -> &Spec {
        &self.view.spec
    }

    /// Another view of the same tensor.
    pub(super) fn with(&self, view: RawView) -> Self {
        Self { tensor: self.tensor, view }
    }

    /// For a view of a contiguous tensor, the same view of `target`, which has that tensor's shape. `None` if
    /// strides cannot express it. Neither may be empty.
    pub(super) fn applied_to(&self, target: &Self) -> Option<Self> {
        // The target's axes from the innermost out, merged where they continue each other.
        let mut runs = Dims::<(isize, isize)>::new();
        for (&len, &stride) in target.spec().shape().iter().zip(target.spec().strides()).rev() {
            match runs.last_mut() {
                _ if len == 1 => {}
                Some((inner, step)) if step.checked_mul(*inner) == Some(stride) => {
                    *inner *= len as isize
                }
                _ => runs.push((len as isize, stride)),
            }
        }
        let first = (self.view.ptr.addr() / self.spec().dtype().size()) as isize;
        let (mut strides, mut offset, mut pitch) = (Dims::from_elem(0, self.spec().rank()), 0, 1);
        for (len, stride) in runs {
            let index = first / pitch % len;
            let (mut least, mut greatest) = (index, index);
            let axes = self.spec().shape().iter().zip(self.spec().strides()).zip(&mut strides);
            for ((&count, &step), own) in axes {
                if count > 1 && (pitch..pitch * len).contains(&step.abs()) {
                    (step % pitch == 0).then_some(())?;
                    *(if step < 0 { &mut least } else { &mut greatest }) +=
                        step / pitch * (count as isize - 1);
                    *own = step / pitch * stride;
                }
            }
            (least >= 0 && greatest < len).then_some(())?;
            (offset, pitch) = (offset + index * stride, pitch * len);
        }
        let dtype = target.spec().dtype();
        let mut view =
            target.view.with_spec(Spec::strided(dtype, self.spec().shape(), strides).ok()?);
        view.ptr = view.ptr.wrapping_offset(offset * dtype.size() as isize);
        Some(target.with(view))
    }
}

/// A step, or several that have become one program.
#[derive(Clone, Debug)]
pub(super) struct Node {
    pub(super) op: Arc<dyn Definition>,
    /// Of the steps as they were recorded: the operators, and the last one's number.
    pub(super) names: SmallVec<[OperatorId; 1]>,
    pub(super) number: usize,
    /// The inputs, and then the outputs.
    pub(super) views: Vec<RawView>,
    pub(super) tensors: Vec<usize>,
    pub(super) inputs: usize,
    /// The plan of a backend other than the built-in one.
    pub(super) foreign: Option<Plan>,
}

impl Node {
    /// With room for so many accesses, of which there are none yet.
    pub(super) fn new(
        op: Arc<dyn Definition>,
        number: usize,
        [inputs, outputs]: [usize; 2],
    ) -> Result<Self> {
        let (views, tensors) = (try_vec(inputs + outputs)?, try_vec(inputs + outputs)?);
        Ok(Self {
            names: iter::once(op.id()).collect(),
            op,
            number,
            views,
            tensors,
            inputs,
            foreign: None,
        })
    }

    /// The same recorded step, as another operator or on other tensors.
    pub(super) fn redone(
        &self,
        op: Arc<dyn Definition>,
        inputs: &[Access],
        outputs: &[Access],
    ) -> Result<Self> {
        let mut node = Self::new(op, self.number, [inputs.len(), outputs.len()])?;
        node.names.clone_from(&self.names);
        inputs.iter().chain(outputs).for_each(|access| node.push(access.clone()));
        Ok(node)
    }

    pub(super) fn push(&mut self, access: Access) {
        self.tensors.push(access.tensor);
        self.views.push(access.view);
    }

    pub(super) fn access(&self, index: usize) -> Access {
        Access { tensor: self.tensors[index], view: self.views[index].clone() }
    }

    pub(super) fn specs(&self) -> [Specs<'_>; 2] {
        <[_; 2]>::from(self.views.split_at(self.inputs)).map(Specs::Viewed)
    }

    /// The spec of the first output.
    pub(super) fn output(&self) -> &Spec {
        &self.views[self.inputs].spec
    }

    pub(super) fn outputs(&self) -> usize {
        self.views.len() - self.inputs
    }

    pub(super) fn is<O: 'static>(&self) -> Option<&O> {
        (self.op.rules() as &dyn core::any::Any).downcast_ref()
    }
}

pub(super) fn in_step(number: usize) -> impl Fn(Error) -> Error {
    move |error| error.within(format_args!("step {number}"))
}
