"""The gradients of activations, softmax, and the norms of channels."""

from typing import Any

from ranvier._native import native, native_like
from ranvier._types import ActivationLike, Array, ArrayT

__all__ = [
    "activation_backward",
    "batch_norm_backward",
    "group_norm_backward",
    "instance_norm_backward",
    "local_response_norm_backward",
    "log_softmax_backward",
    "prelu_backward",
    "softmax_backward",
]


@native
def activation_backward(
    grad_output: ArrayT,
    input: Array,
    function: ActivationLike,
    from_output: bool = False,
    *,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Multiply by the derivative of `function` at `input`.

    With `from_output`, `input` is the function's result instead. A clip has no gradient at its
    bounds, as in `hardtanh`.
    """


@native
def prelu_backward(
    grad_output: ArrayT,
    input: Array,
    weight: Array,
    *,
    out: tuple[Array, Array] | None = None,
    candidate: str | None = None,
) -> tuple[ArrayT, ArrayT]:
    """Give `(grad_input, grad_weight)` for `prelu`."""


@native
def softmax_backward(
    grad_output: ArrayT,
    output: Array,
    dim: int,
    *,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Give the gradient of the input of `softmax`, from its output."""


@native_like(softmax_backward)
def log_softmax_backward() -> None:
    """Give the gradient of the input of `log_softmax`, from its output."""


@native
def batch_norm_backward(
    grad_output: Array,
    input: Array,
    weight: Array | None = None,
    mean: Array | None = None,
    variance: Array | None = None,
    training: bool = True,
    eps: float = 1e-5,
    *,
    function: ActivationLike | None = None,
    bias: Array | None = None,
    output: Array | None = None,
    parameter_gradients: bool = True,
    residual_gradient: bool = False,
    out: tuple[Array, ...] | Array | None = None,
    candidate: str | None = None,
) -> Any:
    """Give `(grad_input, grad_weight, grad_bias)` for `batch_norm`.

    `mean` and `variance` are those that the forward pass used; in training they may be left out.
    `function` is a relu or clip that followed. It is read from `output`, or if there was no
    residual, it can be computed again with `bias`. `residual_gradient` adds a last result.
    """


@native_like(batch_norm_backward)
def instance_norm_backward() -> None:
    """Give the gradients of `instance_norm`, as `batch_norm_backward` does.

    `training` stands for `use_input_stats`. With it, any statistics have the shape (N, C).
    """


@native
def group_norm_backward(
    grad_output: Array,
    input: Array,
    num_groups: int,
    weight: Array | None = None,
    eps: float = 1e-5,
    *,
    parameter_gradients: bool = True,
    out: tuple[Array, Array, Array] | Array | None = None,
    candidate: str | None = None,
) -> Any:
    """Give `(grad_input, grad_weight, grad_bias)` for `group_norm`."""


@native
def local_response_norm_backward(
    grad_output: ArrayT,
    input: Array,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    *,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Give the gradient of the input of `local_response_norm`."""
