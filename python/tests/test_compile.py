"""torch.compile(backend="ranvier") gives what eager PyTorch gives."""

import copy
import json
import math
import mmap
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from support import run_python
from torch import nn
from torch.autograd import forward_ad

from ranvier.torch import explain


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()
    with torch.no_grad():
        yield


def compiled(function, **options):
    return torch.compile(function, backend="ranvier", **options)


def assert_same(actual, expected):
    """Within 1e-4 of the largest output, with the same types, shapes and strides."""
    actual, expected = map(torch.utils._pytree.tree_leaves, (actual, expected))
    for ours, theirs in zip(actual, expected, strict=True):
        if not isinstance(theirs, torch.Tensor):
            assert ours == theirs
            continue
        finite = theirs[theirs.isfinite()].double().abs()
        bound = 1e-4 * finite.max().item() if theirs.is_floating_point() and finite.numel() else 0
        torch.testing.assert_close(ours, theirs, rtol=0, atol=bound, equal_nan=True)
        moving = [dim for dim, size in enumerate(theirs.shape) if size > 1 and theirs.numel()]
        assert [ours.stride(dim) for dim in moving] == [theirs.stride(dim) for dim in moving]


def check(function, *inputs, whole=True, **options):
    """Compare with eager, and return the operators that ran."""
    report = explain(compiled(function, **options), *inputs)
    assert_same(report.result, function(*inputs))
    if whole:
        assert (report.graphs, report.left) == (1, {}), str(report)
    return [node.operator for node in report.nodes]


def trained(model):
    """Fresh batch norms are the identity, which would hide a wrong fold."""
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.running_mean.normal_(0, 0.2)
            module.running_var.uniform_(0.5, 2)
            module.weight.uniform_(0.5, 1.5)
            module.bias.normal_(0, 0.2)
    return model.eval()


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(True))
        self.second = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8))

    def forward(self, x):
        y = self.second(self.first(x))
        y += x
        return y.relu_()


def attention_from_parts(q, k, v, mask):
    scores = q @ k.transpose(-1, -2) / q.shape[-1] ** 0.5
    scores = scores.masked_fill(mask, -torch.inf) if mask.dtype == torch.bool else scores + mask
    return scores.softmax(-1) @ v


def repeat_heads(x):
    b, h, t, d = x.shape
    return x[:, :, None].expand(b, h, 2, t, d).reshape(b, 2 * h, t, d)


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
    "name", ["slices", "several indices", "sizes", "reshapes", "pools", "resizing", "einsum"]
)
def test_expressions_of_changing_sizes(name):
    fast = compiled(EXPRESSIONS[name], dynamic=True)
    for shape in [(2, 6, 5, 7), (4, 6, 9, 8)]:
        x = torch.randn(shape)
        report = explain(fast, x)
        assert_same(report.result, EXPRESSIONS[name](x))
        assert (report.graphs, report.left) == (1, {}), str(report)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_frozen_block_is_two_convolutions(layout):
    x = torch.randn(2, 8, 9, 9).to(memory_format=layout)
    assert check(trained(Block()), x, options={"freeze": True}) == ["conv2d", "conv2d"]


def test_operators_are_found_from_their_parts():
    def block(x, w):
        centred = x - x.mean(-1, keepdim=True)
        y = centred / torch.sqrt(centred.pow(2).mean(-1, keepdim=True) + 1e-5) * w + w
        y = y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + 1e-6) * w
        return 0.5 * y * (1 + torch.tanh(0.7978845608028654 * (y + 0.044715 * torch.pow(y, 3.0))))

    assert check(block, torch.randn(5, 16), torch.randn(16)) == ["layer_norm", "rms_norm"]


def test_steps_join_a_product_past_a_reshape():
    def block(x, w, b):
        y = F.gelu(torch.addmm(b, x.view(-1, 8), w).view(2, 3, 8))
        return (x + torch.addmm(b, y.view(-1, 8), w).view(2, 3, 8)).sum(0)

    ran = check(block, torch.randn(2, 3, 8), torch.randn(8, 8), torch.randn(8))
    assert ran == ["matmul", "matmul", "sum"]


