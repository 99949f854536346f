"""torch.compile on a GPU.

The choice of calls is also tested with the CPU in the GPU's place.
"""

import copy

import pytest
import torch
import torch.nn.functional as F
from compile_support import compiled, fresh_dynamo  # noqa: F401
from cuda_support import needs_gpu, widened
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only

import ranvier as rv
from ranvier.torch import _backend, _gpu, _lowering, explain


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request, monkeypatch):
    if request.param == "cpu":
        monkeypatch.setattr(_gpu, "_DEVICE_TYPE", "cpu")
        monkeypatch.setattr(_lowering, "TYPES", {})  # Ranvier's graph then takes nothing.
        monkeypatch.setattr(_backend, "is_for_training", lambda _: False)
    return request.param


def halves(device, *shapes):
    return [torch.randn(shape).to(device, torch.float16) for shape in shapes]


def assert_near(actual, expected, share):
    """Within a share of the largest value."""
    for ours, theirs in zip(*map(tree_leaves, widened([actual, expected])), strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=share * theirs.abs().max().item())


def check(function, *inputs, **options):
    """Compare values with float64's and forms with eager's, and return Ranvier's calls."""
    fresh = lambda: tree_map_only(torch.Tensor, torch.clone, inputs)  # noqa: E731
    report = explain(compiled(function, fullgraph=True, **options), *fresh())
    assert_near(report.result, function(*widened(inputs)), 3e-3)
    for ours, theirs in zip(*map(tree_leaves, (report.result, function(*fresh()))), strict=True):
        assert (ours.dtype, ours.stride()) == (theirs.dtype, theirs.stride())
    return report.on_gpu


def llama_norm(x, weight):
    wide = x.to(torch.float32)
    variance = wide.pow(2).mean(-1, keepdim=True)
    return weight * (wide * torch.rsqrt(variance + 1e-6)).to(x.dtype)


def t5_norm(x, weight):
    variance = x.to(torch.float32).pow(2).mean(-1, keepdim=True)
    return weight * (x * torch.rsqrt(variance + 1e-6)).to(weight.dtype)


@pytest.mark.parametrize("dynamic", [False, True])
def test_norms_take_the_addition_before_them(device, dynamic):
    def function(x, y, weight):
        total = x + y
        first = F.layer_norm(total, total.shape[-1:], weight, weight)
        second = F.rms_norm(first + total, (40,), weight, 1e-5)
        total = second + x
        third = llama_norm(total, weight)
        return t5_norm(third, weight).softmax(-1), F.log_softmax(total, 2), total

    assert check(function, *halves(device, (3, 5, 40), (3, 5, 40), (40,)), dynamic=dynamic) == {
        "add+layer_norm": 1,
        "add+rms_norm": 2,
        "rms_norm": 1,
        "softmax": 1,
        "log_softmax": 1,
    }


def test_additions_that_must_stay_apart(device):
    def function(x, y, row):
        total = x + y
        total.mul_(x)
        changed = F.layer_norm(total, (8,))
        total = x + y
        y.neg_()
        return (
            changed,
            F.layer_norm(total, (8,)),
            F.layer_norm(torch.add(x, y, alpha=2), (8,)),
            F.layer_norm(x + 1, (8,)),
            F.layer_norm(x + row, (8,)),
            F.layer_norm(total := x.T + y.T, (8,)).view(-1),
            total,
            F.layer_norm(total := row + row, (8,), total),
        )

    assert check(function, *halves(device, (8, 8), (8, 8), (8,))) == {"layer_norm": 7}


def test_group_norm_takes_the_activation_after_it(device):
    def function(x, weight):
        x = F.silu(F.group_norm(x, 2, weight, weight))
        x = F.relu(F.group_norm(x, 4), inplace=True)
        shared = F.group_norm(x, 1)
        return shared.relu(), shared

    assert check(function, *halves(device, (2, 8, 5, 5), (8,))) == {
        "group_norm+silu": 1,
        "group_norm+relu": 1,
        "group_norm": 1,
    }


def test_what_is_left_to_pytorch(device):
    def function(x, weight):
        variance = x.float().pow(2).mean(-1, keepdim=True)
        exposed = weight * (x * torch.rsqrt(variance + 1e-6)).to(x.dtype)
        columns = weight * (x * torch.rsqrt(x.pow(2).mean(0, keepdim=True) + 1e-6))
        return exposed, variance, columns, x.softmax(0), x.softmax(-1, torch.float64)

    assert check(function, *halves(device, (8, 8), (8,))) == {}


