"""Runs one ONNX node, through oplane or through ONNX Runtime."""

import numpy as np
import onnxruntime
import oplane
from onnx import helper


def run_oplane(node, inputs):
    """The node's outputs. An attribute that is not translated fails the test."""
    attrs = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    attrs = {name: v.decode() if isinstance(v, bytes) else v for name, v in attrs.items()}
    given = iter(inputs)
    inputs = [next(given) if name else None for name in node.input]
    result = TRANSLATIONS[node.op_type](len(node.output), *inputs, **attrs)
    return list(result) if isinstance(result, tuple) else [result]


def run_onnxruntime(node, inputs):
    feeds = dict(zip(filter(None, node.input), inputs, strict=True))
    graph = helper.make_graph(
        [node],
        "node",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in node.output],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return session.run(None, feeds)


def pairs(flat):
    """ONNX lists every axis's `before`, and then every axis's `after`."""
    return np.reshape(flat, (2, -1)).T


def pad(_, x, pads, value=None, axes=None, *, mode="constant"):
    amounts = np.zeros((x.ndim, 2), int)
    amounts[slice(None) if axes is None else axes] = pairs(pads)
    return oplane.pad(x, amounts, mode, 0 if value is None else value)


def pool(function, x, kernel_shape, pads=None, auto_pad="NOTSET", **attrs):
    if auto_pad.startswith("SAME"):
        return function(x, kernel_shape, pads=auto_pad.lower(), **attrs)
    return function(x, kernel_shape, pads=None if pads is None else pairs(pads), **attrs)


def max_pool(outputs, x, storage_order=0, **attrs):
    order = ["row_major", "column_major"][storage_order]
    return pool(oplane.max_pool, x, return_indices=outputs == 2, index_order=order, **attrs)


def split(outputs, x, sizes=None, *, axis=0, num_outputs=None):
    return oplane.split(x, (num_outputs or outputs) if sizes is None else sizes, axis)


TRANSLATIONS = {
    "Add": lambda _, a, b: oplane.add(a, b),
    "AveragePool": lambda _, x, **attrs: pool(oplane.avg_pool, x, **attrs),
    "Cast": lambda _, x, to: oplane.cast(x, helper.tensor_dtype_to_np_dtype(to)),
    "Concat": lambda _, *xs, axis: oplane.concat(xs, axis),
    "Div": lambda _, a, b: oplane.div(a, b),
    "GlobalAveragePool": lambda _, x: oplane.global_avg_pool(x),
    "GlobalMaxPool": lambda _, x: oplane.global_max_pool(x),
    "MaxPool": max_pool,
    "Mul": lambda _, a, b: oplane.mul(a, b),
    "Pad": pad,
    "Split": split,
    "Sub": lambda _, a, b: oplane.sub(a, b),
    "Transpose": lambda _, x, perm=None: oplane.transpose(x, perm),
}
