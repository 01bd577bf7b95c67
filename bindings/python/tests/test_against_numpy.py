"""Random calls against NumPy, for every dtype pair."""

import numpy as np
import oplane
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import (
    ALL_PAIRS,
    ARITHMETIC,
    BF16,
    DTYPES,
    FLOATS,
    NUMBER_PAIRS,
    PAD_MODES,
    assert_same,
    broadcastable,
    random_array,
    random_shape,
)

CASES = 20
every_pair = pytest.mark.parametrize(("source", "target"), ALL_PAIRS, ids=str)
every_number_pair = pytest.mark.parametrize(("source", "target"), NUMBER_PAIRS, ids=str)


@every_pair
def test_transpose_and_cast(rng, source, target):
    for _ in range(CASES):
        x = random_array(rng, random_shape(rng), source)
        perm = rng.permutation(x.ndim) - x.ndim * rng.integers(2, size=x.ndim)
        assert_same(oplane.transpose(x, perm, dtype=target), x.transpose(perm).astype(target))
        assert_same(oplane.transpose(x, dtype=target), x.T.astype(target))
        assert_same(oplane.cast(x, target), x.astype(target))


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_cast_to_every_dtype(rng, source):
    x = rng.uniform(0, 127, (5, 41)).astype(source)
    for target in DTYPES:
        assert_same(oplane.cast(x.T, target), x.T.astype("f8").astype(target).copy())


@every_pair
def test_split_and_concat(rng, source, target):
    for _ in range(CASES):
        x = random_array(rng, random_shape(rng, ranks=(1, 4)), source)
        axis = rng.integers(-x.ndim, x.ndim)
        cuts = np.sort(rng.integers(x.shape[axis], size=rng.integers(12), endpoint=True))
        parts = np.split(x, cuts, axis)
        found = oplane.split(x, [part.shape[axis] for part in parts], axis, dtype=target)
        assert_same(found, [part.astype(target) for part in parts])
        assert_same(oplane.concat(parts, axis, dtype=target), x.astype(target))


@every_pair
@pytest.mark.parametrize("mode", PAD_MODES)
def test_pad(rng, source, target, mode):
    for _ in range(CASES):
        x = random_array(rng, random_shape(rng, (1, 3), lengths=(3, 4, 9, 17)), source)
        pads = rng.integers(-1, 7, (x.ndim, 2))
        crops = np.maximum(-pads, 0)
        kept = x[tuple(slice(before, -after or None) for before, after in crops)].astype(target)
        value = random_array(rng, (), target)
        fill = {"constant_values": value} if mode == "constant" else {}
        expected = np.pad(kept, np.maximum(pads, 0), mode, **fill)
        assert_same(oplane.pad(x, pads, mode, value, dtype=target), expected)


def arithmetic(name, a, b, target):
    work = target if target not in FLOATS else "f8" if "f8" in (a.dtype, target) else "f4"
    a, b = a.astype(work), b.astype(work)
    with np.errstate(all="ignore"):
        if name == "div" and target not in FLOATS:
            return np.array((a - np.fmod(a, b)) // b)
        function = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}[name]
        return np.array(function(a, b)).astype(target)


@every_number_pair
@pytest.mark.parametrize("name", ARITHMETIC)
def test_arithmetic(rng, source, target, name):
    for _ in range(CASES):
        shape = random_shape(rng)
        a, b = (random_array(rng, broadcastable(rng, shape), source) for _ in "ab")
        found, expected = getattr(oplane, name)(a, b, dtype=target), arithmetic(name, a, b, target)
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert np.array_equal(found, expected, equal_nan=True)


def assert_mean(found, windows, axes):
    """Within the bound for sums and one rounding, or rounded half away from zero."""
    if found.dtype not in FLOATS:
        total, count = windows.astype(object).sum(axes), np.prod([windows.shape[a] for a in axes])
        magnitude = (2 * abs(total) + int(count)) // (2 * int(count))
        return assert_same(found, np.where(total < 0, -magnitude, magnitude).astype(found.dtype))
    rounding = 2.0**-8 if found.dtype == BF16 else float(np.finfo(found.dtype).eps) / 2
    summing = 1e-13 if found.dtype == "f8" else 1e-5
    exact = windows.astype("f8")
    assert found.shape == exact.mean(axes).shape
    error = abs(found.astype("f8") - exact.mean(axes))
    assert np.all(error <= (summing + rounding) * abs(exact).mean(axes))


