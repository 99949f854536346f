"""Each operator on a GPU, against PyTorch in float64."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from cuda_support import assert_matches, check, each_type, needs_gpu, normal, widened

import ranvier as rv

pytestmark = [needs_gpu, each_type]


def layouts(x):
    """The same values in row-major order, with dimension 1 innermost, and with gaps."""
    gapped = x.new_full((*x.shape[:-1], 2 * x.shape[-1] + 1), torch.nan)[..., 1::2]
    return [x, x.movedim(1, -1).contiguous().movedim(-1, 1), gapped.copy_(x)]


def check_named(name, *arguments, module=F, **options):
    ours, theirs = (partial(getattr(library, name), **options) for library in (rv, module))
    check(ours, theirs, *arguments, staged=name.startswith("conv"))


@pytest.mark.parametrize("length", [1, 77, 768, 4096, 50257])
def test_norms_of_rows(dtype, length):
    weight, bias = normal(length, dtype=dtype), normal(length, dtype=dtype)
    for x in layouts(normal(2, 3, length, dtype=dtype)):
        check_named("layer_norm", x, (length,), weight, bias)
        check_named("rms_norm", x, (length,), weight, 1e-6)
    check_named("layer_norm", x, (3, length))


def test_the_variance_does_not_cancel(dtype):
    x = normal(5, 1000, dtype=dtype) + 30
    check_named("layer_norm", x, (1000,))


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
@pytest.mark.parametrize("length", [77, 1024, 20000])
def test_norms_with_a_skip(dtype, name, length):
    x, skip, weight = (normal(*size, length, dtype=dtype) for size in ([5], [5], []))
    y, total = getattr(rv, name)(x, length, weight, eps=1e-5, skip=skip, return_sum=True)
    assert torch.equal(total, x + skip)
    x, skip, weight = widened([x, skip, weight])
    assert_matches(y, getattr(F, name)(x + skip, (length,), weight, eps=1e-5), dtype, staged=True)


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
@pytest.mark.parametrize(("rows", "length"), [(300, 77), (33, 1024), (3, 20000)])
@pytest.mark.parametrize("fused", [False, True])
def test_gradients_of_norms(dtype, name, rows, length, fused):
    x, grad, skip, grad_sum = (normal(rows, length, dtype=dtype) for _ in range(4))
    weight = normal(length, dtype=dtype)
    extras = {"skip": skip, "grad_sum": grad_sum} if fused else {}
    actual = getattr(rv, f"{name}_backward")(grad, x, length, weight, 1e-5, **extras)

    x, grad, skip, grad_sum, weight = widened([x, grad, skip, grad_sum, weight])
    total = x + skip if fused else x
    leaves = [total.requires_grad_(), weight.requires_grad_()]
    y = getattr(F, name)(total, (length,), weight, eps=1e-5)
    grad_input, grad_weight = torch.autograd.grad(y, leaves, grad)
    expected = [grad_input + grad_sum if fused else grad_input, grad_weight, grad.sum(0)]
    assert_matches(actual, expected, dtype, staged=fused)


def test_norms_of_channels(dtype):
    weight, bias, mean, variance = (normal(12, dtype=dtype) for _ in range(4))
    for x in layouts(normal(3, 12, 9, 14, dtype=dtype)):
        check_named("group_norm", x, 3, weight, bias)
        check(
            partial(rv.group_norm, activation="silu"),
            lambda *arguments: F.silu(F.group_norm(*arguments)),
            *(x, 4, weight, bias),
        )
        check_named("batch_norm", x, mean, variance.abs() + 0.5, weight, bias)
        check_named("batch_norm", x, None, None, weight, bias, training=True)
        check_named("instance_norm", x, None, None, weight, bias)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("length", [2, 77, 1000, 50257])
def test_softmax(dtype, name, length):
    x = 3 * normal(2, 3, length, dtype=dtype)
    x[0, 0, 0] = -torch.inf
    for each in layouts(x):
        check_named(name, each, -1)
    check_named(name, x, 1)


@pytest.mark.parametrize("name", ["sum", "mean", "amax", "amin", "argmax", "argmin"])
def test_reductions(dtype, name):
    for x in layouts(normal(5, 33, 130, dtype=dtype) + 1):
        for dim in (0, 1, 2):
            check_named(name, x, dim, module=torch)
        check_named(name, x, module=torch)
    if not name.startswith("arg"):
        check_named(name, x, (0, 2), keepdim=True, module=torch)


def test_other_reductions(dtype):
    x = normal(7, 9, 300, dtype=dtype)
    check_named("prod", x, 0, module=torch)
    check_named("max", x, 2, module=torch)
    for order in (1, 2, 3):
        check_named("vector_norm", x, order, -1, module=torch.linalg)


def test_activations(dtype):
    x = 2 * normal(3, 5, 67, dtype=dtype)
    for name in ("relu", "relu6", "leaky_relu", "elu", "gelu", "silu", "mish", "softplus"):
        check_named(name, x)
    for name in ("hardswish", "hardsigmoid", "hardtanh", "sigmoid", "tanh"):
        check_named(name, x)
    for name in ("abs", "neg", "exp", "erf", "sin", "cos", "square", "floor", "ceil", "round"):
        check_named(name, x, module=torch)
    for name in ("log", "sqrt", "rsqrt", "reciprocal"):
        check_named(name, x.abs() + 0.25, module=torch)
    for each in layouts(x):
        check_named("gelu", each, approximate="tanh")


@pytest.mark.parametrize("name", ["add", "sub", "mul", "div", "minimum", "maximum", "lt", "eq"])
def test_binary_operators(dtype, name):
    for x in layouts(normal(3, 8, 67, dtype=dtype)):
        for shape in [(3, 8, 67), (67,), (8, 1), ()]:
            check_named(name, x, normal(*shape, dtype=dtype).abs() + 0.25, module=torch)


def test_numbers_as_operands(dtype):
    x = normal(4, 67, dtype=dtype)
    for number in (2.5, 3, torch.tensor(2.5), torch.tensor(3)):
        for name in ("add", "mul", "div", "gt"):
            check_named(name, x, number, module=torch)
        check(lambda x, n: rv.sub(n, x), lambda x, n: n - x, x, number)
        check_named("where", x > 0, x, number, module=torch)
        check_named("masked_fill", x, x > 0, number, module=torch)
    check_named("masked_fill", x, x > 0, normal(dtype=dtype), module=torch)
    check_named("pow", x, 2, module=torch)
    check_named("clamp", x, -0.5, 1, module=torch)
    check(rv.clamp, lambda x, low, high: x.maximum(low).clamp(max=high), x, x.flip(0), 1)
    check_named("clamp", x[0], x[1], x, module=torch)


def test_prelu_and_scaled_sum(dtype):
    x, y = normal(2, 6, 35, dtype=dtype), normal(2, 6, 35, dtype=dtype)
    check_named("prelu", x, normal(6, dtype=dtype))
    check(lambda *xs: rv.scaled_sum(xs, [2, -0.5]), lambda x, y: 2 * x - 0.5 * y, x, y)


def test_reorder_and_cast(dtype):
    x = normal(2, 5, 6, 7, dtype=dtype)
    moved = rv.reorder(x, "nhwc")
    assert moved.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(moved, x)
    assert torch.equal(rv.reorder(moved, out=torch.empty_like(x)), x)
    for other in (torch.float32, torch.float16, torch.bfloat16):
        torch.testing.assert_close(rv.cast(moved, other), x.to(other), rtol=0, atol=0)
        torch.testing.assert_close(rv.reorder(x, dtype=other), x.to(other), rtol=0, atol=0)


def test_pooling(dtype):
    for x in layouts(normal(2, 8, 13, 17, dtype=dtype)):
        check_named("max_pool2d", x, 3, 2, 1, ceil_mode=True)
        check_named("max_pool2d", x, 2, dilation=2, return_indices=True)
        check_named("avg_pool2d", x, 3, 2, 1, count_include_pad=False)
        check_named("adaptive_avg_pool2d", x, (1, 1))
        check_named("adaptive_max_pool2d", x, (5, 4))
    check_named("max_pool1d", x[0], 3)
    check_named("avg_pool3d", x[None], 2)


def test_products(dtype):
    weight, bias = normal(40, 72, dtype=dtype), normal(40, dtype=dtype)
    residual = normal(3, 17, 40, dtype=dtype)
    for x in layouts(normal(3, 17, 72, dtype=dtype)):
        check_named("matmul", x, weight.T, module=torch)
        check_named("matmul", x, normal(3, 72, 5, dtype=dtype), module=torch)
        check(rv.linear, F.linear, x, weight, bias, staged=True)
        for name in ("relu", "gelu"):
            check(
                lambda x, w, b, r, name=name: rv.linear(x, w, b, residual=r, activation=name),
                lambda x, w, b, r, name=name: getattr(F, name)(F.linear(x, w, b) + r),
                *(x, weight, bias, residual),
                staged=True,
            )


def test_convolutions(dtype):
    weight, bias = normal(16, 8, 3, 3, dtype=dtype), normal(16, dtype=dtype)
    for x in layouts(normal(2, 8, 11, 14, dtype=dtype)):
        check_named("conv2d", x, weight, bias, 2, 1)
    x = x.contiguous(memory_format=torch.channels_last)
    check(
        partial(rv.conv2d, activation="relu"),
        lambda *arguments: F.conv2d(*arguments).relu(),
        *(x, weight, bias),
        staged=True,
    )
    check_named("conv2d", x, weight[:, :1], None, groups=8, dilation=2)
    check_named("conv1d", x[:, :, 0], weight[:, :, 0], bias)
    check_named("conv_transpose2d", x, weight.transpose(0, 1), bias, 2, 1, 1)


def test_layers_keep_their_weights(dtype):
    x, bias = normal(2, 8, 9, 8, dtype=dtype), normal(8, dtype=dtype)
    for layer_type, function, weight in [
        (rv.Linear, F.linear, normal(8, 8, dtype=dtype)),
        (rv.Conv2d, F.conv2d, normal(8, 8, 3, 3, dtype=dtype)),
        (rv.ConvTranspose2d, F.conv_transpose2d, normal(8, 8, 3, 3, dtype=dtype)),
    ]:
        expected = function(*widened([x, weight, bias]))
        residual = normal(*expected.shape, dtype=dtype)
        expected = (expected + widened(residual)).relu()
        layer = layer_type(weight, bias, residual=True, activation="relu")
        weight.zero_()
        assert_matches(layer(x, residual=residual), expected, dtype, staged=True)
        assert layer(x, residual=residual, out=residual) is residual
        assert_matches(residual, expected, dtype, staged=True)


def test_empty_tensors(dtype):
    x = normal(0, 8, dtype=dtype)
    check_named("layer_norm", x, (8,))
    check_named("softmax", x, 1)
    check_named("sum", x, 0, module=torch)
    check_named("linear", x, normal(3, 8, dtype=dtype))
