//! Valid attributes and shapes for the reductions, softmax, the norms, Gather and Resize.

use oplane::{
    ArgMax, ArgMin, Coordinates, Gather, GroupNorm, Interpolation, LayerNorm, LogSoftmax, Nearest,
    ReduceMax, ReduceMean, ReduceMin, ReduceSum, Resize, RmsNorm, Softmax,
};

use super::problem::rounding;
use super::shapes::{planes, rank, shape};
use super::{Choices, Problem, Variant};

/// Usually one axis, and most often the last.
pub(super) fn axes(choices: &mut Choices<'_>, rank: usize) -> Vec<isize> {
    let mut axes = choices.permutation(rank);
    match choices.below(5) {
        0 | 1 if rank > 0 => axes = vec![rank - 1],
        2 => axes.truncate(1),
        _ => axes.truncate(choices.between(0, rank)),
    }
    axes.into_iter().map(|axis| choices.signed_axis(axis, rank)).collect()
}

pub(super) fn generate(
    choices: &mut Choices<'_>,
    variant: Variant,
    elements: usize,
) -> Option<Problem> {
    let least = match variant.operator {
        "Resize" => return Some(resize(choices, elements)),
        "GroupNorm" => 2,
        "ArgMax" | "ArgMin" | "Softmax" | "LogSoftmax" | "Gather" => 1,
        "ReduceSum" | "ReduceMean" | "ReduceMax" | "ReduceMin" | "LayerNorm" | "RmsNorm" => 0,
        _ => return None,
    };
    // These have no result for an empty row.
    let needs_elements = variant.operator.starts_with("Arg")
        || (variant.operator == "ReduceMean" && !variant.output.is_float());
    let elements = elements.max(needs_elements.into());
    let rank = rank(choices, least, elements).max(least);
    let (mut main, axes, keeps) =
        (shape(choices, rank, elements), axes(choices, rank), choices.one_in(2));
    let (axis, is_flat) = (axes.first().copied().unwrap_or(-1), choices.one_in(4));
    let (epsilon, affine) = (choices.pick(&[0.01, 0.5]), [!choices.one_in(4), choices.one_in(2)]);
    let with_affine = |choices: &mut Choices<'_>,
                       main: Vec<usize>,
                       own: &dyn Fn(&mut Choices<'_>) -> Vec<usize>| {
        [main]
            .into_iter()
            .chain(affine.into_iter().filter(|&has| has).map(|_| own(choices)))
            .collect()
    };
    let whole = main.clone();
    let broadcast = |choices: &mut Choices<'_>| {
        let is_usual = !choices.one_in(3);
        let is_normalized =
            |axis: usize| axes.iter().any(|own| own.rem_euclid(rank as isize) as usize == axis);
        let own = (0..rank).map(|axis| {
            if (is_usual && is_normalized(axis)) || (!is_usual && choices.one_in(2)) {
                whole[axis]
            } else {
                1
            }
        });
        own.skip_while(|&len| len == 1).collect()
    };
    Some(match variant.operator {
        "ReduceSum" if is_flat => Problem::new(ReduceSum::all().keep_dims(keeps), vec![main]),
        "ReduceSum" => Problem::new(ReduceSum::new(axes).keep_dims(keeps), vec![main]),
        "ReduceMean" => Problem::new(
            ReduceMean::new(axes).keep_dims(keeps).rounding(rounding(choices)),
            vec![main],
        ),
        "ReduceMax" => Problem::new(ReduceMax::new(axes).keep_dims(keeps), vec![main]),
        "ReduceMin" => Problem::new(ReduceMin::new(axes).keep_dims(keeps), vec![main]),
        "ArgMax" => Problem::new(
            if is_flat { ArgMax::all() } else { ArgMax::new(axis) }.keep_dims(keeps),
            vec![main],
        ),
        "ArgMin" => Problem::new(
            if is_flat { ArgMin::all() } else { ArgMin::new(axis) }.keep_dims(keeps),
            vec![main],
        ),
        "Softmax" => Problem::new(Softmax::new(axis), vec![main]),
        "LogSoftmax" => Problem::new(LogSoftmax::new(axis), vec![main]),
        "LayerNorm" => Problem::new(
            LayerNorm::new(&axes).epsilon(epsilon).affine(affine[0], affine[1]),
            with_affine(choices, main, &broadcast),
        ),
        "RmsNorm" => Problem::new(
            RmsNorm::new(&axes).epsilon(epsilon).affine(affine[0], affine[1]),
            with_affine(choices, main, &broadcast),
        ),
        "GroupNorm" => {
            let (axis, groups) = (if keeps { rank - 1 } else { 1 }, choices.between(1, 5));
            let groups = if choices.one_in(6) { main[axis].max(1) } else { groups };
            main[axis] = main[axis].next_multiple_of(groups);
            let (op, channels) = (GroupNorm::new(groups).channels_last(keeps), main[axis]);
            Problem::new(
                op.epsilon(epsilon).affine(affine[0], affine[1]),
                with_affine(choices, main, &|_| vec![channels]),
            )
        }
        _ => {
            // The main shape is the output's, some of whose axes are the indices'.
            let (first, most) = (choices.below(rank), choices.pick(&[1, 3, 40]));
            let count = choices.pick(&[0, 1, 1, 1, 2, 3]).min(rank - first);
            let len = choices.between(1, if count == 0 { most.min(3) } else { most });
            let indices = Vec::from_iter(main.splice(first..first + count, [len]));
            main[first] = len.min(3 * indices.iter().product::<usize>().max(1));
            Problem::new(Gather::new(choices.signed_axis(first, main.len())), vec![main, indices])
        }
    })
}

