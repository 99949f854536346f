"""16-bit models and autocast: eager's types, and no more than about eager's error."""

import copy
import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from compile_support import Block, compiled, fresh_dynamo, trained  # noqa: F401
from torch import nn
from torch.utils._pytree import tree_leaves

import ranvier
from ranvier.torch import explain

TYPES = [torch.bfloat16, torch.float16]
ATTENTION = "scaled_dot_product_attention"
both_types = pytest.mark.parametrize("dtype", TYPES, ids=["bfloat16", "float16"])


def converted(inputs, dtype):
    return [each.to(dtype) if each.is_floating_point() else each for each in inputs]


def check(function, *inputs, autocast=None, left=(), **options):
    """Return the operators that ran."""
    wide = copy.deepcopy(function).double() if isinstance(function, nn.Module) else function
    exact = wide(*converted(inputs, torch.float64))
    with torch.autocast("cpu", autocast, enabled=autocast is not None):
        eager = function(*inputs)
        report = explain(compiled(function, **options), *inputs)
    assert {name for name, _ in report.left} == set(left), str(report)
    for ours, theirs, truth in zip(*map(tree_leaves, (report.result, eager, exact)), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        floor = 1e-6 * truth.norm()
        assert (ours - truth).norm() <= 1.3 * (theirs - truth).norm() + floor
    return [row.split()[3] for row in report.table().splitlines()[1:-1]]


def check_model(model, inputs, dtype, mode, freeze=False, left=()):
    options = {"options": {"freeze": freeze}, "left": left}
    if mode == "autocast":
        return check(model, *inputs, autocast=dtype, **options)
    return check(model.to(dtype), *converted(inputs, dtype), **options)


def every_way(test):
    """Each type, mode and option is in a quick case."""
    quick = [
        (torch.bfloat16, "autocast", True),
        (torch.float16, "converted", False),
    ]
    cases = [
        pytest.param(
            *case, id="-".join(map(str, case)), marks=[pytest.mark.slow] * (case not in quick)
        )
        for case in itertools.product(TYPES, ("converted", "autocast"), (False, True))
    ]
    return pytest.mark.parametrize(("dtype", "mode", "freeze"), cases)(test)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@every_way
def test_a_convolutional_network(dtype, mode, freeze):
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, 2),
        nn.MaxPool2d(2),
        Block(),
        nn.Conv2d(8, 8, 3, groups=8),
        nn.BatchNorm2d(8),
        nn.ReLU6(),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Linear(32, 100),
    )
    ran = check_model(trained(model), [torch.randn(4, 3, 32, 32)], dtype, mode, freeze)
    assert not {"batch_norm", "add", "elementwise+relu"} & set(ran), ran
    if freeze:
        assert ran[1:].count("cast") == 1, ran  # It flattens a channels-last image.


class Decoder(nn.Module):
    """It spells out its norm, its attention and its activation, as Llama and GPT do."""

    def __init__(self):
        super().__init__()
        self.embedding, self.gain = nn.Embedding(50, 32), nn.Parameter(torch.rand(32) + 0.5)
        self.qkv, self.out, self.norm = nn.Linear(32, 96), nn.Linear(32, 32), nn.LayerNorm(32)
        self.up, self.down = nn.Linear(32, 64), nn.Linear(64, 32)

    def forward(self, tokens):
        x = self.embedding(tokens)
        wide = torch.promote_types(x.dtype, torch.float32)
        y = x.to(wide)
        y = self.gain * (y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)
        q, k, v = self.qkv(y).view(2, 12, 3, 4, 8).permute(2, 0, 3, 1, 4)
        mask = torch.full((12, 12), -math.inf, dtype=x.dtype).triu(1)
        weights = F.softmax(q @ k.transpose(2, 3) / math.sqrt(8) + mask, -1, dtype=wide)
        x = x + self.out((weights.to(v.dtype) @ v).transpose(1, 2).reshape(2, 12, 32))
        y = self.up(self.norm(x))
        y = 0.5 * y * (1 + torch.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y**3)))
        return x + self.down(y)


@every_way
def test_a_transformer_from_its_parts(dtype, mode, freeze):
    ran = check_model(Decoder().eval(), [torch.randint(50, (2, 12))], dtype, mode, freeze)
    assert {ATTENTION, "linear+gelu_tanh", "linear+add", "layer_norm", "rms_norm"} <= set(ran), ran
    if freeze:
        assert "cast" not in ran


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(32, 4)

    def forward(self, x, memory, padding):
        return self.attention(x, memory, memory, key_padding_mask=padding)


@pytest.mark.slow
@every_way
def test_pytorchs_own_attention(dtype, mode, freeze):
    inputs = [torch.randn(9, 2, 32), torch.randn(7, 2, 32), torch.arange(14).view(2, 7) > 11]
    assert ATTENTION in check_model(Attending().eval(), inputs, dtype, mode, freeze)


@pytest.mark.slow
@both_types
@pytest.mark.parametrize("autocast", [False, True])
def test_pytorchs_own_encoder(dtype, autocast):
    model = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).eval()
    model, x = model if autocast else model.to(dtype), torch.randn(2, 9, 32).to(dtype)
    assert ATTENTION in check(model, x, autocast=dtype if autocast else None)


