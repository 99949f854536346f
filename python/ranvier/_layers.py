"""Layers: operators that keep their own packed copy of the weights.

One layer takes any batch and image size, from any number of threads at once. Its fused steps are
fixed when it is made, and their arrays come with each call: a layer made with `residual=True` is
called as `layer(x, residual=r)`.
"""

from typing import ClassVar

from ranvier._stored import Layer
from ranvier._types import ActivationLike, Algorithm, Array, Epilogue, Padding, PerAxis, Precision

__all__ = ["Conv1d", "Conv2d", "Conv3d", "Linear", "WeightOnlyLinear"]


class _Conv(Layer):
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
        epilogue: Epilogue | None = None,
        residual: bool = False,
        activation: ActivationLike | None = None,
        algorithm: Algorithm = "auto",
        precision: Precision = "full",
    ) -> None:
        options = {
            "stride": stride,
            "padding": padding,
            "dilation": dilation,
            "groups": groups,
            "epilogue": epilogue,
            "activation": activation,
            "algorithm": algorithm,
            "precision": precision,
        }
        super().__init__(self._operator, weight, bias, residual, options)


class Conv1d(_Conv):
    """`conv1d` with its own packed copy of the weight and bias."""

    _operator = "conv1d"


class Conv2d(_Conv):
    """`conv2d` with its own packed copy of the weight and bias."""

    _operator = "conv2d"


class Conv3d(_Conv):
    """`conv3d` with its own packed copy of the weight and bias."""

    _operator = "conv3d"


class Linear(Layer):
    """`linear` with its own packed copy of the weight and bias."""

    def __init__(
        self,
        weight: Array,
        bias: Array | None = None,
        *,
        epilogue: Epilogue | None = None,
        residual: bool = False,
        activation: ActivationLike | None = None,
        precision: Precision = "full",
    ) -> None:
        options = {"epilogue": epilogue, "activation": activation, "precision": precision}
        super().__init__("linear", weight, bias, residual, options)


class WeightOnlyLinear(Layer):
    """`weight_only_linear` with its own copy of the weight, scales, zero points and bias."""

    def __init__(
        self,
        weight: Array,
        scales: Array,
        zero_points: Array | None = None,
        bias: Array | None = None,
        *,
        bits: int = 8,
        group_size: int = 0,
        epilogue: Epilogue | None = None,
        residual: bool = False,
        activation: ActivationLike | None = None,
    ) -> None:
        options = {
            "bits": bits,
            "group_size": group_size,
            "epilogue": epilogue,
            "activation": activation,
        }
        parameters = (scales, zero_points)
        super().__init__("weight_only_linear", weight, bias, residual, options, parameters)
