//! Making views, and the one-call functions on the views that users hold.

use std::mem::MaybeUninit;

use oplane::{
    AvgPool, DType, MaxPool, Output, Pad, PadMode, Result, Spec, Split, Tensor, View, ViewMut,
    WriteMode, check_disjoint,
};

use crate::cases::check_extreme_view;
use crate::property::for_bytes;
use crate::support::assert_refused;

const SIX: [f32; 6] = [1., 2., 3., 4., 5., 6.];

#[test]
fn layout_changes_pick_the_right_elements() -> Result<()> {
    let matrix = || View::new(&SIX, [2, 3]);
    assert_eq!(matrix()?.slice(-1, 1..3)?.to_vec()?, [2., 3., 5., 6.]);
    assert_eq!(matrix()?.step_by(1, 2)?.reverse(0)?.to_vec()?, [4., 6., 1., 3.]);
    assert_eq!(matrix()?.permute([1, 0])?.to_vec()?, [1., 4., 2., 5., 3., 6.]);
    assert_eq!(matrix()?.slice(1, 0..1)?.broadcast([2, 2])?.to_vec()?, [1., 1., 4., 4.]);
    assert_eq!(View::strided(&SIX, 5, [2, 2], [-1, -3])?.to_vec()?, [6., 3., 5., 2.]);
    assert_eq!(matrix()?.slice(0, 1..2)?.as_slice(), Some(&SIX[3..]));
    assert_eq!(matrix()?.reverse(1)?.as_slice(), None);
    Ok(())
}

#[test]
fn bad_views_name_the_cause() -> Result<()> {
    assert_refused(View::new(&SIX, [2, 2]), "Shape", &["4 elements", "6"]);
    assert_refused(View::strided(&SIX, 1, [2, 3], [3, 1]), "Layout", &["outside", "6 elements"]);
    assert_refused(View::strided(&SIX, 0, [2], [-1]), "Layout", &["outside"]);
    assert_refused(View::strided(&SIX, 0, [2, 3], [1]), "Layout", &["1 strides", "expected 2"]);
    assert_refused(View::strided(&SIX, 0, [3], [isize::MIN]), "Layout", &["overflow"]);
    for strides in [[0, 1], [1, 1], [2, -1]] {
        assert_refused(ViewMut::strided(&mut [0; 9], 2, [2, 3], strides), "Layout", &["overlap"]);
    }
    let matrix = || View::new(&SIX, [2, 3]);
    assert_refused(matrix()?.slice(1, 2..4), "Argument", &["axis 1", "length 3"]);
    assert_refused(matrix()?.reverse(2), "Argument", &["axis 2"]);
    assert_refused(matrix()?.step_by(0, 0), "Argument", &["step"]);
    assert_refused(matrix()?.broadcast([2, 6]), "Shape", &["[2, 3]", "[2, 6]"]);
    assert_refused(matrix()?.get([0, 3]), "Argument", &["[0, 3]"]);
    assert_refused(matrix()?.into_dynamic().typed::<i32>(), "DType", &["f32", "i32"]);
    Ok(())
}

#[test]
fn extreme_shapes_and_strides_stay_inside_the_buffer() {
    for_bytes(40_000, check_extreme_view);
}

#[test]
fn raw_views_are_checked_for_null_alignment_and_overlap() -> Result<()> {
    let mut data = [0f32; 16];
    let base = data.as_mut_ptr().cast::<u8>();
    let spec = Spec::strided(DType::F32, [2, 2], [4, 1])?;
    // SAFETY: each view that is made lies inside `data`, and none is read or written.
    let input = |first| unsafe { View::from_raw_parts(first, spec.clone()) };
    // SAFETY: as above.
    let output = |byte| unsafe { Output::from_raw_parts(base.wrapping_add(byte), spec.clone()) };
    assert_refused(input(std::ptr::null_mut()), "Layout", &["null"]);
    assert_refused(output(2), "Layout", &["aligned"]);
    check_disjoint(&[input(base)?], &[output(8)?, output(32)?])?;
    assert_refused(
        check_disjoint(&[input(base)?], &[output(4)?]),
        "Layout",
        &["output 0", "input 0"],
    );
    assert_refused(
        check_disjoint(&[], &[output(16)?, output(0)?]),
        "Layout",
        &["output 0", "output 1"],
    );
    Ok(())
}

#[test]
fn many_interleaved_outputs_are_told_apart() -> Result<()> {
    const COLUMNS: usize = 200_000;
    let mut memory = vec![0u8; 6 * COLUMNS];
    let base = memory.as_mut_ptr();
    // Two rows of a column, in each of two planes of three rows.
    let column = |first: usize| {
        let spec = Spec::strided(DType::U8, [2, 2], [3 * COLUMNS as isize, COLUMNS as isize])?;
        // SAFETY: it lies inside `memory`, and is never written.
        unsafe { Output::from_raw_parts(base.wrapping_add(first), spec) }
    };
    let mut columns = (0..COLUMNS).rev().map(column).collect::<Result<Vec<_>>>()?;
    check_disjoint(&[], &columns)?;
    columns.push(column(COLUMNS + 7)?);
    assert_refused(check_disjoint(&[], &columns), "Layout", &["output 199992", "output 200000"]);
    Ok(())
}

