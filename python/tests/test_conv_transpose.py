from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support import (
    arrays,
    assert_product,
    assert_within,
    float64,
    float_types,
    per_axis,
    rounded_to,
)

import ranvier as rv

pytestmark = pytest.mark.usefixtures("isa")


@st.composite
def problems(draw, rank):
    groups = draw(st.sampled_from([1, 1, 2, 17]))
    channels = st.sampled_from([1, 2, 4] if groups > 2 else [1, 3, 8, 19])
    inputs, outputs = draw(channels), draw(channels)
    kernel, size = draw(per_axis(rank, 1, 7 - rank)), draw(per_axis(rank, 1, 24 // rank**2 + 1))
    stride, dilation = draw(per_axis(rank, 1, 5 - rank)), draw(per_axis(rank, 1, 3))
    padding, output_padding = [], []
    for n, k, s, d in zip(size, kernel, stride, dilation, strict=True):
        padding.append(draw(per_axis(2, 0, min(((n - 1) * s + (k - 1) * d) // 2, 5))))
        output_padding.append(draw(st.integers(0, max(s, d) - 1)))
    x = draw(arrays((draw(st.integers(0, 2)), groups * inputs, *size)))
    w = draw(arrays((groups * inputs, outputs, *kernel)))
    b = rounded_to(draw(float_types), draw(st.none() | arrays((groups * outputs,))))
    x, w = map(partial(rounded_to, draw(float_types)), (x, w))
    return (
        x,
        w,
        b,
        {
            "stride": stride,
            "padding": padding,
            "output_padding": output_padding,
            "groups": groups,
            "dilation": dilation,
        },
    )


def cut_result(x, w, b, padding, **options):
    full = getattr(F, f"conv_transpose{w.ndim - 2}d")(x, w, b, **options)
    return full[(..., *(slice(before, -after or None) for before, after in padding))]


@pytest.mark.parametrize("rank", [1, 2, 3])
@given(data=st.data())
def test_matches_pytorch(rank, data):
    x, w, b, options = data.draw(problems(rank))
    check = partial(assert_product, image_axes=rank)
    reference = partial(cut_result, **options)
    y = getattr(rv, f"conv_transpose{rank}d")(x, w, b, **options)
    assert y.dtype == x.dtype
    check(y, reference, x, w, b)
    out = data.draw(arrays(y.shape))
    assert getattr(rv, f"ConvTranspose{rank}d")(w, b, **options)(x, out=out) is out
    check(out, reference, x, w, b)


@pytest.mark.parametrize(
    ("kernel", "arguments"), [(4, (2, 1)), (3, (2, 1, 1)), (5, (2, 2, 1)), (3, (1, 1)), (2, (2,))]
)
def test_every_candidate_of_the_usual_layers(kernel, arguments):
    x, w, b = torch.randn(24, 9, 11), torch.randn(24, 7, kernel, kernel), torch.randn(7)
    for name, refusal in rv.candidates(rv.conv_transpose2d, x, w, b, *arguments).items():
        if refusal is None:
            y = rv.conv_transpose2d(x, w, b, *arguments, candidate=name)
            assert_product(y, lambda *t: F.conv_transpose2d(*t, *arguments), x, w, b, image_axes=2)


def test_fused_steps():
    x, w, r = torch.randn(2, 8, 5, 5), torch.randn(8, 6, 4, 4), torch.randn(2, 6, 10, 10)
    expected = F.gelu(F.conv_transpose2d(float64(x), float64(w), None, 2, 1) + r)
    layer = rv.ConvTranspose2d(w, None, 2, 1, residual=True, activation="gelu")
    assert_within(layer(x, residual=r), expected, 1e-4)
    rv.conv_transpose2d(x, w, None, 2, 1, residual=r, activation="gelu", out=r)
    assert_within(r, expected, 1e-4)


def test_a_call_reads_the_weights_as_they_are_and_a_layer_keeps_a_copy():
    x, w = torch.randn(1, 32, 16, 16), torch.randn(32, 32, 4, 4)
    reference = partial(F.conv_transpose2d, stride=2)
    layer, original = rv.ConvTranspose2d(w, stride=2), w.clone()
    for seed in range(3):
        assert_product(rv.conv_transpose2d(x, w, stride=2), reference, x, w, image_axes=2)
        w.numpy()[...] = np.random.default_rng(seed).standard_normal(w.shape)
    assert_product(layer(x), reference, x, original, image_axes=2)


def test_strided_weights_and_gaps_in_the_output():
    x, w = torch.randn(1, 4, 3, 3), torch.randn(4, 5, 6, 6)[:, :, ::2, ::2]
    memory = torch.full((1, 5, 7, 9), 9.0)
    y = rv.conv_transpose2d(x, w, stride=2, out=memory[..., :7])
    assert_product(y, partial(F.conv_transpose2d, stride=2), x, w)
    assert (memory[..., 7:] == 9).all()


def test_direct_is_exact_on_small_integers():
    x, w = (torch.randint(-8, 9, shape).float() for shape in [(1, 64, 14, 14), (64, 64, 4, 4)])
    y = rv.ConvTranspose2d(w, stride=2, algorithm="direct")(x)
    assert torch.equal(y.double(), F.conv_transpose2d(x.double(), w.double(), stride=2))


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"stride": 0}, r"stride is \(0,?\), but must be at least 1"),
        ({"stride": 2, "output_padding": 2}, r"output_padding is \(2,?\), but must be less than"),
        ({"padding": 3}, "padding cuts 3 and 3 on spatial dimension 0, but the result has only 6"),
        ({"groups": 3}, "groups is 3, but must be a positive divisor of weight's 4 input channels"),
        ({"bias": torch.ones(4)}, "bias has the shape .*each of the 5 filters"),
        ({"input": torch.ones(1, 5, 4, 4)}, "with 5 channels, but weight .* needs 4"),
        ({"weight": torch.ones(4, 5, 3)}, "weight has the shape .*must have 4 dimensions"),
    ],
)
def test_errors(options, text):
    arguments = {"input": torch.ones(1, 4, 4, 4), "weight": torch.ones(4, 5, 3, 3)} | options
    with pytest.raises(ValueError, match=f"conv_transpose2d: .*{text}"):
        rv.conv_transpose2d(**arguments)