@every_number_pair
@pytest.mark.parametrize("rank", [1, 2, 3, 4])
def test_pooling(rng, source, target, rank):
    for channels_last in (False, True):
        x = random_array(rng, rng.integers(3, 3 + 12 // rank, rank + 2), source)
        kernel, strides = rng.integers(1, 4, (2, rank))
        first, taps = 1 if channels_last else 2, tuple(range(-rank, 0))
        pooled = tuple(range(first, first + rank))
        steps = (slice(None),) * first + tuple(slice(None, None, stride) for stride in strides)
        windows = sliding_window_view(x, kernel, pooled)[steps]
        whole = sliding_window_view(x, [x.shape[axis] for axis in pooled], pooled)
        attrs = {"channels_last": channels_last, "dtype": target}
        assert_mean(oplane.avg_pool(x, kernel, strides, **attrs), windows, taps)
        assert_mean(oplane.global_avg_pool(x, **attrs), whole, taps)
        assert_same(oplane.max_pool(x, kernel, strides, **attrs), windows.max(taps).astype(target))
        values, indices = oplane.global_max_pool(x, return_indices=True, **attrs)
        assert_same(values, whole.max(taps).astype(target))
        assert_same(values, x.ravel()[indices].astype(target))


@every_number_pair
def test_adaptive_pooling(rng, source, target):
    for rank, channels_last in enumerate(rng.permutation([False, False, True, True]), 1):
        x = random_array(rng, rng.integers(1, 3 + 12 // rank, rank + 2), source)
        sizes, first = rng.integers(1, 2 + 8 // rank, rank), 1 if channels_last else 2
        pooled, lengths = tuple(range(first, first + rank)), x.shape[first : first + rank]
        attrs = {"channels_last": channels_last, "dtype": target}
        means = oplane.adaptive_avg_pool(x, sizes, **attrs)
        maxima, indices = oplane.adaptive_max_pool(x, sizes, return_indices=True, **attrs)
        assert_same(oplane.adaptive_max_pool(x, sizes, **attrs), maxima)
        assert_same(x.ravel()[indices].astype(target), maxima)
        for place in map(np.array, np.ndindex(*sizes)):
            starts, ends = place * lengths // sizes, -(-(place + 1) * lengths // sizes)
            plain = (slice(None),) * first
            window, at = x[(*plain, *map(slice, starts, ends))], (*plain, *place)
            assert_mean(means[at], window, pooled)
            assert_same(maxima[at], window.max(pooled).astype(target))


def test_long_windows_in_a_call_large_enough_for_scratch_memory(rng):
    x = random_array(rng, (1, 1, 200, 300))
    columns = sliding_window_view(x, 101, 2).max(-1)
    assert_same(oplane.max_pool(x, (101, 31)), sliding_window_view(columns, 31, 3).max(-1))


def test_ten_thousand_inputs():
    x = np.arange(20_000, dtype="f4").reshape(2, -1)
    assert_same(oplane.concat(oplane.split(x, 10_000, 1), 1), x)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("i8", 2**53 + 1),
        ("i8", -(2**63)),
        ("u8", 2**64 - 1),
        ("?", True),
        ("f2", -0.0),
        ("u1", 7.0),
    ],
)
def test_python_fill_values_are_exact(dtype, value):
    assert_same(oplane.pad(np.empty(0, dtype), [(1, 1)], value=value), np.full(2, value, dtype))


def test_a_numpy_fill_value_keeps_its_bits():
    signalling_nan = np.array(0x7FA00001, "u4").view("f4")
    padded = oplane.pad(np.empty(0, "f4"), [(1, 0)], value=signalling_nan[()])
    assert padded.tobytes() == signalling_nan.tobytes()
