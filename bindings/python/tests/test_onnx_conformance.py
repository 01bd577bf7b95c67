"""ONNX's own node cases, which importing their modules generates."""

import collections
import importlib
import re

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as node_cases
from onnx_nodes import TRANSLATIONS, run_onnxruntime, run_oplane
from support import DTYPES

# Its expected values count the overhang past the padding, which ONNX Runtime does not either.
CHECKED_AGAINST_ONNXRUNTIME = (
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
)
MISSING_ATTRIBUTES = ["select_last_index", "block_size", "keep_aspect_ratio_policy"]
MISSING_COORDINATES = [b"tf_crop_and_resize", b"half_pixel_symmetric"]
MODULES = {
    "And": "and_",
    "Or": "or_",
    "Not": "not_",
    "GreaterOrEqual": "greater_or_equal",
    "LessOrEqual": "less_or_equal",
}
ROUNDED = "Average|Cos|Erf|Exp|Gelu|Log|Norm|Mean|Pow|Resize|Sigmoid|Sin|Softmax|Sum|Swish|Tanh"


def arrays(values):
    return [onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]


def applies(case):
    """Every case, short of the dtypes and attributes that the manual lists as missing."""
    node, *others = case.model.graph.node
    if others or node.op_type not in TRANSLATIONS:
        return False
    inputs, outputs = map(arrays, case.data_sets[0])
    attrs = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    return not (
        any(x.dtype not in DTYPES for x in [*inputs, *outputs])
        or any(attrs.get(name) for name in MISSING_ATTRIBUTES)
        or attrs.get("coordinate_transformation_mode") in MISSING_COORDINATES
        or (node.op_type == "Pow" and inputs[0].dtype != inputs[1].dtype)
    )


def generate():
    np.random.seed(0)
    with np.errstate(all="ignore"):
        for op in TRANSLATIONS:
            importlib.import_module(f"{node_cases.__name__}.{MODULES.get(op, op.lower())}")
    return list(filter(applies, node_cases._NodeTestCases))


CASES = generate()


def test_no_case_is_missing():
    assert collections.Counter(case.model.graph.node[0].op_type for case in CASES) == {
        "Pad": 11,
        "Concat": 12,
        "AveragePool": 24,
        "GlobalAveragePool": 2,
        "Mul": 9,
        "Transpose": 7,
        "Add": 8,
        "Sub": 9,
        "Div": 10,
        "MaxPool": 19,
        "GlobalMaxPool": 3,
        "Split": 16,
        "Cast": 8,
        "Abs": 1,
        "And": 8,
        "ArgMax": 8,
        "ArgMin": 8,
        "Ceil": 2,
        "Clip": 12,
        "Cos": 2,
        "DequantizeLinear": 4,
        "Equal": 8,
        "Erf": 1,
        "Exp": 2,
        "Floor": 2,
        "Gather": 4,
        "Gelu": 4,
        "Greater": 8,
        "GreaterOrEqual": 8,
        "GroupNormalization": 2,
        "HardSwish": 1,
        "LayerNormalization": 19,
        "LeakyRelu": 3,
        "Less": 8,
        "LessOrEqual": 8,
        "Log": 2,
        "LogSoftmax": 20,
        "Max": 14,
        "Min": 14,
        "Neg": 2,
        "Not": 3,
        "Or": 8,
        "Pow": 6,
        "QuantizeLinear": 4,
        "RMSNormalization": 19,
        "ReduceMax": 11,
        "ReduceMean": 8,
        "ReduceMin": 10,
        "ReduceSum": 12,
        "Relu": 1,
        "Resize": 29,
        "Round": 1,
        "Sigmoid": 2,
        "Sin": 2,
        "Softmax": 7,
        "Sqrt": 2,
        "Swish": 1,
        "Tanh": 2,
        "Where": 2,
    }


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node_case(case):
    [node] = case.model.graph.node
    for inputs, outputs in case.data_sets:
        inputs, outputs = arrays(inputs), arrays(outputs)
        if case.name == CHECKED_AGAINST_ONNXRUNTIME:
            outputs = run_onnxruntime(node, inputs)
        if node.op_type == "LayerNormalization":
            outputs = outputs[:1]
        for found, expected in zip(run_oplane(node, inputs), outputs, strict=True):
            if re.search(ROUNDED, node.op_type):
                np.testing.assert_allclose(found, expected, case.rtol, case.atol, strict=True)
            else:
                assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
                assert np.array_equal(found, expected, equal_nan=True)
