"""ONNX's own node cases, which importing their modules generates."""

import collections
import importlib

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


def arrays(values):
    return [onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]


def applies(case):
    """Every case, except casts between dtypes that oplane lacks."""
    inputs, outputs = case.data_sets[0]
    is_cast = case.model.graph.node[0].op_type == "Cast"
    return not is_cast or all(arrays(side)[0].dtype in DTYPES for side in (inputs, outputs))


def generate():
    np.random.seed(0)
    with np.errstate(all="ignore"):
        for op in TRANSLATIONS:
            importlib.import_module(f"{node_cases.__name__}.{op.lower()}")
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
    }


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node_case(case):
    [node] = case.model.graph.node
    for inputs, outputs in case.data_sets:
        inputs, outputs = arrays(inputs), arrays(outputs)
        if case.name == CHECKED_AGAINST_ONNXRUNTIME:
            outputs = run_onnxruntime(node, inputs)
        for found, expected in zip(run_oplane(node, inputs), outputs, strict=True):
            if "Average" in node.op_type:
                np.testing.assert_allclose(found, expected, case.rtol, case.atol, strict=True)
            else:
                assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
                assert np.array_equal(found, expected, equal_nan=True)
