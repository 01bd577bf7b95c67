"""Fused functions give what their calls give one by one."""

import concurrent.futures
import dataclasses
import gc
import weakref

import numpy as np
import oplane
import pytest
from support import assert_alike, assert_same, every_function, powers_of_two, random_array

FORMULAS = {
    "a value used twice": lambda x, y: (x + y) * (x + y) - 2 / y,
    "several results": lambda x, y: (oplane.relu(x), -x * y, oplane.max(x, 1)),
    "masks": lambda x, y: oplane.where((x > y) & ~(x >= 1) | (y != 2), x, np.float32(0.5)),
    "views": lambda x, y: (x * y).reshape(-1, 3, 43)[::-2, 1, None, 2:9].T + 1,
    "mixed dtypes": lambda x, y: (x.astype("f2") * y.astype("f2")).astype("i4") + 7,
    "an input as a result": lambda x, y: [x, abs(y)],
    "moves": lambda x, y: oplane.pad(oplane.stack([x * y, x], 1), 1, "reflect"),
}


@pytest.mark.parametrize("rows", [2, 600])
@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula_keeps_its_bits(rng, name, rows):
    x, y = random_array(rng, (rows, 129)), random_array(rng, 129)
    expected, fused = FORMULAS[name](x, y), oplane.fuse(FORMULAS[name])
    assert type(fused(x, y)) is type(expected)
    assert_same(fused(x, y), expected)
    assert_same(fused(np.asfortranarray(x), y[::-1].copy()[::-1]), expected)


@every_function
def test_every_function_can_be_traced(example):
    inputs = [powers_of_two(x) for x in example.inputs()]
    assert_alike(example, oplane.fuse(lambda *traced: example(traced))(*inputs), example(inputs))


def test_out_may_be_an_input_or_overlap_one(rng):
    fused, x = oplane.fuse(lambda x: x * x + x[::-1]), random_array(rng, 70000)
    expected = x * x + x[::-1]
    assert fused(x, out=x) is x
    assert_same(x, expected)
    oplane.fuse(lambda x: 2 * x + 1)(x[:-1], out=x[1:])
    assert_same(x[1:], 2 * expected[:-1] + 1)


def test_it_traces_once_for_each_layout_and_other_argument():
    calls = []

    @oplane.fuse
    def scaled(x, factor=2):
        calls.append(x.shape)
        return x * factor

    x = np.ones(4, "f4")
    results = [scaled(x), scaled(x + 1), scaled(x[:2]), scaled(x, factor=3), scaled(x)]
    assert [y[0] for y in results] == [2, 4, 2, 3, 2]
    assert calls == [(4,), (2,), (4,)]


def test_the_cache_is_bounded():
    calls = []
    fused = oplane.fuse(lambda x: calls.append(x.size) or -x)
    for size in [*range(1, 300), 299, 1]:
        fused(np.ones(size))
    assert calls == [*range(1, 300), 1]


def test_an_argument_whose_hash_changes_does_not_jam_the_cache():
    @dataclasses.dataclass(unsafe_hash=True)
    class Settings:
        rate: int = 0

    settings, fused = Settings(), oplane.fuse(lambda x, settings: x * settings.rate)
    for settings.rate in range(300):
        assert fused(np.ones(1), settings) == settings.rate


def test_a_captured_array_is_read_at_each_call():
    bias = np.zeros(3)
    fused = oplane.fuse(lambda x: bias + x)
    fused(np.ones(3))
    bias += 2
    assert fused(np.ones(3)).tolist() == [3, 3, 3]


def test_threads_share_a_function():
    fused = oplane.fuse(lambda x: oplane.pad(x * 2, 1) + 1)

    def check(number):
        x = np.full(20000 + number % 300, number, "f4")
        assert_same(fused(x), np.pad(x * 2, 1) + 1)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(900)))


def test_a_function_is_freed():
    fused = oplane.fuse(lambda x: -x)
    fused(np.ones(2))
    watched = weakref.ref(fused)
    del fused
    gc.collect()
    assert watched() is None


MISUSES = {
    "cannot branch": lambda x: x if x > 0 else -x,
    "to NumPy": np.exp,
    "another library": np.asarray,
    "no Python number": float,
    "basic slicing": lambda x: x[[0]],
    "cannot write": lambda x: x.__setitem__(0, 1),
}


@pytest.mark.parametrize("message", MISUSES)
def test_a_misuse_says_what_it_is(message):
    with pytest.raises(TypeError, match=message):
        oplane.fuse(MISUSES[message])(np.ones(1))


def test_a_bad_index_writes_nothing():
    fused = oplane.fuse(lambda x, indices: (x + 1, oplane.gather(x, indices)))
    out = np.zeros(3), np.zeros(1)
    with pytest.raises(ValueError, match="7"):
        fused(np.ones(3), np.array([7]), out=out)
    assert not any(part.any() for part in out)
