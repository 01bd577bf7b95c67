"""Times a graph of only Concat, Mul, Pad, AvgPooling and Transpose, at DenseNet-121's sizes."""

import argparse

import aidge_core as aidge
import numpy as np
from compare import compare


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--repeats", type=int, default=20, help="each time is the best of this many"
    )
    repeats = max(1, parser.parse_args().repeats)
    aidge.Log.set_console_level(aidge.Level.Error)
    concat, gate = aidge.Concat(2, 1, name="concat"), aidge.Mul(name="gate")
    pad = aidge.Pad([1, 1, 1, 1], name="pad")
    pool = aidge.AvgPooling2D([3, 3], name="pool", stride_dims=[2, 2])
    graph = aidge.sequential([concat, gate, pad, pool, aidge.Transpose([0, 2, 3, 1], "to_nhwc")])
    graph.set_ordered_inputs([(concat, 0), (concat, 1), (gate, 1)])
    rng = np.random.default_rng(0)
    shapes = [(1, 224, 56, 56), (1, 32, 56, 56), (1, 256, 1, 1)]
    compare(graph, [rng.standard_normal(shape, np.float32) for shape in shapes], repeats)


if __name__ == "__main__":
    main()
