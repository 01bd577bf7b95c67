//! Copying between a tensor and the parts that lie end to end along one of its axes.

use super::assemble::{Part, assemble};
use super::strided::{Ranges, Strided, copy_or_add, in_order};
use super::{Machine, Nest};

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
    pub adds: bool,
}

impl Join<'_> {
    /// # Safety
    /// The whole must be valid for the non-empty shape, and the parts for their shares of it. What is
    /// written must not overlap anything else. If the machine streams, a fence must follow.
    pub unsafe fn run(&self, machine: Machine<'_>) {
        let Some((first, _)) = (self.part)(0) else { return };
        let order = self.whole.order();
        let joined = order.iter().position(|&axis| axis == self.axis).unwrap_or(0);
        let types = self.directed([self.whole.ty, first.ty]);
        let ranges: Ranges = in_order(self.shape, &order).into_iter().map(|len| 0..len).collect();
        machine.share_box(&ranges, &|machine, ranges| {
            let mut list = |each: &mut dyn FnMut(Part)| {
                let mut end = 0;
                for (number, (part, len)) in (0..).map_while(self.part).enumerate() {
                    end += len;
                    let start = end - len;
                    let share = ranges[joined].start.max(start)..ranges[joined].end.min(end);
                    if share.is_empty() {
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
                    each(Part {
                        ptrs,
                        rows,
                        row,
                        tensors: self.directed([0, number + 1]),
                        fill: None,
                    });
                }
            };
            // SAFETY: the caller's contract, and the tasks' boxes do not overlap.
            unsafe {
                if !self.adds {
                    return assemble(machine, types, &mut list);
                }
                list(&mut |mut part| {
                    part.rows.append(&part.row);
                    copy_or_add(machine, part.rows, types, part.ptrs, true);
                });
            }
        });
    }

    /// Turns the whole's and a part's into the target's and the source's.
    fn directed<T>(&self, [whole, part]: [T; 2]) -> [T; 2] {
        if self.flow == Flow::IntoWhole { [whole, part] } else { [part, whole] }
    }
}
