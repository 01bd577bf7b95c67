//! Views and operators built from values at the ends of their types. Each step must give an error
//! or a result that holds together, and never a panic.

use std::collections::BTreeSet;

use oplane::access::Readable;
use oplane::*;

use super::{Buffer, Choices, Plannable, tile};

/// Tensors up to this size are read, or run.
const SMALL: usize = 4096;

fn size(choices: &mut Choices<'_>) -> usize {
    match choices.below(12) {
        0..=7 => choices.pick(&[1, 1, 2, 2, 3, 4, 5, 0]),
        8 => choices.below(64),
        9 | 10 => (1usize << choices.below(usize::BITS as usize)) + choices.below(3) - 1,
        _ => choices.pick(&[usize::MAX, usize::MAX >> 1, usize::MAX >> 3]) - choices.below(3),
    }
}

fn signed(choices: &mut Choices<'_>) -> isize {
    (size(choices) as isize).wrapping_mul(choices.pick(&[1, 1, -1]))
}

/// Mostly `len` items.
fn list<T>(choices: &mut Choices<'_>, len: usize, item: fn(&mut Choices<'_>) -> T) -> Vec<T> {
    let len = if choices.one_in(24) { choices.pick(&[0, len + 1, 64, 65]) } else { len };
    (0..len).map(|_| item(choices)).collect()
}

fn region(choices: &mut Choices<'_>, shape: &[usize]) -> Result<Region> {
    if choices.one_in(4) {
        return Region::new(list(choices, shape.len(), size), list(choices, shape.len(), size));
    }
    let ranges = shape.iter().map(|&len| {
        let (near, far) = (size(choices) % len.max(1), size(choices) % len.max(1));
        choices.pick(&[(0, len), (near, len), (near.min(far), near.max(far) + 1)])
    });
    Ok(ranges.map(|(start, end)| start..end).collect())
}

/// Makes a view of `0, 1, 2, ...` and reshapes it at will. It must stay inside the buffer, and a
/// writable one must never hold an element twice.
pub fn check_extreme_view(choices: &mut Choices<'_>) {
    let mut data: Vec<u32> = (0..choices.pick(&[0, 1, 64, 1000])).collect();
    let (rank, len) = (choices.below(5), data.len());
    let (shape, strides) = (list(choices, rank, size), list(choices, rank, signed));
    let first = if choices.one_in(2) { len / 2 } else { size(choices) };
    if let Ok(mut view) = View::strided(&data, first, &shape, &strides) {
        for _ in 0..4 {
            check_inside(&view, len);
            let changed = match choices.one_in(4) {
                true => view.clone().broadcast(list(choices, view.shape().len() + 1, size)),
                false => change(choices, view.clone()),
            };
            view = changed.unwrap_or(view);
        }
    }
    let mut next = ViewMut::strided(&mut data, first, &shape, &strides);
    for _ in 0..4 {
        let Ok(view) = next else { return };
        check_inside(&view, len);
        let distinct = BTreeSet::from_iter(view.to_vec().unwrap());
        assert_eq!(distinct.len(), view.spec().len(), "{view:?} overlaps itself");
        next = change(choices, view);
    }
}

fn change<'a, A>(
    choices: &mut Choices<'_>,
    view: ViewBase<'a, u32, A>,
) -> Result<ViewBase<'a, u32, A>> {
    let (axis, shape) = (signed(choices), view.shape().to_vec());
    match choices.below(6) {
        0 => view.reverse(axis),
        1 => view.step_by(axis, size(choices)),
        2 => view.slice(axis, size(choices)..size(choices)),
        3 => view.split_at(axis, size(choices)).map(|(_, back)| back),
        4 => view.permute(list(choices, shape.len(), signed)),
        _ => view.region(&region(choices, &shape)?),
    }
}

fn check_inside<A: Readable>(view: &ViewBase<'_, u32, A>, len: usize) {
    assert!(view.get(view.shape()).is_err() || view.shape().is_empty());
    if view.spec().is_empty() {
        return;
    }
    for direction in [-1, 1] {
        let axes = view.shape().iter().zip(view.strides());
        let corner =
            axes.map(|(len, stride)| if stride.signum() == direction { len - 1 } else { 0 });
        let element = view.get(corner.collect::<Vec<_>>()).unwrap();
        assert!((element as usize) < len, "{view:?} leaves its buffer");
    }
}

