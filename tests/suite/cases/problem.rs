//! Valid attributes and shapes for each operator.

use oplane::{
    AdaptiveAvgPool, AdaptiveMaxPool, AdaptivePool, AnyOperator, AutoPad, AvgPool, Cast, Concat,
    Forward, IndexOrder, MaxPool, Pad, PadMode, Pass, Pool, Region, Rounding, Scalar, Split,
    Transpose,
};

use super::shapes::{parts, planes, rank, shape};
use super::{Choices, Variant};

/// A forward operator with the shapes of its inputs and outputs.
#[derive(Debug)]
pub struct Problem {
    pub op: AnyOperator,
    pub inputs: Vec<Vec<usize>>,
    pub outputs: Vec<Vec<usize>>,
}

impl Problem {
    /// A problem whose main tensor has about `elements` elements.
    pub fn generate(choices: &mut Choices<'_>, variant: Variant, elements: usize) -> Self {
        if variant.rank.is_some() {
            let has_indices =
                variant.is_max() && variant.pass != Pass::Backward && choices.one_in(4);
            return Self::pooling(choices, variant, elements, has_indices);
        }
        if let Some(problem) = super::rows::generate(choices, variant, elements) {
            return problem;
        }
        let joins = matches!(variant.operator, "Concat" | "Split");
        let rank = rank(choices, joins.into(), elements);
        let main = shape(choices, rank, elements);
        match variant.operator {
            "Cast" => Self::new(Cast, vec![main]),
            "Transpose" => Self::new(transpose(choices, rank), vec![main]),
            "Pad" => pad(choices, variant, &main),
            "Concat" => concat(choices, &main),
            "Split" => Self::new(split(choices, &main), vec![main]),
            other => {
                let op = variant
                    .elementwise()
                    .unwrap_or_else(|| panic!("no cases are generated for {other}"));
                Self::new(op.clone(), operands(choices, &main, op.signature().inputs().len()))
            }
        }
    }

    pub fn pooling(
        choices: &mut Choices<'_>,
        variant: Variant,
        elements: usize,
        has_indices: bool,
    ) -> Self {
        let (last, is_adaptive) = (choices.one_in(2), variant.operator.starts_with("Adaptive"));
        let mut input = planes(choices, variant.rank.unwrap(), last, elements);
        let order =
            has_indices.then(|| choices.pick(&[IndexOrder::RowMajor, IndexOrder::ColumnMajor]));
        if is_adaptive && elements == 0 {
            input.iter_mut().for_each(|len| *len = (*len).max(1));
            input[0] = 0;
        }
        match variant.operator {
            "AvgPool" => Self::new(avg_pool(choices, &input, last), vec![input]),
            "MaxPool" => Self::new(
                order.into_iter().fold(pool(choices, &input, last), MaxPool::indices),
                vec![input],
            ),
            "AdaptiveAvgPool" => Self::new(
                AdaptiveAvgPool::rounding(adaptive(choices, &input, last), rounding(choices)),
                vec![input],
            ),
            _ => Self::new(
                order.into_iter().fold(adaptive(choices, &input, last), AdaptiveMaxPool::indices),
                vec![input],
            ),
        }
    }

    pub fn new(op: impl Forward, inputs: Vec<Vec<usize>>) -> Self {
        let mut problem = Self { op: AnyOperator::new(op), inputs, outputs: Vec::new() };
        let outputs = problem.op.output_shapes(&problem.input_shapes());
        problem.outputs = outputs.unwrap_or_else(|error| panic!("{problem:?}: {error}"));
        problem
    }

    pub fn input_shapes(&self) -> Vec<&[usize]> {
        self.inputs.iter().map(Vec::as_slice).collect()
    }

    /// One of the outputs that have elements, and a box of it.
    pub fn output_box(&self, choices: &mut Choices<'_>) -> (usize, Region) {
        let filled = (0..self.outputs.len()).filter(|&output| !self.outputs[output].contains(&0));
        let output = choices.pick(&filled.collect::<Vec<_>>());
        let ranges = self.outputs[output].iter().map(|&len| {
            let start = choices.below(2) * choices.below(len);
            start..len - choices.below(2) * choices.below(len - start)
        });
        (output, ranges.collect())
    }
}

pub(super) fn transpose(choices: &mut Choices<'_>, rank: usize) -> Transpose {
    if choices.one_in(4) {
        return Transpose::reversed();
    }
    let mut perm = choices.permutation(rank);
    if perm.is_sorted() && rank > 1 && !choices.one_in(8) {
        perm.swap(rank - 2, rank - 1);
    }
    let perm = perm.into_iter().map(|axis| choices.signed_axis(axis, rank));
    Transpose::new(perm.collect::<Vec<_>>())
}

