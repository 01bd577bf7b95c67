"""Seeded random workloads, to find losses on shapes that nothing was tuned on."""

import math
from collections.abc import Iterator
from random import Random
from typing import Any

from workload import Workload

OPS = ("transpose", "concat", "pad", "mul", "avg_pool", "max_pool")
GRADIENTS = ("avg_pool_backward", "max_pool_backward")


def random_workloads(count: int, seed: int, dtypes: list[str]) -> Iterator[Workload]:
    random = Random(seed)
    for number, op in zip(range(count), (OPS + GRADIENTS) * count, strict=False):
        dtype = random.choice([name for name in dtypes if op in OPS or "f" in name] or ["f32"])
        fields = pooling(random) if "pool" in op else moving(random, op)
        name = "x".join(map(str, fields["shapes"][0]))
        yield Workload(f"{number}-{dtype}-{name}", op, dtype, **fields)


def shape(random: Random, rank: int) -> list[int]:
    """From 60 thousand to 2 million elements, shared unevenly between the axes."""
    size = random.uniform(math.log(6e4), math.log(2e6))
    shares = [random.uniform(0.2, 1) for _ in range(rank)]
    return [max(2, round(math.exp(size * share / sum(shares)))) for share in shares]


def moving(random: Random, op: str) -> dict[str, Any]:
    lens = shape(random, random.randint(2, 5))
    axes = range(len(lens))
    if op == "transpose":
        perm = list(axes)
        while perm == list(axes):
            random.shuffle(perm)
        return {"shapes": [lens], "perm": perm}
    if op == "concat":
        axis, count = random.choice(axes), random.randint(2, 5)
        parts = [random.randint(1, max(1, 2 * lens[axis] // count)) for _ in range(count)]
        return {"shapes": [[*lens[:axis], n, *lens[axis + 1 :]] for n in parts], "axis": axis}
    if op == "pad":
        padded = random.sample(axes, random.randint(1, 2))
        amounts = [random.randint(1, min(3, lens[axis] - 1)) * (axis in padded) for axis in axes]
        mode = random.choice(["constant", "constant", "edge", "reflect", "wrap"])
        return {"shapes": [lens], "pads": [[n, n] for n in amounts], "mode": mode}
    return {"shapes": [lens, [random.choice([1, n]) for n in lens]]}


def pooling(random: Random) -> dict[str, Any]:
    rank, channels_last = random.choice([1, 2, 2, 3]), random.random() < 0.4
    channels, *pooled = shape(random, rank + 1)
    kernel = min(random.choice([2, 3, 3, 4, 5, 7]), *pooled)
    stride, pad = random.choice([1, 2, kernel]), random.choice([0, kernel // 2])
    return {
        "shapes": [[1, *pooled, channels] if channels_last else [1, channels, *pooled]],
        "kernel": [kernel] * rank,
        "strides": [stride] * rank,
        "pads": [[pad, pad]] * rank,
        "channels_last": channels_last,
    }
