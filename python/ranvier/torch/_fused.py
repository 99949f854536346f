"""Operators that take the place of ATen's in training, because they read fewer saved tensors.

Each function says in PyTorch what its rule does in Ranvier, and runs if Ranvier refuses the call.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ranvier import _core
from ranvier.torch._builder import Builder, Value, fixed
from ranvier.torch._rules import rule

_ATEN = torch.ops.aten

# Those of a clip. A relu has RELU.
Bounds: TypeAlias = tuple[float, float] | None
RELU = (0, math.inf)


def _activation(bounds: Bounds) -> _core.Activation | None:
    if bounds is None:
        return None
    return _core.Activation("relu") if bounds == RELU else _core.Activation("clip", *bounds)


def normalize(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    residual: Tensor | None,
    eps: float,
    bounds: Bounds,
) -> Tensor:
    """Return `clip(batch_norm(input) + residual)` for these statistics."""
    weight, bias = (None if each is None else each.float() for each in (weight, bias))
    result = torch.batch_norm(
        input, weight, bias, mean.float(), variance.float(), False, 0, eps, False
    )
    result = result if residual is None else result + residual
    return result if bounds is None else result.clamp(*bounds)


def _norm_and_steps(
    g: Builder, count: int, *inputs: Value | None, residual: Value | None, **options: object
) -> list[Value]:
    operands = [] if residual is None else [None, residual]
    steps = ["add"] if operands else None
    return g.calls("batch_norm", count, *inputs, *operands, epilogue=steps, **options)


@rule(normalize)
def _normalize(
    g: Builder,
    input: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    residual: Value | None,
    eps: float,
    bounds: Bounds,
) -> Value:
    inputs = (input, mean, variance, weight, bias)
    options = {"eps": eps, "activation": _activation(bounds)}
    return _norm_and_steps(g, 1, *inputs, residual=residual, **options)[0]


def batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    residual: Tensor | None,
    eps: float,
    bounds: Bounds,
    momentum: float,
) -> tuple[Tensor, ...]:
    """Return `normalize`'s result, any new running statistics, and the batch's statistics."""
    running = [None if each is None else each.clone() for each in (running_mean, running_var)]
    _ATEN.native_batch_norm(input, weight, bias, *running, True, momentum, eps)
    variance, mean = torch.var_mean(input.float(), (0, *range(2, input.ndim)), correction=0)
    result = normalize(input, weight, bias, mean, variance, residual, eps, bounds)
    return result, *(each for each in running if each is not None), mean, variance


@rule(batch_norm)
def _batch_norm(
    g: Builder,
    input: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    residual: Value | None,
    eps: float,
    bounds: Bounds,
    momentum: float,
) -> list[Value]:
    return _norm_and_steps(
        g,
        len(g.result),
        *(input, running_mean, running_var, weight, bias),
        residual=residual,
        training=True,
        momentum=momentum,
        eps=eps,
        activation=_activation(bounds),
        return_statistics=True,
    )


def batch_norm_backward(
    grad: Tensor,
    input: Tensor,
    weight: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    bias: Tensor | None,
    output: Tensor | None,
    training: bool,
    eps: float,
    bounds: Bounds,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    """Return the `wanted` gradients of the input, the weight, the bias and the residual."""
    if bounds is not None:
        if output is None:
            output = normalize(input, weight, bias, mean, variance, None, eps, bounds)
        grad = _ATEN.hardtanh_backward(grad, output, *bounds)
    mean, variance = mean.float(), variance.float()
    scale = torch.ones_like(mean) if weight is None else weight.float()
    statistics = (mean, variance, mean, (variance + eps).rsqrt())
    of_input, *others = _ATEN.native_batch_norm_backward(
        grad, input, scale, *statistics, training, eps, [True] * 3
    )
    results = (of_input, *(each.to((input if weight is None else weight).dtype) for each in others))
    return tuple(
        each if keep else None for each, keep in zip((*results, grad), wanted, strict=True)
    )


@rule(batch_norm_backward)
def _batch_norm_backward(g: Builder, *given: Any) -> list[Value | None]:
    *inputs, training, eps, bounds, wanted = given
    parameters = wanted[1] or wanted[2]
    of_input, *others = g.calls(
        "batch_norm_backward",
        1 + 2 * parameters + wanted[3],
        *inputs,
        training=training,
        eps=eps,
        function=_activation(bounds),
        parameter_gradients=parameters,
        residual_gradient=wanted[3],
    )
    of_parameters = others[:2] if parameters else [None, None]
    return [of_input, *of_parameters, others[-1] if wanted[3] else None]


def _norm_gradients(g: Builder, name: str, *inputs: Value | None, **options: object) -> Any:
    parameters = any(each is not None for each in g.result[1:])
    results = g.calls(name, 1 + 2 * parameters, *inputs, parameter_gradients=parameters, **options)
    return results if parameters else [*results, None, None]


def layer_norm_backward(
    grad: Tensor,
    input: Tensor,
    shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    wanted: Sequence[bool],
) -> Any:
    """Return the `wanted` gradients of the input, the weight and the bias."""
    _, *statistics = _ATEN.native_layer_norm(input, shape, weight, bias, eps)
    return _ATEN.native_layer_norm_backward(grad, input, shape, *statistics, weight, bias, wanted)


@rule(layer_norm_backward)
def _layer_norm_backward(g: Builder, *given: Any) -> Any:
    grad, input, shape, weight, _, eps, _ = given
    return _norm_gradients(
        g, "layer_norm_backward", grad, input, weight, normalized_shape=shape, eps=eps
    )


def group_norm_backward(
    grad: Tensor,
    input: Tensor,
    weight: Tensor | None,
    groups: int,
    eps: float,
    wanted: Sequence[bool],
) -> Any:
    """Return the `wanted` gradients of the input, the weight and the bias."""
    grad, input = grad.contiguous(), input.contiguous()
    sizes = (*input.shape[:2], math.prod(input.shape[2:]), groups)
    _, *statistics = _ATEN.native_group_norm(input, weight, None, *sizes, eps)
    return _ATEN.native_group_norm_backward(grad, input, *statistics, weight, *sizes, wanted)


@rule(group_norm_backward)
def _group_norm_backward(g: Builder, *given: Any) -> Any:
    *inputs, groups, eps, _ = given
    return _norm_gradients(g, "group_norm_backward", *inputs, num_groups=groups, eps=eps)


def attention_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: float | None,
) -> Any:
    """Return the gradients of the query, the key and the value."""
    inputs, options = (query, key, value), {"attn_mask": mask, "scale": scale}
    results = _ATEN._scaled_dot_product_flash_attention_for_cpu(*inputs, 0, is_causal, **options)
    return _ATEN._scaled_dot_product_flash_attention_for_cpu_backward(
        grad, *inputs, *results, 0, is_causal, **options
    )


@rule(attention_backward)
def _attention_backward(g: Builder, *given: Any) -> list[Value]:
    *inputs, is_causal, scale = given
    return g.calls(
        "scaled_dot_product_attention_backward",
        3,
        *inputs,
        is_causal=is_causal,
        scale=fixed(scale),
        enable_gqa=True,
    )
