//! The memory behind one view.

use std::ops::DerefMut;

use oplane::{DType, Dynamic, Scalar, Spec, View, ViewBase, access::Writable};

use super::Random;
use super::layout::Layout;
use super::values::Values;

/// Gives memory, and where in it `span` bytes start, given their wanted offset in a cache line.
pub type Allocate = fn(span: usize, misalignment: usize) -> (Memory, usize);

type Memory = Box<dyn DerefMut<Target = [u8]> + Send + Sync>;

/// Values repeat after this many elements, a prime, which makes large buffers quick to fill.
const PERIOD: usize = 65_521;

pub struct Buffer {
    memory: Memory,
    start: usize,
    pub layout: Layout,
}

impl Buffer {
    /// Heap memory with a margin of two cache lines or more at each end.
    pub const WITH_MARGINS: Allocate = |span, misalignment| {
        let memory = vec![0u8; span + 6 * 64];
        let start = memory.as_ptr().addr().wrapping_neg() % 64 + 128 + misalignment;
        (Box::new(memory), start)
    };

    /// No margins, so that a sanitizer sees the first byte past either end. Its allocator aligns to
    /// more than any element needs.
    #[allow(dead_code, reason = "only the fuzz targets use it")]
    pub const EXACT: Allocate = |span, _| (Box::new(vec![0u8; span]), 0);

    /// Every byte is poison: a NaN for floats, and an unlikely value for the rest.
    pub fn poisoned(layout: &Layout, allocate: Allocate) -> Self {
        let (mut memory, start) = allocate(layout.span(), layout.misalignment);
        memory.fill(poison(layout));
        Self { memory, start, layout: layout.clone() }
    }

    /// Fills the elements and the gaps between them.
    pub(super) fn fill(&mut self, values: Values, random: &mut Random) {
        let dtype = self.layout.spec.dtype();
        let span = &mut self.memory[self.start..][..self.layout.span()];
        let (first, rest) = span.split_at_mut(span.len().min(PERIOD * dtype.size()));
        for element in first.chunks_mut(dtype.size()) {
            element.copy_from_slice(&values.draw(dtype, random).to_le_bytes()[..dtype.size()]);
        }
        for period in rest.chunks_mut(PERIOD * dtype.size()) {
            period.copy_from_slice(&first[..period.len()]);
        }
    }

    /// The bytes of the elements and of the gaps between them.
    pub fn span(&self) -> &[u8] {
        &self.memory[self.start..][..self.layout.span()]
    }

    pub(super) fn span_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.start..][..self.layout.span()]
    }

    pub fn margins_are_intact(&self) -> bool {
        let (before, rest) = self.memory.split_at(self.start);
        let poison = poison(&self.layout);
        before.iter().chain(&rest[self.layout.span()..]).all(|&byte| byte == poison)
    }

    /// A contiguous tensor of poison.
    pub fn blank(dtype: DType, shape: &[usize]) -> Self {
        let layout = Layout { spec: Spec::new(dtype, shape).unwrap(), misalignment: 0 };
        Self::poisoned(&layout, Self::WITH_MARGINS)
    }

    /// A contiguous tensor of these elements, cast to `dtype`.
    pub fn holding(
        dtype: DType,
        shape: &[usize],
        elements: impl IntoIterator<Item: Into<Scalar>>,
    ) -> Self {
        let (mut buffer, mut elements) = (Self::blank(dtype, shape), elements.into_iter());
        for bytes in buffer.memory[buffer.start..][..buffer.layout.span()].chunks_mut(dtype.size())
        {
            let bits = elements.next().unwrap().into().cast(dtype).unwrap().to_bits();
            bytes.copy_from_slice(&bits.to_le_bytes()[..dtype.size()]);
        }
        buffer
    }

    /// The same tensor in other memory.
    #[allow(dead_code, reason = "only the tests with guard pages use it")]
    pub fn moved(&self, allocate: Allocate) -> Self {
        let mut moved = Self::poisoned(&self.layout, allocate);
        moved.span_mut().copy_from_slice(self.span());
        moved
    }

    /// The elements in row-major order.
    pub fn elements(&self) -> Vec<Scalar> {
        let (dtype, span) = (self.layout.spec.dtype(), self.span());
        let read = |offset: usize| {
            let bytes = span[offset..offset + dtype.size()].iter();
            Scalar::from_bits(dtype, bytes.rfold(0, |bits, &byte| bits << 8 | u64::from(byte)))
        };
        self.layout.offsets().into_iter().map(read).collect()
    }

    /// The first byte between the elements that differs from `other`'s, which has the same layout.
    pub fn first_differing_gap(&self, other: &Self) -> Option<usize> {
        let (mut gaps, size) = (self.span().to_vec(), self.layout.spec.dtype().size());
        for offset in self.layout.offsets() {
            gaps[offset..offset + size].copy_from_slice(&other.span()[offset..][..size]);
        }
        gaps.iter().zip(other.span()).position(|(a, b)| a != b)
    }

    pub fn view(&self) -> View<'_> {
        let first = self.span().as_ptr().wrapping_add(self.layout.origin()).cast_mut();
        // SAFETY: the layout's span lies in initialised memory, which is borrowed.
        unsafe { View::from_raw_parts(first, self.layout.spec.clone()) }.unwrap()
    }

    pub fn view_mut<A: Writable>(&mut self) -> ViewBase<'_, Dynamic, A> {
        let first = self.memory[self.start..].as_mut_ptr().wrapping_add(self.layout.origin());
        // SAFETY: the layout's span lies in initialised memory, which is borrowed exclusively.
        // Poisoned bools are only ever read as bytes.
        unsafe { ViewBase::from_raw_parts(first, self.layout.spec.clone()) }.unwrap()
    }
}

fn poison(layout: &Layout) -> u8 {
    if layout.spec.dtype().is_float() { 0xff } else { 0xa5 }
}
