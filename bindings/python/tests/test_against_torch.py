"""Gradients against PyTorch's autograd, and its tensors as arguments. Left out without PyTorch."""

import numpy as np
import oplane
import pytest
import torch
from support import (
    ARITHMETIC,
    BF16,
    PAD_MODES,
    as_list,
    assert_same,
    broadcastable,
    random_array,
    random_shape,
)

F = torch.nn.functional
CASES = 25


@pytest.fixture(params=[("f8", 1e-12), ("f4", 1e-5)], ids=["f64", "f32"])
def check(request, rng):
    """Compares `backward(grads, inputs)` with autograd's gradients of `forward(*inputs)`."""
    dtype, tolerance = request.param

    def compare(forward, backward, *shapes):
        inputs = [random_array(rng, shape, dtype) for shape in shapes]
        leaves = [torch.tensor(x.astype("f8"), requires_grad=True) for x in inputs]
        outputs = as_list(forward(*leaves))
        grads = [random_array(rng, tuple(y.shape), dtype) for y in outputs]
        expected = torch.autograd.grad(outputs, leaves, [torch.tensor(g).double() for g in grads])
        # Rounding errors of either sign grow as the root of the number of terms.
        terms = max(1, sum(g.size for g in grads))
        for found, want in zip(as_list(backward(*grads, *inputs)), expected, strict=True):
            assert (found.dtype, found.shape) == (dtype, want.shape)
            np.testing.assert_allclose(found, want, tolerance, tolerance * terms**0.5)

    return compare


@pytest.mark.parametrize("name", ARITHMETIC)
def test_arithmetic(rng, check, name):
    for _ in range(CASES):
        shape = random_shape(rng)
        shapes = broadcastable(rng, shape), broadcastable(rng, shape)
        check(getattr(torch, name), getattr(oplane, f"{name}_backward"), *shapes)


UNARY = "abs cos erf exp gelu leaky_relu neg relu sigmoid silu sin tanh"


@pytest.mark.parametrize("name", UNARY.split())
def test_activations(check, name):
    forward = getattr(torch, name, None) or getattr(F, name)
    backward = getattr(oplane, f"{name}_backward")
    check(lambda x: forward(3 * x), lambda g, x: 3 * backward(g, 3 * x), (7, 41))


def test_other_elementwise_functions(check):
    shape, keep = (7, 41), np.arange(41) % 3 == 0
    check(
        lambda x: F.hardswish(2 * x), lambda g, x: 2 * oplane.hard_swish_backward(g, 2 * x), shape
    )
    check(
        lambda x: F.gelu(x, approximate="tanh"),
        lambda g, x: oplane.gelu_backward(g, x, "tanh"),
        shape,
    )
    for name in ["log", "sqrt"]:
        forward, backward = getattr(torch, name), getattr(oplane, f"{name}_backward")
        check(lambda x, f=forward: f(x + 3), lambda g, x, b=backward: b(g, x + 3), shape)
    check(lambda a, b: (a + 3) ** b, lambda g, a, b: oplane.pow_backward(g, a + 3, b), shape, (41,))
    check(torch.maximum, oplane.maximum_backward, shape, (41,))
    check(torch.minimum, oplane.minimum_backward, shape, (7, 1))
    check(torch.clamp, oplane.clip_backward, shape, (41,), (7, 1))
    check(
        lambda a, b: torch.where(torch.tensor(keep), a, b),
        lambda g, a, b: oplane.where_backward(g, keep, a, b),
        shape,
        (7, 1),
    )


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_reductions_and_softmax(check, axis):
    shape = (5, 70, 3)
    for name, forward in [
        ("sum", torch.sum),
        ("mean", torch.mean),
        ("max", torch.amax),
        ("min", torch.amin),
    ]:
        backward = getattr(oplane, f"{name}_backward")
        # Rounding makes ties.
        check(
            lambda x, f=forward: f(x + (x.round() - x).detach(), axis),
            lambda g, x, b=backward: b(g, x.round(), axis),
            shape,
        )
    for name in ["softmax", "log_softmax"]:
        ours, backward = getattr(oplane, name), getattr(oplane, f"{name}_backward")
        check(
            lambda x, f=name: getattr(torch, f)(x, axis),
            lambda g, x, f=ours, b=backward: b(g, f(x, axis), axis),
            shape,
        )


def test_norms_and_gather(check):
    shape, row, channels, indices = (3, 6, 5, 41), (5, 41), (6,), np.array([[0, 5], [-1, 2]])
    check(
        lambda x, w, b: F.layer_norm(x, row, w, b),
        lambda *args: oplane.layer_norm_backward(*args, axis=(2, 3)),
        shape,
        row,
        row,
    )
    check(lambda x, w: F.rms_norm(x, (41,), w, 1e-5), oplane.rms_norm_backward, shape, (41,))
    check(
        lambda x, w, b: F.group_norm(x, 2, w, b),
        lambda *args: oplane.group_norm_backward(*args, groups=2),
        shape,
        channels,
        channels,
    )
    check(lambda x: x[:, indices], lambda g, x: oplane.gather_backward(g, x, indices, 1), shape)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("antialias", [False, True])
