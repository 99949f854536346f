"""Every public function's gradients, against PyTorch's autograd in float64."""

import inspect
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves, tree_map

import ranvier as rv

torch.manual_seed(0)
CASES = []


def x(*shape):
    return torch.randn(shape)


def positive(*shape):
    return torch.rand(shape) + 0.5


def fixed(tensor):
    """Mark a tensor as one that gets no gradient."""
    tensor.is_fixed = True
    return tensor


def case(names, *args, like=None, **kwargs):
    """`like` is the reference, if it is not PyTorch's function of that name."""
    for name in names.split():
        reference = like or getattr(F, name, None) or getattr(torch, name)
        CASES.append(pytest.param(name, reference, args, kwargs, id=name))


def with_steps(function):
    """`function`, with Ranvier's `skip` and fused steps."""

    def fused(input, *args, skip=None, return_sum=False, residual=0, activation=None, **kwargs):
        steps, operands = kwargs.pop("epilogue", []), list(kwargs.pop("operands", []))
        total = input if skip is None else input + skip
        y = function(total, *args, **kwargs)
        for step in steps:
            y = getattr(y, step)(operands.pop(0)) if step in ("add", "mul") else getattr(F, step)(y)
        y = getattr(F, activation)(y + residual) if activation else y + residual
        return (y, total) if return_sum else y

    return fused


def fused_case(name, *args, result, function=None, **kwargs):
    like = with_steps(function or getattr(F, name, None) or getattr(torch, name))
    case(name, *args, like=like, **kwargs, residual=x(*result), activation="relu")
    steps = {"epilogue": ["silu", "mul", "add"], "operands": [x(*result), x(result[-1])]}
    case(name, *args, like=like, **kwargs, **steps, residual=x(1), activation="gelu")


def ranks(stem):
    return [(f"{stem}{rank}d", (7, 6, 5)[:rank]) for rank in (1, 2, 3)]


for name, size in ranks("conv"):
    case(name, x(2, 4, *size), x(6, 2, *[3] * len(size)), x(6), 2, 1, 1, 2)
    case(name, x(4, *size), x(3, 4, *[3] * len(size)), padding="same", dilation=2)
for name, size in ranks("conv_transpose"):
    case(name, x(2, 4, *size), x(4, 3, *[3] * len(size)), x(6), 2, 1, 1, 2)
fused_case("conv2d", x(2, 3, 5, 5), x(4, 3, 3, 3), x(4), result=(2, 4, 3, 3))
case("conv2d", x(2, 3, 5, 5), fixed(x(4, 3, 3, 3)), x(4))
case("conv2d", fixed(x(2, 3, 5, 5)), x(4, 3, 1, 1), None, 2)
case(
    "conv1d",
    *(x(2, 3, 8), x(4, 3, 3)),
    stride=2,
    padding=[(0, 2)],
    like=lambda input, weight, **_: F.conv1d(F.pad(input, (0, 2)), weight, stride=2),
)
case("linear", x(2, 3, 5), x(4, 5), x(4))
case("linear", x(5), x(4, 5))
case("linear", x(0, 5), x(4, 5), x(4))
fused_case("linear", x(3, 5), x(4, 5), x(4), result=(3, 4))
fused_case("linear", fixed(x(3, 5)), fixed(x(4, 5)), result=(3, 4))
for left in (5,), (3, 5), (2, 1, 3, 5):
    for right in (5,), (5, 4), (3, 5, 4):
        case("matmul", x(*left), x(*right))
case("matmul", x(2, 3, 5), x(5, 4), bias=x(4), like=lambda a, b, bias: a @ b + bias)

for name, size in ranks("max_pool"):
    case(name, x(2, 3, *size), 3, 2, 1, ceil_mode=True)
    case(name, x(3, *size), 2, return_indices=True)
for name, size in ranks("avg_pool"):
    case(name, x(2, 3, *size), 3, 2, 1, ceil_mode=True, count_include_pad=False)
    case(name, x(3, *size), 2)
for name, size in ranks("adaptive_max_pool") + ranks("adaptive_avg_pool"):
    case(name, x(2, 3, *size), 3)
