//! The norms, as programs on rows.

use smallvec::{SmallVec, smallvec};

use super::program::{Builder, Fill, schedule};
use super::rows::{RowFormula, Rows, STATISTICS, Statistics};
use crate::error::Result;
use crate::kernels::program::formulas::{
    Add, Affine, Deviation, Div, InverseRoot, LessProduct, MeanHigh, MeanLow, Mul, NormGradient,
    Normalized, NormalizedAffine, NormalizedProduct, Product, ShiftedAffine, SquaredDeviation,
};
use crate::kernels::program::{Program, Value};
use crate::ops::{GroupNorm, LayerNorm, RmsNorm, Scaling};
use crate::work::{Builtin, Domain, EachWork, Fusable, Site, Task, Values};

/// Its statistics are a scale, and then the mean in two parts if it is centred.
pub(super) struct Norm {
    is_centred: bool,
    scaling: Scaling,
}

impl Norm {
    fn normalized(site: &Site, program: &mut Program, x: Value, statistics: &[Value]) -> Value {
        match *statistics {
            [scale, high, low] => {
                program.apply(Normalized::KERNEL, site.work, &[x, high, low, scale])
            }
            _ => program.apply(Mul::KERNEL, site.work, &[x, statistics[0]]),
        }
    }

    /// The number of each input's gradient among the outputs: for `x`, the weight and the bias.
    fn outputs(&self, task: &Task<'_>) -> [Option<usize>; 3] {
        let inputs = [Some(0), self.scaling.weight(), self.scaling.bias()];
        inputs.map(|input| {
            input
                .filter(|&input| task.wanted.has(input))
                .map(|input| (0..input).filter(|&earlier| task.wanted.has(earlier)).count())
        })
    }

    /// The inputs are the gradient, and then the forward ones.
    fn backward(&self, rows: &Rows<'_>, each: EachWork<'_>) -> Result<()> {
        let (task, [of_x, of_weight, of_bias]) = (rows.task, self.outputs(rows.task));
        if task.inputs.get(0).is_empty() {
            return (0..task.outputs.len()).try_for_each(|output| each(&Fill::zeros(output)));
        }
        let site = rows.site();
        let along_rows = |builder: &mut Builder<'_>| {
            let inputs = rows.read(builder, &[]);
            let statistics = self.statistics(&site, builder, inputs[1]);
            for (number, &value) in statistics.iter().enumerate().filter(|_| of_weight.is_some()) {
                builder.write(&rows.statistic(number), value);
            }
            if let Some(output) = of_x {
                let gradient = self.gradient_of_x(&site, builder, &inputs, &statistics);
                builder.write(&rows.output(output), gradient);
            }
        };
        match rows.channels {
            _ if of_x.or(of_weight).is_none() => {}
            Some(_) => self.backward_by_channel(rows, of_x, each)?,
            None => rows.fold(&rows.input(1), &along_rows, each)?,
        }
        let summed_axes = |output: usize| rows.output(output).still_axes(&rows.shape);
        let mut pending: SmallVec<[usize; 2]> =
            [of_weight, of_bias].into_iter().flatten().collect();
        while let Some(folded) = pending.first().copied().map(summed_axes) {
            let across_rows = |builder: &mut Builder<'_>| {
                for &output in pending.iter().filter(|&&output| summed_axes(output) == folded) {
                    let mut terms = builder.read(&rows.input(0));
                    if Some(output) == of_weight {
                        let count = if self.is_centred { STATISTICS } else { 1 };
                        let statistics = rows.read_statistics(builder, count);
                        let x = builder.read(&rows.input(1));
                        terms = times_normalized(&site, builder, [terms, x], &statistics);
                    }
                    let gradient = if folded == 0 { terms } else { builder.sum(terms) };
                    builder.write(&rows.output(output), gradient);
                }
            };
            schedule(task, (&rows.shape, folded), &rows.input(0), &across_rows, each)?;
            pending.retain(|output| summed_axes(*output) != folded);
        }
        Ok(())
    }

    /// The weighted gradient, and its product with the normalised row. The inputs are the gradient, and then the forward ones.
    pub(super) fn gradient_terms(
        &self,
        site: &Site,
        program: &mut Program,
        inputs: &[Value],
        statistics: &[Value],
    ) -> [Value; 2] {
        let mut grad = inputs[0];
        if let Some(weight) = self.scaling.weight() {
            grad = program.apply(Mul::KERNEL, site.work, &[grad, inputs[1 + weight]]);
        }
        [grad, times_normalized(site, program, [grad, inputs[1]], statistics)]
    }

    fn gradient_of_x(
        &self,
        site: &Site,
        program: &mut Program,
        inputs: &[Value],
        statistics: &[Value],
    ) -> Value {
        let [grad, products] = self.gradient_terms(site, program, inputs, statistics);
        let along = mean(site, program, products);
        let constant = if self.is_centred {
            mean(site, program, grad)
        } else {
            program.constant(site.work, 0.0)
        };
        scaled_rest(site, program, [grad, inputs[1]], [constant, along], statistics)
    }

    pub(super) fn inverse_root(
        &self,
        site: &Site,
        program: &mut Program,
        sum: Value,
        low: Value,
    ) -> Value {
        let [count, epsilon] = [site.count as f64, self.scaling.epsilon]
            .map(|value| program.constant(site.work, value));
        program.apply(InverseRoot::KERNEL, site.work, &[sum, count, low, epsilon])
    }
}

