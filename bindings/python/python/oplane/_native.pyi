from collections.abc import Sequence
from typing import Any, Literal, Protocol, SupportsIndex, TypeAlias, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray
from typing_extensions import TypeVar

class _DLPack(Protocol):
    def __dlpack__(self) -> Any: ...

_Array: TypeAlias = NDArray[Any]
_Tensor: TypeAlias = _Array | np.generic | _DLPack
_Operand: TypeAlias = _Tensor | float
_Ints: TypeAlias = Sequence[SupportsIndex] | NDArray[np.integer[Any]]
_Pairs: TypeAlias = Sequence[_Ints] | NDArray[np.integer[Any]]
_PoolPads: TypeAlias = _Pairs | Literal["same_upper", "same_lower"]
_PadMode: TypeAlias = Literal["constant", "edge", "reflect", "symmetric", "wrap"]
_IndexOrder: TypeAlias = Literal["row_major", "column_major"]

# `out` is returned as it was given, so a function that has none returns these defaults.
_Out = TypeVar("_Out", bound=_Array | _DLPack, default=_Array)
_Outs = TypeVar("_Outs", bound=Sequence[_Array | _DLPack], default=tuple[_Array, ...])
_Pair = TypeVar("_Pair", bound=Sequence[_Array | _DLPack | None], default=tuple[_Array, _Array])
_Some = TypeVar("_Some", bound=Sequence[_Array | _DLPack | None], default=tuple[_Array, ...])

__all__ = [
    "__version__",
    "adaptive_avg_pool",
    "adaptive_avg_pool_backward",
    "adaptive_max_pool",
    "adaptive_max_pool_backward",
    "avg_pool",
    "avg_pool_backward",
    "cast",
    "cast_backward",
    "concat",
    "concat_backward",
    "global_avg_pool",
    "global_avg_pool_backward",
    "global_max_pool",
    "global_max_pool_backward",
    "max_pool",
    "max_pool_backward",
    "pad",
    "pad_backward",
    "set_num_threads",
    "split",
    "split_backward",
    "tier",
    "transpose",
    "transpose_backward",
]

__version__: str

