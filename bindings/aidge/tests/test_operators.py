"""Each operator against the stock backend, or against NumPy where that has no sound kernel."""

import itertools
from functools import partial

import aidge_core as aidge
import numpy as np
import pytest
from graphs import Graph, assert_close, assert_matches_stock, feed, random, seed_gradient, single

ARITHMETIC = [aidge.Add, aidge.Sub, aidge.Mul, aidge.Div]


@pytest.mark.parametrize("mode", ["constant", "constant_lowest", "edge", "reflect", "wrap"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, np.int32, np.int64])
@pytest.mark.parametrize("axes", [[], [1, -1]])
def test_pad(mode, dtype, axes):
    build = single(lambda: aidge.Pad([1, 2, 0, 3], mode=mode, constant_value=2.5, axes=axes))
    x = random(2, 3, 5, 6, dtype=dtype)
    own = assert_matches_stock(build, x, backward=x.dtype.kind == "f")
    np.testing.assert_array_equal(own.forward(), Graph(build, x).on_stock().forward())


def test_pad_crops():
    # The stock gradient is misplaced after a crop at the end of a row.
    x = random(1, 2, 5, 6, dtype=np.float64)
    own = assert_matches_stock(single(lambda: aidge.Pad([-1, 2, 1, -2])), x, backward=False)
    assert_adjoint(own, x)


def test_pad_takes_its_attributes_from_inputs():
    arrays = random(3, 4), np.array([1, 2]), np.array(7, np.float32), np.array([0])
    assert_matches_stock(single(aidge.Pad), *arrays, backward=False)


def test_wrap_padding_longer_than_the_axis():
    x = random(2, 3)
    own = Graph(single(lambda: aidge.Pad([4, 5], mode="wrap")), x).accelerated()
    assert_close(own.forward(), [np.pad(x, [(0, 0), (4, 5)], "wrap")], 0)


@pytest.mark.parametrize("axis", [1, -2])
def test_concat(axis):
    arrays = [random(2, channels, 5) for channels in (1, 4, 3)]
    assert_matches_stock(single(lambda: aidge.Concat(3, axis)), *arrays)


@pytest.mark.parametrize("sizes", [[], [1, 5]])
def test_split(sizes):
    build, x = single(lambda: aidge.Split(2, -1, sizes)), random(3, 6)
    own = assert_matches_stock(build, x, backward=False)
    seeds = [seed_gradient(part, index) for index, part in enumerate(own.forward())]
    assert_close(own.backward(), [np.concatenate(seeds, -1)], 0)


@pytest.mark.parametrize("perm", [[0, 2, 3, 1], [3, 1, 0, 2], []])
def test_transpose(perm):
    x = random(2, 3, 4, 5)
    own = assert_matches_stock(single(lambda: aidge.Transpose(perm)), x, backward=False)
    seed = seed_gradient(*own.forward())
    assert_close(own.backward(), [seed.transpose(np.argsort(perm or [3, 2, 1, 0]))], 0)


@pytest.mark.parametrize("make", ARITHMETIC)
@pytest.mark.parametrize("shapes", [((2, 3, 4), (2, 3, 4)), ((2, 1, 4), (3, 1)), ((5,), ())])
def test_arithmetic(make, shapes):
    assert_matches_stock(single(make), random(*shapes[0]), random(*shapes[1], seed=1))


@pytest.mark.parametrize("make", [*ARITHMETIC, lambda: aidge.Concat(2, -1)])
def test_one_tensor_as_both_inputs(make):
    x = random(3, 4)
    own = Graph(lambda source: feed(make(), source, source), x).accelerated()
    apart = Graph(single(make), x, x).on_stock()
    assert_close(own.forward(), apart.forward())
    np.testing.assert_allclose(own.backward()[0], sum(apart.backward()), rtol=1e-5, atol=1e-5)
    assert own.stock_runs() == 0


def test_f16_mul():
    a, b = random(4, 5, dtype=np.float16), random(4, 5, dtype=np.float16, seed=1)
    own = Graph(single(aidge.Mul), a, b).accelerated()
    assert_close(own.forward(), [a * b], 0)
    assert_close(own.backward(), [seed_gradient(a) * b, seed_gradient(a) * a], 0)


def test_cast():
    build = single(lambda: aidge.Cast(aidge.dtype.float32))
    assert_matches_stock(build, random(9, dtype=np.int8), backward=False)
    own = assert_matches_stock(build, random(9, dtype=np.float64), backward=False)
    assert_close(own.backward(), [seed_gradient(*own.forward()).astype(np.float64)], 0)


@pytest.mark.parametrize(("rank", "ceil_mode", "dilation"), [(1, False, 2), (2, True, 1)])
@pytest.mark.parametrize("kind", ["Avg", "Max"])
def test_pooling(kind, rank, ceil_mode, dilation):
    pool = getattr(aidge, f"{kind}Pooling{rank}D")
    attrs = {"stride_dims": [2] * rank, "dilations": [dilation] * rank, "ceil_mode": ceil_mode}
    x = random(2, 3, *[10, 9][:rank])
    assert_matches_stock(single(lambda: pool([3] * rank, **attrs)), x, backward=kind == "Max")


