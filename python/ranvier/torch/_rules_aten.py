"""Rules for ATen's own operators, which a model holds after `torch.export` or AOTAutograd.

Most have a function or a method with the same arguments, whose rule serves them too.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from ranvier.torch._builder import Builder, Number, Value, require
from ranvier.torch._rules import RULES, Rule, qualified_name, rule
from ranvier.torch._rules_layers import batch_norm
from ranvier.torch._rules_views import getitem
from ranvier.torch._sizes import Size

_ATEN = torch.ops.aten

# Written in Python, but with the arguments of their operators, in the same order.
_WRAPPERS = frozenset(
    {"relu6", "silu", "mish", "hardswish", "hardsigmoid", "hardtanh", "leaky_relu",
     "adaptive_avg_pool2d", "adaptive_avg_pool3d"}
)  # fmt: skip


def rule_for(target: object) -> Rule | None:
    """Return the rule of a node's target, if it has one."""
    if target in RULES:
        return RULES[target]
    namespace, _, name = qualified_name(target).partition("::")
    if namespace != "aten" or not isinstance(target, torch._ops.OpOverload):
        return RULES.get(qualified_name(target))
    if name.removesuffix("_") in _WRAPPERS:
        return RULES[getattr(F, name.removesuffix("_"))]
    # These are generated from the operators' schemas.
    functions = (getattr(each, name, None) for each in (torch._C._VariableFunctions, torch._C._nn))
    return next((RULES[each] for each in (*functions, name) if each in RULES), None)


@rule(_ATEN.slice.Tensor, views=True)
def _slice(
    g: Builder,
    input: Value,
    dim: int = 0,
    start: Size | None = None,
    end: object = None,
    step: Size = 1,
) -> Value:
    return g.slice(input, dim, 0 if start is None else start, g.result.shape[dim], step)


@rule(_ATEN.upsample_nearest1d.vec, _ATEN.upsample_nearest2d.vec, _ATEN.upsample_nearest3d.vec)
def _nearest(g: Builder, input: Value, output_size: object, scale_factors: object) -> Value:
    return g.call("interpolate", input, size=output_size, scale_factor=scale_factors)


@rule(
    _ATEN.upsample_linear1d.vec,
    _ATEN.upsample_bilinear2d.vec,
    _ATEN.upsample_trilinear3d.vec,
    _ATEN.upsample_bicubic2d.vec,
)
def _interpolate(
    g: Builder, input: Value, output_size: object, align_corners: bool, scale_factors: object
) -> Value:
    mode = g.name.removeprefix("upsample_")[:-2]
    return g.call(
        "interpolate",
        input,
        size=output_size,
        scale_factor=scale_factors,
        mode=mode,
        align_corners=align_corners,
    )


@rule(_ATEN.embedding.default)
def _embedding(g: Builder, weight: Value, indices: Value, *for_gradients: object) -> Value:
    return g.call("embedding", indices, weight)


@rule(_ATEN.batch_norm.default)
def _batch_norm(
    g: Builder,
    input: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    training: bool,
    momentum: object,
    eps: float,
    cudnn_enabled: bool,
) -> Value:
    return batch_norm(g, input, running_mean, running_var, weight, bias, training, eps=eps)


def per_axis(values: Sequence[Size], axes: int) -> Sequence[Size]:
    """Return a value for each axis, from a list that may have one for all."""
    return list(values) * axes if len(values) == 1 else values


@rule(_ATEN.convolution.default)
def _convolution(g: Builder, input: Value, weight: Value, bias: Value | None, *given: Any) -> Value:
    *window, transposed, output_padding, groups = given
    options = dict(zip(("stride", "padding", "dilation"), window, strict=True))
    if transposed:
        options["output_padding"] = output_padding
    axes = weight.rank - 2
    options = {name: per_axis(values, axes) for name, values in options.items()}
    name = f"conv{'_transpose' * transposed}{axes}d"
    return g.call(name, *g.autocasted(input, weight), bias, groups=groups, **options)


@rule(_ATEN.max_pool2d_with_indices.default, _ATEN.max_pool3d_with_indices.default)
def _max_pool(g: Builder, input: Value, *window: object) -> list[Value]:
    names = ("kernel_size", "stride", "padding", "dilation", "ceil_mode")
    options = dict(zip(names, window, strict=False))
    return g.calls(g.name.removesuffix("_with_indices"), 2, input, return_indices=True, **options)


@rule(_ATEN._adaptive_avg_pool2d.default, _ATEN._adaptive_avg_pool3d.default)
def _adaptive_avg_pool(g: Builder, input: Value, output_size: object) -> Value:
    return g.call(g.name, input, output_size=output_size)


@rule(_ATEN.adaptive_max_pool2d.default, _ATEN.adaptive_max_pool3d.default)
def _adaptive_max_pool(g: Builder, input: Value, output_size: object) -> list[Value]:
    return g.calls(g.name, 2, input, output_size=output_size, return_indices=True)


@rule(_ATEN._softmax.default, _ATEN._log_softmax.default)
def _softmax(g: Builder, input: Value, dim: int, half_to_float: bool) -> Value:
    return g.call(g.name, g.cast(input, g.dtype), dim=dim)


@rule(_ATEN._safe_softmax.default)
def _safe_softmax(g: Builder, input: Value, dim: int, dtype: object = None) -> Value:
    input = g.cast(input, g.dtype)
    hidden = g.call("eq", g.call("amax", input, dim=dim, keepdim=True), g.cast(-math.inf, g.dtype))
    return g.call("where", hidden, g.cast(0, g.dtype), g.call("softmax", input, dim=dim))


@rule(_ATEN.elu.default)
def _elu(g: Builder, input: Value, alpha: float = 1, *scales: float) -> Value:
    require(all(each == 1 for each in scales), "it is scaled")
    return g.activate(input, "elu", alpha)


@rule(_ATEN.rsub.Scalar, _ATEN.rsub.Tensor)
def _subtract_from(g: Builder, input: Value, other: Value | Number, alpha: Number = 1) -> Value:
    return g.call("sub", g.cast(other, g.dtype), g.cast(input, g.dtype), alpha=alpha)


@rule(_ATEN._unsafe_view.default, _ATEN.alias.default, views=True)
def _view(g: Builder, input: Value, *_: object) -> Value:
    return g.reshape(input, g.result.shape)


@rule(_ATEN._to_copy.default, _ATEN.lift_fresh_copy.default, takes_integers=True)
def _copy(g: Builder, input: Value, **_: object) -> Value:
    return g.cast(input, g.dtype)


@rule(_ATEN.copy.default)
def _copy_from(g: Builder, input: Value, source: Value, non_blocking: bool = False) -> Value:
    return g.expand(g.cast(source, g.dtype), g.result.shape)


@rule(_ATEN.constant_pad_nd.default)
def _pad(g: Builder, input: Value, pad: object, value: Number = 0) -> Value:
    return g.call("pad", input, pad=pad, value=value)


@rule(_ATEN.empty_strided.default)
def _empty(g: Builder, *_: object, **__: object) -> Value:
    return g.expand(g.cast(0, g.dtype), g.result.shape)


@rule(_ATEN.index.Tensor)
def _index(g: Builder, input: Value, indices: Sequence[Value | None]) -> object:
    return getitem(g, input, tuple(slice(None) if each is None else each for each in indices))


@rule(_ATEN._prelu_kernel.default)
def _prelu(g: Builder, input: Value, weight: Value) -> Value:
    return g.call("prelu", input, g.reshape(weight, (math.prod(weight.shape),)))
