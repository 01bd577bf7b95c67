//! Without scratch memory, long windows work in the outputs that are still to be written, or in strips.

use std::iter::repeat_with;

use oplane::DType::{self, *};
use oplane::{AvgPool, Backward, Context, Forward, IndexOrder, MaxPool, RunOptions};
use proptest::prop_oneof;

use crate::cases::{Buffer, Choices, Layout, Plannable, Random, Verdict};
use crate::property::for_all;
use crate::stack::{on_small_stack, threaded};
use crate::support::run_into;
use crate::windows::{pool, reversed_if};

#[derive(Clone, Copy, Debug)]
enum Call {
    Mean,
    MeanGradient,
    Max,
    Indices,
    MaxGradient,
    SavedGradient(IndexOrder),
}

const CALLS: [(Call, DType); 14] = [
    (Call::Mean, U8),
    (Call::Mean, I32),
    (Call::Mean, F16),
    (Call::Mean, F32),
    (Call::MeanGradient, F16),
    (Call::MeanGradient, F32),
    (Call::Max, F32),
    (Call::Indices, F32),
    (Call::Indices, F64),
    (Call::MaxGradient, F16),
    (Call::MaxGradient, F32),
    (Call::MaxGradient, F64),
    (Call::SavedGradient(IndexOrder::RowMajor), F16),
    (Call::SavedGradient(IndexOrder::ColumnMajor), F32),
];

#[derive(Debug)]
struct Case {
    call: Call,
    /// See [`pool`].
    axes: Vec<[usize; 5]>,
    is_last: bool,
    is_reversed: bool,
    /// The forward pass's input and output.
    shapes: [Vec<usize>; 2],
    outputs: Vec<Layout>,
    /// The fewer there are, the more elements are the first maximum of some window.
    distinct_values: u64,
    accumulates: bool,
}

impl Case {
    fn generate(choices: &mut Choices<'_>, bytes: usize, call: Call, dtype: DType) -> Self {
        let (rank, is_last) = (choices.pick(&[1, 2, 2, 3, 3, 4, 4]), choices.one_in(2));
        let [batch, channels] = [choices.pick(&[1, 1, 3]), choices.pick(&[1, 1, 2, 9])];
        let side =
            ((bytes / dtype.size() / batch / channels) as f64).powf(1.0 / rank as f64) as usize;
        let is_searched = matches!(call, Call::MaxGradient);
        let (mut input, mut axes) = (vec![batch], Vec::new());
        for _ in 0..rank {
            let len = choices.between(side * 3 / 4, side * 5 / 4);
            let dilation = choices.pick(&[1, 1, 1, 1, 1, 2]);
            let most =
                choices.pick(&[20, 60, if is_searched { 20 } else { 400 }]).min(len / dilation);
            let kernel = choices.between(most.min(4), most);
            let pad = choices.pick(&[kernel / 2, kernel / 2, 0]) * dilation;
            input.push(len);
            axes.push([len, kernel, choices.pick(&[1, 1, 1, 1, 2]), dilation, pad]);
        }
        input.insert(if is_last { rank + 1 } else { 1 }, channels);
        let mean: AvgPool = pool(&axes, is_last);
        let shapes = [input.clone(), mean.output_shapes(&[&input]).unwrap().remove(0)];
        let is_gradient =
            matches!(call, Call::MeanGradient | Call::MaxGradient | Call::SavedGradient(_));
        let dtypes = if matches!(call, Call::Indices) { &[dtype, I64][..] } else { &[dtype] };
        // Where no memory can be borrowed, a flat input has its windows searched many times.
        let is_flat = is_searched && choices.one_in(4);
        let layout = |&dtype: &DType| {
            let layout = Layout::contiguous(choices, dtype, &shapes[usize::from(!is_gradient)]);
            if is_flat || choices.one_in(4) { layout } else { layout.strided(choices, false) }
        };
        let outputs = dtypes.iter().map(layout).collect();
        let distinct_values = if is_flat { 1 } else { 1 << 20 };
        let accumulates = is_gradient && !is_flat && choices.one_in(5);
        Self {
            call,
            axes,
            is_last,
            is_reversed: choices.one_in(4),
            shapes,
            outputs,
            distinct_values,
            accumulates,
        }
    }

    fn run(&self, context: &Context, inputs: &[Buffer], has_scratch: bool) -> Vec<Buffer> {
        let (mean, max): (AvgPool, MaxPool) =
            (pool(&self.axes, self.is_last), pool(&self.axes, self.is_last));
        let op: &dyn Plannable = match self.call {
            Call::Mean => &mean,
            Call::MeanGradient => &Backward::new(mean),
            Call::Max => &max,
            Call::Indices => &max.indices(IndexOrder::RowMajor),
            Call::MaxGradient => &Backward::new(max),
            Call::SavedGradient(order) => &Backward::new(max.indices(order)),
        };
        let mut outputs = Vec::from_iter(
            self.outputs.iter().map(|layout| Buffer::poisoned(layout, Buffer::WITH_MARGINS)),
        );
        if self.accumulates {
            run_into(context, op, inputs, &mut outputs, RunOptions::new().allocate_scratch(true))
                .unwrap();
        }
        let options = RunOptions::new().allocate_scratch(has_scratch).accumulate(self.accumulates);
        run_into(context, op, inputs, &mut outputs, options).unwrap();
        outputs
    }

    fn check(&self) -> Verdict {
        let (dtype, mut random) = (self.outputs[0].spec.dtype(), Random(3));
        let mut tensor = |shape: usize, distinct: u64| {
            let values =
                repeat_with(|| (random.word() % distinct) as f64 * 120.0 / distinct as f64);
            let values = values.map(|value| if dtype.is_float() { value } else { value.floor() });
            reversed_if(self.is_reversed, Buffer::holding(dtype, &self.shapes[shape], values))
        };
        let inputs = match self.call {
            Call::MeanGradient => vec![tensor(1, 1 << 20)],
            Call::MaxGradient => vec![tensor(1, 1 << 20), tensor(0, self.distinct_values)],
            Call::SavedGradient(order) => {
                let max: MaxPool = pool(&self.axes, self.is_last);
                let mut found = [dtype, I64].map(|dtype| Buffer::blank(dtype, &self.shapes[1]));
                let (x, options) =
                    ([tensor(0, self.distinct_values)], RunOptions::new().allocate_scratch(true));
                run_into(&Context::new(), &max.indices(order), &x, &mut found, options).unwrap();
                let [_, indices] = found;
                vec![tensor(1, 1 << 20), indices]
            }
            _ => vec![tensor(0, self.distinct_values)],
        };
        let expected = self.run(&Context::new(), &inputs, true);
        for context in [Context::new(), threaded()] {
            let found = on_small_stack(|| self.run(&context, &inputs, false));
            for (found, expected) in found.iter().zip(&expected) {
                let untouched = Buffer::poisoned(&found.layout, Buffer::WITH_MARGINS);
                if found.first_differing_gap(&untouched).is_some() || !found.margins_are_intact() {
                    return Err("wrote outside the elements".into());
                } else if found.span() != expected.span() {
                    return Err("differs from the result with scratch memory".into());
                }
            }
        }
        Ok(())
    }
}

#[test]
fn working_in_an_output_of_any_layout_changes_no_bit() {
    for (call, dtype) in CALLS {
        let generate =
            |choices: &mut Choices<'_>, bytes| Case::generate(choices, bytes, call, dtype);
        for_all(
            (call, dtype),
            4,
            prop_oneof![3 => 100_000..300_000usize, 1 => 700_000..900_000usize],
            generate,
            Case::check,
        );
    }
}
