"""What the functions take, return and refuse."""

import os
import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import oplane
import pytest
from support import BF16, as_list, assert_same, every_backward, every_function, like

X, CUBE = np.ones((2, 3), "f4"), np.ones((1, 1, 4), "f4")
BYTES, SAME = np.ones(2, "u1"), [(0, 0), (0, 0)]
PLACES = np.arange(4, dtype="i8").reshape(CUBE.shape)


def test_a_python_number_takes_the_arrays_dtype():
    np.testing.assert_array_equal(oplane.mul(X, 0.5), X / 2, strict=True)
    np.testing.assert_array_equal(oplane.sub(3, BYTES), BYTES + 1, strict=True)
    x = X.copy()
    assert oplane.sub(1, x, out=x) is x
    assert not x.any()
    assert oplane.mul_backward(X, X, 3)[0].tolist() == (3 * X).tolist()
    for unfit in [256, -1, 0.5]:
        with pytest.raises(ValueError, match="b: u8 cannot hold"):
            oplane.add(BYTES, unfit)


def test_the_output_dtype_is_outs_then_dtype_then_the_inputs():
    assert oplane.mul(X, X, out=np.empty((2, 3), "f8"), dtype="f2").dtype == "f8"
    assert oplane.mul(X, X, dtype="bfloat16").dtype == BF16
    assert oplane.mul(X, X).dtype == "f4"
    np.testing.assert_array_equal(oplane.cast(X, ">f8"), X.astype(">f8"), strict=True)


def test_any_sequence_of_integers_is_an_attribute():
    for perm in [(1, 0), [np.int8(1), -2], np.array([1, 0], "u8"), range(1, -1, -1)]:
        assert_same(oplane.transpose(X, perm), X.T)
    assert [part.shape for part in oplane.split(X, np.array(2), np.int64(1))] == [(2, 2), (2, 1)]


def test_numpy_scalars_are_arrays_of_rank_0():
    assert_same(oplane.mul(X, np.float32(3)), X * 3)
    assert_same(oplane.mul(BF16.type(2), BF16.type(3)), np.array(6, BF16))


def test_none_in_out_skips_a_gradient():
    a, b, da, db = X[:, :1] * 2, X[0] * 5, np.empty((2, 1), "f4"), np.empty(3, "f4")
    assert oplane.mul_backward(X, a, b, out=(da, None))[1] is None
    assert oplane.mul_backward(X, a, b, out=(None, db))[0] is None
    assert (da.tolist(), db.tolist()) == ([[15], [15]], [4, 4, 4])


@every_function
def test_calls_leak_no_reference(example):
    inputs = example.inputs("f8")
    out = example(inputs)
    watched = [*inputs, *as_list(out), out, inputs[0].dtype]
    before = list(map(sys.getrefcount, watched))
    example(inputs), example(inputs, out=out)
    assert list(map(sys.getrefcount, watched)) == before


