//! The pooling engine's routes, and windows too long for the reference.

use std::collections::BTreeSet;

use oplane::DType::{self, *};
use oplane::{AvgPool, Backward, Context, Forward, IndexOrder, MaxPool, Pool, RunOptions, Tier};

use crate::cases::{Buffer, Case, Choices, Plannable, Random, Reversed, Verdict};
use crate::property::{every_form, for_all};
use crate::stack::on_small_stack;
use crate::support::{f32_spec, numbers, run, run_into, tiers};

/// The words with which a printed plan names its route.
const ROUTES: [&str; 16] = [
    "copied",
    "staged",
    "axes",
    "then axis",
    "transposed",
    "along the taps",
    "interleaved",
    "in parts",
    "in shared parts",
    "by running folds",
    "divided by a table",
    "selected in place",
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

/// The same memory, with the last axis backwards.
pub fn reversed_if(is_reversed: bool, mut buffer: Buffer) -> Buffer {
    if is_reversed {
        buffer.layout.spec = buffer.view().reverse(-1).unwrap().spec().clone();
    }
    buffer
}

/// The outputs, which must not depend on the tier, the threads or scratch memory. They run backwards
/// if the first input does.
pub fn run_each_way(
    op: &dyn Plannable,
    inputs: &[Buffer],
    dtypes: &[DType],
    shape: &[usize],
) -> Vec<Buffer> {
    let run = |context: Context, has_scratch| {
        let blank = |&dtype: &DType| Buffer::blank(dtype, shape);
        let is_reversed = inputs[0].layout.spec.strides().last() == Some(&-1);
        let mut outputs =
            Vec::from_iter(dtypes.iter().map(blank).map(|out| reversed_if(is_reversed, out)));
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

/// With the reference, each way that it can run, and on the promised stack.
pub fn compare(
    op: &(dyn Plannable + Sync),
    inputs: &[Buffer],
    dtypes: &[DType],
    shape: &[usize],
) -> Verdict {
    let run = |context: Context| {
        let mut outputs = Vec::from_iter(dtypes.iter().map(|&dtype| Buffer::blank(dtype, shape)));
        run_into(&context, op, inputs, &mut outputs, RunOptions::new()).unwrap();
        outputs
    };
    let (expected, mut found) = (run(Context::reference()), on_small_stack(|| run(Context::new())));
    found.extend(run_each_way(op, inputs, dtypes, shape));
    for (found, (expected, dtype)) in found.iter().zip(expected.iter().zip(dtypes).cycle()) {
        let tolerance = match dtype {
            BF16 => 8e-3,
            F16 => 1e-3,
            F32 => 2e-6,
            F64 => 1e-13,
            _ => 0.0,
        };
        let differs = |&(found, expected): &(f64, f64)| {
            !(found == expected || (found - expected).abs() <= tolerance * expected)
        };
        if let Some(pair) = numbers(found).into_iter().zip(numbers(expected)).find(differs) {
            return Err(format!("{op:?} gave {} for {}", pair.0, pair.1));
        }
    }
    Ok(())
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
fn long_means_count_the_padding_of_an_axis_that_does_not_move() {
    let op = AvgPool::new([3, 33, 33]).pads([(1, 1), (16, 16), (16, 16)]).count_include_pad(true);
    let (shape, centre) = ([1, 1, 1, 64, 64], 32 * 64 + 32);
    let threes = [Buffer::holding(F32, &shape, std::iter::repeat(3.0))];
    for op in [&op as &dyn Plannable, &Backward::new(op.clone())] {
        let found = numbers(&run_each_way(op, &threes, &[F32], &shape)[0])[centre];
        assert!((found - 1.0).abs() < 1e-6, "{op:?} gave {found}");
    }
}

/// The widest keys, the most passes and the least arena, all at once.
#[test]
fn one_output_of_long_windows_on_four_axes_fits_the_stack() {
    for kernel in [[22, 22, 22, 14], [70, 3, 23, 40], [2, 2, 180, 200]] {
        let shape = [1, 1, kernel[0] + 1, kernel[1] + 1, kernel[2] + 1, kernel[3] + 1];
        // The greatest element is in every window.
        let (len, peak) =
            (shape.iter().product::<usize>(), ((shape[3] + 1) * shape[4] + 1) * shape[5] + 1);
        let x = [Buffer::holding(F64, &shape, (0..len).map(|index| f64::from(index == peak)))];
        let op = MaxPool::new(kernel).indices(IndexOrder::RowMajor);
        let found = run_each_way(&op, &x, &[F64, I64], &[1, 1, 2, 2, 2, 2]);
        assert_eq!([numbers(&found[0]), numbers(&found[1])], [[1.0; 16], [peak as f64; 16]]);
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

/// Finding what a rounding lost can overflow where the sum does not.
#[test]
fn a_compensated_gradient_near_the_greatest_float_stays_finite() {
    let terms = [-1.5 * 2f64.powi(971), f64::MAX];
    let inputs = [
        Buffer::holding(F64, &[1, 1, 129], terms.into_iter().chain([0.0; 127])),
        Buffer::holding(F64, &[1, 1, 257], (0..257).map(|index| f64::from(index == 128))),
    ];
    let found = run_each_way(&Backward::new(MaxPool::new([129])), &inputs, &[F64], &[1, 1, 257]);
    assert_eq!(numbers(&found[0])[128], terms[0] + terms[1]);
}

#[test]
fn long_windows_that_each_have_their_own_maximum_outgrow_any_table() {
    for (shape, is_last) in [([1, 3, 50, 70], false), ([1, 30, 34, 20], true)] {
        let op = MaxPool::new([12, 13]).channels_last(is_last);
        let output = op.output_shapes(&[&shape]).unwrap().remove(0);
        let ramp = |shape: &[usize]| Buffer::holding(F32, shape, (1..).map(f64::from));
        let found =
            run_each_way(&Backward::new(op), &[ramp(&output), ramp(&shape)], &[F32], &shape);
        // A window's maximum is its last element, so the gradients keep their order.
        let mut gradients = (1..).map(f64::from);
        for (number, found) in numbers(&found[0]).into_iter().enumerate() {
            let [rows, columns, channels] =
                if is_last { [shape[1], shape[2], shape[3]] } else { [shape[2], shape[3], 1] };
            let pixel = number / channels;
            let ends_window = pixel / columns % rows >= 11 && pixel % columns >= 12;
            assert_eq!(found, if ends_window { gradients.next().unwrap() } else { 0.0 });
        }
    }
}

/// Runs both poolings and their gradients each way, on values whose sums show their order.
fn check_each_way(mean: AvgPool, max: MaxPool, input: &[usize], is_reversed: bool) {
    let (output, mut random) = (mean.output_shapes(&[input]).unwrap().remove(0), Random(7));
    let mut fractions = |shape: &[usize]| {
        let values = std::iter::repeat_with(|| (random.word() % 10_000) as f32 / 7.0);
        reversed_if(is_reversed, Buffer::holding(F32, shape, values))
    };
    let both = [fractions(&output), fractions(input)];
    run_each_way(&mean, &both[1..], &[F32], &output);
    run_each_way(&max, &both[1..], &[F32], &output);
    run_each_way(&Backward::new(mean), &both[..1], &[F32], input);
    run_each_way(&Backward::new(max), &both, &[F32], input);
}

#[test]
fn boxes_of_one_output_fit_the_stack_and_change_no_bit() {
    let cases: [[&[usize]; 3]; 6] = [
        [&[133, 400], &[101, 101], &[1, 1]],
        [&[17, 4, 4, 513], &[17, 3, 3, 512], &[1; 4]],
        [&[3, 4, 4, 700], &[2, 3, 3, 512], &[1, 3, 3, 512]],
        [&[1170, 384], &[1169, 256], &[1, 256]],
        [&[17, 19, 384], &[17, 18, 256], &[17, 18, 256]],
        [&[10, 11, 10, 257], &[10, 10, 10, 256], &[1; 4]],
    ];
    for ([lens, kernel, strides], is_reversed) in
        cases.into_iter().flat_map(|case| [(case, false), (case, true)])
    {
        let (mean, max) =
            (AvgPool::new(kernel).strides(strides), MaxPool::new(kernel).strides(strides));
        check_each_way(mean, max, &[&[1, 1], lens].concat(), is_reversed);
    }
}

/// From each axis's length, kernel, stride, dilation and padding.
pub fn pool<R: Default>(axes: &[[usize; 5]], is_last: bool) -> Pool<R> {
    let column = |index: usize| Vec::from_iter(axes.iter().map(|axis| axis[index]));
    let pads = Vec::from_iter(column(4).into_iter().map(|pad| (pad, pad)));
    Pool::new(column(1)).strides(column(2)).dilations(column(3)).pads(pads).channels_last(is_last)
}

#[test]
fn no_long_window_depends_on_its_boxes() {
    let generate = |choices: &mut Choices<'_>, elements: usize| {
        let (rank, mut left) = (choices.pick(&[1, 2, 2, 3, 4]), elements);
        let channels = choices.pick(&[1, 1, 3, 20]);
        left /= channels;
        let axes = (1..=rank).rev().map(|remaining| {
            let even = (left as f64).powf(1.0 / remaining as f64) as usize;
            let len =
                if remaining == 1 { left } else { choices.between(even / 3, 2 * even) }.max(2);
            left /= len;
            let dilation = choices.pick(&[1, 1, 1, 2]);
            let most = choices.pick(&[3, 40, 300, 2000]).min(len / dilation);
            let kernel = choices.between(most.div_ceil(2), most);
            let stride = choices.pick(&[1, 1, 1, 2, 3, 1 + kernel / 5, kernel]);
            [len, kernel, stride, dilation, choices.pick(&[0, kernel / 2])]
        });
        let axes: Vec<_> = axes.collect();
        (axes, channels, choices.one_in(2), choices.one_in(3))
    };
    for_all("long", 40, 20_000..60_000usize, generate, |(axes, channels, is_last, is_reversed)| {
        let mut input = Vec::from_iter([1].into_iter().chain(axes.iter().map(|axis| axis[0])));
        input.insert(if *is_last { input.len() } else { 1 }, *channels);
        check_each_way(pool(axes, *is_last), pool(axes, *is_last), &input, *is_reversed);
        Ok(())
    });
}

#[test]
fn windows_that_are_short_on_each_of_three_axes_are_offered_scratch() {
    let op = Backward::new(MaxPool::new([7; 3]).channels_last(true));
    let [grad, x] = [[1, 28, 9, 34, 19], [1, 34, 15, 40, 19]].map(|shape| f32_spec(&shape));
    let plan = Context::new().plan(&op, &[grad, x.clone()], &[x]).unwrap();
    assert!(plan.scratch_bytes() == 0 && plan.useful_scratch_bytes() > 0, "{plan}");
}

#[test]
fn planning_for_huge_tensors_overflows_nothing() {
    let op = AvgPool::new([201, 201]).pads([(100, 100); 2]).count_include_pad(true);
    let huge = 1 << (usize::BITS - 4);
    for (shape, is_last) in [([huge, 1, 2, 2], false), ([1, 2, 2, huge], true)] {
        let specs = [oplane::Spec::new(U8, shape).unwrap()];
        Context::new().plan(&op.clone().channels_last(is_last), &specs, &specs).unwrap();
    }
    let [x, y] =
        [[1, 64, 2, huge >> 7], [1, 64, 2, 1]].map(|shape| [oplane::Spec::new(U8, shape).unwrap()]);
    Context::new().plan(&MaxPool::new([1, huge >> 7]), &x, &y).unwrap();
}

/// Nearly all of their parts lie in the padding.
#[test]
fn the_time_for_windows_that_are_far_apart_does_not_follow_their_length() {
    let taps = 1 << (usize::BITS - 14);
    let op =
        MaxPool::new([taps]).strides([taps - 1]).pads([(taps - 1, taps - 1)]).channels_last(true);
    let x = [Buffer::holding(F32, &[1, 1, 2], [3.0, 4.0])];
    assert_eq!(numbers(&run_each_way(&op, &x, &[F32], &[1, 2, 2])[0]), [3.0, 4.0, 3.0, 4.0]);
}

#[test]
fn one_window_that_spans_most_of_a_long_row_fits_the_stack() {
    let rows = 1 << (usize::BITS - 24);
    let op = MaxPool::new([rows, 32])
        .strides([rows - 1, 8000])
        .dilations([1, 128])
        .pads([(rows - 1, rows - 1), (0, 0)]);
    let x = [Buffer::holding(F32, &[1, 1, 1, 5953], (0..).map(f64::from))];
    assert_eq!(numbers(&run_each_way(&op, &x, &[F32], &[1, 1, 2, 1])[0]), [31.0 * 128.0; 2]);
}

#[test]
fn divisors_that_are_rounded_do_not_depend_on_the_boxes() {
    let op = AvgPool::new([4099, 4101, 7]).strides([1, 1, 4]).pads([(4098, 0), (4100, 0), (0, 0)]);
    let (op, input) = (op.ceil_mode(true).count_include_pad(true), [1, 1, 1, 1, 200_000]);
    let gradient = whole_numbers(F32, &op.output_shapes(&[&input]).unwrap()[0], 1000);
    run_each_way(&Backward::new(op), &[gradient], &[F32], &input);
}

#[test]
fn segments_do_not_depend_on_the_tier_or_the_memory() {
    for len in [150_001, 150_004] {
        let (op, shape) = (AvgPool::new([251]).pads([(125, 125)]), [1, 1, len]);
        let x = Buffer::holding(F32, &shape, (1..).map(|index| f64::from(index % 1009) / 7.0));
        run_each_way(&op, &[x], &[F32], &shape);
    }
}

/// Axes that are pooled whole are one axis only where they lie end to end.
#[test]
fn an_exact_sum_is_scaled_once_in_any_layout() {
    for side in [5, 7] {
        let (op, shape) = (AvgPool::new([side - 2, side]), [1, 40, side - 2, side]);
        let [plain, reversed] = [false, true].map(|is_reversed| {
            let x = [reversed_if(is_reversed, whole_numbers(F32, &shape, 1000))];
            numbers(&run_each_way(&op, &x, &[F32], &[1, 40, 1, 1])[0])
        });
        assert_eq!(plain, reversed);
    }
}

/// A pass that follows a transposed one holds its input twice, while it turns it back.
#[test]
fn a_long_window_after_a_transposed_pass_fits_the_stack() {
    let op = AvgPool::new([10_240, 15]).strides([1, 2]).pads([(5120, 5119), (7, 7)]);
    let x = [Buffer::holding(U8, &[1, 10_240, 32, 9], std::iter::repeat(7u8))];
    let mut y = [Buffer::blank(U8, &[1, 10_240, 16, 9])];
    run_into(&Context::new(), &op.channels_last(true), &x, &mut y, RunOptions::new()).unwrap();
    assert!(numbers(&y[0]).into_iter().all(|mean| mean == 7.0));
}

/// A box reads all of a row of three, though its one window has only two taps.
#[test]
fn one_output_whose_field_is_wider_than_its_window_fits_the_stack() {
    let cases: [&[[usize; 5]]; 3] = [
        &[[1, 1, 3, 1, 0], [3, 2, 3, 1, 0], [1429, 715, 2, 2, 0]],
        &[[5, 5, 1, 1, 0], [284, 142, 142, 2, 0], [3, 3, 3, 1, 1]],
        &[[256, 256, 3, 1, 0], [3, 2, 2, 1, 0], [3, 2, 2, 1, 0]],
    ];
    for (axes, is_reversed) in cases.into_iter().flat_map(|case| [(case, false), (case, true)]) {
        let input = Vec::from_iter([1, 1].into_iter().chain(axes.iter().map(|axis| axis[0])));
        let (op, output): (MaxPool, _) = (pool(axes, false), [1; 5]);
        let (x, dy) = (
            reversed_if(is_reversed, whole_numbers(F64, &input, 1 << 20)),
            Buffer::holding(F64, &output, [3.0]),
        );
        let both = [dy, x];
        let found = |context: Context| {
            let maximum = run(&context, &op, &both[1..], &[output]);
            let gradient = run(&context, &Backward::new(op.clone()), &both, &[&input]);
            [numbers(&maximum[0]), numbers(&gradient[0])]
        };
        let expected = found(Context::reference());
        assert!(tiers().all(|context| found(context) == expected), "{axes:?}");
    }
}

/// No other axis has outputs to share, and the last group of channels is short.
#[test]
fn threads_share_groups_of_channels() {
    let (shape, pooled) = ([1, 2, 2, 100_003], [1, 1, 1, 100_003]);
    let (mean, max): (AvgPool, MaxPool) =
        (pool(&[[2, 2, 2, 1, 0]; 2], true), pool(&[[2, 2, 2, 1, 0]; 2], true));
    let inputs = [whole_numbers(F32, &pooled, 100), whole_numbers(F32, &shape, 101)];
    compare(&mean, &inputs[1..], &[F32], &pooled).unwrap();
    compare(&Backward::new(max), &inputs, &[F32], &shape).unwrap();
}