/// The sum of some terms, over the count of a row's elements.
pub(super) fn mean(site: &Site, program: &mut Program, terms: Value) -> Value {
    let (sum, count) = (program.sum(terms), program.constant(site.work, site.count as f64));
    program.apply(Div::KERNEL, site.work, &[sum, count])
}

/// A row's mean and what rounding took from it, from its deviations from its `first` element.
pub(super) fn mean_in_parts(
    site: &Site,
    program: &mut Program,
    first: Value,
    deviations: Value,
) -> Statistics {
    let (sum, count) = (program.sum(deviations), program.constant(site.work, site.count as f64));
    let parts = [MeanHigh::KERNEL, MeanLow::KERNEL].into_iter();
    parts.map(|part| program.apply(part, site.work, &[first, sum, count])).collect()
}

/// The statistics, with a mean of zero if they have none.
fn with_mean(site: &Site, program: &mut Program, statistics: &[Value]) -> [Value; STATISTICS] {
    let zero = program.constant(site.work, 0.0);
    core::array::from_fn(|number| statistics.get(number).copied().unwrap_or(zero))
}

fn times_normalized(
    site: &Site,
    program: &mut Program,
    [grad, x]: [Value; 2],
    statistics: &[Value],
) -> Value {
    let [scale, high, low] = with_mean(site, program, statistics);
    program.apply(NormalizedProduct::KERNEL, site.work, &[grad, x, high, low, scale])
}

/// The gradient of `x`, from the means of the [two terms](Norm::gradient_terms).
pub(super) fn scaled_rest(
    site: &Site,
    program: &mut Program,
    [grad, x]: [Value; 2],
    [constant, along]: [Value; 2],
    statistics: &[Value],
) -> Value {
    let [scale, high, low] = with_mean(site, program, statistics);
    let slope = program.apply(Mul::KERNEL, site.work, &[along, scale]);
    let constant = program.apply(LessProduct::KERNEL, site.work, &[constant, low, slope]);
    program.apply(NormGradient::KERNEL, site.work, &[grad, x, high, slope, constant, scale])
}

impl RowFormula for Norm {
    fn statistics(&self, site: &Site, program: &mut Program, x: Value) -> Statistics {
        let work = site.work;
        let mut statistics: Statistics = smallvec![];
        let sum = if self.is_centred {
            let x = program.convert(x, work);
            let first = program.first(x);
            let deviations = program.apply(Deviation::KERNEL, work, &[x, first]);
            statistics = mean_in_parts(site, program, first, deviations);
            let squares = program.apply(SquaredDeviation::KERNEL, work, &[x, statistics[0]]);
            program.sum(squares)
        } else {
            let x = program.convert_terms(x, work);
            program.sum_of_squares(x)
        };
        let low = statistics.get(1).copied().unwrap_or_else(|| program.constant(work, 0.0));
        statistics.insert(0, self.inverse_root(site, program, sum, low));
        statistics
    }

