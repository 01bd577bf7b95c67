//! The norms, as programs on rows.

use smallvec::{SmallVec, smallvec};

use super::program::{Builder, Fill, Operand, schedule};
use super::rows::{RowFormula, Rows, Statistics};
use crate::error::Result;
use crate::kernels::program::Value;
use crate::kernels::program::formulas::{
    Add, Affine, Deviation, Div, InverseRoot, LessProduct, MeanHigh, MeanLow, Mul, NormGradient,
    Normalized, NormalizedAffine, Product, ShiftedAffine, SquaredDeviation,
};
use crate::ops::{AxisSet, GroupNorm, LayerNorm, RmsNorm, Scaling};
use crate::work::{Builtin, EachWork, Task};

const MANY: usize = 64;

/// Its statistics are a scale, and then the mean in two parts if it is centred.
struct Norm {
    is_centred: bool,
    scaling: Scaling,
}

impl Norm {
    fn measure(
        &self,
        rows: &Rows<'_>,
        builder: &mut Builder<'_>,
        mut input: Operand,
    ) -> Statistics {
        let (x, work) = (builder.read(&input), rows.work);
        let [count, epsilon] =
            [rows.count(), self.scaling.epsilon].map(|value| builder.constant(work, value));
        let mut statistics: Statistics = smallvec![];
        let sum = if self.is_centred {
            input
                .strides
                .iter_mut()
                .enumerate()
                .filter(|(axis, _)| rows.folded.has(*axis))
                .for_each(|(_, stride)| *stride = 0);
            let first = builder.read_per_row(&input);
            let deviations = builder.apply(Deviation::KERNEL, work, &[x, first]);
            let sum = builder.sum(deviations);
            statistics.extend(
                [MeanHigh::KERNEL, MeanLow::KERNEL]
                    .map(|part| builder.apply(part, work, &[first, sum, count])),
            );
            let squares = builder.apply(SquaredDeviation::KERNEL, work, &[x, statistics[0]]);
            builder.sum(squares)
        } else {
            let x = builder.convert_terms(x, work);
            builder.sum_of_squares(x)
        };
        let low = statistics.get(1).copied().unwrap_or_else(|| builder.constant(work, 0.0));
        statistics.insert(0, builder.apply(InverseRoot::KERNEL, work, &[sum, count, low, epsilon]));
        statistics
    }

