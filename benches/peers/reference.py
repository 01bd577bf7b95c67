"""The operators in plain NumPy, which every answer is checked against before it is timed."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from workload import Workload

Array: TypeAlias = NDArray[Any]

FILL = 3
ARITHMETIC: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
}


def forward(work: Workload, inputs: Sequence[Array]) -> list[Array]:
    """The outputs in float64, which holds every value of the workloads exactly."""
    xs = [x.astype(np.float64) for x in inputs]
    match work.forward_op:
        case "transpose":
            return [xs[0].transpose(work.perm)]
        case "concat":
            return [np.concatenate(xs, work.axis)]
        case "split":
            return np.split(xs[0], np.cumsum(work.sizes)[:-1], work.axis)
        case "cast":
            return xs
        case "pad":
            return [np.append(xs[0], FILL)[pad_sources(work)]]
        case "avg_pool":
            values = np.append(xs[0], 0)
            return [np.asarray(sum(values[tap] for tap in taps(work))) / divisors(work)]
        case "max_pool":
            return [np.append(xs[0], -np.inf)[first_maxima(work, xs[0])]]
    return [ARITHMETIC[work.forward_op](*xs)]


def backward(work: Workload, gradients: Sequence[Array], inputs: Sequence[Array]) -> list[Array]:
    grads, xs = ([x.astype(np.float64) for x in arrays] for arrays in (gradients, inputs))
    grad, x = grads[0], xs[0]
    match work.forward_op:
        case "transpose":
            return [grad.transpose(np.argsort(work.perm))]
        case "concat":
            ends = np.cumsum([shape[work.axis] for shape in work.shapes])
            return np.split(grad, ends[:-1], work.axis)
        case "split":
            return [np.concatenate(grads, work.axis)]
        case "cast":
            return grads
        case "pad":
            return [scatter(grad, pad_sources(work), x)]
        case "avg_pool":
            shares = grad / divisors(work)
            return [np.asarray(sum(scatter(shares, tap, x) for tap in taps(work)))]
        case "max_pool":
            return [scatter(grad, first_maxima(work, x), x)]
    a, b = xs
    one = np.ones(())
    slopes: dict[str, tuple[Array, Array]]
    slopes = {"add": (one, one), "sub": (one, -one), "mul": (b, a), "div": (1 / b, -a / b / b)}
    pairs = zip(slopes[work.forward_op], xs, strict=True)
    return [sum_to_shape(grad * slope, operand.shape) for slope, operand in pairs]


def positions(work: Workload) -> Array:
    """The flat index of each input element. Where indices are padded, -1 stands for the padding."""
    return np.arange(np.prod(work.shapes[0])).reshape(work.shapes[0])


def scatter(values: Array, sources: Array, x: Array) -> Array:
    """Adds up `values` at the flat indices `sources` of an array like `x`."""
    return np.bincount(sources.ravel() + 1, values.ravel(), x.size + 1)[1:].reshape(x.shape)


def pad_sources(work: Workload) -> Array:
    options: dict[str, Any] = {"constant_values": -1} if work.mode == "constant" else {}
    options["mode"] = work.mode
    return np.asarray(np.pad(positions(work), work.pads, **options))


def taps(work: Workload) -> Iterator[Array]:
    """For each tap in row-major order, the flat input index that each window reads."""
    if work.ceil_mode:
        raise ValueError(f"{work.id}: the comparison has no ceil mode")
    first = 1 if work.channels_last else 2
    pads = [[0, 0]] * first + work.pads + [[0, 0]] * (2 - first)
    padded = np.pad(positions(work), pads, constant_values=-1)
    axes = tuple(range(first, first + len(work.kernel)))
    windows: Any = np.lib.stride_tricks.sliding_window_view(padded, work.kernel, axes)
    windows = windows[(slice(None),) * first + tuple(slice(None, None, s) for s in work.strides)]
    for tap in itertools.product(*map(range, work.kernel)):
        yield windows[(..., *tap)]


def divisors(work: Workload) -> Array:
    return np.maximum(sum((tap >= 0) | work.count_include_pad for tap in taps(work)), 1)


def first_maxima(work: Workload, x: Array) -> Array:
    values, best = np.append(x, -np.inf), np.array(-1)
    for tap in taps(work):
        best = np.where(values[tap] > values[best], tap, best)
    return best


def sum_to_shape(x: Array, shape: tuple[int, ...]) -> Array:
    aligned = (1,) * (x.ndim - len(shape)) + shape
    return np.reshape(x.sum(tuple(axis for axis, n in enumerate(aligned) if n == 1)), shape)