def test_without_the_back_end_all_is_left(device, monkeypatch):
    monkeypatch.setattr(rv, "available_devices", list)
    report = explain(compiled(lambda x: x.softmax(-1)), *halves(device, (4, 8)))
    assert not report.on_gpu
    assert f"1 x softmax: Ranvier cannot use {device}" in str(report)


def test_only_what_needs_no_gradient_is_taken(device):
    def function(x, weight):
        return F.layer_norm(x.softmax(-1), (8,), weight)

    x, weight = halves(device, (4, 8), (8,))
    with torch.enable_grad():
        report = explain(compiled(function), x, weight.requires_grad_())
        assert report.result.requires_grad
    assert report.on_gpu == {"softmax": 1}
    assert str(report).startswith("Ranvier ran on a GPU: 1 x softmax\n")
    assert report.left == {("layer_norm", "it needs gradients"): 1}


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norms = nn.ModuleList([nn.LayerNorm(64), nn.RMSNorm(64, 1e-5), nn.LayerNorm(64)])
        self.project = nn.Linear(64, 192)
        self.feed = nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 64))

    def forward(self, x):
        query, key, value = self.project(self.norms[0](x)).chunk(3, -1)
        x = x + (query @ key.mT / 8).softmax(-1) @ value
        x = x + self.feed(self.norms[1](x))
        return self.norms[2](x).log_softmax(-1)


@needs_gpu
@pytest.mark.parametrize(("dtype", "share"), [(torch.float32, 1e-4), (torch.bfloat16, 3e-2)])
def test_a_transformer_of_changing_sizes(dtype, share):
    model = Transformer().to("cuda", dtype).eval()
    reference = copy.deepcopy(model).cpu().double()
    fast = compiled(model, options={"freeze": True})
    for shape in [(2, 7, 64), (3, 10, 64), (5, 33, 64)]:
        x = torch.randn(shape).to("cuda", dtype)
        report = explain(fast, x)
        assert_near(report.result, reference(widened(x)), share)
        assert sum(report.on_gpu.values()) == 5, str(report)
        assert report.on_gpu["add+rms_norm"] == report.on_gpu["add+layer_norm"] == 1
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = fast(x)
    x.neg_()
    graph.replay()
    assert_near(y, reference(widened(x)), share)


@needs_gpu
def test_autocast():
    model, x = Transformer().cuda().eval(), torch.randn(2, 7, 64).cuda()
    with torch.autocast("cuda", torch.float16):
        report, expected = explain(model, x), model(x)
    assert report.on_gpu
    assert report.result.dtype == expected.dtype
    assert_near(report.result, widened(expected), 3e-3)


@needs_gpu
def test_training():
    model, x = Transformer().cuda(), torch.randn(2, 7, 64).cuda()
    with torch.enable_grad():
        actual, expected = (
            torch.autograd.grad(each(x).square().mean(), list(model.parameters()))
            for each in (compiled(model), model)
        )
    torch.testing.assert_close(actual, expected)


@needs_gpu
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_a_convolutional_network(layout):
    model = nn.Sequential(
        *(nn.Conv2d(8, 16, 3), nn.GroupNorm(4, 16), nn.SiLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 16, 3), nn.GroupNorm(2, 16), nn.ReLU(True), nn.Flatten(), nn.Softmax(1)),
    ).eval()
    x = torch.randn(2, 8, 14, 14).contiguous(memory_format=layout)
    expected = copy.deepcopy(model).double()(x.double())
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        report = explain(model.to("cuda", memory_format=layout), x.cuda())
    assert_near(report.result, expected, 1e-4)
    assert report.on_gpu == {"group_norm+silu": 1, "group_norm+relu": 1, "softmax": 1}, str(report)


@needs_gpu
def test_a_graph_on_both_devices():
    def function(x, y):
        there = F.layer_norm(x.relu().cuda() + y, (16,)) * x.sum()
        return there.cpu().softmax(-1)

    x, y = torch.randn(4, 16), torch.randn(4, 16).cuda()
    report = explain(compiled(function), x, y)
    assert_near(report.result, widened(function(x, y)), 1e-4)
    assert report.on_gpu == {"add+layer_norm": 1}
    assert "softmax" in [node.operator for node in report.nodes]
