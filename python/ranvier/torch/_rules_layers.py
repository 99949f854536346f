"""Rules for products, pooling, norms and reductions."""

import math
import operator
from typing import Any

import torch
import torch.nn.functional as F

from ranvier import _core
from ranvier.torch._builder import BYTES, Builder, Number, Quantized, Value, fixed, require
from ranvier.torch._rules import rule
from ranvier.torch._rules_elementwise import arithmetic


@rule("conv1d", "conv2d", "conv3d")
def _conv(
    g: Builder,
    input: Value,
    weight: Value,
    bias: Value | None = None,
    stride: object = 1,
    padding: object = 0,
    dilation: object = 1,
    groups: int = 1,
) -> Value:
    return g.call(
        g.name,
        *g.autocasted(input, weight),
        bias,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
    )


@rule("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
def _conv_transpose(
    g: Builder,
    input: Value,
    weight: Value,
    bias: Value | None = None,
    stride: object = 1,
    padding: object = 0,
    output_padding: object = 0,
    groups: int = 1,
    dilation: object = 1,
) -> Value:
    return g.call(
        g.name,
        *g.autocasted(input, weight),
        bias,
        stride=stride,
        padding=padding,
        output_padding=output_padding,
        groups=groups,
        dilation=dilation,
    )


def _multiply_by_rows(*operands: Quantized) -> bool:
    """Return whether these are matrices of bytes whose rows can be multiplied within int32."""
    return all(
        each.values.dtype in BYTES
        and each.values.rank == 2
        and each.dim in (None, 0)
        and each.values.shape[1] * 255 * 255 < 2**31
        for each in operands
    )


@rule(F.linear)
def _linear(g: Builder, input: Value, weight: Value, bias: Value | None = None) -> Value:
    input, weight = g.autocasted(input, weight)
    a, b = input.quantized, weight.quantized
    # The graph itself finds the integer product of an input that has one scale.
    if not (a and b and a.dim == 0 and _multiply_by_rows(a, b) and weight.rank == 2):
        return g.call("linear", input, weight, bias)
    scale, zero_point = (
        each and g.reshape(each, (*each.shape, 1)) for each in (a.scale, a.zero_point)
    )
    rows = g.call(
        "quantized_linear", a.values, b.values, bias, scale, zero_point, b.scale, b.zero_point
    )
    return g.reshape(rows, g.result.shape)


@rule("matmul", "mm", "bmm", "mv", "dot", operator.matmul)
def _matmul(g: Builder, input: Value, other: Value) -> Value:
    return g.call("matmul", *g.autocasted(input, other))


@rule("addmm")
def _addmm(
    g: Builder, input: Value, mat1: Value, mat2: Value, *, beta: Number = 1, alpha: Number = 1
) -> Value:
    require(alpha != 0, "its product is not read")
    mat1, mat2 = g.autocasted(mat1, mat2)
    if beta == 1 and alpha == 1:
        return g.call("matmul", mat1, mat2, input)
    scaling = _core.Activation("linear", fixed(alpha), -0.0)
    result = g.cast(g.call("matmul", mat1, mat2, activation=scaling), torch.float32)
    # With a beta of 0 the input is not read, so its NaNs do not count.
    if beta != 0:
        result = g.call("add", result, input, alpha=beta)
    return g.cast(result, g.result.dtype)


@rule("baddbmm")
def _baddbmm(g: Builder, input: Value, batch1: Value, batch2: Value, **scales: Number) -> Value:
    return _addmm(g, input, batch1, batch2, **scales)


def _pools(kind: str) -> list[object]:
    return [getattr(F, f"{kind}_pool{rank}d") for rank in (1, 2, 3)]


@rule(*_pools("max"), torch.max_pool1d, torch.max_pool2d, torch.max_pool3d)
def _max_pool(
    g: Builder,
    input: Value,
    kernel_size: object,
    stride: object = None,
    padding: object = 0,
    dilation: object = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> object:
    results = g.calls(
        g.name,
        1 + return_indices,
        *g.autocasted(input),
        kernel_size=kernel_size,
        stride=stride,
        padding=padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
        return_indices=return_indices,
    )
    return results if return_indices else results[0]


@rule(*_pools("avg"))
def _avg_pool(
    g: Builder,
    input: Value,
    kernel_size: object,
    stride: object = None,
    padding: object = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    return g.call(
        g.name,
        *g.autocasted(input),
        kernel_size=kernel_size,
        stride=stride,
        padding=padding,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        divisor_override=divisor_override,
    )


@rule(*_pools("adaptive_avg"), *_pools("adaptive_max"))
def _adaptive_pool(
    g: Builder, input: Value, output_size: object, return_indices: bool = False
) -> Value:
    require(not return_indices, "it returns indices")
    return g.call(g.name, *g.autocasted(input), output_size=g.result.shape[-int(g.name[-2]) :])


@rule(F.interpolate)
def _interpolate(
    g: Builder,
    input: Value,
    size: object = None,
    scale_factor: object = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Value:
    return g.call(
        "interpolate",
        input,
        size=size,
        scale_factor=scale_factor,
        mode=mode,
        align_corners=align_corners,
        recompute_scale_factor=recompute_scale_factor,
        antialias=antialias,
    )


@rule(F.batch_norm)
def batch_norm(
    g: Builder,
    input: Value,
    running_mean: Value | None,
    running_var: Value | None,
    weight: Value | None = None,
    bias: Value | None = None,
    training: bool = False,
    momentum: object = 0.1,
    eps: float = 1e-5,
) -> Value:
    """Lower `F.batch_norm`."""
    require(not training or running_mean is None, "it updates the running statistics")
    return g.call(
        "batch_norm", input, running_mean, running_var, weight, bias, training=training, eps=eps
    )


@rule(F.instance_norm)
def _instance_norm(
    g: Builder,
    input: Value,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    weight: Value | None = None,
    bias: Value | None = None,
    use_input_stats: bool = True,
    momentum: object = 0.1,
    eps: float = 1e-5,
) -> Value:
    require(not use_input_stats or running_mean is None, "it updates the running statistics")
    return g.call(
        "instance_norm",
        input,
        running_mean,
        running_var,
        weight,
        bias,
        use_input_stats=use_input_stats,
        eps=eps,
    )


@rule(F.layer_norm, torch.layer_norm)
def _layer_norm(
    g: Builder,
    input: Value,
    normalized_shape: object,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Value:
    return g.call("layer_norm", input, weight, bias, normalized_shape=normalized_shape, eps=eps)


@rule(F.rms_norm, torch.rms_norm)
def _rms_norm(
    g: Builder,
    input: Value,
    normalized_shape: object,
    weight: Value | None = None,
    eps: float | None = None,
) -> Value:
    return g.call("rms_norm", input, weight, normalized_shape=normalized_shape, eps=eps)


@rule(F.group_norm, torch.group_norm)
def _group_norm(
    g: Builder,
    input: Value,
    num_groups: int,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Value:
    return g.call("group_norm", input, weight, bias, num_groups=num_groups, eps=eps)


@rule(F.local_response_norm)
def _local_response_norm(
    g: Builder, input: Value, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1
) -> Value:
    return g.call("local_response_norm", input, size=size, alpha=alpha, beta=beta, k=k)


@rule(F.normalize)
def _normalize(
    g: Builder, input: Value, p: float = 2, dim: object = 1, eps: float = 1e-12, out: None = None
) -> Value:
    require(out is None, "it has an out argument")
    length = g.call("vector_norm", input, ord=p, dim=dim, keepdim=True)
    return g.call("div", input, g.activate(length, "clip", eps))


@rule("softmax", "log_softmax", "cumsum", F.softmax, F.log_softmax)
def _along(
    g: Builder, input: Value, dim: int | None, _stacklevel: object = 3, dtype: object = None
) -> Value:
    require(dim is not None, "it names no dimension")
    return g.call(g.name, g.cast(input, g.result.dtype), dim=dim)


@rule("sum", "mean", "prod", "amin", "amax")
def _reduce(
    g: Builder, input: Value, dim: object = None, keepdim: bool = False, *, dtype: object = None
) -> Value:
    return g.call(g.name, g.cast(input, g.result.dtype), dim=dim, keepdim=keepdim)


@rule("var", "std", torch.var_mean, torch.std_mean)
def _variance(
    g: Builder,
    input: Value,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Value | list[Value]:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    correction = unbiased if correction is None else correction
    dims = [dim] if isinstance(dim, int) else list(dim or range(input.rank))
    values = g.cast(input, torch.float32)
    mean = g.call("mean", values, dim=dims, keepdim=True)
    squares = g.activate(g.call("sub", values, mean), "square")
    # In this form, the graph finds a layer norm that is written with it.
    result = g.call("sum" if correction else "mean", squares, dim=dims, keepdim=keepdim)
    if correction:
        freedom = math.prod(input.shape[each] for each in dims) - fixed(correction)
        result = g.call("div", result, g.activate(g.cast(freedom, torch.float32), "relu"))
    if g.name.startswith("std"):
        result = g.activate(result, "sqrt")
    if not g.name.endswith("mean"):
        return g.cast(result, g.dtype)
    return [g.cast(each, g.dtype) for each in (result, g.reshape(mean, g.result[1].shape))]


@rule(torch._weight_norm)
def _weight_norm(g: Builder, direction: Value, length: Value, dim: int = 0) -> Value:
    require(direction.rank > 1 and dim >= -1, "it is not the norm of whole slices")
    values = g.cast(direction, torch.float32)
    others = [each for each in range(direction.rank) if each != dim]
    norm = g.call("vector_norm", values, dim=others, keepdim=True)
    factor = g.call("div", g.cast(length, torch.float32), norm)
    return g.cast(g.call("mul", values, factor), g.dtype)


@rule("argmin", "argmax", "any", "all")
def _search(g: Builder, input: Value, dim: object = None, keepdim: bool = False) -> Value:
    return g.call(g.name, input, dim=dim, keepdim=keepdim)


@rule("max", "min")
def _extreme(g: Builder, input: Value, dim: Any = None, keepdim: bool = False) -> object:
    if isinstance(dim, Value):
        return arithmetic(g, input, dim)
    if dim is None:
        return g.call("a" + g.name, input)
    return g.calls("a" + g.name, 2, input, dim=dim, keepdim=keepdim, return_indices=True)


@rule(torch.linalg.vector_norm)
def _vector_norm(
    g: Builder, x: Value, ord: float = 2, dim: object = None, keepdim: bool = False
) -> Value:
    return g.call("vector_norm", x, ord=ord, dim=dim, keepdim=keepdim)


@rule("norm")
def _norm(
    g: Builder, input: Value, p: Any = "fro", dim: object = None, keepdim: bool = False
) -> Value:
    return _vector_norm(g, input, 2 if p in ("fro", None) else p, dim, keepdim)
