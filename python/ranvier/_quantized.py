"""Products of int8 and uint8 arrays, and the ways into and out of those types."""

from collections.abc import Sequence

from ranvier._core import Quantization
from ranvier._native import native, native_like
from ranvier._types import ActivationLike, Array, ArrayT, Epilogue, Padding, PerAxis

__all__ = [
    "dequantize",
    "quantize",
    "quantize_dynamic",
    "quantized_conv1d",
    "quantized_conv2d",
    "quantized_conv3d",
    "quantized_conv_transpose1d",
    "quantized_conv_transpose2d",
    "quantized_conv_transpose3d",
    "quantized_linear",
    "quantized_matmul",
]


@native
def quantize(
    input: ArrayT,
    scale: Array | float,
    zero_point: Array | int | None = None,
    dim: int = 1,
    *,
    dtype: object = "uint8",
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Return `round(input / scale) + zero_point`, held to the range of the zero point's type.

    Each has one element, or one for each index of `dim`. Unless the zero point is an array,
    the type is `dtype`.
    """


@native
def dequantize(
    input: ArrayT,
    scale: Array | float,
    zero_point: Array | int | None = None,
    dim: int = 1,
    *,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Return `(input - zero_point) * scale` for int8, uint8 or int32, in the scale's type."""


@native
def quantize_dynamic(
    input: ArrayT,
    *,
    dtype: object = "uint8",
    per_row: bool = False,
    out: tuple[Array, Array, Array] | None = None,
    candidate: str | None = None,
) -> tuple[ArrayT, ArrayT, ArrayT]:
    """Return the quantized values, and the scale and the zero point that cover the input's range.

    As uint8 this is ONNX's DynamicQuantizeLinear. As int8 the zero point is 0.
    """


@native
def quantized_linear(
    input: ArrayT,
    weight: Array,
    bias: Array | None = None,
    *,
    input_scale: Array | float | None = None,
    input_zero_point: Array | int | None = None,
    weight_scale: Array | float | None = None,
    weight_zero_point: Array | int | None = None,
    epilogue: Epilogue | None = None,
    operands: Sequence[Array] | None = None,
    residual: Array | tuple[Array, Quantization] | None = None,
    activation: ActivationLike | None = None,
    output_quantization: Quantization | None = None,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Return `linear(input - input_zero_point, weight - weight_zero_point)`, summed exactly.

    Without scales the result is that int32. With them it is `sum * input_scale * weight_scale +
    bias` in float32, where an int32 bias is in the units of the sum. `output_quantization` comes
    after `activation`, and gives 8 bits. An 8-bit `residual` is a pair, with its `Quantization`.

    A scale or a zero point is a number, or has one element, or one for each output feature of the
    weights, or one for each row of the input as (..., rows, 1).
    """


@native_like(quantized_linear)
def quantized_matmul() -> None:
    """Return `input @ weight` as `quantized_linear` would, with the batching of torch.matmul."""


@native
def quantized_conv1d(
    input: ArrayT,
    weight: Array,
    bias: Array | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    input_scale: Array | float | None = None,
    input_zero_point: Array | int | None = None,
    weight_scale: Array | float | None = None,
    weight_zero_point: Array | int | None = None,
    epilogue: Epilogue | None = None,
    operands: Sequence[Array] | None = None,
    residual: Array | tuple[Array, Quantization] | None = None,
    activation: ActivationLike | None = None,
    output_quantization: Quantization | None = None,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Return `conv1d` as `quantized_linear` would. The input has one scale and zero point."""


@native_like(quantized_conv1d)
def quantized_conv2d() -> None:
    """Return `conv2d` as `quantized_linear` would. The input has one scale and zero point."""


@native_like(quantized_conv1d)
def quantized_conv3d() -> None:
    """Return `conv3d` as `quantized_linear` would. The input has one scale and zero point."""


@native
def quantized_conv_transpose1d(
    input: ArrayT,
    weight: Array,
    bias: Array | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    input_scale: Array | float | None = None,
    input_zero_point: Array | int | None = None,
    weight_scale: Array | float | None = None,
    weight_zero_point: Array | int | None = None,
    epilogue: Epilogue | None = None,
    operands: Sequence[Array] | None = None,
    residual: Array | tuple[Array, Quantization] | None = None,
    activation: ActivationLike | None = None,
    output_quantization: Quantization | None = None,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Return `conv_transpose1d` as `quantized_conv1d` would."""


@native_like(quantized_conv_transpose1d)
def quantized_conv_transpose2d() -> None:
    """Return `conv_transpose2d` as `quantized_conv2d` would."""


@native_like(quantized_conv_transpose1d)
def quantized_conv_transpose3d() -> None:
    """Return `conv_transpose3d` as `quantized_conv3d` would."""
