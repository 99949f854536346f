"""Rules that work element by element."""

import functools
import operator
from typing import Any, TypeAlias

import torch
import torch.nn.functional as F

from ranvier.torch._builder import NARROW, SMALL_INTEGERS, Builder, Number, Value, require
from ranvier.torch._rules import rule

Operand: TypeAlias = Value | Number

# Python's operators, and PyTorch's other names.
ALIASES = {
    "truediv": "div", "true_divide": "div", "divide": "div", "multiply": "mul", "subtract": "sub",
    "mod": "remainder", "greater": "gt", "less": "lt", "not_equal": "ne", "negative": "neg",
    "greater_equal": "ge", "less_equal": "le", "absolute": "abs", "max": "maximum",
    "min": "minimum",
}  # fmt: skip


def _operator_of(g: Builder) -> str:
    return ALIASES.get(g.name, g.name)


def _is_scalar(operand: Operand) -> bool:
    return not isinstance(operand, Value) or operand.rank == 0


def _combine(g: Builder, name: str, *operands: Operand, **options: object) -> Value:
    """Call an operator in the type of the result. A scalar is not rounded to 16 bits for that."""
    dtype = g.result.dtype
    exact = torch.float32 if dtype in NARROW else dtype
    inputs = [g.cast(each, exact if _is_scalar(each) else dtype) for each in operands]
    result = Value(g.call(name, *inputs, **options).slot, dtype if g.result.ndim else exact)
    return g.cast(result, dtype)


@rule("add", "sub", "subtract", operator.add, operator.iadd, operator.sub, operator.isub)
def _add(g: Builder, input: Operand, other: Operand, *, alpha: Number = 1) -> Value:
    return _combine(g, _operator_of(g), input, other, alpha=alpha)


@rule("mul", "multiply", operator.mul, operator.imul, takes_integers=True)
def _mul(g: Builder, input: Operand, other: Operand) -> Value:
    require(g.dtype not in SMALL_INTEGERS, f"it multiplies in {g.dtype}")
    return _combine(g, "mul", input, other)


@rule("outer")
def _outer(g: Builder, input: Value, vec2: Value) -> Value:
    return _combine(g, "mul", g.reshape(input, (*input.shape, 1)), vec2)


@rule("remainder", "fmod", "minimum", "maximum", operator.mod)
def arithmetic(g: Builder, input: Operand, other: Operand) -> Value:
    """Combine two operands in the type of the result."""
    return g.call(_operator_of(g), g.cast(input, g.result.dtype), g.cast(other, g.result.dtype))


