//! Short windows on enough planes or channels to fill the lanes, which few of the small generated cases have.

use std::iter::repeat_with;

use oplane::DType::{self, *};
use oplane::{
    AdaptiveAvgPool, AdaptiveMaxPool, AvgPool, Backward, Context, Forward, IndexOrder, MaxPool,
    RunOptions,
};

use crate::cases::{Buffer, Choices, Plannable, Random, Verdict};
use crate::property::for_all;
use crate::support::{FLOATS, f32_spec, numbers, run, run_into};
use crate::windows::{pool, run_each_way};

#[derive(Debug)]
struct MaxGradient {
    /// See [`pool`].
    axes: Vec<[usize; 5]>,
    shape: Vec<usize>,
    is_last: bool,
    ceils: bool,
    dtype: DType,
}

impl MaxGradient {
    fn generate(choices: &mut Choices<'_>, elements: usize) -> Self {
        let (rank, overlaps) = (choices.pick(&[1, 1, 2, 2, 2, 3, 4]), choices.one_in(4));
        let axes = Vec::from_iter((0..rank).map(|_| {
            let taps = choices.pick(&[1, 2, 2, 2, 2, [7, 4, 3, 2][rank - 1]]);
            let stride = if overlaps {
                choices.between(1, 2)
            } else {
                taps + choices.pick(&[0, 0, 0, 1, 5])
            };
            let len = choices.between(taps, [150, 45, 12, 6][rank - 1]);
            [len, taps, stride, 1, choices.pick(&[0, 0, taps / 2, taps + 1])]
        }));
        let mut shape = Vec::from_iter(axes.iter().map(|axis| axis[0]));
        let (planes, is_last) = (elements.div_ceil(shape.iter().product()), choices.one_in(2));
        let channels = choices.pick(&[1, 3, 8, 19, 70]).min(planes);
        shape.insert(if is_last { rank } else { 0 }, channels);
        shape.insert(0, planes / channels);
        Self { axes, shape, is_last, ceils: choices.one_in(3), dtype: choices.pick(&FLOATS) }
    }

    /// Found again or saved, the maxima get the reference's sums, which are exact. A zero is positive.
    fn check(&self) -> Verdict {
        let op: MaxPool = pool(&self.axes, self.is_last).ceil_mode(self.ceils);
        let (pooled, mut random) = (op.output_shapes(&[&self.shape]).unwrap().remove(0), Random(3));
        let mut draw = |shape: &[usize], values: &[f64]| {
            Buffer::holding(
                self.dtype,
                shape,
                repeat_with(|| values[random.word() as usize % values.len()]),
            )
        };
        let (nan, infinity) = (f64::NAN, f64::INFINITY);
        let values = [
            -infinity, -infinity, -2.0, -2.0, -1.0, -0.0, -0.0, 0.0, 0.0, 1.5, infinity, nan, -nan,
        ];
        let mut inputs = [draw(&pooled, &[-0.0, 1.0, 2.0, -3.0, 5.0]), draw(&self.shape, &values)];
        let mut forward = [self.dtype, I64].map(|dtype| Buffer::blank(dtype, &pooled));
        let (reference, backward) = (Context::reference(), Backward::new(op.clone()));
        let with_indices = op.indices(IndexOrder::RowMajor);
        run_into(&reference, &with_indices, &inputs[1..], &mut forward, RunOptions::new()).unwrap();
        let expected = numbers(&run(&reference, &backward, &inputs, &[&self.shape])[0]);
        for second in [None, forward.into_iter().last()] {
            second.into_iter().for_each(|indices| inputs[1] = indices);
            let found = numbers(&run_each_way(&backward, &inputs, &[self.dtype], &self.shape)[0]);
            let differs =
                |place: &usize| found[*place].to_bits() != (expected[*place] + 0.0).to_bits();
            if let Some(place) = (0..found.len()).find(differs) {
                return Err(format!("{} for {} at {place}", found[place], expected[place]));
            }
        }
        Ok(())
    }
}

#[test]
fn gradients_of_maxima_match_the_reference() {
    for_all("max gradients", 150, 500..9000usize, MaxGradient::generate, MaxGradient::check);
}

/// The sums are cleared as the windows come, so those that no index names must be cleared too.
#[test]
fn saved_indices_may_send_nothing_from_most_windows() {
    let (op, len) = (Backward::new(MaxPool::new([3]).strides([2])), 3000);
    let index = |window: i64| if window % 1100 == 700 { 2 * window + 2 } else { -1 };
    let inputs = [
        Buffer::holding(F32, &[1, 1, len], repeat_with(|| 7.0)),
        Buffer::holding(I64, &[1, 1, len], (0..).map(index)),
    ];
    let mut expected = vec![0.0; 2 * len + 1];
    [1402, 3602, 5802].into_iter().for_each(|place| expected[place] = 7.0);
    assert_eq!(numbers(&run_each_way(&op, &inputs, &[F32], &[1, 1, 2 * len + 1])[0]), expected);
}

/// For values that are not negative, each way that it can run.
fn is_near_reference(op: &dyn Plannable, inputs: &[Buffer], shape: &[usize]) -> bool {
    let expected = numbers(&run(&Context::reference(), op, inputs, &[shape])[0]);
    let found = numbers(&run_each_way(op, inputs, &[inputs[0].layout.spec.dtype()], shape)[0]);
    found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() <= 1e-6 * expected)
}

