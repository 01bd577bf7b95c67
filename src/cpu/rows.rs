//! What softmax and the norms share: a few statistics of each row, and then a formula of them and each element.
//!
//! One program does both while the row is in the cache. A tile that cuts its rows takes two, and keeps the statistics in
//! scratch memory between them.

use smallvec::SmallVec;

use super::program::{Base, Builder, Operand, schedule, working};
use crate::error::Result;
use crate::kernels::loops::PerAxis;
use crate::kernels::program::Value;
use crate::ops::AxisSet;
use crate::tensor::{DType, Dims};
use crate::work::{EachWork, Task};

/// The blocks of such rows fit a buffer, whose lines never compete for a place in the cache as the output's may.
const SHORT_ROW: f64 = 64.0;

/// The most statistics of a row.
const STATISTICS: usize = 3;

pub(super) type Statistics = SmallVec<[Value; STATISTICS]>;

/// The forward input, or a tile's field in it, as rows.
pub(super) struct Rows<'a> {
    pub(super) task: &'a Task<'a>,
    /// With any groups as an axis of their own.
    pub(super) shape: Dims,
    pub(super) folded: AxisSet,
    /// The channels' axis, if it is split into the groups and the channels of one.
    groups: Option<usize>,
    pub(super) work: DType,
}

/// An operator on rows.
pub(super) trait RowFormula {
    /// `parking` is the output, if it may hold something else until it is written.
    fn statistics(
        &self,
        rows: &Rows<'_>,
        builder: &mut Builder<'_>,
        parking: Option<&Operand>,
    ) -> Statistics;

    /// `read` gives an input's element.
    fn element(
        &self,
        rows: &Rows<'_>,
        builder: &mut Builder<'_>,
        read: &dyn Fn(&mut Builder<'_>, usize) -> Value,
        statistics: &[Value],
    ) -> Value;
}

impl<'a> Rows<'a> {
    /// The first input has the shape, in either pass.
    pub(super) fn new(task: &'a Task<'a>, folded: AxisSet) -> Self {
        Self {
            task,
            shape: task.inputs.get(0).shape().into(),
            folded,
            groups: None,
            work: working(task),
        }
    }

    /// A row is the positions of `channels` neighbouring channels of one sample.
    pub(super) fn of_groups(task: &'a Task<'a>, axis: usize, channels: usize) -> Self {
        let mut rows = Self { groups: Some(axis), ..Self::new(task, AxisSet(!1 & !(1 << axis))) };
        rows.shape[axis] = rows.shape[axis].checked_div(channels).unwrap_or(0);
        rows.shape.insert(axis + 1, channels);
        rows
    }

    fn rank(&self) -> usize {
        self.task.inputs.get(0).rank()
    }

    pub(super) fn count(&self) -> f64 {
        self.folded.count(&self.shape) as f64
    }

    /// Whether the rows are long, and the input is contiguous along them.
    pub(super) fn is_innermost(&self) -> bool {
        let Operand { strides, dtype, .. } = self.input(0);
        let is_contiguous =
            |axis: usize| self.folded.has(axis) && strides[axis].unsigned_abs() == dtype.size();
        self.count() >= SHORT_ROW / 2.0 && (0..self.shape.len()).any(is_contiguous)
    }

    /// Where a tile starts in its field.
    fn corner(&self) -> impl Iterator<Item = usize> {
        (0..self.rank()).map(|axis| {
            self.task
                .place
                .map_or(0, |place| place.region.first()[axis] - place.field.first()[axis])
        })
    }

    /// Gives a tensor the rows' axes. One that `is_tile`'s size is addressed as if it had the field's.
    fn lay(&self, mut operand: Operand, rank: usize, is_tile: bool) -> Operand {
        if let (Some(axis), 1) = (self.groups, rank) {
            operand.strides.swap(axis, self.rank() - 1);
        }
        operand =
            operand.from(self.corner().map(|index| if is_tile { -(index as isize) } else { 0 }));
        if let Some(axis) = self.groups {
            operand
                .strides
                .insert(axis, operand.strides[axis].wrapping_mul(self.shape[axis + 1] as isize));
        }
        operand
    }

