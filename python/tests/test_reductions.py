import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import arrays, assert_within, float64

import ranvier as rv

SIZES = st.sampled_from([1, 2, 3, 5, 16, 17, 70])


@st.composite
def problems(draw, one_dim=False):
    """An array, the dimensions to reduce and keepdim. It also picks the instruction set."""
    shape = draw(st.lists(SIZES, min_size=1, max_size=4).filter(lambda s: math.prod(s) < 30000))
    dim = st.integers(-len(shape), len(shape) - 1)
    dims = dim if one_dim else st.lists(dim, min_size=1, unique_by=lambda d: d % len(shape))
    rv.set_max_isa(draw(st.sampled_from(rv.supported_isas())))
    return draw(arrays(shape)), draw(dims), draw(st.booleans())


def with_special_values(x):
    """Ties everywhere, and here and there an infinity or NaN."""
    x[...] = np.round(x)
    x[x > 2] = np.inf
    x[x < -2] = np.nan
    return x


def tensor(array):
    return torch.from_numpy(np.array(array, order="C"))


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected.numpy(), strict=True)


@given(problems(), st.booleans())
def test_sums_and_means(problem, special):
    x, dim, keepdim = problem
    exact = float64(with_special_values(x) if special else x)
    for name in ("sum", "mean"):
        theirs = getattr(torch, name)
        bound = 1e-5 * theirs(exact.abs(), dim, keepdim).nan_to_num(0, 0)
        assert_within(getattr(rv, name)(x, dim, keepdim), theirs(exact, dim, keepdim), bound)


@given(problems(), st.sampled_from([0, 1, 2, 3, 0.5, -1.5, math.inf, -math.inf]), st.booleans())
def test_norms(problem, order, special):
    x, dim, keepdim = problem
    exact = float64(with_special_values(x) if special else x)
    expected = torch.linalg.vector_norm(exact, order, dim, keepdim)
    bound = 1e-5 * expected.nan_to_num(0, 0)
    assert_within(rv.vector_norm(x, order, dim, keepdim), expected, bound)
    assert_within(rv.norm(x, order, dim, keepdim), expected, bound)


@given(problems(one_dim=True), st.sampled_from([np.float32, np.int64, np.bool_]))
def test_exact_reductions(problem, dtype):
    x, dim, keepdim = problem
    if dtype is np.float32:
        x = with_special_values(x)
    else:
        x = x > -1.5 if dtype is np.bool_ else np.round(x).astype(np.int64) * (2**61 + 1)
    names = ["amin", "amax", "any", "all"]
    names += [] if dtype is np.bool_ else ["argmin", "argmax"]
    names += [] if dtype is np.float32 else ["sum", "prod"]
    for name in names:
        ours, theirs = getattr(rv, name), getattr(torch, name)
        assert_same(ours(x, dim, keepdim), theirs(tensor(x), dim, keepdim))
        assert_same(ours(x), theirs(tensor(x)))
    for ours, theirs in ((rv.min, torch.min), (rv.max, torch.max)):
        result, expected = ours(x, dim, keepdim), theirs(tensor(x), dim, keepdim)
        assert_same(result.values, expected.values)
        assert_same(result.indices, expected.indices)
        assert_same(ours(x), theirs(tensor(x)))
    if dtype is not np.float32:
        assert_same(rv.cumsum(x, dim), tensor(x).cumsum(dim))


@given(problems(one_dim=True))
def test_products_and_cumulative_sums(problem):
    x, dim, keepdim = problem
    exact = float64(x)
    expected = exact.prod(dim, keepdim)
    assert_within(rv.prod(x, dim, keepdim), expected, 1e-7 * expected.abs() + 1e-44)
    bound = 1e-7 * exact.abs().cumsum(dim)
    assert_within(rv.cumsum(x, dim), exact.cumsum(dim), bound)
    assert_within(rv.cumsum(x, dim, out=x), exact.cumsum(dim), bound)


@pytest.mark.parametrize("name", ["sum", "mean", "prod", "any", "all"])
def test_no_elements_and_no_dimensions(name):
    for x, dim in ((torch.ones(3, 0), 1), (torch.ones(3, 0), 0), (torch.tensor(2.5), -1)):
        assert_same(getattr(rv, name)(x, dim).numpy(), getattr(torch, name)(x, dim))


def test_the_layout_is_kept():
    x = torch.randn(2, 5, 3, 4).contiguous(memory_format=torch.channels_last)
    assert rv.sum(x, 2, keepdim=True).is_contiguous(memory_format=torch.channels_last)
    assert rv.cumsum(x, 2).stride() == x.stride()


def test_extremes_go_into_a_pair():
    out = torch.empty(4)[::2], torch.empty(2, dtype=torch.int64)
    rv.max(torch.tensor([[1.0, 3, 3], [5, 4, 0]]), 1, out=out)
    assert [each.tolist() for each in out] == [[3, 5], [1, 0]]


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: rv.sum(x, 2), ValueError, "sum: dim is 2, but must be from -2 to 1"),
        (lambda x: rv.cumsum(x, -3), ValueError, "cumsum: dim is -3"),
        (lambda x: rv.mean(x, (1, -1)), ValueError, "has dimension 1 twice"),
        (lambda x: rv.mean(x.long()), TypeError, "input has the type int64"),
        (lambda x: rv.amax(x[:0], 0), ValueError, "must not be empty"),
        (lambda x: rv.argmin(x[:0]), ValueError, "must not be empty"),
        (lambda x: rv.vector_norm(x[:0], math.inf), ValueError, "must not be empty"),
        (lambda x: rv.vector_norm(x, math.nan), ValueError, "ord is nan"),
        (lambda x: rv.norm(x, "nuc"), ValueError, "p is 'nuc'"),
        (lambda x: rv.max(x, x), TypeError, "dim"),
    ],
)
def test_errors(call, error, text):
    with pytest.raises(error, match=text):
        call(torch.ones(2, 3))
