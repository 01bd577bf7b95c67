"""Runs a graph on the stock backend and then on oplane, and prints agreement and times."""

import os
import timeit
from collections.abc import Callable

import aidge_core as aidge
import numpy as np
import oplane_aidge
from numpy.typing import NDArray

# Relative to the largest magnitude in the output.
TOLERANCE = 1e-4


def best_milliseconds(run: Callable[[], object], repeats: int) -> float:
    return 1e3 * min(timeit.repeat(run, number=1, repeat=repeats))


def compare(graph: aidge.GraphView, inputs: list[NDArray[np.float32]], repeats: int) -> None:
    """Exits with an error if the outputs disagree. The last line printed is `speedup S`."""
    graph.set_backend("cpu")
    scheduler = aidge.SequentialScheduler(graph)
    tensors = [aidge.Tensor(array) for array in inputs]
    for tensor in tensors:
        tensor.to_dformat(aidge.dformat.nchw)
    nodes = [node for node in graph.get_ordered_nodes() if node.type() != "Producer"]

    def measure() -> tuple[list[NDArray[np.float32]], list[float]]:
        outputs = [np.array(output) for output in scheduler.forward(data=tensors)]
        runs = [node.get_operator().forward for node in nodes]
        runs.append(lambda: scheduler.forward(forward_dims=False))
        return outputs, [best_milliseconds(run, repeats) for run in runs]

    expected, stock_times = measure()
    # A node that wrote nothing must not pass on what the stock run left behind.
    for node in nodes:
        for output in node.get_operator().get_outputs():
            output.zeros()
    moved = oplane_aidge.accelerate(graph)
    found, own_times = measure()

    def backend(node: aidge.Node) -> str:
        op = node.get_operator()
        parts = op.get_micro_graph().get_nodes() if isinstance(op, aidge.MetaOperatorOp) else [node]
        return "+".join(sorted({"oplane" if part in moved else "cpu" for part in parts}))

    labels = [f"{node.name():<14}{node.type():<22}{backend(node):<12}" for node in nodes]
    print(f"OMP_NUM_THREADS={os.environ.get('OMP_NUM_THREADS', 'unset')}; oplane uses one thread")
    print(f"{'node':<14}{'type':<22}{'backend':<12}{'stock ms':>10}{'oplane ms':>11}{'ratio':>8}")
    for label, stock, own in zip([*labels, "whole graph"], stock_times, own_times, strict=True):
        print(f"{label:<48}{stock:>10.3f}{own:>11.3f}{stock / own:>8.1f}")

    pairs = zip(found, expected, strict=True)
    error = np.max([np.abs(a - b).max() / np.abs(b).max() for a, b in pairs])
    if not error <= TOLERANCE:
        raise SystemExit(f"the outputs disagree: relative difference {error:.1e}")
    print(f"the outputs agree: relative difference {error:.1e}")
    print(f"speedup {stock_times[-1] / own_times[-1]:.1f}")
