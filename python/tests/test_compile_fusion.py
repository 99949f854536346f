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


def test_a_layer_norm_is_found_from_a_variance():
    def norm(x):
        variance = x.var(-1, keepdim=True, unbiased=False)
        return (x - x.mean(-1, keepdim=True)) / torch.sqrt(variance + 1e-5)

    assert check(norm, torch.randn(5, 16)) == ["layer_norm"]


def channels_last(*shape):
    return torch.randn(shape).contiguous(memory_format=torch.channels_last)


def test_a_group_norm_is_found_between_reshapes():
    def block(x, w, per_group, per_channel):
        y = F.conv2d(x, w)
        y = F.group_norm(y.reshape(2, 4, -1), 2, *per_group).reshape(y.shape)
        return F.conv2d(F.silu(y * per_channel[0] + per_channel[1]), w)

    weights = torch.randn(8, 8, 1, 1), torch.randn(2, 4), torch.randn(2, 8, 1, 1)
    frozen = [torch.nn.Parameter(each) for each in weights]
    ran = check(block, torch.randn(2, 8, 5, 3), *frozen, options={"freeze": True})
    assert ran == ["conv2d", "group_norm", "conv2d"]
    check(block, torch.randn(2, 8, 5, 3), *weights)


def test_a_channel_shuffle_is_found_between_reshapes():
    def shuffle(x, *split):
        return x.reshape(split).transpose(1, 2).reshape(x.shape).sum(2)

    x = channels_last(2, 6, 4, 5)
    assert check(shuffle, x, 2, 2, 3, 20) == ["channel_shuffle", "sum"]
    assert "channel_shuffle" not in check(shuffle, x, 2, 3, 8, 5)


def test_results_are_written_through_views():
    def heads(x, w, v):
        boxes = [
            F.conv2d(each, w).permute(0, 2, 3, 1).reshape(2, -1, 4) for each in (x, x[..., 1:])
        ]
        return torch.cat(boxes, 1), (x.reshape(-1, 5) @ v).view(2, -1)

    ran = check(heads, torch.randn(2, 3, 4, 5), torch.randn(8, 3, 1, 1), torch.randn(5, 6))
    assert ran == ["conv2d", "conv2d", "matmul"]


def test_a_concatenation_keeps_the_layout_of_permuted_inputs():
    def function(x, w):
        image = F.linear(x, w).transpose(1, 2).unflatten(2, (3, 5))
        return torch.cat([image, F.linear(x, w + 1).transpose(1, 2).unflatten(2, (3, 5))], 1).sum(1)

    assert "cast" not in check(function, torch.randn(2, 15, 4), torch.randn(6, 4))


def test_patches_of_a_channels_last_image():
    def function(x, w):
        patches = F.conv2d(x, w).view(2, 4, 3, 2, 5, 2).permute(0, 1, 3, 5, 2, 4)
        return F.conv2d(patches.reshape(2, 4, 4, 15), w)

    ran = check(function, torch.randn(2, 4, 6, 10), torch.randn(4, 4, 1, 1))
    assert ran == ["conv2d", "cast", "conv2d"]


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("parts", ["S", "SL", "LSL", "STL", "TS"])
def test_channels_are_mixed_before_an_image_is_enlarged(parts, freeze):
    conv = torch.nn.Conv2d(48 * len(parts), 7, 1)

    def function(large, small, tiny, gate):
        images = {
            "L": large,
            "S": F.interpolate(small, (9, 11), mode="bicubic"),
            "T": F.interpolate(tiny, (9, 11)),
        }
        joined = torch.cat([images[each] for each in parts], 1) if parts[1:] else images[parts]
        return (conv(joined) * gate).relu()

    images = [torch.randn(2, 48, *size) for size in [(9, 11), (4, 5), (1, 1)]]
    ran = check(function, *images, torch.randn(2, 7, 9, 11), options={"freeze": freeze})
    assert ran.count("interpolate") == len(parts) - parts.count("L")
    assert ran.count("conv2d") == ran.count("interpolate") + ("L" in parts)
    assert ran.index("conv2d") < ran.index("interpolate")


@pytest.mark.parametrize(
    ("resizing", "window", "joins"),
    [
        ({"scale_factor": 2.0}, {"padding": 1}, True),
        ({"size": (24, 26), "mode": "nearest-exact"}, {"padding": "same", "bias": False}, True),
        ({"scale_factor": 2.0}, {"padding": (1, 0)}, False),
        ({"scale_factor": 2.0}, {"padding": 2, "dilation": 2}, False),
        ({"scale_factor": (2.0, 3.0)}, {"padding": 1}, False),
        ({"scale_factor": 2.0, "mode": "bilinear"}, {"padding": 1}, False),
    ],
)
def test_doubled_pixels_join_a_convolution(resizing, window, joins):
    conv = torch.nn.Conv2d(5, 6, 3, **window)
    x = torch.randn(2, 5, 12, 13)
    ran = check(lambda x: conv(F.interpolate(x, **resizing)).relu(), x, options={"freeze": True})
    assert ran == (["conv_transpose2d"] if joins else ["interpolate", "conv2d"])


def test_steps_join_a_product_past_a_reshape():
    def block(x, w, b):
        y = F.gelu(torch.addmm(b, x.view(-1, 8), w).view(2, 3, 8))
        return (x + torch.addmm(b, y.view(-1, 8), w).view(2, 3, 8) * b * 0.3).sum(0)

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
