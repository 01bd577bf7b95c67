//! Sizes that generated cases rarely reach. Work that grew faster than the job would take hours here.

use std::iter::repeat;

use oplane::DType::{BF16, F16, F32, F64, U8, U16};
use oplane::{
    AvgPool, Backward, Cast, Context, Forward, MaxPool, Pad, PadMode, RunOptions, Spec, Transpose,
};

use crate::cases::{Buffer, Plannable, Threads};
use crate::support::{numbers, run, run_into, tiers};

fn agrees_with_the_reference(op: &dyn Plannable, inputs: &[Buffer], shape: &[usize]) {
    let expected = numbers(&run(&Context::reference(), op, inputs, &[shape])[0]);
    for context in tiers() {
        let found = numbers(&run(&context, op, inputs, &[shape])[0]);
        assert!(found == expected, "{op:?} differs on {context:?}");
    }
}

#[test]
fn a_huge_dilation_costs_no_more_than_its_taps() {
    const GAP: usize = 1 << 17;
    let pool = AvgPool::new([2]).dilations([GAP]);
    let x = [Buffer::holding(F32, &[1, 1, 2 * GAP], 0u32..)];
    let dy = [Buffer::holding(F32, &[1, 1, GAP], (0..).map(|index: u32| 2 * index))];
    for context in tiers() {
        let means = numbers(&run(&context, &pool, &x, &[[1, 1, GAP]])[0]);
        assert!((GAP / 2..).zip(means).all(|(mean, found)| found == mean as f64));
        let dx = numbers(&run(&context, &Backward::new(pool.clone()), &dy, &[[1, 1, 2 * GAP]])[0]);
        assert!((0..).zip(dx).all(|(index, found)| found == (index % GAP) as f64));
    }
}

#[test]
fn the_gradient_of_a_long_channels_last_maximum() {
    const PIXELS: usize = 1 << 17;
    let backward = Backward::new(MaxPool::new([2]).strides([2]).channels_last(true));
    let x = Buffer::holding(F32, &[1, PIXELS, 4], 0u32..);
    let inputs = [Buffer::holding(F32, &[1, PIXELS / 2, 4], repeat(1u8)), x];
    for context in tiers() {
        let dx = numbers(&run(&context, &backward, &inputs, &[[1, PIXELS, 4]])[0]);
        assert!((0..).zip(dx).all(|(index, found)| found == f64::from(index / 4 % 2)));
    }
}

#[test]
fn the_gradient_of_maxima_whose_windows_span_many_boxes() {
    let over_time = (MaxPool::new([12, 1]), [1, 1, 12, 40_000], [F32, F16]);
    let overlapping = (MaxPool::new([9, 2]).pads([(1, 1), (0, 1)]), [1, 1, 12, 20_000], [F32, F64]);
    for (pool, shape, dtypes) in [over_time, overlapping] {
        let windows = &pool.output_shapes(&[&shape]).unwrap()[0];
        for dtype in dtypes {
            let x = Buffer::holding(dtype, &shape, (0u32..).map(|index| index * 37 % 101));
            let dy = Buffer::holding(dtype, windows, (0u32..).map(|index| index % 7));
            agrees_with_the_reference(&Backward::new(pool.clone()), &[dy, x], &shape);
        }
    }
}

#[test]
fn the_gradient_of_a_mean_with_long_borders_or_strides() {
    for (len, dilation, stride) in [(300, 70, 1), (300, 41, 3), (150, 50, 7), (3000, 1, 200)] {
        for (padding, counts) in [((0, 0), false), ((33, 58), false), ((90, 11), true)] {
            let pool = AvgPool::new([3]).dilations([dilation]).strides([stride]).pads([padding]);
            let pool = pool.count_include_pad(counts).ceil_mode(true);
            let windows = &pool.output_shapes(&[&[1, 2, len]]).unwrap()[0];
            // Every divisor goes into these, so the sums are exact.
            let dy = Buffer::holding(F32, windows, (0u32..).map(|index| 6 << (index % 11)));
            agrees_with_the_reference(&Backward::new(pool), &[dy], &[1, 2, len]);
        }
    }
}

#[test]
fn a_gradient_with_borders_on_many_axes_is_rounded_once() {
    let backward = Backward::new(Pad::new([(2, 2); 5]).mode(PadMode::Reflect));
    for dtype in [F16, F32, F64] {
        let dy = [Buffer::holding(dtype, &[7; 5], repeat(1.0 + 1.0 / 1024.0))];
        agrees_with_the_reference(&backward, &dy, &[3; 5]);
    }
}