    pub(super) fn input(&self, input: usize) -> Operand {
        self.lay(
            Operand::input(self.task, input, self.rank()),
            self.task.inputs.get(input).rank(),
            input > 0,
        )
    }

    pub(super) fn output(&self, output: usize) -> Operand {
        self.lay(
            Operand::output(self.task, output, self.rank()),
            self.task.outputs.get(output).rank(),
            true,
        )
    }

    /// One value for each row, in scratch memory.
    pub(super) fn statistic(&self, number: usize) -> Operand {
        let (mut strides, mut stride) =
            (PerAxis::from_elem(0, self.shape.len()), self.work.size() as isize);
        for axis in (0..self.shape.len()).rev().filter(|&axis| !self.folded.has(axis)) {
            (strides[axis], stride) = (stride, stride.wrapping_mul(self.shape[axis] as isize));
        }
        Operand {
            base: Base::Scratch(
                AxisSet(!self.folded.0)
                    .count(&self.shape)
                    .saturating_mul(STATISTICS * self.work.size()),
            ),
            dtype: self.work,
            offset: stride.wrapping_mul(number as isize),
            strides,
        }
    }

    fn is_cut(&self) -> bool {
        self.task.place.is_some_and(|place| place.region.size() != place.field.size())
    }

    /// Hands on a program that folds the rows.
    pub(super) fn fold(
        &self,
        leader: &Operand,
        write: &dyn Fn(&mut Builder<'_>),
        each: EachWork<'_>,
    ) -> Result<()> {
        schedule(self.task, (&self.shape, self.folded.0), leader, write, each)
    }

    pub(super) fn forward(&self, formula: &dyn RowFormula, each: EachWork<'_>) -> Result<()> {
        if self.is_cut() {
            return self.forward_cut(formula, each);
        }
        let write = |builder: &mut Builder<'_>| {
            let output = self.output(0);
            let statistics = formula.statistics(
                self,
                builder,
                Some(&output)
                    .filter(|output| output.dtype == self.work && self.count() > SHORT_ROW),
            );
            let value = formula.element(
                self,
                builder,
                &|builder, input| builder.read(&self.input(input)),
                &statistics,
            );
            builder.write(&output, value);
        };
        self.fold(&self.input(0), &write, each)
    }

    fn forward_cut(&self, formula: &dyn RowFormula, each: EachWork<'_>) -> Result<()> {
        let count = core::cell::Cell::new(0);
        let keep = |builder: &mut Builder<'_>| {
            let statistics = formula.statistics(self, builder, None);
            statistics
                .iter()
                .enumerate()
                .for_each(|(number, &value)| builder.write(&self.statistic(number), value));
            count.set(statistics.len());
        };
        self.fold(&self.input(0), &keep, each)?;
        self.for_each_box(|first, size| {
            let at = |operand: Operand| operand.from(first.iter().map(|&index| index as isize));
            let write = |builder: &mut Builder<'_>| {
                let statistics: Statistics = (0..count.get())
                    .map(|number| builder.read(&at(self.statistic(number))))
                    .collect();
                let value = formula.element(
                    self,
                    builder,
                    &|builder, input| builder.read(&at(self.input(input))),
                    &statistics,
                );
                builder.write(&at(self.output(0)), value);
            };
            schedule(self.task, (size, 0), &at(self.output(0)), &write, each)
        })
    }

    /// The tile, on the rows' axes. One that starts or ends inside a group is up to three boxes there.
    fn for_each_box(&self, mut visit: impl FnMut(&[usize], &[usize]) -> Result<()>) -> Result<()> {
        let (mut first, mut size): (Dims, Dims) =
            (self.corner().collect(), self.task.outputs.get(0).shape().into());
        let Some(axis) = self.groups else { return visit(&first, &size) };
        let (group, mut done, end) = (self.shape[axis + 1], first[axis], first[axis] + size[axis]);
        first.insert(axis, 0);
        size.insert(axis, 0);
        while done < end {
            (first[axis], first[axis + 1]) = (done / group, done % group);
            size[axis + 1] = (group - done % group).min(end - done);
            size[axis] = if size[axis + 1] == group { (end - done) / group } else { 1 };
            visit(&first, &size)?;
            done += size[axis] * size[axis + 1];
        }
        Ok(())
    }
}
