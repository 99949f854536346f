import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support import arrays

import ranvier as rv

pytestmark = pytest.mark.usefixtures("isa")

shapes = st.tuples(st.integers(1, 18), st.integers(1, 35), st.integers(1, 5), st.integers(1, 5))


def nchw16c(x):
    x = F.pad(x, (0, 0, 0, 0, 0, -x.shape[1] % 16))
    return x.unflatten(1, (-1, 16)).permute(0, 1, 3, 4, 2)


def oihw8i8o(x):
    x = F.pad(x, (0, 0, 0, 0, 0, -x.shape[1] % 8, 0, -x.shape[0] % 8))
    return x.unflatten(1, (-1, 8)).unflatten(0, (-1, 8)).permute(0, 2, 4, 5, 3, 1)


@pytest.mark.parametrize(("tag", "order"), [("nhwc", (0, 2, 3, 1)), ("hwio", (2, 3, 1, 0))])
@given(data=st.data(), shape=shapes)
def test_plain_tags(tag, order, data, shape):
    x = data.draw(arrays(shape))
    y = rv.reorder(x, tag)
    np.testing.assert_array_equal(y, x, strict=True)
    assert y.transpose(order).flags.c_contiguous


@pytest.mark.parametrize(("tag", "reference"), [("nChw16c", nchw16c), ("OIhw8i8o", oihw8i8o)])
@given(data=st.data(), shape=shapes)
def test_blocked_tags_there_and_back(tag, reference, data, shape):
    x = data.draw(arrays(shape))
    expected = reference(torch.tensor(x.copy())).flatten().numpy()
    blocked = rv.reorder(x, tag)
    assert (blocked.shape, blocked.layout) == (shape, tag)
    np.testing.assert_array_equal(blocked.data, expected, strict=True)
    np.testing.assert_array_equal(rv.reorder(blocked), x, strict=True)
    np.testing.assert_array_equal(rv.reorder(blocked, out=data.draw(arrays(shape))), x)

    blocked.data[...] = np.nan
    assert rv.reorder(x, out=blocked) is blocked
    np.testing.assert_array_equal(blocked.data, expected)


@pytest.mark.parametrize("dtype", ["bfloat16", torch.bfloat16])
def test_bfloat16_rounds_as_pytorch_does(dtype):
    x = torch.cat([torch.randn(999), torch.tensor([1 + 2**-8, 1 + 3 * 2**-8, 3.4e38, -0.0])])
    narrow = rv.reorder(x, dtype=dtype)
    assert torch.equal(narrow.view(torch.int16), x.bfloat16().view(torch.int16))
    assert torch.equal(rv.reorder(narrow, dtype=np.float32), narrow.float())


@pytest.mark.parametrize("data", [torch.ones(63), torch.ones(128)[::2], torch.ones(4, 16)])
def test_blocked_data_must_fit_its_layout(data):
    with pytest.raises(ValueError, match="input needs flat, contiguous data of 64 elements"):
        rv.reorder(rv.Blocked(data, (1, 3, 2, 2), "nChw16c"))
