"""A run of PyTorch's operators, as one fused function."""

import operator
import pathlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch._C import _to_dlpack as to_dlpack
from torch.fx import Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves, tree_map_only

import oplane

from .._native import _from_torch, _fuse_beside
from .._traced import Traced
from ._operators import ARITHMETIC, OTHERS, VIEWS, Either, Unsupported

# Its OpenMP threads are awake between operators, so a pool beside them would wait for the cores.
_LIBRARY = pathlib.Path(torch.__file__).parent / "lib" / "libtorch_cpu.so"

# How many sets of input shapes a group remembers its results' layouts for.
_MOST_LAYOUTS = 256

# The place of each operator's condition, which keeps its dtype.
_CONDITIONS = {"where": 0, "masked_fill": 1}

_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)


def _hint(size: Any) -> Any:
    """The value that a size had when it was traced. Unlike `int`, this does not fix it."""
    value = size.node.hint if isinstance(size, _SYMBOLS) else size
    if value is None:
        raise Unsupported("a size depends on data")
    return value


def _dtype(tensor: torch.Tensor) -> np.dtype[Any]:
    dtype: np.dtype[Any] = oplane.cast(np.zeros(0), tensor.dtype).dtype
    return dtype


def _is_read(node: Node, result: int) -> bool:
    return any(
        user.target is not operator.getitem or (user.args[1] == result and user.users)
        for user in node.users
    )


def _apply(node: Node, values: Callable[[Node], Any]) -> Any:
    """A node's results, as traced values."""
    args: Sequence[Any]
    args, kwargs = map_arg((node.args, node.kwargs), values)
    if node.target in VIEWS:
        return VIEWS[node.target](*args, **kwargs)
    expected = node.meta["val"]
    if node.target in ARITHMETIC:
        first = next(x for x in tree_leaves(expected) if x is not None)
        work = (
            np.dtype("f4")
            if first.dtype.is_floating_point and first.itemsize < 4
            else _dtype(first)
        )
        kept = _CONDITIONS.get(str(node.target).split(".")[1])
        args = [
            x.astype(work) if isinstance(x, Traced) and x.dtype != work and place != kept else x
            for place, x in enumerate(args)
        ]
    results = (ARITHMETIC.get(node.target) or OTHERS[node.target])(*args, **kwargs)
    if isinstance(results, Either):
        results = results.together if _is_read(node, 1) else (results.alone, results.together[1])

    def converted(result: Traced, like: torch.Tensor | None) -> Traced | None:
        if like is None:
            return None
        return result if result.dtype == _dtype(like) else result.astype(_dtype(like))

    if isinstance(expected, torch.Tensor):
        return converted(results, expected)
    return [converted(*pair) for pair in zip(results, expected, strict=True)]


def _stand_in(tensor: torch.Tensor) -> Any:
    if tensor.device.type != "cpu" or tensor.layout != torch.strided:
        raise Unsupported("a tensor is not a dense one on the CPU")
    if type(tensor).__name__ not in ("FakeTensor", "Tensor") or tensor.is_neg():
        raise Unsupported("a tensor is of a subclass, or lazily negated")
    return np.broadcast_to(np.zeros((), _dtype(tensor)), [_hint(n) for n in tensor.shape])


def refusal(node: Node) -> str | None:
    """Why oplane cannot run an operator that it has. To find out, it plans that alone."""

    def alone(*arguments: Any) -> list[Traced]:
        given = dict(zip(node.all_input_nodes, arguments, strict=True))
        results = [x for x in tree_leaves(_apply(node, given.__getitem__)) if x is not None]
        if [x.shape for x in results] != [x.shape for x in expected]:
            raise Unsupported("the result's shape is not oplane's")
        return results

    try:
        expected = [_stand_in(x) for x in tree_leaves(node.meta["val"]) if x is not None]
        arguments = [source.meta["val"] for source in node.all_input_nodes]
        arguments = tree_map_only(
            _SYMBOLS, _hint, tree_map_only(torch.Tensor, _stand_in, arguments)
        )
        oplane.fuse(alone).explain(*arguments)
    except (Unsupported, ArithmeticError, LookupError, TypeError, ValueError) as error:
        return str(error)
    return None


class Group:
    """It is called with the values of `inputs`, and returns those of `outputs`.

    A result may take the memory of an input that is `spare`, which is then still in the cache.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        spare: Sequence[tuple[int, int]],
    ) -> None:
        def trace(*arguments: Any) -> list[Traced]:
            values = dict(zip(inputs, arguments, strict=True))
            for node in nodes:
                values[node] = _apply(node, values.__getitem__)
            return [values[output] for output in outputs]

        # The generated code names its callables.
        self.__name__ = "oplane_graph"
        self._trace, self._fused, self._spare = trace, _fuse_beside(trace, _LIBRARY), spare
        self._results = [output.meta["val"] for output in outputs]
        self._layouts: dict[Any, list[Any]] = {}

    def __call__(self, *inputs: Any) -> list[torch.Tensor]:
        # On a new thread, this is what hands PyTorch's setting to OpenMP.
        torch.get_num_threads()
        arrays, key = [], []
        for x in inputs:
            if isinstance(x, torch.Tensor):
                x = _from_torch(to_dlpack(x))
                key.append((x.shape, x.strides))
            else:
                key.append(x)
            arrays.append(x)
        layouts = self._layouts.get(tuple(key)) or self._lay_out(tuple(key), inputs, arrays)
        results, out = [], []
        for shape, strides, dtype, spare in layouts:
            if spare is None:
                results.append(torch.empty_strided(shape, strides, dtype=dtype, device="cpu"))
                out.append(_from_torch(to_dlpack(results[-1])))
            else:
                results.append(inputs[spare])
                out.append(arrays[spare])
        self._fused(*arrays, out=out)
        return results

    def _lay_out(self, key: Any, inputs: Sequence[Any], arrays: list[Any]) -> list[Any]:
        """Each result's shape, strides and dtype, and any input that it is written over."""
        layouts: list[Any] = []

        def measure(*arguments: Any) -> list[Traced]:
            results = self._trace(*arguments)
            for result, like in zip(results, self._results, strict=True):
                # Later views rely on the order that PyTorch's own result would have had.
                strides, stride = [0] * like.ndim, 1
                for axis in sorted(
                    range(like.ndim), key=lambda a: (_hint(like.stride(a)), result.shape[a], -a)
                ):
                    strides[axis], stride = stride, stride * max(result.shape[axis], 1)
                layouts.append([result.shape, tuple(strides), like.dtype, None])
            return results

        oplane.fuse(measure).explain(*arrays)
        tensors = [place for place, x in enumerate(inputs) if isinstance(x, torch.Tensor)]
        alike = [
            (tensors.index(place), output)
            for place, output in self._spare
            if [inputs[place].shape, inputs[place].stride(), inputs[place].dtype]
            == layouts[output][:3]
        ]
        if alike:
            new = (
                torch.empty_strided(*layout[:2], dtype=layout[2], device="cpu")
                for layout in layouts
            )
            out, taken = [_from_torch(to_dlpack(x)) for x in new], set()
            for tensor, output in self._fused._overwrites(tuple(arrays), out, alike):
                if layouts[output][3] is None and tensor not in taken:
                    layouts[output][3] = tensors[tensor]
                    taken.add(tensor)
        if len(self._layouts) >= _MOST_LAYOUTS:
            self._layouts.clear()
        self._layouts[key] = layouts
        return layouts
