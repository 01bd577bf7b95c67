//! What softmax and the norms share: a few statistics of each row, and then a formula of them and each element.
//!
//! One program does both while the row is in the cache. A tile that cuts its rows takes two, and keeps the statistics in
//! scratch memory between them.

use smallvec::SmallVec;

use super::program::{Base, Builder, Operand, domain, schedule};
use crate::error::Result;
use crate::kernels::loops::PerAxis;
use crate::kernels::program::{Program, Value};
use crate::ops::AxisSet;
use crate::tensor::Dims;
use crate::work::{Domain, EachWork, Site, Task, Values};

/// The fewest elements that make a row long, and that are many to share a parameter.
const LONG_ROW: usize = 32;
const MANY: usize = 64;

/// The fewest positions of a group that repay summing each channel apart, and the channels that fill the lanes anyway.
const LEAST_POSITIONS: usize = 32;
const LONG_GROUP: usize = 64;

/// The most statistics of a row.
pub(super) const STATISTICS: usize = 3;

/// The most sums that are taken [by channel](super::by_channel) at once.
pub(super) const SUMS: usize = 2;

pub(super) type Statistics = SmallVec<[Value; STATISTICS]>;

/// The forward input, or a tile's field in it, as rows.
pub(super) struct Rows<'a> {
    pub(super) task: &'a Task<'a>,
    /// With any groups as an axis of their own.
    pub(super) shape: Dims,
    pub(super) folded: AxisSet,
    /// The channels' axis, if it is split into the groups and the channels of one.
    groups: Option<usize>,
    /// The axis of a group's channels, if they are few and lie side by side with those of the other groups.
    pub(super) channels: Option<usize>,
}

/// An operator on rows.
pub(super) trait RowFormula {
    fn statistics(&self, site: &Site, program: &mut Program, x: Value) -> Statistics;

    fn element(
        &self,
        site: &Site,
        program: &mut Program,
        inputs: &[Value],
        statistics: &[Value],
    ) -> Value;

    fn forward(&self, site: &Site, program: &mut Program, inputs: &[Value]) -> Value {
        let statistics = self.statistics(site, program, inputs[0]);
        self.element(site, program, inputs, &statistics)
    }
}

impl<'a> Rows<'a> {
    /// The first input has the shape, in either pass.
    pub(super) fn new(task: &'a Task<'a>, folded: AxisSet) -> Self {
        Self {
            task,
            shape: task.inputs.get(0).shape().into(),
            folded,
            groups: None,
            channels: None,
        }
    }

    /// A row is the positions of `channels` neighbouring channels of one sample.
    pub(super) fn of_groups(task: &'a Task<'a>, axis: usize, channels: usize) -> Self {
        let mut rows = Self { groups: Some(axis), ..Self::new(task, AxisSet(!1 & !(1 << axis))) };
        rows.shape[axis] = rows.shape[axis].checked_div(channels).unwrap_or(0);
        rows.shape.insert(axis + 1, channels);
        let is_interleaved = task.inputs.get(0).strides()[axis].unsigned_abs() == 1
            && (2..LONG_GROUP).contains(&channels)
            && rows.shape[axis] > 1
            && rows.folded.count(&rows.shape) / channels >= LEAST_POSITIONS;
        rows.channels = (is_interleaved && task.place.is_none()).then_some(axis + 1);
        rows
    }

    fn rank(&self) -> usize {
        self.task.inputs.get(0).rank()
    }

    pub(super) fn site(&self) -> Site {
        let (Operand { strides, dtype, .. }, count) =
            (self.input(0), self.folded.count(&self.shape));
        let is_contiguous =
            |axis: usize| self.folded.has(axis) && strides[axis].unsigned_abs() == dtype.size();
        let shared_by = |input: usize| {
            AxisSet(self.folded.0 & self.input(input).still_axes(&self.shape)).count(&self.shape)
        };
        Site {
            count,
            is_innermost: count >= LONG_ROW && (0..self.shape.len()).any(is_contiguous),
            shares_parameters: (1..self.task.inputs.len()).all(|input| shared_by(input) >= MANY),
            ..Site::new(self.task)
        }
    }

    /// `None` if they take several programs.
    pub(super) fn domain(&self) -> Option<Domain> {
        let inputs = (0..self.task.inputs.len()).map(|input| self.input(input));
        let operands = &mut inputs.chain([self.output(0)]);
        self.channels.is_none().then(|| domain((&self.shape, self.folded.0), operands, self.site()))
    }

    /// Every input, from an index on.
    pub(super) fn read(&self, builder: &mut Builder<'_>, first: &[usize]) -> Values {
        let mut values = Values::new();
        for input in 0..self.task.inputs.len() {
            let first = first.iter().map(|&index| index as isize);
            values.push(builder.read(&self.input(input).from(first)));
        }
        values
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

    /// The folded axes, less that of any [channels](Self::channels).
    pub(super) fn positions(&self) -> AxisSet {
        AxisSet(self.folded.0 & !self.channels.map_or(0, |axis| 1 << axis))
    }

    /// One value for each row, or for each of its [channels](Self::channels), in scratch memory.
    pub(super) fn statistic(&self, number: usize) -> Operand {
        let (work, positions) = (Site::new(self.task).work, self.positions());
        let (mut strides, mut stride) =
            (PerAxis::from_elem(0, self.shape.len()), work.size() as isize);
        for axis in (0..self.shape.len()).rev().filter(|&axis| !positions.has(axis)) {
            (strides[axis], stride) = (stride, stride.wrapping_mul(self.shape[axis] as isize));
        }
        let tables = STATISTICS + if self.channels.is_some() { 2 * SUMS } else { 0 };
        Operand {
            base: Base::Scratch(
                AxisSet(!positions.0).count(&self.shape).saturating_mul(tables * work.size()),
            ),
            dtype: work,
            offset: stride.wrapping_mul(number as isize),
            strides,
        }
    }

    pub(super) fn read_statistics(
        &self,
        builder: &mut Builder<'_>,
        count: usize,
    ) -> SmallVec<[Value; STATISTICS + SUMS]> {
        (0..count).map(|number| builder.read(&self.statistic(number))).collect()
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
            let (site, output, inputs) = (self.site(), self.output(0), self.read(builder, &[]));
            let site = Site { parking: builder.parking(&site, &output), ..site };
            let value = formula.forward(&site, builder, &inputs);
            builder.write(&output, value);
        };
        self.fold(&self.input(0), &write, each)
    }

    fn forward_cut(&self, formula: &dyn RowFormula, each: EachWork<'_>) -> Result<()> {
        let (site, count) = (self.site(), core::cell::Cell::new(0));
        let keep = |builder: &mut Builder<'_>| {
            let x = builder.read(&self.input(0));
            let statistics = formula.statistics(&site, builder, x);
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
                let inputs = self.read(builder, first);
                let value = formula.element(&site, builder, &inputs, &statistics);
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