fn concat(choices: &mut Choices<'_>, whole: &[usize]) -> Problem {
    let axis = whole.len() - 1 - choices.below(whole.len());
    let part = |size| [&whole[..axis], &[size], &whole[axis + 1..]].concat();
    let inputs = parts(choices, whole[axis]).into_iter().map(part).collect();
    Problem::new(Concat::new(choices.signed_axis(axis, whole.len())), inputs)
}

fn split(choices: &mut Choices<'_>, whole: &[usize]) -> Split {
    let axis = whole.len() - 1 - choices.below(whole.len());
    let (sizes, axis) = (parts(choices, whole[axis]), choices.signed_axis(axis, whole.len()));
    if choices.one_in(4) { Split::even(axis, sizes.len()) } else { Split::new(axis, sizes) }
}

/// Shapes that broadcast to `output`.
fn operands(choices: &mut Choices<'_>, output: &[usize], count: usize) -> Vec<Vec<usize>> {
    let mut operands = vec![output.to_vec(); count];
    let (scalar, usual) =
        (choices.one_in(8), (choices.below(count) * choices.below(2) + count - 1) % count);
    let (broadcasts, whole) =
        (!choices.one_in(7), (!choices.one_in(6)).then_some((usual + 1) % count));
    for axis in (0..output.len()).filter(|_| broadcasts) {
        let whole = whole.unwrap_or_else(|| choices.below(count));
        for (_, operand) in operands.iter_mut().enumerate().filter(|(input, _)| *input != whole) {
            if scalar || choices.one_in(2) {
                operand[axis] = 1;
            }
        }
    }
    let longest = choices.below(count);
    for (_, shorter) in operands.iter_mut().enumerate().filter(|(input, _)| *input != longest) {
        shorter.drain(..shorter.iter().take_while(|&&len| len == 1).count());
    }
    operands
}

/// Works back from the output, which is the tensor that padding can make huge.
fn pad(choices: &mut Choices<'_>, variant: Variant, output: &[usize]) -> Problem {
    use PadMode::*;
    let mode = choices.pick(&[Constant, Edge, Reflect, Symmetric, Wrap]);
    let (mut input, mut pads, mut crops_left) = (Vec::new(), Vec::new(), 2);
    for &padded in output {
        let mut pair = |most: usize| [0; 2].map(|_| choices.between(0, most) as isize);
        let ([a, b], [c, d]) = (pair(3), pair(padded / 2));
        let (before, after) = match choices.below(12) {
            0..=3 => (0, 0),
            4 | 5 => (1, 1),
            6 | 7 => (a, b),
            8 => (c, d),
            // So little is kept that it repeats many times.
            9 => (c, padded as isize - c - 1 - a - b),
            _ if crops_left == 0 => (a, 0),
            _ => choices.pick(&[(-a, b), (a, -b), (-a, -b), (-c, d), (c, -d)]),
        };
        crops_left -= i32::from(before.min(after) < 0);
        let pair = Pad::new([(before, after)]).mode(mode);
        let len = usize::try_from(padded as isize - before - after).ok();
        let len = len.filter(|&len| pair.output_shapes(&[&[len]]).is_ok());
        input.push(len.unwrap_or(padded));
        pads.push(if len.is_some() { (before, after) } else { (0, 0) });
    }
    let op = if choices.one_in(6) {
        let axes = choices.permutation(pads.len()).into_iter().filter(|&axis| pads[axis] != (0, 0));
        let (axes, pairs): (Vec<_>, Vec<_>) =
            axes.map(|axis| (choices.signed_axis(axis, pads.len()), pads[axis])).unzip();
        Pad::new(pairs).axes(axes)
    } else {
        Pad::new(pads)
    };
    let value = Scalar::from_bits(variant.output, choices.word(8) * choices.below(2) as u64);
    Problem::new(op.mode(mode).value(value), vec![input])
}

pub(super) fn rounding(choices: &mut Choices<'_>) -> Rounding {
    use Rounding::*;
    choices.pick(&[HalfAwayFromZero, HalfToEven, TowardZero, Down])
}

pub(super) fn avg_pool(choices: &mut Choices<'_>, input: &[usize], channels_last: bool) -> AvgPool {
    let rounding = rounding(choices);
    pool(choices, input, channels_last).count_include_pad(choices.one_in(2)).rounding(rounding)
}

/// No pooled axis may be empty.
pub(super) fn adaptive<R: Default>(
    choices: &mut Choices<'_>,
    input: &[usize],
    channels_last: bool,
) -> AdaptivePool<R> {
    let pooled = if channels_last { &input[1..input.len() - 1] } else { &input[2..] };
    let mut may_grow = true;
    let sizes = pooled.iter().map(|&len| {
        let [few, fewer, more] = [(1, 7.min(len)), (1, len), (len, 3 * len)]
            .map(|(least, most)| choices.between(least, most));
        let size = choices.pick(&[
            1,
            few,
            few,
            fewer,
            fewer,
            len.div_ceil(2),
            len,
            if may_grow { more } else { few },
        ]);
        may_grow &= size <= len;
        size
    });
    AdaptivePool::new(sizes.collect::<Vec<_>>()).channels_last(channels_last)
}

