import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import arrays, assert_within, float64

import ranvier as rv

both = pytest.mark.parametrize("name", ["softmax", "log_softmax"])


def check(name, x, dim, **keywords):
    wide = float64(x)
    expected = getattr(torch, name)(wide, dim)
    if name == "softmax":
        below = (wide.amax(dim, keepdim=True) - wide).nan_to_num(0, 0, 0)
        bound = expected * (3e-6 + 2e-7 * below) + 1.2e-38
    else:
        bound = 3e-6 + 2e-7 * expected.abs().nan_to_num(0, 0, 0)
    assert_within(getattr(rv, name)(x, dim, **keywords), expected, bound)


@both
@given(data=st.data())
def test_any_axis_and_strides(isa, name, data):
    shape = data.draw(st.lists(st.sampled_from([1, 2, 3, 7, 16, 19, 70]), min_size=1, max_size=3))
    x = data.draw(arrays(shape))
    x *= data.draw(st.sampled_from([1, 30]))
    dim = data.draw(st.integers(-len(shape), len(shape) - 1))
    check(name, x, dim, out=data.draw(st.none() | st.just(x) | arrays(shape)))


@both
@pytest.mark.parametrize("length", [1, 2, 5, 16, 17, 100, 1100, 66000])
def test_special_values_stay_in_their_line(isa, name, length):
    x = torch.randn(18, length)
    x[1] = -math.inf
    x[3, :-1] = -math.inf
    x[5, 0] = x[6, -1] = math.nan
    x[8, length // 2] = math.inf
    x[10] = torch.finfo().min
    x[12] = -math.inf
    x[12, 0] = math.nan
    x[14] += 1e30
    check(name, x, 1)
    check(name, x.T.contiguous(), 0)


@both
@pytest.mark.parametrize("shape", [(1 << 20, 1), (65000, 1), (1000, 16), (30000, 16)])
def test_long_sums_do_not_drift(isa, name, shape):
    x = torch.full(shape, math.log(0.1))
    x[0] = 0
    check(name, x, 0)


@both
def test_scalars_broadcasts_and_empty_tensors(name):
    check(name, torch.tensor(3.0), 0)
    check(name, torch.randn(40, 1).expand(40, 30), 0)
    check(name, torch.randn(40, 1).expand(40, 30), 1)
    assert getattr(rv, name)(torch.ones(3, 0), 1).shape == (3, 0)


def test_errors():
    with pytest.raises(ValueError, match="softmax: dim is 2, but must be from -2 to 1"):
        rv.softmax(torch.ones(2, 3), 2)
    with pytest.raises(TypeError, match="log_softmax: input has the type int64"):
        rv.log_softmax(np.ones(3, np.int64), 0)
