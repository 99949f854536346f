import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given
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

candidates = st.sampled_from([None, None, None, "reference"])


def draw_input(data, rank, needs_batch=False):
    batch = (data.draw(st.integers(1, 2)),) if needs_batch or data.draw(st.booleans()) else ()
    channels = data.draw(st.sampled_from([1, 3, 16, 19]))
    size = data.draw(per_axis(rank, 1, [40, 12, 6][rank - 1]))
    x = torch.randn(*batch, channels, *size, generator=torch.Generator().manual_seed(sum(size)))
    return x.double().requires_grad_(), size


def draw_window(data, rank):
    kernel = data.draw(per_axis(rank, 1, 4))
    return {
        "kernel_size": kernel,
        "stride": data.draw(st.none() | per_axis(rank, 1, 3)) or kernel,
        "padding": tuple(data.draw(st.integers(0, k // 2)) for k in kernel),
        "ceil_mode": data.draw(st.booleans()),
    }


def forward_or_reject(function, x, options):
    try:
        return function(x, **options)
    except RuntimeError:  # The window is larger than the input.
        assume(False)


def check_gradient(data, function, x, y, *arguments, **options):
    grad_output = rounded_to(data.draw(float_types), data.draw(arrays(tuple(y.shape))))
    if data.draw(st.booleans()):
        options["out"] = data.draw(arrays(tuple(x.shape)))
    result = function(grad_output, *arguments, **options, candidate=data.draw(candidates))

    def autograd(gradient):
        return torch.autograd.grad(y, x, gradient.contiguous(), retain_graph=True)[0]

    if "cubic" not in options.get("mode", ""):
        assert_product(result, autograd, grad_output)
        return
    # Some weights are negative, so absolute gradients do not give the sum of absolute products.
    expected = autograd(float64(grad_output))
    rounding = torch.finfo(result.dtype).eps if isinstance(result, torch.Tensor) else 0
    terms = max(y.numel() / x.numel(), 1)
    assert_within(result, expected, 1e-5 * terms + rounding * expected.abs())


@given(st.data(), st.integers(1, 3), st.booleans())
def test_max_pool(data, rank, adaptive):
    x, size = draw_input(data, rank)
    if adaptive:
        name, options = "adaptive_max_pool", {"output_size": data.draw(per_axis(rank, 1, 7))}
    else:
        name, options = "max_pool", draw_window(data, rank)
        options["dilation"] = tuple(data.draw(st.integers(1, min(2, s))) for s in size)
    forward = getattr(F, f"{name}{rank}d")
    y, indices = forward_or_reject(forward, x, options | {"return_indices": True})
    check_gradient(data, getattr(rv, f"{name}_backward"), x, y, indices, size, **options)


@given(st.data(), st.integers(1, 3), st.booleans())
def test_average_pool(data, rank, adaptive):
    x, size = draw_input(data, rank)
    if adaptive:
        output_size = data.draw(st.just(1) | per_axis(rank, 1, 7))
        name, options = "adaptive_avg_pool", {"output_size": output_size}
    else:
        name, options = "avg_pool", draw_window(data, rank)
        options["count_include_pad"] = data.draw(st.booleans())
        if rank > 1:
            options["divisor_override"] = data.draw(st.none() | st.just(7))
    y = forward_or_reject(getattr(F, f"{name}{rank}d"), x, options)
    check_gradient(data, getattr(rv, f"{name}_backward"), x, y, size, **options)


@given(st.data(), st.integers(1, 3))
def test_interpolate(data, rank):
    x, size = draw_input(data, rank, needs_batch=True)
    blends = [["linear"], ["bilinear", "bicubic"], ["trilinear"]][rank - 1]
    mode = data.draw(st.sampled_from(["nearest", "nearest-exact", "area", *blends]))
    options = {"mode": mode}
    if data.draw(st.booleans()):
        options["size"] = data.draw(per_axis(rank, 1, [70, 24, 9][rank - 1]))
    else:
        options["scale_factor"] = data.draw(st.sampled_from([0.5, 1.0, 2.0, 4.0]))
    if mode in blends:
        options["align_corners"] = data.draw(st.booleans())
        options["antialias"] = rank == 2 and data.draw(st.booleans())
    y = forward_or_reject(F.interpolate, x, options)
    check_gradient(data, rv.interpolate_backward, x, y, size, **options)


@given(st.data(), st.lists(st.integers(0, 9), max_size=3), st.integers(1, 12))
def test_embedding(data, shape, rows):
    columns = data.draw(st.sampled_from([1, 5, 37]))
    weight = torch.zeros(rows, columns, dtype=torch.float64, requires_grad=True)
    indices = torch.from_numpy(np.array(np.random.default_rng(rows).integers(0, rows, shape)))
    padding_idx = data.draw(st.none() | st.integers(-rows, rows - 1))
    y = F.embedding(indices, weight, padding_idx)
    check_gradient(data, rv.embedding_backward, weight, y, indices, rows, padding_idx)


def test_a_common_token_keeps_its_accuracy():
    gradients = np.full((100_000, 2), 0.1, np.float32)
    total = rv.embedding_backward(gradients, np.zeros(len(gradients), np.int64), 1)
    np.testing.assert_allclose(total, 10_000, rtol=1e-5)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_an_infinite_gradient_reaches_only_its_own_window(memory_format):
    gradient = torch.ones(1, 32, 2, 2).contiguous(memory_format=memory_format)
    gradient[:, :, 0, 0] = torch.inf
    expected = torch.zeros(1, 32, 6, 6)
    expected[:, :, :2, 3:5] = expected[:, :, 3:5, :2] = expected[:, :, 3:5, 3:5] = 0.25
    expected[:, :, :2, :2] = torch.inf
    assert torch.equal(rv.avg_pool_backward(gradient, (6, 6), 2, 3), expected)


def test_an_index_may_name_any_position_of_its_plane():
    gradient = torch.ones(1, 64, 100, 100).contiguous(memory_format=torch.channels_last)
    result = rv.max_pool_backward(gradient, torch.full(gradient.shape, 7), (200, 200), 2)
    assert result[0, :, 0, 7].eq(10_000).all()
    assert result.count_nonzero() == 64


@pytest.mark.parametrize("candidate", [None, "reference"])
@pytest.mark.parametrize("index", [-1, 16])
def test_a_bad_index_is_refused_before_anything_is_written(index, candidate):
    indices, out = np.array([[[0, 2], [8, index]]]), np.ones((1, 4, 4), np.float32)
    gradient = np.ones((1, 2, 2), np.float32)
    with pytest.raises(ValueError, match=f"max_pool_backward: indices holds {index} at"):
        rv.max_pool_backward(gradient, indices, (4, 4), 2, out=out, candidate=candidate)
    with pytest.raises(ValueError, match=f"embedding_backward: input holds {index} at"):
        rv.embedding_backward(gradient[0], indices[0, 1], 16, out=out.reshape(16, 1)[:, [0, 0]])
    assert (out == 1).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: rv.avg_pool_backward(g, (6, 6), 2), r"grad_output has the shape .* gives"),
        (lambda g: rv.avg_pool_backward(g, (4,), 2), "input_size is .* needs 3 dimensions"),
        (lambda g: rv.adaptive_avg_pool_backward(g, (0, 4), 2), "input_size is .* at least 1"),
        (lambda g: rv.max_pool_backward(g, np.zeros(4, np.int64), (4, 4), 2), "indices has the"),
        (lambda g: rv.interpolate_backward(g, (1, 1, 1), 2), "needs 5 dimensions"),
        (lambda g: rv.embedding_backward(g, np.zeros(3, np.int64), 4), "one more dimension"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.ones((1, 3, 2, 2), np.float32))
