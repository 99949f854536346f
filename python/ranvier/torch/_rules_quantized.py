"""Rules for 8-bit tensors: `torch._int_mm`, and the operators that PT2E quantization leaves.

Ranvier's graph turns a float product of dequantized operands into a product of the integers.
"""

import math
from dataclasses import replace
from typing import Any

import torch

from ranvier.torch._builder import BYTES, TYPES, Builder, Quantized, Value, fixed, require
from ranvier.torch._float32_scales import choose_qparams
from ranvier.torch._rules import rule


@rule(torch._int_mm, takes_integers=True)
def _int_mm(g: Builder, input: Value, mat2: Value) -> Value:
    return g.call("quantized_matmul", input, mat2)


def _floats(g: Builder, value: Value | float) -> Value:
    """Return a scale or a zero point as float32, with one dimension at most."""
    result = g.cast(fixed(value), torch.float32)
    return g.reshape(result, [math.prod(result.shape)]) if result.rank > 1 else result


def _zero_point(g: Builder, value: Value | int | None, dtype: torch.dtype) -> Value | None:
    """Return it in the values' type. PyTorch lets it be any number, in any type."""
    if value is None or (isinstance(value, int) and value == 0):
        return None
    require(dtype in BYTES, f"{dtype} has a zero point")
    if not isinstance(value, Value):
        limits = torch.iinfo(dtype)
        require(limits.min <= value <= limits.max, f"the zero point is no {dtype}")
    given = _floats(g, value)
    result = g.call("quantize", given, _floats(g, 1), dtype=TYPES[dtype]).like(given)
    if isinstance(value, Value):
        g.leave_to_pytorch_if(g.call("ne", g.call("dequantize", result, _floats(g, 1)), given))
    return replace(result, dtype=dtype)


def _quantize(
    g: Builder,
    input: Value,
    scale: Value | float,
    zero_point: Value | int,
    dim: int,
    low: int,
    high: int,
    dtype: torch.dtype,
) -> Value:
    require(dtype in BYTES, f"it quantizes to {dtype}")
    require(not isinstance(low, Value) and not isinstance(high, Value), "its range is a tensor")
    limits = torch.iinfo(dtype)
    require(limits.min <= low <= high <= limits.max, f"its range is not within {dtype}")
    values = g.cast(input, torch.float32)
    if (low, high) != (limits.min, limits.max):
        values = _clamp(g, values, scale, zero_point, dim, (low, high))
    parameters = _floats(g, scale), _zero_point(g, zero_point, dtype)
    result = g.call("quantize", values, *parameters, dim=dim, dtype=TYPES[dtype])
    return Value(result.slot, dtype, input.shape)


def _clamp(
    g: Builder,
    values: Value,
    scale: Value | float,
    zero_point: Value | int,
    dim: int,
    levels: tuple[int, int],
) -> Value:
    """Hold floats between those that two levels stand for."""
    if not isinstance(scale, Value) and not isinstance(zero_point, Value):
        return g.activate(values, "clip", *sorted((q - zero_point) * fixed(scale) for q in levels))

    def along_dim(parameter: Value | float) -> Value:
        each = _floats(g, parameter)
        trailing = values.rank - 1 - dim % max(values.rank, 1)
        return g.reshape(each, [math.prod(each.shape), *[1] * trailing] if values.rank else [])

    g.leave_to_pytorch_if(g.call("lt", _floats(g, scale), _floats(g, 0)))
    for name, level in zip(("maximum", "minimum"), levels, strict=True):
        distance = g.call("sub", _floats(g, level), along_dim(zero_point))
        values = g.call(name, values, g.call("mul", distance, along_dim(scale))).like(values)
    return values


def _dequantize(
    g: Builder, input: Value, scale: Value | float, zero_point: Value | int | None, dim: int | None
) -> Value:
    """`dim` is None for a single scale and zero point."""
    assert input.dtype is not None
    require(g.dtype.is_floating_point, f"it gives {g.dtype}")
    parts = Quantized(input, _floats(g, scale), _zero_point(g, zero_point, input.dtype), dim)
    result = g.call("dequantize", input, parts.scale, parts.zero_point, dim=dim or 0)
    return g.cast(Value(result.slot, torch.float32, input.shape, parts), g.dtype)


@rule("quantized_decomposed::quantize_per_tensor", takes_integers=True)
def _quantize_per_tensor(
    g: Builder,
    input: Value,
    scale: Value | float,
    zero_point: Value | int,
    quant_min: int,
    quant_max: int,
    dtype: torch.dtype,
) -> Value:
    return _quantize(g, input, scale, zero_point, 0, quant_min, quant_max, dtype)


