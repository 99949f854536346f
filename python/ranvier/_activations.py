"""Activations, under the names that torch.nn.functional or torch gives them."""

from collections.abc import Sequence
from typing import Literal

from ranvier._native import native, native_activation, native_as
from ranvier._types import ActivationLike, Array, ArrayT, Epilogue

__all__ = [
    "abs",
    "ceil",
    "clamp",
    "clip",
    "cos",
    "elementwise",
    "elu",
    "erf",
    "exp",
    "floor",
    "gelu",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "leaky_relu",
    "log",
    "mish",
    "neg",
    "pow",
    "reciprocal",
    "relu",
    "relu6",
    "round",
    "rsqrt",
    "sigmoid",
    "silu",
    "sin",
    "softplus",
    "sqrt",
    "square",
    "tanh",
]


@native
def elementwise(
    input: ArrayT,
    *,
    epilogue: Epilogue | None = None,
    operands: Sequence[Array] | None = None,
    residual: Array | None = None,
    activation: ActivationLike | None = None,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Return `activation(epilogue(input) + residual)`, in one pass over memory."""


@native_activation("relu")
def relu(input: ArrayT, inplace: bool = False, *, out: Array | None = None) -> ArrayT:
    """Return max(x, 0)."""


@native_activation("relu6")
def relu6(input: ArrayT, inplace: bool = False, *, out: Array | None = None) -> ArrayT:
    """Return min(max(x, 0), 6)."""


@native_activation("leaky_relu", alpha="negative_slope")
def leaky_relu(
    input: ArrayT, negative_slope: float = 0.01, inplace: bool = False, *, out: Array | None = None
) -> ArrayT:
    """Return x where x > 0, and negative_slope * x elsewhere."""


@native_activation("elu", alpha="alpha")
def elu(
    input: ArrayT, alpha: float = 1.0, inplace: bool = False, *, out: Array | None = None
) -> ArrayT:
    """Return x where x > 0, and alpha * (exp(x) - 1) elsewhere."""


@native_activation("gelu")
def gelu(
    input: ArrayT, approximate: Literal["none", "tanh"] = "none", *, out: Array | None = None
) -> ArrayT:
    """Return x times the normal distribution function of x, or the tanh form of that."""


@native_activation("silu")
def silu(input: ArrayT, inplace: bool = False, *, out: Array | None = None) -> ArrayT:
    """Return x * sigmoid(x)."""


@native_activation("mish")
def mish(input: ArrayT, inplace: bool = False, *, out: Array | None = None) -> ArrayT:
    """Return x * tanh(softplus(x))."""


@native_activation("softplus", alpha="beta", beta="threshold")
def softplus(
    input: ArrayT, beta: float = 1.0, threshold: float = 20.0, *, out: Array | None = None
) -> ArrayT:
    """Return log(1 + exp(beta * x)) / beta, or x where beta * x > threshold."""


@native_activation("sigmoid")
def sigmoid(input: ArrayT, *, out: Array | None = None) -> ArrayT:
    """Return 1 / (1 + exp(-x))."""


@native_activation("tanh")
def tanh(input: ArrayT, *, out: Array | None = None) -> ArrayT:
    """Return the hyperbolic tangent."""


@native_activation("hardsigmoid")
def hardsigmoid(input: ArrayT, inplace: bool = False, *, out: Array | None = None) -> ArrayT:
    """Return x / 6 + 1 / 2, clipped to [0, 1]."""


@native_activation("hardswish")
def hardswish(input: ArrayT, inplace: bool = False, *, out: Array | None = None) -> ArrayT:
    """Return x * hardsigmoid(x)."""


@native_activation("clip", alpha="min_val", beta="max_val")
def hardtanh(
    input: ArrayT,
    min_val: float = -1.0,
    max_val: float = 1.0,
    inplace: bool = False,
    *,
    out: Array | None = None,
) -> ArrayT:
    """Return x clipped to [min_val, max_val]."""


@native_as("elementwise", min="lower_bound", max="upper_bound")
def clip(
    input: ArrayT,
    min: float | Array | None = None,
    max: float | Array | None = None,
    *,
    out: Array | None = None,
) -> ArrayT:
    """Return x clipped to [min, max], which are numbers or arrays. None is no bound."""


@native_activation("abs")
def abs(input: ArrayT, *, out: Array | None = None) -> ArrayT:
    """Return the absolute value."""


@native_activation("square")
def square(input: ArrayT, *, out: Array | None = None) -> ArrayT:
    """Return x * x."""


@native_activation("sqrt")
def sqrt(input: ArrayT, *, out: Array | None = None) -> ArrayT:
    """Return the square root."""


@native_activation("exp")
def exp(input: ArrayT, *, out: Array | None = None) -> ArrayT:
    """Return the exponential."""


@native_activation("log")
def log(input: ArrayT, *, out: Array | None = None) -> ArrayT:
    """Return the natural logarithm."""


@native
def pow(input: ArrayT, exponent: float | Array, *, out: Array | None = None) -> ArrayT:
    """Return x to the power of a number or of an array."""


@native_activation("round")
def round(input: ArrayT, *, out: Array | None = None) -> ArrayT:
    """Return the nearest integer, with ties to even."""


@native_activation("neg")
def neg(input: ArrayT, *, out: Array | None = None) -> ArrayT:
    """Return -x."""


@native_activation("reciprocal")
def reciprocal(input: ArrayT, *, out: Array | None = None) -> ArrayT:
    """Return 1 / x."""


@native_activation("rsqrt")
def rsqrt(input: ArrayT, *, out: Array | None = None) -> ArrayT:
    """Return 1 / sqrt(x)."""


@native_activation("erf")
def erf(input: ArrayT, *, out: Array | None = None) -> ArrayT:
    """Return the error function."""


@native_activation("sin")
def sin(input: ArrayT, *, out: Array | None = None) -> ArrayT:
    """Return the sine."""


@native_activation("cos")
def cos(input: ArrayT, *, out: Array | None = None) -> ArrayT:
    """Return the cosine."""


@native_activation("floor")
def floor(input: ArrayT, *, out: Array | None = None) -> ArrayT:
    """Return the nearest integer that is no larger."""


@native_activation("ceil")
def ceil(input: ArrayT, *, out: Array | None = None) -> ArrayT:
    """Return the nearest integer that is no smaller."""


clamp = clip
