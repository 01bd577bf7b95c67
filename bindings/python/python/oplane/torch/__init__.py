"""The backend of ``torch.compile(model, backend="oplane")``.

Each run of operators that oplane has becomes one fused graph, and PyTorch keeps the rest.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._C import DispatchKey
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch.fx import GraphModule
from torch.utils._pytree import tree_leaves

from ._operators import OTHERS
from ._partition import Report, partition

__all__ = ["Report", "backend", "explain"]


@contextlib.contextmanager
def _resizing_kept_whole() -> Iterator[None]:
    """While it traces, PyTorch would turn each interpolation into indexing, which is far slower."""
    keys = (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd)
    packets = (target.overloadpacket for target in OTHERS if "upsample" in str(target))
    targets = [getattr(packet, name) for packet in packets for name in packet.overloads()]
    kernels = [dict(target.py_kernels) for target in targets]
    try:
        for target in targets:
            for key in keys:
                target.py_kernels.pop(key, None)
            target._dispatch_cache.clear()
        yield
    finally:
        for target, own in zip(targets, kernels, strict=True):
            target.py_kernels.update(own)
            target._dispatch_cache.clear()


def _compile(module: GraphModule, inputs: Sequence[Any], report: Report) -> Callable[..., Any]:
    def compile_pass(operators: GraphModule, _: Sequence[Any]) -> Any:
        return make_boxed_func(partition(operators, report).forward)

    with _resizing_kept_whole():
        compiled: Callable[..., Any] = aot_autograd(fw_compiler=compile_pass)(module, inputs)
    return compiled


def backend(module: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
    """What PyTorch calls with each graph that it has captured."""
    return _compile(module, inputs, Report())


def explain(model: Callable[..., Any], *args: Any, **kwargs: Any) -> Report:
    """Compiles a model and calls it once, to report which operators move and why the rest do not.

    If a result needs a gradient, the backward pass runs too, and changes no ``grad``.
    """
    report = Report()
    compiled = torch.compile(model, backend=lambda module, inputs: _compile(module, inputs, report))
    results = tree_leaves(compiled(*args, **kwargs))
    given = [*tree_leaves((args, kwargs)), *getattr(model, "parameters", list)()]
    sources, ends = (
        [x for x in tensors if isinstance(x, torch.Tensor) and x.requires_grad]
        for tensors in (given, results)
    )
    if sources and ends:
        torch.autograd.grad([end.sum() for end in ends], sources, allow_unused=True)
    return report
