"""ONNX Runtime: a model of one node, bound to the case's buffers. It has no backward passes."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from case import Case
from onnx import helper, numpy_helper
from workload import POOLS

from contenders import Entry
from reference import FILL, Array


def version() -> str:
    return str(onnxruntime.__version__)


def entries(case: Case, threads: int) -> Iterator[Entry]:
    work = case.work
    if work.is_backward or work.channels_last or (work.out_dtype and work.op != "cast"):
        return
    onnxruntime.set_default_logger_severity(4)
    levels = [onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL]
    if work.op in POOLS:
        # Its rewrite to a blocked layout is faster on some shapes and slower on others.
        levels.append(onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC)
    inputs = {f"x{index}": x for index, x in enumerate(case.xs)}
    outputs = {f"y{index}": y for index, y in enumerate(case.outs)}
    for op_type, operands, attributes in nodes(case):
        constants = [numpy_helper.from_array(x, f"c{index}") for index, x in enumerate(operands)]
        names = [*inputs, *(constant.name for constant in constants)]
        node = helper.make_node(op_type, names, list(outputs), **attributes)
        graph = helper.make_graph([node], "g", describe(inputs), describe(outputs), constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
        for level in levels:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads, options.graph_optimization_level = threads, level
            session = onnxruntime.InferenceSession(model.SerializeToString(), options)
            binding = session.io_binding()
            for bind, arrays in (binding.bind_input, inputs), (binding.bind_output, outputs):
                for name, x in arrays.items():
                    bind(name, "cpu", 0, element_type(x), x.shape, x.ctypes.data)
            yield Entry(partial(session.run_with_iobinding, binding))


def nodes(case: Case) -> Iterator[tuple[str, list[Array], dict[str, Any]]]:
    """Each node that computes the case: its type, constant inputs and attributes."""
    work = case.work
    match work.op:
        case "transpose":
            yield "Transpose", [], {"perm": work.perm}
        case "concat":
            yield "Concat", [], {"axis": work.axis}
        case "split":
            yield "Split", [np.array(work.sizes)], {"axis": work.axis}
        case "cast":
            yield "Cast", [], {"to": element_type(case.outs[0])}
        case "pad":
            fill = np.array(FILL, case.xs[0].dtype)
            yield "Pad", [np.array(work.onnx_pads), fill], {"mode": work.mode}
        case "avg_pool" | "max_pool":
            op_type = "AveragePool" if work.op == "avg_pool" else "MaxPool"
            window = {"kernel_shape": work.kernel, "strides": work.strides, "pads": work.onnx_pads}
            counts = {"count_include_pad": 1} if work.count_include_pad else {}
            yield op_type, [], {**window, **counts}
            if work.is_global_pool:
                yield f"Global{op_type}", [], {}
        case _:
            yield work.op.capitalize(), [], {}


def element_type(x: Array) -> int:
    return int(helper.np_dtype_to_tensor_dtype(x.dtype))


def describe(arrays: dict[str, Array]) -> list[Any]:
    return [helper.make_tensor_value_info(n, element_type(x), x.shape) for n, x in arrays.items()]