class Hidden(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens):
        return self.model(tokens)[0]


@pytest.mark.slow
@every_way
@pytest.mark.parametrize("name", ["Bert", "Llama", "GPT2"])
def test_transformers(name, dtype, mode, freeze):
    import transformers

    sizes = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 99}
    config = getattr(transformers, name + "Config")(**sizes, intermediate_size=64)
    model = Hidden(getattr(transformers, name + "Model")(config)).eval()
    switches = (
        ("_enter_autocast", "_exit_autocast") if (name, mode) == ("Llama", "autocast") else ()
    )
    ran = check_model(model, [torch.randint(99, (2, 20))], dtype, mode, freeze, switches)
    assert sum(each.startswith(ATTENTION) for each in ran) == 2


@pytest.mark.slow
@every_way
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrent_modules(kind, dtype, mode, freeze):
    if (kind, dtype, mode) == (nn.LSTM, torch.float16, "autocast"):
        pytest.skip("eager PyTorch fails here on a CPU with no float16 products")
    with torch._dynamo.config.patch(allow_rnn=True):
        check_model(kind(12, 20, 2).eval(), [torch.randn(9, 3, 12)], dtype, mode, freeze)


@both_types
def test_autocast_inside_the_model(dtype):
    def function(x, w):
        with torch.autocast("cpu", dtype):
            y = F.linear(x, w).relu()
        return y, y.to(x.dtype) @ w

    switches = ("_enter_autocast", "_exit_autocast")
    check(function, torch.randn(20, 32), torch.randn(32, 32), left=switches)


def test_the_precision_option_reaches_the_products():
    model, x = nn.Linear(128, 128).requires_grad_(False), torch.randn(128, 128)
    fast = compiled(model, options={"freeze": True, "precision": "bfloat16"})
    expected = ranvier.Linear(model.weight, model.bias, precision="bfloat16")(x)
    torch.testing.assert_close(fast(x), expected, rtol=0, atol=1e-5)


def test_mixed_types_are_an_error_without_autocast():
    with pytest.raises(RuntimeError):
        compiled(F.conv1d)(torch.randn(1, 2, 5).bfloat16(), torch.randn(3, 2, 1))


def many_operators(x, w):
    image, number = x.view(2, 4, 6, 8), x.sum()
    return (
        (x * 0.3, 2.7 / x, x - 0.1, number * 0.3, x * number, x + torch.arange(32), x**2),
        (x.clamp(0.1, 0.7), x.masked_fill(x > 0.25, 0.1), x % 0.75, x.cumsum(1), F.glu(x)),
        (torch.addmm(x, x, w, alpha=0.3, beta=0.7), torch.einsum("ij,kj->ik", x, w)),
        (F.prelu(image, w[0, :4]), F.conv_transpose2d(image, w.view(4, 16, 4, 4))),
        (F.pad(image, (1, 1, 2, 2), "reflect"), F.max_pool3d(image, 2), F.avg_pool2d(image, 2)),
        (F.interpolate(image, scale_factor=2.0, mode="bilinear"), F.group_norm(image, 2)),
        (torch.cat([x, x @ w]), x.log_softmax(0), F.normalize(x), x[0, :4].prod()),
    )


@pytest.mark.slow
@both_types
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("narrow", [False, True])
def test_many_operators(dtype, autocast, narrow):
    inputs = converted([torch.randn(12, 32), torch.randn(32, 32)], dtype if narrow else torch.float)
    check(many_operators, *inputs, autocast=dtype if autocast else None)


@both_types
def test_casts_and_comparisons_round_as_eager_does(dtype):
    def function(x):
        narrow = (x * 3).to(dtype)
        return (x * 5).to(dtype).float(), x.exp().to(dtype) + x, narrow == 0.3, narrow[0] >= 0.3

    x = torch.tensor([0.1, 1.2345, -7.77, 3e4, 0.0])
    for ours, theirs in zip(compiled(function)(x), function(x), strict=True):
        assert torch.equal(ours, theirs)


@both_types
def test_a_frozen_batch_norm_adds_no_rounding(dtype):
    model = trained(nn.Sequential(nn.Conv2d(16, 16, 1), nn.BatchNorm2d(16))).to(dtype)
    x = torch.randn(2, 16, 8, 8).to(dtype)
    ours = compiled(model, options={"freeze": True})(x)
    exact = model.double()(x.double())
    assert ((ours - exact).abs() <= torch.finfo(dtype).eps / 2 * exact.abs() + 1e-5).all()


@pytest.mark.slow
def test_bands_that_end_in_a_cast():
    model = nn.Sequential(nn.Conv2d(8, 64, 1), nn.Conv2d(64, 8, 1)).bfloat16()
    x = torch.randn(1, 8, 300, 300).bfloat16()
    report = explain(compiled(lambda x: model(x).float()), x)
    assert [node.operator for node in report.nodes].count("conv2d") > 2
    torch.testing.assert_close(report.result, model(x).float(), rtol=0, atol=0.02)