/// Such rows share cache sets, so the transposer staggers its tiles, and streams the larger ones.
#[test]
fn transposes_whose_rows_are_whole_pages_apart() {
    for (dtype, rows, columns) in [(F32, 1024, 1024), (F64, 512, 1100), (U8, 4096, 100)] {
        let value = |row: usize, column: usize| ((row * 7 + column) % 251) as u8;
        let values = (0..rows * columns).map(|index| value(index / columns, index % columns));
        let x = [Buffer::holding(dtype, &[rows, columns], values)];
        for context in tiers() {
            let y = run(&context, &Transpose::reversed(), &x, &[[columns, rows]]);
            let expected = (0..rows * columns).map(|index| value(index % rows, index / rows));
            assert!(numbers(&y[0]).into_iter().eq(expected.map(f64::from)), "{dtype} {context:?}");
        }
    }
}

fn counting(dtype: oplane::DType, shape: &[usize]) -> Buffer {
    Buffer::holding(dtype, shape, (0u32..).map(|index| index * 37 % 251))
}

#[test]
fn an_edge_on_many_axes_of_one_element() {
    let (pad, x) =
        (Pad::new([(1, 0); 20]).mode(PadMode::Edge), [Buffer::holding(F32, &[1; 20], [3u8])]);
    let y = run(&Context::new(), &pad, &x, &[[2; 20]]);
    assert!(numbers(&y[0]).into_iter().all(|value| value == 3.0));
    let dx = run(&Context::new(), &Backward::new(pad), &y, &[[1; 20]]);
    assert_eq!(numbers(&dx[0]), [f64::from(3 << 20)]);
}

/// Only their borders go through a buffer, and the rest is summed where it lies.
#[test]
fn a_half_gradient_of_large_planes_is_rounded_once() {
    for (dtype, mode) in [(F16, PadMode::Reflect), (BF16, PadMode::Edge), (BF16, PadMode::Wrap)] {
        let backward = Backward::new(Pad::new([(0, 0), (3, 2), (2, 4)]).mode(mode));
        let dy = [counting(dtype, &[2, 95, 86])];
        for accumulates in [false, true] {
            let [found, expected] = [Context::new(), Context::reference()].map(|context| {
                let mut dx = [counting(dtype, &[2, 90, 80])];
                run_into(
                    &context,
                    &backward,
                    &dy,
                    &mut dx,
                    RunOptions::new().accumulate(accumulates),
                )
                .unwrap();
                numbers(&dx[0])
            });
            assert!(found == expected, "{dtype}, {mode:?}, {accumulates}");
        }
    }
}

#[test]
fn images_are_transposed_with_their_pixels_whole() {
    for (dtype, [height, width, channels]) in
        [(U8, [129, 200, 3]), (U16, [97, 65, 3]), (U8, [70, 131, 5])]
    {
        let x = [counting(dtype, &[height, width, channels])];
        agrees_with_the_reference(&Transpose::new([1, 0, 2]), &x, &[width, height, channels]);
    }
}

#[test]
fn some_of_each_pixels_channels_are_taken() {
    for (dtype, channels, step) in [(U8, 3, 1), (U8, 3, -1), (U8, 2, 2), (F32, 3, -1), (U16, 1, 1)]
    {
        // The last pixel ends with the last channel that is taken.
        let mut x = counting(dtype, &[4 * 4999 + (channels - 1) * isize::unsigned_abs(step) + 1]);
        x.layout.spec = Spec::strided(dtype, [5000, channels], [4, step]).unwrap();
        agrees_with_the_reference(&Cast, &[x], &[5000, channels]);
    }
}

#[test]
fn threads_share_the_parts_of_one_window() {
    let threaded = Context::builder().executor(Threads(3)).build();
    for (shape, channels_last) in [([1, 1, 700, 701], false), ([1, 90, 91, 40], true)] {
        let x = [Buffer::holding(F32, &shape, (1u32..).map(|index| f64::from(index).sin()))];
        let mean = AvgPool::global().channels_last(channels_last);
        let means = mean.output_shapes(&[&shape]).unwrap();
        for op in [&mean as &dyn Plannable, &MaxPool::global().channels_last(channels_last)] {
            let [found, expected] = [&threaded, &Context::new()]
                .map(|context| numbers(&run(context, op, &x, &means)[0]));
            assert_eq!(found, expected);
        }
    }
}