BAD_VALUES = {
    "repeats axis 0": lambda: oplane.transpose(X, (0, 0)),
    "axis 2 is out of range": lambda: oplane.transpose_backward(X, (0, 2)),
    "axis: found 10+, expected an integer": lambda: oplane.concat([X], 10**30),
    "xs: found no arrays": lambda: oplane.concat([]),
    "grads: found no arrays": lambda: oplane.split_backward([]),
    "input 1 has length 2 on axis 1": lambda: oplane.concat([X, X.T]),
    "the sizes add up to 3, expected 2": lambda: oplane.split(X, [1, 2]),
    "there are no parts": lambda: oplane.split(X, 0),
    "do not broadcast": lambda: oplane.mul(X, X.T),
    'mode: found "mirror"': lambda: oplane.pad(X, SAME, "mirror"),
    "pads has 3 pairs, expected 2": lambda: oplane.pad(X, [(1, 1)] * 3),
    "pads: found .1, 1, 1., expected one .before, after. pair": lambda: oplane.pad(X, [1, 1, 1]),
    "pads: found .1, 2, 3.": lambda: oplane.pad(BYTES, [(1, 2, 3)]),
    "u8 cannot hold 256": lambda: oplane.pad(BYTES, [(1, 1)], value=256),
    "u8 cannot hold 0.5": lambda: oplane.pad(BYTES, [(1, 1)], value=0.5),
    "value: found -9223372036854775809": lambda: oplane.pad(X, SAME, value=-(2**63) - 1),
    "value: found shape .2, 3., expected one number": lambda: oplane.pad(X, SAME, value=X),
    "overflows": lambda: oplane.pad(X, [(0, 2**40), (0, 2**40)]),
    "input_shape: found -1": lambda: oplane.pad_backward(X, (-1, 3), SAME),
    "the input's shape .2, 4.": lambda: oplane.pad_backward(X, (2, 4), SAME, out=X.copy()),
    "rank 65": lambda: oplane.pad_backward(X, [1] * 65, SAME),
    "the kernel is 0": lambda: oplane.avg_pool(CUBE, [0]),
    "strides: found -1, expected a non-negative": lambda: oplane.avg_pool(CUBE, [1], [-1]),
    "no window": lambda: oplane.max_pool(CUBE, [5]),
    'pads: found "same"': lambda: oplane.avg_pool(CUBE, [1], pads="same"),
    'index_order: found "C"': lambda: oplane.max_pool(CUBE, [1], index_order="C"),
    "found 0 pooled axes": lambda: oplane.global_avg_pool(X),
    "the size is 0": lambda: oplane.adaptive_avg_pool(CUBE, [0]),
    "sizes: found -1": lambda: oplane.adaptive_max_pool(CUBE, [-1]),
    "batch, channels and 2 pooled axes": lambda: oplane.adaptive_max_pool(CUBE, [1, 1]),
    "the input is empty": lambda: oplane.adaptive_avg_pool(CUBE[..., :0], [1]),
    "input 1 has shape .1, 1, 3.": lambda: oplane.max_pool_backward(
        CUBE, CUBE, [1], indices=PLACES[..., :3]
    ),
    "out: found 1 arrays, expected 2": lambda: oplane.mul_backward(X, X, X, out=[X.copy()]),
    "found 0 outputs, expected 2": lambda: oplane.split(X, 2, out=[]),
    "out: found 0 arrays": lambda: oplane.concat_backward(X, [X.shape], out=[]),
    "out: found .None, None.": lambda: oplane.mul_backward(X, X, X, out=(None, None)),
    "out: found a read-only": lambda: oplane.cast(np.float32(1), out=np.float32(0)),
    "found 0 threads": lambda: oplane.set_num_threads(0),
    "n: found -2": lambda: oplane.set_num_threads(-2),
}
BAD_TYPES = {
    "input 1 is f64, but input 0 is f32": lambda: oplane.mul(X, X.astype("f8")),
    "f32 -> i64": lambda: oplane.transpose(X, dtype="i8"),
    "bool -> bool": lambda: oplane.mul(X > 0, X > 0),
    "u8 -> u8": lambda: oplane.transpose_backward(BYTES),
    "dtype complex64 is not supported": lambda: oplane.cast(X, "c8"),
    "not understood": lambda: oplane.cast(X, "float33"),
    "a: found float, expected a NumPy array": lambda: oplane.mul(1.0, 2.0),
    "x: found list": lambda: oplane.cast([1.0]),
    "perm: found float, expected an integer": lambda: oplane.transpose(X, (1.0, 0.0)),
    "perm: found set, expected a sequence": lambda: oplane.transpose(X, {1, 0}),
    "kernel: found float": lambda: oplane.avg_pool(CUBE, 2.0),
    "value: found str": lambda: oplane.pad(X, SAME, value="0"),
    "out: found ndarray, expected a tuple": lambda: oplane.split(X, 2, out=X.copy()),
    "sizes: found float": lambda: oplane.adaptive_avg_pool(CUBE, 2.0),
    "indices: found f32, expected i64": lambda: oplane.max_pool_backward(
        CUBE, CUBE, [1], indices=CUBE
    ),
    "x: found i64, expected a float": lambda: oplane.max_pool_backward(CUBE, PLACES, [1]),
    "the indices are f32": lambda: oplane.max_pool(
        CUBE, [1], return_indices=True, out=(CUBE.copy(), CUBE.copy())
    ),
}


@pytest.mark.parametrize("message", BAD_VALUES)
def test_bad_value(message):
    with pytest.raises(ValueError, match=message):
        BAD_VALUES[message]()


@pytest.mark.parametrize("message", BAD_TYPES)
def test_bad_type(message):
    with pytest.raises(TypeError, match=message):
        BAD_TYPES[message]()


@pytest.mark.parametrize(
    "dtype", ["c8", "O", "U1", "S3", "V2", "V0", "m8[s]", "T", "i2,i2", ml_dtypes.float8_e5m2]
)
def test_unsupported_dtype(dtype):
    other = np.zeros(X.shape, dtype)
    for x, out in [(other, None), (other, X.copy()), (X, other)]:
        with pytest.raises(TypeError, match="is not supported"):
            oplane.cast(x, out=out)


def test_an_impossible_size_is_a_memory_error():
    with pytest.raises(MemoryError):
        oplane.pad(BYTES, [(0, 2**60)])


@every_function
def test_a_refused_out_is_untouched(example):
    inputs = example.inputs()
    longer = like(example(inputs), lambda y: np.full((*y.shape[:-1], 11), 77, y.dtype))
    with pytest.raises(ValueError, match="shape"):
        example(inputs, out=longer)
    assert all((y == np.array(77).astype(y.dtype)).all() for y in as_list(longer))
    with pytest.raises(ValueError, match="read-only"):
        example(inputs, out=like(example(inputs), lambda y: np.broadcast_to(y, y.shape)))


@every_backward
def test_accumulating_needs_out(example):
    with pytest.raises(ValueError, match="needs an out"):
        example(example.inputs(), accumulate=True)


def test_the_environment_caps_the_tier():
    def tier(cap):
        command = [sys.executable, "-c", "import oplane; print(oplane.tier())"]
        env = {**os.environ, "OPLANE_TIER": cap}
        return subprocess.run(command, env=env, capture_output=True, text=True, check=False)

    assert oplane.tier() in ("scalar", "portable", "avx2", "avx512")
    assert tier("scalar").stdout == "scalar\n"
    assert re.search('ValueError: .*the tier is "sse9"', tier("sse9").stderr)
