"""Layers for products of 8-bit integers.

A layer with a `weight_scale` needs its input's scale and zero point too. They are either fixed, as
`input_quantization`, or come with each call: `layer(*quantize_dynamic(x))`. An 8-bit residual is
announced by its `Quantization`, in place of `residual=True`.
"""

from typing import ClassVar

from ranvier._core import Quantization
from ranvier._stored import Layer
from ranvier._types import ActivationLike, Array, Epilogue, Padding, PerAxis

__all__ = [
    "QuantizedConv1d",
    "QuantizedConv2d",
    "QuantizedConv3d",
    "QuantizedConvTranspose1d",
    "QuantizedConvTranspose2d",
    "QuantizedConvTranspose3d",
    "QuantizedLinear",
]


class _QuantizedConv(Layer):
    _operator: ClassVar[str]

    def __init__(
        self,
        weight: Array,
        bias: Array | None = None,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        *,
        input_quantization: Quantization | None = None,
        weight_scale: Array | float | None = None,
        weight_zero_point: Array | int | None = None,
        epilogue: Epilogue | None = None,
        residual: bool | Quantization = False,
        activation: ActivationLike | None = None,
        output_quantization: Quantization | None = None,
    ) -> None:
        options = {
            "stride": stride,
            "padding": padding,
            "dilation": dilation,
            "groups": groups,
            "epilogue": epilogue,
            "activation": activation,
            "output_quantization": output_quantization,
        }
        parameters = (input_quantization, weight_scale, weight_zero_point)
        super().__init__(self._operator, weight, bias, residual, options, parameters)


class QuantizedConv1d(_QuantizedConv):
    """`quantized_conv1d` with its own packed copy of the parameters."""

    _operator = "quantized_conv1d"


class QuantizedConv2d(_QuantizedConv):
    """`quantized_conv2d` with its own packed copy of the parameters."""

    _operator = "quantized_conv2d"


class QuantizedConv3d(_QuantizedConv):
    """`quantized_conv3d` with its own packed copy of the parameters."""

    _operator = "quantized_conv3d"


class _QuantizedConvTranspose(Layer):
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
        input_quantization: Quantization | None = None,
        weight_scale: Array | float | None = None,
        weight_zero_point: Array | int | None = None,
        epilogue: Epilogue | None = None,
        residual: bool | Quantization = False,
        activation: ActivationLike | None = None,
        output_quantization: Quantization | None = None,
    ) -> None:
        options = {
            "stride": stride,
            "padding": padding,
            "output_padding": output_padding,
            "groups": groups,
            "dilation": dilation,
            "epilogue": epilogue,
            "activation": activation,
            "output_quantization": output_quantization,
        }
        parameters = (input_quantization, weight_scale, weight_zero_point)
        super().__init__(self._operator, weight, bias, residual, options, parameters)


class QuantizedConvTranspose1d(_QuantizedConvTranspose):
    """`quantized_conv_transpose1d` with its own packed copy of the parameters."""

    _operator = "quantized_conv_transpose1d"


class QuantizedConvTranspose2d(_QuantizedConvTranspose):
    """`quantized_conv_transpose2d` with its own packed copy of the parameters."""

    _operator = "quantized_conv_transpose2d"


class QuantizedConvTranspose3d(_QuantizedConvTranspose):
    """`quantized_conv_transpose3d` with its own packed copy of the parameters."""

    _operator = "quantized_conv_transpose3d"


class QuantizedLinear(Layer):
    """`quantized_linear` with its own packed copy of the parameters."""

    def __init__(
        self,
        weight: Array,
        bias: Array | None = None,
        *,
        input_quantization: Quantization | None = None,
        weight_scale: Array | float | None = None,
        weight_zero_point: Array | int | None = None,
        epilogue: Epilogue | None = None,
        residual: bool | Quantization = False,
        activation: ActivationLike | None = None,
        output_quantization: Quantization | None = None,
    ) -> None:
        options = {
            "epilogue": epilogue,
            "activation": activation,
            "output_quantization": output_quantization,
        }
        parameters = (input_quantization, weight_scale, weight_zero_point)
        super().__init__("quantized_linear", weight, bias, residual, options, parameters)
