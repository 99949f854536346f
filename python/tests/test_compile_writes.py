"""Under torch.compile, aliasing and writes in place are eager's."""

import copy

import pytest
import torch
from compile_support import (
    assert_same,
    compiled,
    fresh_dynamo,  # noqa: F401
)
from torch.multiprocessing.reductions import StorageWeakRef

from ranvier.torch import explain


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


def test_an_item_is_read_after_the_write_before_it():
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        fast = compiled(lambda x, scale: (scale.add_(1), x * scale.item())[1])
        assert fast(torch.ones(1), torch.tensor(2, dtype=torch.float64)) == 3


def _step(cache, length, rows):
    before = cache[0].sum()
    positions = torch.arange(2) + length
    length.add_(2)
    head = cache[1]
    cache.index_copy_(1, positions, rows * 2)
    return before, head * 2, cache.sum(1), cache


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_cache_is_updated_within_one_graph(mode):
    fast = compiled(_step)
    with mode():
        state = (torch.randn(3, 8, 4), torch.tensor(1))
        twins = copy.deepcopy(state)
        for rows in torch.randn(3, 3, 2, 4):
            report = explain(fast, *state, rows)
            assert_same((report.result, state), (_step(*twins, rows), twins))
            assert report.result[-1] is state[0]
            assert (report.graphs, report.left) == (1, {}), str(report)


@pytest.mark.parametrize("dynamic", [False, True])
def test_assignments_to_items(dynamic):
    def function(x, y, z, at, index):
        x[:, at : at + 2] = y[:, :2]
        x[:2, -3:, 1] = y[0, 0, :3] * 2
        x[..., index] = y[:, :1, :2]
        x[1, index, ::2] = 7
        x[-1, at, 0] = y[None, None, 0, 0, 0]
        x[:, 3:3] = 5
        z[:] = x.sum(0)
        y.copy_(z[0])
        return x * 2

    fast = compiled(function, dynamic=dynamic)
    for at in (2, 3) if dynamic else (1,):
        index = torch.tensor([-1, at - 1])
        inputs = (torch.randn(3, 6, 5), torch.randn(3, 4, 5), torch.zeros(5, 6).long().T, at, index)
        twins = copy.deepcopy(inputs)
        report = explain(fast, *inputs)
        assert_same((report.result, inputs), (function(*twins), twins))
        assert (report.graphs, report.left) == (1, {}), str(report)


def test_an_assignment_copies_nothing_but_its_rows():
    def function(cache, rows):
        cache[:2, 3:5] = rows

    cache = torch.zeros(3, 8, 4)
    report = explain(compiled(function), cache, torch.ones(2, 2, 4))
    assert cache.sum() == cache[:2, 3:5].sum() == 16
    assert [node.operator for node in report.nodes] == ["add", "index_copy"]


def test_autograd_notices_a_write():
    x, weight = torch.ones(3), torch.ones(3, requires_grad=True)
    with torch.enable_grad():
        loss = (x * weight).sum()
    compiled(lambda x: x.mul_(2))(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_an_assignment_passes_gradients():
    def function(x, weight):
        x[1:] = weight

    x, weight = torch.ones(3), torch.ones(2, requires_grad=True)
    with torch.enable_grad():
        compiled(function)(x, weight)
        assert_same(torch.autograd.grad(x.sum(), weight), (torch.ones(2),))


def test_a_misaligned_input_is_written():
    x = torch.frombuffer(bytearray(13), dtype=torch.float32, offset=1)
    assert compiled(lambda x: x.add_(2).sum())(x) == x.sum() == 6


@pytest.mark.parametrize("keep", [None, torch.Tensor.numpy, torch.Tensor.untyped_storage])
def test_a_growing_cache_reuses_only_memory_that_nothing_else_has(keep):
    fast = compiled(lambda cache, row: torch.cat([cache, row], 1), dynamic=True)
    cache = whole = torch.randn(4, 1000, 16)
    kept, storages = [], []
    for row in torch.randn(8, 4, 1, 16):
        cache, whole = fast(cache, row), torch.cat([whole, row], 1)
        assert_same(cache, whole)
        storages.append(StorageWeakRef(cache.untyped_storage()))
        kept.append(keep and keep(cache))
    assert len({each.cdata for each in storages}) == (8 if keep else 3)
    del cache, kept
    assert all(each.expired() for each in storages)
