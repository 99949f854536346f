"""The gradients of activations, softmax and the norms of channels, beside PyTorch's in float64."""

import math
import random

import pytest
import torch
import torch.nn.functional as F
from support import assert_within

import ranvier as rv

ROUNDING = {torch.float32: 2**-23, torch.bfloat16: 2**-8, torch.float16: 2**-11}
CANDIDATES = pytest.mark.parametrize("candidate", [None, "reference"])


class Draws(random.Random):
    """Seeded problems, whose tensors mostly share a type and a layout."""

    def __init__(self, seed):
        super().__init__(seed)
        torch.manual_seed(seed)
        self.dtype = self.choice([torch.float32, *ROUNDING])
        self.channels_last = self.random() < 0.5

    def shape(self, small):
        sizes = [2, 3, 5] if small else [2, 3, 7, 18]
        spatial = [self.choice(sizes) for _ in range(self.choice([1, 2, 2]))]
        return [self.choice([1, 2, 5]), self.choice([1, 6] if small else [1, 6, 16, 42]), *spatial]

    def like(self, values):
        """The values, rounded and laid out."""
        order = list(range(values.dim()))
        if self.random() < 0.15:
            self.shuffle(order)
        elif self.channels_last and values.dim() > 2:
            order.append(order.pop(1))
        dtype = self.dtype if self.random() < 0.9 else torch.float32
        return torch.empty_permuted(values.shape, order, dtype=dtype).copy_(values.detach())

    def tensor(self, shape):
        return self.like(torch.randn(shape))


def dense(tensor):
    """For PyTorch, whose instance norm has a wrong gradient in some other layouts."""
    return torch.empty(tensor.shape, dtype=torch.float64).copy_(tensor)


def leaves(*tensors):
    return [dense(each).requires_grad_() for each in tensors]


def assert_gradients(actual, expected):
    for result, wanted in zip(actual, expected, strict=True):
        bound = 1e-5 * (1 + wanted.abs().max()) + ROUNDING[result.dtype] * wanted.abs()
        assert_within(result, wanted, bound)


GATES = [
    (None, lambda y: y),
    ("relu", F.relu),
    (rv.Activation("clip", 0, 1), lambda y: F.hardtanh(y, 0, 1)),
]


@CANDIDATES
@pytest.mark.parametrize("name", ["batch_norm", "instance_norm"])
def test_batch_and_instance_norm_match_autograd(name, candidate):
    for seed in range(60):
        draws = Draws(seed)
        shape = draws.shape(small=candidate is not None)
        dy, x = draws.tensor(shape), draws.like(torch.randn(shape) * 2 + 3)
        w, b = draws.tensor(shape[1]), draws.tensor(shape[1])
        training, adds = draws.random() < 0.7, draws.random() < 0.4
        function, gate = draws.choice(GATES)
        axes = [0] * (name == "batch_norm") + list(range(2, len(shape)))
        mean, variance = x.double().mean(axes).float(), x.double().var(axes, False).float()
        running = [None, None]
        if not training:
            mean, variance = torch.randn(shape[1]), torch.rand(shape[1]) + 0.5
            running = [mean.double(), variance.double()]
        elif draws.random() < 0.3:
            mean = variance = None

        given = leaves(x, w, b, draws.tensor(shape))
        y = getattr(F, name)(given[0], *running, given[1], given[2], training, eps=0.01)
        y = gate(y + given[3] if adds else y)
        # Rounding must not move a result onto a bound.
        output = draws.like(torch.where((y > 0) & (y < 1), 0.5, y))
        expected = list(torch.autograd.grad(y, given[: 3 + adds], dense(dy)))
        parameter_gradients = draws.random() < 0.8
        if not parameter_gradients:
            del expected[1:3]
        result = getattr(rv, f"{name}_backward")(
            dy,
            x,
            w,
            mean,
            variance,
            training,
            0.01,
            function=function,
            bias=b,
            output=output if adds or draws.random() < 0.5 else None,
            parameter_gradients=parameter_gradients,
            residual_gradient=adds,
            candidate=candidate,
        )
        assert_gradients(result if len(expected) > 1 else [result], expected)


@CANDIDATES
def test_group_norm_matches_autograd(candidate):
    for seed in range(40):
        draws = Draws(seed)
        shape = draws.shape(small=candidate is not None)
        groups = math.gcd(shape[1], draws.choice([1, 2, 3, 14, 48]))
        dy, x, w = draws.tensor(shape), draws.tensor(shape), draws.tensor(shape[1])
        given = leaves(x, w, w)
        y = F.group_norm(given[0], groups, *given[1:], 0.01)
        result = rv.group_norm_backward(dy, x, groups, w, 0.01, candidate=candidate)
        assert_gradients(result, torch.autograd.grad(y, given, dense(dy)))