@pytest.mark.parametrize("storage_order", [False, True])
def test_padded_max_pooling(storage_order):
    attrs = {"stride_dims": [2, 2], "padding_dims": [1, 1, 1, 0], "storage_order": storage_order}
    build = single(lambda: aidge.PaddedMaxPooling2D([3, 3], **attrs))
    assert len(assert_matches_stock(build, random(2, 3, 8, 7)).moved) == 2


@pytest.mark.parametrize("rounding", ["half_away_from_zero", "half_to_even", "toward_zero", "down"])
def test_integer_means(rounding):
    # With more elements than two, the stock global mean drifts off exact ties.
    x = random(4, 8, 1, 2, dtype=np.int32)
    for make in (partial(aidge.AvgPooling2D, [1, 2]), aidge.GlobalAveragePooling):
        assert_matches_stock(single(partial(make, rounding_mode=rounding)), x, backward=False)


def assert_adjoint(own, x, tolerance=1e-12):
    """For a linear operator, each element's gradient is <f(that unit vector), seed>."""
    seed = seed_gradient(*own.forward())
    (found,), expected = own.backward(), np.zeros(x.size)
    for index, unit in enumerate(np.eye(x.size, dtype=x.dtype)):
        own.set_input(unit.reshape(x.shape))
        expected[index] = np.sum(own.forward()[0].astype(float) * seed)
    assert_close([found], [expected.reshape(x.shape).astype(x.dtype)], tolerance)
    assert own.stock_runs() == 0


@pytest.mark.parametrize("count_include_pad", [False, True])
def test_padded_avg_pooling(count_include_pad):
    attrs = {"padding_dims": [1, 2, 0, 1], "count_include_pad": count_include_pad}
    build = single(lambda: aidge.PaddedAvgPooling2D([3, 3], stride_dims=[2, 1], **attrs))
    x = random(1, 2, 6, 5, dtype=np.float64)
    own = assert_matches_stock(build, x, backward=False)
    assert sorted(node.type() for node in own.moved) == ["AvgPooling2D", "Pad"]
    assert_adjoint(own, x)


def test_random_padded_poolings_match_the_stock_backend_wherever_they_run():
    rng = np.random.default_rng(0)
    for _ in range(200):
        kernel, strides, dilations = rng.integers(1, 4, (3, 2)).tolist()
        attrs = {"stride_dims": strides, "dilations": dilations, "ceil_mode": rng.random() < 0.5}
        attrs["padding_dims"] = rng.integers(0, 3, 4).tolist()
        if rng.random() < 0.5:
            make = partial(aidge.PaddedAvgPooling2D, count_include_pad=rng.random() < 0.5)
        else:
            make = aidge.PaddedMaxPooling2D
        x = random(1, 2, *rng.integers(7, 12, 2))
        assert_matches_stock(single(partial(make, kernel, **attrs)), x, backward=False)


def test_global_average_pooling():
    x = random(2, 3, 4, 5, dtype=np.float64)
    assert_adjoint(assert_matches_stock(single(aidge.GlobalAveragePooling), x, backward=False), x)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 2e-3), (np.float32, 1e-5)])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_avg_pooling_where_stock_has_no_kernel(rank, dtype, tolerance):
    x = random(1, 2, *[4] * rank, dtype=dtype)
    pool = getattr(aidge, f"AvgPooling{rank}D")
    own = Graph(single(lambda: pool([2] * rank)), x).accelerated()
    taps = itertools.product([slice(0, 3), slice(1, 4)], repeat=rank)
    expected = np.mean([x[(..., *tap)] for tap in taps], 0, dtype=float)
    assert_close(own.forward(), [expected.astype(dtype)], tolerance)
    assert_adjoint(own, x, tolerance)


def test_max_pooling_in_3d():
    x = random(1, 2, 2, 2, 2)
    own = Graph(single(lambda: aidge.MaxPooling3D([2, 2, 2])), x).accelerated()
    maxima, indices = own.forward()
    assert_close([maxima, x.flat[indices]], [x.max((2, 3, 4), keepdims=True)] * 2, 0)
    assert_close(own.backward(), [(x == maxima) * seed_gradient(maxima)], 0)


def test_channels_last_pooling():
    x = random(1, 4, 4, 3)
    own = Graph(single(lambda: aidge.AvgPooling2D([2, 2], stride_dims=[2, 2])), x)
    own.input().to_dformat(aidge.dformat.nhwc, False)
    own.op.set_dataformat(aidge.dformat.nhwc)
    assert_close(own.accelerated().forward(), [x.reshape(1, 2, 2, 2, 2, 3).mean((2, 4))])
    assert own.plans_made() == 1
