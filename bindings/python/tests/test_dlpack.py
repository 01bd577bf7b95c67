"""Producers other than NumPy, played by wrappers that have only `__dlpack__`."""

import ctypes
import types
import weakref

import numpy as np
import oplane
import pytest
from support import (
    ALL_PAIRS,
    BF16,
    as_list,
    assert_alike,
    assert_same,
    every_function,
    like,
    powers_of_two,
    random_array,
)

# Where a `DLManagedTensorVersioned` keeps its fields, on a 64-bit machine.
MAJOR, DEVICE_TYPE, RANK, DTYPE_CODE = 0, 40, 48, 52


class Producer:
    """Exports `array`, with the bytes at the offsets in `changes` replaced."""

    def __init__(self, array, changes=()):
        self.array, self.changes = array, dict(changes)

    def __dlpack__(self, **kwargs):
        capsule = self.array.__dlpack__(**kwargs)
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
        for offset, value in self.changes.items():
            ctypes.c_uint8.from_address(
                address(capsule, b"dltensor_versioned") + offset
            ).value = value
        return capsule


class UnversionedProducer(Producer):
    def __dlpack__(self):
        return self.array.__dlpack__()


@every_function
def test_inputs_and_outputs(example):
    inputs = [powers_of_two(x) for x in example.inputs()]
    expected = example(inputs)
    out = like(expected, lambda y: Producer(np.zeros_like(y, order="F")))
    assert example([Producer(x) for x in inputs], out=out) is out
    assert_alike(example, [y.array for y in as_list(out)], expected)


@pytest.mark.parametrize("producer", [Producer, UnversionedProducer])
@pytest.mark.parametrize("dtype", [a for a, b in ALL_PAIRS if a == b != BF16], ids=str)
def test_dtypes_and_layouts(rng, producer, dtype):
    base = random_array(rng, (5, 6), dtype)
    for x in [base, base[::-1, 1::2], base[:0], base[2, 3, ...]]:
        assert_same(oplane.transpose(producer(x)), x.T)


def test_bfloat16(rng):
    x = random_array(rng, (3, 4), BF16)
    assert_same(oplane.transpose(Producer(x.view("u2"), {DTYPE_CODE: 4})), x.T)


@pytest.mark.parametrize("producer", [Producer, UnversionedProducer])
def test_the_tensor_is_released(producer):
    x = np.ones(3, "f4")
    alive = weakref.ref(x)
    oplane.cast(producer(x))
    with pytest.raises(TypeError):
        oplane.transpose(producer(x), dtype="u1")
    del x
    assert alive() is None


@pytest.mark.parametrize(
    ("version", "name"),
    [({"max_version": (1, 0)}, "used_dltensor_versioned"), ({}, "used_dltensor")],
)
def test_a_capsule_is_consumed_once(version, name):
    capsule = np.ones(3, "f4").__dlpack__(**version)
    producer = types.SimpleNamespace(__dlpack__=lambda **_: capsule)
    assert_same(oplane.cast(producer), np.ones(3, "f4"))
    assert f'"{name}"' in repr(capsule)
    with pytest.raises(ValueError, match="x: found a capsule that is used"):
        oplane.cast(producer)


@pytest.mark.parametrize("device", [3, 11], ids=["cuda", "rocm"])
def test_pinned_memory_is_host_memory(device):
    x = np.arange(3, dtype="f4")
    assert_same(oplane.cast(Producer(x, {DEVICE_TYPE: device})), x)


def test_overlap_is_seen_through_a_producer():
    x = np.arange(9, dtype="f4").reshape(3, 3)
    expected = x.T.copy()
    oplane.transpose(x, out=Producer(x))
    assert_same(x, expected)


def test_out_must_be_known_to_be_writable():
    x = np.ones(3, "f4")
    for out in [Producer(np.broadcast_to(x, 3)), UnversionedProducer(x)]:
        with pytest.raises(ValueError, match="read-only"):
            oplane.cast(x, out=out)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({DEVICE_TYPE: 2}, ValueError, "device type 2, expected one on the CPU"),
        ({MAJOR: 2}, ValueError, "DLPack version 2"),
        ({RANK: 65}, ValueError, "malformed"),
        ({DTYPE_CODE: 5}, TypeError, "is not supported"),
    ],
)
def test_refused_tensors(changes, error, message):
    with pytest.raises(error, match=message):
        oplane.cast(Producer(np.ones(3, "f4"), changes))


def test_a_producer_that_cannot_export():
    with pytest.raises(ValueError, match=r"x: .*byte order"):
        oplane.cast(Producer(np.ones(3, np.dtype("f4").newbyteorder())))
