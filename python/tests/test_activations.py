import inspect

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support import arrays, assert_within, float64

import ranvier as rv

pytestmark = pytest.mark.usefixtures("isa")

SMALLEST_NORMAL = 2.0**-126


def ulps(count):
    def bound(x, y):
        size = y.abs().clamp(SMALLEST_NORMAL, 2.0**127)
        return count * 2 ** (size.log2().floor() - 23)

    return bound


def relative(x, y):
    return torch.where(x.abs() <= 3, 1e-6, 2e-5) * y.abs()


def hard(x, y):
    """Four roundings in x * (x + 3) * (1 / 6). The sum cancels near -3: an absolute bound."""
    return 4 * 2.0**-24 * x.abs().clamp(1, 2.0**127)


# PyTorch computes GELU from 1 + erf and 1 + tanh, which cancel even in float64.
def gelu(x, approximate="none"):
    if approximate == "none":
        return x * torch.special.erfc(-x / 2**0.5) / 2
    return x * torch.sigmoid((8 / torch.pi) ** 0.5 * (x + 0.044715 * x**3))


CASES = [
    ("relu", (), ulps(0)),
    ("relu6", (), ulps(0)),
    ("leaky_relu", (), ulps(1)),
    ("leaky_relu", (0.25,), ulps(1)),
    ("hardtanh", (), ulps(0)),
    ("hardtanh", (-2, 0.5), ulps(0)),
    ("clip", (None, 2), ulps(0)),
    ("clamp", (-1,), ulps(0)),
    ("clamp", (3, 1), ulps(0)),
    ("abs", (), ulps(0)),
    ("round", (), ulps(0)),
    ("square", (), ulps(0.5)),
    ("sqrt", (), ulps(0.5)),
    ("neg", (), ulps(0)),
    ("floor", (), ulps(0)),
    ("ceil", (), ulps(0)),
    ("reciprocal", (), ulps(0.5)),
    ("rsqrt", (), ulps(4)),
    ("erf", (), ulps(4)),
    ("sin", (), ulps(4)),
    ("cos", (), ulps(4)),
    ("exp", (), ulps(4)),
    ("log", (), ulps(4)),
    ("tanh", (), ulps(4)),
    ("sigmoid", (), ulps(4)),
    ("softplus", (), ulps(4)),
    ("softplus", (2, 5), ulps(4)),
    ("elu", (), ulps(4)),
    ("elu", (0.5,), ulps(4)),
    ("gelu", (), relative),
    ("gelu", ("tanh",), relative),
    ("silu", (), relative),
    ("mish", (), relative),
    ("pow", (2.5,), relative),
    ("pow", (-3,), relative),
    ("hardsigmoid", (), hard),
    ("hardswish", (), hard),
]
every_case = pytest.mark.parametrize(
    ("name", "arguments", "bound"), CASES, ids=[f"{name}{args}" for name, args, _ in CASES]
)


def pytorch(name):
    return getattr(F, name, None) or getattr(torch, name)


@every_case
def test_accuracy(name, arguments, bound):
    wide = torch.logspace(-12, 12, 2001)
    x = torch.cat([torch.linspace(-4, 4, 4001), torch.linspace(-87, 87, 4001), wide, -wide])
    x = torch.cat([x, torch.tensor([torch.nan])])
    expected = (gelu if name == "gelu" else pytorch(name))(float64(x), *arguments)
    expected = torch.where(expected.float().isinf(), expected.float(), expected)
    limit = bound(float64(x), expected)
    limit = torch.where(expected.abs() < SMALLEST_NORMAL, SMALLEST_NORMAL, limit)
    assert_within(getattr(rv, name)(x, *arguments), expected, limit)


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_is_pytorchs_and_has_limits(approximate):
    x = torch.linspace(-5, 5, 101)
    expected = F.gelu(float64(x), approximate=approximate)
    assert_within(rv.gelu(x, approximate=approximate), expected, 1e-6)
    y = rv.gelu(torch.tensor([torch.inf, 5e30, 10.6, -torch.inf]), approximate)
    torch.testing.assert_close(y, torch.tensor([torch.inf, 5e30, 10.6, 0]), rtol=1e-6, atol=0)


def test_softplus_far_from_zero():
    y = rv.softplus(torch.tensor([100.0, -75.0]))
    assert y.tolist() == pytest.approx([100, 2.678637e-33], rel=1e-6, abs=0)


@pytest.mark.parametrize(
    "name", ["relu", "relu6", "leaky_relu", "elu", "hardtanh", "silu", "mish", "hardswish"]
)
def test_inplace_and_the_signature_are_pytorchs(name):
    def parameters(function):
        found = inspect.signature(function).parameters.values()
        return [(p.name, p.default) for p in found if p.kind is not p.KEYWORD_ONLY]

    assert parameters(getattr(rv, name)) == parameters(pytorch(name))
    x = torch.randn(50) * 4
    expected = getattr(rv, name)(x)
    assert getattr(rv, name)(x, inplace=True) is x
    assert torch.equal(x, expected)


@given(data=st.data(), shape=st.lists(st.integers(0, 9), max_size=4))
def test_any_strides(data, shape):
    x, out = data.draw(arrays(shape)), data.draw(arrays(shape))
    np.testing.assert_array_equal(rv.abs(x), np.abs(x), strict=True)
    np.testing.assert_array_equal(rv.abs(x, out=out), np.abs(x), strict=True)


def test_bfloat16():
    x = torch.randn(100).bfloat16()
    assert torch.equal(rv.relu(x), x.relu())
    expected = gelu(float64(x))
    assert_within(rv.gelu(x), expected, (2**-8 + 2e-5) * expected.abs())
