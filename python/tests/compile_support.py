"""What the tests of torch.compile share."""

import pytest
import torch
from torch import nn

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
