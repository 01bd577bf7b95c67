//! The pooling engine's routes, and windows too long for the reference.

use std::collections::BTreeSet;

use oplane::DType::{self, *};
use oplane::{AvgPool, Backward, Context, IndexOrder, MaxPool, Pool, RunOptions, Tier};

use crate::cases::{AnyOperator, Buffer, Case, Choices, Random, Reversed};
use crate::property::every_form;
use crate::support::{numbers, run_into, tiers};

/// The words with which a printed plan names its route.
const ROUTES: [&str; 13] = [
    "staged",
    "axes",
    "then axis",
    "transposed",
    "along the taps",
    "in parts",
    "in shared parts",
    "by running folds",
    "divided by a table",
    "summed in place",
    "summed in a buffer",
    "summed in a sparse table",
    "saved indices renumbered",
];

#[test]
fn generated_cases_reach_each_route_and_name_their_variant() {
    let forms = Vec::from_iter(every_form().filter(|form| form.0.rank.is_some()));
    let (mut random, mut missing) = (Random(1), BTreeSet::from(ROUTES));
    let context = Context::builder().tier(Tier::Portable).build();
    for &(variant, mode) in forms.iter().cycle().take(4 * forms.len()) {
        let case = Case::generate(&mut Choices::new(&random.bytes()), variant, mode, 4000);
        let plan = case.plan(&context).unwrap().to_string();
        if case.outputs[0].spec.is_empty() {
            continue;
        }
        let name = format!("-{}d-{}", variant.rank.unwrap(), variant.input);
        assert!(plan.contains(&name), "{name} is missing from: {plan}");
        if missing.extract_if(.., |route| plan.contains(route)).count() > 0 {
            case.check().unwrap();
        }
    }
    assert_eq!(missing, BTreeSet::new());
}

/// One plane with "same" padding, and an odd window on each axis.
#[derive(Debug)]
struct Long {
    lens: &'static [usize],
    taps: usize,
    stride: usize,
}

const LONG: [Long; 8] = [
    Long { lens: &[9000], taps: 1025, stride: 1 },
    Long { lens: &[9000], taps: 601, stride: 3 },
    Long { lens: &[150, 170], taps: 101, stride: 1 },
    Long { lens: &[130, 300], taps: 33, stride: 2 },
    Long { lens: &[700, 420], taps: 29, stride: 1 },
    Long { lens: &[30, 31, 32], taps: 27, stride: 1 },
    Long { lens: &[26, 25, 4, 17], taps: 25, stride: 1 },
    Long { lens: &[14, 13, 14, 15], taps: 13, stride: 1 },
];

impl Long {
    fn op<R: Default>(&self) -> Pool<R> {
        let (rank, pad) = (self.lens.len(), self.taps / 2);
        let op = Pool::new(vec![self.taps; rank]).strides(vec![self.stride; rank]);
        op.pads(vec![(pad, pad); rank])
    }

    /// The input's and the output's.
    fn shapes(&self) -> [Vec<usize>; 2] {
        let shape = |stride| self.lens.iter().map(move |len| len.div_ceil(stride));
        [1, self.stride].map(|stride| [1, 1].into_iter().chain(shape(stride)).collect())
    }

    /// Folds each window, one axis after another. A gradient folds the windows that have each input.
    fn fold(&self, mut values: Vec<f64>, is_gradient: bool, fold: fn(f64, f64) -> f64) -> Vec<f64> {
        let mut cell = 1;
        for &inputs in self.lens.iter().rev() {
            let (outputs, reach) = (inputs.div_ceil(self.stride), self.taps / 2);
            let (from, to) = if is_gradient { (outputs, inputs) } else { (inputs, outputs) };
            let taps = |index: usize| {
                let (centre, step) =
                    if is_gradient { (index, self.stride) } else { (index * self.stride, 1) };
                centre.saturating_sub(reach).div_ceil(step)..from.min((centre + reach) / step + 1)
            };
            let fold_line = |line: &[f64]| {
                let element = |place: usize| {
                    let window = taps(place / cell).map(|tap| line[tap * cell + place % cell]);
                    window.reduce(fold).unwrap()
                };
                Vec::from_iter((0..to * cell).map(element))
            };
            values = values.chunks(from * cell).flat_map(fold_line).collect();
            cell *= to;
        }
        values
    }

