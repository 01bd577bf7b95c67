"""PyTorch's operators, in terms of oplane's. Each takes the arguments of its ATen schema."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

import oplane as op

from .._composed import broadcast_to

Formula = Callable[..., Any]
Ints = Sequence[int]


class Unsupported(Exception):
    """Why a call of an operator stays with PyTorch."""


def _require(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def _by_overload(table: dict[str, Any]) -> dict[Any, Formula]:
    """Each key lists names such as ``add.Tensor``. Those that this PyTorch lacks are left out."""
    found = {}
    for names, formula in table.items():
        for name, _, overload in (name.partition(".") for name in names.split()):
            target = getattr(getattr(torch.ops.aten, name, None), overload or "default", None)
            if target is not None:
                found[target] = formula
    return found


def _at(x: Any, dim: int, index: int | slice | None) -> Any:
    return x[(slice(None),) * (dim % (x.ndim + (index is None))) + (index,)]


def _transpose(x: Any, first: int = 0, second: int = -1) -> Any:
    axes = list(range(x.ndim))
    if axes:
        axes[first], axes[second] = axes[second], axes[first]
    return x.transpose(axes)


def _squeeze(x: Any, dims: int | Ints | None = None) -> Any:
    named = range(x.ndim) if dims is None else np.atleast_1d(dims) % max(x.ndim, 1)
    return x.reshape([n for axis, n in enumerate(x.shape) if n != 1 or axis not in named])


def _expand(x: Any, size: Ints, implicit: bool = False) -> Any:
    return broadcast_to(
        x, [x.shape[axis - len(size)] if n < 0 else n for axis, n in enumerate(size)]
    )


def _split(x: Any, sizes: int | Ints, dim: int = 0) -> list[Any]:
    ends = np.cumsum(sizes).tolist() if isinstance(sizes, Sequence) else None
    starts = [0, *ends[:-1]] if ends else range(0, x.shape[dim], sizes)  # type: ignore[arg-type]
    return [_at(x, dim, slice(a, b)) for a, b in zip(starts, [*starts[1:], None], strict=True)]


# They cost nothing in a graph, and nothing outside one.
VIEWS = _by_overload(
    {
        "view _unsafe_view": lambda x, size: x.reshape(size),
        "alias detach": lambda x: x,
        "permute": lambda x, dims: x.transpose(dims),
        "t transpose.int": _transpose,
        "unsqueeze": lambda x, dim: _at(x, dim, None),
        "squeeze squeeze.dim squeeze.dims": _squeeze,
        "expand": _expand,
        "select.int": _at,
        "slice.Tensor": lambda x, dim=0, start=None, end=None, step=1: _at(
            x, dim, slice(start, end, step)
        ),
        "split.Tensor split_with_sizes": _split,
        "unbind.int": lambda x, dim=0: [_at(x, dim, index) for index in range(x.shape[dim])],
    }
)
VIEWS[operator.getitem] = operator.getitem


def _scaled(x: Any, alpha: float) -> Any:
    return x if alpha == 1 else x * alpha


def _pow(x: Any, exponent: Any) -> Any:
    short: dict[float, Formula] = {
        1: lambda: x,
        2: lambda: x * x,
        3: lambda: x * x * x,
        0.5: lambda: op.sqrt(x),
        -0.5: lambda: 1 / op.sqrt(x),
        -1: lambda: 1 / x,
    }
    _require(x.dtype.kind == "f", "the base is an integer")
    return short[exponent]() if exponent in short else op.pow(x, exponent)


def _where(condition: Any, a: Any, b: Any) -> Any:
    return op.where(condition.astype(bool), a, b)


def _softmax_backward(function: Formula) -> Formula:
    return lambda grad, y, dim, input_dtype: function(grad, y, dim)


def _reduction(function: Formula) -> Formula:
    def reduce(x: Any, dim: Ints | None = None, keepdim: bool = False, dtype: Any = None) -> Any:
        return function(x, dim or None, keepdim)

    return reduce


def _moments(x: Any, axes: Ints) -> tuple[Any, Any]:
    mean = op.mean(x, axes, keepdims=True)
    deviation = x - mean
    return mean, op.mean(deviation * deviation, axes, keepdims=True)


def _per_channel(parameter: Any, x: Any) -> Any:
    return None if parameter is None else parameter.reshape([-1] + [1] * (x.ndim - 2))


def _layer_norm(x: Any, shape: Ints, weight: Any, bias: Any, eps: float) -> Any:
    # A graph drops the statistics unless training reads them.
    axes = list(range(-len(shape), 0))
    mean, variance = _moments(x, axes)
    return op.layer_norm(x, weight, bias, axes, eps), mean, 1 / op.sqrt(variance + eps)


def _group_norm(x: Any, weight: Any, bias: Any, *sizes: Any) -> Any:
    batch, channels, _, groups, eps = sizes
    grouped = x.reshape(batch, groups, channels // groups, *x.shape[2:])
    mean, variance = (
        moment.reshape(batch, groups) for moment in _moments(grouped, range(2, grouped.ndim))
    )
    return op.group_norm(x, weight, bias, groups=groups, eps=eps), mean, 1 / op.sqrt(variance + eps)


def _scale_and_shift(x: Any, weight: Any, bias: Any, mean: Any, variance: Any, *rest: float) -> Any:
    _, eps = rest
    scale = (1 if weight is None else weight) / op.sqrt(variance + eps)
    shift = (0 if bias is None else bias) - mean * scale
    return x * _per_channel(scale, x) + _per_channel(shift, x), mean[:0], mean[:0]


def _batch_norm(
    x: Any, weight: Any, bias: Any, old_mean: Any, old_variance: Any, *rest: Any
) -> Any:
    training, momentum, eps = rest
    _require(training, "it is in training form, but does not train")
    axes, count = [0, *range(2, x.ndim)], x.size // x.shape[1]
    mean, variance = (moment.reshape(-1) for moment in _moments(x, axes))
    return (
        op.layer_norm(x, _per_channel(weight, x), _per_channel(bias, x), axes, eps),
        mean,
        1 / op.sqrt(variance + eps),
        old_mean * (1 - momentum) + mean * momentum,
        old_variance * (1 - momentum) + variance * (momentum * count / (count - 1)),
    )


def _layer_norm_backward(grad: Any, x: Any, shape: Ints, mean: Any, scale: Any, *rest: Any) -> Any:
    weight, outer = rest[0], list(range(x.ndim - len(shape)))
    inner, normal = list(range(len(outer), x.ndim)), (x - mean) * scale
    scaled = grad if weight is None else grad * weight
    along = op.mean(scaled * normal, inner, keepdims=True)
    of_x = (scaled - op.mean(scaled, inner, keepdims=True) - normal * along) * scale
    # Computing it again is cheaper than keeping it.
    return of_x, op.sum(grad * ((x - mean) * scale), outer), op.sum(grad, outer)


def _batch_norm_backward(grad: Any, x: Any, weight: Any, *rest: Any) -> Any:
    old_mean, old_variance, mean, scale, training, eps, _ = rest
    if not training:
        mean, scale = old_mean, 1 / op.sqrt(old_variance + eps)
    axes, count = [0, *range(2, x.ndim)], x.size // x.shape[1]
    of_bias, of_weight = (
        op.sum(grad, axes),
        op.sum(grad * (x - _per_channel(mean, x)), axes) * scale,
    )
    if training:
        slope, shift = (_per_channel(term / count, x) for term in (of_weight * scale, of_bias))
        grad = grad - shift - (x - _per_channel(mean, x)) * slope
    return grad * _per_channel(scale if weight is None else scale * weight, x), of_weight, of_bias


# Their tensors are first converted to the dtype that PyTorch computes in.
ARITHMETIC = _by_overload(
    {
        "add.Tensor add.Scalar": lambda a, b, alpha=1: op.add(a, _scaled(b, alpha)),
        "sub.Tensor sub.Scalar": lambda a, b, alpha=1: op.sub(a, _scaled(b, alpha)),
        "rsub.Tensor rsub.Scalar": lambda a, b, alpha=1: op.sub(b, _scaled(a, alpha)),
        "mul.Tensor mul.Scalar": op.mul,
        "div.Tensor div.Scalar": op.div,
        "addcmul": lambda x, a, b, value=1: x + _scaled(a, value) * b,
        "addcdiv": lambda x, a, b, value=1: x + _scaled(a, value) / b,
        "pow.Tensor_Scalar": _pow,
        "pow.Tensor_Tensor pow.Scalar": op.pow,
        "rsqrt": lambda x: 1 / op.sqrt(x),
        "reciprocal": lambda x: 1 / x,
        "clamp clamp.Tensor clamp_min": op.clip,
        "clamp_max": lambda x, max: op.clip(x, None, max),
        "hardtanh": lambda x, min_val=-1, max_val=1: op.clip(x, min_val, max_val),
        "hardsigmoid": lambda x: op.clip(x + 3, 0, 6) / 6,
        "hardswish": op.hard_swish,
        "where.self": _where,
        "masked_fill.Scalar masked_fill.Tensor": lambda x, mask, value: _where(mask, value, x),
        "sum sum.dim_IntList": _reduction(op.sum),
        "mean mean.dim": _reduction(op.mean),
        "amax": _reduction(op.max),
        "amin": _reduction(op.min),
        "_softmax": lambda x, dim, half_to_float: op.softmax(x, dim),
        "_log_softmax": lambda x, dim, half_to_float: op.log_softmax(x, dim),
        "native_layer_norm": _layer_norm,
        "native_group_norm": _group_norm,
        "_native_batch_norm_legit_no_training": _scale_and_shift,
        "_native_batch_norm_legit_functional": _batch_norm,
        "gelu_backward": op.gelu_backward,
        "silu_backward": op.silu_backward,
        "hardswish_backward": op.hard_swish_backward,
        "sigmoid_backward": lambda grad, y: grad * (1 - y) * y,
        "tanh_backward": lambda grad, y: grad * (1 - y * y),
        "threshold_backward": lambda grad, x, limit: op.where(x <= limit, 0, grad),
        "hardtanh_backward": lambda grad, x, a, b: op.where((x <= a) | (x >= b), 0, grad),
        "leaky_relu_backward": lambda grad, x, slope, _: op.leaky_relu_backward(grad, x, slope),
        "native_dropout_backward": lambda grad, mask, scale: grad * mask * scale,
        "_softmax_backward_data": _softmax_backward(op.softmax_backward),
        "_log_softmax_backward_data": _softmax_backward(op.log_softmax_backward),
        "native_layer_norm_backward": _layer_norm_backward,
        "native_batch_norm_backward": _batch_norm_backward,
    }
    | {
        name: getattr(op, name)
        for name in [
            "abs",
            "ceil",
            "cos",
            "erf",
            "exp",
            "floor",
            "gelu",
            "leaky_relu",
            "log",
            "maximum",
            "minimum",
            "neg",
            "relu",
            "round",
            "sigmoid",
            "silu",
            "sin",
            "sqrt",
            "tanh",
        ]
    }
)


def _comparison(function: Formula) -> Formula:
    def compare(a: Any, b: Any) -> Any:
        is_alike = getattr(b, "dtype", a.dtype) == a.dtype
        _require(is_alike and (a.dtype.kind not in "iu" or not isinstance(b, float)), "it promotes")
        return function(a, b)

    return compare


def _convert(x: Any, dtype: Any = None, **_: Any) -> Any:
    is_exact = dtype is None or dtype.is_floating_point or x.dtype.kind in "biu"
    _require(is_exact or dtype == torch.bool, "floats out of an integer's range convert otherwise")
    return op.cast(x, dtype)


def _pad(mode: Any) -> Formula:
    def pad(x: Any, amounts: Ints, value: float = 0) -> Any:
        pairs = list(zip(amounts[::2], amounts[1::2], strict=True))[::-1]
        _require(mode == "constant" or min(amounts) >= 0, "it crops")
        return op.pad(x, [(0, 0)] * (x.ndim - len(pairs)) + pairs, mode, value)

    return pad


def _take(x: Any, dim: int, indices: Any) -> Any:
    # PyTorch refuses a negative index.
    return op.gather(x, op.where(indices < 0, x.shape[dim], indices), dim)


def _batched(rank: int, function: Formula) -> Formula:
    """One length in a list stands for all axes, and an empty list for the default."""

    def batched(x: Any, *args: Any) -> Any:
        _require(x.ndim == rank + 2, "the input has no batch axis")
        return function(
            x,
            *(list(a) * (rank // max(len(a), 1) or 1) if isinstance(a, list) else a for a in args),
        )

    return batched


def _windows(
    kernel: Ints,
    stride: Ints = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> dict[str, Any]:
    _require(divisor is None, "it has a divisor of its own")
    windows = {"kernel": kernel, "strides": stride or kernel, "pads": padding}
    return windows | {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}


def _avg_pool(x: Any, *args: Any) -> Any:
    _require(x.dtype.kind not in "iu", "integer means round otherwise")
    return op.avg_pool(x, **_windows(*args))


def _max_pool(x: Any, kernel: Ints, stride: Ints = (), *rest: Any) -> Any:
    windows: list[Any] = [x, kernel, stride or kernel, *rest]
    values, indices = op.max_pool(*windows, return_indices=True)
    # PyTorch counts within each plane.
    planes = np.arange(x.shape[0] * x.shape[1]) * math.prod(x.shape[2:])
    return Either(
        op.max_pool(*windows), values, indices - planes.reshape(x.shape[:2] + (1,) * len(kernel))
    )


class Either:
    """The results of an operator whose first one is cheaper alone."""

    def __init__(self, alone: Any, *together: Any) -> None:
        self.alone, self.together = alone, together


def _resize(mode: Any) -> Formula:
    def resize(x: Any, sizes: Ints, *rest: Any) -> Any:
        is_nearest = mode == "nearest"
        corners, scales = (False, rest) if is_nearest else (rest[0], rest[1:])
        lengths = zip(scales, x.shape[2:], sizes, strict=False)
        _require(
            all(s is None or s * old == new for s, old, new in lengths), "its scale is inexact"
        )
        # PyTorch rounds positions in f32, which picks the same element for whole factors.
        factors = zip(x.shape[2:], sizes, strict=True)
        _require(
            not is_nearest or all(new % old == 0 for old, new in factors), "its factor is not whole"
        )
        _require(x.dtype.kind not in "iu", "integers round otherwise")
        coordinates: Any = (
            "align_corners" if corners else "asymmetric" if is_nearest else "half_pixel"
        )
        return op.resize(x, sizes, None, mode, coordinates, "floor")

    return resize


# They keep their tensors' dtypes, or choose their own.
OTHERS = _by_overload(
    {
        "eq.Tensor eq.Scalar": _comparison(op.equal),
        "ne.Tensor ne.Scalar": _comparison(operator.ne),
        "lt.Tensor lt.Scalar": _comparison(op.less),
        "le.Tensor le.Scalar": _comparison(op.less_equal),
        "gt.Tensor gt.Scalar": _comparison(op.greater),
        "ge.Tensor ge.Scalar": _comparison(op.greater_equal),
        "logical_and bitwise_and.Tensor": op.logical_and,
        "logical_or bitwise_or.Tensor": op.logical_or,
        "logical_not bitwise_not": op.logical_not,
        "clone": lambda x, **_: op.cast(x),
        "_to_copy": _convert,
        "cat": lambda xs, dim=0: op.concat([x for x in xs if x.shape != (0,)], dim),
        "stack": lambda xs, dim=0: op.stack(xs, dim),
        "constant_pad_nd": _pad("constant"),
        "reflection_pad1d reflection_pad2d reflection_pad3d": _pad("reflect"),
        "replication_pad1d replication_pad2d replication_pad3d": _pad("edge"),
        "embedding": lambda weight, indices, *_: _take(weight, 0, indices),
        "index_select": lambda x, dim, index: _take(x, dim, index.reshape(-1)),
        "avg_pool2d": _batched(2, _avg_pool),
        "avg_pool3d": _batched(3, _avg_pool),
        "max_pool2d_with_indices": _batched(2, _max_pool),
        "max_pool3d_with_indices": _batched(3, _max_pool),
        "_adaptive_avg_pool2d": _batched(2, op.adaptive_avg_pool),
        "_adaptive_avg_pool3d": _batched(3, op.adaptive_avg_pool),
        "avg_pool2d_backward": _batched(
            2, lambda grad, x, *args: op.avg_pool_backward(grad, x.shape, **_windows(*args))
        ),
        "_adaptive_avg_pool2d_backward": _batched(
            2, lambda grad, x: op.adaptive_avg_pool_backward(grad, x.shape, grad.shape[2:])
        ),
        "upsample_nearest1d upsample_nearest2d upsample_nearest3d": _resize("nearest"),
        "upsample_linear1d upsample_bilinear2d upsample_trilinear3d": _resize("linear"),
        "upsample_bicubic2d": _resize("cubic"),
    }
)