def test_a_near_miss_is_not_taken_for_gelu():
    check(lambda y: y * torch.sigmoid(1.702 * y), 3 * torch.randn(50))


@pytest.mark.parametrize("fill", [None, -torch.inf, torch.finfo().min])
def test_attention_from_parts_keeps_the_meaning_of_a_fully_masked_row(fill):
    q, (k, v) = torch.randn(2, 4, 6, 8), torch.randn(2, 2, 2, 6, 8)
    mask = torch.ones(6, 6).triu() > 0
    mask = mask if fill is None else torch.zeros(6, 6).masked_fill(mask, fill)
    ran = check(
        lambda q, k, v: attention_from_parts(q, repeat_heads(k), repeat_heads(v), mask), q, k, v
    )
    assert "scaled_dot_product_attention" in ran
    assert not {"matmul", "softmax", "cast"} & set(ran)


@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize("batch_first", [False, True])
def test_transformer_encoder(norm_first, batch_first):
    layer = nn.TransformerEncoderLayer(16, 2, 24, batch_first=batch_first, norm_first=norm_first)
    model = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).eval()
    padding = torch.arange(5) >= torch.tensor([[5], [3], [4], [1], [2]])
    ran = check(lambda x: model(x, src_key_padding_mask=padding), torch.randn(5, 5, 16))
    assert ran.count("scaled_dot_product_attention") == 2


def test_attention_weights():
    model = nn.MultiheadAttention(16, 4).eval()
    check(model, torch.randn(5, 2, 16), torch.randn(7, 2, 16), torch.randn(7, 2, 16))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrent_layers(kind):
    with torch._dynamo.config.patch(allow_rnn=True):
        assert kind.__name__.lower() in check(
            kind(6, 8, 2, bidirectional=True).eval(), torch.randn(5, 2, 6)
        )


def test_what_ranvier_lacks_runs_in_pytorch_and_is_explained():
    def function(x):
        y = torch.sort(x.relu(), -1).values.double().sum(0).float() + 1
        print(end="")
        return y[y > 2] * 2

    x = torch.randn(4, 9)
    report = explain(compiled(function), x)
    assert_same(report.result, function(x))
    assert "1 x sort: Ranvier lacks it" in str(report)
    assert "torch.float64" in str(report)
    assert "Skipped by Dynamo" in str(report)


def test_outputs_alias_as_in_eager():
    def function(x):
        y = x * 2
        return y, y[1:], y.t(), x.view(-1), y.t().reshape(-1), y

    x = torch.randn(3, 4)
    results = compiled(function)(x)
    assert_same(results, function(x))
    owners = [each.untyped_storage().data_ptr() for each in (*results, x)]
    assert [owners.index(each) for each in owners] == [0, 0, 0, 3, 4, 0, 3]


def test_writes_in_place_are_seen_by_every_view():
    def function(x, cache):
        y = x + 1
        row = y[0]
        before = row * 2
        y.mul_(3)
        y[:, 1] = 7
        y[1].relu_()
        x += 1
        cache.index_copy_(0, torch.arange(1, 3), y[:2])
        return before, row + x[0], cache.sum(0)

    inputs = (torch.randn(3, 4), torch.zeros(5, 4))
    twins = copy.deepcopy(inputs)
    assert_same(compiled(function)(*inputs), function(*twins))
    assert_same(inputs, twins)


def _write_to_a_part(x):
    part = (x * 2)[1:]
    part += 1
    return part.as_strided((2,), (1,), 0)


CORNERS = {
    "a write to a part": _write_to_a_part,
    "an unread product": lambda x: torch.addmm(x, x / 0, x, alpha=0),
    "a broadcast sum": lambda x: torch.einsum("abc,dbc->ad", x[:, None], x[..., None]),
    "rank 0": lambda x: x.sum().movedim(0, 0) + 1,
    "a size for PyTorch": lambda x: x.exp().topk(x.shape[0] - 1).values,
}