pub(super) fn pool<R: Default>(
    choices: &mut Choices<'_>,
    input: &[usize],
    channels_last: bool,
) -> Pool<R> {
    let pooled = if channels_last { &input[1..input.len() - 1] } else { &input[2..] };
    let has_elements = !pooled.contains(&0);
    if has_elements && choices.one_in(8) {
        return Pool::global().channels_last(channels_last);
    }
    if has_elements && input.iter().product::<usize>() <= 5000 && choices.one_in(12) {
        return long_first_axis(choices, pooled).channels_last(channels_last);
    }
    // How many taps per input element the slow reference can afford.
    let mut overlap = (60_000 / input.iter().product::<usize>().max(1)).clamp(9, 200);
    let usual = [
        (2, 2, 0),
        (5, 1, 2),
        (3, 3, 0),
        (3, 1, 1),
        (3, 2, 1),
        (3, 2, 0),
        (3, 1, 0),
        (2, 1, 0),
        (5, 3, 2),
    ];
    let usual = choices.one_in(2).then(|| choices.pick(&usual));
    let (mut kernels, mut strides, mut dilations, mut pads) = (vec![], vec![], vec![], vec![]);
    for &len in pooled.iter().rev() {
        let (kernel, stride, dilation, (before, after)) = match usual {
            Some((kernel, stride, pad)) => (kernel, stride, 1, (pad, pad)),
            None => window(choices, len),
        };
        let before = before.max(usize::from(len == 0));
        let padded = len + before + after;
        let kernel = kernel.min((padded - 1) / dilation + 1);
        let taps = |stride: usize| ((padded - (kernel - 1) * dilation - 1) / stride + 1) * kernel;
        let cost = |stride| taps(stride).div_ceil(len.max(1));
        let stride = (stride..padded).find(|&stride| cost(stride) <= overlap).unwrap_or(padded);
        overlap = (overlap / cost(stride)).max(1);
        kernels.insert(0, kernel);
        strides.insert(0, stride);
        dilations.insert(0, dilation);
        pads.insert(0, (before, after));
    }
    let same_taps = pooled.iter().zip(&kernels).zip(&strides);
    let same_taps =
        same_taps.map(|((len, kernel), &stride)| (len.div_ceil(stride) * kernel) as u64);
    let same_is_affordable = same_taps.fold(1, u64::saturating_mul)
        <= 12 * pooled.iter().map(|&len| len as u64).product::<u64>();
    let op = Pool::new(kernels).strides(strides).dilations(dilations).pads(pads);
    let op = op.channels_last(channels_last).ceil_mode(has_elements && choices.one_in(3));
    if has_elements && same_is_affordable && choices.one_in(5) {
        return op.auto_pad(choices.pick(&[AutoPad::SameUpper, AutoPad::SameLower]));
    }
    op
}

/// A long window of stride 1 on the first axis, which the budget for overlap seldom leaves room for.
fn long_first_axis<R: Default>(choices: &mut Choices<'_>, pooled: &[usize]) -> Pool<R> {
    let (mut kernels, mut pads) = (vec![1; pooled.len()], vec![(0, 0); pooled.len()]);
    let (kernel, most) = (choices.between(24, 50), pooled[0] + 12);
    let [before, after] = [(); 2].map(|()| choices.pick(&[0, kernel / 2, kernel + 3]).min(most));
    (kernels[0], pads[0]) = (kernel.min(pooled[0] + before + after), (before, after));
    Pool::new(kernels).pads(pads)
}

/// The kernel, stride, dilation and pads of one axis.
fn window(choices: &mut Choices<'_>, len: usize) -> (usize, usize, usize, (usize, usize)) {
    let kernel = match choices.below(8) {
        0..=3 => choices.between(1, 4),
        4 => choices.between(5, 40),
        5 => choices.between(41, 300),
        6 => choices.between(1, len),
        _ => len.max(1),
    };
    let any_stride = choices.between(4, 20);
    let stride = choices.pick(&[1, 1, 1, 2, 2, 3, 4, kernel, any_stride]);
    let dilation = choices.pick(&[1, 1, 1, 1, 1, 1, 1, 2, 2, 3, 7, 50]);
    let most = choices.pick(&[0, 0, 0, 1, 2, kernel.min(len), (kernel * dilation).min(300) + 3]);
    // Pads on a short axis multiply the work, so they stay in proportion.
    let most = most.min(len + 4);
    (kernel, stride, dilation, (choices.between(0, most), choices.between(0, most)))
}
