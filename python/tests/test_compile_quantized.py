"""PyTorch's int8 routes under torch.compile, against eager."""

import warnings

import pytest
import torch
import torch.ao.quantization.fx._decomposed
import torch.nn.functional as F
from compile_support import Block, assert_same, check, compiled, fresh_dynamo, trained  # noqa: F401
from torch import nn

from ranvier.torch import explain

qd = torch.ops.quantized_decomposed
U8, S8 = (0, 255, torch.uint8), (-128, 127, torch.int8)


def integers(*shape):
    return torch.randint(-128, 128, shape, dtype=torch.int8)


def rounded(x, scale, zero_point):
    q = qd.quantize_per_tensor.default(x, scale, zero_point, *U8)
    return qd.dequantize_per_tensor.default(q, scale, zero_point, *U8)


class Weights(nn.Module):
    """Scales are powers of two, so that floats sum exactly too, and ties fall the same way."""

    def __init__(self, *shape):
        super().__init__()
        self.register_buffer("values", integers(*shape))
        self.register_buffer("scales", 2.0 ** torch.randint(-10, -8, shape[:1]))
        self.register_buffer("zero_points", torch.zeros(shape[0], dtype=torch.int64))

    def forward(self):
        return qd.dequantize_per_channel(self.values, self.scales, self.zero_points, 0, *S8)


class Static(nn.Module):
    def __init__(self):
        super().__init__()
        self.filters, self.matrix = Weights(8, 8, 3, 3), Weights(5, 72)

    def forward(self, x):
        x = rounded(x, 2**-5, 120)
        x = rounded((F.conv2d(x, self.filters(), padding=1) + x).relu(), 2**-4, 3)
        return F.linear(rounded(F.max_pool2d(x, 2), 2**-4, 3).flatten(1), self.matrix())


@pytest.mark.parametrize("freeze", [False, True])
def test_an_exported_static_model_multiplies_integers(freeze):
    x = torch.randn(2, 8, 6, 6)
    model = torch.export.export(Static(), (x,)).module()
    operators = check(model, x, options={"freeze": freeze})
    assert {"quantized_conv2d", "quantized_linear"} <= set(operators)
    assert {"conv2d", "linear"}.isdisjoint(operators)
    if freeze:
        assert "any" not in operators  # The zero points are constants, and were checked once.
    else:
        model.filters.values.copy_(integers(8, 8, 3, 3))
        model.filters.zero_points.fill_(2)
        check(model, x, options={"freeze": freeze})


@pytest.mark.slow
def test_an_exported_float_model_is_one_graph():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.block, self.table = Block(), nn.Embedding(9, 8)
            self.head = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 8), nn.GELU(), nn.ReLU6(True))

        def forward(self, x, ids):
            x = F.interpolate(F.interpolate(x, scale_factor=1.5), (5, 7), mode="bilinear")
            x = F.adaptive_avg_pool2d(F.hardswish(self.block(x)), 2).flatten(2).transpose(1, 2)
            x = self.head(torch.cat([x[:, 1:], self.table(ids)], 1))
            return F.scaled_dot_product_attention(x, x, x).softmax(-1)[:, -1] * ids[:, :1].float()

    inputs = torch.randn(2, 8, 6, 6), torch.randint(9, (2, 3))
    check(torch.export.export(trained(Model()), inputs).module(), *inputs)


def per_tensor(x):
    scale, zero_point = qd.choose_qparams.tensor(x, 0, 127, 1e-7, torch.uint8)
    q = qd.quantize_per_tensor.tensor(x, scale, zero_point, 0, 127, torch.uint8)
    return qd.dequantize_per_tensor.tensor(q, scale, zero_point, 0, 127, torch.uint8)


def symmetric(x):
    parameters = qd.choose_qparams_symmetric.tensor(x, 0, 255, 1e-7, torch.uint8)
    q = qd.quantize_per_tensor.tensor(x, *parameters, *U8)
    return qd.dequantize_per_tensor.tensor(q, *parameters, *U8)


def per_token(x, choose=qd.choose_qparams_per_token):
    parameters = choose(x, torch.int8)
    q = qd.quantize_per_token(x, *parameters, *S8)
    return qd.dequantize_per_token(q, *parameters, *S8, torch.float32)


