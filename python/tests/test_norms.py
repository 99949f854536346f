import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support import arrays, assert_within, float64

import ranvier as rv

sizes = st.sampled_from([1, 2, 3, 7, 16, 19, 40])
NORMS = [name for name in rv._norms.__all__ if not name.endswith("_backward")]
ACTIVATIONS = {None: lambda y: y, "relu": F.relu, "silu": F.silu, "gelu": F.gelu}


def optional(shape):
    return st.none() | arrays(shape)


@st.composite
def calls(draw):
    """A norm's name, its input, and its other arguments by name."""
    name = draw(st.sampled_from(NORMS))
    shape = (
        draw(st.integers(1, 3)),
        draw(sizes),
        draw(sizes) + 1,
        *draw(st.lists(sizes, max_size=1)),
    )
    channels = shape[1:2]
    if name == "local_response_norm":
        beta = draw(st.sampled_from([0.75, 0.5, 2]))
        arguments = {"size": draw(st.integers(1, 7)), "alpha": 0.5, "beta": beta, "k": 2}
    elif name in {"layer_norm", "rms_norm"}:
        channels = shape[draw(st.integers(0, len(shape) - 1)) :]
        arguments = {"normalized_shape": channels, "eps": 1e-3}
    elif name == "group_norm":
        divisors = [d for d in range(1, shape[1] + 1) if shape[1] % d == 0]
        arguments = {"num_groups": draw(st.sampled_from(divisors))}
    else:
        computes = draw(st.booleans())
        arguments = {"training" if name == "batch_norm" else "use_input_stats": computes}
        arguments |= {"running_mean": None, "running_var": None, "momentum": 0.3}
        if not computes or draw(st.booleans()):
            variance = draw(arrays(channels))
            np.abs(variance, out=variance)
            arguments |= {"running_mean": draw(arrays(channels)), "running_var": variance}
    if name != "local_response_norm":
        arguments["weight"] = draw(optional(channels))
    if name not in {"local_response_norm", "rms_norm"}:
        arguments["bias"] = draw(optional(channels))
    return name, draw(arrays(shape)), arguments


def in_float64(arguments):
    return {k: float64(v) if isinstance(v, np.ndarray) else v for k, v in arguments.items()}


def assert_near(actual, expected, scale=1):
    assert_within(actual, expected, 1e-5 * (scale + expected.abs()))


def check_random_call(data, candidate=None):
    name, x, arguments = data.draw(calls())
    skip, residual = data.draw(optional(x.shape)), data.draw(optional(x.shape))
    activation = data.draw(st.sampled_from(list(ACTIVATIONS)))
    return_sum = skip is not None and data.draw(st.booleans())
    total = float64(x if skip is None else x + skip)
    theirs = in_float64(arguments)
    expected = getattr(F, name)(total, **theirs) + (0 if residual is None else float64(residual))

    out = data.draw(st.sampled_from([None, x, residual]))
    if return_sum and out is not None:
        out = (out, skip)
    result = getattr(rv, name)(
        x,
        **arguments,
        skip=skip,
        return_sum=return_sum,
        residual=residual,
        activation=activation,
        out=out,
        candidate=candidate,
    )
    assert out is None or result is out
    if return_sum:
        result, result_sum = result
        assert_within(result_sum, total, 0)
    assert_near(result, ACTIVATIONS[activation](expected))
    for statistic in ("running_mean", "running_var"):
        if arguments.get(statistic) is not None:
            assert_near(arguments[statistic], theirs[statistic])


@given(st.data())
def test_random_calls(isa, data):
    check_random_call(data)


@given(st.data())
def test_the_reference(data):
    check_random_call(data, "reference")


def standardizing(module, x):
    """Each way to compute statistics of (N, 8, H, W)."""
    return [
        module.layer_norm(x, x.shape[-1:]),
        module.layer_norm(x, x.shape[1:]),
        module.rms_norm(x, x.shape[-1:], eps=1e-6),
        module.group_norm(x, 2),
        module.instance_norm(x),
        module.batch_norm(x, None, None, training=True),
    ]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(("mean", "deviation"), [(1e6, 1), (0, 1e30), (1e37, 1e36), (0, 1e-30)])
def test_offset_huge_and_tiny_values(isa, layout, mean, deviation):
    x = (torch.randn(2, 8, 9, 37) * deviation + mean).contiguous(memory_format=layout)
    # PyTorch's channels-last group norm cancels, even in float64.
    wide = x.double().contiguous()
    for actual, expected in zip(standardizing(rv, x), standardizing(F, wide), strict=True):
        assert_near(actual, expected, scale=expected.abs().max())
    expected = F.local_response_norm(x.double(), 5)
    assert_near(rv.local_response_norm(x, 5), expected, scale=0)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_a_special_value_reaches_only_what_depends_on_it(isa, layout, special):
    x = torch.randn(2, 8, 5, 19).contiguous(memory_format=layout)
    x[1, 2, 3, 4] = special
    for actual, expected in zip(standardizing(rv, x), standardizing(F, x.double()), strict=True):
        assert_near(actual, expected)
    assert_near(rv.local_response_norm(x, 3), F.local_response_norm(x.double(), 3))


def test_bfloat16_is_rounded_once():
    x, weight = torch.randn(5, 70).bfloat16(), torch.randn(70).bfloat16()
    expected = F.layer_norm(x.double(), (70,), weight.double())
    result = rv.layer_norm(x, 70, weight)
    assert result.dtype == torch.bfloat16
    assert_within(result, expected, 1e-5 + expected.abs() / 256)


def test_empty_tensors():
    mean, variance = torch.zeros(3), torch.ones(3)
    assert rv.batch_norm(torch.ones(0, 3, 2), mean, variance, training=True).shape == (0, 3, 2)
    assert (mean.tolist(), variance.tolist()) == ([0] * 3, [1] * 3)
    assert rv.layer_norm(torch.ones(2, 0), 0).shape == (2, 0)
    assert rv.group_norm(torch.ones(2, 4, 0), 2).shape == (2, 4, 0)


X = np.ones((2, 6, 4), np.float32)
SIX = np.ones(6, np.float32)
FROZEN = np.broadcast_to(SIX, (6,))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rv.layer_norm(X, 6), r"layer_norm: normalized_shape is .6., .* .2, 6, 4."),
        (lambda: rv.rms_norm(X, 4, SIX), r"rms_norm: weight has the shape .6., but must have .4."),
        (lambda: rv.layer_norm(X, 4, eps=-1), "eps is -1, but must be at least 0"),
        (lambda: rv.layer_norm(X, 4, skip=SIX), "skip has the shape .6., which does not broadcast"),
        (lambda: rv.layer_norm(X, 4, return_sum=True), "skip is missing, but return_sum is true"),
        (lambda: rv.group_norm(X, 4), "num_groups is 4, .* divide the input's 6 channels"),
        (lambda: rv.group_norm(SIX, 1), "input has the shape .6., .* at least 2 dimensions"),
        (lambda: rv.batch_norm(X, None, None), "running_var are missing, but training is false"),
        (lambda: rv.batch_norm(X, SIX, None), "running_var is missing, but running_mean is given"),
        (lambda: rv.batch_norm(X, FROZEN, SIX, training=True), "running_mean is read-only"),
        (lambda: rv.batch_norm(X, SIX, SIX, training=True), "overlaps"),
        (lambda: rv.instance_norm(X[..., :1]), "gives each variance one value"),
        (lambda: rv.local_response_norm(X, 0), "local_response_norm: size is 0"),
        (lambda: rv.local_response_norm(X, 3, beta=np.nan), "beta is nan, but must be finite"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()
