"""Operators on the elements at one index of their inputs, which broadcast.

A Python number may stand for an operand.
"""

from collections.abc import Sequence
from typing import Literal

from ranvier._native import native, native_as, native_like
from ranvier._types import ActivationLike, Array, ArrayT, Epilogue

__all__ = [
    "add",
    "div",
    "eq",
    "fmod",
    "ge",
    "gt",
    "isinf",
    "isnan",
    "le",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "lt",
    "masked_fill",
    "maximum",
    "minimum",
    "mul",
    "ne",
    "prelu",
    "remainder",
    "scaled_sum",
    "sub",
    "where",
]


@native
def add(
    input: ArrayT,
    other: Array,
    *,
    alpha: float = 1,
    epilogue: Epilogue | None = None,
    operands: Sequence[Array] | None = None,
    residual: Array | None = None,
    activation: ActivationLike | None = None,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Return input + alpha * other."""


@native_like(add)
def sub() -> None:
    """Return input - alpha * other."""


@native
def mul(
    input: ArrayT,
    other: Array,
    *,
    epilogue: Epilogue | None = None,
    operands: Sequence[Array] | None = None,
    residual: Array | None = None,
    activation: ActivationLike | None = None,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Return input * other."""


@native
def div(
    input: ArrayT,
    other: Array,
    *,
    rounding_mode: Literal["trunc", "floor"] | None = None,
    epilogue: Epilogue | None = None,
    operands: Sequence[Array] | None = None,
    residual: Array | None = None,
    activation: ActivationLike | None = None,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Return input / other, which is float32 for integers unless it is rounded."""


@native_like(mul)
def remainder() -> None:
    """Return the remainder that has the sign of `other`, as Python's % does."""


@native_like(mul)
def fmod() -> None:
    """Return the remainder that has the sign of `input`."""


@native_like(mul)
def minimum() -> None:
    """Return the smaller of each pair, or NaN if either is NaN."""


@native_like(mul)
def maximum() -> None:
    """Return the larger of each pair, or NaN if either is NaN."""


@native
def eq(
    input: ArrayT, other: Array, *, out: Array | None = None, candidate: str | None = None
) -> ArrayT:
    """Return input == other."""


@native
def ne(
    input: ArrayT, other: Array, *, out: Array | None = None, candidate: str | None = None
) -> ArrayT:
    """Return input != other."""


@native
def lt(
    input: ArrayT, other: Array, *, out: Array | None = None, candidate: str | None = None
) -> ArrayT:
    """Return input < other."""


@native
def le(
    input: ArrayT, other: Array, *, out: Array | None = None, candidate: str | None = None
) -> ArrayT:
    """Return input <= other."""


@native
def gt(
    input: ArrayT, other: Array, *, out: Array | None = None, candidate: str | None = None
) -> ArrayT:
    """Return input > other."""


@native
def ge(
    input: ArrayT, other: Array, *, out: Array | None = None, candidate: str | None = None
) -> ArrayT:
    """Return input >= other."""


@native
def logical_and(
    input: ArrayT, other: Array, *, out: Array | None = None, candidate: str | None = None
) -> ArrayT:
    """Return where both are not zero."""


@native
def logical_or(
    input: ArrayT, other: Array, *, out: Array | None = None, candidate: str | None = None
) -> ArrayT:
    """Return where either is not zero."""


@native
def logical_xor(
    input: ArrayT, other: Array, *, out: Array | None = None, candidate: str | None = None
) -> ArrayT:
    """Return where just one is not zero."""


@native
def logical_not(input: ArrayT, *, out: Array | None = None, candidate: str | None = None) -> ArrayT:
    """Return where the input is zero."""


@native
def isnan(input: ArrayT, *, out: Array | None = None, candidate: str | None = None) -> ArrayT:
    """Return where the input is NaN."""


@native
def isinf(input: ArrayT, *, out: Array | None = None, candidate: str | None = None) -> ArrayT:
    """Return where the input is infinite."""


@native
def prelu(
    input: ArrayT,
    weight: Array,
    *,
    epilogue: Epilogue | None = None,
    operands: Sequence[Array] | None = None,
    residual: Array | None = None,
    activation: ActivationLike | None = None,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Return x where x > 0, and weight * x elsewhere, with one weight or one for each channel."""


@native
def where(
    condition: ArrayT,
    input: Array,
    other: Array,
    *,
    epilogue: Epilogue | None = None,
    operands: Sequence[Array] | None = None,
    residual: Array | None = None,
    activation: ActivationLike | None = None,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Return `input` where `condition` is true, and `other` elsewhere."""


@native_as("where", input="other", mask="condition", value="fill_value")
def masked_fill(
    input: ArrayT,
    mask: Array,
    value: float | Array,
    *,
    epilogue: Epilogue | None = None,
    operands: Sequence[Array] | None = None,
    residual: Array | None = None,
    activation: ActivationLike | None = None,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Return `input`, but with one number where `mask` is true."""


@native
def scaled_sum(
    tensors: Sequence[ArrayT],
    scales: Sequence[float] | None = None,
    *,
    epilogue: Epilogue | None = None,
    operands: Sequence[Array] | None = None,
    residual: Array | None = None,
    activation: ActivationLike | None = None,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Return the sum of each tensor times its scale, in one pass over memory."""