#[test]
fn no_outputs_that_share_a_byte_pass_for_disjoint() {
    for_bytes(3000, |choices| {
        let mut memory = [0u8; 400];
        let (base, mut seen, mut are_apart) = (memory.as_mut_ptr(), [false; 400], true);
        let outputs = Vec::from_iter((0..choices.between(3, 6)).map(|_| {
            let (first, shape) =
                (choices.below(150), [2, 2, 3].map(|most| choices.between(1, most)));
            let strides =
                [choices.pick(&[48, 50, 96]), choices.pick(&[8, 12]), choices.pick(&[1, 2])];
            for index in 0..shape.iter().product() {
                let index =
                    [index / shape[2] / shape[1], index / shape[2] % shape[1], index % shape[2]];
                let byte =
                    (0..3).fold(first, |byte, axis| byte + index[axis] * strides[axis] as usize);
                are_apart &= !std::mem::replace(&mut seen[byte], true);
            }
            let spec = Spec::strided(DType::U8, shape, strides).unwrap();
            // SAFETY: it lies inside `memory`, and is never written.
            unsafe { Output::from_raw_parts(base.wrapping_add(first), spec) }.unwrap()
        }));
        assert!(are_apart || check_disjoint(&[], &outputs).is_err(), "{outputs:?}");
    });
}

#[test]
fn producers_write_their_slices_of_a_concatenation_at_once() -> Result<()> {
    let (x, mut joined) = (View::new(&SIX, [2, 3])?, [MaybeUninit::<f32>::uninit(); 12]);
    let (left, right) = Output::uninit(&mut joined, [2, 6])?.split_at(1, 3)?;
    std::thread::scope(|scope| {
        let squares = scope.spawn(|| oplane::mul_into(&x, &x, left));
        oplane::cast_into(&x, right.reverse(1)?).and(squares.join().unwrap())
    })?;
    // SAFETY: both calls succeeded, and their outputs cover the array.
    let joined = joined.map(|element| unsafe { element.assume_init() });
    assert_eq!(joined, [1., 4., 9., 3., 2., 1., 16., 25., 36., 6., 5., 4.]);
    Ok(())
}

#[track_caller]
fn holds(tensor: Tensor<f32>, shape: &[usize], elements: &[f32]) {
    assert_eq!((tensor.shape(), tensor.as_slice()), (shape, elements));
}

#[test]
fn one_call_movement() -> Result<()> {
    let (x, wrap) =
        (View::new(&SIX, [1, 2, 3])?, Pad::new([(-1, 0)]).axes([2]).mode(PadMode::Wrap));
    holds(oplane::cast(View::new(&[-1i8, 2], [2])?)?, &[2], &[-1., 2.]);
    holds(oplane::cast_backward(View::new(&[0.5f64], [])?)?, &[], &[0.5]);
    let columns: Tensor<f32> = oplane::transpose(&x, [2, 0, 1])?;
    holds(oplane::transpose_backward(&columns, [2, 0, 1])?, x.shape(), &SIX);
    holds(columns, &[3, 1, 2], &[1., 4., 2., 5., 3., 6.]);
    let cropped: Tensor<f32> = oplane::pad(&x, &wrap)?;
    holds(oplane::pad_backward(&cropped, x.shape(), &wrap)?, x.shape(), &[0., 2., 3., 0., 5., 6.]);
    let cut = Split::new(2, [1, 2]);
    let parts: Vec<Tensor<f32>> = oplane::split(&x, &cut)?;
    assert_eq!(oplane::concat_backward(&x, &[&[1, 2, 1], &[1, 2, 2]], 2)?, parts);
    let parts = [parts[0].view(), parts[1].view()];
    holds(oplane::concat(&parts, -1)?, x.shape(), &SIX);
    holds(oplane::split_backward(&parts, x.shape(), &cut)?, x.shape(), &SIX);
    Ok(())
}

#[test]
fn one_call_pooling() -> Result<()> {
    let (x, grad) = (View::new(&SIX, [1, 2, 3])?, View::new(&[3f32, 6.], [1, 2, 1])?);
    let (mean, max) = (AvgPool::new([3]), MaxPool::global());
    holds(oplane::avg_pool(&x, &mean)?, grad.shape(), &[2., 5.]);
    holds(oplane::max_pool(&x, &max)?, grad.shape(), &[3., 6.]);
    holds(
        oplane::avg_pool_backward(&grad, x.shape(), &mean)?,
        x.shape(),
        &[1., 1., 1., 2., 2., 2.],
    );
    holds(oplane::max_pool_backward(&grad, &x, &max)?, x.shape(), &[0., 0., 3., 0., 0., 6.]);
    Ok(())
}