/// Such rows are folded a few taps at a time, and their last columns apart.
#[test]
fn global_pooling_of_many_channels_matches_the_reference() {
    for (dtype, [side, channels]) in
        [(F32, [7, 256]), (F32, [3, 301]), (BF16, [5, 530]), (U8, [9, 1100]), (F64, [4, 131])]
    {
        let (shape, pooled, mut random) =
            ([2, side, side, channels], [2, 1, 1, channels], Random(9));
        let x = [Buffer::holding(dtype, &shape, repeat_with(|| random.word() % 251))];
        let (mean, max) =
            (AvgPool::global().channels_last(true), MaxPool::global().channels_last(true));
        for op in [&mean as &dyn Plannable, &max] {
            assert!(is_near_reference(op, &x, &pooled), "{op:?} of {dtype} {shape:?}");
        }
    }
}

/// On both sides of each count of taps at which the sums, or their division, take wider lanes.
#[test]
fn means_of_the_extreme_integers_are_exact() {
    let bytes = [(U8, [0i64, 255]), (I8, [-128, 127])].map(|own| (own, [128, 8192, 1 << 15]));
    let words = [(U16, [0, 65535]), (I16, [-32768, 32767])].map(|own| (own, [32, 128, 1 << 15]));
    for ((dtype, [least, most]), limits) in bytes.into_iter().chain(words) {
        for taps in limits.into_iter().flat_map(|limit| [limit, limit + 1]) {
            // All least, all greatest, and just under and over half way to the next.
            let lines = [(least, 0), (most, 0), (most, taps / 2 + 1), (most, (taps - 1) / 2)];
            let values = lines.into_iter().flat_map(|(value, lower)| {
                (0..taps).map(move |tap| value - i64::from(tap < lower))
            });
            let x = [Buffer::holding(dtype, &[1, 4, taps], values)];
            let means = |to| numbers(&run_each_way(&AvgPool::global(), &x, &[to], &[1, 4, 1])[0]);
            assert_eq!(
                means(dtype),
                [least, most, most - 1, most].map(|mean| mean as f64),
                "{dtype}, {taps}"
            );
            if dtype != U16 {
                let is_near = |(found, (value, lower)): (f64, (i64, usize))| {
                    (found - (value as f64 - lower as f64 / taps as f64)).abs()
                        <= 2e-7 * found.abs()
                };
                assert!(means(F32).into_iter().zip(lines).all(is_near), "{dtype} to f32, {taps}");
            }
        }
    }
}

/// All windows but the second lie in the padding, so it has the whole row to itself.
#[test]
fn one_window_among_empty_ones_may_own_a_long_row() {
    let (op, shape) =
        (MaxPool::new([2]).strides([10_000]).pads([(10_000, 30_000)]), [1, 8, 10_000]);
    let inputs = [Buffer::holding(F32, &[1, 8, 5], 0i64..), Buffer::holding(F32, &shape, 0i64..)];
    let mut expected = vec![0.0; 80_000];
    (0..8).for_each(|plane| expected[10_000 * plane + 1] = (5 * plane + 1) as f64);
    assert_eq!(numbers(&run_each_way(&Backward::new(op), &inputs, &[F32], &shape)[0]), expected);
}

/// Their windows come in runs with a period, which end where a cut drifts into the next source.
#[test]
fn many_adaptive_windows_match_the_reference() {
    let generate = |choices: &mut Choices<'_>, len: usize| {
        let near = len * choices.between(1, 7) / choices.between(2, 12);
        let windows = if choices.one_in(3) {
            choices.between(1, len)
        } else {
            (near + choices.below(5)).max(3) - 2
        };
        (len, windows, choices.pick(&[1, 3, 9]), choices.one_in(2), choices.pick(&[F32, F32, U8]))
    };
    for_all("adaptive", 60, 30..900usize, generate, |&(len, windows, channels, is_last, dtype)| {
        let shape = |len| if is_last { [1, len, channels] } else { [1, channels, len] };
        let mut random = Random(2);
        let [given, x] = [windows, len]
            .map(|len| Buffer::holding(dtype, &shape(len), repeat_with(|| random.word() % 251)));
        let (mean, max) = (
            AdaptiveAvgPool::new([windows]).channels_last(is_last),
            AdaptiveMaxPool::new([windows]).channels_last(is_last),
        );
        let (both, gradients) =
            ([given, x], (Backward::new(mean.clone()), Backward::new(max.clone())));
        let calls: [(&dyn Plannable, &[Buffer], usize); 4] = [
            (&mean, &both[1..], windows),
            (&max, &both[1..], windows),
            (&gradients.0, &both[..1], len),
            (&gradients.1, &both, len),
        ];
        let is_right = |(op, inputs, len)| is_near_reference(op, inputs, &shape(len));
        let is_wrong = calls
            .into_iter()
            .take(if dtype.is_float() { 4 } else { 2 })
            .position(|call| !is_right(call));
        is_wrong.map_or(Ok(()), |call| Err(format!("call {call} differs")))
    });
}

/// A stride means nothing to a single window, so it must not keep the axes from being merged.
#[test]
fn each_way_to_ask_for_a_global_mean_takes_one_pass() {
    let strided = AvgPool::new([30, 30]).strides([30, 30]).count_include_pad(true);
    let (x, y) = ([f32_spec(&[2, 8, 30, 30])], [f32_spec(&[2, 8, 1, 1])]);
    let context = Context::new();
    for plan in
        [context.plan(&strided, &x, &y), context.plan(&AdaptiveAvgPool::new([1, 1]), &x, &y)]
    {
        let plan = plan.unwrap().to_string();
        assert!(plan.contains("along the taps") && !plan.contains("then axis"), "{plan}");
    }
}
