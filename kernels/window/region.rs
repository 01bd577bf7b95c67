//! Boxes of indices, and the ways to cut them.

use core::array::from_fn;
use core::ops::{ControlFlow, Range};

use crate::kernels::loops::inner_extents;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region<const N: usize> {
    pub corner: [usize; N],
    pub lens: [usize; N],
}

/// The parts of a region, in row-major order.
pub struct Parts<const N: usize> {
    whole: Region<N>,
    extents: [usize; N],
    /// It is empty before the first.
    last: Region<N>,
}

impl<const N: usize> Parts<N> {
    /// The part stays where it is, since a wide load of narrow stores would wait for those of the last kernel.
    #[inline(never)]
    pub fn next(&mut self) -> Option<&Region<N>> {
        let Self { whole, extents, last } = self;
        if last.lens[0] == 0 {
            last.lens = from_fn(|axis| extents[axis].min(whole.lens[axis]));
            return Some(last);
        }
        let mut moves = |axis: usize| {
            let (next, end) = (last.range(axis).end, whole.range(axis).end);
            last.corner[axis] = if next < end { next } else { whole.corner[axis] };
            last.lens[axis] = extents[axis].min(end - last.corner[axis]);
            next < end
        };
        (0..N).rev().any(&mut moves).then_some(last)
    }
}

impl<const N: usize> Region<N> {
    pub fn whole(lens: [usize; N]) -> Self {
        Self { corner: [0; N], lens }
    }

    pub fn of(ranges: &[Range<usize>]) -> Self {
        Self {
            corner: from_fn(|axis| ranges[axis].start),
            lens: from_fn(|axis| ranges[axis].len()),
        }
    }

    #[inline]
    pub fn range(&self, axis: usize) -> Range<usize> {
        self.corner[axis]..self.corner[axis] + self.lens[axis]
    }

    pub fn ranges(&self) -> [Range<usize>; N] {
        from_fn(|axis| self.range(axis))
    }

    #[inline(never)]
    pub fn halves(self, axis: usize) -> [Self; 2] {
        let (mut first, mut second) = (self, self);
        first.lens[axis] /= 2;
        second.corner[axis] += first.lens[axis];
        second.lens[axis] -= first.lens[axis];
        [first, second]
    }

    /// It must not be empty.
    #[inline(never)]
    pub fn parts(&self, extents: [usize; N]) -> Parts<N> {
        Parts { whole: *self, extents, last: Self { corner: self.corner, lens: [0; N] } }
    }

    /// Parts of at most so many elements, each of which is a range of its own in row-major order.
    #[inline(never)]
    pub fn ranges_of(&self, elements: usize) -> Parts<N> {
        let extents = inner_extents(&self.lens, elements);
        self.parts(from_fn(|axis| extents[axis]))
    }

    /// One of the 3^n pieces that have the first part, the last or those between on each of n axes. It may be empty.
    #[inline(never)]
    pub fn piece(mut self, mut number: usize, axes: &[usize], extents: &[usize; N]) -> Self {
        for &axis in axes {
            let (whole, len) = (self.lens[axis], extents[axis]);
            let ends = &[0, len, (whole - 1) / len * len, whole][number % 3..];
            (self.corner[axis], self.lens[axis]) = (self.corner[axis] + ends[0], ends[1] - ends[0]);
            number /= 3;
        }
        self
    }

    /// Visits its parts, or ever smaller ones while `visit` finds them too large and returns `None`. One element must not be.
    /// It halves the outermost axis, so each part is a range of its elements.
    #[inline(never)]
    pub fn visit_fitting(
        &self,
        visit: &mut dyn FnMut(&Self) -> Option<ControlFlow<()>>,
    ) -> ControlFlow<()> {
        if let Some(flow) = visit(self) {
            return flow;
        }
        let mut parts = Parts { whole: *self, extents: self.lens, last: *self };
        loop {
            let axis =
                parts.last.lens.iter().position(|&len| len > 1).expect("one element has room");
            parts.extents[..axis].fill(1);
            parts.last.lens[axis] = parts.last.lens[axis].div_ceil(2);
            parts.extents[axis] = parts.last.lens[axis];
            while let Some(flow) = visit(&parts.last) {
                if flow.is_break() || parts.next().is_none() {
                    return flow;
                }
            }
        }
    }
}

/// Out of line, since each use would unroll it for each rank.
#[inline(never)]
pub fn elements(lens: &[usize]) -> usize {
    lens.iter().product()
}
