"""What a fused function sees in place of its arrays."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _native


def _method(function: Callable[..., Any]) -> Callable[..., Traced]:
    def method(*args: Any, **kwargs: Any) -> Traced:
        result: Traced = function(*args, **kwargs)
        return result

    return method


def _reflected(function: Callable[..., Any]) -> Callable[[Traced, Any], Traced]:
    return _method(lambda second, first: function(first, second))


def _integers(arguments: tuple[Any, ...]) -> list[int]:
    """Takes them one by one or as one sequence, as NumPy's methods do."""
    is_sequence = len(arguments) == 1 and isinstance(arguments[0], Sequence | np.ndarray)
    return [operator.index(item) for item in (arguments[0] if is_sequence else arguments)]


class Traced:
    """An array whose dtype and shape are known, and whose elements are not."""

    __slots__ = ("_stand_in",)
    # With this, `array * traced` comes here.
    __array_priority__ = 1000.0

    def __init__(self, stand_in: NDArray[Any]) -> None:
        self._stand_in = stand_in

    def __repr__(self) -> str:
        return f"Traced({self.dtype}, {self.shape})"

    @property
    def shape(self) -> tuple[int, ...]:
        return self._stand_in.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._stand_in.dtype

    @property
    def ndim(self) -> int:
        return self._stand_in.ndim

    @property
    def size(self) -> int:
        return self._stand_in.size

    @property
    def T(self) -> Traced:
        return self.transpose()

    def __len__(self) -> int:
        return len(self._stand_in)

    def __iter__(self) -> Iterator[Traced]:
        return (self[index] for index in range(len(self)))

    def reshape(self, *shape: Any) -> Traced:
        lengths = _integers(shape)
        if lengths.count(-1) == 1 and (known := -math.prod(lengths)) > 0:
            lengths[lengths.index(-1)] = self.size // known
        return _native._view(self, "reshape", lengths)

    def transpose(self, *axes: Any) -> Traced:
        return _native._view(self, "permute", _integers(axes) or range(self.ndim)[::-1])

    def __getitem__(self, key: Any) -> Traced:
        items = key if isinstance(key, tuple) else (key,)
        for item in items:
            is_index = isinstance(item, int | np.integer) and not isinstance(item, bool)
            if not (is_index or item is None or item is ... or isinstance(item, slice)):
                raise TypeError(
                    f"a traced value takes only basic slicing, not {type(item).__name__}: "
                    "use oplane.gather or oplane.where"
                )
        # NumPy checks the key, and knows the result's shape.
        shape = np.shape(self._stand_in[items])
        named = sum(item is not None and item is not ... for item in items)
        view, axis = self, 0
        for item in items:
            if item is ...:
                axis += self.ndim - named
            elif item is not None:
                picked: int | range = range(self.shape[axis])[item]
                kept = picked if isinstance(picked, range) else range(picked, picked + 1)
                step = kept.step if len(kept) > 1 else 1
                view = _native._view(view, "slice", (axis, kept.start, len(kept), step))
                axis += 1
        return view.reshape(shape)

    def astype(self, dtype: DTypeLike) -> Traced:
        return _method(_native.cast)(self, dtype)

    sum = _method(_native.sum)
    mean = _method(_native.mean)
    max = _method(_native.max)
    min = _method(_native.min)
    clip = _method(_native.clip)

    __add__, __radd__ = _method(_native.add), _reflected(_native.add)
    __sub__, __rsub__ = _method(_native.sub), _reflected(_native.sub)
    __mul__, __rmul__ = _method(_native.mul), _reflected(_native.mul)
    __truediv__, __rtruediv__ = _method(_native.div), _reflected(_native.div)
    __pow__, __rpow__ = _method(_native.pow), _reflected(_native.pow)
    __and__, __rand__ = _method(_native.logical_and), _reflected(_native.logical_and)
    __or__, __ror__ = _method(_native.logical_or), _reflected(_native.logical_or)
    __neg__ = _method(_native.neg)
    __abs__ = _method(_native.abs)
    __invert__ = _method(_native.logical_not)
    __lt__ = _method(_native.less)
    __le__ = _method(_native.less_equal)
    __gt__ = _method(_native.greater)
    __ge__ = _method(_native.greater_equal)
    __eq__ = _method(_native.equal)  # type: ignore[assignment]

    def __ne__(self, other: object) -> Traced:  # type: ignore[override]
        return ~_method(_native.equal)(self, other)

    def __pos__(self) -> Traced:
        return self

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "cannot branch on a traced value, whose elements are not known while oplane.fuse "
            "traces the function: use oplane.where"
        )

    def __float__(self) -> NoReturn:
        raise TypeError(
            "a traced value is no Python number, since its elements are not known while "
            "oplane.fuse traces the function"
        )

    __int__ = __index__ = __float__

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(
            "cannot hand a traced value to NumPy or another library, since its elements are not "
            "known while oplane.fuse traces the function: use oplane's functions"
        )

    __array_function__ = __dlpack__ = __dlpack_device__ = __array__

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise TypeError("cannot write into a traced value: use oplane.where or oplane.concat")
