"""Runs one ONNX node, through oplane or through ONNX Runtime."""

import functools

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


def reduction(function):
    def translate(_, x, given=None, *, axes=None, keepdims=1, noop_with_empty_axes=0):
        axes = tuple(given if given is not None else axes or ())
        return function(x, axes if axes or noop_with_empty_axes else None, keepdims)

    return translate


def search(function):
    return lambda _, x, axis=0, keepdims=1, select_last_index=0: function(x, axis, keepdims)


def on_axis(x, parameter, axis):
    """ONNX gives a scale or a zero point for each index of one axis."""
    if parameter is None or parameter.size == 1:
        return None if parameter is None else parameter.reshape(())
    return parameter.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))


def quantize(_, x, scale, zero_point=None, *, axis=1, output_dtype=2):
    dtype = helper.tensor_dtype_to_np_dtype(output_dtype) if zero_point is None else None
    return oplane.quantize(x, on_axis(x, scale, axis), on_axis(x, zero_point, axis), dtype=dtype)


def dequantize(_, q, scale, zero_point=None, *, axis=1):
    return oplane.dequantize(q, on_axis(q, scale, axis), on_axis(q, zero_point, axis))


def norm(function):
    def translate(_, x, *affine, axis=-1, epsilon=1e-5):
        return function(x, *affine, axis=range(axis % x.ndim, x.ndim), eps=epsilon)

    return translate


def resize(_, x, _roi=None, scales=None, sizes=None, *, axes=None, mode="nearest", **attrs):
    given = dict(zip(axes or range(x.ndim), scales if sizes is None else sizes, strict=True))
    target = {"scales" if sizes is None else "sizes": [given[axis] for axis in range(2, x.ndim)]}
    return oplane.resize(
        x,
        **target,
        mode=mode,
        coordinates=attrs.pop("coordinate_transformation_mode", "half_pixel"),
        nearest=attrs.pop("nearest_mode", "round_prefer_floor"),
        cubic_coefficient=attrs.pop("cubic_coeff_a", -0.75),
        exclude_outside=attrs.pop("exclude_outside", 0),
        **attrs,
    )


def plain(function):
    return lambda _, *inputs, **attrs: function(*inputs, **attrs)


def variadic(function):
    return lambda _, *inputs: functools.reduce(function, inputs, inputs[0])


SAME_NAME = """Abs Ceil Clip Cos Equal Erf Exp Floor Gather Gelu Greater Less Log Neg Pow Relu Round
    Sigmoid Sin Softmax Sqrt Tanh Where"""
TRANSLATIONS = {
    **{name: plain(getattr(oplane, name.lower())) for name in SAME_NAME.split()},
    "And": plain(oplane.logical_and),
    "ArgMax": search(oplane.argmax),
    "ArgMin": search(oplane.argmin),
    "DequantizeLinear": dequantize,
    "GreaterOrEqual": plain(oplane.greater_equal),
    "GroupNormalization": lambda _, *inputs, num_groups, epsilon=1e-5: oplane.group_norm(
        *inputs, groups=num_groups, eps=epsilon
    ),
    "HardSwish": plain(oplane.hard_swish),
    "LayerNormalization": norm(oplane.layer_norm),
    "LeakyRelu": plain(oplane.leaky_relu),
    "LessOrEqual": plain(oplane.less_equal),
    "LogSoftmax": plain(oplane.log_softmax),
    "Max": variadic(oplane.maximum),
    "Min": variadic(oplane.minimum),
    "Not": plain(oplane.logical_not),
    "Or": plain(oplane.logical_or),
    "QuantizeLinear": quantize,
    "RMSNormalization": norm(oplane.rms_norm),
    "ReduceMax": reduction(oplane.max),
    "ReduceMean": reduction(oplane.mean),
    "ReduceMin": reduction(oplane.min),
    "ReduceSum": reduction(oplane.sum),
    "Resize": resize,
    "Swish": lambda _, x, alpha=1.0: oplane.silu(x) if alpha == 1 else None,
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
