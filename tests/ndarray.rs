//! Views convert to and from `ndarray`'s over the same memory.
#![cfg(feature = "ndarray")]

use ndarray::{
    Array, Array3, ArrayD, ArrayView, ArrayView2, ArrayView3, ArrayViewD, ArrayViewMut3, IxDyn,
    arr0, array, s,
};
use oplane::{Error, Output, Tensor, View, ViewMut};

fn counting() -> Array3<f32> {
    Array::from_iter((0..120u8).map(f32::from)).into_shape_with_order((4, 5, 6)).unwrap()
}

/// Every mix of forward, backward and skipping steps, in several axis orders.
fn layouts() -> impl Iterator<Item = ([isize; 3], [usize; 3])> {
    const STEPS: [isize; 5] = [1, -1, 2, -3, -9];
    let steps = (0..125).map(|n| [n % 5, n / 5 % 5, n / 25].map(|choice| STEPS[choice]));
    steps.flat_map(|steps| [[0, 1, 2], [2, 0, 1], [1, 0, 2]].map(|order| (steps, order)))
}

#[test]
fn views_keep_their_memory_and_order_both_ways() {
    let base = counting();
    for ([i, j, k], order) in layouts() {
        let array = base.slice(s![..;i, 1..;j, ..5;k]).permuted_axes(order);
        let view = View::try_from(array).unwrap();
        assert_eq!((view.as_ptr(), view.shape()), (array.as_ptr().cast(), array.shape()));
        assert_eq!(view.to_vec().unwrap(), array.iter().copied().collect::<Vec<_>>());
        let back = ArrayView3::try_from(view).unwrap();
        assert_eq!((back.as_ptr(), back), (array.as_ptr(), array));
    }
}

#[test]
fn an_operator_writes_the_viewed_elements_and_no_others() {
    let base = counting();
    for ([i, j, k], order) in layouts() {
        let part = s![..;i, 1..;j, ..5;k];
        let x = View::try_from(base.slice(part).permuted_axes(order)).unwrap();
        let (mut found, mut expected) = (-&base, -&base);
        let out = ViewMut::try_from(found.slice_mut(part).permuted_axes(order)).unwrap();
        oplane::mul_into(&x, &x, out).unwrap();
        expected.slice_mut(part).mapv_inplace(|value| value * value);
        assert_eq!(found, expected);
    }
}

#[test]
fn ndarray_writes_through_a_reversed_view() {
    let mut data = [0; 8];
    let view = ViewMut::new(&mut data, [2, 1, 4]).unwrap().reverse(2).unwrap();
    let mut array = ArrayViewMut3::try_from(view.step_by(2, 2).unwrap()).unwrap();
    array.assign(&array![[[1, 2]], [[3, 4]]]);
    assert_eq!(data, [0, 2, 0, 1, 0, 4, 0, 3]);
}

#[test]
fn an_uninitialised_array_is_an_output() {
    let (x, mut y) = (counting(), Array3::<f32>::uninit((6, 4, 5)));
    let out = Output::try_from(y.view_mut()).unwrap();
    oplane::transpose_into(View::try_from(x.view()).unwrap(), [2, 0, 1], out).unwrap();
    // SAFETY: a call that succeeds has written every element.
    assert_eq!(unsafe { y.assume_init() }, x.permuted_axes([2, 0, 1]));
}

#[test]
fn broadcasts_convert_both_ways() {
    let row = array![1, 2, 3];
    let array = row.broadcast((2, 3)).unwrap();
    let view = View::try_from(array).unwrap();
    assert_eq!(view.strides(), [0, 1]);
    assert_eq!(ArrayView2::try_from(view).unwrap(), array);
}

#[test]
fn rank_zero_and_empty_arrays_convert() {
    let scalar = arr0(true);
    assert_eq!(ArrayView::try_from(View::try_from(scalar.view()).unwrap()), Ok(scalar.view()));
    let mut base = counting();
    let empty = ViewMut::try_from(base.slice_mut(s![..;-1, 2..2, ..])).unwrap();
    let back = ArrayViewMut3::try_from(empty).unwrap();
    assert_eq!((back.dim(), back.strides()), ((4, 0, 6), &[0; 3][..]));
}

#[test]
fn ranks_that_do_not_fit_are_errors() {
    let tensor = Tensor::<f32>::zeros([2, 3, 4]).unwrap();
    let error = ArrayView2::try_from(tensor.view()).unwrap_err();
    assert_eq!(error.to_string(), "the view has shape [2, 3, 4], expected rank 2");
    assert_eq!(ArrayViewD::try_from(tensor.view()).unwrap().shape(), [2, 3, 4]);
    let deep = ArrayD::<f32>::zeros(IxDyn(&[1; 65]));
    assert!(matches!(View::<f32>::try_from(deep.view()), Err(Error::Shape { .. })));
}