@CANDIDATES
def test_local_response_norm_matches_autograd(candidate):
    for seed in range(30):
        draws = Draws(seed)
        shape = draws.shape(small=candidate is not None)
        options = draws.choice([1, 2, 5, 20]), 0.7, draws.choice([0.75, 0.4]), 2.0
        dy, x = draws.tensor(shape), draws.tensor(shape)
        given = leaves(x)
        expected = torch.autograd.grad(F.local_response_norm(*given, *options), given, dense(dy))
        result = rv.local_response_norm_backward(dy, x, *options, candidate=candidate)
        assert_gradients([result], expected)


@CANDIDATES
def test_prelu_matches_autograd(candidate):
    for seed in range(40):
        draws = Draws(seed)
        shape = draws.shape(small=candidate is not None)[: draws.choice([0, 1, 2, 4, 4, 4])]
        dy, x = draws.tensor(shape), draws.like(torch.randn(shape).round(decimals=1))
        w = draws.tensor(draws.choice([[1], shape[1:2], shape[1:2], shape[-2:]][: len(shape) + 1]))
        given = leaves(x, w)
        y = F.prelu(*given) if w.dim() < 2 else torch.where(x > 0, given[0], given[0] * given[1])
        result = rv.prelu_backward(dy, x, w, candidate=candidate)
        assert_gradients(result, torch.autograd.grad(y, given, dense(dy)))


@CANDIDATES
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_matches_pytorch(name, candidate):
    for seed in range(50):
        draws = Draws(seed)
        shape = draws.shape(small=candidate is not None)[: draws.choice([0, 1, 2, 4, 4, 4])]
        dim = draws.randrange(-1, max(len(shape), 1))
        dy, y = draws.tensor(shape), draws.like(getattr(torch, name)(torch.randn(shape), dim))
        formula = getattr(torch, f"_{name}_backward_data")
        expected = formula(dense(dy), dense(y), dim, torch.float64)
        result = getattr(rv, f"{name}_backward")(dy, y, dim, candidate=candidate)
        assert_gradients([result], [expected])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(3, 24, 47, 45), (5, 1100, 9, 7)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_lines_that_are_cut_into_parts_and_bands(shape, layout, dtype):
    torch.manual_seed(0)
    dy, x, skip = (torch.randn(shape).to(dtype, memory_format=layout) for _ in range(3))
    w = torch.randn(shape[1])
    y, *statistics = rv.batch_norm(
        x, None, None, w, w, True, residual=skip, activation="relu", return_statistics=True
    )
    given = leaves(x, w, w, skip)
    total = F.batch_norm(given[0], None, None, *given[1:3], True) + given[3]
    assert_gradients([y], [total.detach().relu()])
    result = rv.batch_norm_backward(
        dy, x, w, *statistics, function="relu", output=y, residual_gradient=True
    )
    assert_gradients(result, torch.autograd.grad(total, given, dense(dy) * (y > 0)))

    expected = torch.autograd.grad(F.group_norm(given[0], 2, *given[1:3]), given[:3], dense(dy))
    assert_gradients(rv.group_norm_backward(dy, x, 2, w), expected)
    expected = torch.autograd.grad(F.prelu(*given[:2]), given[:2], dense(dy))
    assert_gradients(rv.prelu_backward(dy, x, w), expected)


ACTIVATIONS = {
    **{
        (name,): getattr(F, name)
        for name in ["relu", "gelu", "silu", "mish", "hardswish", "hardsigmoid"]
    },
    **{
        (name,): getattr(torch, name)
        for name in ["tanh", "square", "abs", "sqrt", "sigmoid", "exp", "log", "round", "neg"]
    },
    **{
        (name,): getattr(torch, name)
        for name in ["reciprocal", "rsqrt", "erf", "sin", "cos", "floor", "ceil"]
    },
    **{("pow", p): lambda x, p=p: x**p for p in (0, 1, 2, 3, 0.5, 1.5, -0.5, -1, -2, 2.25)},
    ("gelu_tanh",): lambda x: F.gelu(x, approximate="tanh"),
    ("leaky_relu", 0.25): lambda x: F.leaky_relu(x, 0.25),
    ("elu", 1.5): lambda x: F.elu(x, 1.5),
    ("linear", -2, 1): lambda x: 1 - 2 * x,
    ("softplus", 2, 6): lambda x: F.softplus(x, 2, 6),
    ("clip", -1, 6): lambda x: F.hardtanh(x, -1, 6),
}
FROM_OUTPUT = [
    "relu",
    "clip",
    "leaky_relu",
    "elu",
    "tanh",
    "sigmoid",
    "hardsigmoid",
    "exp",
    "sqrt",
    "rsqrt",
    "reciprocal",
    "neg",
]


