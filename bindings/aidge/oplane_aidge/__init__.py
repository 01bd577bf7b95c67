"""oplane as a backend for Eclipse Aidge. Importing this package registers it as "oplane"."""

from collections.abc import Iterator

import aidge_core

from . import _native

__all__ = ["accelerate", "refusal"]


def accelerate(graph: aidge_core.GraphView) -> list[aidge_core.Node]:
    """Moves every node that it can to the "oplane" backend, and returns those nodes.

    For a meta-operator, the nodes inside it are moved and returned. Other nodes keep their
    backend, or get "cpu" if they have none. Set the graph's dtypes first, and its dimensions
    if they are known.

    A later `graph.compile("cpu", ...)` or `graph.set_backend("cpu")` moves every node back. Name
    "oplane" in those calls instead.
    """
    if not isinstance(graph, aidge_core.GraphView):
        raise TypeError(f"expected an aidge_core.GraphView, found {type(graph).__name__}")
    moved = []
    for node in _running_nodes(graph):
        op = node.get_operator()
        if refusal(node) is None:
            op.set_backend("oplane")
            moved.append(node)
        elif op.backend() == "oplane" or _has_no_backend(op):
            op.set_backend("cpu")
    return moved


def refusal(node: aidge_core.Node) -> str | None:
    """Says why `accelerate` does not move this node, or returns None if it does."""
    op = node.get_operator()
    if op.backend() not in ("", "cpu", "oplane"):
        return f'the node is on the backend "{op.backend()}"'
    if _runs_inner_nodes(op):
        return "a meta-operator does not move itself; the nodes of its micro-graph may"
    return _native.refusal(op)


def _has_no_backend(op: aidge_core.Operator) -> bool:
    # Generic operators such as Reshape name no backend even when their tensors are on one.
    outputs = op.get_outputs() if isinstance(op, aidge_core.OperatorTensor) else []
    return not op.backend() and any(not output.backend for output in outputs)


def _runs_inner_nodes(op: aidge_core.Operator) -> bool:
    """A meta-operator with a kernel of its own never does."""
    return (
        isinstance(op, aidge_core.MetaOperatorOp)
        and op.get_impl() is None
        and ["oplane", op.type()] not in aidge_core.get_keys_MetaOperatorOp()
    )


def _running_nodes(graph: aidge_core.GraphView) -> Iterator[aidge_core.Node]:
    for node in graph.get_ordered_nodes():
        op = node.get_operator()
        if _runs_inner_nodes(op):
            yield from _running_nodes(op.get_micro_graph())
        else:
            yield node


def _borrow_stock_kernels() -> None:
    """Lets a whole graph take the backend "oplane", by listing the stock kernels under it."""
    for name in dir(aidge_core):
        operator = name.removeprefix("get_keys_")
        if operator != name and operator.endswith("Op"):
            backends = getattr(aidge_core, name)()
            if "cpu" in backends and "oplane" not in backends:
                create = getattr(aidge_core, f"get_key_value_{operator}")("cpu")
                getattr(aidge_core, f"register_{operator}")("oplane", create)


_borrow_stock_kernels()
