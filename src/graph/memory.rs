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
    /// Where a view of a tensor starts in this run.
    #[inline(always)]
    pub(super) fn address(&self, tensor: usize, view: &RawView) -> *mut u8 {
        let first = match &self.locations[tensor] {
            &Location::Input(input) if self.in_place_pairs.is_empty() => self.inputs[input].ptr,
            &Location::Input(input) => self.input_among_pairs(input),
            &Location::Output(output) => self.outputs[output].ptr,
            Location::Constant(pattern) => core::ptr::from_ref(pattern).cast_mut().cast(),
            &Location::Scratch(offset) => self.scratch.element::<u8>(offset).cast(),
        };
        first.wrapping_add(view.ptr.addr())
    }

    fn input_among_pairs(&self, input: usize) -> *mut u8 {
        match self.in_place_pairs.binary_search_by_key(&input, |pair| pair.0) {
            Ok(pair) => self.outputs[self.in_place_pairs[pair].1].ptr,
            Err(held) => self.inputs[input - held].ptr,
        }
    }

    /// Whether a tensor holds values of a dtype before it is written.
    pub(super) fn is_initialised(&self, tensor: usize, dtype: DType) -> bool {
        match self.locations[tensor] {
            Location::Output(output) => self.outputs[output].initialised,
            // Scratch bytes are valid for every other dtype, so a plug-in needs no zeros.
            _ => dtype != DType::Bool,
        }
    }

    /// For the built-in backend, which reads no output.
    pub(super) fn view(&self, node: &Node, index: usize) -> RawView {
        let view = &node.views[index];
        RawView { ptr: self.address(node.tensors[index], view), ..view.clone() }
    }
}
