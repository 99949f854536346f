"""Rules for ATen's backward operators."""

from collections.abc import Sequence
from typing import Any

import torch

from ranvier import _core
from ranvier.torch._builder import Builder, Number, Value, fixed, require
from ranvier.torch._rules import rule
from ranvier.torch._rules_aten import per_axis
from ranvier.torch._sizes import Size

_ATEN = torch.ops.aten


@rule(_ATEN.convolution_backward.default)
def _convolution(
    g: Builder,
    grad: Value,
    input: Value,
    weight: Value,
    bias_sizes: object,
    stride: Sequence[Size],
    padding: Sequence[Size],
    dilation: Sequence[Size],
    transposed: bool,
    output_padding: object,
    groups: int,
    wanted: Sequence[bool],
) -> list[Value | None]:
    axes, kernel = weight.rank - 2, weight.shape[2:]
    stride, padding, dilation = (per_axis(each, axes) for each in (stride, padding, dilation))
    window = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    of_input = of_weight = of_bias = None
    if g.result[0] is not None and transposed:
        # An output padding may be longer than the stride.
        of_input = g.call(f"conv{axes}d", grad, weight, **window).like(input)
        for dim in range(2, input.rank):
            of_input = g.slice(of_input, dim, 0, input.shape[dim])
    elif g.result[0] is not None:
        unread = [
            size + 2 * padding[i] - (steps - 1) * stride[i] - dilation[i] * (kernel[i] - 1) - 1
            for i, (size, steps) in enumerate(zip(input.shape[2:], grad.shape[2:], strict=True))
        ]
        of_input = g.call(f"conv_transpose{axes}d", grad, weight, output_padding=unread, **window)
    has_bias = g.result[2] is not None
    if g.result[1] is not None:
        of_weight, *others = g.calls(
            "conv_backward_weights",
            1 + has_bias,
            grad,
            input,
            kernel_size=kernel,
            transposed=transposed,
            bias_gradient=has_bias,
            **window,
        )
        of_bias = next(iter(others), None)
    if has_bias and not wanted[1]:
        of_bias = g.call("sum", grad, dim=(0, *range(2, grad.rank)))
    return [of_input, of_weight, of_bias]


def _through(
    g: Builder, grad: Value, at: Value, name: str, *parameters: Number, from_output: bool = False
) -> Value:
    function = _core.Activation(name, *map(fixed, parameters))
    return g.call("activation_backward", grad, at, function=function, from_output=from_output)


@rule(_ATEN.threshold_backward.default)
def _relu(g: Builder, grad: Value, input: Value, threshold: Number) -> Value:
    require(threshold == 0, "its threshold is not 0")
    return _through(g, grad, input, "relu")


@rule(_ATEN.hardtanh_backward.default)
def _hardtanh(g: Builder, grad: Value, input: Value, least: Number, most: Number) -> Value:
    return _through(g, grad, input, "clip", least, most)


@rule(_ATEN.gelu_backward.default)
def _gelu(g: Builder, grad: Value, input: Value, *, approximate: str = "none") -> Value:
    return _through(g, grad, input, "gelu_tanh" if approximate == "tanh" else "gelu")


@rule(_ATEN.silu_backward.default, _ATEN.mish_backward.default, _ATEN.softplus_backward.default,
      _ATEN.hardswish_backward.default, _ATEN.hardsigmoid_backward.default)  # fmt: skip
def _from_input(g: Builder, grad: Value, input: Value, *parameters: Number) -> Value:
    return _through(g, grad, input, g.name.removesuffix("_backward"), *parameters)


@rule(_ATEN.sigmoid_backward.default, _ATEN.tanh_backward.default)
def _from_output(g: Builder, grad: Value, output: Value) -> Value:
    return _through(g, grad, output, g.name.removesuffix("_backward"), from_output=True)


@rule(_ATEN.leaky_relu_backward.default)
def _leaky_relu(g: Builder, grad: Value, at: Value, slope: Number, is_result: bool) -> Value:
    return _through(g, grad, at, "leaky_relu", slope, from_output=is_result)


@rule(_ATEN.elu_backward.default)
def _elu(g: Builder, grad: Value, *given: Any) -> Value:
    alpha, scale, input_scale, is_result, at = given
    require(scale == 1 and input_scale == 1, "it is scaled")
    return _through(g, grad, at, "elu", alpha, from_output=is_result)


