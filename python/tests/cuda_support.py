"""Tensors on the GPU, and their comparison with PyTorch's float64 results on the CPU."""

import pytest
import torch
from support import assert_within
from torch.utils._pytree import tree_leaves, tree_map_only

import ranvier as rv

needs_gpu = pytest.mark.skipif(
    not (torch.cuda.is_available() and "cuda:0" in rv.available_devices()),
    reason="needs a GPU, and builds of Ranvier and PyTorch with CUDA",
)
each_type = pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str
)


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape).to("cuda", dtype)


def widened(values):
    def widen(tensor):
        tensor = tensor.detach().cpu()
        return tensor.double() if tensor.is_floating_point() else tensor

    return tree_map_only(torch.Tensor, widen, values)


def assert_matches(actual, expected, dtype=torch.float32, staged=False):
    """Allow one unit in the last place. `staged` work also rounds a value on the way."""
    for ours, theirs in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        assert ours.is_cuda
        if not theirs.is_floating_point():
            torch.testing.assert_close(ours.cpu(), theirs)
            continue
        assert ours.dtype == dtype
        unit = torch.finfo(dtype).eps
        sizes = theirs.abs().nan_to_num(0, 0)
        largest = sizes.max() if sizes.numel() else 0
        assert_within(ours.cpu(), theirs, unit * sizes + (1e-5 + staged * unit) * largest)


def check(ours, theirs, *arguments, staged=False):
    dtype = next(
        each.dtype
        for each in tree_leaves(arguments)
        if isinstance(each, torch.Tensor) and each.is_floating_point()
    )
    assert_matches(ours(*arguments), theirs(*widened(arguments)), dtype, staged)


def delay():
    """Keep the current stream busy for about 50 ms."""
    torch.cuda._sleep(100_000_000)
