"""What torch.compile's operators are fused into."""

import pytest
import torch
import torch.nn.functional as F
from compile_support import (
    Block,
    check,
    fresh_dynamo,  # noqa: F401
    trained,
)


def attention_from_parts(q, k, v, mask):
    scores = q @ k.transpose(-1, -2) / q.shape[-1] ** 0.5
    scores = scores.masked_fill(mask, -torch.inf) if mask.dtype == torch.bool else scores + mask
    return scores.softmax(-1) @ v


def repeat_heads(x):
    b, h, t, d = x.shape
    return x[:, :, None].expand(b, h, 2, t, d).reshape(b, 2 * h, t, d)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_frozen_block_is_two_convolutions(layout):
    x = torch.randn(2, 8, 9, 9).to(memory_format=layout)
    assert check(trained(Block()), x, options={"freeze": True}) == ["conv2d", "conv2d"]


def test_operators_are_found_from_their_parts():
    def block(x, w):
        centred = x - x.mean(-1, keepdim=True)
        y = centred / torch.sqrt(centred.pow(2).mean(-1, keepdim=True) + 1e-5) * w + w
        y = y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + 1e-6) * w
        return 0.5 * y * (1 + torch.tanh(0.7978845608028654 * (y + 0.044715 * torch.pow(y, 3.0))))

    assert check(block, torch.randn(5, 16), torch.randn(16)) == ["layer_norm", "rms_norm"]


def test_steps_join_a_product_past_a_reshape():
    def block(x, w, b):
        y = F.gelu(torch.addmm(b, x.view(-1, 8), w).view(2, 3, 8))
        return (x + torch.addmm(b, y.view(-1, 8), w).view(2, 3, 8)).sum(0)

    ran = check(block, torch.randn(2, 3, 8), torch.randn(8, 8), torch.randn(8))
    assert ran == ["matmul", "matmul", "sum"]


def test_hardswish_is_found_from_its_parts():
    x, w = 3 * torch.randn(9, 8), torch.randn(8, 8)
    for gate in (F.hardsigmoid, lambda y: (y + 3).clamp(0, 6) / 6):
        assert check(lambda x, gate=gate: (y := x @ w) * gate(y), x) == ["matmul"]
    check(lambda y: y * (y + 3).clamp(0, 5.9) / 6, x)


def test_a_near_miss_is_not_taken_for_gelu():
    check(lambda y: y * torch.sigmoid(1.702 * y), 3 * torch.randn(50))


@pytest.mark.parametrize("fill", [None, -torch.inf, torch.finfo().min])
def test_attention_from_parts_keeps_the_meaning_of_a_fully_masked_row(fill):
    q, (k, v) = torch.randn(2, 4, 6, 8), torch.randn(2, 2, 2, 6, 8)
    mask = torch.ones(6, 6).triu() > 0
    mask = mask if fill is None else torch.zeros(6, 6).masked_fill(mask, fill)
    ran = check(
        lambda q, k, v: attention_from_parts(q, repeat_heads(k), repeat_heads(v), mask), q, k, v
    )
    assert "scaled_dot_product_attention" in ran
    assert not {"matmul", "softmax", "cast"} & set(ran)


def test_attention_as_the_onnx_exporters_spell_it():
    def attention(q, k, v, mask):
        keys = repeat_heads(k).reshape(8, 6, 8).transpose(1, 2).reshape(2, 4, 8, 6)
        weights = ((q * 0.6) @ (keys * 0.6) + mask).softmax(-1)
        return torch.where(weights.isnan(), 0, weights) @ repeat_heads(v)

    q, (k, v) = torch.randn(2, 4, 6, 8), torch.randn(2, 2, 2, 6, 8)
    mask = torch.full((6, 6), -torch.inf).triu()
    assert check(attention, q, k, v, mask) == ["scaled_dot_product_attention"]


@pytest.mark.parametrize(
    ("taps", "settings", "parts"),
    [
        ((7,), {"padding": 9, "dilation": 3}, 2),
        ((11,), {"padding": 0, "groups": 2}, 3),
        ((8,), {"padding": "same"}, 2),
        ((1, 9), {"padding": (1, 2), "stride": (2, 1)}, 3),
        ((7,), {"stride": 2}, 1),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_a_long_kernel_is_a_sum_of_short_ones(taps, settings, parts):
    conv = (torch.nn.Conv1d, torch.nn.Conv2d)[len(taps) - 1](64, 64, taps, **settings)
    x = torch.randn(2, 64, *[3] * (len(taps) - 1), 90)
    gate = torch.randn_like(conv(x))
    ran = check(lambda x: (conv(x) * gate).relu(), x, options={"freeze": parts == 2})
    assert sum(name.startswith("conv") for name in ran) == parts