fn resize(choices: &mut Choices<'_>, elements: usize) -> Problem {
    use {Coordinates::*, Nearest::*};
    let (spatial, last) = (choices.pick(&[1, 2, 2, 2, 3]), choices.one_in(2));
    // The reference takes every tap of every axis together.
    let mut input = planes(
        choices,
        spatial,
        last,
        if elements < 20_000 { elements.div_ceil(spatial) } else { elements },
    );
    let axes = if last { 1 } else { 2 }..spatial + if last { 1 } else { 2 };
    if input.contains(&0) {
        input.iter_mut().for_each(|len| *len = (*len).max(1));
        input[0] = 0;
    }
    let mut may_grow = true;
    let scales = input[axes.clone()].iter().map(|&len| {
        let any = choices.between(20, 300) as f64 / 100.0;
        let scale = choices
            .pick(&[1.0, 0.5, 2.0, 2.0, 1.0 / 3.0, any, any, any, 0.03, 0.0])
            .max(1.01 / len as f64);
        let scale = if may_grow || len < 8 { scale } else { scale.min(1.3) };
        may_grow &= scale <= 1.3;
        scale
    });
    let scales = Vec::from_iter(scales);
    let sizes = Vec::from_iter(
        input[axes].iter().zip(&scales).map(|(&len, scale)| (len as f64 * scale) as usize),
    );
    let nearest =
        Interpolation::Nearest(choices.pick(&[RoundPreferFloor, RoundPreferCeil, Floor, Ceil]));
    let cubic = Interpolation::Cubic(choices.pick(&[None, Some(-0.6)]));
    let op = if choices.one_in(3) { Resize::by(scales) } else { Resize::new(sizes) };
    let op = op.interpolation(choices.pick(&[
        nearest,
        Interpolation::Linear,
        Interpolation::Linear,
        cubic,
    ]));
    let op = op.coordinates(choices.pick(&[
        HalfPixel,
        HalfPixel,
        PytorchHalfPixel,
        AlignCorners,
        Asymmetric,
    ]));
    let op = op.antialias(choices.one_in(3)).channels_last(last);
    Problem::new(
        if choices.one_in(3) { op.exclude_outside(choices.one_in(2)) } else { op },
        vec![input],
    )
}
