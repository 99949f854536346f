import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support import arrays, assert_product, assert_within, float64

import ranvier as rv

pytestmark = pytest.mark.usefixtures("isa")

sizes = st.sampled_from([1, 2, 5, 6, 7, 16, 17, 33, 64, 70, 0])
batches = st.lists(st.integers(1, 3), max_size=2)


@given(data=st.data(), batch=batches, m=sizes, k=sizes | st.just(700), n=sizes)
def test_matmul_matches_pytorch(data, batch, m, k, n):
    def operand(*matrix):
        kept = batch[data.draw(st.integers(0, len(batch))) :]
        broadcast = [data.draw(st.sampled_from([size, 1])) for size in kept]
        return data.draw(arrays((*broadcast, *matrix)) | arrays((k,)))

    a, b = operand(m, k), operand(k, n)
    y = rv.matmul(a, b)
    assert_product(y, torch.matmul, a, b)
    assert_product(rv.matmul(a, b, out=data.draw(arrays(y.shape))), torch.matmul, a, b)


@given(data=st.data(), batch=st.lists(sizes, max_size=2), k=sizes, n=sizes)
def test_linear_matches_pytorch(data, batch, k, n):
    x, w = data.draw(arrays((*batch, k))), data.draw(arrays((n, k)))
    b = data.draw(st.none() | arrays((n,)))
    assert_product(rv.linear(x, w, b), F.linear, x, w, b)
    assert_product(rv.Linear(w, b)(x), F.linear, x, w, b)


@given(m=sizes, k=sizes, n=sizes)
def test_bfloat16_sums_in_float32(m, k, n):
    torch.manual_seed(0)
    x, w = torch.randn(m, k).bfloat16(), torch.randn(n, k).bfloat16()
    expected = F.linear(float64(x), float64(w))
    bound = 2**-8 * expected.abs() + 1e-5 * F.linear(float64(x).abs(), float64(w).abs())
    for y in (rv.linear(x, w), rv.matmul(x, w.T), rv.Linear(w)(x)):
        assert y.dtype == torch.bfloat16
        assert_within(y, expected, bound)


def test_a_long_bfloat16_sum():
    ones = torch.ones(4096, dtype=torch.bfloat16)
    assert rv.matmul(ones, ones).item() == 4096


@pytest.mark.parametrize("depth", [4096, 1_000_000])
def test_a_long_sum(depth):
    a, b = torch.full((depth,), 0.1), torch.ones(depth)
    assert_product(rv.matmul(a, b), torch.matmul, a, b)


def test_an_empty_sum_still_gets_its_bias_and_activation():
    bias, out = torch.randn(16), torch.full((16, 16), torch.nan)
    rv.matmul(torch.empty(16, 0), torch.empty(0, 16), bias=bias, activation="relu", out=out)
    assert torch.equal(out, bias.relu().expand(16, 16))


def test_rows_do_not_affect_each_other():
    a, b = torch.randn(13, 100), torch.randn(100, 40)
    before = rv.matmul(a, b)
    a[0] *= 1e6
    assert torch.equal(rv.matmul(a, b)[1:], before[1:])


def test_expanded_operands():
    a, b = torch.randn(1, 9).expand(7, 9), torch.randn(9, 1).expand(9, 20)
    assert_product(rv.matmul(a, b), torch.matmul, a, b)