@rule("quantized_decomposed::dequantize_per_tensor", takes_integers=True)
def _dequantize_per_tensor(
    g: Builder,
    input: Value,
    scale: Value | float,
    zero_point: Value | int,
    quant_min: object,
    quant_max: object,
    dtype: torch.dtype,
    *,
    out_dtype: object = None,
) -> Value:
    return _dequantize(g, input, scale, zero_point, None)


@rule("quantized_decomposed::quantize_per_channel", takes_integers=True)
def _quantize_per_channel(
    g: Builder,
    input: Value,
    scales: Value,
    zero_points: Value,
    axis: int,
    quant_min: int,
    quant_max: int,
    dtype: torch.dtype,
) -> Value:
    return _quantize(g, input, scales, zero_points, axis, quant_min, quant_max, dtype)


@rule("quantized_decomposed::dequantize_per_channel", takes_integers=True)
def _dequantize_per_channel(
    g: Builder,
    input: Value,
    scales: Value,
    zero_points: Value | None,
    axis: int,
    quant_min: object,
    quant_max: object,
    dtype: torch.dtype,
    *,
    out_dtype: object = None,
) -> Value:
    return _dequantize(g, input, scales, zero_points, axis % input.rank)


def _tokens(g: Builder, input: Value, *parameters: Value) -> Value:
    """Return the input as a matrix, whose rows each have their own parameters."""
    column = (*input.shape[:-1], 1)
    require(all(each.shape == column for each in parameters), "its scales are not one column")
    return g.reshape(input, (math.prod(column), input.shape[-1]))


@rule("quantized_decomposed::quantize_per_token", takes_integers=True)
def _quantize_per_token(
    g: Builder,
    input: Value,
    scales: Value,
    zero_points: Value,
    quant_min: int,
    quant_max: int,
    dtype: torch.dtype,
) -> Value:
    rows = _tokens(g, input, scales, zero_points)
    result = _quantize(g, rows, scales, zero_points, 0, quant_min, quant_max, dtype)
    return g.reshape(result, input.shape)


@rule("quantized_decomposed::dequantize_per_token", takes_integers=True)
def _dequantize_per_token(
    g: Builder,
    input: Value,
    scales: Value,
    zero_points: Value,
    quant_min: object,
    quant_max: object,
    dtype: torch.dtype,
    output_dtype: object = None,
) -> Value:
    rows = _dequantize(g, _tokens(g, input, scales, zero_points), scales, zero_points, 0)
    return replace(g.reshape(rows, input.shape), quantized=rows.quantized)


@rule(choose_qparams)
def _choose_qparams(g: Builder, name: str, input: Value, *options: Any) -> list[Value]:
    def call(operator: str, *operands: Value | float) -> Value:
        inputs = [each if isinstance(each, Value) else _floats(g, each) for each in operands]
        return g.call(operator, *inputs)

    per_token = "per_token" in name
    along = {"dim": -1, "keepdim": True} if per_token else {}
    low = g.activate(g.call("amin", input, **along), "clip", None, 0)
    high = g.activate(g.call("amax", input, **along), "clip", 0)
    qmin, qmax, eps = (-128, 127, torch.finfo(torch.float32).eps) if per_token else options[:3]
    magnitude = call("maximum", g.activate(low, "neg"), high)
    if name == "choose_qparams_per_token":
        require(options[0] == torch.int8, f"it chooses for {options[0]}")
        scale = call("div", g.activate(magnitude, "clip", 1e-5), qmax)
        zero_point = g.expand(_floats(g, 0), g.result[1].shape)
    elif name == "choose_qparams_symmetric":
        scale = g.activate(call("div", magnitude, (qmax - qmin) / 2), "clip", eps)
        zero_point = _floats(g, 128 if options[-1] == torch.uint8 else 0)
    else:
        scale = g.activate(call("div", call("sub", high, low), qmax - qmin), "clip", eps)
        lowest = call("div", low, scale)
        if per_token:
            # It is measured from the end of the range that rounding moves less.
            highest = call("div", high, scale)
            from_low = call(
                "gt", call("add", call("add", lowest, qmin), call("add", highest, qmax)), 0
            )
            level = call("where", from_low, call("sub", qmin, lowest), call("sub", qmax, highest))
            zero_point = g.activate(level, "round")
        else:
            zero_point = call("sub", qmin, g.activate(lowest, "round"))
        zero_point = g.activate(zero_point, "clip", qmin, qmax)
    results = scale, g.call("cast", zero_point, dtype="int64")
    return [g.reshape(each, like.shape) for each, like in zip(results, g.result, strict=True)]
