import math
import random

import pytest
import torch
import torch.nn.functional as F
from support import assert_within

import ranvier as rv

backward = rv.scaled_dot_product_attention_backward
ROUNDING = {torch.float32: 0, torch.bfloat16: 2**-8, torch.float16: 2**-11}


def autograd(grad_output, tensors, mask, is_causal=False, causal_offset=0, **options):
    wide = [each.double().requires_grad_() for each in tensors]
    bias = torch.zeros(wide[0].shape[-2], wide[1].shape[-2]).double()
    if is_causal:
        bias.masked_fill_(torch.ones_like(bias).tril(causal_offset) == 0, -math.inf)
    if mask is not None:
        bias = bias.where(mask, -math.inf) if mask.dtype == torch.bool else bias + mask
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        output = F.scaled_dot_product_attention(*wide, bias, **options)
    return torch.autograd.grad(output, wide, grad_output.double())


def check(grad_output, tensors, mask=None, candidate=None, **options):
    results = backward(grad_output, *tensors, mask, candidate=candidate, **options)
    expected = autograd(grad_output, tensors, mask, **options)
    for actual, wanted, tensor in zip(results, expected, tensors, strict=True):
        assert actual.dtype == tensor.dtype
        bound = 1e-5 * wanted.abs().max().clamp(min=1) + ROUNDING[actual.dtype] * wanted.abs()
        assert_within(actual, wanted, bound)
    return results


def check_random(seed, candidate):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    dtype = draw.choice([torch.float32, torch.float32, torch.bfloat16, torch.float16])
    most = 20 if candidate else draw.choice([20, 150])
    queries, keys = draw.randint(1, most), draw.randint(1, most)
    size, value_size = (draw.choice([1, 7, 16, 40, 70]) for _ in range(2))
    options = {"enable_gqa": draw.random() < 0.5, "scale": draw.choice([None, 0.1])}
    if draw.random() < 0.5:
        options |= {"is_causal": True, "causal_offset": draw.choice([0, 0, -3, 40])}

    def tensor(*shape):
        order = draw.sample(range(4), 4)
        stored = torch.randn([shape[dim] for dim in order]).to(dtype)
        return stored.permute([order.index(dim) for dim in range(4)])

    heads = [1, 2, 4] if options["enable_gqa"] else [1, 4]
    batches = draw.choice([(2, 2, 2), (2, 2, 2), (2, 1, 1), (1, 2, 1), (1, 2, 2)])
    tensors = (
        tensor(batches[0], 4, queries, size),
        tensor(batches[1], draw.choice(heads), keys, size),
        tensor(batches[2], draw.choice(heads), keys, value_size),
    )
    mask = tensor(*(draw.choice([1, each, each]) for each in (2, 4, queries, keys)))
    shown = (mask > draw.choice([-1, 1])) & (torch.arange(mask.shape[-1]) >= draw.choice([0, 17]))
    mask = draw.choice([None, shown, mask.where(shown, -math.inf)])
    check(tensor(2, 4, queries, value_size), tensors, mask, candidate, **options)


def test_random_problems(isa):
    for seed in range(30):
        check_random(seed, None)


def test_the_reference():
    for seed in range(30, 42):
        check_random(seed, "reference")


@pytest.mark.parametrize("is_causal", [False, True])
def test_one_long_head_is_shared_out(is_causal):
    grad_output, *tensors = torch.randn(4, 600, 8)
    check(grad_output, tensors, is_causal=is_causal)


def test_many_terms_are_carried_into_float64():
    # Forty strips in each task, and forty shares in each gradient.
    grad_output, query = torch.randn(2, 40, 3800, 2)
    check(grad_output, (query, *torch.randn(2, 1, 1, 3, 2)[:, 0].expand(2, 40, 3, 2)))
    check(grad_output[:, None, :5], (query[:, None, :5], *torch.randn(2, 3, 2)))


def test_gradients_keep_the_order_of_their_inputs():
    grad_output, *tensors = torch.randn(2, 9, 4, 3, 8).permute(2, 0, 3, 1, 4)
    for gradient in check(grad_output, tensors):
        assert gradient.transpose(1, 2).is_contiguous()


@pytest.mark.parametrize("candidate", ["fused", "reference"])
@pytest.mark.parametrize("additive", [False, True])
def test_what_is_hidden_reaches_nothing(candidate, additive):
    grad_output, query, key, value = torch.randn(4, 20, 5)
    mask = torch.ones(20, 20, dtype=torch.bool)
    mask[3] = mask[:, 7] = False
    if additive:
        mask = torch.zeros(20, 20).where(mask, -math.inf)
    expected = check(grad_output, (query, key, value), mask, candidate)
    assert not expected[0][3].any()
    grad_output[3] = query[3] = key[7] = value[7] = math.nan
    results = backward(grad_output, query, key, value, mask, candidate=candidate)
    assert all(map(torch.equal, results, expected))


def test_a_nan_that_is_seen_propagates():
    grad_output, query, key, value = torch.randn(4, 20, 5)
    key[7] = math.nan
    grad_query = backward(grad_output, query, key, value, is_causal=True)[0]
    assert grad_query[:7].isfinite().all()
    assert grad_query[7:].isnan().all()


@pytest.mark.parametrize("sizes", [(0, 3, 4), (2, 0, 4), (2, 3, 0)])
def test_empty_sizes_give_zeros(sizes):
    queries, keys, size = sizes
    tensors = torch.ones(queries, 4), torch.ones(keys, 4), torch.ones(keys, size)
    out = tuple(map(torch.ones_like, tensors))
    backward(torch.ones(queries, size), *tensors, out=out)
    assert not any(each.any() for each in out)


def test_errors_name_the_argument():
    x = torch.ones(2, 3, 4)
    with pytest.raises(ValueError, match=r"backward: grad_output has the shape .2, 3, 2."):
        backward(x[..., :2], x, x, x)
    with pytest.raises(ValueError, match="head sizes must be the same"):
        backward(x, x, x[..., :2], x)
