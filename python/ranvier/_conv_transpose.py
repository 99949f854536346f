"""Transposed convolutions and their layers. Fused steps are as for the convolutions."""

from collections.abc import Sequence
from typing import ClassVar

from ranvier._native import native, native_like
from ranvier._stored import Layer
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

__all__ = [
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
]


@native
def conv_transpose1d(
    input: ArrayT,
    weight: Array,
    bias: Array | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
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
    """Spread (N, C, W) by (C, O / groups, kW), as torch.nn.functional does."""


@native_like(conv_transpose1d)
def conv_transpose2d() -> None:
    """Spread (N, C, H, W) by (C, O / groups, kH, kW), as torch.nn.functional does."""


@native_like(conv_transpose1d)
def conv_transpose3d() -> None:
    """Spread (N, C, D, H, W) by (C, O / groups, kD, kH, kW), as torch.nn.functional does."""


class _ConvTranspose(Layer):
    _operator: ClassVar[str]

    def __init__(
        self,
        weight: Array,
        bias: Array | None = None,
        stride: PerAxis = 1,
        padding: Padding = 0,
        output_padding: PerAxis = 0,
        groups: int = 1,
        dilation: PerAxis = 1,
        *,
        epilogue: Epilogue | None = None,
        residual: bool = False,
        activation: ActivationLike | None = None,
        algorithm: Algorithm = "auto",
        precision: Precision = "full",
    ) -> None:
        options = {
            "stride": stride,
            "padding": padding,
            "output_padding": output_padding,
            "groups": groups,
            "dilation": dilation,
            "epilogue": epilogue,
            "activation": activation,
            "algorithm": algorithm,
            "precision": precision,
        }
        super().__init__(self._operator, weight, bias, residual, options)


class ConvTranspose1d(_ConvTranspose):
    """`conv_transpose1d` with its own packed copy of the weight and bias."""

    _operator = "conv_transpose1d"


class ConvTranspose2d(_ConvTranspose):
    """`conv_transpose2d` with its own packed copy of the weight and bias."""

    _operator = "conv_transpose2d"


class ConvTranspose3d(_ConvTranspose):
    """`conv_transpose3d` with its own packed copy of the weight and bias."""

    _operator = "conv_transpose3d"
