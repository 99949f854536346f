import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support import arrays, assert_within, float64

import ranvier as rv

attention = rv.scaled_dot_product_attention


def expected(q, k, v, mask=None, is_causal=False, causal_offset=0, **keywords):
    q, k, v = map(float64, (q, k, v))
    bias = torch.zeros(q.shape[-2], k.shape[-2], dtype=torch.float64)
    if is_causal:
        bias[torch.ones_like(bias).tril(causal_offset) == 0] = -math.inf
    if mask is not None:
        bias = bias + (float64(mask).log() if "bool" in str(mask.dtype) else float64(mask))
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return F.scaled_dot_product_attention(q, k, v, bias, **keywords)


def check(q, k, v, mask=None, **keywords):
    bound = 1e-5 * expected(q, k, abs(v), mask, **keywords)
    assert_within(attention(q, k, v, mask, **keywords), expected(q, k, v, mask, **keywords), bound)


@given(data=st.data())
def test_any_shapes_strides_and_masks(isa, data):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    queries, keys = pick(1, 2, 7, 15, 50, 101), pick(1, 5, 16, 67, 600)
    head, size = pick(1, 8, 32, 40, 130), pick(1, 16, 24, 80)
    batches = pick(
        [(), (), ()],
        [(2, 3), (2, 3), (2, 3)],
        [(2, 3), (1, 3), (3,)],
        [(2, 1, 2), (2, 1), ()],
        [(2, 4), (2, 2), (2, 2)],
        [(6,), (1,), (3,)],
    )
    q, k, v = (
        data.draw(arrays((*batch, *matrix)))
        for batch, matrix in zip(
            batches, [(queries, head), (keys, head), (keys, size)], strict=True
        )
    )
    keywords = {"enable_gqa": batches[0] in [(2, 4), (6,)], "scale": pick(None, None, -0.1)}
    if pick(False, True):
        keywords |= {"is_causal": True, "causal_offset": pick(0, keys - queries, -3, 20)}
    mask = None
    if kind := pick(None, "bool", "additive"):
        mask = data.draw(arrays([pick(n, 1) for n in (*batches[0], queries, keys)[pick(0, -2) :]]))
        if kind == "bool":
            mask = mask > -0.5
        else:
            mask[mask < -0.5] = -math.inf
    check(q, k, v, mask, **keywords)


@pytest.mark.parametrize("queries", [1, 60])
@pytest.mark.parametrize("additive", [False, True])
def test_hidden_keys_and_values_never_leak(isa, queries, additive):
    q, k, v = torch.randn(2, queries, 16), torch.randn(2, 700, 16), torch.randn(2, 700, 16)
    shown = torch.rand(700) < 0.7
    shown[:290] = shown[600:] = False
    mask = shown.float().log() if additive else shown
    check(q, k, v, mask)
    clean = attention(q, k, v, mask)
    k[0, ~shown] = v[1, ~shown] = math.nan
    k[1, ~shown] = v[0, ~shown] = math.inf
    assert torch.equal(attention(q, k, v, mask), clean)


@pytest.mark.parametrize("poisoned", [1, 2])
def test_nan_reaches_only_the_queries_that_see_it(isa, poisoned):
    inputs = torch.randn(3, 100, 8)
    clean = attention(*inputs, is_causal=True)
    inputs[poisoned, 70] = math.nan
    result = attention(*inputs, is_causal=True)
    assert torch.equal(result[:70], clean[:70])
    assert result[70:].isnan().all()


def test_a_sliding_window_and_the_lowest_finite_mask(isa):
    q, k, v = torch.randn(3, 2, 600, 16)
    band = torch.ones(600, 600, dtype=torch.bool).triu(-70)
    check(q, k, v, band, is_causal=True)
    check(q, k, v, ~band.T * torch.finfo().min)
    check(q, k, v, torch.full((600,), torch.finfo().min))


def test_many_blocks_of_queries_and_keys(isa):
    q, k, v = torch.randn(2, 700, 256), torch.randn(1, 710, 256), torch.randn(1, 710, 96)
    check(q, k, v, is_causal=True, causal_offset=10)


@pytest.mark.parametrize(("heads", "queries"), [(1, 1), (32, 1), (1, 50)])
def test_long_sums_do_not_drift(isa, heads, queries):
    k = torch.tensor([1.0]).repeat(100_000, 1)
    k[0] = 3.3
    check(torch.ones(heads, 1, queries, 1), k, torch.full((100_000, 2), 0.1))


def test_the_output_keeps_the_order_of_fused_heads():
    q, k, v = torch.randn(2, 70, 3, 4, 16).permute(2, 0, 3, 1, 4)
    check(q, k, v, is_causal=True)
    assert attention(q, k, v).transpose(1, 2).is_contiguous()


def test_empty_tensors():
    assert attention(torch.ones(0, 3, 4), torch.ones(0, 5, 4), torch.ones(0, 5, 2)).shape == (
        0,
        3,
        2,
    )
    assert torch.equal(
        attention(torch.ones(3, 4), torch.ones(0, 4), torch.ones(0, 2)), torch.zeros(3, 2)
    )
    check(torch.ones(3, 0), torch.ones(5, 0), torch.randn(5, 2))


@pytest.mark.parametrize(
    ("shapes", "keywords", "text"),
    [
        ([(4,), (5, 4), (5, 4)], {}, r"query has the shape \(4,?\), but must have at least 2"),
        ([(3, 4), (5, 2), (5, 4)], {}, r"key has \(5, 2\), but their head sizes"),
        ([(3, 4), (5, 4), (6, 4)], {}, r"value has \(6, 4\), but their sequence lengths"),
        ([(4, 3, 4), (2, 5, 4), (2, 5, 4)], {}, "unless enable_gqa is set"),
        ([(4, 3, 4), (3, 5, 4), (3, 5, 4)], {"enable_gqa": True}, "heads must divide"),
        ([(2, 1, 3, 4), (3, 1, 5, 4), (5, 4)], {}, "batch dimensions must broadcast"),
        ([(3, 4), (5, 4), (5, 4), (3, 4)], {}, r"attn_mask .* the scores' \(3, 5\)"),
        ([(3, 4)] * 3, {"dropout_p": 0.1}, "dropout_p is 0.1, but must be 0"),
        ([(3, 4)] * 3, {"causal_offset": 2}, "causal_offset is 2, but must be 0 unless is_causal"),
    ],
)
def test_errors(shapes, keywords, text):
    with pytest.raises(ValueError, match=f"scaled_dot_product_attention: .*{text}"):
        attention(*[np.ones(shape, np.float32) for shape in shapes], **keywords)


def test_type_errors():
    x = torch.ones(3, 3)
    with pytest.raises(TypeError, match="key has the type bfloat16, but must be float32"):
        attention(x, x.bfloat16(), x)
    with pytest.raises(TypeError, match="attn_mask has the type int64"):
        attention(x, x, x, x.long())
