"""Builds a dense block, a squeeze-and-excite gate and a transition in ONNX; runs them both ways."""

import argparse
import tempfile
from pathlib import Path

import aidge_core as aidge
import aidge_onnx
import numpy as np
import onnx
from compare import compare
from onnx import helper, numpy_helper

CHANNELS, GROWTH, LAYERS, SIDE = 32, 16, 3, 56
INPUT_SHAPE = [1, CHANNELS, SIDE, SIDE]


def build_model(rng: np.random.Generator) -> onnx.ModelProto:
    nodes: list[onnx.NodeProto] = []
    weights: list[onnx.TensorProto] = []

    def add(kind: str, name: str, *inputs: str, **attributes: int | list[int]) -> str:
        node = helper.make_node(kind, inputs, [name], name)
        node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        nodes.append(node)
        return name

    def conv(name: str, x: str, inputs: int, outputs: int, side: int = 1) -> str:
        values = rng.normal(0, (inputs * side**2) ** -0.5, (outputs, inputs, side, side))
        weights.append(numpy_helper.from_array(values.astype(np.float32), f"{name}_w"))
        return add("Conv", name, x, f"{name}_w", kernel_shape=[side] * 2, pads=[side // 2] * 4)

    x, channels = "image", CHANNELS
    for layer in range(LAYERS):
        grown = conv(f"conv{layer}", add("Relu", f"relu{layer}", x), channels, GROWTH, side=3)
        x, channels = add("Concat", f"concat{layer}", x, grown, axis=1), channels + GROWTH
    gate = conv("reduce", add("GlobalAveragePool", "squeeze", x), channels, GROWTH)
    gate = conv("expand", add("Relu", "gate_relu", gate), GROWTH, channels)
    x = add("Mul", "excite", x, add("Sigmoid", "gate", gate))
    x = conv("transition", x, channels, channels // 2)
    x = add("AveragePool", "pool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = add("Transpose", "to_nhwc", x, perm=[0, 2, 3, 1])

    float32, output_shape = onnx.TensorProto.FLOAT, [1, SIDE // 2, SIDE // 2, channels // 2]
    image = helper.make_tensor_value_info("image", float32, INPUT_SHAPE)
    result = helper.make_tensor_value_info(x, float32, output_shape)
    graph = helper.make_graph(nodes, "dense_block", [image], [result], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="each time is the best of this many")
    repeats = max(1, parser.parse_args().repeats)
    aidge.Log.set_console_level(aidge.Level.Error)
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "dense_block.onnx")
        onnx.save(build_model(rng), path)
        graph = aidge_onnx.load_onnx(str(path))
    compare(graph, [rng.standard_normal(INPUT_SHAPE, np.float32)], repeats)


if __name__ == "__main__":
    main()