case("adaptive_avg_pool2d adaptive_max_pool2d", x(3, 7, 5), (None, 2))
case("avg_pool2d", x(1, 2, 5, 5), 2, divisor_override=3)
case("interpolate", x(2, 3, 5), scale_factor=1.7)
case("interpolate", x(2, 3, 5, 4), (7, 9), mode="bicubic", align_corners=True)
case("interpolate", x(2, 3, 9, 8), (4, 3), mode="bilinear", antialias=True)
fused_case("interpolate", x(1, 2, 3), 6, result=(1, 2, 6))

case("relu relu6 leaky_relu elu gelu silu mish softplus hardsigmoid hardswish", 4 * x(3, 11))
case("sigmoid tanh hardtanh abs square exp round neg erf sin cos floor ceil", x(3, 11))
case("sqrt log reciprocal rsqrt", positive(3, 11))
case("leaky_relu elu", x(9), 0.3)
case("gelu", x(9), approximate="tanh")
case("softplus", x(19), 2.0, 1.0)
case("hardtanh clip clamp", torch.arange(-4.0, 5), -1.0, 2.0)
case("clip", x(3, 4), x(4), x(3, 1))
case("pow", positive(3, 4), 1.5)
case("pow", positive(3, 4), x(4))
case("prelu", x(2, 3, 5), x(3))
case("prelu", x(2, 3, 5), x(1))
fused_case("elementwise", x(3, 4), result=(3, 4), function=torch.clone)
case("softmax log_softmax", x(3, 5, 4), 1)

case("layer_norm", x(2, 3, 5), (3, 5), x(3, 5), x(3, 5))
case("layer_norm rms_norm", x(2, 3, 5), (5,), eps=1e-3)
case("rms_norm", x(3, 5), (5,), x(5), 1e-5)
fused_case("layer_norm", x(3, 5), (5,), x(5), x(5), skip=x(3, 5), return_sum=True, result=(3, 5))
case("group_norm", x(2, 6, 5), 2, x(6), x(6))
case("group_norm", x(2, 6, 5), 3)
for training in True, False:
    statistics = fixed(x(3)), fixed(positive(3))
    case("batch_norm instance_norm", x(2, 3, 5), *statistics, x(3), x(3), training)
fused_case("batch_norm", x(4, 3, 5), None, None, x(3), x(3), True, result=(4, 3, 5))
case("instance_norm", x(2, 3, 5))
case("local_response_norm", x(2, 6, 5), 3, 0.5)

QKV = x(2, 4, 5, 8), x(2, 4, 7, 8), x(2, 4, 7, 6)
case("scaled_dot_product_attention", *QKV, is_causal=True, scale=0.3)
case("scaled_dot_product_attention", *QKV, fixed(x(5, 7)))
case("scaled_dot_product_attention", *QKV, x(4, 5, 7))
case("scaled_dot_product_attention", QKV[0], x(2, 2, 7, 8), x(2, 2, 7, 6), enable_gqa=True)
case(
    "scaled_dot_product_attention",
    *(*QKV, x(5, 7)),
    is_causal=True,
    causal_offset=2,
    like=lambda *qkv, **_: F.scaled_dot_product_attention(
        *qkv[:3], qkv[3] + torch.full((5, 7), -torch.inf).triu(3)
    ),
)
for name, kind in ("lstm", "LSTM"), ("gru", "GRU"), ("rnn_tanh", "RNN"), ("rnn_relu", "RNN"):
    params = [
        each.detach() for each in getattr(torch.nn, kind)(3, 5, 2, bidirectional=True).parameters()
    ]
    states = (x(4, 2, 5), x(4, 2, 5)) if name == "lstm" else x(4, 2, 5)
    case(name, x(2, 6, 3), states, params, True, 2, 0.0, False, True, True)
case(
    "gru",
    *(x(6, 2, 3), None, [x(15, 3), x(15, 5)], False),
    like=lambda input, _, params, biases: torch.gru(
        input, input.new_zeros(1, 2, 5), params, biases, 1, 0.0, False, False, False
    ),
)

