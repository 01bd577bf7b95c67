"""Runs an ONNX file on the stock backend and on oplane, and lists the nodes that stay."""

import argparse
import collections

import aidge_core as aidge
import aidge_onnx
import numpy as np
import onnx
import oplane_aidge
from compare import TOLERANCE, best_milliseconds


def random_input(declared: onnx.ValueInfoProto) -> aidge.Tensor:
    tensor = declared.type.tensor_type
    shape = [axis.dim_value for axis in tensor.shape.dim]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return aidge.Tensor(np.random.default_rng(0).uniform(0, 2, shape).astype(dtype))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a file whose inputs have fixed shapes")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    aidge.Log.set_console_level(aidge.Level.Error)
    inputs = [random_input(declared) for declared in onnx.load(arguments.model).graph.input]
    graph = aidge_onnx.load_onnx(arguments.model)
    graph.forward_dtype([tensor.dtype for tensor in inputs])
    graph.set_backend("cpu")
    scheduler = aidge.SequentialScheduler(graph)

    def measure() -> tuple[aidge.Tensor, float]:
        output = np.array(scheduler.forward(data=inputs)[0])
        return output, best_milliseconds(lambda: scheduler.forward(False), arguments.repeats)

    expected, stock = measure()
    moved = oplane_aidge.accelerate(graph)
    found, own = measure()
    print(f"moved: {dict(collections.Counter(node.type() for node in moved))}")
    nodes = [node for node in graph.get_ordered_nodes() if node.type() != "Producer"]
    reasons = collections.Counter((node.type(), oplane_aidge.refusal(node)) for node in nodes)
    for (name, reason), count in reasons.items():
        if reason:
            print(f"{count:4} {name}: {reason}")
    error = np.abs(found - expected).max() / np.abs(expected).max()
    if not error <= TOLERANCE:
        raise SystemExit(f"the outputs disagree: relative difference {error:.1e}")
    print(f"stock {stock:.0f} ms, oplane {own:.0f} ms: relative difference {error:.1e}")
    print(f"speedup {stock / own:.2f}")


if __name__ == "__main__":
    main()
