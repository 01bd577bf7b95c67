"""Calls typed from NumPy or PyTorch habit."""

import numpy as np
import oplane
import pytest
import torch
from PIL import Image
from support import BF16, assert_same

X = np.arange(120, dtype="f4").reshape(2, 3, 4, 5)
PIXELS = X[0].T.astype("u1")


def test_numbers_and_lists_take_the_tensors_dtype():
    assert_same(oplane.mul(X, 0.5), X / 2)
    assert_same(oplane.sub([1, 2, 3], PIXELS), np.array([1, 2, 3], "u1") - PIXELS)
    assert_same(oplane.gather(X, [2, 0], 1), X[:, [2, 0]])
    x = X.copy()
    assert_same(oplane.sub(1, x, out=x), 1 - X)


@pytest.mark.parametrize("operand", [256, -1, 0.5, [1, 2, 300]])
def test_a_number_that_does_not_fit_is_refused(operand):
    with pytest.raises(ValueError, match=r"u8|uint8"):
        oplane.add(PIXELS, operand)


def test_one_integer_stands_for_every_axis():
    full = oplane.max_pool(X, (3, 3), (2, 2), [(1, 1), (1, 1)], (1, 1))
    assert_same(oplane.max_pool(X, 3, 2, 1, 1), full)
    assert_same(oplane.avg_pool(X, 3, 1, (1, 2)), oplane.avg_pool(X, (3, 3), pads=[(1, 1), (2, 2)]))
    assert_same(oplane.adaptive_avg_pool(X, 2), oplane.adaptive_avg_pool(X, (2, 2)))
    assert_same(oplane.resize(X, scales=2), oplane.resize(X, (8, 10)))


@pytest.mark.parametrize("widths", [2, (2,), (1, 2), ((1, 2),)])
def test_numpys_short_widths(widths):
    assert_same(oplane.pad(X, widths, "edge"), np.pad(X, widths, "edge"))


def test_a_fill_value_for_each_channel():
    expected = np.tile(np.array([7, 8, 9], "u1"), (8, 6, 1))
    expected[1:6, 2:] = PIXELS
    assert_same(oplane.pad(PIXELS, [(1, 2), (2, 0), (0, 0)], value=(7, 8, 9)), expected)


def test_other_libraries_dtypes_and_images():
    assert_same(oplane.cast(X, torch.bfloat16), X.astype(BF16))
    assert_same(oplane.transpose(Image.fromarray(PIXELS)), PIXELS.T.copy())


@pytest.mark.parametrize("axis", [0, 2, -1])
def test_stack(axis):
    assert_same(oplane.stack([X, -X], axis), np.stack([X, -X], axis))


def test_the_number_of_threads_can_be_read():
    oplane.set_num_threads(3)
    assert oplane.get_num_threads() == 3


def test_an_unused_part_has_no_gradient():
    assert oplane.split_backward([None, np.ones(1)], sizes=[2, 1]).tolist() == [0, 0, 1]
    assert oplane.split_backward([np.ones(1), None], out=np.full(3, 9.0)).tolist() == [1, 0, 0]
    with pytest.raises(ValueError, match="give sizes"):
        oplane.split_backward([None, np.ones(1)])


@pytest.mark.parametrize(
    ("rounding", "means"),
    [
        ("half_away_from_zero", [3, -2]),
        ("half_to_even", [2, -2]),
        ("toward_zero", [2, -1]),
        ("down", [2, -2]),
    ],
)
def test_integer_means_round_as_asked(rounding, means):
    x = np.array([[[2, 3], [-1, -2]]], "i1")
    assert oplane.mean(x, 2, rounding=rounding).ravel().tolist() == means
    assert oplane.avg_pool(x, 2, rounding=rounding).ravel().tolist() == means


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (3, 2, 1, 0), (0, 3, 1, 2)])
def test_a_result_can_keep_its_inputs_order(axes):
    x = X.transpose(axes)
    assert oplane.add(x, x).flags.c_contiguous
    assert oplane.add(x, x, order="F").flags.f_contiguous
    assert oplane.add(x, x, order="K").strides == x.strides
    assert_same(oplane.add(x, x, order="K"), x + x)
