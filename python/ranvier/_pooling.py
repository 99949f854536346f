"""Pooling, as in torch.nn.functional.

With `return_indices=True` the result is a pair, and so is `out`.
"""

from collections.abc import Sequence
from typing import Any

from ranvier._native import native, native_like
from ranvier._types import Array, ArrayT, Padding, PerAxis

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
]


@native
def max_pool1d(
    input: Array,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    out: Array | None = None,
    candidate: str | None = None,
) -> Any:
    """Return the maximum of each window over the last axis, and its index if asked."""


@native_like(max_pool1d)
def max_pool2d() -> None:
    """Return the maximum of each window over the last two axes, and its index if asked."""


@native_like(max_pool1d)
def max_pool3d() -> None:
    """Return the maximum of each window over the last three axes, and its index if asked."""


@native
def avg_pool1d(
    input: ArrayT,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Return the mean of each window over the last axis."""


@native_like(avg_pool1d)
def avg_pool2d() -> None:
    """Return the mean of each window over the last two axes."""


@native_like(avg_pool1d)
def avg_pool3d() -> None:
    """Return the mean of each window over the last three axes."""


@native
def adaptive_max_pool1d(
    input: Array,
    output_size: int | Sequence[int | None],
    return_indices: bool = False,
    *,
    out: Array | None = None,
    candidate: str | None = None,
) -> Any:
    """Pool the last axis to `output_size` by maximum. None keeps an axis's size."""


@native_like(adaptive_max_pool1d)
def adaptive_max_pool2d() -> None:
    """Pool the last two axes to `output_size` by maximum. None keeps an axis's size."""


@native_like(adaptive_max_pool1d)
def adaptive_max_pool3d() -> None:
    """Pool the last three axes to `output_size` by maximum. None keeps an axis's size."""


@native
def adaptive_avg_pool1d(
    input: ArrayT,
    output_size: int | Sequence[int | None],
    *,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Pool the last axis to `output_size` by mean. None keeps an axis's size."""


@native_like(adaptive_avg_pool1d)
def adaptive_avg_pool2d() -> None:
    """Pool the last two axes to `output_size` by mean. None keeps an axis's size."""


@native_like(adaptive_avg_pool1d)
def adaptive_avg_pool3d() -> None:
    """Pool the last three axes to `output_size` by mean. None keeps an axis's size."""