#[test]
fn one_call_arithmetic() -> Result<()> {
    let (a, b) = (View::new(&[4f32, 8.], [2])?, View::new(&[2f32], [])?);
    holds(oplane::add(&a, &b)?, &[2], &[6., 10.]);
    holds(oplane::sub(&b, &a)?, &[2], &[-2., -6.]);
    holds(oplane::mul(&a, &b)?, &[2], &[8., 16.]);
    let mut quotient: Tensor<f32> = oplane::div(&a, &b)?;
    oplane::sub_in_place(quotient.view_mut(), &a)?;
    holds(quotient, &[2], &[-2., -4.]);
    let (da, mut db) = oplane::div_backward(&a, &a, &b)?;
    holds(da, &[2], &[2., 4.]);
    oplane::mul_backward_into(&a, &a, &b, None, Some(db.view_mut().into()), WriteMode::Accumulate)?;
    assert_refused(oplane::mul_in_place(db.view_mut(), &a), "Shape", &["Mul", "[2]"]);
    holds(db, &[], &[-20. + 80.]);
    Ok(())
}

#[test]
fn a_reshape_keeps_the_order_of_the_elements_or_is_refused() {
    let refused = std::cell::Cell::new(0);
    let generate = |choices: &mut crate::cases::Choices<'_>, _| {
        let factors = Vec::from_iter((0..choices.between(0, 6)).map(|_| choices.between(1, 3)));
        let mut group = || {
            let mut shape = vec![1];
            for &factor in &factors {
                if choices.one_in(2) {
                    shape.push(factor)
                } else {
                    *shape.last_mut().unwrap() *= factor
                }
            }
            shape
        };
        let (old, mut new) = (group(), group());
        if choices.one_in(4) {
            new.reverse();
        }
        (
            crate::cases::Layout::contiguous(choices, DType::U8, &old).strided(choices, true).spec,
            new,
        )
    };
    crate::property::for_all(
        "reshape",
        2000,
        proptest::strategy::Just(0),
        generate,
        |(spec, shape)| {
            let bytes = vec![0; 1 << 20];
            let offsets = |spec: &Spec| {
                let axes = spec.shape().iter().zip(spec.strides());
                axes.fold(vec![0], |outer, (&len, &stride)| {
                    outer
                        .iter()
                        .flat_map(|first| {
                            (0..len as isize).map(move |index| first + index * stride)
                        })
                        .collect()
                })
            };
            // If any strides serve, they are the offsets of one step along each axis.
            let (expected, dense) = (offsets(spec), Spec::new(DType::U8, shape).unwrap());
            let steps = Vec::from_iter(
                dense
                    .strides()
                    .iter()
                    .map(|&step| expected.get(step as usize).copied().unwrap_or(0)),
            );
            let is_possible = offsets(&Spec::strided(DType::U8, shape, steps).unwrap()) == expected;
            let found = View::from_bytes(&bytes, spec.clone())
                .unwrap()
                .reshape(shape)
                .ok()
                .map(|view| offsets(&view.spec()));
            refused.set(refused.get() + usize::from(found.is_none()));
            (found == is_possible.then_some(expected)).then_some(()).ok_or(format!("{found:?}"))
        },
    );
    assert!(refused.get() > 0);
}

#[test]
fn unit_axes_come_and_go() -> oplane::Result<()> {
    let x = View::new(&[0u8, 1, 2, 3, 4, 5], [2, 3])?.reverse(1)?;
    let y = x.clone().unsqueeze(-1)?.unsqueeze(0)?;
    assert_eq!((y.shape(), y.get([0, 1, 0, 0])?), (&[1, 2, 3, 1][..], 5));
    assert_eq!(y.clone().squeeze(0)?.squeeze(-1)?.spec(), x.spec());
    assert_refused(y.squeeze(1), "Shape", &["length 2"]);
    assert_refused(x.clone().unsqueeze(3), "Argument", &["axis 3"]);
    assert_refused(x.clone().reshape([7]), "Shape", &["7 elements"]);
    assert_refused(x.reshape([6]), "Layout", &["copy"]);
    Ok(())
}

#[test]
fn bytes_are_viewed_only_if_they_hold_the_elements() -> oplane::Result<()> {
    let mut words = [1u32, 2, 3];
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
    let reversed = Spec::strided(DType::U32, [3], [-1])?;
    assert_eq!(View::from_bytes(bytes, reversed.clone())?.typed::<u32>()?.get([0])?, 3);
    assert_refused(View::from_bytes(&bytes[..11], reversed.clone()), "Layout", &["12 bytes"]);
    assert_refused(
        View::from_bytes(&bytes[1..], Spec::new(DType::U32, [2])?),
        "Layout",
        &["aligned"],
    );
    assert_refused(View::from_bytes(bytes, Spec::new(DType::Bool, [12])?), "DType", &["is 2"]);
    assert_refused(
        ViewMut::from_bytes(bytes, Spec::strided(DType::U32, [2], [0])?),
        "Layout",
        &["overlap"],
    );
    ViewMut::from_bytes(bytes, reversed)?.set([0], 7u32)?;
    assert_eq!(words, [1, 2, 7]);
    Ok(())
}
