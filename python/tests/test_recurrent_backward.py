import random

import pytest
import torch
from support import assert_within

import ranvier as rv

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")

NAMES = ["rnn_tanh", "rnn_relu", "gru", "lstm"]
ROUNDING = {torch.float32: 0, torch.bfloat16: 2**-8, torch.float16: 2**-11}


def check(name, seed, sizes, candidate=None, dtype=torch.float32):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    steps, batch, features, hidden = sizes
    layers = draw.randint(1, 3)
    bias, bidirectional, batch_first, projects = (draw.random() < 0.5 for _ in range(4))
    extra = {"nonlinearity": name[4:]} if name.startswith("rnn") else {}
    projection = {"proj_size": hidden // 2} if name == "lstm" and projects else {}
    kind = name.split("_")[0]
    flags = {"bias": bias, "batch_first": batch_first, "bidirectional": bidirectional}
    module = getattr(torch.nn, kind.upper())(
        features, hidden, layers, **flags, **extra, **projection
    )
    module.to(dtype).double()

    def like(tensor):
        return torch.randn_like(tensor).to(dtype).double().requires_grad_()

    def narrow(tensor):
        if tensor is None:
            return None
        tensor = tensor.detach().to(dtype)
        return tensor.mT.contiguous().mT if tensor.ndim > 1 and draw.random() < 0.3 else tensor

    def run(x, states=None):
        output, last = module(x, states and (tuple(states) if name == "lstm" else states[0]))
        return [output, *last] if name == "lstm" else [output, last]

    shape = (batch, steps) if batch_first else (steps, batch)
    x = like(torch.empty(*((steps,) if batch is None else shape), features))
    states = [like(each) for each in run(x)[1:]]
    given = [each if draw.random() < 0.7 else None for each in states]
    states = [
        a if a is b else (0 * a).detach().requires_grad_()
        for a, b in zip(states, given, strict=True)
    ]
    outputs = run(x, states)
    gradients = [like(each) if draw.random() < 0.8 else None for each in outputs]
    filled = [0 * y if dy is None else dy for y, dy in zip(outputs, gradients, strict=True)]
    expected = torch.autograd.grad(outputs, [x, *states, *module.parameters()], filled)

    results = getattr(rv, f"{kind}_backward")(
        *map(narrow, [*gradients, x, *given]),
        [narrow(each) for each in module.parameters()],
        *(bias, layers, bidirectional, batch_first),
        candidate=candidate,
        **extra,
    )
    for actual, wanted in zip(results, expected, strict=True):
        assert actual.dtype == dtype
        bound = 1e-5 * wanted.abs().max().clamp(min=1) + ROUNDING[dtype] * wanted.abs()
        assert_within(actual, wanted, bound)


def random_sizes(seed):
    draw = random.Random(seed)
    batch = draw.choice([None, 1, 2, 9])
    return draw.randint(1, 5), batch, draw.randint(1, 40), draw.choice([2, 16, 19, 70])


@pytest.mark.parametrize("name", NAMES)
def test_random_networks(isa, name):
    for seed in range(6):
        check(name, seed, random_sizes(seed))


@pytest.mark.parametrize("name", NAMES)
def test_the_reference(name):
    for seed in range(6, 12):
        check(name, seed, random_sizes(seed), "reference")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", ["gru", "lstm"])
def test_narrow_types_sum_in_float32(name, dtype):
    for seed in range(12, 15):
        check(name, seed, random_sizes(seed), dtype=dtype)


@pytest.mark.parametrize("name", ["gru", "lstm"])
def test_a_batch_of_several_slices(name):
    check(name, 1, (3, 131, 3, 6))


def test_an_empty_batch_gives_zeros():
    params = [each.detach() for each in torch.nn.GRU(3, 4).parameters()]
    _, _, *gradients = rv.gru_backward(None, None, torch.ones(2, 0, 3), None, params)
    assert [each.shape for each in gradients] == [each.shape for each in params]
    assert not any(each.any() for each in gradients)


def test_errors_name_the_argument():
    params = [each.detach() for each in torch.nn.GRU(3, 4).parameters()]
    x = torch.ones(2, 1, 3)
    with pytest.raises(ValueError, match=r"gru_backward: grad_h_n has the shape .2, 1, 3."):
        rv.gru_backward(None, x, x, None, params)
    with pytest.raises(ValueError, match="gru_backward: input is missing"):
        rv.gru_backward(None, None, None, None, params)
    out = rv.gru_backward(None, None, x, None, params)
    with pytest.raises(ValueError, match="output 5 has the shape"):
        rv.gru_backward(None, None, x, None, params, out=(*out[:5], out[5][:2]))
