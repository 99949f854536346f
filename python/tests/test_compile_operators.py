"""Under torch.compile, operators give eager's values, types and strides."""

import pytest
import torch
import torch.nn.functional as F
from compile_support import (
    assert_same,
    check,
    compiled,
    fresh_dynamo,  # noqa: F401
)
from torch import nn

from ranvier.torch import explain

EXPRESSIONS = {
    "slices": lambda x: x[1:, ::2, -3:, None, ...][..., -1] * 2,
    "lookups": lambda x: x[:, torch.arange(3) - 1].flip(0, 2) + x.narrow(1, -3, 3),
    "several indices": lambda x: [
        x[key]
        for i, j in [(torch.arange(2)[:, None] - 1, torch.arange(3) - 2)]
        for key in [
            (i, j),
            (..., i, j),
            (i, slice(1, None), j),
            (slice(None), i, 2, j),
            (slice(None), i, None, j),
            (1, slice(None, None, 2), j),
            (None, i, ..., j, j),
        ]
    ],
    "sizes": lambda x: (
        x * x.shape[0] ** -0.5 + round(x.shape[2] / 3) + -x.shape[3] % 3 + max(x.shape[2], 6),
        x.shape[2:],
        x.numel() // 2,
    ),
    "reshapes": lambda x: (x.permute(0, 2, 3, 1).reshape(-1, 6) + 1).T.unflatten(1, (2, -1)).exp(),
    "splits": lambda x: (
        torch.stack(x.chunk(3, 1), 2).sum(2) + torch.cat(x.split([1, 5], 1), 1)[:, :2]
    ),
    "nested cats": lambda x: torch.cat([torch.cat([x + 1, x, x * 2], 1), x.abs(), x.abs()], 1),
    "numbers": lambda x: (2 - x) / 3 + 1 / (x * x + 1) + 2**x + x // 0.5 + x % 2,
    "integers": lambda x: ((x > 0).long().cumsum(1) * 3 // 2 - 1).clamp(0, 4).float().mean(),
    "masks": lambda x: (
        torch.where((x > 0) & ~(x > 1) | (x < -2), x, 0.5).tril(1).masked_fill(x < -1, 3)
    ),
    "reductions": lambda x: (
        x.max(1),
        x.amin((0, 2), True),
        x.argmax(),
        x.norm(dim=1),
        F.normalize(x),
    ),
    "variances": lambda x: (
        x.var(),
        x.var(False),
        x.std((0, -1), keepdim=True),
        x.var(1, False, True),
        torch.var_mean(x, 2, correction=2),
        torch.std_mean(x, dim=(1, 2), unbiased=False, keepdim=True),
    ),
    "weight norms": lambda x: [
        torch._weight_norm(x, length.contiguous(), dim)
        for dim, length in [(0, x[:, :1, :1, :1]), (2, x[:1, :1, :, :1]), (-1, x[0, 0, 0, 0])]
    ],
    "grids": lambda x: (
        torch.outer(torch.arange(end=x.shape[2]), x[0, 0, 0]),
        torch.arange(2, end=9, step=3) + torch.arange(start=1, end=4),
        torch.stack(torch.meshgrid(x[0, 0, 0], x[0, :, 0, 0], x[:, 0, 0, 0], indexing="xy")) * 2,
        sum(torch.meshgrid([x[0, 0, 0], x[1, 0, 0, 0]], indexing="ij")),
    ),
    "signs": lambda x: (x.relu().sign(), x.log().sign(), (3 * x).long().sign()),
    "named operands": lambda x: x[0, :, :, :5].baddbmm(batch1=x[0], batch2=x[1].mT, alpha=0.5),
    "factories": lambda x: (
        torch.ones(7) + torch.zeros_like(x) + x.new_full((5, 1), 2) + torch.arange(2, 16, 2)
    ),
    "movement": lambda x: F.pixel_shuffle(
        F.pad(x, (1, 2), "constant", 3).roll(2, 3).repeat(1, 2, 1, 1), 2
    ),
    "pools": lambda x: (
        F.adaptive_avg_pool2d(F.max_pool2d(x, 2, ceil_mode=True), (None, 1))
        + F.avg_pool2d(x, x.shape[2:])
    ),
    "resizing": lambda x: F.interpolate(
        F.interpolate(x, scale_factor=2.0), x.shape[2:], mode="bilinear"
    ),
    "einsum": lambda x: torch.einsum("bchw,bdhw->dbc", x, x[:, :4]),
    "gates": lambda x: (
        F.glu(x, 1) + F.hardswish(x[:, :3]) + F.leaky_relu(x[:, 3:], 0.2).repeat_interleave(1, 0)
    ),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_expressions(name):
    check(EXPRESSIONS[name], torch.randn(2, 6, 5, 7))


@pytest.mark.parametrize(
    "name",
    [
        "slices",
        "several indices",
        "sizes",
        "reshapes",
        "pools",
        "resizing",
        "einsum",
        "variances",
        "grids",
    ],
)
def test_expressions_of_changing_sizes(name):
    fast = compiled(EXPRESSIONS[name], dynamic=True)
    for shape in [(2, 6, 5, 7), (4, 6, 9, 8)]:
        x = torch.randn(shape)
        report = explain(fast, x)
        assert_same(report.result, EXPRESSIONS[name](x))
        assert (report.graphs, report.left) == (1, {}), str(report)


@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize("batch_first", [False, True])
def test_transformer_encoder(norm_first, batch_first):
    layer = nn.TransformerEncoderLayer(16, 2, 24, batch_first=batch_first, norm_first=norm_first)
    model = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).eval()
    padding = torch.arange(5) >= torch.tensor([[5], [3], [4], [1], [2]])
    ran = check(lambda x: model(x, src_key_padding_mask=padding), torch.randn(5, 5, 16))
    assert ran.count("scaled_dot_product_attention") == 2


def test_a_transformer_layer_of_changing_sizes():
    layer = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True).eval()
    check(lambda x: layer(x), torch.randn(3, 5, 16), dynamic=True)


