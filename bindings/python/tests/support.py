"""Dtypes, random arrays, and one example call of every operator function."""

import inspect
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
import oplane
import pytest

BF16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = [np.dtype("f2"), BF16, np.dtype("f4"), np.dtype("f8")]
INTEGERS = [np.dtype(kind + size) for kind in "ui" for size in "1248"]
DTYPES = [*FLOATS, *INTEGERS, np.dtype(bool)]
CONVERSIONS = [
    (np.dtype(source), np.dtype(target))
    for sources, targets in [
        (["u1", "i1", "i2", "i4", "f2", BF16, "f8"], ["f4"]),
        (["f4"], ["f2", BF16, "f8"]),
        (["u1", "i1"], ["i4"]),
    ]
    for source in sources
    for target in targets
]
NUMBER_PAIRS = [(dtype, dtype) for dtype in FLOATS + INTEGERS] + CONVERSIONS
ALL_PAIRS = [*NUMBER_PAIRS, (np.dtype(bool), np.dtype(bool))]
PAD_MODES = ["constant", "edge", "reflect", "symmetric", "wrap"]


def random_array(rng, shape, dtype="f4"):
    """Floats of either sign that stay away from 0, or integers over their whole range."""
    if np.dtype(dtype) in FLOATS:
        return np.array(rng.uniform(0.5, 2, shape) * rng.choice([-1, 1], shape)).astype(dtype)
    least, greatest = (0, 1) if dtype == np.bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.array(rng.integers(least, greatest, shape, dtype, endpoint=True))


def powers_of_two(x):
    """A layout may change the order of a sum, and these give the same bits in any order."""
    if x.dtype not in FLOATS:
        return x
    exponents = np.random.default_rng(x.size).integers(-2, 3, x.shape)
    return np.copysign(2.0**exponents, x.astype("f8")).astype(x.dtype)


def random_shape(rng, ranks=(0, 4), lengths=(0, 1, 2, 3, 5, 8, 17)):
    return tuple(rng.choice(lengths, rng.integers(*ranks, endpoint=True)).tolist())


def broadcastable(rng, shape):
    """A shape that broadcasts to `shape`."""
    kept = shape[rng.integers(len(shape), endpoint=True) * rng.integers(2) :]
    return tuple(length if rng.random() < 0.7 else 1 for length in kept)


def assert_same(found, expected):
    """The same dtype, shape and bits, in one array or in each of several."""
    for one, other in zip(as_list(found), as_list(expected), strict=True):
        np.testing.assert_array_equal(one, other, strict=True)
        assert one.tobytes() == other.tobytes()


def assert_alike(example, found, expected):
    """As `assert_same`, but the sums in a softmax or a norm follow the layout, whatever the values."""
    if "norm" not in example.name and "softmax" not in example.name and "pow_b" not in example.name:
        return assert_same(found, expected)
    for one, other in zip(as_list(found), as_list(expected), strict=True):
        tolerance = max(1e-5, 2 * ml_dtypes.finfo(one.dtype).eps.astype(float))
        assert one.dtype == other.dtype
        np.testing.assert_allclose(
            one.astype("f8"), other.astype("f8"), tolerance, tolerance, strict=True
        )
    return None


