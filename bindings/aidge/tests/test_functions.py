"""Activations, reductions, norms, Gather and Resize, against the stock backend and finite differences."""

import aidge_core as aidge
import numpy as np
import pytest
from graphs import Graph, assert_close, assert_matches_stock, feed, random, seed_gradient, single

X = random(2, 3, 4, 5, dtype=np.float64) / 4
ROW = random(5, dtype=np.float64, seed=1) / 4
CHANNELS = random(3, dtype=np.float64), random(3, dtype=np.float64, seed=1)


def bare(node):
    """Without the Producers that Aidge gives it."""
    for parent in filter(None, node.get_parents()):
        parent.remove_child(node)
    return node


def resize(mode, coordinates="half_pixel", **lengths):
    return lambda: aidge.Resize(**lengths, interpolation_mode=mode, coord_transfo_mode=coordinates)


SMOOTH = {
    **{
        n: (getattr(aidge, n), X)
        for n in ["Neg", "Abs", "ReLU", "Exp", "Sin", "Cos", "Tanh", "Erf", "Sigmoid"]
    },
    "Ln": (aidge.Ln, abs(X)),
    "Sqrt": (aidge.Sqrt, abs(X)),
    "Pow": (aidge.Pow, abs(X), ROW),
    "Max": (lambda: aidge.Max(2), X, ROW),
    "Min": (lambda: aidge.Min(2), X, ROW),
    "LeakyReLU": (lambda: aidge.LeakyReLU(0.25), X),
    "Clip": (lambda: aidge.Clip(min=-1, max=0.5), X),
    "Where": (aidge.Where, X > 0, X, ROW),
    "ReduceSum": (lambda: aidge.ReduceSum([1, -1], keep_dims=False), X),
    "ReduceSum of nothing": (lambda: aidge.ReduceSum(noop_with_empty_axes=True), X),
    "ReduceMean": (aidge.ReduceMean, X),
    "ReduceMax": (lambda: aidge.ReduceMax([2]), X),
    "ReduceMin": (lambda: aidge.ReduceMin([0, 3], keep_dims=False), X),
    "Softmax": (lambda: aidge.Softmax(1), X),
    "LogSoftmax": (lambda: aidge.LogSoftmax(-1), X),
    "LayerNorm": (lambda: bare(aidge.LayerNorm([5], -1)), X, ROW, -ROW),
    "LayerNorm of two axes": (lambda: bare(aidge.LayerNorm([4, 5], 2)), X, X[0, 0], X[1, 1]),
    "InstanceNorm": (lambda: bare(aidge.InstanceNorm(3)), X, *CHANNELS),
    "Gather": (lambda: aidge.Gather(2, [0, 3, 3, -2], [2, 2]), X),
    "Gather by an input": (lambda: aidge.Gather(1), X, np.array([[2, 0, 2]])),
    "Resize by scales": (resize("floor", "asymmetric", scale=[1, 1, 2, 3]), X),
    "Resize to sizes": (resize("linear", size=[2, 3, 7, 9]), X),
}
STEPPED = {
    "Floor": (aidge.Floor, X),
    "Ceil": (aidge.Ceil, X),
    "Round": (lambda: aidge.Round(rounding_mode="half_to_even"), np.arange(-3, 3, 0.5)),
    "ArgMax": (lambda: aidge.ArgMax(2, keep_dims=False), X),
    "And": (aidge.And, X > 0, ROW > 0),
    "Not": (aidge.Not, X > 0),
    "Clip of integers": (lambda: aidge.Clip(min=-2), random(9, dtype=np.int32)),
    **{
        name: (getattr(aidge, name), X.round(), ROW.round())
        for name in ["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"]
    },
}


@pytest.mark.parametrize("name", SMOOTH | STEPPED)
def test_forward(name):
    make, *arrays = (SMOOTH | STEPPED)[name]
    arrays = [x.astype(np.float32) if x.dtype == np.float64 else x for x in arrays]
    assert_matches_stock(single(make), *arrays, backward=False)


@pytest.mark.parametrize("name", SMOOTH)
def test_backward(name):
    """The stock backend lacks many of these gradients."""
    make, *arrays = SMOOTH[name]
    own = Graph(single(make), *arrays).accelerated()
    seed = seed_gradient(*own.forward())
    for index, (x, gradient) in enumerate(zip(arrays, own.backward(), strict=True)):
        if x.dtype.kind == "f":
            step, ends = 1e-7 * random(*x.shape, dtype=x.dtype, seed=7), []
            for moved in (x + step, x - step):
                own.set_input(moved, index)
                ends.append(np.vdot(seed, *own.forward()))
            own.set_input(x, index)
            assert np.vdot(gradient, step) == pytest.approx((ends[0] - ends[1]) / 2, rel=1e-5)
    assert own.stock_runs() == 0


def test_one_tensor_as_both_choices_gets_the_whole_gradient():
    own = Graph(lambda keep, x: feed(aidge.Where(), keep, x, x), X > 0, X).accelerated()
    seed = seed_gradient(*own.forward())
    assert_close(own.backward()[1:], [seed], 0)
