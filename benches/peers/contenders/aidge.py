"""Aidge's CPU backend, forward. It owns its tensors, so the inputs are copied in beforehand."""

from collections.abc import Iterator
from importlib import metadata
from typing import Any

import aidge_backend_cpu  # noqa: F401 (registers the kernels)
import aidge_core
import numpy as np
from case import Case
from workload import Workload

from contenders import Entry
from reference import FILL, Array


def version() -> str:
    return metadata.version("aidge-core")


def entries(case: Case, threads: int) -> Iterator[Entry]:
    work = case.work
    if work.is_backward or work.channels_last or "bf16" in (work.dtype, work.out_dtype):
        return
    if work.out_dtype and work.op != "cast":
        return
    aidge_core.Log.set_console_level(aidge_core.Level.Fatal)
    tensors = [aidge_core.Tensor(x) for x in case.xs]
    out_dtype = aidge_core.Tensor(case.outs[0]).dtype
    node = make_node(work, out_dtype)
    op = node.get_operator()
    op.set_datatype(out_dtype)
    op.set_backend("cpu")
    for index, tensor in enumerate(tensors):
        op.associate_input(index, tensor)
    op.forward_dims(True)
    op.forward()

    def results() -> list[Array]:
        # This also keeps the node alive, which the implementation only borrows.
        return [np.array(node.get_operator().get_output(i)) for i in range(len(case.outs))]

    yield Entry((op.get_impl() or op).forward, results)


def make_node(work: Workload, out_dtype: Any) -> Any:
    match work.op:
        case "transpose":
            return aidge_core.Transpose(work.perm)
        case "concat":
            return aidge_core.Concat(len(work.shapes), work.axis)
        case "split":
            return aidge_core.Split(len(work.sizes), work.axis, work.sizes)
        case "cast":
            return aidge_core.Cast(out_dtype)
        case "pad":
            mode = getattr(aidge_core.PaddingMode, work.mode.upper())
            return aidge_core.Pad(work.onnx_pads, mode=mode, constant_value=float(FILL))
        case "avg_pool" | "max_pool":
            name = f"{work.op[:3].capitalize()}Pooling{len(work.kernel)}D"
            if any(work.onnx_pads):
                padded = getattr(aidge_core, f"Padded{name}")
                return padded(work.kernel, stride_dims=work.strides, padding_dims=work.onnx_pads)
            return getattr(aidge_core, name)(work.kernel, stride_dims=work.strides)
    return getattr(aidge_core, work.op.capitalize())()
