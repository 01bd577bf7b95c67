"""The max poolings' gradients from the indices of their forward passes."""

import numpy as np
import oplane
import pytest
from support import FLOATS, assert_same, powers_of_two, random_array

# Each has windows that overlap, or just one.
POOLINGS = {"max_pool": [(3, 2), (2, 1)], "global_max_pool": [], "adaptive_max_pool": [(3, 7)]}
every_pooling = pytest.mark.parametrize("name", POOLINGS)


def forward(name, x, **attrs):
    return getattr(oplane, name)(x, *POOLINGS[name], return_indices=True, **attrs)


def backward(name, grad, x, **attrs):
    return getattr(oplane, f"{name}_backward")(grad, x, *POOLINGS[name], **attrs)


@every_pooling
@pytest.mark.parametrize("index_order", ["row_major", "column_major"])
@pytest.mark.parametrize("channels_last", [False, True])
def test_indices_stand_in_for_the_values_of_x(rng, name, index_order, channels_last):
    attrs = {"index_order": index_order, "channels_last": channels_last}
    for dtype in FLOATS:
        x = random_array(rng, (2, 5, 7, 4), dtype)
        values, indices = forward(name, x, **attrs)
        grad, blank = powers_of_two(values), np.broadcast_to(dtype.type(0), x.shape)
        expected = backward(name, grad, x, **attrs)
        for saved in [indices, np.asfortranarray(indices), indices.astype(">i8")]:
            assert_same(backward(name, grad, blank, indices=saved, **attrs), expected)


@every_pooling
def test_accumulating_where_minus_one_sends_nothing(rng, name):
    x = random_array(rng, (2, 3, 7, 4), "f8")
    values, indices = forward(name, x)
    grad, out = powers_of_two(values), np.ones_like(x)
    indices[0] = -1
    assert backward(name, grad, x, indices=indices, out=out, accumulate=True) is out
    sums = np.bincount(indices[1].ravel(), grad[1].ravel(), x.size)
    assert_same(out, 1 + sums.reshape(x.shape))


@every_pooling
@pytest.mark.parametrize("stray", [0, -2, 2 * 3 * 7 * 4, 2**63 - 1, -(2**63)])
def test_a_stray_index_is_refused_with_nothing_written(rng, name, stray):
    x = random_array(rng, (2, 3, 7, 4))
    grad, indices = forward(name, x)
    indices[1, 2, 0, 0] = stray
    for accumulate in (False, True):
        out = np.full_like(x, 77)
        with pytest.raises(ValueError, match=rf"index at \[1, 2, 0, 0\] is {stray},"):
            backward(name, grad, x, indices=indices, out=out, accumulate=accumulate)
        assert (out == 77).all()
