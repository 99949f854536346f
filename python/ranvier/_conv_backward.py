"""The gradients of convolutions and transposed convolutions, in 1 to 3 dimensions."""

from collections.abc import Sequence

from ranvier._native import native
from ranvier._types import Algorithm, Array, ArrayT, Padding, PerAxis

__all__ = ["conv_backward_data", "conv_backward_weights"]


@native
def conv_backward_data(
    grad_output: ArrayT,
    weight: Array,
    input_size: Sequence[int],
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    transposed: bool = False,
    *,
    algorithm: Algorithm = "auto",
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Return the gradient of a convolution's input, whose spatial sizes are `input_size`."""


@native
def conv_backward_weights(
    grad_output: ArrayT,
    input: Array,
    kernel_size: Sequence[int],
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    transposed: bool = False,
    *,
    bias_gradient: bool = False,
    algorithm: Algorithm = "auto",
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT | tuple[ArrayT, ArrayT]:
    """Return the gradient of a convolution's weights, and with `bias_gradient` of its bias too.

    `kernel_size` has one value for each spatial axis. The result is channels-last if `input` is.
    """
