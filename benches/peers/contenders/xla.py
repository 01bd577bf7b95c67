"""XLA, through JAX. Inputs are put on the device, and the function compiled, ahead of time."""

import functools
import math
import os
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from case import Case
from jax import lax
from workload import POOLS, Workload

from contenders import Entry
from reference import FILL


def version() -> str:
    return str(jax.__version__)


@functools.cache
def start(threads: int) -> None:
    """XLA sizes its thread pool once, before its first computation."""
    os.environ["PJRT_NPROC"] = os.environ["NPROC"] = str(threads)
    if threads == 1:
        os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)


def entries(case: Case, threads: int) -> Iterator[Entry]:
    start(threads)
    count, dtype = len(case.grads), case.outs[0].dtype

    def function(*arrays: Any) -> Any:
        def outputs(*xs: Any) -> list[Any]:
            made = case.grads[0].dtype if count else dtype
            return [y.astype(made) for y in forward(case.work, xs)]

        grads, xs = list(arrays[:count]), arrays[count:]
        return jax.vjp(outputs, *xs)[1](grads) if count else outputs(*xs)

    inputs = [jax.device_put(array) for array in case.grads + case.xs]
    compiled = jax.jit(function).lower(*inputs).compile()

    def call() -> list[Any]:
        return [y.block_until_ready() for y in compiled(*inputs)]

    yield Entry(call, lambda: [np.asarray(y) for y in call()])


def forward(work: Workload, xs: tuple[Any, ...]) -> list[Any]:
    x = xs[0]
    match work.forward_op:
        case "transpose":
            return [x.transpose(work.perm)]
        case "concat":
            return [jnp.concatenate(xs, work.axis)]
        case "split":
            return list(jnp.split(x, np.cumsum(work.sizes)[:-1], work.axis))
        case "pad":
            fill = {"constant_values": FILL} if work.mode == "constant" else {}
            return [jnp.pad(x, work.pads, work.mode, **fill)]
        case "cast":
            return [x]
        case op if op in POOLS:
            return [pool(work, x)]
        case op:
            return [getattr(lax, op)(*jnp.broadcast_arrays(*xs))]


def pool(work: Workload, x: Any) -> Any:
    def per_axis(pooled: Any, plain: Any) -> list[Any]:
        return [plain, *pooled, plain] if work.channels_last else [plain, plain, *pooled]

    pads = per_axis(map(tuple, work.pads), (0, 0))
    window = per_axis(work.kernel, 1), per_axis(work.strides, 1), pads
    is_float = jnp.issubdtype(x.dtype, jnp.floating)
    if work.forward_op == "max_pool":
        lowest = x.dtype.type(-np.inf if is_float else np.iinfo(x.dtype).min)
        return lax.reduce_window(x, lowest, lax.max, *window)
    count: Any = np.float32(math.prod(work.kernel))
    if not work.count_include_pad and np.any(work.pads):
        with jax.ensure_compile_time_eval():
            pooled = x.shape[1:-1] if work.channels_last else x.shape[2:]
            ones = jnp.ones(per_axis(pooled, 1), np.float32)
            count = np.asarray(lax.reduce_window(ones, np.float32(0), lax.add, *window))
    means = lax.reduce_window(x.astype(np.float32), np.float32(0), lax.add, *window) * (1 / count)
    return means if is_float else jnp.round(means)
