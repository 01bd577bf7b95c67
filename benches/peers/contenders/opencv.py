"""OpenCV, wherever one of its functions computes the case on some view of the tensors."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import cv2
import numpy as np
from case import Case
from workload import Workload

from contenders import Entry
from contenders.images import ImagePool, image_pool
from reference import FILL, Array

Calls = Iterator[Callable[[], object]]
BORDERS = {"edge": "replicate", "reflect": "reflect_101", "symmetric": "reflect"}
MOST_CHANNELS = 4


def version() -> str:
    return str(cv2.__version__)


def entries(case: Case, threads: int) -> Iterator[Entry]:
    cv2.setNumThreads(threads)
    work, xs, out = case.work, case.xs, case.outs[0]
    match work.op:
        case "transpose":
            yield from map(Entry, transposes(work.perm, xs[0], out))
        case "concat":
            yield from map(Entry, joins(work.axis, xs, out))
        case "mul":
            yield from map(Entry, products(xs[0], xs[1], out))
        case "pad":
            yield from map(Entry, borders(work, xs[0], out))
        case "avg_pool" | "max_pool" if len(work.kernel) <= 2:
            yield from map(Entry, filters(work, image_pool(work, xs[0], out)))


def bits(x: Array) -> Array:
    return x.view(np.uint16) if x.itemsize == 2 else x


def each(
    function: Any, sources: Iterable[Array], targets: Iterable[Array], *args: Any, **options: Any
) -> Callable[[], object]:
    """One call for each image, so a batch of small ones pays Python's overhead many times."""
    pairs = zip(sources, targets, strict=True)
    calls = [partial(function, source, *args, dst=target, **options) for source, target in pairs]
    return calls[0] if len(calls) == 1 else lambda: [call() for call in calls]


def transposes(perm: list[int], x: Array, out: Array) -> Calls:
    if x.dtype != out.dtype:
        if perm == [2, 0, 1]:
            options = cv2.dnn.Image2BlobParams()
            yield partial(cv2.dnn.blobFromImageWithParams, x, out[None], options)
        return
    batch = next((place for place, axis in enumerate(perm) if axis != place), 0)
    split = perm[batch]
    if perm[batch:] == [*range(split, x.ndim), *range(batch, split)]:
        rows, columns = math.prod(x.shape[batch:split]), math.prod(x.shape[split:])
        matrices = bits(x).reshape(-1, rows, columns), bits(out).reshape(-1, columns, rows)
        yield each(cv2.transpose, *matrices)
    if perm == [1, 0, 2] and x.shape[2] <= MOST_CHANNELS:
        yield partial(cv2.transpose, x, out)
    if perm == [2, 0, 1] and x.shape[2] <= MOST_CHANNELS:
        yield partial(cv2.split, x, list(out))
    source, target = (cv2.Mat(bits(tensor), wrap_channels=False) for tensor in (x, out))
    yield partial(cv2.transposeND, source, perm, target)


def joins(axis: int, xs: list[Array], out: Array) -> Calls:
    rows = math.prod(out.shape[:axis])
    yield partial(cv2.hconcat, [bits(x).reshape(rows, -1) for x in xs], bits(out).reshape(rows, -1))
    if axis == out.ndim - 1 == 2 and out.shape[2] <= 2 * MOST_CHANNELS:
        yield partial(cv2.merge, xs, out)


def products(a: Array, b: Array, out: Array) -> Calls:
    if a.shape == b.shape:
        yield partial(cv2.multiply, *(x.reshape(-1, x.shape[-1]) for x in (a, b, out)))
    elif b.shape == a.shape[2:] and a.shape[2] <= MOST_CHANNELS:
        yield partial(cv2.multiply, a, (*b.tolist(), 0, 0, 0)[:MOST_CHANNELS], out)


def borders(work: Workload, x: Array, out: Array) -> Calls:
    padded = [axis for axis, pair in enumerate(work.pads) if any(pair)]
    border = getattr(cv2, f"BORDER_{BORDERS.get(work.mode, work.mode).upper()}")
    last = 1 if x.ndim == 3 and x.shape[2] <= MOST_CHANNELS and padded[-1] < 2 else padded[-1]
    if padded[0] < last - 1:
        return
    is_one_image = padded == [last]

    def images(tensor: Array) -> Array:
        rows = math.prod(tensor.shape[:last]) if is_one_image else tensor.shape[last - 1]
        return tensor.reshape(-1, rows, tensor.shape[last], math.prod(tensor.shape[last + 1 :]))

    amounts = [*([0, 0] if is_one_image else work.pads[last - 1]), *work.pads[last]]
    fill = (FILL,) * MOST_CHANNELS
    yield each(cv2.copyMakeBorder, images(x), images(out), *amounts, border, value=fill)


def filters(work: Workload, pool: ImagePool) -> Calls:
    source, target, kernel, strides, pads = pool
    if work.op == "avg_pool" and pool.is_tiled:
        tall, short = (images.reshape(-1, *images.shape[2:]) for images in (source, target))
        yield partial(cv2.resize, tall, short.shape[1::-1], short, interpolation=cv2.INTER_AREA)
        if target.shape[1:] == (1, 1, 1):
            planes = source.reshape(len(source), -1)
            yield partial(cv2.reduce, planes, 1, cv2.REDUCE_AVG, target.reshape(-1, 1))
    elif strides == [1, 1] and pads == [[k // 2] * 2 for k in kernel]:
        if work.op == "max_pool":
            yield each(cv2.dilate, source, target, np.ones(kernel, np.uint8))
        elif work.count_include_pad:
            yield each(cv2.blur, source, target, kernel[::-1], borderType=cv2.BORDER_CONSTANT)
