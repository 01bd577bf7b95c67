//! The gradients of means that skip a buffer. The scalar tier weighs no taps, so it checks the bits of those that do.

use std::iter::repeat_with;

use oplane::DType::{self, *};
use oplane::{AvgPool, Backward, Context, Forward, RunOptions, Spec, Tier};

use crate::cases::{Buffer, Choices, Random, Verdict};
use crate::property::for_all;
use crate::support::{numbers, run, run_into};
use crate::windows::{compare, pool};

#[derive(Debug)]
struct Gradient {
    /// See [`pool`].
    axes: Vec<[usize; 5]>,
    channels: usize,
    is_last: bool,
    /// Whether the given gradient has gaps between its pixels, and runs backwards along the first pooled axis.
    is_strided: bool,
    dtype: DType,
}

impl Gradient {
    fn square(axis: [usize; 5], channels: usize, is_last: bool) -> Self {
        Self { axes: vec![axis; 2], channels, is_last, is_strided: false, dtype: F32 }
    }

    fn over_many_channels(choices: &mut Choices<'_>, len: usize) -> Self {
        let rank = choices.pick(&[1, 2, 2, 3, 3, 4]);
        let axis = |_| {
            let taps = choices.pick(&[1, 2, 3, 3, 4, 7]).min(15 - 3 * rank);
            let dilation = choices.pick(&[1, 1, 1, 2]);
            let len = (taps - 1) * dilation + choices.between(1, 1 + len / rank / rank);
            let pad = choices.pick(&[0, taps / 2, taps / 2, taps + 1]);
            [len, taps, choices.pick(&[1, 1, 1, 1, 2]), dilation, pad]
        };
        Self {
            axes: (0..rank).map(axis).collect(),
            channels: choices.pick(&[32, 45, 64, 70, 131]),
            is_last: true,
            is_strided: choices.one_in(2),
            dtype: choices.pick(&[F32, F32, F64, F16, BF16]),
        }
    }

    fn of_repeated_rows(choices: &mut Choices<'_>, len: usize) -> Self {
        let stride = choices.between(2, 4);
        let (taps, pad) = (choices.between(1, stride), choices.pick(&[0, 0, 1, 5]));
        let (rows, columns) = (choices.between(taps, 40), [len / 2 * 2, 2, 2, 1, 0]);
        Self {
            axes: vec![[rows, taps, stride, 1, pad], columns],
            channels: choices.between(1, 3),
            is_last: false,
            is_strided: false,
            dtype: choices.pick(&[F32, F32, F64, F16]),
        }
    }

    /// The operator, and the shapes that it takes and gives.
    fn call(&self) -> (Backward<AvgPool>, [Vec<usize>; 2]) {
        let mut shape = Vec::from_iter([1].into_iter().chain(self.axes.iter().map(|axis| axis[0])));
        shape.insert(if self.is_last { shape.len() } else { 1 }, self.channels);
        let mean: AvgPool = pool(&self.axes, self.is_last);
        let pooled = mean.output_shapes(&[&shape]).unwrap().remove(0);
        (Backward::new(mean), [pooled, shape])
    }

    fn check(&self) -> Verdict {
        let ((op, [pooled, shape]), mut random) = (self.call(), Random(7));
        let mut wider = pooled.clone();
        wider[pooled.len() - 1] += 3 * usize::from(self.is_strided);
        let mut given = Buffer::holding(self.dtype, &wider, repeat_with(|| random.word() % 251));
        if self.is_strided {
            let view = given.view().slice(-1, 0..self.channels).unwrap().reverse(1).unwrap();
            given.layout.spec = view.spec().clone();
        }
        let inputs = [given];
        if self.dtype == F32 {
            let mut outputs = run(&Context::new(), &op, &inputs, &[&shape]);
            let doubled = Vec::from_iter(numbers(&outputs[0]).iter().map(|value| 2.0 * value));
            run_into(
                &Context::new(),
                &op,
                &inputs,
                &mut outputs,
                RunOptions::new().accumulate(true),
            )
            .unwrap();
            assert_eq!(numbers(&outputs[0]), doubled);
        }
        compare(&op, &inputs, &[self.dtype], &shape)
    }

    fn plan(&self) -> String {
        let (op, shapes) = self.call();
        let [input, output] = shapes.map(|shape| [Spec::new(self.dtype, &shape).unwrap()]);
        let best = *Tier::available().last().unwrap();
        Context::builder().tier(best).build().plan(&op, &input, &output).unwrap().to_string()
    }
}

#[test]
fn weighted_taps_match_the_reference() {
    let usual = Gradient::square([9, 3, 1, 1, 1], 96, true);
    let has_vectors = Tier::available().len() > 1;
    assert_eq!(usual.plan().contains("axes 1 and 2 weighted"), has_vectors, "{}", usual.plan());
    usual.check().unwrap();
    for_all("weighted", 60, 9..40usize, Gradient::over_many_channels, Gradient::check);
}

#[test]
fn repeated_rows_match_the_reference() {
    let usual = Gradient::square([56, 2, 2, 1, 0], 2, false);
    assert!(usual.plan().contains("axes 2 and 3"), "{}", usual.plan());
    usual.check().unwrap();
    for_all("repeated", 60, 12..200usize, Gradient::of_repeated_rows, Gradient::check);
}
