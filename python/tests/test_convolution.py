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
    groups = draw(st.sampled_from([1, 1, 2, 3, 17]))
    channels = st.sampled_from([1, 2, 4] if groups > 3 else [1, 3, 8, 16, 19, 35])
    inputs, outputs = draw(channels), draw(channels)
    kernel, dilation = draw(per_axis(rank, 1, 4)), draw(per_axis(rank, 1, 2))
    padding = tuple(zip(draw(per_axis(rank, 0, 3)), draw(per_axis(rank, 0, 3)), strict=True))
    size = [
        max(1, (k - 1) * d + 1 - sum(p)) + draw(st.integers(0, 24 // rank**2 + 2))
        for k, d, p in zip(kernel, dilation, padding, strict=True)
    ]
    x = draw(arrays((draw(st.integers(0, 3)), groups * inputs, *size)))
    w = draw(arrays((groups * outputs, inputs, *kernel)))
    b = rounded_to(draw(float_types), draw(st.none() | arrays((groups * outputs,))))
    x, w = map(partial(rounded_to, draw(float_types)), (x, w))
    stride = draw(per_axis(rank, 1, 3))
    return x, w, b, {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}


def padded_conv(x, w, b, padding, **options):
    x = F.pad(x, [side for axis in reversed(padding) for side in axis])
    return getattr(F, f"conv{w.ndim - 2}d")(x, w, b, **options)


@pytest.mark.parametrize("rank", [1, 2, 3])
@given(data=st.data())
def test_matches_pytorch(rank, data):
    x, w, b, options = data.draw(problems(rank))
    check = partial(assert_product, image_axes=rank)
    reference = partial(padded_conv, **options)
    y = getattr(rv, f"conv{rank}d")(x, w, b, **options)
    assert y.dtype == x.dtype
    check(y, reference, x, w, b)
    out = data.draw(arrays(y.shape))
    assert getattr(rv, f"Conv{rank}d")(w, b, **options)(x, out=out) is out
    check(out, reference, x, w, b)


@given(data=st.data(), size=per_axis(2, 3, 30), channels=per_axis(2, 1, 70))
def test_every_candidate_of_a_3x3(data, size, channels):
    x = data.draw(arrays((1, channels[0], *size)))
    w, b = data.draw(arrays((channels[1], channels[0], 3, 3))), data.draw(arrays(channels[1:]))
    x, w, b = map(partial(rounded_to, data.draw(float_types)), (x, w, b))
    padding = data.draw(per_axis(2, 0, 2))
    check = partial(assert_product, image_axes=2)
    reference = partial(F.conv2d, padding=padding)
    for name, refusal in rv.candidates(rv.conv2d, x, w, b, padding=padding).items():
        if refusal is None:
            check(rv.conv2d(x, w, b, padding=padding, candidate=name), reference, x, w, b)
    check(rv.Conv2d(w, b, padding=padding, algorithm="winograd")(x), reference, x, w, b)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("padding", ["same", "valid", 1, (2,), [1, 2]])
def test_forms_of_padding(padding):
    x, w = torch.randn(2, 3, 9, 8), torch.randn(4, 3, 4, 3)
    options = {"padding": padding, "dilation": (1, 2)}
    assert_product(rv.conv2d(x, w, **options), partial(F.conv2d, **options), x, w, image_axes=2)


@pytest.mark.parametrize(("padding", "sides"), [("same", (0, 1)), ("same_lower", (1, 0))])
def test_same_padding_with_a_stride(padding, sides):
    x, w = torch.randn(1, 3, 8), torch.randn(4, 3, 3)
    reference = partial(padded_conv, padding=[sides], stride=2)
    assert_product(rv.conv1d(x, w, stride=2, padding=padding), reference, x, w, None)


def test_an_image_with_no_batch_axis():
    x, w = torch.randn(3, 6, 7), torch.randn(4, 3, 3, 3)
    assert_product(rv.conv2d(x, w), F.conv2d, x, w, image_axes=2)
    assert_product(rv.Conv2d(w)(x), F.conv2d, x, w, image_axes=2)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_the_result_has_the_layout_of_the_input(layout):
    x = torch.randn(2, 8, 5, 5).contiguous(memory_format=layout)
    assert rv.conv2d(x, torch.randn(4, 8, 3, 3)).is_contiguous(memory_format=layout)


def test_a_call_reads_the_weights_as_they_are_and_a_layer_keeps_a_copy():
    x, w = torch.randn(1, 32, 16, 16), torch.randn(32, 32, 3, 3)
    layer = rv.Conv2d(w)
    original = w.clone()
    for _ in range(3):
        assert_product(rv.conv2d(x, w), F.conv2d, x, w, image_axes=2)
        # Through NumPy, so that not even torch's version counter tells.
        w.numpy()[...] = np.random.default_rng(w.argmax().item()).standard_normal(w.shape)
    assert_product(layer(x), F.conv2d, x, original, image_axes=2)
    assert layer.nbytes >= w.nbytes


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("groups", [1, 40])
def test_a_16_bit_residual_block_is_rounded_once(dtype, groups):
    x, r = (rv.reorder(torch.randn(1, 40, 9, 9), "nhwc", dtype=dtype) for _ in range(2))
    w, b = torch.randn(40, 40 // groups, 3, 3).to(dtype), torch.randn(40).to(dtype)
    y = rv.conv2d(x, w, b, padding=1, groups=groups, residual=r, out=r.clone())

    def reference(x, w, b, r):
        return F.conv2d(x, w, b, padding=1, groups=groups) + r

    assert_product(y, reference, x, w, b, r, image_axes=2)


def test_input_and_weight_have_one_type():
    with pytest.raises(
        TypeError, match="conv1d: input has the type float16 and weight has float32"
    ):
        rv.conv1d(torch.ones(1, 2, 3).half(), torch.ones(4, 2, 1))


def test_gaps_in_the_output_are_untouched():
    x, w = torch.randn(1, 4, 6, 6), torch.randn(5, 4, 6, 6)[:, :, ::2, ::2]
    memory = torch.full((1, 5, 4, 7), 9.0)
    assert_product(rv.conv2d(x, w, out=memory[..., :4]), F.conv2d, x, w, image_axes=2)
    assert (memory[..., 4:] == 9).all()


def test_groups_of_a_single_pixel():
    x = torch.tensor([0.0, 0, 0, 1]).reshape(1, 4, 1, 1)
    assert rv.conv2d(x, torch.ones(16, 2, 1, 1), groups=2).flatten().tolist() == [0] * 8 + [1] * 8


@pytest.mark.parametrize("algorithm", ["auto", "direct", "winograd"])
@pytest.mark.parametrize("pixel", [torch.inf, torch.nan, 1e8])
def test_one_wild_pixel_reaches_only_its_neighbours(algorithm, pixel):
    x, w = torch.randn(1, 64, 28, 28), torch.randn(64, 64, 3, 3)
    expected = F.conv2d(float64(x), float64(w), padding=1)
    x[0, 5, 13, 14] = pixel
    y = rv.Conv2d(w, padding=1, algorithm=algorithm)(rv.reorder(x, "nhwc"))
    near = torch.zeros(y.shape, dtype=torch.bool)
    near[..., 12:15, 13:16] = True
    assert_within(y[~near], expected[~near], 1e-3 * expected.abs().median())
    assert (y[near].isfinite() == (pixel == 1e8)).all()


def test_offset_data_with_zero_mean_filters():
    x, w = torch.randn(1, 64, 20, 20) + 100, torch.randn(32, 64, 3, 3)
    w -= w.mean((1, 2, 3), keepdim=True)
    assert_product(rv.Conv2d(w, algorithm="winograd")(x), F.conv2d, x, w, image_axes=2)


def test_images_do_not_affect_each_other():
    x = rv.reorder(torch.randn(3, 32, 14, 14), "nhwc")
    layer = rv.Conv2d(torch.randn(32, 32, 3, 3), padding=1)
    before = layer(x)
    x[1] *= 1e6
    assert torch.equal(layer(x)[::2], before[::2])


def test_direct_is_exact_on_small_integers():
    x, w = torch.randint(-8, 9, (1, 64, 14, 14)), torch.randint(-8, 9, (64, 64, 3, 3))
    y = rv.Conv2d(w.float(), algorithm="direct")(x.float())
    assert torch.equal(y.long(), F.conv2d(x, w))
