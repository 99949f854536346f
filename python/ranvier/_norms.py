"""Norms.

Beyond PyTorch's arguments, each gives `activation(epilogue(norm(input + skip)) + residual)`, in
`out` if that is given. With `return_sum` the result is a pair, whose second is `input + skip`.
Layer norm and RMS norm also have functions for their gradients.
"""

from collections.abc import Sequence
from typing import Any

from ranvier._native import native
from ranvier._types import ActivationLike, Array, Epilogue, PerAxis

__all__ = [
    "batch_norm",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "layer_norm_backward",
    "local_response_norm",
    "rms_norm",
    "rms_norm_backward",
]


@native
def layer_norm(
    input: Array,
    normalized_shape: PerAxis,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    skip: Array | None = None,
    return_sum: bool = False,
    epilogue: Epilogue | None = None,
    operands: Sequence[Array] | None = None,
    residual: Array | None = None,
    activation: ActivationLike | None = None,
    out: Array | None = None,
    candidate: str | None = None,
) -> Any:
    """Standardize over the last dimensions, as torch.nn.functional does."""


@native
def rms_norm(
    input: Array,
    normalized_shape: PerAxis,
    weight: Array | None = None,
    eps: float | None = None,
    *,
    skip: Array | None = None,
    return_sum: bool = False,
    epilogue: Epilogue | None = None,
    operands: Sequence[Array] | None = None,
    residual: Array | None = None,
    activation: ActivationLike | None = None,
    out: Array | None = None,
    candidate: str | None = None,
) -> Any:
    """Divide by the root mean square of the last dimensions, as torch.nn.functional does."""


@native
def group_norm(
    input: Array,
    num_groups: int,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    skip: Array | None = None,
    return_sum: bool = False,
    epilogue: Epilogue | None = None,
    operands: Sequence[Array] | None = None,
    residual: Array | None = None,
    activation: ActivationLike | None = None,
    out: Array | None = None,
    candidate: str | None = None,
) -> Any:
    """Standardize each group of channels of (N, C, ...), as torch.nn.functional does."""


@native
def batch_norm(
    input: Array,
    running_mean: Array | None,
    running_var: Array | None,
    weight: Array | None = None,
    bias: Array | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    skip: Array | None = None,
    return_sum: bool = False,
    return_statistics: bool = False,
    epilogue: Epilogue | None = None,
    operands: Sequence[Array] | None = None,
    residual: Array | None = None,
    activation: ActivationLike | None = None,
    out: tuple[Array, ...] | Array | None = None,
    candidate: str | None = None,
) -> Any:
    """Standardize each channel of (N, C, ...). Training updates the running statistics in place.

    In training, `return_statistics` adds two results: the batch's mean and biased variance.
    """


@native
def instance_norm(
    input: Array,
    running_mean: Array | None = None,
    running_var: Array | None = None,
    weight: Array | None = None,
    bias: Array | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    skip: Array | None = None,
    return_sum: bool = False,
    epilogue: Epilogue | None = None,
    operands: Sequence[Array] | None = None,
    residual: Array | None = None,
    activation: ActivationLike | None = None,
    out: Array | None = None,
    candidate: str | None = None,
) -> Any:
    """Standardize each channel of each image, and update any running statistics in place."""


@native
def local_response_norm(
    input: Array,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    *,
    skip: Array | None = None,
    return_sum: bool = False,
    epilogue: Epilogue | None = None,
    operands: Sequence[Array] | None = None,
    residual: Array | None = None,
    activation: ActivationLike | None = None,
    out: Array | None = None,
    candidate: str | None = None,
) -> Any:
    """Divide by a power of the neighbouring channels' squares, as torch.nn.functional does."""


@native
def layer_norm_backward(
    grad_output: Array,
    input: Array,
    normalized_shape: PerAxis,
    weight: Array | None = None,
    eps: float = 1e-5,
    *,
    skip: Array | None = None,
    grad_sum: Array | None = None,
    parameter_gradients: bool = True,
    out: tuple[Array, Array, Array] | Array | None = None,
    candidate: str | None = None,
) -> Any:
    """Give `(grad_input, grad_weight, grad_bias)` for `layer_norm` of `input + skip`.

    `grad_sum` is the gradient of the sum that `return_sum` gave, and adds to `grad_input`. Without
    `parameter_gradients` the result is `grad_input` alone.
    """


@native
def rms_norm_backward(
    grad_output: Array,
    input: Array,
    normalized_shape: PerAxis,
    weight: Array | None = None,
    eps: float | None = None,
    *,
    skip: Array | None = None,
    grad_sum: Array | None = None,
    parameter_gradients: bool = True,
    out: tuple[Array, Array, Array] | Array | None = None,
    candidate: str | None = None,
) -> Any:
    """Give the gradients of `rms_norm`, as `layer_norm_backward` does."""
