"""oplane's Python package, which plans on every call."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import oplane
from case import Case
from workload import POOLS

from contenders import Entry
from reference import FILL


def version() -> str:
    return f"{oplane.__version__} ({oplane.tier()})"


def entries(case: Case, threads: int) -> Iterator[Entry]:
    oplane.set_num_threads(threads)
    work, xs, grads = case.work, case.xs, case.grads
    x, grad = xs[0], next(iter(grads), None)
    special: dict[str, tuple[Any, ...]] = {
        "transpose": (x, work.perm),
        "transpose_backward": (grad, work.perm),
        "concat": (xs, work.axis),
        "concat_backward": (grad, work.shapes, work.axis),
        "split": (x, work.sizes, work.axis),
        "split_backward": (grads, work.axis),
        "pad": (x, work.pads, work.mode, FILL),
        "pad_backward": (grad, x.shape, work.pads, work.mode),
        "avg_pool_backward": (grad, x.shape),
        "cast_backward": (grad,),
    }
    arguments = special.get(work.op, (*grads, *xs))
    attributes = work.pool_attributes if work.forward_op in POOLS else {}
    out = tuple(case.outs) if len(case.outs) > 1 else case.outs[0]
    yield Entry(partial(getattr(oplane, work.op), *arguments, **attributes, out=out))
