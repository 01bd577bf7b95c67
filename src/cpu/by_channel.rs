//! Group norms with the channels last, as several programs.
//!
//! A group's few channels would leave the lanes empty. So each sum is first taken for each channel, with the lanes
//! across all groups, and the statistics are kept for each channel too.

use smallvec::smallvec;

use super::norm::{Norm, mean, mean_in_parts, scaled_rest};
use super::program::{Builder, Operand, schedule};
use super::rows::{RowFormula, Rows, STATISTICS, SUMS, Statistics};
use crate::error::Result;
use crate::kernels::program::Value;
use crate::kernels::program::formulas::{Deviation, ShiftedAffine, SquaredDeviation};
use crate::tensor::Dims;
use crate::work::{EachWork, Site};

/// Makes a row's statistics from its channels' sums.
type Finish<'a> = &'a dyn Fn(&mut Builder<'_>, &[Value]) -> Statistics;

impl Rows<'_> {
    /// The input at each row's first position, for each of its channels.
    fn at_first_position(&self, mut operand: Operand) -> Operand {
        let axes = (0..self.shape.len()).filter(|&axis| self.positions().has(axis));
        axes.for_each(|axis| operand.strides[axis] = 0);
        operand
    }

    /// Sums some `terms` over the positions of each [channel](Self::channels), so that the lanes run across the groups.
    /// A small program then gives those sums to `finish`, which folds them into the statistics from `first` on.
    fn sum_by_channel(
        &self,
        terms: &dyn Fn(&mut Builder<'_>) -> Statistics,
        (first, finish): (usize, Finish<'_>),
        each: EachWork<'_>,
    ) -> Result<()> {
        let (positions, count) = (self.positions(), core::cell::Cell::new(0));
        let partial = |number: usize| self.statistic(STATISTICS + SUMS + number);
        let over_positions = |builder: &mut Builder<'_>| {
            for terms in terms(builder) {
                let sum = builder.sum(terms);
                builder.write(&partial(count.replace(count.get() + 1)), sum);
            }
        };
        schedule(self.task, (&self.shape, positions.0), &self.input(0), &over_positions, each)?;
        let over_channels = |builder: &mut Builder<'_>| {
            let sums: Statistics =
                (0..count.get()).map(|sum| builder.read(&partial(sum))).collect();
            for (number, value) in (first..).zip(finish(builder, &sums)) {
                let operand = builder.bind(&self.statistic(number));
                builder.store_along_row(operand, value);
            }
        };
        let len = |axis: usize| if positions.has(axis) { 1 } else { self.shape[axis] };
        let shape: Dims = (0..self.shape.len()).map(len).collect();
        schedule(self.task, (&shape, self.folded.0), &partial(0), &over_channels, each)
    }

    /// Hands on a program that writes an output element by element.
    fn map(
        &self,
        output: usize,
        value: &dyn Fn(&mut Builder<'_>, &[Value]) -> Value,
        each: EachWork<'_>,
    ) -> Result<()> {
        let write = |builder: &mut Builder<'_>| {
            let inputs = self.read(builder, &[]);
            let value = value(builder, &inputs);
            builder.write(&self.output(output), value);
        };
        schedule(self.task, (&self.shape, 0), &self.output(output), &write, each)
    }
}

impl Norm {
    /// Leaves the statistics of one of the inputs in scratch memory. It must be centred.
    fn keep_statistics(&self, rows: &Rows<'_>, input: usize, each: EachWork<'_>) -> Result<()> {
        let (site @ Site { work, .. }, x) = (&rows.site(), rows.input(input));
        let firsts = rows.at_first_position(x.clone());
        let less = |builder: &mut Builder<'_>, formula, centre: &Operand| {
            let inputs = [&x, centre].map(|operand| builder.read(operand));
            smallvec![builder.apply(formula, *work, &inputs)]
        };
        // Each channel's deviations are from its own first element, and are then moved to the row's.
        let centre = |builder: &mut Builder<'_>, sums: &[Value]| {
            let firsts = builder.read(&firsts);
            let firsts = builder.convert(firsts, *work);
            let (first, positions) =
                (builder.first(firsts), rows.positions().count(&rows.shape) as f64);
            let positions = builder.constant(*work, positions);
            let moved =
                builder.apply(ShiftedAffine::KERNEL, *work, &[firsts, first, positions, sums[0]]);
            mean_in_parts(site, builder, first, moved)
        };
        rows.sum_by_channel(
            &|builder| less(builder, Deviation::KERNEL, &firsts),
            (1, &centre),
            each,
        )?;
        let scale = |builder: &mut Builder<'_>, sums: &[Value]| {
            let (sum, low) = (builder.sum(sums[0]), builder.read(&rows.statistic(2)));
            let low = builder.first(low);
            smallvec![self.inverse_root(site, builder, sum, low)]
        };
        let high = rows.statistic(1);
        rows.sum_by_channel(
            &|builder| less(builder, SquaredDeviation::KERNEL, &high),
            (0, &scale),
            each,
        )
    }

    pub(super) fn forward_by_channel(&self, rows: &Rows<'_>, each: EachWork<'_>) -> Result<()> {
        let site = Site { shares_parameters: false, is_innermost: true, ..rows.site() };
        let element = |builder: &mut Builder<'_>, inputs: &[Value]| {
            let statistics = rows.read_statistics(builder, STATISTICS);
            self.element(&site, builder, inputs, &statistics)
        };
        self.keep_statistics(rows, 0, each)?;
        rows.map(0, &element, each)
    }

    /// Keeps the statistics, and writes the gradient of `x` if it has an output.
    pub(super) fn backward_by_channel(
        &self,
        rows: &Rows<'_>,
        output: Option<usize>,
        each: EachWork<'_>,
    ) -> Result<()> {
        self.keep_statistics(rows, 1, each)?;
        let (Some(output), site) = (output, &rows.site()) else { return Ok(()) };
        let terms = |builder: &mut Builder<'_>| {
            let (inputs, statistics) =
                (rows.read(builder, &[]), rows.read_statistics(builder, STATISTICS));
            Statistics::from_slice(&self.gradient_terms(site, builder, &inputs, &statistics))
        };
        let means = |builder: &mut Builder<'_>, sums: &[Value]| {
            sums.iter().map(|&sums| mean(site, builder, sums)).collect()
        };
        rows.sum_by_channel(&terms, (STATISTICS, &means), each)?;
        let gradient = |builder: &mut Builder<'_>, inputs: &[Value]| {
            let kept = rows.read_statistics(builder, STATISTICS + SUMS);
            let (statistics, means) = kept.split_at(STATISTICS);
            let [grad, _] = self.gradient_terms(site, builder, inputs, statistics);
            scaled_rest(site, builder, [grad, inputs[1]], [means[0], means[1]], statistics)
        };
        rows.map(output, &gradient, each)
    }
}
