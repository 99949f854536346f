"""Random arrays with random strides, and the contracts' tolerances."""

import os
import subprocess
import sys

import numpy as np
import torch
from hypothesis import strategies as st


@st.composite
def arrays(draw, shape):
    """Unit-normal float32 in any order of axes, with gaps of NaN and reversed axes."""
    rank = len(shape)
    row_major = list(range(rank))
    channels_last = row_major[:1] + row_major[2:] + row_major[1:2]
    order = draw(st.sampled_from([row_major, channels_last]) | st.permutations(row_major))
    steps = draw(st.just([1] * rank) | st.tuples(*[st.sampled_from([1, 1, 2, -1])] * rank))
    memory = np.full([shape[d] * abs(steps[d]) for d in order], np.nan, np.float32)
    array = memory.transpose(np.argsort(order))[(*(slice(None, None, s) for s in steps), ...)]
    array[...] = np.random.default_rng(draw(st.integers(0, 2**16))).standard_normal(shape)
    return array


float_types = st.sampled_from([torch.float32, torch.float32, torch.bfloat16, torch.float16])


def rounded_to(dtype, array):
    """A float32 array as it is, or as a tensor of a 16-bit type with the same order of axes."""
    if array is None or dtype == torch.float32:
        return array
    return torch.from_numpy(array.copy("K")).to(dtype)


def per_axis(rank, low, high):
    return st.tuples(*[st.integers(low, high)] * rank)


def float64(array):
    if array is None or isinstance(array, torch.Tensor):
        return array if array is None else array.detach().double()
    return torch.from_numpy(np.array(array, np.float64, order="C"))


def assert_within(actual, expected, bound):
    actual = float64(actual)
    assert actual.shape == expected.shape
    close = ((actual - expected).abs() <= bound) | (actual == expected)
    wrong = ~(close | (actual.isnan() & expected.isnan()))
    assert not wrong.any(), f"at {wrong.nonzero()[0]}: {actual[wrong][0]} for {expected[wrong][0]}"


def assert_product(actual, function, *operands, image_axes=0):
    """Check the contract for products: 1e-5 of the (image's largest) sum of absolute products."""
    operands = [float64(operand) for operand in operands]
    sums = function(*[None if operand is None else operand.abs() for operand in operands])
    if image_axes and sums.numel():
        sums = sums.amax(tuple(range(-image_axes, 0)), keepdim=True)
    expected, bound = function(*operands), 1e-5 * sums
    if isinstance(actual, torch.Tensor) and actual.dtype in (
        torch.bfloat16,
        torch.float16,
    ):  # Rounded once.
        limits = torch.finfo(actual.dtype)
        bound = bound + limits.eps / 2 * expected.abs().clamp(min=limits.smallest_normal)
    assert_within(actual, expected, bound)


def run_python(code, **environment):
    """Run `code` in a new process. A variable that is given as None is unset."""
    return subprocess.run(
        [sys.executable, "-c", f"import numpy as np, ranvier as rv\n{code}"],
        env={key: value for key, value in (os.environ | environment).items() if value is not None},
        capture_output=True,
        text=True,
        timeout=60,
    )
