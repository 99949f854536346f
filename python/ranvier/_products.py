"""Convolutions and matrix products.

Beyond PyTorch's arguments, each gives `activation(epilogue(result) + residual)`, in `out` if that
is given. Each "add" and "mul" step of the epilogue takes the next of `operands`.
`precision="tf32"` lets a GPU round float32 operands to 11 significant bits, and
`precision="bfloat16"` also lets a CPU round them to 8. Sums are in float32.
"""

from collections.abc import Sequence

from ranvier._native import native, native_like
from ranvier._types import (
    ActivationLike,
    Algorithm,
    Array,
    ArrayT,
    Epilogue,
    Padding,
    PerAxis,
    Precision,
)

__all__ = ["conv1d", "conv2d", "conv3d", "linear", "matmul", "weight_only_linear"]


@native
def conv1d(
    input: ArrayT,
    weight: Array,
    bias: Array | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    epilogue: Epilogue | None = None,
    operands: Sequence[Array] | None = None,
    residual: Array | None = None,
    activation: ActivationLike | None = None,
    algorithm: Algorithm = "auto",
    precision: Precision = "full",
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Convolve (N, C, W) with (O, C / groups, kW), as torch.nn.functional does."""


@native_like(conv1d)
def conv2d() -> None:
    """Convolve (N, C, H, W) with (O, C / groups, kH, kW), as torch.nn.functional does."""


@native_like(conv1d)
def conv3d() -> None:
    """Convolve (N, C, D, H, W) with (O, C / groups, kD, kH, kW), as torch.nn.functional does."""


@native
def linear(
    input: ArrayT,
    weight: Array,
    bias: Array | None = None,
    *,
    epilogue: Epilogue | None = None,
    operands: Sequence[Array] | None = None,
    residual: Array | None = None,
    activation: ActivationLike | None = None,
    precision: Precision = "full",
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Return `input @ weight.T + bias`, as torch.nn.functional.linear does."""


@native
def weight_only_linear(
    input: ArrayT,
    weight: Array,
    scales: Array,
    zero_points: Array | None = None,
    bias: Array | None = None,
    *,
    bits: int = 8,
    group_size: int = 0,
    epilogue: Epilogue | None = None,
    operands: Sequence[Array] | None = None,
    residual: Array | None = None,
    activation: ActivationLike | None = None,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Return `linear(input, (weight - zero_points) * scales, bias)` for integer weights.

    `weight` is (out, bytes): int8 or uint8, or for `bits=4` uint8 with two to a byte, the first in
    the low half. Each `group_size` weights of a row share a scale and a zero point; 0 means the
    whole row. `scales` is (out, groups). `zero_points` is floats of that shape, or integers stored
    as the weights are. Without them, zero is the middle of the range. `input` is never quantized.
    """


@native
def matmul(
    input: ArrayT,
    other: Array,
    *,
    bias: Array | None = None,
    epilogue: Epilogue | None = None,
    operands: Sequence[Array] | None = None,
    residual: Array | None = None,
    activation: ActivationLike | None = None,
    precision: Precision = "full",
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Return `input @ other + bias`, with the batching and broadcasting of torch.matmul."""
