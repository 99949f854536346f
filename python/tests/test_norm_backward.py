import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support import arrays, assert_within, float64

import ranvier as rv

NORMS = ["layer_norm", "rms_norm"]
EPS = {"layer_norm": 1e-5, "rms_norm": 2**-23}
ROUNDING = {torch.float32: 0, torch.bfloat16: 2**-8, torch.float16: 2**-11}


def autograd(name, grad_output, total, shape, weight, eps):
    """The three gradients in float64, each with the bound on its error."""
    dy, x = float64(grad_output), float64(total).requires_grad_()
    w = torch.ones(shape).double() if weight is None else float64(weight)
    b = torch.zeros(shape).double().requires_grad_()
    z = getattr(F, name)(x, shape, eps=eps)
    gradients = torch.autograd.grad(z * w.requires_grad_() + b, (x, w, b), dy)

    axes = tuple(range(-len(shape), 0))
    centred = x - x.mean(axes, keepdim=True) if name == "layer_norm" else x
    deviation = (centred.square().mean(axes, keepdim=True) + eps).sqrt()
    size, g = 1 + z.abs(), (dy * w).abs()
    scales = (
        (g + size * (g * size).mean(axes, keepdim=True)) / deviation,
        (dy.abs() * size).sum_to_size(shape),
        dy.abs().sum_to_size(shape),
    )
    return list(gradients), [1e-5 * scale.detach() for scale in scales]


def check(name, grad_output, x, shape, weight=None, *, skip=None, grad_sum=None, **options):
    total = x if skip is None else (float64(x) + float64(skip)).float()
    eps = options.get("eps", EPS[name])
    expected, bounds = autograd(name, grad_output, total, shape, weight, eps)
    if grad_sum is not None:
        expected[0] = expected[0] + float64(grad_sum)
    result = getattr(rv, f"{name}_backward")(
        grad_output, x, shape, weight, skip=skip, grad_sum=grad_sum, **options
    )
    count = 3 if options.get("parameter_gradients", True) else 1
    results = result if count == 3 else [result]
    for actual, wanted, bound in zip(results, expected[:count], bounds[:count], strict=True):
        rounding = 2**-23 + ROUNDING.get(actual.dtype, 0)
        assert_within(actual, wanted, bound + rounding * wanted.abs())
    return result


def check_random_call(data, candidate=None):
    sizes = st.sampled_from([1, 2, 3, 7, 16, 19, 40])
    shape = tuple(data.draw(st.lists(sizes, min_size=1, max_size=3)))
    last = shape[data.draw(st.integers(0, len(shape) - 1)) :]
    grad_output, x = data.draw(arrays(shape)), data.draw(arrays(shape))
    grad_sum = data.draw(st.none() | arrays(shape))
    parameter_gradients = data.draw(st.booleans())
    out = data.draw(st.sampled_from([None, grad_output, x, grad_sum]))
    if parameter_gradients and out is not None:
        out = (out, data.draw(arrays(last)), data.draw(arrays(last)))
    result = check(
        data.draw(st.sampled_from(NORMS)),
        grad_output,
        x,
        last,
        data.draw(st.none() | arrays(last)),
        skip=data.draw(st.none() | arrays(shape) | arrays(last)),
        grad_sum=grad_sum,
        parameter_gradients=parameter_gradients,
        out=out,
        candidate=candidate,
        **data.draw(st.sampled_from([{}, {"eps": 0.1}])),
    )
    assert out is None or result is out


@given(st.data())
def test_random_calls(isa, data):
    check_random_call(data)


@given(st.data())
def test_the_reference(data):
    check_random_call(data, "reference")


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize("dtype", ROUNDING)
@pytest.mark.parametrize("weight_dtype", [None, *ROUNDING])
def test_gradients_have_the_types_of_their_tensors(name, dtype, weight_dtype):
    grad_output, x, skip, grad_sum = torch.randn(4, 37, 70).to(dtype)
    weight = weight_dtype and torch.randn(70).to(weight_dtype)
    result = check(name, grad_output, x, (70,), weight, skip=skip, grad_sum=grad_sum)
    assert [each.dtype for each in result] == [dtype] + 2 * [weight_dtype or dtype]


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize(
    ("mean", "deviation", "eps"), [(1e6, 1, 1e-5), (0, 1e30, 1e-5), (0, 1e-30, 0), (0, 1e-4, None)]
)
def test_offset_huge_and_tiny_values(isa, name, mean, deviation, eps):
    x = torch.randn(9, 37) * deviation + mean
    options = {} if eps is None else {"eps": eps}
    check(name, torch.randn(9, 37), x, (37,), torch.randn(37), **options)


@pytest.mark.parametrize("candidate", [None, "reference"])
def test_no_rows_give_zero_parameter_gradients(candidate):
    empty = torch.ones(2, 0, 5)
    out = (empty, torch.ones(5), torch.ones(5))
    rv.layer_norm_backward(empty, empty, 5, out=out, candidate=candidate)
    assert [each.tolist() for each in out[1:]] == [[0] * 5] * 2
    assert rv.rms_norm_backward(empty, empty, 5, parameter_gradients=False).shape == (2, 0, 5)


def test_empty_rows():
    empty = torch.ones(2, 0)
    assert [each.shape for each in rv.rms_norm_backward(empty, empty, 0)] == [(2, 0), (0,), (0,)]


X = np.ones((2, 6, 4), np.float32)
FOUR = np.ones(4, np.float32)
SIX = np.ones(6, np.float32)


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"normalized_shape": 6}, ValueError, r"normalized_shape is .6., .* .2, 6, 4."),
        ({"grad_output": X[0]}, ValueError, "grad_output has the shape .6, 4., but must have"),
        ({"grad_output": X.astype(np.int64)}, TypeError, "grad_output .*int64"),
        ({"grad_sum": FOUR}, ValueError, "grad_sum has the shape .4., but must have .2, 6, 4."),
        ({"weight": SIX}, ValueError, "weight has the shape .6., but must have .4."),
        ({"skip": SIX}, ValueError, "skip has the shape .6., which does not broadcast"),
        ({"eps": -1}, ValueError, "eps is -1, but must be at least 0"),
        ({"out": X}, ValueError, "there are 1 outputs, but there must be 3"),
        ({"out": (X, FOUR, SIX)}, ValueError, "grad_bias has the shape .6., but must have .4."),
        ({"out": (X, FOUR, FOUR)}, ValueError, "grad_bias overlaps grad_weight"),
        ({"weight": FOUR, "out": (X, FOUR, SIX[:4])}, ValueError, "grad_weight overlaps weight"),
    ],
)
def test_errors(name, change, error, message):
    arguments = {"grad_output": X, "input": X, "normalized_shape": 4} | change
    with pytest.raises(error, match=f"{name}_backward: {message}"):
        getattr(rv, f"{name}_backward")(**arguments)
