"""oneDNN, through onednn.cpp, which `setup` builds into the environment."""

import ctypes
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from case import Case
from workload import BINARY

from contenders import Entry
from reference import Array

shim = ctypes.CDLL(f"{sys.prefix}/onednn/shim.so")

# In the order of dnnl_data_type_t, from 1.
DATA_TYPES = ("float16", "bfloat16", "float32", "int32", "int8", "uint8", "float64")


class Strided(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("data_type", ctypes.c_int64),
        ("rank", ctypes.c_int64),
        ("dims", ctypes.c_int64 * 8),
        ("strides", ctypes.c_int64 * 8),
    )


def version() -> str:
    return ".".join(map(str, (ctypes.c_int * 3).from_address(address("version"))))


def entries(case: Case, threads: int) -> Iterator[Entry]:
    shim.set_threads(threads)
    if jobs := [partial(shim.run, ctypes.c_void_p(job)) for job in plan(case)]:
        yield Entry(jobs[0] if len(jobs) == 1 else lambda: [job() for job in jobs])


def plan(case: Case) -> Iterator[int]:
    """The primitives that together compute the case."""
    work, sources, out = case.work, case.grads or case.xs, case.outs[0]
    x = sources[0]
    match work.op:
        case "transpose" | "transpose_backward":
            perm = np.argsort(work.perm).tolist() if work.is_backward else work.perm
            yield address("plan_reorder", describe(x.transpose(perm), out))
        case "cast" | "cast_backward":
            yield address("plan_reorder", describe(x, out))
        case "concat" | "split_backward":
            yield address("plan_concat", describe(out, *sources), len(sources), work.axis)
        case "split" | "concat_backward":
            ends = np.cumsum([part.shape[work.axis] for part in case.outs])
            for pair in zip(np.split(x, ends[:-1], work.axis), case.outs, strict=True):
                yield address("plan_reorder", describe(*pair))
        case op if op in BINARY:
            a, b = (v.reshape((1,) * (out.ndim - v.ndim) + v.shape) for v in sources)
            yield address("plan_binary", describe(a, b, out), BINARY.index(op))
        case op if "pool" in op:
            arrays = [case.xs[0], out]
            if work.is_backward:
                arrays = [case.xs[0], x, out]
            arrays = [np.moveaxis(v, -1, 1) if work.channels_last else v for v in arrays]
            values = [*work.kernel, *work.strides, *work.onnx_pads]
            window = (ctypes.c_int64 * len(values))(*values)
            algorithm = 2 if work.forward_op == "max_pool" else int(work.count_include_pad)
            yield address("plan_pool", describe(*arrays), window, algorithm, int(work.is_backward))


def address(name: str, *arguments: Any) -> int:
    function = getattr(shim, name)
    function.restype = ctypes.c_void_p
    if found := function(*arguments):
        return int(found)
    raise NotImplementedError("oneDNN has no such primitive")


def describe(*arrays: Array) -> ctypes.Array[Strided]:
    def one(x: Array) -> Strided:
        strides = tuple(stride // x.itemsize for stride in x.strides)
        return Strided(x.ctypes.data, DATA_TYPES.index(x.dtype.name) + 1, x.ndim, x.shape, strides)

    return (Strided * len(arrays))(*map(one, arrays))