def test_resize(check, mode, antialias):
    check(
        lambda x: F.interpolate(x, (9, 50), mode=f"bi{mode}", antialias=antialias),
        lambda grad, x: oplane.resize_backward(grad, x, (9, 50), mode=mode, antialias=antialias),
        (2, 3, 31, 20),
    )


@pytest.mark.parametrize("_", range(CASES))
def test_transpose_concat_and_split(rng, check, _):
    shape = random_shape(rng, ranks=(1, 4))
    perm, axis = rng.permutation(len(shape)).tolist(), int(rng.integers(len(shape)))
    check(lambda x: x.permute(perm), lambda g, _: oplane.transpose_backward(g, perm), shape)
    sizes = rng.integers(5, size=3).tolist()
    *parts, whole = ((*shape[:axis], size, *shape[axis + 1 :]) for size in [*sizes, sum(sizes)])
    check(
        lambda *xs: torch.cat(xs, axis),
        lambda grad, *_: oplane.concat_backward(grad, parts, axis),
        *parts,
    )
    check(lambda x: x.split(sizes, axis), lambda *gs: oplane.split_backward(gs[:-1], axis), whole)


@pytest.mark.parametrize("mode", PAD_MODES)
@pytest.mark.parametrize("_", range(5))
def test_pad(rng, check, mode, _):
    shape = random_shape(rng, (1, 3), lengths=(3, 4, 9))
    pads = rng.integers(-1, 7, (len(shape), 2))

    # PyTorch has no symmetric mode and no repeats, so it gathers what NumPy's padding points at.
    def gather(x):
        places = np.arange(1, x.numel() + 1).reshape(shape)
        kept = places[tuple(slice(b, -a or None) for b, a in np.maximum(-pads, 0))]
        return F.pad(x.ravel(), (1, 0))[torch.tensor(np.pad(kept, np.maximum(pads, 0), mode))]

    check(gather, lambda grad, _: oplane.pad_backward(grad, shape, pads, mode), shape)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("_", range(10))
def test_pooling(rng, check, rank, _):
    kernel, strides, dilations = rng.integers(1, [[5], [4], [3]], (3, rank)).tolist()
    padding = [int(rng.integers(k // 2 + 1)) for k in kernel]
    ceil_mode, include_pad, last = (rng.random(3) < 0.5).tolist()
    lengths = rng.integers(7, 12, rank).tolist()
    shape = (2, *lengths, 3) if last else (2, 3, *lengths)
    windows = kernel, strides, [(p, p) for p in padding]

    def pool(name, *args):
        function = getattr(F, f"{name}{rank}d")
        return lambda x: (
            function(x.movedim(-1, 1), *args).movedim(1, -1) if last else function(x, *args)
        )

    check(
        pool("avg_pool", kernel, strides, padding, ceil_mode, include_pad),
        lambda g, _: oplane.avg_pool_backward(
            g, shape, *windows, None, ceil_mode, include_pad, last
        ),
        shape,
    )
    check(
        pool("max_pool", kernel, strides, padding, dilations, ceil_mode),
        lambda g, x: oplane.max_pool_backward(g, x, *windows, dilations, ceil_mode, last),
        shape,
    )
    check(
        pool("adaptive_avg_pool", 1),
        lambda g, _: oplane.global_avg_pool_backward(g, shape, last),
        shape,
    )
    check(
        pool("adaptive_max_pool", 1),
        lambda g, x: oplane.global_max_pool_backward(g, x, last),
        shape,
    )
    sizes = rng.integers(1, 14, rank).tolist()
    check(
        pool("adaptive_avg_pool", sizes),
        lambda g, _: oplane.adaptive_avg_pool_backward(g, shape, sizes, last),
        shape,
    )
    check(
        pool("adaptive_max_pool", sizes),
        lambda g, x: oplane.adaptive_max_pool_backward(g, x, sizes, last),
        shape,
    )


def test_cast(rng):
    x, grad = torch.zeros(9, dtype=torch.float16, requires_grad=True), random_array(rng, 9)
    x.float().backward(torch.tensor(grad))
    assert_same(oplane.cast_backward(grad, "f2"), x.grad.numpy())


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "bfloat16", "float32"])
def test_tensors_are_read_and_written_in_place(dtype):
    x = (torch.arange(40) % 3).reshape(5, 8).to(getattr(torch, dtype))[1:, ::2]
    base = torch.zeros(4, 9, dtype=x.dtype)
    out = base[:, 2:6]
    assert oplane.transpose(x, out=out) is out
    assert torch.equal(base, F.pad(x.T, (2, 3)))
    assert oplane.transpose(x[:0]).dtype == (BF16 if dtype == "bfloat16" else dtype)


def test_a_tensor_that_autograd_tracks_is_refused():
    with pytest.raises(ValueError, match="detach"):
        oplane.cast(torch.ones(2, requires_grad=True))


def test_a_lazily_negated_tensor_is_never_misread():
    x = torch.tensor([1 + 2j, 3 + 4j]).conj().imag
    with pytest.raises(ValueError, match="resolve_neg"):
        oplane.cast(x)


@pytest.mark.parametrize("several", [False, True])
def test_autograd_sees_a_write_to_out(several):
    x = torch.ones(4, requires_grad=True)
    y = x.exp()
    if several:
        oplane.split(np.zeros(4, "f4"), 1, out=[y.detach()])
    else:
        oplane.cast(np.zeros(4, "f4"), out=y.detach())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
