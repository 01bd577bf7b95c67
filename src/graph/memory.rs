//! The tensors of one run.

use super::node::Node;
use crate::kernels::simd::Ptr;
use crate::tensor::{DType, RawView};

/// Where a tensor starts.
pub(super) enum Location {
    Input(usize),
    Output(usize),
    /// A [pattern](DType::pattern).
    Constant(u64),
    Scratch(usize),
}

/// # Safety of running a stage
/// The views must have the planned specs, with the inputs readable, and the outputs writable and apart from all else.
/// The plan must allow the pairs, and the scratch memory be as large as it asks for. The earlier stages must have run.
pub(super) struct Memory<'a> {
    pub(super) locations: &'a [Location],
    /// The inputs that no output holds.
    pub(super) inputs: &'a [RawView],
    pub(super) outputs: &'a [RawView],
    /// Each other input, and the output that holds it.
    pub(super) in_place_pairs: &'a [(usize, usize)],
    /// It starts at a line.
    pub(super) scratch: Ptr,
}

impl Memory<'_> {
    /// Moves a view of a tensor to this run's address.
    #[inline]
    pub(super) fn locate(&self, tensor: usize, view: &mut RawView) {
        let (first, initialised) = match &self.locations[tensor] {
            &Location::Input(input) => {
                match self.in_place_pairs.binary_search_by_key(&input, |pair| pair.0) {
                    Ok(pair) => (self.outputs[self.in_place_pairs[pair].1].ptr, true),
                    Err(held) => (self.inputs[input - held].ptr, true),
                }
            }
            &Location::Output(output) => {
                (self.outputs[output].ptr, self.outputs[output].initialised)
            }
            Location::Constant(pattern) => (core::ptr::from_ref(pattern).cast_mut().cast(), true),
            // Scratch bytes are valid for every other dtype, so a plug-in needs no zeros.
            &Location::Scratch(offset) => {
                (self.scratch.element::<u8>(offset).cast(), view.spec.dtype() != DType::Bool)
            }
        };
        (view.ptr, view.initialised) = (first.wrapping_add(view.ptr.addr()), initialised);
    }

    pub(super) fn view(&self, node: &Node, index: usize) -> RawView {
        let mut view = node.views[index].clone();
        self.locate(node.tensors[index], &mut view);
        view
    }
}
