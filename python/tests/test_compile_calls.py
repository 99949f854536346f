"""Calling a compiled model: gradients, threads, errors and reports."""

import json
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from compile_support import (
    Block,
    assert_same,
    compiled,
    fresh_dynamo,  # noqa: F401
    trained,
)
from support import run_python
from torch import nn
from torch.autograd import forward_ad

from ranvier.torch import explain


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


@pytest.mark.parametrize("freeze", [False, True])
def test_calls_from_many_threads(freeze):
    model = trained(Block())
    fast = torch.no_grad()(compiled(model, dynamic=True, options={"freeze": freeze}).__call__)
    inputs = [torch.randn(2, 8, 9 + i % 40, 7) for i in range(120)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(fast, inputs))
    assert_same(results, [model(x) for x in inputs])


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
    with pytest.raises(Exception, match="the options are freeze"):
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


def test_labels_are_the_paths_of_modules():
    model = nn.Sequential(Block(), nn.Sequential(nn.Conv2d(8, 8, 1))).eval()
    for function in (model, lambda x: model(x)):
        report = explain(compiled(function, options={"freeze": True}), torch.randn(1, 8, 5, 5))
        labels = [node.label for node in report.nodes if node.operator == "conv2d"]
        assert labels == ["0.first.0", "0.second.0", "1.0"]