    fn sums(&self, values: Vec<f64>, is_gradient: bool) -> Vec<f64> {
        self.fold(values, is_gradient, |a, b| a + b)
    }

    fn over_counts(&self, values: Vec<f64>) -> Vec<f64> {
        let counts = self.sums(vec![1.0; self.lens.iter().product()], false);
        values.iter().zip(counts).map(|(value, count)| value / count).collect()
    }
}

fn whole_numbers(dtype: DType, shape: &[usize], end: u64) -> Buffer {
    let mut random = Random(end);
    Buffer::holding(dtype, shape, std::iter::repeat_with(|| random.word() % end))
}

/// The outputs, which must not depend on the tier, the threads or scratch memory.
fn run_each_way(
    op: &dyn AnyOperator,
    inputs: &[Buffer],
    dtypes: &[DType],
    shape: &[usize],
) -> Vec<Buffer> {
    let run = |context: Context, has_scratch| {
        let mut outputs = Vec::from_iter(dtypes.iter().map(|&dtype| Buffer::blank(dtype, shape)));
        let options = RunOptions::new().allocate_scratch(has_scratch);
        run_into(&context, op, inputs, &mut outputs, options).unwrap();
        outputs
    };
    let (plain, threads) = (run(Context::new(), false), Context::builder().executor(Reversed(3)));
    for context in tiers().chain([threads.build()]) {
        let mut pairs = run(context, true).into_iter().zip(&plain);
        assert!(pairs.all(|(found, plain)| found.span() == plain.span()), "{op:?}");
    }
    plain
}

#[track_caller]
fn assert_near(found: &Buffer, expected: &[f64], long: &Long) {
    let is_far = |(found, expected): &(f64, &f64)| (found - *expected).abs() > 1e-5 * *expected;
    assert_eq!(numbers(found).into_iter().zip(expected).find(is_far), None, "{long:?}");
}

#[test]
fn long_means() {
    for long in &LONG {
        let (op, [input, output]): (AvgPool, _) = (long.op(), long.shapes());
        for dtype in [F32, U16, I32] {
            let x = [whole_numbers(dtype, &input, 1 << 16)];
            let mut means = long.over_counts(long.sums(numbers(&x[0]), false));
            if !dtype.is_float() {
                means.iter_mut().for_each(|mean| *mean = mean.round());
            }
            assert_near(&run_each_way(&op, &x, &[dtype], &output)[0], &means, long);
        }
        let gradient = [whole_numbers(F32, &output, 100)];
        let expected = long.sums(long.over_counts(numbers(&gradient[0])), true);
        let found = run_each_way(&Backward::new(op), &gradient, &[F32], &input);
        assert_near(&found[0], &expected, long);
    }
}

#[test]
fn long_maxima() {
    for long in &LONG {
        let (op, [input, output]): (MaxPool, _) = (long.op(), long.shapes());
        let x = whole_numbers(F32, &input, 1 << 12);
        let (values, mut inputs) = (numbers(&x), vec![x]);
        // Of equal values, the first has the greatest key.
        let len = values.len() as f64;
        let keys = values.iter().enumerate().map(|(index, value)| value * len - index as f64);
        let keys = long.fold(keys.collect(), false, f64::max);
        let indices = Vec::from_iter(keys.iter().map(|key| (-key).rem_euclid(len).abs()));
        let maxima = Vec::from_iter(indices.iter().map(|&index| values[index as usize]));
        assert_near(&run_each_way(&op, &inputs, &[F32], &output)[0], &maxima, long);
        let with_indices = op.clone().indices(IndexOrder::RowMajor);
        let mut found = run_each_way(&with_indices, &inputs, &[F32, I64], &output);
        assert!(numbers(&found[0]) == maxima && numbers(&found[1]) == indices, "{long:?}");

        inputs.insert(0, whole_numbers(F32, &output, 100));
        let mut expected = vec![0.0; values.len()];
        for (index, gradient) in indices.iter().zip(numbers(&inputs[0])) {
            expected[*index as usize] += gradient;
        }
        let backward = Backward::new(op);
        assert_near(&run_each_way(&backward, &inputs, &[F32], &input)[0], &expected, long);
        inputs[1] = found.remove(1);
        assert_near(&run_each_way(&backward, &inputs, &[F32], &input)[0], &expected, long);
    }
}