fn pool<R: Default>(choices: &mut Choices<'_>, pooled: usize) -> Pool<R> {
    let mut op =
        if choices.one_in(8) { Pool::global() } else { Pool::new(list(choices, pooled, size)) };
    for _ in 0..choices.below(5) {
        op = match choices.below(6) {
            0 => op.strides(list(choices, pooled, size)),
            1 => op.pads(list(choices, pooled, |choices| (size(choices), size(choices)))),
            2 => op.dilations(list(choices, pooled, size)),
            3 => op.auto_pad(choices.pick(&[AutoPad::SameUpper, AutoPad::SameLower])),
            4 => op.ceil_mode(true),
            _ => op.channels_last(true),
        };
    }
    op
}

fn resize(choices: &mut Choices<'_>, resized: usize) -> Resize {
    use {Coordinates::*, Interpolation::*};
    let scale = |choices: &mut Choices<'_>| {
        choices.pick(&[0.5, 1.0, 2.5, 0.0, -1.0, 1e-12, 1e300, f64::NAN])
    };
    let op = match choices.one_in(2) {
        true => Resize::new(list(choices, resized, size)),
        false => Resize::by(list(choices, resized, scale)),
    };
    op.interpolation(choices.pick(&[Linear, Cubic(None), Nearest(oplane::Nearest::Ceil)]))
        .coordinates(choices.pick(&[HalfPixel, PytorchHalfPixel, AlignCorners, Asymmetric]))
        .antialias(choices.one_in(2))
        .channels_last(choices.one_in(2))
}

/// As [`operator`], for one that works along axes.
fn row_operator(choices: &mut Choices<'_>) -> (AnyOperator, Vec<Vec<usize>>, bool) {
    let (kind, rank, axis, count) =
        (choices.below(9), choices.below(5), signed(choices), choices.below(3));
    let (axes, mut shapes) = (list(choices, count, signed), vec![list(choices, rank, size)]);
    let has_side_input = kind == 7 || (matches!(kind, 4..=6) && choices.one_in(2));
    shapes.extend(has_side_input.then(|| list(choices, 1, size)));
    let op = match kind {
        0 => AnyOperator::new(ReduceMean::new(axes).keep_dims(choices.one_in(2))),
        1 => AnyOperator::new(ReduceMin::new(axes)),
        2 => AnyOperator::new(ArgMax::new(axis)),
        3 => AnyOperator::new(LogSoftmax::new(axis)),
        4 => AnyOperator::new(LayerNorm::new(axes).affine(has_side_input, false)),
        5 => AnyOperator::new(RmsNorm::new(axes).affine(false, has_side_input)),
        6 => AnyOperator::new(GroupNorm::new(size(choices)).affine(has_side_input, false)),
        7 => AnyOperator::new(Gather::new(axis)),
        _ => AnyOperator::new(resize(choices, rank.saturating_sub(2))),
    };
    (op, shapes, !matches!(kind, 0 | 8))
}

/// An operator, the shapes of its inputs, and whether its backward pass reads them.
fn operator(choices: &mut Choices<'_>) -> (AnyOperator, Vec<Vec<usize>>, bool) {
    use PadMode::*;
    if choices.one_in(3) {
        return row_operator(choices);
    }
    let (kind, rank) = (choices.below(10), choices.below(4));
    let (pooled, axis) = (rank.max(1), signed(choices));
    let shape = list(choices, if kind < 3 { pooled + 2 } else { rank }, size);
    let mut other = shape.clone();
    if let Some(len) = other.get_mut(axis as usize) {
        *len = size(choices);
    }
    let op: AnyOperator = match kind {
        0 if choices.one_in(3) => {
            AnyOperator::new(AdaptiveAvgPool::new(list(choices, pooled, size)))
        }
        2 if choices.one_in(3) => {
            return (
                AnyOperator::new(AdaptiveMaxPool::new(list(choices, pooled, size))),
                vec![shape],
                true,
            );
        }
        0 | 1 => AnyOperator::new(AvgPool::count_include_pad(pool(choices, pooled), kind == 1)),
        2 => return (AnyOperator::new(pool(choices, pooled) as MaxPool), vec![shape], true),
        3 | 4 => {
            let pads = list(choices, rank, |choices| (signed(choices), signed(choices)));
            AnyOperator::new(
                Pad::new(pads).mode(choices.pick(&[Constant, Edge, Reflect, Symmetric, Wrap])),
            )
        }
        5 => return (AnyOperator::new(Concat::new(axis)), vec![shape, other], false),
        6 if choices.one_in(2) => AnyOperator::new(Split::new(axis, list(choices, 2, size))),
        6 => AnyOperator::new(Split::even(axis, choices.pick(&[0, 1, 2, 7, usize::MAX]))),
        7 if choices.one_in(2) => AnyOperator::new(Transpose::reversed()),
        7 => AnyOperator::new(Transpose::new(list(choices, rank, signed))),
        8 if choices.one_in(2) => return (AnyOperator::new(Div), vec![shape, other], true),
        8 => return (AnyOperator::new(Mul), vec![other, shape], true),
        _ => AnyOperator::new(Cast),
    };
    (op, vec![shape], false)
}