INDEX = torch.tensor([[2, 0, 2], [1, 3, 0]])
case("embedding", INDEX, x(4, 5), -2)
case("embedding", INDEX, x(4, 5), scale_grad_by_freq=True)
case("embedding", INDEX, x(4, 5), sparse=True)
case("embedding", INDEX - 2, x(4, 5), negative_indices=True, like=lambda i, w, **_: w[i])
case("gather", x(2, 4), 1, INDEX)
case("index_select", x(4, 5), 0, INDEX[0])
case("index_select", x(4, 5), 0, INDEX - 2, negative_indices=True, like=lambda a, _, i, **k: a[i])
case("scatter", x(4, 3), 0, INDEX, x(2, 3))
case("scatter", x(4, 3), 0, INDEX, 1.5)
case("scatter_add", x(2, 4), 1, INDEX, x(2, 3))
case("index_copy", x(4, 2), 0, INDEX[1], x(3, 2))
# Of duplicates the last wins, so only it has a gradient.
case("scatter", x(3), 0, INDEX[0], x(3), like=lambda a, d, i, s: a.scatter(d, i[1:], s[1:]))
case("cat", [x(2, 3), fixed(x(2, 1)), x(2, 2)], 1)
for mode in "constant", "reflect", "replicate", "circular":
    case("pad", x(2, 3, 5), (1, 2), mode)
case("channel_shuffle pixel_shuffle pixel_unshuffle", x(2, 4, 2, 6), 2)
case("tile", x(2, 3), (2, 1, 2))
case("roll", x(2, 3), 2)
case("roll", x(2, 3), (1, 2), (0, 1))
case("cast", x(2, 3), torch.float32, like=lambda input, _: input.clone())
case("reorder", x(2, 3, 4, 5), "nhwc", like=lambda input, _: input.clone())

case("add sub mul div remainder fmod minimum maximum", 3 * x(3, 1), positive(4))
case("add sub mul div remainder fmod", x(3), 0.7)
case("add sub", x(3), x(3), alpha=2)
fused_case("mul", x(3, 1), x(4), result=(3, 4))
case("where", INDEX > 1, x(3), x(2, 1))
case("masked_fill", x(2, 3), INDEX > 1, 0.5)
case("masked_fill", x(2, 3), INDEX > 1, x())
case("scaled_sum", [x(3), x(3)], [2, -1], like=lambda terms, _: 2 * terms[0] - terms[1])
case("sum mean prod amin amax min max norm", x(3, 4))
case("sum mean prod amin amax min max", x(3, 4), -1, True)
case("sum mean amin amax", x(3, 4, 2), (0, 2))
case("min max cumsum", x(3, 4), 0)
case("prod", x(3, 4, 2), (0, -1), like=lambda input, _: input.prod(2).prod(0))
case("vector_norm", x(3, 4), 3, 1, like=torch.linalg.vector_norm)
case("eq ne lt le gt ge logical_and logical_or logical_xor", x(3), x(3))
case("logical_not isnan isinf any all argmin argmax", x(3))

INTEGERS = torch.ones(2, 2, dtype=torch.int8)
REFUSED = {
    "quantize": lambda real: rv.quantize(real, 0.1),
    "quantize_dynamic": rv.quantize_dynamic,
    "dequantize": lambda real: rv.dequantize(INTEGERS, real),
    "weight_only_linear": lambda real: rv.weight_only_linear(real, INTEGERS, torch.ones(2)),
    "quantized_linear": lambda real: rv.quantized_linear(
        INTEGERS, INTEGERS, real, input_scale=1, weight_scale=1
    ),
    "softmax_backward": lambda real: rv.softmax_backward(real, real, 0),
}


def run(function, arguments, dtype):
    """Return the results, the gradients, and the tensors that may have been written."""

    def leaf(value):
        if not isinstance(value, torch.Tensor) or not value.is_floating_point():
            return value
        return value.to(dtype, copy=True).requires_grad_(not hasattr(value, "is_fixed"))

    args, kwargs = arguments = tree_map(leaf, arguments)
    tensors = [each for each in tree_leaves(arguments) if isinstance(each, torch.Tensor)]
    result = function(*args, **kwargs)
    results = list(result) if isinstance(result, tuple) else [result]
    random = torch.Generator().manual_seed(1)
    if reals := [each for each in results if each.is_floating_point()]:
        weights = [torch.randn(each.shape, generator=random).to(each.dtype) for each in reals]
        torch.autograd.backward(reals, weights)
    gradients = [each.grad.to_dense() for each in tensors if each.grad is not None]
    return results + gradients + [each for each in tensors if not each.requires_grad]


def assert_all_close(actual, expected, tolerance):
    for ours, theirs in zip(actual, expected, strict=True):
        scale = (
            max(theirs.abs().max().item(), 1)
            if theirs.is_floating_point() and theirs.numel()
            else 0
        )
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance * scale, check_dtype=False)


