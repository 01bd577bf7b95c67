"""Arrays as users hold them give the same result as clean ones."""

import tracemalloc

import numpy as np
import oplane
import pytest
from support import (
    ARITHMETIC,
    BF16,
    as_list,
    assert_alike,
    assert_same,
    every_backward,
    every_function,
    like,
    powers_of_two,
    random_array,
)


def laid_out(x, storage):
    storage[...] = x
    return storage


def unaligned(x):
    return laid_out(x, np.zeros(x.nbytes + 1, "u1")[1:].view(x.dtype).reshape(x.shape))


def record_field(x):
    """Aligned at its start, but with strides that are no multiple of the element's size."""
    return laid_out(x, np.zeros(x.shape, [("value", x.dtype), ("tag", "u1")])["value"])


LAYOUTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "gaps": lambda x: np.repeat(x, 3, -1)[..., 1::3],
    "unaligned": unaligned,
    "record_field": record_field,
    "byte_swapped": lambda x: x.view(f"u{x.itemsize}").byteswap().view(x.dtype.newbyteorder()),
}
every_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
two_dtypes = pytest.mark.parametrize("dtype", ["f4", BF16], ids=str)


def clean(result):
    return [y.astype(y.dtype.type) for y in as_list(result)]


@every_function
@every_layout
@two_dtypes
def test_inputs_and_outputs(example, layout, dtype):
    inputs = [powers_of_two(x) for x in example.inputs(dtype)]
    expected = example(inputs)
    assert_alike(example, example([layout(x) for x in inputs]), expected)
    out = like(expected, lambda y: layout(np.full_like(y, 77)))
    assert example(inputs, out=out) is out
    assert_alike(example, clean(out), expected)


@every_backward
@every_layout
def test_accumulating(example, layout):
    inputs = example.inputs("f8")
    expected = example(inputs)
    out = like(expected, lambda y: layout(np.full_like(y, 77)))
    assert example(inputs, out=out, accumulate=True) is out
    for found, gradient in zip(as_list(out), as_list(expected), strict=True):
        np.testing.assert_allclose(found, gradient + 77, 1e-13)


@every_function
def test_broadcast_inputs(example):
    inputs = [np.broadcast_to(x[..., :1], x.shape) for x in example.inputs()]
    for found, expected in zip(
        as_list(example(inputs)), as_list(example([x.copy() for x in inputs])), strict=True
    ):
        np.testing.assert_allclose(found, expected, 1e-5, 1e-5, strict=True)


@every_function
@pytest.mark.parametrize("shift", [0, 1, 7])
def test_out_overlapping_an_input(example, shift):
    first, *others = example.inputs()
    expected = example([first, *others])
    y, memory = as_list(expected)[0], np.zeros(1000, "f8")
    shared = memory.view(y.dtype)[shift:][: y.size].reshape(y.shape)
    out = like(expected, lambda each: shared if each is y else np.empty_like(each))
    example(
        [laid_out(first, memory.view(first.dtype)[: first.size].reshape(first.shape)), *others],
        out=out,
    )
    assert_same(out, expected)


@pytest.mark.parametrize("name", ARITHMETIC)
def test_arithmetic_over_its_operands(rng, name):
    function, x = getattr(oplane, name), random_array(rng, (33, 33))
    for operands in [
        lambda y: (y, x[0]),
        lambda y: (x[0], y),
        lambda y: (y, y),
        lambda y: (y, y.T),
        lambda y: (y[0], y),
        lambda y: (y[::-1], x),
    ]:
        out = x.copy()
        assert_same(function(*operands(out), out=out), function(*operands(x)))


def test_out_over_an_input_of_another_dtype():
    x = np.arange(100, dtype="i4")
    expected = (x * 2).astype("f4")
    assert_same(oplane.mul(x, np.int32(2), out=x.view("f4")), expected)


def test_accumulating_into_the_gradient_itself(rng):
    grad = random_array(rng, (9, 9))
    expected = grad + grad.T
    assert_same(oplane.transpose_backward(grad, out=grad, accumulate=True), expected)


def test_gaps_in_out_are_untouched():
    base = np.zeros((4, 9), "i4")
    oplane.split(
        np.arange(1, 17, dtype="i4").reshape(4, 4), 2, 1, out=[base[:, 1:3], base[:, 7:4:-2]]
    )
    assert base[0].tolist() == [0, 1, 2, 0, 0, 4, 0, 3, 0]
    assert np.count_nonzero(base) == 16


@every_layout
def test_outputs_that_overlap_each_other_are_refused(layout):
    x, out = np.ones((2, 3), "f4"), layout(np.zeros((2, 3), "f4"))
    with pytest.raises(ValueError, match=r"output \d overlaps output \d"):
        oplane.mul_backward(x, x, x, out=(out, out))
    assert not out.any()


@pytest.mark.parametrize("stride", [0, 2])
def test_out_that_overlaps_itself_is_refused(stride):
    out = np.lib.stride_tricks.as_strided(np.zeros(3, "f4"), [3], [stride])
    with pytest.raises(ValueError, match="overlap itself"):
        oplane.cast(np.ones(3, "f4"), out=out)


def test_strided_and_in_place_calls_copy_no_array():
    x, y = np.ones((256, 256), "f4"), np.ones((256, 512), "f4")
    tracemalloc.start()
    oplane.transpose(x[::-1], out=y[:, ::2])
    oplane.mul(x, y[:, ::2], out=x)
    oplane.cast(y[:, :256], out=y[:, 256:])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes // 10


def test_the_highest_rank():
    x = np.arange(6, dtype="f4").reshape((2, *[1] * 62, 3))
    assert_same(oplane.transpose(x, out=unaligned(x.T)), x.T)


def test_a_pooling_that_is_repeated_follows_each_calls_own_arrays_and_arguments(rng):
    whole = rng.normal(size=(2, 6, 40, 41)).astype("f4")
    calls = [
        (x, kernel, counts)
        for x in (whole[..., 1:], whole[..., :-1], whole[..., :0:-1], whole[..., 1:].astype("f8"))
        for kernel in range(2, 11)
        for counts in (False, True)
    ]

    def pool(x, kernel, counts):
        y = oplane.avg_pool(x, kernel, pads=1, count_include_pad=counts)
        dx = np.ones(x.shape, x.dtype)
        options = {"pads": 1, "count_include_pad": counts, "accumulate": counts}
        return y, oplane.avg_pool_backward(y, x.shape, kernel, out=dx, **options)

    for call in calls:
        first = pool(*call)
        for _ in range(2):
            for found, expected in zip(pool(*call), first, strict=True):
                assert_same(found, expected)
        x, kernel, counts = call
        padded = np.pad(
            x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=0 if counts else np.nan
        )
        corner = np.nanmean(padded[..., :kernel, :kernel], axis=(2, 3))
        np.testing.assert_allclose(first[0][..., 0, 0], corner, atol=1e-5)