/// Infers shapes and receptive fields, plans each pass, and runs those whose tensors are small.
pub fn check_extreme_operator(choices: &mut Choices<'_>) {
    let (op, inputs, backward_reads_inputs) = operator(choices);
    let shapes: Vec<_> = inputs.iter().map(Vec::as_slice).collect();
    let Ok(outputs) = op.output_shapes(&shapes) else { return };
    let dtype = choices.pick(&[DType::F32, DType::F32, DType::U8, DType::F16, DType::F64]);
    plan_and_run(&op, dtype, &inputs, &outputs);
    let read = if backward_reads_inputs { &inputs[..] } else { &[] };
    plan_and_run(&Backward::new(op.clone()), dtype, &[&outputs, read].concat(), &inputs);

    let output = choices.below(outputs.len());
    let Ok(region) = region(choices, &outputs[output]) else { return };
    let Ok((tile, fields)) = tile(&op, &shapes, output, region.clone()) else { return };
    for (field, shape) in fields.iter().zip(shapes) {
        let ends = field.first().iter().zip(field.size()).map(|(first, size)| first + size);
        assert!(ends.zip(shape).all(|(end, &len)| end <= len), "{tile:?} reads outside");
    }
    let fields: Vec<_> = fields.iter().map(|field| field.size().to_vec()).collect();
    plan_and_run(&tile, dtype, &fields, &[region.size().to_vec()]);
}

/// Plans an operator between two others. Exactly the caps from the least one up must be met.
pub fn check_extreme_chain(choices: &mut Choices<'_>) {
    let (op, shapes, _) = operator(choices);
    let dtype = choices.pick(&[DType::F32, DType::U8, DType::F64]);
    let specs: Result<Vec<_>> = shapes.iter().map(|shape| Spec::new(dtype, shape)).collect();
    let Ok(mut sides) = specs else { return };
    let input = sides.remove(0);
    let position = if choices.one_in(8) { size(choices) } else { 0 };
    let step = Step::new(op).side_inputs(sides).position(position);
    let last = if choices.one_in(2) { step.clone() } else { Transpose::reversed().into() };
    let (chain, context) = (Chain::new(input).then(Cast).then(step).then(last), Context::new());
    let Ok(output) = chain.output_spec() else { return };
    let Ok(least) = chain.least_scratch_bytes(&context, output.clone()) else { return };
    for cap in [size(choices), least.saturating_sub(1), least, usize::MAX] {
        let plan = chain.clone().max_scratch_bytes(cap).plan(&context, output.clone());
        let is_met = plan.as_ref().map(|plan| plan.scratch_bytes() <= cap).ok();
        assert_eq!(is_met, (cap >= least).then_some(true), "{chain:?} under {cap}: {plan:?}");
    }
}

fn plan_and_run(op: &dyn Plannable, dtype: DType, inputs: &[Vec<usize>], outputs: &[Vec<usize>]) {
    let specs = |shapes: &[Vec<usize>]| -> Result<Vec<Spec>> {
        shapes.iter().map(|shape| Spec::new(dtype, shape)).collect()
    };
    let (Ok(inputs), Ok(outputs)) = (specs(inputs), specs(outputs)) else { return };
    let results = Tier::available().iter().filter_map(|&tier| {
        let context = Context::builder().tier(tier).build();
        let plan = op.plan(&context, &inputs, &outputs).ok()?;
        assert!(!plan.to_string().is_empty() && plan.accounting().protected(0).is_ok());
        if inputs.iter().chain(&outputs).any(|spec| spec.len() > SMALL) {
            return None;
        }
        let values = || (1..100u8).cycle();
        let read = inputs.iter().map(|spec| Buffer::holding(dtype, spec.shape(), values()));
        let written = outputs.iter().map(|spec| Buffer::blank(dtype, spec.shape()));
        let (read, mut written): (Vec<_>, Vec<_>) = (read.collect(), written.collect());
        let mut views: Vec<Output<'_>> = written.iter_mut().map(Buffer::view_mut).collect();
        let read: Vec<_> = read.iter().map(Buffer::view).collect();
        op.run(
            &context,
            &read,
            &mut views,
            RunOptions::new().allocate_scratch(plan.scratch_bytes() > 0),
        )
        .unwrap();
        assert!(written.iter().all(Buffer::margins_are_intact), "{op:?} writes outside: {plan:?}");
        Some(written.iter().flat_map(Buffer::span).copied().collect::<Vec<u8>>())
    });
    let results: Vec<_> = results.collect();
    assert!(results.is_sorted_by(|a, b| a == b), "tiers differ on {op:?} of {inputs:?}");
}
