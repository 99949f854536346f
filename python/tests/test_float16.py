"""Float16 through each kind of operator, against PyTorch in float64."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import ranvier as rv

CALLS = {
    "gelu": lambda f, x: f.gelu(x),
    "relu": lambda f, x: f.relu(x),
    "prelu": lambda f, x: f.prelu(x, x[0, :, 0, 0]),
    "linear": lambda f, x: f.linear(x, x[0, 0], x[1, 0, :, 0]),
    "max_pool2d": lambda f, x: f.max_pool2d(x, 3, 2, 1),
    "avg_pool2d": lambda f, x: f.avg_pool2d(x, 3, 1, 1),
    "adaptive_avg_pool2d": lambda f, x: f.adaptive_avg_pool2d(x, 1),
    "interpolate": lambda f, x: f.interpolate(x, scale_factor=2, mode="bilinear"),
    "layer_norm": lambda f, x: f.layer_norm(x, (21,), x[0, 0, 0], x[0, 0, 1]),
    "group_norm": lambda f, x: f.group_norm(x, 4),
    "softmax": lambda f, x: f.softmax(x, 1),
    "attention": lambda f, x: f.scaled_dot_product_attention(x, x, x, x[0, 0, :, :9]),
    "pad": lambda f, x: f.pad(x, (1, 2), value=0.1),
    "sum": lambda f, x: (torch if f is F else f).sum(x, 1),
    "cumsum": lambda f, x: (torch if f is F else f).cumsum(x, 3),
}


def assert_rounded(actual, expected):
    assert actual.dtype == torch.float16
    torch.testing.assert_close(actual.double(), expected, rtol=2**-11, atol=2e-5)


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("name", CALLS)
def test_results_are_rounded_once(name):
    torch.manual_seed(0)
    x = torch.randn(2, 20, 9, 21).half()
    expected = CALLS[name](F, x.double())
    for each in (x, x.contiguous(memory_format=torch.channels_last)):
        assert_rounded(CALLS[name](rv, each), expected)


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_layer_keeps_no_float32_copy_of_its_weights(dtype):
    weight = torch.randint(-4, 5, (192, 256)).to(dtype)
    layer = rv.Linear(weight)
    for rows in (1, 7, 500):
        x = torch.randint(-1, 2, (rows, 256)).to(dtype)
        assert torch.equal(layer(x), F.linear(x.double(), weight.double()).to(dtype))
    assert layer.nbytes == weight.nbytes


def test_numpy_arrays():
    x = np.random.default_rng(0).normal(size=(5, 40)).astype(np.float32)
    half = rv.reorder(x, dtype=np.float16)
    np.testing.assert_array_equal(half, x.astype(np.float16), strict=True)
    np.testing.assert_array_equal(rv.mul(half, half), half * half, strict=True)
    np.testing.assert_array_equal(rv.relu(memoryview(half)), np.maximum(half, 0), strict=True)


def test_the_output_may_have_another_type():
    x = torch.full((3, 40), 300.0).half()
    assert rv.linear(x, x).isinf().all()
    assert torch.equal(rv.linear(x, x, out=torch.empty(3, 3)), torch.full((3, 3), 3.6e6))


def test_long_sums_are_kept_in_float32():
    assert rv.avg_pool2d(torch.ones(1, 1, 64, 64).half(), 64).item() == 1
    assert rv.matmul(torch.ones(4096).half(), torch.ones(4096).half()).item() == 4096
