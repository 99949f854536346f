import numpy as np
import pytest
import torch
import torch.nn.functional as F

import ranvier as rv


def draw(seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    rank, transposed, square = pick(1, 2, 2, 2, 3), pick(False, False, True), pick(True, False)
    groups, inputs, filters = pick(
        (1, pick(1, 3, 20, 70), pick(1, 7, 33, 80)), (1, 16, 32), (2, 5, 9),
        (pick(3, 40), 1, pick(1, 1, 2)), (9, 4, 4),
    )  # fmt: skip
    kernel = [3 if square else pick(1, 1, 2, 3, 5 if rank < 3 else 1) for _ in range(rank)]
    stride = [1 if square else pick(1, 2, 3) for _ in range(rank)]
    dilation = [pick(1, 1, 2) for _ in range(rank)]
    options = {"stride": stride, "dilation": dilation, "groups": groups}
    options["padding"] = [pick(0, 1, k // 2) for k in kernel]
    size = [2 * k + int(rng.integers(1, {1: 300, 2: 14, 3: 4}[rank])) for k in kernel]
    torch.manual_seed(seed)
    dtype = pick(torch.float32, torch.float32, torch.bfloat16, torch.float16)
    x = torch.randn(pick(1, 3), groups * inputs, *size).to(dtype)
    w = torch.randn(
        groups * (inputs if transposed else filters), filters if transposed else inputs, *kernel
    )
    extra = [int(rng.integers(max(s, d))) for s, d in zip(stride, dilation, strict=True)]
    if pick(True, True, False):
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    return x, w.to(dtype), options, {"output_padding": extra} if transposed else {}


def gradients(x, w, options, transposed, grad=None):
    x, w = (each.double().requires_grad_() for each in (x, w))
    convolve = getattr(F, f"conv{'_transpose' if transposed else ''}{x.dim() - 2}d")
    y = convolve(x, w, **options, **transposed)
    if grad is None:
        return y
    return *torch.autograd.grad(y, (x, w), grad.double()), grad.double().transpose(0, 1).flatten(
        1
    ).sum(1)


def each_result(function, *args, **options):
    for name, refusal in rv.candidates(function, *args, **options).items():
        if refusal is None and name != "reference":
            yield name, function(*args, **options, candidate=name)


def assert_close(actual, expected, name):
    rounding = torch.finfo(actual.dtype).eps
    torch.testing.assert_close(
        actual.double(),
        expected,
        rtol=rounding,
        atol=1e-5 * expected.abs().max(),
        msg=lambda text: f"{name}: {text}",
    )


@pytest.mark.parametrize("seed", range(60))
def test_gradients_match_autograd(seed):
    x, w, options, transposed = draw(seed)
    rv.set_max_isa(rv.supported_isas()[-1 if seed % 3 else seed // 3 % len(rv.supported_isas())])
    grad = torch.randn(gradients(x, w, options, transposed).shape).to(x.dtype)
    if x.stride(1) == 1:
        grad = grad.movedim(1, -1).contiguous().movedim(-1, 1)
    grad_x, grad_w, grad_b = gradients(x, w, options, transposed, grad)
    options["transposed"] = bool(transposed)
    for name, result in each_result(rv.conv_backward_data, grad, w, x.shape[2:], **options):
        assert_close(result, grad_x, name)
    for name, (weight, bias) in each_result(
        rv.conv_backward_weights, grad, x, w.shape[2:], **options, bias_gradient=True
    ):
        assert_close(weight, grad_w, name)
        assert_close(bias, grad_b, name)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("padding", [0, 1, 4])
def test_depthwise_3x3_weights_at_every_border(isa, stride, padding):
    torch.manual_seed(0)
    x, w = torch.randn(2, 5, 140, 19).movedim(-1, 1), torch.empty(19, 1, 3, 3)
    options = {"stride": stride, "padding": padding, "groups": 19}
    grad = torch.randn(gradients(x, w, options, {}).shape)
    for image in (x, x.contiguous()):
        result = rv.conv_backward_weights(grad, image, (3, 3), **options, candidate="lanewise")
        assert_close(result, gradients(x, w, options, {}, grad)[1], "lanewise")


@pytest.mark.parametrize("groups", [1, 4])
def test_a_million_positions_of_one_sign_keep_the_bound(groups):
    x, grad = torch.full((1, 4, 1026, 1026), 0.1), torch.ones(1, 4, 1024, 1024)
    for name, result in each_result(rv.conv_backward_weights, grad, x, (3, 3), groups=groups):
        assert_close(result, torch.full(result.shape, 0.1).double() * 2**20, name)


@pytest.mark.parametrize("value", [1e8, float("inf")])
def test_an_outlier_reaches_only_the_weights_that_meet_it(value):
    torch.manual_seed(0)
    x, w, grad = torch.randn(2, 16, 12, 12), torch.empty(16, 16, 3, 3), torch.randn(2, 16, 10, 10)
    expected = gradients(x, w, {}, {}, grad)[1].flatten(2)
    x[1, 5, 0, 0] = value
    result = rv.conv_backward_weights(grad, x, (3, 3), candidate="winograd").flatten(2)
    assert (result[:, 5, 0].abs() > 1e4).all()
    assert_close(result[..., 1:], expected[..., 1:], "winograd")


def test_an_empty_batch_gives_zeros():
    weight, bias = rv.conv_backward_weights(
        torch.ones(0, 3, 4), torch.ones(0, 2, 5), [2], bias_gradient=True
    )
    assert torch.equal(weight, torch.zeros(3, 2, 2))
    assert torch.equal(bias, torch.zeros(3))


def test_sizes_that_do_not_fit_are_named():
    grad, x, w = torch.ones(1, 3, 4), torch.ones(1, 2, 9), torch.ones(3, 2, 2)
    with pytest.raises(ValueError, match=r"conv_backward_weights: grad_output has the size 4 .* 9"):
        rv.conv_backward_weights(grad, x, [2])
    with pytest.raises(ValueError, match=r"conv_backward_data: grad_output has the size 4 .* 9"):
        rv.conv_backward_data(grad, w, [9])
    with pytest.raises(ValueError, match="kernel_size"):
        rv.conv_backward_weights(grad, x, [])
