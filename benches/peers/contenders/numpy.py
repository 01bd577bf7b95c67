"""NumPy, which has no pooling and no gradients beyond those that only move data."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from case import Case

from contenders import Entry
from reference import ARITHMETIC, FILL


def version() -> str:
    return np.__version__


def entries(case: Case, threads: int) -> Iterator[Entry]:
    work, sources, out = case.work, case.grads or case.xs, case.outs[0]
    x = sources[0]
    match work.op:
        case "transpose":
            yield Entry(partial(np.copyto, out, x.transpose(work.perm)))
        case "transpose_backward":
            yield Entry(partial(np.copyto, out, x.transpose(np.argsort(work.perm))))
        case "cast" | "cast_backward":
            yield Entry(partial(np.copyto, out, x, casting="unsafe"))
        case "concat" | "split_backward":
            yield Entry(partial(np.concatenate, sources, work.axis, out=out))
        case "split" | "concat_backward":
            ends = np.cumsum([part.shape[work.axis] for part in case.outs])
            parts = np.split(x, ends[:-1], work.axis)
            yield Entry(lambda: list(map(np.copyto, case.outs, parts)))
        case "pad":
            options: dict[str, Any] = {"constant_values": FILL} if work.mode == "constant" else {}
            options["mode"] = work.mode
            pad = partial(np.pad, x, work.pads, **options)
            yield Entry(pad, lambda: [pad()])
        case "add" | "sub" | "mul" | "div":
            yield Entry(partial(ARITHMETIC[work.op], *sources, out=out))