@pytest.mark.parametrize("name", CORNERS)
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


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inputs_may_come_to_share_memory(mode):
    def function(a, b):
        before = b * 2
        y = a + 1
        row = y[0]
        y.relu_()
        a.add_(row)
        return before, b * 2

    fast = compiled(function)
    with mode():
        x = torch.randn(3, 4)
        assert_same(fast(x.clone(), x), function(x.clone(), x))
        y = x.clone()
        results = fast(x, x[:])
        assert_same(results, function(y, y[:]))
    assert results[0].is_inference() == (mode is torch.inference_mode)


@pytest.mark.parametrize("freeze", [False, True])
def test_calls_from_many_threads(freeze):
    model = trained(Block())
    fast = torch.no_grad()(compiled(model, dynamic=True, options={"freeze": freeze}).__call__)
    inputs = [torch.randn(2, 8, 9 + i % 40, 7) for i in range(120)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(fast, inputs))
    assert_same(results, [model(x) for x in inputs])


@pytest.mark.skipif(torch.__version__ < "2.13", reason="Dynamo 2.10 does not see the new shape")
def test_a_frozen_weight_that_is_resized_is_copied_again():
    model, x = nn.Linear(4, 3, bias=False), torch.randn(2, 4)
    fast = compiled(model, options={"freeze": True})
    fast(x)
    model.weight.data = torch.randn(5, 4)
    assert_same(fast(x), model(x))


def misaligned(memory, *shape):
    tensor = torch.frombuffer(memory, dtype=torch.float32, offset=1, count=math.prod(shape))
    return tensor.view(shape).normal_().data


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("freeze", [False, True])
def test_a_misaligned_checkpoint_is_copied_once(freeze, mode, tmp_path):
    (tmp_path / "weights").write_bytes(bytes(49))
    with (tmp_path / "weights").open("rb") as file:
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    model, x = nn.Linear(4, 3), misaligned(bytearray(33), 2, 4)
    model.weight.data = misaligned(memory, 3, 4)
    expected = model(x)
    with mode():
        assert_same(compiled(model, options={"freeze": freeze})(x), expected)
    assert (model.weight.data_ptr() % 4 == 0) != freeze
    assert model.weight.requires_grad
    assert not model.weight.is_inference()


def test_misaligned_weights_in_the_callers_memory_are_followed():
    model, x, memory = nn.Linear(4, 3), torch.randn(2, 4), bytearray(49)
    model.weight.data = misaligned(memory, 3, 4)
    fast = compiled(model)
    assert_same(fast(x), model(x))
    memory[:] = bytes(49)
    assert_same(fast(x), model.bias.expand(2, 3).contiguous())


def _train(model):
    with torch.enable_grad():
        model.train()(torch.randn(4, 8, 5, 5)).sum().backward()
    torch.optim.SGD(model.eval().parameters(), lr=0.01, fused=True).step()


CHANGES = {
    "data": lambda model: model.first[0].weight.data.mul_(2),
    "numpy": lambda model: model.second[1].running_mean.numpy().fill(1),
    "training": _train,
    "state": lambda model: model.load_state_dict(trained(Block()).state_dict()),
}


@pytest.mark.parametrize("change", CHANGES)
def test_weights_are_followed_unless_frozen(change):
    model, x = trained(Block()), torch.randn(1, 8, 6, 6)
    live, frozen = compiled(model), compiled(model, options={"freeze": True})
    before = model(x)
    assert_same((live(x), frozen(x)), (before, before))
    CHANGES[change](model)
    after = model(x)
    assert not torch.allclose(before, after, atol=1e-2)
    assert_same((live(x), frozen(x)), (after, before))
    assert_same(compiled(model, options={"freeze": True})(x), after)


@pytest.mark.parametrize("freeze", [False, True])
def test_each_instance_has_its_own_weights(freeze):
    x = torch.randn(1, 8, 6, 6)
    fast = compiled(lambda model: model(x), options={"freeze": freeze})
    for _ in range(4):
        model = trained(Block())
        assert_same(fast(model), model(x))


