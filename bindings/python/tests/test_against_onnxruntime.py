"""Random pooling against ONNX Runtime, which has 1 to 3 pooled axes and channels first."""

import numpy as np
import oplane
import pytest
from onnx import helper
from onnx_nodes import run_onnxruntime, run_oplane
from support import assert_same, random_array

CASES = 60
pooled_ranks = pytest.mark.parametrize("rank", [1, 2, 3])


def random_windows(rng, rank):
    """A shape and attributes where the two agree: pads below the kernel, and no empty window."""
    kernel, dilations = rng.integers(1, 5, rank), rng.integers(1, 3, rank)
    attrs = {"kernel_shape": kernel, "strides": rng.integers(1, 4, rank)}
    if rng.random() < 0.25:
        # ONNX Runtime's "same" ignores dilations, and can be negative where the stride is longer.
        attrs["strides"] = np.minimum(attrs["strides"], kernel)
        attrs["auto_pad"] = rng.choice(["SAME_UPPER", "SAME_LOWER"])
    else:
        attrs["pads"] = rng.integers(np.tile(kernel, 2))
        attrs |= {"dilations": dilations, "ceil_mode": rng.integers(2)}
    shape = (2, 3, *(kernel * dilations + rng.integers(0, 40 // rank**2, rank)))
    return shape, {name: np.asarray(value).tolist() for name, value in attrs.items()}


@pooled_ranks
def test_avg_pool(rng, rank):
    for _ in range(CASES):
        shape, attrs = random_windows(rng, rank)
        include_pad = int(rng.integers(2))
        node = helper.make_node("AveragePool", ["x"], ["y"], count_include_pad=include_pad, **attrs)
        x = [random_array(rng, shape)]
        [found], [expected] = run_oplane(node, x), run_onnxruntime(node, x)
        np.testing.assert_allclose(found, expected, 0, 2e-6, err_msg=str(node), strict=True)


@pooled_ranks
@pytest.mark.parametrize("dtype", ["f4", "f8", "i1"])
def test_max_pool_with_indices_and_ties(rng, rank, dtype):
    for _ in range(CASES):
        shape, attrs = random_windows(rng, rank)
        order = int(rng.integers(2))
        node = helper.make_node("MaxPool", ["x"], ["y", "indices"], storage_order=order, **attrs)
        x = [rng.integers(-9, 9, shape).astype(dtype)]
        assert_same(run_oplane(node, x), run_onnxruntime(node, x))


@pooled_ranks
@pytest.mark.parametrize(
    ("op", "function"), [("AveragePool", oplane.avg_pool), ("MaxPool", oplane.max_pool)]
)
def test_channels_last(rng, rank, op, function):
    x, kernel, strides = random_array(rng, (2, 19, *[7] * rank)), [3] * rank, [2] * rank
    node = helper.make_node(op, ["x"], ["y"], kernel_shape=kernel, strides=strides)
    found = function(np.moveaxis(x, 1, -1).copy(), kernel, strides, channels_last=True)
    [expected] = run_onnxruntime(node, [x])
    np.testing.assert_allclose(np.moveaxis(found, -1, 1), expected, 0, 2e-6, strict=True)
