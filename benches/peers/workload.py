"""One line of a workload file."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

BINARY = ("add", "sub", "mul", "div")
POOLS = ("avg_pool", "max_pool")


@dataclass(frozen=True)
class Workload:
    """An operator, its attributes and its shapes. A backward case describes its forward pass."""

    name: str
    op: str
    dtype: str
    shapes: list[list[int]]
    out_dtype: str | None = None
    perm: list[int] = field(default_factory=list)
    axis: int = 0
    sizes: list[int] = field(default_factory=list)
    mode: str = "constant"
    kernel: list[int] = field(default_factory=list)
    strides: list[int] = field(default_factory=list)
    pads: list[list[int]] = field(default_factory=list)
    ceil_mode: bool = False
    count_include_pad: bool = False
    channels_last: bool = False

    @property
    def id(self) -> str:
        return f"{self.op}/{self.name}"

    @property
    def forward_op(self) -> str:
        return self.op.removesuffix("_backward")

    @property
    def is_backward(self) -> bool:
        return self.op != self.forward_op

    @property
    def is_global_pool(self) -> bool:
        return self.shapes[0][2:] == self.kernel and not self.channels_last

    @property
    def onnx_pads(self) -> list[int]:
        """Every axis's amount before, then every axis's amount after."""
        return [pair[side] for side in (0, 1) for pair in self.pads]

    @property
    def pool_attributes(self) -> dict[str, Any]:
        names = ["kernel", "strides", "pads", "ceil_mode", "channels_last"]
        names += ["count_include_pad"] if self.forward_op == "avg_pool" else []
        return {name: getattr(self, name) for name in names}


def read_workloads(path: Path) -> list[Workload]:
    return [Workload(**json.loads(line)) for line in path.read_text().splitlines() if line.strip()]