def cast(x: _Tensor, dtype: DTypeLike | None = None, *, out: _Out | None = None) -> _Out: ...
def cast_backward(
    grad: _Tensor,
    dtype: DTypeLike | None = None,
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...
def concat(
    xs: Sequence[_Tensor],
    axis: SupportsIndex = 0,
    *,
    out: _Out | None = None,
    dtype: DTypeLike | None = None,
) -> _Out: ...
def concat_backward(
    grad: _Tensor,
    input_shapes: Sequence[_Ints],
    axis: SupportsIndex = 0,
    *,
    out: _Outs | None = None,
    accumulate: bool = False,
) -> _Outs: ...
def pad(
    x: _Tensor,
    pads: _Pairs,
    mode: _PadMode = "constant",
    value: float | _Tensor = 0,
    *,
    out: _Out | None = None,
    dtype: DTypeLike | None = None,
) -> _Out: ...
def pad_backward(
    grad: _Tensor,
    input_shape: _Ints,
    pads: _Pairs,
    mode: _PadMode = "constant",
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...
def split(
    x: _Tensor,
    sizes: _Ints | SupportsIndex,
    axis: SupportsIndex = 0,
    *,
    out: _Outs | None = None,
    dtype: DTypeLike | None = None,
) -> _Outs: ...
def split_backward(
    grads: Sequence[_Tensor],
    axis: SupportsIndex = 0,
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...
def transpose(
    x: _Tensor,
    perm: _Ints | None = None,
    *,
    out: _Out | None = None,
    dtype: DTypeLike | None = None,
) -> _Out: ...
def transpose_backward(
    grad: _Tensor, perm: _Ints | None = None, *, out: _Out | None = None, accumulate: bool = False
) -> _Out: ...
def adaptive_avg_pool(
    x: _Tensor,
    sizes: _Ints,
    channels_last: bool = False,
    *,
    out: _Out | None = None,
    dtype: DTypeLike | None = None,
) -> _Out: ...
def adaptive_avg_pool_backward(
    grad: _Tensor,
    input_shape: _Ints,
    sizes: _Ints,
    channels_last: bool = False,
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...
@overload
def adaptive_max_pool(
    x: _Tensor,
    sizes: _Ints,
    channels_last: bool = False,
    *,
    return_indices: Literal[False] = False,
    index_order: _IndexOrder = "row_major",
    out: _Out | None = None,
    dtype: DTypeLike | None = None,
) -> _Out: ...
@overload
def adaptive_max_pool(
    x: _Tensor,
    sizes: _Ints,
    channels_last: bool = False,
    *,
    return_indices: Literal[True],
    index_order: _IndexOrder = "row_major",
    out: _Pair | None = None,
    dtype: DTypeLike | None = None,
) -> _Pair: ...
def adaptive_max_pool_backward(
    grad: _Tensor,
    x: _Tensor,
    sizes: _Ints,
    channels_last: bool = False,
    *,
    indices: _Tensor | None = None,
    index_order: _IndexOrder = "row_major",
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...
def avg_pool(
    x: _Tensor,
    kernel: _Ints,
    strides: _Ints | None = None,
    pads: _PoolPads | None = None,
    dilations: _Ints | None = None,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    channels_last: bool = False,
    *,
    out: _Out | None = None,
    dtype: DTypeLike | None = None,
) -> _Out: ...
def avg_pool_backward(
    grad: _Tensor,
    input_shape: _Ints,
    kernel: _Ints,
    strides: _Ints | None = None,
    pads: _PoolPads | None = None,
    dilations: _Ints | None = None,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    channels_last: bool = False,
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...
def global_avg_pool(
    x: _Tensor,
    channels_last: bool = False,
    *,
    out: _Out | None = None,
    dtype: DTypeLike | None = None,
) -> _Out: ...
def global_avg_pool_backward(
    grad: _Tensor,
    input_shape: _Ints,
    channels_last: bool = False,
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...
@overload
def global_max_pool(
    x: _Tensor,
    channels_last: bool = False,
    *,
    return_indices: Literal[False] = False,
    index_order: _IndexOrder = "row_major",
    out: _Out | None = None,
    dtype: DTypeLike | None = None,
) -> _Out: ...
@overload
def global_max_pool(
    x: _Tensor,
    channels_last: bool = False,
    *,
    return_indices: Literal[True],
    index_order: _IndexOrder = "row_major",
    out: _Pair | None = None,
    dtype: DTypeLike | None = None,
) -> _Pair: ...
def global_max_pool_backward(
    grad: _Tensor,
    x: _Tensor,
    channels_last: bool = False,
    *,
    indices: _Tensor | None = None,
    index_order: _IndexOrder = "row_major",
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...
@overload
def max_pool(
    x: _Tensor,
    kernel: _Ints,
    strides: _Ints | None = None,
    pads: _PoolPads | None = None,
    dilations: _Ints | None = None,
    ceil_mode: bool = False,
    channels_last: bool = False,
    *,
    return_indices: Literal[False] = False,
    index_order: _IndexOrder = "row_major",
    out: _Out | None = None,
    dtype: DTypeLike | None = None,
) -> _Out: ...
@overload
def max_pool(
    x: _Tensor,
    kernel: _Ints,
    strides: _Ints | None = None,
    pads: _PoolPads | None = None,
    dilations: _Ints | None = None,
    ceil_mode: bool = False,
    channels_last: bool = False,
    *,
    return_indices: Literal[True],
    index_order: _IndexOrder = "row_major",
    out: _Pair | None = None,
    dtype: DTypeLike | None = None,
) -> _Pair: ...
def max_pool_backward(
    grad: _Tensor,
    x: _Tensor,
    kernel: _Ints,
    strides: _Ints | None = None,
    pads: _PoolPads | None = None,
    dilations: _Ints | None = None,
    ceil_mode: bool = False,
    channels_last: bool = False,
    *,
    indices: _Tensor | None = None,
    index_order: _IndexOrder = "row_major",
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...
def set_num_threads(n: SupportsIndex) -> None: ...
def tier() -> Literal["scalar", "portable", "avx2", "avx512"]: ...

# From the table of elementwise operators, by .ci/tables.

def add(
    a: _Operand,
    b: _Operand,
    *,
    out: _Out | None = None,
    dtype: DTypeLike | None = None,
) -> _Out: ...

__all__ += ["add"]

def add_backward(
    grad: _Tensor,
    a: _Operand,
    b: _Operand,
    *,
    out: _Pair | None = None,
    accumulate: bool = False,
) -> _Pair: ...

__all__ += ["add_backward"]

def sub(
    a: _Operand,
    b: _Operand,
    *,
    out: _Out | None = None,
    dtype: DTypeLike | None = None,
) -> _Out: ...

__all__ += ["sub"]

def sub_backward(
    grad: _Tensor,
    a: _Operand,
    b: _Operand,
    *,
    out: _Pair | None = None,
    accumulate: bool = False,
) -> _Pair: ...

__all__ += ["sub_backward"]

def mul(
    a: _Operand,
    b: _Operand,
    *,
    out: _Out | None = None,
    dtype: DTypeLike | None = None,
) -> _Out: ...

__all__ += ["mul"]

def mul_backward(
    grad: _Tensor,
    a: _Operand,
    b: _Operand,
    *,
    out: _Pair | None = None,
    accumulate: bool = False,
) -> _Pair: ...

__all__ += ["mul_backward"]

def div(
    a: _Operand,
    b: _Operand,
    *,
    out: _Out | None = None,
    dtype: DTypeLike | None = None,
) -> _Out: ...

__all__ += ["div"]

def div_backward(
    grad: _Tensor,
    a: _Operand,
    b: _Operand,
    *,
    out: _Pair | None = None,
    accumulate: bool = False,
) -> _Pair: ...

__all__ += ["div_backward"]

# End of the table.
