//! Long windows that overlap little, over a few channels: interleaved parts, strips, and the order of the passes.

use std::iter::repeat_with;

use oplane::DType::{self, *};
use oplane::{AvgPool, Backward, Context, Forward, IndexOrder, MaxPool};

use crate::cases::{Buffer, Choices, Random, Verdict};
use crate::property::for_all;
use crate::support::f32_spec;
use crate::windows::{compare, pool, reversed_if};

/// Channels come last, and the windows are long on the last pooled axis.
#[derive(Debug)]
struct Sparse {
    /// See [`pool`].
    axes: Vec<[usize; 5]>,
    shape: Vec<usize>,
    is_reversed: bool,
    counts_padding: bool,
    ceils: bool,
    dtype: DType,
}

impl Sparse {
    fn generate(choices: &mut Choices<'_>, elements: usize) -> Self {
        let (rank, channels) = (choices.pick(&[1, 1, 2, 3, 4]), choices.pick(&[2, 2, 3, 3, 5, 12]));
        let mut left = elements / channels;
        let mut axes = Vec::from_iter((0..rank).map(|place| {
            let most = if place == 0 { choices.pick(&[70, 300, left / rank]) } else { 40 };
            let taps =
                if place == 0 { choices.between(30, most) } else { choices.between(1, most) };
            let taps = taps.min(left.max(1));
            let len = choices.between(taps, left.min(5 * taps).max(taps));
            left /= len;
            let stride = choices.pick(&[taps, taps, taps + 7, taps / 2, taps / 3]).max(1);
            [len, taps, stride, 1, choices.pick(&[0, 0, taps / 2, taps + 1])]
        }));
        axes.reverse();
        let lens = axes.iter().map(|axis| axis[0]);
        Self {
            shape: [left.clamp(1, 9)].into_iter().chain(lens).chain([channels]).collect(),
            axes,
            is_reversed: choices.one_in(5),
            counts_padding: choices.one_in(2),
            ceils: choices.one_in(3),
            dtype: choices.pick(&[F32, F32, F64, F16, U8, I16, I64]),
        }
    }

    fn check(&self) -> Verdict {
        let mean: AvgPool = pool(&self.axes, true).ceil_mode(self.ceils);
        let max: MaxPool = pool(&self.axes, true).ceil_mode(self.ceils);
        let (pooled, mut random) =
            (max.output_shapes(&[&self.shape]).unwrap().remove(0), Random(4));
        // Fractions show the order of a sum, and zeros of both signs that of a maximum.
        let scale = match self.dtype {
            F32 | F64 => 1.0 / 7.0,
            _ => 1.0,
        };
        let mut draw = |shape: &[usize], end: u64, scale: f64| {
            let value = |word: u64| (word % end) as f64 * scale;
            let values = repeat_with(|| {
                value(random.word()) * if end == 1 && random.word() % 9 > 0 { -1.0 } else { 1.0 }
            });
            reversed_if(self.is_reversed, Buffer::holding(self.dtype, shape, values))
        };
        let both = [draw(&pooled, 4, 1.0), draw(&self.shape, 251, scale)];
        let (mean, with_indices, gradient) = (
            mean.count_include_pad(self.counts_padding),
            max.clone().indices(IndexOrder::RowMajor),
            Backward::new(max.clone()),
        );
        compare(&mean, &both[1..], &[self.dtype], &pooled)?;
        compare(&max, &both[1..], &[self.dtype], &pooled)?;
        compare(&with_indices, &both[1..], &[self.dtype, I64], &pooled)?;
        if self.dtype.is_float() {
            compare(&gradient, &both, &[self.dtype], &self.shape)?;
            let zeros = [draw(&self.shape, 1, 1.0)];
            compare(&mean, &zeros, &[self.dtype], &pooled)?;
            compare(&max, &zeros, &[self.dtype], &pooled)?;
        }
        Ok(())
    }
}

#[test]
fn they_match_the_reference() {
    for_all("sparse windows", 50, 2000..30_000usize, Sparse::generate, Sparse::check);
}

fn route(op: &MaxPool, input: &[usize]) -> String {
    let output = op.output_shapes(&[input]).unwrap().remove(0);
    Context::new().plan(op, &[f32_spec(input)], &[f32_spec(&output)]).unwrap().to_string()
}

#[test]
fn stereo_sound_fills_the_lanes() {
    let route = route(&MaxPool::new([1000]).strides([500]).channels_last(true), &[1, 20_000, 2]);
    assert!(route.contains("axis 1 interleaved"), "{route}");
}

#[test]
fn the_axis_that_leaves_least_goes_first() {
    for (strides, order) in [([1, 5], "axis 2, then axis 1"), ([5, 1], "axis 1, then axis 2")] {
        let route =
            route(&MaxPool::new([5, 5]).strides(strides).channels_last(true), &[1, 40, 40, 32]);
        assert!(route.contains(order), "{route}");
    }
}