@rule(_ATEN._softmax_backward_data.default, _ATEN._log_softmax_backward_data.default)
def _softmax(g: Builder, grad: Value, output: Value, dim: int, input_dtype: object) -> Value:
    return g.call(g.name.removesuffix("_data"), grad, output, dim=dim)


@rule(_ATEN.native_dropout_backward.default)
def _dropout(g: Builder, grad: Value, mask: Value, scale: Number) -> Value:
    kept = g.call("mul", grad, g.cast(mask, g.dtype))
    return g.activate(kept, "linear", scale, -0.0)


def _spread(g: Builder, name: str, axes: int, *inputs: Value, **forward: object) -> Value:
    """Call an operator that takes its forward one's options, and the size of that one's input."""
    options = {f"forward.{option}": value for option, value in forward.items()}
    return g.call(name, *inputs, input_size=g.result.shape[-axes:], **options)


def _axes_of(g: Builder) -> int:
    return next(int(each) for each in g.name if each.isdigit())


@rule(_ATEN.max_pool2d_with_indices_backward.default,
      _ATEN.max_pool3d_with_indices_backward.default)  # fmt: skip
def _max_pool(g: Builder, grad: Value, input: Value, *given: Any) -> Value:
    *window, indices = given
    names = ("kernel_size", "stride", "padding", "dilation", "ceil_mode")
    options = dict(zip(names, window, strict=True))
    return _spread(g, "max_pool_backward", _axes_of(g), grad, indices, **options)


@rule(_ATEN.avg_pool2d_backward.default, _ATEN.avg_pool3d_backward.default)
def _avg_pool(g: Builder, grad: Value, input: Value, *window: object) -> Value:
    names = ("kernel_size", "stride", "padding", "ceil_mode", "count_include_pad")
    options = dict(zip((*names, "divisor_override"), window, strict=True))
    return _spread(g, "avg_pool_backward", _axes_of(g), grad, **options)


@rule(_ATEN._adaptive_avg_pool2d_backward.default, _ATEN._adaptive_avg_pool3d_backward.default,
      _ATEN.adaptive_max_pool2d_backward.default,
      _ATEN.adaptive_max_pool3d_backward.default)  # fmt: skip
def _adaptive_pool(g: Builder, grad: Value, input: Value, *indices: Value) -> Value:
    axes = _axes_of(g)
    name = g.name.replace(f"{axes}d", "")
    return _spread(g, name, axes, grad, *indices, output_size=grad.shape[-axes:])


@rule(_ATEN.embedding_dense_backward.default)
def _embedding(
    g: Builder, grad: Value, indices: Value, count: Size, padding_idx: Size, by_frequency: bool
) -> Value:
    require(not by_frequency, "it scales by frequency")
    return g.call("embedding_backward", grad, indices, num_weights=count, padding_idx=padding_idx)


def _among_zeros(g: Builder, grad: Value, dim: int, start: Size, step: Size = 1) -> Value:
    """Put the gradient of a slice in its place."""
    places = g.slice(g.arange(g.result.shape[dim]), 0, start, grad.shape[dim], step)
    zeros = g.expand(g.cast(0, g.dtype), g.result.shape)
    return g.call("index_copy", zeros, places, grad, dim=dim)


@rule(_ATEN.slice_backward.default)
def _slice(
    g: Builder, grad: Value, sizes: object, dim: int, start: Size, end: object, step: Size
) -> Value:
    return _among_zeros(g, grad, dim, start, step)


@rule(_ATEN.select_backward.default)
def _select(g: Builder, grad: Value, sizes: object, dim: int, index: Size) -> Value:
    shape = list(g.result.shape)
    shape[dim] = 1
    return _among_zeros(g, g.reshape(grad, shape), dim, index)


@rule(_ATEN._prelu_kernel_backward.default)
def _prelu(g: Builder, grad: Value, input: Value, weight: Value) -> list[Value]:
    # A later node sums the weight's gradient.
    zero = g.cast(0, g.dtype)
    positive = g.call("gt", input, zero)
    return [
        g.call("where", positive, grad, g.call("mul", grad, weight)),
        g.call("where", positive, zero, g.call("mul", grad, input)),
    ]
