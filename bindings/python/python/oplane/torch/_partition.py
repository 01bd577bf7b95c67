"""Cutting a graph of PyTorch's operators into groups for oplane, and the rest."""

import collections
import dataclasses
import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from ._group import Group, refusal
from ._operators import ARITHMETIC, OTHERS, VIEWS

aten = torch.ops.aten

# Each gives a new tensor, which nothing else refers to.
_PRODUCTS = (aten.convolution.default, aten.mm.default, aten.addmm.default, aten.bmm.default)
_RESHAPES = (aten.view.default, aten._unsafe_view.default)
# Calling an operator by its schema takes several times as long as calling these.
_DIRECT = {
    **dict.fromkeys(_RESHAPES, torch.Tensor.view),
    aten.t.default: torch.t,
    aten.transpose.int: torch.transpose,
    aten.permute.default: torch.permute,
    aten.mm.default: torch.mm,
    aten.addmm.default: torch.addmm,
    aten.bmm.default: torch.bmm,
}
_LEFT_BY_DESIGN = ("convolution", "mm", "attention")


@dataclasses.dataclass
class Report:
    """What a model's graphs came to. Views and arithmetic on sizes cost nothing, and are left out."""

    graphs: int = 0
    """How many fused graphs there are."""
    moved: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    """How many calls of each operator they hold."""
    stayed: collections.Counter[tuple[str, str]] = dataclasses.field(
        default_factory=collections.Counter
    )
    """How many calls of each operator PyTorch keeps, by the operator and the reason."""

    def __str__(self) -> str:
        lines = [f"{self.moved.total()} calls moved into {self.graphs} fused graphs"]
        lines += [f"{count:6} {name}" for name, count in self.moved.most_common()]
        lines += [f"{self.stayed.total()} calls stay with PyTorch"]
        lines += [f"{count:6} {name}: {why}" for (name, why), count in self.stayed.most_common()]
        return "\n".join(lines)


def _is_view(node: Node) -> bool:
    """Picking one of an operator's results is not one, since that is a tensor of its own."""
    if node.target is operator.getitem:
        return _is_view(node.all_input_nodes[0])
    return node.op == "call_function" and node.target in VIEWS


def _readers(users: Iterable[Node]) -> list[Node]:
    """The nodes that read a tensor's memory: these users of it, or theirs where they are views."""
    return [x for user in users for x in (_readers(user.users) if _is_view(user) else [user])]


def _why_it_stays(node: Node) -> str | None:
    if node.target in ARITHMETIC or node.target in OTHERS:
        return refusal(node)
    if any(word in str(node.target).split(".")[1] for word in _LEFT_BY_DESIGN):
        return "convolutions, matrix products and attention are PyTorch's"
    return "oplane has no such operator"


def _keeps_rows(view: Node, bias: Any) -> bool:
    if view.target not in _RESHAPES or bias.meta["val"].ndim != 1:
        return False
    lengths = (*view.meta["val"].shape[-1:], *bias.meta["val"].shape)
    return all(type(length) is int for length in lengths) and lengths[:1] == lengths[1:]


def _detach_biases(graph: Graph, reasons: dict[Node, str | None]) -> None:
    """Lets a product's bias join the group that follows, where PyTorch would first copy it to the result."""
    for node in graph.find_nodes(op="call_function", target=aten.addmm.default):
        # In a half float the sum would be rounded twice.
        is_plain = not node.kwargs and node.meta["val"].dtype in (torch.float32, torch.float64)
        if is_plain and all(reasons.get(reader, "") is None for reader in _readers(node.users)):
            bias, *factors = node.args
            node.target, node.args = aten.mm.default, tuple(factors)
            # After the view, the sum has its input's shape, and can be written over it.
            (last, *others) = node.users
            product = last if not others and _keeps_rows(last, bias) else node
            users = list(product.users)
            with graph.inserting_after(product):
                total = graph.call_function(aten.add.Tensor, (product, bias))
            total.meta["val"], reasons[total] = product.meta["val"], None
            for user in users:
                user.replace_input_with(product, total)


