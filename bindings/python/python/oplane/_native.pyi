from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, Literal, Protocol, SupportsIndex, TypeAlias, final, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray
from typing_extensions import TypeVar

from ._traced import Traced

class _DLPack(Protocol):
    def __dlpack__(self) -> Any: ...

class _ArrayInterface(Protocol):
    @property
    def __array_interface__(self) -> Any: ...

class _TorchDType(Protocol):
    @property
    def is_floating_point(self) -> bool: ...

_Array: TypeAlias = NDArray[Any]
_Tensor: TypeAlias = _Array | np.generic | _DLPack | _ArrayInterface | Sequence[Any]
_DType: TypeAlias = DTypeLike | _TorchDType
_Operand: TypeAlias = _Tensor | float
_Ints: TypeAlias = Sequence[SupportsIndex] | NDArray[np.integer[Any]]
_Pairs: TypeAlias = Sequence[_Ints] | NDArray[np.integer[Any]]
_Axes: TypeAlias = SupportsIndex | _Ints
_PerAxis: TypeAlias = SupportsIndex | _Ints
_Widths: TypeAlias = _PerAxis | _Pairs
_Order: TypeAlias = Literal["C", "F", "K"]
_Rounding: TypeAlias = Literal["half_away_from_zero", "half_to_even", "toward_zero", "down"]
_Coordinates: TypeAlias = Literal["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
_Nearest: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
_PoolPads: TypeAlias = _Widths | Literal["same_upper", "same_lower"]
_PadMode: TypeAlias = Literal["constant", "edge", "reflect", "symmetric", "wrap"]
_IndexOrder: TypeAlias = Literal["row_major", "column_major"]

# `out` is returned as it was given, so a function that has none returns these defaults.
_Out = TypeVar("_Out", bound=_Array | _DLPack, default=_Array)
_Outs = TypeVar("_Outs", bound=Sequence[_Array | _DLPack], default=tuple[_Array, ...])
_Pair = TypeVar("_Pair", bound=Sequence[_Array | _DLPack | None], default=tuple[_Array, _Array])
# One array or a tuple, by the operands that are given.
_Gradients = TypeVar("_Gradients", default=Any)

__all__ = [
    "__version__",
    "adaptive_avg_pool",
    "adaptive_avg_pool_backward",
    "adaptive_max_pool",
    "adaptive_max_pool_backward",
    "argmax",
    "argmin",
    "avg_pool",
    "avg_pool_backward",
    "cast",
    "cast_backward",
    "clip",
    "clip_backward",
    "concat",
    "concat_backward",
    "dequantize",
    "fuse",
    "gather",
    "gather_backward",
    "gelu",
    "gelu_backward",
    "get_num_threads",
    "global_avg_pool",
    "global_avg_pool_backward",
    "global_max_pool",
    "global_max_pool_backward",
    "group_norm",
    "group_norm_backward",
    "layer_norm",
    "layer_norm_backward",
    "log_softmax",
    "log_softmax_backward",
    "max_backward",
    "max_pool",
    "max_pool_backward",
    "mean",
    "mean_backward",
    "min_backward",
    "pad",
    "pad_backward",
    "quantize",
    "resize",
    "resize_backward",
    "rms_norm",
    "rms_norm_backward",
    "set_num_threads",
    "softmax",
    "softmax_backward",
    "split",
    "split_backward",
    "sum_backward",
    "tier",
    "transpose",
    "transpose_backward",
]

__version__: str

def cast(
    x: _Tensor,
    dtype: _DType | None = None,
    *,
    out: _Out | None = None,
    order: _Order = ...,
) -> _Out: ...
def cast_backward(
    grad: _Tensor,
    dtype: _DType | None = None,
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...
def concat(
    xs: Sequence[_Tensor],
    axis: SupportsIndex = 0,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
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
    pads: _Widths,
    mode: _PadMode = "constant",
    value: _Operand = 0,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...
def pad_backward(
    grad: _Tensor,
    input_shape: _Ints,
    pads: _Widths,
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
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Outs: ...
def split_backward(
    grads: Sequence[_Tensor | None],
    axis: SupportsIndex = 0,
    *,
    sizes: _Ints | None = None,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...
def transpose(
    x: _Tensor,
    perm: _Ints | None = None,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...
def transpose_backward(
    grad: _Tensor, perm: _Ints | None = None, *, out: _Out | None = None, accumulate: bool = False
) -> _Out: ...
def adaptive_avg_pool(
    x: _Tensor,
    sizes: _PerAxis,
    channels_last: bool = False,
    *,
    rounding: _Rounding = ...,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...
def adaptive_avg_pool_backward(
    grad: _Tensor,
    input_shape: _Ints,
    sizes: _PerAxis,
    channels_last: bool = False,
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...
@overload
def adaptive_max_pool(
    x: _Tensor,
    sizes: _PerAxis,
    channels_last: bool = False,
    *,
    return_indices: Literal[False] = False,
    index_order: _IndexOrder = "row_major",
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...
@overload
def adaptive_max_pool(
    x: _Tensor,
    sizes: _PerAxis,
    channels_last: bool = False,
    *,
    return_indices: Literal[True],
    index_order: _IndexOrder = "row_major",
    out: _Pair | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Pair: ...
def adaptive_max_pool_backward(
    grad: _Tensor,
    x: _Tensor,
    sizes: _PerAxis,
    channels_last: bool = False,
    *,
    indices: _Tensor | None = None,
    index_order: _IndexOrder = "row_major",
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...
def avg_pool(
    x: _Tensor,
    kernel: _PerAxis,
    strides: _PerAxis | None = None,
    pads: _PoolPads | None = None,
    dilations: _PerAxis | None = None,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    channels_last: bool = False,
    *,
    rounding: _Rounding = ...,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...
def avg_pool_backward(
    grad: _Tensor,
    input_shape: _Ints,
    kernel: _PerAxis,
    strides: _PerAxis | None = None,
    pads: _PoolPads | None = None,
    dilations: _PerAxis | None = None,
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
    rounding: _Rounding = ...,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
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
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...
@overload
def global_max_pool(
    x: _Tensor,
    channels_last: bool = False,
    *,
    return_indices: Literal[True],
    index_order: _IndexOrder = "row_major",
    out: _Pair | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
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
    kernel: _PerAxis,
    strides: _PerAxis | None = None,
    pads: _PoolPads | None = None,
    dilations: _PerAxis | None = None,
    ceil_mode: bool = False,
    channels_last: bool = False,
    *,
    return_indices: Literal[False] = False,
    index_order: _IndexOrder = "row_major",
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...
@overload
def max_pool(
    x: _Tensor,
    kernel: _PerAxis,
    strides: _PerAxis | None = None,
    pads: _PoolPads | None = None,
    dilations: _PerAxis | None = None,
    ceil_mode: bool = False,
    channels_last: bool = False,
    *,
    return_indices: Literal[True],
    index_order: _IndexOrder = "row_major",
    out: _Pair | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Pair: ...
def max_pool_backward(
    grad: _Tensor,
    x: _Tensor,
    kernel: _PerAxis,
    strides: _PerAxis | None = None,
    pads: _PoolPads | None = None,
    dilations: _PerAxis | None = None,
    ceil_mode: bool = False,
    channels_last: bool = False,
    *,
    indices: _Tensor | None = None,
    index_order: _IndexOrder = "row_major",
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...
def gelu(
    x: _Tensor,
    approximate: Literal["none", "tanh"] = "none",
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...
def gelu_backward(
    grad: _Tensor,
    x: _Tensor,
    approximate: Literal["none", "tanh"] = "none",
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...
def clip(
    x: _Operand,
    min: _Operand | None = None,
    max: _Operand | None = None,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...
def clip_backward(
    grad: _Tensor,
    x: _Operand,
    min: _Operand | None = None,
    max: _Operand | None = None,
    *,
    out: _Gradients | None = None,
    accumulate: bool = False,
) -> _Gradients: ...
def quantize(
    x: _Operand,
    scale: _Operand,
    zero_point: _Operand | None = None,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...
def dequantize(
    q: _Operand,
    scale: _Operand,
    zero_point: _Operand | None = None,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...
def sum(
    x: _Tensor,
    axis: _Axes | None = None,
    keepdims: bool = False,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...
def sum_backward(
    grad: _Tensor,
    x: _Tensor | _Ints,
    axis: _Axes | None = None,
    keepdims: bool = False,
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...
def mean(
    x: _Tensor,
    axis: _Axes | None = None,
    keepdims: bool = False,
    *,
    rounding: _Rounding = ...,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...
def mean_backward(
    grad: _Tensor,
    x: _Tensor | _Ints,
    axis: _Axes | None = None,
    keepdims: bool = False,
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...
def max(
    x: _Tensor,
    axis: _Axes | None = None,
    keepdims: bool = False,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...
def max_backward(
    grad: _Tensor,
    x: _Tensor,
    axis: _Axes | None = None,
    keepdims: bool = False,
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...
def min(
    x: _Tensor,
    axis: _Axes | None = None,
    keepdims: bool = False,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...
def min_backward(
    grad: _Tensor,
    x: _Tensor,
    axis: _Axes | None = None,
    keepdims: bool = False,
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...
def argmax(
    x: _Tensor,
    axis: SupportsIndex | None = None,
    keepdims: bool = False,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...
def argmin(
    x: _Tensor,
    axis: SupportsIndex | None = None,
    keepdims: bool = False,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...
def softmax(
    x: _Tensor,
    axis: SupportsIndex = -1,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...
def softmax_backward(
    grad: _Tensor,
    y: _Tensor,
    axis: SupportsIndex = -1,
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...
def log_softmax(
    x: _Tensor,
    axis: SupportsIndex = -1,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...
def log_softmax_backward(
    grad: _Tensor,
    y: _Tensor,
    axis: SupportsIndex = -1,
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...
def layer_norm(
    x: _Tensor,
    weight: _Operand | None = None,
    bias: _Operand | None = None,
    axis: _Axes = -1,
    eps: float = 1e-5,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...
def layer_norm_backward(
    grad: _Tensor,
    x: _Tensor,
    weight: _Operand | None = None,
    bias: _Operand | None = None,
    axis: _Axes = -1,
    eps: float = 1e-5,
    *,
    out: _Gradients | None = None,
    accumulate: bool = False,
) -> _Gradients: ...
def rms_norm(
    x: _Tensor,
    weight: _Operand | None = None,
    axis: _Axes = -1,
    eps: float = 1e-5,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...
def rms_norm_backward(
    grad: _Tensor,
    x: _Tensor,
    weight: _Operand | None = None,
    axis: _Axes = -1,
    eps: float = 1e-5,
    *,
    out: _Gradients | None = None,
    accumulate: bool = False,
) -> _Gradients: ...
def group_norm(
    x: _Tensor,
    weight: _Tensor | None = None,
    bias: _Tensor | None = None,
    *,
    groups: SupportsIndex,
    eps: float = 1e-5,
    channels_last: bool = False,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...
def group_norm_backward(
    grad: _Tensor,
    x: _Tensor,
    weight: _Tensor | None = None,
    bias: _Tensor | None = None,
    *,
    groups: SupportsIndex,
    eps: float = 1e-5,
    channels_last: bool = False,
    out: _Gradients | None = None,
    accumulate: bool = False,
) -> _Gradients: ...
def gather(
    x: _Tensor,
    indices: _Operand,
    axis: SupportsIndex = 0,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...
def gather_backward(
    grad: _Tensor,
    x: _Tensor,
    indices: _Operand,
    axis: SupportsIndex = 0,
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...
def resize(
    x: _Tensor,
    sizes: _PerAxis | None = None,
    scales: float | Sequence[float] | None = None,
    mode: Literal["nearest", "linear", "cubic"] = "linear",
    coordinates: _Coordinates = "half_pixel",
    nearest: _Nearest = "round_prefer_floor",
    antialias: bool = False,
    exclude_outside: bool | None = None,
    cubic_coefficient: float | None = None,
    channels_last: bool = False,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...
def resize_backward(
    grad: _Tensor,
    x: _Tensor | _Ints,
    sizes: _PerAxis | None = None,
    scales: float | Sequence[float] | None = None,
    mode: Literal["nearest", "linear", "cubic"] = "linear",
    coordinates: _Coordinates = "half_pixel",
    nearest: _Nearest = "round_prefer_floor",
    antialias: bool = False,
    exclude_outside: bool | None = None,
    cubic_coefficient: float | None = None,
    channels_last: bool = False,
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...

@final
class Fused:
    def __call__(self, *args: Any, out: Any = None, **kwargs: Any) -> Any: ...
    def __get__(self, instance: object, owner: type | None = None, /) -> Fused: ...
    def explain(self, *args: Any, out: Any = None, **kwargs: Any) -> str: ...
    def _overwrites(
        self, args: tuple[Any, ...], out: Any, pairs: Sequence[tuple[int, int]]
    ) -> list[tuple[int, int]]: ...

def fuse(function: Callable[..., Any]) -> Fused: ...
def _fuse_beside(function: Callable[..., Any], library: PathLike[str] | None) -> Fused: ...
def _view(x: Traced, kind: str, arguments: Sequence[int]) -> Traced: ...
def _as_array(x: _Tensor, name: str) -> _Array: ...
def _from_torch(capsule: object) -> _Array: ...
def get_num_threads() -> int: ...
def set_num_threads(n: SupportsIndex) -> None: ...
def tier() -> Literal["scalar", "portable", "avx2", "avx512"]: ...

# From the table of elementwise operators, by .ci/tables.

def add(
    a: _Operand,
    b: _Operand,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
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
    dtype: _DType | None = None,
    order: _Order = ...,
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
    dtype: _DType | None = None,
    order: _Order = ...,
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
    dtype: _DType | None = None,
    order: _Order = ...,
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

def neg(
    x: _Operand,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...

__all__ += ["neg"]

def neg_backward(
    grad: _Tensor,
    x: _Operand,
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...

__all__ += ["neg_backward"]

def abs(
    x: _Operand,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...
def abs_backward(
    grad: _Tensor,
    x: _Operand,
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...

__all__ += ["abs_backward"]

def maximum(
    a: _Operand,
    b: _Operand,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...

__all__ += ["maximum"]

def maximum_backward(
    grad: _Tensor,
    a: _Operand,
    b: _Operand,
    *,
    out: _Pair | None = None,
    accumulate: bool = False,
) -> _Pair: ...

__all__ += ["maximum_backward"]

def minimum(
    a: _Operand,
    b: _Operand,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...

__all__ += ["minimum"]

def minimum_backward(
    grad: _Tensor,
    a: _Operand,
    b: _Operand,
    *,
    out: _Pair | None = None,
    accumulate: bool = False,
) -> _Pair: ...

__all__ += ["minimum_backward"]

def pow(
    a: _Operand,
    b: _Operand,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...
def pow_backward(
    grad: _Tensor,
    a: _Operand,
    b: _Operand,
    *,
    out: _Pair | None = None,
    accumulate: bool = False,
) -> _Pair: ...

__all__ += ["pow_backward"]

def sqrt(
    x: _Operand,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...

__all__ += ["sqrt"]

def sqrt_backward(
    grad: _Tensor,
    x: _Operand,
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...

__all__ += ["sqrt_backward"]

def floor(
    x: _Operand,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...

__all__ += ["floor"]

def ceil(
    x: _Operand,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...

__all__ += ["ceil"]

def round(
    x: _Operand,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...
def relu(
    x: _Operand,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...

__all__ += ["relu"]

def relu_backward(
    grad: _Tensor,
    x: _Operand,
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...

__all__ += ["relu_backward"]

def leaky_relu(
    x: _Operand,
    alpha: float = 0.01,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...

__all__ += ["leaky_relu"]

def leaky_relu_backward(
    grad: _Tensor,
    x: _Operand,
    alpha: float = 0.01,
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...

__all__ += ["leaky_relu_backward"]

def hard_swish(
    x: _Operand,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...

__all__ += ["hard_swish"]

def hard_swish_backward(
    grad: _Tensor,
    x: _Operand,
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...

__all__ += ["hard_swish_backward"]

def exp(
    x: _Operand,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...

__all__ += ["exp"]

def exp_backward(
    grad: _Tensor,
    x: _Operand,
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...

__all__ += ["exp_backward"]

def log(
    x: _Operand,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...

__all__ += ["log"]

def log_backward(
    grad: _Tensor,
    x: _Operand,
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...

__all__ += ["log_backward"]

def sin(
    x: _Operand,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...

__all__ += ["sin"]

def sin_backward(
    grad: _Tensor,
    x: _Operand,
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...

__all__ += ["sin_backward"]

def cos(
    x: _Operand,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...

__all__ += ["cos"]

def cos_backward(
    grad: _Tensor,
    x: _Operand,
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...

__all__ += ["cos_backward"]

def tanh(
    x: _Operand,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...

__all__ += ["tanh"]

def tanh_backward(
    grad: _Tensor,
    x: _Operand,
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...

__all__ += ["tanh_backward"]

def erf(
    x: _Operand,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...

__all__ += ["erf"]

def erf_backward(
    grad: _Tensor,
    x: _Operand,
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...

__all__ += ["erf_backward"]

def sigmoid(
    x: _Operand,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...

__all__ += ["sigmoid"]

def sigmoid_backward(
    grad: _Tensor,
    x: _Operand,
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...

__all__ += ["sigmoid_backward"]

def silu(
    x: _Operand,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...

__all__ += ["silu"]

def silu_backward(
    grad: _Tensor,
    x: _Operand,
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...

__all__ += ["silu_backward"]

def gelu_tanh(
    x: _Operand,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...

__all__ += ["gelu_tanh"]

def gelu_tanh_backward(
    grad: _Tensor,
    x: _Operand,
    *,
    out: _Out | None = None,
    accumulate: bool = False,
) -> _Out: ...

__all__ += ["gelu_tanh_backward"]

def equal(
    a: _Operand,
    b: _Operand,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...

__all__ += ["equal"]

def less(
    a: _Operand,
    b: _Operand,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...

__all__ += ["less"]

def less_equal(
    a: _Operand,
    b: _Operand,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...

__all__ += ["less_equal"]

def greater(
    a: _Operand,
    b: _Operand,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...

__all__ += ["greater"]

def greater_equal(
    a: _Operand,
    b: _Operand,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...

__all__ += ["greater_equal"]

def logical_and(
    a: _Operand,
    b: _Operand,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...

__all__ += ["logical_and"]

def logical_or(
    a: _Operand,
    b: _Operand,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...

__all__ += ["logical_or"]

def logical_not(
    x: _Operand,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...

__all__ += ["logical_not"]

def where(
    condition: _Operand,
    a: _Operand,
    b: _Operand,
    *,
    out: _Out | None = None,
    dtype: _DType | None = None,
    order: _Order = ...,
) -> _Out: ...

__all__ += ["where"]

def where_backward(
    grad: _Tensor,
    condition: _Operand,
    a: _Operand,
    b: _Operand,
    *,
    out: _Pair | None = None,
    accumulate: bool = False,
) -> _Pair: ...

__all__ += ["where_backward"]

# End of the table.
