"""Functions that are a few calls of others, on arrays and on traced values alike."""

import operator
from collections.abc import Sequence
from typing import Any, Literal, SupportsIndex

import numpy as np

from . import _native
from ._traced import Traced


def viewable(x: Any, name: str) -> Any:
    """Something with NumPy's views, over the same elements."""
    return x if isinstance(x, Traced) else _native._as_array(x, name)


def broadcast_to(x: Any, shape: Sequence[int]) -> Any:
    if isinstance(x, Traced):
        return _native._view(x, "broadcast", shape)
    return np.broadcast_to(x, shape)


def _resolved(axis: SupportsIndex, rank: int) -> int:
    if not -rank <= operator.index(axis) < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return operator.index(axis) % rank


def _resized(shape: Sequence[int], axis: int, length: int) -> tuple[int, ...]:
    return (*shape[:axis], length, *shape[axis + 1 :])


def stack(
    xs: Sequence[Any],
    axis: SupportsIndex = 0,
    *,
    out: Any = None,
    dtype: Any = None,
    order: Literal["C", "F", "K"] = "C",
) -> Any:
    """Joins arrays of one shape along a new axis, which is number ``axis`` of the result."""
    arrays = [viewable(x, "xs") for x in xs]
    if arrays:
        new_axis = (slice(None),) * _resolved(axis, arrays[0].ndim + 1) + (None,)
        for x in arrays:
            if x.shape != arrays[0].shape:
                raise ValueError(f"xs: found shape {x.shape}, expected {arrays[0].shape}")
        arrays = [x[new_axis] for x in arrays]
    return _native.concat(arrays, axis, out=out, dtype=dtype, order=order)


def _surround(x: Any, fill: Any, pads: Sequence[tuple[int, int]], dtype: Any) -> Any:
    crops = zip(pads, x.shape, strict=True)
    x = x[tuple(slice(max(-a, 0), max(length + min(b, 0), 0)) for (a, b), length in crops)]
    x, fill = _native.cast(x, dtype), _native.cast(fill, dtype)
    for axis in reversed(range(x.ndim)):
        before, after = (max(amount, 0) for amount in pads[axis])
        ends = (fill[:before], fill[len(fill) - after :]) if axis == x.ndim - 1 else (fill, fill)
        if before or after:
            first = broadcast_to(ends[0], _resized(x.shape, axis, before))
            last = broadcast_to(ends[1], _resized(x.shape, axis, after))
            x = _native.concat([first, x, last], axis)
    return x


_fused_surround = _native.fuse(_surround)


def pad_channels(x: Any, fill: Any, pads: Sequence[tuple[int, int]], dtype: Any, out: Any) -> Any:
    """Constant padding, with a value for each index of the result's last axis."""
    x, fill = viewable(x, "x"), viewable(fill, "value")
    expected = tuple(length + sum(pads[-1]) for length in x.shape[-1:])
    if fill.shape != expected:
        raise ValueError(f"value: found shape {fill.shape}, expected one number or {expected}")
    if fill.dtype != dtype and not isinstance(fill, Traced):
        # As a list, each must be exact in an integer result.
        fill = _native.where(True, fill.tolist(), np.zeros((), dtype))
    return _fused_surround(x, fill, pads, dtype, out=out)


def with_zeros(grads: Sequence[Any], axis: int, sizes: Any, out: Any) -> list[Any]:
    """The gradients of a split's parts, with zeros for each that is ``None``."""
    parts = [None if grad is None else viewable(grad, "grads") for grad in grads]
    given = [part for part in parts if part is not None]
    if not given and out is None:
        raise ValueError("grads: found only None, expected an array or an out")
    like = given[0] if given else viewable(out, "out")
    axis = _resolved(axis, like.ndim)
    if sizes is None:
        if out is None or len(parts) != len(given) + 1:
            raise ValueError("grads: the length of a part that is None is unknown, so give sizes")
        rest = viewable(out, "out").shape[axis] - sum(part.shape[axis] for part in given)
        sizes = [max(rest, 0) if part is None else part.shape[axis] for part in parts]
    if np.ndim(sizes) != 1 or len(sizes) != len(parts):
        raise ValueError(f"sizes: found {sizes}, expected the lengths of {len(parts)} parts")
    for part, size in zip(parts, sizes, strict=True):
        if part is not None and part.shape[axis : axis + 1] != (size,):
            raise ValueError(f"grads: found shape {part.shape}, expected length {size}")
    zero = np.zeros((), like.dtype)
    return [
        np.broadcast_to(zero, _resized(like.shape, axis, size)) if part is None else part
        for part, size in zip(parts, sizes, strict=True)
    ]
