"""Under torch.compile, weights are followed, or frozen."""

import copy
import math
import mmap

import pytest
import torch
import torch.nn.functional as F
from compile_support import (
    Block,
    assert_same,
    compiled,
    fresh_dynamo,  # noqa: F401
    trained,
)
from torch import nn

from ranvier.torch import explain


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


class Drifting(nn.Module):
    def __init__(self, write):
        super().__init__()
        self.write = write
        self.norm = nn.BatchNorm1d(3).eval()

    def forward(self, x):
        y = self.norm(x)
        torch._dynamo.graph_break()
        self.write(self.norm, x)
        torch._dynamo.graph_break()
        return y + self.norm(x)


WRITES = {
    "buffer": lambda norm, x: norm.running_mean.add_(1),
    "statistics": lambda norm, x: F.batch_norm(
        x, norm.running_mean, norm.running_var, None, None, True
    ),
    "untraced": torch.compiler.disable(lambda norm, x: norm.running_var.data.mul_(2)),
    "parameter": lambda norm, x: norm.weight.mul_(2),
}


@pytest.mark.parametrize("write", WRITES)
def test_a_frozen_model_sees_its_own_writes_across_graph_breaks(write):
    model, twin, x = Drifting(WRITES[write]), Drifting(WRITES[write]), torch.randn(4, 3)
    fast = compiled(model, options={"freeze": True})
    for _ in range(3):
        assert_same(fast(x), twin(x))


def test_a_frozen_function_sees_the_writes_of_its_untraced_caller():
    def caller(norm, x):
        norm.running_mean.add_(1)
        return (lambda: norm(x))()

    norm, twin, x = nn.BatchNorm1d(3).eval(), nn.BatchNorm1d(3).eval(), torch.randn(4, 3)
    untraced = torch.compiler.disable(caller, recursive=False)
    fast = compiled(lambda norm, x: untraced(norm, x), options={"freeze": True})
    for _ in range(3):
        report = explain(fast, norm, x)
        assert_same(report.result, caller(twin, x))
        assert report.graphs == 1


def test_a_packed_snapshot_serves_other_readers_too():
    """The norm folds into the packed weight, and a later trace reads that as a table."""
    model = trained(nn.Sequential(nn.Linear(24, 70), nn.BatchNorm1d(70)))

    def function(x):
        return model(x) if x.is_floating_point() else model[0].weight[3:].t()[x]

    fast = compiled(function, options={"freeze": True})
    for x in (torch.randn(5, 24), torch.tensor([2, 7])):
        assert_same(fast(x), function(x))
