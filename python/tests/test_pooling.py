import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support import arrays, assert_product, assert_within, float64, per_axis

import ranvier as rv

pytestmark = pytest.mark.usefixtures("isa")
every_rank = pytest.mark.parametrize("rank", [1, 2, 3])


@st.composite
def images(draw, smallest):
    batch = draw(st.sampled_from([(1,), (2,), ()]))
    channels = draw(st.sampled_from([1, 3, 16, 33]))
    size = [least + draw(st.integers(0, 20 // len(smallest))) for least in smallest]
    return draw(arrays((*batch, channels, *size)))


@st.composite
def windows(draw, rank):
    kernel = draw(per_axis(rank, 1, 4))
    return {
        "kernel_size": kernel,
        "stride": draw(st.just(()) | per_axis(rank, 1, 3)),
        "padding": [draw(st.integers(0, k // 2)) for k in kernel],
        "ceil_mode": draw(st.booleans()),
    }


def check_maximum(name, x, **options):
    values, indices = getattr(F, name)(float64(x), **options, return_indices=True)
    assert_within(getattr(rv, name)(x, **options), values, 0)
    ours = getattr(rv, name)(x, **options, return_indices=True)
    assert_within(ours[0], values, 0)
    assert torch.equal(torch.as_tensor(ours[1]), indices)


def check_mean(name, x, **options):
    assert_product(getattr(rv, name)(x, **options), lambda t: getattr(F, name)(t, **options), x)


@every_rank
@given(data=st.data())
def test_max_pool(rank, data):
    options, dilation = data.draw(windows(rank)), data.draw(per_axis(rank, 1, 2))
    x = data.draw(images([k * d for k, d in zip(options["kernel_size"], dilation, strict=True)]))
    check_maximum(f"max_pool{rank}d", x, **options, dilation=dilation)


@every_rank
@given(data=st.data(), count_include_pad=st.booleans())
def test_avg_pool(rank, data, count_include_pad):
    options = data.draw(windows(rank)) | {"count_include_pad": count_include_pad}
    if rank > 1:
        options["divisor_override"] = data.draw(st.sampled_from([None, 1, 5]))
    check_mean(f"avg_pool{rank}d", data.draw(images(options["kernel_size"])), **options)


@every_rank
@given(data=st.data())
def test_adaptive_pool(rank, data):
    size = st.integers(1, 9)
    output_size = data.draw(size if rank == 1 else size | st.tuples(*[size | st.none()] * rank))
    x = data.draw(images([1] * rank))
    check_maximum(f"adaptive_max_pool{rank}d", x, output_size=output_size)
    check_mean(f"adaptive_avg_pool{rank}d", x, output_size=output_size)


def test_ceil_mode_counts_padding_but_not_what_lies_beyond():
    y = rv.avg_pool1d(torch.arange(1.0, 10).reshape(1, 1, 9), 7, 3, 3, True, True)
    assert y.flatten().tolist() == pytest.approx([10 / 7, 4, 39 / 7, 4])


def test_ceil_mode_starts_no_window_outside():
    assert rv.max_pool2d(torch.ones(1, 1, 6, 7), 1, 2, ceil_mode=True).shape == (1, 1, 3, 4)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_nan_and_minus_infinity(layout):
    for channels in range(1, 34):
        x = torch.full((1, channels, 2, 4), -torch.inf)
        x[0, -1, 1, 0] = torch.nan
        check_maximum("max_pool2d", rv.reorder(x, layout), kernel_size=2)


def test_out_takes_values_and_indices():
    x = torch.randn(1, 2, 8)
    out = (torch.empty(1, 2, 4), torch.empty(1, 2, 4, dtype=torch.int64))
    assert rv.max_pool1d(x, 2, return_indices=True, out=out) is out
    torch.testing.assert_close(out, F.max_pool1d(x, 2, return_indices=True), rtol=0, atol=0)
