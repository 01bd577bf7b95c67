//! Shapes that sit on the edges between kernel strategies.

use super::Choices;

/// A length from 1 to `most`: short, around a vector or tile width, a power of two, or anything.
fn length(choices: &mut Choices<'_>, most: usize) -> usize {
    let wanted = match choices.below(8) {
        0..=2 => choices.between(1, 7),
        3 => choices.between(2, 40),
        4 => (4 << choices.below(7)) + choices.below(5) - 2,
        5 => 16 * choices.between(1, 12) + choices.below(3) - 1,
        6 => 1 << choices.below(most.ilog2() as usize + 1),
        _ => choices.between(1, most),
    };
    if wanted <= most { wanted } else { choices.between(most.div_ceil(2), most) }
}

/// A shape with between half of `elements` and all of them, if it has an axis.
///
/// One axis takes up what the others leave, which makes long rows, many short rows or many small
/// planes, depending on where it is.
pub fn shape(choices: &mut Choices<'_>, rank: usize, elements: usize) -> Vec<usize> {
    let (mut shape, mut left) = (vec![1; rank], elements.max(1));
    let order = if choices.one_in(2) { choices.permutation(rank) } else { (0..rank).collect() };
    let balanced = choices.one_in(2);
    for (others, &axis) in order.iter().enumerate().rev() {
        shape[axis] = match others {
            0 => left,
            _ if balanced => length(choices, left.min(2 * root(left, others + 1))),
            _ => length(choices, left),
        };
        left /= shape[axis];
    }
    if elements == 0 && rank > 0 {
        shape.iter_mut().for_each(|len| *len = choices.between(1, 3));
        shape[choices.below(rank)] = 0;
    }
    shape
}

/// A shape to pool. Mostly it is like a layer's: a small batch of planes with sides of like length.
pub fn planes(
    choices: &mut Choices<'_>,
    pooled: usize,
    channels_last: bool,
    elements: usize,
) -> Vec<usize> {
    if elements < 16 || choices.one_in(3) {
        return shape(choices, pooled + 2, elements);
    }
    let batch = choices.pick(&[1, 1, 2, 3]);
    let channels = length(choices, (elements / batch / 3usize.pow(pooled as u32)).max(1));
    let (mut sides, mut left) = (Vec::new(), elements / batch / channels);
    for others in (0..pooled).rev() {
        let side = root(left, others + 1);
        let side = if others == 0 { side } else { choices.between(side.div_ceil(2), side) };
        sides.push(side);
        left /= side;
    }
    sides.insert(if channels_last { pooled } else { 0 }, channels);
    [vec![batch], sides].concat()
}

/// The `degree`-th root, rounded up.
fn root(value: usize, degree: usize) -> usize {
    (1usize..).find(|base| base.saturating_pow(degree as u32) >= value).unwrap()
}

/// Mostly the ranks of real tensors, and now and then one whose shape is on the heap.
pub fn rank(choices: &mut Choices<'_>, least: usize, elements: usize) -> usize {
    let scalar = elements == 1 && choices.one_in(2);
    if scalar { least } else { choices.pick(&[1, 2, 2, 2, 2, 2, 3, 3, 3, 3, 3, 4, 4, 4, 5, 6, 10]) }
}

/// Sizes that add up to `len`: equal ones, or any, zeros included.
pub fn parts(choices: &mut Choices<'_>, len: usize) -> Vec<usize> {
    let count = if choices.one_in(8) { choices.between(6, 70) } else { choices.between(1, 5) };
    let (equal, mut left) = (choices.one_in(3), len);
    let mut sizes = Vec::new();
    for remaining in (2..=count).rev() {
        let size = match left.div_ceil(remaining) {
            share if equal || share == 0 => share,
            _ if choices.one_in(8) => 0,
            share => length(choices, left.min(2 * share)),
        };
        sizes.push(size);
        left -= size;
    }
    sizes.push(left);
    sizes
}
