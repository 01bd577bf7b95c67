//! How a tensor lies in its buffer.

use std::fmt;

use oplane::{DType, Spec};

use super::Choices;

#[derive(Clone)]
pub struct Layout {
    pub spec: Spec,
    /// How many bytes past a cache line's start the lowest element lies.
    pub misalignment: usize,
}

impl Layout {
    pub fn contiguous(choices: &mut Choices<'_>, dtype: DType, shape: &[usize]) -> Self {
        let misalignment = choices.below(2) * choices.below(64 / dtype.size()) * dtype.size();
        Self { spec: Spec::new(dtype, shape).unwrap(), misalignment }
    }

    /// Any mix of permuted, sliced, stepped and reversed axes; for an input, also broadcast ones
    /// and rows that overlap.
    pub fn strided(self, choices: &mut Choices<'_>, is_input: bool) -> Self {
        let (shape, rank) = (self.spec.shape(), self.spec.rank());
        let order = if choices.one_in(3) { choices.permutation(rank) } else { (0..rank).collect() };
        let (mut strides, mut pitch) = (vec![0; rank], 1usize);
        // How many times larger than its elements the buffer may still grow.
        let mut room = ((1 << 19) / self.spec.len().max(1)).clamp(2, 512);
        for &axis in order.iter().rev() {
            let wider = match choices.below(12) {
                7 | 8 => pitch + choices.between(1, 3),
                9 => 2 * pitch,
                10 if pitch > 1 => pitch.next_power_of_two().max(1024 / self.spec.dtype().size()),
                11 if is_input => choices.below(2) * pitch.div_ceil(2),
                _ => pitch,
            };
            let growth = wider.div_ceil(pitch).max(1);
            let stride = if growth <= room { wider } else { pitch };
            room /= stride.div_ceil(pitch).max(1);
            strides[axis] = if choices.one_in(7) { -(stride as isize) } else { stride as isize };
            pitch = pitch.max(stride * shape[axis]);
        }
        Self { spec: Spec::strided(self.spec.dtype(), shape, strides).unwrap(), ..self }
    }

    /// How far the elements reach in one direction from the one at index zero, in bytes.
    fn reach(&self, direction: isize) -> usize {
        let axes = self.spec.shape().iter().zip(self.spec.strides());
        let steps = axes.map(|(&len, &stride)| (len - 1) * (stride * direction).max(0) as usize);
        if self.spec.is_empty() { 0 } else { steps.sum::<usize>() * self.spec.dtype().size() }
    }

    /// The bytes from the lowest element to the one at index zero.
    pub fn origin(&self) -> usize {
        self.reach(-1)
    }

    /// The bytes from the lowest element to the end of the highest.
    pub fn span(&self) -> usize {
        self.reach(-1) + self.reach(1) + self.spec.len().min(1) * self.spec.dtype().size()
    }

    /// The bytes from the lowest element to each element, in row-major order.
    pub fn offsets(&self) -> Vec<usize> {
        let size = self.spec.dtype().size() as isize;
        let mut offsets = vec![self.origin()];
        for (&len, &stride) in self.spec.shape().iter().zip(self.spec.strides()) {
            let row = |&start: &usize| {
                (0..len as isize).map(move |i| start.wrapping_add_signed(i * stride * size))
            };
            offsets = offsets.iter().flat_map(row).collect();
        }
        offsets
    }

    /// The index of the element that is number `flat` in row-major order.
    pub fn index(&self, flat: usize) -> Vec<usize> {
        let shape = self.spec.shape();
        let inner = |axis: usize| shape[axis + 1..].iter().product::<usize>();
        (0..shape.len()).map(|axis| flat / inner(axis) % shape[axis]).collect()
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} at +{}", self.spec, self.misalignment)
    }
}