def per_token_asymmetric(x):
    return per_token(x, qd.choose_qparams_per_token_asymmetric)


@pytest.mark.parametrize("route", [per_tensor, symmetric, per_token, per_token_asymmetric])
def test_dynamic_quantization_multiplies_integers(route):
    weights, bias = Weights(7, 24), torch.randn(7)

    def model(x):
        return F.linear(route(x), weights(), bias)

    for x in (torch.randn(2, 3, 24) + 0.5, torch.zeros(2, 5, 24), -torch.rand(2, 4, 24)):
        assert "quantized_linear" in check(model, x, dynamic=True)


def test_narrow_ranges_and_each_form_of_parameter():
    def model(x, scales, zero_points):
        per_channel = qd.quantize_per_channel(x, scales, zero_points, -2, -8, 7, torch.int8)
        return (
            qd.quantize_per_tensor(x, 2**-6, 0, -127, 127, torch.int8),
            qd.quantize_per_tensor(x.bfloat16(), 2**-5, 60, 0, 127, torch.uint8),
            qd.quantize_per_tensor.tensor(x, scales[0], zero_points[0], -3, 9, torch.int8),
            per_channel,
            qd.dequantize_per_channel(per_channel, scales, None, 1, *S8, out_dtype=torch.float16),
        )

    x = (torch.randn(2, 3, 40) * 128).round() / 64
    check(model, x, torch.tensor([0.25, 0.125, 0.5]), torch.tensor([1, -2, 0], dtype=torch.int32))


def test_int_mm():
    def model(a, b, scales):
        return torch._int_mm(a, b.t()), torch._int_mm(a[:2], b.t()) * scales

    assert "quantized_matmul" in check(model, integers(20, 64), integers(8, 64), torch.rand(8))


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32])
def test_views_and_conversions_of_small_integers(dtype):
    def model(q):
        part = q.t()[1:, ::2]
        return part.contiguous(), part.float() / 3, q.long() + 1, q.bool(), q.half(), q * 0.5

    check(model, integers(5, 40).to(dtype))


def test_a_zero_point_outside_its_type_goes_to_pytorch():
    def model(q, zero_points):
        return qd.dequantize_per_channel(q, torch.ones(2), zero_points, 0, *S8)

    q = integers(2, 5)
    check(model, q, torch.tensor([0, 127]))
    report = explain(compiled(model), q, torch.tensor([0, 128]))
    assert_same(report.result, model(q, torch.tensor([0, 128])))
    assert "zero point does not fit" in str(report)


def test_other_forms_stay_right():
    def model(x, q, scales):
        zeros = torch.zeros(4, 2)
        return (
            *qd.choose_qparams.tensor(x, 0, 255, 1e-7, torch.uint8),
            qd.quantize_per_tensor(x, 0.001, 0, -32768, 32767, torch.int16),
            qd.quantize_per_tensor(x, 0.01, 300, *U8),
            qd.dequantize_per_channel(q, scales, None, 0, *S8),
            qd.quantize_per_channel(
                x * 1e6, scales + 1, zeros[:, 0], 0, -(2**30), 2**30, torch.int32
            ),
            qd.dequantize_per_channel_group(q, zeros + 2, zeros, *S8, 4, torch.float32),
            (x * 200).long().to(torch.int8),
            q * q,
            q[x[0].long().clamp(0, 3)],
        )

    check(model, torch.randn(4, 8), integers(4, 8), torch.rand(4).double(), whole=False)


@pytest.mark.parametrize("static", [False, True])
def test_eager_quantized_modules_stay_in_pytorch(static):
    quantization = torch.ao.quantization
    x = torch.randn(3, 8)
    model = nn.Sequential(quantization.QuantStub(), nn.Linear(8, 4), quantization.DeQuantStub())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch deprecates all of this.
        if static:
            model.qconfig = quantization.default_qconfig
            model = quantization.quantize(model.eval(), lambda observed: observed(x), ())
        else:
            model = quantization.quantize_dynamic(model.eval())
        operators = check(lambda x: model(x.tanh()).relu(), x, whole=False)
    assert not any("linear" in each for each in operators)
