"""Rules for ATen's own operators, which a model holds after `torch.export`.

Most have a function or a method with the same arguments, whose rule serves them too.
"""

import torch
import torch.nn.functional as F

from ranvier.torch._builder import Builder, Value
from ranvier.torch._rules import RULES, Rule, qualified_name, rule
from ranvier.torch._rules_layers import batch_norm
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