def _shorten_calls(graph: Graph) -> None:
    """A transformer has hundreds of views, which together take as long as its norms."""
    # Autograd treats a view that a graph returns otherwise than a new tensor.
    inner = [x for x in graph.nodes if all(reader.op != "output" for reader in _readers(x.users))]
    for node in inner:
        if node.target in _RESHAPES and (source := node.args[0]).target in _RESHAPES:
            node.update_arg(0, source.args[0])
            if not source.users:
                graph.erase_node(source)
    for node in inner:
        node.target = _DIRECT.get(node.target, node.target)


class _Partitioner:
    """Operators join the open group until something outside it needs one of their results."""

    def __init__(self, report: Report) -> None:
        self.graph, self.report = Graph(), report
        self.copies: dict[Node, Node] = {}
        self.members: dict[Node, None] = {}
        self.results: set[Node] = set()

    def is_spare(self, node: Node, members: dict[Node, None]) -> bool:
        """Whether it is all that is left of a new tensor, and the members are its last readers."""
        source = node
        while _is_view(source) and len(source.all_input_nodes[0].users) == 1:
            source = source.all_input_nodes[0]
        readers = _readers(user for user in node.users if user not in members)
        is_new = source.target in _PRODUCTS or source in self.results
        return is_new and all(x.target in _PRODUCTS and x in self.copies for x in readers)

    def keep(self, node: Node) -> None:
        self.copies[node] = self.graph.node_copy(node, self.copies.__getitem__)

    def close(self) -> None:
        members, self.members = self.members, {}
        # PyTorch makes the views that leave the group, so that they stay views.
        leaving: set[Node] = set()
        for node in reversed(members):
            if any(
                user not in members or (user in leaving and _is_view(user)) for user in node.users
            ):
                leaving.add(node)
        outputs = [node for node in members if node in leaving and not _is_view(node)]
        if not outputs:
            return
        inputs = list(
            {
                source: None
                for node in members
                for source in node.all_input_nodes
                if source not in members
            }
        )
        # Autograd treats a view that a graph returns otherwise than a new tensor.
        inner = [
            number
            for number, node in enumerate(outputs)
            if all(reader.op != "output" for reader in _readers(node.users))
        ]
        spare = [
            (place, output)
            for place, node in enumerate(inputs)
            if self.is_spare(node, members)
            for output in inner
        ]
        call = self.graph.call_function(
            Group(list(members), inputs, outputs, spare),
            tuple(self.copies[node] for node in inputs),
        )
        for number, node in enumerate(outputs):
            self.copies[node] = self.graph.call_function(operator.getitem, (call, number))
        for node in members:
            if node in leaving and _is_view(node):
                self.keep(node)
        self.results.update(outputs)
        self.report.graphs += 1


def partition(module: GraphModule, report: Report) -> GraphModule:
    """The same graph with each run of oplane's operators as one call. It adds to the report."""
    module.graph.eliminate_dead_code()
    operators = [
        node for node in module.graph.nodes if isinstance(node.target, torch._ops.OpOverload)
    ]
    computes = (node for node in operators if not _is_view(node) and "sym_" not in str(node.target))
    reasons = {node: _why_it_stays(node) for node in computes}
    _detach_biases(module.graph, reasons)
    partitioner = _Partitioner(report)
    for node in module.graph.nodes:
        follows = any(source in partitioner.members for source in node.all_input_nodes)
        is_free = node.op == "call_function" and node.target in VIEWS
        if reasons.get(node, "") is None or (follows and is_free):
            partitioner.members[node] = None
        else:
            if follows or (node.op != "placeholder" and node.is_impure()):
                partitioner.close()
            partitioner.keep(node)
        if (reason := reasons.get(node)) is not None:
            report.stayed[str(node.target), reason] += 1
        elif node in reasons:
            report.moved[str(node.target)] += 1
    _shorten_calls(partitioner.graph)
    return GraphModule(module, partitioner.graph)
