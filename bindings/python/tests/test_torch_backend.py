"""`torch.compile(backend="oplane")` agrees with eager PyTorch."""

import copy

import oplane.torch
import pytest
import torch
from torch import nn


@pytest.fixture(autouse=True)
def _fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(50, 64)
        self.layer = nn.TransformerEncoderLayer(64, 4, 128, 0.0, "gelu", batch_first=True)

    def forward(self, tokens):
        return self.layer(self.words(tokens)).mean(1).log_softmax(-1)


def convolutional():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        *(nn.Conv2d(8, 8, 3), nn.GroupNorm(2, 8), nn.SiLU(), nn.Upsample(scale_factor=2)),
        *(nn.Upsample(scale_factor=2, mode="bilinear"), nn.AvgPool2d(2)),
    )


def assert_close(found, expected):
    scale = max(x.abs().max().item() for x in expected)
    for one, other in zip(found, expected, strict=True):
        torch.testing.assert_close(one, other, rtol=0, atol=1e-4 * scale)


def step(model, run, x):
    y = run(x)
    weights = torch.linspace(-1, 2, y.numel()).view(y.shape)
    return [y], torch.autograd.grad((y * weights).sum(), list(model.parameters())), model.buffers()


@pytest.mark.parametrize("make", [Encoder, convolutional])
def test_a_training_step(make):
    x = torch.randint(50, (3, 7)) if make is Encoder else torch.randn(2, 3, 24, 24)
    eager = make()
    model = copy.deepcopy(eager)
    found = step(model, torch.compile(model, backend="oplane"), x)
    for ours, theirs in zip(found, step(eager, eager, x), strict=True):
        if theirs := list(theirs):
            assert_close(ours, theirs)


@pytest.mark.parametrize("threads", [1, 2])
@torch.no_grad()
def test_changing_shapes_and_channels_last(threads):
    torch.set_num_threads(threads)
    model = convolutional().eval().to(memory_format=torch.channels_last)
    compiled = torch.compile(model, backend="oplane")
    for shape in [(2, 3, 24, 24), (3, 3, 90, 120), (5, 3, 33, 64)]:
        x = torch.randn(shape).contiguous(memory_format=torch.channels_last)
        assert_close([compiled(x)], [model(x)])
        assert compiled(x).stride() == model(x).stride()


@torch.no_grad()
def test_the_report_says_what_stays_and_why():
    model = nn.Sequential(convolutional(), nn.Softplus()).eval()
    report = oplane.torch.explain(model, torch.randn(1, 3, 16, 16))
    assert (report.graphs, report.moved.total()) == (2, 8)
    assert {name: "no such" in why for name, why in report.stayed} == {
        "aten.convolution.default": False,
        "aten.softplus.default": True,
    }


def test_inputs_are_changed_only_where_the_function_does_so():
    def function(x, total, weights):
        total.add_(x.exp())
        product = x @ weights
        return product.relu(), product.t()

    given = [torch.randn(200, 200) for _ in range(3)]
    own = copy.deepcopy(given)
    assert_close(torch.compile(function, backend="oplane")(*own), function(*given))
    assert_close(own, given)


EDGES = {
    "promoted integers": lambda x, n: ((n + 3) / 2, n * 0.5, n > 1.5, n.sum(), n.clamp(0.5, 3)),
    "wrapping bytes": lambda x, n: (n.byte() - 200, n.byte().sum(0), n.byte() == 300),
    "logic": lambda x, n: ((x > 0) + (n > 0), ~(x > 0), ~n, n & n, torch.where(n > 0, 1.0, 0.0)),
    "empty": lambda x, n: (x[:0].exp().sum(0), torch.cat([x[:0], x + 1])),
    "no axes": lambda x, n: (x[0, 0].double() * x, x[0, 0].softmax(0)),
    "masked": lambda x, n: x.masked_fill(n > 4, -torch.inf).softmax(-1),
    "written views": lambda x, n: ((y := x + 1)[1].mul_(2), y.relu_()),
    "a residual stream": lambda x, n: ((y := (x @ x).sigmoid()) @ x / 99 + y).tanh() @ x / 99 + y,
}


@pytest.mark.parametrize("name", EDGES)
def test_pytorchs_own_rules_hold(name):
    x, n = torch.randn(200, 200), torch.randint(-9, 9, (200, 200), dtype=torch.int32)
    found = torch.compile(EDGES[name], backend="oplane")(x, n)
    torch.testing.assert_close(found, EDGES[name](x, n), rtol=1e-4, atol=1e-4)