def test_attention_weights():
    model = nn.MultiheadAttention(16, 4).eval()
    check(model, torch.randn(5, 2, 16), torch.randn(7, 2, 16), torch.randn(7, 2, 16))


def test_attention_with_a_projection_for_each_input():
    model = nn.MultiheadAttention(16, 4, kdim=6, vdim=10).eval()
    model.in_proj_bias.normal_()
    check(model, torch.randn(5, 2, 16), torch.randn(7, 2, 6), torch.randn(7, 2, 10))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("freeze", [False, True])
def test_recurrent_layers(kind, freeze):
    with torch._dynamo.config.patch(allow_rnn=True):
        layer = kind(6, 70, 2, bidirectional=True).eval()
        ran = check(layer, torch.randn(5, 2, 6), options={"freeze": freeze})
    assert kind.__name__.lower() in ran


def _write_to_a_part(x):
    part = (x * 2)[1:]
    part += 1
    return part.as_strided((2,), (1,), 0)


def _write_under_a_grid(x):
    rows, columns = x[0] + 1, x[1] + 1
    grid = torch.meshgrid(rows, columns, indexing="ij")
    columns.mul_(2)
    return grid[0] + grid[1], grid[1]


CORNERS = {
    "a write to a part": _write_to_a_part,
    "an unread product": lambda x: torch.addmm(x, x / 0, x, alpha=0),
    "a broadcast sum": lambda x: torch.einsum("abc,dbc->ad", x[:, None], x[..., None]),
    "a variance of one value": lambda x: (x[:1].var(0), x[:2].var(0, correction=3)),
    "a write under a grid": _write_under_a_grid,
    "rank 0": lambda x: x.sum().movedim(0, 0) + 1,
    "a size for PyTorch": lambda x: x.exp().topk(x.shape[0] - 1).values,
}


@pytest.mark.parametrize("name", CORNERS)
@pytest.mark.filterwarnings("ignore:var.*degrees of freedom")
def test_corners(name):
    check(CORNERS[name], torch.randn(4, 4), whole=False, dynamic=True)


def test_a_lazily_negated_input():
    check(lambda x: x + 1, torch.randn(5, dtype=torch.complex64).conj().imag, whole=False)


def test_integers_meet_a_float_in_the_default_type():
    torch.set_default_dtype(torch.float64)
    try:
        check(lambda x: x > 2.0**30, torch.arange(3) + 2**30, whole=False)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("dynamic", [None, True])
def test_numbers_may_change_between_calls(dynamic):
    def scale(x, number):
        return x * number + x / number

    def options(x, number):
        return F.leaky_relu(F.layer_norm(x, (4,), eps=abs(number)), number).add(x, alpha=number)

    x = torch.randn(3, 4)
    for function, numbers in ((scale, (0.5, 3.0, 0.0, -0.0, 2, 5)), (options, (0.5, 3.0, -2.0))):
        fast = compiled(function, dynamic=dynamic)
        for number in numbers:
            assert_same(fast(x, number), function(x, number))


@pytest.mark.parametrize("order", [(0, 2, 3, 1), (0, 2, 1, 3), (3, 2, 1, 0), (0, 1, 3, 2)])
def test_strides_are_eagers_where_dynamo_predicts_others(order):
    def function(x, ones):
        results = (
            x.roll(1, 2),
            x.roll((1, 4), (1, 3)),
            torch.roll(x, 1),
            F.channel_shuffle(x, 2),
            F.batch_norm(x, ones[0, 0, 0], ones[0, 0, 0]),
            F.batch_norm(x[0], None, None, training=True),
            F.max_pool1d(x[0], 2),
            F.interpolate(x[0], scale_factor=2.0),
            2**x,
            x // ones,
            x.div(ones, rounding_mode="floor"),
        )
        return results, [each.is_contiguous() for each in results], results[0].relu()

    check(function, torch.randn(4, 4, 4, 4).permute(order), torch.ones(4, 4, 4, 4))