@rule("div", "divide", "true_divide", operator.truediv, operator.itruediv)
def _div(g: Builder, input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Value:
    return _combine(g, "div", input, other, rounding_mode=rounding_mode)


@rule("floor_divide", operator.floordiv, operator.ifloordiv)
def _floor_divide(g: Builder, input: Operand, other: Operand) -> Value:
    return _div(g, input, other, rounding_mode="floor")


@rule("pow", operator.pow, operator.ipow)
def _pow(g: Builder, input: Operand, exponent: Operand) -> Value:
    dtype = g.result.dtype
    if dtype.is_floating_point and isinstance(exponent, int | float):
        return g.activate(g.cast(input, dtype), "pow", exponent)
    return g.call("pow", g.cast(input, dtype), g.cast(exponent, dtype))


@rule("eq", "ne", "lt", "le", "gt", "ge", "greater", "less", "not_equal", "greater_equal",
      "less_equal", operator.eq, operator.ne, operator.lt, operator.le, operator.gt,
      operator.ge)  # fmt: skip
def _compare(g: Builder, input: Operand, other: Operand) -> Value:
    dtype = torch.int64
    floats = [
        each
        for each in (input, other)
        if isinstance(each, Value) and each.dtype in (torch.float32, *NARROW)
    ]
    if floats:
        deciding: list[Any] = [each for each in floats if each.rank] or floats
        dtype = functools.reduce(torch.promote_types, (each.dtype for each in deciding))
    elif any(isinstance(each, float | torch.SymFloat) for each in (input, other)):
        dtype = torch.get_default_dtype()
    return g.call(_operator_of(g), g.cast(input, dtype), g.cast(other, dtype))


@rule("logical_and", "logical_or", "logical_xor", "logical_not", "isnan", "isinf")
def _predicate(g: Builder, *inputs: Value) -> Value:
    return g.call(g.name, *inputs)


@rule("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not", operator.and_, operator.or_,
      operator.xor, operator.iand, operator.ior, operator.ixor, operator.invert, ".__and__",
      ".__or__", ".__invert__")  # fmt: skip
def _bitwise(g: Builder, *inputs: Operand) -> Value:
    require(g.result.dtype == torch.bool, "Ranvier has no bitwise operators on integers")
    name = g.name.removeprefix("bitwise_").replace("invert", "not")
    return g.call("logical_" + name, *(g.cast(each, torch.bool) for each in inputs))


@rule(torch.where)
def _where(g: Builder, condition: Value, input: Operand, other: Operand) -> Value:
    return g.call("where", condition, g.cast(input, g.result.dtype), g.cast(other, g.result.dtype))


@rule("masked_fill")
def _masked_fill(g: Builder, input: Value, mask: Value, value: Operand) -> Value:
    return _where(g, mask, value, input)


@rule("sign")
def _sign(g: Builder, input: Value) -> Value:
    above, below = (g.call(test, input, g.cast(0, g.dtype)) for test in ("gt", "lt"))
    return g.call("sub", g.cast(above, g.dtype), g.cast(below, g.dtype))


@rule("prelu")
def _prelu(g: Builder, input: Value, weight: Value) -> Value:
    return g.call("prelu", *g.autocasted(input, weight))


@rule("relu", "tanh", "sigmoid", "abs", "absolute", "square", "sqrt", "exp", "log", "round",
      "neg", "negative", "reciprocal", "rsqrt", "erf", "sin", "cos", "floor", "ceil",
      operator.neg, operator.abs)  # fmt: skip
def _function(g: Builder, input: Value) -> Value:
    return g.activate(g.cast(input, g.result.dtype), _operator_of(g))


@rule(F.relu, F.relu6, F.silu, F.mish, F.hardswish, F.hardsigmoid, F.tanh, F.sigmoid)
def _activation(g: Builder, input: Value, inplace: bool = False) -> Value:
    return g.activate(input, g.name)


@rule(F.leaky_relu, F.leaky_relu_)
def _leaky_relu(
    g: Builder, input: Value, negative_slope: float = 0.01, inplace: bool = False
) -> Value:
    return g.activate(input, "leaky_relu", negative_slope)


@rule(F.elu, F.elu_)
def _elu(g: Builder, input: Value, alpha: float = 1, inplace: bool = False) -> Value:
    return g.activate(input, "elu", alpha)


@rule(F.gelu)
def _gelu(g: Builder, input: Value, approximate: str = "none") -> Value:
    return g.activate(input, "gelu_tanh" if approximate == "tanh" else "gelu")


@rule(F.softplus)
def _softplus(g: Builder, input: Value, beta: float = 1, threshold: float = 20) -> Value:
    return g.activate(input, "softplus", beta, threshold)


@rule("clamp", "clip")
def _clamp(
    g: Builder, input: Value, min: Operand | None = None, max: Operand | None = None
) -> Value:
    dtype = g.result.dtype
    result = g.cast(input, dtype)
    if dtype.is_floating_point and all(
        isinstance(bound, int | float | None) for bound in (min, max)
    ):
        return g.activate(result, "clip", min, max)  # type: ignore[arg-type]
    for name, bound in (("maximum", min), ("minimum", max)):
        if bound is not None:
            result = g.call(name, result, g.cast(bound, dtype))
    return result


@rule("clamp_min")
def _clamp_min(g: Builder, input: Value, min: Operand) -> Value:
    return _clamp(g, input, min)


@rule("clamp_max")
def _clamp_max(g: Builder, input: Value, max: Operand) -> Value:
    return _clamp(g, input, None, max)


@rule(F.hardtanh, F.hardtanh_)
def _hardtanh(
    g: Builder, input: Value, min_val: float = -1, max_val: float = 1, inplace: bool = False
) -> Value:
    return _clamp(g, input, min_val, max_val)


@rule(F.glu)
def _glu(g: Builder, input: Value, dim: int = -1) -> Value:
    half = g.result.shape[dim]
    return g.call(
        "mul", g.activate(g.slice(input, dim, half, half), "sigmoid"), g.slice(input, dim, 0, half)
    )