    fn element(
        &self,
        site: &Site,
        program: &mut Program,
        inputs: &[Value],
        statistics: &[Value],
    ) -> Value {
        let (x, work) = (inputs[0], site.work);
        let [weight, bias] = [self.scaling.weight(), self.scaling.bias()]
            .map(|input| input.map(|input| inputs[input]));
        match (statistics, weight, bias) {
            (&[scale], Some(weight), None) => {
                let dtype = if site.result == x.dtype { x.dtype } else { work };
                program.apply(Product::KERNEL, dtype, &[x, weight, scale])
            }
            // The weight and the bias take in the statistics first, which leaves less for each element.
            (&[scale, high, low], Some(weight), Some(bias)) if site.shares_parameters => {
                let weight = program.apply(Mul::KERNEL, work, &[scale, weight]);
                let bias = program.apply(LessProduct::KERNEL, work, &[bias, low, weight]);
                program.apply(ShiftedAffine::KERNEL, work, &[x, high, weight, bias])
            }
            // Lanes that run across the rows would need a register for each of the six inputs.
            (&[scale, high, low], Some(weight), Some(bias)) if site.is_innermost => {
                program.apply(NormalizedAffine::KERNEL, work, &[x, weight, bias, high, low, scale])
            }
            _ => {
                let normal = Self::normalized(site, program, x, statistics);
                match (weight, bias) {
                    (Some(weight), Some(bias)) => {
                        program.apply(Affine::KERNEL, work, &[normal, weight, bias])
                    }
                    (Some(weight), None) => program.apply(Mul::KERNEL, work, &[normal, weight]),
                    (None, Some(bias)) => program.apply(Add::KERNEL, work, &[normal, bias]),
                    (None, None) => normal,
                }
            }
        }
    }
}

macro_rules! norms {
    ($($op:ident: $is_centred:literal, |$self:ident, $task:ident| $rows:expr;)+) => {$(
        impl $op {
            fn norm(&self) -> Norm {
                Norm { is_centred: $is_centred, scaling: self.scaling }
            }

            fn rows<'a>(&$self, $task: &'a Task<'a>) -> Result<Rows<'a>> {
                Ok($rows)
            }
        }

        impl Builtin for $op {
            fn lower(&self, task: &Task<'_>, each: EachWork<'_>) -> Result<()> {
                let (norm, rows) = (self.norm(), self.rows(task)?);
                match rows.channels {
                    _ if task.is_backward => norm.backward(&rows, each),
                    Some(_) => norm.forward_by_channel(&rows, each),
                    None => rows.forward(&norm, each),
                }
            }

            fn as_fusable(&self) -> Option<&dyn Fusable> {
                Some(self)
            }
        }

        impl Fusable for $op {
            fn domain(&self, task: &Task<'_>) -> Option<Domain> {
                self.rows(task).ok().filter(|_| !task.is_backward)?.domain()
            }

            fn emit(&self, site: &Site, program: &mut Program, inputs: &[Value]) -> Values {
                smallvec![self.norm().forward(site, program, inputs)]
            }
        }
    )+};
}

norms! {
    LayerNorm: true, |self, task| Rows::new(task, self.axis_set(task.inputs.get(0).rank())?);
    RmsNorm: false, |self, task| Rows::new(task, self.axis_set(task.inputs.get(0).rank())?);
    GroupNorm: true, |self, task| {
        let whole = task.place.map_or(task.inputs.get(0).shape(), |place| place.shape);
        let axis = self.channel_axis(whole.len());
        Rows::of_groups(task, axis, whole[axis] / self.groups())
    };
}