def test_running_statistics_are_updated_even_when_frozen():
    model, x = Block(), torch.randn(4, 8, 5, 5)
    twin = copy.deepcopy(model)
    fast = compiled(model, options={"freeze": True})
    for _ in range(2):
        assert_same(fast(x), twin(x))
    assert_same(model.state_dict(), twin.state_dict())


def test_gradients_are_right_and_eval_mode_warns():
    model, x = trained(Block()), torch.randn(2, 8, 5, 5)
    with torch.enable_grad():
        expected = torch.autograd.grad(model(x * 2).sum(), list(model.parameters()))
        with pytest.warns(UserWarning, match="no_grad"):
            result = compiled(lambda m, x: m(x * 2))(model, x)
        assert_same(torch.autograd.grad(result.sum(), list(model.parameters())), expected)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "ranvier")
            compiled(model.train())(x)


def test_forward_gradients_are_right():
    fast, x = compiled(lambda x: x * 2), torch.randn(3)
    fast(x)
    with torch.enable_grad(), forward_ad.dual_level():
        assert_same(forward_ad.unpack_dual(fast(forward_ad.make_dual(x, x))).tangent, x * 2)


def test_a_buffer_that_is_written_through_another_is_not_frozen():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("counts", torch.zeros(2, 3))
            self.register_buffer("row", self.counts[0])

        def forward(self):
            self.counts.add_(1)
            return self.row * 2

    fast = compiled(Counter(), options={"freeze": True})
    assert [fast()[0].item() for _ in range(3)] == [2, 4, 6]


def test_an_item_is_read_after_the_write_before_it():
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        fast = compiled(lambda x, scale: (scale.add_(1), x * scale.item())[1])
        assert fast(torch.ones(1), torch.tensor(2, dtype=torch.float64)) == 3


def test_autocast_gives_its_own_types():
    with torch.autocast("cpu"):
        check(trained(Block()), torch.randn(1, 8, 5, 5), whole=False)


def test_many_sizes_need_no_more_compiling():
    model = trained(
        nn.Sequential(nn.Conv2d(3, 8, 3, 2), Block(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    )
    fast = compiled(model)
    for side in range(8, 50):
        x = torch.randn(1 + side % 3, 3, side, 60 - side)
        report = explain(fast, x)
        assert_same(report.result, model(x))
        assert (report.graphs, report.left) == (1, {})


def test_a_bad_index_and_a_bad_option_are_errors():
    with pytest.raises(IndexError, match=r"embedding.*9"):
        compiled(nn.Embedding(4, 2))(torch.tensor([1, 9]))
    with pytest.raises(IndexError, match=r"index_select.*4"):
        compiled(lambda x, i: x[i * 0, i])(torch.ones(3, 4), torch.tensor([1, 4]))
    with pytest.raises(Exception, match="the one option is freeze"):
        compiled(lambda x: x + 1, options={"frozen": True})(torch.ones(2))


def test_the_profile_is_a_table_and_a_trace(tmp_path):
    model = nn.Sequential()
    model.add_module('a "name"\\', nn.Conv2d(8, 8, 3))
    model.add_module("relu", nn.ReLU())
    report = explain(model, torch.randn(1, 8, 9, 9))
    assert "conv2d+relu" in report.table()
    report.save_trace(tmp_path / "trace.json")
    (event,) = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert event["dur"] > 0
    assert "name" in event["args"]["node"]


def test_a_forked_child_serves_after_the_parent_ran_on_threads():
    done = run_python(
        """
import os, torch
torch.set_num_threads(2)
torch.set_grad_enabled(False)
fast = torch.compile(torch.nn.Conv2d(16, 16, 3), backend="ranvier")
x = torch.randn(1, 16, 64, 64)
torch.mm(torch.ones(300, 300), torch.ones(300, 300))
threads = len(os.listdir("/proc/self/task"))
expected = fast(x).numpy()
assert len(os.listdir("/proc/self/task")) == threads, "it started threads of its own"
if os.fork() == 0:
    os._exit(0 if (fast(x).numpy() == expected).all() else 1)
assert os.wait()[1] == 0
"""
    )
    assert done.returncode == 0, done.stderr