@CANDIDATES
@pytest.mark.parametrize("dtype", ROUNDING)
def test_activations_match_autograd_at_their_kinks_too(dtype, candidate):
    torch.manual_seed(0)
    x = torch.cat([torch.arange(-7, 7.5, 0.5), torch.randn(100) * 3]).clamp(-9, 9).to(dtype)
    dy = (torch.rand(x.shape) - 0.3).to(dtype)
    for arguments, forward in ACTIVATIONS.items():
        (given,) = leaves(x)
        y = forward(given)
        (expected,) = torch.autograd.grad(y, given, dense(dy))
        function = rv.Activation(*arguments)
        results = [rv.activation_backward(dy, x, function, candidate=candidate)]
        if arguments[0] in FROM_OUTPUT and dtype == torch.float32:
            output = y.detach().float()
            results.append(rv.activation_backward(dy, output, function, True, candidate=candidate))
        for result in results:
            torch.testing.assert_close(
                result,
                expected.to(dtype),
                rtol=1e-6 + 2 * ROUNDING[dtype],
                atol=3e-7,
                equal_nan=True,
                msg=lambda text, name=arguments: f"{name}: {text}",
            )


@CANDIDATES
def test_derivatives_take_their_limits_and_keep_nan(candidate):
    x = torch.tensor([-math.inf, -1e30, 1e30, math.inf, math.nan])
    dy = torch.full_like(x, 2)
    for name in ["gelu", "gelu_tanh", "silu", "mish", "hardswish", "softplus", "elu"]:
        result = rv.activation_backward(dy, x, name, candidate=candidate)
        assert result[:4].tolist() == [0, 0, 2, 2], name
        assert result[4].isnan(), name
    for name in ["tanh", "sigmoid", "erf"]:
        result = rv.activation_backward(dy, x, name, candidate=candidate)
        assert result[:4].tolist() == [0] * 4, name
        assert result[4].isnan(), name
    # As in PyTorch, a closed relu stops even an infinite gradient, and NaN does not close it.
    result = rv.activation_backward(dy * math.inf, x, "relu", candidate=candidate)
    assert result.tolist() == [0, 0, math.inf, math.inf, math.inf]


@CANDIDATES
@pytest.mark.parametrize("tracks", [False, True])
def test_batch_norm_returns_its_statistics(tracks, candidate):
    for seed in range(10):
        draws = Draws(seed)
        x = draws.tensor(draws.shape(small=candidate is not None))
        axes = [0, *range(2, x.dim())]
        running = [torch.ones(x.shape[1]) if tracks else None for _ in range(2)]
        wanted = [each.double() if tracks else None for each in running]
        y = F.batch_norm(x.double(), *wanted, training=True)
        result = rv.batch_norm(
            x, *running, training=True, return_statistics=True, candidate=candidate
        )
        assert_gradients(result, [y, x.double().mean(axes), x.double().var(axes, False)])
        if tracks:
            assert_gradients(running, wanted)


def test_an_empty_batch_gives_zero_sums():
    x, w = torch.empty(0, 3, 4), torch.ones(3)
    out = (x, torch.ones(3), torch.ones(3), x.clone())
    rv.batch_norm_backward(x, x, residual_gradient=True, out=out)
    sums = [*out[1:3], *rv.group_norm_backward(x, x, 3)[1:], rv.prelu_backward(x, x, w)[1]]
    assert not torch.cat(sums).any()


X, W = torch.ones(2, 3, 4), torch.ones(3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rv.batch_norm_backward(X[0], X), "grad_output has the shape"),
        (lambda: rv.batch_norm_backward(X, X, training=False), "mean is missing"),
        (lambda: rv.batch_norm_backward(X, X, W, W), "variance is missing"),
        (lambda: rv.instance_norm_backward(X, X, W, W, W), "mean has the shape"),
        (lambda: rv.batch_norm_backward(X, X, function="gelu"), "must be relu or clip"),
        (
            lambda: rv.batch_norm_backward(X, X, function="relu", residual_gradient=True),
            "output is missing",
        ),
        (lambda: rv.batch_norm(X, W, W, return_statistics=True), "training is false"),
        (lambda: rv.group_norm_backward(X, X, 2), "num_groups is 2"),
        (lambda: rv.prelu_backward(X, X, W[:2]), "weight has 2 elements"),
        (lambda: rv.softmax_backward(X, X, 3), "dim is 3"),
        (lambda: rv.activation_backward(X, X, "gelu", True), "from_output is true"),
        (lambda: rv.local_response_norm_backward(X, X, 0), "size is 0"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
