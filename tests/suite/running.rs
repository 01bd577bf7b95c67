//! Running folds: long lines beside the reference, and the accuracy of long sums.

use std::iter::{repeat, repeat_with};

use oplane::DType::{self, *};
use oplane::{AvgPool, Backward, Context, Forward, MaxPool, RunOptions};

use crate::cases::{Buffer, Choices, Plannable, Random, Verdict};
use crate::property::for_all;
use crate::support::{f32_spec, numbers, run_into};
use crate::windows::{compare, pool, run_each_way};

/// A few lines that are long enough to be cut into segments.
#[derive(Debug)]
struct Lines {
    /// See [`pool`].
    axis: [usize; 5],
    after: usize,
    shape: [usize; 3],
    is_last: bool,
    counts_padding: bool,
    ceils: bool,
    dtype: DType,
}

impl Lines {
    fn generate(choices: &mut Choices<'_>, len: usize) -> Self {
        let (stride, dilation) =
            (choices.pick(&[1, 1, 1, 2, 3, 6]), choices.pick(&[1, 1, 1, 2, 3, 4]));
        let taps = choices.between(10 + 3 * stride, 90);
        let any_pad = choices.between(0, 2 * taps * dilation);
        let [before, after] = [(); 2].map(|()| choices.pick(&[0, taps / 2 * dilation, any_pad]));
        let (lines, is_last) = (choices.pick(&[1, 1, 2, 3, 9]), choices.one_in(2));
        let len = len / lines + taps * dilation;
        Self {
            axis: [len, taps, stride, dilation, before],
            after,
            shape: if is_last { [1, len, lines] } else { [1, lines, len] },
            is_last,
            counts_padding: choices.one_in(2),
            ceils: choices.one_in(3),
            dtype: choices.pick(&[F32, F32, F64, U8, I32]),
        }
    }

    fn check(&self) -> Verdict {
        let pads = [(self.axis[4], self.after)];
        let mean: AvgPool = pool(&[self.axis], self.is_last).pads(pads).ceil_mode(self.ceils);
        let mean = mean.count_include_pad(self.counts_padding);
        let max: MaxPool = pool(&[self.axis], self.is_last).pads(pads).ceil_mode(self.ceils);
        let (output, backward) =
            (mean.output_shapes(&[&self.shape]).unwrap().remove(0), Backward::new(mean.clone()));
        let calls: [(&(dyn Plannable + Sync), &[usize], &[usize]); 3] = [
            (&mean, &self.shape, &output),
            (&max, &self.shape, &output),
            (&backward, &output, &self.shape),
        ];
        for (op, input, output) in calls.into_iter().take(if self.dtype.is_float() { 3 } else { 2 })
        {
            let mut random = Random(5);
            let inputs = [Buffer::holding(self.dtype, input, repeat_with(|| random.word() % 251))];
            compare(op, &inputs, &[self.dtype], output)?;
        }
        Ok(())
    }
}

#[test]
fn long_lines_match_the_reference() {
    for_all("lines", 60, 500..6000usize, Lines::generate, Lines::check);
}

/// Such rows lie further apart in the buffers, and fill a group of the widest vectors.
#[test]
fn rows_of_a_power_of_two_match_the_reference() {
    let cases: [(DType, &[usize], &[usize]); 3] = [
        (F32, &[1, 2, 40, 256], &[15, 3]),
        (F32, &[1, 1, 3, 35, 256], &[2, 13, 2]),
        (U8, &[1, 1, 36, 32, 32], &[13, 2, 2]),
    ];
    for (dtype, shape, taps) in cases {
        let axis = |(&len, &taps): (&usize, &usize)| [len, taps, 1, 1, taps / 2];
        let axes = Vec::from_iter(shape[2..].iter().zip(taps).map(axis));
        let (mean, max): (AvgPool, MaxPool) = (pool(&axes, false), pool(&axes, false));
        let (pooled, mut random) = (max.output_shapes(&[shape]).unwrap().remove(0), Random(6));
        let x = [Buffer::holding(dtype, shape, repeat_with(|| random.word() % 251))];
        let plan = Context::new().plan(&max, &[f32_spec(shape)], &[f32_spec(&pooled)]).unwrap();
        assert!(plan.to_string().contains("by running folds, then"), "{plan}");
        compare(&mean, &x, &[dtype], &pooled).unwrap();
        compare(&max, &x, &[dtype], &pooled).unwrap();
    }
}

fn means(values: impl Iterator<Item = f32>, len: usize, taps: usize) -> Vec<f64> {
    let (op, output) = (AvgPool::new([taps]), [1, 1, len + 1 - taps]);
    let plan = Context::new().plan(&op, &[f32_spec(&[1, 1, len])], &[f32_spec(&output)]).unwrap();
    assert!(plan.to_string().contains("by running folds"), "{plan}");
    numbers(&run_each_way(&op, &[Buffer::holding(F32, &[1, 1, len], values)], &[F32], &output)[0])
}

/// Added in turn, these would be off by a thousandth.
#[test]
fn the_error_of_a_running_sum_does_not_grow_with_its_length() {
    let worst = means(repeat(0.1), 300_000, 200_003)
        .into_iter()
        .map(|mean| (mean / 0.1 - 1.0).abs())
        .fold(0.0, f64::max);
    assert!(worst < 1e-6, "{worst}");
}

#[test]
fn an_infinity_stays_in_its_own_windows() {
    let (len, taps, place) = (3000, 101, 1234);
    let values = (0..).map(|index| if index == place { f32::INFINITY } else { 3.0 });
    for (first, mean) in means(values, len, taps).into_iter().enumerate() {
        assert_eq!(
            mean,
            if (first..first + taps).contains(&place) { f64::INFINITY } else { 3.0 },
            "{first}"
        );
    }
}

/// No output can be borrowed, and the parts that each axis shares span its whole halo.
#[test]
fn an_accumulated_gradient_of_shared_parts_fits_the_stack() {
    let (input, output) = ([1, 1, 128, 128, 128], [1, 1, 98, 98, 98]);
    let peak = (64 * 128 + 64) * 128 + 64;
    let inputs = [
        Buffer::holding(F32, &output, repeat(1.0)),
        Buffer::holding(
            F32,
            &input,
            (0..).map(
                |index: usize| if index == peak { 1e6 } else { (index * 7919 % 100_003) as f32 },
            ),
        ),
    ];
    let mut sums = [Buffer::holding(F32, &input, repeat(1.0))];
    let op = Backward::new(MaxPool::new([31; 3]));
    run_into(&Context::new(), &op, &inputs, &mut sums, RunOptions::new().accumulate(true)).unwrap();
    assert_eq!(numbers(&sums[0])[peak], 1.0 + 31f64.powi(3));
}
