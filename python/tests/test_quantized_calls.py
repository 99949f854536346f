"""8-bit products as Python calls them, and their layers, against PyTorch in float64."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import ranvier as rv

# Scales are powers of two, so every float32 step is exact, ties included.
INPUT = rv.Quantization("uint8", 2**-4, 131)
OUTPUT = rv.Quantization("int8", 2**-1, -7)
SKIP = rv.Quantization("uint8", 2**-2, 100)

PRODUCTS = {
    "linear": ((3, 5, 37), (20, 37), {}),
    "conv1d": ((2, 6, 11), (20, 3, 3), {"stride": 2, "padding": 1, "groups": 2}),
    "conv2d": ((2, 5, 7, 6), (20, 5, 3, 3), {"padding": 2, "dilation": 2}),
    "conv3d": ((1, 3, 4, 4, 4), (20, 3, 2, 2, 2), {"padding": 1}),
    "conv_transpose1d": ((2, 6, 5), (6, 10, 3), {"stride": 2, "groups": 2}),
    "conv_transpose2d": ((1, 5, 4, 3), (5, 20, 3, 3), {"stride": 2, "output_padding": 1}),
    "conv_transpose3d": ((1, 3, 2, 3, 2), (3, 20, 2, 2, 2), {"padding": (0, 1, 0)}),
}


def integers(shape, dtype):
    limits = torch.iinfo(dtype)
    return torch.randint(limits.min, limits.max + 1, shape, dtype=dtype)


def real(values, quantization):
    return (values.double() - quantization.zero_point) * quantization.scale


def layer_for(name):
    return getattr(rv, "Quantized" + name.title().replace("_", "").replace("D", "d"))


@pytest.mark.parametrize("name", PRODUCTS)
def test_functions_and_layers_quantize_after_the_residual_and_the_activation(name, any_isa):
    input_shape, weight_shape, options = PRODUCTS[name]
    x, w = integers(input_shape, torch.uint8), integers(weight_shape, torch.int8)
    scales = 2.0 ** torch.randint(-8, -5, (20,))
    bias = torch.randint(-9, 9, (20,)).float()
    sums = getattr(F, name)(real(x, INPUT), w.double() - 3, **options)
    per_channel = (20, *[1] * (w.ndim - 2))
    skip = integers(sums.shape, torch.uint8)
    result = sums * scales.view(per_channel) + bias.view(per_channel) + real(skip, SKIP)
    expected = ((result.relu() / OUTPUT.scale).round() + OUTPUT.zero_point).clamp(-128, 127)
    assert expected.unique().numel() > 30

    options = options | {
        "weight_scale": scales,
        "weight_zero_point": 3,
        "activation": "relu",
        "output_quantization": OUTPUT,
    }
    of_input = {"input_scale": INPUT.scale, "input_zero_point": INPUT.zero_point}
    function = getattr(rv, "quantized_" + name)
    fixed = layer_for(name)(w, bias, input_quantization=INPUT, residual=SKIP, **options)
    dynamic = layer_for(name)(w, bias, residual=SKIP, **options)
    results = [function(x, w, bias, residual=(skip, SKIP), **of_input, **options)]
    for each in (w, bias, scales):
        each.zero_()
    results += [fixed(x, residual=skip), dynamic(x, residual=skip, **of_input)]
    for actual in results:
        torch.testing.assert_close(actual, expected.to(torch.int8), rtol=0, atol=0)


@pytest.mark.parametrize("per_row", [False, True])
@pytest.mark.parametrize("dtype", [np.uint8, torch.int8])
def test_a_layer_follows_the_scale_of_each_call(dtype, per_row, any_isa):
    w = integers((9, 40), torch.int8)
    layer = rv.QuantizedLinear(w, weight_scale=0.5, epilogue=["mul"])
    gate = torch.randn(9)
    for x in (torch.randn(2, 3, 40), torch.rand(2, 3, 40) * 50 - 7):
        q, scale, zero_point = rv.quantize_dynamic(x, dtype=dtype, per_row=per_row)
        expected = F.linear((q.double() - zero_point) * scale, w.double() / 2) * gate
        actual = layer(q, scale, zero_point, operands=[gate])
        torch.testing.assert_close(actual.double(), expected, rtol=1e-6, atol=0)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (np.full((1, 2), 255, np.uint8), np.full((1, 2), 127, np.int8), 64770),
        (np.full((1, 64), -128, np.int8), np.full((1, 64), -128, np.int8), 1048576),
    ],
)
def test_extreme_products_do_not_saturate(a, b, expected, any_isa):
    for sums in (rv.quantized_linear(a, b), rv.quantized_matmul(a, b.T), rv.QuantizedLinear(b)(a)):
        assert (sums.dtype, sums.tolist()) == (np.int32, [[expected]])


def test_padding_stands_for_zero(any_isa):
    x, w = np.full((1, 1, 3, 3), 130, np.uint8), np.ones((1, 1, 3, 3), np.int8)
    expected = [[[[8, 12, 8], [12, 18, 12], [8, 12, 8]]]]
    assert rv.quantized_conv2d(x, w, padding=1, input_zero_point=128).tolist() == expected
    assert rv.QuantizedConv2d(w, padding=1, weight_scale=1)(x, 1, 128).tolist() == expected


@pytest.mark.parametrize("dtype", ["int8", torch.int8, np.int8, np.dtype("int8")])
def test_numbers_stand_for_scales_and_zero_points(dtype):
    x = np.array([-100, -0.75, 0.25, 1, 100], np.float32)
    q = rv.quantize(x, 0.5, -5, dtype=dtype)
    assert (q.dtype, q.tolist()) == (np.int8, [-128, -7, -5, -3, 127])
    assert rv.dequantize(q, np.float32(0.5), np.int64(-5)).tolist() == [-61.5, -1, 0, 1, 66]
    assert rv.Quantization(dtype, 0.5).dtype == "int8"


X, W = np.zeros((2, 4), np.uint8), np.zeros((3, 4), np.int8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: rv.quantize(X.astype("f"), 1, -5),
            "quantize: zero_point is -5, which is no uint8",
        ),
        (lambda: rv.quantize(X.astype("f"), 0.0), "quantize: scale is 0.0, but must be a positive"),
        (lambda: rv.quantize(X.astype("f"), 1, 3, dtype=torch.int64), "quantize: dtype .* int64"),
        (lambda: rv.dequantize(X, 1, 1.5), "dequantize: zero_point must be an integer"),
        (lambda: rv.quantized_linear(X, W, weight_zero_point=128), "is 128, which is no int8"),
        (lambda: rv.quantized_linear(X, W, input_scale=1), "weight_scale is missing"),
        (lambda: rv.quantized_linear(X, W, output_quantization=1), "must be a Quantization"),
        (lambda: rv.quantized_linear(X, W, residual=(X, 1)), "an array and its Quantization"),
        (lambda: rv.QuantizedLinear(W, input_quantization=0.5), "must be a Quantization"),
        (lambda: rv.QuantizedLinear(W, weight_scale=np.ones(2, "f")), "weight_scale has the shape"),
        (lambda: rv.QuantizedLinear(W, weight_scale=1)(X), "input_scale comes with each call"),
        (lambda: rv.QuantizedLinear(W)(X, None, 3), "input_zero_point comes with each call"),
        (lambda: rv.Linear(W.astype("f"))(X, 1), "input_scale comes with each call"),
        (
            lambda: rv.QuantizedLinear(W, weight_scale=1, input_quantization=OUTPUT)(X),
            "input has the type uint8, but input_quantization has int8",
        ),
    ],
)
def test_errors(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
