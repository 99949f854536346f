"""Training through torch.compile, against eager PyTorch in float64."""

import copy

import pytest
import torch
import torch.nn.functional as F
from compile_support import Block, compiled
from torch import nn
from torch.utils.checkpoint import checkpoint

from ranvier.torch import _pool, empty_cache, explain

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore:ranvier. this model is in eval mode")


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()
    torch.manual_seed(0)


class Apply(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def randomized(model):
    with torch.no_grad():
        for name, each in (*model.named_parameters(), *model.named_buffers()):
            if each.ndim == 1:
                each.uniform_(0.5, 1.5) if name.endswith(("weight", "var")) else each.normal_(
                    0, 0.3
                )
    return model


def backward(model, x, seed=1):
    torch.manual_seed(seed)
    y = model(x)
    y.backward(torch.linspace(0, 50, y.numel()).sin().view(y.shape).to(y.dtype))
    return y


def state(model, x, y):
    gradients = {name: each.grad for name, each in model.named_parameters()}
    return {"y": y, "x": x.grad, **gradients, **dict(model.named_buffers())}


def assert_near(actual, expected, tolerance=1e-4):
    for name, theirs in expected.items():
        if theirs is None:
            assert actual[name] is None, name
            continue
        # A bias before a norm has a gradient of zero, but for the rounding of its terms.
        scale = expected.get(name.replace("bias", "weight"))
        bound = tolerance * max(
            each.abs().max().item() for each in (theirs, scale) if each is not None
        )
        torch.testing.assert_close(
            actual[name].double(), theirs.double(), rtol=0, atol=bound, msg=lambda m, n=name: n + m
        )


class Pair:
    """A compiled model beside its copy in float64."""

    def __init__(self, model, **options):
        self.model = randomized(model)
        self.exact = copy.deepcopy(model).double()
        self.fast = compiled(model, **options)

    def check(self, x, left=()):
        wide = x
        if x.is_floating_point():
            x, wide = x.detach().requires_grad_(), x.detach().double().requires_grad_()
        report = explain(backward, self.fast, x)
        expected = state(self.exact, wide, backward(self.exact, wide))
        assert_near(state(self.model, x, report.result), expected)
        if left is not None:
            assert (report.graphs, {name for name, _ in report.left}) == (2, set(left)), str(report)
        return [node.operator for node in report.nodes]


def small_cnn():
    return nn.Sequential(
        nn.Conv2d(1, 8, 3, padding=1, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        Block(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 10),
    )


def test_each_pass_is_one_graph_and_gradients_accumulate():
    pair = Pair(small_cnn())
    for _ in range(2):
        operators = pair.check(torch.randn(3, 1, 9, 8))
    assert operators.count("batch_norm_backward") == operators.count("conv_backward_weights") == 3
    assert "activation_backward" not in operators


def attend(x, projection, **options):
    heads = projection(x).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
    return F.scaled_dot_product_attention(*heads, **options)


def conv_and(*layers):
    return nn.Sequential(nn.Conv2d(4, 6, 3, padding=1), *layers, nn.Conv2d(6, 3, 1))


IMAGE, TOKENS = (3, 4, 9, 8), (2, 5, 8)
LAYERS = {
    "strided": (lambda: nn.Conv2d(4, 6, (3, 2), (2, 3), (1, 0), (1, 2), 2), IMAGE),
    "conv1d": (lambda: nn.Conv1d(5, 4, 3, 2, 2), TOKENS),
    "conv3d": (lambda: nn.Conv3d(2, 3, 2, 2), (2, 2, 5, 4, 3)),
    "transposed": (lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, 2), IMAGE),
    "relu6": (lambda: conv_and(nn.BatchNorm2d(6), nn.ReLU6(True)), IMAGE),
    "clip": (lambda: conv_and(nn.BatchNorm2d(6, affine=False), nn.Hardtanh()), IMAGE),
    "no statistics": (lambda: conv_and(nn.BatchNorm2d(6, track_running_stats=False)), IMAGE),
    "two norms": (
        lambda: Apply(lambda x, a, b: (a(x) + b(x * x)).relu(), *map(nn.BatchNorm2d, (4, 4))),
        IMAGE,
    ),
    "instance": (lambda: conv_and(nn.InstanceNorm2d(6, affine=True), nn.LeakyReLU(0.2)), IMAGE),
    "prelu": (lambda: conv_and(nn.PReLU(6)), IMAGE),
    "group": (lambda: conv_and(nn.GroupNorm(2, 6), nn.SiLU()), IMAGE),
    "pools": (lambda: conv_and(nn.AvgPool2d(3, 1, 1), nn.AdaptiveMaxPool2d((4, 3))), IMAGE),
    "resampling": (
        lambda: conv_and(nn.Upsample(scale_factor=1.5), nn.Upsample((7, 19), mode="bilinear")),
        IMAGE,
    ),
    "activations": (
        lambda: conv_and(
            nn.ELU(), nn.Mish(), nn.Hardswish(), nn.Softplus(), nn.Tanh(), nn.Sigmoid()
        ),
        IMAGE,
    ),
    "mlp": (
        lambda: nn.Sequential(
            nn.LayerNorm(8), nn.Linear(8, 7), nn.GELU(), nn.Linear(7, 3), nn.LogSoftmax(1)
        ),
        TOKENS,
    ),
    "attention": (
        lambda: Apply(lambda x, p: attend(x, p, is_causal=True), nn.Linear(8, 24)),
        TOKENS,
    ),
    "slices": (lambda: Apply(lambda x: torch.cat([x[:, -1], x[:, 0, 1::3]], 1).softmax(0)), TOKENS),
}


@slow
@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    make, shape = LAYERS[name]
    Pair(make()).check(torch.randn(shape))


@slow
@pytest.mark.parametrize("name", ["relu6", "two norms", "group", "mlp", "attention", "pools"])
def test_pytorch_can_run_whatever_ranvier_refuses(name, monkeypatch):
    from ranvier.torch import _partition

    def refuse_gradients_and_norms(node, check=_partition.check):
        name = _partition.name_of(node)
        _partition.require("backward" not in name and "norm" not in name, "the test refuses it")
        check(node)

    monkeypatch.setattr(_partition, "check", refuse_gradients_and_norms)
    make, shape = LAYERS[name]
    Pair(make()).check(torch.randn(shape), left=None)


@slow
def test_dropout_has_eagers_masks():
    def function(x, projection):
        return F.dropout(attend(F.dropout1d(F.dropout(x, 0.3)), projection, dropout_p=0.2))

    pair = Pair(Apply(function, nn.Linear(8, 24)))
    for batch in (2, 3):
        pair.check(torch.randn(batch, 5, 8), left=["draw"])


@slow
def test_tied_weights():
    model = nn.Sequential(nn.Embedding(11, 8, padding_idx=2), nn.Tanh(), nn.Linear(8, 11))
    model[2].weight = model[0].weight
    Pair(model).check(torch.randint(11, (4, 9)))


@slow
def test_frozen_layers_modes_and_batch_sizes():
    pair = Pair(small_cnn())
    for model in (pair.model, pair.exact):
        model[4].first.requires_grad_(False)
    for training, batch in ((True, 4), (False, 4), (True, 3), (True, 5), (False, 2)):
        for model in (pair.model, pair.exact):
            model.train(training).zero_grad()
        pair.check(torch.randn(batch, 1, 8, 8))
    with torch.no_grad():
        x = torch.randn(2, 1, 8, 8)
        assert_near({"y": pair.fast(x)}, {"y": pair.exact(x.double())})


@slow
def test_checkpointing():
    def function(x, block):
        return checkpoint(lambda y: F.dropout(block(y)), x, use_reentrant=False)

    block = nn.Sequential(nn.Conv2d(4, 4, 3), nn.GroupNorm(2, 4), nn.GELU())
    Pair(Apply(function, block)).check(torch.randn(IMAGE), left=None)


@slow
def test_autocast_is_as_exact_as_eagers():
    pair, x = Pair(conv_and(nn.BatchNorm2d(6), nn.GELU())), torch.randn(8, 4, 12, 12)
    eager = copy.deepcopy(pair.model)
    autocast = torch.autocast("cpu", torch.bfloat16)
    report = explain(backward, autocast(pair.fast.__call__), x)
    assert (report.graphs, report.left, report.result.dtype) == (2, {}, torch.bfloat16)
    backward(autocast(eager.__call__), x)
    backward(pair.exact, x.double())
    ours, theirs, exact = (
        torch.cat([each.grad.flatten() for each in model.parameters()])
        for model in (pair.model, eager, pair.exact)
    )
    assert (ours - exact).norm() <= 1.3 * (theirs - exact).norm()


@slow
def test_retain_graph_and_calls_in_between():
    model, x = Block(), torch.randn(4, 8, 32, 32)
    fast, parameters = compiled(model), list(model.parameters())
    expected = torch.autograd.grad(fast(x).square().sum(), parameters)
    loss = fast(x).square().sum()
    for _ in range(2):
        fast(-x).sum().backward()
        assert all(
            map(torch.equal, torch.autograd.grad(loss, parameters, retain_graph=True), expected)
        )


@slow
@pytest.mark.parametrize("function", [lambda x: (x + 1).exp().sum(), lambda x: (x * x).sum()])
def test_double_backward_is_refused(function):
    x = torch.randn(3, requires_grad=True)
    with pytest.raises(RuntimeError, match="double backward"):  # noqa: PT012
        (gradient,) = torch.autograd.grad(compiled(function)(x), x, create_graph=True)
        (gradient.square().sum() + x.sum()).backward()


@slow
def test_freeze_follows_a_fused_optimizer():
    pair, x = Pair(conv_and(nn.ReLU()), options={"freeze": True}), torch.randn(IMAGE)
    optimizers = [
        torch.optim.SGD(m.parameters(), 0.01, fused=True) for m in (pair.model, pair.exact)
    ]
    for _ in range(3):
        with torch.no_grad():
            assert_near({"y": pair.fast(x)}, {"y": pair.exact(x.double())})
        pair.check(x)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()


@slow
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_gradients_have_their_parameters_strides(layout):
    model = small_cnn().to(memory_format=layout)[4:]
    parameters = list(model.parameters())
    gradients = torch.autograd.grad(compiled(model)(torch.randn(2, 8, 5, 5)).sum(), parameters)
    assert [each.stride() for each in gradients] == [each.stride() for each in parameters]


def test_the_pool_lends_a_block_again_only_once_it_is_free():
    def address_and_view(count):
        (tensor,) = _pool.allocate([((count,), (1,))], [torch.float32])
        return tensor.data_ptr(), tensor[1:].detach()

    empty_cache()
    first, view = address_and_view(2**16)
    second, other = address_and_view(2**16)
    del view
    assert second != first == address_and_view(2**16)[0]
    del other
    address_and_view(2**17)
    assert [size for size, blocks in _pool._idle.items() if blocks] == [2**19]


@slow
def test_a_cnn_learns_the_digits_as_eager_does():
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 16
    labels = torch.tensor(digits.target)
    held_out, used = torch.randperm(len(labels)).split([297, 1500])
    batches = [each for _ in range(8) for each in used[torch.randperm(1500)].split(64)]

    def train(model):
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.03, len(batches))
        losses = []
        for batch in batches:
            optimizer.zero_grad()
            losses.append(F.cross_entropy(model(images[batch]), labels[batch]))
            losses[-1].backward()
            optimizer.step()
            schedule.step()
        with torch.no_grad():
            guesses = model.eval()(images[held_out]).argmax(1)
        return torch.stack(losses).detach(), (guesses == labels[held_out]).float().mean()

    model = small_cnn()
    expected, eager_accuracy = train(copy.deepcopy(model))
    losses, accuracy = train(compiled(model))
    # Roundings flip relus, so two runs drift apart in time.
    torch.testing.assert_close(losses[:20], expected[:20], rtol=1e-3, atol=0)
    torch.testing.assert_close(losses, expected, rtol=0, atol=0.1)
    assert accuracy >= max(eager_accuracy - 0.01, 0.95)


@slow
@pytest.mark.parametrize("name", ["Bert", "Llama"])
def test_transformers(name):
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 4}
    config = getattr(transformers, name + "Config")(
        vocab_size=30, num_hidden_layers=2, num_key_value_heads=2, use_cache=False, **sizes
    )
    inner = getattr(transformers, name + "Model")(config)
    pair = Pair(Apply(lambda x, model: model(x)[0], inner))
    pair.check(torch.randint(30, (3, 7)), left=["draw"] if name == "Bert" else [])


@slow
@pytest.mark.parametrize(
    ("layer", "options"),
    [
        (nn.LSTM, {"num_layers": 2, "bidirectional": True, "batch_first": True}),
        (nn.GRU, {"bias": False}),
        (nn.RNN, {"nonlinearity": "relu"}),
    ],
)
def test_recurrent_layers(layer, options):
    def function(x, recurrent):
        output, state = recurrent(x)
        return output * state[-1].mean()

    with torch._dynamo.config.patch(allow_rnn=True):
        operators = Pair(Apply(function, layer(8, 6, **options))).check(torch.randn(TOKENS))
    assert f"{layer.__name__.lower()}_backward" in operators