@pytest.mark.parametrize(("name", "reference", "args", "kwargs"), CASES)
def test_gradients_match_pytorch(name, reference, args, kwargs):
    actual = run(getattr(rv, name), (args, kwargs), torch.float32)
    assert_all_close(actual, run(reference, (args, kwargs), torch.float64), 1e-5)


def test_no_function_is_missed():
    def takes_arrays(function):
        return {"input", "tensors", "x", "query"} & set(inspect.signature(function).parameters)

    functions = {
        name
        for name, each in vars(rv).items()
        if getattr(each, "__module__", "").startswith("ranvier")
        and inspect.isroutine(each)
        and takes_arrays(each)
    }
    # `REFUSED` has one of each of these kinds.
    wanted = {name for name in functions if "_backward" not in name and "quantized_" not in name}
    assert len(wanted) > 100
    assert wanted <= {each.values[0] for each in CASES} | set(REFUSED)


@pytest.mark.parametrize("name", REFUSED)
def test_what_has_no_gradient_says_so(name):
    with pytest.raises(ValueError, match=f"{name}: .*has no gradient"):
        REFUSED[name](torch.ones(2, requires_grad=True))


def test_bfloat16():
    def block(library, input, weight, bias):
        return library.layer_norm(library.gelu(library.conv2d(input, weight, bias)), (4,))

    arguments = [each.bfloat16() for each in (x(2, 3, 6, 6), x(4, 3, 3, 3) / 4, x(4))], {}
    actual = run(partial(block, rv), arguments, torch.bfloat16)
    assert {each.dtype for each in actual} == {torch.bfloat16}
    assert_all_close(actual, run(partial(block, F), arguments, torch.float64), 2**-4)


def test_in_place():
    def twice(library, input):
        doubled = input * 2
        assert library.elu(doubled, inplace=True) is doubled
        return library.linear(doubled, input).relu_()

    arguments = [x(3, 3)], {}
    actual = run(partial(twice, rv), arguments, torch.float32)
    assert_all_close(actual, run(partial(twice, F), arguments, torch.float64), 1e-5)
    with pytest.raises(RuntimeError, match="leaf"):
        rv.relu(x(3).requires_grad_(), inplace=True)


def test_a_saved_tensor_that_changes_is_noticed():
    input, weight = x(2, 3), x(4, 3).requires_grad_()
    result = rv.linear(input, weight)
    input += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_running_statistics_may_change_before_the_backward_pass():
    def twice(library, input, mean, variance):
        once = library.batch_norm(input, mean, variance, training=True)
        return library.batch_norm(once * input, mean, variance, training=True)

    arguments = [x(5, 3), fixed(x(3)), fixed(positive(3))], {}
    actual = run(partial(twice, rv), arguments, torch.float32)
    assert_all_close(actual, run(partial(twice, F), arguments, torch.float64), 1e-5)


def test_numpy_beside_a_parameter():
    weight = x(4, 3).requires_grad_()
    rv.linear(np.ones((2, 3), "f"), weight).sum().backward()
    assert torch.equal(weight.grad, torch.full((4, 3), 2.0))


def test_refusals():
    real = x(2, 2).requires_grad_()
    with pytest.raises(ValueError, match="relu: out cannot be used"):
        rv.relu(real, out=x(2, 2))
    with pytest.raises(ValueError, match="relu: out cannot be used"):
        rv.relu(x(2, 2), out=real)
    with pytest.raises(ValueError, match="batch_norm: running_mean requires grad"):
        rv.batch_norm(x(3, 2), real[0], positive(2))
    with pytest.raises(ValueError, match="reorder: input requires grad"):
        rv.reorder(real.view(1, 4, 1, 1), "nChw8c")
    with pytest.raises(ValueError, match=r"add: .*shape"):
        rv.add(real, x(3))
    with pytest.raises(ValueError, match="linear: input requires grad, but a layer"):
        rv.Linear(real)(real)
    with pytest.raises(RuntimeError, match="tanh: Ranvier has no second derivatives"):
        torch.autograd.grad(rv.tanh(real).sum(), real, create_graph=True)


def test_forward_mode_is_refused():
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x(2, 2), x(2, 2))
        for function in rv.relu, rv.Linear(x(2, 2)):
            with pytest.raises(ValueError, match="input has a tangent"):
                function(dual)
        assert rv.relu(torch.ones(1)) == 1
