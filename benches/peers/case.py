"""A workload's inputs, output buffers and expected answer."""

from collections.abc import Sequence

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike
from workload import BINARY, POOLS, Workload

import reference
from reference import Array

DTYPES: dict[str, DTypeLike] = {
    "bf16": ml_dtypes.bfloat16,
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
ROUNDING = {"float16": 2**-11, "bfloat16": 2**-8, "float32": 2**-24, "float64": 2**-53}
CACHE_LINE = 64


class Case:
    def __init__(self, work: Workload, offset: int = 0) -> None:
        self.work, self.offset = work, offset
        self.rng = np.random.default_rng(7)
        self.xs = [self.buffer(shape, DTYPES[work.dtype]) for shape in work.shapes]
        self.randomise(self.xs)
        out_dtype = DTYPES[work.out_dtype or work.dtype]
        ys = [self.buffer(y.shape, out_dtype) for y in reference.forward(work, self.xs)]
        self.grads = ys if work.is_backward else []
        self.outs = [self.buffer(x.shape, x.dtype) for x in self.xs] if work.is_backward else ys
        self.refill()

    def buffer(self, shape: Sequence[int], dtype: DTypeLike) -> Array:
        """An array that starts `offset` bytes past a cache line. XNNPACK reads past its end."""
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        raw = np.full(size + 2 * CACHE_LINE + self.offset, 1, np.uint8)
        start = -raw.ctypes.data % CACHE_LINE + self.offset
        return raw[start : start + size].view(dtype).reshape(shape)

    def randomise(self, arrays: Sequence[Array]) -> None:
        """No value is zero, so any can be a divisor."""
        for x in arrays:
            signs = 1 if x.dtype.kind == "u" else self.rng.choice([-1, 1], x.shape)
            if x.dtype.name in ROUNDING:
                x[...] = signs * (self.rng.random(x.shape) + 0.5)
            else:
                x[...] = signs * self.rng.integers(1, 120, x.shape)

    def refill(self) -> None:
        """Puts new values in the same buffers, and works out the answer that they should give."""
        work, dtype = self.work, self.outs[0].dtype
        self.randomise(self.xs + self.grads)
        self.expected = self.answer(self.grads, self.xs)
        sums = work.forward_op in ((*BINARY, *POOLS, "pad") if work.is_backward else ("avg_pool",))
        self.magnitudes: list[Array] | None = None
        if sums and dtype.name in ROUNDING:
            xs = self.xs if work.forward_op == "max_pool" else [abs(x) for x in self.xs]
            self.magnitudes = [abs(y) for y in self.answer([abs(g) for g in self.grads], xs)]
        elif sums:
            self.expected = [np.copysign(np.floor(abs(y) + 0.5), y) for y in self.expected]
        elif dtype.name in ROUNDING:
            self.expected = [y.astype(dtype) for y in self.expected]
        else:
            self.expected = [y.astype(np.int64).astype(dtype) for y in self.expected]

    def answer(self, grads: Sequence[Array], xs: Sequence[Array]) -> list[Array]:
        work = self.work
        return reference.backward(work, grads, xs) if grads else reference.forward(work, xs)

    def poison(self) -> None:
        for out in self.outs:
            out.reshape(-1).view(np.uint8)[...] = 0x55

    def bytes_moved(self) -> int:
        reads_inputs = not self.grads or self.work.forward_op in ("mul", "div", "max_pool")
        return sum(x.nbytes for x in self.grads + self.outs + (self.xs if reads_inputs else []))

    def is_right(self, results: Sequence[Array], strict: bool) -> bool:
        """Peers are not held strictly: they sum less carefully and round ties their own way."""
        dtype = self.outs[0].dtype.name
        for index, (found, expected) in enumerate(zip(results, self.expected, strict=True)):
            allowed: Array | float = float(self.work.op == "avg_pool" and not strict)
            if self.magnitudes:
                relative = (1e-13 if dtype == "float64" else 1e-5) + ROUNDING[dtype]
                subnormal = 2**-25 if dtype == "float16" else 0
                allowed = relative * (1 if strict else 20) * self.magnitudes[index] + subnormal
            if found.shape != expected.shape:
                return False
            if not np.all(abs(found.astype(np.float64) - expected.astype(np.float64)) <= allowed):
                return False
        return True