    fn normalized(
        rows: &Rows<'_>,
        builder: &mut Builder<'_>,
        x: Value,
        statistics: &[Value],
    ) -> Value {
        match *statistics {
            [scale, high, low] => {
                builder.apply(Normalized::KERNEL, rows.work, &[x, high, low, scale])
            }
            _ => builder.apply(Mul::KERNEL, rows.work, &[x, statistics[0]]),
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
        let (task, work, [of_x, of_weight, of_bias]) =
            (rows.task, rows.work, self.outputs(rows.task));
        if task.inputs.get(0).is_empty() {
            return (0..task.outputs.len()).try_for_each(|output| each(&Fill::zeros(output)));
        }
        let along_rows = |builder: &mut Builder<'_>| {
            let statistics = self.measure(rows, builder, rows.input(1));
            for (number, &value) in statistics.iter().enumerate().filter(|_| of_weight.is_some()) {
                builder.write(&rows.statistic(number), value);
            }
            if let Some(output) = of_x {
                let gradient = self.gradient_of_x(rows, builder, &statistics);
                builder.write(&rows.output(output), gradient);
            }
        };
        if of_x.or(of_weight).is_some() {
            rows.fold(&rows.input(1), &along_rows, each)?;
        }
        let summed_axes = |output: usize| rows.output(output).still_axes(&rows.shape);
        let mut pending: SmallVec<[usize; 2]> =
            [of_weight, of_bias].into_iter().flatten().collect();
        while let Some(folded) = pending.first().copied().map(summed_axes) {
            let across_rows = |builder: &mut Builder<'_>| {
                for &output in pending.iter().filter(|&&output| summed_axes(output) == folded) {
                    let mut terms = builder.read(&rows.input(0));
                    if Some(output) == of_weight {
                        let statistics: Statistics = (0..if self.is_centred { 3 } else { 1 })
                            .map(|number| builder.read(&rows.statistic(number)))
                            .collect();
                        let x = builder.read(&rows.input(1));
                        let normal = Self::normalized(rows, builder, x, &statistics);
                        terms = builder.apply(Mul::KERNEL, work, &[terms, normal]);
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

    fn gradient_of_x(
        &self,
        rows: &Rows<'_>,
        builder: &mut Builder<'_>,
        statistics: &[Value],
    ) -> Value {
        let ([mut grad, x], work) =
            ([0, 1].map(|input| builder.read(&rows.input(input))), rows.work);
        if let Some(weight) = self.scaling.weight() {
            let weight = builder.read(&rows.input(1 + weight));
            grad = builder.apply(Mul::KERNEL, work, &[grad, weight]);
        }
        let (normal, count) =
            (Self::normalized(rows, builder, x, statistics), builder.constant(work, rows.count()));
        let mean_of = |builder: &mut Builder<'_>, terms: Value| {
            let sum = builder.sum(terms);
            builder.apply(Div::KERNEL, work, &[sum, count])
        };
        let products = builder.apply(Mul::KERNEL, work, &[grad, normal]);
        let along = mean_of(builder, products);
        let mean =
            if self.is_centred { mean_of(builder, grad) } else { builder.constant(work, 0.0) };
        let rest = builder.apply(NormGradient::KERNEL, work, &[grad, normal, mean, along]);
        builder.apply(Mul::KERNEL, work, &[rest, statistics[0]])
    }
}

impl RowFormula for Norm {
    fn statistics(
        &self,
        rows: &Rows<'_>,
        builder: &mut Builder<'_>,
        _: Option<&Operand>,
    ) -> Statistics {
        self.measure(rows, builder, rows.input(0))
    }

    fn element(
        &self,
        rows: &Rows<'_>,
        builder: &mut Builder<'_>,
        read: &dyn Fn(&mut Builder<'_>, usize) -> Value,
        statistics: &[Value],
    ) -> Value {
        let (x, [weight, bias]) = (
            read(builder, 0),
            [self.scaling.weight(), self.scaling.bias()]
                .map(|input| input.map(|input| read(builder, input))),
        );
        if let (&[scale], Some(weight), None) = (statistics, weight, bias) {
            let dtype = if rows.output(0).dtype == x.dtype { x.dtype } else { rows.work };
            return builder.apply(Product::KERNEL, dtype, &[x, weight, scale]);
        }
        // Where many elements of a row share a weight and a bias, those take in the statistics first, which leaves less for each element.
        let shared_by = |input: usize| {
            AxisSet(rows.folded.0 & rows.input(input).still_axes(&rows.shape)).count(&rows.shape)
        };
        if let (&[scale, high, low], Some(weight), Some(bias)) = (statistics, weight, bias) {
            if shared_by(1).min(shared_by(2)) < MANY {
                // Lanes that run across the rows would need a register for each of the six inputs.
                if rows.is_innermost() {
                    return builder.apply(
                        NormalizedAffine::KERNEL,
                        rows.work,
                        &[x, weight, bias, high, low, scale],
                    );
                }
                let normal = Self::normalized(rows, builder, x, statistics);
                return builder.apply(Affine::KERNEL, rows.work, &[normal, weight, bias]);
            }
            let weight = builder.apply(Mul::KERNEL, rows.work, &[scale, weight]);
            let bias = builder.apply(LessProduct::KERNEL, rows.work, &[bias, low, weight]);
            return builder.apply(ShiftedAffine::KERNEL, rows.work, &[x, high, weight, bias]);
        }
        let mut value = Self::normalized(rows, builder, x, statistics);
        for (formula, parameter) in [(Mul::KERNEL, weight), (Add::KERNEL, bias)] {
            value = parameter
                .map_or(value, |parameter| builder.apply(formula, rows.work, &[value, parameter]));
        }
        value
    }
}

macro_rules! norms {
    ($($op:ident: $is_centred:literal, |$self:ident, $task:ident| $rows:expr;)+) => {$(
        impl Builtin for $op {
            fn lower(&$self, $task: &Task<'_>, each: EachWork<'_>) -> Result<()> {
                let (norm, rows) = (Norm { is_centred: $is_centred, scaling: $self.scaling }, $rows);
                if $task.is_backward { norm.backward(&rows, each) } else { rows.forward(&norm, each) }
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
