"""The gradients of pooling, resampling and embedding.

`input_size` has the forward input's size along each spatial axis, and so tells how many there are.
The parameters after it are the forward function's. The result is laid out like `grad_output`.
"""

import inspect
from collections.abc import Sequence

from ranvier._native import FunctionT, native, native_as
from ranvier._types import Array, ArrayT, Padding, PerAxis

__all__ = [
    "adaptive_avg_pool_backward",
    "adaptive_max_pool_backward",
    "avg_pool_backward",
    "embedding_backward",
    "interpolate_backward",
    "max_pool_backward",
]

_OWN_PARAMETERS = ("grad_output", "indices", "input_size", "out", "candidate")


def _gradient(declaration: FunctionT) -> FunctionT:
    """Implement a declaration whose other parameters are fields of the forward options."""
    names = inspect.signature(declaration).parameters
    targets = {name: f"forward.{name}" for name in names if name not in _OWN_PARAMETERS}
    return native_as(declaration.__name__, **targets)(declaration)


@_gradient
def max_pool_backward(
    grad_output: ArrayT,
    indices: Array,
    input_size: PerAxis,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    *,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Return the input's gradient for `max_poolNd`, from the indices that it returned."""


@_gradient
def adaptive_max_pool_backward(
    grad_output: ArrayT,
    indices: Array,
    input_size: PerAxis,
    output_size: PerAxis,
    *,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Return the input's gradient for `adaptive_max_poolNd`, from the indices that it returned."""


@_gradient
def avg_pool_backward(
    grad_output: ArrayT,
    input_size: PerAxis,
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
    """Return the input's gradient for `avg_poolNd`."""


@_gradient
def adaptive_avg_pool_backward(
    grad_output: ArrayT,
    input_size: PerAxis,
    output_size: PerAxis,
    *,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Return the input's gradient for `adaptive_avg_poolNd`."""


@_gradient
def interpolate_backward(
    grad_output: ArrayT,
    input_size: PerAxis,
    size: PerAxis | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    coordinates: str = "pytorch",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Return the input's gradient for `interpolate`."""


@native
def embedding_backward(
    grad_output: ArrayT,
    input: Array,
    num_weights: int,
    padding_idx: int | None = None,
    *,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Return the dense gradient of `embedding`'s table, which has `num_weights` rows.

    A negative `padding_idx` counts from the end, as in `embedding`.
    """
