"""PyTorch. Backward passes call its kernels directly, without the cost of autograd."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from case import Case
from torch.nn import functional
from workload import BINARY, POOLS, Workload

from contenders import Entry
from reference import FILL, Array


def version() -> str:
    return str(torch.__version__)


def entries(case: Case, threads: int) -> Iterator[Entry]:
    torch.set_num_threads(threads)
    work = case.work
    xs, grads, outs = (list(map(wrap, arrays)) for arrays in (case.xs, case.grads, case.outs))
    sources, grad = grads or xs, next(iter(grads), None)
    match work.op:
        case "transpose":
            yield Entry(partial(outs[0].copy_, xs[0].permute(work.perm)))
        case "transpose_backward":
            yield Entry(partial(outs[0].copy_, grads[0].permute(np.argsort(work.perm).tolist())))
        case "cast" | "cast_backward":
            yield Entry(partial(outs[0].copy_, sources[0]))
        case "concat" | "split_backward":
            yield Entry(partial(torch.cat, sources, work.axis, out=outs[0]))
        case "split" | "concat_backward":
            sizes = [out.shape[work.axis] for out in outs]
            yield Entry(
                partial(torch.split_with_sizes_copy, sources[0], sizes, work.axis, out=outs)
            )
        case "div" if not xs[0].is_floating_point():
            yield Entry(partial(torch.div, *xs, rounding_mode="trunc", out=outs[0]))
        case op if op in BINARY:
            yield Entry(partial(getattr(torch, op), *xs, out=outs[0]))
        case _ if work.forward_op in BINARY:
            yield binary_backward(work, grad, xs, outs)
        case _ if work.forward_op in POOLS:
            yield from pool(work, grad, xs[0])
        case _:
            yield from pad(work, grad, xs[0])


def wrap(array: Array) -> Any:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def allocating(call: Callable[[], Any], channels_at: int | None = None) -> Entry:
    """A call that returns its one output, with the channels moved from the end to `channels_at`."""

    def results() -> list[Array]:
        y = call() if channels_at is None else call().movedim(channels_at, -1)
        return [y.double().numpy()]

    return Entry(call, results)


def binary_backward(work: Workload, grad: Any, xs: list[Any], outs: list[Any]) -> Entry:
    a, b = xs

    def store(out: Any, function: Any, *operands: Any) -> None:
        """Sums `function(*operands)` into `out`, with no temporary if there is nothing to sum."""
        if out.shape == grad.shape:
            function(*operands, out=out)
        else:
            out.copy_(function(*operands).sum_to_size(out.shape))

    def call() -> None:
        if work.forward_op == "mul":
            store(outs[0], torch.mul, grad, b)
            store(outs[1], torch.mul, grad, a)
        elif work.forward_op == "div":
            store(outs[0], torch.div, grad, b)
            store(outs[1], torch.mul, grad, a / b / b)
        else:
            for out in outs:
                out.copy_(grad.sum_to_size(out.shape))
        if work.forward_op in ("sub", "div"):
            outs[1].neg_()

    return Entry(call)


def pad(work: Workload, grad: Any, x: Any) -> Iterator[Entry]:
    pads, channels_at = work.pads, None
    mode = {"edge": "replicate", "wrap": "circular"}.get(work.mode, work.mode)
    if mode != "constant":
        # These modes pad only the last axes.
        if pads[-1] == [0, 0]:
            x, pads, channels_at = x.movedim(-1, -3), pads[:-1], -3
        pads = pads[next(axis for axis, pair in enumerate(pads) if any(pair)) :]
    flat = [amount for pair in reversed(pads) for amount in pair]
    if grad is None:
        fill = FILL if mode == "constant" else None
        yield allocating(partial(functional.pad, x, flat, mode, fill), channels_at)
    elif mode == "constant":
        yield allocating(partial(functional.pad, grad, [-amount for amount in flat]))
    elif mode == "reflect":
        kernel = getattr(torch.ops.aten, f"reflection_pad{len(pads)}d_backward").default
        yield allocating(partial(kernel, grad, x, flat))


def pool(work: Workload, grad: Any, x: Any) -> Iterator[Entry]:
    rank, channels_at = len(work.kernel), 1 if work.channels_last else None
    if work.channels_last:
        x, grad = x.movedim(-1, 1), None if grad is None else grad.movedim(-1, 1)
    window = [work.kernel, work.strides, [before for before, _ in work.pads]]
    is_mean = work.forward_op == "avg_pool"
    rest = [work.ceil_mode, work.count_include_pad] if is_mean else [[1] * rank, work.ceil_mode]
    name = f"{work.forward_op}{rank}d"
    if grad is None:
        yield allocating(partial(getattr(functional, name), x, *window, *rest), channels_at)
        if work.is_global_pool:
            reduce = torch.mean if is_mean else torch.amax
            yield allocating(partial(reduce, x, list(range(2, 2 + rank)), True))
    elif is_mean and rank == 1:
        planar = [[unit, *values] for unit, values in zip((1, 1, 0), window, strict=True)]
        kernel = torch.ops.aten.avg_pool2d_backward.default
        call = partial(kernel, grad.unsqueeze(2), x.unsqueeze(2), *planar, *rest, None)
        yield allocating(lambda: call().squeeze(2), channels_at)
    elif is_mean:
        kernel = getattr(torch.ops.aten, f"{name}_backward").default
        yield allocating(partial(kernel, grad, x, *window, *rest, None), channels_at)
    else:
        _, indices = getattr(functional, name)(x, *window, *rest, return_indices=True)
        kernel = getattr(torch.ops.aten, f"{name}_with_indices_backward").default
        yield allocating(partial(kernel, grad, x, *window, *rest, indices), channels_at)
