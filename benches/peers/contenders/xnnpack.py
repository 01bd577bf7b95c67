"""XNNPACK's subgraph interface, from the build in the `executorch` wheel.

A graph is planned and bound to the buffers ahead of time, so only `xnn_invoke_runtime` is timed.
The numbers of its enums change between versions, so `setup` pins the wheel.
"""

import ctypes
import functools
import importlib.metadata
import math
from collections.abc import Iterator, Sequence
from ctypes import byref, c_float, c_size_t, c_uint32, c_void_p
from typing import Any

import numpy as np
from case import Case
from workload import BINARY

from contenders import Entry
from contenders.images import image_pool
from reference import FILL, Array

WHEEL = importlib.metadata.distribution("executorch")
library = ctypes.CDLL(str(WHEEL.locate_file("executorch/lib/libexecutorch_backend_xnnpack.so")))
library.xnn_initialize(None)
library.pthreadpool_create.restype = c_void_p

DATA_TYPES = {"float32": 1, "float16": 2, "int8": 3, "uint8": 4, "int32": 11, "bfloat16": 14}
CONVERT, MEAN, MAX = 5, 2, 4
INTERNAL, INPUT, OUTPUT = range(3)
KEEP_DIMS = 0x40


class External(ctypes.Structure):
    _fields_ = (("id", c_uint32), ("data", c_void_p))


def version() -> str:
    return f"from executorch {WHEEL.version}"


@functools.cache
def thread_pool(threads: int) -> c_void_p:
    return c_void_p(library.pthreadpool_create(c_size_t(threads)) if threads > 1 else None)


def call(name: str, *args: Any) -> None:
    if status := getattr(library, f"xnn_{name}")(*args):
        raise RuntimeError(f"xnn_{name} returns status {status}")


def sizes(values: Sequence[int]) -> Any:
    return (c_size_t * len(values))(*values)


class Graph:
    def __init__(self, externals: int = 2) -> None:
        self.handle = c_void_p()
        self.externals: list[External] = []
        call("create_subgraph", externals, 0, byref(self.handle))

    def value(self, x: Array, role: int = INPUT) -> int:
        number, slot = c_uint32(), c_uint32(-1 if role == INTERNAL else len(self.externals))
        if role != INTERNAL:
            self.externals.append(External(slot, x.ctypes.data))
        rest = c_size_t(x.ndim), sizes(x.shape), None, slot, role, byref(number)
        # Plain bytes are quantised ones, with no offset and a scale of 1.
        name, scale = ("quantized_", [0, c_float(1)]) if x.itemsize == 1 else ("", [])
        call(f"define_{name}tensor_value", self.handle, DATA_TYPES[x.dtype.name], *scale, *rest)
        return number.value

    def node(self, name: str, args: Sequence[Any], output: int, flags: int = 0) -> None:
        call(f"define_{name}", self.handle, *args, output, flags)

    def entry(self, threads: int) -> Entry:
        runtime, bound = c_void_p(), (External * len(self.externals))(*self.externals)
        call("create_runtime_v2", self.handle, thread_pool(threads), 0, byref(runtime))
        call("reshape_runtime", runtime)
        call("setup_runtime_v2", runtime, c_size_t(len(bound)), bound)
        return Entry(functools.partial(library.xnn_invoke_runtime, runtime))


def entries(case: Case, threads: int) -> Iterator[Entry]:
    work, x, out, graph = case.work, case.xs[0], case.outs[0], Graph(len(case.xs) + 1)
    name: str
    args: list[Any]
    match work.op:
        case "transpose":
            perm = work.perm
            if x.itemsize == 8:
                # It merges the pairs again, and runs its 64-bit kernel.
                x, out = (tensor[..., None].view(np.float32) for tensor in (x, out))
                perm = [*perm, len(perm)]
            name, args = "static_transpose", [c_size_t(x.ndim), sizes(perm), graph.value(x)]
            if x.dtype != out.dtype:
                moved = graph.value(x.transpose(perm), INTERNAL)
                graph.node(name, args, moved)
                name, args = "unary", [CONVERT, None, moved]
        case "cast":
            name, args = "unary", [CONVERT, None, graph.value(x)]
        case "concat":
            inputs = (c_uint32 * len(case.xs))(*map(graph.value, case.xs))
            name, args = "concatenate", [work.axis, c_size_t(len(inputs)), inputs]
        case op if op in BINARY:
            name, args = "binary", [BINARY.index(op), None, *map(graph.value, case.xs)]
        case "pad" if work.mode == "constant":
            amounts = map(sizes, zip(*work.pads, strict=True))
            name, args = "static_constant_pad", [*amounts, c_float(FILL), graph.value(x)]
        case "avg_pool" | "max_pool" if len(work.kernel) <= 2:
            pool, is_max = image_pool(work, x, out), work.op == "max_pool"
            x, out, kernel, strides, ((top, bottom), (left, right)) = pool
            if pool.is_tiled:
                tiles = x.reshape(-1, kernel[0], out.shape[2], kernel[1], x.shape[3])
                yield reduction(MAX if is_max else MEAN, tiles, out).entry(threads)
            name, args = "max_pooling_2d" if is_max else "average_pooling_2d", [top, right, bottom]
            args += [left, *kernel, *strides, *[1, 1] * is_max]
            args += [c_float(-math.inf), c_float(math.inf), graph.value(x)]
        case _:
            return
    graph.node(name, args, graph.value(out, OUTPUT))
    yield graph.entry(threads)


def reduction(kind: int, tiles: Array, out: Array) -> Graph:
    graph, kept = Graph(), out.reshape(len(tiles), 1, tiles.shape[2], 1, -1)
    args = [kind, c_size_t(2), sizes([1, 3]), graph.value(tiles)]
    graph.node("static_reduce", args, graph.value(kept, OUTPUT), KEEP_DIMS)
    return graph
