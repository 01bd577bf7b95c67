//! Copying between a tensor and the parts that lie end to end along one of its axes.

use core::ops::Range;

use super::assemble::{LONG_PART_BYTES, Part, assemble};
use crate::kernels::loops::{Machine, Nest, Ranges, Strided, in_order};

/// Which way the elements go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    IntoWhole,
    IntoParts,
}

pub struct Join<'a> {
    pub whole: Strided,
    pub shape: &'a [usize],
    pub axis: usize,
    /// The part with a given number, and its length on the axis.
    pub part: &'a (dyn Fn(usize) -> Option<(Strided, usize)> + Sync),
    pub flow: Flow,
}

impl Join<'_> {
    /// # Safety
    /// The whole must be valid for the non-empty shape, and the parts for their shares of it. What is
    /// written must not overlap anything else. If the machine streams, a fence must follow.
    pub unsafe fn run(&self, machine: Machine<'_>) {
        let Some((first, _)) = (self.part)(0) else { return };
        let order = self.whole.order();
        let joined = order.iter().position(|&axis| axis == self.axis).unwrap_or(0);
        let dtypes = self.directed([self.whole.dtype, first.dtype]);
        let ranges: Ranges = in_order(self.shape, &order).into_iter().map(|len| 0..len).collect();
        machine.share_box(&ranges, &|machine, ranges| {
            let slice_bytes = self.slice_bytes(&order, ranges).filter(|_| dtypes[0] == dtypes[1]);
            let mut list = |each: &mut dyn FnMut(&mut Part)| {
                let mut end = 0;
                for (number, (part, len)) in (0..).map_while(self.part).enumerate() {
                    end += len;
                    let start = end - len;
                    let share = ranges[joined].start.max(start)..ranges[joined].end.min(end);
                    if share.is_empty() {
                        continue;
                    }
                    let is_alike = |axis: usize| {
                        let len = if axis == self.axis { len } else { self.shape[axis] };
                        len == 1 || part.strides[axis] == self.whole.strides[axis]
                    };
                    // A kernel could do no better than this, unless it streamed.
                    if let Some(bytes) = slice_bytes
                        .filter(|bytes| !machine.stream || bytes * share.len() < LONG_PART_BYTES)
                        && (0..order.len()).all(is_alike)
                    {
                        let [whole, part] =
                            [(self.whole.ptr, share.start), (part.ptr, share.start - start)];
                        let [to, from] = self.directed(
                            [whole, part].map(|(ptr, slices)| ptr.step(slices, bytes as isize)),
                        );
                        // SAFETY: the caller's contract, and the share is these bytes on both sides.
                        unsafe { to.copy_from(from, bytes * share.len()) };
                        continue;
                    }
                    let (mut rows, mut row) = (Nest::new(), Nest::new());
                    for (place, &axis) in order.iter().enumerate() {
                        let range = if place == joined { &share } else { &ranges[place] };
                        let strides = self.directed([self.whole.strides[axis], part.strides[axis]]);
                        if place < joined { &mut rows } else { &mut row }
                            .push_range(range.clone(), strides);
                    }
                    let ptrs = self
                        .directed([self.whole.ptr, part.ptr.step(start, -part.strides[self.axis])]);
                    rows.merge();
                    each(&mut Part {
                        ptrs,
                        rows,
                        row,
                        tensors: self.directed([0, number + 1]),
                        fill: None,
                    });
                }
            };
            // SAFETY: the caller lends the whole and the parts, and the tasks' boxes do not overlap.
            unsafe { assemble(machine, dtypes, &mut list) }
        });
    }

    /// The bytes at each index of the joined axis, if a box of the whole is just such slices end to end.
    fn slice_bytes(&self, order: &[usize], ranges: &[Range<usize>]) -> Option<usize> {
        let mut bytes = self.whole.dtype.size();
        for (&axis, range) in order.iter().zip(ranges).rev().filter(|(axis, _)| **axis != self.axis)
        {
            let follows = self.shape[axis] == 1 || self.whole.strides[axis] == bytes as isize;
            (follows && range.len() == self.shape[axis]).then_some(())?;
            bytes *= range.len();
        }
        (self.whole.strides[self.axis] == bytes as isize).then_some(bytes)
    }

    /// Turns the whole's and a part's into the target's and the source's.
    fn directed<T>(&self, [whole, part]: [T; 2]) -> [T; 2] {
        if self.flow == Flow::IntoWhole { [whole, part] } else { [part, whole] }
    }
}