def as_list(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def like(result, make):
    """An `out` for `result`, in which `make` has replaced each array."""
    return tuple(map(make, result)) if isinstance(result, tuple) else make(result)


@dataclass
class Example:
    name: str
    shapes: list
    args: tuple = ()
    kwargs: dict = field(default_factory=dict)
    # Those of the inputs that are not floats, by number.
    dtypes: dict = field(default_factory=dict)

    def inputs(self, dtype="f4"):
        rng = np.random.default_rng(0)
        arrays = [random_array(rng, shape, dtype) for shape in self.shapes]
        if self.name.removesuffix("_backward") in ("log", "sqrt", "pow"):
            arrays = [abs(x) for x in arrays]
        return [
            (x > 0).astype(self.dtypes[number]) if number in self.dtypes else x
            for number, x in enumerate(arrays)
        ]

    def __call__(self, inputs, **kwargs):
        inputs = [inputs] if self.name in ("concat", "split_backward") else inputs
        return getattr(oplane, self.name)(*inputs, *self.args, **self.kwargs, **kwargs)


def elementwise_examples():
    """Every elementwise function and its gradient, with all operands but the first broadcast."""
    for name, function in FUNCTIONS.items():
        if "Elementwise:" in function.__doc__:
            parameters = inspect.signature(function).parameters.values()
            operands = [p.name for p in parameters if p.default is p.empty]
            shapes = [X, (5, 1), (4,)][: len(operands)]
            flags = [
                n
                for n, operand in enumerate(operands)
                if "logical" in name or operand == "condition"
            ]
            yield Example(name, shapes, dtypes=dict.fromkeys(flags, bool))
            if f"{name}_backward" in FUNCTIONS:
                yield Example(f"{name}_backward", [X, *shapes], dtypes={n + 1: bool for n in flags})


FUNCTIONS = {name: value for name, value in vars(oplane).items() if inspect.isbuiltin(value)}
X, POOLED, ONE = (2, 3, 5, 4), (2, 3, 2, 3), (2, 3, 1, 1)
PADS, PADDED = [(0, 0), (0, -1), (2, 1), (1, 3)], (2, 2, 8, 8)
WINDOWS, PARTS = ((2, 2), (2, 1)), [(2, 3, 2, 4), (2, 3, 3, 4)]
REDUCTIONS = ["sum", "mean", "max", "min"]
ARITHMETIC = ["add", "sub", "mul", "div"]
EXAMPLES = [
    *elementwise_examples(),
    Example("transpose", [X], ((2, 0, 3, 1),)),
    Example("transpose_backward", [X], ((2, 0, 3, 1),)),
    Example("concat", PARTS, (2,)),
    Example("concat_backward", [X], (PARTS, 2)),
    Example("split", [X], ((2, 3), 2)),
    Example("split_backward", PARTS, (2,)),
    Example("pad", [X], (PADS, "reflect")),
    Example("pad_backward", [PADDED], (X, PADS, "reflect")),
    Example("clip", [X, (5, 1), (4,)]),
    Example("clip_backward", [X, X, (5, 1), (4,)]),
    Example("quantize", [X, (5, 1), (4,)], dtypes={2: "i1"}),
    Example("dequantize", [X, (5, 1), (4,)], dtypes={0: "u1", 2: "u1"}),
    *(Example(name, [X], (2,)) for name in [*REDUCTIONS, "argmax", "argmin"]),
    *(Example(f"{name}_backward", [ONE, X], ((2, 3), True)) for name in REDUCTIONS),
    *(Example(name, [X], (1,)) for name in ["softmax", "log_softmax"]),
    *(Example(f"{name}_backward", [X, X], (1,)) for name in ["softmax", "log_softmax"]),
    Example("layer_norm", [X, (4,), (4,)]),
    Example("layer_norm_backward", [X, X, (4,), (4,)]),
    Example("rms_norm", [X, (4,)]),
    Example("rms_norm_backward", [X, X, (4,)]),
    Example("group_norm", [X, (3,), (3,)], (), {"groups": 3}),
    Example("group_norm_backward", [X, X, (3,), (3,)], (), {"groups": 3}),
    Example("gather", [X, (3,)], (1,), dtypes={1: "i8"}),
    Example("gather_backward", [X, X, (3,)], (1,), dtypes={2: "i4"}),
    Example("resize", [X], (POOLED[2:],)),
    Example("resize_backward", [POOLED, X], (POOLED[2:],)),
    Example("cast", [X]),
    Example("cast_backward", [X]),
    Example("avg_pool", [X], WINDOWS),
    Example("avg_pool_backward", [POOLED], (X, *WINDOWS)),
    Example("global_avg_pool", [X]),
    Example("global_avg_pool_backward", [ONE], (X,)),
    Example("max_pool", [X], WINDOWS),
    Example("max_pool", [X], WINDOWS, {"return_indices": True}),
    Example("max_pool_backward", [POOLED, X], WINDOWS),
    Example("global_max_pool", [X]),
    Example("global_max_pool_backward", [ONE, X]),
    Example("adaptive_avg_pool", [X], (POOLED[2:],)),
    Example("adaptive_avg_pool_backward", [POOLED], (X, POOLED[2:])),
    Example("adaptive_max_pool", [X], (POOLED[2:],), {"return_indices": True}),
    Example("adaptive_max_pool_backward", [POOLED, X], (POOLED[2:],)),
]


def for_examples(examples):
    return pytest.mark.parametrize("example", examples, ids=lambda example: example.name)


every_function = for_examples(EXAMPLES)
every_backward = for_examples([e for e in EXAMPLES if e.name.endswith("_backward")])
